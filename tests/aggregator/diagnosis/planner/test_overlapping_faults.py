"""A bad switch and a bad node beside it, in a fleet so small that the same pairs meet again."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.diagnosis.planner import Case
from seatrial_aggregator.model.planning import Options, Outcome, Trial, TrialResult
from tests.aggregator.diagnosis.planner.driving import diagnose, each, fleet

RAILS = 8


def with_bad_uplink(nodes, share_under, on_trial):
    """The first rack's. `on_trial` gives another share of full speed, or an outcome."""
    rng, behind = Random(0), {node.name for node in nodes if node.domains == ("rack-0",)}

    def run(trials):
        leaving = [t for t in trials if 0 < len(behind.intersection(t.nodes)) < len(t.nodes)]
        flows = Counter(trial.rail for trial in leaving)

        def answer(trial):
            if isinstance(share := on_trial(trial), Outcome):
                return share
            if trial in leaving:
                share *= share_under(sum(flows[rail] for rail in {trial.rail, None}))
            return 50 * share * (RAILS if trial.rail is None else 1) * rng.gauss(1, 0.015)

        return each(answer)(trials)

    return run


@pytest.mark.parametrize(
    ("racks", "corrupting"), [((4, 4, 4), {"n1": 0}), ((3, 4, 1), {"n2": 0, "n5": 2})]
)
def test_a_thin_uplink_is_named_once_when_fewer_nodes_load_it(racks, corrupting):
    def on_trial(trial):
        rails = [corrupting[name] for name in trial.nodes if name in corrupting]
        return Outcome.CORRUPT if any(trial.rail in (rail, None) for rail in rails) else 1

    nodes = fleet(*racks, rails=RAILS)
    cluster = with_bad_uplink(nodes, lambda flows: min(1, 2 / flows), on_trial)
    run = diagnose(nodes, cluster, parallel_rails=True, measures_slow_nodes=True)
    assert [(f.kind, f.domains, f.rail) for f in run.verdict.fabric] == [
        ("uplink", ("rack-0",), None)
    ]
    assert run.failed.keys() == corrupting.keys()


def test_a_slow_node_that_is_slower_across_a_slow_uplink_is_no_third_fault():
    nodes = fleet(4, 4, 4, rails=RAILS)
    cluster = with_bad_uplink(nodes, lambda _: 0.5, lambda t: 0.5 if "n0" in t.nodes else 1)

    def sweep(number):
        """Rail 0 of n0 always leaves its rack, and its other rails never do."""
        mate, far = f"n{1 + number % 3}", f"n{4 + number}"
        others = [node.name for node in nodes if node.name not in ("n0", mate, far)]
        inside, across = (others[0:8:2], others[1:8:2]), (others[:4], others[4:8])
        pairs = list(zip(*(inside if number % 2 else across), strict=True))
        trials = [Trial(pair, rail) for pair in pairs for rail in range(RAILS)]
        return [*trials, *(Trial(("n0", mate if rail else far), rail) for rail in range(RAILS))]

    rounds = [cluster(sweep(number)) for number in range(8)]
    verdict = Case(nodes, Options(parallel_rails=True), rounds).conclude()
    assert [(node.name, node.components) for node in verdict.failed] == [("n0", ())]
    assert [(fault.kind, fault.rail) for fault in verdict.fabric] == [("uplink", None)]


def on_every_rail(*rounds):
    """Each round is pairs of node numbers, such as `0-1 2-3`."""
    for pairs in rounds:
        names = [tuple(f"n{number}" for number in pair.split("-")) for pair in pairs.split()]
        yield [Trial(pair, rail) for pair in names for rail in range(RAILS)]


def test_two_nodes_with_other_bad_nics_do_not_prove_their_leaf_bad():
    slow = {("n0", 2), ("n0", 3), ("n2", 2), ("n2", 5)}
    nodes = fleet(4, 4, 4, rails=RAILS)

    def on_trial(trial):
        is_inside = {*trial.nodes} <= {"n0", "n1", "n2", "n3"}
        return 0.5 if is_inside and any((name, trial.rail) in slow for name in trial.nodes) else 1

    cluster = with_bad_uplink(nodes, lambda _: 0.5, on_trial)
    rounds = on_every_rail(
        "0-4 1-8 2-5 3-9 6-10 7-11",
        "0-1 2-3 4-5 6-7 8-9 10-11",
        "0-10 1-6 2-11 3-7 4-8 5-9",
        "0-3 1-2 4-6 5-7 8-10 9-11",
    )
    verdict = Case(nodes, Options(parallel_rails=True), list(map(cluster, rounds))).conclude()
    assert "rail" not in [fault.kind for fault in verdict.fabric]
    assert not {"n0", "n2"} & {*verdict.passed}


