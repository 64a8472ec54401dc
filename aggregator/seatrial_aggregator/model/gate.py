"""The answer to `seatrial gate`: may a job start on these nodes?"""

from datetime import datetime
from enum import StrEnum

from seatrial_aggregator.model.listings import FabricFaultSummary, NodesInNeed
from seatrial_catalog.results.health import Device
from seatrial_catalog.results.verdict import Result
from seatrial_common.model import Document, Model


class GateCode(StrEnum):
    """Why a node that is `ready` is held back all the same. Any other has its readiness's code."""

    MISSING_PASS = "MissingPass"
    PASS_TOO_OLD = "PassTooOld"
    FAILING_IN_RUN = "FailingInRun"
    IN_RUN = "InRun"
    """Only in the published view, which may not have that run's verdict yet."""


class HeldBack(Model):
    """A node that keeps the gate shut."""

    name: str
    is_faulty: bool
    """Otherwise it is merely not proven."""
    reason_code: str
    reason: str
    needs: tuple[str, ...] = ()
    """The categories that it must pass."""


class Gate(Document):
    result: Result
    """FAILED for a fault, and INCOMPLETE where only proof is lacking."""
    at: datetime
    devices: tuple[Device, ...]
    total_nodes: int
    required: tuple[str, ...] = ()
    """What the aggregator and the request name. Empty for the default."""
    max_age_seconds: float | None = None
    held_back: tuple[HeldBack, ...] = ()
    fabric_faults: tuple[FabricFaultSummary, ...] = ()
    """The open ones that traffic among these nodes may cross."""
    is_from_published_view: bool | None = None
    """The user may not ask the aggregator, so this is judged from what it last published."""


class Remaining(Document):
    """What `certification run --remaining` would run."""

    needs: tuple[NodesInNeed, ...]
    gate: Gate
    """For all the targets. A node that needs nothing may be held back all the same."""
