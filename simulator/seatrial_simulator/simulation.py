"""Real agents on simulated hardware, against any aggregator."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from seatrial_agent.agent import Agent, Identity
from seatrial_agent.events.settings import EventSettings
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.executor import RoundRunner, SimulatedExecutor
from seatrial_simulator.faults import FaultKind, PlantedFault
from seatrial_simulator.node import SIMULATED_PROBES
from seatrial_simulator.scenario import Scenario

Events = Callable[[str], EventSettings]
"""For a node, by its name. Without it, simulated agents keep no ledger of faults."""

_POLL_SECONDS = 0.01


class Simulation:
    def __init__(
        self,
        cluster: Cluster,
        connection_of: Callable[[str], ConnectionConfig],
        *,
        events: Events | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """The probes do not follow `clock`: planting or repairing a fault sweeps them."""
        self.cluster = cluster
        self._connection_of = connection_of
        self._events = events
        self._clock = clock
        self._runner = RoundRunner(cluster)
        self._monitors = {
            name: Monitor(SIMULATED_PROBES, node.readers()) for name, node in cluster.nodes.items()
        }
        self._agents: dict[str, tuple[Agent, asyncio.Event, asyncio.Task[None]]] = {}
        self._outages: set[asyncio.Task[None]] = set()
        self._switching = asyncio.Lock()
        cluster.on_outage = self._begin_outage

    async def plant(self, fault: PlantedFault | str) -> PlantedFault:
        """Text is read as `--fault` reads it. Returns the fault with its place, for `repair`."""
        placed = self.cluster.plant(PlantedFault.parse(fault) if isinstance(fault, str) else fault)
        if placed.stops_agent_at_once and self.cluster.has_appeared(placed):
            await self._take_down(placed)
        await self._sweep(placed)
        return placed

    async def repair(self, fault: PlantedFault) -> None:
        """An Xid stays latched in its agent until a reboot, or an operator's clear."""
        self.cluster.repair(fault)
        if fault.kind is FaultKind.OFFLINE_AGENT:
            async with self._switching:
                self._start_unless_offline(fault.node)
        await self._sweep(fault)

    async def settled(self, faults: Iterable[PlantedFault]) -> None:
        """Until the agents that these faults stop have gone, and those that return are back."""
        while self._outages:
            await asyncio.wait(self._outages)
        for fault in faults:
            await self._until_connected(fault.node)

    def start_agent(self, name: str) -> None:
        node, stop = self.cluster.nodes[name], asyncio.Event()
        seconds = self.cluster.scenario.trial_duration or 0
        agent = Agent(
            Identity(node=name, device="simulated", labels=node.site.labels, address="127.0.0.1"),
            self._connection_of(name),
            probes=self._monitors[name],
            executor=SimulatedExecutor(node, self._runner, trial_seconds=seconds),
            events=self._events(name) if self._events else None,
            clock=self._clock,
        )
        self._agents[name] = agent, stop, asyncio.create_task(agent.run(stop))

    async def stop_agent(self, name: str) -> None:
        _, stop, running = self._agents.pop(name)
        stop.set()
        await running

    async def reboot(self, name: str) -> None:
        """Its probes forget what they had latched. A fault that was not repaired is still there."""
        if name in self._agents:
            await self.stop_agent(name)
        node = self.cluster.nodes[name]
        node.reboot()
        self._monitors[name] = Monitor(SIMULATED_PROBES, node.readers())
        self._start_unless_offline(name)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        rounds = asyncio.create_task(self._runner.run_rounds())
        try:
            for name in self.cluster.nodes:
                self.start_agent(name)
            for fault in filter(self.cluster.has_appeared, self.cluster.faults):
                if fault.stops_agent_at_once:
                    self._begin_outage(fault)
            yield
        finally:
            try:
                for outage in self._outages:
                    outage.cancel()
                await asyncio.gather(*self._outages, return_exceptions=True)
                await asyncio.gather(*map(self.stop_agent, list(self._agents)))
            finally:
                rounds.cancel()

    def _begin_outage(self, fault: PlantedFault) -> None:
        async def after_its_trial() -> None:
            # The aggregator must know the node first, or no run would have it as a target.
            await self._until_connected(fault.node)
            await self._until(fault.node, lambda agent: not agent.in_trial)
            await self._take_down(fault)

        self.cluster.nodes[fault.node].is_going_down = True
        task = asyncio.create_task(self._take_down(fault) if fault.mid_trial else after_its_trial())
        self._outages.add(task)
        task.add_done_callback(self._outages.discard)

    async def _take_down(self, fault: PlantedFault) -> None:
        node = self.cluster.nodes[fault.node]
        async with self._switching:
            if fault.mid_trial and (running := self._agents.pop(fault.node, None)):
                # A machine that resets does not close its stream in order.
                running[2].cancel()
                await asyncio.wait([running[2]])
            elif fault.node in self._agents:
                await self.stop_agent(fault.node)
            node.is_going_down = False
            # It may have been repaired while it waited.
            if fault.kind is FaultKind.REBOOT and fault in node.faults:
                self.cluster.note_reboot(fault)
                await self.reboot(fault.node)
            elif fault.kind is FaultKind.AGENT_DROPOUT and fault in node.faults:
                self.cluster.note_reboot(fault)
            self._start_unless_offline(fault.node)

    def _start_unless_offline(self, name: str) -> None:
        if name not in self._agents and not self.is_offline(name):
            self.start_agent(name)

    def is_offline(self, name: str) -> bool:
        return bool(self.cluster.nodes[name].having(FaultKind.OFFLINE_AGENT))

    async def _until_connected(self, name: str) -> None:
        await self._until(name, lambda agent: agent.is_connected and agent.health)

    async def _until(self, name: str, condition: Callable[[Agent], object]) -> None:
        """It also ends if the node has no agent. It polls, as an agent has no event for this."""
        while name in self._agents and not condition(self._agents[name][0]):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _sweep(self, fault: PlantedFault) -> None:
        """Bring the node's next periodic sweep forward, so that nobody waits a minute for it."""
        if fault.node:
            await self._monitors[fault.node].sweep()


@asynccontextmanager
async def simulating(
    scenario: Scenario,
    connection_of: Callable[[str], ConnectionConfig],
    *,
    events: Events | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> AsyncIterator[Simulation]:
    """Run an agent for each node. `connection_of` says how each, by name, connects."""
    simulation = Simulation(Cluster(scenario), connection_of, events=events, clock=clock)
    async with simulation.running():
        yield simulation
