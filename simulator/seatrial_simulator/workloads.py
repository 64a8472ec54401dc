"""What each node of a trial reports. Logs and dcgmi's output go through the product's readers."""

import json
import random
from dataclasses import replace
from math import prod

from seatrial_catalog.protocol.pairs import pairs
from seatrial_catalog.protocol.rails import rail_bytes
from seatrial_catalog.protocol.rdma import RdmaSpeeds
from seatrial_catalog.protocol.trials import Ending, FailureLog, NodeResult, Reading, SizeTiming
from seatrial_catalog.readers.dcgm import read_dcgm
from seatrial_catalog.readers.nccl_log import read_nccl_log
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.training import TFLOPS, Training
from seatrial_catalog.spec.training_shape import Shape
from seatrial_catalog.spec.workloads import (
    BUS_BANDWIDTH,
    DEVICE_COPY,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    PEER_COPY,
    CollectiveSweep,
    DcgmDiagnostic,
    Gemm,
    MemoryCopy,
    MemoryTest,
    NvlinkPairs,
    RdmaTest,
)
from seatrial_common.units import format_duration
from seatrial_simulator.fabric import Fabric, SimulatedTrial, nic_faults, nvlink_speed, pcie_speed
from seatrial_simulator.faults import FaultKind
from seatrial_simulator.node import SimulatedNode
from seatrial_simulator.scenario import Scenario
from seatrial_simulator.storage import Storage
from seatrial_simulator.training import TrainingRun, survives_a_dead_rank
from seatrial_simulator.trial_details import stalled, stopped_gpus, with_path, with_rail_times

_DIP = (0.5, 0.85)
_DCGM_TESTS = {"software": 1, "memory": 2, "pcie": 2, "diagnostic": 3, "memtest": 4}
"""Each with the lowest level that runs it."""

_TOO_SMALL = "the GPUs have too little memory for any model."
_INTERVALS_TO_DECLINE = 4
_SLOW_NICS = (FaultKind.SLOW_NIC, FaultKind.SLOW_NICS)
_NIC_SECONDS, _SWITCH_SECONDS, _RESENDING = 1.4e-6, 0.2e-6, 5


