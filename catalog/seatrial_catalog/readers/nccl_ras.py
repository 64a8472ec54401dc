"""The status that NCCL's RAS gives as JSON."""

from collections import Counter

from pydantic import BaseModel, ValidationError

from seatrial_common.model import compact

NO_ERROR = (0, 7)
"""ncclSuccess and ncclInProgress."""


@compact
class RasStatus:
    """The ranks that it singles out."""

    missing: tuple[int, ...] = ()
    in_error: tuple[int, ...] = ()
    behind: tuple[int, ...] = ()
    """They have launched fewer collectives than most have."""


class _RankStatus(BaseModel, defer_build=True):
    async_error: int = 0
    init_state: int = 0
    unresponsive: bool = False
    considered_dead: bool = False


class RasRank(BaseModel, defer_build=True):
    rank: int
    host: str = ""
    pid: int = 0
    status: _RankStatus | None = None
    collective_counts: dict[str, int] = {}


class _Communicator(BaseModel, defer_build=True):
    hash: str = ""
    size: int
    ranks: list[RasRank] = []
    missing_ranks: list[RasRank] = []


class RasDocument(BaseModel, defer_build=True):
    communicators: list[_Communicator] = []


def read_ras(text: str, *, world_size: int) -> RasStatus | None:
    """Of the communicator that holds all of a trial's ranks, if the text has one."""
    try:
        status = RasDocument.model_validate_json(text)
    except ValidationError:
        return None
    if not (whole := [one for one in status.communicators if one.size == world_size]):
        return None
    ranks = whole[-1].ranks
    launched = {one.rank: sum(one.collective_counts.values()) for one in ranks}
    usual = max(Counter(launched.values()).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    return RasStatus(
        missing=tuple(one.rank for one in whole[-1].missing_ranks if 0 <= one.rank < world_size),
        in_error=tuple(r.rank for r in ranks if r.status and r.status.async_error not in NO_ERROR),
        behind=tuple(rank for rank, count in launched.items() if count < usual),
    )
