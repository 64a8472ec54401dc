"""Runs trials on this node's real GPUs, or on its CPU."""

import asyncio
import shutil
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_agent.workers.client import TOOL_GRACE_SECONDS, ForkClient, GroupExit, ServerGoneError
from seatrial_agent.workers.environment import choose_gpus, rail_of, rank_environment, site_settings
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rdma_devices import make_rdma_devices
from seatrial_agent.workers.summary import summarise
from seatrial_agent.workers.training_run import train
from seatrial_catalog.protocol.trials import Assignment, Ending, NodeResult
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.training import Training
from seatrial_catalog.spec.workloads import (
    CollectiveSweep,
    DcgmDiagnostic,
    Gemm,
    MemoryCopy,
    MemoryTest,
    NvlinkPairs,
    RdmaTest,
    Workload,
)
from seatrial_common.units import format_duration

# Each module offers `check(device)` and `run(job, on_running)`. Only the fork server imports them.
_MODULES = {
    CollectiveSweep: "seatrial_agent.workloads.collective",
    Gemm: "seatrial_agent.workloads.gemm",
    MemoryCopy: "seatrial_agent.workloads.memory_copy",
    MemoryTest: "seatrial_agent.workloads.memory_test",
    NvlinkPairs: "seatrial_agent.workloads.nvlink_pairs",
    RdmaTest: "seatrial_agent.workloads.perftest",
    DcgmDiagnostic: "seatrial_agent.workloads.dcgm",
    BurnIn: "seatrial_agent.workloads.burn_in",
    Training: "seatrial_agent.workloads.training",
}
_LONGEST_READY_SECONDS = 300.0
_NCCL_TESTS = "seatrial_agent.workloads.nccl_tests"
_START_SECONDS = {"gpu": 120, "cpu": 2}
"""From the rendezvous to a rail's first message. Loading CUDA's kernels can take a minute."""
_RAIL_LOG_BYTES = 8 << 10
"""One rank's last words. A bad switch fails thousands of rails, and each log is stored."""


