"""Whose line it is, where pdsh, srun or mpirun mixed the output of several hosts."""

import re
from typing import NamedTuple

from seatrial_catalog.readers.host_names import may_be_a_host

_TAG = re.compile(r"(?:([A-Za-z][\w.-]{0,254})| {0,8}\d{1,9}):(?=\s|$)|\[\d{1,9},\d{1,9}\]")


class Tag(NamedTuple):
    text: str = ""
    host: str | None = None


def tag_of(line: str, content_at: int) -> Tag:
    """From what stands before the tool's own words."""
    found = _TAG.match(line, 0, content_at)
    if not found:
        return Tag()
    return Tag(found[0].strip(), found[1] if found[1] and may_be_a_host(found[1]) else None)
