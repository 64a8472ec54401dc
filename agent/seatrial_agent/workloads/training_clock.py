"""Divides a rank's time into compute, waiting, and pauses in which its process did not run.

A rank that is stopped inside a collective seems, like every other, to have waited there. Only a
thread that keeps looking at the clock can tell it from those that waited for it.
"""

import threading
import time
from collections.abc import Callable

from seatrial_agent.workers.progress import LEAST_PAUSE_SECONDS

_BEAT_SECONDS = 0.02


def every(seconds: float, action: Callable[[], None]) -> None:
    """For as long as the process lives."""

    def repeat() -> None:
        while True:
            time.sleep(seconds)
            action()

    threading.Thread(target=repeat, daemon=True).start()


class RankClock:
    def __init__(self, finish_queued_work: Callable[[], None]) -> None:
        self._finish_queued_work = finish_queued_work
        self._lock = threading.Lock()
        self._beat_at = self._lap_at = time.monotonic()
        self._paused = self._paused_by_lap = self._paused_taken = 0.0
        every(_BEAT_SECONDS, self._beat)

    def lap(self) -> float:
        """The seconds for which the process has run since the last lap."""
        self._finish_queued_work()
        self._beat()
        with self._lock:
            ran = (self._beat_at - self._lap_at) - (self._paused - self._paused_by_lap)
            self._lap_at, self._paused_by_lap = self._beat_at, self._paused
        return max(ran, 0)

    def take_paused(self) -> float:
        """Between the last call and the last lap."""
        paused, self._paused_taken = self._paused_by_lap - self._paused_taken, self._paused_by_lap
        return paused

    def _beat(self) -> None:
        with self._lock:
            now = time.monotonic()
            if (gap := now - self._beat_at) > LEAST_PAUSE_SECONDS:
                self._paused += gap
            self._beat_at = now
