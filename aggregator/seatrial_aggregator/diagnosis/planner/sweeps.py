"""What every run does, whatever it finds: each tier under load, and each node with a neighbour.

With all rails at once, every NIC gets a new partner in each sweep, from the outermost tier to the
rack itself. Pairs on all rails follow, since rails alone leave out NVLink and what a node's NICs
share. With one trial a node, the sweeps are of such pairs, and rack-sized groups follow.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from seatrial_aggregator.diagnosis.engine.graph import Kind
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.ordering import even_parts
from seatrial_aggregator.diagnosis.planner.pairing import Pairing, by
from seatrial_aggregator.diagnosis.planner.retests import MOST_BAD_ROUNDS
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder
from seatrial_aggregator.diagnosis.planner.standing import Standing

_NEAR = -1
"""In place of a tier's depth: inside the racks."""
_RAIL_SWEEPS = 3
"""As many bad trials as it takes to blame a NIC."""
_NEARLY_A_SWEEP = 0.3
"""Nodes that sat a sweep out do not make the rest repeat it."""
_TINY_POOL = 4
"""With two faulty nodes, it has one healthy pair among three ways to pair off."""
_FEW_SUSPECTS = 0.14
"""Of the nodes. More point at the fabric, which shows only under the full load."""
_PEER_GROUP, _SMALLEST_PEER_GROUP = 16, 8
"""A usual rack, and the least in which faults of large groups begin to show."""
_FEWEST_PEER_GROUPS = 3
"""Of two that differ, neither is the odd one."""


