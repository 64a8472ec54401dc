"""What the fabric's files, and the topology file, add to each other and to the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from seatrial_aggregator.analysis.fabric.counters import CounterLog, judge_ports
from seatrial_aggregator.analysis.fabric.links import LinkLog
from seatrial_aggregator.analysis.fabric.speeds import SpeedLog, slower_than_peers
from seatrial_aggregator.analysis.files import File
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_aggregator.topology.ib_layout import Layout
from seatrial_catalog.results.verdict import Verdict


def join_fabric_files(files: Sequence[File], topology: Cabling | None) -> list[File]:
    """Places each erroring port by the listings of links, and compares the perftest runs."""
    return _with_peers(_with_far_ends(files, topology))


def with_switch_ports(verdict: Verdict | None, topology: Cabling | None) -> Verdict | None:
    if not (verdict and topology):
        return verdict
    failed = [node.name for node in verdict.failed]
    names = [*failed, *(name for name in topology.domains if name not in failed)]
    wiring = topology.wiring_of(names)
    # Logs do not number the rails, and so name no uplink of one rail.
    return wiring.named_in(verdict, topology.domains, {}) if wiring else verdict


def _with_far_ends(files: Sequence[File], topology: Cabling | None) -> list[File]:
    if not any(isinstance(file.reading, CounterLog) for file in files):
        return list(files)
    logs = (file.reading for file in files)
    layouts = [one for log in logs if isinstance(log, LinkLog | CounterLog) for one in log.layouts]
    if topology and topology.listing:
        layouts.append(Layout(topology.listing))
    return [
        replace(file, reading=_placed(file.reading, layouts))
        if layouts and isinstance(file.reading, CounterLog)
        else file
        for file in files
    ]


def _placed(log: CounterLog, layouts: Sequence[Layout]) -> CounterLog:
    """The log may also hold the findings of other kinds, which stay."""
    old, new = log.placed, judge_ports(log.survey, [*log.layouts] or layouts)
    stale = {*old.findings, *(finding for found in old.hosts.values() for finding in found)}
    hosts = {host: [f for f in found if f not in stale] for host, found in log.hosts.items()}
    for host, found in new.hosts.items():
        hosts.setdefault(host, []).extend(found)
    return replace(
        log,
        findings=[*new.findings, *(finding for finding in log.findings if finding not in stale)],
        details={**log.details, **new.details},
        hosts={host: found for host, found in hosts.items() if found},
        placed=new,
    )


def _with_peers(files: list[File]) -> list[File]:
    runs = [
        (index, run)
        for index, file in enumerate(files)
        if isinstance(file.reading, SpeedLog)
        for run in file.reading.measured
    ]
    added = defaultdict(list)
    for place, finding in slower_than_peers([run for _, run in runs]).items():
        added[runs[place][0]].append(finding)
    for index, findings in added.items():
        log = files[index].reading
        files[index] = replace(
            files[index], reading=replace(log, findings=[*findings, *log.findings])
        )
    return files
