"""The interface of a host probe, with its input and its result."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.source import PartCount
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.host import SharedMount


class SweepContext(NamedTuple):
    memory: Memory
    now: float
    """Counted from the boot."""
    is_starting: bool
    """The node has just booted, so mounts and the clock's first sync may still be pending."""
    is_virtual: bool


class HostResult(NamedTuple):
    findings: Sequence[Finding] = ()
    readings: Mapping[str, Any] = {}
    """Fields of `HostReadings`."""
    parts: Mapping[str, Any] = {}
    """Fields of `HostParts`."""
    shared_mounts: Sequence[SharedMount] = ()
    part_count: PartCount | None = None


class HostProbe(Protocol):
    async def sweep(self, context: SweepContext) -> HostResult: ...
