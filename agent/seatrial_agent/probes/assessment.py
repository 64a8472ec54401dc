"""Turns one sweep's raw facts into the node's health. It reads no hardware and no clock."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from seatrial_agent.probes.expectation import ExpectationSource, ExpectedHardware
from seatrial_agent.probes.gpu.judge import GpuJudge, identify
from seatrial_agent.probes.gpu.share import VisibleGpus
from seatrial_agent.probes.gpu.tenants import Tenants
from seatrial_agent.probes.host import HostFacts
from seatrial_agent.probes.host_checks.gpu_direct import judge_gpu_direct
from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.network.facts import Netdev, NetworkFacts, Port
from seatrial_agent.probes.network.judge import FabricView, NetworkJudge
from seatrial_agent.probes.network.selection import map_rails, rails_of_share, shared_bridges
from seatrial_agent.probes.privileges import NEEDS_ROOT, judge_memlock
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.probes.settling import Settling
from seatrial_agent.probes.source import PartCount
from seatrial_catalog.hardware.profiles.links import pcie_rate
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuReading
from seatrial_catalog.readers.ports import Selection
from seatrial_catalog.results.events import Check
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import FabricPort, Inventory, NodeHealth, Rail
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.errors import listed


class SweepFindings(NamedTuple):
    health: NodeHealth
    by_check: dict[Check, list[Finding]]


class Assessor:
    def __init__(self, settings: ProbeSettings, memory: Memory) -> None:
        self._settings, self._memory = settings, memory
        self._expectations = ExpectationSource(settings)
        given = settings.visible_gpus
        self._visible = None if given is None else VisibleGpus.parse(given)
        self._gpus, self._network = GpuJudge(memory, settings, self._visible), NetworkJudge(memory)
        self._tenants = Tenants()
        self.settling = Settling(memory, settings.settle_seconds)

    def expectation(self, gpu: GpuFacts | None, host: HostFacts) -> ExpectedHardware:
        readings = gpu.gpus if gpu else ()
        ids = [each.pci_id for each in readings if each.pci_id]
        pci_id = _commonest(ids or [each.device_id for each in host.gpus])
        return self._expectations.for_node(self._product(), pci_id, host.machine)

    def identify(self, gpu: GpuFacts | None, host: HostFacts) -> GpuFacts | None:
        return gpu and identify(gpu, host, self._memory)

    def share(self, gpu: GpuFacts | None, host: HostFacts) -> Sequence[str] | None:
        """The addresses of a job's GPUs, where the node has others and they can be told apart."""
        is_share = self._share_of(gpu, host, self.expectation(gpu, host))
        return self._visible.addresses(gpu) if self._visible and is_share else None

    def _share_of(
        self, gpu: GpuFacts | None, host: HostFacts, expected: ExpectedHardware
    ) -> int | None:
        return self._visible.node_gpus(gpu, host, expected) if self._visible and gpu else None

    def count_gpus(self, gpu: GpuFacts | None) -> PartCount:
        listed = gpu.gpus if gpu else ()
        answering = frozenset(one.pci_address or str(one.index) for one in listed if one.answered)
        return PartCount("GPU", answering, self._memory.count("GPU", len(listed)))

    def count_ports(self, network: NetworkFacts) -> PartCount:
        names = frozenset(port.name for port in network.ports if port.kind)
        return PartCount("NICPort", names, self._memory.count("NICPort", len(names)))

    def assess(
        self,
        gpu: GpuFacts | None,
        network: NetworkFacts | None,
        host: HostFacts,
        *,
        in_trial: bool,
        kept: Collection[int],
        now: float,
    ) -> SweepFindings:
        """A probe's facts are None where it is off or broke. `kept` are our workers' GPUs."""
        expected = self.expectation(gpu, host)
        of_gpus: list[Finding] = []
        of_network: list[Finding] = []
        of_host: list[Finding] = []
        facts: dict[str, JsonValue] = {}
        fabric = busy = None
        if gpu:
            is_starting = self.settling.is_starting(now, of_gpus=True)
            of_gpus += self._gpus.judge(
                gpu, host, expected, in_trial=in_trial, is_starting=is_starting, now=now
            )
            of_gpus = self.settling.judged(of_gpus, now, of_gpus=True)
            busy = self._tenants.busy(gpu.gpus, in_trial=in_trial, kept=kept)
            if gpu.driver:
                facts["gpu"] = gpu.model_dump(mode="json", exclude_none=True)
        if network:
            self._network.note_starts(network, now)
            if self.settling.is_starting(now, of_gpus=False):
                self._network.skip_rises(network)
            fabric = self._network.judge_fabric(network, host, expected, now)
            of_network += fabric.findings
            for name, link in self._interfaces(network).items():
                of_network += self._network.judge_interface(name, link, network, now)
            of_network = self.settling.judged(of_network, now, of_gpus=False)
            facts["network"] = _network_facts(network, fabric.selection.members)
            if (
                gpu
                and gpu.gpus
                and fabric.selection.members
                and "host" not in self._settings.disabled
            ):
                of_host += judge_gpu_direct(host, expected)
                of_host += _judge_topology(gpu.gpus, fabric, host, expected)
                of_host += judge_memlock(host.memlock) if host.memlock else ()
        if gpu and gpu.gpus and self._settings.in_job:
            of_host += _left_to_root(host, has_fabric=bool(fabric and fabric.selection.members))
        health = NodeHealth(
            inventory=self._inventory(gpu, fabric, host, expected),
            findings=(*of_gpus, *of_network, *of_host),
            facts=facts,
            busy=busy,
            gpus_left_out=_left_out(gpu, host) if self._visible and gpu else None,
        )
        if fabric and any(port.cabled and not port.active for port in fabric.selection.doubtful):
            of_network = list(map(_awaiting_the_subnet_manager, of_network))
        return SweepFindings(health, {Check.GPU: of_gpus, Check.NETWORK: of_network})

    def _interfaces(self, network: NetworkFacts) -> dict[str, Netdev | None]:
        links = {link.name: link for link in network.rail_interfaces or ()}
        own = {name: network.interface} if (name := self._settings.interface) else {}
        return own | {name: links.get(name) for name in self._settings.rail_interfaces}

    def _product(self) -> str | None:
        return _commonest([gpu.product for gpu in self._memory.gpus.values() if gpu.product])

    def _inventory(
        self,
        gpu: GpuFacts | None,
        fabric: FabricView | None,
        host: HostFacts,
        expected: ExpectedHardware,
    ) -> Inventory:
        readings = gpu.gpus if gpu else ()
        known = self._memory.gpus
        gpus = [known[each.pci_address] for each in readings if each.pci_address in known]
        if gpu and (gpu.crash or len(gpus) < len(readings)):
            gpus = []  # Its peers would take a partial list for missing GPUs.
        members = fabric.selection.members if fabric else []
        domains = [
            f"{each.fabric.cluster}.{each.fabric.clique}"
            for each in readings
            # An HGX board's own switches give a cluster of all zeros.
            if each.fabric and each.fabric.cluster.strip("0")
        ]
        hardware = self._hardware(expected, (fabric and fabric.kind) or self._memory.fabric)
        rails = map_rails(gpus, host.gpus, members)
        if self._visible and (share_of := self._share_of(gpu, host, expected)):
            # A trial runs on as many GPUs of each node, so it could not load all of a larger share.
            hardware += f"-share-{len(self._visible.names)}"
            # With a GPU off the bus, the rails after it cannot be numbered.
            rails = rails_of_share(gpus, host.gpus, members) if share_of == len(host.gpus) else []
        else:
            share_of = None
        return Inventory(
            hardware=hardware,
            device=self._settings.device,
            profile=expected.name,
            gpus=tuple(gpus),
            share_of=share_of,
            fabric=fabric.kind if fabric and (members or fabric.expected) else None,
            rails=tuple(Rail(nic=name) for name in self._settings.rail_interfaces) or tuple(rails),
            nvlink_domain=_commonest(domains),
            imex=host.imex if domains else None,
            pcie_rate=_slowest_slot(readings, host),
            nvlinks=_nvlinks_to_all(readings),
            has_nvlink=_has_nvlink(readings, expected) or None,
            machine=host.machine,
            boot_id=self._memory.boot_id or None,
            serial=host.serial,
            driver=gpu.driver if gpu else None,
            ports=fabric and _fabric_ports(fabric.selection),
            expected_ports=str(fabric.expected) if fabric and fabric.expected else None,
            storage=self._settings.storage or None,
        )

    def _hardware(self, expected: ExpectedHardware, fabric: str | None) -> str:
        """The hardware class. It has no count, so a node that loses a part keeps its peers."""
        if self._settings.device == "cpu":
            # Rails are configured and cannot be lost, and gloo needs as many on every rank.
            rails = len(self._settings.rail_interfaces)
            return f"cpu-{rails}-rails" if rails > 1 else "cpu"
        product = re.sub(r"[^a-z0-9]+", "-", (self._product() or "unknown").lower()).strip("-")
        return "-".join(filter(None, [expected.name or product.removeprefix("nvidia-"), fabric]))


