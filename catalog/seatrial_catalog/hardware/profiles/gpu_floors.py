"""The least that one healthy GPU reads in matrix products and memory copies."""

from collections.abc import Iterable

from seatrial_catalog.hardware.profiles.floors import WIDE_MARGIN, Floor
from seatrial_catalog.hardware.profiles.links import Links
from seatrial_catalog.hardware.profiles.model import GpuProfile, StatedGpuFloor, SystemProfile
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import DEVICE_COPY, Gemm, MemoryCopy, NvlinkPairs, Workload

_LEAST_SIDE, _TILE = 8192, 256
"""A smaller product, or one that ends inside a tile, leaves part of the GPU idle."""
_LEAST_SECONDS = 1
"""An idle GPU takes a moment to raise its clocks."""
_LEAST_DEVICE_BYTES, _LEAST_HOST_BYTES = 512 << 20, 64 << 20
"""A smaller copy measures the cache, or the time to start it."""
_MEMORY_SHARE = 0.79
"""Of the data sheet's rate: the lowest published copy, an A100's."""
_PEER_SHARE = 0.75
"""Of NVLink's rate: what collectives have reached, and a lone copy has less to do than they."""
_HOST_SHARE = 0.82
"""Of the PCIe link's rate: the lowest published copy, an H200's."""
_HOST_BOTTLENECK = 4
"""A GPU sees only its link to its switch. The one on to the CPU may be older and half as wide."""


def one_gpu_floor(
    workload: Workload,
    metric: str,
    *,
    links: Links,
    gpu: GpuProfile | None,
    system: SystemProfile | None,
) -> Floor | None:
    work = workload.parameters
    if isinstance(work, NvlinkPairs):
        rate = links.nvlink if links.board and work.size_bytes >= _LEAST_DEVICE_BYTES else None
        return _derived(rate, _PEER_SHARE, "its NVLinks carry each way")
    if not isinstance(work, Gemm | BurnIn | MemoryCopy) or not _runs_at_full_rate(work, metric):
        return None
    dtype = None if isinstance(work, MemoryCopy) else work.dtype
    if system and (own := _stated(system.gpu_floors, metric, dtype)):
        return own
    if system and system.mig:
        return None
    if gpu and (found := _stated(gpu.gpu_floors, metric, dtype)):
        return _at_power_limit(found, gpu, system) if metric == TFLOPS else found
    if metric == TFLOPS:
        return None
    if metric == DEVICE_COPY:
        rate = gpu.memory_rate if gpu else None
        return _derived(rate, _MEMORY_SHARE, "its memory is rated for")
    return _derived(links.pcie, _HOST_SHARE / _HOST_BOTTLENECK, "its PCIe link carries each way")


def _runs_at_full_rate(work: Gemm | BurnIn | MemoryCopy, metric: str) -> bool:
    if isinstance(work, MemoryCopy):
        least = _LEAST_DEVICE_BYTES if metric == DEVICE_COPY else _LEAST_HOST_BYTES
        return metric in work.metrics and work.size_bytes >= least
    seconds = work.duration if isinstance(work, Gemm) else work.stint_seconds
    whole_tiles = work.size >= _LEAST_SIDE and work.size % _TILE == 0
    return metric == TFLOPS and whole_tiles and seconds >= _LEAST_SECONDS


def _stated(floors: Iterable[StatedGpuFloor], metric: str, dtype: str | None) -> Floor | None:
    for floor in floors:
        if floor.metric == metric and (dtype is None or dtype in floor.dtypes):
            return Floor(floor.value, floor.source)
    return None


def _at_power_limit(floor: Floor, gpu: GpuProfile, system: SystemProfile | None) -> Floor:
    """A cap that a profile states is the site's choice, and no fault."""
    limit = system and system.power_limit_watts
    if not limit or not gpu.power_watts or limit >= gpu.power_watts:
        return floor
    value = round(floor.value * limit / gpu.power_watts, 1)
    return Floor(value, f"{floor.source}, scaled to {limit} of {gpu.power_watts} W")


def _derived(rate: float | None, share: float, what: str) -> Floor | None:
    if not rate:
        return None
    share *= 1 - WIDE_MARGIN
    return Floor(round(share * rate, 1), f"derived: {share:.0%} of the {rate:g} GB/s that {what}")
