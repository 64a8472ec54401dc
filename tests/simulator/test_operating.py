"""A fleet over time: repairs, retests, tenants and runs that compete."""

import asyncio
import random

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.service import Settings, serving
from seatrial_common.endpoint import Endpoint
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.operator import operating
from seatrial_simulator.rig import rigged
from seatrial_simulator.simulation import simulating
from tests.support.simulated import blamed, fleet, loaded, spec


async def test_a_lone_target_borrows_the_nearest_passed_peers_and_passes_once_repaired():
    async with rigged(Cluster(fleet(12))) as rig:
        await rig.operator.certify(spec())
        fault = await rig.simulation.plant("slow-nic:node=gpu-0006,nic=4")
        broken = await rig.operator.certify(spec(nodes=["gpu-0006"]))
        await rig.simulation.repair(fault)
        repaired = await rig.operator.certify(spec(nodes=["gpu-0006"]))
        nodes = await rig.operator.nodes()
    assert broken.borrowed_nodes == ("gpu-0005", "gpu-0007", "gpu-0008")
    assert (blamed(broken), broken.verdict.passed) == ({"gpu-0006": ("mlx5_4",)}, ())
    assert (repaired.result, repaired.verdict.passed) == ("PASSED", ("gpu-0006",))
    assert {node.readiness for node in nodes.values()} == {"ready"}


async def test_a_lone_target_with_no_passed_peer_is_untested():
    async with rigged(Cluster(fleet(3))) as rig:
        report = await rig.operator.certify(spec(nodes=["gpu-0002"]))
    assert (report.result, loaded(rig.simulation.cluster)) == ("INCOMPLETE", set())


async def test_a_borrowed_peer_that_has_gone_bad_is_failed_and_the_target_is_not():
    async with rigged(Cluster(fleet(4))) as rig:
        await rig.operator.certify(spec())
        await rig.simulation.plant("slow-node:node=gpu-0002")
        report = await rig.operator.certify(spec(nodes=["gpu-0001"]))
    assert (report.verdict.passed, blamed(report)) == (("gpu-0001",), {"gpu-0002": ()})


async def test_an_xid_holds_after_the_repair_until_the_node_is_cleared():
    async with rigged(Cluster(fleet(4))) as rig:
        operator = rig.operator
        fault = await rig.simulation.plant("xid:node=gpu-0001")
        await operator.wait_for(["gpu-0001"], lambda node: node.readiness == "not-ready")
        await rig.simulation.repair(fault)
        held = await operator.certify(spec())
        await operator.clear("gpu-0001")
        released = await operator.certify(spec())
    assert list(blamed(held)) == ["gpu-0001"]
    assert released.result == "PASSED"


async def test_a_tenant_that_arrives_in_mid_run_gets_its_node_and_no_blame():
    cluster = Cluster(fleet(6, "tenant:node=gpu-0002,afterRounds=1"))
    async with rigged(cluster) as rig:
        report = await rig.operator.certify(spec())
    used = [any("gpu-0002" in group for group in round_.groups) for round_ in cluster.rounds]
    assert used[0]
    assert not any(used[1:])
    assert [node.name for node in report.verdict.untested] == ["gpu-0002"]
    assert len(report.verdict.passed) == 5


async def test_an_agent_that_stops_in_a_trial_is_not_blamed():
    cluster = Cluster(fleet(2, trial_duration=600))
    async with rigged(cluster) as rig:
        run = asyncio.create_task(rig.operator.certify(spec(deadline="2s")))
        await rig.operator.wait_for(cluster.nodes, lambda _: cluster.rounds)
        await rig.simulation.stop_agent("gpu-0001")
        report = await run
    assert (report.result, blamed(report), report.verdict.passed) == ("INCOMPLETE", {}, ())


async def test_many_runs_that_want_overlapping_nodes_all_end_rightly():
    cluster, rng = Cluster(fleet(12, "slow-node:node=gpu-0005")), random.Random(1)
    wanted = [rng.sample(list(cluster.nodes), 4) for _ in range(24)]
    async with rigged(cluster) as rig:
        specs = [spec(nodes=nodes, testScale="intra-node") for nodes in wanted]
        reports = await asyncio.gather(*map(rig.operator.certify, specs))
    for nodes, report in zip(wanted, reports, strict=True):
        assert set(blamed(report)) == {"gpu-0005"} & set(nodes)
        assert set(report.verdict.passed) == set(nodes) - {"gpu-0005"}


async def test_the_agents_run_against_an_aggregator_of_the_callers_own(tmp_path):
    dialled = []
    async with serving(Settings(listen=Endpoint("127.0.0.1", 0), state=tmp_path)) as endpoint:

        def dial(name):
            dialled.append(name)
            return ConnectionConfig(endpoint)

        async with (
            simulating(fleet(2), dial) as simulation,
            operating(ConnectionConfig(endpoint)) as operator,
        ):
            tenant = await simulation.plant("tenant")
            await operator.wait_for([tenant.node], lambda node: node.busy)
            await simulation.repair(tenant)
            await operator.wait_for(dialled, lambda node: node.hardware and not node.busy)
            report = await operator.certify(spec())
    assert list(report.verdict.passed) == dialled == ["gpu-0001", "gpu-0002"]
