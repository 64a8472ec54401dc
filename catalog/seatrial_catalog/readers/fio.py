"""Reads fio's JSON output, for a run with --group_reporting."""

import json
from typing import Literal, NamedTuple

Direction = Literal["write", "read"]
_MOST_BYTES, _MOST_MILLISECONDS = 1 << 60, 1 << 40


class FioRun(NamedTuple):
    error: int = 0
    """The errno that stopped it."""
    gbps: float | None = None
    """None unless it moved data, and had no error."""


def read_fio(text: str, direction: Direction) -> FioRun:
    try:
        # Notes come before the document, on the same stream.
        document, _ = json.JSONDecoder().raw_decode(text[max(text.find("\n{"), 0) :].lstrip())
        (job,) = document["jobs"]
        error, moved, milliseconds = job["error"], *map(job[direction].get, ("io_bytes", "runtime"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return FioRun()
    if not all(type(one) is int for one in (error, moved, milliseconds)):
        return FioRun()
    if error or not (0 < moved < _MOST_BYTES and 0 < milliseconds < _MOST_MILLISECONDS):
        return FioRun(error)
    return FioRun(gbps=moved / milliseconds / 1e6)
