"""A trial's record as the planner is given it, and the planner's opinion as a report gives it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.evidence.latency import MOST_GAIN, latency_gain
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import UNITS, as_rate, group_speed, is_left_to_thresholds
from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.evidence.training import (
    crashed_too_much,
    goodput_expectation,
    speed_thresholds_met,
)
from seatrial_aggregator.model.planning import (
    Clue,
    ClueSource,
    Outcome,
    Trial,
    TrialResult,
)
from seatrial_aggregator.model.records import Expectation, Judgement, Rounds, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.spec.workloads import RDMA_LATENCY


def outcome_of(record: TrialRecord) -> Outcome:
    return Outcome.FAILED if crashed_too_much(record) else record.outcome


def results_of(rounds: Rounds, references: References) -> list[list[TrialResult]]:
    def final(records: Sequence[TrialRecord]) -> list[TrialResult | None]:
        return [result_of(r, references) if references.is_final(r) else None for r in records]

    known = references.cache.map(results_of, final, rounds)
    return [
        [result or result_of(record, references) for result, record in zip(*both, strict=True)]
        for both in zip(known, rounds, strict=True)
    ]


def result_of(record: TrialRecord, references: References) -> TrialResult:
    if record.lost and record.outcome is Outcome.NOT_RUN:
        # The run sets aside an agent that keeps going away. Its partners only need another trial.
        return TrialResult(Trial(()), Outcome.NOT_RUN)
    if record.reading(RDMA_LATENCY):
        return _by_latency(record, references)
    category, (metric, rate) = references.category, group_speed(record)
    met, bound = speed_thresholds_met(record, category), references.bound(record, metric)
    least, gain = bound.least if bound else None, _gain(record, references)
    if met is not False:
        is_decided = (met and category.thresholds_only) or _any_speed_will_do(record, category)
        # A trial that was nearly all latency cannot be compared with pairs. Its floor still holds.
        is_decided = is_decided or (gain == MOST_GAIN and (rate or 0) >= (least or 0))
        met = True if is_decided or references.any_rail_speed_will_do(record) else None
    result = TrialResult(
        record.trial,
        outcome_of(record),
        bus_gbps=rate and rate * gain,
        floor_gbps=least and least * gain,
        floor_judge=bound.judge if bound else Judge.FLOOR,
        thresholds_met=met,
        unit=UNITS[metric],
    )
    if clues := clues_in(record):
        result = replace(result, clues=clues)
    if met is not False and culprits(record):
        return replace(result, thresholds_met=False, shortfall="had a straggler")
    return result


def clues_in(record: TrialRecord) -> tuple[Clue, ...]:
    """What counters, logs, and the ranks' own clocks and checks say of a trial."""
    if not (
        record.training
        or record.failure_log
        or record.clues
        or record.counter_rises
        or record.hang
        or record.path_faults
    ):
        return ()
    clues = [Clue(one.node, ClueSource.OWN_CHECK, one.component) for one in culprits(record)]
    if log := record.failure_log:
        clues += [Clue(log.node_name, ClueSource.OWN_CHECK, part) for part in record.corrupt_parts]
    for one in record.hang.suspects if record.hang else ():
        is_own = one.sign == "silent"
        clues += [
            Clue(one.node, ClueSource.OWN_CHECK, one.part)
            if is_own
            else Clue(one.node, ClueSource.HANG)
        ]
    clues += [Clue(name, ClueSource.LOG) for name in record.path_faults]
    for name, rises in record.counter_rises.items():
        ports = (rise.port for rise in rises if rise.significant)
        clues += [Clue(name, ClueSource.COUNTERS, port.partition("/")[0]) for port in ports]
    for name, findings in record.clues.items():
        ports = (one.entity.value for one in findings if one.entity and one.entity.is_nic)
        clues += [Clue(name, ClueSource.LOG, port.partition("/")[0]) for port in ports]
    return tuple(dict.fromkeys(clues))


def void(result: TrialResult) -> TrialResult:
    return TrialResult(result.trial, Outcome.NOT_RUN)


def went_well(record: TrialRecord, planned: Observation) -> bool | None:
    return False if record.goodput_met is False else planned.good


def judgement_of(record: TrialRecord, planned: Observation, references: References) -> Judgement:
    if record.reading(RDMA_LATENCY):
        alone = Judge.NONE if record.thresholds_met is None else Judge.THRESHOLDS
        limit = _latency_limit(record, references) or Expectation(metric=RDMA_LATENCY, judge=alone)
        return Judgement(good=planned.good, expectations=(limit,))
    category, (metric, _) = references.category, group_speed(record)
    judge, level, least = planned.judge, planned.expected, planned.least
    if (gain := _gain(record, references)) != 1:
        # Back to what a group of its size reads, to stand beside what it measured.
        level, least = (rate and round(rate / gain, 6) for rate in (level, least))
    has_thresholds = speed_thresholds_met(record, category) is not None
    if judge is Judge.THRESHOLDS and not has_thresholds:
        judge = Judge.NONE
    has_no_peers = judge is Judge.PEERS and planned.good and not references.has_any_peers(record)
    if has_no_peers or (gain == MOST_GAIN and planned.good and not category.thresholds_only):
        # The planner's level is then this group's own, or was not applied.
        bound = references.bound(record, metric)
        alone = Judge.THRESHOLDS if has_thresholds else Judge.NONE
        judge, level, least = (
            (bound.judge, bound.value, bound.least) if bound else (alone, None, None)
        )
    good = went_well(record, planned)
    judgement = _by_speed(good, metric, judge, level, least)
    if record.goodput and record.readings:
        both = (*judgement.expectations, goodput_expectation(record, category))
        return Judgement(good=good, expectations=both)
    return judgement


@lru_cache(maxsize=256)
def _by_speed(
    good: bool | None, metric: str, judge: Judge, level: float | None, least: float | None
) -> Judgement:
    """Thousands of trials share a few."""
    level, least = (rate and as_rate(metric, rate) for rate in (level, least))
    expectation = Expectation(metric=metric, judge=judge, value=level, least=least)
    return Judgement(good=good, expectations=(expectation,))


def _by_latency(record: TrialRecord, references: References) -> TrialResult:
    limit, latency = _latency_limit(record, references), record.reading(RDMA_LATENCY) or 0
    is_low = not (limit and limit.least and latency > limit.least)
    return TrialResult(
        record.trial,
        record.outcome,
        thresholds_met=is_low and record.thresholds_met is not False,
        shortfall="had a high latency",
        clues=clues_in(record),
    )


def _latency_limit(record: TrialRecord, references: References) -> Expectation | None:
    is_decided = is_left_to_thresholds(RDMA_LATENCY, references.category)
    return None if is_decided else references.latencies.of(record)


def _gain(record: TrialRecord, references: References) -> float:
    return latency_gain(record, references.category, references.members[record.nodes[0]])


def _any_speed_will_do(record: TrialRecord, category: Category) -> bool:
    if record.outcome is Outcome.COMPLETED and category.job and not category.job.metrics:
        return True
    return record.shared_cores and not record.floor
