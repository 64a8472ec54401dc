"""The fleet: what is known about every node, live and stored, in one place."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import get_args

from seatrial_aggregator.agents.registry import Registry
from seatrial_aggregator.agents.remote_agent import AgentGoneError, Introduction, RemoteAgent
from seatrial_aggregator.fleet.health.allocatable import compare_with_allocatable
from seatrial_aggregator.fleet.health.peers import compare_with_peers
from seatrial_aggregator.fleet.health.rules import HealthRules
from seatrial_aggregator.fleet.leaves import LeafWatch
from seatrial_aggregator.fleet.notices import Notices
from seatrial_aggregator.fleet.observations import News, Observation, observe
from seatrial_aggregator.fleet.outcomes import outcomes_of
from seatrial_aggregator.fleet.readiness import ReadinessSnapshot
from seatrial_aggregator.fleet.requirement import RequiredChecks
from seatrial_aggregator.fleet.reservations import NodeReservations
from seatrial_aggregator.fleet.scheduler import Scheduler
from seatrial_aggregator.fleet.state import FleetState
from seatrial_aggregator.journal import Journal, JournalError
from seatrial_aggregator.model.fingerprint import Fingerprint
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.topology.domains import Domain
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.results.events import Event
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Feature
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_common.errors import InputError
from seatrial_common.model import Model

log = logging.getLogger(__name__)

PROBE_TIMEOUT = 120
_CLEARS_AT_ONCE = 256

_Labels = dict[str, str]
_UNOBSERVED = Observation()


class NodeRecord(Model):
    about: Introduction
    observed: Observation = _UNOBSERVED


class Fleet:
    def __init__(
        self,
        journal: Journal,
        stored: Iterable[str],
        state: FleetState,
        *,
        lease: float,
        topology: Topology,
        rules: HealthRules,
        scheduler: Scheduler | None = None,
        requirement: RequiredChecks | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.clock = clock
        records = [NodeRecord.model_validate_json(text) for text in stored]
        self.registry = Registry([record.about for record in records], lease=lease, clock=clock)
        self.reservations = NodeReservations()
        self.topology = topology
        self.scheduler = scheduler or Scheduler()
        self.scheduler.on_busy = self._stop_trials
        self.scheduler.on_devices = self._note_devices
        self.state = state
        self.requirement = requirement or RequiredChecks()
        self.on_cleared: list[Callable[[str], None]] = []
        """Told of an operator's clear, before the state's listeners."""
        self.on_news: list[Callable[[str, News], None]] = []
        """Told what is new in a node's report."""
        self.events: dict[str, tuple[Event, ...]] = {}
        """Each node's open and held faults. The fault coordinator keeps this current."""
        self._revision = 0
        self.devices_revision = 0
        """Rises whenever a node offers pods other devices, which may change findings."""
        self.leaves = LeafWatch(self.registry, state, self._rack_of, clock)
        self.registry.on_change += [self._observe, self.leaves.observe]
        self._observed = {record.about.node: record.observed for record in records}
        self._joined_labels: dict[str, tuple[_Labels, _Labels, _Labels]] = {}
        self._compared: tuple[object, dict[str, list[Finding]]] = None, {}
        self._journal = journal
        self._rules = rules
        self._tick = min(lease / 8, 1)
        self._expire()

    @property
    def revision(self) -> int:
        """Rises whenever an agent, a device or the state changes, so a loop can skip a turn."""
        return self._revision + self.state.revision

    def labels(self) -> dict[str, dict[str, str]]:
        """Every node that can be a target. In a cluster, that is not only those with an agent."""
        agents, listings = self.registry.agents, self.scheduler.listings
        if listings is None:
            return {name: agent.about.labels for name, agent in agents.items()}
        return {n: self.labels_of(n) for n, one in listings.items() if one.has_gpus or n in agents}

    def labels_of(self, name: str) -> dict[str, str]:
        agent, listing = self.registry.agents.get(name), (self.scheduler.listings or {}).get(name)
        own, listed = agent.about.labels if agent else {}, listing.labels if listing else {}
        if not own or not listed:
            return own or listed
        known = self._joined_labels.get(name)
        if not known or known[0] is not own or known[1] is not listed:
            known = self._joined_labels[name] = own, listed, own | listed
        return known[2]

    def observed(self, name: str) -> Observation:
        return self._observed.get(name, _UNOBSERVED)

    def faults_of(self, name: str) -> tuple[Finding, ...] | None:
        """Those of its last report, which stand until its agent says otherwise."""
        return self.observed(name).faults or None

    def tenant_on(self, name: str) -> str | None:
        agent = self.registry.agents.get(name)
        health = agent.health if agent and agent.is_connected else None
        return self.scheduler.tenant_on(name) or (health.busy if health else None)

    def why_busy(self, name: str) -> str | None:
        """A tenant, or maintenance."""
        return self.scheduler.why_busy(name) or self.tenant_on(name)

    def why_in_maintenance(self, name: str) -> str | None:
        """Set by an operator. Only a run that names the node afterwards may load it."""
        window = self.state.notices.maintenance_of(name)
        return f"it is in maintenance: {window}" if window else None

    def why_absent(self, name: str) -> str:
        what = "its agent is not connected" if name in self.registry.agents else "it has no agent"
        return ": ".join(filter(None, [what, self.scheduler.why_no_agent(name)]))

    async def run_forever(self) -> None:
        """Expire silent agents and old passes, and store what has changed in batches."""
        while True:
            await self.clock.sleep(self._tick)
            self.registry.expire()
            self.leaves.review()
            self._expire()
            try:
                await self.save()
            except JournalError as error:
                log.debug("will store the nodes later: %s", error)

    async def save(self) -> None:
        names = set(self.registry.unsaved)
        records = {name: self._record(name) for name in names}
        self.registry.unsaved.clear()
        try:
            # The state first. A reboot that is stored without the pass it ended is not seen again.
            await self.state.save()
            if records:
                known = self.registry.agents
                await self._journal.save_nodes({n: r for n, r in records.items() if n in known})
        except JournalError:
            self.registry.unsaved |= names & self.registry.agents.keys()
            raise

    def snapshot(self) -> ReadinessSnapshot:
        return ReadinessSnapshot(
            self.state.results(),
            self.state.blocked(),
            self.requirement,
            self._without_partner(),
            self.features(),
            self.state.notices.in_maintenance,
        )

    def features(self) -> dict[str, tuple[Feature, ...]]:
        """By node, the features of any node of its hardware, since a fault may hide its own."""
        shown = {(one.hardware, one.features) for one in self._observed.values()}
        of_hardware = {
            hardware: tuple(sorted({f for h, own in shown if h == hardware for f in own or ()}))
            for hardware, _ in shown
        }
        return {
            name: of_hardware[one.hardware]
            for name, one in self._observed.items()
            if one.features is not None
        }

    def features_of(self, names: Iterable[str]) -> set[Feature]:
        """Those that any of these nodes has, or may turn out to have."""
        known = list(map(self.features().get, names))
        return set(get_args(Feature)) if None in known else {f for own in known for f in own or ()}

    async def findings(self, names: Iterable[str]) -> Mapping[str, tuple[Finding, ...]]:
        """Each connected node's own findings, with what peers, scheduler and rules add."""
        agents = self.registry.agents
        healths = {name: a.health for name, a in agents.items() if a.is_connected and a.health}
        labels = {name: self.labels_of(name) for name in names if name in healths}
        listings, revision = dict(self.scheduler.listings or {}), self.devices_revision

        def judge() -> dict[str, tuple[Finding, ...]]:
            inventories = {name: health.inventory for name, health in healths.items()}
            basis, (earlier, added) = (revision, inventories), self._compared
            if basis != earlier:
                added = compare_with_peers(healths)
                for name, found in compare_with_allocatable(healths, listings).items():
                    added.setdefault(name, []).extend(found)
            self._compared = basis, added
            return {
                name: (
                    *healths[name].findings,
                    *added.get(name, ()),
                    *self._rules.judge(name, healths[name], labels[name]),
                )
                for name in labels
            }

        found = await asyncio.to_thread(judge)
        return {name: self.leaves.excusing(name, own) for name, own in found.items()}

    async def record(self, run: RunState, at: datetime) -> None:
        """Take a finished run's verdicts into the state."""
        topology = self.topology.with_keys(run.submitted.topology_keys)
        places = {name: topology.domains(name, labels) for name, labels in self.labels().items()}
        outcomes = await asyncio.to_thread(outcomes_of, run, at, self.state.fabric_faults, places)
        changes = {
            name: next(
                Fingerprint.of(member.inventory).changes_to(self.observed(name).fingerprint), None
            )
            for name, member in run.members.items()
            if outcomes and name in self.registry.agents
        }
        self.state.record(run, outcomes, changes)

    async def set_notices(self, notices: Notices) -> None:
        """A trial stops at once on a node whose maintenance has just begun."""
        before = self.state.notices.in_maintenance
        self.state.set_notices(notices)
        for name in notices.in_maintenance.keys() - before.keys():
            self._stop_trials(name, self.why_in_maintenance(name) or "")
        await self.save()

    async def clear(self, name: str) -> None:
        """Release latched faults and old verdicts. The node must earn its pass again."""
        try:
            await self.registry.find(name).probe(clear=True, within=PROBE_TIMEOUT)
        except AgentGoneError as error:
            raise InputError(f"cannot clear {name}: {error}. Start its agent first.") from None
        now = self.clock.now()
        repaired = {"changed_at": now, "repaired_at": now}
        self._observed[name] = self.observed(name).model_copy(update=repaired)
        self.registry.unsaved.add(name)
        for listener in self.on_cleared:
            listener(name)
        self.state.clear(name)
        await self.save()

    async def clear_all(self, names: Sequence[str]) -> None:
        """None is cleared if any agent is known to be away, so a range is seldom half done."""
        if away := [name for name in names if not self.registry.find(name).is_connected]:
            raise InputError(
                f"cannot clear {brief_ranges(away)}: the agent is not connected. A node's faults "
                "are stored by its agent, so start that first. No node was cleared."
            )
        waiting, errors = iter(names), {}

        async def take_turns() -> None:
            for name in waiting:
                try:
                    await self.clear(name)
                except InputError as error:
                    errors[name] = error

        await asyncio.gather(*(take_turns() for _ in names[:_CLEARS_AT_ONCE]))
        if errors:
            rest = f" All but {brief_ranges(errors)} were cleared." * (len(errors) < len(names))
            raise InputError(f"{next(iter(errors.values()))}{rest}")

    async def clear_fabric_fault(self, id_: str) -> None:
        self.state.clear_fabric_fault(id_)
        await self.save()

    async def reset_references(self, category: str | None) -> int:
        """Returns how many there were."""
        dropped = self.state.reset_references(category)
        await self.save()
        return len(dropped)

    async def forget(self, name: str) -> None:
        if self.registry.find(name).is_connected:
            raise InputError(f"{name} is connected. Stop its agent first.")
        if run := self.reservations.holder(name):
            raise InputError(f"{name} is part of {run}. Wait for it to end, or cancel it.")
        self.registry.forget(name)
        self.state.forget(name)
        self.state.keep_faults_among(self.registry.agents)
        for known in (self._observed, self._joined_labels):
            known.pop(name, None)
        self._revision += 1
        await self._journal.delete_node(name)

    def _expire(self) -> None:
        now = self.clock.now()
        self.state.expire_passes(now)
        self.state.set_notices(self.state.notices.at(now))

    def _observe(self, agent: RemoteAgent) -> None:
        self._revision += 1
        if not agent.is_connected or not agent.health:
            return
        name, old = agent.name, self.observed(agent.name)
        new, news = observe(old, agent.health, self.clock.now())
        if new is old:
            return
        self._observed[name] = new
        self.registry.unsaved.add(name)
        if expiry := news.expiry:
            self.state.note_change(name, expiry)
        for listener in self.on_news:
            listener(name, news)

    def _rack_of(self, name: str) -> Domain:
        return self.topology.domains(name, self.labels_of(name))

    def _without_partner(self) -> set[str]:
        """A node that has never reported may be of any hardware, and so is everyone's partner."""
        alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
        for name, labels in self.labels().items():
            if not (hardware := self.observed(name).hardware):
                return set()
            device = self.registry.agents[name].about.device
            alike[device, hardware, self.topology.zone(name, labels)].append(name)
        return {names[0] for names in alike.values() if len(names) == 1}

    def _stop_trials(self, name: str, why: str) -> None:
        if agent := self.registry.agents.get(name):
            agent.make_way(why)

    def _note_devices(self) -> None:
        self.devices_revision += 1
        self._revision += 1

    def _record(self, name: str) -> str:
        about = self.registry.agents[name].about
        return NodeRecord(about=about, observed=self.observed(name)).model_dump_json(
            exclude_none=True
        )
