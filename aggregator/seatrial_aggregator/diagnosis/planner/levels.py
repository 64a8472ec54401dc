"""Judges each result: good, bad, or no evidence.

Healthy speed is learnt from peers. It is the highest level that a fair share of similar trials
reach. The median would not do, since most results can be the slow ones, nor would the maximum,
since some read high by chance. Levels, losses and noise are logarithms.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from math import exp, inf, log, log2, sqrt
from operator import attrgetter
from statistics import fmean, median
from typing import NamedTuple

from seatrial_aggregator.diagnosis.engine.chance import low_beyond
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.diagnosis.planner.oversubscription import LoadedTier, Traffic
from seatrial_aggregator.model.planning import Node, Options, Outcome, Rounds, Trial
from seatrial_aggregator.topology.domains import levels_crossed
from seatrial_catalog.results.faults import Judge

_LEAST_LOSS = 0.105
"""10%. Healthy NICs differ by up to 6%, and the mildest faults in the field cost about 15%."""
_LEAST_GROUP_LOSS = 0.15
"""Groups differ more, with their routes and their slowest member."""
_LEAST_REPEAT_LOSS = 0.2
"""A group's own best is a lucky reading."""
_SIGMAS = 2.75
"""Noise then spoils about as many trials as crashes do: 3 in 1,000."""
_TOO_NOISY = 0.12
"""The tolerance is then 28%, which hides most faults, and the level is itself a guess."""
_LEAST_CONTRAST = 0.05
"""Healthy trials differ by nearly this much, so a floor in their midst singles nobody out."""
_CLUSTER_WIDTH = 0.15
"""Wide enough for noise, and too narrow to take in a fault."""
_DISTANCE_COST = 0.16
"""How much slower than near trials all the far ones may be in a fabric with no bottleneck."""
_SLOW_SHARE = 0.05
"""Of a tier's trials. Fewer slow ones are the usual few faulty nodes, and loads are not counted."""
_APART_SIGMAS = 3.5
"""The two halves of one bell curve are 2.7 apart."""
_UPPER_SHARE = 0.35
"""More than read high by chance."""
_MAD_TO_SIGMA = 1.4826
_FEWEST_FOR_NOISE = 8
"""With fewer, the estimate is often out by half."""
_FEWEST_PEERS = 3
"""Of two that differ, neither is the odd one."""


class Medium(NamedTuple):
    """Only trials of one hardware are peers, and only if all or none of them used NVLink."""

    hardware: str
    over_nvlink: bool


class _Setting(NamedTuple):
    pool: tuple[str, str, str] | None
    medium: Medium


@dataclass
class FleetFacts:
    """What the trials of one medium show of the fleet as a whole."""

    noise: float = 0
    tiers: list[LoadedTier] = field(default_factory=list)
    """Those that were slow wherever they were loaded in full."""

    @property
    def is_noisy(self) -> bool:
        return self.noise > _TOO_NOISY


@dataclass(frozen=True, slots=True)
class _Level:
    centre: float
    noise: float
    least_loss: float = _LEAST_LOSS
    slack: float = 0
    """How far above it a healthy trial may be, where it is only a bound."""
    best: "_Level | None" = None
    """Its upper part, if it has two. Slow rails that cost only their share may make the lower."""


