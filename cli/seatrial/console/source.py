"""One thing that is read again and again, but only while a page asks for it."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from seatrial_common.errors import InputError

T = TypeVar("T")

_PATIENCE = 1
"""Seconds for which a page waits for news, before it is shown what there is."""
_SILENCE = 10
"""Seconds beyond its usual time after which a read that has not ended counts as lost contact."""
_REST_PER_WORK = 3
"""So that a large fleet's aggregator spends at most a quarter of its time on one console."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T | None
    at: datetime | None
    problem: str | None
    """Why there is nothing newer."""
    is_old: bool
    """Nobody has looked for a while, and the next is on its way."""


class Source(Generic[T]):
    def __init__(self, read: Callable[[], T], *, rest: float) -> None:
        self._read, self._rest = read, rest
        self._value: T | None = None
        self._at: datetime | None = None
        self._problem: str | None = None
        self._pending: asyncio.Task[None] | None = None
        self._began = self._due = -math.inf
        self._took = 0.0

    def expire(self) -> None:
        self._due = -math.inf

    async def get(self, *, wait: bool = False) -> Reading[T]:
        """With `wait`, until a read that is due has ended, however long it takes."""
        if not self._pending and time.monotonic() >= self._due:
            self._began, self._due = time.monotonic(), math.inf
            self._pending = asyncio.create_task(self._renew())
        if self._pending and (wait or self._took < _PATIENCE):
            await asyncio.wait([self._pending], timeout=None if wait else _PATIENCE)
        usual = (1 + _REST_PER_WORK) * self._took + _SILENCE
        is_silent = self._pending and time.monotonic() - self._began > usual
        age = (datetime.now(UTC) - self._at).total_seconds() if self._at else math.inf
        return Reading(
            self._value,
            self._at,
            self._problem or ("the aggregator does not answer." if is_silent else None),
            is_old=bool(self._pending) and age > usual + self._rest + self._took,
        )

    async def _renew(self) -> None:
        at, rest = datetime.now(UTC), self._rest
        try:
            self._value = await in_thread(self._read)
        except InputError as error:
            self._problem = str(error)
        except Exception as error:
            _log.debug("a read failed", exc_info=True)
            self._problem = f"its answer cannot be read ({type(error).__name__})."
        else:
            took = time.monotonic() - self._began
            # One read that waited out an outage says nothing of what the next will cost.
            self._took = min(took, 2 * self._took + _PATIENCE) if self._at else took
            self._at, self._problem = at, None
            rest = max(rest, _REST_PER_WORK * self._took)
        self._pending, self._due = None, min(self._due, time.monotonic() + rest)


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a call that hangs does not hold up Ctrl-C."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
