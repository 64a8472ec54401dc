"""Diagnoses with a trial on each rail at once."""

from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.diagnosis.planner import Case
from seatrial_aggregator.model.planning import (
    Clue,
    ClueSource,
    Node,
    Options,
    Outcome,
    Trial,
    TrialResult,
)
from seatrial_catalog.results.verdict import OpenCause, Result
from tests.aggregator.diagnosis.planner.driving import diagnose, each, fleet

RAILS = 4
FULL = 50.0


def blocks(count=3, racks=3, size=4):
    return [
        replace(node, domains=(f"block-{index // (racks * size)}", *node.domains))
        for index, node in enumerate(fleet(*[size] * count * racks, rails=RAILS))
    ]


def cluster(nodes, on_rail=lambda *_: 1, *, noise=0.01, capacity=None):
    """`on_rail` gives a share of full speed, or an outcome, from a trial's nodes and one rail.

    `capacity` is how many flows each leaf's uplink carries at full speed.
    """
    random, by_name = Random(0), {node.name: node for node in nodes}

    def run(trials):
        racks = {trial: {by_name[name].domains for name in trial.nodes} for trial in trials}
        leaving = [(r, t.rail) for t in trials if len(racks[t]) > 1 for r in racks[t]]

        def answer(trial):
            members, shares = [by_name[name] for name in trial.nodes], []
            for rail in range(RAILS) if trial.rail is None else [trial.rail]:
                shares.append(on_rail(members, rail))
                for rack in racks[trial] if capacity and len(racks[trial]) > 1 else ():
                    shares.append(capacity / sum(leaving.count((rack, r)) for r in (rail, None)))
            if outcomes := [share for share in shares if isinstance(share, Outcome)]:
                return outcomes[0]
            width = RAILS if trial.rail is None else 1
            return FULL * width * min(1, *shares) * random.lognormvariate(0, noise)

        return each(answer)(trials)

    return run


def run_on(nodes, *how, options=None, **physics):
    return diagnose(nodes, cluster(nodes, *how, **physics), parallel_rails=True, **options or {})


def nics(effects):
    return lambda members, rail: next(
        (effects[key] for node in members if (key := (node.name, rail)) in effects), 1
    )


def located(run):
    return [(fault.kind, fault.domains, fault.rail) for fault in run.verdict.fabric]


def inside(domain, members):
    return [node.domains[: len(domain)] == domain for node in members]


def test_a_healthy_fleet_loads_every_tier_on_every_rail_and_passes_in_five_rounds():
    nodes = blocks()
    run = run_on(nodes)
    assert (run.verdict.result, len(run.rounds)) == (Result.PASSED, 5)
    place = {node.name: node.domains for node in nodes}
    for number, differing in enumerate([2, 1, 0]):
        trials = [result.trial for result in run.rounds[number]]
        assert len(trials) == len(nodes) * RAILS / 2
        apart = [sum(map(str.__ne__, *map(place.get, trial.nodes))) for trial in trials]
        assert apart.count(differing) > 0.9 * len(trials)
    assert {result.trial.rail for result in run.rounds[3]} == {None}


def test_repeat_count_repeats_the_pairs_on_all_rails_too():
    run = run_on(fleet(6, rails=RAILS), options={"repeat_count": 2})
    assert [len(trial.nodes) for trial in run.trials if trial.rail is None] == [2] * 6 + [6] * 2


def test_every_bad_nic_of_every_node_is_named_in_one_run():
    bad = {("n1", 0): 0.8, ("n1", 3): Outcome.FAILED, ("n2", 0): 0.5, ("n30", 2): Outcome.TIMEOUT}
    run = run_on(blocks(), nics(bad))
    assert run.failed == {"n1": ("rail-0", "rail-3"), "n2": ("rail-0",), "n30": ("rail-2",)}
    assert (run.fabric, len(run.verdict.passed)) == ([], 33)


def test_a_node_that_is_slow_on_every_rail_is_blamed_whole():
    run = run_on(blocks(), nics({("n5", rail): 0.6 for rail in range(RAILS)}))
    assert run.failed == {"n5": ()}


@pytest.mark.parametrize("count", range(3, 9))
def test_a_nic_at_84_percent_is_named_in_a_small_cluster(count):
    run = run_on(fleet(count, rails=RAILS), nics({("n1", 2): 0.84}))
    assert (run.failed, len(run.verdict.passed)) == ({"n1": ("rail-2",)}, count - 1)


