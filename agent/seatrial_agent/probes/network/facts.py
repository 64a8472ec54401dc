"""Raw readings of RDMA ports and network interfaces."""

from seatrial_catalog.readers.ports import PortLink
from seatrial_common.model import Model


class Netdev(Model):
    name: str
    state: str
    """The kernel's operational state, in capitals."""
    enabled: bool | None = None
    """Whether an administrator has set it up."""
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
    netdev: str | None = None

    @property
    def is_assigned(self) -> bool:
        """Every interface has a link-local address without being given one."""
        return not self.address.startswith("fe80:")


class Port(PortLink):
    firmware: str | None = None
    guid: str | None = None
    pci_path: tuple[str, ...] = ()
    numa_node: int | None = None
    pcie: PcieLink | None = None
    card_pcie: PcieLink | None = None
    slot_pcie: PcieLink | None = None
    netdev: Netdev | None = None
    """The interface that holds its address, which may be a VLAN or a bond."""
    gids: tuple[Gid, ...] | None = None
    counters: dict[str, int] = {}
    was_in_use: bool | None = None
    """True for a port that is down, if its own counters show that it once carried data."""

    @property
    def is_disabled(self) -> bool:
        """mlx5 also calls an Ethernet port disabled when it merely has no carrier."""
        if self.netdev and self.netdev.enabled is not None:
            return not self.netdev.enabled
        return super().is_disabled


class NetworkFacts(Model):
    ports: tuple[Port, ...] = ()
    interface: Netdev | None = None
    """The configured interface, if it exists."""
    rail_interfaces: tuple[Netdev, ...] | None = None
    """Those of a CPU's rails that exist."""
    netlink_error: str | None = None
    is_copy: bool = False
    """Whether they come from a copy of a sysfs tree."""
