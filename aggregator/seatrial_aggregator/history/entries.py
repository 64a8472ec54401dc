"""What the journal holds about a node's past. A stored format: add to it, and change nothing."""

import hashlib
import math
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Literal

from seatrial_aggregator.fleet.observations import News
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Judgement, Member, TrialRecord
from seatrial_aggregator.model.state import CategoryState, Judged, RunState, judged_trials
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.results.health import Device
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.verdict import OpenCause, Verdict
from seatrial_catalog.spec.baseline import is_speed
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Model

_MOST_METRICS = 4
_LONGEST_MESSAGE = 500


class Setting(Model):
    """What two of a node's figures must share to be compared."""

    device: Device
    hardware: str
    nodes_per_trial: int
    ranks_per_node: int
    size_bytes: int | None = None
    workload: str
    """A digest of the workload's parameters and environment."""


class HeldTo(Model):
    judge: Judge | None = None
    expected: float | None = None
    least: float | None = None
    floor: float | None = None


class Speeds(Model):
    setting: Setting
    values: dict[str, float]
    partner: str | None = None
    """The other node, if it ran in a pair."""
    held_to: dict[str, HeldTo] = {}
    """By metric."""


class HistoryEntry(Model):
    at: datetime
    kind: Literal["raised", "gone", "change", "cleared", "verdict", "maintenance"]
    status: str | None = None
    """A finding's, or passed, failed or undecided."""
    code: str | None = None
    entity: Part | None = None
    category: str | None = None
    scale: Scale | None = None
    certification: str | None = None
    message: str | None = None
    speeds: Speeds | None = None
    load_seconds: float | None = None
    """Of a burn-in that it passed."""


def of_news(news: News, at: datetime) -> Iterator[HistoryEntry]:
    for change in news.changes:
        yield HistoryEntry(at=at, kind="change", code=change.cause, message=change.message)
    # Those raised come first, so that one fault turning into another is not seen as a recovery.
    for one in news.raised:
        what = {"status": one.status, "code": one.code, "entity": one.entity}
        yield HistoryEntry.model_validate(
            {"at": at, "kind": "raised", "message": one.message, **what}
        )
    for one in news.gone:
        yield HistoryEntry(at=at, kind="gone", status=one.status, code=one.code, entity=one.entity)


def of_run(run: RunState, at: datetime) -> Iterator[tuple[str, HistoryEntry]]:
    members = run.members
    for state in run.binding:
        if not state.conclusion:
            continue
        category, trials = state.category, representative_trials(state, _speed)
        digests = {device: _digest(category, device) for device in ("gpu", "cpu", "simulated")}
        for name, status, message in _statuses(state.conclusion.verdict):
            trial, member = trials.get(name), members.get(name)
            recipe = member and category.recipe(member.device)
            burn_in = recipe and recipe.workload.burn_in
            entry = HistoryEntry(
                at=(status == "passed" and state.ended_at) or at,
                kind="verdict",
                status=status,
                category=category.name,
                scale=category.scale,
                certification=run.name,
                message=message[:_LONGEST_MESSAGE] or None,
                speeds=trial and member and _speeds(*trial, member, digests[member.device]),
                load_seconds=burn_in.duration if burn_in and status == "passed" else None,
            )
            yield name, entry


def _statuses(verdict: Verdict) -> Iterator[tuple[str, str, str]]:
    """An untested node learned nothing, and nor did one whose category was cut short."""
    yield from ((name, "passed", "") for name in verdict.passed)
    yield from ((node.name, "failed", node.message) for node in verdict.failed)
    for node in verdict.undecided:
        if node.cause is not OpenCause.CUT_SHORT:
            yield node.name, "undecided", node.message


def representative_trials(
    state: CategoryState, rank: Callable[[TrialRecord], float | None]
) -> dict[str, Judged]:
    """For each node, one of its smallest trials whose result agrees with the node's verdict.

    A group is as slow as its slowest node, so a healthy node must not show a bad partner's figure.
    Among those trials it is the last of the highest `rank`. A trial with no rank is left out.
    """
    failed = {node.name for node in state.conclusion.verdict.failed} if state.conclusion else ()
    best: dict[str, tuple[tuple[bool, int, float], Judged]] = {}
    for record, judgement in judged_trials(state):
        is_whole = record.rail is None and record.mnnvl is not False
        if is_whole and record.outcome is Outcome.COMPLETED and (own := rank(record)) is not None:
            for name in record.nodes:
                merit = (judgement.good is (name not in failed), -len(record.nodes), own)
                if name not in best or merit >= best[name][0]:
                    best[name] = merit, (record, judgement)
    return {name: trial for name, (_, trial) in best.items()}


def _speed(record: TrialRecord) -> float | None:
    """The fastest trial depends least on a partner."""
    return None if record.shared_cores else next(iter(_values(record).values()), None)


def _values(record: TrialRecord) -> dict[str, float]:
    metrics = dict.fromkeys(one.metric for one in record.readings if is_speed(one.metric))
    readings = ((metric, record.reading(metric)) for metric in list(metrics)[:_MOST_METRICS])
    return {m[:64]: value for m, value in readings if value is not None and math.isfinite(value)}


def _speeds(record: TrialRecord, judgement: Judgement, member: Member, workload: str) -> Speeds:
    setting = Setting(
        device=member.device,
        hardware=member.inventory.hardware,
        nodes_per_trial=len(record.nodes),
        ranks_per_node=record.ranks_per_node,
        size_bytes=record.timings[-1].size_bytes if record.timings else None,
        workload=workload,
    )
    pair = set(record.nodes) - {member.name} if len(record.nodes) == 2 else ()
    values = _values(record)
    return Speeds(
        setting=setting,
        values=values,
        partner=next(iter(pair), None),
        held_to={metric: _held_to(record, judgement, metric) for metric in values},
    )


def _held_to(record: TrialRecord, judgement: Judgement, metric: str) -> HeldTo:
    one = next((one for one in judgement.expectations if one.metric == metric), None)
    floor = record.floor_of(metric)
    return HeldTo(
        judge=one and one.judge,
        expected=one and one.value,
        least=one and one.least,
        floor=floor and floor.value,
    )


def _digest(category: Category, device: str) -> str:
    recipe = category.cpu if device == "cpu" else category.gpu
    # Without defaults, so that a release which adds a parameter does not begin every series anew.
    text = recipe.workload.model_dump_json(exclude_defaults=True) if recipe else ""
    return hashlib.sha256(f"{text} {category.enable_mnnvl}".encode()).hexdigest()[:8]
