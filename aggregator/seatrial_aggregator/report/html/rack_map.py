"""Lays nodes out by block and rack, with each fabric fault at the place that it is in."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.html.standings import LABELS, State
from seatrial_aggregator.report.text.headline import island_name

_MOST_NUMBERED, _MOST_FULL_SIZE = 160, 1200
_LAST_NUMBER = re.compile(r"(\d{1,3})\D*$")

Domain = tuple[str, ...]


@dataclass(frozen=True)
class Cell:
    index: int
    """Its place in the page's index of nodes."""
    state: State
    label: str
    """The end of its number, which tells it from the rest of its rack."""
    island: str


@dataclass(frozen=True)
class Rack:
    domains: Domain
    name: str
    cells: list[Cell]
    faults: list[str]

    @property
    def trouble(self) -> tuple[int, int, int]:
        states = [cell.state for cell in self.cells]
        return len(self.faults), states.count("failed"), states.count("undecided")


@dataclass(frozen=True)
class Block:
    domains: Domain
    racks: list[Rack]
    faults: list[str]


@dataclass(frozen=True)
class RackMap:
    scale: Literal["large", "medium", "small"]
    blocks: list[Block]
    troubled: list[Rack]
    """At the small scale, the racks to draw again at full size, the worst first."""
    states: list[State]


def rack_map(report: Report, states: Mapping[str, State]) -> RackMap:
    index = {name: place for place, name in enumerate(states)}
    island, faults = islands(report), _faults_by_place(report)
    cells: dict[tuple[Domain, str], list[Cell]] = defaultdict(list)
    for group in report.topology:
        for name in group.nodes:
            side = island.get(name, "")
            # Where the topology is unknown, the islands are all that is known of it.
            unplaced = f"Island {side}" if side else "No known rack"
            cell = Cell(index[name], states[name], _label(name), side if group.domains else "")
            cells[group.domains, group.domains[-1] if group.domains else unplaced].append(cell)
    racks = [Rack(domains, name, own, faults[domains]) for (domains, name), own in cells.items()]
    by_block: dict[Domain, list[Rack]] = defaultdict(list)
    for rack in racks:
        by_block[rack.domains[:-1]].append(rack)
    blocks = [
        Block(path, own, [f for depth in range(len(path)) for f in faults[path[: depth + 1]]])
        for path, own in by_block.items()
    ]
    present = sorted(set(states.values()), key=list(LABELS).index)
    if len(states) <= _MOST_FULL_SIZE:
        return RackMap("large" if len(states) <= _MOST_NUMBERED else "medium", blocks, [], present)
    troubled = [rack for rack in racks if any(rack.trouble) and len(rack.cells) <= _MOST_NUMBERED]
    troubled.sort(key=lambda rack: rack.trouble, reverse=True)
    return RackMap("small", blocks, troubled, present)


def islands(report: Report) -> dict[str, str]:
    """Each node's side of the boundary, as a letter."""
    sides = next((fault.sides for fault in report.verdict.fabric if fault.sides), ())
    return {name: island_name(place) for place, side in enumerate(sides) for name in side}


def _label(name: str) -> str:
    found = _LAST_NUMBER.search(name)
    return found[1] if found else name[-3:]


def _faults_by_place(report: Report) -> dict[Domain, list[str]]:
    domains = {name: group.domains for group in report.topology for name in group.nodes}
    places: dict[Domain, list[str]] = defaultdict(list)
    for fault in report.verdict.fabric:
        if fault.domains:
            places[fault.domains].append(fault.label)
        for place in {domains[name] for name in fault.nodes or () if name in domains}:
            places[place].append(f"path {' to '.join(fault.nodes or ())}")
    return places
