"""From the nodes' accounts of a storage trial to its record, and what judges its speeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Member, MissedThreshold, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.trials import NodeResult, Reading
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.spec.storage import (
    ALONE,
    STORAGE_ERROR,
    STORAGE_HUNG,
    TOGETHER,
    Medium,
    folders_in,
    metric_of,
    split_metric,
    threshold_key,
)
from seatrial_catalog.spec.thresholds import Threshold
from seatrial_common.errors import counted


def folders_of(member: Member) -> tuple[str, ...]:
    return tuple(folders_in(member.inventory.storage))


def why_untestable(category: Category, member: Member) -> str | None:
    if not (folders := folders_of(member)):
        return "its agent has no folder to test. Start it with --storage NAME=DIR."
    for metric in category.thresholds:
        if (folder := split_metric(metric)[1]) and folder not in folders:
            return (
                f"the threshold on {metric} is for the folder {folder}, and its agent has "
                f"{', '.join(folders)}."
            )
    return None


def breakdowns(clues: Iterable[Finding]) -> dict[str, Finding]:
    """By folder, where one hung or gave an error."""
    ours = (one for one in clues if one.code in (STORAGE_HUNG, STORAGE_ERROR))
    return {one.entity.value: one for one in ours if one.entity}


class StorageReader:
    def __init__(self, category: Category, members: Mapping[str, Member]) -> None:
        self._sources, self._members = category.thresholds, members
        self._thresholds: dict[str, Threshold] = {}

    def measured(self, record: TrialRecord, results: Mapping[str, NodeResult]) -> TrialRecord:
        """A folder that broke down fails the trial, and the other folders keep their readings."""
        found: dict[str, list[Reading]] = defaultdict(list)
        broken: list[tuple[str, Finding]] = []
        bases = ALONE if len(results) == 1 else TOGETHER
        for name, result in results.items():
            own, troubles = {one.metric: one for one in result.readings}, breakdowns(result.clues)
            for folder in folders_of(self._members[name]):
                if folder in troubles:
                    broken.append((name, troubles[folder]))
                    continue
                for sent, base in zip(ALONE, bases, strict=True):
                    reading = own.get(metric := metric_of(sent, folder))
                    if not reading or not 0 < reading.value < math.inf:
                        return _no_evidence(record, f"{metric} is missing or is not a number")
                    found[metric_of(base, folder)].append(reading)
        readings = tuple(
            Reading(metric, fmean(one.value for one in each), _medium(each))
            for metric, each in found.items()
        )
        record = replace(record, readings=readings)
        return self._with_thresholds(_broken(record, broken) if broken else record)

    def _with_thresholds(self, record: TrialRecord) -> TrialRecord:
        values, missed = {one.metric: one.value for one in record.readings}, []
        held = {m: self._sources[key] for m in values if (key := threshold_key(m, self._sources))}
        for metric, source in held.items():
            if metric not in self._thresholds:
                self._thresholds[metric] = Threshold.on_storage(metric, source)
            if (met := self._thresholds[metric].is_met(values)) is None:
                return _no_evidence(record, f"{source!r} could not be evaluated")
            if not met:
                miss = MissedThreshold(metric=metric, expression=source, value=values[metric])
                missed.append(miss)
        return replace(record, thresholds_met=not missed, missed=tuple(missed)) if held else record


def without_reference(
    good: Sequence[TrialRecord],
    *,
    is_held: Callable[[TrialRecord, str], bool],
    with_peers: Container[str],
) -> str | None:
    """A metric of a node's good trials that nothing judged.

    `is_held` says whether a threshold or an earlier speed applied, and `with_peers` has the metrics
    that healthy peers also measured. Peers judge a node's way to shared storage. They cannot judge
    the storage itself, which is the same for them all.
    """
    readings = [(record, one) for record in good for one in record.readings]
    held = {one.metric for record, one in readings if is_held(record, one.metric)}
    folders_held = {split_metric(metric)[1] for metric in held}
    for _, one in readings:
        base, folder = split_metric(one.metric)
        is_compared = one.component == Medium.LOCAL or folder in folders_held
        if base in ALONE and not (one.metric in held or (is_compared and one.metric in with_peers)):
            return one.metric
    return None


def _medium(readings: Iterable[Reading]) -> Medium:
    is_local = all(one.component == Medium.LOCAL for one in readings)
    return Medium.LOCAL if is_local else Medium.SHARED


def _broken(record: TrialRecord, broken: Sequence[tuple[str, Finding]]) -> TrialRecord:
    (name, clue), others = broken[0], len({name for name, _ in broken}) - 1
    message = f"{name}: {clue.message}"
    message += f" Storage also failed on {counted(others, 'other node')}." if others else ""
    outcome = Outcome.TIMEOUT if clue.code == STORAGE_HUNG else Outcome.FAILED
    outcome = Outcome.CORRUPT if record.wrong_data else outcome
    return replace(record, outcome=outcome, message=message)


def _no_evidence(record: TrialRecord, why: str) -> TrialRecord:
    return replace(record, outcome=Outcome.NOT_RUN, message=why, readings=())
