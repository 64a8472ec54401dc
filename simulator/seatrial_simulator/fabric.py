"""How fast each collective of a round runs, before noise.

The fabric is rail-optimised: GPU k of every node in a rack reaches leaf k through its own NICs.
Each leaf has an uplink to the spine of its block, which carries all that leaves the block's racks,
and a block has an uplink on each rail too. The trials of a round share an uplink or a spine in
proportion to what they would send through it. A collective splits its data evenly over its rails
and waits for the last piece, so its slowest link sets its pace.
"""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

from seatrial_catalog.protocol.trials import Assignment
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import CollectiveSweep
from seatrial_simulator.faults import FaultKind, PlantedFault
from seatrial_simulator.hardware import Hardware
from seatrial_simulator.node import SimulatedNode
from seatrial_simulator.scenario import Scenario

_PAYLOAD_SHARE = 0.94
_PAIR_ADVANTAGE = 0.15
"""How much faster than the largest groups a pair is."""
_LAUNCH_SECONDS, _NVLINK_STEP_SECONDS = 14e-6, 1.9e-6
"""NCCL's own figures for a ring with the LL128 protocol."""
_TCP_RATE = 3.1
_DOWNTRAINED_SPEED = 0.55
_COLLIDED_SPEED = 0.5
"""Two flows that are hashed onto one cable get half of it each."""
_GRADIENTS = CollectiveSweep(collective=Collective.ALL_REDUCE, min_bytes=1 << 33, max_bytes=1 << 33)
_WRITES = CollectiveSweep(collective=Collective.SENDRECV, min_bytes=1 << 20, max_bytes=1 << 20)


@dataclass(frozen=True)
class SimulatedTrial:
    assignment: Assignment
    nodes: tuple[SimulatedNode, ...]
    """In rank order."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(node.site.name for node in self.nodes)

    @property
    def hardware(self) -> Hardware:
        return self.nodes[0].site.hardware

    @property
    def gpus(self) -> Sequence[int]:
        if self.assignment.workload.rdma and self.assignment.rail is None:
            return range(self.hardware.gpus)
        return gpus_used(self.assignment)

    @property
    def sweep(self) -> CollectiveSweep | None:
        """What it sends over the fabric."""
        workload = self.assignment.workload
        if workload.rdma:
            return _WRITES
        return _GRADIENTS if workload.training or workload.burn_in else workload.collective

    @cached_property
    def island_sizes(self) -> list[int]:
        """Its nodes, counted by the sets that NVLink joins."""
        assignment = self.assignment
        if assignment.mnnvl is False or assignment.rail is not None or assignment.workload.rdma:
            return [1] * len(self.nodes)
        sites = (node.site for node in self.nodes)
        islands = (s.rack if s.hardware.multi_node_nvlink else s.name for s in sites)
        return list(Counter(islands).values())

    @property
    def uses_nics(self) -> bool:
        sweep = self.sweep
        return sweep is not None and (len(self.island_sizes) > 1 or sweep.path == "nic-loopback")

    def latency(self, collective: Collective) -> float:
        """In seconds. Each step waits for the one before, so it grows in step with the ranks."""
        hops = collective.steps(len(self.island_sizes))
        inside = collective.steps(self.assignment.world_size) - hops
        return _LAUNCH_SECONDS + inside * _NVLINK_STEP_SECONDS + hops * self.hardware.hop_seconds

    @cached_property
    def crossings(self) -> dict[str, float]:
        """For each domain that it leaves, how many NICs' worth it sends out on each rail."""
        sweep, count = self.sweep, len(self.nodes)
        if not sweep or not self.uses_nics:
            return {}
        places = [node.site.domains for node in self.nodes]
        if sweep.collective is Collective.ALLTOALL:
            inside = Counter(domain for domains in places for domain in domains)
            return {d: n * (count - n) / (count - 1) for d, n in inside.items() if n < count}
        hops = zip(places, places[1:] + places[:1], strict=True)
        leaving = Counter(domain for here, there in hops for domain in here if domain not in there)
        return {domain: rings * min(self.island_sizes) for domain, rings in leaving.items()}

    @cached_property
    def spines(self) -> dict[str, float]:
        """The same for the spine of each block, or under the empty name for the fleet's."""
        blocks = {node.site.rack: "".join(node.site.domains[:-1]) for node in self.nodes}
        flows: dict[str, float] = {}
        for rack in blocks.keys() & self.crossings.keys():
            flows[blocks[rack]] = flows.get(blocks[rack], 0) + self.crossings[rack]
        return flows


