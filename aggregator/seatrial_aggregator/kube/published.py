"""Reads back what the aggregator writes to Kubernetes. This is the clients' side."""

import asyncio
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.cluster import objects
from seatrial_aggregator.kube.cluster.pools import PoolIndex
from seatrial_aggregator.model.listings import NodeSummary, PublishedFleet, RunSummary
from seatrial_aggregator.model.origin import Kind
from seatrial_aggregator.model.report import Report
from seatrial_catalog.hardware.platforms.detect import PLATFORM_LABEL
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_catalog.spec.certification import Target
from seatrial_common.errors import InputError

NOT_INSTALLED = "Seatrial is not installed in this cluster. Run: kubectl apply -k manifests/"

_STALE = timedelta(minutes=5)
"""Far longer than a Lease, because this compares two machines' clocks."""
_TRIES = 20
_PAUSE_SECONDS = 0.25
_MOST_LOOKED_UP = 128
"""For more names than this, one list of all Nodes is quicker than a call for each."""
_DERIVED_LABELS = (names.POOL_LABEL, PLATFORM_LABEL, *objects.LABELS_FROM_DRA)
_PLAIN = re.compile(r"[A-Za-z0-9]([-./\w]*[A-Za-z0-9])?", re.ASCII)
"""What has no meaning of its own in a selector."""


class NoAggregatorError(InputError):
    pass


def not_running(namespace: str) -> NoAggregatorError:
    return NoAggregatorError(f"the aggregator is not running. See: kubectl -n {namespace} get pods")


def refusal(resource: Json) -> str | None:
    conditions = resource.get("status", {}).get("conditions", ())
    refused = (c for c in conditions if (c["type"], c["status"]) == ("ValidationFailed", "True"))
    return next((condition["message"] for condition in refused), None)


def summary(resource: Json) -> RunSummary:
    metadata, status = resource["metadata"], resource.get("status", {})
    ended_at, spec = status.get("completionTime"), resource["spec"]
    listed = [f"{one['domain']}/{one['variant']}" for one in spec.get("categories", ())]
    return RunSummary(
        name=metadata["name"],
        result=status.get("result", Result.INCOMPLETE if ended_at else Result.RUNNING),
        started_at=status.get("startTime", metadata["creationTimestamp"]),
        ended_at=ended_at,
        categories=tuple(listed or [f"suite {spec.get('suite')}"]),
        total_nodes=status.get("totalNodes", 0),
        passed=status.get("passedNodes"),
        failed=status.get("failedNodes"),
    )


async def report(api: Api, resource: Json) -> str:
    name, namespace = resource["metadata"]["name"], resource["metadata"]["namespace"]
    if why := refusal(resource):
        raise InputError(f"{name} was refused, so it has no report: {why}")
    status = resource.get("status", {})
    if not (references := status.get("reportRefs")):
        if "completionTime" in status:
            raise InputError(f"{name} has ended with no report: {status.get('progress')}")
        return _so_far(summary(resource), resource["kind"]).json_text()
    config_maps = names.core(namespace, "configmaps")
    try:
        return chunks.join([await api.get(f"{config_maps}/{one['name']}") for one in references])
    except chunks.BadChunksError as error:
        raise InputError(f"the report of {name} cannot be read: {error}") from None


async def require_aggregator(api: Api, namespace: str, *, within: timedelta = _STALE) -> Json:
    """Returns its Lease. What it last published outlasts it, and must not be taken as current."""
    if not (lease := await api.find(names.lease(namespace))):
        raise NoAggregatorError(f"no aggregator has run in namespace {namespace}. Is it installed?")
    spec = lease["spec"]
    age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    if not spec.get("holderIdentity") or age > within:
        raise not_running(namespace)
    if age < -_STALE:
        raise NoAggregatorError(
            f"this machine's clock is {-age.total_seconds():,.0f} s behind the aggregator's, so "
            "there is no way to tell whether the aggregator is running. Correct the clocks."
        )
    return lease


async def fleet(api: Api, namespace: str) -> PublishedFleet:
    return PublishedFleet.model_validate_json(await document(api, namespace, names.FLEET))


