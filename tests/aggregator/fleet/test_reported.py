"""What a report says of its verdict, through the real services."""

from seatrial_aggregator.report.compare.changes import Change
from seatrial_aggregator.report.compare.comparison import compare
from seatrial_catalog.results.parts import NVLINK
from seatrial_catalog.results.remedies import Remedy
from tests.aggregator.fleet.steps import GEMM, NODE, plant, repair
from tests.support.simulated import ALL_REDUCE, certify, fleet, spec


async def test_a_category_has_not_failed_for_a_node_that_failed_its_probes():
    report, _ = await certify(fleet(5, "port-down"), "diagnostics/node-health", GEMM, ALL_REDUCE)
    assert [one.status for one in report.categories] == ["Failed", "Incomplete", "Incomplete"]


async def test_a_measurement_gives_the_least_that_passes():
    report, _ = await certify(fleet(4), "compute/memory-bandwidth")
    for one in report.categories[0].measurements:
        assert one.lowest >= one.least >= one.expected * 0.749


async def test_an_nvlink_fault_has_an_nvlink_cause_and_remedy():
    report, _ = await certify(fleet(8, "slow-nvlink", hardware="gb200-ib", nodes_per_rack=8))
    [fault] = report.faults
    assert (report.verdict.failed[0].parts, fault.remedy) == ((NVLINK,), Remedy.CHECK_NVLINK)
    assert "NIC" not in fault.likely_cause


async def test_a_node_with_one_of_two_bad_parts_repaired_is_still_failing(yard):
    await yard.start(fleet(8))
    planted = await plant(yard, f"slow-nic:node={NODE},nic=1", f"slow-nic:node={NODE},nic=5")
    before = await yard.operator.certify(spec())
    assert before.verdict.failed[0].components == ("mlx5_1", "mlx5_5")
    await repair(yard, planted[:1])
    comparison = compare(before, await yard.operator.certify(spec()))
    assert [node.change for node in comparison.nodes] == [Change.STILL_FAILING]
