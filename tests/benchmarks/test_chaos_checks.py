"""Each check of the chaos benchmark's fleets holds for a true run, and fails for a spoiled one."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.chaos_lib.fleets import batch, promises
from benchmarks.chaos_lib.fleets.agents import AgentProcess, FreezingLoop
from benchmarks.chaos_lib.fleets.run import Outcome
from benchmarks.chaos_lib.fleets.strikes import STRIKES
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.verdict import OpenNode, Result
from seatrial_common.endpoint import Endpoint
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.executor import RoundRunner
from seatrial_simulator.rig import rigged
from tests.support.simulated import fleet, spec

FAULTY, HEALTHY = "gpu-0002", "gpu-0001"
UPLINK = "slow-uplink:domain=rack-3"


@pytest.fixture(scope="module")
def run():
    async def certify():
        cluster = Cluster(fleet(9, f"slow-nic:node={FAULTY},nic=3", UPLINK, nodes_per_rack=3))
        async with rigged(cluster) as rig:
            report = await rig.operator.certify(spec())
            return SimpleNamespace(cluster=cluster, report=report, nodes=await rig.operator.nodes())

    return asyncio.run(certify())


def changed(model, **fields):
    return model.model_copy(update=fields)


def with_rounds(report, rounds):
    return changed(report, categories=(changed(report.categories[0], rounds=rounds),))


def with_node(run, name, **fields):
    return (run.nodes | {name: changed(run.nodes[name], **fields)}).values()


def without(name, names):
    return tuple(one for one in names if one != name)


def breaches(run, **verdict):
    report = changed(run.report, verdict=changed(run.report.verdict, **verdict))
    return len(list(promises.wrong_verdict(run.cluster, report)))


def test_a_true_run_keeps_every_promise(run):
    nodes = run.nodes.values()
    early = with_rounds(run.report, run.report.categories[0].rounds[:1])
    assert not [
        *promises.wrong_verdict(run.cluster, run.report),
        *promises.wrong_readiness(run.cluster, nodes),
        *promises.lost_results([changed(early, result=Result.RUNNING), run.report, run.report]),
        *promises.lost_state(nodes, nodes),
        *promises.left_behind(nodes, {HEALTHY: 0}),
        *promises.unexpected_errors({"agents.log": "connected"}),
    ]


SPOILED = {
    "a healthy node is blamed": lambda v: {
        "failed": (*v.failed, changed(v.failed[0], name=HEALTHY)),
        "passed": without(HEALTHY, v.passed),
    },
    "a healthy NIC is blamed": lambda v: {
        "failed": (changed(v.failed[0], parts=(Part.named("mlx5_4"),)),)
    },
    "a healthy uplink is blamed": lambda v: {
        "fabric": (*v.fabric, FabricFault(kind="uplink", domains=("rack-1",)))
    },
    "a faulty node passes": lambda v: {"failed": (), "passed": (*v.passed, FAULTY)},
    "a faulty node is certified": lambda v: {"certified_groups": ((HEALTHY, FAULTY),)},
    "a faulty uplink passes": lambda v: {"fabric": ()},
    "a faulty uplink is certified": lambda v: {"certified_groups": (v.passed,)},
    "a node is left out": lambda v: {"passed": without(HEALTHY, v.passed)},
    "a node is listed twice": lambda v: {"untested": (OpenNode(name=HEALTHY, message=""),)},
}


@pytest.mark.parametrize("how", SPOILED)
def test_a_verdict_is_wrong_if(run, how):
    assert breaches(run, **SPOILED[how](run.report.verdict)) == 1


def test_a_faulty_node_that_is_left_undecided_is_not_wrong(run):
    assert not breaches(run, failed=(), undecided=(OpenNode(name=FAULTY, message=""),))


def test_a_pass_with_no_measurement_is_wrong(run):
    assert any(promises.wrong_verdict(run.cluster, with_rounds(run.report, ())))


def test_wrong_readiness_is_noticed(run):
    assert any(promises.wrong_readiness(run.cluster, with_node(run, FAULTY, readiness="ready")))
    blamed = with_node(run, HEALTHY, faults=run.nodes[FAULTY].faults)
    assert any(promises.wrong_readiness(run.cluster, blamed))


def test_whatever_is_lost_is_noticed(run):
    report, rounds = run.report, run.report.categories[0].rounds
    running = changed(report, result=Result.RUNNING)
    rerun = ((replace(rounds[0][0], bus_gbps=1.0), *rounds[0][1:]), *rounds[1:])
    assert any(promises.lost_results([running, with_rounds(report, rounds[:-1])]))
    assert any(promises.lost_results([running, with_rounds(report, rerun)]))
    assert any(promises.lost_results([changed(report, result=Result.INCOMPLETE), report]))
    assert any(promises.lost_state(run.nodes.values(), with_node(run, FAULTY, certifications=())))


def test_whatever_is_left_behind_is_noticed(run):
    assert any(promises.left_behind(with_node(run, HEALTHY, held_by="chaos"), {}))
    assert any(promises.left_behind((), {HEALTHY: 1}))


def test_a_traceback_is_noticed_unless_the_disk_caused_it():
    start = "Traceback (most recent call last):\n"
    assert any(promises.unexpected_errors({"a.log": f"{start}KeyError: 'gpu-0001'"}))
    assert not any(promises.unexpected_errors({"a.log": f"{start}JournalError: disk is full"}))


@pytest.mark.parametrize(
    "spoiled",
    [{"broken": ["lost"]}, {"struck_mid_run": False}, {"exact": False}, {"rail_trials": 0}],
)
def test_the_benchmark_cannot_pass_by_doing_nothing(spoiled):
    good = Outcome(1, (), (), struck_mid_run=True, exact=True, rail_trials=96)
    assert not any(batch.shortcomings([good]))
    assert any(batch.shortcomings([replace(good, **spoiled)]))


def test_consecutive_seeds_try_every_pair_of_strikes_in_both_orders():
    count = len(STRIKES) * (len(STRIKES) - 1)
    assert len({batch.pair_for(seed, list(STRIKES)) for seed in range(count)}) == count


def test_a_frozen_agent_does_nothing_until_it_is_thawed():
    async def dial_while_frozen():
        dialled = asyncio.Event()

        def accept(_, writer):
            dialled.set()
            writer.close()

        async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
            cluster = Cluster(fleet(1))
            connection = ConnectionConfig(Endpoint(*server.sockets[0].getsockname()))
            one = AgentProcess(HEALTHY, cluster.nodes[HEALTHY], RoundRunner(cluster), connection)
            one.freeze()
            await asyncio.sleep(0.3)
            assert (dialled.is_set(), one.agent.health) == (False, None)
            one.thaw()
            await dialled.wait()
            await one.kill()

    with asyncio.Runner(loop_factory=FreezingLoop) as runner:
        runner.run(dial_while_frozen())
