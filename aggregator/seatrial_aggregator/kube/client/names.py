"""The names that the aggregator, its manifests and its clients agree on."""

from typing import Any

API_VERSION = "seatrial.dev/v1alpha1"
DEFAULT_NAMESPACE = "seatrial"
AGGREGATOR = "seatrial-aggregator"
"""Its Service and its Lease."""
AGENT_ACCOUNT = "seatrial-agent"
PLACEHOLDER = "seatrial-placeholder"
TOKEN_AUDIENCE = "seatrial"
FLEET = "seatrial-fleet"
STATUS = "seatrial-status"
"""Apart from the fleet, so that it is quick to read and can follow a run."""
POOLS = "seatrial-pools"
"""In the home namespace, and only while some pool is declared."""
POOL_LABEL = "seatrial.dev/pool"
"""On the ConfigMap that declares a pool. Seatrial also shows it on each of the pool's nodes."""
WAITING_FOR_POOL = "WaitingForPool"
"""The reason of a resource's conditions until its pool's aggregator has taken it."""
OUT_OF_DATE = "seatrial.dev/out-of-date"
"""On the Lease, with the reason, while the published ConfigMaps may not show the fleet as it is."""
CANCEL_ANNOTATION = "seatrial.dev/cancel"
HOLD_LABEL = "seatrial.dev/hold"
RUN_LABEL = "seatrial.dev/run"
"""On all that the Job launcher creates for a run."""
REQUEST_LABEL = "seatrial.dev/request"

GPU_DRIVER = "gpu.nvidia.com"
NODES = "/api/v1/nodes"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")


def core(namespace: str, kind: str) -> str:
    return f"/api/v1/namespaces/{namespace}/{kind}"


def resources(kind: str, namespace: str | None = None) -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/apis/{API_VERSION}{scope}/{kind.lower()}s"


def certifications(namespace: str | None = None) -> str:
    return resources("Certification", namespace)


def jobs(namespace: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


def leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def lease(namespace: str) -> str:
    return f"{leases(namespace)}/{AGGREGATOR}"


def run_of(item: dict[str, Any], *, home: str) -> str:
    """A resource's run. It has the UID, so that one deleted and applied again is another run.

    This name goes wherever a node's results do: the fleet's ConfigMap, Nodes, metrics and events.
    Their readers may have no rights in the resource's namespace, so outside Seatrial's own it hides
    the resource's name. A run that the journal already has under the full name keeps that.
    """
    metadata = item["metadata"]
    full_name = f"{metadata['namespace']}.{metadata['name'][:150]}-{metadata['uid'][:8]}"
    if metadata["namespace"] == home or item.get("status", {}).get("run") == full_name:
        return full_name
    return f"run-{metadata['uid'][:13]}"
