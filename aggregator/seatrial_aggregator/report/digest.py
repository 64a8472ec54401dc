"""Completes a report with all that follows from its verdict, findings and rounds.

Certifications, workload runs and analyses all end here, and so does a stored report that was
written before one of these parts existed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from seatrial_aggregator.diagnosis.narrowing import narrow
from seatrial_aggregator.evidence.recovery import JudgedTrial
from seatrial_aggregator.model.records import Member
from seatrial_aggregator.model.report import CategoryReport, FailedGroup, NodeFinding, Report
from seatrial_aggregator.model.report_parts import FoldedFinding, NodeGroup
from seatrial_aggregator.report.faults import list_faults
from seatrial_aggregator.report.rail_matrix import rail_matrix
from seatrial_aggregator.topology.domains import enclosing
from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.verdict import Verdict
from seatrial_common.names import natural_key

_MOST_DOUBTED = 256
"""One warning, or one failed group, can name a whole fleet."""

Place = tuple[tuple[str, ...], str]
"""A node's domains and its hardware."""


def complete(report: Report) -> Report:
    """Fills in `topology` if it is empty, the faults, folded findings, narrowing and matrices."""
    report = report.model_copy(
        update={
            "topology": report.topology or lay_out(judged_nodes(report.verdict), {}),
            "folded_findings": fold_findings(report.findings),
            "categories": tuple(_completed(report, category) for category in report.categories),
        }
    )
    return report.model_copy(update={"faults": list_faults(report)})


def read_report(document: str | bytes) -> Report:
    report = Report.model_validate_json(document)
    return report if "faults" in report.model_fields_set else complete(report)


def lay_out(names: Iterable[str], places: Mapping[str, Place]) -> tuple[NodeGroup, ...]:
    """In topology order, with the nodes whose place is unknown last."""
    groups: dict[Place, list[str]] = defaultdict(list)
    for name in sorted(set(names), key=natural_key):
        groups[places.get(name, ((), ""))].append(name)
    return tuple(
        NodeGroup(domains=domains, hardware=hardware, nodes=tuple(groups[domains, hardware]))
        for domains, hardware in sorted(
            groups, key=lambda place: (not place[0], list(map(natural_key, place[0])), place)
        )
    )


def inventories(
    members: Mapping[str, Member], verdict: Verdict, with_findings: Iterable[str]
) -> dict[str, Inventory]:
    """Only of the nodes that a vendor may be asked about, as each takes kilobytes."""
    places = {fault.domains for fault in verdict.fabric if fault.domains}
    behind = [name for name, one in members.items() if places.intersection(enclosing(one.domains))]
    names = [
        *(node.name for node in verdict.failed),
        *(name for fault in verdict.fabric for name in fault.nodes or ()),
        *[*(node.name for node in verdict.undecided), *with_findings, *behind][:_MOST_DOUBTED],
    ]
    return {name: members[name].inventory for name in names if name in members}


def judged_nodes(verdict: Verdict) -> list[str]:
    return [
        *verdict.passed,
        *(node.name for node in verdict.failed),
        *(node.name for node in (*verdict.undecided, *verdict.untested)),
    ]


def fold_findings(findings: Iterable[NodeFinding]) -> tuple[FoldedFinding, ...]:
    """The worst first, and among equals the most widespread."""
    alike: dict[tuple[Status, str], list[NodeFinding]] = defaultdict(list)
    for finding in findings:
        alike[finding.status, finding.code].append(finding)
    folded = [
        FoldedFinding(
            status=status,
            code=code,
            hosts=host_ranges(nodes),
            node_count=len(nodes),
            example_node=found[0].node,
            example=found[0].summary,
        )
        for (status, code), found in alike.items()
        for nodes in [{finding.node for finding in found}]
    ]
    return tuple(sorted(folded, key=lambda f: (-list(Status).index(f.status), -f.node_count)))


def _completed(report: Report, category: CategoryReport) -> CategoryReport:
    # Logs come in no order, and the trials of a category that is still running are not judged.
    searched = report.kind != "Analysis" and category.status not in ("Pending", "Running")
    rounds = [
        [JudgedTrial(t.nodes, t.rail, t.passed) for t in trials] for trials in category.rounds
    ]
    verdict = category.verdict
    matrix = rail_matrix(report, category) if searched else ()
    rails = {row.node: len(row.rails) for row in matrix}
    narrowing = narrow(rounds, judged_nodes(verdict), rails, verdict) if searched else ()
    return category.model_copy(
        update={
            "narrowing": tuple(narrowing),
            "rail_matrix": matrix or None,
            "failed_groups": tuple(map(_with_bounded_log, category.failed_groups)),
        }
    )


def _with_bounded_log(group: FailedGroup) -> FailedGroup:
    """An exit code of 0 explains no failure, and a log with nothing in it is no log."""
    log = group.failure_log
    if log and (log.exit_code or log.reason or log.tail):
        tail = (log.tail or "").encode(errors="replace")[-LOG_TAIL_BYTES:].decode(errors="ignore")
        kept = {"exit_code": log.exit_code, "reason": log.reason, "tail": tail}
        log = log.model_copy(update={field: value or None for field, value in kept.items()})
    else:
        log = None
    return group.model_copy(update={"failure_log": log})
