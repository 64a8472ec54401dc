"""Each bit position, stuck at 0, stuck at 1 or flipped once, under torch's own calls."""

import pytest

from benchmarks.bit_faults import missed_bits
from seatrial_catalog.spec.collectives import Collective

NONE_MISSED = {"stuck at 0": [], "stuck at 1": [], "flipped in the last": []}


@pytest.mark.parametrize(
    "scenes",
    [[f"{name}:2" for name in Collective], ["product-results:1"], ["memory-test:1"]],
    ids=["collectives", "products", "memory test"],
)
def test_every_bit_is_caught(scenes):
    assert missed_bits(scenes, "--quick") == dict.fromkeys(scenes, NONE_MISSED)
