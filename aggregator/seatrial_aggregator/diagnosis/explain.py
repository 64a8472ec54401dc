"""Why a trial was bad, in words."""

from seatrial_aggregator.evidence.site import is_beyond, own_finding
from seatrial_aggregator.evidence.speed import as_rate, unit_of
from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Expectation, Judgement, TrialRecord
from seatrial_catalog.protocol.pairs import PairFault, faults_behind
from seatrial_catalog.protocol.paths import PathFault
from seatrial_catalog.protocol.trials import Reading
from seatrial_catalog.readers.goodput.model import Activity
from seatrial_catalog.results.faults import Judge, Shortfall, Symptom
from seatrial_catalog.spec.training import GOODPUT
from seatrial_catalog.spec.workloads import SITE_METRIC
from seatrial_common.errors import listed
from seatrial_common.units import format_duration, format_number

NOBODY_BLAMED = (
    "No rank was slow or crashed, so no node is blamed. For stalls, check the network and the "
    "hosts' load. For slow checkpoints, check the disks and saveInterval."
)

_ENDINGS = {
    Outcome.FAILED: "failed",
    Outcome.TIMEOUT: "timed out",
    Outcome.CORRUPT: "returned wrong data",
    Outcome.NOT_RUN: "did not run",
}
"""What a trial did, if it did not complete."""
_REFERENCES = {
    Judge.FLOOR: "the floor is",
    Judge.BASELINE: "the baseline is",
    Judge.HISTORY: "earlier passes reached",
    Judge.FAILED_RUN: "to pass again it needs",
    Judge.START: "it began at",
    Judge.OWN_GPUS: "its other GPUs reach",
}
_LOSSES = {
    Activity.STALL: "stalls",
    Activity.CHECKPOINT: "checkpoint saves",
    Activity.LOST_WORK: "lost work",
    Activity.RESTART: "restarts",
}


def missed_thresholds(record: TrialRecord, *, most: int | None = None) -> str:
    return "; ".join(
        f"{f'{miss.component} ' if miss.component else ''}{miss.metric} was "
        f'{format_number(miss.value)}, which misses "{miss.expression}"'
        for miss in record.missed[:most]
    )


def why_bad(record: TrialRecord, judgement: Judgement) -> str:
    if record.outcome is not Outcome.COMPLETED:
        return f"{_ENDINGS[record.outcome]}: {record.message}".rstrip(". ")
    named = [f"{one.node} {one.message}" for one in culprits(record)]
    reasons = [
        missed_thresholds(record),
        _time_lost(record, judgement) if record.goodput_met is False else "",
        listed(named, most=2) if named else "",
    ]
    return "; ".join(filter(None, reasons)) or _too_slow(record, judgement)


def _time_lost(record: TrialRecord, judgement: Judgement) -> str:
    assert record.goodput
    spent = record.goodput.breakdown
    losses = sorted((one for one in _LOSSES if spent[one] > 0), key=lambda one: -spent[one])
    told = [f"{format_duration(spent[one])} to {_LOSSES[one]}" for one in losses]
    parts = [
        f"{GOODPUT} was {record.goodput.steady_ratio:.3f}, and the minimum is {expected.value:g}"
        for expected in judgement.expectations
        if expected.metric == GOODPUT and expected.value
    ]
    parts += [f"it lost {', '.join(told)}"] if told else []
    parts += [record.message.rstrip(".")] if record.goodput.restarts else []
    return "; ".join(parts)


def shortfall_of(record: TrialRecord, judgement: Judgement) -> Shortfall | None:
    """The reading furthest below what was expected, or else one that missed a threshold."""
    if worst := _worst(record, judgement):
        reading, expected = worst
        unit = unit_of(reading.metric)
        return Shortfall(
            measured=reading.value, expected=expected.value, unit=unit, judge=expected.judge
        )
    for miss in (miss for miss in record.missed if miss.metric != GOODPUT):
        return Shortfall(measured=miss.value, unit=unit_of(miss.metric), judge=Judge.THRESHOLDS)
    return None


def _worst(record: TrialRecord, judgement: Judgement) -> tuple[Reading, Expectation] | None:
    if record.readings and record.readings[0].metric.startswith(SITE_METRIC):
        pairs = ((r, one) for one in judgement.expectations for r in record.readings)
        return next(
            ((r, e) for r, e in pairs if r.metric == e.metric and is_beyond(r.value, e)), None
        )
    short = [
        (as_rate(one.metric, reading.value / one.value), reading, one)
        for one in judgement.expectations
        for reading in record.readings
        if one.value and reading.metric == one.metric != GOODPUT
        if as_rate(one.metric, reading.value / (one.least or one.value)) < 1
    ]
    return min(short, key=lambda each: each[0])[1:] if short else None


def _too_slow(record: TrialRecord, judgement: Judgement) -> str:
    if not (worst := _worst(record, judgement)):
        said = own_finding(record)
        return said.message.rstrip(".") if said else "slower than its peers"
    reading, expected = worst
    what = f"{reading.component} {reading.metric}".lstrip()
    if faults := slow_pairs(record, expected):
        what += f" of copies {listed((fault.copies for fault in faults), most=3)}"
    return f"{what} was {format_number(reading.value)}, and {compared_with(expected)}"


def slow_pairs(record: TrialRecord, expected: Expectation) -> list[PairFault]:
    rates = record.pair_rates
    return faults_behind(rates.slower_than(expected.least or 0), rates.gpus) if rates else []


def symptom_of(fault: PathFault) -> Symptom:
    return Symptom.TCP_FALLBACK if fault is PathFault.TCP_FALLBACK else Symptom.WRONG_PATH


def compared_with(expected: Expectation) -> str:
    reference = _REFERENCES.get(expected.judge, "its peers reach")
    return f"{reference} {format_number(expected.value or 0)}"
