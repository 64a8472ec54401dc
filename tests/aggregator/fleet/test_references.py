"""What a speed is held to, through the real services."""

import pytest

from seatrial_catalog.results.faults import Judge
from seatrial_catalog.results.verdict import OpenCause
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.rig import rigged
from tests.aggregator.fleet.steps import (
    GEMM,
    NODE,
    QUICK,
    at_least,
    having,
    plant,
    repair,
    slow_gpus,
    status,
)
from tests.aggregator.fleet.support import names
from tests.support.simulated import certify, fleet, spec


async def test_a_rack_alone_is_held_to_the_fleets_earlier_pass_until_that_is_reset(yard):
    await yard.start(fleet(16, nodes_per_rack=8, noise=0.003))
    await yard.operator.certify(spec())
    await plant(yard, *(f"slow-node:node={name},speed=0.85" for name in yard.nodes[8:]))
    # In pairs, whose floor it still meets.
    rack = spec(nodes=yard.nodes[8:], nodesPerJob=2)
    [fault] = (await yard.operator.certify(rack)).verdict.fabric
    assert (fault.domains, fault.shortfall.judge) == (("rack-2",), Judge.HISTORY)
    assert await having(yard, "ready") == yard.nodes[:8]

    other_settings = rack | {"env": [{"name": "NCCL_MIN_NCHANNELS", "value": "8"}]}
    for evasion in (other_settings, rack | {"maxBytes": "32G"}):
        assert (await yard.operator.certify(evasion)).result != "PASSED"
        assert await having(yard, "ready") == yard.nodes[:8]
        assert (await status(yard)).fabric_faults
    await yard.type("seatrial references reset")
    assert (await yard.operator.certify(rack)).result == "PASSED"
    assert not (await status(yard)).fabric_faults


async def test_more_logging_begins_no_new_reference(yard):
    await yard.start(fleet(8, noise=0.003))
    await yard.operator.certify(spec())
    await plant(yard, "slow-fleet:speed=0.85")
    report = await yard.operator.certify(spec(env=[{"name": "NCCL_DEBUG", "value": "INFO"}]))
    assert [fault.shortfall.judge for fault in report.verdict.fabric] == [Judge.HISTORY]


@pytest.mark.parametrize(("collective", "size"), [("sendrecv", 8), ("alltoall", 20)])
async def test_a_pass_against_a_loose_floor_makes_no_node_ready(yard, collective, size):
    await yard.start(fleet(size, f"slow-nic:node={NODE},nic=3"))
    loose = spec(f"communication/nccl-{collective}", testScale="full-scale")
    assert (await yard.operator.certify(loose)).result == "PASSED"
    assert not await having(yard, "ready")


@pytest.mark.parametrize("speed", [0.79, 0.8, 0.81])
async def test_no_part_is_blamed_where_a_whole_rack_sits_at_the_floor(yard, speed):
    await yard.start(fleet(16, nodes_per_rack=8))
    await yard.operator.certify(spec())
    await plant(yard, f"slow-leaf:domain=rack-2,rail=1,speed={speed}")
    for name in yard.nodes[8:12]:
        report = await yard.operator.certify(spec(nodes=[name]))
        assert (report.result, report.failed_nodes) == ("FAILED", ())
        assert {fault.kind for fault in report.verdict.fabric} <= {"unlocated", "rail"}


async def test_a_fabric_faults_retest_still_closes_it_after_a_harder_run_saw_it(yard):
    await yard.start(fleet(16, nodes_per_rack=8))
    planted = await plant(yard, "slow-leaf:domain=rack-2,rail=3")
    await yard.operator.certify(spec())
    await yard.operator.certify(spec(maxBytes="32G"))
    await repair(yard, planted)
    [fault] = (await status(yard)).fabric_faults
    await yard.type(f"{fault.retest} --wait")
    assert await having(yard, "ready") == yard.nodes


async def test_a_threshold_that_nobody_meets_fails_the_run_and_changes_no_node(yard):
    await yard.start(fleet(5))
    await yard.operator.certify(QUICK)
    before = await yard.operator.nodes()
    for wanted in (
        spec(thresholds=at_least(6000)),
        spec(nodes=[NODE], thresholds=at_least(6000)),
        spec(GEMM, thresholds={"avgTFLOPsPerGPU": "value >= 6000"}),
        spec(GEMM, nodes=[NODE], thresholds={"avgTFLOPsPerGPU": "value >= 6000"}),
    ):
        report = await yard.operator.certify(wanted)
        verdict = report.verdict
        assert (report.result, verdict.passed, verdict.failed, verdict.fabric) == (
            "FAILED",
            (),
            (),
            (),
        )
        assert {node.cause for node in verdict.undecided} == {OpenCause.UNMET_THRESHOLD}
        assert await yard.operator.nodes() == before


@pytest.mark.parametrize(
    ("scenario", "wanted", "failed"),
    [
        (fleet(8, *slow_gpus(names(*range(1, 8)), 0.8)), spec(GEMM), names(*range(1, 8))),
        (fleet(2, *slow_gpus(names(1, 2), 0.3)), spec(GEMM), names(1, 2)),
        (fleet(1, *slow_gpus(names(1), 0.1)), spec("compute/memory-bandwidth"), names(1)),
        (fleet(2, *slow_gpus(names(1, 2), 0.3)), spec("stress/burn-in"), names(1, 2)),
        (fleet(4, f"slow-nic:node={NODE},speed=0.45"), spec(thresholds=at_least(150)), [NODE]),
    ],
    ids=["most-are-slow", "all-are-slow", "alone", "burn-in", "lax-threshold"],
)
async def test_every_judge_that_applies_must_be_met(scenario, wanted, failed):
    async with rigged(Cluster(scenario)) as rig:
        assert list((await rig.operator.certify(wanted)).failed_nodes) == failed


async def test_a_speed_that_nothing_can_judge_is_undecided():
    report, _ = await certify(fleet(4), "training/transformer", testScale="full-scale")
    assert [node.cause for node in report.verdict.undecided] == [OpenCause.NO_REFERENCE] * 4
