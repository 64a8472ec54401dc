"""What regressed and what recovered, and all that must not be called either."""

import json
import random

import pytest

from seatrial_aggregator.report.compare.comparison import compare
from seatrial_aggregator.report.compare.text import comparison_lines
from seatrial_catalog.spec.baseline import Level, Likeness
from seatrial_common.errors import InputError
from tests.aggregator.report.runs import (
    ALL_REDUCE,
    CRASH,
    GEMM,
    SLOW_NIC,
    UPLINK,
    as_if_real,
    run,
    save,
)
from tests.support.command import seatrial


def nodes(comparison, change):
    return [node.name for node in comparison.nodes if node.change == change]


def fabric(comparison):
    return {one.title: one.change for one in comparison.fabric}


def only(*names):
    return json.dumps({"nodes": names})


def test_two_healthy_runs_differ_only_by_noise():
    comparison = compare(run(), run(seed=1))
    assert (comparison.result, comparison.unchanged_nodes) == ("NO_REGRESSION", 16)
    assert {one.change for one in comparison.measurements} == {"unchanged"}
    assert any(one.difference for one in comparison.measurements)


@pytest.mark.parametrize(("samples", "noise"), [(1, 0.02), (4, 0.03), (10, 0.06), (200, 0.1)])
def test_noise_is_seldom_past_the_margin_and_a_real_fall_always_is(samples, noise):
    draw = random.Random(samples)
    like = Likeness(category="a/b", metric="m", hardware="h", nodes_per_trial=2)

    def falls(by):
        then, now = (
            Level.summarising(like, [draw.gauss(mean, mean * noise) for _ in range(samples)])
            for mean in (100, 100 * (1 - by))
        )
        return now.median < then.least(now)

    assert sum(falls(0) for _ in range(300)) <= 6
    assert all(falls(0.35) for _ in range(100))


def test_a_node_regresses_and_then_recovers():
    healthy, broken = run(), run(SLOW_NIC, CRASH)
    worse, better = compare(healthy, broken), compare(broken, healthy)
    assert nodes(worse, "regressed") == nodes(better, "recovered") == ["gpu-0006", "gpu-0011"]
    assert worse.nodes[0].components == ("mlx5_3",)
    assert (worse.result, better.result) == ("REGRESSED", "NO_REGRESSION")
    assert "regressed" not in {one.change for one in worse.measurements}
    assert nodes(compare(broken, broken), "still-failing") == ["gpu-0006", "gpu-0011"]


def test_another_part_failing_in_a_failed_node_is_no_regression():
    comparison = compare(run(SLOW_NIC, CRASH), run("slow-nic:node=gpu-0006,nic=5"))
    assert nodes(comparison, "still-failing") == ["gpu-0006"]
    assert nodes(comparison, "recovered") == ["gpu-0011"]


@pytest.mark.parametrize(
    "later",
    [
        lambda: run("tenant:node=gpu-0006", "tenant:node=gpu-0011"),
        lambda: run(options=only("gpu-0001", "gpu-0002")),
        lambda: run(categories=(GEMM,)),
        lambda: run(options='{"testScale": "intra-node"}'),
    ],
    ids=["busy", "left out", "another category", "another scale"],
)
def test_a_failure_that_was_not_put_to_the_same_test_has_not_recovered(later):
    comparison = compare(run(SLOW_NIC, CRASH), later())
    assert not nodes(comparison, "recovered")
    assert {"gpu-0006", "gpu-0011"} <= set(nodes(comparison, "not-measured"))
    assert comparison.result == "INCOMPLETE"


def with_options(report, **options):
    categories = tuple(one.model_copy(update={"options": options}) for one in report.categories)
    return report.model_copy(update={"categories": categories})


@pytest.mark.parametrize(
    ("then", "now", "change"),
    [
        ({"duration": 3600}, {"duration": 60}, "not-measured"),
        ({}, {"gpusPerNode": 1}, "not-measured"),
        ({"repeatCount": 4}, {}, "not-measured"),
        ({"duration": 60}, {"duration": 3600, "repeatCount": 2, "timeoutPerJob": 9}, "recovered"),
    ],
)
def test_only_a_test_at_least_as_hard_shows_a_recovery(then, now, change):
    later = with_options(run(), **now)
    assert "gpu-0006" in nodes(compare(with_options(run(SLOW_NIC, CRASH), **then), later), change)
    assert set(fabric(compare(with_options(run(UPLINK), **then), later)).values()) == {change}