class TrialModel:
    """Works out each node's result in one trial, from the faults and the noise."""

    def __init__(
        self,
        trial: SimulatedTrial,
        fabric: Fabric,
        storage: Storage,
        scenario: Scenario,
        rng: random.Random,
    ) -> None:
        self._storage = storage
        self._trial, self._fabric, self._noise, self._rng = trial, fabric, scenario.noise, rng
        unlucky = rng.random() < scenario.chance_failures
        self._unlucky_node = rng.choice(trial.nodes) if unlucky and rng.random() < 0.5 else None
        self._dip = rng.uniform(*_DIP) if unlucky else 1

    def results(self) -> list[NodeResult]:
        """In the order of the trial's nodes."""
        if self._trial.assignment.workload.storage:
            return [self._storage.result(node, self._noisy) for node in self._trial.nodes]
        both = zip(self._results_without_paths(), self._trial.nodes, strict=True)
        return [with_path(result, self._trial, self._fabric, node) for result, node in both]

    def _results_without_paths(self) -> list[NodeResult]:
        trial = self._trial
        if any(errors := list(map(self._error, trial.nodes))):
            first = next(name for name, error in zip(trial.names, errors, strict=True) if error)
            echo = f"NCCL WARN socketProgress: Connection closed by remote peer {first}<40312>"
            return [
                _crashed(f"{name}:811:902 [0] {error or echo}")
                for name, error in zip(trial.names, errors, strict=True)
            ]
        if any(node.having(FaultKind.HANGING_NODE) for node in trial.nodes):
            message = f"no result within {format_duration(trial.assignment.timeout)}"
            return [NodeResult(ending=Ending.TIMEOUT, message=message)] * len(trial.nodes)
        if any(node.faults and stopped_gpus(trial, node) for node in trial.nodes):
            return [stalled(trial, place) for place in range(len(trial.nodes))]
        match trial.assignment.workload.parameters:
            case CollectiveSweep() as sweep if trial.assignment.rail is not None:
                return [self._on_one_rail(sweep)] * len(trial.nodes)
            case CollectiveSweep() as sweep:
                return [self._collective(sweep)] * len(trial.nodes)
            case BurnIn():
                return self._interval()
            case Training() as training:
                return self._training(training)
            case NvlinkPairs():
                return [self._pairs(node) for node in trial.nodes]
            case RdmaTest() as test:
                return self._perftest(test)
            case Gemm() | MemoryCopy() | MemoryTest() as work:
                return [self._each_gpu(node, work) for node in trial.nodes]
            case DcgmDiagnostic(level=level):
                return [self._diagnostic(node, level) for node in trial.nodes]
        raise AssertionError("a job is never sent to an agent")

    def _error(self, node: SimulatedNode) -> str | None:
        """The line that this node logs, if it brings the trial down."""
        trial = self._trial
        if node.reboot_in_trial:
            # Only its partners report the trial, so this line is never sent.
            return "reboot: Restarting system"
        too_large = [
            f for f in node.having(FaultKind.LARGE_GROUPS_ONLY) if len(trial.nodes) >= f.min_group
        ]
        if node is self._unlucky_node or too_large or node.having(FaultKind.CRASHING_NODE):
            return "NCCL WARN Cuda failure 'unspecified launch failure'"
        training = trial.assignment.workload.training
        if training and node.having(FaultKind.DYING_RANK) and not survives_a_dead_rank(training):
            return "NCCL WARN Cuda failure 'unspecified launch failure'"
        dead = [
            fault.nic
            for rail in (trial.gpus if node.faults and trial.uses_nics else ())
            for fault in nic_faults(node, rail, FaultKind.PORT_DOWN, FaultKind.PORT_MISSING)
        ]
        if not dead and not (node in trial.nodes[:2] and self._fabric.is_cut(trial)):
            return None
        if trial.hardware.fabric == "efa":
            return "NCCL WARN NET/OFI Request 0x7f30 completed with error. RC: 103."
        nic = trial.hardware.nic_name((dead or [self._rng.choice(trial.gpus)])[0] or 0)
        return (
            "NCCL WARN NET/IB: Got completion from peer 192.0.2.1<40312> with "
            f"status=IBV_WC_RETRY_EXC_ERR(12) vendor_err=129 hca {nic}"
        )

    def _noisy(self, value: float) -> float:
        return value * self._dip * self._rng.lognormvariate(0, self._noise)

    def _collective(self, sweep: CollectiveSweep) -> NodeResult:
        trial, ranks = self._trial, self._trial.assignment.world_size
        bus = self._bus_gbps() * 1e9
        factor, latency = sweep.collective.bus_factor(ranks), trial.latency(sweep.collective)
        sizes = sweep.sizes(most=trial.hardware.memory_mib << 18)
        if trial.uses_nics and not self._fabric.is_on_tcp(trial):
            self._count_traffic(int(sum(sizes) * factor) * (sweep.warmups + sweep.iterations))
        # A wrong value spreads to every rank, so the result does not say where it came from.
        corrupt = any(map(self._corrupt_gpus, trial.nodes))
        return NodeResult(
            ending=Ending.CORRUPT if corrupt else Ending.COMPLETED,
            message=f"GPU {trial.gpus[0]} received wrong values" if corrupt else "",
            timings=tuple(
                SizeTiming(size_bytes=size, seconds=(latency + size * factor / bus) * jitter)
                for size, jitter in zip(sizes, self._jitter(len(sizes)), strict=True)
            ),
            planned_sizes=len(sizes),
            transport=self._transport(),
        )

    def _jitter(self, sizes: int) -> list[float]:
        """How each size's time differs from what the largest implies."""
        return [*(self._rng.lognormvariate(0, self._noise) for _ in range(sizes - 1)), 1]

    def _on_one_rail(self, sweep: CollectiveSweep) -> NodeResult:
        size = rail_bytes(sweep, most=sweep.max_bytes)
        result = self._collective(sweep.model_copy(update={"min_bytes": size, "max_bytes": size}))
        factor = sweep.collective.bus_factor(self._trial.assignment.world_size)
        return with_rail_times(result, bus_factor=factor, noise=self._noise, rng=self._rng)

    def _training(self, training: Training) -> list[NodeResult]:
        trial = self._trial
        if not (shape := Shape.fitted(training, memory_bytes=trial.hardware.memory_mib << 20)):
            return [NodeResult(ending=Ending.SETUP_ERROR, message=_TOO_SMALL)] * len(trial.nodes)
        bus = self._bus_gbps()
        run = TrainingRun(trial, shape, bus_gbps=bus, noise=self._noise, rng=self._rng)
        return run.results(self._transport())

    def _interval(self) -> list[NodeResult]:
        trial, results = self._trial, []
        bus = self._bus_gbps()
        transport = self._transport()
        for node in trial.nodes:
            _flap_ports(node, self._rng)
            readings = tuple(
                Reading(metric=metric, value=value, component=f"GPU {gpu}")
                for gpu in trial.gpus
                for metric, value in (
                    (TFLOPS, self._noisy(trial.hardware.tflops * _sustained_speed(node, gpu))),
                    (BUS_BANDWIDTH, bus),
                )
            )
            node.declining_intervals += bool(node.having(FaultKind.DECLINING_GPU))
            result = NodeResult(ending=Ending.COMPLETED, readings=readings, transport=transport)
            if wrong := tuple(f"GPU {gpu}" for gpu in self._corrupt_gpus(node)):
                result = NodeResult(
                    ending=Ending.CORRUPT,
                    message=f"{wrong[0]} got matrix products wrong",
                    corrupt_parts=wrong,
                    failure_log=FailureLog(reason="Corrupt"),
                )
            results.append(result)
        return results

    def _bus_gbps(self) -> float:
        speed = min(map(self._node_speed, self._trial.nodes))
        collided = self._fabric.collides(self._trial, self._rng)
        return self._noisy(self._fabric.bus_bandwidth(self._trial, collided=collided) * speed)

    def _transport(self) -> str | None:
        if self._fabric.is_on_tcp(self._trial):
            return "socket"
        return self._trial.hardware.fabric if self._trial.uses_nics else None

    def _node_speed(self, node: SimulatedNode) -> float:
        spells = [
            f for f in node.having(FaultKind.INTERMITTENT) if self._rng.random() < f.probability
        ]
        return prod(fault.speed for fault in [*node.having(FaultKind.SLOW_NODE), *spells])

    def _count_traffic(self, sent: int) -> None:
        nics = [nic for gpu in self._trial.gpus for nic in self._trial.hardware.nics_beside(gpu)]
        for node in self._trial.nodes:
            node.bytes_sent.update(dict.fromkeys(nics, sent // len(nics)))

    def _corrupt_gpus(self, node: SimulatedNode) -> list[int]:
        faults = node.having(FaultKind.CORRUPTING_NODE)
        return [gpu for gpu in self._trial.gpus if any(fault.gpu == gpu for fault in faults)]

    def _each_gpu(self, node: SimulatedNode, work: Gemm | MemoryCopy | MemoryTest) -> NodeResult:
        if wrong := tuple(f"GPU {gpu}" for gpu in self._corrupt_gpus(node)):
            message = f"{wrong[0]} gave wrong values"
            return NodeResult(ending=Ending.CORRUPT, message=message, corrupt_parts=wrong)
        hardware, readings = node.site.hardware, []
        for gpu in self._trial.gpus:
            speed = prod(
                fault.speed for fault in node.having(FaultKind.SLOW_GPU) if fault.gpu == gpu
            )
            rates = {
                TFLOPS: hardware.tflops * speed,
                DEVICE_COPY: hardware.memory_rate * speed,
                HOST_TO_DEVICE: hardware.host_rate * pcie_speed(node, gpu),
                DEVICE_TO_HOST: hardware.host_rate * pcie_speed(node, gpu),
            }
            readings += [
                Reading(metric=metric, value=self._noisy(rates[metric]), component=f"GPU {gpu}")
                for metric in work.metrics
            ]
        return NodeResult(ending=Ending.COMPLETED, readings=tuple(readings))

    def _pairs(self, node: SimulatedNode) -> NodeResult:
        gpus = {f"GPU {gpu}": gpu for gpu in self._trial.gpus}
        if wrong := tuple(f"GPU {gpu}" for gpu in self._corrupt_gpus(node)):
            message = f"copies from {wrong[0]} were wrong"
            return NodeResult(ending=Ending.CORRUPT, message=message, corrupt_parts=wrong)
        rate = node.site.hardware.nvlink_rate
        readings = (
            Reading(PEER_COPY, self._noisy(rate * nvlink_speed(node, [gpus[sender]])), sender)
            for sender, _ in pairs(list(gpus))
        )
        return NodeResult(ending=Ending.COMPLETED, readings=tuple(readings))

    def _perftest(self, test: RdmaTest) -> list[NodeResult]:
        trial, fabric, speeds = self._trial, self._fabric, []
        on_gpus = test.test == "bandwidth" and any(map(fabric.has_gpu_direct, trial.nodes))
        for rail in trial.gpus:
            host, gpu = (fabric.write_bandwidth(trial, rail, from_gpu=one) for one in (False, True))
            # A bad link sends again what it lost, and a small message waits for that.
            is_bad = any(nic_faults(node, rail, *_SLOW_NICS) for node in trial.nodes)
            hops = 1 + 2 * len(trial.crossings)
            seconds = (_NIC_SECONDS + hops * _SWITCH_SECONDS) * (_RESENDING if is_bad else 1)
            speeds.append(
                RdmaSpeeds(
                    rail,
                    host_gbps=(self._noisy(host), self._noisy(host)),
                    gpu_gbps=(self._noisy(gpu), self._noisy(gpu)) if on_gpus else (),
                    latency_seconds=1 / self._noisy(1 / seconds),
                )
            )
        return [
            NodeResult(
                ending=Ending.COMPLETED,
                rdma=tuple(replace(one, used_gpu_memory=used) for one in speeds),
                transport=self._transport(),
            )
            for used in (on_gpus and fabric.has_gpu_direct(node) for node in trial.nodes)
        ]

    def _diagnostic(self, node: SimulatedNode, level: int) -> NodeResult:
        tests = [
            {"name": test, "results": [_dcgm_result(node, test, gpu) for gpu in self._trial.gpus]}
            for test, least in _DCGM_TESTS.items()
            if level >= least
        ]
        output = {"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}}
        findings = read_dcgm(json.dumps(output)).findings
        return NodeResult(ending=Ending.COMPLETED, findings=findings)


def _dcgm_result(node: SimulatedNode, test: str, gpu: int) -> dict[str, object]:
    result: dict[str, object] = {"entity_id": gpu, "status": "Pass"}
    for shown_by, kind, error_id, text in (
        ("memory", FaultKind.CORRUPTING_NODE, 58, "A memory test read back wrong values."),
        ("pcie", FaultKind.PCIE_DOWNTRAINED, 45, "Its PCIe bandwidth is below the minimum."),
    ):
        if test == shown_by and any(fault.gpu == gpu for fault in node.having(kind)):
            result |= {"status": "Fail", "warnings": [{"error_id": error_id, "warning": text}]}
    return result


def _crashed(line: str) -> NodeResult:
    return NodeResult(
        ending=Ending.FAILED,
        message="a rank exited with status 1",
        clues=tuple(read_nccl_log([line]).findings),
        failure_log=FailureLog(exit_code=1, reason="Error", tail=line),
    )


def _flap_ports(node: SimulatedNode, rng: random.Random) -> None:
    for fault in node.having(FaultKind.FLAPPING_PORT):
        node.link_downs[fault.nic or 0] += rng.random() < fault.probability


def _sustained_speed(node: SimulatedNode, gpu: int) -> float:
    """In a burn-in's next interval. A declining GPU starts at full speed, and then slows."""
    worn = min(node.declining_intervals / _INTERVALS_TO_DECLINE, 1)
    return prod(
        fault.speed if fault.kind is FaultKind.SLOW_GPU else 1 - (1 - fault.speed) * worn
        for fault in node.having(FaultKind.SLOW_GPU, FaultKind.DECLINING_GPU)
        if fault.gpu == gpu
    )
