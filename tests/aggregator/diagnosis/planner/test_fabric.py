from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.model.planning import Outcome, TrialResult
from seatrial_catalog.results.verdict import Result
from tests.aggregator.diagnosis.planner.driving import (
    QUIET,
    diagnose,
    each,
    fleet,
    modelled,
    unlabelled,
)


def in_blocks(blocks, racks, size=8, **fields):
    return [
        replace(node, domains=(f"block-{index // (racks * size)}", *node.domains))
        for index, node in enumerate(fleet(*[size] * blocks * racks, **fields))
    ]


@pytest.mark.parametrize("effect", [0.5, Outcome.TIMEOUT])
@pytest.mark.parametrize("racks", [(4, 4, 4), (16, 3, 9), (5, 7, 9, 11)])
def test_a_racks_uplink_is_named_and_its_nodes_are_certified_apart(racks, effect):
    nodes = fleet(*racks)
    run = diagnose(nodes, modelled(nodes, uplinks={("rack-1",): effect}))
    assert (run.failed, run.fabric) == ({}, [("uplink", ("rack-1",))])
    sizes = sorted(map(len, run.verdict.certified_groups))
    assert sizes == sorted([racks[1], sum(racks) - racks[1]])


def test_between_two_racks_both_ends_are_named_in_five_rounds():
    nodes = fleet(4, 4)
    run = diagnose(nodes, modelled(nodes, capacities={("rack-1",): 0.5}))
    assert run.fabric == [("uplink", ("rack-0",)), ("uplink", ("rack-1",))]
    assert "either end" in run.verdict.fabric[0].message
    assert (len(run.verdict.passed), len(run.rounds)) == (8, 5)


@pytest.mark.parametrize(
    "planted",
    [
        [("block-1",)],
        [("block-1", "rack-4")],
        [("block-0", "rack-1"), ("block-2", "rack-6")],
        [("block-1",), ("block-1", "rack-4")],
    ],
)
def test_uplinks_are_named_at_their_own_level(planted):
    nodes = in_blocks(3, 3)
    run = diagnose(nodes, modelled(nodes, uplinks=dict.fromkeys(planted, 0.5)))
    assert sorted(run.fabric) == [("uplink", domain) for domain in planted]
    assert len(run.verdict.passed) == len(nodes)


def test_two_slow_uplinks_of_four_are_both_named():
    nodes = fleet(16, 16, 16, 16)
    run = diagnose(nodes, modelled(nodes, uplinks={("rack-0",): 0.5, ("rack-2",): 0.7}))
    assert sorted(run.fabric) == [("uplink", ("rack-0",)), ("uplink", ("rack-2",))]


def test_a_slow_spine_is_one_fault_and_blames_no_rack():
    nodes = fleet(8, 8, 8, 8)
    run = diagnose(nodes, modelled(nodes, uplinks={node.domains: 0.5 for node in nodes}))
    assert (run.fabric, len(run.verdict.passed)) == ([("spine", ())], 32)


def test_a_fleet_whose_far_trials_are_all_a_little_slower_is_healthy():
    nodes = fleet(16, 16, 16)
    run = diagnose(nodes, modelled(nodes, uplinks={node.domains: 0.88 for node in nodes}))
    assert run.verdict.result is Result.PASSED


def test_an_unlabelled_node_behind_a_slow_uplink_is_not_blamed():
    nodes = fleet(8, 8, 8)
    told = [replace(n, domains=()) if n.name in ("n9", "n20") else n for n in nodes]
    run = diagnose(told, modelled(nodes, uplinks={("rack-1",): 0.5}))
    assert (run.failed, run.fabric) == ({}, [("uplink", ("rack-1",))])
    assert len(run.verdict.passed) == 24


def test_without_leave_to_saturate_the_load_stays_light_and_the_verdict_says_so():
    nodes = fleet(15, 16, 17)
    rack_of = {node.name: node.domains for node in nodes}
    run = diagnose(nodes, modelled(nodes, capacities={("rack-1",): 4}), saturate_uplinks=False)
    for results in run.rounds:
        racks = [{rack_of[name] for name in result.trial.nodes} for result in results]
        assert sum(("rack-1",) in held and len(held) > 1 for held in racks) <= 3
    assert run.verdict.result is Result.PASSED
    assert run.verdict.unloaded_uplinks.cause == "saturate-uplinks"


def test_a_light_load_still_finds_an_uplink_that_is_slow_for_all_traffic():
    nodes = fleet(16, 16, 16, 16)
    run = diagnose(nodes, modelled(nodes, uplinks={("rack-1",): 0.5}), saturate_uplinks=False)
    assert (run.failed, run.fabric) == ({}, [("uplink", ("rack-1",))])