def gpus_used(assignment: Assignment) -> Sequence[int]:
    return range(assignment.local_ranks) if assignment.rail is None else [assignment.rail]


class Fabric:
    """The fabric during one round."""

    def __init__(
        self, scenario: Scenario, faults: Sequence[PlantedFault], trials: Sequence[SimulatedTrial]
    ) -> None:
        self._scenario = scenario
        self._faults = [fault for fault in faults if not fault.node]
        self._load: dict[tuple[str, int], float] = {}
        self._spine_load: dict[tuple[str, int], float] = {}
        for trial in trials:
            for load, sent in ((self._load, trial.crossings), (self._spine_load, trial.spines)):
                for domain, flows in sent.items():
                    for rail in trial.gpus:
                        load[domain, rail] = load.get((domain, rail), 0) + flows

    @property
    def most_flows(self) -> float:
        """The most that go through any one uplink."""
        return max(self._load.values(), default=0)

    def is_on_tcp(self, trial: SimulatedTrial) -> bool:
        env = trial.assignment.workload.env
        asked = env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
        forced = self._having(FaultKind.FLEET_ON_TCP) or any(
            node.having(FaultKind.TCP_FALLBACK) for node in trial.nodes
        )
        return trial.uses_nics and trial.assignment.workload.uses_nccl and bool(asked or forced)

    def has_gpu_direct(self, node: SimulatedNode) -> bool:
        fleet = self._having(FaultKind.FLEET_WITHOUT_GPU_DIRECT)
        return not (fleet or node.having(FaultKind.NO_GPU_DIRECT))

    def write_bandwidth(self, trial: SimulatedTrial, rail: int, *, from_gpu: bool) -> float:
        speed = self._rail_speed(trial, rail, from_gpu=from_gpu)
        return trial.hardware.rail_rate * _PAYLOAD_SHARE * speed

    def is_cut(self, trial: SimulatedTrial) -> bool:
        """Whether some of its nodes cannot reach each other."""
        if not trial.uses_nics or len(trial.nodes) == 1:
            return False
        return (
            len({(node.site.zone, node.site.hardware.fabric) for node in trial.nodes}) > 1
            or bool(self._having(FaultKind.BLOCKED_FABRIC))
            or any(set(path.nodes) <= set(trial.names) for path in self._having(FaultKind.BAD_PATH))
        )

    def collides(self, trial: SimulatedTrial, rng: random.Random) -> bool:
        """A collision is likelier on a fuller uplink, and impossible for a flow that is alone."""
        others = max(self._scenario.nodes_per_rack - 1, 1)
        racks = sorted(trial.crossings.keys() & {node.site.rack for node in trial.nodes})
        return any(
            # A flow has a rack at each end, so each stands for half of its chance.
            rng.random() < fault.probability / 2 * (self._load[rack, rail] - 1) / others
            for fault in self._having(FaultKind.HASH_COLLISIONS)
            for rack in racks
            for rail in trial.gpus
        )

    def bus_bandwidth(self, trial: SimulatedTrial, *, collided: bool = False) -> float:
        sweep, hardware = trial.sweep, trial.hardware
        assert sweep is not None
        if self.is_on_tcp(trial):
            return _TCP_RATE
        slowest = min(nvlink_speed(node, trial.gpus) for node in trial.nodes)
        nvlink = hardware.nvlink_rate * slowest
        if not trial.uses_nics:
            return nvlink
        speed = min(self._rail_speed(trial, rail) for rail in trial.gpus)
        speed = min(speed, _COLLIDED_SPEED) if collided else speed
        rail = hardware.rail_rate * _PAYLOAD_SHARE * speed
        if sweep.path == "nic-loopback":
            return rail
        local, ranks = len(trial.gpus) * min(trial.island_sizes), trial.assignment.world_size
        network = {
            # Only the parts for other nodes cross a GPU's NICs.
            Collective.ALLTOALL: rail * (ranks - 1) / (ranks - local),
            Collective.SENDRECV: rail,
        }.get(sweep.collective, rail * local)
        size_penalty = 1 + _PAIR_ADVANTAGE * (1 - 2 / len(trial.island_sizes))
        return (min(network, nvlink) if local > 1 else network) / size_penalty

    def _having(self, kind: FaultKind) -> list[PlantedFault]:
        return [fault for fault in self._faults if fault.kind is kind]

    def _rail_speed(self, trial: SimulatedTrial, rail: int, *, from_gpu: bool = True) -> float:
        """The slowest link that the trial uses on one rail, as a share of a NIC's rate."""
        speeds = [_nic_speed(node, rail) for node in trial.nodes]
        speeds += [_path_speed(node, rail) for node in trial.nodes if from_gpu and node.faults]
        speeds += [self._uplink_speed(domain, rail) for domain in trial.crossings]
        speeds += [self._spine_speed(block, rail) for block in trial.spines]
        speeds += [
            1 - (1 - uneven.speed) * _lag(self._scenario.seed, name, rail)
            for uneven in self._having(FaultKind.UNEVEN_NICS)
            for name in trial.names
        ]
        speeds += [
            leaf.speed
            for leaf in self._having(FaultKind.SLOW_LEAF)
            if leaf.rail == rail and any(node.site.rack == leaf.domain for node in trial.nodes)
        ]
        speeds += [
            boundary.speed
            for boundary in self._having(FaultKind.BOUNDARY)
            if 0 < len(set(boundary.nodes).intersection(trial.names)) < len(trial.names)
        ]
        return min(speeds) * _speed(self._having(FaultKind.SLOW_FLEET))

    def _uplink_speed(self, domain: str, rail: int) -> float:
        scenario = self._scenario
        capacity = scenario.nodes_per_rack / scenario.oversubscription
        if domain.startswith("block-"):
            capacity *= scenario.racks_per_block or 1
        else:
            capacity *= _speed(self._having(FaultKind.OVERSUBSCRIBED))
        capacity *= self._left_by(FaultKind.THIN_UPLINK, domain, rail)
        ceiling = self._left_by(FaultKind.SLOW_UPLINK, domain, rail)
        return min(ceiling, capacity / self._load[domain, rail])

    def _spine_speed(self, block: str, rail: int) -> float:
        """A healthy spine carries all that its leaves' uplinks can."""
        ceiling, scenario = self._left_by(FaultKind.SLOW_SPINE, block, rail), self._scenario
        if (share := self._left_by(FaultKind.THIN_SPINE, block, rail)) == 1:
            return ceiling
        ports = (scenario.racks_per_block or 0) * scenario.nodes_per_rack or scenario.size
        capacity = share * ports / scenario.oversubscription
        capacity *= _speed(self._having(FaultKind.OVERSUBSCRIBED))
        return min(ceiling, capacity / self._spine_load[block, rail])

    def _left_by(self, kind: FaultKind, domain: str, rail: int) -> float:
        faults = self._having(kind)
        return _speed([one for one in faults if one.domain == domain and one.rail in (None, rail)])