class Sweeps:
    def __init__(self, standing: Standing) -> None:
        self._standing, self._pool, self._graph = standing, standing.pool, standing.graph
        self._by_rail = self._pool.sweeps_by_rail
        self._turn = max(
            (own[-1].round + 1 for own in self._pool.history.values() if own), default=0
        )

    @cached_property
    def _tiers(self) -> list[int]:
        """The depth of each level at which domains meet, from the outermost."""
        children = self._graph.children
        return sorted({len(domain) for domain in children if len(children[domain]) > 1})

    @cached_property
    def _plan(self) -> list[int]:
        """Without labels there is one tier all the same, which names only hint at."""
        tiers = self._tiers or [len(self._graph.top)]
        if self._by_rail:
            # With one tier, a third sweep has nothing to confirm unless something was bad.
            is_short = len(tiers) + 1 < _RAIL_SWEEPS and any(one.bad for one in self._graph.odd)
            plan = [*tiers, _NEAR, *tiers * is_short]
        elif len(tiers) > 1 and self._peer_groups(self._pool.nodes, fewest=_FEWEST_PEER_GROUPS):
            plan = tiers[::-1]  # The rack-sized groups stand in for a sweep inside the racks.
        else:
            plan = [_NEAR, *tiers[::-1]]
        # In a tiny pool the only healthy pair may be the last one left to try.
        is_tiny = len(self._pool.nodes) == _TINY_POOL and not self._by_rail
        return plan * self._pool.options.repeat_count + [_NEAR] * is_tiny

    @cached_property
    def _counts(self) -> dict[str, float]:
        """How many sweeps each node that is still of interest has had."""
        pool, counts = self._pool, dict[str, float]()
        for name in pool.present:
            if not self._by_rail and name not in self._standing.failed:
                counts[name] = len(pool.small_of[name])
            elif self._by_rail and name not in self._standing.failed:
                on_rails = sum(trial.rail is not None for trial in pool.small_of[name])
                counts[name] = on_rails / len(self._graph.rails_of(name))
        return counts

    @cached_property
    def done(self) -> int:
        counts, unit = sorted(self._counts.values()), self._pool.unit
        if len(counts) < unit:
            return len(self._plan)
        if self._pool.options.max_concurrent:
            return int(counts[unit - 1])
        return int(sum(counts) / (len(counts) - len(counts) % unit) + _NEARLY_A_SWEEP)

    @property
    def are_due(self) -> bool:
        return self.done < len(self._plan)

    def add_next(self, builder: RoundBuilder) -> None:
        depth = self._plan[self.done % len(self._plan)]
        if depth == _NEAR:
            self.add_controls(builder)
        if not self._by_rail:
            self._sweep_nodes(builder, depth)
            return
        # A bad leaf is swept too, since its trials in the rack tell it from the switches above.
        sound = {name: self._rails_to_sweep(name) for name in self._pool.present}
        for rail in range(self._graph.most_rails):
            names = builder.free((name for name, rails in sound.items() if rail in rails), rail)
            self._sweep(builder, self._without_the_odd_one(names, rail), depth, rail)

    def add_laggards(self, builder: RoundBuilder) -> None:
        """Those that sat out a sweep of nodes. A NIC that did has had enough trials without it."""
        wanted = len(self._plan)
        behind = builder.free(n for n, count in self._counts.items() if count < wanted)
        for name in () if self._by_rail else behind:
            builder.add_with_partners([name], far=self._plan[-1] != _NEAR)

    def add_controls(self, builder: RoundBuilder) -> None:
        """Lone flows across each tier that was slow everywhere, to see whether load is why."""
        pool = self._pool
        for tier in (one for one in pool.facts.tiers if one.wants_controls):
            tried = {name for trial in tier.light for name in trial.nodes}
            good = (one for one in reversed(tier.loaded) if one.good and self._may_run_again(one))
            for trial in sorted(
                good, key=lambda one: (not tier.is_new_way(one), not tried.isdisjoint(one.nodes))
            ):
                if all(name in pool.nodes for name in trial.nodes):
                    rails = pool.common_rails(trial.nodes) if tier.by_rail else [None]
                    builder.add_lone_flow(trial.nodes, rails)

    def wants_peer_groups(self) -> bool:
        """They are not worth a round of their own once the fabric is known to be faulty."""
        return not self._standing.fabric and bool(self._due_peer_groups(self._standing.trusted))

    def add_peer_groups(self, builder: RoundBuilder) -> None:
        """Similar groups side by side show a loss too small to see in one large group."""
        for group in self._due_peer_groups(builder.spare()):
            builder.add(group)

    def _may_run_again(self, flow: Observation) -> bool:
        """A small fleet may have only one such flow, where controls must be of several."""
        own = self._pool.history.get(flow.nodes[0], ())
        return len({one.round for one in own if one.nodes == flow.nodes}) < MOST_BAD_ROUNDS

    def _rails_to_sweep(self, name: str) -> Sequence[int]:
        """After two sweeps, a node with several bad NICs may look like one that comes and goes."""
        findings = self._standing.failed.get(name, ())
        if any(one.element.kind is Kind.HOST and not one.hypothesis.is_steady for one in findings):
            return self._graph.rails_of(name)
        return self._standing.working_rails(name)

    def _due_peer_groups(self, spare: Sequence[str]) -> list[Sequence[str]]:
        pool = self._pool
        if self._by_rail:
            return []
        fresh = {n for n in pool.present if not any(one.is_group for one in pool.history[n])}
        names = (n for n in spare if n in fresh and n not in self._standing.bad_leaves)
        if len(fresh) == len(pool.present):
            return self._peer_groups(names, fewest=_FEWEST_PEER_GROUPS)
        # Nodes that were busy the first time are not worth a round of their own.
        return self._peer_groups(names, fewest=0) if pool.options.max_concurrent else []

    def _peer_groups(self, names: Iterable[str], *, fewest: int) -> list[Sequence[str]]:
        pool, cells = self._pool, self._standing.cells
        if pool.options.nodes_per_job < 2 * _PEER_GROUP or pool.unit >= _SMALLEST_PEER_GROUP:
            return []
        groups = [
            group
            for rack in by(names, lambda name: (cells.get(name), self._graph.racks[name]))
            if len(rack) >= _SMALLEST_PEER_GROUP
            for group in even_parts(rack, max(1, round(len(rack) / _PEER_GROUP)))
        ]
        return groups if len(groups) >= fewest else []

    def _without_the_odd_one(self, names: list[str], rail: int) -> list[str]:
        """A different one on each rail and in each sweep."""
        for extra in range(len(names) % self._pool.unit):
            del names[(rail + self._turn + extra) % len(names)]
        return names

    def _sweep_nodes(self, builder: RoundBuilder, depth: int) -> None:
        pool, counts = self._pool, self._counts
        names = builder.free(counts)
        if pool.options.max_concurrent:
            names = [name for name in names if counts[name] <= self.done]
        proven, voids = self._standing.proven, pool.voids
        by_need = sorted(names, key=lambda n: (counts[n], len(voids.get(n, ())), n in proven))
        names = list(pool.ordered(by_need[: len(names) - len(names) % pool.unit]))
        if _NEAR not in self._plan and self.done == 0:
            # One pair of each rack stays at home, as the measure of what crossing costs.
            for rack in by(names, self._graph.racks.__getitem__):
                if not any(map(pool.history.__getitem__, rack)):
                    builder.add(rack[: pool.unit])
        self._sweep(builder, builder.free(names), depth, None)

    def _sweep(self, builder: RoundBuilder, names: list[str], depth: int, rail: int | None) -> None:
        """Whoever cannot cross that tier crosses the next one in, or stays in its rack."""
        pool, pairing = self._pool, Pairing(self._pool, self._turn, rail)
        is_spared = pool.options.spares(()) or pool.options.shared_domains
        is_unlabelled = self._graph.members.keys() == {()}
        for tier in [] if depth == _NEAR else [each for each in self._tiers if each >= depth]:
            # A round that is cut to `max_concurrent` trials should still load one uplink in full.
            groups = map(pool.ordered, pairing.across(builder.free(names, rail), tier))
            self._add_all(builder, sorted(groups, key=lambda group: pool.rank[group[0]]), rail)
        has_halves = not self._tiers and len(pool.nodes) > _TINY_POOL
        if depth != _NEAR and has_halves and not (is_spared and is_unlabelled):
            self._add_all(builder, pairing.across_halves(names), rail)
        # Without labels, neighbours by name are the best guess at a rack.
        in_order = not self._turn or (is_unlabelled and (depth == _NEAR or bool(is_spared)))
        left = builder.free(names, rail)
        left = left[1:] + left[:1] if is_unlabelled and ((rail or 0) + self._turn) % 2 else left
        self._add_all(builder, pairing.near(left, in_order=in_order), rail)

    def _add_all(
        self, builder: RoundBuilder, groups: Iterable[Sequence[str]], rail: int | None
    ) -> None:
        for group in groups:
            suspect = next(filter(self._first_suspects.__contains__, group), None)
            if suspect and (rails := self._pool.common_rails(group)):
                # Neighbours start on different rails, so that between them they cover a leaf.
                builder.add(group, rails[self._pool.rank[suspect] % len(rails)])
            else:
                builder.add(group, rail)

    @cached_property
    def _first_suspects(self) -> set[str]:
        """The nodes whose second trial is on one rail, where a node runs one trial a round.

        A faulty node fails that just as well, and is then a round nearer to being told from a NIC.
        """
        pool, standing = self._pool, self._standing
        if self._by_rail or self.done != 1 or len(pool.present) <= _TINY_POOL:
            return set()
        links = (f for f in standing.fabric if f.element.kind in (Kind.UPLINK, Kind.SPINE))
        suspects = {name for name in pool.present if pool.small_of[name]} - standing.proven
        is_few = len(suspects) <= max(pool.unit, _FEW_SUSPECTS * len(pool.present))
        return suspects if is_few and not any(links) else set()
