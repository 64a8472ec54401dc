"""The parts of a file that one tool printed, for a parser that takes them whole."""

from collections.abc import Callable
from dataclasses import replace

from seatrial_aggregator.analysis.reading import ParsedLog
from seatrial_catalog.results.findings import Finding, Status


class Excerpts:
    """Keeps each block that has a marker, and the next. Readers share a block, and copy none."""

    def __init__(self, *markers: str, most_mib: int) -> None:
        self._markers, self._most_mib = markers, most_mib
        self._blocks: list[str] = []
        self._size, self._was_marked = 0, False

    def feed(self, block: str) -> None:
        is_marked = any(marker in block for marker in self._markers)
        if is_marked or self._was_marked:
            self._size += len(block)
            if self._size <= self._most_mib << 20:
                self._blocks.append(block)
        self._was_marked = is_marked

    def text(self) -> str:
        return "".join(self._blocks)

    def read(self, parse: Callable[[str], ParsedLog | None]) -> ParsedLog | None:
        log = parse(self.text()) if self._blocks else None
        if log is None or self._size <= self._most_mib << 20:
            return log
        too_long = unreadable(f"It is larger than the limit of {self._most_mib} MiB. Split it.")
        return replace(log, findings=[too_long, *log.findings])


def unreadable(message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code="Unreadable", message=message)
