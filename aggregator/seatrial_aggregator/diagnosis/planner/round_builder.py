"""The round being drawn up for one pool: who is still free, and who may partner whom."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, product

from seatrial_aggregator.diagnosis.planner.ordering import lot
from seatrial_aggregator.diagnosis.planner.oversubscription import light_load
from seatrial_aggregator.diagnosis.planner.standing import Standing
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.topology.domains import Domain, enclosing, uplinks_between

LIGHT_LOAD = 2
"""How many nodes of a domain may send across its uplink when saturating it is not allowed."""
_CANDIDATES = 32
"""How far down a queue to look for a partner, which keeps planning linear."""


class RoundBuilder:
    def __init__(self, standing: Standing) -> None:
        self.standing, self.pool = standing, standing.pool
        self.trials: list[Trial] = []
        self._taken = set(self.pool.absent)
        """The nodes that can take nothing more."""
        self._on_rail: dict[int, set[str]] = defaultdict(set)
        self._used = set(self._taken)
        self._crossings: Counter[tuple[Domain, int]] = Counter()
        self._kept_light: set[Domain] = set()
        """The uplinks that a lone flow crosses."""

    def free(self, names: Iterable[str], rail: int | None = None) -> list[str]:
        """Those that can take a trial on that rail, or on all of them."""
        if rail is None:
            return [name for name in names if name not in self._used]
        return [n for n in names if n not in self._taken and n not in self._on_rail[rail]]

    def spare(self) -> list[str]:
        """The trusted nodes that have nothing to do yet, in rank order."""
        return self.free(self.standing.trusted)

    def add(self, names: Collection[str], rail: int | None = None) -> bool:
        """Add a trial, unless a node of it is taken, it is too small, or it crowds a tenant."""
        pool = self.pool
        if len(names) < pool.unit or len(self.free(names, rail)) < len(names):
            return False
        if rail is not None and not all(rail in pool.graph.rails_of(name) for name in names):
            return False
        if shared := self._shared_uplinks(names, rail):
            if any(self._crossings[each] + 1 > self._most_flows(each[0]) for each in shared):
                return False
            self._crossings.update(shared)
        self._used.update(names)
        (self._on_rail[rail] if rail is not None and pool.is_parallel else self._taken).update(
            names
        )
        nvlinks = {pool.nodes[name].mnnvl for name in names}
        # Left on, NVLink would carry a trial that is meant to test the network.
        bypass = not pool.nvlink and len(nvlinks) == 1 and nvlinks != {""}
        self.trials.append(Trial(pool.ordered(names), rail, False if bypass else None))
        return True

    def add_lone_flow(self, names: Collection[str], rails: Iterable[int | None]) -> None:
        """Across uplinks that no other lone flow crosses, and that then stay lightly loaded."""
        route = uplinks_between(self.pool.places(names))
        if self._kept_light.isdisjoint(route):
            self._kept_light |= route
            if not sum(self.add(names, rail) for rail in rails):
                self._kept_light -= route

    def add_with_partners(
        self, names: Sequence[str], rails: Sequence[int | None] = (None,), *, far: bool = False
    ) -> bool:
        """Fill a small trial on each rail with trusted nodes on their side of any known fault.

        New partners come first, then the nearest, or with `far` those of another domain.
        """
        if not (rails := [rail for rail in rails if len(self.free(names, rail)) == len(names)]):
            return False
        pool, first = self.pool, names[0]
        rack, met, wanted = pool.graph.racks[first], pool.partners(first), pool.unit - len(names)
        candidates: dict[str, None] = {}
        for domain in [()] if far else enclosing(rack):
            found = islice(self._waiting(first, domain), _CANDIDATES + wanted)
            candidates.update(
                dict.fromkeys(n for n in found if n not in names and self._suits(n, first, rails))
            )
            if len(candidates.keys() - met) >= wanted or (
                pool.is_parallel and len(candidates) >= wanted
            ):
                break
        ranked = sorted(candidates, key=lambda n: (far and pool.graph.racks[n] == rack, n in met))
        return sum(self.add([*names, *ranked[:wanted]], rail) for rail in rails) > 0

    def _suits(self, partner: str, name: str, rails: Sequence[int | None]) -> bool:
        """Whether it has those rails, and brings no bad leaf into the trial."""
        leaves = self.standing.bad_leaves
        if rails[0] is None:
            return partner not in leaves
        usable = set(self.standing.sound_rails(partner)).union(leaves.get(name, ()))
        return usable.issuperset(rails)

    def _shared_uplinks(self, names: Collection[str], rail: int | None) -> list[tuple[Domain, int]]:
        """Those that a trial of these nodes crosses, and that must stay lightly loaded."""
        options = self.pool.options
        if options.saturate_uplinks and not (options.shared_domains or self._kept_light):
            return []
        racks = self.pool.places(names)
        # With no tenant to spare, the racks' limit is limit enough for the levels above.
        spared = self._kept_light.union(
            options.shared_domains if options.saturate_uplinks else racks
        )
        every_rail = range(self.pool.graph.most_rails)
        rails = [0] if not self.pool.is_parallel else every_rail if rail is None else [rail]
        return list(product(uplinks_between(racks) & spared, rails))

    def _most_flows(self, uplink: Domain) -> float:
        if uplink not in self._kept_light:
            return LIGHT_LOAD
        most = light_load(len(self.pool.graph.members[uplink]))
        return min(most, LIGHT_LOAD) if self.pool.options.spares(uplink) else most

    def _waiting(self, like: str, domain: Domain) -> Iterator[str]:
        queue = self._queues[self.standing.cells.get(like), domain]
        while queue and queue[0] in self._used:
            queue.popleft()
        return (name for name in queue if name not in self._used)

    @cached_property
    def _queues(self) -> dict[tuple[Hashable, Domain], deque[str]]:
        """Trusted nodes by cell and domain, the least used first."""
        queues: dict[tuple[Hashable, Domain], deque[str]] = defaultdict(deque)
        pool, cells = self.pool, self.standing.cells
        spare = (name for name in self.spare() if name not in pool.voids)
        for name in sorted(spare, key=lambda name: len(pool.history[name]) + lot(name, "queue")):
            for domain in enclosing(pool.graph.racks[name]):
                queues[cells.get(name), domain].append(name)
        return queues
