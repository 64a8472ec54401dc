"""A collective's trial on a single rail: one large size, timed a few times, and then each way."""

from seatrial_catalog.spec.workloads import CollectiveSweep
from seatrial_common.model import compact

SAMPLES = 5
"""Their median ignores two that something else disturbed."""
_LARGEST_BYTES = 1 << 30
"""It takes 11 ms at 800 Gb/s, so latency is well under 1% of it."""
_MOST_ITERATIONS = 20
"""In all the samples together: half a second at 400 Gb/s."""


@compact
class RailTimes:
    """What one node timed."""

    sample_seconds: tuple[float, ...] = ()
    """One operation's time in each sample. The result's one timing is their median."""
    receive_seconds: float = 0
    """To receive one message of that timing's size from the rank before, with nothing sent back."""
    latency_seconds: float = 0
    """For an all-reduce of a few bytes."""


def rail_bytes(sweep: CollectiveSweep, *, most: int) -> int:
    """`most` is the largest buffer that the device allows."""
    return min(sweep.max_bytes, most, _LARGEST_BYTES)


def iterations_per_sample(sweep: CollectiveSweep) -> int:
    return max(min(sweep.iterations * sweep.cycles, _MOST_ITERATIONS) // SAMPLES, 1)
