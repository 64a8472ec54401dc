"""Pods that hold a node's GPUs during a run.

An agent uses GPUs without requesting them, so the scheduler would offer them to tenants. A
placeholder requests them all, and sleeps. Its label stands for its run, so that an aggregator
that restarts takes over what it finds, and no tenant gets in between.

Deleting thousands takes a while, so no verdict waits for it. They are deleted by name, which cannot
hit a later run's, and a run that needs a node first deletes what is still on it.
"""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json, retry_transient
from seatrial_common.retrying import BackOff, LastProblem

log = logging.getLogger(__name__)

_AT_ONCE = 16
_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 10
_SHUTDOWN_SECONDS = 5
_UNSCHEDULED = "its placeholder pod was not scheduled, so its GPUs could not be held."
_PAST_DEADLINE_SECONDS = 120
"""Time for the workers to be stopped once a run's deadline has passed."""


@dataclass
class _Hold:
    label: str
    inherited: bool = False
    """Found at the start, and no run has asked for it yet."""
    pods: dict[str, str] = field(default_factory=dict)
    """By node."""
    problems: dict[str, str] = field(default_factory=dict)
    """For each node that was tried and is not held."""
    retry_at: dict[str, float] = field(default_factory=dict)
    evicted_from: set[str] = field(default_factory=set)
    """The nodes whose placeholder someone else evicted or deleted, until it is replaced."""


def _label(run: str) -> str:
    """A run's name may be too long for one."""
    return hashlib.sha256(run.encode()).hexdigest()[:16]


