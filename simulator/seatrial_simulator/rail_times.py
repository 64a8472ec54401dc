"""What a simulated collective reports when it runs on a single rail."""

import random
from statistics import median

from seatrial_catalog.protocol.rails import SAMPLES, RailTimes
from seatrial_catalog.protocol.trials import NodeResult

_LATENCY_SECONDS = 25e-6
"""Of a small all-reduce between two nodes, most of which is launching it."""


def with_rail_times(
    result: NodeResult, *, bus_factor: float, noise: float, rng: random.Random
) -> NodeResult:
    """The samples scatter around the result's one timing. Both directions have its speed."""
    seconds = result.timings[-1].seconds
    scatter = [rng.lognormvariate(0, noise) for _ in range(SAMPLES)]
    middle = median(scatter)
    samples = tuple(seconds * factor / middle for factor in scatter)
    times = RailTimes(samples, seconds / bus_factor, _LATENCY_SECONDS)
    return result.model_copy(update={"rail": times})