class Levels:
    def __init__(self, nodes: Mapping[str, Node], options: Options, rounds: Rounds) -> None:
        self._nodes, self._options = nodes, options
        # Many thousands of trials share each setting, which is worked out once. Numbers hash fast.
        self._kind_of = _numbered(nodes, attrgetter("zone", "hardware", "mnnvl"))
        self._rack_of = _numbered(nodes, attrgetter("domains"))
        self._settings: dict[tuple[int, ...], _Setting] = {}
        self._crossings: dict[tuple[int, ...], int] = {}
        self.trials: list[Observation] = []
        self.by_pool: dict[tuple[str, str, str], list[Observation]] = defaultdict(list)
        """By zone, hardware and the NVLink domain that carried them."""
        measured: dict[Medium, list[Observation]] = defaultdict(list)
        for number, results in enumerate(rounds):
            for index, result in enumerate(results):
                asked, speed = result.trial, result.bus_gbps
                (pool, medium), crossed = self._setting(asked), self._crossed(asked)
                trial = Observation(number, index, result, asked.nodes, asked.rail, crossed)
                self.trials.append(trial)
                if pool:
                    self.by_pool[pool].append(trial)
                if result.outcome is not Outcome.COMPLETED:
                    if result.outcome is not Outcome.NOT_RUN:
                        trial.settle(good=False)
                elif speed is None:
                    # A workload that reports no speed at all can still meet its own thresholds.
                    _apply_thresholds(trial)
                elif asked.nodes and 0 < speed < inf:
                    trial.speed = speed
                    measured[medium].append(trial)
        self.facts = defaultdict(FleetFacts, {k: self._judge_all(v) for k, v in measured.items()})

    def _setting(self, trial: Trial) -> _Setting:
        may_use_nvlink = trial.rail is None and trial.mnnvl is not False
        key = may_use_nvlink, *map(self._kind_of.__getitem__, trial.nodes)
        if not (setting := self._settings.get(key)):
            members = [self._nodes[name] for name in trial.nodes]
            kinds = {(node.zone, node.hardware) for node in members}
            nvlinks = {node.mnnvl for node in members}
            nvlink = nvlinks.pop() if may_use_nvlink and len(nvlinks) == 1 else ""
            setting = self._settings[key] = _Setting(
                (*min(kinds), nvlink) if len(kinds) == 1 else None,
                Medium("+".join(sorted({hardware for _, hardware in kinds})), bool(nvlink)),
            )
        return setting

    def _crossed(self, trial: Trial) -> int:
        key = (*map(self._rack_of.__getitem__, trial.nodes),)
        if (crossed := self._crossings.get(key)) is None:
            racks = {self._nodes[name].domains for name in trial.nodes}
            crossed = self._crossings[key] = levels_crossed(racks)
        return crossed

    def _judge_all(self, trials: Sequence[Observation]) -> FleetFacts:
        facts, levels = FleetFacts(), list[tuple[Sequence[Observation], _Level]]()
        kinds = _split(trials, lambda trial: trial.rail is None)
        for alike in sorted(kinds, key=lambda same: same[0].rail is not None):
            if alike[0].rail is not None and (level := _level_of_the_sound(alike, levels)):
                levels.append((alike, level))
                continue
            by_size = sorted(
                _split(alike, lambda one: len(one.nodes)), key=lambda s: len(s[0].nodes)
            )
            # One node alone never touches the network, so it is no guide to the rest.
            if len(by_size[0][0].nodes) == 1:
                levels += self._small_levels(by_size.pop(0), facts)
            if by_size:
                small = self._small_levels(by_size[0], facts)
                lowest = min((level for _, level in small), key=lambda level: level.centre)
                large = [trial for same in by_size[1:] for trial in same]
                levels += small + _group_levels(large, lowest, self._options)
        caps: dict[Observation, float] = {}
        for tier in facts.tiers:
            caps |= {trial: max(cap, caps.get(trial, 0)) for trial, cap in tier.caps.items()}
        for cohort, level in levels:
            known = level if level.noise else replace(level, noise=facts.noise)
            for trial in cohort:
                self._judge(trial, known, caps.get(trial, 0), is_noisy=facts.is_noisy)
        return facts

    def _small_levels(
        self, small: Sequence[Observation], facts: FleetFacts
    ) -> list[tuple[Sequence[Observation], _Level]]:
        if all((one.nodes, one.rail) == (small[0].nodes, small[0].rail) for one in small):
            # A lone pair has no peers, and its own best trial is none.
            return [(small, replace(_healthy_level(small), noise=0, least_loss=inf))]
        cohorts = [(each, _healthy_level(each)) for each in _split(small, lambda one: one.crossed)]
        best = cohorts[0][1] if len(cohorts) == 1 else _healthy_level(small)
        for cohort, own in cohorts:
            # Near trials may be too few to be the best tenth, and still know what a node can do.
            is_known = len(cohort) >= _FEWEST_PEERS and not cohort[0].crossed
            best = own if is_known and own.centre > best.centre + _LEAST_LOSS else best
        levels: list[tuple[Sequence[Observation], _Level]] = []
        for cohort, own in cohorts:
            is_near_best = own.centre > best.centre - _DISTANCE_COST
            level = own if is_near_best and len(cohort) >= _FEWEST_FOR_NOISE else best
            levels.append((cohort, level))
            if cohort[0].crossed and (tier := self._loaded_tier(cohort, small, level)):
                facts.tiers.append(tier)
        noise = sum(len(cohort) * level.noise for cohort, level in levels) / len(small)
        facts.noise = max(facts.noise, noise)
        return [(cohort, replace(level, noise=noise)) for cohort, level in levels]

    def _loaded_tier(
        self, cohort: Sequence[Observation], small: Sequence[Observation], near: _Level
    ) -> LoadedTier | None:
        slow = near.centre - _LEAST_LOSS
        limit = exp(slow)
        if sum((one.speed or 0) < limit for one in cohort) < _SLOW_SHARE * len(cohort):
            return None
        tier = LoadedTier(cohort[0].crossed, small, self._traffic, near=near.centre)
        is_slow = tier.loaded and _healthy_level(tier.loaded).centre < slow
        return tier if is_slow else None

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic(self.trials, self._nodes)

    def _judge(self, trial: Observation, level: _Level, cap: float, *, is_noisy: bool) -> None:
        """`cap` is the loss that an oversubscribed tier gives it by design."""
        result, speed = trial.result, trial.speed or 0
        tolerance = cap + max(level.least_loss, _SIGMAS * level.noise)
        trial.loss, trial.is_capped = level.centre - log(speed), cap > 0
        trial.expected, trial.judge = exp(level.centre - cap), Judge.PEERS
        least = exp(level.centre - tolerance)
        floor = result.floor_gbps
        if floor is None and trial.rail is None:
            floor = self._options.floor_gbps
        floor = (floor or 0) / exp(cap)
        trial.stands_out = not is_noisy
        # The report names the stricter of the two judges.
        if floor > trial.expected or least <= speed < floor:
            trial.expected, trial.judge = floor, result.floor_judge
            trial.stands_out = trial.judge is not Judge.FLOOR or (
                trial.loss > _LEAST_CONTRAST and not is_noisy
            )
        if floor > least:
            least, tolerance = floor, level.centre - log(floor)
        trial.least = least or None
        trial.tolerance, trial.noise = tolerance + level.slack / 2, level.noise + level.slack / 4
        trial.settle(good=speed >= least)
        if result.thresholds_met is not None:
            _apply_thresholds(trial)
        elif trial.good and trial.rail is None:
            best = level.best or level
            if (loss := best.centre - log(speed)) > low_beyond(
                best.noise
            ) and self._could_hide_a_rail(trial, level):
                trial.sign, trial.loss, trial.noise = Sign.LOW, loss, best.noise

    def _could_hide_a_rail(self, trial: Observation, level: _Level) -> bool:
        has_rails = all(self._nodes[name].rails > 1 for name in trial.nodes)
        return (
            has_rails and level.least_loss == _LEAST_LOSS and not (level.slack or trial.is_capped)
        )


