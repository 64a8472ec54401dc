"""What `seatrial nodes show` makes of a node's entries. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal

from seatrial_aggregator.history.entries import HistoryEntry, Setting
from seatrial_aggregator.history.trend import find_decline
from seatrial_aggregator.model.listings import NodeList, NodeSummary
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import InputError, listed, suggest
from seatrial_common.model import Document, Model
from seatrial_common.units import format_number

REPEATS = 3
REPEAT_WINDOW = timedelta(days=30)
_SAME_EPISODE = timedelta(minutes=10)
"""A fault that is back this soon, as after a reboot that repaired nothing, never went."""


class Point(Model):
    at: datetime
    value: float
    certification: str
    status: str
    partner: str | None = None


class Series(Model):
    category: str
    scale: Scale
    metric: str
    setting: Setting
    points: tuple[Point, ...]


class Flag(Model):
    kind: Literal["decline", "repeat-offender"]
    message: str
    series: int | None = None
    """For a decline, its place in `series`."""


class NodeDetail(Document):
    node: NodeSummary
    policy: str | None = None
    """What the policy is doing about the node, or waiting for."""
    flags: tuple[Flag, ...] = ()
    series: tuple[Series, ...] = ()
    history: tuple[HistoryEntry, ...] = ()
    history_unavailable: str | None = None
    """Why `flags`, `series` and `history` say nothing, if they could not be had."""


def detail_of(
    node: NodeSummary, entries: Sequence[HistoryEntry], now: datetime, *, policy: str | None = None
) -> NodeDetail:
    series = _series(entries)
    new_gpus = [one.at for one in entries if (one.kind, one.code) == ("change", "gpu")]
    return NodeDetail(
        node=node,
        policy=policy,
        flags=(*_declines(series, since=max(new_gpus, default=None)), *repeats(entries, now)),
        series=series,
        history=tuple(one.model_copy(update={"speeds": None}) for one in entries),
    )


def without_history(fleet: NodeList, name: str, why: str) -> str:
    nodes = {node.name: node for node in fleet.nodes}
    if name not in nodes:
        raise InputError(f"no node is named {name!r}. {suggest(name, nodes)}")
    return NodeDetail(node=nodes[name], history_unavailable=why).json_text()


def _series(entries: Sequence[HistoryEntry]) -> tuple[Series, ...]:
    alike: dict[tuple[str, Scale, str, Setting], list[Point]] = defaultdict(list)
    for one in entries:
        if one.speeds and one.category and one.scale:
            for metric, value in one.speeds.values.items():
                point = Point(
                    at=one.at,
                    value=value,
                    certification=one.certification or "",
                    status=one.status or "",
                    partner=one.speeds.partner,
                )
                alike[one.category, one.scale, metric, one.speeds.setting].append(point)
    return tuple(
        Series(category=category, scale=scale, metric=metric, setting=setting, points=tuple(points))
        for (category, scale, metric, setting), points in alike.items()
    )


def _declines(series: Sequence[Series], *, since: datetime | None) -> Iterator[Flag]:
    for place, one in enumerate(series):
        # An undecided node's figure may be its partner's or the fabric's.
        points = [p for p in one.points if p.status != "undecided" and (not since or p.at > since)]
        if not (decline := find_decline([point.value for point in points])):
            continue
        points = points[-decline.points :]
        message = (
            f"{one.metric} in {one.category} has fallen {decline.share:.0%}, from "
            f"{format_number(decline.start)} to {format_number(decline.end)}, over "
            f"{decline.points} runs since {points[0].at:%Y-%m-%d}."
        )
        partners = {point.partner for point in points}
        if one.setting.nodes_per_trial > 2:
            message += " It ran in groups, so the cause may be another node or the fabric."
        elif len(partners) == 1 and (partner := partners.pop()):
            message += f" Its partner was always {partner}, which may be the cause."
        yield Flag(kind="decline", message=message, series=place)


def repeats(entries: Sequence[HistoryEntry], now: datetime) -> Iterator[Flag]:
    recent = [one for one in _episodes(entries) if now - one.at <= REPEAT_WINDOW]
    if len(recent) >= REPEATS:
        causes = dict.fromkeys(one.code or one.category or "" for one in reversed(recent))
        message = (
            f"It has failed {len(recent)} separate times in {REPEAT_WINDOW.days} days, last on "
            f"{recent[-1].at:%Y-%m-%d}: {listed(causes)}."
        )
        yield Flag(kind="repeat-offender", message=message)


def _episodes(entries: Sequence[HistoryEntry]) -> Iterator[HistoryEntry]:
    """Each failure that found the node healthy. Failed retests of one fault are one episode."""
    open_: set[object] = set()
    healthy_since: datetime | None = None
    for one in entries:
        was_healthy = not open_
        key = (one.category, one.scale) if one.kind == "verdict" else (one.code, one.entity)
        match one.kind, one.status:
            case ("raised", "fail") | ("verdict", "failed"):
                open_.add(key)
                if was_healthy and (not healthy_since or one.at - healthy_since >= _SAME_EPISODE):
                    yield one
            case ("gone", "fail") | ("verdict", "passed"):
                open_.discard(key)
            case "cleared", _:
                open_.clear()
        if not was_healthy and not open_:
            healthy_since = one.at
