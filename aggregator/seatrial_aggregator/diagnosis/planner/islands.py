"""Trials that find the sides of a fleet which is divided where no label shows it."""

from collections import deque

from seatrial_aggregator.diagnosis.engine.boundaries import PAIRS_APART, Pieces
from seatrial_aggregator.diagnosis.engine.graph import Kind
from seatrial_aggregator.diagnosis.planner.ordering import shuffled
from seatrial_aggregator.diagnosis.planner.pairing import Pairing
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder
from seatrial_aggregator.diagnosis.planner.standing import Standing

_TOO_MANY_FOR_CHANCE = 0.15
"""Of pairs. Several times what chance and collisions spoil together."""
_MOST_ROUNDS = 16
"""Pieces merge in pairs at worst, so this is enough for 65,536."""


class IslandSearch:
    def __init__(self, standing: Standing) -> None:
        self._standing, self._pool, self._pieces = (
            standing,
            standing.pool,
            standing.inference.pieces,
        )
        self._loose: list[int] = []
        pieces, absent = self._pieces, self._pool.absent.keys()
        if pieces and self._looks_divided(pieces):
            self._loose = [
                piece
                for piece, members in enumerate(pieces.members)
                if piece not in pieces.sides
                and not absent >= set(members)
                and not all(pieces.apart(piece, side) for side in pieces.sides)
            ]
        self.unplaced = (
            [n for piece in self._loose for n in pieces.members[piece]] if pieces else []
        )
        """The nodes whose side is not known yet."""

    def add_trials(self, builder: RoundBuilder) -> None:
        """Try each loose piece with its likeliest side, and what is left with each other."""
        pool, pieces = self._pool, self._pieces
        is_unsure = any(one.element.kind is Kind.BOUNDARY for one in self._standing.doubts)
        if not pieces or not (self._loose or is_unsure):
            return
        turn = max(map(pool.rounds_of, pool.nodes))
        if turn > _MOST_ROUNDS + 2 * pool.options.repeat_count:
            return
        hosts = {s: deque(shuffled(builder.free(pieces.members[s]), turn)) for s in pieces.sides}
        waiting = []
        for piece in self._loose:
            likeliest = sorted(pieces.sides, key=pieces.failures[piece].__getitem__)
            open_sides = [side for side in likeliest if not pieces.apart(piece, side)]
            for index, name in enumerate(shuffled(builder.free(pieces.members[piece]), turn)):
                free_hosts = hosts[open_sides[index % len(open_sides)]]
                if index < PAIRS_APART and free_hosts:
                    met = pool.partners(name)
                    host = next((h for h in free_hosts if h not in met), free_hosts[0])
                    free_hosts.remove(host)
                    builder.add([name, host])
                else:
                    waiting.append(name)
        for group in Pairing(pool, turn).near(waiting):
            builder.add(group)
        for pair in zip(*list(hosts.values())[:2], strict=False) if is_unsure else ():
            builder.add(pair)

    def _looks_divided(self, pieces: Pieces) -> bool:
        """Whether pieces of several nodes fail with each other, for no reason that labels give."""
        standing, graph = self._standing, self._pool.graph
        if any(one.element.kind is Kind.BOUNDARY for one in standing.fabric):
            return True
        steady = (one.hypothesis for one in standing.fabric if one.hypothesis.is_steady)
        located = {trial for one in steady for trial in one.fits}
        odd = [trial for trial in graph.odd if trial.bad and trial not in located]
        outward = [
            sum(count for other, count in failures.items() if len(pieces.members[other]) > 1)
            for piece, failures in pieces.failures_in(odd).items()
            if len(pieces.members[piece]) > 1
        ]
        if sum(outward) < 2 * (PAIRS_APART - 1):
            return False
        sample = [t for t in graph.trials if not t.is_group and standing.proven.issuperset(t.nodes)]
        inside = [t.bad for t in sample if pieces.of[t.nodes[0]] == pieces.of[t.nodes[-1]]]
        if sum(inside) > max(PAIRS_APART, _TOO_MANY_FOR_CHANCE * len(inside)):
            return False
        return max(outward) >= PAIRS_APART - 1 or standing.scatter_odds > 0
