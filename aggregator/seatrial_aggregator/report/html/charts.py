"""The geometry of the charts. The templates draw it as SVG."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial_aggregator.model.report import CategoryReport, Measurement, TrialReport
from seatrial_catalog.readers.goodput.model import Activity, Goodput
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.units import format_duration, format_number, format_size

_MOST_TICKS = 4
"""What fits across a phone."""
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_ACTIVITIES = {
    Activity.PRODUCTIVE: "Training",
    Activity.STARTUP: "Start-up",
    Activity.CHECKPOINT: "Checkpoints",
    Activity.STALL: "Stalls",
    Activity.LOST_WORK: "Lost work",
    Activity.RESTART: "Restarts",
}

Mark = tuple[float, str]
"""A place on an axis, from 0 to 1, and its label."""


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    story: str
    state: str = "passed"


@dataclass(frozen=True)
class LineChart:
    unit: str
    points: list[Point]
    across: list[Mark]
    up: list[Mark]
    expected: Mark | None = None
    floor: Mark | None = None


@dataclass(frozen=True)
class Lane:
    activity: Activity
    label: str
    total: str
    spans: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    ticks: list[Mark]


def value_axis(highest: float) -> tuple[float, list[Mark]]:
    """From zero to a round top a little above `highest`."""
    highest = max(highest, 1e-9)
    step = _round_step(highest / 4)
    steps = math.ceil(highest * 1.08 / step)
    return steps * step, [(count / steps, f"{count * step:g}") for count in range(steps + 1)]


def sweep(category: CategoryReport) -> tuple[LineChart, Measurement | None] | None:
    """With the measurement that its last point was held to."""
    rows = [r for r in category.bandwidth or () if r.size_bytes > 0 and math.isfinite(r.bus_gbps)]
    if not rows:
        return None
    own = _measurement_of(category, rows[-1].bus_gbps)
    expected, floor = (own.expected, own.floor) if own else (None, None)
    if own and own.judge == "floor":
        expected, floor = None, expected
    top, speeds = value_axis(max([*(row.bus_gbps for row in rows), expected or 0, floor or 0]))
    first, last = math.log2(rows[0].size_bytes), math.log2(rows[-1].size_bytes)
    places = [1 - (last - math.log2(row.size_bytes)) / (last - first or 1) for row in rows]
    sizes = [(x, format_size(row.size_bytes)) for x, row in zip(places, rows, strict=True)]
    chart = LineChart(
        unit="GB/s",
        points=[
            Point(x, row.bus_gbps / top, f"{size}: {format_number(row.bus_gbps)} GB/s")
            for (x, size), row in zip(sizes, rows, strict=True)
        ],
        across=sizes[:: -math.ceil(len(sizes) / _MOST_TICKS)],
        up=speeds,
        expected=(expected / top, format_number(expected)) if expected else None,
        floor=(floor / top, format_number(floor)) if floor else None,
    )
    return chart, own


def timeline(goodput: Goodput) -> Timeline:
    """A lane for each activity, so that place tells them apart as well as colour."""
    wall = goodput.wall_seconds or 1
    lanes = [
        Lane(
            activity,
            label,
            f"{format_duration(seconds)} ({seconds / wall:.1%})",
            [
                (
                    one.start_seconds / wall,
                    one.seconds / wall,
                    f"{label}: {format_duration(one.seconds)} from "
                    f"{format_duration(one.start_seconds)}",
                )
                for one in goodput.timeline
                if one.activity is activity
            ],
        )
        for activity, label in _ACTIVITIES.items()
        for seconds in [goodput.breakdown[activity]]
    ]
    step = next((s for s in _TIME_STEPS if wall / s <= _MOST_TICKS), 0)
    step = step or 86400 * math.ceil(wall / 86400 / _MOST_TICKS)
    ticks = [(at / wall, format_duration(at)) for at in range(0, int(wall) + 1, step)]
    return Timeline(lanes, ticks)


def round_shape(trials: Sequence[TrialReport]) -> str:
    """What a round ran, such as `31 pairs, 1 single-rail pair`."""
    kinds: Counter[tuple[str, str]] = Counter()
    sizes = sorted({len(trial.nodes) for trial in trials if len(trial.nodes) > 2})
    span = f" of {sizes[0]:,}" + f" to {sizes[-1]:,}" * (len(sizes) > 1) if sizes else ""
    for trial in trials:
        noun, suffix = {1: ("lone node", ""), 2: ("pair", "")}.get(
            len(trial.nodes), ("group", span)
        )
        kinds["single-rail " * (trial.rail is not None) + noun, suffix] += 1
    return ", ".join(
        f"{count:,} {noun}{'s' * (count > 1)}{suffix}"
        for (noun, suffix), count in kinds.most_common()
    )


def _measurement_of(category: CategoryReport, gbps: float) -> Measurement | None:
    """The like trials that the sweep is one of: the largest groups whose range holds it."""
    alike = (
        one
        for one in category.measurements
        if one.metric == BUS_BANDWIDTH and one.lowest * 0.999 <= gbps <= one.highest * 1.001
    )
    return max(
        alike,
        key=lambda m: (m.path is None, (m.bad_trials or 0) < m.samples, m.nodes_per_trial),
        default=None,
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= least * 0.999)
