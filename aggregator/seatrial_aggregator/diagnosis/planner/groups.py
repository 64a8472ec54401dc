"""Trials that narrow what fails only in large groups: one node, or two that cannot run together.

A node is a suspect until it runs well in a group as large as one that failed, so suspects are
split and padded back to that size with trusted nodes. Where no single node is left in doubt, or
there are too few nodes to pad with, the group is halved instead. The engine does the blaming.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from seatrial_aggregator.diagnosis.engine.faults import symptom
from seatrial_aggregator.diagnosis.engine.graph import When
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.diagnosis.planner.halving import CandidatePairs
from seatrial_aggregator.diagnosis.planner.ordering import even_parts
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder
from seatrial_aggregator.diagnosis.planner.standing import Standing

_WIDESPREAD = 4
"""This many separate groups failing is not the work of one node or pair."""
_MOST_TRIALS = 40
"""Twice what it takes to find a pair among 1,024 nodes."""
_PLAIN_LOSS = 0.5
"""Even the closing trial, which has no peers, would show a loss like this."""


class GroupSearches:
    def __init__(self, standing: Standing) -> None:
        self._standing, pool = standing, standing.pool
        self._searched: set[str] = set()
        suspects = {
            name
            for doubt in standing.doubts
            if doubt.hypothesis.when is not When.IN_GROUPS
            for name in standing.nodes_in(doubt.element)
        }
        failures = [
            trial
            for trial in pool.large
            if trial.may_need_its_size
            and trial.sign is not Sign.WRONG_DATA
            and trial not in standing.accounted_for
            and not (standing.scatter_odds > 0 and trial.crossed)
            and suspects.isdisjoint(trial.nodes)
            and standing.failed.keys().isdisjoint(trial.nodes)
        ]
        failures.sort(key=lambda trial: (len(trial.nodes), -trial.round))
        # A dip among crashes, or the reverse, has another cause and must not steer their search.
        kinds = [[one for one in failures if one.is_slow is slow] for slow in (False, True)]
        self._searches = [
            search for alike in sorted(kinds, key=len, reverse=True) for search in self._open(alike)
        ]
        across = sum(one.failure.crossed > 0 and not one.unrepeated for one in self._searches)
        self.suggest_bad_routes = across + (bool(standing.bad_paths) and across > 0) > 1
        """Separate groups fail across domains, as many bad routes would make them."""
        largest_good = max((len(trial.nodes) for trial in pool.large if trial.good), default=0)
        sizes = [search.size for search in self._searches]
        if len(sizes) >= _WIDESPREAD and 2 * largest_good <= min(sizes):
            self._searches.clear()
        self.doubts = {
            name: f"It was in a group of {one.size} that {symptom([one.failure])}, and the "
            "cause was not found."
            for one in self._searches
            for name in one.suspects
        }

    def add_trials(self, builder: RoundBuilder, *, can_wait: bool) -> None:
        """A plain failure `can_wait` for the closing trial, which repeats it if it is real."""
        for search in self._searches:
            failure = search.failure
            is_plain = not failure.is_slow or failure.loss > _PLAIN_LOSS
            if can_wait == (search.unrepeated and is_plain):
                search.narrow(self._searched, builder)

    def _open(self, failures: Sequence[Observation]) -> Iterator["_Search"]:
        """A search for each smallest failure that has leads."""
        counts = Counter(name for trial in failures for name in trial.nodes)
        latest = {trial.nodes: trial for trial in reversed(failures)}
        for trial in reversed(latest.values()):
            if not self._searched.isdisjoint(trial.nodes):
                continue
            search = _Search(self._standing, trial, counts)
            if search.has_leads():
                self._searched.update(search.suspects)
                yield search
            else:
                # It may have been chance, and must not narrow the search of a larger group.
                counts.subtract(
                    n for one in failures if one.nodes == trial.nodes for n in one.nodes
                )


class _Search:
    """The search within one failed group. `counts` says in how many failures each node was."""

    def __init__(self, standing: Standing, failure: Observation, counts: Counter[str]) -> None:
        self.standing, self.pool, self.failure = standing, standing.pool, failure
        self.size = len(failure.nodes)
        self.members = [name for name in failure.nodes if name not in self.pool.absent]
        reruns = self.pool.large_of[self.members[0]] if self.members else ()
        self.unrepeated = max(counts[name] for name in failure.nodes) == 1 and not any(
            rerun.round > failure.round and rerun.nodes == tuple(self.members) for rerun in reruns
        )

        open_to_doubt = [name for name in self.members if self._largest_good(name) < self.size]
        most = max((counts[name] for name in open_to_doubt), default=0)
        # Whoever is in fewer of the failures than another member cannot be their one cause.
        second = sorted(counts[name] for name in failure.nodes)[-2]
        self.singles = [name for name in open_to_doubt if counts[name] == most >= second]
        could_pair = [name for name in self.members if counts[name] >= second]
        stands_out = len(self.singles) == 1 and most > second
        self.pairs = CandidatePairs(self.pool, [] if stands_out else could_pair)
        self.suspects = self.members if self.unrepeated else [*self.singles, *self.pairs.nodes]

    def has_leads(self) -> bool:
        if len(self.members) <= self.pool.unit:
            return False
        budget = _MOST_TRIALS + self.pool.options.repeat_count
        if any(len(self.pool.large_of[name]) > budget for name in self.suspects):
            return False
        spare = len(self.pool.present) - len(self.standing.failed) - self.size
        return self.unrepeated or bool(self.pairs.nodes) or (bool(self.singles) and spare > 0)

    def narrow(self, searched: set[str], builder: RoundBuilder) -> None:
        if self.unrepeated:
            builder.add(self.members)
            return
        standing = self.standing
        cell = standing.cells.get(self.members[0])
        pads = [
            name
            for name in builder.spare()
            if name not in searched
            and name not in standing.bad_leaves
            and standing.cells.get(name) == cell
        ]
        # The failed group's other members pad last, in case one of them is half of a bad pair.
        members = set(self.members)
        pads.sort(key=lambda name: (name in members, len(self.pool.large_of[name])))
        room = (len(pads) + len(self.singles)) // self.size
        halved = all(2 * self._largest_good(name) >= self.size - 1 for name in self.singles)
        # Halving needs no pads, so padding waits until it cuts the suspects at least as finely.
        if self.singles and (room > (1 if halved else 2) or not self.pairs.nodes):
            self._pad(builder, pads, max(1, min(room, len(self.singles))))
        else:
            self.pairs.narrow(builder)

    def _largest_good(self, name: str) -> int:
        return max((len(one.nodes) for one in self.pool.large_of[name] if one.good), default=0)

    def _pad(self, builder: RoundBuilder, pads: Sequence[str], ways: int) -> None:
        parts = even_parts(self.singles, ways)
        if ways == 1 and len(self.singles) > 1:
            parts = [self.singles[: max(len(self.singles) // 2, self.size - len(pads))]]
        supply = iter(pads)
        for part in parts:
            group = [*part, *islice(supply, self.size - len(part))]
            if len(group) == self.size:
                builder.add(group)
