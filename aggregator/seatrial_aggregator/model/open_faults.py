"""A fault of a node for as long as it is open, with all that it takes to find the part."""

from datetime import datetime

from seatrial_aggregator.model.notices import Notice, SilenceNotice
from seatrial_aggregator.model.part_places import PartPlace
from seatrial_catalog.results.faults import Shortfall, Symptom
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.model import Model


class OpenNodeFault(PartPlace):
    """One for each part that a probe or a run blames."""

    node: str
    domains: tuple[str, ...] = ()
    node_serial: str | None = None
    code: str
    """A finding's code, or the category that it failed. A silence names this."""
    symptom: Symptom | None = None
    shortfall: Shortfall | None = None
    evidence: str
    remedy: Remedy | None = None
    needs_clear: bool = False
    """A probe may have latched it, so `nodes clear` comes before the retest."""
    retest: str
    certification: str | None = None
    found_at: datetime | None = None
    """These two are absent where only a probe has seen it."""
    silence: SilenceNotice | None = None
    maintenance: Notice | None = None

    @property
    def title(self) -> str:
        return f"{self.node} {self.part.name}" if self.part else self.node


class WarningSummary(Model):
    """One kind of warning, on every node that has it."""

    code: str
    nodes: tuple[str, ...]
    example: str
    """The first node's."""
    silenced: bool = False
