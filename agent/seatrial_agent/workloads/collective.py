"""A size sweep of one collective, timed as nccl-tests times it: NCCL on GPUs, gloo on a CPU."""

import shutil
from collections.abc import Callable
from statistics import fmean

import torch
import torch.distributed as dist

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import rail, rendezvous
from seatrial_agent.workloads.operations import (
    Operation,
    agreed_buffer_bytes,
    allocate,
    part_elements,
    time_each,
)
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import CollectiveSweep
from seatrial_common.units import format_size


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
            (timings, wrong), times = measure(sweep, device), None
        else:
            measured = rail.measure(sweep, device, on_running)
            timings, times = [measured.timing], measured.times
            count = measured.wrong_values
            wrong = {measured.timing.size_bytes: count} if count else {}
    rendezvous.leave(job, store)
    if times and not wrong:
        rendezvous.disband(device)
    first = next(iter(wrong), None)
    return NodeResult(
        ending=Ending.COMPLETED if first is None else Ending.CORRUPT,
        message=""
        if first is None
        else f"{job.component} received {wrong[first]} wrong values at {format_size(first)}",
        timings=tuple(timings),
        planned_sizes=len(timings),
        transport="gloo" if job.device == "cpu" else None,
        rail=times,
    )


def measure(
    sweep: CollectiveSweep, device: torch.device
) -> tuple[list[SizeTiming], dict[int, int]]:
    """This rank's time at each size, and the count of wrong values at each size that had any."""
    room, ranks = agreed_buffer_bytes(device), dist.get_world_size()
    sizes = [s for s in sweep.sizes(most=room) if part_elements(sweep.collective, s, ranks)]
    if not sizes:
        raise SetupError(f"maxBytes is too small to share among {ranks} ranks.")
    send, receive = allocate(sweep.collective, sizes[-1], device)
    timings, wrong = [], {}
    for size in sizes:
        operation = Operation(sweep.collective, size, send, receive)
        # The check is also the untimed operation that nccl-tests runs before its clock starts.
        if count := operation.count_wrong():
            wrong[operation.size_bytes] = count
        phases.step()
        devices.repeat(operation, sweep.warmups, device)
        seconds = fmean(time_each(operation, sweep.iterations, device) for _ in range(sweep.cycles))
        timings.append(SizeTiming(size_bytes=operation.size_bytes, seconds=seconds))
    return timings, wrong