def test_between_two_nodes_a_slow_rail_names_neither_and_passes_neither():
    run = run_on(fleet(2, rails=RAILS), nics({("n1", 2): 0.5}))
    assert (run.failed, run.verdict.passed, run.verdict.result) == ({}, (), Result.FAILED)


RACK, BLOCK = ("block-1", "rack-4"), ("block-1",)


@pytest.mark.parametrize(
    ("fault", "is_hit"),
    [
        (("rail", RACK, 1), lambda m: any(inside(RACK, m))),
        (("uplink", RACK, 1), lambda m: len(set(inside(RACK, m))) == 2),
        (("uplink", RACK, None), lambda m: len(set(inside(RACK, m))) == 2),
        (("uplink", BLOCK, None), lambda m: len(set(inside(BLOCK, m))) == 2),
        (("spine", BLOCK, None), lambda m: all(inside(BLOCK, m)) and m[0].domains != m[-1].domains),
        (("spine", BLOCK, 1), lambda m: any(inside(BLOCK, m)) and m[0].domains != m[-1].domains),
        (("spine", (), 1), lambda m: m[0].domains[0] != m[-1].domains[0]),
    ],
)
def test_each_part_of_the_fabric_is_named_and_blames_no_node(fault, is_hit):
    def on_rail(members, rail):
        return 0.7 if fault[2] in (None, rail) and is_hit(members) else 1

    run = run_on(blocks(), on_rail)
    assert (located(run), run.failed, len(run.verdict.passed)) == ([fault], {}, 36)


def test_a_fabric_built_with_half_the_capacity_is_measured_and_still_shows_a_slow_nic():
    run = run_on(blocks(), nics({("n7", 1): 0.8}), capacity=2)
    assert (run.failed, run.fabric) == ({"n7": ("rail-1",)}, [])
    assert [tier.ratio for tier in run.verdict.oversubscribed] == [pytest.approx(2, abs=0.1)] * 2


@pytest.mark.parametrize("domain", [RACK, BLOCK])
def test_an_uplink_that_is_slower_than_its_tier_was_built_is_named(domain):
    def on_rail(members, _):
        return 0.25 if len(set(inside(domain, members))) == 2 else 1

    run = run_on(blocks(), on_rail, capacity=2)
    assert (located(run), run.failed) == ([("uplink", domain, None)], {})
    assert all(tier.ratio == pytest.approx(2, abs=0.1) for tier in run.verdict.oversubscribed)


@pytest.mark.parametrize(
    ("fault", "is_hit"),
    [
        (
            ("spine", BLOCK, None),
            lambda m: len({n.domains for n in m if n.domains[:1] == BLOCK}) > 1,
        ),
        (("uplink", BLOCK, None), lambda m: len(set(inside(BLOCK, m))) == 2),
    ],
)
def test_a_part_that_only_lone_flows_show_to_be_slow_is_named(fault, is_hit):
    run = run_on(blocks(racks=4, size=16), lambda m, _: 0.7 if is_hit(m) else 1, capacity=8)
    assert (located(run), run.failed) == ([fault], {})


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_nodes_run_enough_all_rail_pairs_to_be_held_to_an_earlier_run(count):
    run = run_on(fleet(count, rails=RAILS))
    assert sum(len(trial.nodes) == 2 and trial.rail is None for trial in run.trials) >= 3


@pytest.mark.parametrize("effect", [0.3, Outcome.FAILED])
def test_a_worse_nic_behind_a_slow_leaf_is_named_with_it(effect):
    def on_rail(members, rail):
        own = nics({("n17", 1): effect})(members, rail)
        return 0.7 if own == 1 and rail == 1 and any(inside(RACK, members)) else own

    run = run_on(blocks(), on_rail)
    assert (located(run), run.failed) == ([("rail", RACK, 1)], {"n17": ("rail-1",)})


@pytest.mark.parametrize("other", ["n1", "n2", "n3"])
@pytest.mark.parametrize("rail", range(2))
def test_two_slow_nics_among_four_nodes_are_not_taken_for_their_leaf(other, rail):
    run = run_on(fleet(4, rails=RAILS), nics({("n0", rail): 0.5, (other, rail): 0.5}))
    assert (run.failed.keys(), run.fabric) == ({"n0", other}, [])


@pytest.mark.parametrize("slow", ["n0", "n1", "n2"])
def test_one_of_three_nodes_that_is_slow_only_on_all_rails_does_not_set_the_level(slow):
    def answer(trial):
        return FULL if trial.rail is not None else FULL * RAILS / (1 + (slow in trial.nodes))

    assert diagnose(fleet(3, rails=RAILS), each(answer), parallel_rails=True).failed == {slow: ()}


