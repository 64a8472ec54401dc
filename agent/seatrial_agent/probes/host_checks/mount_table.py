"""The host's mounts, which in a container or under systemd's sandbox are not the agent's own."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from seatrial_agent.probes import sysfs

DISK_TYPES = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs"})
_LOCAL_TYPES = DISK_TYPES | {
    *("tmpfs", "ramfs", "rootfs", "devtmpfs", "hugetlbfs", "overlay"),
    *("squashfs", "erofs", "iso9660", "vfat", "exfat", "ntfs3", "fuseblk"),
}
_OWN_ROOT, _INIT = Path("/"), Path("/proc/1")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")
_LARGEST_FSTAB = 1 << 18
_ROOT_OF_A_PROCESS = re.compile(r"/proc/\d+/root")


class Mount(NamedTuple):
    point: str
    device: str
    """Its major and minor number, which all mounts of one file system share."""
    folder: str
    """Of the file system, that is mounted here."""
    type: str
    source: str
    is_mounted_read_only: bool
    options: frozenset[str]
    """The file system's own."""
    id: str
    parent: str
    """The id of the mount that it is mounted on."""

    @property
    def is_shared(self) -> bool:
        """Whatever is not known to be local may have a server, whose faults are not the node's."""
        return self.type not in _LOCAL_TYPES

    @property
    def is_read_only(self) -> bool:
        return self.is_mounted_read_only or not self.options.isdisjoint(("ro", "emergency_ro"))


def host_root(given: Path | None) -> Path:
    """Process 1's, if the agent may look there. In the host's PID namespace, that is the host's."""
    if given:
        return given.absolute()
    try:
        is_own = (_INIT / "ns/mnt").readlink() == Path("/proc/self/ns/mnt").readlink()
    except OSError:
        return _OWN_ROOT
    return _OWN_ROOT if is_own else _INIT / "root"


def read_mounts(root: Path) -> list[Mount]:
    if _ROOT_OF_A_PROCESS.fullmatch(str(root)):
        return parse_mounts(os.fsdecode((root.parent / "mountinfo").read_bytes()))
    own = parse_mounts(os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))
    if root == _OWN_ROOT:
        return own
    top = os.path.realpath(root).rstrip("/")
    inside = (one for one in own if one.point.startswith(f"{top}/") and one.point != "/")
    above = [mount._replace(point="/")] if (mount := holding(top or "/", own)) else []
    return [*above, *(one._replace(point=one.point[len(top) :]) for one in inside)]


def parse_mounts(text: str) -> list[Mount]:
    """From /proc/PID/mountinfo."""
    mounts = []
    for line in text.split("\n"):
        own, _, of_file_system = line.partition(" - ")
        match own.split(" "), of_file_system.split(" "):
            case [number, parent, device, folder, point, flags, *_], [kind, source, options, *_]:
                mounts.append(
                    Mount(
                        _unescaped(point),
                        device,
                        folder,
                        kind,
                        source,
                        "ro" in flags.split(","),
                        frozenset(options.split(",")),
                        number,
                        parent,
                    )
                )
    return mounts


def holding(path: str, mounts: Sequence[Mount]) -> Mount | None:
    """The mount that a path is on. The table also lists those that another has covered."""
    left = {one.id: one for one in mounts if _is_under(path, one.point)}
    ahead = [one for one in left.values() if one.parent == one.id or one.parent not in left]
    reached = None
    while ahead:
        reached = left.pop(min(ahead, key=lambda one: len(one.point)).id)
        ahead = [one for one in left.values() if one.parent == reached.id]
    return reached


def read_fstab(root: Path) -> list[str]:
    """The points at which the host mounts something as it boots."""
    points = []
    for line in os.fsdecode(sysfs.raw(root / "etc/fstab", _LARGEST_FSTAB)).split("\n"):
        match line.split():
            case [source, point, _, *rest] if source[0] != "#" and point[0] == "/":
                if not (rest and "noauto" in rest[0].split(",")):
                    points.append(_unescaped(point).rstrip("/") or "/")
    return points


def left_unmounted(path: str, mount: Mount, points: Iterable[str]) -> str | None:
    """The one of `points` that the path is under, if `mount` is only the disk beneath it."""
    bare = (one for one in points if _is_under(path, one) and len(one) > len(mount.point))
    return max(bare, key=len, default=None)


def _unescaped(point: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 8)), point)


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
