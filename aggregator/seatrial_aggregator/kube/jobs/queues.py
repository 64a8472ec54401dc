"""Reads the objects in which Kueue, KAI and Volcano record the state of a namespace's Jobs."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.kube.jobs import queue_states
from seatrial_aggregator.kube.jobs.queue_states import Holder, QueueState
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_SOURCES: dict[Holder, tuple[str, str, Callable[[Json], QueueState]]] = {
    Holder.KUEUE: ("kueue.x-k8s.io", "workloads", queue_states.read_workload),
    Holder.KAI: ("scheduling.run.ai", "podgroups", queue_states.read_kai_group),
    Holder.VOLCANO: ("scheduling.volcano.sh", "podgroups", queue_states.read_volcano_group),
}


@dataclass
class _Copy:
    taken_at: float = float("-inf")
    states: dict[str, QueueState] = field(default_factory=dict)
    problem: LastProblem = field(default_factory=LastProblem)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Queues:
    """One list serves all of a run's Jobs, of which a round may have thousands."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._copies = {holder: _Copy() for holder in _SOURCES}

    async def state_of(
        self, holder: Holder, *, job: str, uid: str, max_age: float
    ) -> QueueState | None:
        """None if that scheduler is not installed, cannot be read, or has not seen the Job."""
        copy, oldest = self._copies[holder], time.monotonic() - max_age
        async with copy.turn:
            if copy.taken_at < oldest:
                copy.taken_at = time.monotonic()
                try:
                    copy.states = await self._list(holder)
                    copy.problem.clear()
                except ApiError as error:
                    if copy.problem.is_new(error):
                        log.warning("cannot ask %s why Jobs wait: %s", holder, error)
                    copy.states = {}
        return copy.states.get(uid) or copy.states.get(job)

    async def _list(self, holder: Holder) -> dict[str, QueueState]:
        """By the UID of the Job that owns each. Volcano's group is ours, with the Job's name."""
        group, plural, read = _SOURCES[holder]
        if not (served := await self._api.find(f"/apis/{group}")):
            return {}
        version = served["preferredVersion"]["groupVersion"]
        states: dict[str, QueueState] = {}
        async for item in self._api.items(f"/apis/{version}/namespaces/{self._namespace}/{plural}"):
            metadata = item["metadata"]
            owners = [one["uid"] for one in metadata.get("ownerReferences", ())]
            keys = [metadata["name"]] if holder is Holder.VOLCANO else owners
            states |= dict.fromkeys(keys, read(item))
        return states
