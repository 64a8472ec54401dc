"""What the driver carries from round to round, and what other jobs' load does to a verdict."""

from dataclasses import replace

import pytest

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.diagnosis.roster import Roster
from seatrial_aggregator.evidence.round_cache import RoundCache
from seatrial_catalog.results.verdict import OpenCause
from tests.support.played import members, name, play

FLEET = members(16)
SLOW, RACK = name(3), {name(number) for number in range(5, 9)}


def slow_node(trial):
    return 0.5 if SLOW in trial.nodes else 1


def slow_uplink(trial):
    return 0.5 if RACK & set(trial.nodes) and not RACK.issuperset(trial.nodes) else 1


def before_its_end(state, **changes):
    return replace(state, categories=(replace(state.categories[0], conclusion=None, **changes),))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"thresholds": {"busBandwidthGBps": "value >= 150"}, "thresholdsOnly": True},
        {"thresholds": {"busBandwidthGBps": "value >= 9000"}},
    ],
    ids=["peers", "thresholds only", "a threshold that no node meets"],
)
def test_what_is_carried_over_changes_no_plan_and_no_verdict(options):
    played = play(FLEET, ailing=slow_node, **options).state
    [ended] = played.categories
    roster, cache = Roster(before_its_end(played)), RoundCache()
    for number, records in enumerate([*ended.rounds, ()]):
        judge = CategoryJudge(before_its_end(played, rounds=ended.rounds[:number]), roster, cache)
        assert judge.next_round() == [record.trial for record in records]
    assert judge.conclude() == ended.conclusion


def concluded(ailing, *, shared):
    state = before_its_end(play(FLEET, ailing=ailing).state, shared=frozenset(shared))
    return CategoryJudge(state).conclude()


def test_a_slow_node_that_another_job_shares_is_neither_blamed_nor_passed():
    conclusion = concluded(slow_node, shared={SLOW})
    assert (conclusion.failed, conclusion.verdict.failed) == (False, ())
    assert [(n.name, n.cause) for n in conclusion.verdict.undecided] == [(SLOW, OpenCause.BUSY)]


def test_the_fabric_is_not_blamed_for_trials_that_other_jobs_slowed():
    conclusion = concluded(slow_uplink, shared=RACK)
    verdict = conclusion.verdict
    assert (conclusion.failed, verdict.fabric) == (False, ())
    assert {node.name for node in verdict.undecided if node.cause is OpenCause.BUSY} >= RACK
    assert RACK.isdisjoint(verdict.passed)


def test_another_job_elsewhere_excuses_no_fault():
    assert [node.name for node in concluded(slow_node, shared=RACK).verdict.failed] == [SLOW]
    assert [fault.kind for fault in concluded(slow_uplink, shared={SLOW}).verdict.fabric] == [
        "uplink"
    ]
