"""Decides what ended a job. Each rule looks for one kind of cause, and the first to find one wins.

Clocks differ and many lines have no time, so the order is by what can cause what: a rank that
dies makes its peers lose their connections and time out, and never the other way round.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from seatrial_catalog.readers.goodput.model import Slowdown
from seatrial_catalog.readers.host_names import short_name
from seatrial_catalog.readers.jobs.evidence import Evidence
from seatrial_catalog.readers.jobs.log import LoggedEvent
from seatrial_catalog.readers.jobs.model import (
    WAITS,
    Cause,
    Collective,
    HostFinding,
    JobEvent,
    Sign,
)
from seatrial_catalog.readers.jobs.ras import Process, RasProblem
from seatrial_catalog.results.findings import Finding, Status

NOT_THE_NODES = frozenset({Cause.SOFTWARE, Cause.OUT_OF_MEMORY, Cause.DIVERGED, Cause.PREEMPTED})
_MOST_HOSTS = 2
"""More hosts than this do not break at one moment, unless something that they share does."""
_LONGEST_GRACE = timedelta(minutes=35)
"""After a pre-emption, those left behind take up to torch's 30 minutes to time out."""
_SILENT_SHARE = 8
"""Silence singles ranks out only if no more than one in this many is silent."""


@dataclass(frozen=True, slots=True)
class Blame:
    cause: Cause
    sign: Sign
    ranks: frozenset[int] = frozenset()
    nodes: frozenset[str] = frozenset()
    faulty: frozenset[str] = frozenset()
    event: JobEvent | None = None
    collective: Collective | None = None
    step: int | None = None
    slowdown: Slowdown | None = None
    involved: frozenset[str] = frozenset()
    """Hosts worth testing, of which none is singled out."""
    is_one_snapshot: bool = False
    """It rests on a snapshot of a job that may still have been running well."""


def blame(evidence: Evidence, findings: Sequence[HostFinding]) -> Blame | None:
    if not (found := next(filter(None, (rule(evidence) for rule in _RULES)), None)):
        return None
    if found.cause in NOT_THE_NODES:
        found = replace(found, nodes=frozenset())
    else:
        hosts = filter(None, map(evidence.placement.host_of, found.ranks))
        found = replace(found, nodes=found.nodes.union(hosts))
    return _with_host_faults(found, evidence, findings)


def _from(cause: Cause, reports: Sequence[LoggedEvent]) -> Blame:
    events = [report.event for report in reports]
    return Blame(
        cause,
        events[0].sign,
        ranks=frozenset(event.rank for event in events if event.rank is not None),
        nodes=frozenset(event.host for event in events if event.host),
        event=events[0],
    )


def _plain(cause: Cause, *signs: Sign) -> Callable[[Evidence], Blame | None]:
    return lambda evidence: _from(cause, found) if (found := evidence.of(*signs)) else None


def _nobody(found: Blame) -> Blame:
    return replace(found, ranks=frozenset(), nodes=frozenset(), involved=found.nodes)


def _gpu_memory(evidence: Evidence) -> Blame | None:
    if not (reports := evidence.of(Sign.GPU_MEMORY_ERROR)):
        return None
    found, exits = _from(Cause.GPU, reports), evidence.of(Sign.EXITED)
    if not (found.ranks or found.nodes) and len(exits) == 1:
        return _at(found, exits[0].event)
    # Over NVLink, the GPUs that read the bad memory report the error too.
    return replace(found, faulty=found.nodes) if len(found.nodes) == 1 else found


def _own_hardware(evidence: Evidence) -> Blame | None:
    for cause, sign in ((Cause.GPU, Sign.GPU_ERROR), (Cause.NETWORK, Sign.NIC_ERROR)):
        if reports := evidence.of(sign):
            found = _from(cause, reports)
            return _nobody(found) if len(found.nodes) > _MOST_HOSTS else found
    return None


def _preempted(evidence: Evidence) -> Blame | None:
    if not (reports := evidence.of(Sign.PREEMPTED)):
        return None
    at = reports[-1].event.at
    failures = evidence.of(Sign.TIMEOUT, Sign.EXITED, Sign.ABORTED, Sign.CRASHED, Sign.RDMA_ERROR)
    times = [one.event.at for one in failures if one.event.at]
    # It had failed already, or it was requeued and failed later.
    if at and times and not at <= min(times) <= at + _LONGEST_GRACE:
        return None
    return _from(Cause.PREEMPTED, reports)


