"""Wrong data, reboots and lost agents, through the real services."""

import asyncio

import pytest

from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.verdict import OpenCause
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.rig import rigged
from tests.aggregator.fleet.steps import NODE, having, plant
from tests.aggregator.fleet.support import names
from tests.support.simulated import fleet, spec


def after_each_round(cluster, act):
    run = cluster.run

    def run_and_act(trials):
        results = run(trials)
        act(trials)
        return results

    cluster.run = run_and_act


async def test_wrong_data_once_leaves_the_nodes_that_could_have_caused_it_undecided():
    cluster = Cluster(fleet(8, f"corrupting-node:node={NODE}"))
    after_each_round(cluster, lambda _: [cluster.repair(one) for one in list(cluster.faults)])
    async with rigged(cluster) as rig:
        verdict = (await rig.operator.certify(spec())).verdict
    doubted = {node.name: node.cause for node in verdict.undecided}
    assert (doubted[NODE], len(doubted), len(verdict.passed)) == (OpenCause.WRONG_DATA, 2, 6)


async def test_a_borrowed_node_that_corrupts_data_is_failed(yard):
    await yard.start(fleet(4))
    await yard.operator.certify(spec())
    await plant(yard, f"corrupting-node:node={NODE}")
    verdict = (await yard.operator.certify(spec(nodes=names(1)))).verdict
    assert [(node.name, node.symptom) for node in verdict.failed] == [(NODE, Symptom.WRONG_DATA)]
    assert await having(yard, "not-ready") == [NODE]


@pytest.mark.parametrize(
    "wanted", [spec(), spec(testScale="full-scale"), spec("stress/burn-in", duration="1h")]
)
@pytest.mark.parametrize("reboots", [False, True])
async def test_a_node_that_goes_away_in_each_large_group_is_named_and_the_rest_pass(
    yard, wanted, reboots
):
    await yard.start(fleet(8, trial_duration=0.2))
    simulation, restarts = yard.simulation, []

    async def restart():
        if reboots:
            return await simulation.reboot(NODE)
        await simulation.stop_agent(NODE)
        return simulation.start_agent(NODE)

    def strike(trials):
        if any(NODE in trial.names and len(trial.names) > 2 for trial in trials):
            restarts.append(asyncio.create_task(restart()))

    after_each_round(simulation.cluster, strike)
    verdict = (await yard.operator.certify(wanted)).verdict
    await asyncio.gather(*restarts)
    [named] = (*verdict.undecided, *verdict.untested)
    assert (named.name, len(verdict.passed)) == (NODE, 7)
    assert named.cause is (OpenCause.REBOOTED if reboots else OpenCause.AGENT_LOST)
