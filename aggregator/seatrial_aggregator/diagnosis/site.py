"""Plans and judges a site check that is a category, on each node alone.

What the check itself says is a finding, which fails its node or keeps it from passing as a probe's
does. A metric that misses a threshold, or is worse than its peers', is weighed like a slow trial.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from seatrial_aggregator.diagnosis.blame import JudgedTrial, Tally, is_spent, weigh
from seatrial_aggregator.diagnosis.explain import shortfall_of, why_bad
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.site import is_worse, own_finding
from seatrial_aggregator.evidence.speed import has_threshold, is_left_to_thresholds
from seatrial_aggregator.model.planning import Node, Outcome, Trial
from seatrial_aggregator.model.records import (
    Conclusion,
    Expectation,
    Judgement,
    Rounds,
    TrialRecord,
)
from seatrial_catalog.results.faults import FailedNode, Judge, Symptom, TrialRef
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge
from seatrial_catalog.spec.site_checks import SiteMetric


class SiteStrategy:
    def __init__(self, references: References, nodes: Sequence[Node], rounds: Rounds) -> None:
        self._references, self._category = references, references.category
        self._nodes = {node.name: node for node in nodes}
        self._compared = [one for one in self._category.site_metrics or () if one.better]
        self._peers = self._peer_readings(rounds)
        self._levels: dict[tuple[str, str], float] = {}
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._said: dict[str, tuple[Finding, TrialRef]] = {}
        """By node, its check's word that it fails or cannot tell. It is not asked again."""
        self.judgements = tuple(
            tuple(self._judge(number, place, record) for place, record in enumerate(records))
            for number, records in enumerate(rounds)
        )
        weigh(self._tallies.values())

    def next_round(self) -> list[Trial]:
        free = (name for name, node in self._nodes.items() if not node.unavailable)
        trials = [Trial((name,)) for name in free if not self._is_settled(name)]
        return trials[: self._category.max_concurrent or None]

    def conclude(self) -> Conclusion:
        shown = tuple(one.bad[-1].ref for one in self._tallies.values() if one.is_blamed)
        return Conclusion(
            verdict=merge(map(self._verdict_on, self._nodes)),
            judgements=self.judgements,
            failed_groups=shown,
            failed=bool(shown),
        )

    def _is_settled(self, name: str) -> bool:
        tally, repeats = self._tallies[name], self._category.repeat_count
        is_clear = tally.has_passed(repeats) or tally.is_blamed
        return name in self._said or is_clear or is_spent(tally, repeats)

    def _peer_readings(self, rounds: Rounds) -> dict[tuple[str, str], dict[str, float]]:
        """By hardware and metric, the reading of each node that is no suspect."""
        values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
        for record in (one for each in rounds for one in each if self._references.is_healthy(one)):
            node = self._nodes[record.nodes[0]]
            for one in record.readings:
                values[node.hardware, one.metric].setdefault(node.name, []).append(one.value)
        return {key: {n: median(own) for n, own in each.items()} for key, each in values.items()}

    def _usual(self, name: str, metric: SiteMetric) -> float | None:
        key = self._nodes[name].hardware, metric.in_trials
        peers = self._peers.get(key, {})
        if len(peers) <= (name in peers):
            return None
        if key not in self._levels:
            # Of two in the middle, the better, so that a pair can show one of them up.
            ranked = sorted(peers.values(), reverse=metric.better == "lower")
            self._levels[key] = ranked[len(ranked) // 2]
        return self._levels[key]

    def _judge(self, number: int, place: int, record: TrialRecord) -> Judgement:
        name, said = record.nodes[0], own_finding(record)
        if record.outcome is not Outcome.COMPLETED:
            self._tallies[name].not_run += [] if record.lost else [record.message]
            return Judgement(good=None)
        if said and said.status in (Status.FAIL, Status.UNKNOWN):
            self._said[name] = said, TrialRef(round=number, trial=place)
            return Judgement(good=False if said.status is Status.FAIL else None)
        expectations = tuple(self._expect(name, metric) for metric in self._compared)
        good = not (record.missed or self._worse(record, expectations))
        tally = self._tallies[name]
        (tally.good if good else tally.bad).append(JudgedTrial(number, place, record, good))
        return Judgement(good=good, expectations=expectations)

    def _expect(self, name: str, metric: SiteMetric) -> Expectation:
        key, usual = metric.in_trials, self._usual(name, metric)
        if usual is None or is_left_to_thresholds(key, self._category):
            is_bounded = metric.min is not None or metric.max is not None
            is_held = is_bounded or has_threshold(key, self._category)
            return Expectation(metric=key, judge=Judge.THRESHOLDS if is_held else Judge.NONE)
        room = abs(usual) * self._category.peer_tolerance
        least = usual - room if metric.better == "higher" else usual + room
        return Expectation(metric=key, judge=Judge.PEERS, value=usual, least=least)

    def _worse(self, record: TrialRecord, expected: Sequence[Expectation]) -> list[Expectation]:
        return [
            one
            for one in expected
            if one.least is not None and (value := record.reading(one.metric)) is not None
            if is_worse(one.metric, value, one.least, self._category)
        ]

    def _verdict_on(self, name: str) -> Verdict:
        tally = self._tallies[name]
        if name in self._said:
            return _by_its_own_word(name, *self._said[name])
        if tally.has_passed(self._category.repeat_count):
            return self._pass(name, tally.good[-1])
        if not tally.bad:
            last_try = tally.not_run[-1] if tally.not_run else "its trials did not all run"
            why = self._nodes[name].unavailable or last_try
            return Verdict(untested=(OpenNode(name=name, message=why),))
        last = tally.bad[-1]
        judged = last.record, self.judgements[last.round][last.index]
        seen = (
            f"{why_bad(*judged)}, in {len(tally.bad)} of {len(tally.bad) + len(tally.good)} trials."
        )
        if not tally.is_blamed:
            doubt = OpenNode(name=name, message=f"{seen} Run again with a higher repeatCount.")
            return Verdict(undecided=(doubt,))
        assert self._category.site is not None
        failed = FailedNode(
            name=name,
            parts=(Part(type=PartType.CHECK, value=self._category.site.check),),
            symptom=Symptom.SLOW,
            shortfall=shortfall_of(*judged),
            seen=seen,
            remedy=Remedy.RUN_SITE_CHECK,
            evidence=tuple(trial.ref for trial in tally.bad),
        )
        return Verdict(failed=(failed,))

    def _pass(self, name: str, last: JudgedTrial) -> Verdict:
        retested = (one for one in self._references.retested if name in one.nodes)
        owed = {limit.of.metric for one in retested for limit in one.conditions.limits}
        for one in self.judgements[last.round][last.index].expectations:
            if one.judge is Judge.NONE and one.metric not in owed:
                why = (
                    f"nothing could judge its {one.metric}: no healthy similar node measured it. "
                    f"Add one, give --threshold on {one.metric}, or give the metric a min or a max."
                )
                doubt = OpenNode(name=name, message=why, cause=OpenCause.NO_REFERENCE)
                return Verdict(undecided=(doubt,))
        return Verdict(passed=(name,))


def _by_its_own_word(name: str, said: Finding, trial: TrialRef) -> Verdict:
    if said.status is Status.UNKNOWN:
        return Verdict(undecided=(OpenNode(name=name, message=said.summary),))
    failed = FailedNode(
        name=name,
        parts=(said.entity,) if said.entity else (),
        symptom=Symptom.FINDING,
        codes=(said.code,),
        seen=said.summary,
        remedy=Remedy.RUN_SITE_CHECK,
        evidence=(trial,),
    )
    return Verdict(failed=(failed,))
