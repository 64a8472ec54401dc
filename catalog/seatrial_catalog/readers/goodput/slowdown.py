"""Finds where a run's steps became slower and stayed so, in bounded memory."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median

from seatrial_catalog.readers.goodput.model import Slowdown
from seatrial_catalog.readers.goodput.stalls import Pace

_SLOWER = 1.15
"""Times the usual step. Steps on healthy hardware drift by a few percent."""
_SCATTERS = 6
"""As for a stall: four deviations, were steps normal."""
_LEAST_REPORTS = 5
"""To know the usual step, and to call a slowdown that the log ends in."""
_LEAST_PASSING_REPORTS = 20
"""For one that went away again. A save or a slow data shard accounts for fewer."""
_RECOVERED_REPORTS = 3
_SLOW_SHARE = 0.8
_KEPT_REPORTS = 200
_REFRESH_REPORTS = 20
"""The usual step moves slowly, and finding it costs more than reading a line."""


@dataclass(frozen=True, slots=True)
class StepTime:
    step: int
    seconds: float
    work: tuple[float | None, ...] = ()
    """Whatever sizes a step, such as its batch. Steps are compared only while it is the same."""
    rounding: float = 0
    """How far `seconds` may be off."""
    throughput: float | None = None
    """The trainer's own figure, for `seconds` that may include other work."""


@dataclass(slots=True)
class _SlowPeriod:
    step: int
    before: float
    times: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT_REPORTS))
    slow: int = 0
    reports: int = 0
    normal_in_a_row: int = 0

    def slowdown(self, least: int) -> Slowdown | None:
        if self.slow < max(least, _SLOW_SHARE * (self.reports - self.normal_in_a_row)):
            return None
        before, after = round(self.before, 6), round(median(self.times), 6)
        return Slowdown(step=self.step, before_seconds=before, after_seconds=after)


class SlowdownFinder:
    def __init__(self) -> None:
        self._found: Slowdown | None = None
        self._usual: deque[StepTime] = deque(maxlen=_KEPT_REPORTS)
        self._pace = Pace(0)
        self._throughput = 0.0
        self._added = 0
        self._period: _SlowPeriod | None = None
        self._skips_next = True

    @property
    def slowdown(self) -> Slowdown | None:
        """The one that the log ends in, or else the first that passed."""
        return (self._period and self._period.slowdown(_LEAST_REPORTS)) or self._found

    def pause(self) -> None:
        """The next report's time includes something that is not training."""
        self._skips_next = True

    def restart(self) -> None:
        """The job may now have another size or other work, so its pace is learned again."""
        self._found, self._period, self._added = self.slowdown, None, 0
        self._usual.clear()

    def add(self, time: StepTime) -> None:
        if self._usual and time.work != self._usual[-1].work:
            self.restart()
        if self._skips_next:
            self._skips_next = False
        elif self._is_slow(time):
            period = self._period = self._period or _SlowPeriod(time.step, self._pace.step_seconds)
            period.times.append(time.seconds)
            period.slow, period.reports, period.normal_in_a_row = (
                period.slow + 1,
                period.reports + 1,
                0,
            )
        else:
            self._add_normal(time)

    def _is_slow(self, time: StepTime) -> bool:
        if len(self._usual) < _LEAST_REPORTS:
            return False
        if time.throughput and time.throughput * _SLOWER > self._throughput > 0:
            return False
        usual = self._pace.step_seconds
        allowed = max((_SLOWER - 1) * usual, _SCATTERS * self._pace.scatter, time.rounding)
        return time.seconds - usual > allowed

    def _add_normal(self, time: StepTime) -> None:
        if period := self._period:
            period.reports += 1
            period.normal_in_a_row += 1
            if period.normal_in_a_row < _RECOVERED_REPORTS <= period.slow:
                return
            self._found = self._found or period.slowdown(_LEAST_PASSING_REPORTS)
            self._period = None
        self._usual.append(time)
        self._added += 1
        if self._added < _REFRESH_REPORTS or self._added % _REFRESH_REPORTS == 0:
            self._pace = Pace.of([(1, one.seconds) for one in self._usual])
            self._throughput = median(one.throughput or 0 for one in self._usual)
