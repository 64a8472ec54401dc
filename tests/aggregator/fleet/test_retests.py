"""Only a real retest releases a node, through the real services."""

import pytest

from seatrial_catalog.results.faults import Judge
from tests.aggregator.fleet.steps import (
    GATHER,
    GEMM,
    NODE,
    at_least,
    having,
    plant,
    repair,
    retest,
    slow_gpus,
)
from tests.aggregator.fleet.support import names
from tests.support.simulated import ALL_REDUCE, fleet, spec


@pytest.mark.parametrize("category", [ALL_REDUCE, GEMM])
async def test_suspects_are_not_each_others_reference(yard, category):
    await yard.start(fleet(16))
    slow = names(1, 6, 7, 12)
    faults = (
        slow_gpus(slow, 0.75)
        if category == GEMM
        else [f"slow-node:node={n},speed=0.85" for n in slow]
    )
    planted = await plant(yard, *faults)
    report = await yard.operator.certify(spec(ALL_REDUCE, GEMM))
    assert list((await retest(yard, report)).failed_nodes) == slow
    # With nobody to borrow, what was expected when they failed still stands.
    assert not (await retest(yard, report, "--max-nodes 4")).verdict.passed
    await repair(yard, planted)
    assert (await retest(yard, report)).result == "PASSED"
    assert await having(yard, "ready") == yard.nodes


async def test_a_lone_retest_is_held_to_what_it_failed_and_not_to_its_own_gpus(yard):
    await yard.start(fleet(4, *slow_gpus([NODE], 0.75)))
    report = await yard.operator.certify(spec(GEMM))
    await yard.type("seatrial references reset")
    [failed] = (await retest(yard, report, "--max-nodes 1")).verdict.failed
    assert failed.shortfall.judge is Judge.FAILED_RUN


@pytest.mark.parametrize(
    "easier", [{"maxBytes": "1M"}, {"thresholds": at_least(1), "thresholdsOnly": True}]
)
async def test_an_easier_pass_releases_nothing(yard, easier):
    await yard.start(fleet(4, f"slow-nic:node={NODE}"))
    await yard.operator.certify(spec())
    await yard.operator.certify(spec(nodes=[NODE], **easier))
    assert await having(yard, "not-ready") == [NODE]


async def test_a_failure_by_a_threshold_is_released_only_by_meeting_it(yard):
    await yard.start(fleet(4))
    planted = await plant(yard, *slow_gpus([NODE], 0.92))
    await yard.operator.certify(spec(GEMM, thresholds={"avgTFLOPsPerGPU": "value >= 655"}))
    assert (await yard.operator.certify(spec(GEMM))).result == "PASSED"
    assert await having(yard, "not-ready") == [NODE]
    await repair(yard, planted)
    await yard.operator.certify(spec(GEMM))
    assert not await having(yard, "not-ready")


async def test_the_report_the_message_and_the_nodes_page_give_one_retest(yard):
    await yard.start(fleet(4, f"slow-node:node={NODE}"))
    report = await yard.operator.certify(spec(GATHER, thresholds=at_least(200), repeatCount=2))
    command = report.faults[0].next_steps[-1].command
    assert report.verdict.failed[0].message.endswith(command)
    assert (await yard.node(NODE)).certifications[-1].retest == command
