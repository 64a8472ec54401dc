"""Watches one Job from its creation until it succeeds or must be given up.

It is queued until every pod has a node, starting until every workload container has begun, and
then running. Each phase has a limit of its own, so no wait counts against the workload's timeout.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from seatrial_aggregator.kube.client.api import ApiError, retry_transient
from seatrial_aggregator.kube.job_objects.launch import Launch
from seatrial_aggregator.kube.job_objects.recorder import MAX_LINE
from seatrial_aggregator.kube.jobs import failures
from seatrial_aggregator.kube.jobs.failures import Failure, quoted
from seatrial_aggregator.kube.jobs.group import Group
from seatrial_aggregator.kube.jobs.log_tails import LogTails, without_dumps
from seatrial_aggregator.kube.jobs.logs import (
    BURST_BYTES,
    BURST_BYTES_PER_PEER,
    Cursor,
    Line,
    LogLimitError,
    PodLogs,
)
from seatrial_aggregator.kube.jobs.meter import Meter
from seatrial_aggregator.kube.jobs.states import PodState
from seatrial_aggregator.kube.jobs.waiting import Waiting
from seatrial_aggregator.kube.jobs.workspace import Workspace
from seatrial_aggregator.model.records import Cause
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES, Ending
from seatrial_catalog.spec.job import CONTAINER, Job
from seatrial_common.units import format_duration

Phase = Literal["queued", "starting", "running"]

_TICK_SECONDS = 1
_BURST_SECONDS = 0.05
_LAST_STATUS_SECONDS = 30
"""After one pod is lost, the longest wait for the others' kubelets to say how theirs ended."""
_TERMINATION_SECONDS = 120
_LEAST_START_SECONDS = 600
_MOST_TAILS = 4
_MOST_SPARE_TAILS = 16


