import json
from datetime import UTC, datetime

import pytest

from seatrial_aggregator.fleet.questions.gate import faults_between
from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.fleet.requirement import RequiredChecks
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.model.listings import FabricFaultSummary, NodeSummary
from seatrial_catalog.entries.library import load_entries
from tests.aggregator.fleet.questions.support import ALL, ask, eventually, gate, run
from tests.aggregator.fleet.steps import GEMM, at_least, plant, repair
from tests.aggregator.fleet.support import names
from tests.support.simulated import ALL_REDUCE, fleet, spec

FOUR = names(1, 2, 3, 4)
NOW = datetime(2030, 1, 1, tzinfo=UTC)


async def past_its_first_category(yard, name):
    """Asked on the run's own loop, so that the run cannot get far ahead."""

    async def is_past():
        state, _ = yard.history._manager.progress(name)
        return len(state.categories) > 1

    await eventually(is_past)


async def test_it_opens_only_for_current_passes_of_what_is_required(yard):
    await yard.start(fleet(4))
    assert await gate(yard) == (3, dict.fromkeys(FOUR, "NotCertified"))
    await yard.operator.certify(spec())
    assert await gate(yard) == (0, {})
    assert await gate(yard, "-l seatrial.dev/rack=rack-1") == (0, {})
    assert await gate(yard, f"{ALL} --require quick") == (3, dict.fromkeys(FOUR, "MissingPass"))

    yard.clock.move_date(days=8)
    await yard.operator.certify(spec(GEMM))
    assert await gate(yard, f"{ALL} --max-age 9d") == (0, {})
    too_old = dict.fromkeys(FOUR, "PassTooOld")
    assert await gate(yard, f"{ALL} --max-age 7d") == (3, too_old)
    assert await gate(yard, f"{ALL} --max-age 7d --require {GEMM}") == (3, too_old)

    await plant(yard, "xid:node=gpu-0002")
    await yard.until("gpu-0002", lambda one: one.node.readiness == "not-ready")
    assert await gate(yard) == (1, {"gpu-0002": "ProbeFault"})
    assert "gpu-0002" in (await run(yard, f"gate {ALL}")).out
    assert await gate(yard, "--nodes gpu-0001,gpu-0003") == (0, {})

    for flags in (
        "",
        "--nodes ''",
        "--nodes ,",
        "--nodes gpu-0001 --nodes ''",
        "-l seatrial.dev/rack=rack-1 -l ''",
        "--nodes gpu-[0001-0005]",
        "--nodes gpu-[1",
        "-l ''",
        "-l seatrial.dev/rack=rack-9",
        "--nodes gpu-0001 --require ''",
        "--nodes gpu-0001 --require quik",
        "--nodes gpu-0001 --max-age ''",
        "--nodes gpu-0001 --max-age 0",
        "--nodes gpu-0001 --max-age nan",
    ):
        done = await run(yard, f"gate {flags}")
        assert (done.status, done.out) == (2, ""), flags


async def test_an_uplink_shuts_it_only_for_jobs_that_cross_it(yard):
    await yard.start(fleet(12))
    faults = await plant(yard, "slow-uplink:domain=rack-2")
    await yard.operator.certify(spec())
    assert await gate(yard, "--nodes gpu-[0005-0008]") == (0, {})
    assert await gate(yard, "--nodes gpu-[0001-0004,0009-0012]") == (0, {})
    assert await gate(yard, "--nodes gpu-[0004-0005]") == (1, {})
    [fault] = (await ask(yard, "gate --nodes gpu-[0004-0005]"))["fabricFaults"]

    await ask(yard, f"silence add {fault['id']} --for 1h --reason known")
    assert await gate(yard, "--nodes gpu-[0004-0005]") == (1, {})
    assert (await run(yard, "status -o worklist-csv")).out.count("\n") == 1

    await repair(yard, faults)
    await yard.operator.certify(spec())
    assert await gate(yard, "--nodes gpu-[0004-0005]") == (0, {})
    changes = (await ask(yard, "status --since 1h"))["changes"]["changes"]
    assert "fabric-closed" in [one["kind"] for one in changes]


