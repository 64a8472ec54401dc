"""Users' regular expressions. RE2 runs them, in time that is linear in the length of a line."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import re2

from seatrial_common.errors import suggest

MAX_LENGTH = 1000
_MAX_INSTRUCTIONS = 2000
"""Bounds the work for each character, which `(a{50}){20}` would multiply."""
MAX_INSTRUCTIONS_IN_ALL = 20_000
"""Of all users' profiles, which are tried on a log in one pass."""
_MEMORY_BYTES = 32 << 20


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MEMORY_BYTES
    return options


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def check(pattern: str, *, may_capture: Collection[str], must_capture: str = "") -> str:
    """Raises ValueError for a pattern that is wrong, too costly, or captures the wrong things."""
    if len(pattern) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters. Split it.")
    try:
        compiled = _compiled(pattern)
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a valid RE2 expression ({why:.80}). RE2 has no look-around or back-references."
        ) from None
    if compiled.programsize > _MAX_INSTRUCTIONS:
        raise ValueError("it is too costly to match. Use * or + in place of large counts.")
    if compiled.search(b""):
        raise ValueError("it matches an empty line, and so any line. Add some of the line's text.")
    names = [name.decode() for name in compiled.groupindex]
    for name in names:
        if name not in may_capture:
            raise ValueError(f"nothing reads the group {name!r} here. {suggest(name, may_capture)}")
    if must_capture and must_capture not in names:
        raise ValueError(f"it must capture the group (?P<{must_capture}>...).")
    return pattern


def instructions(patterns: Iterable[str]) -> int:
    return sum(_compiled(pattern).programsize for pattern in patterns)


@lru_cache(maxsize=1024)
def _groups(pattern: str) -> list[tuple[str, int]]:
    """RE2 would work them out again for every match."""
    return [(name.decode(), place) for name, place in _compiled(pattern).groupindex.items()]


def captured(pattern: str, line: bytes) -> dict[str, str]:
    if not (found := _compiled(pattern).search(line)):
        return {}
    spans = ((name, found.span(place)) for name, place in _groups(pattern))
    return {name: line[a:b].decode(errors="replace") for name, (a, b) in spans if a < b}


class PatternSet:
    """Tries many patterns in one pass."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._set = re2.Set.SearchSet(_options())
        for pattern in patterns:
            self._set.Add(f"(?m){pattern}".encode())
        self._set.Compile()

    def matching(self, text: bytes) -> list[int]:
        return sorted(self._set.Match(text) or ())


pattern_set = lru_cache(maxsize=64)(PatternSet)
"""Compiling one costs more than reading a small file."""
