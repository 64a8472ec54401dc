"""A category's pair trials as matrices: node by node, and rack by rack.

A search runs few of all the pairs, so a large fleet's matrix of nodes would be nearly empty. It is
then drawn only for the nodes of bad pairs, and the matrix of racks shows the whole.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.report import CategoryReport, Report, TrialReport
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_aggregator.report.html.labels import differing
from seatrial_aggregator.report.html.ordering import clusters
from seatrial_aggregator.report.html.standings import islands
from seatrial_common.errors import counted
from seatrial_common.units import format_number

_MOST_NODES, _MOST_SUSPECTS, _MOST_PLACES = 64, 32, 48
_MOST_SPARSE_NODES = 36
"""With legible labels, more would take a whole screen to show a few pairs."""
_MOST_BANDS = 12
_LONGEST_LABEL = 12
_SHADES = ((0.85, "fast"), (0.7, "slowish"), (0.45, "slow"), (0, "slowest"))


@dataclass(frozen=True)
class Tile:
    row: int
    column: int
    shade: str
    figure: str
    bad: bool
    story: str


@dataclass(frozen=True)
class Band:
    label: str
    start: int
    size: int


@dataclass(frozen=True)
class Heatmap:
    title: str
    caption: str
    labels: list[str]
    bands: list[Band]
    tiles: list[Tile]

    @property
    def short_labels(self) -> list[str]:
        is_long = any(len(label) > _LONGEST_LABEL for label in self.labels)
        return [
            label if len(label) <= _LONGEST_LABEL else f"\u2026{label[1 - _LONGEST_LABEL :]}"
            for label in (differing(self.labels) if is_long else self.labels)
        ]


@dataclass(frozen=True)
class _Pair:
    trial: TrialReport
    share: float | None
    """Of what was expected, or None if it did not complete."""


def heatmaps(report: Report, category: CategoryReport) -> Iterator[Heatmap]:
    domains = {name: group.domains for group in report.topology for name in group.nodes}
    if not (pairs := _pairs(report, category)):
        return
    blamed = {node.name for node in report.verdict.failed}
    if by_rack := _by_rack([one for one in pairs if blamed.isdisjoint(one.trial.nodes)], domains):
        yield by_rack
    if by_node := _by_node(pairs, domains, islands(report)):
        yield by_node


def boundary_thumbnail(report: Report, fault: ReportedFault) -> Heatmap | None:
    """Islands are quicker seen than read, so theirs goes on the first screen."""
    shown = [one for one in report.categories if one.name == fault.category]
    if fault.kind != "boundary" or not shown:
        return None
    maps = [one for one in heatmaps(report, shown[0]) if one.bands]
    return next((one for one in maps if 2 * len(one.tiles) > len(one.labels) ** 2), None)


def shade_of(share: float, *, bad: bool) -> str:
    """A threshold or a tight fleet can fault a trial that is only a little slow."""
    shade = next((name for least, name in _SHADES if share >= least), "slowest")
    return "slowish" if bad and shade == "fast" else shade


def _pairs(report: Report, category: CategoryReport) -> list[_Pair]:
    hardware = {name: group.hardware for group in report.topology for name in group.nodes}
    trials = [
        trial
        for trials in category.rounds
        for trial in trials
        if len(hardware.keys() & trial.nodes) == len(trial.nodes) == 2
        and trial.outcome is not Outcome.NOT_RUN
        and (trial.bus_gbps or trial.outcome is not Outcome.COMPLETED)
    ]
    # Where the rails were swept, those trials cover every tier, and their figures are on one scale.
    by_rail = 2 * sum(trial.rail is not None for trial in trials) > len(trials)
    trials = [
        one
        for one in trials
        if (one.rail is not None) == by_rail
        or (by_rail and (one.passed is False or not one.bus_gbps))
    ]

    def kind(trial: TrialReport) -> object:
        return hardware[trial.nodes[0]], trial.mnnvl, trial.rail is None

    speeds: dict[object, list[float]] = defaultdict(list)
    for trial in trials:
        speeds[kind(trial)] += [trial.bus_gbps] if trial.bus_gbps else []
    # A threshold sets no figure. The best tenth stands in, as most pairs may be the slow ones.
    best = {like: sorted(own)[len(own) * 9 // 10] for like, own in speeds.items() if own}

    def share(trial: TrialReport) -> float | None:
        if trial.outcome is not Outcome.COMPLETED or not trial.bus_gbps:
            return None
        return trial.bus_gbps / (trial.expected_gbps or best[kind(trial)])

    return [_Pair(trial, share(trial)) for trial in trials] if best else []


def _by_node(
    pairs: Sequence[_Pair], domains: Mapping[str, tuple[str, ...]], island: Mapping[str, str]
) -> Heatmap | None:
    ran = {name for pair in pairs for name in pair.trial.nodes}
    is_dense = 8 * len({frozenset(pair.trial.nodes) for pair in pairs}) > len(ran) ** 2
    most = _MOST_NODES if is_dense else _MOST_SPARSE_NODES
    chosen = ran if len(ran) <= most else _around_trouble(pairs)
    if not (names := [name for name in domains if name in chosen]):
        return None
    # The worst, so that a good repeat hides nothing. The story gives how many were bad.
    worst: dict[frozenset[str], float] = {}
    for pair in (one for one in pairs if one.share or one.trial.passed is False):
        both = frozenset(pair.trial.nodes)
        worst[both] = min(pair.share or 0, worst.get(both, math.inf))
    if island:
        names.sort(key=lambda name: (name not in island, island.get(name, "")))
        band_of = {name: f"island {island[name]}" if name in island else "" for name in names}
    elif len(groups := clusters(names, worst)) > 1:
        names = [name for group in groups for name in group]
        band_of = {
            name: f"cluster {number}" if len(group) > 1 else ""
            for number, group in enumerate(groups, 1)
            for name in group
        }
    else:
        band_of = {name: "".join(domains[name][-1:]) for name in names}
    place = {name: index for index, name in enumerate(names)}
    scope = "" if chosen == ran else f" Only {len(names)} nodes: those of bad pairs."
    return Heatmap(
        title="Pairs, by node",
        caption=f"Each pair's worst trial, in GB/s of bus bandwidth.{scope}",
        labels=names,
        bands=_bands([band_of[name] for name in names]),
        tiles=list(_tiles(pairs, place, names, worst=True)),
    )


def _around_trouble(pairs: Sequence[_Pair]) -> set[str]:
    """The nodes that are most often in a bad pair, each with some of the partners it had."""
    bad = [pair.trial.nodes for pair in pairs if pair.trial.passed is False]
    times = Counter(name for nodes in bad for name in nodes)
    by_suspect = defaultdict(list)
    for nodes in bad:
        by_suspect[max(nodes, key=times.__getitem__)].append(nodes)
    suspects = sorted(by_suspect, key=lambda name: -times[name])[: _MOST_SUSPECTS // 4]
    chosen: set[str] = set()
    for turn in zip_longest(*(by_suspect[name] for name in suspects), fillvalue=()):
        for nodes in turn:
            if len(chosen.union(nodes)) <= _MOST_SUSPECTS:
                chosen.update(nodes)
    return chosen


def _by_rack(pairs: Sequence[_Pair], domains: Mapping[str, tuple[str, ...]]) -> Heatmap | None:
    ran = {domains[name] for pair in pairs for name in pair.trial.nodes}
    racks = [rack for rack in dict.fromkeys(domains.values()) if rack and rack in ran]
    if len(racks) < 2:
        return None
    together = math.ceil(len(racks) / _MOST_PLACES)
    rows = [racks[start : start + together] for start in range(0, len(racks), together)]
    labels = [row[0][-1] if len(row) == 1 else f"{row[0][-1]} +{len(row) - 1}" for row in rows]
    row_of = {rack: number for number, row in enumerate(rows) for rack in row}
    place = {name: row_of[rack] for name, rack in domains.items() if rack in row_of}
    scope = f" A row is {together} neighbouring racks." if together > 1 else ""
    return Heatmap(
        title="Pairs, by rack",
        caption=f"The median pair between racks in GB/s, leaving out failed nodes.{scope}",
        labels=labels,
        bands=_bands(["/".join(row[0][:-1]) for row in rows] if together == 1 else []),
        tiles=list(_tiles(pairs, place, labels, worst=False)),
    )


def _bands(labels: Sequence[str]) -> list[Band]:
    bands, start = [], 0
    for label, run in groupby(labels):
        bands.append(Band(label, start, len(list(run))))
        start += bands[-1].size
    return bands if 1 < len(bands) <= _MOST_BANDS else []


def _tiles(
    pairs: Sequence[_Pair], place: Mapping[str, int], labels: Sequence[str], *, worst: bool
) -> Iterator[Tile]:
    alike = defaultdict(list)
    for pair in pairs:
        if all(name in place for name in pair.trial.nodes):
            alike[tuple(sorted(place[name] for name in pair.trial.nodes))].append(pair)
    for (row, column), own in sorted(alike.items()):
        own.sort(key=lambda pair: pair.share or 0)
        shown = own[0 if worst else (len(own) - 1) // 2]
        bad = sum(pair.trial.passed is False for pair in own)
        if shown.share is None:
            hung = shown.trial.outcome is Outcome.TIMEOUT
            shade, figure = "hung" if hung else "broken", ""
            result = "hung or stopped" if hung else str(shown.trial.outcome)
        else:
            shade = shade_of(shown.share, bad=shown.trial.passed is False)
            figure = format_number(shown.trial.bus_gbps or 0)
            rail = "" if shown.trial.rail is None else f" on rail {shown.trial.rail}"
            result = f"{figure} GB/s{rail}, {shown.share:.0%} of expected"
        count = f"{bad} of {counted(len(own), 'trial')} bad"
        story = f"{labels[row]} and {labels[column]}: {result}; {count}"
        for down, across in dict.fromkeys([(row, column), (column, row)]):
            yield Tile(down, across, shade, figure, bool(bad), story)