async def test_what_a_long_run_has_found_shuts_it_before_that_run_ends(yard):
    await yard.start(fleet(4, trial_duration=0.05))
    await yard.operator.certify(spec())
    await plant(yard, "slow-gpu:node=gpu-0002,gpu=1")
    flags = f"--category {GEMM} --category stress/burn-in --duration 10d --name long"
    await run(yard, f"certification run {flags}")

    async def in_the_burn_in():
        return [one for one in (await ask(yard, "status"))["runs"] if one["categoriesDone"]]

    [under_way] = await eventually(in_the_burn_in)
    assert (under_way["name"], under_way["failingNodes"]) == ("long", ["gpu-0002"])
    assert "long on 4 nodes" in (await run(yard, "status")).out
    assert await gate(yard) == (3, {"gpu-0002": "FailingInRun"})
    await yard.cancel("long")


async def test_a_selector_cannot_leave_out_a_node_that_was_named(yard):
    await yard.start(fleet(8, "xid:node=gpu-0005"))
    await yard.operator.certify(spec())
    for command in ("gate", "sign-off"):
        in_rack = f"{command} -l seatrial.dev/rack=rack-1 --nodes gpu-0001"
        assert (await run(yard, in_rack)).status == 0
        assert (await run(yard, f"{in_rack},gpu-0005")).status == 2


@pytest.mark.parametrize("fault", ["corrupting-node:node=gpu-0002", "slow-gpu:node=gpu-0002"])
async def test_a_node_that_a_burn_in_has_failed_shuts_it_while_the_others_go_on(yard, fault):
    await yard.start(fleet(6, trial_duration=0.3))
    await yard.operator.certify(spec("communication/nccl-all-reduce", testScale="full-scale"))
    await plant(yard, fault)
    await run(yard, "certification run --category stress/burn-in --name long")

    async def holds_back_only_it():
        return await gate(yard) == (3, {"gpu-0002": "FailingInRun"})

    await eventually(holds_back_only_it)
    await yard.cancel("long")


async def test_a_leaf_that_a_run_has_found_shuts_it_even_for_one_node(yard):
    await yard.start(fleet(12, trial_duration=0.15))
    await yard.operator.certify(spec())
    await plant(yard, "slow-leaf:domain=rack-2,rail=1")
    flags = f"--category {ALL_REDUCE} --category stress/burn-in --duration 10d --name long"
    await run(yard, f"certification run {flags}")
    await past_its_first_category(yard, "long")
    assert await gate(yard, "--nodes gpu-0005") == (3, {"gpu-0005": "FailingInRun"})
    await yard.cancel("long")


async def test_a_pass_ages_from_the_end_of_its_own_check(yard):
    await yard.start(fleet(3, trial_duration=0.05))
    flags = f"--category {GEMM} --category stress/burn-in --deadline 20d --name long"
    await run(yard, f"certification run {flags}")
    await past_its_first_category(yard, "long")
    yard.clock.move_date(days=3)
    # As a probe would that sees a GPU throttle under the burn-in.
    check = {"category": GEMM, "scale": "intra-node"}
    later = CheckResult(**check, status="failed", certification="", at=yard.clock.now())
    yard.fleet.state.require_pass("gpu-0002", later, RetestConditions(**check))
    await run(yard, "certification report long --wait")
    assert await gate(yard, "--nodes gpu-0002") == (1, {"gpu-0002": "CertificationFailed"})
    await yard.operator.certify(spec())
    recent = "--nodes gpu-0001 --max-age 2d --require"
    assert await gate(yard, f"{recent} stress/burn-in") == (0, {})
    assert await gate(yard, f"{recent} {GEMM}") == (3, {"gpu-0001": "PassTooOld"})
    [node] = (await ask(yard, "sign-off --nodes gpu-0001"))["nodes"]
    assert all(check["figures"] for check in node["checks"])


