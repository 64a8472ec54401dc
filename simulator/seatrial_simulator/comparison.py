"""Compares a report with the planted faults. No other code sees both."""

from collections.abc import Collection

from seatrial_aggregator.model.report import Report
from seatrial_catalog.readers.xids import xid_event
from seatrial_catalog.results.faults import FabricFault, FailedNode
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import OpenCause, Verdict
from seatrial_common.errors import counted, listed
from seatrial_common.model import Model
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.faults import TRAITS, FaultKind, PlantedFault
from seatrial_simulator.hardware import Hardware, gpu_address

_FLEET_WIDE = (
    FaultKind.SLOW_FLEET,
    FaultKind.FLEET_ON_TCP,
    FaultKind.FLEET_WITHOUT_GPU_DIRECT,
    FaultKind.BLOCKED_FABRIC,
    FaultKind.SLOW_FILE_SERVER,
)
_FOLDERS = {
    FaultKind.SLOW_DISK: "Storage scratch",
    FaultKind.SLOW_MOUNT: "Storage shared",
    FaultKind.HUNG_MOUNT: "Storage shared",
}


class Planted(Model):
    kind: FaultKind
    message: str
    node: str | None = None
    domain: str | None = None
    found: bool


class Scorecard(Model):
    exact: bool
    """Every fault was named, nothing else was, and every healthy node passed."""
    planted: tuple[Planted, ...]
    mistakes: tuple[str, ...]


def compare(cluster: Cluster, report: Report) -> Scorecard:
    verdict, faults = report.verdict, cluster.faults
    planted = tuple(
        Planted(
            kind=fault.kind,
            message=fault.description
            + ("" if cluster.has_appeared(fault) else ", but the run ended first"),
            node=fault.node or None,
            domain=fault.domain or None,
            found=_was_found(fault, cluster, report),
        )
        for fault in faults
    )
    mistakes = wrongly_blamed(cluster, verdict)
    # A run cannot tell whether its load caused a reboot, so it may leave that node undecided.
    unfit = {f.node for f in faults if f.kind is FaultKind.REBOOT or not _is_harmless(f)}
    left_open = [n.name for n in (*verdict.undecided, *verdict.untested) if n.name not in unfit]
    if left_open and not any(fault.kind in _FLEET_WIDE for fault in faults):
        mistakes.append(
            f"{counted(len(left_open), 'healthy node')} did not pass: {listed(left_open)}"
        )
    exact = not mistakes and all(one.found for one in planted)
    return Scorecard(exact=exact, planted=planted, mistakes=tuple(mistakes))


def wrongly_blamed(cluster: Cluster, verdict: Verdict) -> list[str]:
    """A sentence for each healthy node, part or piece of fabric that the verdict blames."""
    faults = list(filter(cluster.has_appeared, cluster.faults))
    # A node that is busy, or whose agent is offline, has healthy hardware.
    absent = (FaultKind.TENANT, FaultKind.OFFLINE_AGENT)
    faulty = {f.node for f in faults if f.kind not in absent and not _is_harmless(f)}
    blamed = [node.name for node in verdict.failed if node.name not in faulty]
    blamed += [
        f"{node.name} {part}"
        for node in verdict.failed
        if node.name in faulty
        for part in _healthy_parts(node, cluster)
    ]
    return [f"{name} is healthy, and was blamed" for name in blamed] + [
        f"a fabric fault was reported that is not there: {reported.message}"
        for reported in verdict.fabric
        if not any(_is_of(reported, fault, cluster) for fault in faults)
    ]


def _is_harmless(fault: PlantedFault) -> bool:
    if fault.kind is FaultKind.AGENT_DROPOUT:
        return True
    if fault.kind in (FaultKind.OLD_DRIVER, FaultKind.REBOOT):
        return not fault.mid_trial
    return fault.kind is FaultKind.XID and xid_event(fault.xid, None).status is not Status.FAIL


def _was_found(fault: PlantedFault, cluster: Cluster, report: Report) -> bool:
    verdict = report.verdict
    if fault.kind in (FaultKind.OLD_DRIVER, FaultKind.OFFLINE_AGENT, FaultKind.REBOOT):
        return _was_noticed(fault, cluster, report)
    if fault.kind is FaultKind.AGENT_DROPOUT:
        return fault in cluster.reboots and fault.node in verdict.passed
    if fault.kind in TRAITS:
        # A part that is blamed because of one is already counted as a mistake.
        return fault.kind is not FaultKind.OVERSUBSCRIBED or bool(verdict.oversubscribed)
    if _is_harmless(fault):
        return all(node.name != fault.node for node in verdict.failed)
    if fault.kind is FaultKind.TENANT:
        return any(n.name == fault.node and n.cause is OpenCause.BUSY for n in verdict.untested)
    if fault.node:
        hardware = cluster.nodes[fault.node].site.hardware
        failed = (node for node in verdict.failed if node.name == fault.node)
        return any(_names_the_part(node, fault, hardware) for node in failed)
    if fault.kind in _FLEET_WIDE:
        return not verdict.passed and _names_the_cause(report, fault, cluster)
    return any(_is_of(reported, fault, cluster) for reported in verdict.fabric)


