"""Holds a category that its peers have judged to earlier speeds: a baseline's, and the fleet's own.

Peers find the odd one out, and cannot see nodes that have slowed down together. Earlier runs judge
only that: the median of the trials that peers passed. They never judge one trial, because a fleet
near the limit would then have its unluckiest nodes blamed.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import is_left_to_thresholds, unit_of
from seatrial_aggregator.model.records import Conclusion, Expectation, Judgement, Rounds
from seatrial_aggregator.topology.domains import common_domain
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import FabricFault, Judge, Shortfall, Symptom, TrialRef
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge
from seatrial_catalog.spec.baseline import Level, Likeness, is_speed
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.errors import counted
from seatrial_common.units import format_number

_FEWEST_TO_FAIL = 3
"""Fewer slow trials may be chance: they keep their nodes from passing, and fail nothing."""
_MOST_EVIDENCE = 8
_HISTORY_TOLERANCE = 0.1
"""Wider than a baseline's, since nobody chose it, and other racks may have set it."""
_CPU_HISTORY_TOLERANCE = 0.25
"""On CPUs, even bandwidth depends on what else a machine is doing."""

_Alike = dict[Likeness, dict[TrialRef, float]]


@dataclass(frozen=True)
class _Earlier:
    level: Level
    judge: Judge
    name: str
    tolerance: float = 0
    advice: str = ""


@dataclass(frozen=True)
class _Cohort:
    then: _Earlier
    values: Mapping[TrialRef, float]

    @cached_property
    def now(self) -> Level:
        return Level.summarising(self.then.level.of, list(self.values.values()))

    @cached_property
    def least(self) -> float:
        return self.then.level.least(self.now, tolerance=self.then.tolerance)

    @cached_property
    def slow(self) -> list[TrialRef]:
        below = [ref for ref, value in self.values.items() if value < self.least]
        return sorted(below, key=self.values.__getitem__) if self.now.median < self.least else []


def held_to_earlier_runs(
    conclusion: Conclusion, references: References, rounds: Rounds
) -> Conclusion:
    category, earlier = references.category, list(_earlier(references))
    if not (earlier or category.baseline):
        return conclusion
    passed = _passed(conclusion, references, rounds)
    cohorts = [
        _Cohort(one, passed[like])
        for one in earlier
        if (like := one.level.of) in passed and not is_left_to_thresholds(like.metric, category)
    ]
    slower = sorted((one for one in cohorts if one.slow), key=lambda one: -one.now.samples)
    # A small fleet runs few trials of any one size, so those of all sizes count.
    trials = {ref for one in slower for ref in one.values}
    failing = slower[:1] if len(trials) >= _FEWEST_TO_FAIL else []
    parts = [
        _doubts(one, references, rounds, set(conclusion.verdict.passed), fails=one in failing)
        for one in slower
    ]
    uncovered = Verdict(notes=_uncovered(category, passed, cohorts))
    return Conclusion(
        verdict=merge([conclusion.verdict, *parts, uncovered]),
        judgements=_rejudged(conclusion.judgements, cohorts),
        failed_groups=(*conclusion.failed_groups, *(one.slow[0] for one in slower[:1])),
        failed=conclusion.failed or bool(failing),
    )


def _earlier(references: References) -> Iterator[_Earlier]:
    if baseline := references.baseline:
        for level in baseline.levels:
            yield _Earlier(level, Judge.BASELINE, f"the baseline {baseline.name}")
    # Storage has other users, and differs from day to day as much as from node to node.
    least = references.category.peer_tolerance if references.category.storage else 0
    for one in references.history:
        yield _Earlier(
            one.level,
            Judge.HISTORY,
            f"the fleet's pass in {one.certification}",
            max(least, _CPU_HISTORY_TOLERANCE if one.device == "cpu" else _HISTORY_TOLERANCE),
            " If the change is deliberate, run: seatrial references reset",
        )


