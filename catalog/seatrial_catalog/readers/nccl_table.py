"""The result rows of nccl-tests, in each layout that it has had.

A row is some leading columns, then the same group of cells out of place and in place. It is
written in three pieces, between which NCCL's log can break in. rccl-tests can leave the first
group out.
"""

import itertools
import math
import re
from dataclasses import dataclass, field

from seatrial_catalog.readers.nccl_runs import Row, Timing

_NUMBER = r"-?(?:\d{1,20}(?:\.\d{1,20})?(?:[eE][+-]?\d{1,3})?|nan|inf)|N/A"
_CELL = re.compile(_NUMBER)
_CELL_BEFORE_A_HOST = re.compile(rf"(?:0|-1)(?=\d)|{_NUMBER}")
_START = re.compile(
    r"(?<![\w.])(\d{1,20})\s++\d{1,20}\s++(?:u?int\d*|char|half|b?float\d*|double|fp?8\w*)"
    r"(?:\s++(sum|prod|max|min|avg|mulsum|none))?"
)
_ANY_ROW = re.compile(r"(?:^|[:\]])\s*+(\d{1,20})\s++\d{1,20}\s++[a-z]\S*+\s.*\d\.\d\d\s")
_LOG_LINE = re.compile(r":\d+:\d+ \[-?\d+\] |: Test |NCCL version ")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$")
_DEVIATION = re.compile(r"\de[+-]\d\d")
_ROOT = re.compile(r"-1|\d{1,4}")  # A time of under five digits is printed with decimals.
_GROUP = 4
"""time, algbw, busbw and the check. Per-iteration statistics are four cells more."""


@dataclass(frozen=True, slots=True)
class TableColumns:
    width: int
    has_root: bool
    counts_wrong: bool
    microseconds_per_unit: int
    halves: int = 2


def read_header(line: str) -> TableColumns | None:
    names = line.split()
    starts = [place for place, name in enumerate(names) if name == "algbw"]
    if len(starts) == 1 and {"size", "busbw", "#wrong"} <= set(names):
        width = 2 * _GROUP if "i_min" in names else _GROUP
        return TableColumns(width, "root" in names, True, microseconds_per_unit=1, halves=1)
    if len(starts) != 2 or starts[1] - starts[0] < _GROUP:
        return None
    return TableColumns(
        width=starts[1] - starts[0],
        has_root="root" in names,
        counts_wrong="error" not in names and "res" not in names,
        microseconds_per_unit=1000 if "res" in names else 1,
    )


@dataclass(slots=True)
class PendingRow:
    size_bytes: int
    redop: str
    layout: TableColumns | None
    cells: list[str] = field(default_factory=list)

    def resume(self, line: str) -> None:
        """Take the groups of cells that end a later line, if it has any."""
        words = _words(line)
        count = 0
        while count < len(words) and _CELL.fullmatch(words[-1 - count]):
            count += 1
        self.cells += words[len(words) - count + count % _GROUP :]

    def finished(self) -> Row | None:
        guess = 2 * _GROUP if len(self.cells) >= 4 * _GROUP else _GROUP
        width = self.layout.width if self.layout else guess
        length = width * (self.layout.halves if self.layout else 2)
        if len(self.cells) != length:
            return None
        try:
            halves = [self._timing(self.cells[at : at + _GROUP]) for at in range(0, length, width)]
        except (ValueError, OverflowError):
            return None
        return Row(self.size_bytes, self.redop, halves[0], halves[-1])

    def _timing(self, cells: list[str]) -> Timing:
        time, alg, bus = (math.nan if cell == "N/A" else float(cell) for cell in cells[:3])
        time *= self.layout.microseconds_per_unit if self.layout else 1
        check = cells[3]
        if check == "N/A":
            return Timing(time, alg, bus)
        if self.layout.counts_wrong if self.layout else not _DEVIATION.fullmatch(check):
            return Timing(time, alg, bus, wrong=math.ceil(abs(float(check))))
        return Timing(time, alg, bus, deviation=float(check))


def begin_row(line: str, layout: TableColumns | None) -> PendingRow | None:
    start = _START.search(line)
    if start is None:
        return None
    cells = _words(line[start.end() :], tag=line[: start.start()].strip())
    if cells and _ROOT.fullmatch(cells[0]) and (layout is None or layout.has_root):
        del cells[0]
    readable = list(itertools.takewhile(_CELL.fullmatch, cells))
    return PendingRow(int(start[1]), start[2] or "", layout, readable)


def size_of_unknown_row(line: str) -> int | None:
    """For a line of a table that has the shape of a row, in a form that is not known here."""
    row = _ANY_ROW.search(line, 0, 400)
    return int(row[1]) if row else None


def _words(text: str, *, tag: str = "") -> list[str]:
    """The words before any log line that broke in, whose host name is glued to the last cell.

    A launcher may put its tag before each of a row's pieces.
    """
    intruder = _LOG_LINE.search(text) if ":" in text or "NCCL" in text else None
    if intruder is None:
        return _untagged(text[:-19] if _TIMESTAMP.fullmatch(text[-19:]) else text, tag)
    words = _untagged(text[: intruder.start()], tag)
    glued = _CELL_BEFORE_A_HOST.match(words.pop()) if words else None
    return [*words, glued[0]] if glued else words


def _untagged(text: str, tag: str) -> list[str]:
    return (text.replace(f"{tag} ", " ") if tag.endswith((":", "]")) else text).split()
