"""Runs an agent's trials on the simulated cluster.

Like a real worker, each node knows only its own assignment, and the nodes of a trial find each
other by its id. Trials take no real time, so time cannot say which of them overlap. The runner
instead waits until every node that has loaded a workload has its trials, and runs them together.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_catalog.protocol.trials import Assignment, NodeResult, TrialId
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.workloads import Workload
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.fabric import SimulatedTrial, gpus_used
from seatrial_simulator.faults import FaultKind
from seatrial_simulator.node import SimulatedNode
from seatrial_simulator.trial_details import failed_if_on_wrong_path

_TICK_SECONDS = 0.005
_TICKS_TO_GIVE_UP = 200
"""How long to wait for a node that loaded a workload and got no trial.

It is counted in ticks, which take longer on a busy machine.
"""


@dataclass(frozen=True)
class _Part:
    node: SimulatedNode
    assignment: Assignment
    on_running: Callable[[], None]
    result: asyncio.Future[NodeResult]


class RoundRunner:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._expected: set[SimulatedNode] = set()
        self._parts: dict[TrialId, list[_Part]] = {}
        self._arrived = asyncio.Event()
        self._quiet_ticks = 0

    def expect(self, node: SimulatedNode) -> None:
        self._expected.add(node)
        self._quiet_ticks = 0

    def stop_expecting(self, node: SimulatedNode) -> None:
        self._expected.discard(node)
        self._quiet_ticks = 0

    def join(
        self, node: SimulatedNode, assignment: Assignment, on_running: Callable[[], None]
    ) -> asyncio.Future[NodeResult]:
        """Cancel the result to leave."""
        part = _Part(node, assignment, on_running, asyncio.get_running_loop().create_future())
        self._parts.setdefault(assignment.id, []).append(part)
        self.stop_expecting(node)
        self._arrived.set()
        return part.result

    async def run_rounds(self) -> None:
        while True:
            await self._arrived.wait()
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._quiet_ticks += 1
                if not self._expected or self._quiet_ticks > _TICKS_TO_GIVE_UP:
                    break
            self._arrived.clear()
            self._expected.clear()
            if groups := self._take_whole_groups():
                try:
                    self._run(groups)
                except Exception as error:
                    # Each agent reports it, where it would otherwise wait out the trial's timeout.
                    for part in (part for parts in groups for part in parts):
                        part.result.set_exception(error)

    def _take_whole_groups(self) -> list[list[_Part]]:
        whole = []
        for trial, parts in list(self._parts.items()):
            parts[:] = [part for part in parts if not part.result.cancelled()]
            if not parts:
                del self._parts[trial]
            elif len(parts) * parts[0].assignment.local_ranks == parts[0].assignment.world_size:
                whole.append(sorted(self._parts.pop(trial), key=lambda p: p.assignment.first_rank))
        # A node's trials draw their random numbers in this order, whichever arrived first.
        return sorted(whole, key=lambda parts: parts[0].assignment.id.index)

    def _run(self, groups: list[list[_Part]]) -> None:
        trials = [
            SimulatedTrial(parts[0].assignment, tuple(p.node for p in parts)) for parts in groups
        ]
        rebooting = {node for trial in trials for node in trial.nodes if node.reboot_in_trial}
        for parts, results in zip(groups, self._cluster.run(trials), strict=True):
            for part, result in zip(parts, results, strict=True):
                part.on_running()
                if part.node not in rebooting:
                    part.result.set_result(result)


class SimulatedExecutor:
    ready_seconds = 0.0
    """So that each round begins with a Prepare, which tells the runner whom to wait for."""

    def __init__(self, node: SimulatedNode, runner: RoundRunner, *, trial_seconds: float) -> None:
        self._node, self._runner, self._trial_seconds = node, runner, trial_seconds

    async def prepare(self, workload: Workload) -> None:
        if workload.site:
            raise SetupError("a simulated node runs no site check.")
        if self._node.is_going_down:
            await asyncio.Future()
        if not self._node.having(FaultKind.TENANT):
            self._runner.expect(self._node)

    async def run(
        self,
        assignment: Assignment,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
    ) -> NodeResult:
        work = asyncio.create_task(self._work(assignment, on_running))
        expiry = asyncio.create_task(_until_ended(deadline))
        try:
            await asyncio.wait([work, expiry], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            expiry.cancel()
        if work.done():
            env = assignment.workload.env
            return failed_if_on_wrong_path(work.result(), inventory, rail=assignment.rail, env=env)
        ending, why = deadline.why_it_ended
        return NodeResult(ending=ending, message=why)

    def keep_workers(self, until: float) -> None:
        """A simulated trial has no process to keep."""

    async def release_workers(self) -> None:
        pass

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        pass

    async def close(self) -> None:
        self._runner.stop_expecting(self._node)

    async def _work(self, assignment: Assignment, on_running: Callable[[], None]) -> NodeResult:
        self._node.gpus.load(gpus_used(assignment))
        result = await self._runner.join(self._node, assignment, on_running)
        await asyncio.sleep(self._trial_seconds)
        return result


async def _until_ended(deadline: TrialDeadline) -> None:
    while not deadline.has_ended:
        await deadline.wait()
