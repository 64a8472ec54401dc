"""Disks that are full, that are not mounted, or that the kernel has made read-only."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host import sees_host_processes
from seatrial_agent.probes.host_checks.file_systems import FileSystems, PathStat, as_text
from seatrial_agent.probes.host_checks.mount_table import (
    DISK_TYPES,
    Mount,
    holding,
    left_unmounted,
    read_fstab,
    read_mounts,
)
from seatrial_agent.probes.host_checks.mounts import nothing_mounted
from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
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
"""Upper bounds on those shares, or a cache of 30 TB would count as full with 300 GB left."""
_RECOVERY = 2
"""A disk that was full needs this many times the room, or it would come and go at every sweep."""
_ON_PURPOSE = "If that is on purpose, run: seatrial nodes clear NODE"


class DiskProbe:
    def __init__(self, file_systems: FileSystems, named: Sequence[str], *, finds: bool) -> None:
        """With `finds`, it also looks at the local disks that nobody named."""
        self._file_systems, self._named, self._finds = file_systems, named, finds
        self._thread = sysfs.OffLoop[list[str]]()

    async def sweep(self, context: SweepContext) -> HostResult:
        root = self._file_systems.root
        mounts = read_mounts(root)
        found = _local_disks(mounts) if self._finds and not _in_a_container(root, mounts) else {}
        stats = await self._file_systems.read([*dict.fromkeys([*self._named, *found])], context)
        named = [stat for stat in stats if stat.path in self._named]
        covered = {stat.mount.device for stat in named if stat.mount and stat.sizes}
        others = [
            stat
            for stat in stats[len(named) :]
            # One may have been covered since, by a mount that is read-only on purpose.
            if stat.mount and stat.mount.device not in covered
            if not stat.mount.is_mounted_read_only
            if not (stat.is_denied or stat.is_absent or stat.is_shared)
        ]
        fstab = await self._thread.run(partial(read_fstab, root)) if named else []
        findings = [one for stat in named for one in self._judge_named(stat, fstab, context)]
        for stat in others:
            findings += self._judge_found(stat, context, is_needed=found[stat.path])
        if self._finds:
            findings += _failed_and_gone(others, findings, mounts, context.memory.lasting)
        stats = named + others
        if stats and not findings:
            message = f"{counted(len(stats), 'file system')} can be written, with room to spare."
            findings.append(NODE.ok("DisksHealthy", message))
        return HostResult(
            findings,
            readings={"disks": [facts for stat in stats if (facts := stat.facts)]} if stats else {},
            shared_mounts=self._file_systems.shared_mounts(named, context),
        )

    def _judge_named(
        self, stat: PathStat, fstab: Sequence[str], context: SweepContext
    ) -> Iterator[Finding]:
        if stat.is_absent:
            # A folder on a shared file system is gone for every node alike.
            status = Status.UNKNOWN if context.is_starting or stat.is_shared else Status.FAIL
            yield stat.about.finding(
                status, "DiskMissing", "It does not exist. Mount or create it."
            )
        elif trouble := self._file_systems.trouble(stat, context):
            yield trouble
        elif bare := _bare_mount_point(stat, fstab, context):
            yield bare
        elif stat.mount and stat.mount.is_read_only:
            message = "It is read-only. Check the kernel log for errors, and its mount options."
            yield stat.about.fail("DiskReadOnly", message)
        else:
            yield from _judge_room(stat, context, is_needed=True)

    def _judge_found(
        self, stat: PathStat, context: SweepContext, *, is_needed: bool
    ) -> Iterator[Finding]:
        if trouble := self._file_systems.trouble(stat, context):
            yield trouble
        elif stat.mount and stat.mount.is_read_only:
            message = (
                "It was mounted for writing, and has become read-only, as after a disk error. "
                "Check the kernel log and its drive."
            )
            yield stat.about.fail("DiskReadOnly", message)
        else:
            yield from _judge_room(stat, context, is_needed=is_needed)


def _bare_mount_point(
    stat: PathStat, fstab: Sequence[str], context: SweepContext
) -> Finding | None:
    """A disk that is not mounted leaves an empty folder, on a disk that may be healthy."""
    if not (stat.mount and stat.reached):
        return None
    earlier = context.memory.lasting.mount_points
    if listed := left_unmounted(stat.reached, stat.mount, fstab):
        if listed == stat.reached:
            return nothing_mounted(stat, context)
        # Clouds' images list a scratch disk that some of their machines lack.
        message = f"/etc/fstab lists {printable(listed)}, and nothing is mounted there. Mount it."
    elif was := left_unmounted(stat.reached, stat.mount, [earlier.get(stat.path, "/")]):
        message = f"Nothing is mounted at {printable(was)} any more. Mount it. {_ON_PURPOSE}"
    else:
        earlier[stat.path] = stat.mount.point
        return None
    return stat.about.unknown("MountMissing", message)


def _failed_and_gone(
    stats: Sequence[PathStat],
    findings: Sequence[Finding],
    mounts: Sequence[Mount],
    lasting: Lasting,
) -> list[Finding]:
    """A disk that broke is not repaired by being unmounted, or by not coming back from a reboot."""
    broken = {
        one.entity for one in findings if one.status is Status.FAIL and one.code != "DiskFull"
    }
    writable = {as_text(one.point) for one in mounts if not one.is_read_only}
    seen = {as_text(stat.path): stat for stat in stats}
    gone = [point for point in lasting.failed_disks if point not in seen and point not in writable]
    lasting.failed_disks = gone + [
        point
        for point, stat in seen.items()
        if stat.about.entity in broken or (stat.is_down and point in lasting.failed_disks)
    ]
    message = (
        "It had a fault, and is no longer mounted for writing. Check its drive and the kernel "
        f"log, then mount it. {_ON_PURPOSE}"
    )
    return [PathStat(point).about.unknown("DiskGone", message) for point in gone]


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


def _judge_room(stat: PathStat, context: SweepContext, *, is_needed: bool) -> Iterator[Finding]:
    assert stat.sizes is not None
    size, available, inodes, free_inodes = stat.sizes
    # Some file systems have no limit, and give a total of 0.
    amounts = {"bytes": (available, size), "inodes": (free_inodes, inodes)}
    amounts = {kind: amount for kind, amount in amounts.items() if amount[1]}
    were_full = context.memory.host.full_disks
    margin = _RECOVERY if stat.path in were_full else 1

    def short_of(most: dict[str, int], share: float, times: int) -> str | None:
        for kind, (free, total) in amounts.items():
            if free < times * min(most[kind], share * total):
                if kind == "inodes":
                    return f"{free:,} of its {total:,} inodes are free."
                return f"{format_size(free)} of its {format_size(total)} is free."
        return None

    full = short_of(_FULL, _FULL_SHARE, margin)
    were_full[:] = [path for path in were_full if path != stat.path] + [stat.path] * bool(full)
    if full and stat.is_shared:
        yield stat.about.warn("SharedDiskFull", f"{full} It is shared, so no node is at fault.")
    elif full:
        status = Status.FAIL if is_needed else Status.WARN
        yield stat.about.finding(status, "DiskFull", f"{full} Remove files from it.")
    elif low := short_of(_LOW, _LOW_SHARE, 1):
        yield stat.about.warn("DiskNearlyFull", low)
