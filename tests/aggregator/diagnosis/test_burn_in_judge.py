"""The burn-in's judge, driven directly against fleets with random faults."""

import random
from collections import Counter

import pytest

from seatrial_aggregator.diagnosis.burn_in.judge import BurnInStrategy
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.planning import Node, Options, Outcome
from seatrial_aggregator.model.records import Admitted, Member, TrialRecord
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.parts import Part
from seatrial_catalog.spec.certification import CertificationSpec

CATALOG = load_entries()
PORT = Part(type="NICPort", value="mlx5_0/1")


def burn_in(count, crashes, **options):
    """The verdict and the rounds. `crashes` says whether a group's interval does."""
    fields = {"categories": [{"domain": "stress", "variant": "burn-in"}], "duration": "4h"}
    [category] = resolve(CertificationSpec.model_validate(fields | options), CATALOG)
    nodes = [Node(f"n{place}", domains=(f"rack-{place // 8}",)) for place in range(count)]
    plans = dict.fromkeys((node.name for node in nodes), category.gpu.workload.burn_in)
    inventory = Inventory(hardware="h100")
    admitted = Admitted(
        members=[Member(name=n.name, device="gpu", inventory=inventory) for n in nodes]
    )
    rounds = []
    while True:
        judge = BurnInStrategy(
            References(category, admitted, rounds),
            nodes,
            rounds,
            plans=plans,
            faulted=(),
            uplinks=Options(),
        )
        if not (trials := judge.next_round()):
            return judge.conclude().verdict, rounds
        names = [name for trial in trials for name in trial.nodes]
        assert len(names) == len(set(names))
        rounds.append([interval(trial.nodes, crashes(trial.nodes)) for trial in trials])


def interval(nodes, crashed):
    """`crashed` may be what the probes saw, by node."""
    findings = crashed if isinstance(crashed, dict) else {}
    outcome = Outcome.FAILED if crashed else Outcome.COMPLETED
    return TrialRecord(nodes=nodes, outcome=outcome, findings=findings)


def intervals_of(name, rounds):
    return sum(name in r.nodes and r.outcome is Outcome.COMPLETED for each in rounds for r in each)


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_nodes_that_always_crash_fail_and_the_rest_run_their_time(seed):
    rng = random.Random(seed)
    count = rng.randrange(6, 40)
    broken = {f"n{place}" for place in rng.sample(range(count), rng.randint(1, 2))}
    verdict, rounds = burn_in(count, broken.intersection, nodesPerJob=rng.choice([2, 5, 16, 64]))
    assert {node.name for node in verdict.failed} == broken
    assert len(verdict.passed) == count - len(broken)
    assert all(intervals_of(name, rounds) >= 8 for name in verdict.passed)


@pytest.mark.parametrize("seed", range(20))
def test_chance_and_an_intermittent_node_blame_no_other(seed):
    rng = random.Random(seed)
    verdict, _ = burn_in(24, lambda nodes: rng.random() < (0.6 if "n5" in nodes else 0.02))
    assert {node.name for node in verdict.failed} <= {"n5"}


def crashing_in(**turns_of):
    """Each of these nodes crashes in the given ones of its own intervals."""
    turns = Counter()

    def crashes(nodes):
        turns.update(nodes)
        return any(turns[name] in turns_of.get(name, ()) for name in nodes)

    return crashes


def test_a_node_that_crashes_in_every_third_interval_fails():
    verdict, _ = burn_in(24, crashing_in(n5=range(1, 30, 3)))
    assert ([node.name for node in verdict.failed], len(verdict.passed)) == (["n5"], 23)


def test_a_node_that_seldom_crashes_is_set_aside_and_its_group_passes():
    verdict, rounds = burn_in(24, crashing_in(n5=(1, 2, 12)))
    assert (verdict.failed, [node.name for node in verdict.undecided]) == ((), ["n5"])
    assert all(intervals_of(name, rounds) >= 8 for name in verdict.passed)
    assert verdict.certified_groups == (rounds[-1][0].nodes,)
    assert len(verdict.passed) == 23


def test_one_bad_pair_holds_its_two_nodes_and_not_their_group():
    verdict, _ = burn_in(24, crashing_in(n5=(2, 5, 9)))
    assert (verdict.failed, [node.name for node in verdict.undecided]) == ((), ["n4", "n5"])


def test_one_crash_is_chance_unless_another_group_has_a_node_that_crashes_now_and_then():
    verdict, rounds = burn_in(32, crashing_in(n20=(2, 12, 14)), nodesPerJob=16)
    assert (len(verdict.passed), len(rounds)) == (32, 9)
    verdict, _ = burn_in(32, crashing_in(n5=range(1, 30, 3), n20=(2, 12, 14)), nodesPerJob=16)
    assert {f"n{place}" for place in range(32)} - set(verdict.passed) == {"n5", "n20"}


def test_many_nodes_that_crash_now_and_then_are_kept_out_and_their_groups_pass():
    rng = random.Random(0)
    broken = {f"n{place}" for place in rng.sample(range(384), 8)}

    def crashes(nodes):
        return any(rng.random() < 0.3 for name in nodes if name in broken)

    verdict, _ = burn_in(384, crashes, duration="8h")
    assert {node.name for node in verdict.failed} <= broken
    assert broken.isdisjoint(verdict.passed)
    assert len(verdict.passed) >= 372


def test_crashes_that_single_link_flaps_explain_count_against_no_other_node():
    flap = Finding(status=Status.WARN, code="PortFlapping", entity=PORT, message="Once.")
    flapping = iter(["n1", "", "", "n6"])

    def crashes(nodes):
        name = next(flapping, "") if len(nodes) > 2 else ""
        return name and {name: (flap,)}

    verdict, _ = burn_in(12, crashes)
    assert len(verdict.passed) == 12


def test_a_bad_path_between_two_nodes_blames_neither():
    verdict, _ = burn_in(8, {"n1", "n6"}.issubset)
    assert (verdict.failed, verdict.passed) == ((), ())


def test_a_cut_between_racks_blames_no_node():
    verdict, _ = burn_in(17, lambda nodes: len({int(name[1:]) // 8 for name in nodes}) > 1)
    assert not verdict.failed


def test_two_nodes_that_stop_working_together_are_both_undecided():
    outcomes = iter([False])
    verdict, _ = burn_in(2, lambda _: next(outcomes, True))
    assert [node.name for node in verdict.undecided] == ["n0", "n1"]


def test_max_concurrent_takes_the_groups_in_turn():
    verdict, rounds = burn_in(8, lambda _: False, nodesPerJob=4, maxConcurrent=1)
    assert (len(verdict.passed), [len(each) for each in rounds]) == (8, [1] * 16)
