"""One tool's output, sorted by who printed it and without the prefix of pdsh, srun or a collector.

Whatever stands before a line that opens the tool's output is a sender's prefix, so no list of
launchers is needed. Clocks change from line to line, and are taken out first.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from seatrial_catalog.readers.host_names import may_be_a_host

MAX_VALUES = 500_000
"""Kept from one file, over all of its senders: the listings of some 900 nodes."""
RECORD = 20
"""What a run, a GPU or a row of a table counts for, against that limit."""
_MAX_PREFIX = 200
_CLOCK = re.compile(
    r"""(?<![\w:.])(?:
      (?:\d{4}[-/]\d\d[-/]\d\d[T\ ] | (?:[A-Z][a-z]{2}\ ){1,2}\ ?\d\d?\ )?
        \d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?
      | \[\ *\d{1,10}\.\d{1,9}\] | std(?:out|err)\b)""",
    re.VERBOSE,
)
_HOST = re.compile(r"([A-Za-z][\w.-]*|\d+(?:\.\d+){{3}})(?P<program> [\w.-]+(?:\[\d+\])?)?:")
_TASK = re.compile(r"(?:\d+:|\[\d+,\d+\]<>:)?")


class LineParser(Protocol):
    size: int
    """How many values it keeps."""

    def feed(self, line: str) -> None: ...


P = TypeVar("P", bound=LineParser)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolLines:
    markers: tuple[str, ...]
    """A block is read only if it, or the one before it, holds one of these."""
    opening: re.Pattern[str]
    """Where its group `quoted` matches, other programs may have logged the same words."""
    redrawn: str | None = None
    """Marks a line that follows a carriage return, and so has lost its prefix."""


class Senders(Generic[P]):
    """Gives each sender's lines to a parser of its own."""

    def __init__(self, tool: ToolLines, parser: Callable[[], P]) -> None:
        self._tool, self._new_parser = tool, parser
        self._parsers: dict[str, P] = {}
        self._lengths: list[int] = []
        self._last = ""
        self._was_marked = False
        self._size = 0

    @property
    def is_too_large(self) -> bool:
        return self._size > MAX_VALUES

    def __iter__(self) -> Iterator[tuple[str | None, P]]:
        """Each sender's host, if its prefix names one, and its parser."""
        for prefix, parser in self._parsers.items():
            named = _HOST.fullmatch(prefix.strip())
            yield (named[1] if named and may_be_a_host(named[1]) else None), parser

    def feed(self, block: str) -> None:
        was_marked = self._was_marked
        self._was_marked = any(marker in block for marker in self._tool.markers)
        if not (was_marked or self._was_marked):
            return
        for line in block.split("\n"):
            if self.is_too_large:
                return
            if line:
                self._read(_CLOCK.sub("", line).rstrip())

    def _read(self, line: str) -> None:
        prefix = self._opened(line)
        if prefix is None:
            prefix = next((line[:n] for n in self._lengths if line[:n] in self._parsers), "")
        body = line[len(prefix) :]
        if not prefix and self._tool.redrawn and self._tool.redrawn in line:
            prefix = self._last
        if parser := self._parsers.get(prefix):
            self._last, before = prefix, parser.size
            if body:
                parser.feed(body)
            self._size += parser.size - before

    def _opened(self, line: str) -> str | None:
        found = self._tool.opening.search(line, 0, 2 * _MAX_PREFIX)
        if not found or found.start() > _MAX_PREFIX:
            return None
        prefix = line[: found.start()].rstrip()
        if prefix not in self._parsers:
            if found.groupdict().get("quoted") and not _is_of_a_launcher(prefix.strip()):
                return None
            self._parsers[prefix] = self._new_parser()
            self._lengths = sorted({*self._lengths, len(prefix)}, reverse=True)
            self._size += RECORD
        return prefix


def _is_of_a_launcher(prefix: str) -> bool:
    host = _HOST.fullmatch(prefix)
    if host:
        return may_be_a_host(host[1]) and not host["program"]
    return bool(_TASK.fullmatch(prefix))
