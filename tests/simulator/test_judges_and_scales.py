"""Who judges a trial, and what each scale can say."""

import pytest

from seatrial_simulator.cluster import Cluster
from seatrial_simulator.hardware import HARDWARE
from seatrial_simulator.rig import rigged
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.support.simulated import blamed, certify, fleet, spec


def at_least(gbps):
    return {"busBandwidthGBps": f"value >= {gbps}"}


def names(nodes):
    return [node.name for node in nodes]


async def test_healthy_hardware_of_every_kind_passes_every_kind_of_work():
    categories = [f"communication/nccl-{name}" for name in ("all-gather", "alltoall", "sendrecv")]
    categories += ["communication/nccl-loopback", "communication/nccl-loopback-nvswitch"]
    categories += ["compute/memory-bandwidth", "diagnostics/dcgm-level4"]
    scenario = Scenario.of([SimilarNodes(count=2, hardware=name) for name in HARDWARE])
    report, _ = await certify(scenario, *categories)
    assert report.result == "PASSED", report.verdict
    assert not report.findings


async def test_a_large_alltoall_passes_at_half_of_what_a_pair_reads():
    report, _ = await certify(fleet(12), "communication/nccl-alltoall")
    pairs, *_, whole = (one for one in report.categories[0].measurements if not one.path)
    assert (report.result, whole.nodes_per_trial) == ("PASSED", 12)
    assert whole.median < 0.55 * pairs.median


async def test_a_threshold_passes_what_the_floor_would_fail_only_if_it_is_to_decide_alone():
    report, _ = await certify(fleet(4, "slow-fleet"), thresholds=at_least(150))
    assert (report.result, report.verdict.passed) == ("FAILED", ())
    report, _ = await certify(fleet(4, "slow-fleet"), thresholds=at_least(150), thresholdsOnly=True)
    assert report.result == "PASSED"
    assert {one.judge for one in report.categories[0].measurements} == {"thresholds"}


async def test_a_threshold_fails_what_peers_would_pass_and_is_quoted():
    scenario = fleet(6, "slow-node:node=gpu-0002,speed=0.96", noise=0.002)
    report, _ = await certify(scenario, thresholds=at_least(360), nodesPerJob=2)
    assert list(blamed(report)) == ["gpu-0002"]
    assert 'misses "value >= 360"' in report.verdict.failed[0].message
    [missed] = report.categories[0].failed_groups[0].missed_thresholds
    assert 345 < missed.value < 360


async def test_a_threshold_holds_each_gpu_and_not_their_average():
    scenario = fleet(2, "slow-gpu:node=gpu-0001,gpu=3,speed=0.85")
    thresholds = {"avgTFLOPsPerGPU": "value > 620"}
    report, _ = await certify(scenario, "compute/gemm", thresholds=thresholds)
    assert blamed(report) == {"gpu-0001": ("GPU 3",)}


async def test_intra_rack_fails_the_slow_rack_and_blames_none_of_its_nodes():
    report, _ = await certify(fleet(12, "slow-nic:node=gpu-0006"), testScale="intra-rack")
    assert (report.result, blamed(report)) == ("FAILED", {})
    assert names(report.verdict.undecided) == [f"gpu-000{n}" for n in (5, 6, 7, 8)]
    assert [group.failed for group in report.categories[0].group_bandwidth] == [False, True, False]


async def test_intra_rack_never_loads_an_uplink():
    report, cluster = await certify(fleet(8, "slow-uplink"), testScale="intra-rack")
    assert report.result == "PASSED"
    assert [round_.most_uplink_flows for round_ in cluster.rounds] == [0]


async def test_full_scale_certifies_a_healthy_fleet_in_one_trial():
    report, cluster = await certify(fleet(8), testScale="full-scale")
    assert (report.result, report.categories[0].jobs) == ("PASSED", 1)
    assert report.verdict.certified_groups == (tuple(cluster.nodes),)


async def test_full_scale_goes_on_without_a_node_that_fails_its_probes_under_load():
    report, _ = await certify(fleet(6, "pcie-downtrained:node=gpu-0002"), testScale="full-scale")
    assert list(blamed(report)) == ["gpu-0002"]
    assert [len(group) for group in report.verdict.certified_groups] == [5]


async def test_intra_node_fails_a_node_only_when_its_trouble_repeats():
    report, _ = await certify(fleet(3, "crashing-node:node=gpu-0001"), testScale="intra-node")
    [failed] = report.verdict.failed
    assert (failed.name, len(failed.evidence)) == ("gpu-0001", 3)


@pytest.mark.parametrize(("enabled", "least", "most"), [(True, 750, 900), (False, 160, 200)])
async def test_mnnvl_decides_whether_a_rack_meets_over_nvlink_or_its_nics(enabled, least, most):
    scenario = fleet(4, hardware="gb200-ib")
    report, _ = await certify(scenario, testScale="intra-rack", enableMNNVL=enabled)
    [measured] = report.categories[0].measurements
    assert report.result == "PASSED"
    assert measured.floor < least < measured.median < most


async def test_a_gpu_that_is_downtrained_only_under_load_passes_at_idle():
    async with rigged(Cluster(fleet(2, "pcie-downtrained:node=gpu-0001"))) as rig:
        idle = await rig.operator.certify(spec("diagnostics/node-health"))
        under_load = await rig.operator.certify(spec("compute/gemm"))
    assert idle.result == "PASSED"
    assert "PcieDowntrained" in under_load.verdict.failed[0].message