def _numbered(nodes: Mapping[str, Node], key: Callable[[Node], Hashable]) -> dict[str, int]:
    numbers: dict[Hashable, int] = {}
    return {name: numbers.setdefault(key(node), len(numbers)) for name, node in nodes.items()}


def _apply_thresholds(trial: Observation) -> None:
    if (met := trial.result.thresholds_met) is not None:
        trial.expected, trial.least, trial.judge = None, None, Judge.THRESHOLDS
        trial.tolerance, trial.stands_out, trial.is_capped = None, True, False
        trial.settle(good=met)


def _split(
    trials: Iterable[Observation], key: Callable[[Observation], Hashable]
) -> list[list[Observation]]:
    parts = defaultdict(list)
    for trial in trials:
        parts[key(trial)].append(trial)
    return list(parts.values())


def _group_levels(
    large: Sequence[Observation], pairs: _Level, options: Options
) -> list[tuple[Sequence[Observation], _Level]]:
    cohorts = _split(large, lambda one: (one.crossed, round(log2(len(one.nodes)))))
    peers = {id(cohort): _healthy_level(cohort) for cohort in cohorts if _are_peers(cohort)}
    # A lone large group has no peers, and only the pairs say how slow it may be. But groups that
    # agree, each inside its own domain, show what size costs better than any rule.
    cost = log(options.pair_advantage)
    agreed = (peers[id(one)].centre for one in cohorts if id(one) in peers and not one[0].crossed)
    centre = min([pairs.centre - cost, *(c for c in agreed if c > pairs.centre - 2 * cost)])
    bound = _Level(centre, pairs.noise, slack=max(cost, _LEAST_CONTRAST))

    def stricter(level: _Level | None) -> _Level | None:
        return level if level and level.centre - level.least_loss > centre - _LEAST_LOSS else None

    levels: list[tuple[Sequence[Observation], _Level]] = []
    for cohort in cohorts:
        own = peers.get(id(cohort))
        by_peers = own and _Level(own.centre, max(own.noise, pairs.noise), _LEAST_GROUP_LOSS)
        for repeats in _split(cohort, lambda one: one.nodes):
            best = log(max(trial.speed or 0 for trial in repeats))
            by_repeats = (
                _Level(best, 1.5 * pairs.noise, _LEAST_REPEAT_LOSS) if repeats[1:] else None
            )
            levels.append((repeats, stricter(by_peers) or stricter(by_repeats) or bound))
    return levels


