"""What most often lies behind each kind of fault. A guide to where to look, never a finding."""

from collections.abc import Sequence

from seatrial_catalog.findings import Finding
from seatrial_catalog.verdict import FailedNode, Reason

OF_KIND = {
    "uplink": "Links between this domain's switches and the next level are down or degraded.",
    "rail": "The rail's leaf switch or its uplinks, since the same NIC is bad on many nodes.",
    "path": "A link or switch port on the route between these nodes.",
    "boundary": "Too few working links between the switches that the sides are cabled to.",
    "unlocated": "Something that many nodes share. The trials could not narrow it further.",
    "group": "Any member, the fabric or the workload itself. One group cannot tell them apart.",
    "setup": "Software or settings. It is no evidence against any hardware.",
}
_OF_GPU = {
    Reason.THRESHOLD_VIOLATION: "The GPU is held back by heat, power or a degraded PCIe link.",
    Reason.WORKLOAD_FAILED: "The GPU or its memory fails under load.",
    Reason.HARDWARE_FAILURE: "The GPU or its memory corrupts data.",
}
_OF_NIC = {
    Reason.THRESHOLD_VIOLATION: "A degraded cable, transceiver or PCIe link on this NIC.",
    Reason.WORKLOAD_FAILED: "This NIC's link drops under load, or its firmware hangs.",
    Reason.HARDWARE_FAILURE: "This NIC or its PCIe link corrupts data.",
}
_OF_NODE = {
    Reason.THRESHOLD_VIOLATION: "Something that the whole node shares: cooling, power, PCIe or "
    "its settings.",
    Reason.WORKLOAD_FAILED: "The node's driver, software or links fail under load.",
    Reason.HARDWARE_FAILURE: "A hardware fault in the node.",
}
_SELF_REPORTED = {
    "GPU": "A fault in the GPU or its links, which the node itself reports.",
    "NIC": "The NIC, its cable or transceiver, or the switch port at the other end.",
}


def of_node(node: FailedNode, findings: Sequence[Finding]) -> str:
    """`findings` are the failures that the node's own probes saw."""
    if findings:
        entity = next((one.entity.type for one in findings if one.entity), "")
        return _SELF_REPORTED.get(entity[:3], "The hardware or a setting that the finding names.")
    if not node.components:
        return _OF_NODE[node.reason]
    if node.components[0].startswith("GPU") or ":" in node.components[0]:
        return _OF_GPU[node.reason] if node.evidence else _SELF_REPORTED["GPU"]
    return _OF_NIC[node.reason] if node.evidence else _SELF_REPORTED["NIC"]
