"""What Nodes, Pods and DRA objects say about GPUs and about maintenance. Pure."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from seatrial_aggregator.fleet.scheduler import Listing, Maintenance
from seatrial_aggregator.kube.client.api import Api, Json
from seatrial_aggregator.kube.client.names import DRA_VERSIONS, GPU_DRIVER, HOLD_LABEL, RUN_LABEL
from seatrial_catalog.hardware.platforms.detect import PLATFORM_LABEL, platform_of
from seatrial_catalog.hardware.platforms.nodes import PRODUCT, count_of
from seatrial_catalog.spec.certification import Taint

PRESENT, COUNT = "nvidia.com/gpu.present", "nvidia.com/gpu.count"
LABELS_FROM_DRA = (PRESENT, PRODUCT, COUNT)
_REPLICAS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
_CHECK_ALLOCATABLE = "seatrial.dev/check-allocatable"

# Whole GPUs, time-sliced and renamed ones, and MIG slices.
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-).*")

_UPGRADE_STATES = ("nvidia.com/gpu-driver-upgrade-state", "nvidia.com/ofed-driver-upgrade-state")
_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done", "upgrade-failed")
"""A node may wait hours for its turn, and a failed upgrade waits for a person."""
_CLIENTS_WELCOME = "nvidia.com/gpu.deploy.client"
_LABELLED = {
    ("nvidia.com/mig.config.state", "pending"): Maintenance.MIG_CHANGE,
    ("nvidia.com/mig.config.state", "rebooting"): Maintenance.MIG_CHANGE,
    ("dgxc.nvidia.com/nvsentinel-state", "draining"): Maintenance.DRAIN,
    ("dgxc.nvidia.com/nvsentinel-state", "remediating"): Maintenance.REMEDIATION,
}
_SCALE_DOWN_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


@dataclass(frozen=True)
class KubeNode:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    gpu_resources: dict[str, str]
    """What the device plugin offers."""
    ready: bool
    allocatable: dict[str, str]
    """Its devices and huge pages."""
    capacity: dict[str, str]
    """Only where it differs from `allocatable`."""
    cordoned: bool


@dataclass(frozen=True)
class Slice:
    node: str
    pool: str
    products: tuple[str, ...]
    """One for each whole GPU."""
    mig_devices: int = 0


@dataclass(frozen=True)
class Pod:
    role: Literal["tenant", "placeholder", "agent"]
    name: str
    node: str
    trouble: str = ""
    run: str = ""
    """For a tenant that says it is a run's own Job, its namespace and that label."""
    hold: str = ""
    """A placeholder's label, which stands for its run."""
    evicted: bool = False
    """For a placeholder, that it is going as in a drain."""


@dataclass(frozen=True)
class Claim:
    name: str
    pools: frozenset[str]
    run: str = ""
    """As a pod's."""


async def dra_prefix(api: Api) -> str | None:
    """Where the cluster serves ResourceSlices and ResourceClaims, if it does."""
    group = await api.find("/apis/resource.k8s.io") or {}
    served = {entry["version"] for entry in group.get("versions", ())}
    return next((f"/apis/resource.k8s.io/{one}" for one in DRA_VERSIONS if one in served), None)


def read_node(item: Json) -> KubeNode:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    conditions = {one["type"]: one["status"] for one in status.get("conditions", ())}
    taints = [{key: one.get(key) for key in Taint.model_fields} for one in spec.get("taints", ())]
    labels = metadata.get("labels", {})
    labels = labels | {PLATFORM_LABEL: platform_of(spec.get("providerID"), labels)}
    # A fleet repeats the same hundred labels and resources ten thousand times.
    allocatable = {
        sys.intern(name): sys.intern(amount)
        for name, amount in status.get("allocatable", {}).items()
        if "/" in name or name.startswith("hugepages-")
    }
    capacity = status.get("capacity", {})
    return KubeNode(
        name=metadata["name"],
        labels={sys.intern(k): sys.intern(v) for k, v in labels.items()},
        taints=tuple(map(Taint.model_validate, taints)),
        gpu_resources=_gpus_among(status.get("allocatable", {})),
        ready=conditions.get("Ready") == "True",
        allocatable=allocatable,
        capacity={k: n for k, n in capacity.items() if allocatable.get(k, n) != n},
        cordoned=spec.get("unschedulable", False),
    )


