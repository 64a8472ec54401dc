"""One aggregator in a cluster, reached through the ConfigMaps of its namespace."""

import asyncio
import gzip
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from seatrial_aggregator.history.node_detail import without_history
from seatrial_aggregator.kube import published
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.model.gate import Gate
from seatrial_aggregator.model.listings import CategoryList, NodeList
from seatrial_aggregator.model.requests import GateRequest, Request
from seatrial_aggregator.report.cluster_info import describe_cluster
from seatrial_catalog.results.verdict import Result
from seatrial_catalog.spec.certification import Target
from seatrial_common.background import running
from seatrial_common.errors import InputError

POLL_SECONDS = 0.5
ANSWER_SECONDS = 180
_LEASE_POLL_SECONDS = 1
FRESH = timedelta(minutes=1)
"""The oldest Lease that the gate accepts, since a dead aggregator publishes no new fault."""


class KubeAggregator:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    async def status(self) -> str:
        return await published.document(self._api, self._namespace, names.STATUS)

    async def categories(self) -> CategoryList:
        state = await published.fleet(self._api, self._namespace)
        return CategoryList(categories=state.categories, suites=state.suites)

    async def nodes(self) -> NodeList:
        return NodeList(nodes=(await published.fleet(self._api, self._namespace)).nodes)

    async def cluster(self) -> str:
        return describe_cluster(*await published.survey(self._api, self._namespace)).json_text()

    async def node(self, name: str) -> str:
        try:
            return await self._request("show", name)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        why = f"asking for it takes the right to create ConfigMaps in {self._namespace}."
        return without_history(await self.nodes(), name, why)

    async def ask(self, request: Request) -> str:
        try:
            return await self._request("ask", request.as_json())
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        from seatrial_aggregator.fleet.questions.published import answer_from

        if isinstance(request, GateRequest):
            await published.require_aggregator(self._api, self._namespace, within=FRESH)
        fleet, now = await published.fleet(self._api, self._namespace), datetime.now(UTC)
        why = f"asking the aggregator takes the right to create ConfigMaps in {self._namespace}."
        return answer_from(fleet, request, now, why_not=why).json_text()

    async def require_covered(self, asked: GateRequest, gate: Gate) -> None:
        """A selector may also match Nodes of another pool, or Nodes that have only just joined."""
        if asked.nodes or gate.result is not Result.PASSED:
            return
        target = Target(node_selector=asked.labels)
        nodes = (await published.listings(self._api, target)).values()
        matching = sum(node.has_gpus and target.matches_labels(node.labels) for node in nodes)
        if gate.total_nodes < matching:
            raise InputError(
                f"--selector: it matches {matching:,} Nodes, and the aggregator in namespace "
                f"{self._namespace} answered for {gate.total_nodes:,}. To cover all node pools, "
                "set SEATRIAL_NAMESPACE to the first release's namespace. To cover one, add "
                f"{names.POOL_LABEL}=NAME to the selector. If Nodes have just joined, try again."
            )

    async def report_of_deleted(self, resource: str) -> str:
        return await self._request("report", resource)

    async def clear_fabric_fault(self, id_: str) -> None:
        await self._request("clear-fabric", id_)

    async def reset_references(self, category: str | None) -> int:
        return int(await self._request("reset-references", category or ""))

    async def _request(self, verb: str, subject: str) -> str:
        api = self._api
        lease = await published.require_aggregator(api, self._namespace)
        metadata = {"generateName": f"seatrial-{verb}-", "labels": {names.REQUEST_LABEL: verb}}
        config_maps = names.core(self._namespace, "configmaps")
        request = await api.create(config_maps, {"metadata": metadata, "data": {verb: subject}})
        path = f"{config_maps}/{request['metadata']['name']}"
        parts: list[str] = []
        try:
            async with running(self._require_alive(lease)):
                answered = await await_object(
                    api, path, lambda one: verb not in one["data"], ANSWER_SECONDS, "answer"
                )
            if "error" in (reply := answered["data"]):
                raise InputError(reply["error"])
            if parts := [f"{path}-{number}" for number in range(int(reply.get("parts", 0)))]:
                return chunks.join([await api.get(part) for part in parts])
            if "packed" in reply:
                return gzip.decompress(b64decode(reply["packed"])).decode()
            return str(reply["answer"])
        finally:
            for one in (path, *parts):
                await api.delete(one)

    async def _require_alive(self, lease: Json) -> None:
        """One that was killed seems alive at first. A restart or a standby may still answer."""
        last, since = lease, time.monotonic()
        patience = 1.25 * min(lease["spec"]["leaseDurationSeconds"], FRESH.total_seconds())
        while time.monotonic() - since < patience:
            await asyncio.sleep(_LEASE_POLL_SECONDS)
            if (now := await self._api.find(names.lease(self._namespace)) or last) != last:
                last, since = now, time.monotonic()
        raise published.not_running(self._namespace)


async def await_object(
    api: Api, path: str, is_done: Callable[[Json], bool], seconds: float, what: str
) -> Json:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            wait = POLL_SECONDS / 16
            while not is_done(found := await api.get(path)):  # noqa: ASYNC110
                await asyncio.sleep(wait := min(2 * wait, POLL_SECONDS / 2))
            return found
    raise published.NoAggregatorError(f"the aggregator did not {what}. See: seatrial cluster info")
