"""The ways in which the lab's hosts are racked and cabled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    index: int
    rack: str

    @property
    def name(self) -> str:
        return f"node-{self.index}"

    @property
    def management_address(self) -> str:
        return f"10.76.0.{self.index + 1}"

    def address(self, rail: int) -> str:
        return f"10.77.{rail}.{self.index + 1}"


@dataclass(frozen=True)
class Layout:
    hosts_per_rack: int
    rails: int
    mbits: int
    """The rate at which each NIC sends."""
    burst_kib: int
    """What an idle NIC may send at once. A small one costs CPU, and a large one accuracy."""
    size: int = 8

    @property
    def hosts(self) -> tuple[Host, ...]:
        return tuple(
            Host(index, f"rack-{index // self.hosts_per_rack}") for index in range(self.size)
        )

    @property
    def racks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(host.rack for host in self.hosts))

    @property
    def nics(self) -> tuple[str, ...]:
        return tuple(map(nic, range(self.rails)))


def nic(rail: int) -> str:
    return f"data{rail}"


ONE_RAIL = Layout(hosts_per_rack=2, rails=1, mbits=400, burst_kib=128)
FOUR_RAILS = Layout(hosts_per_rack=4, rails=4, mbits=150, burst_kib=128)
"""Its links are slower, because two cores must keep all 32 of them full at once."""
UNDER_SLURM = Layout(hosts_per_rack=2, rails=1, mbits=100, burst_kib=64, size=4)
