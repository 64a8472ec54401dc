"""Publishes each node's readiness as a condition and a label of its Node.

Both go in one patch of the Node's status, which cannot change its spec: with that permission
alone nothing can be cordoned or tainted. The wanted values are compared with the Node's, so an idle
fleet or a restart causes no write, and an edit by someone else is corrected.
"""

import asyncio
import heapq
import logging
from collections.abc import Callable
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.readiness import Readiness, ReadinessCode
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.kube.cluster.pools import why_unassigned
from seatrial_aggregator.kube.results import timestamp
from seatrial_common.background import running, throttled
from seatrial_common.retrying import LastProblem
from seatrial_common.text import printable

log = logging.getLogger(__name__)

CONDITION = "SeatrialReady"
LABEL = "seatrial.dev/readiness"

_STATUS = {"ready": "True", "not-ready": "False", "unknown": "Unknown"}
_GRACE_SECONDS = 60
"""For a missing agent, so that a restart or a rollout does not relabel the fleet twice."""
_TICK_SECONDS = 0.5
_WRITES_PER_TICK = 25
_REVIEW_SECONDS = 30
"""Health rules may depend on labels, which change without the fleet's revision."""
_RETRY_SECONDS = 10
_STRATEGIC = "application/strategic-merge-patch+json"


class Mark(NamedTuple):
    label: str | None = None
    status: str | None = None
    reason: str | None = None
    message: str | None = None


_MOVED = Mark("unknown", _STATUS["unknown"], "ChangedPool", "it has moved to another pool")


class _Shown(NamedTuple):
    node: str
    mark: Mark


