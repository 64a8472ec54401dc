"""Each failed node as a line of a repair ticket: where it is, the part, its serial and why."""

from dataclasses import dataclass

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.html.parts import SERVER, PartLine, blamed_parts


@dataclass(frozen=True)
class BlamedNode:
    name: str
    place: str
    serial: str
    """The server's."""
    parts: list[PartLine]
    switch_ports: list[str]
    evidence: list[str]

    @property
    def part_names(self) -> str:
        return ", ".join(part.name for part in self.parts if part.name != SERVER)

    @property
    def rails(self) -> set[int]:
        return {part.rail for part in self.parts if part.rail is not None}


def blamed_nodes(report: Report) -> dict[str, BlamedNode]:
    places = {name: group.domains for group in report.topology for name in group.nodes}
    return {
        node.name: BlamedNode(
            name=node.name,
            place=" / ".join(places.get(node.name, ())),
            serial=(inventory and inventory.serial) or "",
            parts=blamed_parts(node.parts, node.codes, inventory),
            switch_ports=[port.label for port in node.switch_ports or ()],
            evidence=[node.seen],
        )
        for node in report.verdict.failed
        for inventory in [(report.inventory or {}).get(node.name)]
    }
