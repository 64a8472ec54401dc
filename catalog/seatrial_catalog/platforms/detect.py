"""Works out the platform from what Node objects say. No metadata service is ever asked. Pure."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from seatrial_catalog.errors import InputError, listed
from seatrial_catalog.health import Fabric
from seatrial_catalog.platforms.library import Platforms, signs
from seatrial_catalog.platforms.model import Nics, Platform, Sign

PLATFORM_LABEL = "seatrial.dev/platform"
"""Derived for every Node. An operator who sets it, on a Node or an agent, overrules detection."""
ON_PREMISES = "onprem"
GPU_RESOURCE = "nvidia.com/gpu"
GKE_NETWORK = "networking.gke.io.networks/"

_PRODUCT, _COUNT = "nvidia.com/gpu.product", "nvidia.com/gpu.count"
_NIC_RESOURCE = re.compile(r"rdma/.+|nvidia\.com/(mlnxnics|hostdev)|vpc\.amazonaws\.com/efa")
_MOST_REAL_NICS = 32
"""A plugin that offers more is sharing its devices, and one share reaches them all."""

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class NodeFacts:
    labels: Mapping[str, str]
    allocatable: Mapping[str, str] = field(default_factory=dict)
    fabric: Fabric | None = None
    """As the node's agent sees it."""


def platform_of(provider_id: str | None, labels: Mapping[str, str]) -> str:
    shown = (name for name, sign in signs() if _shows(sign, provider_id, labels))
    return labels.get(PLATFORM_LABEL) or next(shown, ON_PREMISES)


def _shows(sign: Sign, provider_id: str | None, labels: Mapping[str, str]) -> bool:
    return (
        bool(provider_id) == bool(sign.provider_id)
        and (provider_id or "").startswith(sign.provider_id)
        and (sign.label is None or sign.label in labels)
        and sign.hostname_contains in labels.get("kubernetes.io/hostname", "")
    )


def architecture_of(product: str | None) -> str | None:
    """`h100` from NVIDIA-H100-80GB-HBM3, the label, or from NVIDIA H100 80GB HBM3, NVML's name."""
    name = re.sub(r"^(nvidia|tesla)-", "", (product or "").lower().replace(" ", "-"))
    return re.sub(r"^rtx-(pro-)?", lambda m: m[0].replace("-", ""), name).partition("-")[0] or None


def detect(nodes: Sequence[NodeFacts], library: Platforms) -> Platform:
    """What most of the nodes are. One that lacks a device must not lower the others' request."""
    names = sorted({node.labels.get(PLATFORM_LABEL, ON_PREMISES) for node in nodes})
    if len(names) > 1:
        raise InputError(
            f"the nodes are of several platforms ({listed(names)}). Target one at a time, or "
            f"label them all {PLATFORM_LABEL}=NAME."
        )
    gpu = _commonest(architecture_of(node.labels.get(_PRODUCT)) for node in nodes)
    nodes = [node for node in nodes if architecture_of(node.labels.get(_PRODUCT)) == gpu]
    offered = _offered(nodes)
    labelled = _commonest(_whole(node.labels.get(_COUNT, "")) for node in nodes)
    gpus = offered.get(GPU_RESOURCE) or labelled
    usual = library.settings(
        names[0] if names else ON_PREMISES,
        gpu or ("unknown" if gpus else None),
        _commonest(node.fabric for node in nodes),
    )
    nics, notes = _nics(usual.nics, offered)
    if usual.fabric == "tcpxo" and not nics.gke_networks:
        usual = library.settings(usual.name, usual.gpu_architecture, "tcp")
    by_claim = gpus and GPU_RESOURCE not in offered
    return usual.model_copy(
        update={
            "gpus_per_node": gpus or usual.gpus_per_node,
            "gpu_device_class": (usual.gpu_device_class or "gpu.nvidia.com") if by_claim else None,
            "nics": nics,
            "notes": notes,
        }
    )


def _offered(nodes: Sequence[NodeFacts]) -> dict[str, int]:
    """The devices that at least half of the nodes have, and how many most of those have."""
    offered = {}
    for name in sorted({name for node in nodes for name in node.allocatable}):
        counts = [count for node in nodes if (count := _whole(node.allocatable.get(name, "")))]
        if 2 * len(counts) >= len(nodes):
            offered[name] = _commonest(sorted(counts, reverse=True)) or 0
    return offered


def _nics(usual: Nics, offered: Mapping[str, int]) -> tuple[Nics, tuple[str, ...]]:
    if usual.gke_networks:
        names = [name.removeprefix(GKE_NETWORK) for name in offered if name.startswith(GKE_NETWORK)]
        extra = [name for name in names if name != "default" and not name.endswith(".IP")]
        return Nics(gke_networks=tuple(extra[-len(usual.gke_networks) :])), ()
    found = [name for name in offered if name == usual.resource] or [
        name for name in offered if _NIC_RESOURCE.fullmatch(name)
    ]
    if len(found) > 1:
        return Nics(), (f"The nodes offer {listed(found)}. Choose one with nicResourceName.",)
    if not found:
        return (usual if usual.device_class else usual.model_copy(update={"count": 0})), ()
    count = offered[found[0]] if offered[found[0]] <= _MOST_REAL_NICS else 1
    if found[0] != usual.resource:
        return Nics(resource=found[0], count=count), ()
    # Virtual functions outnumber the cards, and each one that is asked for is attached.
    return usual.model_copy(update={"count": usual.count if usual.network else count}), ()


def _whole(quantity: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})(k?)", quantity)
    return int(match[1]) * (1000 if match[2] else 1) if match else 0


def _commonest(values: Iterable[T | None]) -> T | None:
    """Of equals, the first."""
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)
