"""Tells training that diverged from the steps that fp16 loss scaling skips on purpose."""

from dataclasses import dataclass
from math import isfinite

_MOST_SKIPPED_STEPS = 64
"""In a row. A scale of 2**32, halved at every second overflow, has reached 1 by then."""
_MOST_SKIPPED_REPORTS = 2
"""Where every hundredth step is logged, two overflows may be logged in a row by chance."""


@dataclass(frozen=True, slots=True)
class Numerics:
    """What a step's line shows. None is what it leaves out."""

    loss: float | None = None
    grad_norm: float | None = None
    loss_scale: float | None = None
    skipped: float | None = None
    nan_steps: float | None = None

    @property
    def has_bad_loss(self) -> bool:
        return self.loss is not None and not isfinite(self.loss)

    @property
    def is_bad(self) -> bool:
        has_bad_norm = self.grad_norm is not None and not isfinite(self.grad_norm)
        # Megatron-LM leaves the loss out when it skipped every step since its last line.
        all_skipped = bool(self.skipped) and self.loss is None
        return self.has_bad_loss or has_bad_norm or all_skipped or bool(self.nan_steps)


class Divergence:
    """An update by a gradient that is not finite ruins the weights, so recovery proves a skip."""

    def __init__(self, *, skips_silently: bool) -> None:
        self._skips_silently = skips_silently
        self._certain: int | None = None
        self._since: int | None = None
        self._latest = self._reports = 0
        self._is_excused = True

    @property
    def step(self) -> int | None:
        return self._certain if self._certain is not None or not self.lasts else self._since

    @property
    def lasts(self) -> bool:
        """Whether the latest steps are not finite, beyond what loss scaling explains."""
        if self._since is None:
            return False
        is_long = self._latest - self._since > _MOST_SKIPPED_STEPS
        return not self._is_excused or (is_long and self._reports > _MOST_SKIPPED_REPORTS)

    def add(self, step: int, seen: Numerics) -> None:
        if not seen.is_bad:
            if seen.loss is not None or seen.grad_norm is not None:
                self._since = None
            return
        if self._since is None:
            self._since, self._reports = step, 0
        self._reports += step != self._latest
        self._latest, self._is_excused = step, self._may_be_skipped(seen)
        was_applied = seen.has_bad_loss or seen.skipped == 0
        if was_applied and not self._is_excused and self._certain is None:
            self._certain = self._since

    def declare(self, step: int) -> None:
        """The trainer itself gave up on a number that was not finite."""
        if self._since is None:
            self._since = self._latest = step
        self._is_excused = False
        self._certain = self.step

    def restart(self) -> None:
        """Weights from a checkpoint prove nothing about the steps before."""
        self._certain, self._since = self.step, None

    def _may_be_skipped(self, seen: Numerics) -> bool:
        can_scale_down = (seen.loss_scale or 0) > 1
        if seen.skipped:
            return can_scale_down or seen.loss is not None or seen.loss_scale is None
        # Hugging Face's Trainer prints 0.0 in place of a loss that is not finite.
        has_loss = bool(seen.loss) and not seen.has_bad_loss
        return has_loss and (can_scale_down or self._skips_silently)
