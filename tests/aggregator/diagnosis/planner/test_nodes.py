from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.model.planning import Node, Outcome, TrialResult
from seatrial_catalog.results.faults import Reason, Symptom
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import Result
from tests.aggregator.diagnosis.planner.driving import (
    QUIET,
    diagnose,
    each,
    fleet,
    modelled,
    unlabelled,
)


@pytest.mark.parametrize("racks", [(2,), (3,), (4,), (5,), (1, 1), (3, 1, 5), (16, 15, 17, 9)])
def test_a_healthy_fleet_is_certified_as_one_group(racks):
    nodes = fleet(*racks)
    run = diagnose(nodes, modelled(nodes))
    assert run.verdict.result is Result.PASSED
    assert run.verdict.certified_groups == (tuple(node.name for node in nodes),)
    assert len(run.rounds) <= 4


@pytest.mark.parametrize("racks", [(3,), (4,), (5,), (7,), (2, 2), (3, 1, 5), (8, 8, 7)])
@pytest.mark.parametrize("effect", [0.5, Outcome.TIMEOUT])
def test_a_faulty_node_is_found_wherever_it_sits(racks, effect):
    nodes = fleet(*racks)
    for node in nodes:
        run = diagnose(nodes, modelled(nodes, nodes={node.name: effect}))
        assert (run.failed, run.fabric) == ({node.name: ()}, [])
        assert [len(group) for group in run.verdict.certified_groups] == [len(nodes) - 1]


@pytest.mark.parametrize(
    ("effect", "reason", "symptom"),
    [
        (0.5, Reason.THRESHOLD_VIOLATION, Symptom.SLOW),
        (Outcome.FAILED, Reason.WORKLOAD_FAILED, Symptom.CRASHES),
        (Outcome.TIMEOUT, Reason.WORKLOAD_FAILED, Symptom.HANGS),
        (Outcome.CORRUPT, Reason.WORKLOAD_FAILED, Symptom.WRONG_DATA),
    ],
)
def test_a_failure_says_what_happened_and_what_to_do(effect, reason, symptom):
    nodes = fleet(8, 8)
    (failure,) = diagnose(nodes, modelled(nodes, nodes={"n3": effect})).verdict.failed
    assert (failure.reason, failure.symptom, failure.remedy) == (reason, symptom, Remedy.CHECK_NODE)
    if slow := failure.shortfall:
        assert (slow.judge, slow.measured / slow.expected) == (
            "peers",
            pytest.approx(0.5, abs=0.05),
        )
    assert bool(slow) == (symptom is Symptom.SLOW)


def test_two_nodes_that_fail_together_are_not_blamed():
    nodes = fleet(2)
    run = diagnose(nodes, modelled(nodes, nodes={"n0": Outcome.FAILED}))
    assert (run.failed, run.verdict.passed) == ({}, ())


def test_two_slow_nodes_of_four_are_not_taken_for_the_norm():
    nodes = fleet(4)
    for other in ("n1", "n2", "n3"):
        run = diagnose(nodes, modelled(nodes, nodes={"n0": 0.5, other: 0.5}))
        assert run.failed.keys() == {"n0", other}


def test_slow_nodes_are_found_when_most_pairs_are_slow():
    nodes = fleet(16, 16, 16, 16)
    slow = {node.name: 0.6 for node in Random(1).sample(nodes, 24)}
    run = diagnose(nodes, modelled(nodes, nodes=slow))
    assert (run.failed.keys(), run.fabric) == (slow.keys(), [])


def test_many_slow_nodes_do_not_set_the_level_of_the_single_rails_that_only_they_run():
    nodes = fleet(*[16] * 12, rails=8)
    slow = {node.name: 0.6 for node in Random(1).sample(nodes, 30)}
    run = diagnose(nodes, modelled(nodes, nodes=slow))
    assert (run.failed, run.fabric) == (dict.fromkeys(slow, ()), [])
    assert len(run.rounds) <= 7


def test_a_dead_nic_is_named_after_retests_and_its_peer_is_not():
    nodes = fleet(8, 8, rails=8, nics=tuple(f"mlx5_{rail}" for rail in range(8)))
    run = diagnose(nodes, modelled(nodes, nics={("n5", 1): Outcome.FAILED}))
    assert (run.failed, run.fabric) == ({"n5": ("mlx5_1",)}, [])


