"""What most often lies behind each kind of fault. A guide to where to look, never a finding."""

from seatrial_catalog.results.faults import FabricFault, FailedNode, Symptom
from seatrial_catalog.results.parts import NVLINK, PartType
from seatrial_catalog.results.remedies import Remedy

OF_KIND = {
    "uplink": "Dead or degraded links from this domain's switches to the next level.",
    "spine": "A spine switch that is down or degraded, or its links to the switches below it.",
    "rail": "The rail's leaf switch or its uplinks, since the same NIC is bad on many nodes.",
    "path": "A link or switch port on the route between these nodes.",
    "boundary": "Too few working links between the switches that the islands are cabled to.",
    "unlocated": "Something that many nodes share. The trials could not locate it.",
    "group": "A node in the group, the network or the workload. This test cannot tell which.",
    "setup": "Software or settings. No hardware is blamed.",
}
_OF_A_LEAFS_UPLINK = "Dead or degraded links from this rail's leaf switch to the spines."
_OF_A_WHOLE_RAIL = (
    "A setting, firmware or switch that this rail has in common, since it is bad on every node."
)
_OF_GPU = {
    Symptom.SLOW: "Heat, a power limit or a degraded PCIe link on this GPU.",
    Symptom.CRASHES: "A GPU or GPU memory that fails under load.",
    Symptom.WRONG_DATA: "A GPU or GPU memory that corrupts data.",
    Symptom.FINDING: "The GPU itself, or its links.",
}
_OF_NIC = {
    Symptom.SLOW: "A degraded cable, transceiver or PCIe link.",
    Symptom.CRASHES: "A link that drops under load, or NIC firmware that hangs.",
    Symptom.WRONG_DATA: "A NIC or PCIe link that corrupts data.",
    Symptom.FINDING: "The NIC, its cable or transceiver, or the switch port at the other end.",
}
_OF_NODE = {
    Symptom.SLOW: "Something that the whole node shares: cooling, power, PCIe or its settings.",
    Symptom.CRASHES: "The node's driver, software or links, under load.",
    Symptom.WRONG_DATA: "A hardware fault in the node.",
    Symptom.FINDING: "The hardware or a setting that the finding names.",
}
_OF_NVLINK = "A degraded NVLink cable or switch port, or IMEX, between this node and its rack."
_OF_TCP = "RDMA devices, libraries or a network plugin that NCCL cannot use on this node."
_OF_A_WRONG_PATH = "A driver, a service or an NCCL setting that differs on this node."
_OF_REMEDY = {
    Remedy.CHECK_RAIL: "The GPU, NIC or cable of one rail. The trials cannot tell which.",
    Remedy.RUN_SITE_CHECK: "Whatever the site's own check measures.",
    Remedy.CHECK_STORAGE: "A failing disk, an I/O limit, or the network path to the file server.",
    Remedy.CHECK_PCIE_PATH: "A PCIe link that trained down, or ACS, between the GPU and its NIC.",
    Remedy.CHECK_GPU_LINKS: "Degraded NVLinks, or the NVSwitch ports that they lead to.",
}
_OF_A_PAUSE = (
    "Something on the host that stops the process, such as swapping or a CPU quota, or a driver "
    "that stalls."
)


def of_fabric(fault: FabricFault, *, is_rack: bool) -> str:
    if fault.kind == "rail" and not fault.domains:
        return _OF_A_WHOLE_RAIL
    if fault.kind == "uplink" and fault.rail is not None and is_rack:
        return _OF_A_LEAFS_UPLINK
    return OF_KIND[fault.kind]


def of_node(node: FailedNode) -> str:
    if node.symptom is Symptom.PAUSES:
        return _OF_A_PAUSE
    if node.symptom is Symptom.TCP_FALLBACK:
        return _OF_TCP
    if node.symptom is Symptom.WRONG_PATH:
        return _OF_A_WRONG_PATH
    if node.remedy in _OF_REMEDY:
        return _OF_REMEDY[node.remedy]
    symptom = Symptom.CRASHES if node.symptom is Symptom.HANGS else node.symptom
    part = next(iter(node.parts), None)
    if part == NVLINK:
        return _OF_NVLINK
    if part and part.type == PartType.GPU:
        return _OF_GPU[symptom]
    return (_OF_NIC if part and part.is_nic else _OF_NODE)[symptom]
