"""Tells a dead leaf switch from dead cables, by how much of a rack has lost the same rail.

A leaf is one fabric fault. Its nodes are not ready, and none of them is blamed or quarantined.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from math import inf
from typing import NamedTuple

from seatrial_aggregator.agents.registry import Registry
from seatrial_aggregator.agents.remote_agent import RemoteAgent
from seatrial_aggregator.fleet.state import FleetState
from seatrial_aggregator.model.fabric_faults import FaultSite, OpenFabricFault, fault_id
from seatrial_aggregator.model.retest_command import Retest, nameable
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import FabricFault, Symptom
from seatrial_catalog.results.finding_codes import MAY_BE_THE_LEAF
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.clock import Clock

_DEAD_SHARE = 0.75
"""Of a rack's nodes. A few may be cabled to another leaf, or be slow to notice."""
_FEWEST_NODES = 2
_NEIGHBOURS_SECONDS = 3
"""For the rest of a rack to report what one node has."""
_LONGEST_WAIT_SECONDS = 900
"""For the rest of a rack to finish rebooting."""
_RECOVERY_SECONDS = 600
"""For the last ports of a leaf to come back. One that is still down then has its own fault."""
_DOUBT_SECONDS = 120
"""The same, where the rack recovered before all of it had confirmed the fault."""
_FLAPS_SECONDS = 7200
"""A probe counts a flap for a little over an hour. A port that still flaps later does so alone."""
_RACKS_SECONDS = 10
"""How long the map of racks is kept, since drawing it visits every node."""
_FOLLOWING = MAY_BE_THE_LEAF | {"FewerPortsThanPeers", "RdmaNotAllocatable"}


class Culprit(Enum):
    NODE = auto()
    LEAF = auto()
    NOT_YET_KNOWN = auto()
    NONE = auto()
    """The port is not failing at present."""


class _Leaf(NamedTuple):
    rack: Domain
    rail: int | None
    """None for the ports that are no GPU's, and for those that have no name."""


class _Tally(NamedTuple):
    failed: int
    up: int
    reporting: int
    """The rest of these have a port that may be down, or that is still training."""

    def is_dead(self, *, counting_doubts: bool) -> bool:
        down = self.reporting - self.up if counting_doubts else self.failed
        return self.failed > 0 and down >= max(_FEWEST_NODES, _DEAD_SHARE * self.reporting)


