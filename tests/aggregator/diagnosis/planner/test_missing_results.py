from dataclasses import replace

import pytest

from seatrial_aggregator.diagnosis.planner import Case
from seatrial_aggregator.model.planning import Options, Outcome, Trial, TrialResult
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.results.verdict import Result
from tests.aggregator.diagnosis.planner.driving import diagnose, each, fleet, modelled

NOTHING = [Outcome.NOT_RUN, Outcome.COMPLETED, 0.0, -1.0, float("nan"), float("inf")]


@pytest.mark.parametrize("nothing", NOTHING)
@pytest.mark.parametrize("racks", [(3,), (4, 5), (16, 16, 16)])
def test_a_node_that_gives_no_result_is_untested_and_its_partners_pass(racks, nothing):
    nodes = fleet(*racks)
    run = diagnose(nodes, each(lambda trial: nothing if "n1" in trial.nodes else 100.0))
    assert (run.named("untested"), len(run.verdict.passed)) == ({"n1"}, len(nodes) - 1)


@pytest.mark.parametrize("count", [6, 9, 32])
def test_a_busy_half_of_the_fleet_does_not_drag_down_the_rest(count):
    nodes, busy = fleet(count), {f"n{index}" for index in range(0, count, 2)}
    run = diagnose(nodes, each(lambda t: 100.0 if busy.isdisjoint(t.nodes) else Outcome.NOT_RUN))
    assert (run.named("untested"), len(run.verdict.passed)) == (busy, count - len(busy))


@pytest.mark.parametrize("nothing", NOTHING)
def test_a_fleet_that_gives_no_result_is_untested(nothing):
    run = diagnose(fleet(4, 4), each(lambda trial: nothing))
    assert (len(run.verdict.untested), run.verdict.result) == (8, Result.INCOMPLETE)
    assert len(run.rounds) <= 5


def test_a_node_that_turns_busy_before_the_closing_trial_is_found_and_left_out():
    nodes = fleet(6, 6)
    screening = diagnose(nodes, modelled(nodes)).rounds[:2]
    busy = each(lambda trial: Outcome.NOT_RUN if "n4" in trial.nodes else 450.0)
    run = diagnose(nodes, busy, screening)
    assert (run.named("untested"), len(run.verdict.certified_groups[0])) == ({"n4"}, 11)


def test_nodes_do_not_pass_if_their_closing_trial_never_runs():
    run = diagnose(fleet(4, 4), each(lambda t: Outcome.NOT_RUN if len(t.nodes) > 2 else 100.0))
    assert (run.verdict.passed, len(run.verdict.undecided)) == ((), 8)


@pytest.mark.parametrize("how", ["unavailable", "vanished"])
@pytest.mark.parametrize(
    ("effect", "after", "standing"),
    [(1.0, 2, "untested"), (0.5, 2, "undecided"), (0.5, 3, "failed")],
)
def test_a_node_that_drops_out_ends_on_what_it_had_shown(how, effect, after, standing):
    nodes = fleet(8, 8)
    cluster = modelled(nodes, nodes={"n5": effect})
    before = diagnose(nodes, cluster).rounds[:after]
    left = [replace(node, unavailable="Its agent was lost.") for node in nodes[5:6]]
    run = diagnose(
        [*nodes[:5], *(left if how == "unavailable" else ()), *nodes[6:]], cluster, before
    )
    assert (run.named(standing), len(run.verdict.passed)) == ({"n5"}, 15)


def test_a_run_cut_short_passes_nobody_and_keeps_what_it_had_proved():
    nodes = fleet(16, 16, 16)
    run = diagnose(nodes, modelled(nodes, nodes={"n5": 0.5}))
    for cut in range(len(run.rounds)):
        verdict = Case(nodes, Options(), run.rounds[:cut]).conclude()
        assert (verdict.passed, verdict.certified_groups) == ((), ())
        assert [node.name for node in verdict.failed] == ["n5"] * (cut >= 3)
    assert Case(nodes, Options(), run.rounds).conclude() == run.verdict


def test_expectations_name_the_judge_of_each_result():
    def pair(index, outcome=Outcome.COMPLETED, **fields):
        return TrialResult(Trial((f"n{2 * index}", f"n{2 * index + 1}")), outcome, **fields)

    results = [
        pair(0, bus_gbps=100),
        pair(1, bus_gbps=50),
        pair(2, bus_gbps=100, floor_gbps=120),
        pair(3, bus_gbps=50, thresholds_met=True),
        pair(4, Outcome.TIMEOUT),
        pair(5, Outcome.NOT_RUN),
    ]
    empty, judged = Case(fleet(12), Options(), [[], results]).observations()
    assert empty == []
    assert [(each.expected, each.judge, each.good) for each in judged] == [
        (pytest.approx(100), Judge.PEERS, True),
        (pytest.approx(100), Judge.PEERS, False),
        (120, Judge.FLOOR, False),
        (None, Judge.THRESHOLDS, True),
        (None, Judge.NONE, False),
        (None, Judge.NONE, None),
    ]
