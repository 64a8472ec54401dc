"""Where each rank was when its trial stopped making progress."""

from enum import StrEnum

from seatrial_catalog.readers.nccl_ras import RasStatus
from seatrial_common.model import compact


class Phase(StrEnum):
    MEETING = "meeting"
    """It waits for the other ranks to reach the rendezvous."""
    STARTING = "starting"
    """It starts CUDA and NCCL."""
    RUNNING = "running"
    LEAVING = "leaving"
    """It has finished, and waits for the others to."""


@compact
class StalledRank:
    rank: int = 0
    part: str = ""
    phase: Phase = Phase.MEETING
    steps: int = 0
    is_silent: bool = False
    """It did not answer its own agent, so it is stopped or stuck, and not merely waiting."""
    enqueued: int | None = None
    """By its flight recorder, the collectives that it has begun."""
    waits_in: str = ""
    """By the same, its first operation that has not finished."""


@compact
class Stall:
    ranks: tuple[StalledRank, ...] = ()
    ras: RasStatus | None = None
