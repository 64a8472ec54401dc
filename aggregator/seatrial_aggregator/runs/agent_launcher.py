"""Runs a round's trials on the agents."""

import asyncio
import itertools
import random
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from seatrial_aggregator.agents.activity import ActiveTrial
from seatrial_aggregator.agents.remote_agent import AgentGoneError, RemoteAgent
from seatrial_aggregator.evidence.readings import Launched
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.records import Sidelined, Submitted
from seatrial_aggregator.runs.admission import cannot_be_reached
from seatrial_aggregator.runs.launcher import Order
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.protocol.wire import to_message
from seatrial_catalog.results.verdict import OpenCause
from seatrial_catalog.spec.workloads import Workload
from seatrial_proto.v1 import agent_pb2 as pb

_PREPARE_TIMEOUT = 300
_LAST_WORDS_SECONDS = 0.5
"""After one node gives up, the time that the others get to report errors of their own."""
_READ_AT_ONCE = 200
"""Trials. The event loop then gets a turn, so that heartbeats and scrapes do not wait."""
_TIME_DIGITS = 4
"""Of a second. Further ones would only lengthen the journal."""


def rendezvous_ports(ports: range) -> Iterator[int]:
    """Each trial takes the next, so a retry never meets the port that was in use."""
    return itertools.islice(itertools.cycle(ports), random.randrange(len(ports)), None)


class AgentLauncher:
    def __init__(self, fleet: Fleet, run: Submitted, ports: Iterator[int]) -> None:
        self._fleet = fleet
        self._registry = fleet.registry
        self._run = run
        self._ports = ports
        self._running: dict[_Group, None] = {}
        self._unread: deque[_Group] = deque()
        self._some_ended = asyncio.Event()
        self._with_workers: set[RemoteAgent] = set()
        """Those whose rails' processes may be waiting for another round."""

    def tenants_on(self, nodes: Iterable[str]) -> dict[str, str]:
        """Those that the scheduler knows of. Agents look for the rest as they prepare."""
        why_busy = self._fleet.scheduler.why_busy
        return {name: f"busy: {why}" for name in nodes if (why := why_busy(name))}

    async def reserve(self, nodes: Sequence[str]) -> dict[str, str]:
        # Such as one that was set aside for a fault, and whose GPU someone may want to reset.
        wanted = set(nodes) if self._with_workers else ()
        for agent in self._with_workers:
            if agent.name not in wanted:
                agent.dismiss_workers()
        return await self._fleet.scheduler.hold(self._run.name, nodes, self._run.deadline)

    async def prepare(
        self, workloads: dict[str, Workload], trials: Sequence[Trial]
    ) -> list[Sidelined]:
        """Return once every node has loaded its workload. An import would slow a trial."""
        outcome = Sidelined(reasons={}, setup_errors={}, cause=OpenCause.BUSY)
        gone = Sidelined(reasons={}, cause=OpenCause.AGENT_LOST)
        wire = _on_the_wire(workloads.values())

        async def prepare_one(name: str, workload: pb.Workload) -> None:
            # Twice, so that a stream that breaks just now costs a retry and not the node.
            for _ in range(2):
                await self._registry.await_return([name])
                try:
                    agent = self._registry.agents[name]
                    answer = await agent.prepare(workload, within=_PREPARE_TIMEOUT)
                except AgentGoneError as error:
                    gone.reasons[name] = str(error)
                    continue
                gone.reasons.pop(name, None)
                if answer.busy:
                    outcome.reasons[name] = f"busy: {answer.error}"
                elif answer.error:
                    outcome.setup_errors[name] = answer.error
                return

        asked = ((name, wire[id(one)]) for name, one in workloads.items())
        cold = [(n, one) for n, one in asked if not self._registry.agents[n].is_warm_for(one)]
        await asyncio.gather(*(prepare_one(name, one) for name, one in cold))
        # Only a mix of loopback and other addresses can keep a trial's nodes apart.
        for trial in trials if cannot_be_reached(self._fleet, tuple(workloads)) else ():
            outcome.setup_errors.update(cannot_be_reached(self._fleet, trial.nodes))
        return [outcome, gone]

    async def run_round(self, orders: Sequence[Order]) -> AsyncIterator[tuple[Order, Launched]]:
        # It takes a second turn only if there are fewer ports than a node has rails.
        while orders:
            began = time.monotonic()
            orders = self._dispatch(orders)
            while self._running or self._unread:
                await (asyncio.sleep(0) if self._unread else self._await_an_end())
                for _ in range(min(len(self._unread), _READ_AT_ONCE)):
                    group = self._unread.popleft()
                    yield group.order, group.launched(began)

    async def release_workers(self) -> None:
        """Return once no process is waiting on any rail, or its agent's lease has ended."""
        await asyncio.gather(*map(self._release, self._with_workers))
        self._with_workers.clear()

    async def stop_earlier_workers(self, names: Iterable[str]) -> None:
        """Those of a round that a restart interrupted. Return once they are gone."""
        if not (left := self._registry.seconds_of_earlier_leases):
            return
        agents = filter(None, map(self._registry.agents.get, names))
        with suppress(TimeoutError):
            async with asyncio.timeout(left):
                await asyncio.gather(*map(self._release, agents))

    async def drain(self) -> None:
        self._cancel()
        while self._running:
            await self._await_an_end()
        await self.release_workers()

    async def close(self) -> None:
        self._cancel()
        for agent in self._with_workers:
            agent.dismiss_workers()

    async def _release(self, agent: RemoteAgent) -> None:
        # Twice, as in `prepare`.
        for _ in range(2):
            await self._registry.await_return([agent.name])
            with suppress(AgentGoneError):
                await agent.release_workers()
                return

    def _cancel(self) -> None:
        for group in list(self._running):
            group.cancel()

    async def _await_an_end(self) -> None:
        await self._some_ended.wait()
        self._some_ended.clear()

    def _ended(self, group: "_Group") -> None:
        # An agent that stopped, or whose lease ended, took its waiting processes with it.
        for agent, active_trial in group.active_trials:
            if active_trial.result and active_trial.result.ending is Ending.LOST:
                self._with_workers.discard(agent)
        del self._running[group]
        self._unread.append(group)
        self._some_ended.set()

    def _dispatch(self, orders: Sequence[Order]) -> list[Order]:
        """One message to each agent. Returns the orders that found no free port."""
        agents, round_id = self._registry.agents, to_message(orders[0].round, pb.TrialId)
        wire = _on_the_wire(order.recipe.workload for order in orders)
        messages: dict[str, pb.StartTrials] = defaultdict(pb.StartTrials)
        listening: dict[str, set[int]] = defaultdict(set)
        sent, unsent = [], []
        for order in orders:
            nodes = order.trial.nodes
            if not (port := self._free_port(listening[nodes[0]])):
                unsent.append(order)
                continue
            assignment = pb.Assignment(
                id=round_id,
                workload=wire[id(order.recipe.workload)],
                timeout=order.recipe.timeout,
                local_ranks=order.ranks_per_node,
                world_size=order.ranks_per_node * len(nodes),
                rendezvous=pb.Rendezvous(address=agents[nodes[0]].about.address, port=port),
                rail=order.trial.rail,
                mnnvl=order.mnnvl,
                platform_env=order.platform_env,
            )
            assignment.id.index = order.index
            for place, name in enumerate(nodes):
                assignment.first_rank = place * order.ranks_per_node
                messages[name].assignments.append(assignment)
            sent.append(order)
        started = {name: iter(agents[name].start(message)) for name, message in messages.items()}
        self._with_workers.update(agents[name] for name in messages if agents[name].keeps_workers)
        for order in sent:
            active_trials = [(agents[name], next(started[name])) for name in order.trial.nodes]
            group = _Group(order, active_trials, self._ended)
            self._running[group] = None
            group.watch()
        return unsent

    def _free_port(self, taken: set[int]) -> int | None:
        """The next that is not among those that a node listens on already, which it joins."""
        for port in itertools.islice(self._ports, len(taken) + 1):
            if port not in taken:
                taken.add(port)
                return port
        return None


