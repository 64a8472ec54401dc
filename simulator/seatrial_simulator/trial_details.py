"""The details that an agent adds to a result: NCCL's path, stalled ranks and a rail's timings.

The path is read from simulated NCCL log lines by the product's own reader.
"""

import random
from functools import lru_cache
from statistics import median

from seatrial_catalog.protocol.hangs import Phase, Stall, StalledRank
from seatrial_catalog.protocol.paths import NcclPath, path_fault, path_in
from seatrial_catalog.protocol.rails import SAMPLES, RailTimes
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.readers.nccl_log import read_nccl_log
from seatrial_catalog.results.health import Inventory
from seatrial_simulator.fabric import Fabric, SimulatedTrial
from seatrial_simulator.faults import FaultKind
from seatrial_simulator.node import SimulatedNode

_LATENCY_SECONDS = 25e-6
"""Of a small all-reduce between two nodes, most of which is launching it."""


def with_path(
    result: NodeResult, trial: SimulatedTrial, fabric: Fabric, node: SimulatedNode
) -> NodeResult:
    if not (trial.assignment.workload.uses_nccl and trial.assignment.spans_nodes):
        return result
    has_rdma = trial.uses_nics and not fabric.is_on_tcp(trial)
    listed = trial.gpus if has_rdma and trial.hardware.fabric != "efa" else ()
    path = _logged_path(
        tuple(trial.hardware.nic_name(gpu * trial.hardware.ports_per_gpu) for gpu in listed),
        gpu_direct=(has_rdma and fabric.has_gpu_direct(node)) if trial.uses_nics else None,
        nvlink=len(trial.island_sizes) < len(trial.nodes),
    )
    return result.model_copy(update={"path": path})


def failed_if_on_wrong_path(
    result: NodeResult, inventory: Inventory, *, rail: int | None, env: dict[str, str]
) -> NodeResult:
    """Fails a trial that NCCL ran on the wrong path, as a real agent does."""
    fault = result.path and path_fault(result.transport, result.path, inventory, rail=rail, env=env)
    if not fault:
        return result
    seen = {"transport": result.transport, "path": result.path, "path_fault": fault}
    return NodeResult(ending=Ending.FAILED, message=fault.phrase).model_copy(update=seen)


def stopped_gpus(trial: SimulatedTrial, node: SimulatedNode) -> list[int]:
    faults = node.having(FaultKind.STOPPED_RANK) if not trial.assignment.workload.rdma else ()
    return [gpu for gpu in trial.gpus if any(fault.gpu == gpu for fault in faults)]


def stalled(trial: SimulatedTrial, place: int) -> NodeResult:
    stopped, first = stopped_gpus(trial, trial.nodes[place]), place * len(trial.gpus)
    ranks = tuple(
        StalledRank(rank, f"GPU {gpu}", Phase.RUNNING, steps=1, is_silent=gpu in stopped)
        for rank, gpu in enumerate(trial.gpus, first)
    )
    return NodeResult(ending=Ending.TIMEOUT, message="it made no progress", stall=Stall(ranks))


def with_rail_times(
    result: NodeResult, *, bus_factor: float, noise: float, rng: random.Random
) -> NodeResult:
    """The samples scatter around the result's one timing. Both directions have its speed."""
    seconds = result.timings[-1].seconds
    scatter = [rng.lognormvariate(0, noise) for _ in range(SAMPLES)]
    middle = median(scatter)
    samples = tuple(seconds * factor / middle for factor in scatter)
    times = RailTimes(samples, seconds / bus_factor, _LATENCY_SECONDS)
    return result.model_copy(update={"rail": times})


@lru_cache(maxsize=256)
def _logged_path(
    nics: tuple[str, ...], *, gpu_direct: bool | None, nvlink: bool
) -> NcclPath | None:
    lines = [f"NET/IB : Using {' '.join(f'[{n}]{nic}:1/IB' for n, nic in enumerate(nics))}"]
    if gpu_direct is not None:
        lines.append(f"Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0{'/GDRDMA' * gpu_direct}")
    if nvlink:
        lines.append("Channel 00/0 : 0[0] -> 1[0] via P2P/MNNVL")
    return path_in(read_nccl_log(f"node:811:902 [0] NCCL INFO {line}" for line in lines))
