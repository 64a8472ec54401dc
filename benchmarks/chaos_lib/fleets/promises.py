"""What must hold after a run on a faulty fleet. Each check yields a sentence for each breach."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from seatrial_aggregator.model.listings import NodeSummary
from seatrial_aggregator.model.report import Report
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import wrongly_blamed
from seatrial_simulator.faults import UPLINKS, FaultKind, PlantedFault

_MEASURED = {"nodes", "rail", "outcome", "bus_gbps", "runtime_seconds"}


def wrong_verdict(cluster: Cluster, report: Report) -> Iterator[str]:
    """A node that is left undecided or untested is not wrong."""
    verdict = report.verdict
    uplinks = [fault for fault in cluster.faults if fault.kind in UPLINKS]
    rest = tuple(one for one in verdict.fabric if not any(_is_partly(one, up) for up in uplinks))
    yield from wrongly_blamed(cluster, verdict.model_copy(update={"fabric": rest}))
    approved = set(verdict.passed).union(*verdict.certified_groups)
    for fault in cluster.faults:
        if fault.node in approved or (fault in uplinks and _passes(verdict, fault, cluster)):
            yield f"a faulty part was passed or certified: {fault.description}"
    named = [node.name for node in (*verdict.failed, *verdict.undecided, *verdict.untested)]
    if sorted([*verdict.passed, *named]) != sorted(cluster.nodes):
        yield "the verdict does not list every node exactly once"
    measured = {
        name
        for trials in _rounds(report)
        for trial in trials
        if trial["bus_gbps"]
        for name in trial["nodes"]
    }
    if unmeasured := approved - measured:
        yield f"nodes passed with no measurement: {sorted(unmeasured)}"


def _is_partly(reported: FabricFault, uplink: PlantedFault) -> bool:
    """Inexact, but true: it names no part, or one rail of an uplink that is bad on every rail."""
    is_there = (reported.kind, reported.domains) == ("uplink", (uplink.domain,))
    return reported.kind == "unlocated" or (is_there and uplink.rail is None)


def _passes(verdict: Verdict, uplink: PlantedFault, cluster: Cluster) -> bool:
    if not (verdict.fabric or verdict.undecided or verdict.untested):
        return True
    behind = {site.name for site in cluster.layout.members[uplink.domain]}
    crossing = (g for g in verdict.certified_groups if 0 < len(behind.intersection(g)) < len(g))
    # A thin uplink does carry one group at full speed.
    return uplink.kind is FaultKind.SLOW_UPLINK and any(crossing)


def wrong_readiness(cluster: Cluster, nodes: Iterable[NodeSummary]) -> Iterator[str]:
    faulty = {fault.node for fault in cluster.faults}
    for node in nodes:
        if node.name in faulty and node.readiness == "ready":
            yield f"{node.name} is faulty, and is ready"
        if node.name not in faulty and node.faults:
            yield f"{node.name} is healthy, and has an open fault"


def lost_results(seen: Sequence[Report]) -> Iterator[str]:
    """`seen` has every report that the client got, in order."""
    rounds = _rounds(seen[-1])
    if any(rounds[: len(earlier)] != earlier for earlier in map(_rounds, seen)):
        yield "a trial's result that the client had seen was lost or changed"
    if any(report != seen[-1] for report in seen if report.result is not Result.RUNNING):
        yield "a finished report that the client had seen was lost or changed"


def lost_state(before: Iterable[NodeSummary], after: Iterable[NodeSummary]) -> Iterator[str]:
    def results(node: NodeSummary) -> list[object]:
        return [(one.category, one.status, one.at, one.components) for one in node.certifications]

    kept = {node.name: results(node) for node in after}
    if changed := [node.name for node in before if kept.get(node.name) != results(node)]:
        yield f"a restart lost or changed the passes and failures of {changed}"


def left_behind(nodes: Iterable[NodeSummary], workers: Mapping[str, int]) -> Iterator[str]:
    """`workers` counts, by machine, those that are in a trial or hold a lease to wait for one."""
    if held := [node.name for node in nodes if node.held_by]:
        yield f"the run has ended, and still holds {held}"
    if busy := [name for name, count in workers.items() if count]:
        yield f"the run has ended, and still has trials or workers on {busy}"


def unexpected_errors(logs: Mapping[str, str]) -> Iterator[str]:
    """Any traceback but that of a write to the full disk."""
    for name, text in logs.items():
        tracebacks = text.split("Traceback (most recent call last)")[1:]
        if any("disk is full" not in one and "No space left" not in one for one in tracebacks):
            yield f"{name} has an unexpected error"


def _rounds(report: Report) -> list[list[dict[str, Any]]]:
    return [
        [{key: getattr(trial, key) for key in _MEASURED} for trial in trials]
        for category in report.categories
        for trials in category.rounds
    ]
