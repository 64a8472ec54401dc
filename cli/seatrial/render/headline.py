"""The sentences that open a report in every format: can I train, and what was it measured on."""

from collections.abc import Iterable

from seatrial_aggregator.report.model import Report
from seatrial_aggregator.report.summaries import Fault
from seatrial_aggregator.runs.records import MissedThreshold
from seatrial_catalog.errors import counted, listed
from seatrial_catalog.spec import Scale
from seatrial_catalog.units import format_number
from seatrial_catalog.verdict import Result

_DEVICES = {
    "gpu": "measured on GPUs",
    "cpu": "measured on CPUs, not GPUs",
    "simulated": "SIMULATED hardware",
}
_KINDS = {
    "Certification": "Certification",
    "WorkloadRun": "Workload run",
    "Analysis": "Analysis of",
}


def title(report: Report) -> str:
    return f"{_KINDS[report.kind]} {report.name}"


def measured_on(report: Report) -> str:
    if report.kind == "Analysis":
        return "read from logs made elsewhere"
    return "; ".join(_DEVICES[device] for device in report.devices) or "nothing was measured"


def tally(report: Report) -> str:
    verdict = report.verdict
    counts = {
        "passed": len(verdict.passed),
        "failed": len(verdict.failed),
        "undecided": len(verdict.undecided),
        "untested": len(verdict.untested),
    }
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"{counted(report.total_nodes, 'node')}: {states}" if states else "no nodes"


def fault_title(fault: Fault) -> str:
    many = fault.kind == "node" and len(fault.nodes) > 1
    return f"{len(fault.nodes):,} nodes: {fault.title}" if many else fault.title


def misses(missed: Iterable[MissedThreshold] | None) -> list[str]:
    """Each missed threshold by its name, value and expression."""
    return [
        f"{miss.component or ''} {miss.metric} was {format_number(miss.value)}, which misses "
        f'"{miss.expression}"'.lstrip()
        for miss in missed or ()
    ]


def training_groups(report: Report) -> list[tuple[str, ...]]:
    """The certified groups, the largest first, each in topology order.

    A lone node is what remained of a group that reached back for partners, and is no group.
    """
    order = (name for group in report.topology for name in group.nodes)
    place = {name: index for index, name in enumerate(order)}
    groups = [
        tuple(sorted(group, key=lambda name: place.get(name, len(place))))
        for group in report.verdict.certified_groups
    ]
    return sorted([group for group in groups if len(group) > 1] or groups, key=len, reverse=True)


def can_train(report: Report) -> str:
    """The answer to "can I train?", which promises no more than ran well together."""
    passed, groups = len(report.verdict.passed), training_groups(report)
    if report.result is Result.RUNNING:
        return "Not known yet: the run has not finished."
    if not passed:
        broken = report.result is Result.FAILED
        return "No: no node passed." if broken else "Not known: no node has passed."
    if not groups and (sides := next((f.sides for f in report.verdict.fabric if f.sides), None)):
        sizes = listed((f"{len(side):,}" for side in sides), most=4)
        return f"Not on all together: they fall into {len(sides)} islands ({sizes} nodes)."
    if not groups and all(one.test_scale is Scale.INTRA_NODE for one in report.categories):
        return f"On single nodes: {passed:,} passed, and none was tested with others."
    if not groups:
        return f"Not shown: {counted(passed, 'node')} passed, but no group was certified."
    largest = len(groups[0])
    if largest == 1:
        return f"Yes, on {counted(passed, 'node')} that ran well with borrowed partners."
    if report.result is not Result.PASSED and any(f.kind == "group" for f in report.faults):
        return f"Only in part: a group failed, and {largest:,} nodes ran well together."
    if largest == report.total_nodes:
        return f"Yes, on all {largest:,} nodes together."
    if len(groups) == 1:
        return f"Yes, on {largest:,} of the {report.total_nodes:,} nodes together."
    return f"Yes, on up to {largest:,} nodes together, in one of {len(groups):,} separate groups."
