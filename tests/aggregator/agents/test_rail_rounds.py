"""Rounds with a trial on each rail, against agents that the test plays over real gRPC."""

import asyncio
import json
import math
from contextlib import closing

import pytest

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.model import records
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.model.state import RunState
from seatrial_catalog.protocol.wire import health_message
from seatrial_catalog.results.health import CounterRise, Inventory, Rail
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from tests.aggregator.puppets import completed, staged
from tests.support.played import members, play
from tests.support.scripted_rounds import ScriptedRounds

RAILS = 3
EVERY_RAIL = [Trial(("n0", "n1"), rail) for rail in range(RAILS)]
INVENTORY = {"hardware": "cpu", "rails": [{"nic": f"r{rail}"} for rail in range(RAILS)]}


def timed(*, receive=0.5, samples=(1, 1, 4, 1, 0.5), **fields):
    times = {"sample_seconds": samples, "receive_seconds": receive, "latency_seconds": 2e-5}
    return completed(timings=[{"size_bytes": 10**9, "seconds": 1}], rail=times, **fields)


@pytest.fixture
async def rounds(monkeypatch):
    with closing(ScriptedRounds(monkeypatch)) as script:
        yield script


async def begin(stage):
    puppets = await stage.agents("n0", "n1")
    for puppet in puppets:
        puppet.health = json.dumps({"inventory": INVENTORY})
    await stage.start(testScale="diagnose")
    return puppets


async def dispatched(puppets):
    orders = await asyncio.gather(*(puppet.until("start_trials") for puppet in puppets))
    return [list(order.assignments) for order in orders]


async def run_well(rounds, puppets, trials=EVERY_RAIL, results=None):
    ran = asyncio.create_task(rounds.run(*trials))
    results = results or [timed(), timed()]
    for puppet, given, result in zip(puppets, await dispatched(puppets), results, strict=True):
        for assignment in given:
            await puppet.end(assignment.id, result)
    return await ran


async def test_a_failed_rail_is_cancelled_on_its_partner_and_the_others_go_on(stage, rounds):
    first, second = puppets = await begin(stage)
    ran = asyncio.create_task(rounds.run(*EVERY_RAIL))
    given, _ = await dispatched(puppets)
    assert [one.rail for one in given] == [0, 1, 2]
    assert len({one.rendezvous.port for one in given}) == RAILS
    await first.end(given[1].id, {"ending": "failed"})
    assert (await second.until("cancel_trial")).id == given[1].id
    await second.send(heartbeat={"clock": 5, "running": [one.id for one in given]})
    renewal = await second.until("renew_lease")
    assert (list(renewal.ids), renewal.keep_workers) == ([given[0].id, given[2].id], True)
    await second.end(given[1].id, {"ending": "cancelled"})
    for puppet in puppets:
        for rail in (0, 2):
            await puppet.end(given[rail].id, timed())
    outcomes = [record.outcome for record in await ran]
    assert outcomes == [Outcome.COMPLETED, Outcome.FAILED, Outcome.COMPLETED]


async def test_a_record_has_each_direction_the_samples_and_each_nodes_counters(stage, rounds):
    rise = {"port": "r0", "counter": "rx_errors", "rise": 7, "significant": True}
    results = [timed(receive=0.5), timed(receive=4, counter_rises=[rise])]
    (record,) = await run_well(rounds, await begin(stage), EVERY_RAIL[:1], results)
    assert record.reading(BUS_BANDWIDTH) == 1
    assert record.rail_record == records.RailRecord((1, 1, 0.25, 1, 2), (0.25, 2), 2e-5)
    assert record.counter_rises == {"n1": (CounterRise(**rise),)}
    step = records.RoundEnded(records=(record,))
    assert records.STEPS.validate_json(records.as_stored(step)) == step


@pytest.mark.parametrize(
    "vague", [timed(receive=0), timed(samples=[1]), timed(samples=[1, 1, math.nan, 1, 1])]
)
async def test_a_rail_with_a_time_missing_is_no_evidence(stage, rounds, vague):
    (record,) = await run_well(rounds, await begin(stage), EVERY_RAIL[:1], [timed(), vague])
    assert record.outcome is Outcome.NOT_RUN


async def test_a_redial_loses_only_the_trials_that_the_agent_does_not_account_for(stage, rounds):
    first, second = puppets = await begin(stage)
    ran = asyncio.create_task(rounds.run(*EVERY_RAIL))
    given, _ = await dispatched(puppets)
    first.call.cancel()
    await first.dial(
        heartbeat={"running": [given[1].id]}, last_trials=[{"id": given[0].id, "result": timed()}]
    )
    await first.end(given[1].id, timed())
    for assignment in given:
        await second.end(assignment.id, timed())
    assert [record.lost for record in await ran] == [(), (), ("n0",)]


async def test_waiting_processes_are_kept_until_a_tenant_comes_or_the_category_ends(stage, rounds):
    first, second = puppets = await begin(stage)
    await run_well(rounds, puppets)
    await first.send(heartbeat={"clock": 5, "keeps_workers": True})
    assert (await first.until("renew_lease")).keep_workers
    busy = json.dumps({"inventory": INVENTORY, "busy": "a tenant"})
    await first.send(health=health_message(busy, request=0))
    await first.until("release_workers")
    await rounds.end()
    answering = asyncio.create_task(first.until("start_trials"))
    release = await second.until("release_workers")
    reported = asyncio.create_task(stage.report())
    assert not (await asyncio.wait([reported], timeout=0.2))[0]
    await second.send(workers_released={"request": release.request})
    await reported
    answering.cancel()


async def test_processes_that_no_run_wants_are_released(stage):
    (puppet,) = await stage.agents("n0")
    await puppet.send(heartbeat={"clock": 5, "keeps_workers": True})
    await asyncio.wait_for(puppet.until("release_workers"), 30)


async def test_rails_take_turns_when_there_are_too_few_ports(tmp_path, monkeypatch):
    async with staged(tmp_path, rendezvous_ports=range(29400, 29402)) as stage:
        with closing(ScriptedRounds(monkeypatch)) as rounds:
            puppets = await begin(stage)
            ran = asyncio.create_task(rounds.run(*EVERY_RAIL))
            for rails in ([0, 1], [2]):
                given, _ = await dispatched(puppets)
                assert [one.rail for one in given] == rails
                for puppet in puppets:
                    for assignment in given:
                        await puppet.end(assignment.id, timed())
            assert [(r.rail, r.outcome) for r in await ran] == [(n, "completed") for n in range(3)]


@pytest.mark.parametrize(("losses", "is_available"), [(2, True), (3, False)])
def test_a_lost_agent_counts_once_a_round_and_not_once_a_rail(losses, is_available):
    fleet = members(4)
    nodes = fleet[0].name, fleet[1].name
    ended = play(fleet, rounds=0).state
    state = RunState(ended.submitted, ended.admitted)
    state = state.after(records.CategoryBegan(at=ended.submitted.at))
    lost = tuple(
        records.TrialRecord(nodes=nodes, rail=rail, outcome=Outcome.NOT_RUN, lost=nodes[:1])
        for rail in range(4)
    )
    for _ in range(losses):
        state = state.after(records.RoundEnded(records=lost))
    assert (nodes[0] in CategoryJudge(state).available) is is_available


def test_a_port_that_two_gpus_share_takes_one_trial():
    rails = [Rail(0, "mlx5_0"), Rail(1, "mlx5_0"), Rail(2), Rail(3, "mlx5_0", port=2)]
    assert Inventory(hardware="a100", rails=rails).rail_nics == ("mlx5_0", "", "", "mlx5_0")
