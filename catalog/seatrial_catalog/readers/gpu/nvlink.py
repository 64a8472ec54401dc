"""Judges a GPU's NVLinks, one by one, and the fabric that they join.

A finding about one link has that link as its part. One about several has their GPU.
"""

from collections.abc import Iterator, Mapping, Sequence

from seatrial_catalog.readers.gpu.conditions import Surroundings, part_of
from seatrial_catalog.readers.gpu.facts import GpuReading, NvlinkFabric, Nvlinks, NvmlError
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import NVLINK_PART, PartFindings
from seatrial_common.errors import listed

_RISES = (
    ("nvlinkRecoveries", Status.FAIL, "NvlinkRecovery", "NVLink recoveries"),
    ("nvlinkErrors", Status.WARN, "NvlinkErrorsRising", "NVLink errors"),
)
_PLENTY_BYTES = 1 << 30
"""On the usual link. Below it, a few messages that took one link could set the shares."""
_LEAST_SHARE = 0.5
"""Of the usual link's bytes. Switches spread traffic by address, so healthy links are equal."""

_FABRIC_COMPLETED, _FABRIC_UNHEALTHY, _FABRIC_LIMITED = 3, 2, 3
# Where each flag starts in the health mask. It has two bits: 1 is true, 2 false and 0 unknown.
_DEGRADED, _ROUTE_RECOVERY, _ROUTE_UNHEALTHY, _TIMEOUT_RECOVERY = 0, 2, 4, 6
_MISCONFIGURATION, _WELL_CONFIGURED = 8, 1
_READ_THE_LOG = "Read the fabric manager's log."


def judge_reading(gpu: GpuReading, around: Surroundings) -> Iterator[Finding]:
    if not gpu.mig_enabled:
        yield from _links(gpu, around)
        yield from judge_fabric(gpu, around)


def counters(gpu: GpuReading) -> dict[str, int]:
    """The GPU's counters, and beside each sum over its NVLinks, that of every link."""
    links = gpu.nvlinks or Nvlinks()
    return gpu.counters | {
        _of_link(name, link): value
        for name, values in (("nvlinkRecoveries", links.recoveries), ("nvlinkErrors", links.errors))
        for link, value in enumerate(values)
        if value is not None
    }


def judge_rises(rises: Mapping[str, int], gpu: GpuReading, when: str) -> Iterator[Finding]:
    """`rises` has the names that `counters` gives."""
    numbers = range(len(gpu.nvlinks.states) if gpu.nvlinks else 0)
    for name, status, code, what in _RISES:
        by_link = {n: rise for n in numbers if (rise := rises.get(_of_link(name, n), 0)) > 0}
        if (total := sum(by_link.values()) or rises.get(name, 0)) > 0:
            where = f" on {_named(list(by_link))}" if by_link else ""
            message = f"{what} rose by {total:,}{where} {when}."
            yield _part(gpu, list(by_link)).finding(status, code, message)


def judge_trial(first: GpuReading, last: GpuReading) -> Iterator[Finding]:
    """From the samples with counters at the start and the end of a trial."""
    before, now = counters(first), counters(last)
    rises = {name: value - before.get(name, value) for name, value in now.items()}
    if last.active_nvlinks != first.active_nvlinks:
        # The sums are over other links now, and only each link's own counter still compares.
        rises = {name: rise for name, rise in rises.items() if name not in last.counters}
    yield from judge_rises(rises, last, "during the trial")
    if last.active_nvlinks is not None and last.active_nvlinks < (first.active_nvlinks or 0):
        lost = sorted({*(first.nvlinks or Nvlinks()).up} - {*(last.nvlinks or Nvlinks()).up})
        message = f"Active NVLinks fell from {first.active_nvlinks} to {last.active_nvlinks}."
        yield _part(first, lost).fail("NvlinkDown", f"{message}{_down(lost)}")
    yield from _underused(first, last)


