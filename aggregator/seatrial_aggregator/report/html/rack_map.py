"""Lays nodes out by block and rack, with each fabric fault at the place that it is in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from seatrial_aggregator.report.html.labels import cell_labels, differing

_MOST_NUMBERED, _MOST_FULL_SIZE = 160, 1200

Domain = tuple[str, ...]


class PlacedNode(NamedTuple):
    number: int
    """Its place in the page's index of nodes."""
    name: str
    domains: Domain
    state: str
    island: str = ""


@dataclass(frozen=True)
class Rack:
    domains: Domain
    name: str
    cells: list[tuple[PlacedNode, str]]
    """Each with the part of its name that tells it from the rest of the rack."""
    faults: Sequence[str]

    @property
    def trouble(self) -> tuple[int, int, int]:
        states = [node.state for node, _ in self.cells]
        return len(self.faults), states.count("failed"), states.count("undecided")

    @property
    def label_length(self) -> int:
        return max(len(label) + bool(node.island and self.domains) for node, label in self.cells)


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
    states: set[str]


def rack_map(nodes: Sequence[PlacedNode], flags: Iterable[tuple[Domain, str]]) -> RackMap:
    """`nodes` are in topology order, and `flags` name the fabric faults of each place."""
    faults: dict[Domain, list[str]] = defaultdict(list)
    for place, flag in flags:
        faults[place].append(flag)
    members: dict[tuple[Domain, str], list[PlacedNode]] = defaultdict(list)
    for node in nodes:
        # Where the topology is unknown, the islands are all that is known of it.
        unplaced = f"Island {node.island}" if node.island else "No known rack"
        members[node.domains, node.domains[-1] if node.domains else unplaced].append(node)
    names = [node.name for node in nodes]
    short = dict(zip(names, differing(names), strict=True))
    racks = [
        Rack(domains, name, list(zip(own, labels, strict=True)), faults[domains])
        for (domains, name), own in members.items()
        for labels in [cell_labels([short[node.name] for node in own])]
    ]
    by_block: dict[Domain, list[Rack]] = defaultdict(list)
    for rack in racks:
        by_block[rack.domains[:-1]].append(rack)
    blocks = [
        Block(path, own, [f for depth in range(len(path)) for f in faults[path[: depth + 1]]])
        for path, own in by_block.items()
    ]
    present = {node.state for node in nodes}
    if len(nodes) <= _MOST_FULL_SIZE:
        return RackMap("large" if len(nodes) <= _MOST_NUMBERED else "medium", blocks, [], present)
    troubled = [rack for rack in racks if any(rack.trouble) and len(rack.cells) <= _MOST_NUMBERED]
    troubled.sort(key=lambda rack: rack.trouble, reverse=True)
    return RackMap("small", blocks, troubled, present)
