"""Short labels for hosts, from the part of their names that differs."""

import re
from collections.abc import Sequence
from itertools import takewhile

_PIECE = re.compile(r"[0-9]+|[^\W0-9_]+|.", re.DOTALL)
_IN_A_CELL, _LONGEST_IN_A_CELL = 3, 8


def differing(names: Sequence[str]) -> list[str]:
    """Each name without the start and end that all of them share. No number or word is cut."""
    if len(set(names)) < 2:
        return list(names)
    pieces = [_PIECE.findall(name) for name in names]
    start = _shared(pieces)
    rests = [own[start:] for own in pieces]
    end = _shared([own[::-1] for own in rests])
    return ["".join(own[: len(own) - end]) for own in rests]


def cell_labels(labels: Sequence[str]) -> list[str]:
    """From what `differing` left of one rack's names, the shortest ends that tell them apart."""
    if len(set(labels)) > 1:
        labels = differing(labels)
    for length in range(_IN_A_CELL, _LONGEST_IN_A_CELL + 1):
        ends = [_end(label, length) for label in labels]
        if len(set(ends)) == len(ends):
            break
    return ends


def _shared(names: Sequence[Sequence[str]]) -> int:
    """How many pieces they all begin with, leaving each at least one."""
    columns = zip(*(pieces[:-1] for pieces in names), strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _end(label: str, length: int) -> str:
    """`12-5` is not cut to `2-5`, which could be another host's."""
    end = label[-length:]
    if len(label) > length and not end.isalnum() and label[-length - 1].isalnum():
        end = re.sub(r"^[^\W_]+", "", end)
    return end.lstrip("-._") or end
