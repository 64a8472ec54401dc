from datetime import UTC, datetime

import pytest

from seatrial.client import pool_answers
from seatrial_aggregator.model.gate import Gate
from seatrial_aggregator.model.listings import FabricFaultSummary, FleetStatus, SuiteProgress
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
    parts = [Gate(result=one, at=NOW, devices=(), total_nodes=1) for one in results]
    assert pool_answers.gate(GateRequest(), parts, [], crossed).result == joined


def test_a_suite_is_not_done_while_a_pool_has_not_begun_it():
    done = SuiteProgress(name="acceptance", total_nodes=4, done=4)
    parts = [FleetStatus(total_nodes=4, progress=(done,)), FleetStatus(total_nodes=6)]
    (progress,) = pool_answers.status(parts, [], []).progress
    assert (progress.done, progress.total_nodes) == (4, 10)
