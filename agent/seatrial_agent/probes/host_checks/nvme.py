"""NVMe drives: the state of each in sysfs, and its SMART log where the agent may read that."""

import array
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
from seatrial_agent.probes.source import PartCount
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.host import NvmeDrive, NvmeHealth
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_common.errors import counted

_PART = "NVMe"
_ADMIN_COMMAND = struct.Struct("=B3xI16xQ4xII28x")
"""Of `nvme_passthru_cmd`: the opcode, namespace, buffer, its length, and command word 10."""
_ADMIN_IOCTL = 3 << 30 | _ADMIN_COMMAND.size << 16 | ord("N") << 8 | 0x41
_GET_LOG, _SMART_LOG, _LOG_BYTES, _ALL_NAMESPACES = 2, 2, 512, 0xFFFFFFFF
_NOT_FOR_THIS_USER = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTTY)
_HOT, _DEGRADED = 1 << 1, 1 << 2
_FAILING = {
    1 << 0: "its spare blocks are nearly used up",
    _DEGRADED: "media errors have made it unreliable",
    1 << 3: "it has become read-only",
    1 << 4: "its power-loss protection has failed",
}
_CLOUD_VOLUMES = ("Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator")
"""Network volumes that look like drives, and that come and go with pods."""


class NvmeProbe:
    def __init__(self, root: Path, *, devices: Path | None) -> None:
        """`devices` is /dev, or None for a copy of another machine's tree."""
        self._root, self._devices = root, devices
        self._thread = sysfs.OffLoop[tuple[list[NvmeDrive], dict[str, str]]]()

    async def sweep(self, context: SweepContext) -> HostResult:
        drives, unread = await self._thread.run(self._read)
        seen, present = context.memory.host.drives, {_place(one): one for one in drives}
        findings = [one for drive in drives for one in _judge(drive, unread, context)]
        for place, name in seen.items():
            if place not in present:
                message = f"{name} was there earlier in this boot. Check the kernel log."
                findings.append(PartFindings.of(_PART, place).warn("NvmeMissing", message))
        if not context.is_virtual:
            seen |= {place: _name(drive) for place, drive in present.items()}
        if drives and not findings:
            findings.append(NODE.ok("NvmeHealthy", _all_well(drives)))
        is_listed = (self._root / "class/nvme").is_dir()
        return HostResult(
            findings,
            readings={"nvme": drives} if is_listed else {},
            parts={"nvme_drives": len(drives)} if is_listed else {},
            part_count=PartCount(
                _PART, frozenset(present), context.memory.count(_PART, len(drives))
            ),
        )

    def _read(self) -> tuple[list[NvmeDrive], dict[str, str]]:
        drives, unread = [], {}
        for folder in sysfs.children(self._root / "class/nvme"):
            is_local = sysfs.text(folder / "transport") in (None, "pcie")
            if not is_local or sysfs.text(folder / "model") in _CLOUD_VOLUMES:
                continue
            drive = _read_drive(folder)
            if self._devices and drive.state == "live":
                try:
                    drive = replace(drive, health=_read_health(self._devices / drive.name))
                except OSError as error:
                    if error.errno not in _NOT_FOR_THIS_USER:
                        unread[drive.name] = error.strerror or ""
            if drive.health:
                drive = replace(drive, too_hot=bool(drive.health.critical_warning & _HOT))
            elif drive.state == "live":
                drive = replace(drive, too_hot=_has_heat_alarm(folder))
            drives.append(drive)
        return drives, unread


def _read_drive(folder: Path) -> NvmeDrive:
    card = sysfs.real(folder / "device")
    widths = [sysfs.integer(one / "max_link_width") for one in (card, card.parent)]
    return NvmeDrive(
        name=folder.name,
        pci_address=sysfs.text(folder / "address"),
        model=sysfs.text(folder / "model"),
        serial=sysfs.text(folder / "serial"),
        firmware=sysfs.text(folder / "firmware_rev"),
        state=sysfs.text(folder / "state"),
        pcie_width=sysfs.integer(card / "current_link_width"),
        max_pcie_width=min(filter(None, widths)) if all(widths) else None,
    )


