"""Disk space that is set aside, so that work can still store how it ended on a full disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

_RESERVE_BYTES, _RESERVE_SHARE = 64 << 20, 1 / 16
"""The smaller is reserved: this many bytes, or this share of the disk."""


class DiskReserve:
    """It is held by a file with no name, which no backup copies and no crash leaves behind."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None

    def take(self) -> bool:
        """Whether the disk has room for it, or it is held already."""
        if self._file:
            return True
        with suppress(OSError):
            disk = shutil.disk_usage(self._folder)
            size = min(_RESERVE_BYTES, int(disk.total * _RESERVE_SHARE))
            if disk.free < size:
                return False
            self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115
            os.posix_fallocate(self._file.fileno(), 0, size)
        # A file system that cannot reserve space must not keep runs from starting.
        return True

    def release(self) -> bool:
        """Whether it was held."""
        file, self._file = self._file, None
        if file:
            file.close()
        return file is not None
