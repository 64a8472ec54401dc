"""The fields that Seatrial needs from a Job and its pods. Pure."""

from dataclasses import dataclass
from datetime import datetime

from seatrial_aggregator.kube.client.api import Json
from seatrial_aggregator.kube.cluster.objects import was_evicted
from seatrial_catalog.spec.job import CONTAINER

_INDEX = "batch.kubernetes.io/job-completion-index"
_NOT_YET = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class Remark:
    reason: str
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.reason, self.message]))


@dataclass(frozen=True, slots=True)
class Exit:
    container: str
    code: int
    reason: str
    message: str = ""


@dataclass(frozen=True, slots=True)
class PodState:
    name: str
    job: str
    """The UID of the Job that controls it."""
    index: int
    node: str | None = None
    address: str | None = None
    gated: bool = False
    unschedulable: str | None = None
    """The scheduler's explanation, while it can find no node."""
    obstacle: Remark | None = None
    """What keeps the kubelet from starting a container."""
    started_at: float | None = None
    """When the workload's container did, by the node's clock."""
    crash: Exit | None = None
    disruption: Remark | None = None
    """Kubernetes ended it: an eviction, a preemption, or the kubelet's refusal."""
    evicted: bool = False
    """Evicted or deleted, as in a drain."""
    ended: bool = False
    deleted: bool = False
    gone: bool = False

    @property
    def holds_its_node(self) -> bool:
        return bool(self.node) and not (self.ended or self.gone)

    @property
    def is_lost(self) -> bool:
        return bool(self.crash or self.disruption or (self.deleted and not self.ended))


@dataclass(frozen=True, slots=True)
class JobState:
    uid: str
    suspended: bool = False
    succeeded: bool = False
    failure: Remark | None = None
    deleted: bool = False


def read_job(item: Json) -> JobState:
    true = conditions(item, "True")
    return JobState(
        uid=item["metadata"]["uid"],
        suspended=item["spec"].get("suspend", False),
        succeeded="Complete" in true or "SuccessCriteriaMet" in true,
        failure=true.get("Failed") or true.get("FailureTarget"),
        deleted="deletionTimestamp" in item["metadata"],
    )


def read_pod(item: Json) -> PodState | None:
    """None for one that no Indexed Job controls, whatever its labels say."""
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    owners = metadata.get("ownerReferences", ())
    job = next((one["uid"] for one in owners if one.get("controller")), None)
    index = metadata.get("annotations", {}).get(_INDEX, "")
    if not job or not index.isdecimal():
        return None
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = {one["name"]: one.get("state", {}) for one in containers}
    sidecars = {one["name"] for one in spec.get("initContainers", ()) if "restartPolicy" in one}
    crash = _crash({name: state for name, state in states.items() if name not in sidecars})
    disruption = conditions(item, "True").get("DisruptionTarget")
    if status.get("phase") == "Failed" and (status.get("reason") or not crash):
        disruption = Remark(status.get("reason", "Failed"), status.get("message", ""))
    unplaced = conditions(item, "False").get("PodScheduled")
    gated = bool(spec.get("schedulingGates"))
    return PodState(
        name=metadata["name"],
        job=job,
        index=int(index),
        node=spec.get("nodeName"),
        address=status.get("podIP"),
        gated=gated,
        unschedulable=unplaced.message if unplaced and not gated else None,
        obstacle=_obstacle(states),
        started_at=_started_at(states.get(CONTAINER, {})),
        crash=crash,
        disruption=disruption,
        evicted=was_evicted(item),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        deleted="deletionTimestamp" in metadata,
    )


def conditions(item: Json, status: str) -> dict[str, Remark]:
    return {
        one["type"]: Remark(one.get("reason", one["type"]), one.get("message", ""))
        for one in item.get("status", {}).get("conditions", ())
        if one["status"] == status
    }


def _crash(states: dict[str, Json]) -> Exit | None:
    for name, state in states.items():
        if (end := state.get("terminated")) and end.get("exitCode"):
            return Exit(name, end["exitCode"], end.get("reason", "Error"), end.get("message", ""))
    return None


def _obstacle(states: dict[str, Json]) -> Remark | None:
    for state in states.values():
        waiting = state.get("waiting", {})
        if waiting.get("reason", _NOT_YET[0]) not in _NOT_YET:
            return Remark(waiting["reason"], waiting.get("message", ""))
    return None


def _started_at(state: Json) -> float | None:
    at = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    return datetime.fromisoformat(at).timestamp() if at else None
