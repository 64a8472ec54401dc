"""A run's objects in its namespace: each is owned by the resource, and carries the run's label.

An operator grants the right to create them one namespace at a time.
"""

import asyncio
import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, retry_transient
from seatrial_aggregator.kube.job_objects.launch import object_name
from seatrial_aggregator.kube.job_objects.render import API_VERSIONS, path_of
from seatrial_aggregator.kube.jobs.group import Group, Groups
from seatrial_aggregator.kube.jobs.queues import Queues
from seatrial_aggregator.kube.jobs.states import JobState, read_job
from seatrial_aggregator.model.origin import Origin

JOB, CLAIM, DOMAIN = "Job", "PersistentVolumeClaim", "ComputeDomain"
_WITH_ITS_PODS = {"propagationPolicy": "Background"}
"""A Job's pods are otherwise left running."""

_ROLE = "seatrial-launcher"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_NEEDED = (
    {"verb": "create", "group": "batch", "resource": "jobs"},
    {"verb": "get", "resource": "pods", "subresource": "log"},
)


class Workspace:
    def __init__(self, api: Api, run: str, origin: Origin, *, how_to_grant: str) -> None:
        """`how_to_grant` is the message for a call that the aggregator has no right to make."""
        self.namespace = origin.namespace
        self.owner = {
            "apiVersion": names.API_VERSION,
            "kind": origin.kind,
            "name": origin.name,
            "uid": origin.uid,
        }
        # A run's name may be longer than a label's value.
        self.label = hashlib.sha256(run.encode()).hexdigest()[:20]
        self.domain = object_name(origin.name, origin.uid)
        """The name of its ComputeDomain, if it has one."""
        self._api, self._how_to_grant = api, how_to_grant
        self._creating: set[asyncio.Task[Json]] = set()
        self._selector = f"{names.RUN_LABEL}={self.label}"
        self.groups = Groups(api, self.namespace, self._selector)
        self.queues = Queues(api, self.namespace)

    async def create(self, objects: Iterable[Json], *, pods: int) -> Group:
        """The Job comes last. One that exists is the run's: a claim, or an earlier try's."""
        for one in objects:
            created = await retry_transient(partial(self._create, one))
        name = created["metadata"]["name"]
        if "uid" not in created["metadata"]:
            # Only the answer to an earlier try was lost.
            created = await retry_transient(partial(self._api.get, self._job_path(name)))
        return self.groups.track(read_job(created), f"{self.namespace}/{name}", pods)

    async def stop(self, job: str) -> None:
        # The sweep at the round's end tries again, and the other Jobs must go on.
        with suppress(ApiError):
            await retry_transient(partial(self._api.delete, self._job_path(job), **_WITH_ITS_PODS))

    async def sweep(self, *, keep: Collection[str] = ()) -> None:
        """Delete all but the kinds to `keep`, even what an earlier aggregator created."""
        await asyncio.gather(*self._creating, return_exceptions=True)
        for kind, version in reversed(API_VERSIONS.items()):
            if kind not in keep:
                metadata = {"namespace": self.namespace}
                path = path_of({"apiVersion": version, "kind": kind, "metadata": metadata})
                query = {"labelSelector": self._selector, **_WITH_ITS_PODS}
                await retry_transient(partial(self._api.delete, path, **query))

    async def warning_about(self, uid: str | None = None, *, pod: str | None = None) -> str | None:
        """The latest. Only an Event says why a pod was refused, or a volume not mounted."""
        about = f"involvedObject.uid={uid}" if uid else f"involvedObject.name={pod}"
        with suppress(ApiError):
            path = names.core(self.namespace, "events")
            found = await self._api.get(path, fieldSelector=f"{about},type=Warning", limit="100")
            if events := sorted(found["items"], key=lambda one: one.get("lastTimestamp") or ""):
                return str(events[-1].get("message", ""))
        return None

    async def look_up(self, job: str) -> JobState | None:
        """Asks the API, since the watch on Jobs may lag behind that on pods."""
        with suppress(ApiError):
            return read_job(await self._api.get(self._job_path(job)))
        return None

    def explain(self, error: ApiError) -> str:
        if error.status == HTTPStatus.FORBIDDEN and " cannot " in str(error):
            return self._how_to_grant
        return f"Kubernetes refused it: {error}"

    async def _create(self, item: Json) -> Json:
        """A request that was given up might be carried out after the sweep that follows."""
        # A typo in a part of the pod that the spec passes through would otherwise be dropped.
        creating = self._api.create(path_of(item), item, exist_ok=True, fieldValidation="Strict")
        request = asyncio.create_task(creating)
        self._creating.add(request)
        request.add_done_callback(self._creating.discard)
        return await asyncio.shield(request)

    def _job_path(self, name: str) -> str:
        return f"{names.jobs(self.namespace)}/{name}"


async def may_launch_in(api: Api, namespace: str) -> bool:
    for right in _NEEDED:
        asked = {"spec": {"resourceAttributes": right | {"namespace": namespace}}}
        if not (await api.create(_REVIEWS, asked))["status"]["allowed"]:
            return False
    return True


def how_to_grant(namespace: str, *, home: str, pool: str | None = None) -> str:
    """`home` is the aggregator's own namespace. The command comes last, to be copied."""
    binding = f"{_ROLE}-{pool}" if pool else _ROLE
    return (
        f"Seatrial may not start Jobs in namespace {namespace}. Add it to the chart's "
        f"jobNamespaces, or run: kubectl create rolebinding {binding} --clusterrole {_ROLE} "
        f"--serviceaccount {home}:{names.AGGREGATOR} --namespace {namespace}"
    )
