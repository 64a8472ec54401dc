"""Whether each group's interval was good, and what it was held to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_high

from seatrial_aggregator.diagnosis.blame import JudgedTrial
from seatrial_aggregator.diagnosis.burn_in.degradation import Degradation
from seatrial_aggregator.diagnosis.explain import why_bad
from seatrial_aggregator.diagnosis.grouping import Group
from seatrial_aggregator.diagnosis.planner_view import clues_in
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import has_threshold, is_left_to_thresholds
from seatrial_aggregator.model.planning import Node, Outcome
from seatrial_aggregator.model.records import Expectation, Judgement, Rounds, TrialRecord
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH

_FEWEST_PAIRS_TO_COMPARE = 3
"""With fewer, the median could be that of the pair with the slow node."""


class Intervals:
    def __init__(
        self,
        references: References,
        nodes: Mapping[str, Node],
        rounds: Rounds,
        homes: Mapping[str, Group],
    ) -> None:
        self._category, self._nodes, self._homes = references.category, nodes, homes
        self.degradation = Degradation(nodes, references)
        self.trials: list[JudgedTrial] = []
        """One is good here even if a GPU was slow in it: the rest of its group ran in full."""
        self.last: dict[str, TrialRecord] = {}
        """Each node's latest, whether it ran or not."""
        self._first_gbps: dict[object, float] = {}
        self._alike: dict[object, Judgement] = {}
        """Thousands of intervals share a few."""
        self.judgements = tuple(map(self._add, range(len(rounds)), rounds))
        self.anything_ran = any(
            trial.record.outcome in (Outcome.COMPLETED, Outcome.CORRUPT) for trial in self.trials
        )

    def judgement_of(self, trial: JudgedTrial) -> Judgement:
        return self.judgements[trial.round][trial.index]

    def why_bad(self, trial: JudgedTrial) -> str:
        return why_bad(trial.record, self.judgement_of(trial))

    def _add(self, number: int, records: Sequence[TrialRecord]) -> tuple[Judgement, ...]:
        self.degradation.add(number, records)
        speeds = [record.reading(BUS_BANDWIDTH) for record in records]
        pairs: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for record, gbps in zip(records, speeds, strict=True):
            if gbps and (key := self._pair_key(record)):
                pairs[key].append(gbps)
        for key, readings in pairs.items():
            if len(readings) >= _FEWEST_PAIRS_TO_COMPARE:
                self._first_gbps.setdefault(key, median_high(readings))
        return tuple(
            self._judge(number, place, record, speeds[place])
            for place, record in enumerate(records)
        )

    def _judge(self, number: int, place: int, record: TrialRecord, gbps: float | None) -> Judgement:
        for name in record.nodes:
            self.last[name] = record
        if record.outcome is Outcome.NOT_RUN:
            return Judgement(good=None)
        expected = self._expected_gbps(record, gbps) if gbps else None
        least = (expected or 0) * (1 - self._category.peer_tolerance)
        good = record.outcome is Outcome.COMPLETED and not record.missed
        good = good and (gbps or least) >= least
        clues = (*clues_in(record), *self.degradation.clues.get((number, place), ()))
        self.trials.append(JudgedTrial(number, place, record, good, clues))
        slow = self.degradation.expected.get((number, place))
        if (key := (good, expected, record.shared_cores, slow)) not in self._alike:
            bandwidth = self._expectation(BUS_BANDWIDTH, Judge.START if expected else Judge.NONE)
            speed = self._expectation(TFLOPS, Judge.NONE if record.shared_cores else Judge.PEERS)
            self._alike[key] = Judgement(
                good=good and not slow,
                expectations=(
                    bandwidth.model_copy(update={"value": expected, "least": least or None}),
                    slow or speed,
                ),
            )
        return self._alike[key]

    def _expectation(self, metric: str, judge: Judge) -> Expectation:
        alone = is_left_to_thresholds(metric, self._category) or judge is Judge.NONE
        by_threshold = alone and has_threshold(metric, self._category)
        return Expectation(metric=metric, judge=Judge.THRESHOLDS if by_threshold else judge)

    def _home_of(self, record: TrialRecord) -> str | None:
        """The first node of the home that holds all its nodes, if one does."""
        firsts = {self._homes[name][0] if name in self._homes else None for name in record.nodes}
        return firsts.pop() if len(firsts) == 1 else None

    def _pair_key(self, record: TrialRecord) -> tuple[str, bool] | None:
        if len(record.nodes) != 2 or not (home := self._home_of(record)):
            return None
        first, second = map(self._nodes.__getitem__, record.nodes)
        return home, (first.domains, first.mnnvl) == (second.domains, second.mnnvl)

    def _expected_gbps(self, record: TrialRecord, gbps: float) -> float | None:
        """What its home first reached, which no part of that home should fall short of."""
        if not (home := self._home_of(record)) or record.shared_cores:
            return None
        if is_left_to_thresholds(BUS_BANDWIDTH, self._category):
            return None
        # A retest's pair is faster than its home, so it cannot set the mark.
        if len(record.nodes) >= min(3, len(self._homes[home])):
            self._first_gbps.setdefault(home, gbps)
        known = (self._first_gbps.get(key) for key in (home, self._pair_key(record)))
        return max(filter(None, known), default=None)
