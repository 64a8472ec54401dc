"""The node-by-rail matrix as a table: the nodes with something to show, and then the rest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from seatrial_aggregator.model.report import CategoryReport, Report
from seatrial_aggregator.model.report_parts import RailCell, RailRow, RailState
from seatrial_aggregator.report.html.heatmap import shade_of
from seatrial_aggregator.report.html.labels import differing
from seatrial_aggregator.report.text import rails
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.errors import counted
from seatrial_common.units import format_number

_LONGEST_LABEL = 24
_MOST_TROUBLED, _MOST_QUIET = 400, 128
"""Rows. A browser lays out a few thousand cells at once, and nobody scrolls through more."""


@dataclass(frozen=True)
class Cell:
    shade: str
    state: RailState
    figure: str
    sign: str
    story: str


@dataclass(frozen=True)
class Row:
    label: str
    node: str | None
    """Its name, if the row is one node's."""
    cells: list[Cell]

    @property
    def is_quiet(self) -> bool:
        return all(cell.state is RailState.GOOD for cell in self.cells)


@dataclass(frozen=True)
class RailTable:
    width: int
    rows: list[Row]
    legend: Mapping[RailState, tuple[str, str]]
    in_percent: bool
    is_folded: bool
    left_out: int


def rail_table(report: Report, category: CategoryReport) -> RailTable | None:
    if not (matrix := category.rail_matrix):
        return None
    troubled, in_percent = rails.troubled_rows(matrix, nics_apart=True), rails.has_shares(matrix)
    taken = {name for row in troubled for name in row.nodes}
    shown = [(brief_ranges(row.nodes, width=24), row) for row in troubled[:_MOST_TROUBLED]]
    shown += _quiet_rows(report, [row for row in matrix if row.node not in taken])
    alone = [row.nodes[0] for _, row in shown if not row.nodes[1:]]
    is_long = any(len(name) > _LONGEST_LABEL for name in alone)
    short = dict(zip(alone, differing(alone), strict=True)) if is_long else {}
    return RailTable(
        width=max(len(row.rails) for row in matrix),
        rows=[
            Row(
                short.get(label, label),
                None if row.nodes[1:] else row.nodes[0],
                list(_cells(report, label, row, in_percent=in_percent)),
            )
            for label, row in shown
        ],
        legend=rails.legend([row for _, row in shown]),
        in_percent=in_percent,
        is_folded=any(row.nodes[1:] for _, row in shown),
        left_out=sum(len(row.nodes) for row in troubled[_MOST_TROUBLED:]),
    )


def _quiet_rows(report: Report, rows: Sequence[RailRow]) -> list[tuple[str, rails.FoldedRow]]:
    """By node, or else by the innermost domains that are few enough."""
    if len(rows) <= _MOST_QUIET:
        return [(row.node, rails.fold([row])) for row in rows]
    places = {name: rack.domains for rack in report.topology for name in rack.nodes}
    alike: dict[tuple[tuple[str, ...], tuple[RailState, ...]], list[RailRow]] = defaultdict(list)
    for depth in range(max(map(len, places.values())), -1, -1):
        alike.clear()
        for row in rows:
            alike[places[row.node][:depth], tuple(one.state for one in row.rails)].append(row)
        if len(alike) <= _MOST_QUIET:
            break
    return [
        (counted(len(own), "node") + (f" in {place[-1]}" if place else ""), rails.fold(own))
        for (place, _), own in alike.items()
    ]


def _cells(report: Report, label: str, row: rails.FoldedRow, *, in_percent: bool) -> Iterator[Cell]:
    inventory = None if row.nodes[1:] else (report.inventory or {}).get(row.nodes[0])
    nics = dict(enumerate(rail.nic for rail in inventory.rails)) if inventory else {}
    for number, cell in enumerate(row.rails):
        sign, meaning = rails.SIGNS.get(cell.state, ("", str(cell.state)))
        nic = f" ({nics[number]})" if nics.get(number) else ""
        story = "; ".join(filter(None, [f"{label}, rail {number}{nic}: {meaning}", _result(cell)]))
        yield Cell(_shade(cell), cell.state, rails.figure(cell, in_percent=in_percent), sign, story)


def _result(cell: RailCell) -> str:
    if not cell.bus_gbps:
        return "" if cell.state is RailState.UNMEASURED else "the trial did not complete"
    expected = f", expected {format_number(cell.expected_gbps)}" if cell.expected_gbps else ""
    return f"{format_number(cell.bus_gbps)} GB/s{expected}"


def _shade(cell: RailCell) -> str:
    if cell.state in (RailState.UNMEASURED, RailState.UNJUDGED):
        return ""
    if cell.state is RailState.GOOD:
        return "fast"
    return shade_of(cell.share or 1, bad=True) if cell.bus_gbps else "broken"
