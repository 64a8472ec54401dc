"""The output of `ibqueryerrors`."""

from seatrial_aggregator.analysis.fabric.counters import CounterReader
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind
from seatrial_catalog.readers.ib_errors import read_ibqueryerrors


def _reader(_: LogExpectations) -> CounterReader:
    return CounterReader(read_ibqueryerrors, "Errors for ", " nodes checked", "query failed on")


KIND = LogKind("ibqueryerrors", "ibqueryerrors output", 43, _reader)
