"""Where a part is in its node, and what is printed on it. A stored format."""

from seatrial_catalog.results.faults import SwitchPort
from seatrial_catalog.results.parts import Part
from seatrial_common.model import Model


class PartPlace(Model):
    """Whatever is not known is absent."""

    part: Part | None = None
    """None for the node as a whole."""
    pci_address: str | None = None
    rail: int | None = None
    serial: str | None = None
    """A GPU's board serial or else its UUID, or a NIC's GUID."""
    switch_ports: tuple[SwitchPort, ...] | None = None
