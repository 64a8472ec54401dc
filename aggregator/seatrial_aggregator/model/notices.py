"""What operators have said about nodes: maintenance, and silences. Stored formats, and public."""

from collections.abc import Iterable
from datetime import datetime

from seatrial_catalog.results.parts import Part
from seatrial_common.model import Model


class Notice(Model):
    reason: str
    author: str
    """As the client gave it. Nothing checks it."""
    since: datetime
    until: datetime

    def __str__(self) -> str:
        return f"{self.reason} ({self.author}, until {self.until:%Y-%m-%d %H:%M} UTC)"


class MaintenanceWindow(Notice):
    """A node is in one at most."""

    nodes: tuple[str, ...]


class SilenceNotice(Notice):
    """It quietens a known finding. It changes no verdict, readiness, gate or event."""

    id: str
    code: str
    """A finding's code, the category of a failure, or a fabric fault's id."""
    part: str | None = None
    """As `components` names it. None for any."""

    def covers(self, code: str, part: Part | None = None) -> bool:
        """A NIC's silence covers its ports."""
        if code != self.code or self.part is None:
            return code == self.code
        names = (part.name, part.value, part.value.partition("/")[0]) if part else ()
        return self.part in names


class Silence(SilenceNotice):
    nodes: tuple[str, ...] = ()
    """Empty for every node."""


def silence_of(
    silences: Iterable[SilenceNotice], code: str, part: Part | None = None
) -> SilenceNotice | None:
    """Of those that apply to a node, the one that lasts longest."""
    covering = (one for one in silences if one.covers(code, part))
    return max(covering, key=lambda one: one.until, default=None)
