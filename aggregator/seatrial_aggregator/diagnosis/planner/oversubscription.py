"""Tells a tier that was built with less capacity from one that is broken.

Both are slow under load. Only the first carries a lone flow at full speed, and has no uplink that
carries more than the others. Loads differ from rack to rack and from round to round, so each flow
is read against its *overload*: the flows on its fullest uplink, divided by what that can carry.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import exp, log
from statistics import median

from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.model.planning import Node
from seatrial_aggregator.topology.domains import Domain, enclosing, uplinks_between
from seatrial_catalog.results.verdict import Oversubscription

_LIGHT_SHARE = 1 / 8
"""Of a domain's nodes. No fabric is oversubscribed by more than 8:1."""
_FULL = 0.75
"""Of the usual overload. Flows that had more room may be faster, whatever the design."""
_LEAST_OVERLOAD = 1.05
"""Less would slow no flow by enough to make it bad."""
_FEWEST_LOADED = 4
"""Fewer slow flows are likelier one node's doing than a whole tier's."""
_MOST_LIGHT_LOSS = 0.25
"""What distance and noise together may cost a lone flow."""
_BEST_OF, _AS_FAST = 6, 0.9
"""Of three domains with one faulty, a third of the flows avoid it. Those within a tenth of the best
sixth are taken as sound."""
_SHOWS_CAPACITY = 10
"""An uplink can carry its load at the speed of one flow in this many. Others may be held up
elsewhere, and a single fast one may have had an uneven share."""
_CONTROLS = 2
"""One slow one may be chance."""


def light_load(nodes: int) -> float:
    """How many flows a domain's uplink carries at full speed, however it was built."""
    return max(1, _LIGHT_SHARE * nodes)


