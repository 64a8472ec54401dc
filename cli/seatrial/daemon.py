"""Runs a service until it is told to stop."""

import asyncio
import gc
import signal
import sys
from collections.abc import Awaitable, Callable

_FEWEST_OBJECTS = 50_000
_SHARE_OF_HEAP = 1 / 8
"""What may be garbage before it is looked for."""


def collect_garbage_seldom() -> None:
    """A round makes a hundred objects for each node, and drops most without any collection.

    Walking them meanwhile is wasted, so the interval grows with the heap, as it does in Go.
    """

    def set_interval(phase: str, _: object = None) -> None:
        if phase == "stop":
            objects = int(sys.getallocatedblocks() * _SHARE_OF_HEAP)
            gc.set_threshold(max(objects, _FEWEST_OBJECTS), 5, 5)

    gc.freeze()
    set_interval("stop")
    gc.callbacks.append(set_interval)


def switch_threads_often() -> None:
    """The event loop lets go of the GIL several times for each message. While a thread plans a
    round, it would wait 5 ms each time, and heartbeats and scrapes would queue for seconds."""
    sys.setswitchinterval(0.0002)


def run_until_stopped(service: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await service(stop)

    asyncio.run(main())
