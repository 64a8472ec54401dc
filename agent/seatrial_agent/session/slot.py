"""The trials that a node runs at one time: one on all its rails, or one on each of several."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import Executor, SetupError
from seatrial_agent.probes.source import HealthSource
from seatrial_catalog.protocol.trials import Assignment, Ending, NodeResult
from seatrial_catalog.protocol.wire import from_message, to_message
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_proto.v1 import agent_pb2 as pb

log = logging.getLogger(__name__)

_HOLD_SECONDS = 1.0
"""How long a good result waits for those of the other rails, to share a message with them.

The round waits for them all anyway, and the aggregator pays for each message.
"""


@dataclass
class _Running:
    id: pb.TrialId
    assignment: Assignment
    deadline: TrialDeadline
    joined_at: float | None = None


@dataclass(frozen=True)
class _Ended:
    id: pb.TrialId
    result: pb.NodeResult
    at: float
    joined_at: float | None

    def as_message(self) -> pb.TrialEnded:
        now = time.monotonic()
        running = None if self.joined_at is None else now - self.joined_at
        return pb.TrialEnded(
            id=self.id, result=self.result, running_seconds=running, held_seconds=now - self.at
        )


class TrialSlots:
    """A trial outlives a broken stream, but not its lease."""

    def __init__(
        self, executor: Executor, probes: HealthSource, send: Callable[[pb.ConnectRequest], None]
    ) -> None:
        self._executor = executor
        self._probes = probes
        self._send = send
        self._running: dict[int | None, _Running] = {}
        """By rail. None is all of them."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: list[_Ended] = []
        self._held: list[_Ended] = []
        self._hold: asyncio.TimerHandle | None = None
        self.keeps_workers = False
        executor.watch_kept(self._note_kept)

    @property
    def running(self) -> list[pb.TrialId]:
        return [trial.id for trial in self._running.values()]

    @property
    def last_ended(self) -> list[pb.TrialEnded]:
        """The results of the latest round."""
        return [ended.as_message() for ended in self._ended]

    def start(self, order: pb.StartTrials, inventory: Inventory) -> None:
        known = self.running + [ended.id for ended in self._ended]
        if not (new := [one for one in order.assignments if one.id not in known]):
            return
        if not self._running:
            self._ended = []
        if not (trials := [trial for one in new if (trial := self._admit(one, order.lease_until))]):
            return
        self._executor.keep_workers(order.lease_until)
        # One look for all the rails, and before any starts, so that none is taken for a tenant.
        look = asyncio.create_task(self._probes.sweep()) if order.look_first else None
        for trial in trials:
            task = asyncio.create_task(self._run(trial, inventory, look))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def renew(self, renewal: pb.RenewLease) -> None:
        for trial in self._running.values():
            if trial.id in renewal.ids:
                trial.deadline.renew(renewal.lease_until)
        if renewal.keep_workers:
            self._executor.keep_workers(renewal.lease_until)

    def cancel(self, cancelled: pb.TrialId) -> None:
        for trial in self._running.values():
            if trial.id == cancelled:
                trial.deadline.cut(Ending.CANCELLED, "cancelled by the aggregator")

    async def wait_until_empty(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self) -> None:
        for trial in self._running.values():
            trial.deadline.cut(Ending.LOST, "its agent shut down")
        await self.wait_until_empty()

    def _admit(self, message: pb.Assignment, lease_until: float) -> _Running | None:
        """Gives the trial its slot, or else tells the aggregator why not."""
        try:
            assignment = from_message(message, Assignment)
        except ValidationError as error:
            first = error.errors()[0]
            refusal = f"the agent refused {'.'.join(map(str, first['loc']))}: {first['msg']}"
            self._report(message.id, NodeResult(ending=Ending.SETUP_ERROR, message=refusal))
            return None
        rail = assignment.rail
        if any(None in (rail, taken) or rail == taken for taken in self._running):
            busy = NodeResult(ending=Ending.INCONCLUSIVE, message="it is in another trial")
            self._report(message.id, busy)
            return None
        deadline = TrialDeadline(timeout=assignment.timeout, lease_until=lease_until)
        self._running[rail] = _Running(message.id, assignment, deadline)
        return self._running[rail]

    async def _run(
        self, trial: _Running, inventory: Inventory, look: asyncio.Task[NodeHealth] | None
    ) -> None:
        try:
            if look and (tenant := (await look).busy):
                result = NodeResult(ending=Ending.BUSY, message=tenant)
            else:
                result = await self._under_watch(trial, inventory)
        except SetupError as error:
            result = NodeResult(ending=Ending.SETUP_ERROR, message=str(error))
        except Exception as error:
            # The aggregator waits for an answer, and a fault of ours is not the node's.
            log.exception("The agent had an internal error while it ran a trial.")
            result = NodeResult(ending=Ending.INCONCLUSIVE, message=f"agent error: {error!r}")
        del self._running[trial.assignment.rail]
        self._report(trial.id, result, joined_at=trial.joined_at)

    async def _under_watch(self, trial: _Running, inventory: Inventory) -> NodeResult:
        def on_running() -> None:
            trial.joined_at = time.monotonic()

        assignment = trial.assignment
        async with self._probes.under_load(assignment.rail) as watch:
            result = await self._executor.run(assignment, inventory, trial.deadline, on_running)
        return result.model_copy(
            update={
                "findings": result.findings + watch.report.findings,
                "traffic_bytes": watch.report.traffic_bytes,
                "counter_rises": watch.report.counter_rises,
                "power_share": watch.report.power_share,
            }
        )

    def _note_kept(self, rails: frozenset[int]) -> None:
        self.keeps_workers = bool(rails)
        self._probes.note_kept_workers(rails)

    def _report(
        self, trial: pb.TrialId, result: NodeResult, joined_at: float | None = None
    ) -> None:
        log.debug("round %d of %s: %s %s", trial.round, trial.run, result.ending, result.message)
        ended = _Ended(trial, to_message(result, pb.NodeResult), time.monotonic(), joined_at)
        self._ended.append(ended)
        self._held.append(ended)
        # Any other ending is sent at once, since the trial's other nodes are waiting for this one.
        if not self._running or result.ending is not Ending.COMPLETED:
            self._send_held()
        elif not self._hold:
            self._hold = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._send_held)

    def _send_held(self) -> None:
        if self._hold:
            self._hold.cancel()
        trials = [ended.as_message() for ended in self._held]
        self._held, self._hold = [], None
        self._send(pb.ConnectRequest(trials_ended=pb.TrialsEnded(trials=trials)))
