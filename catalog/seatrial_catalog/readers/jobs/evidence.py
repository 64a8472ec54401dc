"""All that is known of a job, joined by rank, host, address and time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from seatrial_catalog.readers.goodput.model import TrainingSummary
from seatrial_catalog.readers.host_names import short_name
from seatrial_catalog.readers.jobs.dumps import Dump
from seatrial_catalog.readers.jobs.log import JobLog, LoggedEvent
from seatrial_catalog.readers.jobs.model import WAITS, HostFinding, JobEvent, Sign
from seatrial_catalog.readers.jobs.placement import Placement
from seatrial_catalog.readers.jobs.ras import RasReport
from seatrial_catalog.readers.jobs.times import dated, has_year
from seatrial_catalog.readers.jobs.waits import follow_waits
from seatrial_catalog.results.findings import Status

MARGIN = timedelta(minutes=10)
"""Around the failure, for clocks that differ and for a fault that takes a while to be felt."""
_EARLIER_ATTEMPT = timedelta(hours=6)
"""Longer than any usual time-out, so what lies this far before the end is another failure."""
_YEAR_SLACK = timedelta(days=30)
_ENDINGS = frozenset({Sign.ABORTED, Sign.EXITED, Sign.KILLED, Sign.CRASHED})
_ECHOES = _ENDINGS | {Sign.EXCEPTION, Sign.GPU_ERROR, Sign.PROGRAM_ERROR, Sign.WATCHDOG_STUCK}
"""What a rank may go on to report because its communicator was aborted."""


@dataclass(frozen=True, slots=True)
class JobFiles:
    logs: Sequence[tuple[str | None, JobLog]] = ()
    """Each with its file's name."""
    dumps: Mapping[int, Dump] = field(default_factory=dict)
    ras: Sequence[RasReport] = ()
    training: Sequence[TrainingSummary] = ()
    findings: Sequence[HostFinding] = ()


class Evidence:
    def __init__(self, files: JobFiles, now: datetime) -> None:
        self.files = files
        self.placement = _placement(files)
        reports = [(name, report) for name, log in files.logs for report in log.reports]
        times = [report.event.at for _, report in reports]
        times += [log.last_time for _, log in files.logs]
        times += [dump.at for dump in files.dumps.values()]
        known = [moment for moment in times if moment and has_year(moment)]
        self._latest = max(known) + _YEAR_SLACK if known else now + timedelta(days=1)
        self.reports = _last_attempt(list(self._joined(reports)))
        self.waited = {
            report.event.rank
            for report in self.reports
            if report.event.sign in {*WAITS, Sign.RDMA_ERROR, Sign.MISMATCH}
            if report.event.rank is not None
        }
        self.size = max(self.placement.world_size, self.placement.ranks_seen)
        self.stall = follow_waits(files.dumps, ranks_known=self.size, reported=self.waited)
        self.began_at, self.ended_at = self._period()

    def of(self, *signs: Sign) -> list[LoggedEvent]:
        """The earliest first. One with no time keeps its place among those with none."""
        found = [report for report in self.reports if report.event.sign in signs]
        return sorted(found, key=lambda one: (one.event.at is not None, one.event.at))

    def host_findings(self) -> Iterator[HostFinding]:
        """Those on the job's hosts that are not known to lie outside the failure's period."""
        placement = self.placement
        all_known = 0 < self.size <= len(placement.rank_hosts)
        # A host that is known only by its address may be any of them.
        all_known &= not any(name[0].isdigit() for name in placement.hosts)
        seen = set()
        for one in self.files.findings:
            host = placement.name(one.host) or ""
            if one.finding.status is Status.PASS:
                continue
            if host and all_known and short_name(host) not in placement.hosts:
                continue
            at, until = dated(one.at, self._latest), dated(one.until, self._latest)
            if (host, one.finding) not in seen and not (at and self._is_outside(at, until or at)):
                seen.add((host, one.finding))
                yield one.model_copy(update={"host": host, "at": at, "until": until})

    def _is_outside(self, at: datetime, until: datetime) -> bool:
        began, ended = self.began_at, self.ended_at
        return bool(began and ended and (at - ended > MARGIN or began - until > MARGIN))

    def _joined(self, reports: Iterable[tuple[str | None, LoggedEvent]]) -> Iterator[LoggedEvent]:
        placement, reports = self.placement, list(reports)
        # torchrun reports an exit twice, and gives the rank only the second time.
        ranked = {(name, one.pid) for name, one in reports if one.event.rank is not None}
        starved = {pid for _, log in self.files.logs for pid in log.killed_for_memory}
        has_waited: set[int | None] = set()
        for name, report in reports:
            event = report.event
            is_exit = event.sign in _ENDINGS and report.pid
            if is_exit and event.rank is None and (name, report.pid) in ranked:
                continue
            rank = placement.rank_of(event.host, report.pid) if event.rank is None else event.rank
            if rank is not None and rank in has_waited and event.sign in _ECHOES:
                continue
            if event.sign in (Sign.TIMEOUT, Sign.PEER_LOST):
                has_waited.add(rank)
            own, placed = placement.name(event.host), placement.host_of(rank)
            # A line's prefix may be a pod's name or a launcher's alias. NCCL's own has a pid.
            host = own or placed if report.pid or event.sign in WAITS else placed or own
            joined = JobEvent(
                sign=Sign.HOST_OUT_OF_MEMORY if is_exit and report.pid in starved else event.sign,
                rank=rank,
                host=host,
                peer=placement.name(event.peer),
                at=dated(event.at, self._latest),
                text=event.text,
                file=name,
            )
            yield replace(report, event=joined)

    def _period(self) -> tuple[datetime | None, datetime | None]:
        ends = [report.event.at for report in self.reports if report.event.at]
        starts = [
            report.event.at - timedelta(seconds=report.waited_seconds)
            for report in self.reports
            if report.event.at
        ]
        if not ends and self.stall:
            ends = [at for dump in self.files.dumps.values() if (at := dump.at)]
            starts = [at for r in self.stall.waiting if (at := self.files.dumps[r].at)] or ends
        if not ends:
            last = (dated(log.last_time, self._latest) for _, log in self.files.logs)
            starts = ends = list(filter(None, last))
        return min(starts, default=None), max(ends, default=None)


def _placement(files: JobFiles) -> Placement:
    placement = Placement()
    for _, log in files.logs:
        placement.update(log.placement)
    for report in files.ras:
        placement.add_world(report.size)
    placement.settle()
    for report in files.ras:
        for process, rank in report.ranks.items():
            if not process.host:
                continue
            if known := placement.host_of(rank):
                if known != process.host:
                    placement.add_address(process.host, known)
            else:
                placement.add_rank(rank, placement.name(process.host))
    return placement


def _last_attempt(reports: list[LoggedEvent]) -> list[LoggedEvent]:
    """A log that is appended to holds earlier failures too."""
    failures = (one.event for one in reports if one.event.sign in WAITS | _ENDINGS)
    if not (end := max((event.at for event in failures if event.at), default=None)):
        return reports
    kept: list[LoggedEvent] = []
    stale, file = False, None
    # A line with no time goes with the next one in its file that has one.
    for report in reversed(reports):
        if report.event.at:
            stale = report.event.at < end - _EARLIER_ATTEMPT
        elif report.event.file != file:
            stale = False
        file = report.event.file
        if not stale:
            kept.append(report)
    return kept[::-1]
