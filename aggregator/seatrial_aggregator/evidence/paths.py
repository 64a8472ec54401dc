"""From what each node's NCCL log says, to the trial's path and what was wrong with it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from seatrial_aggregator.evidence.rdma import without_gpu_memory
from seatrial_aggregator.model.records import Member, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.paths import NcclPath, PathFault, asks_for_tcp
from seatrial_catalog.protocol.trials import NodeResult
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.errors import listed

_MOST_NICS = 64


def joined_path(results: Iterable[NodeResult]) -> NcclPath | None:
    paths = frozenset([one.path for one in results if one.path])
    return _joined(paths) if paths else None


@lru_cache(maxsize=1024)
def _joined(paths: frozenset[NcclPath]) -> NcclPath:
    """Thousands of trials share a few."""
    nics = tuple(sorted({nic for path in paths for nic in path.nics}))[:_MOST_NICS]
    direct = min((one.gpu_direct for one in paths if one.gpu_direct is not None), default=None)
    nvlink = (one.multi_node_nvlink for one in paths if one.multi_node_nvlink is not None)
    return NcclPath(nics, direct, min(nvlink, default=None))


def path_faults(
    record: TrialRecord,
    results: Mapping[str, NodeResult],
    members: Mapping[str, Member],
    category: Category,
    workload: Workload,
) -> dict[str, PathFault]:
    """Those that the agents found, and those that take the whole group to see."""
    faults = {name: one.path_fault for name, one in results.items() if one.path_fault}
    faults |= dict.fromkeys(without_gpu_memory(results), PathFault.NO_GPU_DIRECT)
    if record.transport == "socket" and _needs_rdma(record, members, workload):
        on_tcp = (name for name, one in results.items() if one.transport == "socket")
        faults |= dict.fromkeys(on_tcp, PathFault.TCP_FALLBACK)
    if record.path and record.path.multi_node_nvlink is False and _may_use_nvlink(record, category):
        domains = {name: members[name].inventory.nvlink_domain for name in record.nodes}
        sizes = Counter(filter(None, domains.values()))
        for name, one in results.items():
            if sizes[domains[name] or ""] > 1 and one.path and one.path.multi_node_nvlink is False:
                faults.setdefault(name, PathFault.NO_NVLINK)
    return faults


def describe(faults: Mapping[str, PathFault], *, in_pods: bool) -> str:
    fault = next(iter(faults.values()))
    nodes = listed((name for name, one in faults.items() if one is fault), most=3)
    advice = fault.remedy.advice
    if fault is PathFault.TCP_FALLBACK:
        advice = (
            f"Check that {'each pod' if in_pods else 'the agent'} sees /dev/infiniband and has the "
            "RDMA libraries and network plugin"
        )
    return f"transport fault: {fault.phrase}, on {nodes}. {advice}"


def _needs_rdma(record: TrialRecord, members: Mapping[str, Member], workload: Workload) -> bool:
    sweep, job = workload.collective, workload.job
    # A user's own job may have no use for RDMA, unless its bandwidth is what is measured.
    spans_nodes = len(record.nodes) > 1 and (not job or job.bandwidth_measurement)
    uses_network = spans_nodes or (sweep and sweep.path == "nic-loopback")
    env = workload.env | {one.name: one.value or "" for one in (job.env if job else ())}
    has_ports = all(members[name].inventory.fabric for name in record.nodes)
    return bool(uses_network) and has_ports and not asks_for_tcp(env)


def _may_use_nvlink(record: TrialRecord, category: Category) -> bool:
    recipe = category.gpu
    env = recipe.workload.env if recipe else {}
    is_turned_off = env.get("NCCL_MNNVL_ENABLE") == "0" or env.get("NCCL_P2P_DISABLE") == "1"
    is_allowed = record.is_whole and category.enable_mnnvl is not False and not is_turned_off
    return is_allowed and category.imex == "host"
