"""One trial as a Job, started again from its checkpoint as often as its spec allows.

After a Kueue eviction it starts as a new Job. Resuming the old one would not rerun the pods that
had completed, and one rank cannot run without the others.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from seatrial_aggregator.evidence.readings import Launched
from seatrial_aggregator.kube.client.api import ApiError
from seatrial_aggregator.kube.job_objects.devices import devices_for, ranks_per_pod
from seatrial_aggregator.kube.job_objects.launch import Launch, object_name
from seatrial_aggregator.kube.job_objects.pod import adds_ipc_lock
from seatrial_aggregator.kube.job_objects.render import render
from seatrial_aggregator.kube.jobs import failures
from seatrial_aggregator.kube.jobs.attempt import JobAttempt
from seatrial_aggregator.kube.jobs.failures import Failure, quoted
from seatrial_aggregator.kube.jobs.log_tails import LogTails
from seatrial_aggregator.kube.jobs.logs import PodLogs
from seatrial_aggregator.kube.jobs.meter import Meter
from seatrial_aggregator.kube.jobs.nodes import Nodes
from seatrial_aggregator.kube.jobs.story import (
    EXPLAINED,
    JobEvidence,
    story_of_failure,
    story_of_success,
)
from seatrial_aggregator.kube.jobs.waiting import Waiting
from seatrial_aggregator.kube.jobs.workspace import Workspace
from seatrial_aggregator.model.records import Cause
from seatrial_catalog.protocol.trials import Ending, FailureLog, NodeResult
from seatrial_catalog.readers.jobs.model import JobStory
from seatrial_catalog.readers.nccl_log import read_nccl_log
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.spec.job import Job
from seatrial_common.errors import InputError, counted

_RESTARTABLE = (Cause.ERROR, Cause.OOM_KILLED, Cause.STALLED, Cause.EVICTED)
_MOST_REQUEUES = 10
"""A new Job escapes Kueue's own limit on retries."""
_MOST_CLUES = 16
_PAST_DEADLINE_SECONDS = 120


class PodFailureLog(FailureLog):
    pod_name: str | None = None


@dataclass(frozen=True)
class JobContext:
    """What the trials of a run share."""

    workspace: Workspace
    logs: PodLogs
    nodes: Nodes
    deadline: datetime


