"""Runs an agent's trials on the simulated cluster.

Like a real worker, each node knows only its own assignment, and the nodes of a trial find each
other by its id. Trials take no real time, so time cannot say which of them overlap. The stage
instead holds them until every node that has loaded a workload has arrived, and runs them together.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_catalog.protocol.trials import Assignment, NodeResult, TrialId
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.workloads import Workload
from seatrial_simulator.accounts import cut_if_on_wrong_path
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.fabric import SimulatedTrial, gpus_used
from seatrial_simulator.faults import FaultKind
from seatrial_simulator.node import SimulatedNode

_TICK_SECONDS = 0.005
_TICKS_TO_GIVE_UP = 200
"""On a node that loaded a workload and got no trial. In ticks, which stretch on a busy machine."""


@dataclass(frozen=True)
class _Share:
    node: SimulatedNode
    assignment: Assignment
    on_running: Callable[[], None]
    result: asyncio.Future[NodeResult]


class Stage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._expected: set[SimulatedNode] = set()
        self._shares: dict[TrialId, list[_Share]] = {}
        self._arrived = asyncio.Event()
        self._quiet_ticks = 0

    def expect(self, node: SimulatedNode) -> None:
        self._expected.add(node)
        self._quiet_ticks = 0

    def excuse(self, node: SimulatedNode) -> None:
        self._expected.discard(node)
        self._quiet_ticks = 0

    def join(
        self, node: SimulatedNode, assignment: Assignment, on_running: Callable[[], None]
    ) -> asyncio.Future[NodeResult]:
        """Cancel the result to leave."""
        share = _Share(node, assignment, on_running, asyncio.get_running_loop().create_future())
        self._shares.setdefault(assignment.id, []).append(share)
        self.excuse(node)
        self._arrived.set()
        return share.result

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
                    for share in (share for shares in groups for share in shares):
                        share.result.set_exception(error)

    def _take_whole_groups(self) -> list[list[_Share]]:
        whole = []
        for trial, shares in list(self._shares.items()):
            shares[:] = [share for share in shares if not share.result.cancelled()]
            if not shares:
                del self._shares[trial]
            elif len(shares) * shares[0].assignment.local_ranks == shares[0].assignment.world_size:
                whole.append(sorted(self._shares.pop(trial), key=lambda s: s.assignment.first_rank))
        # A node's trials draw their luck in this order, whichever arrived first.
        return sorted(whole, key=lambda shares: shares[0].assignment.id.index)

    def _run(self, groups: list[list[_Share]]) -> None:
        trials = [
            SimulatedTrial(shares[0].assignment, tuple(s.node for s in shares)) for shares in groups
        ]
        rebooting = {node for trial in trials for node in trial.nodes if node.reboot_in_trial}
        for shares, results in zip(groups, self._cluster.run(trials), strict=True):
            for share, result in zip(shares, results, strict=True):
                share.on_running()
                if share.node not in rebooting:
                    share.result.set_result(result)


class SimulatedExecutor:
    ready_seconds = 0.0
    """The stage counts on a Prepare before each round."""

    def __init__(self, node: SimulatedNode, stage: Stage, *, trial_seconds: float) -> None:
        self._node, self._stage, self._trial_seconds = node, stage, trial_seconds

    async def prepare(self, workload: Workload) -> None:
        if workload.site:
            raise SetupError("a simulated node runs no site check.")
        if self._node.is_going_down:
            await asyncio.Future()
        if not self._node.having(FaultKind.TENANT):
            self._stage.expect(self._node)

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
            return cut_if_on_wrong_path(work.result(), inventory, rail=assignment.rail, env=env)
        ending, why = deadline.why_it_ended
        return NodeResult(ending=ending, message=why)

    def keep_workers(self, until: float) -> None:
        """A simulated trial has no process to keep."""

    async def release_workers(self) -> None:
        pass

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        pass

    async def close(self) -> None:
        self._stage.excuse(self._node)

    async def _work(self, assignment: Assignment, on_running: Callable[[], None]) -> NodeResult:
        self._node.gpus.load(gpus_used(assignment))
        result = await self._stage.join(self._node, assignment, on_running)
        await asyncio.sleep(self._trial_seconds)
        return result


async def _until_ended(deadline: TrialDeadline) -> None:
    while not deadline.has_ended:
        await deadline.wait()