def _awaiting_the_subnet_manager(finding: Finding) -> Finding:
    """The node cannot take a job, but it is not known to lack a port."""
    is_count = finding.code == "TooFewPorts"
    return finding.model_copy(update={"status": Status.UNKNOWN}) if is_count else finding


def _left_out(gpu: GpuFacts, host: HostFacts) -> tuple[str, ...] | None:
    read = {one.pci_address for one in gpu.gpus}
    return tuple(sorted({one.address for one in host.gpus} - read)) or None


def _commonest(values: Sequence[str]) -> str | None:
    return Counter(values).most_common(1)[0][0] if values else None


def _slowest_slot(gpus: Sequence[GpuReading], host: HostFacts) -> float | None:
    """By its highest speed, since the current one also drops when a link is idle or faulty."""
    widths = {each.address: each.slot_width for each in host.gpus}
    rates = (
        pcie_rate(generation, min(width, widths.get(gpu.pci_address or "") or width))
        for gpu in gpus
        if (generation := gpu.max_pcie_generation) and (width := gpu.max_pcie_width)
    )
    return min(rates, default=None)


def _nvlinks_to_all(gpus: Sequence[GpuReading]) -> int | None:
    if any(gpu.nvlink_peers_unreachable != 0 for gpu in gpus):
        return None
    return max((gpu.active_nvlinks or 0 for gpu in gpus), default=0) or None