def _diverged(evidence: Evidence) -> Blame | None:
    steps = [one.diverged_at for one in evidence.files.training if one.diverged_at is not None]
    if reports := evidence.of(Sign.NOT_FINITE):
        return replace(_from(Cause.DIVERGED, reports), step=min(steps, default=None))
    return Blame(Cause.DIVERGED, Sign.NOT_FINITE, step=min(steps)) if steps else None


def _mismatch(evidence: Evidence) -> Blame | None:
    stall, reports = evidence.stall, evidence.of(Sign.MISMATCH)
    if stall and stall.sign is Sign.MISMATCH:
        return Blame(Cause.SOFTWARE, stall.sign, stall.suspects, collective=stall.collective)
    # The rank that notices is as likely to be the one that was right.
    return Blame(Cause.SOFTWARE, Sign.MISMATCH, event=reports[0].event) if reports else None


def _exception(evidence: Evidence) -> Blame | None:
    reports = evidence.of(Sign.EXCEPTION)
    if evidence.of(Sign.TIME_LIMIT, Sign.TERMINATED):
        # The scheduler's signal ends a rank's workers too.
        reports = [one for one in reports if "DataLoader worker" not in one.event.text]
    if uncaught := [report for report in reports if report.uncaught]:
        return _from(Cause.SOFTWARE, uncaught)
    # A traceback with no rank may have been caught and logged, or be a launcher's own.
    exits = [one for one in evidence.of(Sign.EXITED) if one.event.rank not in evidence.waited]
    others = evidence.of(Sign.TIMEOUT, Sign.RDMA_ERROR, Sign.KILLED, Sign.CRASHED, Sign.TERMINATED)
    if not reports or ((others or evidence.stall or evidence.of(Sign.TIME_LIMIT)) and not exits):
        return None
    found = _from(Cause.SOFTWARE, reports)
    return found if found.ranks or len(exits) != 1 else _at(found, exits[0].event)


def _at(found: Blame, where: JobEvent) -> Blame:
    event = found.event and found.event.model_copy(update={"rank": where.rank, "host": where.host})
    return replace(found, event=event, ranks=frozenset([] if where.rank is None else [where.rank]))


def _died(evidence: Evidence) -> Blame | None:
    if reports := evidence.of(Sign.CRASHED):
        return _from(Cause.SOFTWARE, reports)
    ends = evidence.of(Sign.TIMEOUT, Sign.TIME_LIMIT, Sign.TERMINATED, Sign.RDMA_ERROR)
    first = min((one.event.at for one in ends if one.event.at), default=None)
    # Launchers kill whatever is left of a job that has already failed.
    reports = [
        one
        for one in evidence.of(Sign.KILLED)
        if (one.event.at < first if one.event.at and first else one.pid or not ends)
    ]
    if not reports:
        return None
    found = _from(Cause.UNKNOWN, reports)
    return _nobody(found) if len(found.nodes) > _MOST_HOSTS else found


def _rdma(evidence: Evidence) -> Blame | None:
    if not (reports := evidence.of(Sign.RDMA_ERROR)):
        return None
    events = [report.event for report in reports]
    paths = {frozenset(filter(None, (event.host, event.peer))) for event in events} - {frozenset()}
    # A line that names no peer does not clear the other end of a path that another line names.
    paths = {path for path in paths if len(path) > 1} or paths
    common = frozenset.intersection(*paths) if paths else frozenset()
    if not common and len(paths) > 2:
        (host, most), *rest = Counter(end for path in paths for end in path).most_common(2)
        # Its neighbours may go on to time out on each other.
        common = frozenset([host] if most > 2 * rest[0][1] else [])
    involved = frozenset(end for event in events for end in (event.host, event.peer) if end)
    return Blame(Cause.NETWORK, Sign.RDMA_ERROR, nodes=common, event=events[0], involved=involved)


def _stopped_in_dumps(evidence: Evidence) -> Blame | None:
    if not (stall := evidence.stall) or not stall.suspects:
        return None
    return _stalled(evidence)


def _stalled(evidence: Evidence) -> Blame | None:
    if not (stall := evidence.stall):
        return None
    return Blame(
        Cause.SOFTWARE if stall.sign is Sign.DEADLOCK else Cause.HANG,
        stall.sign,
        stall.suspects,
        collective=stall.collective,
        involved=frozenset(filter(None, map(evidence.placement.host_of, stall.stuck))),
    )


