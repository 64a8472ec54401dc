"""Why a Job's pods have no nodes yet, and whether they ever will."""

import re
import time

from seatrial_aggregator.kube.job_objects.fit import Unfit
from seatrial_aggregator.kube.job_objects.launch import Launch
from seatrial_aggregator.kube.jobs import failures
from seatrial_aggregator.kube.jobs.failures import Failure, quoted
from seatrial_aggregator.kube.jobs.group import Group
from seatrial_aggregator.kube.jobs.nodes import Nodes
from seatrial_aggregator.kube.jobs.queue_states import Holder, Outlook, QueueState
from seatrial_aggregator.kube.jobs.workspace import Workspace
from seatrial_aggregator.model.records import Cause
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.job import Job

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 30
"""Between two questions to the API. A Job that has waited long is asked about more rarely."""
_REFUSED = re.compile("is forbidden|is invalid|denied the request")


class Waiting:
    def __init__(
        self,
        job: Job,
        launch: Launch,
        group: Group,
        *,
        workspace: Workspace,
        nodes: Nodes,
    ) -> None:
        self._job, self._launch, self._group = job, launch, group
        self._workspace, self._nodes = workspace, nodes
        self._since = time.monotonic()
        self._due = self._since + _SHORTEST_PAUSE
        self._refusal: str | None = None
        self._queue: QueueState | None = None
        # Kueue may be set to take Jobs that name no queue.
        self._in_kueue = job.is_for_kueue or group.job.suspended

    @property
    def reason(self) -> str | None:
        """Why it waits, as its queue or the scheduler says it."""
        if self._queue and self._queue.reason:
            return f"{self._queue.holder} says: {quoted(self._queue.reason)}"
        if self._group.job.suspended:
            return "its Job is suspended"
        pods = self._group.pods.values()
        if said := self._refusal or next(filter(None, (p.unschedulable for p in pods)), None):
            return f"{Holder.KUBERNETES} says: {quoted(said)}"
        return "its pods have a scheduling gate" if any(pod.gated for pod in pods) else None

    async def look(self) -> None:
        group, now = self._group, time.monotonic()
        has_pods = len(group.pods) == group.size or group.job.suspended
        if has_pods:
            self._refusal = None
        if now < self._due:
            return
        pause = min(max((now - self._since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if not has_pods:
            self._refusal = await self._workspace.warning_about(group.job.uid)
        states = [await self._ask(holder, max_age=pause / 2) for holder in self._holders()]
        known = [state for state in states if state]
        self._queue = next((state for state in known if state.reason), known[0] if known else None)
        self._due = time.monotonic() + pause

    def hopeless(self) -> Failure | None:
        if busy := failures.of_maintenance(self._nodes.under_maintenance(self._launch.nodes)):
            return busy
        queue, gang = self._queue, self._job.gang_scheduler
        avoids_cordons = (gang and gang.is_kai) or (queue and queue.by_topology)
        if avoids_cordons and (cordoned := self._nodes.cordoned(self._launch.nodes)):
            return failures.of_misfits(dict.fromkeys(cordoned, Unfit.CORDONED))
        if queue and queue.outlook is Outlook.HOPELESS:
            return failures.not_admitted(queue)
        refused = self._refused()
        return refused if refused and refused.cause is Cause.NOT_CREATED else None

    def trouble(self) -> Failure | None:
        """What `schedulingTimeout` bounds. In a queue, a wait is no trouble."""
        if self._queue and self._queue.outlook is Outlook.DOUBTFUL:
            return failures.not_admitted(self._queue)
        pods = [pod for _, pod in sorted(self._group.pods.items())]
        return self._refused() or (None if self._job.is_queued else failures.unschedulable(pods))

    async def eviction(self) -> Failure | None:
        """If Kueue took the pods away. It suspends the Job, and the Job controller deletes them."""
        if not (self._in_kueue and self._group.pods[self._group.lost[0]].deleted):
            return None
        if workload := await self._ask(Holder.KUEUE, max_age=0):
            evicted = workload.evicted or not workload.active
            return failures.evicted_by_kueue(workload) if evicted else None
        job = await self._workspace.look_up(self._launch.name)
        suspended = job and job.suspended
        return failures.evicted_by_kueue(QueueState(Holder.KUEUE)) if suspended else None

    def _holders(self) -> list[Holder]:
        holders = [Holder.KUEUE] if self._in_kueue else []
        if (gang := self._job.gang_scheduler) and not self._group.job.suspended:
            holders += [Holder.VOLCANO] if gang.is_volcano else [Holder.KAI] * gang.is_kai
        return holders

    async def _ask(self, holder: Holder, *, max_age: float) -> QueueState | None:
        return await self._workspace.queues.state_of(
            holder, job=self._launch.name, uid=self._group.job.uid, max_age=max_age
        )

    def _refused(self) -> Failure | None:
        if not (self._refusal and _REFUSED.search(self._refusal)):
            return None
        why = self._refusal.rpartition("is forbidden: ")[2]
        message = f"its pods were refused: {quoted(why)}"
        # A quota may have room later, as a node may. A policy will not change its mind.
        if "exceeded quota" in self._refusal:
            return Failure(Cause.UNSCHEDULABLE, Ending.SETUP_ERROR, message)
        return failures.not_created(message, why)