async def test_an_easier_pass_leaves_a_harder_one_standing_with_its_own_age(yard, tmp_path):
    step = {"category": ALL_REDUCE, "options": {"repeatCount": 2, "thresholds": at_least(100)}}
    (tmp_path / "suites").mkdir()
    suite = {"schemaVersion": 1, "name": "hard", "categories": [step]}
    (tmp_path / "suites/hard.yaml").write_text(json.dumps(suite))
    await yard.start(fleet(4), catalog_dirs=(tmp_path,))
    hard = f"{ALL} --require hard"
    await yard.operator.certify(spec(repeatCount=2))
    assert (await gate(yard, hard))[0] == 3
    await yard.operator.certify({"suite": "hard"})
    yard.clock.move_date(days=20)
    for _ in range(2):
        await yard.operator.certify(spec())
    assert (await gate(yard, hard))[0] == 0
    assert (await gate(yard, f"{ALL} --max-age 1d"))[0] == 0
    assert (await gate(yard, f"{hard} --max-age 1d"))[0] == 3

    await plant(yard, "reboot:node=gpu-0001")
    await yard.until("gpu-0001", lambda one: one.node.reason_code == "CertificationLapsed")
    await yard.operator.certify(spec())
    assert await gate(yard, hard) == (3, {"gpu-0001": "MissingPass"})
    yard.clock.move_date(days=11)
    await yard.until("gpu-0002", lambda one: not one.node.certifications[0].harder)
    assert await gate(yard, hard) == (3, dict.fromkeys(FOUR, "MissingPass"))


async def test_a_node_that_hides_its_nvlink_domain_is_still_asked_for_that_check(yard):
    await yard.start(fleet(2, hardware="gb200-ib"))
    observed = yard.fleet._observed
    observed["gpu-0002"] = observed["gpu-0002"].model_copy(update={"features": ()})
    held_back = (await ask(yard, "gate --nodes gpu-0002 --require quick"))["heldBack"]
    assert "communication/nccl-multi-node-nvlink" in held_back[0]["needs"]


def test_one_scale_does_not_stand_in_for_another_that_the_suite_also_runs():
    nvlink = "communication/nccl-multi-node-nvlink"
    passed = CheckResult(
        category=nvlink, scale="intra-rack", status="passed", certification="a", at=NOW
    )
    required = RequiredChecks.named(["acceptance"], load_entries())
    needs = required.needs([passed], "gpu", ["multi-node-nvlink"])
    assert [need.scale for need in needs if need.category == nvlink] == ["full-scale"]


PLACES = {
    "a": ("b1", "r1"),
    "b": ("b1", "r1"),
    "c": ("b1", "r2"),
    "d": ("b2", "r3"),
    "e": ("b2", "r3"),
    "x": (),
}
UPLINK = {"kind": "uplink", "domains": ("b1", "r1"), "nodes": "a"}
SPINE = {"kind": "spine", "domains": ("b1",), "nodes": "abc"}
PATH = {"kind": "path", "nodes": "ad"}
BOUNDARY = {"kind": "boundary", "nodes": "abde", "sides": (("a", "b"), ("d", "e"))}
UNLOCATED = {"kind": "unlocated", "nodes": "ab"}


@pytest.mark.parametrize(
    ("fault", "crossing", "avoiding"),
    [
        (UPLINK, "ac bc bx cx", "a ab cd"),
        (UPLINK | {"domains": ("by-other-labels",)}, "ab cd", "a"),
        (SPINE, "ac ad dx", "ab de c"),
        (SPINE | {"domains": (), "nodes": "abcde"}, "ad", "ac"),
        (PATH, "ad abd", "ab de"),
        (BOUNDARY, "ad ac", "ab de cx"),
        (UNLOCATED, "ab ad", "a de"),
        (UNLOCATED | {"domains": ("b1",)}, "cd", "de"),
        ({"kind": "rail", "nodes": "ab", "blocks_nodes": True}, "a ad", "cd"),
    ],
)
def test_which_jobs_a_fabric_fault_lies_between(fault, crossing, avoiding):
    words = dict.fromkeys(["id", "title", "message", "retest", "certification"], "")
    fields = words | {"blocks_nodes": False, "categories": (), "found_at": NOW} | fault
    summary = FabricFaultSummary(**fields | {"nodes": tuple(fault["nodes"])})

    def is_between(job):
        ready = {"readiness": "ready", "reason": "", "connected": True, "labels": {}}
        view = FleetView(
            at=NOW,
            nodes=[NodeSummary(name=name, domains=PLACES[name], **ready) for name in job],
            fabric_faults=[summary],
            runs=(),
            required=(),
            known={},
            place_of=PLACES.get,
        )
        return bool(faults_between(view))

    assert list(filter(is_between, f"{crossing} {avoiding}".split())) == crossing.split()
