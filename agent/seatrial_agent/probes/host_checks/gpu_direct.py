"""Settings that slow GPUDirect RDMA: ACS, the IOMMU, and a lack of peer memory.

They are read with the PCI tree, and judged only where GPUs have a fabric.
"""

from collections.abc import Iterator

from seatrial_agent.probes.expectation import ExpectedHardware
from seatrial_agent.probes.host import HostFacts
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.errors import listed


def judge_gpu_direct(host: HostFacts, expected: ExpectedHardware) -> Iterator[Finding]:
    if host.gpu_direct is False:
        message = (
            "GPUDirect RDMA is not available. Load nvidia-peermem, or install NVIDIA's open "
            "driver, which has DMA-BUF."
        )
        yield NODE.warn("GpuDirectUnavailable", message)
    # A VM needs both, and so does Grace.
    if host.virtual or (expected.gpu and not expected.gpu.pcie):
        return
    if bridges := sorted({bridge for gpu in host.gpus for bridge in gpu.acs_bridges}):
        message = f"ACS slows GPUDirect on PCIe bridges {listed(bridges)}. Turn it off in the BIOS."
        yield NODE.warn("AcsEnabled", message)
    if any(gpu.iommu_translates for gpu in host.gpus):
        yield NODE.warn("IommuEnabled", "The IOMMU translates the GPUs' DMA. Boot with iommu=pt.")
