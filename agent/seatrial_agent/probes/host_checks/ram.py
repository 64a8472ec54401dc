"""The host's memory: its errors, by the kernel's EDAC counters, and how much of it there is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.host import MemoryErrors
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_common.errors import counted

_TOTAL = re.compile(rb"MemTotal:\s+(\d{1,15}) kB")
_UNCORRECTED = "HostMemoryUncorrected"
_CORRECTED_IN_AN_HOUR = 100
_CORRECTED_SINCE_BOOT = 10_000
"""A healthy DIMM has a few. One reading cannot tell how fast they come."""


class _Ram(NamedTuple):
    mib: int | None
    dimms: int | None
    errors: list[MemoryErrors]


class RamProbe:
    def __init__(self, root: Path) -> None:
        self._system = root / "devices/system"
        self._thread = sysfs.OffLoop[_Ram]()

    async def sweep(self, context: SweepContext) -> HostResult:
        ram = await self._thread.run(self._read)
        findings = [one for part in ram.errors for one in _judge(part, context)]
        findings += _from_earlier_boots(findings, context.memory.lasting.failed_dimms)
        if ram.errors and not findings:
            findings.append(NODE.ok("HostMemoryHealthy", "The host's memory shows no fault."))
        with_errors = [one for one in ram.errors if one.corrected or one.uncorrected]
        return HostResult(
            findings,
            readings={"memory_errors": with_errors} if ram.errors else {},
            parts={"memory_mib": ram.mib, "dimms": ram.dimms},
        )

    def _read(self) -> _Ram:
        errors: dict[str, MemoryErrors] = {}
        dimms = 0
        for controller in _numbered(self._system / "edac/mc", "mc"):
            slots = _numbered(controller, "dimm|rank")
            dimms += sum(bool(sysfs.integer(slot / "size")) for slot in slots)
            for one in _read_errors(controller, slots):
                # Each rank of a DIMM has the DIMM's label.
                other = errors.get(one.name, MemoryErrors(one.name, 0, 0))
                counts = one.corrected + other.corrected, one.uncorrected + other.uncorrected
                errors[one.name] = MemoryErrors(one.name, *counts)
        beside_cpus = (n for n in _numbered(self._system / "node", "node") if _has_cpus(n))
        totals = (_TOTAL.search(sysfs.raw(node / "meminfo")) for node in beside_cpus)
        mib = sum(int(total[1]) for total in totals if total) >> 10
        return _Ram(mib or None, dimms or None, list(errors.values()))


def _numbered(folder: Path, kinds: str) -> list[Path]:
    return [one for one in sysfs.children(folder) if re.fullmatch(rf"({kinds})\d+", one.name)]


def _has_cpus(node: Path) -> bool:
    return sysfs.text(node / "cpulist") is not None


def _read_errors(controller: Path, slots: list[Path]) -> Iterator[MemoryErrors]:
    corrected, uncorrected = (sysfs.integer(controller / f"{k}_count") for k in ("ce", "ue"))
    if corrected is None or uncorrected is None:
        return
    # Hundreds of files need not be read to learn that each holds 0.
    for slot in slots if corrected or uncorrected else ():
        own = [sysfs.integer(slot / f"dimm_{kind}_count") or 0 for kind in ("ce", "ue")]
        corrected, uncorrected = corrected - own[0], uncorrected - own[1]
        if any(own):
            label = sysfs.text(slot / "dimm_label") or f"{controller.name}/{slot.name}"
            yield MemoryErrors(label, *own)
    yield MemoryErrors(controller.name, max(corrected, 0), max(uncorrected, 0))


def _from_earlier_boots(findings: list[Finding], failed_dimms: list[str]) -> list[Finding]:
    """Also adds this boot's to `failed_dimms`."""
    now = [one.entity.value for one in findings if one.entity and one.code == _UNCORRECTED]
    failed_dimms += [name for name in now if name not in failed_dimms]
    message = "It had an uncorrected error before the last reboot. Replace it, then clear the node."
    earlier = (name for name in failed_dimms if name not in now)
    return [PartFindings.of("DIMM", name).fail(_UNCORRECTED, message) for name in earlier]


def _judge(part: MemoryErrors, context: SweepContext) -> Iterator[Finding]:
    about, host = PartFindings.of("DIMM", part.name), context.memory.host
    if part.uncorrected:
        host.uncorrected[part.name] = part.uncorrected
    if part.uncorrected > host.released.get(part.name, 0):
        errors = counted(part.uncorrected, "uncorrected error")
        yield about.fail(_UNCORRECTED, f"It had {errors} in this boot. Replace it.")
    counts = {"corrected": part.corrected}
    risen = context.memory.counters.observe(f"DIMM {part.name}", counts, context.now)
    if (lately := risen.get("corrected", 0)) >= _CORRECTED_IN_AN_HOUR:
        yield about.warn("HostMemoryCorrected", f"It had {lately:,} corrected errors in an hour.")
    elif part.corrected >= _CORRECTED_SINCE_BOOT:
        message = f"It had {part.corrected:,} corrected errors in this boot."
        yield about.warn("HostMemoryCorrected", message)
