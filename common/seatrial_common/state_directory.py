"""A service's state directory, which only one process may use at a time."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from seatrial_common.errors import InputError


def open_lock(directory: Path, *, service: str) -> TextIO:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return (directory / f"{service}.lock").open("a")
    except OSError as error:
        raise InputError(f"--state: cannot write to {directory}: {error.strerror}.") from None


@contextmanager
def exclusive(directory: Path, *, service: str) -> Iterator[None]:
    with open_lock(directory, service=service) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"--state: another {service} is using {directory}. Stop it, or choose another."
            ) from None
        yield


def refuse_if_newer(path: Path, content: bytes, *, known: int) -> None:
    """Call it first, so that a newer release's file is not taken for damaged and replaced."""
    try:
        is_newer = json.loads(content)["schemaVersion"] > known
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    if is_newer:
        raise InputError(
            f"{path}: a newer Seatrial wrote it. Run that release, or move the file away."
        )