def _stopped_in_ras(evidence: Evidence) -> Blame | None:
    if not evidence.files.ras:
        return None
    *earlier, last = evidence.files.ras
    errors = last.troubles.get(RasProblem.ERROR, set())
    lost = RasProblem.DEAD in last.troubles or RasProblem.UNRESPONSIVE in last.troubles
    suspects: Collection[Process]
    if lost:
        found, suspects = Blame(Cause.HANG, Sign.SILENT), last.unreachable
    elif RasProblem.ERROR in last.troubles:
        lone = len({process.host for process in errors}) == 1
        found, suspects = Blame(Cause.UNKNOWN, Sign.COLLECTIVE_ERROR), errors if lone else ()
    elif (suspects := last.behind) and not _is_moving(evidence):
        found = Blame(
            Cause.HANG, Sign.NEVER_JOINED, is_one_snapshot=not (earlier or evidence.reports)
        )
    else:
        return None
    placement = evidence.placement
    ranks = (last.ranks.get(one, placement.rank_of(*one)) for one in suspects)
    return replace(
        found,
        ranks=frozenset(rank for rank in ranks if rank is not None),
        nodes=frozenset(filter(None, (placement.name(process.host) for process in suspects))),
    )


def _is_moving(evidence: Evidence) -> bool:
    ras = evidence.files.ras
    return len(ras) > 1 and ras[-1].levels != ras[-2].levels


def _counts_differ(evidence: Evidence) -> Blame | None:
    ras = evidence.files.ras
    if not ras or not ras[-1].levels or _is_moving(evidence):
        return None
    return Blame(Cause.HANG, Sign.COUNTS_DIFFER, is_one_snapshot=len(ras) == 1)


