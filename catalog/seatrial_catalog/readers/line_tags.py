"""Whose line it is, where pdsh, srun or mpirun mixed the output of several hosts."""

import re
from typing import NamedTuple

_TAG = re.compile(r"(?:([A-Za-z][\w.-]{0,254})| {0,8}\d{1,9}):(?=\s|$)|\[\d{1,9},\d{1,9}\]")


class Tag(NamedTuple):
    text: str = ""
    host: str | None = None


def tag_of(line: str, content_at: int) -> Tag:
    """From what stands before the tool's own words."""
    found = _TAG.match(line, 0, content_at)
    return Tag(found[0].strip(), found[1]) if found else Tag()
