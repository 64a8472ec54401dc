"""Real agents on simulated hardware. They share one event loop, and fail one by one."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import replace
from typing import Any

from seatrial_agent.agent import Agent, Identity
from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_catalog.protocol.trials import Assignment, Ending, NodeResult
from seatrial_catalog.results.health import Inventory
from seatrial_simulator.executor import RoundRunner, SimulatedExecutor
from seatrial_simulator.node import SIMULATED_PROBES, SimulatedNode

TRIAL_SECONDS = 0.4
"""Long enough for most strikes to find trials running."""

_OWNER: ContextVar["AgentProcess"] = ContextVar("owner")


class FreezingLoop(asyncio.SelectorEventLoop):
    """Does for one agent what SIGSTOP does for a process: none of its tasks takes a step."""

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        owner = context.get(_OWNER) if context else None
        if owner and owner.postponed is not None:
            owner.postponed.append(lambda: self.call_soon(callback, *args, context=context))
            return asyncio.Handle(callback, args, self, context)
        return super().call_soon(callback, *args, context=context)


class Workers(SimulatedExecutor):
    """As on a real node, a rail's worker waits for its next trial until its lease expires."""

    def __init__(self, node: SimulatedNode, runner: RoundRunner) -> None:
        super().__init__(node, runner, trial_seconds=TRIAL_SECONDS)
        self._deadlines: set[TrialDeadline] = set()
        self._waiting: frozenset[int] = frozenset()
        self._until = 0.0
        self._listener: Callable[[frozenset[int]], None] = lambda _: None

    @property
    def alive(self) -> int:
        in_trials = sum(not deadline.has_ended for deadline in self._deadlines)
        return in_trials + (len(self._waiting) if time.monotonic() < self._until else 0)

    async def run(
        self,
        assignment: Assignment,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
    ) -> NodeResult:
        rail = assignment.rail
        self._keep(frozenset() if rail is None else self._waiting - {rail})
        self._deadlines.add(deadline)
        try:
            result = await super().run(assignment, inventory, deadline, on_running)
        finally:
            self._deadlines.remove(deadline)
        if rail is not None and result.ending is Ending.COMPLETED:
            self._keep(self._waiting | {rail})
            self._expire()
        return result

    def keep_workers(self, until: float) -> None:
        self._until = max(self._until, until)
        asyncio.get_running_loop().call_later(until - time.monotonic() + 0.01, self._expire)

    async def release_workers(self) -> None:
        self._until = 0
        self._expire()

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        self._listener = listener

    async def close(self) -> None:
        await self.release_workers()
        await super().close()

    def _expire(self) -> None:
        if time.monotonic() >= self._until:
            self._keep(frozenset())

    def _keep(self, rails: frozenset[int]) -> None:
        if rails != self._waiting:
            self._waiting = rails
            self._listener(rails)


class AgentProcess:
    """One life of an agent, from its start until it is killed."""

    def __init__(
        self, name: str, node: SimulatedNode, runner: RoundRunner, connection: ConnectionConfig
    ) -> None:
        self.workers = Workers(node, runner)
        self.agent = Agent(
            Identity(node=name, device="simulated", labels=node.site.labels, address="127.0.0.1"),
            connection,
            probes=Monitor(SIMULATED_PROBES, node.readers()),
            executor=self.workers,
        )
        self.postponed: list[Callable[[], None]] | None = None
        """While it is frozen, the steps that its tasks would have taken."""
        context = copy_context()
        context.run(_OWNER.set, self)
        self._task = asyncio.create_task(self.agent.run(asyncio.Event()), context=context)

    @property
    def is_idle(self) -> bool:
        return not (self.agent.in_trial or self.workers.alive)

    def freeze(self) -> None:
        self.postponed = self.postponed or []

    def thaw(self) -> None:
        steps, self.postponed = self.postponed or [], None
        for step in steps:
            step()

    async def kill(self) -> None:
        """It says no goodbye. Raises the error of an agent that had crashed by itself."""
        self._task.cancel()
        self.thaw()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()


def another_machine(node: SimulatedNode) -> SimulatedNode:
    """A healthy one in the same rack, with its own serial numbers and boot id."""
    return SimulatedNode(replace(node.site, name=f"{node.site.name}-other"))
