"""Reads /dev/kmsg, or a file or FIFO in its format, a bounded piece at a time."""

import asyncio
import os
import re
import weakref
from dataclasses import dataclass
from pathlib import Path

from seatrial_catalog.readers.kmsg import marked_lines
from seatrial_common.text import log_decoder

_HEADER = re.compile(r"\d{1,4},(\d{1,20}),(\d{0,20})", re.ASCII)
_DEVICE = Path("/dev/kmsg")
_MOST_LINES = 2000
_LONGEST_RECORD = 8192
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class KernelRecord:
    sequence: int | None
    text: str
    """With its header, whose priority tells the driver's lines from those of user space."""
    seconds: float = 0
    """Since the boot."""


@dataclass(frozen=True, kw_only=True)
class KernelBatch:
    records: tuple[KernelRecord, ...] = ()
    more: bool = False
    lost: bool = False
    """Whether the kernel overwrote records before they were read."""
    error: str | None = None
    is_refused: bool = False
    """Whether the error is that the log is kept from this process."""


class Kmsg:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._decoder = log_decoder()
        self._partial = ""
        self._can_wait = False

    def read(self) -> KernelBatch:
        records: list[KernelRecord] = []
        lines, lost, error, refused = 0, False, None, False
        self._can_wait = False
        while lines < _MOST_LINES:
            try:
                data = os.read(self._open(), _LONGEST_RECORD)
            except BlockingIOError:
                self._can_wait = True
                break
            except BrokenPipeError:
                lines, lost = lines + 1, True
                continue
            except OSError as failure:
                error = f"{self._path}: {failure.strerror}"
                # A user's container has no such device at all.
                is_withheld = isinstance(failure, FileNotFoundError) and self._path == _DEVICE
                refused = is_withheld or isinstance(failure, PermissionError)
                break
            if not data and not self._partial:
                break
            # A saved log may lack its last newline.
            text = self._decoder.decode(data) if data else "\n"
            *whole, partial = (self._partial + text).split("\n")
            self._partial = partial[:_LONGEST_RECORD]
            lines += len(whole) or 1
            records += map(_record, marked_lines("\n".join(whole)))
        return KernelBatch(
            records=tuple(records),
            more=lines >= _MOST_LINES,
            lost=lost,
            error=error,
            is_refused=refused,
        )

    async def wait(self) -> None:
        # A file, and a FIFO with no writer, always look readable.
        if not self._can_wait or self._descriptor is None:
            await asyncio.sleep(_POLL_SECONDS)
            return
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._descriptor)

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor


def _record(line: str) -> KernelRecord:
    header = _HEADER.match(line)
    if not header:
        return KernelRecord(None, line)
    return KernelRecord(int(header[1]), line, int(header[2] or 0) / 1e6)
