"""One story for a job that failed, hung or slowed, from whatever it left behind.

`tell_story` takes text. `story_of` takes what the readers in `jobs/` have already made of files.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from seatrial_catalog.readers.goodput.model import TrainingSummary
from seatrial_catalog.readers.jobs.blame import Blame, blame
from seatrial_catalog.readers.jobs.dumps import DumpError, read_dump
from seatrial_catalog.readers.jobs.evidence import Evidence, JobFiles
from seatrial_catalog.readers.jobs.log import JobLog, JobLogReader
from seatrial_catalog.readers.jobs.model import Cause, HostFinding, JobStory
from seatrial_catalog.readers.jobs.words import advice, message, story_lines
from seatrial_catalog.readers.lines import plain
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.scheduling import Scheduling
from seatrial_common.text import unix_lines

__all__ = ["HostFinding", "JobFiles", "JobStory", "story_lines", "story_of", "tell_story"]

_MOST_FINDINGS = 100
_STATUSES = {Cause.SLOWDOWN: Status.WARN, Cause.PREEMPTED: Status.UNKNOWN}


def tell_story(
    logs: Mapping[str, str],
    *,
    dumps: Mapping[int, bytes] | None = None,
    rank_hosts: Mapping[int, str] | None = None,
    training: Iterable[TrainingSummary] = (),
    findings: Iterable[HostFinding] = (),
    now: datetime | None = None,
) -> JobStory | None:
    """`logs` are by node, and `dumps` by rank. A dump that cannot be read counts as missing."""
    known = JobLog()
    for rank, host in (rank_hosts or {}).items():
        known.placement.add_rank(rank, host)
    read: list[tuple[str | None, JobLog]] = []
    for node, text in logs.items():
        reader = JobLogReader(host=node)
        reader.feed(plain(unix_lines(text)))
        read.append((None, reader.result()))
    summaries = {}
    for rank, data in (dumps or {}).items():
        with suppress(DumpError):
            summaries[rank] = read_dump(data, rank=rank)
    files = JobFiles([*read, (None, known)], summaries, (), list(training), list(findings))
    return story_of(files, now=now)


def story_of(
    files: JobFiles, *, now: datetime | None = None, scheduling: Scheduling | None = None
) -> JobStory | None:
    """None unless they tell of trouble. `now` gives the year, where no file does."""
    evidence = Evidence(files, now or datetime.now(UTC))
    findings = list(evidence.host_findings())
    if not (found := blame(evidence, findings)):
        return None
    stall, placement = evidence.stall, evidence.placement
    waiting = evidence.waited.union(stall.waiting if stall else ()) - found.ranks
    hosts = sorted({placement.name(host) or host for host in placement.hosts.values()})
    all_known = 0 < evidence.size <= len(placement.rank_hosts)
    waits = (report.collective for report in evidence.reports if report.collective)
    findings.sort(key=lambda one: one.finding.status is not Status.FAIL)
    return JobStory(
        cause=found.cause,
        ranks=tuple(sorted(found.ranks)),
        nodes=tuple(sorted(found.nodes)),
        message=message(found),
        sign=found.sign,
        status=Status.WARN if found.is_one_snapshot else _STATUSES.get(found.cause, Status.FAIL),
        faulty_nodes=tuple(sorted(found.faulty)),
        first_event=found.event,
        collective=found.collective or next(waits, None),
        waiting_ranks=tuple(sorted(r for r in waiting if placement.host_of(r) not in found.faulty)),
        ranks_without_dump=tuple(sorted(stall.without_dump)) if stall else (),
        hosts=tuple(hosts),
        step=_step(found, files),
        slowdown=found.slowdown,
        began_at=evidence.began_at,
        ended_at=evidence.ended_at,
        host_findings=tuple(findings[:_MOST_FINDINGS]),
        next_steps=tuple(
            advice(
                found,
                hosts=hosts if all_known else (),
                has_dumps=bool(files.dumps),
                scheduling=scheduling,
            )
        ),
    )


def _step(found: Blame, files: JobFiles) -> int | None:
    last = (summary.last_step for summary in files.training if summary.last_step is not None)
    return max(last, default=None) if found.step is None else found.step
