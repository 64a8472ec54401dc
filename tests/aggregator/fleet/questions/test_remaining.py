"""`certification run --remaining`."""

from seatrial_aggregator.model.report import Report
from tests.aggregator.fleet.questions.support import NOTICE, ask, eventually, gate, run
from tests.aggregator.fleet.steps import GEMM, QUICK, plant, repair
from tests.aggregator.fleet.support import names
from tests.support.simulated import ALL_REDUCE, fleet, spec

REMAINING = "certification run --suite quick --remaining"
EIGHT = "--nodes gpu-[0001-0008] --require quick"


async def remaining(yard, command=REMAINING):
    return Report.model_validate(await ask(yard, f"{command} --wait"))


def passed(report):
    return {part.name: list(part.verdict.passed) for part in report.categories}


async def test_each_node_runs_only_what_it_lacks_in_one_run(yard):
    await yard.start(fleet(8))
    faults = await plant(yard, "slow-nic:node=gpu-0002,nic=3", "slow-gpu:node=gpu-0005,gpu=1")
    await yard.operator.certify(QUICK | {"target": {"nodeNames": names(1, 2, 3, 4, 5, 6, 7)}})
    await repair(yard, faults[:1])

    report = await remaining(yard)
    assert report.failed_nodes == ("gpu-0005",)
    assert (report.total_nodes, list(report.verdict.passed)) == (3, names(2, 8))
    assert passed(report) == {
        "diagnostics/node-health": names(8),
        GEMM: names(8),
        "communication/nccl-loopback-nvswitch": names(8),
        ALL_REDUCE: names(2, 8),
    }
    assert await gate(yard, EIGHT) == (1, {"gpu-0005": "CertificationFailed"})

    await repair(yard, faults[1:])
    assert passed(await remaining(yard)) == {GEMM: names(5), ALL_REDUCE: names(5)}
    assert await gate(yard, EIGHT) == (0, {})
    runs, done = await yard.runs(), await run(yard, f"{REMAINING} -o json")
    assert (done.status, done.json["needs"], await yard.runs()) == (0, [], runs)

    harder = await remaining(yard, f"{REMAINING} --nodes gpu-0001 --duration 10m")
    assert passed(harder) == {GEMM: names(1)}
    whole = f"certification run --category {ALL_REDUCE} --test-scale full-scale --remaining"
    assert passed(await remaining(yard, whole)) == {ALL_REDUCE: names(*range(1, 9))}


async def test_nothing_left_to_run_is_no_pass_of_a_node_with_a_fault(yard):
    await yard.start(fleet(4))
    await ask(yard, f"maintenance start gpu-0004 {NOTICE}")
    command = f"certification run --category {ALL_REDUCE} --remaining"
    report = await remaining(yard, command)
    assert (report.result, [one.name for one in report.verdict.untested]) == (
        "INCOMPLETE",
        names(4),
    )
    await ask(yard, "maintenance end gpu-0004")
    await remaining(yard, command)

    await plant(yard, "slow-gpu:node=gpu-0002,gpu=1")
    await yard.operator.certify(spec(GEMM))
    done = await run(yard, command)
    assert (done.status, "gpu-0002" in done.out) == (1, True)


async def test_a_target_that_partners_another_is_judged_and_the_run_resumes(yard):
    await yard.start(fleet(4, trial_duration=0.02))
    await yard.operator.certify(spec(nodes=names(1, 2, 3)))
    await yard.operator.certify(spec(GEMM, nodes=names(4)))
    await ask(yard, "nodes clear gpu-0001")
    await yard.operator.certify(spec(GEMM, nodes=names(1)))
    await yard.operator.certify(spec(nodes=names(4)))
    await plant(yard, "slow-nic:node=gpu-0002,nic=3")

    both = f"--category {GEMM} --category {ALL_REDUCE}"
    await run(yard, f"certification run {both} --remaining --name rest")

    async def has_begun():
        runs = (await ask(yard, "status"))["runs"]
        return not runs or runs[0]["categoriesDone"]

    await eventually(has_begun)
    await yard.serve()
    report = Report.model_validate(await ask(yard, "certification report rest --wait"))
    assert passed(report) == {GEMM: names(2, 3), ALL_REDUCE: names(1)}
    assert report.failed_nodes == ("gpu-0002",)
    assert await gate(yard) == (1, {"gpu-0002": "CertificationFailed"})
