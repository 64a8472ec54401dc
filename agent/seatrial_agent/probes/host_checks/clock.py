"""Whether the host's clock is synchronized.

The kernel knows, whichever service does it, and gives a container the same answer.
"""

import ctypes
from collections.abc import Callable

from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
from seatrial_catalog.results.part_findings import NODE

_UNSYNCHRONIZED_MICROSECONDS = 16_000_000
"""Where the kernel's bound on the error stops growing. `timedatectl` judges by it too, because
chrony may leave the kernel's own flag set on a clock that it keeps well."""
_TIMEX_WORDS, _MAX_ERROR = 32, 3
"""`struct timex` starts with four words: modes, offset, freq and maxerror."""


def error_bound() -> int | None:
    """In microseconds. None where a sandbox refuses the call. With no modes, it sets nothing."""
    timex = (ctypes.c_long * _TIMEX_WORDS)()
    return None if ctypes.CDLL(None).adjtimex(timex) < 0 else int(timex[_MAX_ERROR])


class ClockProbe:
    def __init__(self, read: Callable[[], int | None] = error_bound) -> None:
        self._read = read

    async def sweep(self, context: SweepContext) -> HostResult:
        if (bound := self._read()) is None:
            return HostResult()
        readings = {"clock_synchronized": bound < _UNSYNCHRONIZED_MICROSECONDS}
        if bound < _UNSYNCHRONIZED_MICROSECONDS:
            return HostResult(
                [NODE.ok("ClockSynchronized", "The clock is synchronized.")], readings
            )
        if context.is_starting:
            return HostResult(readings=readings)
        message = (
            "The clock is not synchronized, so the times in logs and tokens may differ between "
            "nodes. Check chrony, ntpd or systemd-timesyncd on the host."
        )
        return HostResult([NODE.warn("ClockNotSynchronized", message)], readings)
