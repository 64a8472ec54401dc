"""What is broken, as the data that every format shows: part, evidence, cause and next steps."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.report import causes, next_steps
from seatrial_aggregator.report.host_ranges import brief_ranges
from seatrial_aggregator.report.model import CategoryReport, NodeFinding, Report
from seatrial_aggregator.report.summaries import Fault
from seatrial_catalog.errors import counted, listed
from seatrial_catalog.findings import Status
from seatrial_catalog.verdict import FabricFault, FailedNode

_RERUN = re.compile(r", then run: seatrial certification run(?: --[a-z-]+ \S+)*")
_REPAIR = re.compile(r"(?<=\. )(?:Check|Find|Read|Repair|Mend|Reset|Replace|Reseat|Reboot) ")
_FIGURE = re.compile(r"[0-9][0-9a-f]*(?:[.:][0-9a-f]+)*")


def list_faults(report: Report) -> tuple[Fault, ...]:
    """The widest first: what stopped the run, then the fabric, then groups, then nodes."""
    return (
        *_setup_faults(report),
        *(_fabric_fault(report, fault) for fault in report.verdict.fabric),
        *(fault for category in report.categories for fault in _group_faults(report, category)),
        *_node_faults(report),
    )


def split_advice(message: str) -> tuple[str, str | None]:
    """A verdict's message is what was seen, then what to check, then how to run again."""
    text = _RERUN.sub(".", message)
    if not (found := _REPAIR.search(text)):
        return text, None
    advice, _, more = text[found.start() :].partition(". ")
    return f"{text[: found.start()]}{more}".strip(), f"{advice.rstrip('.')}."


def likeness(message: str, node: str = "") -> str:
    """The same for messages that differ only in their figures and their own node's name."""
    return _FIGURE.sub("#", message.replace(node, ""))


def _node_faults(report: Report) -> Iterator[Fault]:
    own: dict[str, list[NodeFinding]] = defaultdict(list)
    for finding in report.findings:
        if finding.status is Status.FAIL:
            own[finding.node].append(finding)
    alike: dict[object, list[FailedNode]] = defaultdict(list)
    for node in report.verdict.failed:
        # Findings are alike by their codes, and trials by their words with the figures left out.
        symptom = frozenset(one.code for one in own[node.name]) or likeness(
            split_advice(node.message)[0], node.name
        )
        alike[node.reason, node.category, causes.of_node(node, own[node.name]), symptom].append(
            node
        )
    for nodes in sorted(alike.values(), key=len, reverse=True):
        yield _node_fault(report, nodes, own[nodes[0].name])


def _node_fault(report: Report, nodes: Sequence[FailedNode], own: Sequence[NodeFinding]) -> Fault:
    first, names = nodes[0], [node.name for node in nodes]
    evidence, repair = split_advice(first.message)
    parts = {node.components for node in nodes}
    named = listed(first.components, most=3) if len(parts) == 1 else ""
    latched = bool(own) and report.kind != "Analysis"
    return Fault(
        kind="node",
        title=f"{brief_ranges(names, width=30)} {named}".rstrip(),
        nodes=tuple(names),
        parts={node.name: node.components for node in nodes if node.components} or None,
        reason=first.reason,
        evidence=evidence,
        likely_cause=causes.of_node(first, own),
        repair=repair,
        category=first.category,
        trials=first.evidence,
        files=getattr(first, "files", None),
        next_steps=(
            *next_steps.take_out(names),
            *([next_steps.clear(names)] if latched else []),
            next_steps.retest(names, _to_run_again(report, first.category)),
        ),
    )


def _fabric_fault(report: Report, fault: FabricFault) -> Fault:
    evidence, repair = split_advice(fault.message)
    place = "/".join(fault.domains or ()) or "the fleet"
    titles = {
        "uplink": f"Uplink of {place}",
        "rail": f"Rail {fault.rail} of {place}",
        "path": f"Path between {' and '.join(fault.nodes or ())}",
        "boundary": f"Boundary between {counted(len(fault.sides or ()), 'island')}",
        "unlocated": "The fabric, at a place not found",
    }
    within = (
        name
        for group in report.topology
        if fault.domains and group.domains[: len(fault.domains)] == fault.domains
        for name in group.nodes
    )
    sides = (name for side in fault.sides or () for name in side)
    return Fault(
        kind=fault.kind,
        title=titles[fault.kind],
        nodes=fault.nodes or (*sides, *within),
        evidence=evidence,
        likely_cause=causes.OF_KIND[fault.kind],
        repair=repair,
        category=fault.category,
        trials=fault.evidence,
        files=getattr(fault, "files", None),
        next_steps=(next_steps.retest(fault.nodes or (), _to_run_again(report, fault.category)),),
    )


def _group_faults(report: Report, category: CategoryReport) -> Iterator[Fault]:
    """Groups whose failure no node and no piece of fabric accounts for."""
    if category.status != "Failed" or category.verdict.fabric:
        return
    blamed = {node.name for node in report.verdict.failed}
    alike = defaultdict(list)
    for group in category.failed_groups:
        if blamed.isdisjoint(group.nodes):
            alike[likeness(group.reason)].append(group)
    for groups in alike.values():
        names = list(dict.fromkeys(name for group in groups for name in group.nodes))
        subject = "Group" if len(groups) == 1 else f"{len(groups):,} groups of"
        again = _to_run_again(report, category.name)
        yield Fault(
            kind="group",
            title=f"{subject} {brief_ranges(names, width=40)}",
            nodes=tuple(names),
            evidence=groups[0].reason,
            likely_cause=causes.OF_KIND["group"],
            category=category.name,
            next_steps=(next_steps.retest(names, again, diagnose=len(groups[0].nodes) > 1),),
        )


def _setup_faults(report: Report) -> Iterator[Fault]:
    if not (error := report.verdict.setup_error):
        return
    evidence, repair = split_advice(error)
    name = next((one.name for one in report.categories if one.verdict.setup_error), None)
    again = _to_run_again(report, name)
    yield Fault(
        kind="setup",
        title="Set-up error",
        evidence=evidence,
        likely_cause=causes.OF_KIND["setup"],
        repair=repair,
        category=name,
        next_steps=(next_steps.retest((), again),) if again else (),
    )


def _to_run_again(report: Report, name: str | None) -> CategoryReport | None:
    """Only a certification's categories are in the catalog."""
    known = report.categories if report.kind == "Certification" else ()
    return next((category for category in known if category.name == name), None)
