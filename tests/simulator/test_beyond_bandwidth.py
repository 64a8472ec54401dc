"""Paths, hangs, NVLink and perftest, from the agents' accounts to the verdict."""

import pytest

from seatrial_aggregator.report.rail_matrix import rail_matrix
from seatrial_catalog.protocol.rdma import GPU_DIRECT_FAILED
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.remedies import Remedy
from seatrial_simulator import workloads
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.faults import PlantedFault
from seatrial_simulator.rig import rigged
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.support.simulated import blamed, certify, certify_exactly, fleet, trials

NODE = "gpu-0003"
PAIRS, NVSWITCH = "communication/nvlink-pairs", "communication/nccl-loopback-nvswitch"
BANDWIDTH, LATENCY = "network/rdma-bandwidth", "network/rdma-latency"


async def suite(scenario, name):
    async with rigged(Cluster(scenario)) as rig:
        return await rig.operator.certify({"suite": name})


async def test_every_trial_across_nodes_carries_its_path():
    report = await certify_exactly(fleet(4))
    whole = [trial for trial in trials(report) if trial.rail is None]
    assert {(len(one.path.nics), one.path.gpu_direct) for one in whole} == {(8, True)}
    assert report.categories[0].gpu_direct


async def test_a_node_without_gpu_direct_is_named_for_that():
    (failed,) = (await certify_exactly(fleet(6, f"no-gpu-direct:node={NODE}"))).verdict.failed
    assert (failed.symptom, failed.remedy) == (Symptom.WRONG_PATH, Remedy.CHECK_GPU_DIRECT)


async def test_a_fleet_without_it_has_a_set_up_error_unless_that_was_asked_for():
    scenario = fleet(6, "fleet-without-gpu-direct")
    report = await certify_exactly(scenario)
    assert (report.result, report.failed_nodes, report.verdict.passed) == ("FAILED", (), ())
    report, _ = await certify(scenario, env=[{"name": "NCCL_NET_GDR_LEVEL", "value": "LOC"}])
    assert (report.result, report.categories[0].gpu_direct) == ("PASSED", False)


@pytest.mark.parametrize("scale", ["diagnose", "full-scale", "intra-node"])
async def test_a_rank_that_stops_is_named_at_any_scale(scale):
    report = await certify_exactly(fleet(6, f"stopped-rank:node={NODE},gpu=5"), testScale=scale)
    assert (blamed(report), report.verdict.failed[0].symptom) == ({NODE: ("GPU 5",)}, Symptom.HANGS)
    suspects = {(s.node, s.part) for one in trials(report) if one.hang for s in one.hang.suspects}
    assert suspects == {(NODE, "GPU 5")}


@pytest.mark.parametrize("count", [1, 5])
async def test_a_gpu_that_sends_slowly_over_nvlink_is_named(count):
    scenario = fleet(count, "slow-gpu-links:node=gpu-0001,gpu=2,speed=0.8")
    (failed,) = (await certify_exactly(scenario, PAIRS)).verdict.failed
    assert (failed.components, failed.remedy) == (("GPU 2",), Remedy.CHECK_GPU_LINKS)


async def test_a_lone_node_whose_every_copy_is_slow_fails_by_the_floor():
    report = await certify_exactly(fleet(1, "slow-nvlink:node=gpu-0001"), PAIRS)
    assert (blamed(report), report.verdict.failed[0].shortfall.judge) == ({"gpu-0001": ()}, "floor")


async def test_the_memory_test_names_the_gpu():
    scenario = fleet(3, f"corrupting-node:node={NODE},gpu=6")
    assert blamed(await certify_exactly(scenario, "compute/memory-test")) == {NODE: ("GPU 6",)}


async def test_even_the_quick_suite_finds_nvlink_that_the_nics_would_hide():
    report = await suite(
        fleet(4, f"slow-nvlink:node={NODE},speed=0.7", hardware="b200-efa"), "quick"
    )
    assert [(one.name, one.category) for one in report.verdict.failed] == [(NODE, NVSWITCH)]


async def test_an_nvl72_runs_within_and_across_racks_over_nvlink():
    scenario = fleet(6, hardware="gb200-ib", nodes_per_rack=3)
    report = await suite(scenario, "return-to-service")
    own = [one for one in report.categories if one.variant == "nccl-multi-node-nvlink"]
    shapes = [[(len(t.nodes), t.path.multi_node_nvlink) for t in one.rounds[0]] for one in own]
    assert (report.result, shapes) == ("PASSED", [[(3, True)] * 2, [(6, True)]])


async def test_a_suite_passes_over_the_nodes_that_lack_what_a_step_needs():
    groups = [SimilarNodes(count=2, hardware=one) for one in ("gb200-ib", "h100-ib")]
    async with rigged(Cluster(Scenario.of(groups))) as rig:
        report = await rig.operator.certify({"suite": "quick"})
    assert (report.result, len(report.verdict.passed)) == ("PASSED", 4)
    assert len(report.categories[-1].verdict.passed) == 2


@pytest.mark.parametrize("category", [BANDWIDTH, LATENCY])
@pytest.mark.parametrize("count", [2, 3, 5, 13])
async def test_perftest_passes_a_healthy_fleet_in_pairs_on_every_rail(category, count):
    report = await certify_exactly(fleet(count), category)
    assert (report.result, {len(one.nodes) for one in trials(report)}) == ("PASSED", {2})
    assert len({(name, one.rail) for one in trials(report) for name in one.nodes}) == 9 * count


