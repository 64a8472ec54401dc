"""A model of a cluster with a network for each rail. It knows nothing of the planner's methods.

Every NIC hangs on the leaf of its rack and rail. A flow between racks climbs both leaves' uplinks
to the spine of their block, and a flow between blocks also takes both blocks' uplinks. The flows
of a round share each of those links equally. A trial is a ring of flows on each rail that it uses.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import log2
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from benchmarks.isolation_lib.cluster import RAILS, Domain, Effect
from seatrial_aggregator.evidence.latency import gain_of_sweep
from seatrial_aggregator.model.planning import Node, Outcome, Trial, TrialResult
from seatrial_catalog.protocol.trials import SizeTiming
from seatrial_catalog.spec.collectives import Collective

NIC_GBPS = 48.0
"""What NCCL gets from one 400G port."""
_STEP_SECONDS = 2.4e-6
"""A ring's latency for each step on InfiniBand, fitted to NCCL's own model at 1,024 nodes."""
_SWEPT_BYTES = (2 << 30, 8 << 30)
"""The two largest sizes of a sweep."""
_ALL_RAILS = range(RAILS)

Nic = tuple[str, int]
Tier = Literal["uplink", "spine"]


@dataclass(frozen=True)
class RailPhysics:
    """The choices that someone modelling a cluster could reasonably make either way."""

    noise: float = 0.015
    chance: float = 0.004
    """The share of trials that crash or dip for no reason."""
    pair_advantage: float = 1.0
    """How much faster than a large group an all-rail pair reads."""
    diluted_rails: bool = False
    """Whether a slow rail costs an all-rail trial only its share, or holds every rail back."""
    spine_carries_exits: bool = False
    """Whether traffic that leaves a block goes through that block's spine."""
    nic_spread: float = 0.0
    """Each healthy NIC is slower than the best by up to this share, for the whole run."""
    rack_oversubscription: float = 1.0
    block_oversubscription: float = 1.0
    collisions: float = 0.0
    """The share of flows that meet another on one cable, when their leaves' uplinks are full."""
    uneven: bool = False
    telling_names: bool = True

    @classmethod
    def drawn(cls, random: Random) -> "RailPhysics":
        def coin() -> bool:
            return random.random() < 0.5

        return cls(
            noise=random.uniform(0.01, 0.02),
            pair_advantage=random.choice([1.0, 1.15, 1.3]),
            diluted_rails=coin(),
            spine_carries_exits=coin(),
            uneven=coin(),
            telling_names=coin(),
        )


class FabricPart(NamedTuple):
    """As a verdict names it. Without a rail, it is every rail's."""

    kind: str
    domain: Domain
    rail: int | None


@dataclass(frozen=True)
class Dropout:
    round: int
    for_good: bool
    reported: bool
    """Whether the planner is told afterwards that the node is unavailable."""


@dataclass
class RailFaults:
    nodes: dict[str, Effect] = field(default_factory=dict)
    nics: dict[Nic, Effect] = field(default_factory=dict)
    flaky_nics: dict[Nic, float] = field(default_factory=dict)
    """Slow in half of their trials."""
    corrupting: set[Nic] = field(default_factory=set)
    """The GPU of that rail gives wrong data in half of its trials."""
    leaves: dict[FabricPart, Effect] = field(default_factory=dict)
    slow_links: dict[FabricPart, float] = field(default_factory=dict)
    """The speed of every flow over an uplink or a spine, however few there are."""
    short_links: dict[FabricPart, float] = field(default_factory=dict)
    """The share of its capacity that an uplink or a spine has left."""
    dropouts: dict[str, Dropout] = field(default_factory=dict)


class _Link:
    """An uplink or a spine, with a figure for each rail. Capacity and load are in flows."""

    def __init__(self, ports: int, oversubscription: float) -> None:
        self.ports = ports
        self.capacity = [ports / oversubscription] * RAILS
        self.speed = [1.0] * RAILS
        self.load = [0.0] * RAILS


_Route = tuple[_Link, ...]
"""Starts and ends with the uplinks of the two leaves."""


