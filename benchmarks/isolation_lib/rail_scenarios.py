"""The clusters that are tested on all rails at once, and what an exact verdict says of each."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random

from benchmarks.isolation_lib.cluster import RAILS, Domain, Effect, Physics, build_nodes
from benchmarks.isolation_lib.rail_cluster import (
    Dropout,
    FabricPart,
    Nic,
    RailCluster,
    RailFaults,
    RailPhysics,
)
from seatrial_aggregator.model.planning import Node, Options, Outcome
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.verdict import Verdict

_RACKS_PER_BLOCK = 4


class RailCase:
    """One cluster with its faults. `labelled` is all that a method is told of it."""

    options = Options(parallel_rails=True)
    repeat_count = 1

    def __init__(self, size: int, physics: RailPhysics, random: Random) -> None:
        self.physics, self.random = physics, random
        layout = Physics(
            rails=True,
            racks_per_block=_RACKS_PER_BLOCK,
            uneven=physics.uneven,
            telling_names=physics.telling_names,
        )
        self.nodes = sorted(build_nodes(size, layout, random), key=lambda node: node.name)
        self.faults = RailFaults()
        self._cluster: RailCluster | None = None

    def cluster(self) -> RailCluster:
        """Built once the faults are planted. It remembers what its trials have shown."""
        if self._cluster is None:
            self._cluster = RailCluster(self.nodes, self.faults, self.physics, self.random)
        return self._cluster

    @property
    def labelled(self) -> list[Node]:
        gone = self.cluster().unavailable
        return [
            replace(node, unavailable="Its agent is gone.") if node.name in gone else node
            for node in self.nodes
        ]

    def pick(self, count: int) -> list[str]:
        """Nodes with nothing planted on them yet, since one fault could hide another."""
        taken = self.faulty.keys() | self.faults.dropouts.keys()
        return self.random.sample([n.name for n in self.nodes if n.name not in taken], count)

    def share(self, share: float) -> list[str]:
        return self.pick(max(1, round(share * len(self.nodes))))

    def rack(self) -> Domain:
        """Of a whole block, because a lone rack's uplink cannot be told from its block's."""
        blocks = defaultdict(set)
        for node in self.nodes:
            blocks[node.domains[0]].add(node.domains)
        most = max(map(len, blocks.values()))
        racks = [rack for block in blocks.values() if len(block) == most for rack in block]
        return self.random.choice(sorted(racks))

    def rails_of(self, rack: Domain, count: int) -> list[int]:
        """Not those of a bad leaf, which would hide whatever is behind it."""
        hidden = {leaf.rail for leaf in self.faults.leaves if leaf.domain == rack}
        return self.random.sample([rail for rail in range(RAILS) if rail not in hidden], count)

    def slow(self) -> float:
        return self.random.uniform(0.3, 0.84)

    def broken(self) -> Effect:
        is_dead = self.random.random() < 1 / 3
        return self.random.choice([Outcome.FAILED, Outcome.TIMEOUT]) if is_dead else self.slow()

    def coin(self) -> bool:
        return self.random.random() < 0.5

    @property
    def faulty(self) -> dict[str, set[str]]:
        """The components that each faulty node should be failed with."""
        faults = self.faults
        parts: dict[str, set[str]] = {name: set() for name in faults.nodes}
        for name, rail in (*faults.nics, *faults.flaky_nics, *faults.corrupting):
            parts.setdefault(name, set()).add(f"rail-{rail}")
        return parts

    @property
    def fabric(self) -> set[FabricPart]:
        return {*self.faults.leaves, *self.faults.slow_links, *self.faults.short_links}

    def misses(self, verdict: Verdict, *, to_the_node: bool = False) -> list[str]:
        """How the verdict differs from the exact one. `to_the_node` overlooks components."""
        cluster, faulty = self.cluster(), self.faulty
        failed = {node.name: set(node.components) for node in verdict.failed}
        named, passed = set(map(_part, verdict.fabric)), set(verdict.passed)
        # Wrong data is the GPU's doing, which either its rail or its whole node may stand for.
        loose = faulty.keys() if to_the_node else {name for name, _ in self.faults.corrupting}
        healthy = {node.name for node in self.nodes} - faulty.keys() - cluster.dropped
        kinds: dict[str, Iterable[object]] = {
            "not failed": faulty.keys() - failed.keys(),
            "wrongly failed": failed.keys() - faulty.keys(),
            "wrong components": {
                name
                for name in failed.keys() & faulty.keys()
                if failed[name] != faulty[name] and (failed[name] or name not in loose)
            },
            "not passed": healthy - passed - failed.keys(),
            "passed without a result": passed & (cluster.dropped - cluster.answered),
            "not named": self.fabric - named,
            "wrongly named": named - self.fabric,
        }
        return [f"{kind}: {one}" for kind, some in kinds.items() for one in sorted(map(str, some))]

    def is_exact(self, verdict: Verdict, *, to_the_node: bool = False) -> bool:
        """Every faulty part and nothing else is named, and every healthy node passes."""
        return not self.misses(verdict, to_the_node=to_the_node)

    def blamed_wrongly(self, verdict: Verdict) -> int:
        """The healthy nodes, NICs and fabric parts that are named. `unlocated` names no part."""
        faulty, fabric, count = self.faulty, self.fabric, 0
        for node in verdict.failed:
            if node.name not in faulty:
                count += max(1, len(node.components))
            elif node.name not in self.faults.nodes:
                count += len(set(node.components) - faulty[node.name])
        return count + sum(
            part.kind != "unlocated" and fabric.isdisjoint({part, part._replace(rail=None)})
            for part in map(_part, verdict.fabric)
        )

    def passed_wrong_data(self, verdict: Verdict) -> bool:
        corrupting = {name for name, _ in self.faults.corrupting}
        return self.cluster().corrupted and not corrupting.isdisjoint(verdict.passed)


def _part(fault: FabricFault) -> FabricPart:
    return FabricPart(fault.kind, fault.domains or fault.nodes or (), fault.rail)


def _any_nic(case: RailCase) -> Nic:
    return case.pick(1)[0], case.random.randrange(RAILS)


def differing_nics(case: RailCase) -> None:
    case.physics = replace(case.physics, nic_spread=0.06)


def oversubscribed(case: RailCase) -> None:
    if case.coin():
        case.physics = replace(case.physics, rack_oversubscription=2.0)
    else:
        case.physics = replace(case.physics, block_oversubscription=2.0)


def colliding(case: RailCase) -> None:
    case.physics = replace(case.physics, collisions=0.03)


def one_nic(case: RailCase) -> None:
    case.faults.nics[_any_nic(case)] = case.broken()


def bad_nics(case: RailCase, share: float = 0.03) -> None:
    racks = {node.name: node.domains for node in case.nodes}
    for name in case.share(share):
        for rail in case.rails_of(racks[name], case.random.randint(1, 3)):
            case.faults.nics[name, rail] = case.broken()


def dropouts(case: RailCase) -> None:
    for name in case.share(0.02):
        for_good = case.coin()
        # In any round of a healthy run, so that some never answer and some spoil the closing trial.
        at = case.random.randrange(5)
        case.faults.dropouts[name] = Dropout(at, for_good, reported=for_good and case.coin())


def leaf(case: RailCase) -> None:
    part = FabricPart("rail", case.rack(), case.random.randrange(RAILS))
    case.faults.leaves[part] = case.broken()


def leaf_uplink(case: RailCase) -> None:
    rack = case.rack()
    part = FabricPart("uplink", rack, *case.rails_of(rack, 1))
    case.faults.short_links[part] = case.random.choice([0.75, case.random.uniform(0.25, 0.75)])


def _slow_or_short(case: RailCase, part: FabricPart) -> None:
    links = case.faults.slow_links if case.coin() else case.faults.short_links
    links[part] = case.random.uniform(0.3, 0.75)


def spine(case: RailCase) -> None:
    rail = case.random.randrange(RAILS) if case.coin() else None
    _slow_or_short(case, FabricPart("spine", case.rack()[:1], rail))


def block_uplink(case: RailCase) -> None:
    _slow_or_short(case, FabricPart("uplink", case.rack()[:1], None))


def flaky_nic(case: RailCase) -> None:
    case.faults.flaky_nics[_any_nic(case)] = case.slow()


def corrupting_gpu(case: RailCase) -> None:
    case.faults.corrupting.add(_any_nic(case))


def bring_up(case: RailCase) -> None:
    leaf(case)
    leaf_uplink(case)
    bad_nics(case, 0.06)
    case.faults.nodes = {name: case.broken() for name in case.share(0.02)}
    dropouts(case)


@dataclass(frozen=True)
class RailScenario:
    title: str
    exact: float
    """The least share of exact verdicts that the planner aims for."""
    rounds: float
    """The most rounds that it aims to take, on average."""
    either: tuple[Callable[[RailCase], None], ...] = ()
    """Runs take turns among these."""
    small: bool = False
    """Whether it has 3 to 8 nodes, whatever size is asked for."""

    def case(self, size: int, seed: int, **physics: float) -> RailCase:
        random = Random(f"{self.title}/{size}/{seed}")
        drawn = replace(RailPhysics.drawn(random), **physics)  # type: ignore[arg-type]
        case = RailCase(3 + seed % 6 if self.small else size, drawn, random)
        if self.either:
            self.either[seed % len(self.either)](case)
        return case

    @property
    def has_baselines(self) -> bool:
        """The baselines say nothing of what to do about an agent that is gone."""
        return {dropouts, bring_up}.isdisjoint(self.either)


RAIL_TABLE = {
    "healthy": RailScenario("Healthy", 0.99, 6),
    "by-design": RailScenario(
        "Healthy, with NICs that differ by up to 6%, or 2:1 oversubscribed",
        0.98,
        6.5,
        (differing_nics, oversubscribed),
    ),
    "collisions": RailScenario(
        "Healthy, with 3% of loaded cross-rack flows colliding", 0.95, 8, (colliding,)
    ),
    "nic": RailScenario("One NIC dead or at up to 84%", 0.98, 6.5, (one_nic,)),
    "small": RailScenario("The same, among 3 to 8 nodes", 0.98, 6.5, (one_nic,), small=True),
    "many": RailScenario(
        "3% of nodes with 1-3 bad NICs, or 2% of agents dropping out",
        0.98,
        7.5,
        (bad_nics, dropouts),
    ),
    "fabric": RailScenario(
        "A leaf, a leaf's uplink, a spine or a block's uplink",
        0.98,
        6.5,
        (leaf, leaf_uplink, spine, block_uplink),
    ),
    "flaky-nic": RailScenario("A NIC slow in half of its trials", 0.6, 10, (flaky_nic,)),
    "corrupting": RailScenario(
        "A GPU that corrupts half of its trials", 0.85, 10, (corrupting_gpu,)
    ),
    "bring-up": RailScenario(
        "Bring-up: bad NICs and nodes, a leaf, an uplink and dropouts", 0.9, 10, (bring_up,)
    ),
}

RAIL_SCENARIOS = RAIL_TABLE | {
    key: replace(RAIL_TABLE[row], title=f"({title} alone)", either=(step,))
    for key, row, title, step in (
        ("differing", "by-design", "The NICs that differ", differing_nics),
        ("oversubscribed", "by-design", "The oversubscription", oversubscribed),
        ("nics", "many", "The bad NICs", bad_nics),
        ("dropouts", "many", "The dropouts", dropouts),
        ("leaf", "fabric", "The leaf", leaf),
        ("leaf-uplink", "fabric", "The leaf's uplink", leaf_uplink),
        ("spine", "fabric", "The spine", spine),
        ("block-uplink", "fabric", "The block's uplink", block_uplink),
    )
}