@pytest.mark.parametrize("effect", [0.5, Outcome.FAILED])
@pytest.mark.parametrize("domain", [("block-1",), ("block-0", "rack-1")])
def test_a_leaf_is_named_in_place_of_the_same_nic_on_every_node(domain, effect):
    nodes = in_blocks(2, 2, rails=8)
    run = diagnose(nodes, modelled(nodes, leaves={(domain, 3): effect}))
    assert (run.failed, run.fabric, run.verdict.fabric[0].rail) == ({}, [("rail", domain)], 3)
    assert len(run.verdict.passed) == 32
    behind = {node.name for node in nodes if node.domains[: len(domain)] == domain}
    assert all(behind.isdisjoint(group) for group in run.verdict.certified_groups)


def test_a_leaf_that_serves_the_whole_fleet_is_found_through_the_floor():
    nodes = in_blocks(1, 2, rails=8)
    run = diagnose(nodes, modelled(nodes, leaves={(("block-0",), 6): 0.4}), floor_gbps=250)
    assert run.fabric == [("rail", ("block-0",))]


def test_a_rack_with_many_slow_nodes_is_not_taken_for_a_leaf():
    nodes = fleet(16, 16, 16, 16, rails=8)
    slow = {f"n{index}": 0.6 for index in range(0, 10, 2)}
    run = diagnose(nodes, modelled(nodes, nodes=slow))
    assert (run.failed, run.fabric) == (dict.fromkeys(slow, ()), [])
    assert len(run.rounds) <= 6


def test_a_slow_node_is_still_found_behind_a_slow_leaf():
    nodes = fleet(16, 16, 16, rails=8)
    run = diagnose(nodes, modelled(nodes, leaves={(("rack-1",), 3): 0.6}, nodes={"n20": 0.5}))
    assert (run.failed, run.fabric) == ({"n20": ()}, [("rail", ("rack-1",))])


@pytest.mark.parametrize("rails", [0, 8])
def test_a_rack_that_is_down_is_one_fault_and_its_nodes_are_undecided(rails):
    nodes = fleet(8, 8, 8, rails=rails)
    down = {f"n{index}": Outcome.TIMEOUT for index in range(8)}
    run = diagnose(nodes, modelled(nodes, nodes=down))
    assert (run.failed, run.named("undecided")) == ({}, down.keys())
    assert run.fabric == [("unlocated", ("rack-0",))]
    assert len(run.verdict.passed) == 16


@pytest.mark.parametrize(
    ("count", "island"),
    [(8, range(4)), (8, range(0, 8, 2)), (17, range(8)), (32, range(3)), (64, range(0, 64, 3))],
)
@pytest.mark.parametrize("effect", [0.3, Outcome.TIMEOUT])
def test_unlabelled_islands_are_one_boundary(count, island, effect):
    nodes, side = unlabelled(count), frozenset(f"n{index}" for index in island)
    run = diagnose(nodes, modelled(nodes, island=side, boundary=effect))
    assert (run.failed, run.fabric) == ({}, [("boundary", None)])
    assert side in map(frozenset, run.verdict.fabric[0].sides)
    assert run.verdict.certified_groups == run.verdict.fabric[0].sides


def test_three_islands_and_a_faulty_node_are_all_named():
    def answer(trial):
        together = len({int(name[1:]) % 3 for name in trial.nodes}) == 1
        return 100.0 if together and "n7" not in trial.nodes else 40.0

    run = diagnose(unlabelled(48), each(answer))
    assert run.failed == {"n7": ()}
    assert [len(side) for side in run.verdict.fabric[0].sides] == [16, 15, 16]


@pytest.mark.parametrize("pair", [("n0", "n1"), ("n0", "n7"), ("n1", "n9"), ("n30", "n55")])
def test_a_pair_that_cannot_run_together_is_a_path_and_is_certified_apart(pair):
    nodes = fleet(*[8] * 8)
    run = diagnose(nodes, modelled(nodes, pairs={frozenset(pair): Outcome.FAILED}))
    assert (run.failed, [fault.nodes for fault in run.verdict.fabric]) == ({}, [pair])
    assert sum(map(len, run.verdict.certified_groups)) == 64
    assert not any(set(pair) <= set(group) for group in run.verdict.certified_groups)


def test_routes_that_are_slow_at_random_are_the_fabrics_fault():
    nodes = fleet(*[16] * 8)
    rack_of, trials = {node.name: node.domains for node in nodes}, iter(range(10**6))

    def answer(trial):
        crosses = len({rack_of[name] for name in trial.nodes}) > 1
        return 50.0 if crosses and next(trials) % 12 == 5 else 100.0

    run = diagnose(nodes, each(answer))
    assert (run.failed, run.fabric, len(run.verdict.passed)) == ({}, [("unlocated", None)], 128)


def test_a_fleet_that_fails_at_any_size_above_ten_blames_no_node():
    nodes = fleet(16, 16, 16, 16)
    run = diagnose(nodes, each(lambda trial: Outcome.TIMEOUT if len(trial.nodes) > 10 else 100.0))
    assert (run.failed, run.fabric) == ({}, [("unlocated", None)])
    assert all(len(group) <= 10 for group in run.verdict.certified_groups)
    assert len(run.rounds) <= 12


