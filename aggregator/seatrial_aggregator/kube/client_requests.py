"""What a client with only a kubeconfig needs besides Certifications.

The fleet's state is published in ConfigMaps, and a request, such as `nodes clear`, arrives as one.
So the API server does the authentication, and no client needs a route to the aggregator.
"""

import asyncio
import logging
import time
from base64 import b64encode

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.summaries import status_of_fleet, summarise_nodes
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.model.listings import CategoryList, NodeList, PublishedFleet
from seatrial_aggregator.runs.manager import Manager
from seatrial_common.errors import InputError
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_VERBS = {"clear", "clear-fabric", "reset-references", "show", "report"}
_TICK_SECONDS = 1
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
        namespace: str,
    ) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = manager
        self._history = history
        self._catalog = catalog
        self._config_maps = names.core(namespace, "configmaps")
        self._published: list[Json] = []
        self.requests = Informer(
            api, self._config_maps, _unanswered, labelSelector=names.REQUEST_LABEL
        )

    async def publish_forever(self) -> None:
        published, problem = None, LastProblem()
        while True:
            began = time.process_time()
            try:
                await self._forget_deleted_nodes()
                if (state := self._fingerprint()) != published:
                    await self._publish()
                    published = state
                problem.clear()
            except (ApiError, JournalError) as error:
                if problem.is_new(error):
                    log.warning("publishing the fleet: %s", error)
            await asyncio.sleep(
                min(max((time.process_time() - began) / _SHARE_OF_TIME, _TICK_SECONDS), 60)
            )

    async def answer_forever(self) -> None:
        while True:
            for request in list(self.requests.items.values()):
                try:
                    await self._answer(request)
                except ApiError as error:
                    log.warning("answering %s: %s", request["metadata"]["name"], error)
            await asyncio.sleep(_TICK_SECONDS)

    async def _answer(self, request: Json) -> None:
        asked = request["data"]
        try:
            if "clear" in asked:
                await self._fleet.clear(asked["clear"])
                nodes = await summarise_nodes(self._fleet, [asked["clear"]])
                reply = {"answer": NodeList(nodes=tuple(nodes)).json_text()}
            elif "clear-fabric" in asked:
                await self._fleet.clear_fabric_fault(asked["clear-fabric"])
                reply = {"answer": ""}
            elif "reset-references" in asked:
                dropped = await self._fleet.reset_references(asked["reset-references"] or None)
                reply = {"answer": str(dropped)}
            elif "report" in asked:
                reply = _packed(await self._manager.report_of_deleted(asked["report"]))
            else:
                reply = _packed((await self._history.detail(asked["show"])).json_text())
        except (InputError, JournalError) as error:
            reply = {"error": str(error)}
        path = f"{self._config_maps}/{request['metadata']['name']}"
        await self._api.call("PUT", path, request | {"data": reply})

    async def _forget_deleted_nodes(self) -> None:
        fleet = self._fleet
        for name in fleet.registry.agents.keys() - fleet.labels().keys():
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
        nodes = await summarise_nodes(self._fleet, self._fleet.labels())
        state = PublishedFleet(
            nodes=tuple(nodes), status=status_of_fleet(self._fleet, nodes), **dict(self._catalog)
        )
        parts = await asyncio.to_thread(
            lambda: chunks.split(names.FLEET, "fleet.json.gz", state.json_text())
        )
        if parts != self._published:
            for part in parts:
                await self._api.save(self._config_maps, part)
            for surplus in self._published[len(parts) :]:
                await self._api.delete(f"{self._config_maps}/{surplus['metadata']['name']}")
            self._published = parts


def _packed(document: str) -> Json:
    """A long one may not fit in a ConfigMap as text."""
    packed = b64encode(chunks.compress(document)).decode()
    if len(packed) > _LONGEST_ANSWER:
        raise InputError("the answer is too large for a ConfigMap.")
    return {"packed": packed}


def _unanswered(item: Json) -> Json | None:
    return item if item.get("data", {}).keys() & _VERBS else None
