"""Judges one GPU's speed against the others of its node, where a file gives a single reading."""

from collections.abc import Collection

from seatrial_catalog.results.findings import Status

FAR_SLOWER = 0.7
"""A link at half its width or a GPU at half its clock is below this, and no healthy GPU is."""
_SLOWER = 0.85
"""A live trial's tolerance. There a second trial confirms it, so here it only warns."""


def usual_rate(rates: Collection[float]) -> float | None:
    """What two of them reach, so that neither one lucky reading nor many slow ones set it."""
    if len(rates) < 2:
        return None
    return sorted(rates)[-2 if len(rates) > 2 else -1]


def status_of(rate: float, usual: float) -> Status:
    if rate < FAR_SLOWER * usual:
        return Status.FAIL
    return Status.WARN if rate < _SLOWER * usual else Status.PASS
