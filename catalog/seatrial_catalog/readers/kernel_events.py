"""What one line of a kernel log says of one device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from seatrial_catalog.results.findings import Finding, NodeAction, Status
from seatrial_catalog.results.parts import Part

PCI_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2})?(?:\.[0-7])?"
PCIE = "PCIe"
"""The type of a PCIe port, or of a device that is not known to be a GPU or a NIC."""

_REMEDIES = {
    NodeAction.GPU_RESET: "Reset the GPU.",
    NodeAction.REBOOT: "Reboot the node.",
    NodeAction.REPLACE: "Replace the GPU.",
}


class Repeated(NamedTuple):
    lines: int
    status: Status


@dataclass(frozen=True, slots=True)
class KernelEvent:
    code: str
    """Such as `Xid79`, `SXid20034` or `NicFirmwareFailed`."""
    pci_address: str | None
    """As the line gives it: Xids leave out the function."""
    status: Status
    reading: str
    remedy: NodeAction = NodeAction.NONE
    device: str = "GPU"
    advice: str = ""
    repeated: Repeated | None = None
    is_quiet: bool = False
    """Not worth a finding while it passes."""
    cause: "KernelEvent | None" = None
    """The earlier Xid that a clean-up line names, whose status and remedy this event carries."""
    ends: tuple[str, ...] = ()
    """The codes that it shows to be over: on its device, or on all if it names none."""
    forgiven: int | None = None
    """How often another event may end it. A device that crashes again and again stays failed."""
    starts: Literal["gpus", "ports"] | None = None

    def finding(self, count: int = 1) -> Finding:
        times = f" ({count:,} lines)" if count > 1 else ""
        remedy = _REMEDIES.get(self.remedy) if self.status is Status.FAIL else None
        return Finding(
            status=self.status,
            code=self.code,
            entity=Part(type=self.device, value=self.pci_address) if self.pci_address else None,
            message=" ".join(filter(None, [f"{self.reading}{times}.", remedy, self.advice])),
        )

    def as_injected(self, how: str) -> "KernelEvent":
        """An injected event says nothing about the hardware, so it only warns."""
        reading = f"{self.reading}; {how}"
        return KernelEvent(self.code, self.pci_address, Status.WARN, reading, device=self.device)
