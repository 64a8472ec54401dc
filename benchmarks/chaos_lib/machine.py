"""The faults that come from a service's machine: a full disk and a wrong clock."""

import ctypes
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_CLONE_NEWNS = 0x20000


def keep_mounts_private() -> None:
    """Enters a new mount namespace, so that no disk outlasts the benchmark however it ends."""
    # os.unshare needs Python 3.12.
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextmanager
def small_disk(folder: Path, *, megabytes: int = 128) -> Iterator[None]:
    """Mounts one on a new folder, which takes root."""
    folder.mkdir(parents=True)
    disk = ["-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "seatrial-chaos", str(folder)]
    subprocess.run(["mount", *disk], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk: Path) -> Iterator[None]:
    filler = disk / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    try:
        yield
    finally:
        filler.unlink()


@cache
def libfaketime() -> Path | None:
    return next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)


def skewed_by(offset: str) -> dict[str, str]:
    """The environment of a process whose date is wrong by an offset such as `+3d`."""
    skew = {"FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    return skew | {"LD_PRELOAD": str(libfaketime())}
