"""The output of perftest's bandwidth and latency tests, as text or JSON."""

from pydantic import JsonValue

from seatrial_aggregator.analysis.fabric.excerpts import Excerpts
from seatrial_aggregator.analysis.fabric.speeds import SpeedLog, judge_run
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.perftest_log import MARKERS, LoggedRun, read_perftest_log


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        self._expected, self._excerpts = expectations.ports, Excerpts(*MARKERS, most_mib=32)

    def feed(self, block: str) -> None:
        self._excerpts.feed(block)

    def result(self) -> ParsedLog | None:
        return self._excerpts.read(self._parse)

    def _parse(self, text: str) -> SpeedLog | None:
        if not (runs := read_perftest_log(text)):
            return None
        return SpeedLog(
            findings=[finding for run in runs for finding in judge_run(run, self._expected)],
            details={"tests": list(map(_as_json, runs))},
            measured=runs,
        )


def _as_json(run: LoggedRun) -> JsonValue:
    row = run.largest
    return {
        "host": run.host,
        "test": run.test,
        "device": run.device,
        "sizeBytes": row.size_bytes if row else None,
        "bandwidthGbps": row.gbps if row else None,
        "latencyMicroseconds": row.latency_microseconds if row else None,
        "complete": run.is_complete,
    }


KIND = LogKind("perftest", "perftest output", 41, _Reader)
