"""A fault that is in no node is named for what it is, and no node is blamed for it."""

import pytest

from seatrial_aggregator.report.text.headline import can_train
from seatrial_aggregator.topology.files import read_topology
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.results.verdict import OpenCause
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.support.simulated import blamed, certify, certify_exactly, fleet, loaded, trials


def faults_of(report):
    return [(fault.kind, fault.domains, fault.rail) for fault in report.verdict.fabric]


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("slow-uplink:domain=rack-2", ("uplink", ("rack-2",), None)),
        ("thin-uplink:domain=rack-3", ("uplink", ("rack-3",), None)),
        ("thin-uplink:domain=rack-3,rail=5", ("uplink", ("rack-3",), 5)),
        ("slow-leaf:domain=rack-1,rail=6", ("rail", ("rack-1",), 6)),
        ("bad-path:nodes=gpu-0002+gpu-0011", ("path", None, None)),
    ],
)
async def test_a_fabric_fault_is_named(fault, named):
    report = await certify_exactly(fleet(12, fault))
    assert faults_of(report) == [named]
    assert (report.result, blamed(report)) == ("FAILED", {})


async def test_in_three_tiers_the_block_is_named_and_not_its_racks():
    scenario = fleet(18, "slow-uplink:domain=block-2", nodes_per_rack=3, racks_per_block=2)
    assert faults_of(await certify_exactly(scenario)) == [("uplink", ("block-2",), None)]


async def test_a_blocks_spine_is_named_with_its_rail():
    scenario = fleet(18, "slow-spine:domain=block-2,rail=3", nodes_per_rack=2, racks_per_block=3)
    assert faults_of(await certify_exactly(scenario)) == [("spine", ("block-2",), 3)]


async def test_collisions_and_nics_that_differ_are_no_fault():
    assert (await certify_exactly(fleet(12, "hash-collisions", "uneven-nics"))).result == "PASSED"


async def test_unlabelled_islands_are_found_and_certified_apart():
    report = await certify_exactly(Scenario.of([SimilarNodes(count=12, unlabelled=1)], "boundary"))
    assert sorted(map(len, report.verdict.certified_groups)) == [6, 6]


async def test_a_topology_file_gives_an_uplink_its_name(tmp_path):
    path = tmp_path / "racks.csv"
    path.write_text("node,rack\ngpu-[0001-0004],a\ngpu-[0005-0008],b\ngpu-[0009-0012],c\n")
    scenario = Scenario.of(
        [SimilarNodes(count=12, unlabelled=1)], "slow-uplink:domain=rack-2", nodes_per_rack=4
    )
    topology = Topology(on_file=read_topology(path))
    report, _ = await certify(scenario, topology=topology)
    assert faults_of(report) == [("uplink", ("b",), None)]
    assert len(report.verdict.passed) == 12


async def test_no_trial_spans_zones_or_kinds_of_hardware():
    groups = [
        SimilarNodes(count=3, zone="east"),
        SimilarNodes(count=3, zone="west"),
        SimilarNodes(count=4, zone="west", hardware="a100-ib", unlabelled=0.5),
    ]
    report, cluster = await certify(Scenario.of(groups))
    assert report.result == "PASSED"
    assert sorted(map(len, report.verdict.certified_groups)) == [3, 3, 4]
    for trial in trials(report):
        sites = [cluster.nodes[name].site for name in trial.nodes]
        assert len({(site.zone, site.hardware) for site in sites}) == 1


@pytest.mark.parametrize("scale", ["diagnose", "full-scale"])
async def test_every_pair_failing_is_one_set_up_error_that_quotes_the_log(scale):
    report = await certify_exactly(fleet(6, "blocked-fabric"), testScale=scale)
    assert (report.result, len(report.verdict.untested)) == ("INCOMPLETE", 6)
    assert "IBV_WC_RETRY_EXC_ERR" in report.verdict.setup_error
    assert len(report.categories[0].rounds) <= 3


@pytest.mark.parametrize("scale", ["diagnose", "full-scale"])
async def test_a_fleet_on_tcp_fails_as_a_transport_fault_with_no_threshold(scale):
    report = await certify_exactly(fleet(4, "fleet-on-tcp"), testScale=scale)
    assert (report.result, report.categories[0].transport) == ("FAILED", ("socket",))
    assert "transport fault" in report.failure_reason
    assert "crashed" not in report.failure_reason


async def test_tcp_that_was_asked_for_is_no_transport_fault():
    env = [{"name": "NCCL_IB_DISABLE", "value": "1"}]
    report, _ = await certify(fleet(4), env=env, thresholds={"busBandwidthGBps": "value > 2"})
    assert (report.result, report.categories[0].transport) == ("PASSED", ("socket",))


@pytest.mark.parametrize("scale", ["diagnose", "intra-rack"])
async def test_a_fleet_at_half_speed_fails_by_the_floor(scale):
    report, _ = await certify(fleet(8, "slow-fleet"), testScale=scale)
    assert (report.result, blamed(report), report.verdict.passed) == ("FAILED", {}, ())
    assert {one.judge for one in report.categories[0].measurements} == {"floor"}


async def test_a_tenant_is_never_loaded_and_only_its_own_uplink_is_spared():
    scenario = fleet(32, "tenant:node=gpu-0001", "thin-uplink:domain=rack-3", nodes_per_rack=8)
    report, cluster = await certify(scenario)
    [busy] = report.verdict.untested
    assert (busy.name, busy.cause) == ("gpu-0001", OpenCause.BUSY)
    assert loaded(cluster) == set(report.verdict.passed) == cluster.nodes.keys() - {"gpu-0001"}
    rack = {site.name for site in cluster.layout.members["rack-1"]}
    for round_ in cluster.rounds:
        leaving = sum(0 < len(rack.intersection(group)) < len(group) for group in round_.groups)
        # Two flows on each of its eight leaves.
        assert leaving <= (16 if len(round_.groups) > 16 else 2)
    assert [(one.kind, one.domains) for one in report.verdict.fabric] == [("uplink", ("rack-3",))]
    unloaded = report.verdict.unloaded_uplinks
    assert (unloaded.cause, unloaded.domains) == ("tenants", (("rack-1",),))
    assert unloaded.message in can_train(report)


async def test_an_operator_can_saturate_the_uplinks_beside_a_tenant():
    scenario = fleet(13, "tenant:node=gpu-0013", "thin-uplink:domain=rack-2")
    report = await certify_exactly(scenario, saturateUplinks=True)
    assert not report.verdict.notes
