"""Ties what the kernel logs of a PCI address to the node's GPUs and NICs."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from seatrial_agent.probes.host import PciGpu
from seatrial_agent.probes.network.facts import Port
from seatrial_catalog.readers.kernel_events import PCIE, KernelEvent
from seatrial_catalog.results.findings import NodeAction, Status
from seatrial_common.errors import listed


class PciDevice(NamedTuple):
    kind: str
    path: tuple[str, ...]
    """From the root port down to the device."""
    name: str
    is_judged: bool = True


def devices_of(
    gpus: Iterable[PciGpu], ports: Iterable[Port], fabric: Collection[str]
) -> dict[str, PciDevice]:
    """By address without its function. `fabric` names the ports that are, or may be, its own."""
    devices = [PciDevice("GPU", gpu.pci_path, f"GPU {gpu.address}") for gpu in gpus]
    devices += [
        PciDevice("NIC", port.pci_path, port.device, is_judged=not fabric or port.name in fabric)
        for port in sorted(ports, key=lambda port: port.name not in fabric)
    ]
    return {slot_of(one.path[-1]): one for one in reversed(devices) if one.path}


def slot_of(address: str | None) -> str:
    """An address without its function, as Xids give it, and with a domain of four digits."""
    domain, _, rest = (address or "").lower().partition(".")[0].partition(":")
    return f"{int(domain, 16):04x}:{rest}" if rest else ""


def placed(event: KernelEvent, devices: dict[str, PciDevice]) -> KernelEvent:
    """Name the event's part as the other probes name it."""
    slot = slot_of(event.pci_address)
    if event.device == PCIE and devices:
        behind = [one for one in devices.values() if slot in map(slot_of, one.path)]
        if not behind:
            return _as_warning(event, "and no GPU or NIC is behind it")
        if len(behind) > 1:
            names = listed(one.name for one in behind)
            return replace(event, reading=f"{event.reading}. Behind it are {names}")
        event = replace(event, device=behind[0].kind, pci_address=behind[0].path[-1])
        slot = slot_of(event.pci_address)
    if event.device == "NIC" and slot in devices:
        event = replace(event, reading=f"{devices[slot].name}: {event.reading}")
        # A cloud takes a VM's front-end card away whenever it services the host.
        return event if devices[slot].is_judged else _as_warning(event, "outside the fabric")
    if event.device == "GPU" and slot.count(":") == 2:
        return replace(event, pci_address=f"{slot}.0")
    return event


def within_share(event: KernelEvent, share: Collection[str] | None) -> KernelEvent:
    """`share` has the addresses of a job's GPUs. It may still run when another GPU is at fault."""
    slot = slot_of(event.pci_address)
    if share is None or event.device != "GPU" or not slot or slot in map(slot_of, share):
        return event
    if event.status is Status.UNKNOWN:
        event = replace(event, status=Status.WARN)
    return _as_warning(event, "on a GPU that is not this job's")


def _as_warning(event: KernelEvent, why: str) -> KernelEvent:
    status = Status.WARN if event.status is Status.FAIL else event.status
    return replace(event, status=status, reading=f"{event.reading}, {why}", remedy=NodeAction.NONE)
