"""One interval of a burn-in: all-reduces in flight while matrices multiply, with both checked.

Each cycle overlaps the two for several passes, then times each on its own. Timed together, a
product would be slowed by a collective that waits on another node.
"""

import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import rendezvous
from seatrial_agent.workloads.multiplier import Laps, Multiplier
from seatrial_agent.workloads.operations import Buffers, Operation, agreed_buffer_bytes
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.units import format_duration

_OVERLAPPED_PASSES = 8
_FEWEST_BATCHES = {"cuda": 8, "cpu": 4}
"""In a pass. A GPU then multiplies for several times as long as it fills and checks its buffer."""
_TIMED_BATCHES = 4
_TIMING_SECONDS = {"cuda": 2, "cpu": 0}
"""From one timed reduction to the next. A GPU does not multiply meanwhile, and its power dips."""

check = rendezvous.check_backend


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    plan = job.assignment.workload.burn_in
    assert plan is not None
    store = rendezvous.meet(job, patience=plan.join_timeout)
    with devices.open_device(job) as device:
        rendezvous.join(job, store, device)
        interval = _Interval(job, plan, device)
        on_running()
        result = interval.run()
    rendezvous.leave(job, store)
    return result.model_copy(update={"transport": "gloo" if job.device == "cpu" else None})


class _Interval:
    def __init__(self, job: RankJob, plan: BurnIn, device: torch.device) -> None:
        self._job, self._plan, self._device = job, plan, device
        self._multiplier = Multiplier(job, plan.size, plan.dtype, device)
        size = min(plan.buffer_bytes, agreed_buffer_bytes(device))
        reduction = Collective.ALL_REDUCE
        self._buffers = Buffers(reduction, size, device, part=job.component, in_place=True)
        self._reduce = Operation(reduction, size, self._buffers)
        self._products, self._reductions = Laps(), Laps()

    def run(self) -> NodeResult:
        plan, job = self._plan, self._job
        # Before any product shows progress, so that NCCL connects within start-up's longer limit.
        self._reduce.check_integers()
        began, elapsed, anyone_wrong, timing_due = time.monotonic(), 0.0, False, 0.0
        while not anyone_wrong and (elapsed < plan.trial_seconds or not self._products.count):
            on_time = elapsed < plan.ramp + plan.stint_seconds or not self._products.count
            at_full_load = plan.ramp <= elapsed and on_time
            has_joined = plan.is_loaded(
                trial=job.assignment.id.index, rank=job.rank, elapsed=elapsed
            )
            for number in range(_OVERLAPPED_PASSES):
                self._overlap(floats=number % 2 == 1, multiplying=at_full_load or has_joined)
            for _ in range(_TIMED_BATCHES if at_full_load else 0):
                self._products.add(self._multiplier.timed_batch())
            if at_full_load and elapsed >= timing_due:
                timing_due = elapsed + _TIMING_SECONDS[self._device.type]
                self._reductions.add(self._reduce.time(warmups=0, iterations=1, samples=1))
            elapsed, anyone_wrong = self._agree(time.monotonic() - began)
        return self._result(elapsed, anyone_wrong)

    def _overlap(self, *, floats: bool, multiplying: bool) -> None:
        self._reduce.prepare(1, floats=floats)
        in_flight = self._reduce(async_op=True)
        if multiplying:
            self._multiplier.take_due_turns()
            for _ in range(_FEWEST_BATCHES[self._device.type]):
                self._multiplier.batch()
                phases.step()
            # These show no progress, or a reduction that hangs would never be cut.
            while not in_flight.is_completed():
                self._multiplier.batch()
        in_flight.wait()
        self._reduce.check()

    def _agree(self, elapsed: float) -> tuple[float, bool]:
        """Every rank must go by one clock, or one would stop while the others wait for it."""
        wrong = bool(self._buffers.wrong or self._multiplier.failure)
        shared = torch.tensor([elapsed, wrong], dtype=torch.float64, device=self._device)
        dist.all_reduce(shared, dist.ReduceOp.MAX)
        return float(shared[0]), bool(shared[1])

    def _result(self, elapsed: float, anyone_wrong: bool) -> NodeResult:
        failure = self._multiplier.failure
        if self._buffers.wrong and not (failure and failure.corrupt_parts):
            result = self._buffers.result()
            message = f"{result.message}, after {format_duration(elapsed)}"
            return result.model_copy(update={"message": message})
        if anyone_wrong:
            # The rank that saw it says so. Without readings, this cannot pass as a whole interval.
            return failure or NodeResult(ending=Ending.COMPLETED)
        moved = self._reduce.size_bytes * Collective.ALL_REDUCE.bus_factor(dist.get_world_size())
        speed = moved / self._reductions.seconds(self._device) / 1e9
        result = self._multiplier.result(self._products)
        reading = Reading(metric=BUS_BANDWIDTH, value=speed, component=self._job.component)
        return result.model_copy(update={"readings": (*result.readings, reading)})
