"""The fleet: what is known about every node, live and stored, in one place."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from seatrial_aggregator.fleet import standings
from seatrial_aggregator.fleet.agent import AgentGoneError, Introduction
from seatrial_aggregator.fleet.leases import Leases
from seatrial_aggregator.fleet.registry import Registry
from seatrial_aggregator.fleet.scheduler import Scheduler
from seatrial_aggregator.fleet.standings import Standing
from seatrial_aggregator.fleet.topology import Topology
from seatrial_aggregator.fleet_health import HealthRules, compare_with_peers
from seatrial_aggregator.journal import Journal, JournalError
from seatrial_catalog.errors import InputError
from seatrial_catalog.findings import Finding
from seatrial_catalog.model import Model
from seatrial_catalog.resolve import Category
from seatrial_catalog.verdict import Verdict

log = logging.getLogger(__name__)

PROBE_TIMEOUT = 120


class NodeRecord(Model):
    about: Introduction
    standings: tuple[Standing, ...] = ()


class Fleet:
    def __init__(
        self,
        journal: Journal,
        stored: Iterable[str],
        *,
        lease: float,
        topology: Topology,
        rules: HealthRules,
        scheduler: Scheduler | None = None,
    ) -> None:
        records = [NodeRecord.model_validate_json(text) for text in stored]
        self.registry = Registry((record.about for record in records), lease=lease)
        self.leases = Leases()
        self.topology = topology
        self.scheduler = scheduler or Scheduler()
        self.scheduler.on_tenant = self._make_way
        self.standings = {record.about.node: record.standings for record in records}
        self.on_standings: list[Callable[[str], None]] = []
        """Told the name of each node whose standings have changed. They must not block."""
        self._journal = journal
        self._rules = rules
        self._tick = min(lease / 8, 1)

    def labels(self) -> dict[str, dict[str, str]]:
        """Every node that can be a target. In a cluster, that is not only those with an agent."""
        agents, listings = self.registry.agents, self.scheduler.listings
        if listings is None:
            return {name: agent.about.labels for name, agent in agents.items()}
        return {n: self.labels_of(n) for n, one in listings.items() if one.has_gpus or n in agents}

    def labels_of(self, name: str) -> dict[str, str]:
        agent, listing = self.registry.agents.get(name), (self.scheduler.listings or {}).get(name)
        own, listed = agent.about.labels if agent else {}, listing.labels if listing else {}
        return own | listed if own and listed else own or listed

    def tenant_on(self, name: str) -> str | None:
        agent = self.registry.agents.get(name)
        health = agent.health if agent and agent.is_connected else None
        return self.scheduler.tenant_on(name) or (health.busy if health else None)

    def why_absent(self, name: str) -> str:
        what = "its agent is not connected" if name in self.registry.agents else "it has no agent"
        return ": ".join(filter(None, [what, self.scheduler.why_no_agent(name)]))

    async def tend(self) -> None:
        """Expire silent agents, and store new ones in batches."""
        while True:
            await asyncio.sleep(self._tick)
            self.registry.expire()
            try:
                await self.save()
            except JournalError as error:
                log.debug("will store the nodes later: %s", error)

    async def save(self) -> None:
        if names := set(self.registry.unsaved):
            self.registry.unsaved.clear()
            try:
                await self._journal.save_nodes({name: self._record(name) for name in names})
            except JournalError:
                self.registry.unsaved |= names & self.registry.agents.keys()
                raise

    async def findings(self, names: Iterable[str]) -> Mapping[str, tuple[Finding, ...]]:
        """Each connected node's own findings, with what its peers and the rules add."""
        agents = self.registry.agents
        healths = {name: a.health for name, a in agents.items() if a.is_connected and a.health}
        labels = {name: self.labels_of(name) for name in names if name in healths}

        def judge() -> dict[str, tuple[Finding, ...]]:
            beside_peers = compare_with_peers(healths)
            return {
                name: (
                    *healths[name].findings,
                    *beside_peers.get(name, ()),
                    *self._rules.judge(name, healths[name], labels[name]),
                )
                for name in labels
            }

        return await asyncio.to_thread(judge)

    def record_verdict(self, run: str, category: Category, verdict: Verdict, at: datetime) -> None:
        common = {
            "category": category.name,
            "scale": category.scale,
            "certification": run,
            "at": at,
        }
        for name, outcome in standings.outcomes(verdict):
            if name in self.registry.agents:
                new = Standing.model_validate(common | outcome)
                self._set_standings(name, standings.updated(self.standings.get(name, ()), new))

    async def clear(self, name: str) -> None:
        """Release latched faults and old verdicts. The node must earn its pass again."""
        try:
            await self.registry.find(name).probe(clear=True, within=PROBE_TIMEOUT)
        except AgentGoneError as error:
            raise InputError(f"cannot clear {name}: {error}. The agent holds its faults.") from None
        self._set_standings(name, ())
        await self.save()

    async def forget(self, name: str) -> None:
        if self.registry.find(name).is_connected:
            raise InputError(f"{name} is connected. Stop its agent first.")
        if run := self.leases.holder(name):
            raise InputError(f"{name} is part of {run}. Wait for it to end, or cancel it.")
        self.registry.forget(name)
        self.standings.pop(name, None)
        await self._journal.delete_node(name)

    def _set_standings(self, name: str, held: tuple[Standing, ...]) -> None:
        if held != self.standings.get(name, ()):
            self.standings[name] = held
            self.registry.unsaved.add(name)
            for listener in self.on_standings:
                listener(name)

    def _make_way(self, name: str, tenant: str) -> None:
        if agent := self.registry.agents.get(name):
            agent.make_way(tenant)

    def _record(self, name: str) -> str:
        about = self.registry.agents[name].about
        return NodeRecord(about=about, standings=self.standings.get(name, ())).model_dump_json()
