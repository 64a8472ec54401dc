"""Which idle nodes a run borrows, as partners for its targets and as their reference."""

from collections import Counter, defaultdict
from collections.abc import Set
from functools import cached_property

from seatrial_aggregator.agents.remote_agent import RemoteAgent
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.model.check_results import can_lend
from seatrial_aggregator.model.conditions import PARTNERS, nodes_to_retest, suspects_in
from seatrial_aggregator.model.records import Member, Submitted
from seatrial_aggregator.topology.domains import Domain, enclosing
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.hardware.platforms.detect import PLATFORM_LABEL
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.health import NodeHealth
from seatrial_common.names import natural_key


async def borrow(run: Submitted, fleet: Fleet, targets: list[Member]) -> list[Member]:
    """They are reserved for the run."""
    alike = defaultdict(list)
    for target in targets:
        alike[target.kind].append(target)
    wants = {kind: _Want(run, fleet, group) for kind, group in alike.items()}
    if not (wants := {kind: want for kind, want in wants.items() if want.count or want.racks}):
        return []
    idle = defaultdict(list)
    for peer in await idle_peers(run, fleet):
        idle[peer.kind].append(peer)
    borrowed = [peer for kind, want in wants.items() for peer in want.choose(idle[kind])]
    if run.max_nodes:
        del borrowed[run.max_nodes - len(targets) :]
    fleet.reservations.extend(run.name, [peer.name for peer in borrowed])
    return borrowed


async def borrow_for_each(
    run: Submitted, fleet: Fleet, targets: list[Member], sound: Set[str]
) -> tuple[tuple[tuple[str, ...], ...], list[Member]]:
    """For a run of what remains: each category's partners, and those from outside the run.

    A target whose probes are `sound` may partner in a category that it does not need itself.
    """
    assert run.needed_by is not None
    suspects = suspects_in(fleet.state.open_checks([target.name for target in targets]))
    fit = (
        sound - suspects - fleet.state.notices.in_maintenance.keys() - fleet.state.blocked().keys()
    )
    lendable = [m for m in targets if m.name in fit and not fleet.why_busy(m.name)]
    idle = await idle_peers(run, fleet)
    room = run.max_nodes - len(targets) if run.max_nodes else len(idle)
    partners, borrowed = [], dict[str, Member]()
    for category, needed_by in zip(run.categories, map(set, run.needed_by), strict=True):
        alone, chosen = run.model_copy(update={"categories": (category,)}), []
        alike = defaultdict(list)
        for target in targets if category.needs_peers else ():
            if target.name in needed_by:
                alike[target.kind].append(target)
        for kind, group in alike.items():
            others = [m for m in (*idle, *lendable) if m.kind == kind and m.name not in needed_by]
            for peer in _Want(alone, fleet, group).choose(others):
                if peer.borrowed and len(borrowed) < room:
                    borrowed[peer.name] = peer
                if not peer.borrowed or peer.name in borrowed:
                    chosen.append(peer.name)
        partners.append(tuple(chosen))
    fleet.reservations.extend(run.name, list(borrowed))
    return tuple(partners), list(borrowed.values())


def member_of(agent: RemoteAgent, health: NodeHealth, topology: Topology, fleet: Fleet) -> Member:
    labels = fleet.labels_of(agent.name)
    return Member(
        name=agent.name,
        device=agent.about.device,
        inventory=health.inventory,
        domains=topology.domains(agent.name, labels),
        zone=topology.zone(agent.name, labels),
        platform=labels.get(PLATFORM_LABEL),
    )


class _Want:
    """What the targets of one kind lack."""

    def __init__(self, run: Submitted, fleet: Fleet, targets: list[Member]) -> None:
        self._fleet, self._targets = fleet, targets
        self._in_groups = any(category.spans_nodes for category in run.categories)
        open_ = fleet.state.open_checks([target.name for target in targets])
        retested = (one for one in open_ if any(map(one.is_retested_by, run.categories)))
        group = max((one.conditions.group for one in retested), default=0)
        suspects = suspects_in(open_)
        # A healthy partner for each suspect. The healthy ones also need each other as a reference.
        enough = max(nodes_to_retest(group), len(suspects) + max(len(suspects), PARTNERS - 1))
        self.count = max(enough - len(targets), 0)

        sizes = Counter(target.domains for target in targets)
        healthy = {target.domains for target in targets if target.name not in suspects}
        self.racks = [
            rack
            for rack, size in sizes.items()
            if rack and self._in_groups and (size == 1 or rack not in healthy)
        ]
        """Those that lack a healthy neighbour, without which a bad leaf looks like a bad NIC."""
        self._is_retest = bool(suspects) or any(
            fleet.observed(target.name).repaired_at for target in targets
        )

    def choose(self, idle: list[Member]) -> list[Member]:
        """Nodes that have passed, nearest first. A retest makes do with unproven ones too."""
        ranked = sorted(idle, key=self._closeness, reverse=True)
        proven = [peer for peer in ranked if self._has_passed(peer)]
        ranked = proven + [p for p in ranked if self._is_retest and not self._has_passed(p)]
        first_of = {peer.domains: peer for peer in reversed(ranked)}
        neighbours = {peer.name: peer for rack in self.racks if (peer := first_of.get(rack))}
        others = [peer for peer in ranked if peer.name not in neighbours]
        return [*neighbours.values(), *others[: max(self.count - len(neighbours), 0)]]

    def _has_passed(self, peer: Member) -> bool:
        return can_lend(self._fleet.state.results_of(peer.name), to_groups=self._in_groups)

    def _closeness(self, peer: Member) -> int:
        """The depth of the innermost domain that the peer shares with any target."""
        return max(len(domain) for domain in enclosing(peer.domains) if domain in self._domains)

    @cached_property
    def _domains(self) -> set[Domain]:
        return {domain for target in self._targets for domain in enclosing(target.domains)}


async def idle_peers(run: Submitted, fleet: Fleet) -> list[Member]:
    """The free nodes outside the run whose probes pass, and that are no suspects."""
    outsiders = fleet.registry.agents.keys() - {
        *run.targets,
        *run.beyond_cap,
        *fleet.state.blocked(),
        *fleet.state.notices.in_maintenance,
    }
    open_ = fleet.state.open_checks(outsiders)
    suspects = suspects_in(open_)
    findings = await fleet.findings(outsiders - suspects)
    topology, idle = fleet.topology.with_keys(run.topology_keys), []
    for name in sorted(findings, key=natural_key):
        agent = fleet.registry.agents.get(name)
        sound = all(finding.status in (Status.PASS, Status.WARN) for finding in findings[name])
        free = not fleet.why_busy(name) and fleet.reservations.is_free(name)
        if agent and agent.health and sound and free:
            peer = member_of(agent, agent.health, topology, fleet)
            idle.append(peer.model_copy(update={"borrowed": True}))
    return idle
