import pytest

from seatrial_common.units import format_size


@pytest.mark.parametrize(
    ("size", "text"),
    [(1023, "1023 B"), (8 << 30, "8 GiB"), (30 << 40, "30 TiB"), (3 << 49, "1.5 PiB")],
)
def test_a_size_is_written_without_an_exponent(size, text):
    assert format_size(size) == text
