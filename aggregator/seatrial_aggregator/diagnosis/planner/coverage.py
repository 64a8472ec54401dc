"""The good trials that every node needs before it can pass, where the sweeps did not give them."""

from collections import Counter
from functools import cached_property

from seatrial_aggregator.diagnosis.engine.observations import Sign
from seatrial_aggregator.diagnosis.planner.retests import Retests

_FEW_NODES = range(3, 5)
"""One all-rail pair each makes too few trials to be peers, or to be held to an earlier run."""


class Coverage:
    def __init__(self, retests: Retests) -> None:
        self._retests, self._builder = retests, retests.builder
        self._standing, self._pool = self._builder.standing, self._builder.pool
        self._graph = self._pool.graph

    def after_voids(self) -> None:
        """Two nodes that keep giving nothing would drag each other down, so each gets a partner."""
        pool = self._pool
        in_groups = []
        for name in self._builder.free(pool.voids):
            if pool.voids[name][0].is_group:
                in_groups.append(name)
            else:
                self._retests.add(name, self._retests.avoiding_faults(name) or [None])
        for rail in range(self._graph.most_rails) if pool.is_parallel else [None]:
            self._retests.add_among(in_groups, rail)

    def prove_the_rest(self, *, every_rail: bool) -> None:
        """Each node needs a good trial on all its rails, and with `every_rail` one on each."""
        pool, standing, whole = self._pool, self._standing, []
        for name in self._builder.free(pool.present):
            if name in standing.down or not self._retests.is_allowed(name):
                continue
            if rails := self.unproven_rails(name, every_rail=every_rail):
                self._retests.add(name, rails)
            elif self.lacks_all_rails(name):
                whole.append(name)
            elif self._lacks_a_figure(name):
                self._retests.add(name, [None])
        has_failed = {n for n in whole if any(t.bad and t.rail is None for t in pool.small_of[n])}
        for name in filter(has_failed.__contains__, whole):
            self._retests.add(name, [None])
        self._retests.add_among(whole, None)
        for name in self._builder.free(whole):
            self._retests.add(name, [None])

    def unproven_rails(self, name: str, *, every_rail: bool) -> list[int]:
        sound = self._standing.sound_rails(name)
        if not every_rail:
            is_behind_leaf = name in self._standing.bad_leaves and name not in self._standing.failed
            return (
                self._retests.next_of(name, sound)
                if is_behind_leaf and name not in self._standing.proven
                else []
            )
        good = {one.rail for one in self._pool.small_of[name] if one.good and not one.is_capped}
        return [
            rail for rail in sound if rail not in good and self._rail_sizes[rail] >= self._pool.unit
        ]

    def lacks_all_rails(self, name: str) -> bool:
        pool, standing = self._pool, self._standing
        if name in standing.failed or name in standing.bad_leaves:
            return False
        whole = [trial for trial in pool.small_of[name] if trial.rail is None]
        good = [trial for trial in whole if trial.good]
        if len(whole) < self._all_rail_trials:
            return True
        if pool.is_parallel and [trial.sign for trial in whole] == [Sign.FAILED]:
            return False  # The closing trial would repeat a crash, though it might hide a dip.
        in_group = any(trial.good for trial in pool.large_of.get(name, ()))
        return not (any(not trial.is_capped for trial in good) or (good and in_group))

    def _lacks_a_figure(self, name: str) -> bool:
        findings = self._standing.failed.get(name, ())
        is_slow = findings and all(trial.is_slow for one in findings for trial in one.evidence)
        has_one = any(trial.rail is None for trial in self._pool.history[name])
        return bool(self._pool.options.measures_slow_nodes and is_slow and not has_one)

    @cached_property
    def _all_rail_trials(self) -> int:
        """How many each node needs. With one trial a round, the sweeps have given the repeats."""
        pool = self._pool
        is_few = len(pool.present) == len(pool.nodes) in _FEW_NODES and pool.unit == 2
        return max(
            pool.options.repeat_count if pool.is_parallel else 0,
            2 if is_few and not self._standing.failed else 0,
        )

    @cached_property
    def _rail_sizes(self) -> Counter[int]:
        return Counter(r for name in self._pool.present for r in self._standing.sound_rails(name))