class Placeholders:
    def __init__(self, api: Api, *, namespace: str, image: str, dra: str | None) -> None:
        self._api = api
        self._namespace = namespace
        self._pods = names.core(namespace, "pods")
        self._image = image
        self._dra = dra
        self._holds: dict[str, _Hold] = {}
        """By label."""
        self._inheriting = True
        self._owner: Json = {}
        self._leaving: dict[str, str] = {}
        """The node of each pod that is yet to be deleted."""
        self._awaited: dict[str, asyncio.Event] = {}
        """The nodes whose placeholder is with the scheduler."""
        self._last_bound = 0.0
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._sweep_due = asyncio.Event()

    async def hold(
        self, run: str, gpus: Mapping[str, dict[str, str]], until: datetime
    ) -> dict[str, str]:
        """`gpus` are each node's device-plugin resources. With none, its GPUs come through DRA."""
        label = _label(run)
        hold = self._holds.setdefault(label, _Hold(label))
        hold.inherited = False
        for other in list(self._holds.values()):
            if other.inherited and not other.pods.keys().isdisjoint(gpus):
                self._release(other.label)
        now = time.monotonic()
        missing = [n for n in gpus if n not in hold.pods and hold.retry_at.get(n, 0) <= now]
        seconds = max(int((until - datetime.now(UTC)).total_seconds()), 0) + _PAST_DEADLINE_SECONDS
        # Read afresh, since the garbage collector deletes a pod whose owner has been replaced.
        self._owner = {}
        # What an ended run left behind would make the kubelet refuse these.
        if stuck := await self.clear(missing):
            hold.problems |= stuck
            hold.retry_at |= dict.fromkeys(stuck, time.monotonic() + _RETRY_SECONDS)
            missing = [node for node in missing if node not in stuck]
        await asyncio.gather(*(self._place(hold, n, gpus[n], seconds) for n in missing))
        return {node: why for node, why in hold.problems.items() if node in gpus}

    def release(self, run: str) -> None:
        """Its placeholders are deleted in the background."""
        self._release(_label(run))

    async def clear(self, nodes: Collection[str]) -> dict[str, str]:
        """Delete what ended runs still have on these nodes. Returns why, where that failed."""
        wanted, problems = set(nodes), {}

        async def delete(pod: str, node: str) -> None:
            try:
                await retry_transient(lambda: self._delete(pod))
            except ApiError as error:
                why = str(error).replace(pod, names.PLACEHOLDER)
                problems[node] = f"an earlier run's placeholder pod could not be deleted: {why}"

        await asyncio.gather(*(delete(p, n) for p, n in self._leaving.items() if n in wanted))
        return problems

    def keep_only(self, runs: Iterable[str]) -> None:
        """Of the placeholders that were found at the start, delete those of any other run."""
        kept = set(map(_label, runs))
        for hold in list(self._holds.values()):
            if hold.inherited and hold.label not in kept:
                self._release(hold.label)
            hold.inherited = False
        self._inheriting = False
        self._sweep_due.set()

    def give_up(self, node: str) -> None:
        """Delete the node's placeholder now. A drain or a driver upgrade would wait for it."""
        self.stop_awaiting(node)
        for hold in self._holds.values():
            if pod := hold.pods.pop(node, None):
                self._leaving[pod] = node
                self._sweep_due.set()

    def was_evicted_from(self, node: str) -> bool:
        return any(node in hold.evicted_from for hold in self._holds.values())

    def bound(self, pod: str, node: str, label: str) -> None:
        self._last_bound = time.monotonic()
        if pod in self._leaving:
            return
        if self._inheriting:
            self._holds.setdefault(label, _Hold(label, inherited=True))
        if hold := self._holds.get(label):
            hold.pods[node] = pod
            hold.problems.pop(node, None)
            self.stop_awaiting(node)
        else:
            # Its creation was still under way when its run ended.
            self._leaving[pod] = node
            self._sweep_due.set()

    def stop_awaiting(self, node: str) -> None:
        """The scheduler has given the node's GPUs to the placeholder, or to a tenant."""
        if event := self._awaited.get(node):
            event.set()

    def vanished(self, pod: str, node: str, *, evicted: bool) -> None:
        """If not evicted, it was preempted or refused. The next round places another."""
        for hold in self._holds.values():
            if hold.pods.get(node) == pod:
                del hold.pods[node]
                if evicted:
                    hold.evicted_from.add(node)

    async def sweep(self) -> None:
        """Delete every placeholder that was given up, or is no running run's."""
        await self._delete_leaving()
        if self._inheriting:
            return
        # The watch does not show one that was never scheduled.
        others = f",{names.HOLD_LABEL} notin ({','.join(self._holds)})" if self._holds else ""
        async for pod in self._api.items(self._pods, labelSelector=names.HOLD_LABEL + others):
            # A run may have begun since the list was asked for.
            if pod["metadata"]["labels"][names.HOLD_LABEL] not in self._holds:
                self._leaving[pod["metadata"]["name"]] = pod["spec"].get("nodeName", "")
        await self._delete_leaving()

    async def run_forever(self) -> None:
        back_off, problem = BackOff(first=1, longest=8), LastProblem()
        while True:
            await self._sweep_due.wait()
            self._sweep_due.clear()
            try:
                await self.sweep()
                back_off.reset()
                problem.clear()
            except ApiError as error:
                if problem.is_new(error.status):
                    log.warning("placeholders will be deleted later: %s", error)
                self._sweep_due.set()
                await asyncio.sleep(back_off.failed())

    async def close(self) -> None:
        """Whatever there is no time for, the next aggregator finds."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await self._delete_leaving()

    def _release(self, label: str) -> None:
        if hold := self._holds.pop(label, None):
            self._leaving |= {pod: node for node, pod in hold.pods.items()}
            self._sweep_due.set()

    async def _delete_leaving(self) -> None:
        """The newest first, so that a drain does not wait behind a whole run's."""
        while batch := list(islice(reversed(self._leaving), _AT_ONCE)):
            for error in await asyncio.gather(*map(self._delete, batch), return_exceptions=True):
                if error:
                    raise error

    async def _delete(self, pod: str) -> None:
        async with self._turns:
            if pod in self._leaving:
                # As a collection, which is the right that the aggregator has.
                one = {"labelSelector": names.HOLD_LABEL, "fieldSelector": f"metadata.name={pod}"}
                await self._api.delete(self._pods, gracePeriodSeconds="0", **one)
                self._leaving.pop(pod, None)

    async def _owner_reference(self) -> Json:
        """A drain, and so a driver upgrade, refuses to delete a pod that has no controller.

        The ServiceAccount outlives the aggregator's pod, and goes when Seatrial is removed.
        """
        if not self._owner:
            path = f"{names.core(self._namespace, 'serviceaccounts')}/{names.PLACEHOLDER}"
            self._owner = (await retry_transient(lambda: self._api.get(path)))["metadata"]
        return {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "name": names.PLACEHOLDER,
            "uid": self._owner["uid"],
            "controller": True,
        }

    async def _place(self, hold: _Hold, node: str, gpus: dict[str, str], seconds: int) -> None:
        name = hold.pods[node] = f"{names.PLACEHOLDER}-{secrets.token_hex(6)}"
        settled = self._awaited[node] = asyncio.Event()
        hold.problems[node] = _UNSCHEDULED
        hold.evicted_from.discard(node)
        try:
            async with self._turns:
                owned = {"ownerReferences": [await self._owner_reference()]}
                if not gpus:
                    path = f"{self._dra}/namespaces/{self._namespace}/resourceclaimtemplates"
                    await self._create(path, self._claim_template(), owned)
                pod = self._pod(name, hold.label, node, gpus, seconds)
                await self._create(self._pods, pod, owned)
            if gpus:
                hold.problems.pop(node, None)
            else:
                # Only the scheduler can allocate a claim, so until then the pod holds nothing.
                await self._await_scheduler(settled)
        except ApiError as error:
            hold.pods.pop(node, None)
            hold.retry_at[node] = time.monotonic() + _RETRY_SECONDS
            why = str(error).replace(name, names.PLACEHOLDER)
            hold.problems[node] = f"no placeholder pod could hold its GPUs: {why}"
        finally:
            self._awaited.pop(node, None)

    async def _await_scheduler(self, settled: asyncio.Event) -> None:
        """For as long as it is getting through the other placeholders, which may be thousands."""
        began = time.monotonic()
        while not settled.is_set():
            if (left := max(began, self._last_bound) + _PATIENCE_SECONDS - time.monotonic()) <= 0:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await settled.wait()

    async def _create(self, path: str, body: Json, metadata: Json) -> None:
        body["metadata"] |= metadata
        await retry_transient(lambda: self._api.create(path, body, exist_ok=True))

    def _pod(self, name: str, label: str, node: str, gpus: dict[str, str], seconds: int) -> Json:
        container: Json = {
            "name": "hold",
            "image": self._image,
            "command": ["sleep", str(seconds)],
            "resources": {
                "requests": {"cpu": "1m", "memory": "8Mi"},
                # With room for the container runtime and NVIDIA's hooks, which set it up.
                "limits": {"cpu": "500m", "memory": "256Mi", **gpus},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        spec: Json = {
            "containers": [container],
            "restartPolicy": "Never",
            # So that it ends even if the aggregator never comes back.
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 0,
            "serviceAccountName": names.PLACEHOLDER,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        if gpus:
            spec["nodeName"] = node
        else:
            here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}
            }
            spec["affinity"] = {"nodeAffinity": required}
            spec["resourceClaims"] = [
                {"name": "gpus", "resourceClaimTemplateName": names.PLACEHOLDER}
            ]
        labels = {
            "app.kubernetes.io/name": "seatrial",
            "app.kubernetes.io/component": "placeholder",
        }
        return {
            "metadata": {"name": name, "labels": labels | {names.HOLD_LABEL: label}},
            "spec": spec,
        }

    def _claim_template(self) -> Json:
        everything = {"deviceClassName": names.GPU_DRIVER, "allocationMode": "All"}
        flat = self._dra and self._dra.endswith("v1beta1")
        request = {"name": "gpus", **(everything if flat else {"exactly": everything})}
        claim = {
            "metadata": {"labels": {names.HOLD_LABEL: ""}},
            "spec": {"devices": {"requests": [request]}},
        }
        return {"metadata": {"name": names.PLACEHOLDER}, "spec": claim}
