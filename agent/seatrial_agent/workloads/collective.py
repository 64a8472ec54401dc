"""A size sweep of one collective, timed as nccl-tests times it: NCCL on GPUs, gloo on a CPU."""

import shutil
from collections.abc import Callable
from statistics import fmean

import torch
import torch.distributed as dist

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import rail, rendezvous
from seatrial_agent.workloads.operations import (
    Buffers,
    Operation,
    agreed_buffer_bytes,
    part_elements,
)
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import CollectiveSweep


def check(device: str) -> None:
    # nccl-tests takes the single-node trials, so only a trial across nodes can find torch unfit.
    if device == "cpu" or not any(shutil.which(f"{name}_perf") for name in Collective):
        rendezvous.check_backend(device)


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    sweep = job.assignment.workload.collective
    assert sweep is not None
    rendezvous.check_backend(job.device)
    store = rendezvous.meet(job, patience=sweep.join_timeout)
    with devices.open_device(job) as device:
        rendezvous.join(job, store, device)
        if job.assignment.rail is None:
            on_running()
            (timings, result), times = measure(sweep, device, part=job.component), None
        else:
            measured = rail.measure(sweep, device, on_running, part=job.component)
            timings, times, result = [measured.timing], measured.times, measured.result
    rendezvous.leave(job, store)
    if times and result.ending is Ending.COMPLETED:
        rendezvous.disband(device)
    return result.model_copy(
        update={
            "timings": tuple(timings),
            "planned_sizes": len(timings),
            "transport": "gloo" if job.device == "cpu" else None,
            "rail": times,
        }
    )


def measure(
    sweep: CollectiveSweep, device: torch.device, *, part: str = "this rank"
) -> tuple[list[SizeTiming], NodeResult]:
    """This rank's time at each size, and what the checks of its data found."""
    room, ranks = agreed_buffer_bytes(device), dist.get_world_size()
    sizes = [s for s in sweep.sizes(most=room) if part_elements(sweep.collective, s, ranks)]
    if not sizes:
        raise SetupError(f"maxBytes is too small to share among {ranks} ranks.")
    buffers = Buffers(sweep.collective, sizes[-1], device, part=part)
    operations = [Operation(sweep.collective, size, buffers) for size in sizes]
    # The largest first, so that NCCL makes its connections while start-up's longer limit applies.
    for operation in reversed(operations):
        operation.check_integers()
    timings = []
    for operation in operations:
        cycles = operation.time(
            warmups=sweep.warmups, iterations=sweep.iterations, samples=sweep.cycles
        )
        timings.append(SizeTiming(size_bytes=operation.size_bytes, seconds=fmean(cycles)))
    return timings, buffers.result()
