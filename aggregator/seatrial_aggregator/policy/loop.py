"""Shows the fleet to `decide`, starts what it says, and keeps count of the attempts."""

import asyncio
import logging
import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.journal import Journal, JournalError
from seatrial_aggregator.policy.decide import PolicyRun, decide
from seatrial_aggregator.policy.file import PolicyFile
from seatrial_aggregator.policy.needs import (
    Attempt,
    Candidate,
    RefusedStart,
    need_of,
    was_worked_on,
)
from seatrial_aggregator.policy.runner import Runner, RunnerError
from seatrial_aggregator.policy.settings import Policy, Trigger
from seatrial_aggregator.runs.manager import Manager
from seatrial_catalog.results.findings import Status
from seatrial_common.background import throttled
from seatrial_common.errors import InputError, listed
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_SECONDS_AFTER_TROUBLE = 10
_TIME_TO_BORROW = timedelta(minutes=1)
_WAIT_AFTER_REFUSAL = timedelta(minutes=1)
"""For the nodes of a run that was refused, so that they do not block all those behind them."""
_NOT_PASSING = (Status.FAIL, Status.UNKNOWN)


class PolicyLoop:
    def __init__(
        self, file: PolicyFile, fleet: Fleet, manager: Manager, journal: Journal, runner: Runner
    ) -> None:
        self._file, self._fleet, self._manager = file, fleet, manager
        self._journal, self._runner = journal, runner
        self._attempts: dict[str, Attempt] = {}
        self._idle_since: dict[str, datetime] = {}
        self._waiting: dict[str, str] = {}
        self._refusals: dict[str, RefusedStart] = {}
        self._trouble = LastProblem()

    @property
    def is_blocked(self) -> bool:
        return bool(self._file.problem.text or self._trouble.text or self._refusals)

    @property
    def waiting(self) -> int:
        """How many nodes are due, and not started."""
        return len(self._waiting)

    def status_of(self, node: str) -> str | None:
        if (attempt := self._attempts.get(node)) and not attempt.ended_at:
            return f"running {attempt.run}"
        if problem := self._file.problem.text or self._trouble.text:
            return f"stopped: {problem}"
        return self._waiting.get(node)

    async def run_forever(self) -> None:
        stored = await self._journal.attempts()
        self._attempts = {node: Attempt.model_validate_json(text) for node, text in stored.items()}
        while True:
            rest = _SECONDS_AFTER_TROUBLE if self._trouble.text else _TICK_SECONDS
            async with throttled(rest, self._fleet.clock):
                try:
                    await self.turn()
                    self._trouble.clear()
                except (RunnerError, InputError, JournalError) as error:
                    if self._trouble.is_new(error):
                        log.warning("the policy cannot start a run: %s", error)

    async def turn(self) -> None:
        running = await self._close_ended_attempts()
        if not (policy := await asyncio.to_thread(self._file.current)):
            return
        now = self._fleet.clock.now()
        # Before the nodes are looked at, so that what has been borrowed shows as taken.
        is_borrowing = self._is_borrowing(now)
        nodes = await self._nodes(now)
        await self._reset_back_off(nodes, policy, now)
        if is_borrowing:
            return
        decision = await asyncio.to_thread(decide, policy, list(nodes.values()), running, now)
        self._waiting = decision.waiting
        self._refusals = {n: one for n, one in self._refusals.items() if n in decision.waiting}
        for launch in decision.launches:
            await self._start(launch, nodes)

    async def _close_ended_attempts(self) -> list[int]:
        """Returns the cost of each run that goes on."""
        self._attempts = {
            n: a for n, a in self._attempts.items() if n in self._fleet.registry.agents
        }
        open_ = {node: one for node, one in self._attempts.items() if not one.ended_at}
        costs = {one.run: one.cost for one in open_.values()}
        running = {run: cost for run, cost in costs.items() if await self._runner.is_running(run)}
        end = {"ended_at": self._fleet.clock.now()}
        await self._store(
            {n: one.model_copy(update=end) for n, one in open_.items() if one.run not in running}
        )
        return list(running.values())

    async def _reset_back_off(
        self, nodes: Mapping[str, Candidate], policy: Policy, now: datetime
    ) -> None:
        """A node that has passed starts again with no misses, whoever started the run."""
        reset = {}
        for name, attempt in self._attempts.items():
            if attempt.misses and attempt.ended_at and (node := nodes.get(name)):
                if any(result.status != "passed" for result in node.results):
                    continue
                need = need_of(node, policy, now)
                # A node that is still due for a sweep after one has not passed it.
                if not need or (need.trigger is Trigger.SWEEP and not attempt.is_sweep):
                    reset[name] = attempt.model_copy(update={"misses": 0, "misses_after_work": 0})
        await self._store(reset)

    def _is_borrowing(self, now: datetime) -> bool:
        """Whether a run has yet to take the peers that were counted on for it."""
        admitted = {
            run.submitted.title or run.name for run in self._manager.running() if run.admitted
        }
        return any(
            not one.ended_at and one.run not in admitted and now - one.began_at < _TIME_TO_BORROW
            for one in self._attempts.values()
        )

    async def _nodes(self, now: datetime) -> dict[str, Candidate]:
        fleet, listings = self._fleet, self._fleet.scheduler.listings
        findings = await fleet.findings(fleet.registry.agents)
        nodes, idle_since = {}, {}
        for name, agent in fleet.registry.agents.items():
            if listings is not None and name not in listings:
                continue
            labels, own = fleet.labels_of(name), findings.get(name)
            if not (obstacle := self._obstacle(name, is_probed=own is not None)):
                idle_since[name] = self._idle_since.get(name, now)
            hardware = agent.health.inventory.hardware if agent.health else ""
            nodes[name] = Candidate(
                name,
                Listing(labels, listings[name].taints if listings else ()),
                results=fleet.state.results_of(name),
                observed=fleet.observed(name),
                conditions=fleet.state.conditions_of(name),
                attempt=self._attempts.get(name),
                device=agent.about.device,
                kind=(agent.about.device, hardware, fleet.topology.zone(name, labels)),
                domains=fleet.topology.domains(name, labels),
                obstacle=obstacle,
                probes_pass=not any(
                    one.status in _NOT_PASSING for one in own or fleet.faults_of(name) or ()
                ),
                idle_since=idle_since.get(name, now),
                refusal=self._refusals.get(name),
            )
        self._idle_since = idle_since
        return nodes

    def _obstacle(self, name: str, *, is_probed: bool) -> str | None:
        if why := self._fleet.why_in_maintenance(name):
            return why
        if not is_probed:
            return "its agent has not reported"
        if why := self._fleet.why_busy(name):
            return f"it is busy: {why}"
        return None if self._fleet.reservations.is_free(name) else "another run is using it"

    async def _start(self, launch: PolicyRun, nodes: Mapping[str, Candidate]) -> None:
        now = self._fleet.clock.now()
        run = f"policy-{launch.trigger}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        before = {name: self._attempts.get(name) for name in launch.nodes}
        # First, so that no crash leaves a run outside the budget or a miss uncounted.
        await self._store(
            {
                name: Attempt(
                    run=run,
                    cost=launch.cost,
                    began_at=now,
                    is_sweep=launch.trigger is Trigger.SWEEP,
                    misses=(last.misses if last else 0) + 1,
                    misses_after_work=(last.misses_after_work if last else 0)
                    + was_worked_on(nodes[name]),
                )
                for name, last in before.items()
            }
        )
        try:
            await self._runner.start(run, launch.spec, trigger=launch.trigger)
        except (RunnerError, InputError, JournalError) as error:
            if not await self._runner.is_running(run):
                self._refusals |= dict.fromkeys(
                    launch.nodes, RefusedStart(str(error), now + _WAIT_AFTER_REFUSAL)
                )
                await self._store(before)
                raise
        log.info("the policy started %s on %s", run, listed(launch.nodes))

    async def _store(self, attempts: Mapping[str, Attempt | None]) -> None:
        if not attempts:
            return
        await self._journal.save_attempts(
            {node: one.model_dump_json() if one else None for node, one in attempts.items()}
        )
        for node, one in attempts.items():
            if one:
                self._attempts[node] = one
            else:
                self._attempts.pop(node, None)