def _level_of_the_sound(
    on_rails: Sequence[Observation], all_rails: Sequence[tuple[Sequence[Observation], _Level]]
) -> _Level | None:
    """Where single rails were run mostly on suspects, who must not set their own standard."""
    first = min(trial.round for trial in on_rails)
    if all(trial.round > first for cohort, _ in all_rails for trial in cohort[:1]):
        return None  # They were swept, before there were any suspects.
    sound = {
        name
        for cohort, level in all_rails
        for trial in cohort
        if log(trial.speed or 0) > level.centre - _LEAST_LOSS
        for name in trial.nodes
    }
    peers = [trial for trial in on_rails if sound.issuperset(trial.nodes)]
    if not peers or 2 * len(peers) > len(on_rails):
        return None
    own, overall = _healthy_level(peers), _healthy_level(on_rails)
    return replace(own, noise=0) if own.centre > overall.centre + _LEAST_CONTRAST else None


def _are_peers(groups: Sequence[Observation]) -> bool:
    """Whether there are enough of them, and no one node could have slowed them all."""
    shared = set(groups[0].nodes).intersection(*(trial.nodes for trial in groups))
    return not shared and len({trial.nodes for trial in groups}) >= _FEWEST_PEERS


def _healthy_level(trials: Sequence[Observation]) -> _Level:
    """The centre and spread of the cluster that holds the best tenth of the trials."""
    values = sorted([log(trial.speed or 0) for trial in trials])
    # Among a handful of nodes, the one best result may be the only healthy one.
    sources = {name for one in trials for name in (one.nodes[0], one.nodes[-1])}
    witnesses = min(len(values), len(sources) * len({one.rail for one in trials}))
    outliers = max(1, witnesses // 10) if witnesses >= _FEWEST_FOR_NOISE else 0
    centre, noise, width = values[-1 - outliers], 0.0, _CLUSTER_WIDTH
    for _ in range(6):
        cluster = values[bisect_left(values, centre - width) : bisect_right(values, centre + width)]
        was, centre = centre, median(cluster)
        if len(cluster) >= _FEWEST_FOR_NOISE:
            noise = _MAD_TO_SIGMA * median([abs(value - centre) for value in cluster])
        width = max(_CLUSTER_WIDTH, 3 * noise)
        if width == _CLUSTER_WIDTH and abs(centre - was) <= noise:
            break
    return _Level(centre, noise, best=_upper_part(cluster) if trials[0].rail is None else None)


def _upper_part(values: Sequence[float]) -> _Level | None:
    """Of values in order, if the best cut leaves two parts that are clearly apart."""
    if (count := len(values)) < 2 * _FEWEST_FOR_NOISE:
        return None
    sums, mean = list(accumulate(values)), fmean(values)
    cut = max(range(1, count), key=lambda n: (sums[n - 1] - n * mean) ** 2 / (n * (count - n)))
    lower, upper = values[:cut], values[cut:]
    spread = sqrt((cut * _variance(lower) + len(upper) * _variance(upper)) / count)
    is_apart = fmean(upper) - fmean(lower) > _APART_SIGMAS * spread
    return _Level(fmean(upper), spread) if is_apart and len(upper) >= _UPPER_SHARE * count else None


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return fmean([(value - mean) ** 2 for value in values])