class JobTrial:
    def __init__(
        self,
        job: Job,
        launch: Launch,
        planned: Sequence[str],
        new_meter: Callable[[], Meter],
        context: JobContext,
        *,
        tells_story: bool = False,
    ) -> None:
        """`planned` are the nodes that get its result, unless the scheduler picks them all."""
        self.restarts = self.requeues = 0
        self.has_ended = False
        self._job, self._launch, self._planned = job, launch, tuple(planned)
        self._new_meter, self._meter, self._context = new_meter, new_meter(), context
        self._tells_story = tells_story
        self._attempt: JobAttempt | None = None
        self._evidence: JobEvidence | None = None
        self._has_added_ipc_lock = self._has_dropped_ipc_lock = False

    @property
    def phase(self) -> str:
        return "ended" if self.has_ended else self._attempt.phase if self._attempt else "queued"

    @property
    def why_queued(self) -> str | None:
        return self._attempt.waiting.reason if self._attempt and self.phase == "queued" else None

    async def run(self, *, seconds: float, max_restarts: int) -> Launched:
        """`seconds` is for running, over all attempts. Time in a queue or a pull is left out."""
        began, first_start, ran = time.monotonic(), None, 0.0
        while failure := await self._try(seconds - ran):
            if failure.over_capability and self._has_added_ipc_lock:
                # Pod Security's baseline forbids it, and the runtime may not limit locked memory.
                self._launch = replace(self._launch, may_add_ipc_lock=False)
                self._has_dropped_ipc_lock = True
                continue
            if failure.requeue and self.requeues < _MOST_REQUEUES:
                # The queue's choice counts against neither its time nor its goodput.
                self._meter, ran = self._new_meter(), 0.0
                self.requeues += 1
                continue
            if self.restarts == max_restarts or not self._can_restart(failure):
                break
            if busy := self._maintenance():
                failure = busy
                break
            if self._attempt and (since := self._attempt.running_since):
                first_start, ran = first_start or since, ran + time.monotonic() - since
            self._meter.interrupted()
            self.restarts += 1
        self.has_ended = True
        if failure and self._has_dropped_ipc_lock:
            failure = failures.without_ipc_lock(failure)
        first_start = first_start or (self._attempt.running_since if self._attempt else None)
        results = self._of_failure(failure) if failure else self._of_success()
        launched = Launched(results, first_start and first_start - began, time.monotonic() - began)
        return replace(launched, story=await self._story(failure, results))

    async def _story(
        self, failure: Failure | None, results: Mapping[str, NodeResult]
    ) -> JobStory | None:
        if not (self._evidence and self._attempt):
            return None
        training = self._meter.summary()
        if not failure:
            if training and all(one.ending is not Ending.FAILED for one in results.values()):
                # It recovered, as by going back to a checkpoint.
                training = training.model_copy(update={"diverged_at": None})
            return story_of_success(training) if training else None
        if failure.cause not in EXPLAINED or failure.ending is Ending.CORRUPT:
            return None
        places = {node: place for place, node in enumerate(self._launch.nodes)}
        pods = sorted(
            self._attempt.group.pods.values(),
            key=lambda pod: (places.get(pod.node or "", 0), pod.index),
        )
        evidence = replace(self._evidence, pods=pods, training=training)
        # Megabytes of logs would hold up the other trials' clocks.
        return await asyncio.to_thread(story_of_failure, failure, evidence)

    async def _try(self, seconds: float) -> Failure | None:
        job, workspace, nodes = self._job, self._context.workspace, self._context.nodes
        self._attempt, self._has_added_ipc_lock = None, False
        if busy := self._maintenance():
            return busy
        # What exists already is adopted, so nobody must be able to foresee the name.
        name = object_name(self._launch.name.rpartition("-")[0], secrets.token_hex())
        launch = replace(self._launch, name=name, token=secrets.token_hex(32))
        try:
            platform = nodes.platform_of(self._planned)
            devices = devices_for(job, launch, platform)
            candidates = launch.nodes or launch.target.node_names
            misfits = nodes.misfits(candidates, job, devices, platform)
            fit = tuple(node for node in candidates if node not in misfits)
            if misfits and len(fit) < launch.pods:
                return failures.of_misfits(misfits)
            if not launch.nodes:
                launch = replace(
                    launch, target=launch.target.model_copy(update={"node_names": fit})
                )
            objects = render(job, launch, platform)
            self._has_added_ipc_lock = adds_ipc_lock(job, launch, devices)
            # So that it ends even if the aggregator never comes back.
            left = max((self._context.deadline - datetime.now(UTC)).total_seconds(), 0)
            objects[-1]["spec"]["activeDeadlineSeconds"] = math.ceil(left) + _PAST_DEADLINE_SECONDS
            group = await workspace.create(objects, pods=launch.pods)
        except (ApiError, InputError) as error:
            why = workspace.explain(error) if isinstance(error, ApiError) else str(error)
            why = why.replace(name, "")
            return failures.not_created(quoted(why), why)
        log_tails = None
        if self._tells_story:
            is_torch = bool(job.framework.torch)
            log_tails = LogTails(group, self._context.logs, launch.namespace, has_dumps=is_torch)
            # The spec can give torchrun another layout.
            is_usual = is_torch and not any(one.name.startswith("PET_N") for one in job.env)
            ranks = ranks_per_pod(job, launch, platform) if is_usual else None
            self._evidence = JobEvidence(name, (), log_tails.tails, ranks, bool(job.framework.mpi))
        self._attempt = JobAttempt(
            job,
            launch,
            group,
            waiting=Waiting(job, launch, group, workspace=workspace, nodes=nodes),
            meter=self._meter,
            workspace=workspace,
            logs=self._context.logs,
            log_tails=log_tails,
        )
        failure = await self._attempt.run(seconds)
        pod = failure.pod if failure and failure.cause is Cause.EVICTED else None
        if pod and pod.node and (pod.evicted or not pod.disruption):
            nodes.note_eviction(pod.node)
        # One that has ended by itself holds nothing, and stays for the sake of its logs.
        at_rest = group.lost and all(one.ended or one.gone for one in group.pods.values())
        if failure and not (at_rest and failure.cause is not Cause.EVICTED):
            await workspace.stop(name)
            await self._attempt.vacated()
        return failure

    def _maintenance(self) -> Failure | None:
        return failures.of_maintenance(self._context.nodes.under_maintenance(self._launch.nodes))

    def _can_restart(self, failure: Failure) -> bool:
        # A new Job has a new Workload, and would escape a deactivation.
        if failure.by_queue:
            return False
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
        """The node of the pod that explains the failure comes first, and alone has the log."""
        pod, nodes = failure.pod, self._nodes
        pods = self._attempt.group.pods.values() if self._attempt else ()
        clear = {one.node for one in pods if failure.only and one.index not in failure.only}
        # The planned nodes of an unpinned job only stand in for those that were never picked.
        by_node = failure.by_node if self._launch.nodes else {}
        struck = list(by_node) or [name for name in nodes if name not in clear] or list(nodes)
        culprit = pod.node if pod and pod.node and pod.node in nodes else struck[0]
        messages = {
            name: ", ".join(filter(None, [by_node.get(name, failure.message), self._restarted]))
            for name in (culprit, *struck)
        }
        crash = pod.crash if pod else None
        log = PodFailureLog(
            pod_name=pod and pod.name,
            exit_code=crash and crash.code,
            reason=failure.cause.value,
            tail=failure.tail,
        )
        results = dict.fromkeys([culprit, *nodes], NodeResult(ending=Ending.CANCELLED))
        clues: tuple[Finding, ...] = ()
        if failure.ending in (Ending.SETUP_ERROR, Ending.BUSY):
            results |= {n: NodeResult(ending=failure.ending, message=messages[n]) for n in struck}
        elif failure.ending is not Ending.LOST:
            clues = read_nccl_log((failure.tail or "").splitlines()).findings[:_MOST_CLUES]
        own = NodeResult(
            ending=failure.ending, message=messages[culprit], failure_log=log, clues=clues
        )
        return results | {culprit: self._meter.of_failure(own)}
