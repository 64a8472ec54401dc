"""torch's flight recorder, which lists the last collectives that a rank began."""

from typing import Any, NamedTuple


class RankProgress(NamedTuple):
    enqueued: int = 0
    """How many collectives it has begun in its latest group."""
    waits_in: str = ""
    """The first of them that has not finished, such as `nccl:all_reduce`."""


def read_progress(dump: dict[str, Any]) -> RankProgress:
    """From a rank's own dump, as JSON."""
    if not (entries := dump.get("entries")):
        return RankProgress()
    latest = entries[-1]
    own = (entry for entry in entries if entry["pg_id"] == latest["pg_id"])
    # On gloo a finished entry's state still reads "scheduled".
    unfinished = (entry["profiling_name"] for entry in own if not entry["retired"])
    return RankProgress(latest["collective_seq_id"], next(unfinished, ""))
