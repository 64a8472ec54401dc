"""Judges a saved `nvidia-smi -q` with the live probe's judges.

It is one reading, so no counter can be seen to rise, and no state to last. A slowdown counts only
where the GPU names its cause.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.readers.gpu import conditions, nvlink
from seatrial_catalog.readers.gpu.facts import GpuReading, NvmlError
from seatrial_catalog.readers.gpu.smi_listing import ListedGpu, SmiListing
from seatrial_catalog.readers.gpu.smi_reading import reading_of
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.errors import counted, listed

_UNEXPLAINED_SLOWDOWN = 0x08
"""A change of power state raises it for an instant."""
_SECTIONS = {
    "slowdown reasons": ("hardware_slowdown",),
    "remapped rows or retired pages": ("remap_failed", "retirement_pending", "remapped_rows"),
    "ECC errors": ("uncorrected_total", "uncorrected_dram"),
    "temperatures": ("temperature",),
    "PCIe link": ("pcie_width",),
}
_ESSENTIAL = frozenset(list(_SECTIONS)[:2])
_RUN_AGAIN = "Save the whole output of nvidia-smi -q."


@dataclass(frozen=True, slots=True)
class SmiReport:
    gpus: tuple[GpuReading, ...]
    findings: tuple[Finding, ...]
    """Never empty."""


def judge_listing(listing: SmiListing, profiles: Profiles) -> SmiReport:
    # nvidia-smi numbers GPUs in bus order, and may report a lost one before the others.
    ordered = sorted(listing.gpus, key=lambda gpu: gpu.address or "")
    gpus = tuple(reading_of(gpu, index) for index, gpu in enumerate(ordered))
    findings = [] if listing.error is None else [conditions.judge_driver(listing.error)]
    is_alone = max(listing.attached or 0, len(gpus)) == 1
    for gpu in gpus:
        profile = profiles.gpu_for(gpu.product, gpu.pci_id)
        findings += _judge_gpu(gpu, conditions.Surroundings(profile=profile, alone=is_alone))
    if listing.error is None:
        findings += _judge_extent(listing)
        findings += _judge_count(listing, gpus, profiles)
    if all(each.status is Status.WARN for each in findings):
        products = listed(sorted({gpu.product or "GPU" for gpu in gpus}))
        driver = f", driver {listing.driver}" if listing.driver else ""
        message = f"{len(gpus)} x {products}{driver}. This one reading shows no fault."
        findings.append(NODE.ok("GpusHealthy", message))
    return SmiReport(gpus, tuple(findings))


def _judge_gpu(gpu: GpuReading, around: conditions.Surroundings) -> Iterator[Finding]:
    if gpu.error is not None:
        yield conditions.judge_error(gpu)
    reasons, part = gpu.clock_reasons or 0, conditions.part_of(gpu)
    # Words that are not understood could be anything, whichever reading they stand for.
    is_unclear = NvmlError.UNKNOWN in gpu.unread.values()
    for finding in conditions.judge_reading(gpu, around):
        is_open = is_unclear and finding.code == "GpuPartlyRead"
        yield part.unknown(finding.code, finding.message) if is_open else finding
    for finding in conditions.judge_slowdown(reasons, part, "when it was read"):
        if finding.code == conditions.SLOWDOWNS[_UNEXPLAINED_SLOWDOWN][1]:
            again = "A change of power state does this for an instant, so read it again."
            yield part.unknown(finding.code, f"{finding.message} {again}")
        else:
            yield finding
    if gpu.nvlinks:
        yield from nvlink.judge_reading(gpu, around)
    elif not gpu.mig_enabled:
        yield from nvlink.judge_fabric(gpu, around)


def _judge_extent(listing: SmiListing) -> Iterator[Finding]:
    """What the listing leaves out."""
    answered = [gpu for gpu in listing.gpus if gpu.error is None]
    if not listing.gpus:
        yield NODE.unknown("NoGpu", f"It holds no reading of a GPU. {_RUN_AGAIN}")
    elif len(listing.gpus) < (listing.attached or 0):
        message = f"It lists {len(listing.gpus)} of {counted(listing.attached or 0, 'GPU')}."
        yield NODE.unknown("ListingIncomplete", f"{message} {_RUN_AGAIN}")
    elif listing.is_cut or _stops_early(answered):
        yield NODE.unknown("ListingIncomplete", "It is cut off or damaged. Save it again.")
    elif lacking := [what for what in _SECTIONS if any(_lacks(gpu, what) for gpu in answered)]:
        # With -d there is no product name either, so no profile says what to expect.
        is_named = all("product" in gpu.values for gpu in answered)
        status = Status.WARN if is_named and _ESSENTIAL.isdisjoint(lacking) else Status.UNKNOWN
        message = (
            f"The output lacks these, so they were not checked: {', '.join(lacking)}. {_RUN_AGAIN}"
        )
        yield NODE.finding(status, "SectionsMissing", message)


def _lacks(gpu: ListedGpu, section: str) -> bool:
    return not any(gpu.values.get(name) for name in _SECTIONS[section])


def _stops_early(gpus: Sequence[ListedGpu]) -> bool:
    if any("uuid" in gpu.values and "last_section" not in gpu.values for gpu in gpus):
        return True
    if len(gpus) < 2:
        return False
    first, last = gpus[0].values, gpus[-1].values
    is_alike = first.get("product") == last.get("product")
    return is_alike and "last_section" not in last and last.keys() < first.keys()


def _judge_count(
    listing: SmiListing, gpus: Sequence[GpuReading], profiles: Profiles
) -> Iterator[Finding]:
    named = (profiles.gpu_for(gpu.product, gpu.pci_id) for gpu in gpus)
    board = next((profile.gpus_per_board for profile in named if profile), None)
    count = max(listing.attached or 0, len(gpus))
    # Boards, VMs and most containers have 1, 2, 4 or 8.
    if board and count < board and count.bit_count() > 1:
        yield NODE.unknown(
            "TooFewGpus",
            f"It has {count} GPUs, and a full board of this model has {board}. Unless it was read "
            "in a job or container that has only some, a GPU is missing. Compare with lspci.",
        )
