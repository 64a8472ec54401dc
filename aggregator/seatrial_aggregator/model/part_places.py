"""Where a part is in its node, and what is printed on it. A stored format."""

from collections.abc import Iterable

from seatrial_catalog.results.faults import SwitchPort
from seatrial_catalog.results.health import Gpu, Inventory
from seatrial_catalog.results.part_findings import device_of
from seatrial_catalog.results.parts import Part, PartType
from seatrial_common.model import Model

TOO_FEW_PORTS = "TooFewPorts"


class PartPlace(Model):
    """Whatever is not known is absent."""

    part: Part | None = None
    """None for the node as a whole, or with a `rail` for a port that is gone. A GPU goes by its
    index, where that is known."""
    pci_address: str | None = None
    rail: int | None = None
    beside: str | None = None
    """For a NIC, the PCI address of the GPU that it is nearest to."""
    serial: str | None = None
    """A GPU's board serial or else its UUID, or a NIC's GUID."""
    switch_ports: tuple[SwitchPort, ...] | None = None


def place_of(
    part: Part | None,
    inventory: Inventory | None,
    switch_ports: Iterable[SwitchPort] = (),
) -> PartPlace:
    gpus = inventory.gpus if inventory else ()
    if part and part.is_nic:
        nic = part.value.partition("/")[0]
        ports, rails = (inventory.ports or (), inventory.rails) if inventory else ((), ())
        cabled = (at for at in switch_ports if part.value in (at.nic, f"{at.nic}/{at.peer_port}"))
        rail = next((n for n, one in enumerate(rails) if nic in (one.nic, *one.striped_over)), None)
        index = None if rail is None else rails[rail].gpu_index
        own = [one for one in ports if one.name.partition("/")[0] == nic]
        return PartPlace(
            part=part,
            pci_address=own[0].pci_address if own else None,
            rail=rail,
            beside=next((one.pci_address for one in gpus if one.index == index), None),
            serial=own[0].guid if own else None,
            switch_ports=tuple(cabled) or None,
        )
    if not (device := device_of(part)) or device.type != PartType.GPU:
        return PartPlace(part=part, pci_address=_address_in(part))
    if not (gpu := next((one for one in gpus if _is_named(one, device.value)), None)):
        return PartPlace(part=part, pci_address=_address_in(device))
    return PartPlace(
        part=Part(type=PartType.GPU, value=str(gpu.index)) if device is part else part,
        pci_address=gpu.pci_address,
        serial=gpu.serial or gpu.uuid,
    )


def empty_rails(inventory: Inventory | None) -> list[PartPlace]:
    """A card that is gone has no name left, but the GPU beside it has."""
    gpus = {gpu.index: gpu for gpu in (inventory.gpus if inventory else ())}
    return [
        PartPlace(rail=number, beside=gpus[rail.gpu_index].pci_address)
        for number, rail in enumerate(inventory.rails if inventory else ())
        if not rail.nic and rail.gpu_index in gpus
    ]


def _is_named(gpu: Gpu, name: str) -> bool:
    """The kernel's log leaves out the PCI function."""
    return name in (str(gpu.index), gpu.uuid, gpu.pci_address, gpu.pci_address.partition(".")[0])


def _address_in(part: Part | None) -> str | None:
    return part.value if part and part.value.count(":") == 2 else None
