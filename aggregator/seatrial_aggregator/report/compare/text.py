"""A comparison of two runs, from its JSON to text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.report.compare.changes import (
    Change,
    Comparison,
    MeasurementChange,
    NodeChange,
    Side,
)
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.errors import counted
from seatrial_common.layout import paragraph, table
from seatrial_common.units import format_number, format_size

_HEADINGS = {
    Change.REGRESSED: "Regressed",
    Change.NEWLY_FAILING: "Failing, and not tested this way before",
    Change.STILL_FAILING: "Still failing",
    Change.RECOVERED: "Recovered",
    Change.NOT_MEASURED: "Not measured again",
    Change.NEW: "Measured for the first time",
}
_DEVICES = {"gpu": "GPUs", "cpu": "CPUs, not GPUs", "simulated": "SIMULATED hardware"}
_MOST_ENTRIES = 12


def comparison_lines(document: str) -> Iterator[str]:
    comparison = Comparison.model_validate_json(document)
    yield f"Comparison: {comparison.result.replace('_', ' ')}"
    yield from _side_lines("Before:", comparison.before)
    yield from _side_lines("After: ", comparison.after)
    if comparison.unchanged_nodes:
        yield f"{counted(comparison.unchanged_nodes, 'node')} passed both times."
    for change, heading in _HEADINGS.items():
        entries = list(_entries(comparison, change))
        yield from ["", heading] if entries else []
        for entry in entries[:_MOST_ENTRIES]:
            yield from paragraph(entry, indent=2)
        if (more := len(entries) - _MOST_ENTRIES) > 0:
            yield f"  And {more:,} more; -o json has them all."
    yield from _measurement_lines(comparison.measurements)
    for note in comparison.notes:
        yield ""
        yield from paragraph(f"Note: {note}")


def _side_lines(label: str, side: Side) -> Iterator[str]:
    devices = " and ".join(_DEVICES[device] for device in side.devices) or "nothing"
    yield from paragraph(
        f"{label} {side.name}, {side.result}, {side.started_at:%Y-%m-%d %H:%M %Z}, on {devices}"
    )


def _entries(comparison: Comparison, change: Change) -> Iterator[str]:
    yield from (f"{one.title}: {one.message}" for one in comparison.fabric if one.change is change)
    yield from (f"{c.name}: {c.message}" for c in comparison.categories if c.change is change)
    if change is Change.REGRESSED:
        yield from (_slowdown(one) for one in comparison.measurements if one.change is change)
    alike: dict[tuple[str, tuple[str, ...]], list[NodeChange]] = defaultdict(list)
    for node in comparison.nodes:
        if node.change is change:
            alike[node.message, node.components].append(node)
    # Of the nodes that were not measured again, those that had failed matter most.
    for (message, parts), nodes in sorted(alike.items(), key=lambda i: i[1][0].before != "failed"):
        hosts = brief_ranges(node.name for node in nodes)
        yield f"{' '.join([hosts, ', '.join(parts)]).rstrip()}: {message}"


def _slowdown(one: MeasurementChange) -> str:
    return (
        f"{one.of.category}: {one.of.metric} fell {-(one.difference or 0):.0%} in trials of "
        f"{counted(one.of.nodes_per_trial, 'node')} ({_reach(one)})."
    )


def _measurement_lines(measurements: Sequence[MeasurementChange]) -> Iterator[str]:
    alike = defaultdict(list)
    for one in measurements:
        if one.difference is not None:
            like = one.of
            size = f" at {format_size(like.size_bytes)}" if like.size_bytes else ""
            off = ", MNNVL off" if like.mnnvl_off else ""
            alike[f"{like.category}: median {like.metric}{size} on {like.hardware}{off}"].append(
                one
            )
    for title, group in alike.items():
        group.sort(key=lambda one: (one.of.nodes_per_trial, one.of.levels_crossed))
        yield ""
        yield from paragraph(title)
        heading = ("NODES", "REACH", "BEFORE", "AFTER", "CHANGE", "NOISE", "")
        yield from table([heading, *map(_row, group)], indent=2)
    if unmatched := sum(one.difference is None for one in measurements):
        yield ""
        yield from paragraph(
            f"Not compared: {counted(unmatched, 'kind')} of trial that only one of the runs had. "
            "They differ in hardware, group size, message size or reach.",
            hang=0,
        )


def _row(one: MeasurementChange) -> tuple[str, ...]:
    return (
        str(one.of.nodes_per_trial),
        _reach(one),
        format_number(one.before or 0),
        format_number(one.after or 0),
        f"{one.difference:+.1%}",
        f"{one.margin:.1%}",
        one.change.value,
    )


def _reach(one: MeasurementChange) -> str:
    crossed = one.of.levels_crossed
    return f"across {counted(crossed, 'tier')}" if crossed else "local"
