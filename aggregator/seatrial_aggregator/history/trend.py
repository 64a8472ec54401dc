"""Tells a steady decline from noise.

A fleet has tens of thousands of series, so a test that errs once in a hundred would raise false
alarms all day. A decline must be too regular to be chance (Mann-Kendall, exact). It must be large,
also against the series' own scatter (Theil-Sen). And the last points must not have recovered.
Both methods use ranks and medians, so one wild figure neither makes a decline nor hides one.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations
from math import factorial
from statistics import median
from typing import NamedTuple

FEWEST_POINTS = 8
_WINDOWS = (32, 16, FEWEST_POINTS)
"""The short ones find a decline that follows a long steady life."""
_CHANCE = 3e-5
_LEAST_DROP = 0.05
_SIGMAS = 4
_MAD_TO_SIGMA = 1.4826


class Decline(NamedTuple):
    points: int
    start: float
    end: float
    """Of the fitted line."""

    @property
    def share(self) -> float:
        return 1 - self.end / self.start


def find_decline(values: Sequence[float]) -> Decline | None:
    """In comparable measurements, oldest first, where more is better."""
    sizes = dict.fromkeys(min(size, len(values)) for size in _WINDOWS)
    found = (_decline(values[-size:]) for size in sizes if size >= FEWEST_POINTS)
    return next(filter(None, found), None)


def _decline(values: Sequence[float]) -> Decline | None:
    pairs = list(combinations(enumerate(values), 2))
    rises = sum(later >= earlier for (_, earlier), (_, later) in pairs)
    if _chance_of_at_most(len(values))[rises] > _CHANCE:
        return None
    slope = median((later - earlier) / (j - i) for (i, earlier), (j, later) in pairs)
    levelled = [value - slope * place for place, value in enumerate(values)]
    start = median(levelled)
    scatter = _MAD_TO_SIGMA * median(abs(value - start) for value in levelled)
    drop = -slope * (len(values) - 1)
    if start <= 0 or drop < max(_LEAST_DROP * start, _SIGMAS * scatter):
        return None
    has_recovered = min(values[-2:]) > start - drop / 2
    return None if has_recovered else Decline(len(values), start, max(start - drop, 0))


@cache
def _chance_of_at_most(count: int) -> list[float]:
    """By number of rising pairs, among `count` values in a random order."""
    orders = [1]
    for size in range(2, count + 1):
        sums = range(len(orders) + size - 1)
        orders = [sum(orders[max(rises - size + 1, 0) : rises + 1]) for rises in sums]
    return [ways / factorial(count) for ways in accumulate(orders)]
