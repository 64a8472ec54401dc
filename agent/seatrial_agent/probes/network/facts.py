"""Raw readings of RDMA ports and network interfaces."""

from seatrial_catalog.readers.ports import PortLink
from seatrial_common.model import Model


class Netdev(Model):
    name: str
    state: str
    """The kernel's operational state, in capitals."""
    mtu: int | None = None
    carrier_changes: int | None = None


class PcieLink(Model):
    gigatransfers: float
    width: int

    @property
    def gbps(self) -> float:
        coding = 0.8 if self.gigatransfers < 8 else 128 / 130
        return self.gigatransfers * self.width * coding

    def __str__(self) -> str:
        return f"{self.gigatransfers:g} GT/s x{self.width}"


class Gid(Model):
    address: str
    roce_v2: bool


class Port(PortLink):
    firmware: str | None = None
    guid: str | None = None
    pci_path: tuple[str, ...] = ()
    numa_node: int | None = None
    pcie: PcieLink | None = None
    card_pcie: PcieLink | None = None
    slot_pcie: PcieLink | None = None
    netdev: Netdev | None = None
    gids: tuple[Gid, ...] | None = None
    counters: dict[str, int] = {}


class NetworkFacts(Model):
    ports: tuple[Port, ...] = ()
    interface: Netdev | None = None
    """The configured interface, if it exists."""
    rail_interfaces: tuple[Netdev, ...] | None = None
    """Those of a CPU's rails that exist."""
    netlink_error: str | None = None
