"""What a site check's trial shows. Its metrics may be of anything, and less may be better."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.conditions import Limit
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Expectation, Judgement, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.trials import NodeResult, Reading
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import PartType


def own_finding(record: TrialRecord) -> Finding | None:
    """What the check said, unless it passed."""
    found = (one for own in record.findings.values() for one in own)
    return next((one for one in found if one.entity and one.entity.type == PartType.CHECK), None)


def measured(record: TrialRecord, result: NodeResult, category: Category) -> TrialRecord:
    """It has readings only if the check ran to its end, and did not fail."""
    said = own_finding(record)
    if said and said.status in (Status.FAIL, Status.UNKNOWN):
        return record
    values = {one.metric: one.value for one in result.readings if math.isfinite(one.value)}
    for metric in category.site_metrics or ():
        if metric.name not in values:
            why = (
                f"its check gave no {metric.name}. Give its agent the same definition as the "
                "aggregator has, and restart it."
            )
            return replace(record, outcome=Outcome.NOT_RUN, message=why)
    readings = (Reading(one.in_trials, values[one.name]) for one in category.site_metrics or ())
    return replace(record, readings=tuple(readings))


def is_worse(metric: str, value: float, than: float, category: Category) -> bool:
    better = next((m.better for m in category.site_metrics or () if m.in_trials == metric), None)
    return value < than if better == "higher" else better == "lower" and value > than


def is_beyond(value: float, expected: Expectation) -> bool:
    """For a bad trial's words, where the category is not at hand to say which way is better."""
    if expected.value is None or expected.least is None:
        return False
    if expected.least == expected.value:
        return value != expected.value
    return value < expected.least if expected.least < expected.value else value > expected.least


def limits(record: TrialRecord, judgement: Judgement, references: References) -> Iterator[Limit]:
    """What its peers reached, of each metric in which this trial was worse."""
    for one in judgement.expectations:
        value = record.reading(one.metric)
        if value is None or one.value is None or one.least is None:
            continue
        if is_worse(one.metric, value, one.least, references.category):
            like, settings = references.like(record, one.metric), references.settings(record)
            yield Limit(of=like, settings=settings, expected=one.value, least=one.least)


def is_within(owed: Iterable[Limit], good: Sequence[TrialRecord], category: Category) -> bool:
    """Whether its last good trial reached what its peers had, when it did not."""
    values = {one.metric: one.value for record in good[-1:] for one in record.readings}
    return not any(
        is_worse(limit.of.metric, values[limit.of.metric], limit.least, category)
        for limit in owed
        if limit.of.metric in values
    )
