"""Divides a rank's time into compute, waiting, and pauses in which its process did not run.

A rank that is stopped inside a collective seems, like every other, to have waited there. Only a
thread that keeps looking at the clock can tell it from those that waited for it.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from seatrial_agent.workers.progress import LEAST_PAUSE_SECONDS

_BEAT_SECONDS = 0.02


def every(seconds: float, action: Callable[[], None]) -> threading.Thread:
    """For as long as the process lives."""

    def repeat() -> None:
        while True:
            time.sleep(seconds)
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    return thread


class RankClock:
    def __init__(self, finish_queued_work: Callable[[], None]) -> None:
        self._finish_queued_work = finish_queued_work
        self._lock = threading.Lock()
        self._beat_at = self._lap_at = time.monotonic()
        self._paused = self._paused_by_lap = self._paused_taken = 0.0
        self._statistics: list[int] = []
        with self._lock:
            for thread in (threading.current_thread(), every(_BEAT_SECONDS, self._beat)):
                with suppress(OSError):
                    path = f"/proc/self/task/{thread.native_id}/schedstat"
                    self._statistics.append(os.open(path, os.O_RDONLY))
            self._queued = self._seconds_queued()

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
            queued = self._seconds_queued()
            if (gap := (now - self._beat_at) - (queued - self._queued)) > LEAST_PAUSE_SECONDS:
                self._paused += gap
            self._beat_at, self._queued = now, queued

    def _seconds_queued(self) -> float:
        """Ready to run, with no core free. That is other work's doing, and no pause."""
        return sum(int(os.pread(file, 128, 0).split()[1]) for file in self._statistics) / 1e9
