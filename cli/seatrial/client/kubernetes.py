"""The command line's calls, made through the Kubernetes API."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from seatrial.client.interface import Client, LostContactError, RefusedError, Started
from seatrial.client.kube_aggregator import (
    ANSWER_SECONDS,
    POLL_SECONDS,
    KubeAggregator,
    await_object,
)
from seatrial_aggregator.kube import published
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.model.gate import Gate
from seatrial_aggregator.model.listings import RunList
from seatrial_aggregator.model.origin import Kind
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.requests import GateRequest, Request
from seatrial_common.errors import InputError, suggest

if TYPE_CHECKING:
    from seatrial.client.pools import AllPools

T = TypeVar("T")

_ACCEPT_SECONDS = 60
_OUTAGE_SECONDS = 600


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
            await await_object(api, path, _has_ended, ANSWER_SECONDS, f"cancel {name}")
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
                        fleet = await self._fleet(api)
                        return await fleet.report_of_deleted(f"{self._namespace}/{name}")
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
        return self._of_fleet(lambda fleet: fleet.categories()).json_text()

    def nodes(self) -> str:
        return self._of_fleet(lambda fleet: fleet.nodes()).json_text()

    def node(self, name: str) -> str:
        return self._of_fleet(lambda fleet: fleet.node(name))

    def ask(self, request: Request) -> str:
        async def ask(api: Api) -> str:
            answer = await (fleet := await self._fleet(api)).ask(request)
            if isinstance(request, GateRequest) and isinstance(fleet, KubeAggregator):
                await fleet.require_covered(request, Gate.model_validate_json(answer))
            return answer

        return self._run(ask)

    def forget(self, node: str) -> None:
        raise InputError(
            f"in Kubernetes a node is forgotten with its Node: kubectl delete node {node}"
        )

    def status(self) -> str:
        return self._of_fleet(lambda fleet: fleet.status())

    def clear_fabric_fault(self, id_: str) -> None:
        self._of_fleet(lambda fleet: fleet.clear_fabric_fault(id_))

    def reset_references(self, category: str | None) -> int:
        return self._of_fleet(lambda fleet: fleet.reset_references(category))

    def cluster(self) -> str:
        return self._of_fleet(lambda fleet: fleet.cluster())

    def _of_fleet(self, call: Callable[["KubeAggregator | AllPools"], Awaitable[T]]) -> T:
        async def of_fleet(api: Api) -> T:
            return await call(await self._fleet(api))

        return self._run(of_fleet)

    async def _fleet(self, api: Api) -> "KubeAggregator | AllPools":
        if not (index := await published.pool_index(api, self._home)):
            return KubeAggregator(api, self._home)
        from seatrial.client.pools import AllPools

        return AllPools(api, self._home, index)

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
        taken_up = await await_object(api, self._path(name), _is_taken_up, _ACCEPT_SECONDS, what)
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
            await asyncio.sleep(POLL_SECONDS)
        raise LostContactError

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


def _progress(status: Json) -> Progress:
    """The line alone says that a run is delayed, or has yet to start."""
    line = status.get("progress") or "waiting for the aggregator"
    detail = Progress.model_validate(status.get("progressDetail") or {"doing": line})
    return detail if str(detail) == line else Progress(doing=line)


def _is_taken_up(resource: Json) -> bool:
    conditions = resource.get("status", {}).get("conditions", ())
    return any(condition["reason"] != names.WAITING_FOR_POOL for condition in conditions)


def _has_ended(resource: Json) -> bool:
    return "completionTime" in resource.get("status", {})
