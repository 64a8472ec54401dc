"""The closing trial, in which the nodes that nothing speaks against earn their certificate."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import ceil

from seatrial_aggregator.diagnosis.engine.faults import symptom, unlocated
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.ordering import even_parts
from seatrial_aggregator.diagnosis.planner.pool import MOST_VOID_ROUNDS
from seatrial_aggregator.diagnosis.planner.standing import Standing
from seatrial_aggregator.topology.domains import common_domain
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.remedies import Remedy

_FAILURES = 3
"""As many as it takes to blame a part."""


class Closing:
    """The groups that the trusted nodes must run well in, and how far each has got."""

    def __init__(self, standing: Standing, barred: Iterable[str]) -> None:
        self.standing, self.pool = standing, standing.pool
        self.certified: list[Sequence[str]] = []
        self.wanted: list[Sequence[str]] = []
        self.never_ran: list[Sequence[str]] = []
        self.faults: list[FabricFault] = []
        for group in self._groups({*barred, *standing.bad_leaves}):
            self._review(group)

    def _groups(self, barred: set[str]) -> Iterator[Sequence[str]]:
        cells: dict[Hashable, list[str]] = defaultdict(list)
        for name in self.standing.trusted:
            if name not in barred:
                cells[self.standing.cells.get(name)].append(name)
        for cell in cells.values():
            for part in self._without_bad_paths(cell):
                count = ceil(len(part) / self.pool.options.nodes_per_job)
                for group in even_parts(part, count):
                    if len(group) >= self.pool.unit:
                        yield group

    def _without_bad_paths(self, cell: list[str]) -> list[list[str]]:
        """Move one end of each bad path into a group of its own, with sound neighbours."""
        ends = {name for path in self.standing.bad_paths for name in path}
        parts = [cell]
        for path in self.standing.bad_paths:
            if set(path).issubset(cell):
                at = self.pool.rank[path[-1]]
                others = sorted(set(cell) - ends, key=lambda n: (abs(self.pool.rank[n] - at), n))
                moved = [path[-1], *others[: self.pool.unit - 1]]
                parts.append(list(self.pool.ordered(moved)))
                cell[:] = [name for name in cell if name not in moved]
        return parts

    def _review(self, group: Sequence[str]) -> None:
        members = set(group)
        runs = [
            trial
            for trial in self.pool.history[group[0]]
            if trial.rail is None
            and len(trial.nodes) == len(members) == len(members.union(trial.nodes))
        ]
        good = [trial for trial in runs if trial.good]
        bad = [trial for trial in runs if trial.bad]
        if len(good) >= self.pool.options.repeat_count and runs[-1].good and len(bad) < _FAILURES:
            self.certified.append(group)
        elif len(bad) >= _FAILURES:
            self._give_up(group, bad, len(good))
        elif len(runs) - len(good) - len(bad) >= MOST_VOID_ROUNDS:
            self.never_ran.append(group)
        else:
            self.wanted.append(group)

    def _give_up(self, group: Sequence[str], bad: Sequence[Observation], good: int) -> None:
        """Report the group's failures, and certify the largest parts of it that did run well."""
        seen = (
            f"A group of {len(group)} {symptom(bad)} in {len(bad)} of {len(bad) + good} trials, "
            "and no node or pair in it accounts for that."
        )
        domain = common_domain(self.pool.places(group))
        self.faults.append(unlocated(bad, domain, seen, Remedy.CHECK_CONGESTION))
        smaller = (trial for trial in self.pool.large if len(trial.nodes) < len(group))
        self.certified += largest_good_groups(smaller, group)


def largest_good_groups(trials: Iterable[Observation], among: Iterable[str]) -> list[Sequence[str]]:
    left = set(among)
    groups: list[Sequence[str]] = []
    for trial in sorted(trials, key=lambda trial: -len(trial.nodes)):
        if trial.good and trial.rail is None and left.issuperset(trial.nodes):
            groups.append(trial.nodes)
            left.difference_update(trial.nodes)
    return groups
