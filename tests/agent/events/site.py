"""A real aggregator and real agents on simulated hardware, publishing to the stand-in.

Unlike the simulator's own, these agents keep their probes' state on disk and can be killed.
"""

import asyncio
import shutil
from contextlib import AsyncExitStack, suppress

from seatrial_agent.agent import Agent, Identity
from seatrial_agent.events.settings import Destination, EventSettings
from seatrial_agent.events.store import ledger_path, read_ledger
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.service import Settings, serving
from seatrial_common.endpoint import Endpoint
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.executor import RoundRunner, SimulatedExecutor
from seatrial_simulator.faults import PlantedFault
from seatrial_simulator.operator import operating
from tests.agent.events.machine import Machine
from tests.support.clock import FAST, ControlledClock
from tests.support.simulated import fleet, spec


class Site:
    def __init__(self, folder, receiver):
        self.folder, self.receiver, self.until = folder, receiver, receiver.until
        self.agents, self._tasks, self._aggregator, self._rounds = {}, {}, None, None
        self.address = Endpoint("127.0.0.1", 0)
        self.clock = ControlledClock(speed=FAST)

    async def open(self, count, *, share=0.2, settle=0, **events):
        self.cluster, self.settle = Cluster(fleet(count)), settle
        self.machines = {n: Machine(node, self.clock) for n, node in self.cluster.nodes.items()}
        self.names, self._runner = list(self.cluster.nodes), RoundRunner(self.cluster)
        self._rounds = asyncio.create_task(self._runner.run_rounds())
        self.share, self.events = share, events
        await self.start_aggregator()
        for name in self.names:
            self.start(name)
        await self.connected()
        return self.names

    async def close(self):
        for name in list(self._tasks):
            await self.kill(name)
        await self.stop_aggregator()
        if self._rounds:
            self._rounds.cancel()

    async def start_aggregator(self, **settings):
        ready, stop = asyncio.Event(), asyncio.Event()
        state = self.folder / "aggregator"

        async def serve():
            given = Settings(
                listen=self.address,
                state=state,
                hold_share=self.share,
                lease_seconds=300 * FAST,
                clock=self.clock,
                **settings,
            )
            async with AsyncExitStack() as stack:
                stack.callback(ready.set)
                self.address = await stack.enter_async_context(serving(given))
                self.operator = await stack.enter_async_context(
                    operating(ConnectionConfig(self.address))
                )
                ready.set()
                await stop.wait()

        self._aggregator = stop, asyncio.create_task(serve())
        await ready.wait()

    async def stop_aggregator(self, *, losing_its_state=False):
        if self._aggregator:
            (stop, task), self._aggregator = self._aggregator, None
            stop.set()
            await task
        if losing_its_state:
            shutil.rmtree(self.folder / "aggregator")

    async def connected(self):
        await self.until(lambda: all(a.is_connected and a.health for a in self.agents.values()))
        await self.operator.wait_for(self.agents)

    def start(self, name, *, readers=None, **events):
        node, state = self.cluster.nodes[name], self.folder / name
        machine = self.machines[name]
        defaults = {"destination": Destination(address=self.receiver.path), "simulated": True}
        probes = ProbeSettings(device="simulated", state_dir=state, settle_seconds=self.settle)
        self.agents[name] = agent = Agent(
            Identity(node=name, device="simulated", labels=node.site.labels, address="127.0.0.1"),
            ConnectionConfig(self.address),
            probes=Monitor(probes, readers or machine.readers(), machine),
            executor=SimulatedExecutor(node, self._runner, trial_seconds=0),
            events=EventSettings(state_dir=state, **defaults | self.events | events),
            clock=self.clock,
        )
        self._tasks[name] = asyncio.create_task(agent.run(asyncio.Event()))

    async def kill(self, name):
        """At whatever it awaits, with no chance to finish it."""
        del self.agents[name]
        task = self._tasks.pop(name)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def restart(self, name, **options):
        await self.kill(name)
        self.start(name, **options)

    async def reboot(self, name, training=()):
        if name in self.agents:
            await self.kill(name)
        self.machines[name].reboot(training)
        self.start(name)

    async def plant(self, text):
        fault = self.cluster.plant(PlantedFault.parse(text))
        await self.sweep(fault.node)
        return fault

    async def repair(self, fault):
        self.cluster.repair(fault)
        await self.sweep(fault.node)

    async def certify(self, *categories, **options):
        return await self.operator.certify(spec(*categories, **options))

    def states(self, name):
        """By code, as stored."""
        ledger = read_ledger(ledger_path(self.folder / name))
        return {entry.code: entry.state for entry in ledger.entries} if ledger else {}

    async def settled(self, *names):
        """Once the aggregator has answered all that these agents have said, and that is sent."""
        for name in names or list(self.agents):
            reporter = self.agents[name].reporter
            await self.until(lambda r=reporter: r.is_answered and r.is_delivered)

    async def sweep(self, *names):
        for agent in filter(None, map(self.agents.get, names)):
            await agent.probes.sweep()
            await asyncio.sleep(0)

    async def reset(self, name, gpu):
        self.machines[name].resetting = gpu
        await self.sweep(name)
        self.clock.advance(3)
        await self.sweep(name)
        self.machines[name].resetting = None
        await self.sweep(name)

    async def overheat(self, name, gpu):
        """For as long as a tenant's job lasts."""
        self.machines[name].hot = gpu
        await self.sweep(name)
        await self.until(lambda: self.states(name).get("GpuThermalSlowdown") in ("held", "open"))
        self.machines[name].hot = None
        await self.sweep(name)

    async def in_time(self, holds, *, step=60, most=3600):
        """Move the clock on until it holds."""
        for _ in range(most // step):
            if holds():
                return
            self.clock.advance(step)
            await asyncio.sleep(0.02)
        await self.until(holds, 20)
