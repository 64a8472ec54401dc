"""What a host probe is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.source import Census
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.host import SharedMount


class Moment(NamedTuple):
    memory: Memory
    now: float
    """Counted from the boot."""
    is_starting: bool
    """So soon after the boot, mounts and the clock's first sync may be on their way."""
    is_virtual: bool


class HostResult(NamedTuple):
    findings: Sequence[Finding] = ()
    readings: Mapping[str, Any] = {}
    """Fields of `HostReadings`."""
    parts: Mapping[str, Any] = {}
    """Fields of `HostParts`."""
    shared_mounts: Sequence[SharedMount] = ()
    census: Census | None = None


class HostProbe(Protocol):
    async def sweep(self, moment: Moment) -> HostResult: ...
