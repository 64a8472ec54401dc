"""What perftest measured between a trial's two nodes."""

from seatrial_common.model import compact

GPU_DIRECT_FAILED = "GpuDirectFailed"
"""The clue of a rail that wrote from host memory, and then could not from its GPU's."""


@compact
class RdmaSpeeds:
    """One node's account of one rail. Only the second node, which is the client, has figures."""

    rail: int = 0
    host_gbps: tuple[float, ...] = ()
    """In GB/s, from host memory: from the first node to the second, and then back."""
    gpu_gbps: tuple[float, ...] = ()
    """The same, where each node that can uses its GPU's memory."""
    used_gpu_memory: bool = False
    latency_seconds: float = 0
    """The mean time of a small write, one way."""
