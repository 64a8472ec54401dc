"""Runs trials on this node's real GPUs, or on its CPU."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_agent.workers import ras
from seatrial_agent.workers.client import TOOL_GRACE_SECONDS, ForkClient, GroupExit, ServerGoneError
from seatrial_agent.workers.environment import (
    choose_gpus,
    chosen_path,
    rail_of,
    rank_environment,
    site_settings,
)
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rdma_devices import make_rdma_devices
from seatrial_agent.workers.summary import summarise
from seatrial_agent.workers.supervision import Supervision, stall_limits
from seatrial_agent.workers.training_run import train
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES, Assignment, Ending, NodeResult
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.storage import StorageTest, folders_in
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

if TYPE_CHECKING:
    from seatrial_agent.site_checks.installed import InstalledCheck

# Each module offers `check(device)` and `run(job, on_running)`. Only the fork server imports them.
_MODULES = {
    CollectiveSweep: "seatrial_agent.workloads.collective",
    Gemm: "seatrial_agent.workloads.gemm",
    MemoryCopy: "seatrial_agent.workloads.memory_copy",
    MemoryTest: "seatrial_agent.workloads.memory_test",
    NvlinkPairs: "seatrial_agent.workloads.nvlink_pairs",
    RdmaTest: "seatrial_agent.workloads.perftest",
    StorageTest: "seatrial_agent.workloads.storage",
    DcgmDiagnostic: "seatrial_agent.workloads.dcgm",
    BurnIn: "seatrial_agent.workloads.burn_in",
    Training: "seatrial_agent.workloads.training",
}
_LONGEST_READY_SECONDS = 300.0
_NCCL_TESTS = "seatrial_agent.workloads.nccl_tests"
_RAS_ADDRESS = "NCCL_RAS_ADDR"
_START_SECONDS = {"gpu": 120, "cpu": 2}
"""From the rendezvous to a rail's first message. Loading CUDA's kernels can take a minute."""
_RAIL_LOG_BYTES = 8 << 10
"""The end of one rank's log. A bad switch fails thousands of rails, and each log is stored."""


