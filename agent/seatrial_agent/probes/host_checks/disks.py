"""Disks that are full, that are not mounted, or that the kernel has made read-only."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host import sees_host_processes
from seatrial_agent.probes.host_checks.file_systems import FileSystems, Look, as_text
from seatrial_agent.probes.host_checks.mount_table import (
    DISK_TYPES,
    Mount,
    holding,
    left_unmounted,
    read_fstab,
    read_mounts,
)
from seatrial_agent.probes.host_checks.mounts import nothing_mounted
from seatrial_agent.probes.host_checks.probe import HostResult, Moment
from seatrial_agent.probes.memory import Lasting
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.errors import counted
from seatrial_common.text import printable
from seatrial_common.units import format_size

_SYSTEM_FOLDERS = (
    *("/", "/tmp", "/var", "/var/spool"),
    *("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/docker"),
)
"""No job starts while one of these is full."""
_NOT_THE_HOSTS = ("/pods/", "/plugins/", "/kubernetes.io", "/docker/", "/containers/", "/snap/")
_NOT_FOR_JOBS = ("/boot", "/run/", "/media/", "/usr/")
_MOST_FOUND = 32
_FULL_SHARE, _LOW_SHARE = 0.01, 0.1
_FULL = {"bytes": 1 << 30, "inodes": 1000}
_LOW = {"bytes": 50 << 30, "inodes": 100_000}
"""A share alone would call a cache of 30 TB full with 300 GB left."""
_RECOVERY = 2
"""A disk that was full needs this many times the room, or it would come and go at every sweep."""
_ON_PURPOSE = "If that is on purpose, clear the node."


class DiskProbe:
    def __init__(self, file_systems: FileSystems, named: Sequence[str], *, finds: bool) -> None:
        """With `finds`, it also looks at the local disks that nobody named."""
        self._file_systems, self._named, self._finds = file_systems, named, finds
        self._thread = sysfs.OffLoop[list[str]]()

    async def sweep(self, moment: Moment) -> HostResult:
        root = self._file_systems.root
        mounts = read_mounts(root)
        found = _local_disks(mounts) if self._finds and not _in_a_container(root, mounts) else {}
        looks = await self._file_systems.look([*dict.fromkeys([*self._named, *found])], moment)
        named = [look for look in looks if look.path in self._named]
        covered = {look.mount.device for look in named if look.mount and look.sizes}
        others = [
            look
            for look in looks[len(named) :]
            # One may have been covered since, by a mount that is read-only on purpose.
            if look.mount and look.mount.device not in covered
            if not look.mount.is_mounted_read_only
            if not (look.is_denied or look.is_absent or look.is_shared)
        ]
        fstab = await self._thread.run(partial(read_fstab, root)) if named else []
        findings = [one for look in named for one in self._judge_named(look, fstab, moment)]
        for look in others:
            findings += self._judge_found(look, moment, is_needed=found[look.path])
        if self._finds:
            findings += _out_of_sight(others, findings, mounts, moment.memory.lasting)
        looks = named + others
        if looks and not findings:
            message = f"{counted(len(looks), 'file system')} can be written, with room to spare."
            findings.append(NODE.ok("DisksHealthy", message))
        return HostResult(
            findings,
            readings={"disks": [facts for look in looks if (facts := look.facts)]} if looks else {},
            shared_mounts=self._file_systems.shared_mounts(named, moment),
        )

    def _judge_named(self, look: Look, fstab: Sequence[str], moment: Moment) -> Iterator[Finding]:
        if look.is_absent:
            # A folder on a shared file system is gone for every node alike.
            status = Status.UNKNOWN if moment.is_starting or look.is_shared else Status.FAIL
            yield look.about.finding(status, "DiskMissing", "It does not exist. Mount or make it.")
        elif trouble := self._file_systems.trouble(look, moment):
            yield trouble
        elif bare := _only_the_folder(look, fstab, moment):
            yield bare
        elif look.mount and look.mount.is_read_only:
            message = "It is read-only. Check the kernel log for errors, and its mount options."
            yield look.about.fail("DiskReadOnly", message)
        else:
            yield from _judge_room(look, moment, is_needed=True)

    def _judge_found(self, look: Look, moment: Moment, *, is_needed: bool) -> Iterator[Finding]:
        if trouble := self._file_systems.trouble(look, moment):
            yield trouble
        elif look.mount and look.mount.is_read_only:
            message = (
                "It was mounted for writing, and has become read-only, as after a disk error. "
                "Check the kernel log and its drive."
            )
            yield look.about.fail("DiskReadOnly", message)
        else:
            yield from _judge_room(look, moment, is_needed=is_needed)


def _only_the_folder(look: Look, fstab: Sequence[str], moment: Moment) -> Finding | None:
    """A disk that is not mounted leaves an empty folder, on a disk that may be healthy."""
    if not (look.mount and look.reached):
        return None
    earlier = moment.memory.lasting.mount_points
    if listed := left_unmounted(look.reached, look.mount, fstab):
        if listed == look.reached:
            return nothing_mounted(look, moment)
        # Clouds' images list a scratch disk that some of their machines lack.
        message = f"/etc/fstab lists {printable(listed)}, and nothing is mounted there. Mount it."
    elif was := left_unmounted(look.reached, look.mount, [earlier.get(look.path, "/")]):
        message = f"Nothing is mounted at {printable(was)} any more. Mount it. {_ON_PURPOSE}"
    else:
        earlier[look.path] = look.mount.point
        return None
    return look.about.unknown("MountMissing", message)


def _out_of_sight(
    looks: Sequence[Look], findings: Sequence[Finding], mounts: Sequence[Mount], lasting: Lasting
) -> list[Finding]:
    """A disk that broke is not repaired by being unmounted, or by not coming back from a reboot."""
    broken = {
        one.entity for one in findings if one.status is Status.FAIL and one.code != "DiskFull"
    }
    writable = {as_text(one.point) for one in mounts if not one.is_read_only}
    seen = {as_text(look.path): look for look in looks}
    gone = [point for point in lasting.failed_disks if point not in seen and point not in writable]
    lasting.failed_disks = gone + [
        point
        for point, look in seen.items()
        if look.about.entity in broken or (look.is_down and point in lasting.failed_disks)
    ]
    message = f"It had a fault, and is no longer mounted for writing. Repair it. {_ON_PURPOSE}"
    return [Look(point).about.unknown("DiskGone", message) for point in gone]


def _in_a_container(root: Path, mounts: Sequence[Mount]) -> bool:
    """One with no view of the host, whose own volumes say nothing of the node."""
    top = holding("/", mounts)
    return root == Path("/") and bool(top and top.type == "overlay") and not sees_host_processes()


def _local_disks(mounts: Sequence[Mount]) -> dict[str, bool]:
    """One mount point of each that is meant to be written, and whether the system needs it."""
    system = [holding(folder, mounts) for folder in _SYSTEM_FOLDERS]
    needed = [one for one in system if one and _can_fill(one)]
    others = [
        one
        for one in mounts
        if one.type in DISK_TYPES and one.folder == "/" and not one.source.startswith("/dev/loop")
        if not one.point.startswith(_NOT_FOR_JOBS)
        if not any(part in one.point for part in _NOT_THE_HOSTS)
    ]
    # Whoever remounts one read-only does so at its first mount. Its bind mounts still say `rw`.
    first = {one.device: one for one in reversed(mounts)}
    chosen: dict[str, Mount] = {}
    for one in (*needed, *others):
        is_on_purpose = one.is_read_only and first[one.device].is_mounted_read_only
        if not (one.is_mounted_read_only or is_on_purpose):
            chosen.setdefault(one.device, one)
    return {one.point: one in needed for one in list(chosen.values())[:_MOST_FOUND]}


def _can_fill(mount: Mount) -> bool:
    """A diskless node's root is in memory, often as an overlay on its image."""
    has_upper = any(option.startswith("upperdir=") for option in mount.options)
    return mount.type in DISK_TYPES | {"tmpfs"} or (mount.type == "overlay" and has_upper)


