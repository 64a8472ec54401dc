"""A node is ready only on proof, through the real services."""

import asyncio

import pytest

from seatrial_aggregator.model.conditions import Gap
from seatrial_aggregator.model.required_checks import RequiredCheck
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.spec.certification import CertificationSpec, Scale
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.aggregator.fleet.steps import GEMM, NODE, QUICK, at_least, having, plant, repair
from tests.aggregator.fleet.support import names
from tests.support.simulated import ALL_REDUCE, fleet, spec


@pytest.mark.parametrize("fault", ["blocked-fabric", "fleet-on-tcp"])
async def test_no_node_is_ready_on_a_fabric_that_does_not_work(yard, fault):
    await yard.start(fleet(4, fault))
    await yard.operator.certify(QUICK)
    assert await having(yard, "unknown") == yard.nodes


async def test_a_busy_node_is_unknown_with_what_it_needs(yard):
    await yard.start(fleet(5, f"tenant:node={NODE}"))
    await yard.operator.certify(QUICK)
    assert await having(yard, "unknown") == [NODE]
    assert (await yard.node(NODE)).needs == (ALL_REDUCE,)


async def test_probes_or_an_easy_collective_do_not_make_a_cleared_node_ready(yard):
    await yard.start(fleet(4, f"slow-nic:node={NODE},nic=5"))
    await yard.operator.certify(spec())
    await yard.operator.clear(NODE)
    tcp = [{"name": "NCCL_IB_DISABLE", "value": "1"}]
    for easy, gap in [
        (spec("diagnostics/node-health"), None),
        (spec(GEMM), None),
        (spec(maxBytes="64K"), Gap.SMALLER_MESSAGES),
        (spec(gpusPerNode=2), Gap.FEWER_GPUS),
        (spec(env=tcp), Gap.OVER_TCP),
        (spec(thresholds=at_least(1), thresholdsOnly=True), Gap.BELOW_EXPECTED),
    ]:
        assert (await yard.operator.certify(easy)).result == "PASSED"
        assert (await yard.node(NODE)).certifications[-1].gap == gap
        assert await having(yard, "unknown") == [NODE]


async def test_a_node_with_no_partner_is_ready_on_a_loaded_check(yard):
    await yard.start(
        Scenario.of([SimilarNodes(count=2), SimilarNodes(count=1, hardware="a100-ib")])
    )
    await yard.operator.certify(spec("diagnostics/node-health"))
    assert not await having(yard, "ready")
    await yard.operator.certify(spec(GEMM))
    assert await having(yard, "ready") == names(3)


async def test_every_required_check_must_pass_as_hard_as_its_suite_runs_it(yard):
    await yard.start(fleet(4), require=("quick",))
    await yard.operator.certify(spec("diagnostics/node-health", ALL_REDUCE, GEMM, duration="1s"))
    needs = (await yard.node(NODE)).needs
    assert needs == (GEMM, "communication/nccl-loopback-nvswitch")
    await yard.operator.certify(spec(*needs))
    assert await having(yard, "ready") == yard.nodes


@pytest.mark.parametrize(
    ("suite", "passed_at", "missing"),
    [
        (["diagnose"], "intra-rack", []),
        (["diagnose"], "intra-node", ["diagnose"]),
        (["intra-rack"], "intra-rack", []),
        (["intra-rack"], "full-scale", ["intra-rack"]),
        (["diagnose", "full-scale"], "full-scale", ["diagnose"]),
    ],
)
def test_a_pass_at_another_scale_counts_only_where_none_was_chosen(suite, passed_at, missing):
    [category] = spec()["categories"]
    categories = [category | {"options": {"testScale": scale}} for scale in suite]
    wanted = CertificationSpec.model_validate({"categories": categories})
    checks = RequiredCheck.all_of(resolve(wanted, load_entries()))
    assert [one.scale for one in checks if not one.is_run_at(Scale(passed_at))] == missing


@pytest.mark.parametrize("fault", ["blocked-fabric", f"crashing-node:node={NODE}"])
async def test_a_run_that_goes_badly_suspends_an_older_pass_until_a_new_one(yard, fault):
    await yard.start(fleet(2))
    await yard.operator.certify(spec())
    planted = await plant(yard, fault)
    assert (await yard.operator.certify(spec())).result == "INCOMPLETE"
    assert not await having(yard, "ready")
    await repair(yard, planted)
    await yard.operator.certify(spec())
    assert await having(yard, "ready") == yard.nodes


async def test_a_cancel_keeps_the_doubts_of_categories_that_had_finished(yard):
    await yard.start(fleet(4, trial_duration=0.05))
    await yard.operator.certify(spec())
    await plant(yard, f"corrupting-node:node={NODE}")
    later = asyncio.Event()
    running = yard.operator.certify(
        spec(ALL_REDUCE, "stress/burn-in", testScale="full-scale"),
        name="cut",
        on_progress=lambda now: now.round and not now.round.later_categories and later.set(),
    )
    await asyncio.gather(running, cancel_once(yard, later, "cut"))
    assert not await having(yard, "ready")


async def cancel_once(yard, event, run):
    await event.wait()
    await yard.cancel(run)
