"""Runs a round's trials on the agents."""

import asyncio
import itertools
import random
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from seatrial_aggregator.fleet.agent import AgentGoneError, RemoteAgent
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.seat import Seat
from seatrial_aggregator.judging.readings import Launched
from seatrial_aggregator.planner.model import Trial
from seatrial_aggregator.runs.admission import cannot_be_reached
from seatrial_aggregator.runs.launcher import Order
from seatrial_aggregator.runs.records import Sidelined, Submitted
from seatrial_catalog.trials import Ending
from seatrial_catalog.wire import to_message
from seatrial_catalog.workloads import Workload
from seatrial_proto.v1 import agent_pb2 as pb

_PREPARE_TIMEOUT = 300
_LAST_WORDS_SECONDS = 0.5
"""After one node gives up, the time that the others get to report errors of their own."""


def rendezvous_ports(ports: range) -> Iterator[int]:
    """Each trial takes the next, so a retry never meets the port that was in use."""
    return itertools.islice(itertools.cycle(ports), random.randrange(len(ports)), None)


class AgentLauncher:
    def __init__(self, fleet: Fleet, run: Submitted, ports: Iterator[int]) -> None:
        self._fleet = fleet
        self._registry = fleet.registry
        self._run = run
        self._ports = ports
        self._seats: list[tuple[RemoteAgent, Seat]] = []

    def tenants_on(self, nodes: Iterable[str]) -> dict[str, str]:
        """Those that the scheduler knows of. Agents look for the rest as they prepare."""
        tenants = {name: self._fleet.scheduler.tenant_on(name) for name in nodes}
        return {name: f"busy: {tenant}" for name, tenant in tenants.items() if tenant}

    async def reserve(self, nodes: Sequence[str]) -> dict[str, str]:
        return await self._fleet.scheduler.hold(self._run.name, nodes, self._run.deadline)

    async def prepare(self, workloads: dict[str, Workload], trials: Sequence[Trial]) -> Sidelined:
        """Return once every node has loaded its workload. An import would slow a trial."""
        outcome = Sidelined(reasons={}, setup_errors={})
        messages = {id(one): one for one in workloads.values()}
        wire = {key: to_message(one, pb.Workload) for key, one in messages.items()}

        async def prepare_one(name: str, workload: pb.Workload) -> None:
            # Twice, so that a stream that breaks just now costs a retry and not the node.
            for _ in range(2):
                await self._registry.await_return([name])
                try:
                    agent = self._registry.agents[name]
                    answer = await agent.prepare(workload, within=_PREPARE_TIMEOUT)
                except AgentGoneError as error:
                    outcome.reasons[name] = str(error)
                    continue
                outcome.reasons.pop(name, None)
                if answer.busy:
                    outcome.reasons[name] = f"busy: {answer.error}"
                elif answer.error:
                    outcome.setup_errors[name] = answer.error
                return

        await asyncio.gather(*(prepare_one(n, wire[id(one)]) for n, one in workloads.items()))
        for trial in trials:
            outcome.setup_errors.update(cannot_be_reached(self._fleet, trial.nodes))
        return outcome

    async def run_round(self, orders: Sequence[Order]) -> list[Launched]:
        self._seats = []
        began = time.monotonic()
        groups = [self._dispatch(order) for order in orders]
        return await asyncio.gather(*(self._collect(group, began) for group in groups))

    async def drain(self) -> None:
        _cancel(self._seats)
        if self._seats:
            await asyncio.wait([seat.result for _, seat in self._seats])

    async def close(self) -> None:
        _cancel(self._seats)
        await self._fleet.scheduler.release(self._run.name)

    def _dispatch(self, order: Order) -> list[tuple[RemoteAgent, Seat]]:
        agents = [self._registry.agents[name] for name in order.trial.nodes]
        assignment = pb.Assignment(
            id=to_message(order.id, pb.TrialId),
            workload=to_message(order.recipe.workload, pb.Workload),
            timeout=order.recipe.timeout,
            local_ranks=order.ranks_per_node,
            world_size=order.ranks_per_node * len(agents),
            rendezvous=pb.Rendezvous(address=agents[0].about.address, port=next(self._ports)),
            rail=order.trial.rail,
            mnnvl=order.mnnvl,
            platform_env=order.platform_env,
        )
        group = []
        for place, agent in enumerate(agents):
            assignment.first_rank = place * order.ranks_per_node
            group.append((agent, agent.start(assignment)))
        self._seats += group
        return group

    async def _collect(self, group: list[tuple[RemoteAgent, Seat]], began: float) -> Launched:
        loop = asyncio.get_running_loop()
        give_up: asyncio.TimerHandle | None = None
        try:
            # Shielded: drain still needs these results after the round is cancelled.
            for result in asyncio.as_completed([asyncio.shield(seat.result) for _, seat in group]):
                if (await result).ending not in (Ending.COMPLETED, Ending.CORRUPT) and not give_up:
                    give_up = loop.call_later(_LAST_WORDS_SECONDS, _cancel, group)
        finally:
            if give_up:
                give_up.cancel()
        running = [seat.running_at for _, seat in group if seat.running_at is not None]
        return Launched(
            results={agent.name: seat.result.result() for agent, seat in group},
            start_seconds=max(running) - began if len(running) == len(group) else None,
            seconds=time.monotonic() - began,
        )


def _cancel(seats: Collection[tuple[RemoteAgent, Seat]]) -> None:
    for agent, seat in seats:
        agent.cancel(seat)
