"""Tells a tier that was built with less capacity from one that is broken.

Both are slow everywhere under load. Only the first carries a lone flow at full speed.
"""

from collections import Counter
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
"""Of the usual load. Flows that had more room may be faster, whatever the design."""
_FEWEST_LOADED = 4
"""Fewer slow flows are likelier one node's doing than a whole tier's."""
_MOST_LIGHT_LOSS = 0.25
"""What distance and noise together may cost a lone flow."""
_BEST_OF, _AS_FAST = 6, 0.9
"""Of three domains with one faulty, a third of the flows avoid it. Those within a tenth of the best
sixth are taken as sound."""
_CONTROLS = 2
"""One slow one may be chance."""


def light_load(nodes: int) -> float:
    """How many flows a domain's uplink carries at full speed, however it was built."""
    return max(1, _LIGHT_SHARE * nodes)


class LoadedTier:
    def __init__(
        self,
        crossing: Sequence[Observation],
        everything: Iterable[Observation],
        nodes: Mapping[str, Node],
        *,
        near: float,
    ) -> None:
        """`crossing` are the small trials across it. `near` is the level inside a rack."""
        self.level, self.by_rail = crossing[0].crossed, crossing[0].rail is not None
        self._near = near
        sizes = Counter(domain for node in nodes.values() for domain in enclosing(node.domains))
        routes = {
            trial: uplinks_between(nodes[name].domains for name in trial.nodes)
            for trial in everything
            if trial.crossed and trial.speed
        }
        self._ways = {trial: _outermost(routes[trial]) for trial in crossing}
        """The uplinks of this tier that each trial crosses."""
        flows = Counter((t.round, t.rail, up) for t, route in routes.items() for up in route)
        self._shared: list[Observation] = []
        self.light: list[Observation] = []
        self._rack_loads: dict[Observation, int] = {}
        for trial in crossing:
            loads = {
                uplink: sum(flows[trial.round, rail, uplink] for rail in {trial.rail, None})
                for uplink in routes[trial]
            }
            is_light = all(load <= light_load(sizes[up]) for up, load in loads.items())
            if min(sizes[nodes[name].domains] for name in trial.nodes) == 1 and not is_light:
                continue  # A lone node's own fault would look just like it.
            (self.light if is_light else self._shared).append(trial)
            self._rack_loads[trial] = max(loads.get(nodes[name].domains, 1) for name in trial.nodes)
        self._usual = median([self._rack_loads[trial] for trial in self._shared] or [0])
        full = [one for one in self._shared if self._rack_loads[one] >= _FULL * self._usual]
        self.loaded = full if len(full) >= _FEWEST_LOADED else []

    @property
    def wants_controls(self) -> bool:
        """Until it has had them, it has the benefit of the doubt, and no node passes."""
        has_too_few = len({one.nodes for one in self.light}) < _CONTROLS
        return not self._recovers and (has_too_few or any(map(self.is_new_way, self.loaded)))

    def is_new_way(self, trial: Observation) -> bool:
        """Whether it avoids an uplink that all the controls so far have crossed."""
        way = self._ways[trial]
        return not (self._in_every_control <= way or way in self._fast_ways)

    @cached_property
    def _in_every_control(self) -> set[Domain]:
        return set.intersection(*[set(self._ways[one]) for one in self.light] or [set()])

    @property
    def is_by_design(self) -> bool:
        return self._recovers or self.wants_controls

    @property
    def measured(self) -> Oversubscription | None:
        ratio = round(exp(self._loss(self._sound)), 2)
        return Oversubscription(level=self.level, ratio=ratio) if self._recovers else None

    @property
    def caps(self) -> dict[Observation, float]:
        """The loss that the design gives each loaded trial. A fuller rack's share is smaller."""
        if not self.is_by_design:
            return {}
        loss, loads = self._loss(self._sound), self._rack_loads
        usual = median(loads[one] for one in self._sound)
        return {one: loss + max(0, log(loads[one] / usual)) for one in self._shared}

    @cached_property
    def _sound(self) -> list[Observation]:
        """The loaded flows that show the design. Most may cross a part that is faulty besides."""
        speeds = sorted(trial.speed or 0 for trial in self.loaded)
        best = speeds[-1 - len(speeds) // _BEST_OF]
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
        light = [one for one in self.light if self._ways[one] not in self._fast_ways]
        # The slow ones may have met a faulty uplink, and then a way that avoids it tells.
        if self._mostly_fast(light, fewest=_CONTROLS):
            return True
        eased = (one for one in self._shared if self._rack_loads[one] < _FULL * self._usual)
        fast = sum(map(self._is_fast, light))
        # Flows that had only some more room count where they were fast, and never against.
        also = sum(map(self._is_fast, eased))
        return fast + also > 0 and 4 * fast + also >= len(light)

    def _mostly_fast(self, flows: Iterable[Observation], *, fewest: int) -> set[frozenset[Domain]]:
        tally = Counter((self._ways[one], self._is_fast(one)) for one in flows)
        return {way for way, _ in tally if tally[way, True] >= max(tally[way, False] + 1, fewest)}

    def _is_fast(self, trial: Observation) -> bool:
        return self._loss([trial]) < self._most_light_loss

    def _loss(self, trials: Iterable[Observation]) -> float:
        return self._near - log(median(trial.speed or 0 for trial in trials))


def _outermost(route: set[Domain]) -> frozenset[Domain]:
    depth = min(map(len, route))
    return frozenset(uplink for uplink in route if len(uplink) == depth)
