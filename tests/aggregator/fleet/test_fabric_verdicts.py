"""Fabric faults open and close, through the real services."""

from datetime import UTC, datetime

import pytest

from seatrial_aggregator.events.verdicts import verdicts_of
from tests.aggregator.fleet.steps import GATHER, NODE, having, plant, repair, retest, status
from tests.aggregator.fleet.support import names
from tests.support.simulated import ALL_REDUCE, certify, fleet, spec


async def test_a_slow_leaf_is_one_fault_that_keeps_its_nodes_out_until_its_retest_passes(yard):
    await yard.start(fleet(16, nodes_per_rack=8))
    planted = await plant(yard, "slow-leaf:domain=rack-2,rail=3")
    report = await yard.operator.certify(spec(ALL_REDUCE, GATHER))
    await yard.serve()
    await yard.operator.wait_for(yard.nodes)
    [fault] = (await status(yard)).fabric_faults
    assert (fault.kind, fault.rail, fault.categories) == ("rail", 3, (ALL_REDUCE, GATHER))
    assert await having(yard, "not-ready") == yard.nodes[8:] == list(fault.nodes)
    held = (await yard.node(yard.nodes[8])).certifications
    assert not verdicts_of(held, None, datetime.now(UTC)).failed

    assert (await retest(yard, report)).result == "FAILED"
    await repair(yard, planted)
    easier = await yard.operator.certify(spec(maxBytes="1M"))
    assert list(easier.not_released_nodes) == yard.nodes[8:]
    assert (await status(yard)).fabric_faults
    passed = await retest(yard, report)
    assert (passed.result, passed.not_released_nodes) == ("PASSED", None)
    assert not (await status(yard)).fabric_faults
    assert await having(yard, "ready") == yard.nodes


async def test_a_cleared_fabric_fault_leaves_its_nodes_to_pass_again(yard):
    await yard.start(fleet(16, "slow-leaf:domain=rack-2", nodes_per_rack=8))
    await yard.operator.certify(spec())
    [fault] = (await status(yard)).fabric_faults
    assert fault.id in await yard.type("seatrial status")
    await yard.type(f"seatrial fabric clear {fault.id}")
    assert not (await status(yard)).fabric_faults
    assert await having(yard, "unknown") == yard.nodes[8:]


@pytest.mark.parametrize("has_passed", [False, True])
async def test_a_node_is_not_blamed_for_its_leaf_when_it_is_the_only_target_there(yard, has_passed):
    await yard.start(fleet(8))
    if has_passed:
        await yard.operator.certify(spec())
    await plant(yard, "slow-leaf:domain=rack-1")
    report = await yard.operator.certify(spec(nodes=names(2, 5, 6, 7, 8)))
    assert (report.result, report.failed_nodes) == ("FAILED", ())
    assert NODE not in await having(yard, "ready")


async def test_nodes_that_a_run_left_out_are_behind_the_leaf_too(yard):
    await yard.start(fleet(16, nodes_per_rack=8))
    await yard.operator.certify(spec())
    planted = await plant(yard, "slow-leaf:domain=rack-2")
    report = await yard.operator.certify(spec(nodes=yard.nodes[:14]))
    assert await having(yard, "not-ready") == yard.nodes[8:]
    await repair(yard, planted)
    await retest(yard, report)
    assert await having(yard, "ready") == yard.nodes


async def test_two_racks_that_are_down_are_two_faults():
    down = [f"hanging-node:node={name}" for name in names(1, 2, 3, 4, 9, 10, 11, 12)]
    report, _ = await certify(fleet(24, *down))
    assert {fault.domains for fault in report.verdict.fabric} == {("rack-1",), ("rack-3",)}
