"""The kinds of server that can be simulated, and what they reach when healthy."""

from dataclasses import dataclass, replace

from seatrial_catalog.results.health import Fabric


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Rates are in GB/s, but for the ports' Gb/s."""

    machine: str
    product: str
    pci_id: str
    gpus: int = 8
    memory_mib: int
    nvlinks: int = 18
    pcie_generation: int | None = 5
    """None where the GPU reaches its CPU another way."""
    fabric: Fabric = "ib"
    ports_per_gpu: int = 1
    port_gbps: float = 400
    hop_seconds: float = 4e-6
    """A ring's latency from one node to the next, as NCCL and its EFA plugin model it."""
    multi_node_nvlink: bool = False
    """Whether NVLink joins the nodes of a rack."""
    nvlink_rate: float
    """The bus bandwidth of a ring over NVLink."""
    tflops: float
    memory_rate: float
    host_rate: float = 55

    @property
    def ports(self) -> int:
        return self.gpus * self.ports_per_gpu

    @property
    def rail_rate(self) -> float:
        """The line rate of one GPU's ports."""
        return self.ports_per_gpu * self.port_gbps / 8

    def nics_beside(self, gpu: int) -> range:
        return range(gpu * self.ports_per_gpu, (gpu + 1) * self.ports_per_gpu)

    def nic_name(self, nic: int) -> str:
        return f"rdmap{nic}s0" if self.fabric == "efa" else f"mlx5_{nic}"


def gpu_address(gpu: int) -> str:
    return f"0000:{0x18 + 0x10 * gpu:02x}:00.0"


_H100 = Hardware(
    machine="NVIDIA DGXH100",
    product="NVIDIA H100 80GB HBM3",
    pci_id="2330",
    memory_mib=81559,
    nvlink_rate=368,
    tflops=690,
    memory_rate=2650,
)

HARDWARE = {
    "h100-ib": _H100,
    "h100-roce": replace(_H100, fabric="roce"),
    # No profile says what this one should have, so only its peers can.
    "h100-whitebox": replace(_H100, machine="Simulated HGX server"),
    "h100-efa": replace(
        _H100,
        machine="Amazon EC2 p5.48xlarge",
        fabric="efa",
        ports_per_gpu=4,
        port_gbps=100,
        hop_seconds=79e-6,
    ),
    "a100-ib": Hardware(
        machine="NVIDIA DGXA100",
        product="NVIDIA A100-SXM4-80GB",
        pci_id="20b2",
        memory_mib=81920,
        nvlinks=12,
        pcie_generation=4,
        port_gbps=200,
        nvlink_rate=235,
        tflops=265,
        memory_rate=1700,
        host_rate=25,
    ),
    "b200-efa": Hardware(
        machine="Amazon EC2 p6-b200.48xlarge",
        product="NVIDIA B200",
        pci_id="2901",
        memory_mib=183359,
        fabric="efa",
        hop_seconds=39e-6,
        nvlink_rate=700,
        tflops=1550,
        memory_rate=6300,
    ),
    "gb200-ib": Hardware(
        machine="NVIDIA GB200 NVL",
        product="NVIDIA GB200",
        pci_id="2941",
        gpus=4,
        memory_mib=189471,
        pcie_generation=None,
        multi_node_nvlink=True,
        nvlink_rate=835,
        tflops=1750,
        memory_rate=6500,
        host_rate=190,
    ),
}
