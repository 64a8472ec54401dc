"""Which of a trial's readings is its speed, and which way is faster."""

from collections.abc import Collection
from statistics import median

from seatrial_aggregator.model.records import TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.spec.storage import threshold_key
from seatrial_catalog.spec.training import STEP_TIME, TFLOPS
from seatrial_catalog.spec.workloads import (
    ALG_BANDWIDTH,
    BUS_BANDWIDTH,
    RDMA_BANDWIDTH,
    RDMA_LATENCY,
    SITE_METRIC,
)

UNITS = {
    BUS_BANDWIDTH: "GB/s",
    RDMA_BANDWIDTH: "GB/s",
    TFLOPS: "TFLOP/s per GPU",
    STEP_TIME: "steps/s",
}
"""Of each metric as a rate, with the one that says most about a group first."""

_SAME_MEASUREMENT = ({BUS_BANDWIDTH, ALG_BANDWIDTH}, {TFLOPS, STEP_TIME})


def as_rate(metric: str, value: float) -> float:
    """So that more is better. It is its own inverse."""
    return 1 / value if metric in (STEP_TIME, RDMA_LATENCY) and value else value


def group_speed(record: TrialRecord) -> tuple[str, float | None]:
    """The metric by which a diagnosis compares the trial, and its rate."""
    for metric in UNITS:
        if (value := record.reading(metric)) is not None:
            return metric, as_rate(metric, value)
    return BUS_BANDWIDTH, None


def has_threshold(metric: str, category: Category) -> bool:
    """A threshold on one form of a measurement is on the other form too."""
    forms = next((forms for forms in _SAME_MEASUREMENT if metric in forms), {metric})
    return any(threshold_key(form, category.thresholds) for form in forms)


def is_left_to_thresholds(metric: str, category: Category) -> bool:
    return category.thresholds_only and has_threshold(metric, category)


def unit_of(metric: str) -> str:
    if metric.startswith(SITE_METRIC):
        return ""
    return {TFLOPS: "TFLOP/s", STEP_TIME: "s", RDMA_LATENCY: "us"}.get(metric, "GB/s")


def healthy_rate(rates: Collection[float], *, tolerance: float) -> float:
    """The middle of the rates that come near the best tenth. Most of them may be the slow ones."""
    ranked = sorted(rates, reverse=True)
    best = ranked[len(ranked) // 10]
    return median([rate for rate in ranked if rate >= best * (1 - tolerance)])
