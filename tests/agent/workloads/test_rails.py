"""Two real agents with three rails each, all on loopback, under a real aggregator."""

import asyncio
import time
from contextlib import AsyncExitStack, closing

import grpc
import psutil
import pytest
import pytest_asyncio

from seatrial_agent.agent import Agent, Identity
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_agent.workers.executor import ProcessExecutor
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.service import Settings, serving
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.endpoint import Endpoint
from tests.aggregator.puppets import Stage
from tests.support.scripted_rounds import ScriptedRounds

pytestmark = pytest.mark.asyncio(loop_scope="module")

RAILS = 3
EVERY_RAIL = [Trial(("a", "b") if rail % 2 else ("b", "a"), rail) for rail in range(RAILS)]


class Site:
    def __init__(self, stage, executors):
        self.stage, self.executors = stage, executors

    def workers(self, node=None):
        executors = [self.executors[node]] if node else self.executors.values()
        servers = [psutil.Process(one._forks._server._process.pid) for one in executors]
        return {worker for server in servers for worker in server.children()}

    async def until_no_workers(self, node=None):
        async with asyncio.timeout(60):
            while self.workers(node):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    settings = Settings(listen=Endpoint("127.0.0.1", 0), state=tmp_path_factory.mktemp("state"))
    async with AsyncExitStack() as stack:
        address = await stack.enter_async_context(serving(settings))
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(str(address)))
        tasks, stop = await stack.enter_async_context(asyncio.TaskGroup()), asyncio.Event()
        stack.callback(stop.set)
        executors, agents = {}, []
        for name in "ab":
            executors[name] = ProcessExecutor(device="cpu", interface=None, idle_seconds=600)
            probes = ProbeSettings(device="cpu", rail_interfaces=("lo",) * RAILS)
            agent = Agent(
                Identity(node=name, device="cpu"),
                ConnectionConfig(endpoint=address),
                probes=open_monitor(probes),
                executor=executors[name],
            )
            agents.append(agent)
            tasks.create_task(agent.run(stop))
        while not all(agent.is_connected and agent.health for agent in agents):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        yield Site(Stage(channel), executors)


@pytest_asyncio.fixture(loop_scope="module")
async def rounds(site, monkeypatch):
    with closing(ScriptedRounds(monkeypatch)) as script:
        await site.stage.start(testScale="diagnose")
        yield script
        await script.end()
        await site.stage.report()
    assert not site.workers(), "a process outlived its category"


def outcomes(records):
    return [record.outcome for record in records]


async def test_each_rail_is_measured_by_a_process_that_serves_every_round(site, rounds):
    for record in await rounds.run(*EVERY_RAIL):
        assert (record.outcome, record.transport) == (Outcome.COMPLETED, "gloo"), record.message
        measured, (timing,) = record.rail_record, record.timings
        assert (timing.size_bytes, len(measured.samples), len(measured.sent)) == (2 << 20, 5, 2)
        assert min(*measured.sent, measured.latency_seconds, record.reading(BUS_BANDWIDTH)) > 0
    first = site.workers()
    assert len(first) == 2 * RAILS
    swapped = [Trial(trial.nodes[::-1], trial.rail) for trial in EVERY_RAIL]
    held = []
    for trials in (swapped, EVERY_RAIL, swapped, EVERY_RAIL):
        assert outcomes(await rounds.run(*trials)) == [Outcome.COMPLETED] * RAILS
        held.append(sum(one.num_fds() + one.num_threads() for one in first))
    assert site.workers() == first
    assert held[-1] <= held[1], "each trial leaves a socket or a thread behind"


async def test_a_dead_rail_stops_no_other_and_only_its_processes_are_replaced(site, rounds):
    await rounds.run(EVERY_RAIL[1])
    doomed = site.workers()
    (frozen,) = site.workers("b")
    frozen.suspend()
    records = await rounds.run(*EVERY_RAIL)
    assert outcomes(records) == [Outcome.COMPLETED, Outcome.TIMEOUT, Outcome.COMPLETED]
    assert max(records[0].seconds, records[2].seconds) < records[1].seconds
    survivors = site.workers()
    assert (len(survivors), survivors & doomed) == (4, set())
    assert outcomes(await rounds.run(*EVERY_RAIL)) == [Outcome.COMPLETED] * RAILS
    assert survivors < site.workers()


async def test_a_process_that_died_between_rounds_costs_no_trial(site, rounds):
    await rounds.run(EVERY_RAIL[0])
    site.workers("a").pop().kill()
    await site.until_no_workers("a")
    assert outcomes(await rounds.run(EVERY_RAIL[0])) == [Outcome.COMPLETED]


async def test_a_trial_on_all_rails_has_the_node_to_itself(site, rounds):
    await rounds.run(*EVERY_RAIL)
    (record,) = await rounds.run(Trial(("a", "b")))
    assert (record.outcome, record.rail_record) == (Outcome.COMPLETED, None)
    assert not site.workers()


async def test_waiting_processes_end_with_their_lease(site, rounds):
    await rounds.run(*EVERY_RAIL)
    async with asyncio.timeout(60):
        while site.workers("a"):
            site.executors["a"].keep_workers(time.monotonic() + 0.05)
            await asyncio.sleep(0.1)
    assert len(site.workers("b")) == RAILS
