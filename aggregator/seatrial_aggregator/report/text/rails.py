"""The node-by-rail matrix, folded to what a reader needs. Text and HTML both show these rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_aggregator.model.report_parts import RailCell, RailRow, RailState
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.errors import counted
from seatrial_common.layout import Tone, paragraph, shortened, table, toned
from seatrial_common.units import format_number

SIGNS = {
    RailState.BAD_NIC: ("N", "bad NIC"),
    RailState.BAD_LEAF: ("L", "bad leaf"),
    RailState.BAD_UPLINK: ("U", "bad uplink"),
    RailState.BAD: ("?", "bad, with no NIC or leaf blamed"),
    RailState.UNMEASURED: ("-", "not measured"),
}
"""A letter and its meaning for each state that needs attention, the most urgent first."""
_MOST_ROWS = 5
"""So that a large troubled fleet's report still fits two screens."""
_RAILS_ACROSS, _NAME_WIDTH = 8, 26
"""What fits in 80 columns."""


@dataclass(frozen=True)
class FoldedRow:
    nodes: tuple[str, ...]
    rails: tuple[RailCell, ...]
    """The slowest of each rail."""


def fold(rows: Sequence[RailRow]) -> FoldedRow:
    columns = zip(*(row.rails for row in rows), strict=True)
    slowest = (min(cells, key=lambda one: one.share or one.bus_gbps or 0) for cells in columns)
    return FoldedRow(tuple(row.node for row in rows), tuple(slowest))


def troubled_rows(matrix: Sequence[RailRow], *, nics_apart: bool = False) -> list[FoldedRow]:
    """The most urgent first. Nodes whose rails stand alike share a row, as behind one leaf."""
    stands = [tuple(cell.state for cell in row.rails) for row in matrix]
    telling = set(SIGNS)
    # A search that tries only the suspects' rails leaves most of their partners' unmeasured.
    if 2 * sum(RailState.UNMEASURED in states for states in stands) > len(matrix):
        telling.remove(RailState.UNMEASURED)
    alike = defaultdict(list)
    for row, states in zip(matrix, stands, strict=True):
        if not telling.isdisjoint(states):
            is_apart = nics_apart and RailState.BAD_NIC in states
            alike[states, row.node if is_apart else ""].append(row)
    # A switch comes before single NICs, as a fleet in bring-up has dozens of those.
    order = [RailState.BAD_LEAF, RailState.BAD_UPLINK, *SIGNS]
    keys = sorted(alike, key=lambda key: min(order.index(s) for s in key[0] if s in SIGNS))
    return [fold(alike[key]) for key in keys]


def figure(cell: RailCell, *, in_percent: bool) -> str:
    """0 for a trial that did not complete."""
    if cell.state is RailState.UNMEASURED:
        return ""
    if in_percent:
        return f"{100 * (cell.share or 0):.0f}"
    return format_number(cell.bus_gbps) if cell.bus_gbps else "0"


def has_shares(matrix: Sequence[RailRow]) -> bool:
    return all(cell.expected_gbps or not cell.bus_gbps for row in matrix for cell in row.rails)


def legend(rows: Sequence[FoldedRow]) -> dict[RailState, tuple[str, str]]:
    shown = {cell.state for row in rows for cell in row.rails}
    return {state: sign for state, sign in SIGNS.items() if state in shown}


def rail_lines(matrix: Sequence[RailRow]) -> Iterator[str]:
    if not (troubled := troubled_rows(matrix)):
        return
    rows, in_percent = troubled[:_MOST_ROWS], has_shares(matrix)
    yield f"  Each rail alone, in {'% of the expected speed' if in_percent else 'GB/s'}"
    width = max(len(row.rails) for row in rows)
    for first in range(0, width, _RAILS_ACROSS):
        rails = range(first, min(first + _RAILS_ACROSS, width))
        cells = [
            (_name(row), *(_cell(row.rails[rail : rail + 1], in_percent) for rail in rails))
            for row in rows
        ]
        heading, *lines = table([("NODES \\ RAIL", *(f"{n:>3}" for n in rails)), *cells], indent=4)
        yield from (toned(heading, Tone.FAINT), *lines)
    notes = ["; ".join(f"{sign} = {meaning}" for sign, meaning in legend(rows).values())]
    if more := sum(len(row.nodes) for row in troubled[_MOST_ROWS:]):
        notes.append(f"-o html and -o json show {counted(more, 'more node')}")
    yield from (toned(line, Tone.FAINT) for line in paragraph(f"{'. '.join(notes)}.", indent=4))


def _name(row: FoldedRow) -> str:
    ranges = brief_ranges(row.nodes, width=_NAME_WIDTH)
    if len(ranges) <= _NAME_WIDTH or not row.nodes[1:]:
        return ranges
    more = f" +{len(row.nodes) - 1:,}"
    return shortened(row.nodes[0], _NAME_WIDTH - len(more)) + more


def _cell(cells: Sequence[RailCell], in_percent: bool) -> str:
    """Empty past the last rail of a node that has fewer than others."""
    if not cells:
        return ""
    [cell] = cells
    sign, _ = SIGNS.get(cell.state, ("", ""))
    text = figure(cell, in_percent=in_percent)
    return f"{text:>3}{sign}" if text else f"{sign:>3}"