def _underused(first: GpuReading, last: GpuReading) -> Iterator[Finding]:
    # Links that lead straight to other GPUs carry only what those GPUs are sent.
    if not (first.nvlinks and last.nvlinks and _is_switched(last)):
        return
    readings = enumerate(zip(first.nvlinks.bytes_moved, last.nvlinks.bytes_moved, strict=False))
    moved = {n: b - a for n, (a, b) in readings if a is not None and b is not None and b >= a}
    usual = sorted(moved.values())[len(moved) // 2] if moved else 0
    if usual < _PLENTY_BYTES:
        return
    if idle := [link for link, count in moved.items() if count < usual * _LEAST_SHARE]:
        share = max(moved[link] for link in idle) / usual
        # Only a warning: the speed that the trial measures decides whether the GPU is fit.
        yield _part(last, idle).warn(
            "NvlinkUnderused",
            f"Under load, {_named(idle)} carried at most {share:.0%} of the {usual / 1e9:,.1f} GB "
            f"that is usual for this GPU's links. {_READ_THE_LOG} Then reset the GPU.",
        )


def _is_switched(gpu: GpuReading) -> bool:
    if gpu.nvlinks and gpu.nvlinks.to_switches is not None:
        return gpu.nvlinks.to_switches
    # A switch that is not on this machine's PCI bus may not be known for one.
    fabric = gpu.fabric
    return fabric is not None and fabric.state == _FABRIC_COMPLETED and fabric.status == 0


def _links(gpu: GpuReading, around: Surroundings) -> Iterator[Finding]:
    part, wanted = part_of(gpu), around.profile.nvlinks if around.profile else 0
    if "nvlinks" in gpu.unread:
        return
    if not wanted:
        unprofiled_sxm = not around.profile and "SXM" in (gpu.product or "")
        if unprofiled_sxm and gpu.active_nvlinks == 0 and not around.alone:
            yield part.fail("NvlinkDown", "None of its NVLinks is active. Reset the GPU.")
    elif gpu.active_nvlinks is None:
        if not around.alone:
            yield part.unknown("NvlinksUnreported", f"NVML reports none of its {wanted} NVLinks.")
    elif gpu.active_nvlinks < wanted:
        status = Status.WARN if around.alone and not gpu.active_nvlinks else Status.FAIL
        up = gpu.nvlinks.up if gpu.nvlinks else []
        # Where a model uses only some of its chip's links, a spare cannot be told from a lost one.
        down = [link for link in range(wanted) if link not in up] if up and up[-1] < wanted else []
        message = f"{gpu.active_nvlinks} of its {wanted} NVLinks are active.{_down(down)}"
        yield _part(gpu, down).finding(status, "NvlinkDown", f"{message} Reset the GPU.")


def judge_fabric(gpu: GpuReading, around: Surroundings) -> Iterator[Finding]:
    part, fabric = part_of(gpu), gpu.fabric
    if fabric is None or (around.alone and not gpu.active_nvlinks):
        return
    if around.profile and not around.profile.nvlinks:
        return  # A card has no fabric to join, whatever it says of one.
    health = fabric.health or _health_by_mask(fabric)
    if fabric.state != _FABRIC_COMPLETED:
        status, code, what = Status.FAIL, "NvlinkFabricStuck", "It has not joined its NVLink fabric"
    elif fabric.status not in (0, NvmlError.NOT_SUPPORTED):
        status, code = Status.FAIL, "NvlinkFabricError"
        what = f"Joining its NVLink fabric ended in NVML error {fabric.status}"
    elif health == _FABRIC_UNHEALTHY:
        status, code, what = Status.FAIL, "NvlinkFabricUnhealthy", "Its NVLink fabric is unhealthy"
    elif not fabric.health and (_says(fabric, _ROUTE_RECOVERY) or _says(fabric, _TIMEOUT_RECOVERY)):
        status, code = Status.UNKNOWN, "NvlinkFabricRecovering"
        what = "Its NVLink fabric is recovering from a lost route or a timeout"
    elif health == _FABRIC_LIMITED:
        status, code = Status.WARN, "NvlinkFabricLimited"
        what = "Its NVLink fabric has lost capacity"
    else:
        return
    yield part.finding(status, code, f"{what}. {_READ_THE_LOG}")


def _health_by_mask(fabric: NvlinkFabric) -> int | None:
    """For a driver that gives no summary."""
    is_misconfigured = (fabric.health_mask or 0) >> _MISCONFIGURATION & 0xF > _WELL_CONFIGURED
    if is_misconfigured or _says(fabric, _ROUTE_UNHEALTHY):
        return _FABRIC_UNHEALTHY
    return _FABRIC_LIMITED if _says(fabric, _DEGRADED) else None


def _says(fabric: NvlinkFabric, flag: int) -> bool:
    return (fabric.health_mask or 0) >> flag & 0b11 == 1


def _of_link(counter: str, link: int) -> str:
    return f"{counter}/{link}"


def _part(gpu: GpuReading, links: Sequence[int]) -> PartFindings:
    if len(links) == 1 and gpu.pci_address:
        return PartFindings.of(NVLINK_PART, f"{gpu.pci_address}/{links[0]}")
    return part_of(gpu)


def _named(links: Sequence[int]) -> str:
    return f"link{'s' if len(links) > 1 else ''} {listed(map(str, links), most=18)}"


def _down(links: Sequence[int]) -> str:
    return f" Down: {_named(links)}." if links else ""
