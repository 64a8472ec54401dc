"""What a client with only a kubeconfig needs besides Certifications.

The fleet's state is published in ConfigMaps, and a request, such as `nodes clear`, arrives as one.
So the API server does the authentication, and no client needs a route to the aggregator.
"""

import asyncio
import logging
import time
from base64 import b64encode

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.summaries import status_of_fleet
from seatrial_aggregator.history.answers import Answers
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, retry_transient
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.model.listings import CategoryList, FleetStatus, PublishedFleet
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.runs.under_way import runs_under_way
from seatrial_common.errors import InputError
from seatrial_common.model import Document
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_VERBS = {"ask", "clear-fabric", "reset-references", "show", "report"}
_TICK_SECONDS = 1
_ANSWERS_AT_ONCE = 4
_LONGEST_ANSWER = 1_000_000
_SHARE_OF_TIME = 0.05
"""A large fleet is always changing, and publishing it must not crowd out the rest."""


class ClientRequests:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        manager: Manager,
        history: HistoryRecorder,
        catalog: CategoryList,
        *,
        scheduler: KubernetesScheduler,
    ) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = manager
        self._history = history
        self._catalog = catalog
        self._answers = Answers(fleet, manager, history)
        self._scheduler = scheduler
        self._config_maps = names.core(scheduler.namespace, "configmaps")
        self._published: dict[str, list[Json]] = {}
        self._status: FleetStatus | None = None
        self._asked, self._turns = asyncio.Event(), asyncio.Semaphore(_ANSWERS_AT_ONCE)
        self.requests = Informer(
            api,
            self._config_maps,
            _unanswered,
            lambda old, new: self._asked.set(),
            labelSelector=names.REQUEST_LABEL,
        )

    async def publish_forever(self) -> None:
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
            except (ApiError, JournalError) as error:
                if problem.is_new(error):
                    log.warning("publishing the fleet: %s", error)
            await asyncio.sleep(
                min(max((time.process_time() - began) / _SHARE_OF_TIME, _TICK_SECONDS), 60)
            )

    async def publish_pools_forever(self) -> None:
        """Apart from the fleet, which may take a minute. Until then clients miss a new pool."""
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
            except ApiError as error:
                if problem.is_new(error):
                    log.warning("publishing the pools: %s", error)
            await asyncio.sleep(_TICK_SECONDS)

    async def answer_forever(self) -> None:
        """Side by side, so that a slow request does not hold up a gate."""
        answering: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._asked.clear()
                answering = {key: task for key, task in answering.items() if not task.done()}
                for key, request in self.requests.items.items():
                    if key not in answering:
                        answering[key] = tasks.create_task(self._answer_once(request))
                await self._fleet.clock.wait(self._asked, _TICK_SECONDS)

    async def _answer_once(self, request: Json) -> None:
        """A change must not be made twice, so a failure to reply only repeats the reply."""
        name = request["metadata"]["name"]
        async with self._turns:
            reply = await self._answer(request)
        metadata = {k: v for k, v in request["metadata"].items() if k != "resourceVersion"}
        path, body = f"{self._config_maps}/{name}", {"metadata": metadata, "data": reply}
        try:
            await retry_transient(lambda: self._api.call("PUT", path, body))
        except ApiError as error:
            log.warning("answering %s: %s", name, error)
        key = f"{request['metadata']['namespace']}/{name}"
        while key in self.requests.items:  # noqa: ASYNC110
            await asyncio.sleep(_TICK_SECONDS)

    async def _answer(self, request: Json) -> Json:
        asked = request["data"]
        try:
            if "ask" in asked:
                reply = await self._packed(request, await self._answers.answer(asked["ask"]))
            elif "clear-fabric" in asked:
                await self._fleet.clear_fabric_fault(asked["clear-fabric"])
                reply = {"answer": ""}
            elif "reset-references" in asked:
                dropped = await self._fleet.reset_references(asked["reset-references"] or None)
                reply = {"answer": str(dropped)}
            elif "report" in asked:
                report = await self._manager.report_of_deleted(asked["report"])
                reply = await self._packed(request, report)
            else:
                detail = await self._history.detail(asked["show"])
                reply = await self._packed(request, detail.json_text())
        except (InputError, JournalError, ApiError) as error:
            reply = {"error": str(error)}
        return reply

    async def _packed(self, request: Json, document: str) -> Json:
        """What does not fit in the request's ConfigMap goes in others, which that one owns."""
        packed = b64encode(await asyncio.to_thread(chunks.compress, document)).decode()
        if len(packed) <= _LONGEST_ANSWER:
            return {"packed": packed}
        name, uid = request["metadata"]["name"], request["metadata"]["uid"]
        parts = await asyncio.to_thread(chunks.split, name, "answer.json.gz", document)
        for part in parts:
            owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}
            part["metadata"]["ownerReferences"] = [owner]
            await self._api.save(self._config_maps, part)
        return {"parts": str(len(parts))}

    async def _forget_deleted_nodes(self) -> None:
        fleet = self._fleet
        if gone := fleet.registry.agents.keys() - fleet.labels().keys():
            # A slip in a selector must not erase what is known against a node.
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
            for part in parts:
                await self._api.save(self._config_maps, part)
            for surplus in before[len(parts) :]:
                await self._api.delete(f"{self._config_maps}/{surplus['metadata']['name']}")
            self._published[name] = parts


def _unanswered(item: Json) -> Json | None:
    return item if item.get("data", {}).keys() & _VERBS else None