class _Group:
    """The nodes' parts in one trial. Once one node has given up, the rest would only hang."""

    __slots__ = ("_doomed", "_left", "_on_end", "active_trials", "order")

    def __init__(
        self,
        order: Order,
        active_trials: list[tuple[RemoteAgent, ActiveTrial]],
        on_end: Callable[["_Group"], None],
    ) -> None:
        self.order, self.active_trials = order, active_trials
        self._on_end = on_end
        self._left = len(active_trials)
        self._doomed = False

    def watch(self) -> None:
        for _, active_trial in self.active_trials:
            if active_trial.result is None:
                active_trial.on_end = self._on_result
            else:
                self._on_result(active_trial.result)

    def cancel(self) -> None:
        for agent, active_trial in self.active_trials:
            agent.cancel(active_trial)

    def launched(self, began: float) -> Launched:
        results, running, ended = {}, [], began
        for agent, active_trial in self.active_trials:
            assert active_trial.result
            results[agent.name], ended = active_trial.result, max(ended, active_trial.ended_at)
            if active_trial.running_at is not None:
                running.append(active_trial.running_at)
        start = round(max(running) - began, _TIME_DIGITS) if len(running) == len(results) else None
        return Launched(results, start, round(ended - began, _TIME_DIGITS))

    def _on_result(self, result: NodeResult) -> None:
        self._left -= 1
        if not self._left:
            self._on_end(self)
        elif not self._doomed and result.ending not in (Ending.COMPLETED, Ending.CORRUPT):
            self._doomed = True
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self.cancel)


def _on_the_wire(workloads: Iterable[Workload]) -> dict[int, pb.Workload]:
    """By identity, since thousands of nodes share a few."""
    distinct = {id(one): one for one in workloads}
    return {key: to_message(one, pb.Workload) for key, one in distinct.items()}
