"""Why a Job failed, and whether that says anything about hardware. Pure.

Only a crash, a stall or a timeout of a group that had all started can. The rest is the spec's, the
image's or the cluster's doing.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from seatrial_aggregator.fleet.scheduler import Maintenance
from seatrial_aggregator.kube.job_objects.fit import TooFewDevices, Unfit
from seatrial_aggregator.kube.jobs.queue_states import QueueState
from seatrial_aggregator.kube.jobs.states import PodState
from seatrial_aggregator.model.records import Cause
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.readers.lines import excerpt

_PULLING = ("ErrImagePull", "ImagePullBackOff")
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|unauthorized|denied|forbidden", re.I)
_CANNOT_RUN = ("StartError", "ContainerCannotRun")
_SETUP_CODES = (78, 126, 127)
"""EX_CONFIG, which start.py gives, and a shell's for a program that it cannot run."""
_GPU_MEMORY = re.compile(r"CUDA out of memory|torch\.(cuda\.)?OutOfMemoryError")
_PEER_GONE = re.compile(r"Connection (closed|reset) by (remote )?peer|remote process exited")
_CAPABILITY = re.compile("IPC_LOCK|capabilit", re.I)
_LOCKED_MEMORY = re.compile(
    r"(ibv_(reg|create)_\w+|register memory).{0,200}Cannot allocate memory"
    r"|ibv_reg_mr\w* failed\s*$|max locked memory",
    re.M,
)
"""As NCCL, its EFA plugin and UCX say it. An older NCCL does not say why a call failed."""
_SIGNALLED = (128 + 9, 128 + 15)
_LONGEST_QUOTE = 500
_UNFIT = {
    Unfit.MIG: "its GPUs are divided by MIG, and the job asks for whole ones. Turn MIG off, or "
    "name the devices in resources.limits",
    Unfit.MPS: "its GPUs are shared by MPS, which gives a pod part of one GPU, and the job asks "
    "for whole ones. Turn MPS off, or name the devices in resources.limits",
    Unfit.OTHER_SLICES: "its GPUs are not time-sliced like those of the job's other nodes. "
    "Target one kind of node at a time",
    Unfit.CORDONED: "it is cordoned, and neither KAI nor Kueue's topology-aware scheduling places "
    "a pod on a cordoned node. Uncordon it, or run the job in no queue",
}


@dataclass(frozen=True)
class Failure:
    cause: Cause
    ending: Ending
    message: str
    pod: PodState | None = None
    tail: str | None = None
    only: frozenset[int] = frozenset()
    """The pods that it holds for, by index, where the others' nodes could run without them."""
    by_node: Mapping[str, str] = field(default_factory=dict)
    """The same for nodes that have no pod yet, each with a message of its own."""
    by_queue: bool = False
    """Its queue stopped it, so only the queue can start it again."""
    requeue: bool = False
    """Its queue would have started it again."""
    over_capability: bool = False
    """It was refused, and the refusal mentions a capability."""


def quoted(text: object) -> str:
    return excerpt(str(text), length=_LONGEST_QUOTE).rstrip(".")


def unschedulable(pods: Sequence[PodState]) -> Failure | None:
    if not (stuck := [pod for pod in pods if not pod.node and pod.unschedulable is not None]):
        return None
    message = f"its pod could not be scheduled: {quoted(stuck[0].unschedulable)}"
    return _of_some(Cause.UNSCHEDULABLE, message, stuck)


def of_misfits(misfits: Mapping[str, Unfit | TooFewDevices]) -> Failure:
    by_node = {
        name: _UNFIT[why]
        if isinstance(why, Unfit)
        else f"it offers {why.offered} of {why.resource}, and its pod needs {why.asked}. Check "
        "its device plugin or DRA driver"
        for name, why in misfits.items()
    }
    name, why = next(iter(by_node.items()))
    message = f"too few of its nodes can run it. On {name}: {why}"
    return Failure(Cause.UNSCHEDULABLE, Ending.SETUP_ERROR, message, by_node=by_node)


def of_maintenance(nodes: Mapping[str, Maintenance]) -> Failure | None:
    if not nodes:
        return None
    by_node = {name: why.value for name, why in nodes.items()}
    return Failure(Cause.UNSCHEDULABLE, Ending.BUSY, next(iter(by_node.values())), by_node=by_node)


def not_created(message: str, refusal: str) -> Failure:
    """`refusal` is whole. A long one may come to the capability after the part that is quoted."""
    over_capability = bool(_CAPABILITY.search(refusal))
    return Failure(Cause.NOT_CREATED, Ending.SETUP_ERROR, message, over_capability=over_capability)


def without_ipc_lock(failure: Failure) -> Failure:
    """For a Job that was created again without that capability, since a policy refused it."""
    if failure.cause not in (Cause.ERROR, Cause.STALLED, Cause.TIMEOUT, Cause.NOT_STARTED):
        return failure
    message = f"{failure.message}; it had no IPC_LOCK, which a policy refused"
    if failure.ending is Ending.CORRUPT or not _LOCKED_MEMORY.search(failure.tail or ""):
        return replace(failure, message=message)
    message += (
        ", and RDMA could not lock memory. Allow IPC_LOCK in the namespace, or raise the "
        "container runtime's limit on locked memory"
    )
    return replace(failure, ending=Ending.SETUP_ERROR, message=message)


