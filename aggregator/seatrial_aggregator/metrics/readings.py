"""What a category measured of each node, under the names and in the units of Prometheus."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from seatrial_aggregator.history.entries import representative_trials
from seatrial_aggregator.model.records import Judgement, TrialRecord
from seatrial_aggregator.model.state import RunState
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.training import STEP_TIME, TFLOPS
from seatrial_catalog.spec.workloads import ALG_BANDWIDTH
from seatrial_common.model import Model

MOST_READINGS = 4
"""Of one node in one category. Agents name their readings, so the names need a bound."""

_UNITS = {
    "GBps": ("bytes_per_second", 1e9),
    "Ratio": ("ratio", 1),
    "Seconds": ("seconds", 1),
    "Us": ("seconds", 1e-6),
}
_READING = re.compile(rf"([a-z][A-Za-z0-9]{{0,47}}?)({'|'.join(_UNITS)})")


class NodeReadings(Model):
    node: str
    category: str
    scale: Scale
    certification: str
    device: str
    values: dict[str, tuple[float, float | None, str]]
    """By the end of the series' name: what was measured, what was expected, and by which judge."""


@lru_cache(maxsize=256)
def series_of(metric: str) -> tuple[str, float] | None:
    """The end of a reading's series name, and the factor to its base unit, if it names a unit."""
    if metric == TFLOPS:
        return "gpu_flops", 1e12
    if metric == STEP_TIME:
        return "step_seconds", 1
    # Algorithm bandwidth is bus bandwidth over a constant.
    if metric == ALG_BANDWIDTH or not (match := _READING.fullmatch(metric)):
        return None
    unit, factor = _UNITS[match[2]]
    return f"{re.sub('(?<=[a-z0-9])(?=[A-Z])', '_', match[1]).lower()}_{unit}", factor


def readings_of(run: RunState) -> Iterator[NodeReadings]:
    members = run.members
    for state in run.categories:
        latest = representative_trials(state, lambda record: 0 if record.readings else None)
        for name, trial in latest.items():
            yield NodeReadings(
                node=name,
                category=state.category.name,
                scale=state.category.scale,
                certification=run.name,
                device=members[name].device,
                values=_values(*trial),
            )


def _values(
    record: TrialRecord, judgement: Judgement
) -> dict[str, tuple[float, float | None, str]]:
    expectations = {one.metric: one for one in judgement.expectations}
    values: dict[str, tuple[float, float | None, str]] = {}
    for metric in dict.fromkeys(reading.metric for reading in record.readings):
        if len(values) < MOST_READINGS and (series := series_of(metric)):
            name, factor = series
            measured, held_to = record.reading(metric), expectations.get(metric)
            if measured is not None and math.isfinite(measured * factor):
                expected = held_to.value * factor if held_to and held_to.value else None
                values[name] = measured * factor, expected, held_to.judge if held_to else "none"
    return values
