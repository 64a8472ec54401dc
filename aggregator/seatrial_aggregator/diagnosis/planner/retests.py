"""Gives one node another small trial, within its budget, and with the best partner there is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import cycle, islice

from seatrial_aggregator.diagnosis.planner.pairing import Pairing
from seatrial_aggregator.diagnosis.planner.pool import rounds_per_repeat
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder

_MOST_ROUNDS = 24
"""For one node. A fault that shows in half of its trials is blamed in about eight."""
_MOST_ROUNDS_FOR_WRONG_DATA = 14
"""In this many, a GPU that corrupts half of its trials repeats 999 times in 1,000."""
MOST_BAD_ROUNDS = 6
"""If these do not tell a part from its rival, or a node from its peers, nothing will."""
_RAIL_PEERS = 2
"""One may be slow by chance."""
_CANDIDATES = 64
"""How many nodes to look through for a partner, which keeps planning linear."""


class Retests:
    def __init__(self, builder: RoundBuilder) -> None:
        self.builder, self._standing, self._pool = builder, builder.standing, builder.pool
        self._graph = self._pool.graph
        self.turn = self._graph.trials[-1].round if self._graph.trials else 0
        self.extra_rounds = 2 * self._pool.options.repeat_count
        stuck = (doubt for doubt in self._standing.doubts if doubt.is_stuck)
        self._stuck = {part.node for doubt in stuck for part in doubt.candidates}
        self._lonely: list[tuple[str, Sequence[int | None]]] = []
        """The nodes that found no trusted partner, with the rails that they were to run."""

    def add(self, name: str, rails: Sequence[int | None], *, far: bool = False) -> None:
        """A trial on each of these rails, where None is all of them together."""
        if not self.builder.add_with_partners([name], rails, far=far):
            self._lonely.append((name, rails))

    def add_among(self, names: Iterable[str], rail: int | None) -> None:
        free = self.builder.free(names, rail)
        for group in Pairing(self._pool, self.turn, rail, self._standing.cells).near(free):
            self.builder.add(group, rail)

    def is_allowed(self, name: str) -> bool:
        alike = {t.round for t in self._pool.small_of[name] if t.bad and not t.stands_out}
        if name in self._stuck or len(alike) >= MOST_BAD_ROUNDS:
            return False
        most = _MOST_ROUNDS_FOR_WRONG_DATA if name in self._standing.wrong_data else _MOST_ROUNDS
        scan = 0 if self._pool.is_parallel else len(self._graph.rails_of(name))
        rounds = len(self._pool.history[name])
        return rounds < most or self._pool.rounds_of(name) < most + scan + self._routine_rounds

    @cached_property
    def _routine_rounds(self) -> int:
        """Those that repeats cost every node, which must not use up its retests."""
        further = self._pool.options.repeat_count - 1
        return 2 + further * rounds_per_repeat(self._pool.nodes.values())

    def next_of(self, name: str, rails: Sequence[int]) -> list[int]:
        """The least tried, or all of them where they can run at once."""
        if self._pool.is_parallel or not rails:
            return list(rails)
        tried = Counter(trial.rail for trial in self._pool.history[name])
        start = self._pool.rank[name]
        return [min(rails, key=lambda rail: (tried[rail], (rail - start) % len(rails)))]

    def avoiding_faults(self, name: str) -> Sequence[int]:
        """Where all rails together would fail for a known reason."""
        sound = self._standing.sound_rails(name)
        is_spoilt = len(sound) < len(self._graph.rails_of(name))
        return self.next_of(name, sound) if is_spoilt else ()

    def finish(self) -> None:
        """Pair off those that found no partner, and give suspects' rails a healthy reference."""
        builder = self.builder
        for name, rails in self._lonely:
            others = self._anyone_for(name)
            for rail in rails:
                builder.add([name, *builder.free(others, rail)[: self._pool.unit - 1]], rail)
        if not (rails := [trial.rail for trial in builder.trials if trial.rail is not None]):
            return
        trusted = set(self._standing.trusted)
        sound = (
            t for t in self._graph.trials if t.rail is not None and trusted.issuperset(t.nodes)
        )
        peers = len(list(islice(sound, _RAIL_PEERS)))
        groups = Pairing(self._pool, self.turn, cells=self._standing.cells).near(builder.spare())
        for group, rail in zip(islice(groups, _RAIL_PEERS - peers), cycle(rails)):
            builder.add(group, rail)

    def _anyone_for(self, name: str) -> list[str]:
        """Its rack and those that also lack a partner, the ones that it has met least first."""
        pool, standing = self._pool, self._standing
        others = dict.fromkeys(self._graph.members[self._graph.racks[name]][:_CANDIDATES])
        others |= dict.fromkeys(pool.present[:_CANDIDATES])
        met = Counter(n for trial in pool.history[name] if not trial.is_group for n in trial.nodes)
        return sorted(
            (other for other in others if other != name and other not in standing.failed),
            key=lambda n: (
                standing.cells.get(n) != standing.cells.get(name),
                n in pool.voids,
                met[n],
            ),
        )
