from dataclasses import replace
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_aggregator.diagnosis.planner import Case, plan
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial, TrialResult
from seatrial_catalog.results.verdict import Result
from tests.aggregator.diagnosis.planner.driving import check_round, diagnose, each, fleet, modelled

OPTIONS = st.fixed_dictionaries(
    {
        "repeat_count": st.integers(1, 2),
        "min_group_size": st.sampled_from([1, 2, 2, 2, 3]),
        "max_concurrent": st.sampled_from([0, 0, 0, 2]),
        "nodes_per_job": st.sampled_from([1024, 1024, 1, 2, 7]),
        "saturate_uplinks": st.booleans(),
        "parallel_rails": st.booleans(),
    }
)
PLACES = [(), ("a",), ("b",), ("a", "1"), ("a", "2"), ("b", "1")]
NODE = st.builds(
    Node,
    name=st.just(""),
    domains=st.sampled_from(PLACES),
    hardware=st.sampled_from(["h100"] * 5 + ["a100"]),
    rails=st.sampled_from([0, 2, 4, 4]),
    mnnvl=st.sampled_from(["", "", "", "clique"]),
    borrowed=st.sampled_from([False] * 7 + [True]),
    unavailable=st.sampled_from([""] * 9 + ["Cordoned."]),
)
NODES = st.lists(NODE, min_size=1, max_size=20).map(
    lambda nodes: [replace(node, name=f"n{index}") for index, node in enumerate(nodes)]
)
ANSWERS = [100.0, 98.0, 60.0, 1e-300, 0.0, float("nan"), *Outcome]


@given(NODES, OPTIONS, st.integers(), st.sampled_from([0.1, 0.4, 1]))
def test_a_run_ends_with_every_node_accounted_for_whatever_comes_back(nodes, options, seed, wild):
    random = Random(seed)
    cluster = each(lambda trial: random.choice(ANSWERS) if random.random() < wild else 100.0)
    assert len(diagnose(nodes, cluster, **options).rounds) < 80 * (
        options["max_concurrent"] * 4 or 1
    )


@given(NODES, OPTIONS)
def test_a_healthy_fleet_of_any_shape_has_no_fault(nodes, options):
    cluster = each(lambda trial: 100.0) if options["parallel_rails"] else modelled(nodes)
    verdict = diagnose(nodes, cluster, **options).verdict
    assert not any([verdict.failed, verdict.fabric, verdict.undecided, verdict.setup_error])


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.randoms(use_true_random=False))
def test_faulty_nodes_never_pass_and_healthy_ones_never_fail(racks, random):
    nodes = fleet(*racks, 4)
    faulty = {node.name: random.choice([0.5, Outcome.FAILED]) for node in random.sample(nodes, 2)}
    run = diagnose(nodes, modelled(nodes, nodes=faulty))
    assert set(run.verdict.passed) == {node.name for node in nodes} - faulty.keys()
    [rack, *others] = {node.domains for node in nodes if node.name in faulty}
    if others or sum(node.domains == rack for node in nodes) > 2:
        assert (run.failed.keys(), run.fabric) == (faulty.keys(), [])
    else:
        # They are a whole rack, whose switches could as well be at fault.
        assert run.failed.keys() | run.named("undecided") == faulty.keys()


@given(st.integers(0, 60), st.sampled_from([0.5, Outcome.FAILED, Outcome.CORRUPT]), st.booleans())
def test_one_bad_trial_blames_nobody(unlucky, answer, rails):
    trials = iter(range(1000))

    def one_bad(trial):
        gbps = 1.0 if trial.rail is None else 0.25
        if next(trials) != unlucky:
            return gbps
        return answer if isinstance(answer, Outcome) else gbps * answer

    run = diagnose(fleet(16, 16, 17, rails=4 * rails), each(one_bad))
    wrong = [r.trial.nodes for each in run.rounds for r in each if r.outcome is Outcome.CORRUPT]
    assert (run.failed, run.fabric) == ({}, [])
    if wrong:
        assert run.named("undecided") == set(wrong[0])
        return
    assert run.verdict.result is Result.PASSED
    # A dip is followed up, in case it was an intermittent node.
    assert len(run.rounds) <= (7 if answer == 0.5 else 5)


@settings(max_examples=15)
@given(st.randoms(use_true_random=False))
def test_the_order_in_which_nodes_are_listed_changes_nothing(random):
    nodes = fleet(5, 8, 6)
    run = diagnose(nodes, modelled(nodes, nodes={"n6": 0.5}))
    again = diagnose(random.sample(nodes, len(nodes)), modelled(nodes, nodes={"n6": 0.5}))
    assert again == run


@given(NODES, OPTIONS, st.integers())
def test_results_that_it_never_asked_for_do_not_break_it(nodes, options, seed):
    random = Random(seed)
    names = [*(node.name for node in nodes), "stranger"]

    def result():
        members = random.sample(names, min(len(names), random.choice([1, 2, 2, 2, 2, 3, 9])))
        trial = Trial(tuple(members), random.choice([None, None, None, 0, 9]))
        outcome = random.choice([Outcome.COMPLETED] * 8 + list(Outcome))
        return TrialResult(trial, outcome, random.choice([100.0, 100.0, 50.0, None]))

    rounds = [[result() for _ in range(random.randrange(25))] for _ in range(4)]
    verdict = Case(nodes, Options(**options), rounds).conclude(closing_trial=False)
    assert set(verdict.passed).isdisjoint(node.name for node in verdict.failed)
    if isinstance(answer := plan(nodes, Options(**options), rounds), list):
        check_round(nodes, Options(**options), answer)
