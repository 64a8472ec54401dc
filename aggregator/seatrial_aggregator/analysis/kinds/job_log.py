"""The failures in a job's log, which need not hold a single training step."""

from collections import defaultdict
from collections.abc import Iterator

from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.jobs.log import JobLog, JobLogReader
from seatrial_catalog.readers.jobs.model import JobEvent, Sign
from seatrial_catalog.readers.jobs.words import event_sentence
from seatrial_catalog.results.findings import Finding, Status

_NO_FAILURE = (Sign.PREEMPTED, Sign.TIME_LIMIT, Sign.TERMINATED)


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._reader = JobLogReader()

    def feed(self, block: str) -> None:
        self._reader.feed(block)

    def result(self) -> ParsedLog:
        return parsed(self._reader.result())


def parsed(log: JobLog) -> ParsedLog:
    # Any Python program can leave a traceback.
    is_a_job = log.from_torch or any(r.event.sign is not Sign.EXCEPTION for r in log.reports)
    findings = list(_findings(log)) if is_a_job else []
    return ParsedLog(findings, job=log, last_resort=not (findings and log.from_torch))


def _findings(log: JobLog) -> Iterator[Finding]:
    by_sign: dict[Sign, list[JobEvent]] = defaultdict(list)
    for report in log.reports:
        by_sign[report.event.sign].append(report.event)
    for sign, events in by_sign.items():
        ranks = {event.rank for event in events} - {None}
        first = next((event for event in events if event.rank is not None), events[0])
        first = first.model_copy(update={"host": first.host or log.placement.host_of(first.rank)})
        yield Finding(
            status=Status.UNKNOWN if sign in _NO_FAILURE else Status.FAIL,
            code=sign.value,
            message=event_sentence(first, ranks=len(ranks)),
        )


KIND = LogKind("training", "a PyTorch job's log", 6, _Reader)