def not_admitted(queue: QueueState) -> Failure:
    message = f"{queue.holder} cannot admit its Job: {quoted(queue.reason)}"
    return Failure(Cause.UNSCHEDULABLE, Ending.SETUP_ERROR, message)


def evicted_by_kueue(queue: QueueState) -> Failure:
    message = ": ".join(filter(None, ["Kueue evicted its Job", quoted(queue.reason)]))
    return Failure(Cause.EVICTED, Ending.LOST, message, by_queue=True, requeue=queue.active)


def doubled_up(pods: Sequence[PodState]) -> Failure | None:
    """The scheduler keeps apart only pods that have not ended, so one node may run them all."""
    nodes = [pod.node for pod in pods if pod.node]
    if len(set(nodes)) == len(nodes):
        return None
    message = (
        "a pod ended before the others had nodes, and its node was given to another. Make the "
        "pods wait for each other, or run each node alone with numNodes: 1"
    )
    return Failure(Cause.UNSCHEDULABLE, Ending.SETUP_ERROR, message)


def obstructed(pods: Sequence[PodState], *, hopeless_only: bool = False) -> Failure | None:
    """A registry that many nodes pull from at once refuses some for a while, so not all are."""
    stuck = [pod for pod in pods if pod.obstacle and (_is_hopeless(pod) or not hopeless_only)]
    if not stuck or not (obstacle := stuck[0].obstacle):
        return None
    if obstacle.reason in _PULLING + _NEVER_PULLED:
        why = quoted(obstacle.message or obstacle.reason)
        message = f"its image could not be pulled: {why}. Check image and imagePullSecrets"
        failure = _of_some(Cause.UNPULLABLE, message, stuck)
        return replace(failure, only=frozenset()) if hopeless_only else failure
    return _of_some(Cause.NOT_STARTED, f"its pod could not start: {quoted(obstacle)}", stuck)


def never_started(pods: Sequence[PodState], why: str) -> Failure:
    stuck = [pod for pod in pods if pod.started_at is None]
    return _of_some(Cause.NOT_STARTED, f"its pod did not start: {quoted(why)}", stuck)


def suspects(lost: Sequence[PodState]) -> list[PodState]:
    """Of the pods in the order that they were lost, those that may have begun it, likeliest first.

    A peer's crash may well be reported before the OOM kill that caused it.
    """
    killed = [pod for pod in lost if pod.crash and pod.crash.reason == Cause.OOM_KILLED]
    disrupted = [pod for pod in lost if pod.disruption]
    crashed = [pod for pod in lost[1:] if pod.crash and pod.crash.code not in _SIGNALLED]
    return (killed or disrupted)[:1] or [*lost[:1], *crashed]


def is_secondary_error(tail: str | None) -> bool:
    """Whether the log ends as a bystander's does, when another pod has gone."""
    return bool(_PEER_GONE.search(tail or ""))


def of_lost_pod(pod: PodState, tail: str | None, *, deleted: bool, together: bool) -> Failure:
    """`deleted` is whether that came before any crash, and `together` whether all had started."""
    crash = pod.crash

    def failure(cause: Cause, ending: Ending, message: str) -> Failure:
        return Failure(cause, ending, message, pod, tail)

    if crash and crash.reason == Cause.OOM_KILLED:
        message = "the workload ran out of memory and was killed. Raise resources.limits.memory"
        return failure(Cause.OOM_KILLED, Ending.SETUP_ERROR, message)
    if pod.disruption or deleted or not crash:
        why = quoted(pod.disruption or "it was deleted")
        return failure(Cause.EVICTED, Ending.LOST, f"its pod was evicted or deleted: {why}")
    exited = f"container {crash.container} exited with status {crash.code}"
    if crash.reason in _CANNOT_RUN or crash.code in _SETUP_CODES or pod.started_at is None:
        last_line = (tail or "").rstrip().rpartition("\n")[2]
        message = ": ".join(filter(None, [exited, quoted(crash.message or last_line)]))
        return failure(Cause.NOT_STARTED, Ending.SETUP_ERROR, message)
    if _GPU_MEMORY.search(tail or ""):
        return failure(Cause.ERROR, Ending.SETUP_ERROR, f"{exited}: it ran out of GPU memory")
    return failure(Cause.ERROR, Ending.FAILED if together else Ending.INCONCLUSIVE, exited)


def _is_hopeless(pod: PodState) -> bool:
    assert pod.obstacle
    missing = pod.obstacle.reason in _PULLING and _NO_SUCH_IMAGE.search(pod.obstacle.message)
    return bool(missing) or pod.obstacle.reason in _NEVER_PULLED


def _of_some(cause: Cause, message: str, pods: Sequence[PodState]) -> Failure:
    only = frozenset(pod.index for pod in pods)
    return Failure(cause, Ending.SETUP_ERROR, message, pods[0], only=only)
