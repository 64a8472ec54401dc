"""The format of a platforms file, and the settings that its rules add up to."""

from typing import Annotated, Literal

from pydantic import Field

from seatrial_catalog.hardware.platforms.nodes import GPU_RESOURCE
from seatrial_catalog.spec import environment
from seatrial_catalog.spec import kubernetes as k8s
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.model import Model, UserModel

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")]
Network = Literal["ib", "roce", "efa", "tcpxo", "tcp"]
"""The fabric between nodes."""


class NodePattern(UserModel):
    """A Node is of a platform if it meets every part of one of the platform's signs."""

    provider_id: str = ""
    """How its `spec.providerID` starts. Left out, it must have none."""
    label: k8s.LabelKey | None = None
    hostname_contains: str = ""


class Provider(UserModel):
    name: Name
    signs: tuple[NodePattern, ...] = ()


class Architecture(UserModel):
    name: Name
    gpus_per_node: int = Field(ge=1, le=16)
    mnnvl: bool = False


class Nics(UserModel):
    """How a pod asks for the fabric's devices: from a device plugin, or by a DRA class."""

    resource: k8s.ResourceName | None = None
    device_class: k8s.ObjectName | None = None
    count: int = Field(default=0, ge=0)
    network: k8s.NetworkName | None = None
    """A Multus network, attached once for each device."""
    gke_networks: tuple[k8s.ObjectName, ...] = ()
    """Attached as eth1, eth2 and so on."""


class HostAccess(UserModel):
    """What a pod gets only if its spec says `rdmaDeviceAccess: hostPath`."""

    paths: dict[str, str] = {}
    """For each path in the container, the host's."""
    needs_privileged: bool = False
    is_required: bool = False
    """No device plugin offers this fabric."""
    env: dict[k8s.VariableName, str] = {}
    annotations: dict[k8s.LabelKey, str] = {}
    sidecars: tuple[k8s.Container, ...] = ()
    sidecar_volumes: tuple[k8s.Volume, ...] = ()


class Condition(UserModel):
    """A part that is left out matches anything."""

    platform: tuple[Name, ...] = ()
    gpu: tuple[Name, ...] = ()
    fabric: tuple[Network, ...] = ()


class Rule(UserModel):
    when: Condition = Field(default_factory=Condition)
    fabric: Network | None = None
    """What such nodes have, unless their agents see another."""
    gpus_per_node: int | None = Field(default=None, ge=1, le=16)
    gpu_device_class: k8s.ObjectName | None = None
    nics: Nics | None = None
    host_access: HostAccess | None = None
    env: dict[environment.Name, environment.Value] = {}
    """For pods and for agents, so only what an agent accepts."""
    pod_env: dict[k8s.VariableName, str] = {}


class PlatformFile(UserModel):
    api_version: Literal["seatrial.dev/v1alpha1"]
    kind: Literal["Platforms"]
    platforms: tuple[Provider, ...] = ()
    architectures: tuple[Architecture, ...] = ()
    rules: tuple[Rule, ...] = ()


class Platform(Model):
    """What a set of nodes is, and what their trials get unless a user says otherwise."""

    name: str
    gpu_architecture: str | None = None
    gpus_per_node: int = 0
    gpu_resource: str = GPU_RESOURCE
    gpu_shares: int = 1
    """With time-slicing, how many of that resource each GPU is."""
    gpu_device_class: str | None = None
    """Set where GPUs are claimed through DRA, with no device plugin."""
    fabric: Network | None = None
    mnnvl: bool = False
    nics: Nics = Field(default_factory=Nics)
    host_access: HostAccess = Field(default_factory=HostAccess)
    env: dict[str, str] = {}
    pod_env: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    """What could not be decided, and how a user decides it."""


def settings_for_agents(
    platform: Platform, workload: Workload, *, spans_nodes: bool
) -> dict[str, str]:
    """None inside one node: a fabric's tuning, such as NVLS off, would lower NVLink's figures."""
    through_nics = workload.collective and workload.collective.path == "nic-loopback"
    return dict(platform.env) if spans_nodes or through_nics else {}
