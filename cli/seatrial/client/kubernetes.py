"""The command line's calls, made through the Kubernetes API."""

import asyncio
import gzip
import json
import os
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from seatrial.client.interface import Client, LostContactError, RefusedError, Started
from seatrial_aggregator.history.node_detail import without_history
from seatrial_aggregator.kube import published
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.model.listings import CategoryList, NodeList, RunList
from seatrial_aggregator.model.origin import Kind
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.requests import GateRequest, Request
from seatrial_aggregator.report.cluster_info import describe_cluster
from seatrial_common.errors import InputError, suggest

T = TypeVar("T")

_POLL_SECONDS = 0.5
_ACCEPT_SECONDS = 60
_ANSWER_SECONDS = 180
_OUTAGE_SECONDS = 600
_FRESH_FOR_A_GATE = timedelta(minutes=1)
"""An aggregator that has died publishes no new fault. A clock that is ahead shuts the gate."""


class KubeClient(Client):
    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None,
        namespace: str | None,
        *,
        kind: Kind = "Certification",
    ) -> None:
        if not (credentials := load_credentials(kubeconfig, context)):
            raise InputError(
                "there is no aggregator to ask. Give --aggregator HOST:PORT, or a kubeconfig."
                if kind == "Certification"
                else f"a {kind} runs as Kubernetes Jobs, and there is no kubeconfig. Give one."
            )
        self._kind = kind
        self._credentials = credentials
        self._namespace_given = namespace
        self._namespace = namespace or credentials.namespace
        self._home = os.environ.get("SEATRIAL_NAMESPACE") or names.DEFAULT_NAMESPACE

    def start(self, document: str) -> Started:
        resource = json.loads(document)
        metadata = resource.setdefault("metadata", {})
        own = metadata.setdefault("namespace", self._namespace)
        if self._namespace_given not in (None, own):
            raise RefusedError(f"metadata.namespace: it is {own}, and -n says {self._namespace}.")
        self._namespace = own
        if "name" not in metadata:
            metadata["generateName"] = "cert-" if self._kind == "Certification" else "run-"
        return self._run(
            lambda api: self._submit(api, resource | {"apiVersion": names.API_VERSION})
        )

    def follow(self, name: str, on_progress: Callable[[Progress], None]) -> None:
        self._run(lambda api: self._follow(api, name, on_progress))

    def cancel(self, name: str) -> bool:
        async def cancel(api: Api) -> bool:
            if _has_ended(resource := await self._resource(api, name)):
                return False
            path = self._path(resource["metadata"]["name"])
            request = {"metadata": {"annotations": {names.CANCEL_ANNOTATION: "true"}}}
            await api.call("PATCH", path, request)
            await self._await(api, path, _has_ended, _ANSWER_SECONDS, f"cancel {name}")
            return True

        return self._run(cancel)

    def report(self, name: str) -> str:
        async def report(api: Api) -> str:
            try:
                resource = await self._resource(api, name)
            except InputError as unknown:
                # NVSentinel deletes the Certification of each attempt to validate a node.
                with suppress(InputError, ApiError):
                    if self._kind == "Certification":
                        reply = await self._ask(api, "report", f"{self._namespace}/{name}")
                        return str(reply["answer"])
                raise unknown from None
            return await published.report(api, resource)

        return self._run(report)

    def resource(self, name: str) -> Json:
        return self._run(lambda api: self._resource(api, name))

    def certifications(self) -> str:
        async def summaries(api: Api) -> str:
            found = [published.summary(one) async for one in api.items(self._path())]
            return RunList(
                certifications=tuple(sorted(found, key=lambda r: r.started_at))
            ).json_text()

        return self._run(summaries)

    def categories(self) -> str:
        state = self._run(lambda api: published.fleet(api, self._home))
        return CategoryList(categories=state.categories, suites=state.suites).json_text()

    def nodes(self) -> str:
        return NodeList(
            nodes=self._run(lambda api: published.fleet(api, self._home)).nodes
        ).json_text()

    def node(self, name: str) -> str:
        async def node(api: Api) -> str:
            try:
                return str((await self._ask(api, "show", name))["answer"])
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                why = f"asking for it takes the right to create ConfigMaps in {self._home}."
                return without_history(await published.fleet(api, self._home), name, why)

        return self._run(node)

    def ask(self, request: Request) -> str:
        async def ask(api: Api) -> str:
            try:
                return str((await self._ask(api, "ask", request.as_json()))["answer"])
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
            from seatrial_aggregator.fleet.questions.published import answer_from

            if isinstance(request, GateRequest):
                await published.require_aggregator(api, self._home, within=_FRESH_FOR_A_GATE)
            fleet, now = await published.fleet(api, self._home), datetime.now(UTC)
            why = f"asking the aggregator takes the right to create ConfigMaps in {self._home}."
            return answer_from(fleet, request, now, why_not=why).json_text()

        return self._run(ask)

    def forget(self, node: str) -> None:
        raise InputError(
            f"in Kubernetes a node is forgotten with its Node: kubectl delete node {node}"
        )

    def status(self) -> str:
        return self._run(lambda api: published.document(api, self._home, names.STATUS))

    def clear_fabric_fault(self, id_: str) -> None:
        self._run(lambda api: self._ask(api, "clear-fabric", id_))

    def reset_references(self, category: str | None) -> int:
        reply = self._run(lambda api: self._ask(api, "reset-references", category or ""))
        return int(reply["answer"])

    def cluster(self) -> str:
        return describe_cluster(
            *self._run(lambda api: published.survey(api, self._home))
        ).json_text()

    async def _ask(self, api: Api, verb: str, subject: str) -> Json:
        await published.require_aggregator(api, self._home)
        metadata = {"generateName": f"seatrial-{verb}-", "labels": {names.REQUEST_LABEL: verb}}
        config_maps = names.core(self._home, "configmaps")
        request = await api.create(config_maps, {"metadata": metadata, "data": {verb: subject}})
        path = f"{config_maps}/{request['metadata']['name']}"
        parts: list[str] = []
        try:
            answered = await self._await(
                api, path, lambda one: verb not in one["data"], _ANSWER_SECONDS, "answer"
            )
            if "error" in (reply := answered["data"]):
                raise InputError(reply["error"])
            if parts := [f"{path}-{number}" for number in range(int(reply.get("parts", 0)))]:
                return {"answer": chunks.join([await api.get(part) for part in parts])}
            return {"answer": _unpacked(reply)} if "packed" in reply else dict(reply)
        finally:
            for one in (path, *parts):
                await api.delete(one)

    async def _submit(self, api: Api, resource: Json) -> Started:
        try:
            name = (await api.create(self._path(), resource))["metadata"]["name"]
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                raise RefusedError(f"metadata.name: {error}. Choose another with --name.") from None
            if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                raise RefusedError(str(error)) from None
            raise
        what = f"start {name}, which stays queued"
        taken_up = await self._await(api, self._path(name), _is_taken_up, _ACCEPT_SECONDS, what)
        if why := published.refusal(taken_up):
            # As with a direct connection, bad input leaves nothing behind and the name free.
            await api.delete(self._path(name))
            raise RefusedError(why)
        status = taken_up["status"]
        return Started(name, status.get("totalNodes", 0), tuple(status.get("notes", ())))

    async def _follow(self, api: Api, name: str, on_progress: Callable[[Progress], None]) -> None:
        heard, last = time.monotonic(), None
        while time.monotonic() - heard < _OUTAGE_SECONDS:
            try:
                resource = await self._resource(api, name)
            except ApiError as error:
                # A restarting API server refuses everyone for a moment.
                if not last or not (error.is_transient or error.status == HTTPStatus.FORBIDDEN):
                    raise
                progress = Progress(doing="lost the Kubernetes API; waiting for it to return")
            else:
                if _has_ended(resource):
                    return
                heard = time.monotonic()
                progress = _progress(resource.get("status", {}))
            if progress != last:
                on_progress(last := progress)
            await asyncio.sleep(_POLL_SECONDS)
        raise LostContactError

    async def _await(
        self, api: Api, path: str, is_done: Callable[[Json], bool], seconds: float, what: str
    ) -> Json:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                wait = _POLL_SECONDS / 16
                while not is_done(found := await api.get(path)):  # noqa: ASYNC110
                    await asyncio.sleep(wait := min(2 * wait, _POLL_SECONDS / 2))
                return found
        raise InputError(f"the aggregator did not {what}. See: seatrial cluster info")

    async def _resource(self, api: Api, name: str) -> Json:
        """By its own name, or by its run's, which is all that `seatrial nodes` shows."""
        if resource := await api.find(self._path(name)):
            return resource
        own = [one async for one in api.items(self._path())]
        known = [one["metadata"]["name"] for one in own]
        for one in (one for one in own if one.get("status", {}).get("run") == name):
            return one
        raise InputError(
            f"namespace {self._namespace} has no {self._kind} named {name!r}. "
            f"{suggest(name, known)}"
        )

    def _path(self, name: str | None = None) -> str:
        collection = names.resources(self._kind, quote(self._namespace, safe=""))
        return collection if name is None else f"{collection}/{quote(name, safe='') or '-'}"

    def _run(self, call: Callable[[Api], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with connect(self._credentials) as api:
                return await call(api)

        try:
            return asyncio.run(connected())
        except ApiError as error:
            no_such_kind = error.status == HTTPStatus.NOT_FOUND and "page not found" in str(error)
            raise InputError(published.NOT_INSTALLED if no_such_kind else f"{error}") from None


def _unpacked(reply: Json) -> str:
    return gzip.decompress(b64decode(reply["packed"])).decode()


def _progress(status: Json) -> Progress:
    """The line alone says that a run is delayed, or has yet to start."""
    line = status.get("progress") or "waiting for the aggregator"
    detail = Progress.model_validate(status.get("progressDetail") or {"doing": line})
    return detail if str(detail) == line else Progress(doing=line)


def _is_taken_up(resource: Json) -> bool:
    return "conditions" in resource.get("status", {})


def _has_ended(resource: Json) -> bool:
    return "completionTime" in resource.get("status", {})
