"""The path that NCCL's log says a trial took, and whether it is the one that was to be tested."""

from collections.abc import Mapping
from enum import StrEnum

from seatrial_catalog.readers.nccl_log import NcclLog
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.model import compact

_NO_GPU_DIRECT = ("0", "LOC")


@compact
class NcclPath:
    """One node's. A field that the log says nothing of is empty."""

    nics: tuple[str, ...] = ()
    gpu_direct: bool | None = None
    """Whether any network channel bypassed host memory."""
    multi_node_nvlink: bool | None = None
    """Whether any channel to another node was NVLink."""


def path_in(log: NcclLog) -> NcclPath | None:
    gpu_direct = None if log.gdrdma is None else log.any_gdrdma
    nvlink = log.multi_node_nvlink or (None if log.gdrdma is None else False)
    path = NcclPath(log.hcas, gpu_direct, nvlink)
    return None if path == NcclPath() else path


class PathFault(StrEnum):
    TCP_FALLBACK = "tcp-fallback"
    WRONG_NIC = "wrong-nic"
    NO_GPU_DIRECT = "no-gpu-direct"
    NO_NVLINK = "no-multi-node-nvlink"

    @property
    def phrase(self) -> str:
        return _PHRASES[self]

    @property
    def remedy(self) -> Remedy:
        return _REMEDIES[self]


_PHRASES = {
    PathFault.TCP_FALLBACK: "NCCL fell back to TCP sockets",
    PathFault.WRONG_NIC: "NCCL used another NIC than the fabric's or the rail's",
    PathFault.NO_GPU_DIRECT: "data went through host memory, with GPUDirect RDMA off",
    PathFault.NO_NVLINK: "NCCL used the NICs, and not multi-node NVLink",
}
_REMEDIES = {
    PathFault.TCP_FALLBACK: Remedy.CHECK_RDMA_ACCESS,
    PathFault.WRONG_NIC: Remedy.CHECK_NIC_CHOICE,
    PathFault.NO_GPU_DIRECT: Remedy.CHECK_GPU_DIRECT,
    PathFault.NO_NVLINK: Remedy.CHECK_NVLINK,
}


def path_fault(
    transport: str | None,
    path: NcclPath,
    node: Inventory,
    *,
    rail: int | None,
    env: Mapping[str, str],
) -> PathFault | None:
    """For a trial that is meant to use the node's NICs. What `env` asks for is no fault."""
    if not node.fabric or asks_for_tcp(env):
        return None
    if transport == "socket":
        return PathFault.TCP_FALLBACK
    own = [rail.nic for rail in node.rails[rail : rail + 1]] if rail is not None else []
    allowed = own or [port.name.partition("/")[0] for port in node.ports or ()]
    may_choose = rail is None and "NCCL_IB_HCA" in env
    if transport in ("ib", "roce") and allowed and not may_choose and set(path.nics) - {*allowed}:
        return PathFault.WRONG_NIC
    # Elsewhere a NIC may be too far from a GPU, and NCCL is right to go through the host.
    is_built_for_it = node.has_nvlink and node.has_port_per_gpu
    is_turned_off = env.get("NCCL_NET_GDR_LEVEL", "").upper() in _NO_GPU_DIRECT
    if path.gpu_direct is False and is_built_for_it and not is_turned_off:
        return PathFault.NO_GPU_DIRECT
    return None


def asks_for_tcp(env: Mapping[str, str]) -> bool:
    return env.get("NCCL_NET", "").lower() == "socket" or env.get("NCCL_IB_DISABLE") == "1"