class ProcessExecutor:
    def __init__(
        self,
        *,
        device: Literal["gpu", "cpu"],
        interface: str | None,
        idle_seconds: float,
        scratch: Path | None = None,
        nccl_conf: Path | None = None,
        site_checks: Mapping[str, "InstalledCheck"] | None = None,
    ) -> None:
        """`scratch` is the executor's alone. The default is the system's temporary folder."""
        self._scratch, self._nccl_conf = scratch, nccl_conf
        if scratch:
            # An agent that was killed could not remove its checkpoints.
            shutil.rmtree(scratch, ignore_errors=True)
        self._device, self._site_checks = device, site_checks or {}
        self._interface = interface
        self.ready_seconds = min(_LONGEST_READY_SECONDS, idle_seconds / 2)
        self._forks = ForkClient(idle_seconds=idle_seconds)
        self._first_results: dict[int, NodeResult] = {}
        """By rail, of the trial that started its process."""
        self._ras_ports: dict[int | None, int] = defaultdict(ras.unused_port)
        """By rail, since a rail's process keeps the one that it started with."""

    async def prepare(self, workload: Workload) -> None:
        if workload.site:
            self._site_check(workload.site.check)
            return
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
        if workload.site:
            from seatrial_agent.workers.site_trial import run_site_check

            return await run_site_check(self._site_check(workload.site.check), deadline, on_running)
        if workload.storage:
            job = self._storage_job(assignment, inventory)
        elif workload.rdma:
            job = self._perftest_job(assignment, inventory)
        else:
            job = self._job(assignment, inventory)
        is_nccl_tests = job.program and workload.collective
        module = _NCCL_TESTS if is_nccl_tests else _MODULES[type(workload.parameters)]
        is_kept = assignment.rail is not None and workload.collective and not job.program
        timer = self._start_dead_rail_timer(job, deadline) if is_kept else None

        @cache  # Once, however often the ranks are restarted.
        def on_first_running() -> None:
            if timer:
                timer.cancel()
            on_running()

        supervision = Supervision(
            job,
            inventory,
            deadline,
            on_first_running,
            asked_for=chosen_path(assignment, self._nccl_conf) if workload.uses_nccl else {},
            ras_port=self._ras_ports[assignment.rail] if _RAS_ADDRESS in job.env else None,
        )
        processes = 1 if job.program or workload.nvlink_pairs else assignment.local_ranks
        jobs = [job.model_copy(update={"local_rank": rank}) for rank in range(processes)]
        run_ranks = partial(self._run_ranks, module, supervision, keep=bool(is_kept))
        try:
            if training := workload.training:
                result = await train(training, jobs, deadline, run_ranks, scratch=self._scratch)
            else:
                result = await run_ranks(jobs, deadline)
        finally:
            supervision.close()
            if timer:
                timer.cancel()
        return supervision.with_path_fault(result)

    def keep_workers(self, until: float) -> None:
        self._forks.keep_until(until)

    async def release_workers(self) -> None:
        await self._forks.release()

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        self._forks.on_kept = listener

    async def close(self) -> None:
        await self._forks.close()

    def _site_check(self, name: str) -> "InstalledCheck":
        if name not in self._site_checks:
            raise SetupError(
                f"its agent has no site check {name} with runAs: category. Put the definition and "
                "the program in the checks folder of the agent's --catalog, and restart the agent."
            )
        return self._site_checks[name]

    def _job(self, assignment: Assignment, inventory: Inventory) -> RankJob:
        gpus = choose_gpus(assignment, inventory) if self._device == "gpu" else ()
        env = rank_environment(
            assignment, inventory, gpus, interface=self._interface, nccl_conf=self._nccl_conf
        )
        if gpus and assignment.workload.uses_nccl:
            env[_RAS_ADDRESS] = f"{ras.HOST}:{self._ras_ports[assignment.rail]}"
        program = None if assignment.spans_nodes else self._find_program(assignment.workload)
        return RankJob(
            assignment=assignment,
            device=self._device,
            gpus=gpus,
            is_share=bool(inventory.share_of),
            env=env,
            program=program,
        )

    def _perftest_job(self, assignment: Assignment, inventory: Inventory) -> RankJob:
        inventory = inventory.with_rdma_rails()
        rails = {n: inventory.rails[n] for n, nic in enumerate(inventory.rail_nics) if nic}
        if rail := rail_of(assignment, inventory):
            rails = {assignment.rail or 0: rail}
        return RankJob(
            assignment=assignment,
            device=self._device,
            gpus=inventory.gpus if self._device == "gpu" else (),
            env=site_settings(assignment, self._nccl_conf),
            program=self._find_program(assignment.workload),
            rails=rails,
            fabric=inventory.fabric,
        )

    def _storage_job(self, assignment: Assignment, inventory: Inventory) -> RankJob:
        """The inventory is the agent's own, so no path comes from the wire."""
        return RankJob(
            assignment=assignment,
            device=self._device,
            program=self._find_program(assignment.workload),
            storage=folders_in(inventory.storage),
            folder=self._scratch and self._scratch.absolute(),
        )

    def _start_dead_rail_timer(self, job: RankJob, deadline: TrialDeadline) -> asyncio.TimerHandle:
        """For a rail that is dead from the start, which the whole round would wait for."""
        rail, sweep = job.assignment.rail, job.assignment.workload.collective
        assert sweep is not None
        if job.assignment.local_ranks != 1:
            raise SetupError("a trial on one rail has one rank on each node.")
        patience = sweep.join_timeout + _START_SECONDS[self._device]
        silence = f"rail {rail} carried nothing within {format_duration(patience)}"
        loop = asyncio.get_running_loop()
        return loop.call_later(patience, deadline.cut, Ending.TIMEOUT, silence)

    async def _run_ranks(
        self,
        module: str,
        supervision: Supervision,
        jobs: Sequence[RankJob],
        deadline: TrialDeadline,
        *,
        keep: bool,
    ) -> NodeResult:
        limits, rail = stall_limits(jobs[0]), jobs[0].assignment.rail
        try:
            ended = await self._forks.run(
                module, jobs, deadline, supervision, limits=limits, keep=keep
            )
        except ServerGoneError:
            return _without_server(deadline)
        log_bytes = _RAIL_LOG_BYTES if keep else LOG_TAIL_BYTES
        cut_short = _why_cut_short(ended, deadline)
        result = summarise(ended.ranks, cut_short=cut_short, log_bytes=log_bytes)
        if keep and rail is not None:
            if not ended.reused:
                self._first_results[rail] = result
            result = _with_devices_of(self._first_results[rail], result)
        return supervision.with_stall(result, jobs, ended)

    def _find_program(self, workload: Workload) -> str | None:
        """Programs come from the agent's own PATH, never from the wire."""
        if workload.dcgm:
            if not (dcgmi := shutil.which("dcgmi")):
                raise SetupError("dcgmi is not on the agent's PATH. Install DCGM 3 or 4 there.")
            return dcgmi
        if workload.storage:
            if not (fio := shutil.which("fio")):
                raise SetupError("fio is not on the agent's PATH. Install it there.")
            return fio
        if workload.rdma:
            name = "ib_write_bw" if workload.rdma.test == "bandwidth" else "ib_write_lat"
            if not (program := shutil.which(name)):
                raise SetupError(f"{name} is not on the agent's PATH. Install perftest there.")
            return program
        if workload.collective and self._device == "gpu":
            return shutil.which(f"{workload.collective.collective}_perf")
        return None


def _with_devices_of(first: NodeResult, result: NodeResult) -> NodeResult:
    """NCCL lists its devices once in a process, and only that line tells RoCE from InfiniBand."""
    path = result.path and first.path and replace(result.path, nics=first.path.nics)
    update = {"transport": first.transport or result.transport, "path": path or result.path}
    return result.model_copy(update=update)


def _without_server(deadline: TrialDeadline) -> NodeResult:
    gone = Ending.INCONCLUSIVE, "the process that starts its workers ended"
    ending, why = deadline.why_it_ended if deadline.has_ended else gone
    return NodeResult(ending=ending, message=why)


def _why_cut_short(ended: GroupExit, deadline: TrialDeadline) -> tuple[Ending, str] | None:
    if ended.hung_for:
        return Ending.TIMEOUT, f"it made no progress for {format_duration(round(ended.hung_for))}"
    if not ended.expired:
        return None
    # A renewal can arrive just after the fork server has seen the lease expire.
    renewed_late = deadline.until - time.monotonic() > TOOL_GRACE_SECONDS
    return (Ending.LOST, "its lease expired") if renewed_late else deadline.why_it_ended
