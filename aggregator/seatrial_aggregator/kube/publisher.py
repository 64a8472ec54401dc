"""Publishes the fleet's state and the pools in ConfigMaps, for clients with only a kubeconfig.

The ConfigMaps outlast the aggregator that wrote them. So the Lease says that they are out of date
until this aggregator has written them, and whenever it cannot.
"""

import asyncio
import logging
import time

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.summaries import status_of_fleet
from seatrial_aggregator.history.answers import Answers
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.client.lease import STARTING, Lease
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.model.listings import CategoryList, FleetStatus, PublishedFleet
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.runs.under_way import runs_under_way
from seatrial_common.model import Document
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_SHARE_OF_TIME = 0.05
"""A large fleet is always changing, and publishing it must not crowd out the rest."""


class Publisher:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        manager: Manager,
        answers: Answers,
        catalog: CategoryList,
        scheduler: KubernetesScheduler,
        lease: Lease,
    ) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = manager
        self._answers = answers
        self._catalog = catalog
        self._scheduler = scheduler
        self._lease = lease
        self._config_maps = names.core(scheduler.namespace, "configmaps")
        self._published: dict[str, list[Json]] = {}
        self._status: FleetStatus | None = None
        is_home = scheduler.namespace == scheduler.pools.home
        self._out_of_date = dict.fromkeys([names.FLEET, *[names.POOLS] * is_home], STARTING)
        """The reason, for each document that is."""

    async def publish_fleet_forever(self) -> None:
        published, problem = None, LastProblem()
        while True:
            began = time.process_time()
            try:
                await self._forget_deleted_nodes()
                runs = runs_under_way(self._manager)
                # The gate reads what a run has found so far from the fleet's own document.
                found = [(run.name, run.failing_nodes, run.fabric_faults) for run in runs]
                if (state := (found, self._fingerprint())) != published:
                    await self._publish()
                    published = state
                elif self._status and runs != self._status.runs:
                    await self._publish_status(self._status.model_copy(update={"runs": runs}))
                problem.clear()
                self._note_outcome(names.FLEET, None)
            except (ApiError, JournalError) as error:
                published = None
                self._note_outcome(names.FLEET, error)
                if problem.is_new(error):
                    log.warning("publishing the fleet: %s", error)
            await asyncio.sleep(
                min(max((time.process_time() - began) / _SHARE_OF_TIME, _TICK_SECONDS), 60)
            )

    async def publish_pools_forever(self) -> None:
        """In a loop of its own, since the fleet's may rest for a minute and hide a new pool."""
        scheduler, published, problem = self._scheduler, None, LastProblem()
        while True:
            pools = scheduler.pools
            try:
                # Without pools, only the first pass has anything to do.
                if (revision := scheduler.revision if pools.declared else -1) != published:
                    if pools.declared:
                        index = await asyncio.to_thread(pools.index, dict(scheduler.cluster))
                        await self._write(names.POOLS, "pools.json.gz", index)
                    else:
                        for number in range(len(self._published.get(names.POOLS, [])) or 1):
                            await self._api.delete(f"{self._config_maps}/{names.POOLS}-{number}")
                        self._published.pop(names.POOLS, None)
                    published = revision
                problem.clear()
                self._note_outcome(names.POOLS, None)
            except ApiError as error:
                self._note_outcome(names.POOLS, error)
                if problem.is_new(error):
                    log.warning("publishing the pools: %s", error)
            await asyncio.sleep(_TICK_SECONDS)

    def _note_outcome(self, document: str, error: Exception | None) -> None:
        if error:
            self._out_of_date[document] = f"it cannot write {document}: {error!s:.300}"
        else:
            self._out_of_date.pop(document, None)
        self._lease.set_out_of_date(next(iter(self._out_of_date.values()), None))

    async def _forget_deleted_nodes(self) -> None:
        fleet = self._fleet
        if gone := fleet.registry.agents.keys() - fleet.labels().keys():
            # A mistake in a selector must not erase what is known against a node.
            gone -= self._scheduler.unassigned().keys()
        for name in gone:
            if not fleet.registry.agents[name].is_connected and not fleet.reservations.holder(name):
                await fleet.forget(name)

    def _fingerprint(self) -> list[object]:
        """Cheap to compare, because whatever has not changed is still the same object."""
        fleet, agents = self._fleet, self._fleet.registry.agents
        return [
            (
                name,
                labels,
                (agent.about, agent.health)
                if agent and agent.is_connected
                else fleet.why_absent(name),
                fleet.state.revision,
                fleet.faults_of(name),
                fleet.events.get(name),
                fleet.reservations.holder(name),
                fleet.why_busy(name),
                fleet.devices_revision,
            )
            for name, labels in fleet.labels().items()
            for agent in [agents.get(name)]
        ]

    async def _publish(self) -> None:
        view = await self._answers.view(self._fleet.labels())
        status, nodes = status_of_fleet(self._fleet, view), tuple(view.nodes)
        await self._publish_status(status)
        state = PublishedFleet(
            nodes=nodes, status=status, checks=dict(view.known), **dict(self._catalog)
        )
        await self._write(names.FLEET, "fleet.json.gz", state)

    async def _publish_status(self, status: FleetStatus) -> None:
        await self._write(names.STATUS, "status.json.gz", status)
        self._status = status

    async def _write(self, name: str, key: str, document: Document) -> None:
        parts = await asyncio.to_thread(lambda: chunks.split(name, key, document.json_text()))
        if parts != (before := self._published.get(name, [])):
            # If this fails halfway, it must be repeated even if the fleet changes back.
            self._published[name] = [{"metadata": old["metadata"]} for old in before]
            for part in parts:
                await self._api.save(self._config_maps, part)
            for surplus in before[len(parts) :]:
                await self._api.delete(f"{self._config_maps}/{surplus['metadata']['name']}")
            self._published[name] = parts
