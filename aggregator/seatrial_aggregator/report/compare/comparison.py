"""Compares two finished runs: what regressed, what recovered, and what cannot be told."""

from collections.abc import Iterator, Sequence
from typing import Literal

from seatrial_aggregator.model.report import CategoryReport, Report
from seatrial_aggregator.report.compare.changes import (
    CategoryChange,
    Change,
    Comparison,
    FabricChange,
    MeasurementChange,
    NodeChange,
    Side,
)
from seatrial_aggregator.report.compare.fabric_changes import fabric_changes
from seatrial_aggregator.report.compare.levels import measured_levels
from seatrial_aggregator.report.compare.node_changes import CheckSettings, node_changes, retests
from seatrial_catalog.results.verdict import Result
from seatrial_catalog.spec.baseline import Level, Likeness
from seatrial_common.errors import InputError

_FEWEST_TO_MISS = 3
"""A search tries groups of whatever size it needs, so few trials of a kind are not owed again."""


def compare(before: Report, after: Report) -> Comparison:
    _check_comparable(before, after)
    nodes = list(node_changes(before, after))
    changed = tuple(node for node in nodes if node.change is not Change.UNCHANGED)
    fabric = tuple(fabric_changes(before, after))
    categories = tuple(_category_changes(before, after))
    then, now = measured_levels(before), measured_levels(after)
    measurements = tuple(_measurement(like, then.get(like), now.get(like)) for like in then | now)
    return Comparison(
        result=_result([*changed, *fabric, *categories], measurements, anything_alike=bool(nodes)),
        before=_side(before),
        after=_side(after),
        unchanged_nodes=len(nodes) - len(changed),
        nodes=changed,
        fabric=fabric,
        categories=categories,
        measurements=measurements,
        notes=tuple(_notes(before, after)),
    )


def _check_comparable(before: Report, after: Report) -> None:
    for report in (before, after):
        if report.result is Result.RUNNING:
            raise InputError(
                f"{report.name} has not finished. Wait for it with: seatrial certification report "
                f"{report.name} --wait"
            )
    if before.devices and after.devices and set(before.devices).isdisjoint(after.devices):
        raise InputError(
            f"{before.name} has {' and '.join(before.devices)} results, and {after.name} has "
            f"{' and '.join(after.devices)} results. Compare two runs on the same kind of device."
        )


def _result(
    parts: Sequence[NodeChange | FabricChange | CategoryChange],
    measurements: Sequence[MeasurementChange],
    *,
    anything_alike: bool,
) -> Literal["REGRESSED", "INCOMPLETE", "NO_REGRESSION"]:
    changes = {part.change for part in parts}
    compared = {(m.of.category, m.of.metric) for m in measurements if m.difference is not None}
    for one in measurements:
        if one.change is not Change.NOT_MEASURED or (
            one.samples_before >= _FEWEST_TO_MISS
            and (one.of.category, one.of.metric) not in compared
        ):
            changes.add(one.change)
    if changes & {Change.REGRESSED, Change.NEWLY_FAILING}:
        return "REGRESSED"
    return "INCOMPLETE" if Change.NOT_MEASURED in changes or not anything_alike else "NO_REGRESSION"


def _measurement(like: Likeness, then: Level | None, now: Level | None) -> MeasurementChange:
    change, difference, margin = Change.NOT_MEASURED if then else Change.NEW, None, None
    if then and now:
        difference, margin = now.median / then.median - 1, then.margin(now)
        moved = Change.REGRESSED if difference < 0 else Change.IMPROVED
        change = moved if abs(difference) > margin else Change.UNCHANGED
    return MeasurementChange(
        change=change,
        of=like,
        before=then.median if then else None,
        after=now.median if now else None,
        samples_before=then.samples if then else 0,
        samples_after=now.samples if now else 0,
        difference=difference and round(difference, 4),
        margin=margin and round(margin, 4),
    )


def _category_changes(before: Report, after: Report) -> Iterator[CategoryChange]:
    then, now = _unblamed_failures(before), _unblamed_failures(after)
    for check, (nodes, why, shown) in now.items():
        if check in then and nodes <= then[check][0]:
            change = Change.STILL_FAILING
        else:
            change = Change.REGRESSED if _passed(before, shown, nodes) else Change.NEWLY_FAILING
        yield CategoryChange(name=check.category, change=change, message=why)
    for check, (nodes, why, shown) in then.items():
        if check not in now:
            change = Change.RECOVERED if _passed(after, shown, nodes) else Change.NOT_MEASURED
            yield CategoryChange(name=check.category, change=change, message=f"Before: {why}")


def _unblamed_failures(report: Report) -> dict[CheckSettings, tuple[set[str], str, CategoryReport]]:
    failures = {}
    for category in report.categories:
        faults = [f for f in report.faults if f.kind == "group" and f.category == category.name]
        if faults and category.status == "Failed":
            nodes = {name for fault in faults for name in fault.nodes}
            failures[CheckSettings.of(category)] = (
                nodes,
                f"{faults[0].title}: {faults[0].evidence}",
                category,
            )
    return failures


def _passed(report: Report, shown: CategoryReport, nodes: set[str]) -> bool:
    return any(nodes.issubset(category.verdict.passed) for category in retests(shown, report))


def _side(report: Report) -> Side:
    return Side(
        name=report.name, result=report.result, started_at=report.started_at, devices=report.devices
    )


def _notes(before: Report, after: Report) -> Iterator[str]:
    if after.started_at.timestamp() < before.started_at.timestamp():
        yield "The second run began before the first. Give the earlier one first."
    earlier = {category.name: category for category in before.categories}
    for now in after.categories:
        if not (then := earlier.get(now.name)):
            continue
        settings = {
            "NCCL settings": (then.env, now.env),
            "transports": (then.transport, now.transport),
            "thresholds": (then.thresholds, now.thresholds),
        }
        for what, (one, other) in settings.items():
            if one != other and then.rounds and now.rounds:
                yield f"{now.name} ran with different {what}, which may explain a change."