class Traffic:
    """Which uplinks each trial crossed, and how many flows each of them had then."""

    def __init__(self, trials: Iterable[Observation], nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self.sizes = Counter(one for node in nodes.values() for one in enclosing(node.domains))
        self.routes = {
            trial: uplinks_between(nodes[name].domains for name in trial.nodes)
            for trial in trials
            if trial.crossed and trial.speed
        }
        self._flows = Counter(
            (trial.round, trial.rail, up) for trial, route in self.routes.items() for up in route
        )

    def loads(self, trial: Observation) -> dict[Domain, int]:
        return {
            uplink: sum(self._flows[trial.round, rail, uplink] for rail in {trial.rail, None})
            for uplink in self.routes[trial]
        }

    def is_light(self, trial: Observation) -> bool:
        return all(load <= light_load(self.sizes[up]) for up, load in self.loads(trial).items())

    def has_lone_node(self, trial: Observation) -> bool:
        return any(self.sizes[self._nodes[name].domains] == 1 for name in trial.nodes)

    def capacities(self, trials: Iterable[Observation], speed: float) -> dict[Domain, float]:
        """The least that each uplink was built to carry, in flows of that speed.

        Uplinks are built all alike, or in proportion to their domains. Either way, one can carry
        what a smaller domain's did, and its share of what a larger domain's did.
        """
        speeds: dict[tuple[int, int, int, int], list[float]] = defaultdict(list)
        for trial in trials:
            for up, load in self.loads(trial).items():
                speeds[len(up), self.sizes[up], load, trial.round].append(trial.speed or 0)
        carried: dict[int, dict[int, float]] = defaultdict(dict)
        for (depth, size, load, _), each in speeds.items():
            flows = load * min(_best_of(each, _SHOWS_CAPACITY) / speed, 1)
            carried[depth][size] = max(carried[depth].get(size, 0), flows)
        return {
            up: max(flows * min(1, size / other) for other, flows in carried[len(up)].items())
            for up, size in self.sizes.items()
            if len(up) in carried
        }


class LoadedTier:
    def __init__(
        self, level: int, small: Sequence[Observation], traffic: Traffic, *, near: float
    ) -> None:
        """`small` are similar trials at any distance. `near` is their level with no overload."""
        self.level, self.by_rail = level, small[0].rail is not None
        self._traffic, self._near = traffic, near
        crossing = [trial for trial in small if trial.crossed == level]
        self._ways = {trial: _outermost(traffic.routes[trial]) for trial in crossing}
        """The uplinks of this tier that each trial crosses."""
        self._top = min(len(uplink) for way in self._ways.values() for uplink in way)
        self._capacities = traffic.capacities([one for one in small if one.crossed], exp(near))

        self.light = list(filter(traffic.is_light, crossing))
        light = set(self.light)
        shared = [trial for trial in crossing if trial not in light]
        farther = [trial for trial in small if trial.crossed > level]
        self._overloads = {
            trial: max(self._overload_by_uplink(trial).values(), default=0)
            for trial in shared + farther
        }
        self._capped = shared + [one for one in farther if self._overloads[one] >= _LEAST_OVERLOAD]
        # A lone node's own fault would look just like an overload.
        self._telling = [trial for trial in shared if not traffic.has_lone_node(trial)]

    @cached_property
    def loaded(self) -> list[Observation]:
        """The flows that were slowed by a full load, if there are enough to speak for the tier."""
        full = (trial for trial in self._telling if self._overloads[trial] >= self._full_load)
        slowed = list(filter(self._is_slow_by_load, full))
        return slowed if len(slowed) >= _FEWEST_LOADED else []

    @cached_property
    def saturated(self) -> set[Domain]:
        return set[Domain]().union(*self._fullest)

    @cached_property
    def _full_load(self) -> float:
        slowed = filter(self._is_slow_by_load, self._telling)
        return _FULL * median([self._overloads[trial] for trial in slowed] or [0])

    @cached_property
    def _alone(self) -> set[Domain]:
        """Those that were fullest for every loaded flow, and carried less than others."""
        capacities = self._capacities
        return {
            uplink
            for uplink in set.intersection(*self._fullest or [set()])
            if capacities[uplink]
            < _FULL * max(flows for up, flows in capacities.items() if len(up) == len(uplink))
        }

    @cached_property
    def _controls(self) -> list[Observation]:
        return self._across_saturated(self.light)

    def _across_saturated(self, flows: Iterable[Observation]) -> list[Observation]:
        """Only a flow across an uplink that was full can show that load was the cause."""
        return [one for one in flows if self._traffic.routes[one] & self.saturated]

    def _overload_by_uplink(self, trial: Observation) -> dict[Domain, float]:
        loads = self._traffic.loads(trial).items()
        return {up: flows / self._capacities[up] for up, flows in loads if len(up) >= self._top}

    @cached_property
    def _fullest(self) -> list[set[Domain]]:
        """For each loaded flow, the uplinks that held it back."""
        return [
            {up for up, each in self._overload_by_uplink(trial).items() if each >= least}
            for trial in self.loaded
            for least in [_AS_FAST * self._overloads[trial]]
        ]

    def _is_slow_by_load(self, trial: Observation) -> bool:
        """Whether it met an overload, and was no slower than that explains."""
        overload = self._overloads[trial]
        return overload >= _LEAST_OVERLOAD and overload / exp(self._loss([trial])) >= _AS_FAST

    @property
    def wants_controls(self) -> bool:
        """Until it has had them, it has the benefit of the doubt, and no node passes."""
        has_too_few = len({one.nodes for one in self._controls}) < _CONTROLS
        return not self._recovers and (has_too_few or any(map(self.is_new_way, self.loaded)))

    def is_new_way(self, trial: Observation) -> bool:
        """Whether it avoids an uplink that all the controls so far have crossed."""
        way = self._ways[trial]
        return not (self._in_every_control <= way or way in self._fast_ways)

    @cached_property
    def _in_every_control(self) -> set[Domain]:
        return set.intersection(*[set(self._ways[one]) for one in self._controls] or [set()])

    @property
    def is_by_design(self) -> bool:
        return self._recovers or self.wants_controls

    @property
    def measured(self) -> Oversubscription | None:
        ratio = round(exp(self._loss(self._sound)), 2)
        is_shown = self._recovers and not self._alone
        return Oversubscription(level=self.level, ratio=ratio) if is_shown else None

    @property
    def in_doubt(self) -> set[Domain]:
        """The only uplink that was full, if larger domains' carried more and were never full.

        It is either thin, or built in proportion to its domain. Nothing measured tells which.
        """
        return self._alone if self._recovers else set()

    @property
    def caps(self) -> dict[Observation, float]:
        """The loss that the design gives each loaded trial. A fuller rack's share is smaller."""
        if not self.is_by_design:
            return {}
        loss, loads = self._loss(self._sound), self._overloads
        usual = median(loads[one] for one in self._sound)
        return {one: loss + max(0, log(loads[one] / usual)) for one in self._capped}

    @cached_property
    def _sound(self) -> list[Observation]:
        """The loaded flows that show the design. Most may cross a part that is faulty besides."""
        best = _best_of([trial.speed or 0 for trial in self.loaded], _BEST_OF)
        return [trial for trial in self.loaded if (trial.speed or 0) >= _AS_FAST * best]

    @cached_property
    def _most_light_loss(self) -> float:
        return min(self._loss(self._sound) / 2, _MOST_LIGHT_LOSS)

    @cached_property
    def _fast_ways(self) -> set[frozenset[Domain]]:
        """Load does not slow these, so a lone flow on one shows nothing."""
        return self._mostly_fast(self.loaded, fewest=1)

    @cached_property
    def _recovers(self) -> bool:
        light = [one for one in self._controls if self._ways[one] not in self._fast_ways]
        # The slow ones may have met a faulty uplink, and then a way that avoids it tells.
        if self._mostly_fast(light, fewest=_CONTROLS):
            return True
        fast = sum(map(self._is_fast, light))
        # Flows that had only some more room count where they were fast, and never against.
        eased = (one for one in self._telling if self._overloads[one] < self._full_load)
        also = sum(map(self._is_fast, self._across_saturated(eased)))
        return fast + also > 0 and 4 * fast + also >= len(light)

    def _mostly_fast(self, flows: Iterable[Observation], *, fewest: int) -> set[frozenset[Domain]]:
        tally = Counter((self._ways[one], self._is_fast(one)) for one in flows)
        return {way for way, _ in tally if tally[way, True] >= max(tally[way, False] + 1, fewest)}

    def _is_fast(self, trial: Observation) -> bool:
        return self._loss([trial]) < self._most_light_loss

    def _loss(self, trials: Iterable[Observation]) -> float:
        return self._near - log(median(trial.speed or 0 for trial in trials))


def uplinks_in_doubt(tiers: Sequence[LoadedTier]) -> list[Domain]:
    """Traffic across another tier may have filled others like them, and so shown the design."""
    shown = {len(uplink) for tier in tiers if tier.measured for uplink in tier.saturated}
    return sorted(uplink for tier in tiers for uplink in tier.in_doubt if len(uplink) not in shown)


def _outermost(route: set[Domain]) -> frozenset[Domain]:
    depth = min(map(len, route))
    return frozenset(uplink for uplink in route if len(uplink) == depth)


def _best_of(speeds: Sequence[float], one_in: int) -> float:
    return sorted(speeds)[-1 - len(speeds) // one_in]
