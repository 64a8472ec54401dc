"""Runs the cluster's Certifications and WorkloadRuns, and writes their status."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube import results
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.kube.cluster.pools import Pool, Refusal, Unrouted
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.model.origin import POLICY_LABEL, REMAINING, Kind, Origin
from seatrial_aggregator.model.records import Submitted
from seatrial_aggregator.runs.manager import Manager, QueueFullError
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.entries.unused_options import notes_on
from seatrial_catalog.entries.workload_run import WorkloadRun
from seatrial_catalog.spec.certification import Certification, Target
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.retrying import BackOff, LastProblem

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
"""However fast a run goes, its status is written no more often than this."""
_PATIENCE_SECONDS = 3600
"""How long results that a quota or a policy refuses wait for someone to make room."""
_SETTLE_SECONDS = 2
"""The wait before a target is refused, since another aggregator's watch may be ahead of ours."""
_CLAIM_SECONDS = 5
"""If its pool has not taken a resource by then, its status becomes WaitingForPool."""


@dataclass(frozen=True)
class _Resource:
    """A Certification or WorkloadRun that has not ended."""

    kind: Kind
    namespace: str
    name: str
    uid: str
    generation: int
    version: str
    created: str
    metadata: Json
    """Only the labels and annotations that affect its run."""
    spec: Json
    status: Json
    cancelled: bool
    run: str

    @property
    def reference(self) -> Json:
        return {
            "apiVersion": names.API_VERSION,
            "kind": self.kind,
            "name": self.name,
            "uid": self.uid,
        }


@dataclass
class _Retry:
    since: float = field(default_factory=time.monotonic)
    retry_at: float = 0
    back_off: BackOff = field(default_factory=lambda: BackOff(first=1, longest=30, growth=1.25))
    problem: LastProblem = field(default_factory=LastProblem)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


def _unfinished(kind: Kind, home: str, item: Json) -> _Resource | None:
    metadata, status = item["metadata"], item.get("status", {})
    if "completionTime" in status or "deletionTimestamp" in metadata:
        return None
    return _Resource(
        kind=kind,
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        generation=metadata["generation"],
        version=metadata["resourceVersion"],
        created=metadata["creationTimestamp"],
        metadata={
            part: {key: value for key, value in metadata.get(part, {}).items() if key == wanted}
            for part, wanted in (("labels", POLICY_LABEL), ("annotations", REMAINING))
        },
        spec=item.get("spec", {}),
        status=status,
        cancelled=names.CANCEL_ANNOTATION in metadata.get("annotations", {}),
        run=names.run_of(item, home=home),
    )


