"""Numbers the reports of a trainer that shows its step only in a tqdm progress bar."""

from dataclasses import dataclass

from seatrial_catalog.readers.goodput import lines
from seatrial_catalog.readers.goodput.lines import Fields

_ROUNDING_SECONDS = 1
"""A bar shows whole seconds."""


@dataclass(frozen=True, slots=True)
class Bar:
    step: int
    total: float | None
    elapsed: float | None
    step_seconds: float | None
    """A moving average, which an evaluation raises for many steps after it."""

    def seconds_since(self, earlier: "Bar | None") -> float | None:
        """Of one step: the bar's own rate, if its clock agrees."""
        if not earlier or earlier.step >= self.step or None in (self.elapsed, earlier.elapsed):
            return self.step_seconds
        steps, spent = self.step - earlier.step, (self.elapsed or 0) - (earlier.elapsed or 0)
        least, most = (spent - _ROUNDING_SECONDS) / steps, (spent + _ROUNDING_SECONDS) / steps
        if self.step_seconds and least <= self.step_seconds <= most:
            return self.step_seconds
        return spent / steps if spent > 0 else None


class ProgressBars:
    """Evaluation draws bars too. The one that is on show at a report is the training's."""

    def __init__(self) -> None:
        self.bar: Bar | None = None
        self.counted = 0
        """The reports that came with no bar."""
        self._reported: Bar | None = None
        self._values: str | None = None

    def draw(self, fields: Fields) -> tuple[int, float | None] | None:
        """The step and its time, if training is known to have moved on."""
        if (step := lines.step_in(fields)) is None:
            return None
        per_second = lines.quantity(fields, "perSecond")
        seconds = 1 / per_second if per_second else lines.seconds_in(fields)
        bar = Bar(step, lines.quantity(fields, "total"), _clock(fields.get("elapsed")), seconds)
        if self._reported and self._reported.total != bar.total:
            return None
        earlier = self.bar
        if earlier and (earlier.step, earlier.total) == (step, bar.total):
            return None
        self.bar = bar
        if self.counted == 1 and not earlier and step:
            # An excerpt that opens with a report. The bar is drawn again after each.
            self._reported, self.counted = bar, 0
        return (step, bar.seconds_since(earlier)) if self._reported else None

    def report(self, fields: Fields) -> Fields:
        """The fields, with the step and its time."""
        if self.bar and self.bar.step and not self.counted:
            seconds, self._reported = self.bar.seconds_since(self._reported), self.bar
            return {"step": str(self.bar.step), "seconds": str(seconds or "")} | fields
        # Each node's first rank may print the same report.
        values = fields.get("values")
        self.counted += values is None or values != self._values
        self._values = values
        return {"step": str(self.counted)} | fields


def _clock(text: str | None) -> float | None:
    """Seconds, from such as 1:02:03."""
    parts = (text or "").split(":")
    if len(parts) > 3 or not all(part.isdecimal() and len(part) < 9 for part in parts):
        return None
    return float(sum(int(part) * 60**place for place, part in enumerate(reversed(parts))))