def _has_heat_alarm(folder: Path) -> bool | None:
    sensors = (one for one in sysfs.children(folder) if one.name.startswith("hwmon"))
    alarms = [sysfs.integer(sensor / "temp1_alarm") for sensor in sensors]
    return any(alarms) if alarms else None


def _read_health(device: Path) -> NvmeHealth | None:
    """None where the drive does not keep the log, as an emulated one may not."""
    log = array.array("B", bytes(_LOG_BYTES))
    which = _SMART_LOG | (_LOG_BYTES // 4 - 1) << 16
    # With the kernel's own timeout, since it resets a controller that misses one.
    fields = _GET_LOG, _ALL_NAMESPACES, log.buffer_info()[0], _LOG_BYTES, which
    descriptor = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if fcntl.ioctl(descriptor, _ADMIN_IOCTL, bytearray(_ADMIN_COMMAND.pack(*fields))):
            return None
    finally:
        os.close(descriptor)
    return NvmeHealth(
        critical_warning=log[0],
        spare_percent=log[3],
        used_percent=log[5],
        media_errors=int.from_bytes(log[160:167], "little"),
    )


def _judge(drive: NvmeDrive, unread: dict[str, str], context: SweepContext) -> Iterator[Finding]:
    about, name = PartFindings.of(_PART, _place(drive)), _name(drive)
    if drive.state == "dead":
        yield about.fail("NvmeDead", f"The kernel has marked {name} as dead. Replace it.")
    elif drive.state not in (None, "live"):
        yield about.unknown("NvmeNotLive", f"{name} is in the state {drive.state!r}.")
    elif drive.name in unread:
        message = f"The SMART log of {name} could not be read: {unread[drive.name]}."
        status = Status.WARN if context.is_virtual else Status.UNKNOWN
        yield about.finding(status, "NvmeNotRead", message)
    if drive.health:
        yield from _judge_health(drive, drive.health, about, context)
    if drive.too_hot:
        yield about.warn("NvmeHot", f"{name} is past its temperature limit. Check its cooling.")
    width, most = drive.pcie_width, drive.max_pcie_width
    if width and most and width < most and not context.is_virtual:
        yield about.warn("NvmePcieNarrow", f"{name} runs at x{width}, and can do x{most}.")


def _judge_health(
    drive: NvmeDrive, health: NvmeHealth, about: PartFindings, context: SweepContext
) -> Iterator[Finding]:
    name, alarms = _name(drive), health.critical_warning
    is_worn = health.used_percent >= 100
    if is_worn and not health.media_errors:
        alarms &= ~_DEGRADED  # Some drives say this when only their warranty has run out.
    if reasons := [reason for bit, reason in _FAILING.items() if alarms & bit]:
        yield about.fail("NvmeFailing", f"{name} says that {' and '.join(reasons)}. Replace it.")
    elif is_worn:
        yield about.warn("NvmeWorn", f"{name} has used {health.used_percent}% of its rated life.")
    counts = {"mediaErrors": health.media_errors}
    if risen := context.memory.counters.observe(f"{_PART} {drive.serial}", counts, context.now):
        errors = counted(risen["mediaErrors"], "media error")
        yield about.warn("NvmeMediaErrors", f"{name} had {errors} in the last hour.")


def _all_well(drives: list[NvmeDrive]) -> str:
    message = f"No fault was found in {counted(len(drives), 'NVMe drive')}."
    if unread := sum(drive.health is None for drive in drives):
        message += f" The SMART log of {unread} was not read. That needs root on the host."
    return message


def _place(drive: NvmeDrive) -> str:
    """Its name may be another drive's after a reboot."""
    return drive.pci_address or drive.name


def _name(drive: NvmeDrive) -> str:
    return f"{drive.name} (serial {drive.serial})" if drive.serial else drive.name