async def document(api: Api, namespace: str, name: str) -> str:
    for _ in range(_TRIES):
        lease = await require_aggregator(api, namespace)
        if not (why := lease["metadata"].get("annotations", {}).get(names.OUT_OF_DATE)):
            return await _joined(api, namespace, name)
        await asyncio.sleep(_PAUSE_SECONDS)
    raise NoAggregatorError(
        f"the aggregator's view of the fleet is out of date, because {why}. See: kubectl -n "
        f"{namespace} logs deployment/{names.AGGREGATOR}"
    )


async def pool_index(api: Api, home: str) -> PoolIndex | None:
    """None where no pool is declared. It serves while the home aggregator is down, too."""
    if not await api.find(f"{names.core(home, 'configmaps')}/{names.POOLS}-0"):
        return None
    return PoolIndex.model_validate_json(await _joined(api, home, names.POOLS))


async def listings(api: Api, target: Target) -> dict[str, Listing]:
    """Every Node that the target may match, or names. There may be others among them."""

    async def listed(**query: str) -> list[objects.KubeNode]:
        return [objects.read_node(item) async for item in api.items(names.NODES, **query)]

    if 0 < len(target.node_names) <= _MOST_LOOKED_UP:
        named = filter(_PLAIN.fullmatch, set(target.node_names))
        found = await asyncio.gather(*(listed(fieldSelector=f"metadata.name={n}") for n in named))
    else:
        wanted = {} if target.node_names else target.node_selector
        terms = (
            f"{key}={value}"
            for key, value in wanted.items()
            if key not in _DERIVED_LABELS and _PLAIN.fullmatch(key) and _PLAIN.fullmatch(value)
        )
        found = [await listed(labelSelector=",".join(terms))]
    nodes = [node for part in found for node in part]
    may_use_dra = any(not node.gpu_resources for node in nodes)
    slices = await _slices_by_node(api) if may_use_dra else {}
    return {node.name: objects.listing(node, slices.get(node.name, ())) for node in nodes}


async def _joined(api: Api, namespace: str, name: str) -> str:
    path, problem = f"{names.core(namespace, 'configmaps')}/{name}", "it is still starting."
    for _ in range(_TRIES):
        try:
            if first := await api.find(f"{path}-0"):
                rest = [
                    await api.find(f"{path}-{n}") for n in range(1, int(first["data"]["parts"]))
                ]
                return chunks.join([first, *filter(None, rest)])
        except chunks.BadChunksError as error:
            problem = str(error)
        await asyncio.sleep(_PAUSE_SECONDS)
    raise NoAggregatorError(f"the aggregator's view of the fleet cannot be read: {problem}")


async def survey(api: Api, namespace: str) -> tuple[tuple[NodeSummary, ...], str | None]:
    """The GPU nodes. Without an aggregator, what Kubernetes alone knows of them, and why."""
    try:
        return (await fleet(api, namespace)).nodes, None
    except NoAggregatorError as error:
        trouble = str(error)
    found = await listings(api, Target())
    summaries = tuple(
        NodeSummary(
            name=name, readiness="unknown", reason=trouble, connected=False, labels=one.labels
        )
        for name, one in found.items()
        if one.has_gpus
    )
    return summaries, trouble


async def _slices_by_node(api: Api) -> dict[str, list[objects.Slice]]:
    slices = defaultdict(list)
    try:
        if dra := await objects.dra_prefix(api):
            async for item in api.items(f"{dra}/resourceslices"):
                if one := objects.read_slice(item):
                    slices[one.node].append(one)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    return slices


def _so_far(run: RunSummary, kind: Kind) -> Report:
    """The trials are stored with the report, at the end. Until then nothing has passed."""
    return Report(
        kind=kind,
        name=run.name,
        result=Result.RUNNING,
        devices=(),
        gpu="",
        total_nodes=run.total_nodes,
        started_at=run.started_at,
        failed_nodes=(),
        failed_node_details=(),
        verdict=Verdict(),
        findings=(),
        categories=(),
    )