def _stopped_in_logs(evidence: Evidence) -> Blame | None:
    if not (waits := evidence.of(Sign.TIMEOUT) or evidence.of(Sign.PEER_LOST)):
        return None
    found = Blame(Cause.HANG, Sign.NEVER_JOINED, collective=waits[0].collective)
    absent = {rank for _, log in evidence.files.logs for rank in log.absent}
    if stopped := (absent | _idle_and_behind(evidence)) - evidence.waited:
        return replace(found, ranks=frozenset(stopped))
    size, stall = evidence.size, evidence.stall
    silent = frozenset(range(size)).difference(evidence.waited, stall.waiting if stall else ())
    silent -= _busy(evidence)
    if len(evidence.waited) < min(2, size - 1) or len(silent) > max(1, size // _SILENT_SHARE):
        return None
    return replace(found, sign=Sign.SILENT, ranks=silent) if silent else None


def _busy(evidence: Evidence) -> set[int]:
    """The ranks whose watchdogs logged a collective that they had joined."""
    counts = (item for _, log in evidence.files.logs for item in log.counts.items())
    return {rank for (_, rank), own in counts if own.enqueued > own.completed}


def _idle_and_behind(evidence: Evidence) -> set[int]:
    """By the counts that each watchdog logs when any rank times out."""
    counts = {key: own for _, log in evidence.files.logs for key, own in log.counts.items()}
    busy = _busy(evidence)
    awaited: dict[str, int] = {}
    for (group, _), own in counts.items():
        if own.enqueued > own.completed:
            awaited[group] = max(awaited.get(group, 0), own.completed + 1)
    behind = {
        rank
        for (group, rank), own in counts.items()
        if rank not in busy and own.enqueued < awaited.get(group, -1)
    }
    return behind if len(behind) <= len(busy) else set()


def _only_waits(evidence: Evidence) -> Blame | None:
    if reports := evidence.of(Sign.WATCHDOG_STUCK):
        found = _from(Cause.HANG, reports)
        return found if len(found.nodes) == 1 and evidence.waited else _nobody(found)
    if reports := evidence.of(Sign.TIMEOUT):
        return Blame(
            Cause.HANG, Sign.TIMEOUT, event=reports[0].event, collective=reports[0].collective
        )
    return None


def _lost_peer(evidence: Evidence) -> Blame | None:
    """After a pre-emption or a cancellation these are only echoes, so it comes later."""
    if reports := evidence.of(Sign.NO_CONNECTION):
        return Blame(Cause.NETWORK, Sign.NO_CONNECTION, event=reports[0].event)
    if reports := evidence.of(*WAITS):
        return Blame(Cause.UNKNOWN, reports[0].event.sign, event=reports[0].event)
    return None


def _exited(evidence: Evidence) -> Blame | None:
    reports = evidence.of(Sign.EXITED, Sign.ABORTED)
    if not reports or evidence.of(Sign.NO_CONNECTION, *WAITS):
        return None
    at = reports[0].event.at
    ends = evidence.of(Sign.TIME_LIMIT, Sign.TERMINATED)
    if any(at and one.event.at and one.event.at <= at for one in ends):
        return None
    # Each host's torchrun names the first of its own ranks to go, whoever began it.
    return Blame(Cause.UNKNOWN, reports[0].event.sign, event=reports[0].event)


def _slowed(evidence: Evidence) -> Blame | None:
    slowdown = next((one.slowdown for one in evidence.files.training if one.slowdown), None)
    if not slowdown:
        return None
    return Blame(Cause.SLOWDOWN, Sign.SLOWED, step=slowdown.step, slowdown=slowdown)


def _ended(evidence: Evidence) -> Blame | None:
    killed = any(one.ending == "killed" for one in evidence.files.training)
    return Blame(Cause.UNKNOWN, Sign.EXITED) if killed else None


_RULES: tuple[Callable[[Evidence], Blame | None], ...] = (
    _gpu_memory,
    _plain(Cause.UNKNOWN, Sign.NODE_FAILED),
    _preempted,
    _plain(Cause.OUT_OF_MEMORY, Sign.GPU_OUT_OF_MEMORY, Sign.HOST_OUT_OF_MEMORY),
    _plain(Cause.SOFTWARE, Sign.LAUNCH_MISTAKE),
    _own_hardware,
    _diverged,
    _plain(Cause.SOFTWARE, Sign.PROGRAM_ERROR),
    _mismatch,
    _exception,
    _died,
    _rdma,
    _stopped_in_dumps,
    _stopped_in_ras,
    _stopped_in_logs,
    _stalled,
    _only_waits,
    _counts_differ,
    _exited,
    _slowed,
    _plain(Cause.PREEMPTED, Sign.PREEMPTED, Sign.TIME_LIMIT, Sign.TERMINATED),
    _lost_peer,
    _ended,
)


def _with_host_faults(found: Blame, evidence: Evidence, findings: Sequence[HostFinding]) -> Blame:
    """A host's own fault explains more than the job's log can, if it is tied to the failure."""
    if found.cause is Cause.SLOWDOWN:
        hosts = frozenset(one.host for one in findings if one.host)
        return replace(found, nodes=hosts) if len(hosts) <= _MOST_HOSTS else found
    # A bad GPU can make a program read wild addresses or compute NaNs, but no other mistake.
    if found.cause in NOT_THE_NODES and found.sign not in (Sign.PROGRAM_ERROR, Sign.NOT_FINITE):
        return found
    placement = evidence.placement
    suspects = found.nodes.union(filter(None, map(placement.host_of, found.ranks)))
    faults = [one for one in findings if one.finding.status is Status.FAIL]
    timed = [one for one in faults if one.at and evidence.began_at]
    tied = [one for one in faults if one.host in suspects]
    if not tied and not found.faulty:
        in_job = [one for one in timed if short_name(one.host) in placement.hosts]
        tied = in_job or ([] if suspects else timed)
    if not tied and not suspects and found.cause not in NOT_THE_NODES:
        tied = [one for one in faults if one.host]
    if not tied:
        return found
    first = min(tied, key=lambda one: (one.at is None, one.at))
    hosts = frozenset(one.host for one in tied if one.host)
    event = JobEvent(
        sign=Sign.HOST_FAULT,
        host=first.host or None,
        at=first.at,
        text=first.finding.summary,
        file=first.file,
    )
    return replace(
        found,
        cause=_cause_of(first.finding),
        sign=Sign.HOST_FAULT,
        ranks=_on(hosts, found.ranks, evidence),
        nodes=hosts | found.faulty,
        faulty=hosts | found.faulty,
        event=event,
        is_one_snapshot=False,
    )


def _on(hosts: Collection[str], ranks: Iterable[int], evidence: Evidence) -> frozenset[int]:
    """Without the ranks that are known to have run elsewhere."""
    return frozenset(r for r in ranks if evidence.placement.host_of(r) in (None, *hosts))


def _cause_of(finding: Finding) -> Cause:
    kind = finding.entity.type if finding.entity else ""
    if kind.startswith("NIC") or finding.code.startswith(("Nic", "Port")):
        return Cause.NETWORK
    on_gpu = kind.startswith(("GPU", "NV")) or finding.code.startswith(("Xid", "SXid", "Gpu", "Nv"))
    return Cause.GPU if on_gpu else Cause.UNKNOWN
