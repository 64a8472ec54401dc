"""How each node ended, as the map and the search show it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.html.rack_map import Domain, PlacedNode, RackMap, rack_map
from seatrial_aggregator.report.text.headline import island_name, training_groups

State = Literal["failed", "undecided", "untested", "apart", "passed", "borrowed"]

LABELS: dict[str, str] = {
    "failed": "Failed",
    "undecided": "Undecided",
    "untested": "Untested",
    "apart": "Passed, behind a fabric fault",
    "passed": "Passed",
    "borrowed": "Borrowed as a partner",
}
"""In the order that they need attention."""


def standings(report: Report) -> dict[str, State]:
    """Every node, in topology order."""
    verdict, groups = report.verdict, training_groups(report)
    placed = (name for group in report.topology for name in group.nodes)
    states: dict[str, State] = dict.fromkeys(placed, "untested")
    states.update((name, "borrowed") for name in report.borrowed_nodes or ())
    states.update((name, "passed") for name in verdict.passed)
    if groups:
        affected = {name for fault in report.faults for name in fault.nodes}.difference(groups[0])
        states.update((name, "apart") for name in verdict.passed if name in affected)
    states.update((node.name, "untested") for node in verdict.untested)
    states.update((node.name, "undecided") for node in verdict.undecided)
    states.update((node.name, "failed") for node in verdict.failed)
    return states


def open_nodes(report: Report) -> list[tuple[State, str, list[str]]]:
    """Undecided and untested nodes by reason, the commonest first."""
    alike: dict[tuple[State, str], list[str]] = defaultdict(list)
    for node in report.verdict.undecided:
        alike["undecided", node.message].append(node.name)
    for node in report.verdict.untested:
        alike["untested", node.message].append(node.name)
    return sorted(((*key, names) for key, names in alike.items()), key=lambda one: -len(one[2]))


def islands(report: Report) -> dict[str, str]:
    """Each node's side of the boundary, as a letter."""
    sides = next((fault.sides for fault in report.verdict.fabric if fault.sides), ())
    return {name: island_name(place) for place, side in enumerate(sides) for name in side}


def report_map(report: Report, states: Mapping[str, State]) -> RackMap:
    number, island = {name: place for place, name in enumerate(states)}, islands(report)
    nodes = [
        PlacedNode(number[name], name, group.domains, states[name], island.get(name, ""))
        for group in report.topology
        for name in group.nodes
    ]
    return rack_map(nodes, _flags(report))


def _flags(report: Report) -> Iterator[tuple[Domain, str]]:
    domains = {name: group.domains for group in report.topology for name in group.nodes}
    for fault in report.verdict.fabric:
        if fault.domains:
            yield fault.domains, fault.label
        for place in {domains[name] for name in fault.nodes or () if name in domains}:
            yield place, f"path {' to '.join(fault.nodes or ())}"