def test_a_pass_that_the_aggregator_did_not_take_for_a_retest_is_no_recovery():
    later = run().model_copy(update={"not_released_nodes": ("gpu-0006",)})
    comparison = compare(run(SLOW_NIC, CRASH), later)
    assert (nodes(comparison, "recovered"), comparison.result) == (["gpu-0011"], "INCOMPLETE")


def test_dropping_a_threshold_recovers_nothing_and_adding_one_regresses_nothing():
    slower = [f"slow-gpu:node=gpu-0001,gpu={gpu},speed=0.92" for gpu in range(8)]
    threshold = json.dumps({"thresholds": {"avgTFLOPsPerGPU": "value >= 655"}})
    strict = run(*slower, size=2, categories=(GEMM,), options=threshold)
    lax = run(*slower, size=2, categories=(GEMM,))
    assert nodes(compare(strict, lax), "not-measured") == ["gpu-0001"]
    assert nodes(compare(lax, strict), "newly-failing") == ["gpu-0001"]


@pytest.mark.parametrize(
    "fault", [UPLINK, "slow-leaf:domain=rack-2,rail=1", "bad-path:nodes=gpu-0001+gpu-0002"]
)
def test_the_fabric_regresses_and_recovers_only_where_traffic_crossed_it(fault):
    broken = run(fault)
    [title] = [one.title for one in broken.faults]
    assert fabric(compare(run(), broken)) == {title: "regressed"}
    assert fabric(compare(broken, run())) == {title: "recovered"}
    assert fabric(compare(broken, broken)) == {title: "still-failing"}
    elsewhere = run(options=only("gpu-0013", "gpu-0014"))
    assert fabric(compare(broken, elsewhere)) == {title: "not-measured"}


def test_an_uplink_short_of_capacity_does_not_recover_under_a_light_load():
    thin = run("thin-uplink:domain=rack-2,speed=0.3")
    gentle = run("thin-uplink:domain=rack-2,speed=0.3", options='{"maxConcurrent": 1}')
    assert not gentle.verdict.fabric
    assert fabric(compare(thin, gentle)) == {"Uplink of rack-2": "not-measured"}


def test_a_fleet_that_passes_more_slowly_has_regressed():
    before, after = run(), run("slow-fleet:speed=0.88")
    comparison = compare(before, after)
    assert (after.result, comparison.result, comparison.nodes) == ("PASSED", "REGRESSED", ())
    pairs = next(one for one in comparison.measurements if one.of.nodes_per_trial == 2)
    assert (pairs.change, pairs.difference) == ("regressed", pytest.approx(-0.12, abs=0.025))
    assert "improved" in {one.change for one in compare(after, before).measurements}


def test_another_message_size_is_not_compared():
    comparison = compare(run(), run(options='{"maxBytes": "64M"}'))
    assert {one.change for one in comparison.measurements} == {"not-measured", "new"}
    assert comparison.result == "INCOMPLETE"


def test_a_group_that_fails_with_no_part_to_blame_has_regressed():
    options = '{"testScale": "intra-rack"}'
    healthy, broken = run(options=options), run(SLOW_NIC, options=options)
    assert [(c.name, c.change) for c in compare(healthy, broken).categories] == [
        (ALL_REDUCE, "regressed")
    ]
    assert [c.change for c in compare(broken, healthy).categories] == ["recovered"]


def test_simulated_and_real_results_are_not_compared():
    with pytest.raises(InputError, match="same kind of device"):
        compare(run(), as_if_real(run()))


def test_the_text_fits_a_terminal_and_says_what_was_simulated():
    lines = list(comparison_lines(compare(run(UPLINK), run(SLOW_NIC, CRASH)).json_text()))
    text = "\n".join(lines)
    assert max(map(len, lines)) <= 80
    assert text.index("Regressed\n  gpu-0006 mlx5_3:") < text.index("Uplink of rack-2")
    assert text.count("SIMULATED") == 2


def test_the_command_reads_files_and_exits_with_the_result(tmp_path):
    good, bad = save(run(), tmp_path / "good.json"), save(run(SLOW_NIC, CRASH), tmp_path / "bad")
    done = seatrial("certification", "compare", good, bad, "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["result"]) == (1, "REGRESSED")
    assert seatrial("certification", "compare", "bad", "good.json", cwd=tmp_path).returncode == 0
    missing = seatrial("certification", "compare", good, "typo.json", cwd=tmp_path)
    assert (missing.returncode, missing.stderr) == (
        2,
        "error: typo.json: No such file or directory.\n",
    )
