"""What each node's trials in one category prove, and whether that is enough to release it."""

from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from statistics import median

from seatrial_aggregator.evidence import site, storage
from seatrial_aggregator.evidence.likeness import speeds_of
from seatrial_aggregator.evidence.readings import metrics_by_part
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import has_threshold, healthy_rate
from seatrial_aggregator.model.conditions import (
    Gap,
    Limit,
    Load,
    OpenCheck,
    RetestConditions,
    load_of,
)
from seatrial_aggregator.model.records import Judgement, Rounds, TrialRecord
from seatrial_aggregator.model.state import Judged
from seatrial_catalog.hardware.profiles.floors import fills_links, has_tight_floor
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.results.health import Device
from seatrial_catalog.spec.baseline import Level, Likeness
from seatrial_catalog.spec.thresholds import Threshold
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.errors import InputError

_MEASURED_JUDGES = (Judge.PEERS, Judge.HISTORY, Judge.BASELINE)
_LEAST_GAIN = 1.05
_CLEARLY_LOW = 1.03
_PLANNERS_TOLERANCE = 0.1
"""For a run of 0.1.0, which stored what it expected and not the least that it accepted."""


class Proof:
    def __init__(
        self, references: References, rounds: Rounds, judgements: Sequence[Sequence[Judgement]]
    ) -> None:
        self._references, self._category = references, references.category
        self.good: dict[str, list[TrialRecord]] = defaultdict(list)
        self.bad: dict[str, list[Judged]] = defaultdict(list)
        self.ends_badly: set[str] = set()
        self._judgement_of: dict[int, Judgement] = {}
        for records, judged in zip(rounds, judgements, strict=False):
            for record, judgement in zip(records, judged, strict=True):
                if judgement.good:
                    self._judgement_of[id(record)] = judgement
                    self.ends_badly.difference_update(record.nodes)
                    for name in record.nodes:
                        self.good[name].append(record)
                elif judgement.good is False:
                    self.ends_badly.update(record.nodes)
                    for name in record.nodes:
                        self.bad[name].append((record, judgement))

    def load_on(self, name: str) -> Load:
        member = self._references.members[name]
        load = load_of(self._category, member.device, member.inventory)
        if not self._category.rdma:
            return load
        ran = (*self.good[name], *(record for record, _ in self.bad[name]))
        return replace(load, gpu_memory=any(one.path and one.path.gpu_direct for one in ran))

    def metric_without_reference(self, name: str) -> str | None:
        """A speed of the node that nothing outside it was there to judge."""
        good = self.good[name]
        if self._category.storage:
            expected = (one for r in good for one in self._judgement_of[id(r)].expectations)
            by_peers = {one.metric for one in expected if one.judge is Judge.PEERS}
            has_peers = any(
                self._references.has_peers(r, of=name) for r in good if len(r.nodes) == 1
            )
            with_peers = by_peers if has_peers else ()
            return storage.without_reference(good, is_held=self._is_held, with_peers=with_peers)
        metrics = dict.fromkeys(metric for record in good[:1] for metric in speeds_of(record))
        # A burn-in watches its bandwidth for a decline, and leaves its level to the collectives.
        judged = [TFLOPS] if self._category.burn_ins and good else metrics
        return next((m for m in judged if not self._has_reference(name, m)), None)

    def gap(self, name: str) -> Gap | None:
        """Why the node's pass says little about whether it is ready."""
        member, good = self._references.members[name], self.good[name]
        if self.load_on(name).gpus:
            return Gap.FEWER_GPUS
        sweeps = [record for record in good if record.timings and member.device != "cpu"]
        if sweeps and not any(
            fills_links(one.timings[-1].size_bytes, nodes=2, ranks_per_node=one.ranks_per_node)
            for one in sweeps
            if one.rail is None
        ):
            return Gap.SMALLER_MESSAGES
        if member.inventory.fabric and any(record.transport == "socket" for record in sweeps):
            return Gap.OVER_TCP
        if self._category.thresholds_only and self._lags(name):
            return Gap.BELOW_EXPECTED
        return None

    def shows_slow_links(self, name: str) -> bool:
        """Not if all its trials have floors that leave room for a link at half speed."""
        device = self._references.members[name].device
        recipe = self._category.recipe(device)
        if device == "cpu" or not (sweep := recipe and recipe.workload.collective):
            return True
        return any(has_tight_floor(sweep.collective, nodes=len(r.nodes)) for r in self.good[name])

    def gap_to(self, owed: OpenCheck, name: str) -> Gap | None:
        """Why the node's pass does not release what is open against it."""
        conditions, good = owed.conditions, self.good[name]
        if not conditions.load:
            # How hard that run was is not known, so only a full one is sure to be as hard.
            if gap := self.gap(name):
                return gap
        else:
            load = self.load_on(name)
            # Where nobody was blamed, a wrong setting may have been the cause.
            needed = conditions.load
            needed = needed if owed.status == "failed" else replace(needed, env=load.env)
            if gap := load.gap_to(needed):
                return gap
        if max((len(record.nodes) for record in good), default=0) < conditions.group:
            return Gap.SMALLER_GROUP
        if owed.status == "failed" and not all(
            self._meets(good, *one) for one in conditions.missed
        ):
            return Gap.MISSED_THRESHOLD
        if self._category.site:
            is_within = site.is_within(conditions.limits, good, self._category)
            return None if is_within else Gap.BELOW_EXPECTED
        shares = defaultdict(list)
        for record in good:
            for limit in self._references.limits_on(record, conditions.limits):
                shares[record.rail].append((record.reading(limit.of.metric) or 0) / limit.least)
        if shares:
            return Gap.BELOW_EXPECTED if min(map(median, shares.values())) < 1 else None
        if conditions.own_limits and all(one.on_one_rail for one in conditions.own_limits):
            return Gap.NO_SINGLE_RAILS
        has_peers = any(self._references.has_peers(record, of=name) for record in good)
        return Gap.NO_HEALTHY_PEER if conditions.own_limits and not has_peers else None

    def conditions_after(self, bad: Sequence[Judged], load: Load | None) -> RetestConditions:
        """What a retest must meet, after these bad trials."""
        limits: dict[Likeness, Limit] = {}
        for record, judgement in bad:
            if self._category.site:
                limits |= {one.of: one for one in site.limits(record, judgement, self._references)}
            for one in judgement.expectations:
                if one.judge in _MEASURED_JUDGES and one.value and one.metric in speeds_of(record):
                    least = one.least or one.value * (1 - _PLANNERS_TOLERANCE)
                    if (measured := record.reading(one.metric) or least) < least:
                        # Or one that failed narrowly could pass by chance.
                        least = max(least, min(measured * _LEAST_GAIN, (least + one.value) / 2))
                        like = self._references.like(record, one.metric)
                        settings = self._references.settings(record)
                        limits[like] = Limit(
                            of=like,
                            settings=settings,
                            expected=one.value,
                            least=least,
                            on_one_rail=record.rail is not None,
                            shared=one.judge is not Judge.PEERS,
                        )
        misses = (miss for record, _ in bad for miss in self._references.for_blame(record).missed)
        missed = {(miss.metric, miss.expression): None for miss in misses}
        update = {"load": load, "limits": tuple(limits.values()), "missed": tuple(missed)}
        return self._conditions.model_copy(update=update)

    def limits_from_low_trials(self, name: str) -> tuple[Limit, ...]:
        """For a node that failed on one rail, while its whole trials were only a little slow.

        A retest begins with whole trials, and would pass them again.
        """
        references, limits = self._references, {}
        for record in (one for one in self.good[name] if one.rail is None):
            for one in self._judgement_of[id(record)].expectations:
                if one.judge is Judge.PEERS and one.value and one.metric in speeds_of(record):
                    measured = record.reading(one.metric) or one.value
                    if measured * _CLEARLY_LOW < one.value:
                        like = references.like(record, one.metric)
                        limits[like] = Limit(
                            of=like,
                            settings=references.settings(record),
                            expected=one.value,
                            least=(measured + one.value) / 2,
                        )
        return tuple(limits.values())

    def levels(self, sound: Set[str]) -> dict[tuple[Device, str, Likeness], Level]:
        """The speeds of the good trials among these nodes, to be a reference for later runs."""
        references, values = self._references, defaultdict(list)
        trials = {id(record): record for name in sound for record in self.good[name]}
        for record in trials.values():
            if record.rail is None and not record.shared_cores and sound >= set(record.nodes):
                device = references.members[record.nodes[0]].device
                for metric in speeds_of(record):
                    key = device, references.settings(record), references.like(record, metric)
                    values[key].append(record.reading(metric) or 0)
        return {
            key: Level.summarising(key[2], found)
            for key, found in values.items()
            if references.is_steady(key[2])
            # A CPU's own speed depends on what else its machine is doing. That of its link less so.
            and (key[0] != "cpu" or (key[2].metric == BUS_BANDWIDTH and key[2].nodes_per_trial > 1))
        }

    @cached_property
    def _conditions(self) -> RetestConditions:
        return RetestConditions.of(self._references.to_retest)

    def _has_reference(self, name: str, metric: str) -> bool:
        references = self._references
        return has_threshold(metric, self._category) or any(
            references.bound(record, metric)
            or references.has_peers(record, of=name)
            # Each node of a burn-in has its own figure, so its group's other nodes are its peers.
            or (record.stint and set(record.nodes) - references.suspects - {name})
            or references.like(record, metric) in self._earlier
            for record in self.good[name]
        )

    def _is_held(self, record: TrialRecord, metric: str) -> bool:
        """To anything but its peers."""
        references = self._references
        is_known = (
            references.bound(record, metric) or references.like(record, metric) in self._earlier
        )
        return bool(is_known) or has_threshold(metric, self._category)

    @cached_property
    def _earlier(self) -> dict[Likeness, float]:
        baseline = self._references.baseline
        levels = [one.level for one in self._references.history]
        return {one.of: one.median for one in (*(baseline.levels if baseline else ()), *levels)}

    def _lags(self, name: str) -> bool:
        """Whether even its best trial was below its floor, or well below similar nodes'."""
        shares: dict[str, list[float]] = defaultdict(list)
        for record in self.good[name]:
            for metric in speeds_of(record) if record.rail is None else ():
                like = self._references.like(record, metric)
                usual = max(self._usual[like], self._earlier.get(like, 0))
                floor = record.floor_of(metric)
                least = max(
                    usual * (1 - self._category.peer_tolerance), floor.value if floor else 0
                )
                if not record.shared_cores and len(record.nodes) <= len(self.good[name][0].nodes):
                    shares[metric].append((record.reading(metric) or 0) / least)
        return any(max(found) < 1 for found in shares.values())

    @cached_property
    def _usual(self) -> dict[Likeness, float]:
        values = defaultdict(list)
        for record in {id(r): r for own in self.good.values() for r in own}.values():
            for metric in speeds_of(record) if record.rail is None else ():
                values[self._references.like(record, metric)].append(record.reading(metric) or 0)
        tolerance = self._category.peer_tolerance
        return {like: healthy_rate(found, tolerance=tolerance) for like, found in values.items()}

    def _meets(self, good: Sequence[TrialRecord], metric: str, expression: str) -> bool:
        """In most of its smallest trials, which owe the least to other nodes."""
        if not (whole := [r for r in good if r.is_whole and r.reading(metric) is not None]):
            return False
        size, met = min(len(record.nodes) for record in whole), []
        for record in (record for record in whole if len(record.nodes) == size):
            parts = [part for part in metrics_by_part(record).values() if metric in part]
            threshold = _threshold(
                metric, expression, frozenset(one.metric for one in record.readings)
            )
            met.append(bool(threshold) and all(threshold and threshold.is_met(p) for p in parts))
        return 2 * sum(met) > len(met)


@lru_cache(maxsize=64)
def _threshold(metric: str, expression: str, measured: frozenset[str]) -> Threshold | None:
    """None if the category no longer measures what it reads."""
    with suppress(InputError):
        return Threshold(metric, expression, measured=sorted(measured))
    return None