class NodeStatusWriter:
    def __init__(
        self, api: Api, fleet: Fleet, unassigned: Callable[[], dict[str, tuple[str, ...]]] = dict
    ) -> None:
        """`unassigned` gives the nodes that no pool selects, or several do."""
        self._unassigned = unassigned
        self._api, self._fleet, self._clock = api, fleet, fleet.clock
        self._informer = Informer(api, names.NODES, _shown, self._note_change)
        self._wanted: dict[str, Mark] = {}
        """Without the nodes that are left as they are for now."""
        self._absent_since: dict[str, float] = {}
        self._due: dict[str, float] = {}
        """From when each may be written."""
        self._judged_revision: int | None = None
        self._review_at = 0.0

    async def publish_forever(self) -> None:
        async with running(self._informer.follow(), self._write_forever()):
            await self._informer.synced.wait()
            await self._judge_forever()

    async def _judge_forever(self) -> None:
        while True:
            async with throttled(_TICK_SECONDS, self._clock):
                is_news = self._fleet.revision != self._judged_revision
                if is_news or self._clock.monotonic() >= self._review_at:
                    await self._judge()

    async def _write_forever(self) -> None:
        problem = LastProblem()
        while True:
            await self._clock.sleep(_TICK_SECONDS)
            now = self._clock.monotonic()
            ripe = (name for name, at in self._due.items() if at <= now)
            batch = heapq.nsmallest(_WRITES_PER_TICK, ripe, key=self._urgency)
            errors = list(filter(None, await asyncio.gather(*map(self._write, batch))))
            # By status, since each message names its own node.
            if errors and problem.is_new(errors[0].status):
                log.warning("publishing readiness: %s", errors[0])
            if len(errors) == _WRITES_PER_TICK:
                await self._clock.sleep(_RETRY_SECONDS)

    async def _judge(self) -> None:
        fleet, now = self._fleet, self._clock.monotonic()
        self._judged_revision, self._review_at = fleet.revision, now + _REVIEW_SECONDS
        findings = await fleet.findings(fleet.registry.agents)
        listings, wanted, absent = fleet.scheduler.listings or {}, {}, {}
        snapshot = fleet.snapshot()
        grace = _GRACE_SECONDS + fleet.registry.seconds_to_let_in
        for name in self._informer.items.keys() & listings.keys():
            if not (agent := fleet.registry.agents.get(name)) and not listings[name].has_gpus:
                wanted[name] = Mark()
                continue
            device = agent.about.device if agent else "gpu"
            known = findings.get(name, fleet.faults_of(name))
            readiness = snapshot.of(
                name, device, known, connected=bool(agent and agent.is_connected)
            )
            if readiness.code in (ReadinessCode.DISCONNECTED, ReadinessCode.NOT_PROBED):
                absent[name] = self._absent_since.get(name, now)
                if (grace_ends := absent[name] + grace) > now:
                    self._review_at = min(self._review_at, grace_ends)
                    continue
            wanted[name] = _mark(readiness, device)
        # The node's new aggregator may be down, or may not publish readiness.
        for name in self._wanted.keys() - listings.keys():
            if (shown := self._informer.items.get(name)) and shown.mark.label == "ready":
                wanted[name] = _MOVED
        # No aggregator watches over these, so none may go on showing as ready.
        for name, pools in self._unassigned().items():
            if (shown := self._informer.items.get(name)) and shown.mark.label:
                wanted[name] = Mark("unknown", _STATUS["unknown"], *why_unassigned(pools))
        for name, mark in wanted.items():
            if mark != self._wanted.get(name):
                self._due.setdefault(name, 0)
        self._wanted, self._absent_since = wanted, absent
        self._due = {name: at for name, at in self._due.items() if self._differs(name)}

    def _note_change(self, old: _Shown | None, new: _Shown | None) -> None:
        if new and not old:
            self._judged_revision = None
        if new and self._wanted.get(new.node) is _MOVED and new.mark.label != "ready":
            # From here on, only its new aggregator writes to it.
            del self._wanted[new.node]
        if new and self._differs(new.node):
            self._due.setdefault(new.node, 0)

    def _differs(self, name: str) -> bool:
        shown, wanted = self._informer.items.get(name), self._wanted.get(name)
        return shown is not None and wanted is not None and shown.mark != wanted

    def _urgency(self, name: str) -> bool:
        """First those that jobs would wrongly select."""
        return name not in self._informer.items or self._informer.items[name].mark.label != "ready"

    async def _write(self, name: str) -> ApiError | None:
        self._due.pop(name, None)
        if not self._differs(name):
            return None
        patch = _patch(self._informer.items[name].mark, self._wanted[name], self._clock.now())
        try:
            await self._api.call(
                "PATCH", f"{names.NODES}/{name}/status", patch, content_type=_STRATEGIC
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                self._due[name] = self._clock.monotonic() + _RETRY_SECONDS
                return error
        return None


def _shown(item: Json) -> _Shown:
    conditions = item.get("status", {}).get("conditions") or ()
    own: Json = next((one for one in conditions if one["type"] == CONDITION), {})
    label = item["metadata"].get("labels", {}).get(LABEL)
    mark = Mark(label, own.get("status"), own.get("reason"), own.get("message"))
    return _Shown(item["metadata"]["name"], mark)


def _mark(readiness: Readiness, device: str) -> Mark:
    # Without the detail, which quotes readings: each drift in them would be a write.
    where = "" if device == "gpu" else f" (on {device} hardware)"
    message = printable(readiness.summary)[:300] + where
    return Mark(readiness.state, _STATUS[readiness.state], readiness.code, message)


def _patch(shown: Mark, wanted: Mark, now: datetime) -> Json:
    condition = {"type": CONDITION, "$patch": "delete"}
    if wanted.status:
        condition = {
            "type": CONDITION,
            "status": wanted.status,
            "reason": wanted.reason or "",
            "message": wanted.message or "",
            "lastHeartbeatTime": timestamp(now),
        }
        if wanted.status != shown.status:
            condition["lastTransitionTime"] = timestamp(now)
    return {"metadata": {"labels": {LABEL: wanted.label}}, "status": {"conditions": [condition]}}