@pytest.mark.parametrize("rail", range(4))
@pytest.mark.parametrize("diluted", [False, True])
def test_a_slow_nic_without_a_name_is_named_by_its_rail(rail, diluted):
    nodes = fleet(16, 16, rails=4)
    physics = replace(QUIET, diluted_rails=diluted)
    run = diagnose(nodes, modelled(nodes, physics, nics={("n9", rail): 0.4}))
    assert run.failed == {"n9": (f"rail-{rail}",)}


def test_a_node_slow_on_every_rail_is_blamed_whole_in_four_rounds():
    nodes = fleet(16, 16, rails=8)
    run = diagnose(nodes, modelled(nodes, nodes={"n9": 0.6}))
    assert (run.failed, len(run.rounds)) == ({"n9": ()}, 4)


@pytest.mark.parametrize(("size", "racks"), [(3, 1), (8, 2), (8, 4), (24, 4), (40, 8)])
def test_a_node_that_fails_only_in_large_groups_is_found(size, racks):
    nodes = fleet(*[16] * racks)
    run = diagnose(nodes, modelled(nodes, in_large_groups={"n11": Outcome.TIMEOUT}, large=size))
    assert (run.failed, run.fabric) == ({"n11": ()}, [])


def test_one_slow_group_is_not_hidden_by_its_fast_siblings():
    nodes = fleet(16, 16, 16, 16)
    physics = replace(QUIET, pair_advantage=1.0)
    run = diagnose(nodes, modelled(nodes, physics, in_large_groups={"n40": 0.8}))
    assert run.failed == {"n40": ()}


def test_groups_that_all_agree_may_read_far_below_pairs():
    run = diagnose(fleet(16, 16, 16), each(lambda trial: 92.0 if len(trial.nodes) == 2 else 50.0))
    assert run.verdict.result is Result.PASSED


def test_each_kind_of_hardware_and_each_zone_is_judged_and_certified_apart():
    nodes = [
        replace(node, hardware=("h100", "a100")[index % 2], zone=f"zone-{index // 12}")
        for index, node in enumerate(fleet(12, 12))
    ]
    run = diagnose(nodes, modelled(nodes, nodes={"n2": 0.6}))
    assert run.failed == {"n2": ()}
    assert sorted(map(len, run.verdict.certified_groups)) == [5, 6, 6, 6]


def test_nvlink_and_network_faults_are_told_apart():
    nodes = [replace(node, mnnvl=node.domains[0]) for node in fleet(9, 9, 9, rails=4)]
    run = diagnose(nodes, modelled(nodes, nvlinks={"n3": 0.5}, nics={("n12", 2): 0.5}))
    assert (run.failed, run.fabric) == ({"n3": ("nvlink",), "n12": ("rail-2",)}, [])
    assert [len(group) for group in run.verdict.certified_groups] == [25]


def test_a_nic_that_nvlink_hides_is_found_with_mnnvl_off():
    nodes = fleet(8, mnnvl="clique", rails=4)
    run = diagnose(nodes, modelled(nodes, nics={("n2", 1): 0.5}))
    assert run.failed == {"n2": ("rail-1",)}
    assert any(trial.mnnvl is False for trial in run.trials)


def test_a_lone_node_is_untested():
    run = diagnose(fleet(1), each(lambda trial: 100.0))
    assert (run.named("untested"), run.rounds) == ({"n0"}, [])


@pytest.mark.parametrize(
    ("peers", "effect", "failed"),
    [(1, 1.0, False), (3, 1.0, False), (1, Outcome.FAILED, True), (3, 0.5, True)],
)
def test_borrowed_peers_judge_a_lone_node_and_stay_out_of_the_verdict(peers, effect, failed):
    nodes = [*fleet(1), *(Node(f"p{i}", hardware="h100", borrowed=True) for i in range(peers))]
    run = diagnose(nodes, modelled(nodes, nodes={"n0": effect}))
    assert (list(run.failed), run.verdict.passed) == ((["n0"], ()) if failed else ([], ("n0",)))