class RailCluster:
    def __init__(
        self, nodes: Sequence[Node], faults: RailFaults, physics: RailPhysics, random: Random
    ) -> None:
        self.faults, self.physics, self.random = faults, physics, random
        self.rounds = 0
        self.dropped: set[str] = set()
        """The nodes that have missed a trial."""
        self.answered: set[str] = set()
        """Those of the nodes that drop out which have given a result."""
        self.corrupted = False
        """Whether any trial has shown wrong data."""
        self._rack = {node.name: node.domains for node in nodes}
        self._links = self._build_links()
        self._routes: dict[tuple[Domain, Domain], _Route] = {}
        self._speed = {
            node.name: [1 - physics.nic_spread * random.random() for _ in _ALL_RAILS]
            for node in nodes
        }
        self._dead: dict[Nic, Outcome] = {}
        for (name, rail), effect in self._effects_on_nics():
            if isinstance(effect, Outcome):
                self._dead[name, rail] = effect
            else:
                self._speed[name][rail] = min(self._speed[name][rail], effect)
        self._may_fail = {name for name, _ in (*self._dead, *faults.corrupting)}

    @property
    def unavailable(self) -> set[str]:
        return {name for name in self.dropped if self.faults.dropouts[name].reported}

    def run(self, trials: Sequence[Trial]) -> list[TrialResult]:
        self._check(trials)
        absent = {
            name
            for name, dropout in self.faults.dropouts.items()
            if self.rounds == dropout.round or (dropout.for_good and self.rounds > dropout.round)
        }
        self.rounds += 1
        for link in self._links.values():
            link.load = [0.0] * RAILS
        # A trial that fails sends nothing, so it takes no capacity from the others.
        failures = [self._failure(trial, absent) for trial in trials]
        routes = [
            [] if failure else self._load(trial)
            for trial, failure in zip(trials, failures, strict=True)
        ]
        return [
            TrialResult(trial, failure) if failure else self._measure(trial, its_routes)
            for trial, failure, its_routes in zip(trials, failures, routes, strict=True)
        ]

    def healthy_gbps(self, trial: Trial) -> float:
        """The least that a healthy trial reads under any load, apart from noise and collisions."""
        physics = self.physics
        ratios = [1.0]
        if len({self._rack[name] for name in trial.nodes}) > 1:
            ratios.append(physics.rack_oversubscription)
        if len({self._rack[name][0] for name in trial.nodes}) > 1:
            ratios.append(physics.block_oversubscription)
        return self._best_gbps(trial) * min(1 - physics.nic_spread, 1 / max(ratios))

    def _build_links(self) -> dict[tuple[str, Domain], _Link]:
        physics, racks = self.physics, self._rack.values()
        links: dict[tuple[str, Domain], _Link] = {}
        for rack, ports in Counter(racks).items():
            links["uplink", rack] = _Link(ports, physics.rack_oversubscription)
        for block, ports in Counter(rack[:1] for rack in racks).items():
            links["spine", block] = _Link(ports, 1.0)
            links["uplink", block] = _Link(ports, physics.block_oversubscription)
        for (kind, domain, own), share in self.faults.slow_links.items():
            for rail in _rails(own):
                links[kind, domain].speed[rail] = share
        for (kind, domain, own), share in self.faults.short_links.items():
            for rail in _rails(own):
                links[kind, domain].capacity[rail] *= share
        return links

    def _effects_on_nics(self) -> Iterable[tuple[Nic, Effect]]:
        yield from self.faults.nics.items()
        for name, effect in self.faults.nodes.items():
            yield from (((name, rail), effect) for rail in _ALL_RAILS)
        for leaf, effect in self.faults.leaves.items():
            behind = [name for name, rack in self._rack.items() if rack == leaf.domain]
            yield from (((name, rail), effect) for name in behind for rail in _rails(leaf.rail))

    def _check(self, trials: Sequence[Trial]) -> None:
        if not trials:
            raise ValueError("a round has no trials")
        taken = dict.fromkeys(self._rack, 0)
        for trial in trials:
            if trial.rail is not None and trial.rail not in _ALL_RAILS:
                raise ValueError(f"there is no rail {trial.rail}")
            wanted = (1 << RAILS) - 1 if trial.rail is None else 1 << trial.rail
            for name in trial.nodes:
                if taken[name] & wanted:
                    raise ValueError(f"round {self.rounds} uses a rail of {name} twice")
                taken[name] |= wanted
        if gone := [name for name in self.unavailable if taken[name]]:
            raise ValueError(f"round {self.rounds} uses {min(gone)}, which is unavailable")

    def _failure(self, trial: Trial, absent: set[str]) -> Outcome | None:
        random, faults = self.random, self.faults
        if not absent.isdisjoint(trial.nodes):
            self.dropped |= absent.intersection(trial.nodes)
            return Outcome.NOT_RUN
        if faults.dropouts:
            self.answered.update(name for name in trial.nodes if name in faults.dropouts)
        if not self._may_fail.isdisjoint(trial.nodes):
            nics = [(name, rail) for name in trial.nodes for rail in _rails(trial.rail)]
            if dead := next((self._dead[nic] for nic in nics if nic in self._dead), None):
                return dead
            if any(nic in faults.corrupting and random.random() < 0.5 for nic in nics):
                self.corrupted = True
                return Outcome.CORRUPT
        return Outcome.FAILED if random.random() < self.physics.chance / 2 else None

    def _load(self, trial: Trial) -> list[_Route]:
        """Puts the trial's flows on their links, and gives the route of each that leaves a rack."""
        racks = [self._rack[name] for name in trial.nodes]
        # A pair sends both ways over one route. A ring leaves a domain by one and returns by
        # another, and the two together fill a full-duplex cable once.
        hops, flows = ([racks], 1.0) if len(racks) == 2 else (_around(racks), 0.5)
        routes = [self._route(one, other) for one, other in hops if one != other]
        for route in routes:
            for link in route:
                for rail in _rails(trial.rail):
                    link.load[rail] += flows
        return routes

    def _route(self, one: Domain, other: Domain) -> _Route:
        if route := self._routes.get((one, other)):
            return route
        blocks = one[:1], other[:1]
        leaves_block = blocks[0] != blocks[1]
        tiers: list[Tier] = ["uplink"] if leaves_block else []
        if not leaves_block or self.physics.spine_carries_exits:
            tiers.append("spine")
        between = [self._links[tier, block] for tier in tiers for block in blocks]
        route = (self._links["uplink", one], *between, self._links["uplink", other])
        self._routes[one, other] = route
        return route

    def _measure(self, trial: Trial, routes: list[_Route]) -> TrialResult:
        random, physics = self.random, self.physics
        if trial.rail is not None:
            share = self._share(trial, trial.rail, routes)
        else:
            shares = [self._share(trial, rail, routes) for rail in _ALL_RAILS]
            share = fmean(shares) if physics.diluted_rails else min(shares)
        if random.random() < physics.chance / 2:
            share *= random.uniform(0.4, 0.85)
        gbps = self._best_gbps(trial) * share
        if len(trial.nodes) <= 2:
            return TrialResult(trial, Outcome.COMPLETED, gbps * random.gauss(1, physics.noise))
        return TrialResult(trial, Outcome.COMPLETED, self._read_from_sweep(trial, gbps))

    def _share(self, trial: Trial, rail: int, routes: list[_Route]) -> float:
        random, collisions = self.random, self.physics.collisions
        share = min([self._speed[name][rail] for name in trial.nodes])
        for (name, own), slow in self.faults.flaky_nics.items():
            if own == rail and name in trial.nodes and random.random() < 0.5:
                share = min(share, slow)
        for route in routes:
            for link in route:
                share = min(share, link.speed[rail], link.capacity[rail] / link.load[rail])
            if collisions and random.random() < collisions * _fullness(route, rail):
                # Half for a flow on one queue pair, and less of a loss for one spread over more.
                share = min(share, random.uniform(0.5, 0.75))
        return share

    def _best_gbps(self, trial: Trial) -> float:
        if trial.rail is not None:
            return NIC_GBPS
        kept = max(0, 1 - log2(max(2, len(trial.nodes)) / 2) / 7)
        return NIC_GBPS * RAILS * (1 + (self.physics.pair_advantage - 1) * kept)

    def _read_from_sweep(self, trial: Trial, gbps: float) -> float:
        """With the ring's latency taken out as a run does it, which makes the noise larger."""
        nodes, rails, ring = len(trial.nodes), len(_rails(trial.rail)), Collective.ALL_REDUCE
        latency, factor = ring.steps(nodes * rails) * _STEP_SECONDS, ring.bus_factor(nodes * rails)
        timings = [
            SizeTiming(
                size_bytes=size,
                seconds=(latency + factor * size / gbps / 1e9)
                * self.random.gauss(1, self.physics.noise),
            )
            for size in _SWEPT_BYTES
        ]
        measured = factor * timings[-1].size_bytes / timings[-1].seconds / 1e9
        return measured * gain_of_sweep(timings, ring, nodes=nodes, ranks_per_node=rails)


def _rails(rail: int | None) -> Sequence[int]:
    return _ALL_RAILS if rail is None else (rail,)


def _around(racks: list[Domain]) -> list[list[Domain]]:
    return [[racks[at - 1], rack] for at, rack in enumerate(racks)]


def _fullness(route: _Route, rail: int) -> float:
    """From 0 for a flow that is alone on its leaves' uplinks to 1 where every NIC sends."""
    return max((end.load[rail] - 1) / max(1, end.ports - 1) for end in (route[0], route[-1]))
