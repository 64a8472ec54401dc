"""A node's speeds over time, as the report's line chart."""

from dataclasses import dataclass
from datetime import timedelta

from seatrial_aggregator.history import node_detail
from seatrial_aggregator.report.html.charts import LineChart, Point, value_axis
from seatrial_aggregator.report.html.rendering import moment
from seatrial_aggregator.report.text.measures import metric_title
from seatrial_common.errors import counted
from seatrial_common.units import format_number, format_size

_MOST_POINTS = 60


@dataclass(frozen=True)
class HistoryChart:
    title: str
    caption: str
    chart: LineChart


def history_chart(series: node_detail.Series) -> HistoryChart:
    """Runs are evenly spaced, since retests come minutes apart and sweeps weeks apart."""
    points, setting = series.points[-_MOST_POINTS:], series.setting
    top, up = value_axis(most := max(point.value for point in points))
    places = [(number + 0.5) / len(points) for number in range(len(points))]
    is_brief = points[-1].at - points[0].at < timedelta(days=1)
    labelled = sorted({0, (len(points) - 1) // 2, len(points) - 1})
    chart = LineChart(
        unit="",
        points=[
            Point(x, one.value / top, _story(one), one.status)
            for x, one in zip(places, points, strict=True)
        ],
        across=[
            (places[n], f"{points[n].at:{'%H:%M' if is_brief else '%b %d'}}") for n in labelled
        ],
        up=up,
    )
    how = [f"Trials of {counted(setting.nodes_per_trial, 'node')}"]
    how += [format_size(setting.size_bytes)] if setting.size_bytes else []
    how += [] if setting.device == "gpu" else [setting.device]
    last, highest = (format_number(one) for one in (points[-1].value, most))
    runs = counted(len(points), "run")
    caption = f"{', '.join(how)}. Last {last}; highest {highest} in {runs}."
    return HistoryChart(metric_title(series.metric), caption, chart)


def _story(one: node_detail.Point) -> str:
    return f"{moment(one.at)}: {format_number(one.value)}, {one.status} in {one.certification}"
