from datetime import UTC, datetime

import pytest

from seatrial.client import pool_answers
from seatrial_aggregator.model.gate import Gate
from seatrial_aggregator.model.listings import (
    FabricFaultSummary,
    FleetStatus,
    RunUnderWay,
    SuiteProgress,
)
from seatrial_aggregator.model.requests import GateRequest

NOW = datetime.now(UTC)
UPLINK = FabricFaultSummary(
    id="uplink-1",
    kind="uplink",
    title="",
    nodes=("a1",),
    blocks_nodes=False,
    categories=(),
    message="",
    retest="",
    certification="",
    found_at=NOW,
)


def part(result="PASSED", **more):
    return Gate(result=result, at=NOW, devices=(), total_nodes=1, **more)


@pytest.mark.parametrize(
    ("results", "crossed", "joined"),
    [
        (["PASSED", "PASSED"], [], "PASSED"),
        (["PASSED", "PASSED"], [UPLINK], "FAILED"),
        (["PASSED", "INCOMPLETE"], [], "INCOMPLETE"),
        (["FAILED", "INCOMPLETE"], [], "FAILED"),
        ([], [], "INCOMPLETE"),
    ],
)
def test_a_gate_across_pools_is_as_bad_as_its_worst_part(results, crossed, joined):
    pool = FleetStatus(total_nodes=2, fabric_faults=crossed)
    parts = [pool_answers.towards_other_pools(part(one), pool, ["a2"]) for one in results]
    assert pool_answers.gate(GateRequest(), parts, []).result == joined


def test_a_fabric_fault_that_a_run_has_found_so_far_shuts_the_gate_towards_another_pool():
    run = RunUnderWay.model_construct(name="nightly", fabric_faults=("Uplink of rack-1",))
    pool = FleetStatus(total_nodes=2).model_copy(update={"runs": (run,)})
    parts = [pool_answers.towards_other_pools(part(), pool, ["a2"]), part()]
    gate = pool_answers.gate(GateRequest(), parts, [])
    assert gate.result == "INCOMPLETE"
    assert [(one.name, one.reason_code) for one in gate.held_back] == [("a2", "FailingInRun")]


def test_a_gate_claims_no_check_that_only_one_of_its_pools_requires():
    parts = [part(required=("quick", "acceptance")), part(required=("quick",))]
    assert pool_answers.gate(GateRequest(), parts, []).required == ("quick",)


def test_a_suite_is_not_done_while_a_pool_has_not_begun_it():
    done = SuiteProgress(name="acceptance", total_nodes=4, done=4)
    parts = [FleetStatus(total_nodes=4, progress=(done,)), FleetStatus(total_nodes=6)]
    (progress,) = pool_answers.status(parts, [], []).progress
    assert (progress.done, progress.total_nodes) == (4, 10)
