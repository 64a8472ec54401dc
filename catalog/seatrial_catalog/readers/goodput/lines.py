"""What one line of a training log says, by a profile."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from math import isfinite

from seatrial_catalog.readers.goodput.patterns import captured, pattern_set
from seatrial_catalog.readers.goodput.profiles import LogProfile, Patterns, launcher_patterns

MAX_LINE = 8192
"""Characters of a line that are looked at."""
DIALECT = "dialect"

_KUBERNETES_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d) ")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:\d\d)?", re.A)
_AMERICAN_STAMP = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d) \[", re.A)
"""nanotron's."""
_MULTIPLES = {"K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_ANCHOR = re.compile(r"(?<![\[\\])[$^]|\\[Az]")
_LARGEST = 1e15

Fields = dict[str, str]


class LineMatcher:
    def __init__(self, profile: LogProfile) -> None:
        self._field_patterns = profile.patterns.step_fields
        self._dialects = {pattern: name for name, pattern in profile.dialects.items()}
        self._rules = _rules_of(profile, launcher_patterns())
        self._set = pattern_set(tuple(pattern for _, pattern in self._rules))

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
                for extra in self._field_patterns if role in ("step", "report") else ():
                    fields |= captured(extra, text)
                yield role, fields
            previous = role


class ProfileFilter:
    """Says in one pass which profiles could find anything in a block of lines."""

    def __init__(self, profiles: Sequence[LogProfile]) -> None:
        users: dict[str, set[int]] = {one: set() for _, many in launcher_patterns() for one in many}
        self._of_launchers = set(range(len(users)))
        for place, profile in enumerate(profiles):
            for _, pattern in _rules_of(profile, Patterns()):
                users.setdefault(pattern, set()).add(place)
        self._users = list(users.values())
        self._set = pattern_set(tuple(users))
        # An anchor matches only once its line has lost its stamp and its trailing spaces.
        self._always = {at for pattern in filter(_ANCHOR.search, users) for at in users[pattern]}

    def concerned(self, block: str, begun: Collection[int]) -> set[int]:
        """Their places among the profiles. A launcher's line matters only to those `begun`."""
        matching = self._set.matching(block.encode(errors="replace"))
        found = self._always.union(*(self._users[place] for place in matching))
        return found.union(begun) if self._of_launchers.intersection(matching) else found


def _rules_of(profile: LogProfile, launchers: Patterns) -> list[tuple[str, str]]:
    return [(DIALECT, pattern) for pattern in dict.fromkeys(profile.dialects.values())] + [
        (role, pattern)
        for role in Patterns.model_fields
        if role != "step_fields"
        for pattern in getattr(profile.patterns, role) + getattr(launchers, role)
    ]


def time_of(line: str) -> float | None:
    """The line's first timestamp, in seconds since 1970. One with no zone is taken as UTC."""
    if found := _STAMP.search(line, 0, MAX_LINE):
        text = found[0]
    elif found := _AMERICAN_STAMP.search(line, 0, MAX_LINE):
        text = found.expand(r"\3-\1-\2 \4")
    else:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def number(text: str | None) -> float | None:
    """Any number, NaN and such as 8.79K included."""
    if not text:
        return None
    multiple = _MULTIPLES.get(text[-1])
    try:
        return float((text[:-1] if multiple else text).replace(",", "")) * (multiple or 1)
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
