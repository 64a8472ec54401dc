"""The only process that touches a storage folder. It runs fio there, and prints what it found.

Any call on a mount that hangs may never return, not even for SIGKILL, so the rank makes none.
The scratch files have no names. The kernel frees them when this process and fio are gone, however
they ended.
"""

import errno
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from seatrial_agent.probes.host_checks import mount_table
from seatrial_agent.workers import process
from seatrial_catalog.readers.fio import Direction, read_fio
from seatrial_catalog.spec.storage import Medium, StorageTest
from seatrial_common.model import Model

_SHARE_OF_FREE_SPACE = 0.1
"""For all the nodes' files together, so that a test never fills what others write to."""
WRONG_DATA = errno.EILSEQ
"""What fio reports for a block whose checksum is wrong, and the kernel too."""
_CHECKED_SECONDS = 0.25
"""The check covers as much data as the folder can write in this time."""


class FolderOrder(Model):
    fio: str
    folder: Path
    test: StorageTest
    nodes: int
    """How many write at once."""
    tag: str
    """The same for every trial of this agent, and for no other agent's."""
    starts: tuple[float, float]
    """When writing and reading are due, on the monotonic clock."""


class FolderResult(Model):
    medium: Medium = Medium.SHARED
    is_on_system_disk: bool = False
    unmounted: str = ""
    """The mount point that /etc/fstab lists for it, if nothing is mounted there."""
    gbps: tuple[float, ...] = ()
    """Of writing and of reading."""
    error: int = 0
    """An errno of the folder's."""
    trouble: str = ""
    """What fio said, where it gave neither figures nor an errno."""


class _FioError(Exception):
    pass


def measure(order: FolderOrder) -> FolderResult:
    try:
        folder = order.folder.resolve(strict=True)
        if (place := _place_of(folder)).unmounted:
            return place
        size = _file_size(order, folder, place.medium)
        files = [_nameless_file(folder, order.tag) for _ in range(order.test.streams)]
        write_at, read_at = order.starts
        # With no size, a read covers as much of each file as there was time to write.
        written = _time(order, files, "write", f"--size={size}", "--end_fsync=1", at=write_at)
        read = _time(order, files, "read", at=read_at)
        _check_data(order, files, size=size, gbps=written)
    except OSError as error:
        return FolderResult(error=error.errno or errno.EIO)
    except _FioError as error:
        return FolderResult(trouble=str(error))
    return place.model_copy(update={"gbps": (written, read)})


def _place_of(folder: Path) -> FolderResult:
    top, path = Path("/"), str(folder)
    if not (mount := mount_table.holding(path, mount_table.read_mounts(top))):
        return FolderResult()
    # In a container, a volume is always a mount, even if it is a bare folder of the host's.
    system = mount_table.holding("/", mount_table.read_mounts(mount_table.host_root(None)))
    return FolderResult(
        medium=Medium.SHARED if mount.is_shared else Medium.LOCAL,
        is_on_system_disk=system is not None and system.device == mount.device,
        unmounted=mount_table.left_unmounted(path, mount, mount_table.read_fstab(top)) or "",
    )


def _file_size(order: FolderOrder, folder: Path, medium: Medium) -> int:
    test, space = order.test, os.statvfs(folder)
    allowed = test.size_bytes
    if space.f_blocks:  # An object store may state no size at all.
        writers = order.nodes if medium is Medium.SHARED else 1
        room = space.f_bavail * space.f_frsize * _SHARE_OF_FREE_SPACE / writers
        allowed = min(allowed, int(room))
    if not (blocks := allowed // test.streams // test.block_bytes):
        raise OSError(errno.ENOSPC, "too little room")
    return blocks * test.block_bytes


def _nameless_file(folder: Path, tag: str) -> int:
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
            raise
    # NFS and most other network file systems need a name, for a moment. A kill in that moment
    # leaves an empty file, which this agent's next trial removes.
    path = folder / f".seatrial-scratch-{tag}"
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    path.unlink()
    return descriptor


def _takes_direct_io(descriptor: int) -> bool:
    try:
        os.close(os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR | os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def _time(
    order: FolderOrder, files: list[int], direction: Direction, *flags: str, at: float
) -> float:
    runtime = f"--runtime={order.test.duration * 1000:.0f}ms"
    time.sleep(max(at - time.monotonic(), 0))
    return _run_fio(order, files, direction, "--time_based", runtime, *flags)


def _check_data(order: FolderOrder, files: list[int], *, size: int, gbps: float) -> None:
    """Writes blocks with checksums and reads them back. It is not timed, since checksums would
    take up to a third off the speed of a fast disk.
    """
    block = order.test.block_bytes
    blocks = max(int(gbps * 1e9 * _CHECKED_SECONDS) // len(files) // block, 1)
    verify = "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"
    _run_fio(order, files, "write", f"--size={min(blocks * block, size)}", *verify)


def _run_fio(order: FolderOrder, files: list[int], direction: Direction, *more: str) -> float:
    flags = [
        *("--output-format=json", "--group_reporting", "--ioengine=psync", f"--rw={direction}"),
        # Forked jobs would leave the process group that the agent kills.
        "--thread",
        f"--bs={order.test.block_bytes}",
        # Or fio would first remove, or fill, each file.
        *("--fallocate=none", "--create_on_open=1", "--allow_file_create=0"),
        # Either keeps the page cache out of the figure. fio drops a file's pages before each pass.
        "--direct=1" if _takes_direct_io(files[0]) else "--fsync=1",
        *more,
    ]
    for file in files:
        flags += [f"--name=stream{file}", f"--filename=/proc/self/fd/{file}"]
    try:
        done = subprocess.run(
            [order.fio, *flags],
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=files,
            preexec_fn=partial(process.die_with, os.getpid()),
        )
    except OSError as error:
        raise _FioError(f"could not be started: {error.strerror}") from error
    run = read_fio(done.stdout, direction)
    if run.error:
        raise OSError(run.error, "fio")
    if done.returncode or run.gbps is None:
        said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise _FioError(f"ended with status {done.returncode} and no figures: {said:.200}")
    return run.gbps


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        print(measure(FolderOrder.model_validate_json(sys.argv[1])).model_dump_json(), flush=True)
