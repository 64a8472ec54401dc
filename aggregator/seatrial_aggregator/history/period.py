"""What a node's agent saw in a job's period, as one more file for `analyze`. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from seatrial_aggregator.analysis.files import File
from seatrial_aggregator.analysis.reading import ParsedLog
from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.history.node_detail import NodeDetail
from seatrial_catalog.readers.job_story import HostFinding, JobStory
from seatrial_catalog.readers.jobs.evidence import MARGIN
from seatrial_catalog.results.findings import Finding, Status

KIND = "agent"
_WITHOUT_TIMES = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Period:
    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"from {_moment(self.start)} to {_moment(self.end)} UTC"


def period_of(job: JobStory | None, training_step: int | None, now: datetime) -> Period:
    """Around the job's failure, or since it slowed. `training_step` is the last that it logged."""
    if not (job and job.began_at and job.ended_at):
        return Period(now - _WITHOUT_TIMES, now)
    start = job.began_at
    if job.slowdown and training_step:
        steps = max(training_step - job.slowdown.step, 0)
        start -= timedelta(seconds=steps * job.slowdown.after_seconds)
    return Period(start - MARGIN, job.ended_at + MARGIN)


def without_agent(name: str) -> File:
    return _file(name, ParsedLog([_unknown("NoAgent", "The aggregator has no node of this name.")]))


def seen_on(detail: NodeDetail, period: Period, now: datetime) -> File:
    node = detail.node
    spans = [
        one
        for one in _spans(node.name, detail.history, now)
        if one.at and one.until and one.at <= period.end and one.until >= period.start
    ]
    findings = [_with_time(one) for one in spans]
    findings += [
        Finding(status=Status.WARN, code="NodeChanged", message=f"{_moment(one.at)}: {one.message}")
        for one in detail.history
        if one.kind == "change" and period.start <= one.at <= period.end
    ]
    if detail.history_unavailable:
        findings.append(_unknown("NoHistory", f"It has no history: {detail.history_unavailable}"))
    if not node.connected:
        why = "Its agent is not connected, so its latest findings may be missing."
        findings.append(_unknown("AgentAway", why))
    quiet = Finding(status=Status.PASS, code="NothingSeen", message=f"No finding {period}.")
    faults = [one.finding for one in spans if one.finding.status is Status.FAIL]
    reading = ParsedLog(
        findings or [quiet],
        details={"node": node.name, "from": period.start.isoformat(), "to": period.end.isoformat()},
        hosts={node.name: findings} if faults else {},
        # A warning that was there before does not explain what changed.
        timed=[one for one in spans if one.finding in faults or (one.at or now) >= period.start],
    )
    return _file(node.name, reading)


def _spans(host: str, history: Sequence[HistoryEntry], now: datetime) -> Iterator[HostFinding]:
    """Each finding, from when it was raised until it went."""
    lasting: dict[object, HostFinding] = {}
    for one in history:
        key = one.status, one.code, one.entity
        if one.kind == "raised":
            finding = Finding.model_validate(
                {"status": one.status, "code": one.code, "entity": one.entity}
                | {"message": one.message or ""}
            )
            lasting.setdefault(key, HostFinding(host=host, finding=finding, at=one.at, until=now))
        elif one.kind == "gone" and (span := lasting.pop(key, None)):
            yield span.model_copy(update={"until": one.at})
    yield from lasting.values()


def _with_time(span: HostFinding) -> Finding:
    assert span.at
    message = f"{span.finding.message} First seen {_moment(span.at)} UTC."
    return span.finding.model_copy(update={"message": message})


def _file(name: str, reading: ParsedLog) -> File:
    return File(f"agent of {name}", KIND, reading)


def _unknown(code: str, message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code=code, message=message)


def _moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"
