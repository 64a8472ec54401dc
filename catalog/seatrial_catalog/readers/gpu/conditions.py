"""Judges one GPU's reading. The conditions that also arise under load are public."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from seatrial_catalog.hardware.profiles.model import GpuProfile, SystemProfile
from seatrial_catalog.readers.gpu.facts import GpuReading, NvmlError
from seatrial_catalog.readers.xids import recovery_action
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import NODE, PartFindings

SLOWDOWNS = {
    0x40: (Status.FAIL, "GpuThermalSlowdown", "heat", "Check its cooling."),
    0x80: (Status.FAIL, "GpuPowerBrake", "the power brake", "Check the power supplies."),
    0x08: (Status.FAIL, "GpuHardwareSlowdown", "its hardware", "Check its cooling and power."),
    0x20: (Status.WARN, "GpuRunningHot", "the driver, for heat", "Check its cooling."),
}
_ESSENTIAL_READINGS = {"ecc", "remapped_rows", "retired_pages", "nvlinks", "fabric", "temperature"}
_MOST_REMAPPED_ROWS, _MOST_RETIRED_PAGES = 512, 63
_CORRECTED_ERRORS, _GEN3_REPLAYS = 1000, 25
# Newer GPUs give some thresholds as a margin, which is no temperature.
_LOWEST_THRESHOLD = 50


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    profile: GpuProfile | None = None
    system: SystemProfile | None = None
    alone: bool = False
    """The only GPU of its machine, as in a small VM, so it has nothing to link to."""
    slot_width: int | None = None


def part_of(gpu: GpuReading) -> PartFindings:
    return PartFindings.of("GPU", gpu.pci_address or str(gpu.index))


def judge_driver(error: int) -> Finding:
    """For the error that kept NVML from starting."""
    match error:
        case NvmlError.DRIVER_NOT_LOADED:
            return NODE.fail("DriverNotLoaded", "The NVIDIA driver is not loaded.")
        case NvmlError.VERSION_MISMATCH:
            message = "The NVIDIA library and kernel module differ in version. Reboot."
            return NODE.fail("DriverMismatch", message)
        case NvmlError.GPU_IS_LOST | NvmlError.RESET_REQUIRED:
            return NODE.fail("GpuLost", f"A lost GPU keeps NVML from starting (error {error}).")
        case NvmlError.NO_PERMISSION:
            return NODE.unknown("NvmlUnavailable", "No GPU was checked: no access to /dev/nvidia*.")
    return NODE.unknown("NvmlUnavailable", f"No GPU was checked: NVML gave error {error}.")


def judge_error(gpu: GpuReading) -> Finding:
    part, name = part_of(gpu), f"GPU {gpu.index}"
    match gpu.error:
        case NvmlError.RESET_REQUIRED:
            return part.fail("GpuResetRequired", f"{name} does not answer. Reset the GPU.")
        case NvmlError.INSUFFICIENT_POWER:
            return part.fail("GpuUnderpowered", f"{name} lacks power. Check its power cables.")
        case NvmlError.GPU_IS_LOST | NvmlError.UNKNOWN:
            message = f"{name} is lost (NVML error {gpu.error}). Reboot; if it recurs, reseat it."
            return part.fail("GpuLost", message)
    return part.unknown("GpuUnreadable", f"{name} could not be read (NVML error {gpu.error}).")


def judge_reading(gpu: GpuReading, around: Surroundings) -> Iterator[Finding]:
    part = part_of(gpu)
    yield from _unread(gpu, part)
    yield from _memory(gpu, part)
    yield from judge_slowdown(gpu.sustained_clock_reasons or 0, part, "for 2 s without a break")
    yield from judge_temperature(gpu, gpu, part)
    yield from _pcie(gpu, around, part)
    yield from _settings(gpu, around.system, part)


def judge_slowdown(reasons: int, part: PartFindings, when: str) -> Iterator[Finding]:
    # The general bit is raised beside either of its two causes.
    if reasons & 0xC0:
        reasons &= ~0x08
    for bit, (status, code, cause, advice) in SLOWDOWNS.items():
        if reasons & bit:
            yield part.finding(status, code, f"Its clocks were cut by {cause} {when}. {advice}")


def judge_temperature(gpu: GpuReading, limits: GpuReading, part: PartFindings) -> Iterator[Finding]:
    for code, what, degrees, limit in (
        ("GpuOverheated", "It", gpu.temperature, limits.slowdown_temperature),
        (
            "GpuMemoryOverheated",
            "Its memory",
            gpu.memory_temperature,
            limits.max_memory_temperature,
        ),
    ):
        if degrees and limit and degrees >= limit >= _LOWEST_THRESHOLD:
            message = f"{what} reached {degrees} C, and the limit is {limit} C. Check its cooling."
            yield part.fail(code, message)


def judge_rises(rises: Mapping[str, int], gpu: GpuReading, when: str) -> Iterator[Finding]:
    part = part_of(gpu)
    # Each generation doubles the bits, and so the replays, of a link that is just as healthy.
    replays = _GEN3_REPLAYS << max(0, min(gpu.max_pcie_generation or 3, 8) - 3)
    for counter, least, code, what in (
        ("pcieReplays", replays, "PcieReplaysRising", "PCIe replays"),
        ("eccCorrected", _CORRECTED_ERRORS, "EccCorrectedRising", "Corrected errors"),
    ):
        if rises.get(counter, 0) >= least:
            yield part.warn(code, f"{what} rose by {rises[counter]:,} {when}.")


def judge_uncorrected(gpu: GpuReading) -> Iterator[Finding]:
    if errors := gpu.counters.get("eccUncorrected"):
        message = f"Uncorrectable memory errors since its last reset: {errors:,}. Reset the GPU."
        yield part_of(gpu).fail("EccUncorrected", message)


def full_link(gpu: GpuReading, around: Surroundings) -> tuple[int, int]:
    """The PCIe generation and width that it should reach in its slot, each 0 where unknown."""
    link = around.profile.pcie if around.profile else None
    if around.profile and not link:
        return 0, 0
    generations = (link.generation if link else None, gpu.max_pcie_generation)
    widths = (link.width if link else None, gpu.max_pcie_width, around.slot_width)
    return min(filter(None, generations), default=0), min(filter(None, widths), default=0)


def _unread(gpu: GpuReading, part: PartFindings) -> Iterator[Finding]:
    essential = gpu.unread.keys() & _ESSENTIAL_READINGS
    # Under MIG, an unprivileged caller is refused much that is only of interest.
    failed = {
        name: error
        for name, error in gpu.unread.items()
        if name in essential or error != NvmlError.NO_PERMISSION
    }
    if failed:
        names = ", ".join(f"{name.replace('_', ' ')} (error {n})" for name, n in failed.items())
        status = Status.UNKNOWN if essential else Status.WARN
        yield part.finding(status, "GpuPartlyRead", f"NVML could not read: {names}.")


def _memory(gpu: GpuReading, part: PartFindings) -> Iterator[Finding]:
    if gpu.recovery_action:
        need, status, _, advice = recovery_action(gpu.recovery_action)
        message = f"The driver says that it needs {need}. {advice}".rstrip()
        yield part.finding(status, "GpuRecoveryNeeded", message)
    yield from judge_uncorrected(gpu)
    rows, pages = gpu.remapped_uncorrectable_rows or 0, gpu.retired_pages or 0
    for wrong, code, message in (
        (gpu.sram_threshold_exceeded, "SramErrors", "Its SRAM errors are past the limit."),
        (gpu.memory_unrepairable, "MemoryUnrepairable", "It has bad memory with no spare left."),
        (gpu.remap_failed, "RowRemapFailed", "A bad memory row could not be remapped."),
        (rows >= _MOST_REMAPPED_ROWS, "RowRemapsExhausted", f"{rows} bad rows are remapped."),
        (pages >= _MOST_RETIRED_PAGES, "RetiredPagesExhausted", f"{pages} pages are retired."),
    ):
        if wrong:
            yield part.fail(code, f"{message} Replace the GPU.")
    if gpu.remap_pending:
        yield part.fail(
            "RowRemapPending", "A bad memory row is waiting to be remapped. Reset the GPU."
        )
    if gpu.repair_pending:
        message = "A bad memory channel or group of cores is waiting for repair. Reset the GPU."
        yield part.fail("GpuRepairPending", message)
    if gpu.retirement_pending:
        yield part.fail(
            "PageRetirementPending", "A bad page is waiting to be retired. Reset the GPU."
        )


def _pcie(gpu: GpuReading, around: Surroundings, part: PartFindings) -> Iterator[Finding]:
    generation, width = full_link(gpu, around)
    if gpu.pcie_width and gpu.pcie_width < width:
        message = (
            f"Its PCIe link runs at x{gpu.pcie_width}, not x{width}. That is a fault only if it "
            "stays so under load."
        )
        yield part.warn("PcieNarrow", message)
    link = around.profile.pcie if around.profile else None
    if link and (generation < link.generation or width < link.width):
        yield part.warn(
            "PcieSlotLimited",
            f"Its slot allows Gen{generation} x{width}, "
            f"and it could use Gen{link.generation} x{link.width}.",
        )


def _settings(
    gpu: GpuReading, system: SystemProfile | None, part: PartFindings
) -> Iterator[Finding]:
    watts = (system and system.power_limit_watts) or gpu.default_power_limit_watts or 0
    if gpu.power_limit_watts and gpu.power_limit_watts < watts:
        yield part.warn("PowerCapped", f"It is capped at {gpu.power_limit_watts} W of {watts} W.")
    if gpu.ecc_enabled is False:
        yield part.warn("EccDisabled", "ECC is off, so memory errors are not detected.")
    if gpu.persistence_mode is False:
        yield part.warn("PersistenceModeOff", "Persistence mode is off. Start nvidia-persistenced.")
    if gpu.mig_enabled is not None and gpu.mig_enabled != bool(system and system.mig):
        state = (
            "on, which turns NVLink off"
            if gpu.mig_enabled
            else "off, but its profile says that it should be on"
        )
        yield part.warn("MigMode", f"MIG is {state}.")
    if gpu.inforom_corrupt:
        yield part.warn("InforomCorrupt", "Its InfoROM is corrupt, so error history may be lost.")