class ProcessExecutor:
    def __init__(
        self,
        *,
        device: Literal["gpu", "cpu"],
        interface: str | None,
        idle_seconds: float,
        scratch: Path | None = None,
        nccl_conf: Path | None = None,
    ) -> None:
        """`scratch` is the executor's alone. The default is the system's temporary folder."""
        self._scratch, self._nccl_conf = scratch, nccl_conf
        if scratch:
            # An agent that was killed could not remove its checkpoints.
            shutil.rmtree(scratch, ignore_errors=True)
        self._device = device
        self._interface = interface
        self.ready_seconds = min(_LONGEST_READY_SECONDS, idle_seconds / 2)
        self._forks = ForkClient(idle_seconds=idle_seconds)
        self._transports: dict[int, str | None] = {}
        """By rail, as its process logged it when it started."""

    async def prepare(self, workload: Workload) -> None:
        await self._forks.load(_MODULES[type(workload.parameters)], self._device)
        if self._find_program(workload) and workload.collective:
            await self._forks.load(_NCCL_TESTS, self._device)

    async def run(
        self,
        assignment: Assignment,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
    ) -> NodeResult:
        if deadline.has_ended:
            ending, why = deadline.why_it_ended
            return NodeResult(ending=ending, message=why)
        make_rdma_devices()
        if assignment.rail is None:
            # A GPU in exclusive mode takes only one process.
            await self._forks.release()
        workload = assignment.workload
        if workload.rdma:
            return await self._run_perftest(assignment, inventory, deadline, on_running)
        program = None if assignment.spans_nodes else self._find_program(workload)
        wraps_nccl_tests = program and workload.collective
        module = _NCCL_TESTS if wraps_nccl_tests else _MODULES[type(workload.parameters)]
        gpus = choose_gpus(assignment, inventory) if self._device == "gpu" else ()
        env = rank_environment(
            assignment, inventory, gpus, interface=self._interface, nccl_conf=self._nccl_conf
        )
        job = RankJob(
            assignment=assignment, device=self._device, gpus=gpus, env=env, program=program
        )
        if assignment.rail is not None and workload.collective and not program:
            return await self._run_rail(module, job, deadline, on_running)
        processes = 1 if program else assignment.local_ranks
        jobs = [job.model_copy(update={"local_rank": rank}) for rank in range(processes)]
        # Once, however often the ranks are restarted.
        run_ranks = partial(self._run_ranks, module, cache(on_running))
        if workload.training:
            return await train(workload.training, jobs, deadline, run_ranks, scratch=self._scratch)
        return await run_ranks(jobs, deadline)

    def keep_workers(self, until: float) -> None:
        self._forks.keep_until(until)

    async def release_workers(self) -> None:
        await self._forks.release()

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        self._forks.on_kept = listener

    async def close(self) -> None:
        await self._forks.close()

    async def _run_perftest(
        self,
        assignment: Assignment,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
    ) -> NodeResult:
        inventory = inventory.with_rdma_rails()
        rails = {n: inventory.rails[n] for n, nic in enumerate(inventory.rail_nics) if nic}
        if rail := rail_of(assignment, inventory):
            rails = {assignment.rail or 0: rail}
        job = RankJob(
            assignment=assignment,
            device=self._device,
            gpus=inventory.gpus if self._device == "gpu" else (),
            env=site_settings(assignment, self._nccl_conf),
            program=self._find_program(assignment.workload),
            rails=rails,
            fabric=inventory.fabric,
        )
        return await self._run_ranks(_MODULES[RdmaTest], on_running, [job], deadline)

    async def _run_rail(
        self, module: str, job: RankJob, deadline: TrialDeadline, on_running: Callable[[], None]
    ) -> NodeResult:
        rail, sweep = job.assignment.rail, job.assignment.workload.collective
        assert rail is not None
        assert sweep is not None
        if job.assignment.local_ranks != 1:
            raise SetupError("a trial on one rail has one rank on each node.")
        # The whole round would wait for a dead rail, until the time that a whole sweep may take.
        patience = sweep.join_timeout + _START_SECONDS[self._device]
        silence = f"rail {rail} carried nothing within {format_duration(patience)}"
        alarm = asyncio.get_running_loop().call_later(
            patience, deadline.cut, Ending.TIMEOUT, silence
        )

        def on_first_message() -> None:
            alarm.cancel()
            on_running()

        try:
            ended = await self._forks.run(module, [job], deadline, on_first_message, keep=True)
        except ServerGoneError:
            return _without_server(deadline)
        finally:
            alarm.cancel()
        result = summarise(
            ended.ranks, cut_short=_why_cut_short(ended, deadline), log_bytes=_RAIL_LOG_BYTES
        )
        if not ended.reused:
            self._transports[rail] = result.transport
        # NCCL lists its devices once in a process, and only that line tells RoCE from InfiniBand.
        transport = self._transports.get(rail) or result.transport
        return result.model_copy(update={"transport": transport})

    async def _run_ranks(
        self,
        module: str,
        on_running: Callable[[], None],
        jobs: Sequence[RankJob],
        deadline: TrialDeadline,
    ) -> NodeResult:
        try:
            ended = await self._forks.run(module, jobs, deadline, on_running)
        except ServerGoneError:
            return _without_server(deadline)
        return summarise(ended.ranks, cut_short=_why_cut_short(ended, deadline))

    def _find_program(self, workload: Workload) -> str | None:
        """Programs come from the agent's own PATH, never from the wire."""
        if workload.dcgm:
            if not (dcgmi := shutil.which("dcgmi")):
                raise SetupError("dcgmi is not on the agent's PATH. Install DCGM 3 or 4 there.")
            return dcgmi
        if workload.rdma:
            name = "ib_write_bw" if workload.rdma.test == "bandwidth" else "ib_write_lat"
            if not (program := shutil.which(name)):
                raise SetupError(f"{name} is not on the agent's PATH. Install perftest there.")
            return program
        if workload.collective and self._device == "gpu":
            return shutil.which(f"{workload.collective.collective}_perf")
        return None


def _without_server(deadline: TrialDeadline) -> NodeResult:
    gone = Ending.INCONCLUSIVE, "its fork server ended"
    ending, why = deadline.why_it_ended if deadline.has_ended else gone
    return NodeResult(ending=ending, message=why)


def _why_cut_short(ended: GroupExit, deadline: TrialDeadline) -> tuple[Ending, str] | None:
    if not ended.expired:
        return None
    # A renewal can arrive just after the fork server has seen the lease expire.
    renewed_late = deadline.until - time.monotonic() > TOOL_GRACE_SECONDS
    return (Ending.LOST, "its lease expired") if renewed_late else deadline.why_it_ended
