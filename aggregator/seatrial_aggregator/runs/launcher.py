"""Runs a round's trials on the agents."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from seatrial_aggregator.fleet.agent import AgentGoneError, RemoteAgent
from seatrial_aggregator.fleet.registry import Registry
from seatrial_aggregator.fleet.seat import Seat
from seatrial_aggregator.judging.readings import Launched
from seatrial_aggregator.planner.model import Trial
from seatrial_aggregator.runs.origin import Origin
from seatrial_aggregator.runs.records import Sidelined, Submitted
from seatrial_catalog.entries import Recipe
from seatrial_catalog.platforms.model import Platform
from seatrial_catalog.resolve import Category
from seatrial_catalog.trials import Ending, TrialId
from seatrial_catalog.wire import to_message
from seatrial_catalog.workloads import Workload
from seatrial_proto.v1 import agent_pb2 as pb

_PREPARE_TIMEOUT = 300
_LAST_WORDS_SECONDS = 0.5
"""After one node gives up, the time that the others get to report errors of their own."""


@dataclass(frozen=True)
class Order:
    id: TrialId
    trial: Trial
    recipe: Recipe
    ranks_per_node: int
    mnnvl: bool | None
    category: Category = None  # type: ignore[assignment]

    def as_run(self, launched: Launched) -> Trial:
        """The trial on the nodes that it had, which a scheduler may have picked."""
        same = launched.results.keys() == set(self.trial.nodes)
        return self.trial if same else replace(self.trial, nodes=tuple(sorted(launched.results)))


class Jobs(Protocol):
    """A place where containers can be started. Only Kubernetes is one."""

    def check(self, category: Category, origin: Origin) -> None:
        """Raises InputError if the category's Jobs cannot be started for that resource."""

    def launcher(self, run: Submitted, announce: Callable[[str], None]) -> "Launcher": ...

    async def offers_compute_domains(self, origin: Origin) -> bool: ...

    def platform_of(self, nodes: Iterable[str]) -> Platform: ...


def rendezvous_ports(ports: range) -> Iterator[int]:
    """Each trial takes the next, so a retry never meets the port that was in use."""
    return itertools.islice(itertools.cycle(ports), random.randrange(len(ports)), None)


class Launcher:
    def __init__(self, registry: Registry, ports: Iterator[int]) -> None:
        self._registry = registry
        self._ports = ports
        self._seats: list[tuple[RemoteAgent, Seat]] = []

    async def prepare(self, workloads: dict[str, Workload]) -> Sidelined:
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
        return outcome

    async def run_round(self, orders: Sequence[Order]) -> list[Launched]:
        self._seats = []
        began = time.monotonic()
        groups = [self._dispatch(order) for order in orders]
        return await asyncio.gather(*(self._collect(group, began) for group in groups))

    def cancel(self) -> None:
        _cancel(self._seats)

    async def drain(self) -> None:
        """Cancel what is running, and return once every worker is known to be gone."""
        self.cancel()
        if self._seats:
            await asyncio.wait([seat.result for _, seat in self._seats])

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
