"""Narrows a failing group to two nodes that cannot run together.

Two nodes are a candidate until they run well in any one group. Nodes that were in the same good
groups form a class, and cutting every class in two each round finds the pair in about log2(n)
rounds, even when both halves pass.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement, islice

from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.ordering import even_parts, lot
from seatrial_aggregator.diagnosis.planner.pool import Pool
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder

_MOST_CLASSES = 1024
"""Comparing classes is quadratic."""


class CandidatePairs:
    def __init__(self, pool: Pool, names: Sequence[str]) -> None:
        self._pool = pool
        self._pairs: list[tuple[str, str]] = []
        self._classes: list[Sequence[str]] = []
        if names:
            self._classify(names)
        self.nodes = [name for members in self._classes for name in members]

    def _classify(self, names: Sequence[str]) -> None:
        bit_of: dict[Observation, int] = {}
        by_good_groups = defaultdict(list)
        for name in names:
            good = (trial for trial in self._pool.large_of[name] if trial.good)
            by_good_groups[sum(1 << bit_of.setdefault(r, len(bit_of)) for r in good)].append(name)
        if len(by_good_groups) > _MOST_CLASSES:
            self._classes = [names]
            return
        never_met = [
            (first, second)
            for first, second in combinations_with_replacement(by_good_groups, 2)
            if not first & second
        ]
        untried = (
            (one, other)
            for first, second in never_met
            for one in by_good_groups[first]
            for other in by_good_groups[second]
            if (first != second or one < other) and not self._tried(one, other)
        )
        pairs = list(islice(untried, len(names) + 1))
        if len(pairs) <= len(names):
            self._pairs = pairs
            self._classes = [[name] for name in dict.fromkeys(n for pair in pairs for n in pair)]
            return

        # Groups from before the failure followed racks, and would cut the classes too fine.
        since = min(trial.round for trial in self._pool.large_of[names[0]] if trial.bad)
        recent = sum(1 << bit for trial, bit in bit_of.items() if trial.round > since)
        merged: dict[int, list[str]] = defaultdict(list)
        for groups in dict.fromkeys(groups for both in never_met for groups in both):
            merged[groups & recent] += by_good_groups[groups]
        self._classes = [self._pool.ordered(members) for members in merged.values()]

    def _tried(self, one: str, other: str) -> bool:
        """Whether the pair has run well, or has failed often enough to be taken up as a path."""
        together = [r for r in self._pool.small_of[one] if other in r.nodes and r.rail is None]
        return len(together) > 1 or any(trial.good for trial in together)

    def narrow(self, builder: RoundBuilder) -> None:
        if 0 < len(self._pairs) <= len(self.nodes):
            for pair in self._pairs:
                builder.add_with_partners(pair)
            return
        left: list[str] = []
        right: list[str] = []
        for members in self._classes:
            first, second = even_parts(members, 2)
            if lot(members[0], len(self._pool.large_of[members[0]])) < 0.5:
                first, second = second, first
            left += first
            right += second
        for half in (left, right):
            if len(half) > self._pool.unit:
                builder.add(half)
            elif len(half) > 1:
                builder.add_with_partners(half)
