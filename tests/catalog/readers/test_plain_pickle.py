import contextlib
import os
import pickle
import pickletools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.plain_pickle import MAX_BYTES, PickleRefusedError, load_plain

PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=300),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


@given(PLAIN, st.integers(2, 5))
def test_plain_data_comes_back(value, protocol):
    assert load_plain(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("shrink", [bytes, pickletools.optimize])
def test_a_pair_comes_back_whether_or_not_it_is_in_the_memo(shrink):
    data = shrink(pickle.dumps({"group": ("0", "default"), "ranks": "x" * 500}, 2))
    loaded = load_plain(data)
    assert (list(loaded["group"]), len(loaded["ranks"])) == (["0", "default"], 500)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(PickleRefusedError):
        load_plain(pickle.dumps({"entries": [MakesAFolder()]}, protocol))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\x80\x02}r\xff\xff\xff\x7f.", id="huge memo"),
        pytest.param(b"\x80\x02}N" + b"\x85" * 200_000 + b"Ns.", id="deep key"),
        pytest.param(b"\x80\x02}Nq\x00" + b"h\x00\x86q\x00" * 80 + b"Ns.", id="doubling key"),
        pytest.param(b"\x80\x02X\xff\xff\xff\x7fab.", id="huge string"),
        pytest.param(b"\x80\x02}.\x80\x02}.", id="two pickles"),
        pytest.param(b"\x80\x02]" + b"N" * MAX_BYTES, id="too large"),
    ],
)
def test_what_is_past_a_limit_is_refused(data):
    with pytest.raises(PickleRefusedError):
        load_plain(data)


@given(PLAIN, st.data())
def test_a_damaged_pickle_is_read_or_refused(value, data):
    damaged = bytearray(pickle.dumps(value, 2))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(PickleRefusedError):
        assert isinstance(load_plain(bytes(damaged)), type(None) | int | float | str | list | dict)
