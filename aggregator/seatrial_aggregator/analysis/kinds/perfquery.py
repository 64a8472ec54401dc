"""The output of `perfquery`."""

from seatrial_aggregator.analysis.fabric.counters import CounterReader
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind
from seatrial_catalog.readers.ib_errors import read_perfquery


def _reader(_: LogExpectations) -> CounterReader:
    return CounterReader(read_perfquery, "# Port counters", "# Port extended", "perfquery: iberror")


KIND = LogKind("perfquery", "perfquery output", 44, _reader)
