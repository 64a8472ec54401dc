"""What a trial's goodput and its ranks' times add to its record."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from seatrial_aggregator.evidence import stragglers
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import (
    Expectation,
    NodeTime,
    Straggler,
    TrainingRecord,
    TrialRecord,
)
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.trials import NodeResult, Reading
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.spec.training import GOODPUT, STEP_TIME, TFLOPS, RankTime
from seatrial_catalog.spec.workloads import MAX_RANKS_PER_NODE
from seatrial_common.errors import counted

_MOST_INTERRUPTIONS = 8
_LONGEST_INTERRUPTION = 500


def with_training(
    record: TrialRecord, results: Mapping[str, NodeResult], category: Category
) -> TrialRecord:
    """Also for a trial that broke, where they show how far it got and who held it up."""
    measured = [result.goodput for result in results.values() if _is_sound(result.goodput)]
    # Each node has its own clock, and the group did no better than its worst account.
    goodput = min(filter(None, measured), key=lambda one: one.steady_ratio, default=None)
    accounts = {name: result.training for name, result in results.items() if result.training}
    if not accounts:
        return replace(record, goodput=goodput) if goodput else record
    ranks = {
        name: list(filter(_is_timed, account.ranks[:MAX_RANKS_PER_NODE]))
        for name, account in accounts.items()
    }
    comparable = record.outcome is Outcome.COMPLETED and not record.shared_cores
    found = stragglers.find(
        ranks if record.outcome is not Outcome.NOT_RUN else {},
        wall_seconds=goodput.wall_seconds if goodput else 0,
        tolerance=category.peer_tolerance if comparable else None,
    )
    interruptions = [
        f"{name}: {told[:_LONGEST_INTERRUPTION]}"
        for name, account in accounts.items()
        for told in account.interruptions
    ]
    first = next(iter(accounts.values()))
    steps = goodput.steps if goodput else 1
    training = TrainingRecord(
        parameters=first.parameters,
        first_loss=_finite(first.first_loss),
        last_loss=_finite(first.last_loss),
        nodes=tuple(
            NodeTime(node=name, **dict(max(own, key=lambda rank: _own_time(rank, steps))))
            for name, own in ranks.items()
            if own
        ),
        stragglers=tuple(found),
        interruptions=tuple(interruptions[:_MOST_INTERRUPTIONS]),
    )
    return replace(record, goodput=goodput, training=training)


def readings_of(goodput: Goodput | None) -> tuple[Reading, ...]:
    if not goodput:
        return ()
    values = {
        GOODPUT: goodput.steady_ratio,
        STEP_TIME: goodput.mean_step_seconds,
        TFLOPS: goodput.tflops_per_gpu,
    }
    return tuple(Reading(metric=name, value=v) for name, v in values.items() if v is not None)


def with_goodput_judged(record: TrialRecord, category: Category) -> TrialRecord:
    """For a completed trial, once the user's thresholds have been applied."""
    if not (goodput := record.goodput):
        return record
    met = None
    if GOODPUT in category.thresholds:
        if record.thresholds_met is not None:
            met = all(miss.metric != GOODPUT for miss in record.missed)
    elif category.min_goodput:
        met = goodput.steady_ratio >= category.min_goodput
    update: dict[str, Any] = {"goodput_met": met}
    training, fast_enough = record.training, speed_thresholds_met(record, category)
    if goodput.restarts and not record.message:
        causes = training.interruptions[-1:] if training else ()
        update["message"] = ", after ".join([counted(goodput.restarts, "restart"), *causes])

    def judged(straggler: Straggler) -> Straggler:
        harmless_pause = met is not False and fast_enough is not False
        allowed = bool(fast_enough and category.thresholds_only)
        tolerated = harmless_pause if straggler.cause == "paused" else allowed
        return straggler.model_copy(update={"tolerated": tolerated})

    if training and training.stragglers:
        found = tuple(map(judged, training.stragglers))
        update["training"] = training.model_copy(update={"stragglers": found})
    return replace(record, **update)


def speed_thresholds_met(record: TrialRecord, category: Category) -> bool | None:
    """None where the user's thresholds say nothing of speed, which peers then judge."""
    if record.thresholds_met is None or category.thresholds.keys() <= {GOODPUT}:
        return None
    return all(miss.metric == GOODPUT for miss in record.missed)


def goodput_expectation(record: TrialRecord, category: Category) -> Expectation:
    if record.goodput_met is None:
        return Expectation(metric=GOODPUT, judge=Judge.NONE)
    if GOODPUT in category.thresholds:
        return Expectation(metric=GOODPUT, judge=Judge.THRESHOLDS)
    return Expectation(metric=GOODPUT, judge=Judge.FLOOR, value=category.min_goodput)


def crashed_too_much(record: TrialRecord) -> bool:
    """It finished, but only by restarting, and at the cost of its goodput."""
    return bool(record.goodput_met is False and record.goodput and record.goodput.restarts)


def lost_time_unexplained(record: TrialRecord) -> bool:
    """It missed its goodput with no crash and no straggler. Disks or the run's settings may do."""
    return record.goodput_met is False and not (
        crashed_too_much(record) or stragglers.culprits(record)
    )


def _own_time(rank: RankTime, steps: int) -> float:
    return rank.compute_seconds * steps + rank.paused_seconds


def _is_sound(goodput: Goodput | None) -> bool:
    if not goodput or not 0 <= goodput.steady_ratio <= 1:
        return False
    spans = [(one.start_seconds, one.seconds) for one in goodput.timeline]
    numbers = [value for _, value in goodput if isinstance(value, float)]
    return math.isfinite(sum(numbers) + sum(map(sum, spans)))


def _is_timed(rank: RankTime) -> bool:
    times = rank.compute_seconds, rank.wait_seconds, rank.paused_seconds
    return all(0 <= seconds < math.inf for seconds in times)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
