"""Follows one trial: cuts it if it is on the wrong path, and explains it if it hangs."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.workers.client import GroupExit
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.ras import ask_ras
from seatrial_agent.workers.stall_watch import StallLimits
from seatrial_catalog.protocol.hangs import Stall
from seatrial_catalog.protocol.paths import NcclPath, PathFault, path_fault
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.readers.nccl_ras import RasStatus
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.workloads import STALL_SECONDS

_START_SECONDS = {"gpu": 180, "cpu": 15}
"""Loading CUDA's kernels can take a minute."""
_START_SECONDS_A_RANK = 0.025
"""NCCL has taken 150 s to start on thousands of GPUs."""
_STEP_SECONDS = {"gpu": STALL_SECONDS, "cpu": 20}
_ABOUT_HARDWARE = (Ending.COMPLETED, Ending.FAILED, Ending.TIMEOUT, Ending.CANCELLED)


def stall_limits(job: RankJob) -> StallLimits | None:
    """None for a workload that keeps its own time."""
    workload = job.assignment.workload
    if workload.training or workload.dcgm or workload.rdma or workload.storage:
        return None
    start = _START_SECONDS[job.device] + _START_SECONDS_A_RANK * job.assignment.world_size
    step = workload.collective.stall_timeout if workload.collective else _STEP_SECONDS[job.device]
    # A tool prints its heading before it starts NCCL.
    return StallLimits(start=max(start, step), step=max(start, step) if job.program else step)


class Supervision:
    def __init__(
        self,
        job: RankJob,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
        *,
        asked_for: Mapping[str, str],
        ras_port: int | None,
    ) -> None:
        """`asked_for` are the NCCL settings that the site chose, which are no fault."""
        self._job, self._inventory, self._deadline = job, inventory, deadline
        self._on_running, self._asked_for, self._ras_port = on_running, asked_for, ras_port
        self._ras: asyncio.Task[RasStatus | None] | None = None
        self._fault: PathFault | None = None

    def on_running(self) -> None:
        self._on_running()

    def on_path(self, transport: str | None, path: NcclPath) -> None:
        if fault := self._path_fault(transport, path):
            self._fault = fault
            self._deadline.cut(Ending.FAILED, fault.phrase)

    def on_stall(self, *, is_stalled: bool) -> None:
        self.close()
        assignment = self._job.assignment
        # One node answers for all, and asking each of a thousand would swamp it.
        if is_stalled and self._ras_port and assignment.first_rank == 0:
            self._ras = asyncio.create_task(
                ask_ras(self._ras_port, world_size=assignment.world_size)
            )

    def close(self) -> None:
        if self._ras and not self._ras.done():
            self._ras.cancel()
            self._ras = None

    def with_stall(
        self, result: NodeResult, jobs: Sequence[RankJob], ended: GroupExit
    ) -> NodeResult:
        ranks = tuple(
            replace(exit_.stalled, rank=job.rank, part=job.component)
            for job, exit_ in zip(jobs, ended.ranks, strict=True)
            if exit_.stalled
        )
        # One process drives all the GPUs of the pairs, so its silence points at none of them.
        names_no_gpu = self._job.assignment.workload.nvlink_pairs
        if not ranks or names_no_gpu or result.ending is Ending.COMPLETED:
            return result
        ras = self._ras.result() if self._ras and self._ras.done() else None
        return result.model_copy(update={"stall": Stall(ranks, ras)})

    def with_path_fault(self, result: NodeResult) -> NodeResult:
        fault = self._fault or self._path_fault(result.transport, result.path or NcclPath())
        if not fault or result.ending not in _ABOUT_HARDWARE:
            return result
        update = {"ending": Ending.FAILED, "message": fault.phrase, "path_fault": fault}
        return result.model_copy(update=update)

    def _path_fault(self, transport: str | None, path: NcclPath) -> PathFault | None:
        assignment, sweep = self._job.assignment, self._job.assignment.workload.collective
        if not (assignment.spans_nodes or (sweep and sweep.path == "nic-loopback")):
            return None
        return path_fault(
            transport, path, self._inventory, rail=assignment.rail, env=self._asked_for
        )
