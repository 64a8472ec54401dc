"""The host's mounts, which in a container or under systemd's sandbox are not the agent's own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

DISK_TYPES = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs"})
_LOCAL_TYPES = DISK_TYPES | {
    *("tmpfs", "ramfs", "rootfs", "devtmpfs", "hugetlbfs", "overlay"),
    *("squashfs", "erofs", "iso9660", "vfat", "exfat", "ntfs3", "fuseblk"),
}
_OWN_ROOT, _INIT = Path("/"), Path("/proc/1")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")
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
    inside = (one for one in own if _is_under(one.point, top))
    above = [mount._replace(point="/")] if (mount := holding(top or "/", own)) else []
    return [*above, *(one._replace(point=one.point[len(top) :] or "/") for one in inside)]


def parse_mounts(text: str) -> list[Mount]:
    """From /proc/PID/mountinfo."""
    mounts = []
    for line in text.split("\n"):
        own, _, of_file_system = line.partition(" - ")
        match own.split(" "), of_file_system.split(" "):
            case [_, _, device, folder, point, flags, *_], [kind, source, options, *_]:
                mounts.append(
                    Mount(
                        _ESCAPE.sub(lambda escape: chr(int(escape[1], 8)), point),
                        device,
                        folder,
                        kind,
                        source,
                        "ro" in flags.split(","),
                        frozenset(options.split(",")),
                    )
                )
    return mounts


def holding(path: str, mounts: Sequence[Mount]) -> Mount | None:
    """The mount that a path is on. Of several on one point, the last covers the others."""
    above = (one for one in reversed(mounts) if _is_under(path, one.point))
    return max(above, key=lambda one: len(one.point), default=None)


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
