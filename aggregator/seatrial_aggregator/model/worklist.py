"""What a technician is handed: one item for each part, in the order of the racks."""

from collections.abc import Iterable

from seatrial_aggregator.model.notices import Notice
from seatrial_aggregator.model.part_places import PartPlace
from seatrial_aggregator.model.report_parts import FaultKind
from seatrial_catalog.results.health import Device
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.model import Document
from seatrial_common.names import natural_key


class WorkItem(PartPlace):
    kind: FaultKind
    title: str
    domains: tuple[str, ...] = ()
    node: str | None = None
    node_serial: str | None = None
    evidence: tuple[str, ...]
    remedies: tuple[Remedy, ...] = ()
    commands: tuple[str, ...] = ()
    """To run after the repair, in order."""
    maintenance: Notice | None = None

    def joined(self, other: "WorkItem") -> "WorkItem":
        """Two faults of one part are one visit."""
        fields = ("evidence", "remedies", "commands")
        both = {f: tuple(dict.fromkeys(getattr(self, f) + getattr(other, f))) for f in fields}
        return self.model_copy(update=both)


class Worklist(Document):
    run: str | None = None
    """Absent for the fleet's open faults."""
    devices: tuple[Device, ...]
    items: tuple[WorkItem, ...]
    silenced: int = 0
    """How many faults were left out for a silence."""
    unproven: tuple[str, ...] = ()
    """The nodes that have no fault to repair, and have not passed either."""


def in_walking_order(items: Iterable[WorkItem]) -> tuple[WorkItem, ...]:
    """Rack by rack, its switches before its nodes. What has no known place comes last."""
    visits: dict[object, WorkItem] = {}
    for number, item in enumerate(items):
        key = (item.node, item.part or item.rail) if item.node else number
        visits[key] = visits[key].joined(item) if key in visits else item

    def order(item: WorkItem) -> tuple[object, ...]:
        names = (item.node or "", item.pci_address or "", item.title)
        rack = [natural_key(name) for name in item.domains]
        return not rack, rack, natural_key(names[0]), names[1], natural_key(names[2])

    return tuple(sorted(visits.values(), key=order))
