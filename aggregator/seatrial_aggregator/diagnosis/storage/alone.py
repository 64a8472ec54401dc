"""The trials in which a pool's nodes ran alone: what they show, and which to run next."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import median

from seatrial_aggregator.diagnosis.blame import TRIES_WITHOUT_RESULT, JudgedTrial, Tally, weigh
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import has_threshold, healthy_rate, is_left_to_thresholds
from seatrial_aggregator.evidence.storage import breakdowns
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Expectation, Judgement, TrialRecord
from seatrial_catalog.results.faults import Judge, TrialRef
from seatrial_catalog.spec.storage import (
    ALONE,
    ON_SYSTEM_DISK,
    TOGETHER,
    Medium,
    metric_of,
    split_metric,
)

_PLANNED_LOAD, _MOST_LOAD = 0.5, 0.75
"""Shares of what the storage carried for all nodes together. Above the second, the nodes of a
round may have slowed each other. The gap keeps noise from voiding a round that was well planned."""
_SPARE_TRIALS = 12
"""Those of a fixed scale, and as many again for the ones that turn out to be no evidence."""
_ROUNDS_WITHOUT_CONTROL = 3
"""Of retests in a row. If nobody does well in so many, the storage itself is in trouble."""
_SYSTEM_DISK = "system disk"
_PLACES: Mapping[str, str] = {
    _SYSTEM_DISK: "the system disk",
    Medium.LOCAL: "a local disk of its own",
    Medium.SHARED: "shared storage",
}


@dataclass
class NodeTrials:
    tallies: dict[str, Tally]
    """By folder. Its bad trials are only those that a control vouches for."""
    bad: dict[str, list[JudgedTrial]] = field(default_factory=lambda: defaultdict(list))
    """By folder, all of them."""
    last_bad_in: Collection[str] = ()
    not_run: list[str] = field(default_factory=list)
    tries: int = 0

    @property
    def blamed(self) -> list[str]:
        return [folder for folder, tally in self.tallies.items() if tally.is_blamed]

    def has_passed(self, repeats: int) -> bool:
        return not self.last_bad_in and all(
            tally.has_passed(repeats) and len(tally.good) >= repeats + len(self.bad.get(folder, ()))
            for folder, tally in self.tallies.items()
        )

    def is_settled(self, repeats: int) -> bool:
        is_stuck = len(self.not_run) >= TRIES_WITHOUT_RESULT
        is_spent = is_stuck or self.tries >= repeats + _SPARE_TRIALS
        return is_spent or bool(self.blamed) or self.has_passed(repeats)


@dataclass
class _Round:
    good_in: set[str] = field(default_factory=set)
    """The folders in which some node did well."""
    bad: list[tuple[JudgedTrial, str]] = field(default_factory=list)
    is_retest: bool = True


class AloneTrials:
    def __init__(
        self,
        references: References,
        names: Sequence[str],
        folders: Sequence[str],
        trials: Mapping[TrialRef, TrialRecord],
    ) -> None:
        """`trials` are all of the pool's, in their order."""
        self._references, self._category, self._folders = references, references.category, folders
        alone = {ref: record for ref, record in trials.items() if len(record.nodes) == 1}
        unlike = _on_another_medium(alone.values())
        self.judgements = dict.fromkeys(alone, Judgement(good=None))
        alone = {ref: record for ref, record in alone.items() if record.nodes[0] not in unlike}
        self._served = self._nodes_served(trials.values(), self._levels(alone.values()))
        sizes = Counter(ref.round for ref in alone)
        fair = {ref for ref in alone if sizes[ref.round] <= max(1, _MOST_LOAD * self._served)}
        self._peers = self._levels([alone[ref] for ref in fair], of_peers=True)
        self.nodes = {name: NodeTrials({one: Tally() for one in folders}) for name in names}
        for name, why in unlike.items():
            self.nodes[name].not_run = [why] * TRIES_WITHOUT_RESULT
        self._rounds: list[_Round] = []
        for _, refs in groupby(alone, key=lambda ref: ref.round):
            this = _Round()
            for ref in refs:
                self._take(ref, alone[ref], this, is_fair=ref in fair)
            self._rounds += [this] if this.good_in or this.bad else []
        self._weigh()

    @property
    def lacks_control(self) -> bool:
        """Whether in some folder nobody does well any more."""
        last = [one for one in self._rounds[-_ROUNDS_WITHOUT_CONTROL:] if one.is_retest]
        good = set[str]().union(*(one.good_in for one in last))
        return len(last) == _ROUNDS_WITHOUT_CONTROL and not good.issuperset(self._folders)

    @property
    def last_bad(self) -> TrialRef | None:
        return next((one.bad[-1][0].ref for one in reversed(self._rounds) if one.bad), None)

    def next_nodes(self, available: Sequence[str]) -> list[str]:
        width = max(1, int(_PLANNED_LOAD * self._served))
        width = min(width, self._category.max_concurrent or width)
        repeats = self._category.repeat_count
        waiting = [name for name in available if not self.nodes[name].is_settled(repeats)]
        if fresh := [name for name in waiting if not self.nodes[name].bad]:
            return sorted(fresh, key=lambda name: self.nodes[name].tries)[:width]
        if not waiting or self.lacks_control:
            return []
        doubted = set(self.nodes[waiting[0]].bad)
        control = self._control(available, doubted)
        if width > 1:
            return list(dict.fromkeys([*control, *waiting]))[:width]
        return waiting[:1] if doubted <= self._rounds[-1].good_in else control or waiting[:1]

    def _control(self, available: Sequence[str], folders: set[str]) -> list[str]:
        """One node, or none. They take turns, so that one's bad luck does not end the search."""
        fit = [
            name
            for name in available
            if (own := self.nodes[name]).tries and len(own.not_run) < TRIES_WITHOUT_RESULT
            if all(own.tallies[one].good and not own.tallies[one].is_blamed for one in folders)
            and folders.isdisjoint(own.last_bad_in)
        ]
        fit.sort(key=lambda name: (bool(self.nodes[name].bad), self.nodes[name].tries))
        return fit[:1]

    def _levels(
        self, records: Collection[TrialRecord], *, of_peers: bool = False
    ) -> dict[str, float]:
        """A healthy node's speed, by metric."""
        rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for record in records:
            for one in record.readings:
                rates[one.metric][record.nodes[0]].append(one.value)
        levels, tolerance = {}, self._category.peer_tolerance
        for metric, by_node in rates.items():
            # A control goes on running when the storage turns slow, and must not lower the level.
            usual = {name: median(values[:3]) for name, values in by_node.items()}
            # Nor may suspects, though they may raise it.
            healthy = [
                rate for name, rate in usual.items() if name not in self._references.suspects
            ]
            if len(usual) > 1 or not of_peers:
                each = (rates for rates in (list(usual.values()), healthy) if rates)
                levels[metric] = max(healthy_rate(rates, tolerance=tolerance) for rates in each)
        return levels

    def _nodes_served(self, records: Collection[TrialRecord], levels: Mapping[str, float]) -> float:
        """How many nodes the storage can serve at once, each at its speed alone."""
        served = []
        for folder in self._folders:
            for alone, together in zip(ALONE, TOGETHER, strict=True):
                metric = metric_of(together, folder)
                carried = (len(one.nodes) * (one.reading(metric) or 0) for one in records)
                level = levels.get(metric_of(alone, folder), math.inf)
                served.append(max(carried, default=0) / level)
        return min(served)

    def _take(self, ref: TrialRef, record: TrialRecord, this: _Round, *, is_fair: bool) -> None:
        own = self.nodes[record.nodes[0]]
        if record.outcome is Outcome.NOT_RUN:
            # The run sets aside an agent that keeps going away.
            own.not_run += [] if record.lost else [record.message]
            return
        this.is_retest &= own.tries > 0
        own.tries += 1
        if not is_fair:
            return
        expected = [self._expect(record, one.metric) for one in record.readings]
        both = zip(record.readings, expected, strict=True)
        slow = [one.metric for one, held in both if one.value < (held.least or 0)]
        bad_in = {split_metric(m)[1] for m in (*slow, *(miss.metric for miss in record.missed))}
        own.last_bad_in = bad_in.union(breakdowns(record.clues.get(record.nodes[0], ())))
        self.judgements[ref] = Judgement(good=not own.last_bad_in, expectations=tuple(expected))
        for folder in self._folders:
            trial = JudgedTrial(ref.round, ref.trial, record, folder not in own.last_bad_in)
            if trial.good:
                own.tallies[folder].good.append(trial)
                this.good_in.add(folder)
            else:
                own.bad[folder].append(trial)
                this.bad.append((trial, folder))

    def _expect(self, record: TrialRecord, metric: str) -> Expectation:
        """The strictest judge that applies. Thresholds have been applied besides."""
        category, judges = self._category, list[Expectation]()
        if not is_left_to_thresholds(metric, category):
            judges += filter(None, [self._references.bound(record, metric)])
            if (level := self._peers.get(metric)) and not record.shared_cores:
                least = level * (1 - category.peer_tolerance)
                judges += [Expectation(metric=metric, judge=Judge.PEERS, value=level, least=least)]
        otherwise = Judge.THRESHOLDS if has_threshold(metric, category) else Judge.NONE
        unjudged = Expectation(metric=metric, judge=otherwise)
        return max(judges, key=lambda one: one.least or 0, default=unjudged)

    def _weigh(self) -> None:
        for place, this in enumerate(self._rounds):
            before, after = self._rounds[max(place - 1, 0) : place], self._rounds[place + 1 :][:1]
            for trial, folder in this.bad:
                is_between = after and all(folder in one.good_in for one in (*before, *after))
                if folder in this.good_in or is_between:
                    self.nodes[trial.record.nodes[0]].tallies[folder].bad.append(trial)
        for folder in self._folders:
            weigh([own.tallies[folder] for own in self.nodes.values()])


def _on_another_medium(records: Collection[TrialRecord]) -> dict[str, str]:
    """Where a mount is missing, its empty folder is on the node's own disk, and may be fast."""
    media: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        clues = record.clues.get(record.nodes[0], ())
        bare = {one.entity.value for one in clues if one.entity and one.code == ON_SYSTEM_DISK}
        for one in record.readings:
            folder = split_metric(one.metric)[1]
            media[folder][record.nodes[0]] = _SYSTEM_DISK if folder in bare else one.component
    unlike = {}
    for folder, by_node in media.items():
        tally = Counter(by_node.values())
        if len(tally) == 1:
            continue
        # The system disk has no vote, since most nodes may have lost one mount together.
        usual = Medium.LOCAL if tally[Medium.LOCAL] > tally[Medium.SHARED] else Medium.SHARED
        for name in (name for name, medium in by_node.items() if medium != usual):
            own = _PLACES.get(by_node[name], by_node[name])
            unlike[name] = (
                f"its folder {folder} is on {own}, and that of similar nodes is on "
                f"{_PLACES[usual]}. Check that it is mounted."
            )
    return unlike
