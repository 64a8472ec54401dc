"""Finds the sides of a fleet that is divided where no label shows it.

A good trial puts its nodes on one side, and a slow boundary never gives one by chance. So the
pieces that good trials connect are the candidates, and those that keep failing with each other are
the sides.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import lgamma

from seatrial_aggregator.diagnosis.engine.graph import Element, Exposure, Graph, Kind, When
from seatrial_aggregator.diagnosis.engine.hypotheses import Hypothesis, hypotheses_about
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.topology.domains import common_domain

PAIRS_APART = 4
"""How many different pairs must fail between two pieces before they count as apart."""


class Pieces:
    """The sets of nodes that good trials connect, numbered from the largest."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # A few trials on single rails may all cross the boundary, and be each other's only peers.
        are_swept = 2 * sum(trial.rail is not None for trial in graph.trials) > len(graph.trials)
        good = [t for t in graph.trials if t.good and (are_swept or t.rail is None)]
        self.members = sorted(_connected(graph.nodes, _links(good)), key=len, reverse=True)
        self.of = {name: piece for piece, names in enumerate(self.members) for name in names}
        self.failures = self.failures_in(graph.odd)
        self.sides: list[int] = []
        for piece, members in enumerate(self.members):
            if len(members) > 1 and all(self.apart(piece, side) for side in self.sides):
                self.sides.append(piece)

    def failures_in(self, trials: Iterable[Observation]) -> dict[int, Counter[int]]:
        """How many different pairs failed between each two pieces."""
        failures: dict[int, Counter[int]] = defaultdict(Counter)
        for pair in {frozenset(one.nodes) for one in trials if one.bad and len(one.nodes) == 2}:
            first, second = map(self.of.__getitem__, pair)
            if first != second:
                failures[first][second] += 1
                failures[second][first] += 1
        return failures

    def apart(self, piece: int, side: int) -> bool:
        wanted = min(PAIRS_APART, len(self.members[piece]) * len(self.members[side]))
        return self.failures[piece][side] >= wanted

    def hypotheses(self) -> Iterator[Hypothesis]:
        if len(self.sides) < 2 or self._are_domains():
            return
        sides = set(self.sides)
        across = [
            trial
            for trial in self._graph.odd
            if len(sides.intersection(map(self.of.__getitem__, trial.nodes))) > 1
        ]
        exposure = Exposure(Element(Kind.BOUNDARY, ()), When.ALWAYS, across)
        yield from hypotheses_about(exposure, self._graph, prior=-self._ways_to_divide())

    def _are_domains(self) -> bool:
        """Whether the labels already show these sides, which makes it a matter of uplinks."""
        graph = self._graph
        racks = [{graph.racks[name] for name in self.members[side]} for side in self.sides]
        follows_racks = sum(map(len, racks)) == len(set().union(*racks))
        return follows_racks and len(set(map(common_domain, racks))) == len(racks)

    def _ways_to_divide(self) -> float:
        """The sides were fitted to the results, so they pay for all the others they might be."""
        graph, sides = self._graph, [self.members[side] for side in self.sides]
        racks = [{graph.racks[name] for name in side} for side in sides]
        follows_racks = sum(map(len, racks)) == len(set().union(*racks))
        sizes = [len(side) for side in (racks if follows_racks else sides)]
        return lgamma(sum(sizes) + 1) - sum(lgamma(size + 1) for size in sizes)


def _links(good: Sequence[Observation]) -> list[Sequence[str]]:
    """Two slow nodes look well together where oversubscription would have slowed them as much."""
    links: list[Sequence[str]] = [trial.nodes for trial in good if not trial.is_capped]
    if len(links) < len(good):
        proven = set[str]().union(*links)
        links += [t.nodes for t in good if t.is_capped and not proven.isdisjoint(t.nodes)]
    return links


def _connected(names: Iterable[str], links: Iterable[Sequence[str]]) -> list[list[str]]:
    piece_of = {name: [name] for name in names}
    for link in links:
        for name in link[1:]:
            if piece_of[name] is not piece_of[link[0]]:
                smaller, larger = sorted((piece_of[link[0]], piece_of[name]), key=len)
                larger += smaller
                piece_of.update(dict.fromkeys(smaller, larger))
    return list({id(piece): piece for piece in piece_of.values()}.values())
