"""A saved report as a later run's expectation."""

import json

import pytest

from seatrial.submission import Submission, as_json
from seatrial_aggregator.report.compare.comparison import compare
from seatrial_aggregator.report.compare.levels import baseline_from
from seatrial_common.errors import InputError
from tests.aggregator.report.runs import (
    ALL_REDUCE,
    CRASH,
    GEMM,
    SLOW_NIC,
    as_if_real,
    edited,
    run,
    save,
)

SLOWER = "slow-fleet:speed=0.88"


def held_to(report, **options):
    baseline = baseline_from(as_if_real(report), source="then.json")
    return json.dumps({"baseline": baseline.model_dump(mode="json"), **options})


def test_it_catches_a_uniformly_slower_fleet_that_peers_and_the_floor_pass():
    assert run(SLOWER).result == "PASSED"
    report = run(SLOWER, options=held_to(run()))
    verdict, [fault] = report.verdict, report.verdict.fabric
    assert (report.result, verdict.failed, verdict.passed) == ("FAILED", (), ())
    assert (fault.kind, len(verdict.undecided), verdict.certified_groups) == ("unlocated", 16, ())
    assert f"below the baseline {run().name}" in fault.message
    pairs, then = report.categories[0].measurements[0], run().categories[0].measurements[0]
    assert (pairs.judge, pairs.expected) == ("baseline", pytest.approx(then.median, rel=0.02))
    assert run().name in pairs.source
    assert "the baseline is" in report.categories[0].failed_groups[0].reason


def test_dropping_the_baseline_recovers_nothing():
    caught = run(SLOWER, options=held_to(run()))
    later = {"not-measured": run(SLOWER), "recovered": run(seed=1, options=held_to(run()))}
    for change, report in later.items():
        assert [one.change for one in compare(caught, report).fabric] == [change]
    assert [one.change for one in compare(run(), caught).fabric] == ["regressed"]


def test_a_fleet_as_fast_as_before_passes_and_names_its_baseline():
    report = run(seed=1, options=held_to(run()))
    assert (report.result, report.verdict.notes) == ("PASSED", run().verdict.notes)
    whole = [one for one in report.categories[0].measurements if not one.path]
    assert whole
    assert all(run().name in one.source for one in whole)


def test_a_slow_node_is_still_blamed_alone():
    report = run(SLOW_NIC, options=held_to(run()))
    assert [node.name for node in report.verdict.failed] == ["gpu-0006"]
    assert (len(report.verdict.passed), report.verdict.fabric) == (15, ())


def test_slower_gpus_fail_the_category_and_blame_neither_nodes_nor_fabric():
    options = held_to(run(size=4, categories=(GEMM,)))
    faults = [f"slow-gpu:node=gpu-000{n},gpu={g},speed=0.8" for n in range(1, 5) for g in range(8)]
    report = run(*faults, size=4, categories=(GEMM,), options=options)
    assert (report.result, report.verdict.failed, report.verdict.fabric) == ("FAILED", (), ())
    assert "avgTFLOPsPerGPU is 20% below the baseline" in report.verdict.undecided[0].message


def test_one_slow_trial_keeps_its_nodes_from_passing_and_fails_nothing():
    options = held_to(run(), nodes=["gpu-0001", "gpu-0002"], testScale="full-scale")
    report = run("slow-fleet:speed=0.85", options=options)
    assert (report.result, len(report.verdict.undecided)) == ("INCOMPLETE", 2)


def test_a_threshold_that_is_to_decide_alone_does_and_the_report_says_so():
    options = held_to(run(), thresholds={"busBandwidthGBps": "value > 200"}, thresholdsOnly=True)
    report = run(SLOWER, options=options)
    assert report.result == "PASSED"
    assert any("a threshold alone decides it" in note for note in report.verdict.notes)


def test_other_hardware_sets_no_expectation_and_the_report_says_so():
    report = run(SLOWER, options=held_to(edited(run(), ("dgx-h100-ib", "dgx-b200-ib"))))
    assert report.result == "PASSED"
    assert any("was not compared with baseline" in note for note in report.verdict.notes)


def test_trials_that_failed_or_had_a_failed_node_do_not_set_it():
    report = run(SLOW_NIC, CRASH)
    sound = [
        trial
        for trials in report.categories[0].rounds
        for trial in trials
        if trial.passed and trial.rail is None and set(trial.nodes) <= set(report.verdict.passed)
    ]
    levels = baseline_from(as_if_real(report), source="a").levels
    assert sum(level.samples for level in levels) == len(sound) < report.categories[0].jobs
    assert min(level.median for level in levels) > 300


def test_a_simulated_run_or_one_with_no_good_trial_is_refused():
    with pytest.raises(InputError, match=r"a\.json: devices: its results are simulated"):
        baseline_from(run(), source="a.json")
    with pytest.raises(InputError, match=r"a\.json: no speed in it"):
        baseline_from(as_if_real(run("slow-fleet", size=4)), source="a.json")


def test_the_flag_puts_a_small_field_in_the_spec(tmp_path):
    saved = save(as_if_real(run()), tmp_path / "then.json")
    submission = Submission(file=None, categories=[ALL_REDUCE], baseline=saved)
    baseline = json.loads(as_json(submission.certification()))["spec"]["baseline"]
    assert len(json.dumps(baseline)) < 2000
    assert "gpu-0001" not in json.dumps(baseline)
    assert run(SLOWER, options=json.dumps({"baseline": baseline})).result == "FAILED"
