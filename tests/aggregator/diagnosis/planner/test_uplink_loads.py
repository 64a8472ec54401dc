"""Uplinks under uneven load: a thin one is named, and a tier that was built thin is not."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.model.planning import Outcome, TrialResult
from seatrial_catalog.results.verdict import Result
from tests.aggregator.diagnosis.planner.driving import diagnose, each, fleet

RAILS = 4
LIMITS = {
    "whole nodes": {},
    "rails": {"parallel_rails": True},
    "a tenant": {"shared_domains": frozenset({("rack-4",)})},
    "a tenant, on rails": {"shared_domains": frozenset({("rack-4",)}), "parallel_rails": True},
    "few at once": {"max_concurrent": 16},
    "groups of three": {"min_group_size": 3},
}
under_each_limit = pytest.mark.parametrize("limits", LIMITS.values(), ids=LIMITS)


def leaving(nodes, trial):
    racks = {node.domains[-1] for node in nodes if node.name in trial.nodes}
    return racks if len(racks) > 1 else set()


def with_uplinks(nodes, capacities, *, slow_racks=(), slow_nodes=()):
    """A rack's capacity is in flows, which share it equally."""
    rng = Random(0)

    def run(trials):
        routes = {trial: leaving(nodes, trial) for trial in trials}
        flows = Counter((rack, trial.rail) for trial in trials for rack in routes[trial])

        def speed(trial):
            shares = [
                capacities[rack] / sum(flows[rack, rail] for rail in {trial.rail, None})
                for rack in routes[trial] & capacities.keys()
            ]
            is_slow = routes[trial] & {*slow_racks} or {*trial.nodes} & {*slow_nodes}
            whole = 50 * (RAILS if trial.rail is None else 1)
            return whole * (0.6 if is_slow else 1) * min([1, *shares]) * rng.gauss(1, 0.01)

        return each(speed)(trials)

    return run


def losing_half(nodes, cluster, *, rack, rounds):
    """In each of the first rounds that would have loaded that rack's uplink."""
    spoilt = []

    def run(trials):
        crossing = Counter()
        lost = set()
        for trial in trials:
            if rack in leaving(nodes, trial):
                crossing[trial.rail] += 1
                lost |= {trial} if crossing[trial.rail] % 2 else set()
        if max(crossing.values(), default=0) < 6 or len(spoilt) >= rounds:
            return cluster(trials)
        spoilt.append(lost)
        ran = iter(cluster([trial for trial in trials if trial not in lost]))
        return [TrialResult(t, Outcome.NOT_RUN) if t in lost else next(ran) for t in trials]

    return run


def two_to_one(sizes, *, alike):
    return {f"rack-{n}": (max(sizes) if alike else size) / 2 for n, size in enumerate(sizes)}


@under_each_limit
@pytest.mark.parametrize("lost_rounds", [0, 1])
@pytest.mark.parametrize("thin", [True, False], ids=["thin", "healthy"])
def test_a_thin_uplink_is_named_under_any_limit_and_after_lost_trials(limits, lost_rounds, thin):
    nodes = fleet(*[16] * 5, rails=RAILS)
    capacity = 8 / (limits.get("min_group_size", 2) - 1)
    cluster = with_uplinks(nodes, {"rack-0": capacity} if thin else {})
    run = diagnose(nodes, losing_half(nodes, cluster, rack="rack-0", rounds=lost_rounds), **limits)
    assert run.fabric == [("uplink", ("rack-0",))] * thin
    assert (len(run.verdict.passed), run.verdict.oversubscribed) == (80, ())


def test_nodes_are_undecided_if_their_uplink_is_never_measured_under_load():
    nodes = fleet(*[16] * 5)
    run = diagnose(nodes, losing_half(nodes, with_uplinks(nodes, {}), rack="rack-0", rounds=99))
    assert (run.verdict.result, run.failed, run.fabric) == (Result.INCOMPLETE, {}, [])
    assert run.named("undecided") == {f"n{index}" for index in range(16)}


@under_each_limit
@pytest.mark.parametrize("lost_rounds", [0, 1])
@pytest.mark.parametrize("alike", [True, False], ids=["alike", "in proportion"])
def test_an_oversubscribed_tier_is_no_fault_however_unevenly_loaded(limits, lost_rounds, alike):
    sizes = (16, 8, 12, 16, 9, 1)
    nodes = fleet(*sizes, rails=RAILS)
    cluster = with_uplinks(nodes, two_to_one(sizes, alike=alike) | {"rack-5": 1})
    run = diagnose(nodes, losing_half(nodes, cluster, rack="rack-0", rounds=lost_rounds), **limits)
    assert (run.verdict.result, run.fabric) == (Result.PASSED, [])


@pytest.mark.parametrize("sizes", [(16, 8, 16, 8), (8, 8, 16, 8, 16), (8, 8, 3)])
def test_full_racks_explain_slow_trials_between_blocks(sizes):
    nodes = [
        replace(node, domains=(f"block-{int(node.domains[0][5:]) // 2}", *node.domains))
        for node in fleet(*sizes, rails=RAILS)
    ]
    run = diagnose(nodes, with_uplinks(nodes, two_to_one(sizes, alike=True)))
    assert (run.verdict.result, run.fabric) == (Result.PASSED, [])


@pytest.mark.parametrize("parallel", [True, False], ids=["rails", "whole nodes"])
def test_the_largest_rack_is_named_if_its_uplink_is_slow_at_any_load(parallel):
    nodes = fleet(16, 8, 8, 8, rails=RAILS)
    run = diagnose(nodes, with_uplinks(nodes, {}, slow_racks=["rack-0"]), parallel_rails=parallel)
    assert (run.fabric, run.verdict.oversubscribed) == ([("uplink", ("rack-0",))], ())


@pytest.mark.parametrize("slow", [{"n0", "n11"}, {"n0", "n44"}])
def test_two_slow_nodes_that_meet_across_an_oversubscribed_tier_are_no_island(slow):
    sizes = (8, 16, 4, 8, 8, 12)
    nodes = fleet(*sizes)
    run = diagnose(nodes, with_uplinks(nodes, two_to_one(sizes, alike=False), slow_nodes=slow))
    assert (run.failed.keys(), run.fabric) == (slow, [])


@pytest.mark.parametrize("busy", [True, False], ids=["busy nodes", "few at once"])
def test_a_small_racks_slow_uplink_is_in_doubt_if_no_larger_one_can_be_filled(busy):
    nodes = fleet(8, 16, 16, 16)
    if busy:
        nodes[8::2] = [replace(node, unavailable="It has a tenant.") for node in nodes[8::2]]
    run = diagnose(nodes, with_uplinks(nodes, {"rack-0": 4}), max_concurrent=0 if busy else 8)
    assert run.named("undecided") == {f"n{index}" for index in range(8)}
    assert (run.failed, run.fabric, run.verdict.oversubscribed) == ({}, [], ())
