"""Answers the requests, such as `nodes clear`, of a client that has only a kubeconfig.

A request arrives as a ConfigMap, and the answer replaces its data. So the API server does the
authentication, and no client needs a route to the aggregator.
"""

import asyncio
import logging
from base64 import b64encode

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.history.answers import Answers
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, retry_transient
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.runs.manager import Manager
from seatrial_common.errors import InputError

log = logging.getLogger(__name__)

_VERBS = {"ask", "clear-fabric", "reset-references", "show", "report"}
_TICK_SECONDS = 1
_ANSWERS_AT_ONCE = 4
_LONGEST_ANSWER = 1_000_000


class ClientRequests:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        manager: Manager,
        history: HistoryRecorder,
        answers: Answers,
        *,
        namespace: str,
    ) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = manager
        self._history = history
        self._answers = answers
        self._config_maps = names.core(namespace, "configmaps")
        self._asked, self._turns = asyncio.Event(), asyncio.Semaphore(_ANSWERS_AT_ONCE)
        self.requests = Informer(
            api,
            self._config_maps,
            _unanswered,
            lambda old, new: self._asked.set(),
            labelSelector=names.REQUEST_LABEL,
        )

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
        except Exception:
            # The request would still be there after a restart, and would stop that one too.
            log.exception("answering %s: internal error", request["metadata"]["name"])
            reply = {"error": "the aggregator met an internal error. Its log has the details."}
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


def _unanswered(item: Json) -> Json | None:
    return item if item.get("data", {}).keys() & _VERBS else None
