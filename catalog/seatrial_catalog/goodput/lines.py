"""What one line of a training log says, by a profile."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from math import isfinite

from seatrial_catalog.goodput.patterns import PatternSet, captured
from seatrial_catalog.goodput.profiles import LogProfile, Patterns, launcher_patterns

MAX_LINE = 8192
"""Characters of a line that are looked at."""
DIALECT = "dialect"

_KUBERNETES_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d) ")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:\d\d)?", re.A)
_ANCHOR = re.compile(r"(?<![\[\\])\^|\\[Az]")
_LARGEST = 1e15

Fields = dict[str, str]


class LineMatcher:
    def __init__(self, profile: LogProfile) -> None:
        self._field_patterns = profile.patterns.step_fields
        self._dialects = {pattern: name for name, pattern in profile.dialects.items()}
        self._rules = [(DIALECT, pattern) for pattern in self._dialects] + [
            (role, pattern)
            for role in Patterns.model_fields
            if role != "step_fields"
            for pattern in getattr(profile.patterns, role) + getattr(launcher_patterns(), role)
        ]
        self._set = PatternSet([pattern for _, pattern in self._rules])
        self._anchored = any(_ANCHOR.search(pattern) for _, pattern in self._rules)

    def may_match(self, text: str) -> bool:
        """Whether any of many lines is worth a look. An anchor needs its line's stamp cut off."""
        return self._anchored or bool(self._set.matching(text.encode(errors="replace")))

    def read(self, line: str) -> Iterator[tuple[str, Fields]]:
        """Each field of `Patterns` that the line matches, with what it captures."""
        stamp = _KUBERNETES_STAMP.match(line)
        text = line[stamp.end() if stamp else 0 : MAX_LINE].encode(errors="replace")
        previous = ""
        for role, pattern in map(self._rules.__getitem__, self._set.matching(text)):
            if role == DIALECT:
                yield role, {"name": self._dialects[pattern]}
            elif role != previous:
                fields = captured(pattern, text)
                for extra in self._field_patterns if role == "step" else ():
                    fields |= captured(extra, text)
                yield role, fields
            previous = role


def time_of(line: str) -> float | None:
    """The line's first timestamp, in seconds since 1970. One with no zone is taken as UTC."""
    found = _STAMP.search(line, 0, MAX_LINE)
    try:
        moment = datetime.fromisoformat(found[0]) if found else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def number(text: str | None) -> float | None:
    """Any number, NaN included."""
    try:
        return None if text is None else float(text.replace(",", ""))
    except ValueError:
        return None


def quantity(fields: Fields, name: str) -> float | None:
    value = number(fields.get(name))
    return value if value is not None and isfinite(value) and 0 <= value < _LARGEST else None


def step_in(fields: Fields) -> int | None:
    value = quantity(fields, "step")
    return None if value is None else int(value)


def seconds_in(fields: Fields) -> float | None:
    milliseconds = quantity(fields, "milliseconds")
    return quantity(fields, "seconds") if milliseconds is None else round(milliseconds / 1000, 9)
