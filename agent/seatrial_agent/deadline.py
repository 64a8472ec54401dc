"""How long a trial may go on: until its deadline, the end of its lease or a cancel."""

import asyncio
import time
from contextlib import suppress

from seatrial_catalog.protocol.trials import Ending
from seatrial_common.units import format_duration


class TrialDeadline:
    """Times are on the monotonic clock, which every process on the node shares."""

    def __init__(self, *, timeout: float, lease_until: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._lease_until = lease_until
        self._cut: tuple[Ending, str] | None = None
        self._moved = asyncio.Event()

    @property
    def until(self) -> float:
        return 0 if self._cut else min(self._deadline, self._lease_until)

    @property
    def has_ended(self) -> bool:
        return time.monotonic() >= self.until

    @property
    def why_it_ended(self) -> tuple[Ending, str]:
        if self._cut:
            return self._cut
        if self._lease_until < self._deadline:
            return Ending.LOST, "its lease expired, because the aggregator did not renew it"
        return Ending.TIMEOUT, f"no result within {format_duration(self._timeout)}"

    def renew(self, lease_until: float) -> None:
        if not self.has_ended and lease_until > self._lease_until:
            self._lease_until = lease_until
            self._moved.set()

    def cut(self, ending: Ending, why: str) -> None:
        if not self.has_ended:
            self._cut = ending, why
            self._moved.set()

    async def wait(self) -> None:
        """Return when `until` moves or arrives."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.until - time.monotonic()):
                await self._moved.wait()
        self._moved.clear()
