"""Cuts nodes into small groups that stay inside their racks, or that cross a chosen tier."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from seatrial_aggregator.diagnosis.planner.ordering import lot, shuffled
from seatrial_aggregator.diagnosis.planner.pool import Pool

_LOOKAHEAD = 12
"""Enough to find a new partner nearly always, and few enough to keep a sweep linear."""


class Pairing:
    def __init__(
        self,
        pool: Pool,
        turn: int,
        rail: int | None = None,
        cells: Mapping[str, Hashable] | None = None,
    ) -> None:
        """The same turn and rail give the same groups. Different `cells` are never joined."""
        self._pool, self._rail, self._cells = pool, rail, cells or {}
        self._salt, self._position_salt = str((turn, rail)), str(((turn, rail), "position"))
        self._racks = pool.graph.racks

    def near(self, names: Sequence[str], *, in_order: bool = False) -> Iterator[list[str]]:
        """As far as the racks' sizes allow. With `in_order`, neighbours by name run together."""
        left: list[str] = []
        for members in by(names, lambda name: (self._racks[name], self._cells.get(name))):
            order = members if in_order else shuffled(members, self._salt)
            whole = len(order) - len(order) % self._pool.unit
            yield from self._deal(order[:whole])
            left += order[whole:]
        for members in by(left, self._cells.get):
            yield from self._deal(members)

    def across(self, names: Sequence[str], depth: int) -> Iterator[list[str]]:
        """Between the children of each domain of that depth, each child meeting many others."""
        for members in by(names, lambda name: self._racks[name][:depth]):
            child = {name: self._racks[name][: depth + 1] for name in members}
            yield from self._mixed(child)

    def across_halves(self, names: Sequence[str]) -> Iterator[list[str]]:
        """With no labels, only names hint at distance, so the first half meets the second."""
        return self._mixed({name: 2 * index // len(names) for index, name in enumerate(names)})

    def _mixed(self, side_of: Mapping[str, Hashable]) -> Iterator[list[str]]:
        """Only groups that do cross. Each side's nodes are spread evenly along one line."""
        sides = by(shuffled(side_of, self._salt), side_of.__getitem__)
        position = {
            name: (index + lot(name, self._position_salt)) / len(side)
            for side in sides
            for index, name in enumerate(side)
        }
        waiting: deque[str] = deque()
        for name in sorted(position, key=position.__getitem__):
            # Those that wait are all of one side, or they would have been joined.
            others = waiting and side_of[waiting[0]] != side_of[name]
            if others and len(waiting) >= self._pool.unit - 1:
                yield [name, *self._newest(name, waiting)]
            elif not others:
                waiting.append(name)

    def _deal(self, order: Sequence[str]) -> Iterator[list[str]]:
        waiting = deque(order)
        while len(waiting) >= self._pool.unit:
            first = waiting.popleft()
            yield [first, *self._newest(first, waiting)]

    def _newest(self, first: str, waiting: deque[str]) -> list[str]:
        """Take its partners from the queue: new ones if there are any near the front."""
        wanted = self._pool.unit - 1
        if len(waiting) > wanted:
            met = self._pool.partners(first, on_rail=self._rail)
            new = (name for name in islice(waiting, _LOOKAHEAD) if name not in met)
            for name in reversed(list(islice(new, wanted))):
                waiting.remove(name)
                waiting.appendleft(name)
        return [waiting.popleft() for _ in range(wanted)]


def by(names: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    parts = defaultdict(list)
    for name in names:
        parts[key(name)].append(name)
    return list(parts.values())
