"""A node's parts as a technician looks for them: by index, address, rail and serial number."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from seatrial_aggregator.model.part_places import TOO_FEW_PORTS, PartPlace, empty_rails, place_of
from seatrial_aggregator.report.text.places import part_name, slot
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.parts import Part

SERVER, PORT = "Server", "Port"


@dataclass(frozen=True)
class PartLine:
    name: str
    where: str = ""
    model: str = ""
    serial: str = ""
    rail: int | None = None

    @classmethod
    def of(cls, place: PartPlace, server_serial: str | None) -> Self:
        where = slot(place)
        if not place.part and place.rail is not None:
            return cls(
                part_name(place), slot(place.model_copy(update={"rail": None})), rail=place.rail
            )
        if not place.part:
            return cls(SERVER, serial=server_serial or "")
        where = "" if where == place.part.value else where
        return cls(place.part.name, where, serial=place.serial or "", rail=place.rail)


def all_parts(inventory: Inventory) -> Iterator[PartLine]:
    if inventory.machine or inventory.serial:
        yield PartLine(SERVER, model=inventory.machine or "", serial=inventory.serial or "")
    for gpu in inventory.gpus:
        yield PartLine(f"GPU {gpu.index}", gpu.pci_address, gpu.product, gpu.serial or gpu.uuid)
    rails = {
        nic: n for n, one in enumerate(inventory.rails) for nic in (one.nic, *one.striped_over)
    }
    for port in inventory.ports or ():
        rail = rails.get(port.name.partition("/")[0])
        model = " ".join(filter(None, [port.card, port.firmware]))
        where = slot(PartPlace(pci_address=port.pci_address, rail=rail))
        yield PartLine(port.name, where, model, port.guid or "", rail)


def blamed_parts(
    parts: Iterable[Part], codes: Collection[str] | None, inventory: Inventory | None
) -> list[PartLine]:
    """With no part to name, the server itself."""
    serial = inventory.serial if inventory else None
    lines = [PartLine.of(place_of(part, inventory), serial) for part in parts]
    if TOO_FEW_PORTS in (codes or ()):
        lines += (PartLine.of(one, None) for one in empty_rails(inventory))
    return list(dict.fromkeys(lines)) or [PartLine.of(PartPlace(), serial)]
