"""What is broken, as the data that every format shows: part, evidence, cause and next steps."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from seatrial_aggregator.model.records import MissedThreshold
from seatrial_aggregator.model.report import CategoryReport, FailedGroup, NodeFinding, Report
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_aggregator.model.retest_command import nameable
from seatrial_aggregator.report import causes, next_steps
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.faults import IN_A_DOMAIN, FabricFault, FailedNode, Fault
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import OpenCause
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import listed

PARTS_IN_A_TITLE = 3
_FIGURE = re.compile(r"[0-9][0-9a-f]*(?:[.:][0-9a-f]+)*")
_TO_NARROW = "No part is blamed yet. Run the retest to find it."
_SHARED = (OpenCause.UNMET_THRESHOLD, OpenCause.BELOW_EXPECTED)
_TO_CHECK = (
    "No similar node meets the threshold. Check that it is right, and then check "
    "what the nodes share."
)
_OUTCOMES = {
    "failed": "Its trial failed",
    "timeout": "Its trial timed out",
    "corrupt": "Its trial gave wrong data",
}


def list_faults(report: Report) -> tuple[ReportedFault, ...]:
    """The widest first: what stopped the run, then the fabric, then groups, then nodes."""
    verdict, misses = report.verdict, _Misses(report)
    whole = next_steps.whole_run(report) if verdict.fabric or verdict.setup_error else []
    return (
        *_setup_faults(report, whole),
        *(_fabric_fault(report, fault, whole, misses) for fault in verdict.fabric),
        *(fault for category in report.categories for fault in _group_faults(report, category)),
        *_node_faults(report, misses),
    )


class _Misses:
    """The thresholds that each fault missed. A run can have far more trials than faults."""

    def __init__(self, report: Report) -> None:
        self._held = {one.name: one for one in reversed(report.categories) if one.thresholds}
        self._missed = {
            name: [one for trials in category.rounds for one in trials if one.missed_thresholds]
            for name, category in self._held.items()
        }

    def of(self, part: FailedNode | FabricFault) -> tuple[MissedThreshold, ...] | None:
        """In the last trial of its evidence that missed any."""
        if not (category := self._held.get(part.category or "")):
            return None
        trials = category.trials_at(part.evidence)
        own = {part.name} if isinstance(part, FailedNode) else {n for t in trials for n in t.nodes}
        if trials and all(trial.rail is not None for trial in trials):
            # Thresholds do not apply to one rail. They were missed by the all-rail trials.
            trials = self._missed[category.name]
        missed = (t.missed_thresholds for t in reversed(trials) if not own.isdisjoint(t.nodes))
        return next(filter(None, missed), None)


def likeness(message: str) -> str:
    """The same for messages that differ only in their figures."""
    return _FIGURE.sub("#", message)


def _node_faults(report: Report, misses: _Misses) -> Iterator[ReportedFault]:
    own: dict[str, list[NodeFinding]] = defaultdict(list)
    for finding in report.findings:
        if finding.status is Status.FAIL:
            own[finding.node].append(finding)
    alike: dict[object, list[FailedNode]] = defaultdict(list)
    for node in report.verdict.failed:
        symptom = node.symptom, frozenset(one.code for one in own[node.name])
        cause = causes.of_node(node)
        missed = frozenset(miss.metric for miss in misses.of(node) or ())
        alike[node.reason, node.category, cause, node.remedy, symptom, missed].append(node)
    for nodes in sorted(alike.values(), key=len, reverse=True):
        yield _node_fault(report, nodes, own[nodes[0].name], misses)


def _node_fault(
    report: Report, nodes: Sequence[FailedNode], own: Sequence[NodeFinding], misses: _Misses
) -> ReportedFault:
    first, names = nodes[0], [node.name for node in nodes]
    evidence = first.seen
    parts = {node.components for node in nodes}
    named = listed(first.components, most=PARTS_IN_A_TITLE) if len(parts) == 1 else ""
    hosts = brief_ranges(names, width=24)
    if len(own) == len(first.parts) == 1 and first.codes and not first.evidence:
        # The title names the part, and a message such as `Xid 48: ...` already holds its code.
        code, message = own[0].code, own[0].message
        evidence = message if message.replace(" ", "").startswith(code) else f"{code}: {message}"
    # A user's own program may be the cause, so only a probe or a certification takes a node out.
    is_blamed = bool(own) or report.kind != "WorkloadRun"
    latched = bool(own) and report.kind != "Analysis"
    return ReportedFault(
        kind="node",
        title=f"{named} on {hosts}" if named and len(names) > 1 else f"{hosts} {named}".rstrip(),
        nodes=tuple(names),
        parts={node.name: node.components for node in nodes if node.components} or None,
        switch_ports=tuple(at for node in nodes for at in node.switch_ports or ()) or None,
        reason=first.reason,
        evidence=evidence,
        missed_thresholds=misses.of(first),
        likely_cause=causes.of_node(first),
        **_typed(first),
        next_steps=tuple(
            next_steps.for_failed_nodes(report, first.category, names, is_latched=latched)
            if is_blamed
            else [next_steps.retest(report, first.category, names)]
        ),
    )


def _typed(fault: Fault) -> dict[str, Any]:
    repair = fault.remedy and f"{fault.remedy.advice}."
    return {
        "symptom": fault.symptom,
        "shortfall": fault.shortfall,
        "remedy": fault.remedy,
        "repair": repair,
        "category": fault.category,
        "trials": fault.evidence,
        "files": getattr(fault, "files", None),
    }


def what_happened(group: FailedGroup) -> str:
    ending = _OUTCOMES.get(group.outcome or "")
    return f"{ending}: {group.message}" if ending and group.message else group.reason


def _fabric_fault(
    report: Report, fault: FabricFault, whole: Sequence[str], misses: _Misses
) -> ReportedFault:
    domain = fault.domains or ()
    racks = [
        group
        for group in (report.topology if domain or fault.kind in IN_A_DOMAIN else ())
        if group.domains[: len(domain)] == domain
    ]
    within = (name for group in racks for name in group.nodes)
    sides = (name for side in fault.sides or () for name in side)
    nodes = fault.nodes or (*sides, *within)
    # With any borrowed nodes that it concerns, which must pass again too.
    to_retest = fault.nodes or (whole and nameable(list(dict.fromkeys([*whole, *nodes]))))
    return ReportedFault(
        kind=fault.kind,
        title=fault.title,
        nodes=nodes,
        switch_ports=fault.switch_ports,
        evidence=fault.seen,
        missed_thresholds=misses.of(fault),
        likely_cause=causes.of_fabric(fault, is_rack=all(one.domains == domain for one in racks)),
        **_typed(fault),
        next_steps=(next_steps.retest(report, fault.category, to_retest),),
    )


def _group_faults(report: Report, category: CategoryReport) -> Iterator[ReportedFault]:
    """Groups whose failure no node and no piece of fabric accounts for."""
    if category.status != "Failed" or category.verdict.fabric or category.verdict.setup_error:
        return
    blamed = {node.name for node in report.verdict.failed}
    alike = defaultdict(list)
    for group in category.failed_groups:
        if blamed.isdisjoint(group.nodes):
            alike[likeness(group.reason)].append(group)
    for groups in alike.values():
        names = list(dict.fromkeys(name for group in groups for name in group.nodes))
        # One trial stands for all those that missed a threshold, or fell short, together.
        names = [node.name for node in category.verdict.undecided if node.cause in _SHARED] or names
        subject = "Group" if len(groups) == 1 else f"{len(groups):,} groups of"
        narrows = len(groups[0].nodes) > 1 and category.test_scale is not Scale.DIAGNOSE
        yield ReportedFault(
            kind="group",
            title=f"{subject} {brief_ranges(names, width=40)}",
            nodes=tuple(names),
            evidence=what_happened(groups[0]),
            missed_thresholds=groups[0].missed_thresholds,
            likely_cause=causes.OF_KIND["group"],
            repair=_TO_CHECK if category.unmet_thresholds else _TO_NARROW if narrows else None,
            category=category.name,
            next_steps=(next_steps.retest(report, category.name, names, of_group=True),),
        )


def _setup_faults(report: Report, whole: Sequence[str]) -> Iterator[ReportedFault]:
    if not (error := report.verdict.setup_error):
        return
    name = next((one.name for one in report.categories if one.verdict.setup_error), None)
    again = name and report.kind == "Certification"
    yield ReportedFault(
        kind="setup",
        title="Set-up error",
        evidence=error,
        likely_cause=causes.OF_KIND["setup"],
        category=name,
        next_steps=(next_steps.retest(report, name, whole),) if again else (),
    )