def test_a_slow_tier_is_not_taken_for_the_design_before_it_has_been_tried_unloaded():
    nodes = fleet(4, 4, 4, rails=RAILS)
    run = run_on(nodes, lambda members, _: 0.5 if members[0].domains != members[-1].domains else 1)
    assert (located(run), run.verdict.oversubscribed) == ([("spine", (), None)], ())
    for cut in range(1, len(run.rounds)):
        assert not Case(nodes, Options(parallel_rails=True), run.rounds[:cut]).conclude().passed


def test_very_noisy_readings_blame_nobody_and_pass_nobody():
    verdict = run_on(fleet(8, 8, rails=RAILS), nics({("n3", 0): 0.5}), noise=0.25).verdict
    assert (verdict.failed, verdict.passed) == ((), ())
    assert verdict.noise == pytest.approx(0.25, abs=0.08)
    assert OpenCause.NOISY in {node.cause for node in verdict.undecided}


def test_a_noisy_pair_with_no_peers_is_not_held_to_its_own_best_trial():
    speeds = iter([100.0, 60.0, 85.0, 55.0])
    run = diagnose(fleet(2), each(lambda _: next(speeds)))
    assert (run.verdict.result, len(run.rounds)) == (Result.PASSED, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_node_that_crashes_in_a_third_of_its_trials_is_named(seed):
    random, nodes = Random(seed), fleet(8, 8, rails=8)
    crashes = each(lambda t: Outcome.FAILED if "n3" in t.nodes and random.random() < 0.3 else FULL)
    assert diagnose(nodes, crashes, parallel_rails=True).failed.keys() == {"n3"}


def test_wrong_data_on_one_rail_is_pursued_to_its_node():
    turns = iter([True, False, False, False, False, True] * 9)
    run = run_on(
        fleet(6, 6, rails=RAILS),
        lambda m, rail: (
            Outcome.CORRUPT if rail == 2 and "n4" in [n.name for n in m] and next(turns) else 1
        ),
    )
    assert (run.failed, len(run.verdict.passed)) == ({"n4": ("rail-2",)}, 11)


def test_a_gpu_with_no_nic_shifts_no_rail():
    nodes = fleet(6, rails=RAILS, nics=("a", "b", "c", "d"))
    nodes[2] = replace(nodes[2], nics=("a", "", "c", "d"))
    run = run_on(nodes, nics({("n2", 2): 0.5}))
    assert run.failed == {"n2": ("c",)}
    assert not any("n2" in trial.nodes and trial.rail == 1 for trial in run.trials)


def test_rails_that_were_just_swept_are_tried_again_only_for_a_suspect():
    nodes, swept = fleet(6, 6, rails=RAILS), {"rails_were_swept": True}
    assert {trial.rail for trial in run_on(nodes, options=swept).trials} == {None}
    run = run_on(nodes, nics({("n4", 1): 0.5, ("n4", 2): 0.5}), options=swept)
    assert run.failed == {"n4": ("rail-1", "rail-2")}


@pytest.mark.parametrize("source", [ClueSource.COUNTERS, ClueSource.LOG])
def test_clues_choose_between_the_ends_of_a_bad_trial_and_alone_blame_nobody(source):
    nodes = fleet(4, rails=RAILS)
    good = TrialResult(Trial(("n2", "n3"), 0), Outcome.COMPLETED, FULL)
    bad = TrialResult(Trial(("n0", "n1"), 0), Outcome.FAILED, clues=(Clue("n1", source, "rail-0"),))
    [planner] = Case(nodes, Options(parallel_rails=True), [[good, bad]])._planners()
    assert planner.standing.doubts[0].element.node == "n1"
    assert not planner.standing.failed


@pytest.mark.parametrize(("size", "levels", "repeats"), [(3, 0, 30), (8, 2, 15), (9, 3, 9)])
def test_many_repeats_do_not_use_up_a_healthy_nodes_trials(size, levels, repeats):
    places = (tuple(f"d{n >> shift}" for shift in range(levels, 0, -1)) for n in range(size))
    nodes = [Node(f"n{number}", place, rails=2) for number, place in enumerate(places)]
    cluster = each(lambda trial: 100 if trial.rail is None else 50)
    run = diagnose(nodes, cluster, parallel_rails=True, repeat_count=repeats)
    assert len(run.verdict.passed) == size
