"""Works out the platform from Node objects and agents. No metadata service is ever asked. Pure."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from seatrial_catalog.hardware.platforms.library import Platforms, signs
from seatrial_catalog.hardware.platforms.model import Nics, NodePattern, Platform
from seatrial_catalog.hardware.platforms.nodes import GPU_RESOURCE, NIC_RESOURCE, PRODUCT, NodeFacts
from seatrial_common.errors import InputError, listed

PLATFORM_LABEL = "seatrial.dev/platform"
"""Derived for every Node. An operator who sets it, on a Node or an agent, overrules detection."""
ON_PREMISES = "onprem"
GKE_NETWORK = "networking.gke.io.networks/"

_MOST_REAL_NICS = 32
"""A plugin that offers more is sharing its devices, and one share reaches them all."""

T = TypeVar("T", bound=Hashable)


def platform_of(provider_id: str | None, labels: Mapping[str, str]) -> str:
    shown = (name for name, sign in signs() if _shows(sign, provider_id, labels))
    return labels.get(PLATFORM_LABEL) or next(shown, ON_PREMISES)


def _shows(sign: NodePattern, provider_id: str | None, labels: Mapping[str, str]) -> bool:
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
    gpu = _commonest(architecture_of(node.labels.get(PRODUCT)) for node in nodes)
    nodes = [node for node in nodes if architecture_of(node.labels.get(PRODUCT)) == gpu]
    gpus = _usual_count(map(_gpus, nodes))
    usual = library.settings(
        names[0] if names else ON_PREMISES,
        gpu or ("unknown" if gpus else None),
        _commonest(node.fabric for node in nodes),
    )
    nics, notes = _nics(usual, _offered(nodes), seen=_usual_count(node.nics for node in nodes))
    if usual.fabric == "tcpxo" and not nics.gke_networks:
        usual = library.settings(usual.name, usual.gpu_architecture, "tcp")
    by_plugin = [node for node in nodes if node.gpu_resource]
    by_claim = sum(bool(node.dra_gpus) for node in nodes) > len(by_plugin)
    return usual.model_copy(
        update={
            "gpus_per_node": gpus,
            "gpu_resource": _commonest(node.gpu_resource for node in by_plugin) or GPU_RESOURCE,
            "gpu_shares": _commonest(sorted(node.gpu_shares for node in by_plugin)) or 1,
            "gpu_device_class": (usual.gpu_device_class or "gpu.nvidia.com") if by_claim else None,
            "nics": nics,
            "notes": notes,
        }
    )


def _gpus(node: NodeFacts) -> int:
    """The hardware's, so that a Job cannot pass on what is left of a node."""
    counts_slices = node.gpu_shares > 1 or node.offers_only_mig_devices
    return node.gpus if node.gpus and counts_slices else max(node.gpus, node.offered_gpus)


def _offered(nodes: Sequence[NodeFacts]) -> dict[str, int]:
    """The resources that at least half of the nodes list, and how many most of those have."""
    offered = {}
    for name in sorted({name for node in nodes for name in node.allocatable}):
        counts = [node.offers(name) for node in nodes if name in node.allocatable]
        if 2 * len(counts) >= len(nodes):
            offered[name] = _usual_count(counts)
    return offered


def _nics(
    platform: Platform, offered: Mapping[str, int], *, seen: int
) -> tuple[Nics, tuple[str, ...]]:
    usual, live = platform.nics, [name for name, count in offered.items() if count]
    if usual.gke_networks:
        names = [name.removeprefix(GKE_NETWORK) for name in live if name.startswith(GKE_NETWORK)]
        extra = [name for name in names if name != "default" and not name.endswith(".IP")]
        return Nics(gke_networks=tuple(extra[-len(usual.gke_networks) :])), ()
    found = _nic_resources(usual, live)
    if not found and seen and not usual.device_class:
        # A resource stays listed, at 0, when its plugin stops.
        found = _nic_resources(usual, list(offered))
    if len(found) > 1:
        return Nics(), (f"The nodes offer {listed(found)}. Choose one with nicResourceName.",)
    if not found:
        return (usual if usual.device_class else usual.model_copy(update={"count": 0})), ()
    count = _nic_count(offered[found[0]], seen, one_for_each=platform.fabric == "efa")
    if found[0] != usual.resource:
        return Nics(resource=found[0], count=count), ()
    # Virtual functions outnumber the cards, and each one that is asked for is attached.
    return usual.model_copy(update={"count": usual.count if usual.network else count}), ()


def _nic_resources(usual: Nics, names: Sequence[str]) -> list[str]:
    return [name for name in names if name == usual.resource] or [
        name for name in names if NIC_RESOURCE.fullmatch(name)
    ]


def _nic_count(offered: int, seen: int, *, one_for_each: bool) -> int:
    """A plugin that offers most of the NICs has lost the rest. Far fewer are shares of them all."""
    if offered > _MOST_REAL_NICS:
        return 1
    return max(offered, seen) if one_for_each or 2 * offered > seen else max(offered, 1)


def _usual_count(counts: Iterable[int]) -> int:
    return _commonest(sorted(counts, reverse=True)) or 0


def _commonest(values: Iterable[T | None]) -> T | None:
    """Of equals, the first."""
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)