class Controller:
    """Each pass compares the resources with the runs, so nothing depends on seeing every event.

    It sets no finalizer: a resource can always be deleted, even with no aggregator there.

    Every pool's aggregator sees every resource. The one that has its nodes writes its namespace in
    the status, and the resourceVersion lets only one such write through.
    """

    def __init__(
        self,
        api: Api,
        manager: Manager,
        kind: Kind = "Certification",
        *,
        namespace: str,
        trusted: Collection[str] = (),
        scheduler: KubernetesScheduler,
    ) -> None:
        """In `namespace` and those `trusted`, any Certification may change a node's readiness."""
        self._trusted = {namespace, *trusted}
        self._kind = kind
        self._scheduler = scheduler
        self._api = api
        self._manager = manager
        self._changed = asyncio.Event()
        self.informer = Informer(
            api, names.resources(kind), partial(_unfinished, kind, namespace), self._note_change
        )
        self._written: dict[str, Json] = {}
        self._retries: dict[str, _Retry] = {}
        self._unclaimed: dict[str, tuple[float, float]] = {}
        """Since when each has had no aggregator, and when to look at it again."""
        self._queued: dict[str, None] = {}
        """Those that the manager had no room for, with the one tried longest ago first."""

    async def reconcile_forever(self) -> None:
        await self.informer.synced.wait()
        while True:
            self._changed.clear()
            resources = sorted(self.informer.items.values(), key=lambda one: (one.created, one.run))
            self._drop_runs_other_than({resource.run for resource in resources})
            await self._reconcile_all(resources)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._changed.wait()

    async def _reconcile_all(self, resources: list[_Resource]) -> None:
        """Trying to start a run means planning it, and thousands of resources may be queued.

        So while the queue is full, each pass tries only one of them, in case its nodes are free.
        """
        has_turn, is_full = next(iter(self._queued), None), False
        for resource in resources:
            may_wait = resource.run in self._queued and resource.run != has_turn
            is_full = is_full or (may_wait and self._manager.is_queue_full())
            if may_wait and is_full and not resource.cancelled:
                continue
            self._queued.pop(resource.run, None)
            await self._try_to_reconcile(resource)

    def _note_change(self, old: _Resource | None, new: _Resource | None) -> None:
        # Our own writes of the status wait for the next tick.
        if not old or not new or (old.uid, old.cancelled) != (new.uid, new.cancelled):
            self._changed.set()

    def _drop_runs_other_than(self, wanted: set[str]) -> None:
        for run in self._manager.running():
            is_ours = run.submitted.is_workload_run == (self._kind == "WorkloadRun")
            if run.submitted.title and is_ours and run.name not in wanted:
                self._manager.request_cancel(run.name)
        self._written = {run: status for run, status in self._written.items() if run in wanted}
        self._retries = {run: retry for run, retry in self._retries.items() if run in wanted}
        self._unclaimed = {run: times for run, times in self._unclaimed.items() if run in wanted}
        self._queued = dict.fromkeys(filter(wanted.__contains__, self._queued))

    async def _try_to_reconcile(self, resource: _Resource) -> None:
        """Whatever goes wrong with one resource must not stop the others."""
        if (retry := self._retries.get(resource.run)) and retry.retry_at > time.monotonic():
            return
        try:
            await self._reconcile(resource)
        except (ApiError, JournalError) as error:
            await self._retry_later(resource, error)
        except Exception as error:
            log.exception("%s: internal error", resource.run)
            self._manager.request_cancel(resource.run)
            try:
                await self._end(resource, results.broken(str(error), datetime.now(UTC)))
            except ApiError as unwritten:
                await self._retry_later(resource, unwritten)
        else:
            self._retries.pop(resource.run, None)

    async def _retry_later(self, resource: _Resource, error: ApiError | JournalError) -> None:
        retry = self._retries.setdefault(resource.run, _Retry())
        retry.retry_at = time.monotonic() + retry.back_off.failed()
        if not retry.problem.is_new(error):
            return
        log.warning("%s: %s", resource.run, error)
        if not (isinstance(error, ApiError) and error.is_transient):
            status = results.delayed(str(error))
            with suppress(ApiError):
                await self._write(resource, status)
                await self._record_event(resource, "Warning", "Delayed", status["progress"])

    async def _reconcile(self, resource: _Resource) -> None:
        if "completionTime" in self._written.get(resource.run, {}):
            return
        is_known = self._manager.knows(resource.run)
        if not is_known and not (await self._take(resource) and await self._start(resource)):
            return
        if resource.cancelled:
            self._manager.request_cancel(resource.run)
        if current := self._manager.progress(resource.run):
            await self._write(resource, results.in_progress(*current))
            return
        try:
            document = await self._manager.report(resource.run)
        except UnknownNameError as pruned:
            await self._end(resource, results.broken(str(pruned), datetime.now(UTC)))
            return
        status, config_maps = await asyncio.to_thread(results.finished, resource.run, document)
        try:
            await self._store(resource, config_maps)
        except ApiError as error:
            retry = self._retries.get(resource.run)
            if error.is_transient or not retry or retry.seconds < _PATIENCE_SECONDS:
                raise
            status = results.unstored(status, str(error))
        await self._end(resource, status)

    async def _store(self, resource: _Resource, config_maps: list[Json]) -> None:
        for config_map in config_maps:
            config_map["metadata"]["ownerReferences"] = [resource.reference]
            config_map["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "seatrial"}
            path = names.core(resource.namespace, "configmaps")
            await self._api.create(path, config_map | {"immutable": True}, exist_ok=True)

    async def _take(self, resource: _Resource) -> bool:
        """Whether this aggregator is the one to start it."""
        pools, own, now = self._scheduler.pools, self._scheduler.namespace, time.monotonic()
        # Release 0.1.0 had one aggregator, which did not name itself.
        taker = resource.status.get("aggregator", pools.home if "run" in resource.status else None)
        if taker != own and any(pool.namespace == taker for pool in pools.by_name.values()):
            self._unclaimed.pop(resource.run, None)
            return False
        since, due = self._unclaimed.setdefault(resource.run, (now, now))
        if now < due:
            return False
        route = self._route(resource, taker)
        try:
            if isinstance(route, Pool) and route.namespace == own:
                if taker != own:
                    name = route.name if pools.declared else None
                    await self._patch(resource, {"aggregator": own, "pool": name}, as_seen=True)
                del self._unclaimed[resource.run]
                return True
            # Routing reads every Node, and thousands of resources may wait for a pool that is down.
            self._unclaimed[resource.run] = since, now + min((now - since) / 4, _CLAIM_SECONDS)
            await self._handle_not_ours(resource, route, now - since, was_ours=taker == own)
        except ApiError as error:
            # Another wrote first, and the next pass will see what.
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
        return False

    def _route(self, resource: _Resource, taker: str | None) -> Pool | Refusal:
        scheduler = self._scheduler
        if taker not in (None, scheduler.namespace):
            why = f"the pool in namespace {taker} had taken it, and has been removed."
            return Refusal(Unrouted.NO_POOL, why)
        try:
            target = documents.validate(resource.spec.get("target", {}), Target, source="")
        except InputError:
            # Whichever aggregator takes it first says what is wrong.
            return next(
                (p for p in scheduler.pools.declared if p.namespace == scheduler.namespace),
                scheduler.pools.at_home,
            )
        return scheduler.pools.route(target, scheduler.cluster)

    async def _handle_not_ours(
        self, resource: _Resource, route: Pool | Refusal, seconds: float, *, was_ours: bool
    ) -> None:
        """Any aggregator says why a resource is not running, since its own may be down."""
        now = datetime.now(UTC)
        if isinstance(route, Refusal):
            if seconds >= _SETTLE_SECONDS:
                status = results.refused(route.message, now, route.reason)
                await self._end(resource, status, as_seen=True)
        elif was_ours:
            # Its nodes moved to another pool while it was queued.
            unclaimed = dict.fromkeys(("aggregator", "pool", "run"))
            await self._patch(resource, unclaimed, as_seen=True)
        elif resource.cancelled:
            await self._end(resource, results.cancelled_while_queued(now), as_seen=True)
        elif seconds >= _CLAIM_SECONDS:
            created = datetime.fromisoformat(resource.created)
            status = results.waiting_for_pool(route.name, route.namespace, created)
            if status["progress"] != resource.status.get("progress"):
                await self._write(resource, status, as_seen=True)

    async def _start(self, resource: _Resource) -> bool:
        document = {"apiVersion": names.API_VERSION, "kind": self._kind, "spec": resource.spec}
        document["metadata"] = resource.metadata
        try:
            wanted = (
                documents.validate(document, WorkloadRun, source="")
                if self._kind == "WorkloadRun"
                else documents.validate(document, Certification, source="")
            )
            origin = Origin(
                kind=self._kind,
                namespace=resource.namespace,
                name=resource.name,
                uid=resource.uid,
                tolerated=wanted.spec.target.taint_selectors,
            )
            if self._manager.jobs and await self._needs_jobs(wanted):
                await self._manager.jobs.require_rights(origin)
            can_decide = isinstance(wanted, Certification) and wanted.spec.can_decide_verdicts
            submitted = await self._manager.start(
                wanted,
                name=resource.run,
                title=resource.name,
                origin=origin,
                is_advisory=can_decide and resource.namespace not in self._trusted,
            )
        except QueueFullError:
            await self._keep_queued(resource)
            return False
        except InputError as error:
            await self._end(resource, results.refused(str(error), datetime.now(UTC)))
            return False
        log.info("%s is %s %s/%s", resource.run, self._kind, resource.namespace, resource.name)
        await self._record_event(
            resource, "Normal", "Started", f"Targets: {len(submitted.targets)}"
        )
        await self._write_notes(resource, submitted)
        await self._write_platform(resource, submitted)
        return True

    async def _keep_queued(self, resource: _Resource) -> None:
        """The API server is the rest of the queue: the resource stays there, and is tried again."""
        if resource.cancelled:
            await self._end(resource, results.cancelled_while_queued(datetime.now(UTC)))
            return
        await self._write(resource, results.queued(datetime.fromisoformat(resource.created)))
        self._queued[resource.run] = None

    async def _needs_jobs(self, wanted: Certification | WorkloadRun) -> bool:
        """One that would use Jobs only for a ComputeDomain can do without."""
        if isinstance(wanted, WorkloadRun):
            return True
        categories = await asyncio.to_thread(resolve, wanted.spec, self._manager.catalog)
        return any(category.job for category in categories)

    async def _write_notes(self, resource: _Resource, run: Submitted) -> None:
        if notes := notes_on(run.categories):
            await self._record_event(resource, "Warning", "UnusedOptions", " ".join(notes))
            # The report has them too.
            with suppress(ApiError):
                await self._write(resource, results.noted(notes))

    async def _write_platform(self, resource: _Resource, run: Submitted) -> None:
        # Nodes of several platforms have no one answer, and each Job gets its own.
        with suppress(InputError, ApiError):
            if run.is_workload_run and self._manager.jobs:
                platform = self._manager.jobs.platform_of(run.targets)
                await self._write(resource, results.detected(platform, run.categories[0]))

    async def _end(self, resource: _Resource, status: Json, *, as_seen: bool = False) -> None:
        await self._write(resource, status, as_seen=as_seen)
        outcome = next(one for one in status["conditions"] if one["status"] == "True")
        kind = "Normal" if outcome["type"] == "Succeeded" else "Warning"
        await self._record_event(resource, kind, outcome["reason"], outcome["message"])

    async def _write(self, resource: _Resource, status: Json, *, as_seen: bool = False) -> None:
        status["observedGeneration"] = resource.generation
        if status != self._written.get(resource.run, resource.status):
            try:
                await self._patch(resource, status, as_seen=as_seen)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            self._written[resource.run] = status

    async def _patch(self, resource: _Resource, status: Json, *, as_seen: bool) -> None:
        """`as_seen` fails with a conflict if anyone has written to the resource since."""
        path = f"{names.resources(self._kind, resource.namespace)}/{resource.name}/status"
        # The UID keeps a result off a newer resource of the same name.
        metadata = {"uid": resource.uid} | (
            {"resourceVersion": resource.version} if as_seen else {}
        )
        await self._api.call("PATCH", path, {"metadata": metadata, "status": status})

    async def _record_event(
        self, resource: _Resource, kind: str, reason: str, message: str
    ) -> None:
        now = results.timestamp(datetime.now(UTC))
        event = {
            "metadata": {"generateName": f"{resource.name[:200].rstrip('.-')}-"},
            "involvedObject": resource.reference | {"namespace": resource.namespace},
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": names.AGGREGATOR},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.create(names.core(resource.namespace, "events"), event)
        except ApiError as error:
            log.warning("%s: an Event was lost: %s", resource.run, error)
