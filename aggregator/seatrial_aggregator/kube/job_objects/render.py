"""The Kubernetes objects of one trial. Pure: the launcher creates them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from seatrial_aggregator.kube.job_objects.devices import Devices, devices_for
from seatrial_aggregator.kube.job_objects.launch import JOB_LABEL, Launch
from seatrial_aggregator.kube.job_objects.pod import SCRIPTS, pod_spec, resources
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.spec.job import Job
from seatrial_catalog.spec.kubernetes import Json, multiplied, without_empty

API_VERSIONS = {
    "ConfigMap": "v1",
    "Secret": "v1",
    "PersistentVolumeClaim": "v1",
    "Service": "v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
    "ComputeDomain": "resource.nvidia.com/v1beta1",
    "PodGroup": "scheduling.volcano.sh/v1beta1",
    "Job": "batch/v1",
}
"""Every kind that is ever rendered."""


def render(job: Job, launch: Launch, platform: Platform) -> list[Json]:
    """In the order to create them. Raises InputError if the job cannot run on such nodes."""
    devices = devices_for(job, launch, platform)
    service = {
        "clusterIP": "None",
        "selector": {JOB_LABEL: launch.name},
        # Pods look for the first of them before any is ready.
        "publishNotReadyAddresses": True,
    }
    return [
        *([compute_domain(launch)] if launch.claims_imex else []),
        *_inputs(job, launch),
        *_claims(job, launch, devices),
        _object("Service", launch.name, launch, spec=service),
        *_pod_group(job, launch, devices),
        _job(job, launch, platform, devices),
    ]


def compute_domain(launch: Launch) -> Json:
    """One serves a whole run. NVIDIA's DRA driver starts IMEX wherever a pod claims its channel."""
    name = launch.compute_domain
    assert name
    # With no count it waits for no set of nodes, so trials of any size can share it.
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}}
    domain = _object("ComputeDomain", name, launch, spec=spec)
    del domain["metadata"]["labels"][JOB_LABEL]
    return domain


def path_of(item: Json) -> str:
    """The collection that the object is created in."""
    root = "/api" if item["apiVersion"] == "v1" else "/apis"
    namespace, plural = item["metadata"]["namespace"], f"{item['kind'].lower()}s"
    return f"{root}/{item['apiVersion']}/namespaces/{namespace}/{plural}"


def _inputs(job: Job, launch: Launch) -> Iterator[Json]:
    if not job.framework.exec:
        # In a ConfigMap, whoever may write those could swap the script, and so run code in a Job.
        files = {name: _script(name) for name in SCRIPTS}
        files |= {"nodes": "\n".join(launch.nodes), "token": launch.token}
        yield _object("Secret", launch.name, launch, immutable=True, stringData=files)
    if job.config and job.config.inline is not None:
        files = job.config.inline
        yield _object("ConfigMap", f"{launch.name}-config", launch, immutable=True, data=files)


def _claims(job: Job, launch: Launch, devices: Devices) -> Iterator[Json]:
    if job.checkpoint:
        spec = without_empty(
            {
                "accessModes": ["ReadWriteMany" if launch.pods > 1 else "ReadWriteOnce"],
                "storageClassName": job.checkpoint.storage_class_name,
                "resources": {"requests": {"storage": job.checkpoint.storage_size}},
            }
        )
        name = launch.checkpoint_claim or launch.name
        yield _object("PersistentVolumeClaim", name, launch, spec=spec)
    for name, (device_class, count) in devices.claims.items():
        request = {"name": name, "exactly": {"deviceClassName": device_class, "count": count}}
        spec = {
            "metadata": {"labels": _labels(launch)},
            "spec": {"devices": {"requests": [request]}},
        }
        yield _object("ResourceClaimTemplate", f"{launch.name}-{name}", launch, spec=spec)


def _pod_group(job: Job, launch: Launch, devices: Devices) -> Iterator[Json]:
    if (gang := job.gang_scheduler) and gang.is_volcano:
        asked = resources(job, devices)
        # A limit with no request is the request too.
        each = {"pods": "1"} | asked["limits"] | asked["requests"]
        spec = {
            "minMember": launch.pods,
            # Without these, Volcano lets a group in whatever its queue has left.
            "minResources": {name: multiplied(one, launch.pods) for name, one in each.items()},
            "queue": gang.queue_label[1],
        }
        yield _object("PodGroup", launch.name, launch, spec=spec)


def _job(job: Job, launch: Launch, platform: Platform, devices: Devices) -> Json:
    gang = job.gang_scheduler
    queue = dict([gang.queue_label]) if gang else {}
    annotations = dict(devices.annotations)
    if gang and gang.is_volcano:
        annotations["scheduling.k8s.io/group-name"] = launch.name
    pod = without_empty({"labels": queue | _labels(launch), "annotations": annotations})
    spec = {
        "completionMode": "Indexed",
        "completions": launch.pods,
        "parallelism": launch.pods,
        # One rank cannot rejoin the others. The launcher restarts them all.
        "backoffLimit": 0,
        "template": {"metadata": pod, "spec": pod_spec(job, launch, platform, devices)},
    }
    item = _object("Job", launch.name, launch, spec=spec)
    # Kueue finds its queue among these, and suspends the Job until all of it is admitted.
    written = job.workload_metadata.labels if job.workload_metadata else {}
    item["metadata"]["labels"] = written | queue | _labels(launch)
    if gang and not gang.is_volcano:
        # Without this, KAI places a Job's pods one at a time.
        item["metadata"]["annotations"] = {"kai.scheduler/batch-min-member": str(launch.pods)}
    return item


def _object(kind: str, name: str, launch: Launch, **body: object) -> Json:
    metadata = {
        "name": name,
        "namespace": launch.namespace,
        "labels": _labels(launch),
        "ownerReferences": launch.owner and [launch.owner],
    }
    head = {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": without_empty(metadata)}
    return {**head, **body}


def _labels(launch: Launch) -> dict[str, str]:
    return {**launch.labels, "app.kubernetes.io/managed-by": "seatrial", JOB_LABEL: launch.name}


@cache
def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