def test_a_thin_uplink_whose_pairs_repeat_is_not_taken_for_the_spine():
    speeds = {
        "0-5 1-11 2-8 3-7 4-10 6-9": [24, 24, 24, 24, 47, 12],
        "1-3 0-2 5-6 4-7 8-10": [47, 47, 24, 47, 47],
        "0-5 1-8 4-10": [24, 24, 47],
        "9-10 4-5 3-11": [24, 47, 47],
        "8-9 4-6": [24, 24],
        "9-11 5-6": [24, 24],
    }
    rng, rounds = Random(0), []
    for trials, on_rail_6 in zip(on_every_rail(*speeds), speeds.values(), strict=True):
        given = dict(zip(trials[6::RAILS], on_rail_6, strict=True))
        usual = {trial: 24 if "n6" in trial.nodes else 47 for trial in trials}
        noisy = {trial: speed * rng.gauss(1, 0.015) for trial, speed in (usual | given).items()}
        rounds.append(each(noisy.get)(trials))
    verdict = Case(fleet(4, 4, 4, rails=RAILS), Options(parallel_rails=True), rounds).conclude()
    assert "spine" not in [fault.kind for fault in verdict.fabric]
    assert verdict.fabric


def test_light_loads_do_not_shift_a_thin_uplinks_bad_trials_to_its_nodes():
    """Only n0 is left in its rack after the sweeps, as when the other agents are lost."""
    nodes = fleet(4, 4, 4, rails=RAILS)
    cluster = with_bad_uplink(
        nodes, lambda flows: min(1, 2 / flows), lambda t: 0.5 if "n2" in t.nodes else 1
    )
    loaded = [
        Trial((f"n{inside}", f"n{4 + (2 * inside + rail) % 8}"), rail)
        for rail in range(RAILS)
        for inside in range(4)
    ]
    lone = (f"0-{4 + number % 8}" for number in range(16))
    rounds = [loaded, *on_every_rail("0-1 2-3 4-5 6-7 8-9 10-11", *lone)]
    verdict = Case(nodes, Options(parallel_rails=True), list(map(cluster, rounds))).conclude()
    assert {node.name for node in verdict.failed} <= {"n2"}


@pytest.mark.parametrize("parallel", [True, False], ids=["on rails", "on whole nodes"])
@pytest.mark.parametrize("thin", [True, False], ids=["thin", "healthy"])
def test_an_uplink_whose_sweep_lost_half_of_its_trials_is_loaded_again(parallel, thin):
    nodes = fleet(8, 8, 8, rails=RAILS)
    whole = with_bad_uplink(nodes, lambda flows: min(1, 4 / flows) if thin else 1, lambda _: 1)
    spoilt = []

    def cluster(trials):
        behind = {f"n{number}" for number in range(4)}
        leaves = any(len({int(name[1:]) // 8 for name in t.nodes}) > 1 for t in trials)
        if spoilt or not leaves:
            return whole(trials)
        spoilt.extend(trial for trial in trials if behind.intersection(trial.nodes))
        ran = iter(whole([trial for trial in trials if trial not in spoilt]))
        return [TrialResult(t, Outcome.NOT_RUN) if t in spoilt else next(ran) for t in trials]

    verdict = diagnose(nodes, cluster, parallel_rails=parallel).verdict
    named = [(fault.kind, fault.domains) for fault in verdict.fabric]
    assert (named, verdict.failed) == ([("uplink", ("rack-0",))] * thin, ())


def with_shares(share_of):
    """`share_of` gives a share of full speed, or an outcome, from a trial's nodes and one rail."""

    def answer(trial):
        rails = range(4) if trial.rail is None else [trial.rail]
        shares = [share_of(set(trial.nodes), rail) for rail in rails]
        return Outcome.FAILED if Outcome.FAILED in shares else 50 * len(rails) * min(shares)

    return each(answer)


def test_a_spine_is_tried_again_when_a_crashing_node_leaves_it_one_slow_trial():
    nodes = fleet(2, 2, 2, 1)
    nodes = [replace(n, domains=(f"block-{i // 4}", *n.domains)) for i, n in enumerate(nodes)]

    def share_of(members, _):
        if "n0" in members:
            return Outcome.FAILED
        return 0.5 if members & {"n1"} and members & {"n2", "n3"} else 1

    run = diagnose(nodes, with_shares(share_of))
    assert (run.failed, run.fabric) == ({"n0": ()}, [("spine", ("block-0",))])


def test_a_node_with_a_bad_nic_helps_to_tell_its_neighbours_leaf_from_the_uplink():
    def share_of(members, rail):
        if rail == 3 and members & {"n0", "n1"}:
            return 0.3
        return 0.7 if rail == 0 and "n0" in members else 1

    run = diagnose(fleet(2, 2, 4, rails=4), with_shares(share_of), parallel_rails=True)
    assert (run.failed, run.fabric) == ({"n0": ("rail-0",)}, [("rail", ("rack-0",))])
    assert not run.verdict.undecided


def slow_node_and_nic(members, rail):
    return 0.5 if "n0" in members else 0.7 if "n1" in members and rail == 1 else 1


def dead_leaf_and_slow_rack(members, rail):
    if rail == 1 and members & {"n2", "n3", "n4"}:
        return Outcome.FAILED
    return 0.3 if members & {"n5", "n6"} else 1


@pytest.mark.parametrize(
    ("racks", "share_of", "healthy"),
    [((2, 2), slow_node_and_nic, {"n2", "n3"}), ((2, 3, 2), dead_leaf_and_slow_rack, {"n0", "n1"})],
)
def test_a_lone_flow_that_settles_nothing_is_not_sent_for_ever(racks, share_of, healthy):
    run = diagnose(fleet(*racks, rails=2), with_shares(share_of))
    assert len(run.rounds) < 30
    assert healthy.issubset(run.verdict.passed)
