"""From each node's times on a single rail to the trial's speeds."""

import math
from collections.abc import Sequence

from seatrial_aggregator.model.records import RailRecord
from seatrial_catalog.protocol.rails import SAMPLES
from seatrial_catalog.protocol.trials import NodeResult


def rail_record(results: Sequence[NodeResult], *, bus_factor: float) -> RailRecord | None:
    """`results` are whole, and in rank order. None unless every node timed everything."""
    times = [result.rail for result in results if result.rail]
    if len(times) < len(results):
        return None
    for one in times:
        if len(one.sample_seconds) != SAMPLES:
            return None
        for seconds in (*one.sample_seconds, one.receive_seconds, one.latency_seconds):
            if not 0 < seconds < math.inf:
                return None
    gigabytes, count = results[0].timings[-1].size_bytes / 1e9, len(times)
    samples = zip(*[one.sample_seconds for one in times], strict=True)
    return RailRecord(
        samples=tuple([_rounded(gigabytes * bus_factor * count / sum(each)) for each in samples]),
        # The receiver's clock, since a sender is done once the last of its data is in a buffer.
        sent=tuple([_rounded(gigabytes / one.receive_seconds) for one in (*times[1:], times[0])]),
        latency_seconds=_rounded(sum(one.latency_seconds for one in times) / count),
    )


def _rounded(value: float) -> float:
    """Further digits are noise, and a round has tens of thousands of these to store."""
    return float(f"{value:.4g}")