def pcie_speed(node: SimulatedNode, gpu: int) -> float:
    downtrained = any(fault.gpu == gpu for fault in node.having(FaultKind.PCIE_DOWNTRAINED))
    return _DOWNTRAINED_SPEED if downtrained else 1


def nic_faults(node: SimulatedNode, rail: int, *kinds: FaultKind) -> list[PlantedFault]:
    beside = node.site.hardware.nics_beside(rail)
    return [fault for fault in node.having(*kinds) if any(nic in beside for nic in fault.bad_nics)]


def _nic_speed(node: SimulatedNode, rail: int) -> float:
    slow = nic_faults(node, rail, FaultKind.SLOW_NIC, FaultKind.SLOW_NICS)
    return _speed(slow)


def _path_speed(node: SimulatedNode, gpu: int) -> float:
    """From the GPU to its NIC."""
    slow = [fault for fault in node.having(FaultKind.SLOW_PCIE_PATH) if fault.gpu == gpu]
    return min(_speed(slow), pcie_speed(node, gpu))


def nvlink_speed(node: SimulatedNode, senders: Collection[int]) -> float:
    slow = [fault for fault in node.having(FaultKind.SLOW_GPU_LINKS) if fault.gpu in senders]
    return _speed([*node.having(FaultKind.SLOW_NVLINK), *slow])


@lru_cache(maxsize=1 << 14)
def _lag(seed: int, node: str, rail: int) -> float:
    """Where a healthy NIC stands between the fastest, at 0, and the slowest. It never changes."""
    return random.Random(f"{seed} {node} rail {rail}").random()


def _speed(faults: Sequence[PlantedFault]) -> float:
    return prod(fault.speed for fault in faults)