@pytest.mark.parametrize("category", [BANDWIDTH, LATENCY])
async def test_perftest_names_a_slow_nic(category):
    report = await certify_exactly(fleet(9, f"slow-nic:node={NODE},nic=3"), category)
    assert (blamed(report), report.verdict.failed[0].remedy) == ({NODE: ("mlx5_3",)}, "check-cable")
    assert bool(rail_matrix(report, report.categories[0])) is (category == BANDWIDTH)
    assert {len(one.nodes) for one in trials(report)} == {2}


async def test_perftest_tells_the_pcie_path_from_the_nic():
    report = await certify_exactly(fleet(8, f"slow-pcie-path:node={NODE},gpu=3"), BANDWIDTH)
    (failed,) = report.verdict.failed
    assert (failed.components, failed.remedy) == (("GPU 3", "mlx5_3"), Remedy.CHECK_PCIE_PATH)


async def test_writes_that_fail_only_from_gpu_memory_do_not_blame_the_cable(monkeypatch):
    measure = workloads.TrialModel._perftest
    clue = Finding(status=Status.FAIL, code=GPU_DIRECT_FAILED, message="No write arrived.")

    def failing(self, test):
        if 3 in self._trial.gpus and NODE in (node.site.name for node in self._trial.nodes):
            return [NodeResult(ending=Ending.FAILED, clues=(clue,))] * 2
        return measure(self, test)

    monkeypatch.setattr(workloads.TrialModel, "_perftest", failing)
    (failed,) = (await certify(fleet(8), BANDWIDTH))[0].verdict.failed
    assert (failed.name, failed.components) == (NODE, ("GPU 3", "mlx5_3"))
    assert failed.remedy is Remedy.CHECK_GPU_DIRECT


@pytest.mark.parametrize("fault", ["slow-leaf:domain=rack-2,rail=1", "slow-fleet"])
async def test_perftest_finds_faults_of_the_fabric(fault):
    assert not (await certify_exactly(fleet(12, fault), BANDWIDTH)).failed_nodes


async def test_perftest_alone_makes_no_node_ready():
    async with rigged(Cluster(fleet(4))) as rig:
        await rig.operator.certify(
            {"categories": [{"domain": "network", "variant": "rdma-bandwidth"}]}
        )
        assert "ready" not in {one.readiness for one in (await rig.operator.nodes()).values()}


async def test_a_node_without_gpu_memory_neither_hides_a_slow_path_nor_blames_the_fabric():
    faults = (f"slow-pcie-path:node={NODE},gpu=3", "no-gpu-direct:node=gpu-0001")
    verdict = (await certify(fleet(4, *faults), BANDWIDTH))[0].verdict
    remedies = {one.name: one.remedy for one in verdict.failed}
    assert remedies == {"gpu-0001": Remedy.CHECK_GPU_DIRECT, NODE: Remedy.CHECK_PCIE_PATH}
    assert not verdict.fabric


async def test_a_pass_from_host_memory_releases_no_failure_from_gpu_memory():
    cluster = Cluster(fleet(4, f"slow-pcie-path:node={NODE},gpu=3"))
    spec = {"categories": [{"domain": "network", "variant": "rdma-bandwidth"}]}
    async with rigged(cluster) as rig:
        await rig.operator.certify(spec)
        cluster.plant(PlantedFault.parse("fleet-without-gpu-direct"))
        report = await rig.operator.certify(spec)
        assert (report.categories[0].gpu_direct, report.not_released_nodes) == (False, (NODE,))
        assert (await rig.operator.nodes())[NODE].readiness == "not-ready"


async def test_a_slow_gpu_on_every_node_is_no_reference_for_the_others():
    faults = [f"slow-gpu-links:node=gpu-000{n},gpu={n},speed=0.8" for n in (1, 2, 3)]
    report = await certify_exactly(fleet(3, *faults), PAIRS)
    assert blamed(report) == {f"gpu-000{n}": (f"GPU {n}",) for n in (1, 2, 3)}


async def test_a_node_whose_gpus_are_mostly_slow_does_not_pass_on_its_own():
    faults = [f"slow-gpu-links:node=gpu-0001,gpu={gpu},speed=0.8" for gpu in range(5)]
    assert [*blamed((await certify(fleet(1, *faults), PAIRS))[0])] == ["gpu-0001"]


async def test_a_stopped_gpu_fails_its_node_though_no_trial_completed():
    scenario = fleet(2, "stopped-rank:node=gpu-0002,gpu=5")
    report, _ = await certify(scenario, testScale="full-scale")
    assert (blamed(report), report.verdict.passed) == ({"gpu-0002": ("GPU 5",)}, ())


@pytest.mark.parametrize(("hardware", "passed"), [("gb200-ib", 2), ("h100-ib", 0)])
async def test_a_node_with_no_nvlink_to_another_does_not_pass_multi_node_nvlink(hardware, passed):
    scenario = fleet(3, hardware=hardware, nodes_per_rack=2)
    verdict = (await certify(scenario, "communication/nccl-multi-node-nvlink"))[0].verdict
    assert (len(verdict.passed), len(verdict.untested)) == (passed, 3 - passed)
