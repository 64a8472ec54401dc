"""What an agent knows about its node without running anything on it."""

import re
from typing import Literal

from pydantic import JsonValue

from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.host import HostParts
from seatrial_common.model import Model, compact

Device = Literal["gpu", "cpu", "simulated"]
"""What produced a result. Every report says which."""

_STORED_CPU_HARDWARE = re.compile(r"cpu(-\d+-rails)?")
"""Before `device`, a stored inventory marked a CPU agent only by these names."""
Fabric = Literal["ib", "roce", "efa"]
SOFT_ROCE = "soft-roce"
"""The `card` of a port that the kernel makes in software."""
Feature = Literal["nvlink", "multi-node-nvlink"]
"""What only some nodes are built with."""


@compact
class Gpu:
    index: int
    uuid: str
    pci_address: str
    product: str
    numa_node: int | None = None
    vbios: str | None = None
    serial: str | None = None
    """The number printed on the board, which a vendor asks for."""


@compact
class FabricPort:
    name: str
    """Such as `mlx5_3/1`."""
    gbps: float
    """The link rate in Gb/s, or 0 for a port that is not active."""
    card: str | None = None
    firmware: str | None = None
    guid: str | None = None
    """The card's node GUID, which is on its label."""
    in_doubt: bool | None = None
    """It is down or slow, and may be meant for something else."""
    pci_address: str | None = None


@compact
class Rail:
    """One GPU and the fabric port nearest to it. Rail k of every node is cabled alike.

    On a CPU it is a network interface.
    """

    gpu_index: int | None = None
    nic: str = ""
    """Empty for a GPU with no port, which keeps its number so that no other rail shifts. So
    does a GPU outside a job's share, which has no index either."""
    port: int = 1
    striped_over: tuple[str, ...] = ()
    """On EFA, all the devices that are as near as `nic`, which the GPU uses together."""


@compact
class CounterRise:
    """An error counter of a port that rose during a trial."""

    port: str
    """Such as `mlx5_3/1`, or on a CPU the interface."""
    counter: str
    """The kernel's name for it, such as `symbol_error`."""
    rise: int
    significant: bool = False
    """It rose by more than congestion explains on a healthy link."""


class Inventory(Model):
    hardware: str
    """Nodes with the same value are compared with each other. A fault must not change it."""
    device: Device | None = None
    """What its agent runs on. Absent from an inventory that an earlier release stored."""
    profile: str | None = None
    gpus: tuple[Gpu, ...] = ()
    share_of: int | None = None
    """How many GPUs the node has, where `gpus` is only a job's share of them."""
    fabric: Fabric | None = None
    rails: tuple[Rail, ...] = ()
    nvlink_domain: str | None = None
    """The multi-node NVLink clique that the node is part of."""
    imex: bool | None = None
    """Whether the agent can use the host's IMEX service. None outside such a clique."""
    pcie_rate: float | None = None
    """GB/s each way, of the slowest of the GPUs' PCIe slots."""
    nvlinks: int | None = None
    """The active links of a GPU, where NVLink joins each of the node's GPUs to every other."""
    has_nvlink: bool | None = None
    """Whether it is built to join several GPUs so, whatever state the links are in."""
    machine: str | None = None
    """The server model or instance type, as its firmware names it."""
    serial: str | None = None
    """The server's, as its firmware gives it."""
    driver: str | None = None
    ports: tuple[FabricPort, ...] | None = None
    """The ports that are, or may be, part of the fabric. None where they were not read."""
    expected_ports: str | None = None
    """What a profile or the operator says that the node has, such as `8x400`."""
    boot_id: str | None = None
    """The kernel's, which is new after every reboot."""
    storage: tuple[str, ...] | None = None
    """The folders that the agent was given for `storage/throughput`, each as NAME=DIR."""
    host: HostParts | None = None

    @property
    def node_gpus(self) -> int:
        return self.share_of or len(self.gpus)

    @property
    def own_rails(self) -> list[Rail]:
        """Without those of the GPUs outside a job's share."""
        return [rail for rail in self.rails if rail.nic or rail.gpu_index is not None]

    @property
    def has_port_per_gpu(self) -> bool:
        return 0 < len(self.own_rails) == sum(map(bool, self.rail_nics))

    @property
    def is_cpu(self) -> bool | None:
        """None where nothing shows it, as for an agent whose report could not be read."""
        if self.device:
            return self.device == "cpu"
        if self.gpus or self.profile:
            return False
        return True if _STORED_CPU_HARDWARE.fullmatch(self.hardware) else None

    @property
    def rail_nics(self) -> tuple[str, ...]:
        """Each rail's NIC, or "" for a rail that has no port of its own and so takes no trial.

        A port that several GPUs share is the first one's. Two trials at once would halve it.
        """
        ports = [(rail.nic, rail.port) for rail in self.rails]
        return tuple(
            port[0] if ports.index(port) == number else "" for number, port in enumerate(ports)
        )

    @property
    def features(self) -> tuple[Feature, ...]:
        has: dict[Feature, object] = {
            "nvlink": self.has_nvlink,
            "multi-node-nvlink": self.nvlink_domain,
        }
        return tuple(feature for feature, value in has.items() if value)

    @property
    def fabric_ports(self) -> list[tuple[str, int]]:
        """The device and number of each port that is known to be the fabric's."""
        names = (port.name.partition("/") for port in self.ports or () if not port.in_doubt)
        return [(device, int(number or 1)) for device, _, number in names]

    def with_rdma_rails(self) -> "Inventory":
        """For a test of the NICs alone. Where no GPU numbers them, the ports are the rails."""
        if self.gpus and self.rails:
            return self
        rails = tuple(Rail(nic=device, port=number) for device, number in self.fabric_ports)
        return self.model_copy(update={"rails": rails})

    @property
    def rdma_devices(self) -> int:
        return len({port.name.partition("/")[0] for port in self.ports or ()})


class NodeHealth(Model):
    inventory: Inventory
    findings: tuple[Finding, ...] = ()
    facts: dict[str, JsonValue] = {}
    """Raw readings by probe (`gpu`, `network`, `host`, `site`), for users' rules."""
    busy: str | None = None
    """Why no load may run here now, such as a tenant's process on a GPU."""
    gpus_left_out: tuple[str, ...] | None = None
    """By PCI address, those on the bus that CUDA_VISIBLE_DEVICES kept from being read."""

    @property
    def gpus_in_mig_mode(self) -> int:
        match self.facts.get("gpu"):
            case {"gpus": list(gpus)}:
                return sum(isinstance(gpu, dict) and gpu.get("mig_enabled") is True for gpu in gpus)
        return 0


class LoadReport(Model):
    """What the probes saw while a trial ran."""

    findings: tuple[Finding, ...] = ()
    traffic_bytes: dict[str, int] = {}
    """Bytes that each RDMA device moved, by its counters."""
    counter_rises: tuple[CounterRise, ...] = ()
    power_share: float | None = None
    """Of its power limit, what the GPU that drew least drew on average under load."""
