"""A baseline: how fast a fleet once ran, small enough to travel in a spec."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Annotated, Self

from pydantic import Field, StringConstraints

from seatrial_catalog.spec.workloads import ALG_BANDWIDTH, SITE_METRIC
from seatrial_common.model import UserModel

MAX_LEVELS = 512

_LEAST_CHANGE = 0.05
_SIGMAS = 3
_MAD_TO_SIGMA = 1.4826
_MEDIAN_ERROR = math.sqrt(math.pi / 2)
"""How much less sure a median is than a mean."""
_FEWEST_FOR_NOISE = 8
_ASSUMED_NOISE = 0.03
"""For too few trials to show their own. A healthy cluster's sendrecv can spread this much."""

_Text = Annotated[str, StringConstraints(min_length=1, max_length=512)]


def is_speed(metric: str) -> bool:
    """More is better, and it is not algorithm bandwidth, which only repeats another metric."""
    if metric == ALG_BANDWIDTH or metric.startswith(SITE_METRIC):
        return False
    return not metric.endswith(("Seconds", "Sec", "Ms", "Us"))


class Likeness(UserModel):
    """What two trials must share for their speeds to be compared."""

    category: _Text
    metric: _Text
    hardware: _Text
    nodes_per_trial: int = Field(ge=1)
    ranks_per_node: int | None = Field(default=None, ge=1)
    size_bytes: int | None = Field(default=None, ge=1)
    levels_crossed: int = Field(default=0, ge=0)
    mnnvl_off: bool = False


class Level(UserModel):
    """The typical speed of similar trials."""

    of: Likeness
    median: float = Field(ge=1e-12)
    samples: int = Field(ge=1)
    noise: float = Field(ge=0)
    """One trial's standard deviation, as a share of the median."""

    @classmethod
    def summarising(cls, of: Likeness, values: Sequence[float]) -> Self:
        centre = median(values)
        noise = _MAD_TO_SIGMA * median(abs(value - centre) for value in values) / centre
        if len(values) < _FEWEST_FOR_NOISE:
            noise = max(noise, _ASSUMED_NOISE)
        return cls(of=of, median=centre, samples=len(values), noise=round(noise, 4))

    def margin(self, later: "Level") -> float:
        """The share of this level by which a later one must differ for it not to be noise."""
        # A run that has turned erratic must not excuse itself by its own spread.
        later_noise = min(later.noise, max(2 * self.noise, _ASSUMED_NOISE))
        variance = self.noise**2 / self.samples + later_noise**2 / later.samples
        return max(_LEAST_CHANGE, _SIGMAS * _MEDIAN_ERROR * math.sqrt(variance))

    def least(self, later: "Level", *, tolerance: float = 0) -> float:
        return self.median * (1 - max(tolerance, self.margin(later)))


class Baseline(UserModel):
    """What an earlier run measured. `certification run --baseline` writes it from a report."""

    name: _Text
    levels: tuple[Level, ...] = Field(max_length=MAX_LEVELS)

    def for_category(self, category: str) -> Self:
        levels = tuple(level for level in self.levels if level.of.category == category)
        return self.model_copy(update={"levels": levels})
