"""What to check for each kind of fault. Every report, event and listing takes its words here."""

from enum import StrEnum


class Remedy(StrEnum):
    FOLLOW_FINDING = "follow-finding"
    CHECK_CABLE = "check-cable"
    CHECK_RAIL = "check-rail"
    CHECK_NVLINK = "check-nvlink"
    CHECK_NODE = "check-node"
    CHECK_GPU = "check-gpu"
    CHECK_COOLING = "check-cooling"
    CHECK_HOST_LOAD = "check-host-load"
    CHECK_NIC_LIMITS = "check-nic-limits"
    CHECK_RDMA_ACCESS = "check-rdma-access"
    CHECK_GPU_DIRECT = "check-gpu-direct"
    CHECK_NIC_CHOICE = "check-nic-choice"
    CHECK_PCIE_PATH = "check-pcie-path"
    CHECK_GPU_LINKS = "check-gpu-links"
    CHECK_STORAGE = "check-storage"
    CHECK_LEAF = "check-leaf"
    CHECK_UPLINK = "check-uplink"
    CHECK_SPINE = "check-spine"
    CHECK_ROUTE = "check-route"
    CHECK_BOUNDARY = "check-boundary"
    CHECK_RACK_SWITCHES = "check-rack-switches"
    CHECK_NVLINK_SWITCHES = "check-nvlink-switches"
    CHECK_CONGESTION = "check-congestion"
    CHECK_SHARED = "check-shared"
    RUN_SITE_CHECK = "run-site-check"

    @property
    def advice(self) -> str:
        """One sentence, without its full stop."""
        return _ADVICE[self]


_ADVICE = {
    Remedy.FOLLOW_FINDING: "Repair what the finding names, and then clear the node",
    Remedy.CHECK_CABLE: "Check the cable and transceiver",
    Remedy.CHECK_RAIL: "Check that rail's GPU, NIC and cable",
    Remedy.CHECK_NVLINK: "Check its NVLink ports and IMEX",
    Remedy.CHECK_NODE: "Check its GPUs, NICs and links",
    Remedy.CHECK_GPU: "Check the GPU with dcgmi diag, and replace it if the fault stays",
    Remedy.CHECK_COOLING: "Check its clocks, power limit and cooling",
    Remedy.CHECK_HOST_LOAD: "Check the kernel log, and what else runs on the host",
    Remedy.CHECK_NIC_LIMITS: "Check its NIC firmware, queue-pair and memory limits",
    Remedy.CHECK_RDMA_ACCESS: "Check its RDMA devices, libraries and network plugin",
    Remedy.CHECK_GPU_DIRECT: "Check nvidia-peermem or DMA-BUF, and in a VM NCCL's topology file",
    Remedy.CHECK_NIC_CHOICE: "Check NCCL_IB_HCA, and whether a network plugin overrides it",
    Remedy.CHECK_PCIE_PATH: "Check the PCIe links and ACS between that GPU and its NIC",
    Remedy.CHECK_GPU_LINKS: "Check the NVLinks with nvidia-smi nvlink, and the NVSwitches",
    Remedy.CHECK_STORAGE: "Check that folder's disks or its mount, the kernel log, and what else "
    "uses it",
    Remedy.CHECK_LEAF: "Check that rail's leaf switch",
    Remedy.CHECK_UPLINK: "Check the links and port counters of the uplink",
    Remedy.CHECK_SPINE: "Check that every spine switch is up, and the port counters of its links",
    Remedy.CHECK_ROUTE: "Check the route between them and the port counters along it",
    Remedy.CHECK_BOUNDARY: "Find the switches that each island is cabled to, and check the links "
    "between them",
    Remedy.CHECK_RACK_SWITCHES: "Check the rack's switches and uplink before its nodes",
    Remedy.CHECK_NVLINK_SWITCHES: "Check its NVLink switches and IMEX",
    Remedy.CHECK_CONGESTION: "Check congestion control and the port counters while a large job "
    "runs",
    Remedy.RUN_SITE_CHECK: "Run the check's program on the node, and repair what it measures",
    Remedy.CHECK_SHARED: "Check what the nodes share: switches, link speeds, power, driver, "
    "firmware and NCCL settings",
}
