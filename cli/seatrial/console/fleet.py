"""The fleet at one moment, in the shapes that the report's components draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from seatrial.console.rails import RackRails, rack_rails
from seatrial_aggregator.fleet.readiness import ReadinessCode
from seatrial_aggregator.model.listings import (
    FabricFaultSummary,
    FleetStatus,
    NodesByReason,
    NodeSummary,
)
from seatrial_aggregator.model.part_places import TOO_FEW_PORTS
from seatrial_aggregator.report.html.blamed import BlamedNode
from seatrial_aggregator.report.html.parts import PORT, SERVER, PartLine
from seatrial_aggregator.report.html.rack_map import Domain, PlacedNode, RackMap, rack_map
from seatrial_aggregator.report.html.rendering import inert_json
from seatrial_aggregator.report.html.search_index import Searchable, search_index
from seatrial_common.names import natural_key
from seatrial_common.text import printable

LABELS = {
    "failed": "Faulty",
    "blocked": "Behind a faulty switch",
    "undecided": "Unknown",
    "maintenance": "In maintenance",
    "untested": "Not certified",
    "apart": "Ready, with a fabric fault",
    "passed": "Ready",
}
"""By the stylesheet's names, in the order that they need attention."""
_STATES: dict[str, str] = {
    ReadinessCode.FABRIC_FAULT: "blocked",
    ReadinessCode.MAINTENANCE: "maintenance",
    ReadinessCode.NOT_CERTIFIED: "untested",
    ReadinessCode.LAPSED: "untested",
}


def state_of(node: NodeSummary | NodesByReason) -> str:
    if isinstance(node, NodeSummary) and node.readiness == "ready":
        return "apart" if node.fabric_faults else "passed"
    return _STATES.get(node.reason_code, "failed" if node.readiness == "not-ready" else "undecided")


def blamed(node: NodeSummary) -> BlamedNode:
    faults = node.faults or ()
    serial = next((one.node_serial for one in faults if one.node_serial), "")
    ports = (port.label for one in faults for port in one.switch_ports or ())
    parts = list(dict.fromkeys(PartLine.of(one, serial) for one in faults))
    lacks_port = any(one.code == TOO_FEW_PORTS for one in faults)
    return BlamedNode(
        name=node.name,
        place=" / ".join(node.domains),
        serial=serial,
        parts=[one for one in parts if one.name != SERVER]
        or ([PartLine(PORT)] if lacks_port else parts),
        switch_ports=list(dict.fromkeys(ports)),
        evidence=list(dict.fromkeys(one.evidence for one in faults)),
    )


@dataclass(frozen=True, eq=False)
class Snapshot:
    status: FleetStatus
    listed: Sequence[NodeSummary]

    @cached_property
    def nodes(self) -> list[NodeSummary]:
        """In the order of the racks, with those whose place is unknown last."""
        places = {node.domains for node in self.listed}
        order = {place: (not place, list(map(natural_key, place))) for place in places}
        return sorted(self.listed, key=lambda node: order[node.domains])

    @cached_property
    def by_name(self) -> dict[str, NodeSummary]:
        """As pages and their addresses spell it."""
        return {printable(node.name): node for node in self.nodes}

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(state_of, self.nodes))

    @property
    def ready(self) -> int:
        return self.counts["passed"] + self.counts["apart"]

    @cached_property
    def faulty(self) -> list[NodeSummary]:
        """Those whose faults are all silenced come last."""
        nodes = (node for node in self.nodes if node.faults)
        return sorted(nodes, key=lambda node: all(one.silence for one in node.faults or ()))

    @property
    def fault_count(self) -> int:
        return len(self.faulty) + len(self.status.fabric_faults)

    def fabric_faults_of(self, node: NodeSummary) -> list[FabricFaultSummary]:
        return [one for one in self.status.fabric_faults if one.id in (node.fabric_faults or ())]

    @cached_property
    def map(self) -> RackMap:
        placed = [
            PlacedNode(number, node.name, node.domains, state_of(node))
            for number, node in enumerate(self.nodes)
        ]
        return rack_map(placed, self._flags())

    @cached_property
    def rails(self) -> RackRails | None:
        return rack_rails(self.nodes, self.status.fabric_faults)

    @cached_property
    def index(self) -> Markup:
        return inert_json(search_index([self._searchable(node) for node in self.nodes], LABELS))

    def _flags(self) -> Iterator[tuple[Domain, str]]:
        places = {node.name: node.domains for node in self.nodes}
        for fault in self.status.fabric_faults:
            if fault.domains:
                yield fault.domains, fault.title
            elif fault.kind == "path":
                yield from {(places[name], fault.title) for name in fault.nodes if name in places}

    def _searchable(self, node: NodeSummary) -> Searchable:
        own = blamed(node) if node.faults else None
        fabric = self.fabric_faults_of(node) if node.fabric_faults else []
        terms = [node.readiness, *(one.summary for one in node.findings)]
        terms += [f"{one.title} {one.id}" for one in fabric]
        terms += [own.serial, *own.switch_ports, *(one.serial for one in own.parts)] if own else []
        return Searchable(
            name=node.name,
            state=state_of(node),
            place=" / ".join(node.domains),
            hardware=node.hardware or "",
            why=" ".join(own.evidence) if own else node.reason,
            parts=own.part_names if own else "",
            rails={one.rail for one in fabric if one.rail is not None}
            | (own.rails if own else set()),
            terms=terms,
        )
