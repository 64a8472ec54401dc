"""A matrix multiplication soak on one device, with every product checked."""

import time
from collections.abc import Callable

from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads.multiplier import Laps, Multiplier
from seatrial_catalog.protocol.trials import NodeResult

check = devices.check


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    gemm = job.assignment.workload.gemm
    assert gemm is not None
    with devices.open_device(job) as device:
        multiplier, timed = Multiplier(job, gemm.size, gemm.dtype, device), Laps()
        # A GPU's clocks fall as it warms, and only what it then keeps up is of use.
        settling = gemm.duration / 2 if device.type == "cuda" else 0
        on_running()
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < gemm.duration or not timed.count:
            multiplier.take_due_turns()
            laps = multiplier.timed_batch()
            if elapsed >= settling:
                timed.add(laps)
            if multiplier.failure:
                break
        return multiplier.result(timed)