def test_a_borrowed_peer_that_has_gone_bad_does_not_fail_the_target():
    nodes = [*fleet(1), *(Node(f"p{i}", hardware="h100", borrowed=True) for i in range(3))]
    for peer in nodes[1:]:
        run = diagnose(nodes, modelled(nodes, nodes={peer.name: 0.5}))
        assert run.verdict.passed == ("n0",)


@pytest.mark.parametrize("most", [1, 3])
def test_a_cap_on_concurrent_trials_gives_the_same_answer(most):
    nodes = fleet(8, 8, 8)
    cluster = modelled(nodes, nodes={"n3": 0.6}, uplinks={("rack-2",): 0.5})
    run = diagnose(nodes, cluster, max_concurrent=most)
    assert (run.failed, run.fabric) == ({"n3": ()}, [("uplink", ("rack-2",))])
    assert len(run.verdict.passed) == 23
    assert run.verdict.unloaded_uplinks.cause == "max-concurrent"


@pytest.mark.parametrize("cap", [2, 5, 20])
def test_nodes_per_job_caps_the_certified_groups(cap):
    nodes = fleet(16, 17)
    run = diagnose(nodes, modelled(nodes, nodes={"n3": 0.6}), nodes_per_job=cap)
    assert run.failed == {"n3": ()}
    assert sum(map(len, run.verdict.certified_groups)) == 32


@pytest.mark.parametrize("size", [3, 4])
def test_no_trial_is_smaller_than_the_least_group_size(size):
    nodes = fleet(13, 16)
    run = diagnose(nodes, modelled(nodes, nodes={"n3": 0.6}), min_group_size=size)
    assert (run.failed, len(run.verdict.passed)) == ({"n3": ()}, 28)
    assert min(len(trial.nodes) for trial in run.trials) == size


def test_repeat_count_repeats_the_screening_and_the_closing_trial():
    nodes = fleet(4, 4)
    run = diagnose(nodes, modelled(nodes), repeat_count=3)
    assert [len(results) for results in run.rounds] == [4] * 6 + [1] * 3


def test_the_users_thresholds_decide_in_place_of_peers_and_floor():
    def answer(trial):
        gbps = 50.0 if "n1" in trial.nodes else 100.0
        met = "n6" not in trial.nodes
        return TrialResult(trial, Outcome.COMPLETED, gbps, floor_gbps=80, thresholds_met=met)

    run = diagnose(unlabelled(8), each(answer))
    assert run.failed == {"n6": ()}
    assert "missed the thresholds" in run.verdict.failed[0].message


@pytest.mark.parametrize("effect", [0.5, Outcome.TIMEOUT, None])
def test_eight_noisy_hosts_give_the_exact_verdict_in_few_rounds(effect):
    rounds = []
    for seed in range(80):
        random, bad = Random(seed), {f"n{seed % 8}"} if effect else set()

        def answer(trial, random=random, bad=bad):
            gbps = random.gauss(0.0475, 0.0006)
            if len(trial.nodes) > 2:
                gbps = random.uniform(0.040, 0.046)
            if random.random() < 0.02:
                gbps *= random.uniform(0.45, 0.9)
            if bad.isdisjoint(trial.nodes):
                return gbps
            return effect if isinstance(effect, Outcome) else gbps * effect

        run = diagnose(unlabelled(8), each(answer))
        assert (run.failed.keys(), run.fabric, len(run.verdict.passed)) == (bad, [], 8 - len(bad))
        rounds.append(len(run.rounds))
    assert sum(rounds) / len(rounds) < 4.5


def test_a_closing_trial_that_dips_twice_and_recovers_leaves_nobody_in_doubt():
    closings = iter([0.02, 0.02])
    cluster = each(lambda trial: next(closings, 0.044) if len(trial.nodes) == 8 else 0.0475)
    assert diagnose(unlabelled(8), cluster).verdict.result is Result.PASSED


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_unit_of_bandwidth_changes_nothing(scale):
    def run_at(unit):
        return diagnose(fleet(6, 6), each(lambda t: unit * (2.4 if "n7" in t.nodes else 4.8)))

    assert run_at(scale).trials == run_at(1).trials


def test_small_figures_keep_their_digits():
    run = diagnose(unlabelled(8), each(lambda trial: 0.0238 if "n7" in trial.nodes else 0.0475))
    assert "0.0238 GB/s (peers 0.0475)" in run.verdict.failed[0].message
