"""The sentences that open a report in every format: can I train, and what was it measured on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from string import ascii_uppercase

from seatrial_aggregator.model.records import MissedThreshold
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_aggregator.report.faults import PARTS_IN_A_TITLE
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import counted
from seatrial_common.units import format_number

DEVICES = {
    "gpu": "measured on GPUs",
    "cpu": "measured on CPUs, not GPUs",
    "simulated": "SIMULATED hardware",
}
_MOST_SIZES = 3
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
    nothing = "no results yet" if report.result is Result.RUNNING else "nothing was measured"
    # An agent that was started for GPUs may have found none.
    tested = len(report.verdict.untested) < report.total_nodes
    devices = (device for device in report.devices if tested or device != "gpu")
    return "; ".join(DEVICES[device] for device in devices) or nothing


def tally(report: Report) -> str:
    verdict = report.verdict
    counts = {
        "passed": len(verdict.passed),
        "failed": len(verdict.failed),
        "undecided": len(verdict.undecided),
        "untested": len(verdict.untested),
    }
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    if states and verdict.fabric:
        states += f"; {counted(len(verdict.fabric), 'fabric fault')}"
    nodes = counted(report.total_nodes, "node") if report.total_nodes else "no nodes"
    return f"{nodes}: {states}" if states else nodes


def fault_title(fault: ReportedFault) -> str:
    many = fault.kind == "node" and len(fault.nodes) > 1
    return f"{len(fault.nodes):,} nodes: {fault.title}" if many else fault.title


def untitled_parts(fault: ReportedFault) -> list[str]:
    """The parts and their nodes, the commonest first, unless the title names them all."""
    nodes = defaultdict(list)
    for node, parts in (fault.parts or {}).items():
        nodes[parts].append(node)
    if len(nodes) == 1 and len(next(iter(nodes))) <= PARTS_IN_A_TITLE:
        return []
    return [
        f"{', '.join(parts)} on {brief_ranges(nodes[parts], width=24)}"
        for parts in sorted(nodes, key=lambda parts: -len(nodes[parts]))
    ]


def misses(missed: Iterable[MissedThreshold] | None) -> list[str]:
    """Each missed threshold by its name, value and expression."""
    return [
        f"{miss.component or ''} {miss.metric} was {format_number(miss.value)}, which misses "
        f'"{miss.expression}"'.lstrip()
        for miss in missed or ()
    ]


def released(report: Report) -> tuple[str, ...]:
    """The nodes that passed, and have no earlier fault that still needs its retest."""
    held = set(report.not_released_nodes or ())
    return tuple(name for name in report.verdict.passed if name not in held)


def training_groups(report: Report) -> list[tuple[str, ...]]:
    """The certified groups, the largest first, each in topology order.

    Nodes with an earlier fault that this run did not retest are left out. So is a single node that
    remains of a group, unless there is no larger group.
    """
    order = (name for group in report.topology for name in group.nodes)
    place = {name: index for index, name in enumerate(order)}
    held = set(report.not_released_nodes or ())
    groups = [
        tuple(sorted(usable, key=lambda name: place.get(name, len(place))))
        for group in report.verdict.certified_groups
        if (usable := [name for name in group if name not in held])
    ]
    return sorted([group for group in groups if len(group) > 1] or groups, key=len, reverse=True)


def island_name(place: int) -> str:
    return ascii_uppercase[place] if place < len(ascii_uppercase) else str(place + 1)


def passed_islands(report: Report) -> dict[str, tuple[str, ...]]:
    """By name, the nodes that passed on each side of a boundary, if it separates any."""
    passed = set(released(report))
    sides = next((fault.sides for fault in report.verdict.fabric if fault.sides), ())
    islands = {
        island_name(place): own
        for place, side in enumerate(sides)
        if (own := tuple(filter(passed.__contains__, side)))
    }
    return islands if len(islands) > 1 else {}


def can_train(report: Report) -> str:
    """The answer to "can I train?", which promises no more than ran well together."""
    return " ".join(filter(None, [_answer(report), _why_split(report), _unloaded(report)]))


def _why_split(report: Report) -> str | None:
    """Each category may certify large groups, and the run only what they all have in common."""
    largest = max(map(len, report.verdict.certified_groups), default=0)
    each = {
        one.name: max(map(len, one.verdict.certified_groups))
        for one in report.categories
        # One that only runs small groups has no say. The run's groups then span its own.
        if one.verdict.certified_groups and _holds_every_group(one.verdict, report.verdict)
    }
    if not largest or len(each) < 2 or max(each.values()) <= largest + _lost_later(report):
        return None
    name = min(each, key=each.__getitem__)
    return (
        f"Nodes count as a group only if they ran together in every category. The largest group "
        f"in {name} had {counted(each[name], 'node')}."
    )


def _holds_every_group(own: Verdict, whole: Verdict) -> bool:
    group_of = {name: place for place, group in enumerate(own.certified_groups) for name in group}
    return all(len(set(map(group_of.get, group)) - {None}) < 2 for group in whole.certified_groups)


def _lost_later(report: Report) -> int:
    verdict = report.verdict
    return len(verdict.failed) + len(verdict.undecided) + len(verdict.untested)


def _unloaded(report: Report) -> str | None:
    unloaded = report.verdict.unloaded_uplinks
    return unloaded.message if unloaded and report.verdict.passed else None


def _answer(report: Report) -> str:
    passed, groups = len(report.verdict.passed), training_groups(report)
    if report.result is Result.RUNNING:
        return "Not known yet: the run has not finished."
    if not passed:
        broken = report.result is Result.FAILED
        return "No: no node passed." if broken else "Not known: no node has passed."
    if held := len(report.not_released_nodes or ()):
        return (
            f"Not yet: {held:,} of the {counted(passed, 'node')} that passed had a fault before, "
            "and this run did not retest it. See: seatrial status"
        )
    if not groups and (islands := passed_islands(report)):
        return f"Not across all {passed:,} nodes: they form {_sizes(islands.values())}."
    if not groups and all(one.test_scale is Scale.INTRA_NODE for one in report.categories):
        return f"On single nodes: {passed:,} passed, and none was tested with others."
    if not groups:
        return f"Not proven: {counted(passed, 'node')} passed, but not as one group."
    return _together(report, groups)


def _together(report: Report, groups: Sequence[tuple[str, ...]]) -> str:
    largest, others = len(groups[0]), groups[1:]
    if largest == 1:
        passed = counted(len(report.verdict.passed), "node")
        return f"Yes, on {passed} that ran well with borrowed partners."
    if report.result is not Result.PASSED and any(f.kind == "group" for f in report.faults):
        return f"Only on {largest:,} nodes that ran well together. Another group failed."
    if largest == report.total_nodes and report.result is Result.FAILED:
        return f"With care: all {largest:,} nodes ran well together, but a fault was found."
    if largest == report.total_nodes:
        return f"Yes, on all {largest:,} nodes together."
    if not others:
        return f"Yes, on {largest:,} of the {report.total_nodes:,} nodes together."
    rest = f"{len(others):,} other groups" if others[1:] else f"{len(others[0]):,} more"
    return f"Yes, on {largest:,} nodes together, and separately on {rest}."


def _sizes(groups: Collection[Sequence[str]]) -> str:
    *sizes, last = sorted(map(len, groups), reverse=True)
    if len(groups) > _MOST_SIZES:
        return f"{len(groups):,} islands, the largest of {sizes[0]:,}"
    return f"{len(groups)} islands, of {', '.join(f'{size:,}' for size in sizes)} and {last:,}"
