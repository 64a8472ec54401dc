"""A bad uplink and a bad node behind it, in a fleet so small that the same pairs meet again."""

from collections import Counter
from random import Random

import pytest

from seatrial_aggregator.diagnosis.planner import Case
from seatrial_aggregator.model.planning import Options, Outcome, Trial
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