@pytest.mark.parametrize("racks", [(2,), (3,), (8,), (16, 17, 16)])
@pytest.mark.parametrize("rails", [0, 8])
def test_a_workload_that_starts_nowhere_is_one_quick_setup_error(racks, rails):
    nodes = fleet(*racks, rails=rails)
    run = diagnose(nodes, each(lambda trial: Outcome.FAILED))
    assert "NCCL_SOCKET_IFNAME" in run.verdict.setup_error
    assert (run.failed, run.fabric, len(run.verdict.untested)) == ({}, [], len(nodes))
    assert len(run.rounds) <= (4 if len(nodes) == 3 else 3)


@pytest.mark.parametrize("racks", [(2,), (3,), (16, 17)])
@pytest.mark.parametrize("rails", [0, 8])
@pytest.mark.parametrize("judge", ["floor", "thresholds"])
def test_a_uniformly_slow_fleet_fails_without_blaming_a_node(racks, rails, judge):
    nodes = fleet(*racks, rails=rails)
    healthy = modelled(nodes, replace(QUIET, noise=0.005))

    def cluster(trials):
        limit = {"floor_gbps": 900} if judge == "floor" else {"thresholds_met": False}
        return [r if r.trial.rail is not None else replace(r, **limit) for r in healthy(trials)]

    run = diagnose(nodes, cluster)
    place = ("rack-0",) if len(racks) == 1 else None
    assert (run.failed, run.fabric, run.verdict.passed) == ({}, [("unlocated", place)], ())
    assert "uniformly slow" in run.verdict.fabric[0].message


def test_a_threshold_in_the_middle_of_the_noise_blames_no_node():
    nodes = fleet(16, 16, 16, 16)
    healthy = modelled(nodes, replace(QUIET, pair_advantage=1.0))

    def cluster(trials):
        return [
            TrialResult(r.trial, r.outcome, r.bus_gbps, thresholds_met=r.bus_gbps > 358)
            for r in healthy(trials)
        ]

    run = diagnose(nodes, cluster)
    assert (run.failed, run.verdict.result) == ({}, Result.FAILED)
    assert {kind for kind, _ in run.fabric} == {"unlocated"}


def test_racks_that_reach_each_other_at_full_speed_are_a_side_and_not_two_uplinks():
    nodes = fleet(4, 4, 4, 4)
    side = {node.name for node in nodes[:8]}
    run = diagnose(nodes, each(lambda t: 100 if len({n in side for n in t.nodes}) == 1 else 50))
    assert (run.failed, run.fabric) == ({}, [("boundary", None)])
    assert set(run.verdict.fabric[0].sides[0]) == side


def test_a_slow_nic_in_a_small_rack_is_not_taken_for_its_leaf():
    nodes = fleet(4, 4, 4, rails=8)

    def answer(trial):
        slow = "n5" in trial.nodes and trial.rail in (None, 3)
        return (50 if slow else 100) / (1 if trial.rail is None else 8)

    run = diagnose(nodes, each(answer))
    assert (run.failed, run.fabric) == ({"n5": ("rail-3",)}, [])


@pytest.mark.parametrize(("mate", "failed"), [(Outcome.FAILED, ["n0"]), (0.5, [])])
def test_a_healthy_node_between_a_faulty_mate_and_a_slow_uplink_is_not_blamed(mate, failed):
    nodes = fleet(2, 4, 4, 4)

    def answer(trial):
        if "n0" in trial.nodes:
            return mate if isinstance(mate, Outcome) else 100 * mate
        return 50 if "n1" in trial.nodes else 100

    run = diagnose(nodes, each(answer))
    assert list(run.failed) == failed
    assert "n1" in run.named("undecided")
    assert run.verdict.result is Result.FAILED


@pytest.mark.parametrize("seed", range(6))
def test_a_slow_leaf_that_noise_hides_on_all_rails_is_not_taken_for_one_of_its_nics(seed):
    nodes, dips = fleet(16, 16, 16, 16, rails=8), iter([0.7])

    def answer(trial):
        if trial.rail is None:
            dip = next(dips, 1) if "n0" in trial.nodes else 1
            return 400 * dip * random.gauss(1, 0.05)
        is_behind = any(int(name[1:]) < 16 for name in trial.nodes)
        return 20.0 if is_behind and trial.rail == 0 else 50.0

    random = Random(seed)
    run = diagnose(nodes, each(answer))
    assert (run.failed, run.fabric) == ({}, [("rail", ("rack-0",))])


def test_a_node_that_is_slow_now_and_then_is_not_taken_for_a_path():
    slow = iter([False, True, True, True, False] + [True, False] * 20)
    nodes = fleet(*[16] * 8)
    run = diagnose(nodes, each(lambda t: 200.0 if "n5" in t.nodes and next(slow) else 400.0))
    assert (run.failed, run.fabric) == ({"n5": ()}, [])