class LeafWatch:
    def __init__(
        self, registry: Registry, state: FleetState, rack_of: Callable[[str], Domain], clock: Clock
    ) -> None:
        self._agents, self._state, self._rack_of = registry.agents, state, rack_of
        self._clock = clock
        self._down: dict[str, dict[int | None, Status]] = {}
        """For each connected node that has any, its rails that are down or may be."""
        self._up: dict[str, frozenset[int | None]] = {}
        """For each connected node that has reported."""
        self._tallies: dict[_Leaf, _Tally] = {}
        self._dead_at = {
            _Leaf(one.fault.domains or (), one.fault.rail): clock.monotonic()
            for one in state.fabric_faults
            if one.is_down
        }
        """When each dead leaf last looked so."""
        self._was_bad_at: dict[_Leaf, float] = {}
        """The same, kept after it has recovered."""
        self._doubted_at: dict[_Leaf, float] = {}
        self._racks: tuple[float, int, Mapping[Domain, Sequence[str]]] = -inf, 0, {}

    def observe(self, agent: RemoteAgent) -> None:
        self._down.pop(agent.name, None)
        self._up.pop(agent.name, None)
        if not (agent.is_connected and (health := agent.health)):
            return
        inventory, down = health.inventory, dict[int | None, Status]()
        for status in (Status.UNKNOWN, Status.FAIL):
            bad = (f for f in health.findings if f.code in MAY_BE_THE_LEAF and f.status is status)
            down |= {_rail_of(finding.entity, inventory): status for finding in bad}
        active = {port.name for port in inventory.ports or () if port.gbps}
        rails = (n for n, rail in enumerate(inventory.rails) if f"{rail.nic}/{rail.port}" in active)
        self._up[agent.name] = _shared(frozenset({*rails, None}.difference(down)))
        if down:
            self._down[agent.name] = down

    def review(self) -> None:
        """Open and close the faults of leaves."""
        failed = Counter(
            _Leaf(self._rack_of(name), rail)
            for name, rails in self._down.items()
            for rail, status in rails.items()
            if status is Status.FAIL
        )
        leaves = {*failed, *self._dead_at}
        seen = {
            rack: Counter(self._up[name] for name in self._members(rack) if name in self._up)
            for rack in {leaf.rack for leaf in leaves}
        }
        self._tallies = {
            leaf: _Tally(
                failed[leaf],
                up=sum(count for rails, count in seen[leaf.rack].items() if leaf.rail in rails),
                reporting=seen[leaf.rack].total(),
            )
            for leaf in leaves
        }
        now = self._clock.monotonic()
        self._doubted_at = {
            leaf: at for leaf, at in self._doubted_at.items() if now - at < _DOUBT_SECONDS
        }
        for leaf, tally in self._tallies.items():
            if tally.is_dead(counting_doubts=True):
                self._doubted_at[leaf] = now
            if tally.is_dead(counting_doubts=leaf in self._dead_at):
                self._dead_at[leaf] = self._was_bad_at[leaf] = now
            elif leaf in self._dead_at and self._has_recovered(leaf, tally):
                del self._dead_at[leaf]
        self._state.note_dead_leaves(list(map(self._fault, self._dead_at)))

    def culprit(self, name: str, part: Part | None, *, waited: float) -> Culprit:
        """Of a fault of this port, which the node reported that many seconds ago."""
        leaf, is_new = self._leaf_of(name, part), waited < _NEIGHBOURS_SECONDS
        if leaf in self._dead_at:
            return Culprit.LEAF
        if not (status := self._down.get(name, {}).get(leaf.rail)):
            return Culprit.NOT_YET_KNOWN if is_new or name not in self._up else Culprit.NONE
        if status is not Status.FAIL or not (tally := self._tallies.get(leaf)):
            return Culprit.NOT_YET_KNOWN
        size = len(self._members(leaf.rack))
        is_shown_up = tally.up > (1 - _DEAD_SHARE) * size
        is_due = (is_shown_up and not is_new) or waited > _LONGEST_WAIT_SECONDS
        is_known = is_due and leaf not in self._doubted_at
        return Culprit.NODE if is_known or size < _FEWEST_NODES else Culprit.NOT_YET_KNOWN

    def culprit_of_flaps(
        self,
        name: str,
        part: Part | None,
        flapped: Callable[[str], Collection[Part | None] | None],
        *,
        waited: float,
    ) -> Culprit:
        """A flap counts even after it is over, so the leaf's past counts too.

        `flapped` gives a node's ports with flaps still held against them, or None if it is silent.
        """
        leaf, now = self._leaf_of(name, part), self._clock.monotonic()
        if now - self._was_bad_at.get(leaf, -inf) < _FLAPS_SECONDS:
            return Culprit.LEAF
        if (at_present := self.culprit(name, part, waited=waited)) is not Culprit.NONE:
            return at_present
        reports = {one: flapped(one) for one in self._members(leaf.rack)}
        silent = sum(parts is None for parts in reports.values())
        alike = sum(
            any(self._leaf_of(one, port) == leaf for port in parts or ())
            for one, parts in reports.items()
        )
        enough = max(_FEWEST_NODES, _DEAD_SHARE * len(reports))
        if alike >= enough:
            self._was_bad_at[leaf] = now
            return Culprit.LEAF
        is_open = alike + silent >= enough and waited <= _LONGEST_WAIT_SECONDS
        return Culprit.NOT_YET_KNOWN if is_open else Culprit.NODE

    def suspects_of(self, name: str) -> list[FabricFault]:
        """The node's leaves that are dead, or that will be if the rest of its rack confirms it."""
        leaves = (_Leaf(self._rack_of(name), rail) for rail in self._down.get(name, ()))
        return [self._fault(leaf).fault for leaf in leaves if self._is_suspect(leaf)]

    def excusing(self, name: str, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """The node's findings, with those that its leaf accounts for as unknown."""
        faults = {fault.rail: fault for fault in self.suspects_of(name)}
        if not (faults and (health := self._agents[name].health)):
            return tuple(findings)

        def excused(finding: Finding) -> Finding:
            rail = _rail_of(finding.entity, health.inventory)
            fault = faults.get(rail) if finding.entity else next(iter(faults.values()))
            if not fault or finding.code not in _FOLLOWING or finding.status is not Status.FAIL:
                return finding
            return finding.model_copy(update={"status": Status.UNKNOWN, "message": fault.message})

        return tuple(map(excused, findings))

    def _leaf_of(self, name: str, part: Part | None) -> _Leaf:
        health = self._agents[name].health
        return _Leaf(self._rack_of(name), _rail_of(part, health.inventory) if health else None)

    def _is_suspect(self, leaf: _Leaf) -> bool:
        tally = self._tallies.get(leaf)
        return leaf in self._dead_at or bool(tally and tally.is_dead(counting_doubts=True))

    def _has_recovered(self, leaf: _Leaf, tally: _Tally) -> bool:
        """Silence shows nothing, as when the rack is off or the aggregator has just started."""
        members, now = self._members(leaf.rack), self._clock.monotonic()
        if members and tally.up <= (1 - _DEAD_SHARE) * len(members):
            self._dead_at[leaf] = now
            return False
        return tally.up == len(members) or now - self._dead_at[leaf] > _RECOVERY_SECONDS

    def _fault(self, leaf: _Leaf) -> OpenFabricFault:
        nodes = tuple(self._members(leaf.rack))
        what = "A port" if leaf.rail is None else f"Rail {leaf.rail}"
        fault = FabricFault(
            kind="unlocated" if leaf.rail is None else "rail",
            domains=leaf.rack,
            rail=leaf.rail,
            symptom=Symptom.FINDING,
            seen=f"{what} is down on most or all of the {len(nodes)} nodes, so none is blamed.",
            remedy=Remedy.CHECK_RACK_SWITCHES if leaf.rail is None else Remedy.CHECK_LEAF,
        )
        site = FaultSite(sides=(nodes,))
        return OpenFabricFault(
            id=fault_id(fault, site),
            fault=fault,
            site=site,
            conditions=(),
            device=",".join(sorted({self._agents[name].about.device for name in nodes})),
            saturated=False,
            certification="",
            at=self._clock.now(),
            retest=Retest().command(nameable(nodes)),
            is_down=True,
        )

    def _members(self, rack: Domain) -> Sequence[str]:
        drawn_at, size, racks = self._racks
        if size != len(self._agents) or self._clock.monotonic() - drawn_at > _RACKS_SECONDS:
            racks = self._draw_racks()
        return [name for name in racks.get(rack, ()) if name in self._agents]

    def _draw_racks(self) -> Mapping[Domain, Sequence[str]]:
        racks = defaultdict(list)
        for name in self._on_the_fabric():
            racks[self._rack_of(name)].append(name)
        self._racks = self._clock.monotonic(), len(self._agents), racks
        return racks

    def _on_the_fabric(self) -> Iterator[str]:
        for name, agent in sorted(self._agents.items()):
            if not agent.health or agent.health.inventory.ports or name in self._down:
                yield name


@lru_cache(maxsize=256)
def _shared(rails: frozenset[int | None]) -> frozenset[int | None]:
    """Nearly every node of a fleet has the same."""
    return rails


def _rail_of(part: Part | None, inventory: Inventory) -> int | None:
    names = (f"{rail.nic}/{rail.port}" for rail in inventory.rails)
    return next((rail for rail, name in enumerate(names) if part and part.value == name), None)
