"""One simulated server, read through the same interfaces as a real one's hardware.

It shows only what real hardware would. A slow NIC, say, has a link as good as any other.
"""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncGenerator, Sequence

from seatrial_agent.probes.host import HostFacts, PciGpu
from seatrial_agent.probes.kernel.records import KernelBatch, KernelRecord
from seatrial_agent.probes.network.facts import Gid, Netdev, NetworkFacts, PcieLink, Port
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuProcess, GpuReading, NvlinkFabric
from seatrial_simulator.faults import FaultKind, PlantedFault
from seatrial_simulator.hardware import gpu_address
from seatrial_simulator.layout import Site

SIMULATED_PROBES = ProbeSettings(
    device="simulated", settle_seconds=0, storage=("scratch=/scratch", "shared=/shared")
)
"""Simulated links train in no time."""

_SAMPLES_IN_A_TRIAL = 8
_JOINED = 3
_SLOWED_FOR_HEAT = 0x20
_USUAL_WATTS, _WATTS_BY_PCI_ID = 700, {"20b2": 400, "2901": 1000, "2941": 1200}
_LOADED_POWER, _HOT_POWER = 0.97, 0.72
"""Shares of the power limit. A GPU whose clocks are cut for heat draws less."""
_DRIVER, _OLD_DRIVER = "580.82.07", "580.65.06"


class SimulatedNode:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.faults: list[PlantedFault] = []
        """The planted faults that have appeared on it."""
        self.bytes_sent: Counter[int] = Counter()
        """By NIC. A collective receives as much as it sends."""
        self.link_downs: Counter[int] = Counter()
        self.declining_intervals = 0
        self.gpus = Gpus(self)
        self.kernel_log = SimulatedKernelLog()
        self.is_going_down = False
        """Its agent is about to stop, so it takes on no more work."""
        self._boots = 0

    def readers(self) -> Readers:
        return Readers(
            gpu=self.gpus,
            network=Ports(self),
            kernel=self.kernel_log,
            host=SimulatedHost(self.site),
            boot_id=str(_unique(f"boot-{self._boots}.{self.site.name}")),
        )

    def reboot(self) -> None:
        self._boots += 1
        self.kernel_log = SimulatedKernelLog()

    @property
    def reboot_in_trial(self) -> PlantedFault | None:
        return next((fault for fault in self.faults if fault.mid_trial), None)

    def having(self, *kinds: FaultKind) -> list[PlantedFault]:
        return [fault for fault in self.faults if fault.kind in kinds]


class Gpus:
    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._idle = tuple(_idle_gpu(node.site, gpu) for gpu in range(node.site.hardware.gpus))
        self._loaded: set[int] = set()
        self._load_began = asyncio.Event()

    def load(self, gpus: Sequence[int]) -> None:
        self._loaded.update(gpus)
        self._load_began.set()

    async def read(self) -> GpuFacts:
        gpus = self._idle
        if self._node.having(FaultKind.TENANT):
            in_use = {
                "utilization": 97,
                "memory_used_mib": self._node.site.hardware.memory_mib * 4 // 5,
                "processes": (GpuProcess(pid=48211, name="python3"),),
            }
            gpus = tuple(gpu.model_copy(update=in_use) for gpu in gpus)
        driver = _OLD_DRIVER if self._node.having(FaultKind.OLD_DRIVER) else _DRIVER
        return GpuFacts(driver=driver, gpus=gpus)

    async def samples(self) -> AsyncGenerator[GpuReading]:
        """A trial takes no real time, so all its samples come as it begins."""
        while True:
            await self._load_began.wait()
            self._load_began.clear()
            loaded, self._loaded = sorted(self._loaded), set()
            for sample in list(map(self._under_load, loaded)) * _SAMPLES_IN_A_TRIAL:
                yield sample

    def _under_load(self, gpu: int) -> GpuReading:
        generation = self._node.site.hardware.pcie_generation
        if generation and any(f.gpu == gpu for f in self._node.having(FaultKind.PCIE_DOWNTRAINED)):
            generation -= 1
        loaded = {"utilization": 100, "temperature": 64, "pcie_generation": generation}
        share = _LOADED_POWER
        if any(fault.gpu == gpu for fault in self._node.having(FaultKind.THROTTLING_GPU)):
            loaded |= {"temperature": 87, "clock_reasons": _SLOWED_FOR_HEAT, "sm_clock_mhz": 1410}
            share = _HOT_POWER
        limit = _WATTS_BY_PCI_ID.get(self._node.site.hardware.pci_id, _USUAL_WATTS)
        loaded |= {"power_limit_watts": limit, "power_watts": round(limit * share)}
        return self._idle[gpu].model_copy(update=loaded)


