"""Notices that a trial's ranks have stopped making progress. This runs inside the fork server."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from seatrial_agent.workers.phases import QUESTION, Board
from seatrial_catalog.protocol.hangs import Phase, StalledRank

POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 0.25
"""A later look means that the whole machine was held up, which is not the ranks' doing."""
_SLOWEST_STEP = 16
"""Times the longest so far. A sweep's sizes grow, and a slow link is no hang."""


class StallLimits(NamedTuple):
    start: float
    """Seconds without progress, until every rank has completed a step."""
    step: float


class StallWatch:
    """It asks the ranks halfway to the limit, before any other node has killed its own."""

    def __init__(self, ranks: Sequence[tuple[int, Board]], limits: StallLimits) -> None:
        """`ranks` are each one's process id and board."""
        self._ranks, self._limits = ranks, limits
        self._marks = self._read_marks()
        self._looked_at = time.monotonic()
        self._longest = 0.0
        self._answers_before: list[int] = []
        self.quiet = 0.0
        """Seconds since any rank made progress."""

    @property
    def has_asked(self) -> bool:
        return bool(self._answers_before)

    @property
    def has_started(self) -> bool:
        return all(steps for _, steps in self._marks)

    @property
    def is_hung(self) -> bool:
        return self.quiet >= max(self._limit, _SLOWEST_STEP * self._longest)

    def look(self) -> None:
        now, marks = time.monotonic(), self._read_marks()
        passed, self._looked_at = min(now - self._looked_at, _LONGEST_POLL_SECONDS), now
        if marks != self._marks:
            self._longest = max(self._longest, self.quiet if self.has_started else 0)
            self._marks, self.quiet, self._answers_before = marks, 0, []
        # The rendezvous has a limit of its own.
        elif any(phase for phase, _ in marks):
            self.quiet += passed
        if self.quiet >= self._limit / 2 and not self.has_asked:
            self._answers_before = [board.answers for _, board in self._ranks]
            for pid, _ in self._ranks:
                with suppress(ProcessLookupError):
                    os.kill(pid, QUESTION)

    def state_of(self, place: int, *, has_exited: bool) -> StalledRank | None:
        """One rank's state, if the trial was stalled at the last look."""
        if not self.has_asked:
            return None
        board = self._ranks[place][1]
        has_answered = board.answers > self._answers_before[place]
        had_time = self.quiet >= self._limit * 3 / 4
        return StalledRank(
            phase=board.phase or Phase.MEETING,
            steps=board.steps,
            is_silent=had_time and not (has_answered or has_exited),
            enqueued=board.enqueued if has_answered and board.enqueued else None,
            waits_in=board.waits_in.decode(errors="replace") if has_answered else "",
        )

    @property
    def _limit(self) -> float:
        return self._limits.step if self.has_started else self._limits.start

    def _read_marks(self) -> list[tuple[int, int]]:
        return [(board.phase_number, board.steps) for _, board in self._ranks]
