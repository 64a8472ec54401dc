"""A temporary folder that goes away even if its process is killed."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# A scheduler's SIGTERM reaches every process of a job, and this one must outlive its parent.
_REMOVE_AT_END_OF_INPUT = 'trap "" HUP INT TERM; read -r _; exec rm -rf -- "$1"'


@contextmanager
def private_folder() -> Iterator[Path]:
    """A small shell removes it when this process ends, in any way.

    If that shell is killed too, the same user's next call on this host removes the folder.
    """
    # Hosts may share a TMPDIR, and need not see each other's locks.
    prefix = f"seatrial-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
    _remove_abandoned(prefix)
    folder = Path(tempfile.mkdtemp(prefix=prefix)).absolute()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        # Where there are no locks, no other process can take the folder for abandoned either.
        with suppress(OSError):
            fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_EX)
        remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, "sh", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with remover:
            yield folder


def _remove_abandoned(prefix: str) -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty one may be so new that it has no lock yet.
            if os.fstat(descriptor).st_uid == os.geteuid() and any(folder.iterdir()):
                shutil.rmtree(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