class Ports:
    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._healthy = [_healthy_port(node.site, nic) for nic in range(node.site.hardware.ports)]

    async def read(self) -> NetworkFacts:
        return NetworkFacts(ports=tuple(map(self._port, self._present())))

    async def recount(self, ports: Sequence[Port]) -> Sequence[Port]:
        wanted = {port.device for port in ports}
        return [self._port(nic) for nic in self._present() if self._healthy[nic].device in wanted]

    async def links_have_changed(self, ports: Sequence[Port]) -> bool:
        return [port.state for port in ports] != [one.state for one in await self.recount(ports)]

    def _present(self) -> list[int]:
        missing = {fault.nic for fault in self._node.having(FaultKind.PORT_MISSING)}
        return [nic for nic in range(len(self._healthy)) if nic not in missing]

    def _port(self, nic: int) -> Port:
        port, sent = self._healthy[nic], self._node.bytes_sent[nic]
        if port.kind == "efa":
            counters = {"tx_bytes": sent, "rx_bytes": sent, "rx_drops": 0}
        else:
            counters = {"port_xmit_data": sent // 4, "port_rcv_data": sent // 4}
            counters["link_downed"] = self._node.link_downs[nic]
        now: dict[str, object] = {"counters": counters}
        if any(fault.nic == nic for fault in self._node.having(FaultKind.PORT_DOWN)):
            now |= {"state": "DOWN", "physical_state": "Polling", "rate_gbps": 10.0}
        return port.model_copy(update=now)


class SimulatedKernelLog:
    def __init__(self) -> None:
        self._unread: list[KernelRecord] = []
        self._sequence = 0
        self._written = asyncio.Event()

    def write_xid(self, gpu: int, xid: int) -> None:
        self._sequence += 1
        slot = gpu_address(gpu).removesuffix(".0")
        text = f"NVRM: Xid (PCI:{slot}): {xid}, pid='<unknown>', name=<unknown>, simulated"
        self._unread.append(KernelRecord(self._sequence, f"4,{self._sequence},0,-;{text}"))
        self._written.set()

    def read(self) -> KernelBatch:
        records, self._unread = tuple(self._unread), []
        self._written.clear()
        return KernelBatch(records=records)

    async def wait(self) -> None:
        await self._written.wait()


class SimulatedHost:
    def __init__(self, site: Site) -> None:
        hardware = site.hardware
        self._facts = HostFacts(
            machine=hardware.machine,
            serial=f"SIM-{site.name}",
            virtual=hardware.fabric == "efa",
            gpus=tuple(
                PciGpu(
                    address=gpu_address(gpu),
                    device_id=hardware.pci_id,
                    pci_path=(_switch(gpu), gpu_address(gpu)),
                    numa_node=gpu * 2 // hardware.gpus,
                )
                for gpu in range(hardware.gpus)
            ),
            has_pci_bus=True,
            fabric_on_bus=None if hardware.fabric == "roce" else hardware.fabric,
            gpu_direct=True,
        )

    async def read(self) -> HostFacts:
        return self._facts


def _switch(gpu: int) -> str:
    """The PCIe switch that a GPU shares with its NICs."""
    return f"0000:{0x10 + 0x10 * gpu:02x}:00.0"


def _unique(name: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_DNS, name)


def _idle_gpu(site: Site, gpu: int) -> GpuReading:
    hardware = site.hardware
    generation = hardware.pcie_generation
    cluster = _unique(site.rack).hex if hardware.multi_node_nvlink else "0" * 32
    return GpuReading(
        index=gpu,
        uuid=f"GPU-{_unique(f'{gpu}.{site.name}')}",
        pci_address=gpu_address(gpu),
        pci_id=hardware.pci_id,
        product=hardware.product,
        serial=f"SIM-{site.name}-{gpu}",
        ecc_enabled=True,
        counters={"eccCorrected": 0, "eccUncorrected": 0},
        utilization=0,
        temperature=31 + gpu,
        slowdown_temperature=89,
        # An idle GPU saves power by slowing its link.
        pcie_generation=generation and 1,
        pcie_width=generation and 16,
        max_pcie_generation=generation,
        max_pcie_width=generation and 16,
        active_nvlinks=hardware.nvlinks,
        nvlink_peers_unreachable=0,
        fabric=NvlinkFabric(state=_JOINED, status=0, cluster=cluster, clique=1),
        persistence_mode=True,
        memory_used_mib=0,
        memory_total_mib=hardware.memory_mib,
    )


def _healthy_port(site: Site, nic: int) -> Port:
    hardware = site.hardware
    gpu, beside = divmod(nic, hardware.ports_per_gpu)
    on_roce = hardware.fabric == "roce"
    link = PcieLink(gigatransfers=32, width=16)
    return Port(
        device=hardware.nic_name(nic),
        guid=f"SIM-{site.name}-nic{nic}",
        kind=hardware.fabric,
        state="ACTIVE",
        physical_state="LinkUp",
        rate_gbps=hardware.port_gbps,
        model="0xefa1" if hardware.fabric == "efa" else "MT4129",
        pci_path=(_switch(gpu), f"0000:{0x19 + 0x10 * gpu + beside:02x}:00.0"),
        numa_node=gpu * 2 // hardware.gpus,
        pcie=link,
        card_pcie=link,
        netdev=Netdev(name=f"rdma{nic}", state="UP", mtu=9000) if on_roce else None,
        gids=(Gid(address=f"::ffff:192.0.2.{nic + 1}", roce_v2=True),) if on_roce else None,
    )
