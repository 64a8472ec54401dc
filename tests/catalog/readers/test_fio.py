import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_catalog.readers.fio import FioRun, read_fio


def output(error=0, moved=6_000_000_000, runtime=2000):
    job = {"error": error, "write": {"io_bytes": moved, "runtime": runtime}}
    return json.dumps({"fio version": "fio-3.33", "jobs": [job]}, indent=2)


def test_the_rate_is_in_decimal_gigabytes_whatever_is_printed_first():
    assert read_fio(output(), "write") == FioRun(gbps=3)
    assert read_fio(f"note: a {{remark}}\n{output()}\n", "write") == FioRun(gbps=3)


def test_a_run_that_erred_was_cut_off_or_moved_nothing_has_no_rate():
    assert read_fio(output(error=28), "write") == FioRun(error=28)
    assert read_fio(output(), "read") == FioRun()
    assert read_fio(output(moved=0), "write") == FioRun()
    assert all(read_fio(output()[:end], "write") == FioRun() for end in range(len(output())))


_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.builds(output, st.just(0) | _VALUES, _VALUES, _VALUES) | st.text())
def test_any_output_gives_a_real_rate_or_none(text):
    gbps = read_fio(text, "write").gbps
    assert gbps is None or 0 < gbps < math.inf