def _was_noticed(fault: PlantedFault, cluster: Cluster, report: Report) -> bool:
    """For faults that name no part."""
    verdict = report.verdict
    if fault.kind is FaultKind.OLD_DRIVER:
        return any((f.node, f.code) == (fault.node, "OddDriverVersion") for f in report.findings)
    if fault.kind is FaultKind.OFFLINE_AGENT:
        return any(node.name == fault.node for node in (*verdict.untested, *verdict.undecided))
    # A reboot under load must keep its node from passing. One between trials need not.
    doubted = {node.name for node in verdict.undecided} | {node.name for node in verdict.failed}
    return fault in cluster.reboots and (fault.node in doubted or not fault.mid_trial)


def _names_the_cause(report: Report, fault: PlantedFault, cluster: Cluster) -> bool:
    if fault.kind is FaultKind.SLOW_FLEET:
        return any(_is_of(reported, fault, cluster) for reported in report.verdict.fabric)
    if fault.kind is FaultKind.SLOW_FILE_SERVER:
        shared = (OpenCause.UNMET_THRESHOLD, OpenCause.BELOW_EXPECTED)
        return any(node.cause in shared for node in report.verdict.undecided)
    broken = [one for one in report.categories if one.verdict.setup_error]
    if fault.kind is FaultKind.FLEET_ON_TCP:
        return any(one.transport == ("socket",) for one in broken)
    if fault.kind is FaultKind.FLEET_WITHOUT_GPU_DIRECT:
        return any(one.gpu_direct is False for one in broken)
    return bool(broken)


def _names_the_part(node: FailedNode, fault: PlantedFault, hardware: Hardware) -> bool:
    named = _parts_named(node)
    if fault.kind in (FaultKind.SLOW_NIC, FaultKind.SLOW_NICS, FaultKind.PORT_DOWN):
        return named.issuperset(map(hardware.nic_name, fault.bad_nics))
    if fault.kind is FaultKind.SLOW_PCIE_PATH:
        # A collective on that rail cannot tell the path from its NIC.
        return not named.isdisjoint(map(hardware.nic_name, hardware.nics_beside(fault.gpu or 0)))
    if fault.kind in _FOLDERS:
        return _FOLDERS[fault.kind] in named
    if fault.gpu is not None:
        return bool(named & _gpu_names(fault.gpu))
    if fault.kind is FaultKind.SLOW_NVLINK and hardware.multi_node_nvlink:
        return "nvlink" in named
    return True


def _healthy_parts(node: FailedNode, cluster: Cluster) -> list[str]:
    """The parts that a failure names although no fault is in them or on their rail."""
    hardware, named = cluster.nodes[node.name].site.hardware, _parts_named(node)
    for fault in (fault for fault in cluster.faults if fault.node == node.name):
        if fault.kind is FaultKind.SLOW_NVLINK:
            named.discard("nvlink")
        named.discard(_FOLDERS.get(fault.kind, ""))
        # A trial on a rail uses its GPU and all the NICs beside that, and cannot tell them apart.
        gpus = [nic // hardware.ports_per_gpu for nic in fault.bad_nics]
        for gpu in gpus if fault.gpu is None else [fault.gpu]:
            named -= {*_gpu_names(gpu), *map(hardware.nic_name, hardware.nics_beside(gpu))}
    return sorted(named)


def _parts_named(node: FailedNode) -> set[str]:
    return {part.partition("/")[0] for part in node.components}


def _gpu_names(gpu: int) -> set[str]:
    return {f"GPU {gpu}", f"GPU {gpu_address(gpu)}"}


def _is_of(reported: FabricFault, fault: PlantedFault, cluster: Cluster) -> bool:
    domain = reported.domains[-1] if reported.domains else ""
    is_in_its_place = (domain, reported.rail) == (fault.domain, fault.rail)
    match reported.kind, fault.kind:
        case "uplink", FaultKind.SLOW_UPLINK | FaultKind.THIN_UPLINK:
            return is_in_its_place
        case "spine", FaultKind.SLOW_SPINE | FaultKind.THIN_SPINE:
            return is_in_its_place
        case "rail", FaultKind.SLOW_LEAF:
            return is_in_its_place
        case "path", FaultKind.BAD_PATH:
            return set(reported.nodes or ()) == set(fault.nodes)
        case "boundary", FaultKind.BOUNDARY:
            return _divides(reported, fault.nodes)
        case "boundary", FaultKind.SLOW_UPLINK:
            # With no labels, or with only two racks, that is all that an uplink can be seen as.
            return _divides(reported, [site.name for site in cluster.layout.members[fault.domain]])
    return reported.kind == "unlocated" and fault.kind is FaultKind.SLOW_FLEET


def _divides(reported: FabricFault, side: Collection[str]) -> bool:
    inside = set(side)
    sides = [{name in inside for name in names} for names in reported.sides or ()]
    return sides in ([{True}, {False}], [{False}, {True}])