def read_slice(item: Json) -> Slice | None:
    spec = item["spec"]
    if spec["driver"] != GPU_DRIVER or not spec.get("nodeName"):
        return None
    products, mig_devices = [], 0
    for device in spec.get("devices") or ():
        # v1beta1 nests a device's attributes under `basic`.
        attributes = device.get("basic", device).get("attributes", {})
        text = {name.rpartition("/")[2]: value.get("string") for name, value in attributes.items()}
        if text.get("type", "gpu") == "gpu":
            products.append((text.get("productName") or "unknown").replace(" ", "-"))
        mig_devices += text.get("type") == "mig"
    return Slice(spec["nodeName"], spec["pool"]["name"], tuple(products), mig_devices)


def listing(node: KubeNode, slices: Sequence[Slice]) -> Listing:
    """Where DRA has replaced the device plugin, its slices stand in for the missing labels."""
    products = [product for one in slices for product in one.products]
    derived = {PRESENT: "true", PRODUCT: products[0], COUNT: str(len(products))} if products else {}
    labels = derived | node.labels if derived else node.labels
    has_gpus = labels.get(PRESENT) == "true" or bool(node.gpu_resources)
    return Listing(
        labels,
        node.taints,
        has_gpus,
        node.allocatable,
        dra_gpus=len(products),
        dra_mig_devices=sum(one.mig_devices for one in slices),
        capacity=node.capacity,
        gpu_replicas=max(1, *(count_of(labels.get(key, "")) for key in _REPLICAS)),
        has_device_plugins=labels.get(_CHECK_ALLOCATABLE) != "false",
    )


def read_pod(item: Json, own_namespace: str) -> Pod | None:
    metadata, spec = item["metadata"], item["spec"]
    labels, name, node = metadata.get("labels", {}), metadata["name"], spec["nodeName"]
    # The namespace is checked too, or any pod could label itself out of being a tenant.
    if metadata["namespace"] == own_namespace:
        if HOLD_LABEL in labels:
            return Pod(
                "placeholder", name, node, hold=labels[HOLD_LABEL], evicted=was_evicted(item)
            )
        if labels.get("app.kubernetes.io/component") == "agent":
            return Pod("agent", name, node, _trouble(item.get("status", {})))
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    if any(_gpus_among(one.get("resources", {}).get("limits", {})) for one in containers):
        return Pod("tenant", f"{metadata['namespace']}/{name}", node, run=_run_of(metadata))
    return None


def was_evicted(pod: Json) -> bool:
    """Or deleted, as by `kubectl drain --disable-eviction`. Not preempted or ended by a kubelet."""
    status = pod.get("status", {})
    for one in status.get("conditions", ()):
        if (one["type"], one["status"]) == ("DisruptionTarget", "True"):
            return bool(one.get("reason") == "EvictionByEvictionAPI")
    return "deletionTimestamp" in pod["metadata"] and not status.get("reason")


def read_claim(item: Json, own_namespace: str) -> Claim | None:
    metadata = item["metadata"]
    if metadata["namespace"] == own_namespace and HOLD_LABEL in metadata.get("labels", {}):
        return None
    results = item.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    # Admin access is a monitor's, and takes nothing.
    pools = {r["pool"] for r in results if r["driver"] == GPU_DRIVER and not r.get("adminAccess")}
    name = f"{metadata['namespace']}/{metadata['name']}"
    return Claim(name, frozenset(pools), _run_of(metadata)) if pools else None


def _run_of(metadata: Json) -> str:
    label = metadata.get("labels", {}).get(RUN_LABEL)
    return f"{metadata['namespace']}/{label}" if label else ""


def _gpus_among(resources: dict[str, str]) -> dict[str, str]:
    return {k: count for k, count in resources.items() if _GPU_RESOURCE.match(k) and count != "0"}


def _trouble(status: Json) -> str:
    states = (one.get("state", {}) for one in status.get("containerStatuses", ()))
    waiting = next((state["waiting"].get("reason") for state in states if "waiting" in state), None)
    return str(waiting or status.get("phase", "Pending"))


def maintenance_of(labels: Mapping[str, str], taints: Iterable[Taint]) -> Maintenance | None:
    """A cordon alone says nothing: a quarantined or repaired node is the one that needs testing."""
    for (key, value), maintenance in _LABELLED.items():
        if labels.get(key) == value:
            return maintenance
    if any(taint.key in _SCALE_DOWN_TAINTS for taint in taints):
        return Maintenance.DRAIN
    if any(labels.get(key, "") not in _NOT_UPGRADING for key in _UPGRADE_STATES):
        return Maintenance.DRIVER_UPGRADE
    if labels.get(_CLIENTS_WELCOME, "true") != "true":
        return Maintenance.DRIVER_RELEASED
    return None
