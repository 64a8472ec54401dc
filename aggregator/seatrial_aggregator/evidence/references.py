"""What a category's trials are held to, besides each other.

A speed needs a reference from outside the thing measured: the hardware's floor, healthy peers, the
fleet's earlier passes, or the user's thresholds. A suspect is no one's peer, and is also held to
what was expected of it when it failed.

A threshold or an old expectation that no healthy node meets says more of itself than of any node,
so it is left out of the blame.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from seatrial_aggregator.evidence.likeness import is_no_harder, likeness_of, settings_of
from seatrial_aggregator.evidence.rdma import LatencyLimits
from seatrial_aggregator.evidence.round_cache import RoundCache
from seatrial_aggregator.evidence.speed import is_left_to_thresholds
from seatrial_aggregator.model.conditions import FleetReference, Limit
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Admitted, Expectation, Rounds, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.spec.baseline import Baseline, Likeness
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.storage import threshold_key
from seatrial_catalog.spec.training import GOODPUT
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH


class References:
    def __init__(
        self,
        category: Category,
        admitted: Admitted,
        rounds: Rounds,
        cache: RoundCache | None = None,
    ) -> None:
        self.cache = cache or RoundCache()
        self.category, self.members = category, admitted.by_name
        self.suspects = admitted.suspects
        self.retested = [one for one in admitted.open_checks if one.is_retested_by(category)]
        self._admitted, self._rounds = admitted, rounds
        self._settings = {
            device: settings_of(category, device)
            for device in {member.device for member in admitted.members}
        }
        self._limits = {limit for one in self.retested for limit in one.conditions.own_limits}
        self._thresholds_decide = is_left_to_thresholds(BUS_BANDWIDTH, category)
        self._held_to: dict[tuple[Likeness, str], Expectation | None] = {}

    def like(self, record: TrialRecord, metric: str) -> Likeness:
        return likeness_of(record, metric, self.category, self.members)

    def settings(self, record: TrialRecord) -> str:
        return self._settings[self.members[record.nodes[0]].device]

    def is_healthy(self, record: TrialRecord) -> bool:
        return self.suspects.isdisjoint(record.nodes)

    def is_final(self, record: TrialRecord) -> bool:
        """Whether it is held to the same, whatever later trials show."""
        if (self._limits and not self.is_healthy(record)) or self.category.rdma:
            return False
        return record.rail is None or not self._thresholds_decide

    def bound(self, record: TrialRecord, metric: str) -> Expectation | None:
        """The stricter of the floor and of what a suspect in the trial must reach."""
        limit, floor = self._limit(record, metric), record.floor_of(metric)
        if not floor or (limit and (limit.least or 0) >= floor.value):
            return limit
        return _by_floor(metric, floor.value)

    def limits_on(self, record: TrialRecord, limits: Iterable[Limit]) -> list[Limit]:
        """Those that were set by trials like this one."""
        return [
            limit
            for limit in limits
            if (limit.shared or limit.settings == self.settings(record))
            and is_no_harder(self.like(record, limit.of.metric), limit.of)
        ]

    @cached_property
    def latencies(self) -> LatencyLimits:
        return LatencyLimits(filter(self.is_healthy, self._completed), self.members)

    @cached_property
    def baseline(self) -> Baseline | None:
        """The spec's, or else the one that the nodes being retested did badly against."""
        earlier = (one.conditions.baseline for one in self.retested)
        return self.category.baseline or next(filter(None, earlier), None)

    @cached_property
    def history(self) -> list[FleetReference]:
        return [
            one
            for one in self._admitted.references
            if one.level.of.category == self.category.name
            and one.settings == self._settings.get(one.device)
            and self.is_steady(one.level.of)
        ]

    def is_steady(self, like: Likeness) -> bool:
        """A diagnosis's trials between racks share uplinks, so their speed depends on the run."""
        return not (like.levels_crossed and self.category.scale is Scale.DIAGNOSE)

    @cached_property
    def unmet(self) -> set[tuple[str, str]]:
        """The hardware and the metric of each threshold that every such node and GPU missed."""
        missed: set[tuple[str, str]] = set()
        met: set[tuple[str, str]] = set()
        for record in self._completed if self.category.thresholds else ():
            if record.thresholds_met is not None:
                misses = Counter(miss.metric for miss in record.missed)
                parts = Counter(reading.metric for reading in record.readings)
                for metric in (m for m in parts if threshold_key(m, self.category.thresholds)):
                    key = self._hardware(record), metric
                    (missed if misses[metric] >= parts[metric] else met).add(key)
        return missed - met

    @property
    def unmet_metrics(self) -> tuple[str, ...]:
        """As the thresholds name them."""
        thresholds = self.category.thresholds
        return tuple(sorted({threshold_key(m, thresholds) or m for _, m in self.unmet}))

    @cached_property
    def to_retest(self) -> Category:
        """The category without the thresholds that nobody met, which no repair would meet."""
        thresholds = self.category.thresholds.items()
        kept = {metric: text for metric, text in thresholds if metric not in self.unmet_metrics}
        return self.category.model_copy(update={"thresholds": kept, "baseline": self.baseline})

    def misses_unmet(self, record: TrialRecord) -> bool:
        return any((self._hardware(record), miss.metric) in self.unmet for miss in record.missed)

    def for_blame(self, record: TrialRecord) -> TrialRecord:
        """The record without its misses of thresholds that nobody met."""
        if not self.misses_unmet(record):
            return record
        hardware = self._hardware(record)
        missed = tuple(miss for miss in record.missed if (hardware, miss.metric) not in self.unmet)
        update: dict[str, Any] = {"missed": missed, "thresholds_met": not missed}
        if (hardware, GOODPUT) in self.unmet:
            update["goodput_met"] = None
        return replace(record, **update)

    def any_rail_speed_will_do(self, record: TrialRecord) -> bool:
        """Where thresholds alone decide, one rail only helps to say why a node misses them."""
        if record.rail is None or not self._thresholds_decide:
            return False
        return self._mostly_missing.isdisjoint(record.nodes)

    @cached_property
    def _completed(self) -> list[TrialRecord]:
        return [r for each in self._rounds for r in each if r.outcome is Outcome.COMPLETED]

    @cached_property
    def _mostly_missing(self) -> set[str]:
        balance: Counter[str] = Counter()
        for record in map(self.for_blame, self._completed):
            for name in record.nodes if record.thresholds_met is not None else ():
                balance[name] += -1 if record.thresholds_met else 1
        return set(+balance)

    def has_peers(self, record: TrialRecord, *, of: str | None = None) -> bool:
        """Whether healthy nodes ran a trial of its size. With `of`, they ran without that node."""
        groups = self._healthy_groups.get(self._shape(record), ())
        return any(
            group != record.nodes and (of not in group or len(group) > 2) for group in groups
        )

    def has_any_peers(self, record: TrialRecord) -> bool:
        """A large group is also held to what healthy pairs reached."""
        pairs = self._hardware(record), 2, record.rail is None, record.mnnvl
        return self.has_peers(record) or (len(record.nodes) > 2 and pairs in self._healthy_groups)

    @cached_property
    def _healthy_groups(self) -> dict[object, dict[tuple[str, ...], None]]:
        groups: dict[object, dict[tuple[str, ...], None]] = defaultdict(dict)
        for record in filter(self.is_healthy, self._completed):
            groups[self._shape(record)][record.nodes] = None
        return groups

    def _limit(self, record: TrialRecord, metric: str) -> Expectation | None:
        if not self._limits or self.is_healthy(record):
            return None
        key = like, _ = self.like(record, metric), self.settings(record)
        if key not in self._held_to:
            bests = self.cache.map(metric, partial(self._best_controls, metric), self._rounds)
            control = max((best[like] for best in bests if like in best), default=math.inf)
            reachable = [
                limit.least
                for limit in self.limits_on(record, self._limits)
                if limit.of.metric == metric and control >= limit.least
            ]
            # The mildest, since it applies to every suspect. Each must meet its own to be released.
            least = min(reachable, default=None)
            expected = Expectation(metric=metric, judge=Judge.FAILED_RUN, value=least, least=least)
            self._held_to[key] = expected if least else None
        return self._held_to[key]

    def _best_controls(self, metric: str, records: Iterable[TrialRecord]) -> dict[Likeness, float]:
        """The most that healthy nodes read in each sort of trial."""
        best: dict[Likeness, float] = {}
        for record in filter(self.is_healthy, records):
            if record.outcome is Outcome.COMPLETED:
                like, value = self.like(record, metric), record.reading(metric) or 0
                best[like] = max(best.get(like, value), value)
        return best

    def _shape(self, record: TrialRecord) -> object:
        return self._hardware(record), len(record.nodes), record.rail is None, record.mnnvl

    def _hardware(self, record: TrialRecord) -> str:
        return self.members[record.nodes[0]].inventory.hardware


@lru_cache(maxsize=256)
def _by_floor(metric: str, value: float) -> Expectation:
    """Thousands of trials share a few."""
    return Expectation(metric=metric, judge=Judge.FLOOR, value=value, least=value)