def _judge_room(look: Look, moment: Moment, *, is_needed: bool) -> Iterator[Finding]:
    assert look.sizes is not None
    size, available, inodes, free_inodes = look.sizes
    # Some file systems have no limit, and give a total of 0.
    amounts = {"bytes": (available, size), "inodes": (free_inodes, inodes)}
    amounts = {kind: amount for kind, amount in amounts.items() if amount[1]}
    were_full = moment.memory.host.full_disks
    margin = _RECOVERY if look.path in were_full else 1

    def short_of(most: dict[str, int], share: float, times: int) -> str | None:
        for kind, (free, total) in amounts.items():
            if free < times * min(most[kind], share * total):
                if kind == "inodes":
                    return f"{free:,} of its {total:,} inodes are free."
                return f"{format_size(free)} of its {format_size(total)} is free."
        return None

    full = short_of(_FULL, _FULL_SHARE, margin)
    were_full[:] = [path for path in were_full if path != look.path] + [look.path] * bool(full)
    if full and look.is_shared:
        yield look.about.warn("SharedDiskFull", f"{full} It is shared, so no node is at fault.")
    elif full:
        status = Status.FAIL if is_needed else Status.WARN
        yield look.about.finding(status, "DiskFull", f"{full} Remove files from it.")
    elif low := short_of(_LOW, _LOW_SHARE, 1):
        yield look.about.warn("DiskNearlyFull", low)
