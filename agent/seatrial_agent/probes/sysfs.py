"""Reading sysfs, where any file may be absent, refuse to be read or block on sick firmware."""

import asyncio
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

DEADLINE_SECONDS = 10.0
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_NUMBER = re.compile(r"\d{1,20}(\.\d{1,9})?", re.ASCII)


def raw(path: Path, size: int = 4096, offset: int = 0) -> bytes:
    """Empty where the file cannot be read."""
    try:
        # A captured tree may hold anything, and opening a FIFO must not wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return b""
    try:
        return os.pread(descriptor, size, offset)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def text(path: Path) -> str | None:
    return raw(path, 256).decode(errors="replace").strip() or None


def number(path: Path) -> float | None:
    """The number that a file starts with, as in `400 Gb/sec (4X NDR)`."""
    match = _NUMBER.match(text(path) or "")
    return float(match[0]) if match else None


def integer(path: Path) -> int | None:
    match = _NUMBER.match(text(path) or "")
    return int(match[0].partition(".")[0]) if match else None


def children(folder: Path) -> list[Path]:
    """In natural order: `mlx5_2` comes before `mlx5_10`."""
    try:
        found = list(folder.iterdir())
    except OSError:
        return []
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(8), path.name))


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this survives a loop of links."""
    return Path(os.path.realpath(path))


def pci_path(device: Path) -> tuple[str, ...]:
    """The PCI addresses from the root port down to the device itself."""
    return tuple(part for part in real(device).parts if _PCI_ADDRESS.fullmatch(part))


def is_live(root: Path) -> bool:
    """Whether this is the running kernel's sysfs, wherever it is mounted, and not a copy of one."""
    import psutil

    mounts = psutil.disk_partitions(all=True)
    points = {"/sys", *(mount.mountpoint for mount in mounts if mount.fstype == "sysfs")}
    return str(real(root)) in points


class OffLoop(Generic[T]):
    """Runs blocking reads in a thread that may never return, and so starts one at a time."""

    def __init__(self) -> None:
        self._abandoned: Future[T] | None = None

    async def run(self, read: Callable[[], T], *, seconds: float = DEADLINE_SECONDS) -> T:
        if self._abandoned and not self._abandoned.done():
            raise TimeoutError
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()
        threading.Thread(target=_settle, args=(result, read), daemon=True).start()
        try:
            # Python 3.11's wait_for would swallow a cancellation that comes as the read ends.
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(result)
        except TimeoutError:
            self._abandoned = result
            raise


def _settle(result: Future[T], read: Callable[[], T]) -> None:
    try:
        value = read()
    except Exception as error:
        result.set_exception(error)
    else:
        result.set_result(value)
