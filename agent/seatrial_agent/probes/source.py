"""What the rest of the agent needs from its probes."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from seatrial_catalog.results.events import Check
from seatrial_catalog.results.findings import Finding, NodeAction
from seatrial_catalog.results.health import LoadReport, NodeHealth
from seatrial_catalog.results.parts import Part

LONGEST_CONFIRMATION_SECONDS = 80.0
"""The slowest link needs 60 s after the first reading, and the aggregator waits 120 s in all."""


class ProbeRun(NamedTuple):
    succeeded: bool
    """Whether it could read the hardware, healthy or not."""
    seconds: float


class PartCount(NamedTuple):
    """The parts of one type, so that one which has vanished is not taken to be repaired."""

    kind: str
    answering: frozenset[str]
    most: int
    """The most that were present at one time in this boot."""


class ProbeOutcome(NamedTuple):
    """What one probe says now."""

    findings: tuple[Finding, ...]
    could_read: bool = True
    remedies: Mapping[tuple[str, Part | None], NodeAction] = {}
    """By code and part, where the probe knows one."""
    part_count: PartCount | None = None


class LoadWatch(Protocol):
    @property
    def report(self) -> LoadReport:
        """Complete once the watch has ended."""


class HealthSource(Protocol):
    @property
    def last_runs(self) -> Mapping[str, ProbeRun]:
        """By probe, for those that are on and have run."""

    @property
    def outcomes(self) -> Mapping[Check, ProbeOutcome]:
        """For the probes that are on. There must have been a sweep."""

    @property
    def library_is_stale(self) -> bool:
        """The driver was replaced, and this process still sees the old one's libraries."""

    async def sweep(self) -> NodeHealth:
        """Probe the node now. A probe that breaks or hangs gives a finding, never an error."""

    async def confirmed_sweep(self, *, within: float = LONGEST_CONFIRMATION_SECONDS) -> NodeHealth:
        """The same, after the further readings that a link which has just turned needs.

        None of those starts later than `within` seconds from now. The link then stays unknown.
        """

    def changes(self) -> AsyncIterator[NodeHealth]:
        """Watch the node until cancelled: yield its health at once, then whenever it changes."""

    def under_load(self, rail: int | None = None) -> AbstractAsyncContextManager[LoadWatch]:
        """Sample the node for as long as a trial runs. Its own workers do not make it busy.

        A trial on one rail is told nothing about the GPUs and ports of the others.
        """

    def note_kept_workers(self, rails: frozenset[int]) -> None:
        """A process of the agent's now waits on each of these rails. It is no tenant."""

    async def clear(self) -> NodeHealth:
        """Release the latched faults, for an operator who has repaired the node."""
