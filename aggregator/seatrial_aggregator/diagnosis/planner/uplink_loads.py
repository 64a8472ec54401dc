"""How much traffic each uplink has carried at once. A thin one shows only under load."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.ordering import shuffled
from seatrial_aggregator.diagnosis.planner.pairing import by
from seatrial_aggregator.diagnosis.planner.round_builder import LIGHT_LOAD, RoundBuilder
from seatrial_aggregator.diagnosis.planner.standing import Standing
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.topology.domains import Domain, common_domain, enclosing, uplinks_between
from seatrial_catalog.results.verdict import UnloadedUplinks

_FULL_LOAD = 0.7
"""Of what a sweep sends. Under less, an uplink with half of its capacity may still run well."""
_MOST_ATTEMPTS = 5
"""Rounds at full load. An agent's restart costs one or two."""

_Loads = dict[tuple[Domain, int | None], Counter[int]]
"""By uplink and rail, how many trials crossed it in each round."""


class _Untested(NamedTuple):
    """An uplink that this run may load, and that has not yet been measured under load."""

    domain: Domain
    rail: int | None
    inside: Sequence[str]
    reachable: Sequence[str]
    """The nodes, inside it or not, that have no tenant's uplink or known fault between them."""
    wanted: float
    """Trials at once."""


class UplinkLoads:
    def __init__(self, standing: Standing) -> None:
        self._standing, self._pool, self._graph = standing, standing.pool, standing.graph

    def add_trials(self, builder: RoundBuilder) -> None:
        """Load again those whose trials were lost or broke."""
        for uplink in self._untested:
            if self._attempts(uplink) < _MOST_ATTEMPTS:
                partners = iter(self._partners(uplink, builder))
                for name in builder.free(uplink.inside, uplink.rail):
                    builder.add([name, *islice(partners, self._pool.unit - 1)], uplink.rail)

    def doubts(self) -> dict[str, str]:
        """Why, for each node behind an uplink that is still not measured."""
        return {
            name: f"Too few trials gave a result to test the uplink of {uplink.domain[-1]} under "
            "load. Run it again."
            for uplink in self._untested
            for name in uplink.inside
        }

    def spared(self) -> UnloadedUplinks | None:
        """The uplinks that a limit on the run kept from carrying half of their domain at once."""
        pool, options, members = self._pool, self._pool.options, self._graph.members
        if pool.nvlink or not (
            options.spares(()) or options.shared_domains or options.max_concurrent
        ):
            return None
        peaks = Counter[Domain]()
        for (domain, _), rounds in self._loads(self._graph.trials).items():
            peaks[domain] = max(peaks[domain], *rounds.values())
        light = []
        for domain in sorted(filter(None, members)):
            most = self._swept_load(len(members[domain]), len(pool.nodes))
            if 2 * peaks[domain] < most + bool(most):
                light.append(domain)
        is_unlabelled = members.keys() == {()} and len(pool.nodes) > 2 * LIGHT_LOAD
        if not options.saturate_uplinks and (light or is_unlabelled):
            return UnloadedUplinks(cause="saturate-uplinks", domains=tuple(light))
        if options.shared_domains and (light or is_unlabelled):
            return UnloadedUplinks(cause="tenants", domains=tuple(light))
        return UnloadedUplinks(cause="max-concurrent", domains=tuple(light)) if light else None

    def _swept_load(self, inside: int, among: int) -> float:
        """The fewest trials that cross a domain's uplink when all of these nodes run at once."""
        return min(inside, among - inside) / (self._pool.unit - 1 or 1)

    @cached_property
    def _untested(self) -> list[_Untested]:
        pool = self._pool
        if pool.nvlink or pool.unit < 2:
            return []
        completed = (one for one in self._graph.trials if one.result.outcome is Outcome.COMPLETED)
        measured = self._loads(completed)
        return [
            uplink
            for reachable in by(self._standing.trusted, self._side_of)
            for rail in (range(self._graph.most_rails) if pool.sweeps_by_rail else [None])
            for uplink in self._uplinks_among(self._able(reachable, rail), rail)
            if max(_by_round(measured, uplink), default=0) < uplink.wanted
        ]

    def _side_of(self, name: str) -> Hashable:
        spared = filter(self._pool.options.spares, enclosing(self._graph.racks[name]))
        return self._standing.cells.get(name), next(spared, ())

    def _able(self, names: Iterable[str], rail: int | None) -> list[str]:
        leaves, rails_of = self._standing.bad_leaves, self._graph.rails_of
        if rail is None:
            return [name for name in names if name not in leaves]
        return [n for n in names if rail in rails_of(n) and rail not in leaves.get(n, ())]

    def _uplinks_among(self, names: Sequence[str], rail: int | None) -> Iterator[_Untested]:
        members: dict[Domain, list[str]] = defaultdict(list)
        for rack in by(names, self._graph.racks.__getitem__):
            for domain in enclosing(self._graph.racks[rack[0]]):
                members[domain] += rack
        limit = self._pool.options.max_concurrent or len(names)
        for domain in sorted(members.keys() & self._graph.domains):
            most = self._swept_load(len(members[domain]), len(names))
            # Under a lower limit it cannot be loaded, and `spared` says so.
            if 2 * limit > most:
                # A sweep leaves one node out where their number is odd.
                wanted = min(_FULL_LOAD * most, int(most) - 1, limit)
                yield _Untested(domain, rail, members[domain], names, wanted)

    def _partners(self, uplink: _Untested, builder: RoundBuilder) -> list[str]:
        """The nearest first, from as many other domains as there are."""
        racks, inside = self._graph.racks, set(uplink.inside)
        outside = builder.free((n for n in uplink.reachable if n not in inside), uplink.rail)
        mixed = shuffled(outside, (uplink.domain, self._graph.trials[-1].round))
        return sorted(mixed, key=lambda name: -len(common_domain([uplink.domain, racks[name]])))

    def _attempts(self, uplink: _Untested) -> int:
        return sum(load >= uplink.wanted for load in _by_round(self._sent, uplink))

    @cached_property
    def _sent(self) -> _Loads:
        return self._loads({trial for own in self._pool.history.values() for trial in own})

    def _loads(self, trials: Iterable[Observation]) -> _Loads:
        racks = self._graph.racks
        # Few ways are distinct, and there may be a million trials.
        ways = Counter(
            (frozenset(map(racks.__getitem__, trial.nodes)), trial.rail, trial.round)
            for trial in trials
            if trial.crossed
        )
        routes = {ends: uplinks_between(ends) for ends in {way[0] for way in ways}}
        loads: _Loads = defaultdict(Counter)
        for (ends, rail, number), count in ways.items():
            for domain in routes[ends]:
                loads[domain, rail][number] += count
        return loads


def _by_round(loads: _Loads, uplink: _Untested) -> Iterator[int]:
    """A trial on all rails loads each of them."""
    for rail in {uplink.rail, None}:
        yield from loads[uplink.domain, rail].values()