def _has_nvlink(gpus: Sequence[GpuReading], expected: ExpectedHardware) -> bool:
    return len(gpus) > 1 and bool(
        (expected.gpu and expected.gpu.nvlink_rate) or _nvlinks_to_all(gpus)
    )


def _fabric_ports(selection: Selection[Port]) -> tuple[FabricPort, ...]:
    return tuple(
        FabricPort(
            name=port.name,
            gbps=port.working_gbps,
            card=port.board or port.model,
            firmware=port.firmware,
            guid=port.guid,
            in_doubt=in_doubt,
            pci_address=port.pci_path[-1] if port.pci_path else None,
        )
        for ports, in_doubt in ((selection.members, None), (selection.doubtful, True))
        for port in ports
    )


def _network_facts(network: NetworkFacts, members: Sequence[Port]) -> JsonValue:
    facts = network.model_dump(mode="json", exclude_none=True, exclude={"ports", "is_copy"})
    facts["ports"] = [
        port.model_dump(mode="json", exclude_none=True, exclude={"pci_path"})
        | {"name": port.name, "active": port.active, "inFabric": port in members}
        for port in network.ports
    ]
    return facts


def _left_to_root(host: HostFacts, *, has_fabric: bool) -> Iterator[Finding]:
    hidden = {
        "whether the fabric manager runs": host.has_nvswitches and host.fabric_manager is None,
        "ACS on the PCIe bridges": has_fabric
        and not host.virtual
        and any(gpu.acs_is_hidden for gpu in host.gpus),
    }
    if unread := [what for what, is_hidden in hidden.items() if is_hidden]:
        message = f"Not measured, since only root may read them here: {listed(unread)}."
        yield NODE.warn(NEEDS_ROOT, message)


def _judge_topology(
    gpus: Sequence[GpuReading], fabric: FabricView, host: HostFacts, expected: ExpectedHardware
) -> Iterator[Finding]:
    # EFA's plugin brings its own description, and Grace has no PCIe switch to hide.
    if fabric.kind == "efa" or (expected.gpu and not expected.gpu.pcie):
        return
    ports = fabric.selection.members
    is_flat = host.gpus and not any(shared_bridges(one, p) for one in host.gpus for p in ports)
    if host.virtual and is_flat and host.has_nccl_topology is False and _has_nvlink(gpus, expected):
        yield NODE.warn(
            "NcclTopologyMissing",
            "This VM hides its PCIe switches, so NCCL cannot tell which NIC is beside which GPU, "
            "and trials may be slow. Give the agent your cloud's topology file for this VM size, "
            "and name it in NCCL_TOPO_FILE. On Azure, use the azure overlay.",
        )
