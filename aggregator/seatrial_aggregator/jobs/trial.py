"""One trial as a Job, started again from its checkpoint as often as its spec allows."""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from seatrial_aggregator.jobs.attempt import Attempt
from seatrial_aggregator.jobs.failures import Cause, Failure, quoted
from seatrial_aggregator.jobs.logs import PodLogs
from seatrial_aggregator.jobs.meter import Meter
from seatrial_aggregator.jobs.workspace import Workspace
from seatrial_aggregator.judging.readings import Launched
from seatrial_aggregator.kube.api import ApiError
from seatrial_catalog.errors import InputError, counted
from seatrial_catalog.findings import Finding
from seatrial_catalog.jobs.job import Job
from seatrial_catalog.jobs.launch import Launch, object_name
from seatrial_catalog.jobs.render import render
from seatrial_catalog.platforms.model import Platform
from seatrial_catalog.readers.nccl_log import read_nccl_log
from seatrial_catalog.trials import Ending, FailureLog, NodeResult

_RESTARTABLE = (Cause.ERROR, Cause.OOM_KILLED, Cause.STALLED, Cause.EVICTED)
_MOST_CLUES = 16
_PAST_DEADLINE_SECONDS = 120


class PodFailureLog(FailureLog):
    pod_name: str | None = None


@dataclass(frozen=True)
class Means:
    """What the trials of a run share."""

    workspace: Workspace
    logs: PodLogs
    deadline: datetime


class JobTrial:
    def __init__(
        self, job: Job, launch: Launch, planned: Sequence[str], meter: Meter, means: Means
    ) -> None:
        """`planned` are the nodes that it is put down to, unless the scheduler picks them all."""
        self.restarts = 0
        self.has_ended = False
        self._job, self._launch, self._planned = job, launch, tuple(planned)
        self._meter, self._means = meter, means
        self._attempt: Attempt | None = None

    @property
    def phase(self) -> str:
        return "ended" if self.has_ended else self._attempt.phase if self._attempt else "queued"

    async def run(
        self, platform: Callable[[], Platform], *, seconds: float, max_restarts: int
    ) -> Launched:
        """`seconds` is for running, over all attempts. Time in a queue or a pull is left out."""
        began, first_start, ran = time.monotonic(), None, 0.0
        while True:
            failure = await self._try(platform, seconds - ran)
            if self._attempt and (since := self._attempt.running_since):
                first_start, ran = first_start or since, ran + time.monotonic() - since
            if not failure or self.restarts == max_restarts or not self._can_restart(failure):
                break
            self._meter.interrupted()
            self.restarts += 1
        self.has_ended = True
        results = self._of_failure(failure) if failure else self._of_success()
        return Launched(results, first_start and first_start - began, time.monotonic() - began)

    async def _try(self, platform: Callable[[], Platform], seconds: float) -> Failure | None:
        workspace, self._attempt = self._means.workspace, None
        # What exists already is adopted, so nobody must be able to foresee the name.
        name = object_name(self._launch.name.rpartition("-")[0], secrets.token_hex())
        launch = replace(self._launch, name=name, token=secrets.token_hex(32))
        try:
            objects = render(self._job, launch, platform())
            # So that it ends even if the aggregator never comes back.
            left = max((self._means.deadline - datetime.now(UTC)).total_seconds(), 0)
            objects[-1]["spec"]["activeDeadlineSeconds"] = math.ceil(left) + _PAST_DEADLINE_SECONDS
            group = await workspace.create(objects, pods=launch.pods)
        except (ApiError, InputError) as error:
            why = workspace.explain(error) if isinstance(error, ApiError) else str(error)
            return Failure(Cause.NOT_CREATED, Ending.SETUP_ERROR, quoted(why.replace(name, "")))
        self._attempt = Attempt(
            self._job, launch, group, meter=self._meter, workspace=workspace, logs=self._means.logs
        )
        failure = await self._attempt.run(seconds)
        # One that has ended by itself holds nothing, and stays for the sake of its logs.
        at_rest = group.lost and all(pod.ended or pod.gone for pod in group.pods.values())
        if failure and not (at_rest and failure.cause is not Cause.EVICTED):
            await workspace.stop(name)
            await self._attempt.vacated()
        return failure

    def _can_restart(self, failure: Failure) -> bool:
        if failure.cause not in _RESTARTABLE or failure.ending is Ending.CORRUPT:
            return False
        return failure.cause is Cause.EVICTED or self._meter.may_resume

    @property
    def _nodes(self) -> tuple[str, ...]:
        if self._launch.nodes or not (self._attempt and self._attempt.group.is_placed):
            return self._planned
        return tuple(pod.node for _, pod in sorted(self._attempt.group.pods.items()) if pod.node)

    @property
    def _restarted(self) -> str:
        return f"after {counted(self.restarts, 'restart')}" if self.restarts else ""

    def _of_success(self) -> dict[str, NodeResult]:
        assert self._attempt
        result = self._meter.of_success()
        if self._attempt.unread and self._job.metrics:
            why = f"its log could not be read: {quoted(self._attempt.unread)}"
            result = NodeResult(ending=Ending.INCONCLUSIVE, message=why)
        elif self.restarts and not result.message:
            result = result.model_copy(update={"message": f"completed {self._restarted}"})
        return dict.fromkeys(self._nodes, result)

    def _of_failure(self, failure: Failure) -> dict[str, NodeResult]:
        """The node of the pod that tells the story comes first, and alone has the log."""
        pod, nodes = failure.pod, self._nodes
        pods = self._attempt.group.pods.values() if self._attempt else ()
        clear = {one.node for one in pods if failure.only and one.index not in failure.only}
        struck = [name for name in nodes if name not in clear] or list(nodes)
        culprit = pod.node if pod and pod.node and pod.node in nodes else struck[0]
        message = ", ".join(filter(None, [failure.message, self._restarted]))
        crash = pod.crash if pod else None
        log = PodFailureLog(
            pod_name=pod and pod.name,
            exit_code=crash and crash.code,
            reason=failure.cause.value,
            tail=failure.tail,
        )
        results = dict.fromkeys([culprit, *nodes], NodeResult(ending=Ending.CANCELLED))
        clues: tuple[Finding, ...] = ()
        if failure.ending is Ending.SETUP_ERROR:
            results |= dict.fromkeys(struck, NodeResult(ending=failure.ending, message=message))
        elif failure.ending is not Ending.LOST:
            clues = read_nccl_log((failure.tail or "").splitlines()).findings[:_MOST_CLUES]
        own = NodeResult(ending=failure.ending, message=message, failure_log=log, clues=clues)
        return results | {culprit: self._meter.of_failure(own)}