def _passed(conclusion: Conclusion, references: References, rounds: Rounds) -> _Alike:
    alike: _Alike = defaultdict(dict)
    blamed = {node.name for node in conclusion.verdict.failed}
    for number, judgements in enumerate(conclusion.judgements):
        for place, (record, judgement) in enumerate(zip(rounds[number], judgements, strict=True)):
            if not judgement.good or record.rail is not None or blamed.intersection(record.nodes):
                continue
            for metric in filter(is_speed, dict.fromkeys(one.metric for one in record.readings)):
                if value := record.reading(metric):
                    ref = TrialRef(round=number, trial=place)
                    alike[references.like(record, metric)][ref] = value
    return alike


def _doubts(
    cohort: _Cohort, references: References, rounds: Rounds, passed: set[str], *, fails: bool
) -> Verdict:
    then, now, like = cohort.then, cohort.now, cohort.now.of
    seen = (
        f"{like.metric} is {1 - now.median / then.level.median:.0%} below {then.name}: "
        f"{format_number(now.median)} against {format_number(then.level.median)}, over "
        f"{counted(now.samples, 'trial')} of {counted(like.nodes_per_trial, 'node')}. No node "
        "stands out."
    )
    names = sorted({name for ref in cohort.values for name in rounds[ref.round][ref.trial].nodes})
    fault = FabricFault(
        kind="unlocated",
        domains=common_domain({references.members[name].domains for name in names}) or None,
        among=tuple(names),
        symptom=Symptom.SLOW,
        shortfall=Shortfall(
            measured=now.median,
            expected=then.level.median,
            unit=unit_of(like.metric),
            judge=then.judge,
        ),
        seen=seen,
        remedy=Remedy.CHECK_SHARED,
        evidence=tuple(cohort.slow[:_MOST_EVIDENCE]),
    )
    between_nodes = fails and like.metric == BUS_BANDWIDTH and like.nodes_per_trial > 1
    why = fault.message + then.advice
    return Verdict(
        undecided=tuple(
            OpenNode(name=name, message=why, cause=OpenCause.BELOW_EXPECTED)
            for name in names
            if name in passed
        ),
        fabric=(fault,) if between_nodes else (),
    )


def _uncovered(category: Category, passed: _Alike, cohorts: Sequence[_Cohort]) -> tuple[str, ...]:
    """A pass must not seem to have been held to a baseline that never applied."""
    if not (baseline := category.baseline):
        return ()
    levels = (one.then.level for one in cohorts if one.then.judge is Judge.BASELINE)
    held = {(level.of.metric, level.of.hardware) for level in levels}
    return tuple(
        f"{category.name}: {metric} on {hardware} was not compared with baseline {baseline.name}: "
        + (
            "a threshold alone decides it."
            if is_left_to_thresholds(metric, category)
            else "it has no trial of the same hardware, group size, message size and reach."
        )
        for metric, hardware in dict.fromkeys((like.metric, like.hardware) for like in passed)
        if (metric, hardware) not in held
    )


def _rejudged(
    judgements: Sequence[Sequence[Judgement]], cohorts: Sequence[_Cohort]
) -> tuple[tuple[Judgement, ...], ...]:
    rounds = [list(each) for each in judgements]
    for cohort in cohorts:
        then, slow = cohort.then, set(cohort.slow)
        metric = then.level.of.metric
        expected = Expectation(
            metric=metric, judge=then.judge, value=then.level.median, least=cohort.least
        )
        for ref in cohort.values:
            was = rounds[ref.round][ref.trial]
            others = [one for one in was.expectations if one.metric != metric]
            judged = any(
                one.metric == metric and one.judge is not Judge.NONE for one in was.expectations
            )
            # A report names the fleet's history only where it decided something.
            if was.good and (ref in slow or then.judge is Judge.BASELINE or not judged):
                rounds[ref.round][ref.trial] = Judgement(
                    good=ref not in slow, expectations=(*others, expected)
                )
    return tuple(map(tuple, rounds))