class JobAttempt:
    def __init__(
        self,
        job: Job,
        launch: Launch,
        group: Group,
        *,
        waiting: Waiting,
        meter: Meter,
        workspace: Workspace,
        logs: PodLogs,
        log_tails: LogTails | None = None,
    ) -> None:
        self.log_tails = log_tails
        self.phase: Phase = "queued"
        self.group, self.waiting = group, waiting
        self.unread: str | None = None
        """Why the last read of the logs failed, if it did."""
        self._job, self._launch = job, launch
        self._meter, self._workspace, self._logs = meter, workspace, logs
        self._since = time.monotonic()
        self._troubled_since: float | None = None
        self._due = self._since
        self._cursors: list[Cursor] = []
        self._flood: LogLimitError | None = None

    @property
    def running_since(self) -> float | None:
        return self._since if self.phase == "running" else None

    async def run(self, timeout: float) -> Failure | None:  # noqa: ASYNC109
        failure = await self._watch(timeout)
        return failures.doubled_up(self._pods) or failure

    async def _watch(self, timeout: float) -> Failure | None:  # noqa: ASYNC109
        group = self.group
        while True:
            group.changed.clear()
            self._advance()
            if group.job.succeeded:
                break
            # Pods that are told to stop together may crash on each other, which is no evidence.
            if group.lost and (evicted := await self.waiting.eviction()):
                return evicted
            if group.lost or group.job.failure or group.job.deleted:
                failure, _ = await asyncio.gather(self._explain_failure(), self._read_tails())
                # A Job may succeed with pods left, and they are deleted before it says so.
                if (job := await self._workspace.look_up(self._launch.name)) and job.succeeded:
                    break
                return failure
            if overdue := await self._overdue(timeout):
                return overdue
            await self._await_change(min(_TICK_SECONDS, self._meter.interval))
        await self._read_to_the_end()
        return await self._flooded()

    async def vacated(self) -> None:
        """Once its Job is deleted. A restart must not meet pods that still write a checkpoint."""
        await self._read_tails()
        await self._until(lambda: not self._is_at_work, _TERMINATION_SECONDS)

    async def _read_tails(self) -> None:
        if self.log_tails:
            await self.log_tails.follow()

    @property
    def _is_at_work(self) -> bool:
        return any(pod.holds_its_node for pod in self.group.pods.values())

    @property
    def _pods(self) -> list[PodState]:
        return [pod for _, pod in sorted(self.group.pods.items())]

    def _advance(self) -> None:
        if self.phase == "queued" and self.group.is_placed:
            self._enter("starting")
        if self.phase == "starting" and self.group.has_started:
            self._enter("running")
            self._meter.started(max(pod.started_at or 0 for pod in self._pods))
            peers = self.group.size - 1 if self._job.framework.mpi else 0
            burst = BURST_BYTES + peers * BURST_BYTES_PER_PEER
            self._cursors = [Cursor(pod.name, burst) for pod in self._logging_pods()]

    def _enter(self, phase: Phase) -> None:
        self.phase, self._troubled_since = phase, None
        self._since = self._due = time.monotonic()

    def _logging_pods(self) -> list[PodState]:
        """Trainers log from their first rank or their last, and mpirun from the first pod."""
        pods, nodes = self._pods, self._launch.nodes
        if self._job.framework.mpi:
            return pods[:1]
        if nodes and self._job.framework.torch:
            return [pod for pod in pods if pod.node in (nodes[0], nodes[-1])]
        return pods[:1] + pods[1:][-1:]

    async def _overdue(self, timeout: float) -> Failure | None:  # noqa: ASYNC109
        if self.phase != "running":
            return await self._check_not_started()
        if self._job.metrics and time.monotonic() >= self._due:
            # A read may wait for its turn and take a while, and tells nothing of that time.
            asked_at = time.monotonic()
            await self._read_on()
            if flooded := await self._flooded():
                return flooded
            self._due = time.monotonic() + self._meter.interval
            # Silence means nothing while the log cannot be read, or once a pod has ended.
            at_work = not (self.unread or self.group.lost or all(p.ended for p in self._pods))
            if at_work and (stall := self._meter.stall(asked_at)):
                return await self._cut_short(Cause.STALLED, f"it stalled: {stall.message}")
        if time.monotonic() - self._since > timeout:
            await self._read_on()
            why = f"it did not end within {format_duration(timeout)}"
            return await self._cut_short(Cause.TIMEOUT, why)
        return None

    async def _check_not_started(self) -> Failure | None:
        pods, now = self._pods, time.monotonic()
        if hopeless := failures.obstructed(pods, hopeless_only=True):
            return hopeless
        trouble = failures.obstructed(pods)
        if self.phase == "queued":
            await self.waiting.look()
            if hopeless := self.waiting.hopeless():
                return hopeless
            trouble = trouble or self.waiting.trouble()
        self._troubled_since = (self._troubled_since or now) if trouble else None
        if self._troubled_since and now - self._troubled_since > self._job.scheduling_timeout:
            return trouble
        limit = max(self._job.startup_stall_timeout_seconds, _LEAST_START_SECONDS)
        if self.phase == "starting" and now - self._since > limit:
            slow = next(pod for pod in pods if pod.started_at is None)
            why = await self._workspace.warning_about(pod=slow.name)
            return failures.never_started(pods, why or f"{format_duration(limit)} passed")
        return None

    async def _cut_short(self, cause: Cause, why: str) -> Failure:
        pods = self._pods
        pod = next((one for one in pods if one.name == self._meter.last_logging_pod), pods[0])
        if self.log_tails:
            await self.log_tails.read_before_stopping()
        return Failure(cause, Ending.TIMEOUT, why, pod, await self._tail(pod))

    async def _flooded(self) -> Failure | None:
        """A job that asks for no measurement may log as it likes."""
        if not (self._flood and self._job.metrics):
            return None
        pod = next(one for one in self._pods if one.name == self._flood.pod)
        tail = await self._tail(pod)
        return Failure(Cause.LOG_LIMIT, Ending.SETUP_ERROR, str(self._flood), pod, tail)

    async def _explain_failure(self) -> Failure:
        group = self.group
        tails: dict[str, str | None] = {}
        if not group.job.deleted:
            await self._until(lambda: bool(group.lost), _LAST_STATUS_SECONDS)
        if group.job.deleted or not group.lost:
            why = quoted(group.job.failure or "it was deleted")
            return Failure(Cause.EVICTED, Ending.LOST, f"its Job was ended: {why}")
        first = group.pods[group.lost[0]]
        # The others could not have waited for ever for a pod that cannot start.
        held_up = failures.obstructed(self._pods) or failures.unschedulable(self._pods)
        # The Job controller is deleting the other pods, and a log goes with its pod.
        others = [pod for pod in self._pods if pod.index != first.index][:_MOST_SPARE_TAILS]
        spare = await asyncio.gather(*map(self._tail, others))
        spare_tails = {pod.name: tail for pod, tail in zip(others, spare, strict=True)}
        give_up = time.monotonic() + _LAST_STATUS_SECONDS
        while True:
            group.changed.clear()
            self._advance()
            suspects = failures.suspects([group.pods[index] for index in group.lost])[:_MOST_TAILS]
            for pod in (one for one in suspects if one.name not in tails):
                tails[pod.name] = await self._tail(pod) or spare_tails.get(pod.name)
            await self._read_on()
            if not (self._is_at_work or group.changed.is_set()) or time.monotonic() > give_up:
                break
            await self._await_change(give_up - time.monotonic())
        pod = next(
            (p for p in suspects if not failures.is_secondary_error(tails[p.name])), suspects[0]
        )
        deleted, together = pod.index == first.index and first.deleted, group.has_started
        failure = failures.of_lost_pod(pod, tails[pod.name], deleted=deleted, together=together)
        if held_up and first.crash and failure.cause is not Cause.OOM_KILLED:
            return held_up
        if failure.ending is Ending.FAILED and self._meter.found_wrong_data():
            why = "nccl-tests received wrong values"
            return replace(failure, ending=Ending.CORRUPT, message=why)
        return failure

    async def _until(self, holds: Callable[[], bool], seconds: float) -> None:
        give_up = time.monotonic() + seconds
        while not holds() and time.monotonic() < give_up:
            self.group.changed.clear()
            await self._await_change(give_up - time.monotonic())

    async def _await_change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.group.changed.wait()
        await asyncio.sleep(_BURST_SECONDS)

    async def _tail(self, pod: PodState) -> str | None:
        container = pod.crash.container if pod.crash else CONTAINER
        size = LOG_TAIL_BYTES + MAX_LINE
        tail = await self._logs.tail(self._launch.namespace, pod.name, container, size=size)
        return tail and without_dumps(tail)

    async def _read_on(self) -> None:
        self.unread = None
        try:
            await self._read(self._cursors, self._meter.feed)
        except ApiError as error:
            self.unread = str(error)

    async def _read_to_the_end(self) -> None:
        # The watch on pods may lag behind that on Jobs.
        await self._until(lambda: self.group.has_started, 60)
        self._advance()
        # Pods that each print a table of their own are each held to the thresholds.
        each_measures = self._job.bandwidth_measurement and not self._job.framework.mpi
        followed = {cursor.pod for cursor in self._cursors}
        others = [pod.name for pod in self._pods if each_measures and pod.name not in followed]
        seconds = 60 if self._job.metrics else 0
        try:
            await retry_transient(partial(self._read, self._cursors, self._meter.feed), seconds)
            for name in others:
                await retry_transient(partial(self._read, [Cursor(name)], self._meter.feed_table))
            self.unread = None
        except ApiError as error:
            self.unread = str(error)

    async def _read(self, cursors: Sequence[Cursor], feed: Callable[[Line], None]) -> None:
        if not self._flood:
            try:
                await self._logs.read_on(self._launch.namespace, cursors, feed)
            except LogLimitError as flood:
                self._flood = flood
