"""Finds the files under paths and inside archives. Nothing is ever unpacked to disk."""

import bz2
import gzip
import io
import lzma
import stat
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from seatrial_common.errors import InputError

MAX_FILES = 50_000
MAX_LAYERS = 6
"""A compression is a layer and so is an archive: this is three .tar.gz, one inside the next."""
EXPANSION_BYTES = 1 << 30
EXPANSION_RATIO = 100
"""A file may expand to EXPANSION_BYTES plus this many times its size."""
_MAX_HEADER_BYTES = 1 << 20
_MAX_NAME = 1024
_BLOCK = 1 << 18

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
}
_UNSUPPORTED = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError)


class UnreadableError(Exception):
    """Why a file cannot be read, or read further, as a sentence."""


class _LimitError(UnreadableError):
    """Ends the whole archive, and not only the member that met it."""


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    """`ARCHIVE:MEMBER` for a file in an archive."""
    content: IO[bytes] | UnreadableError
    """A stream is good until the next source is asked for. Reading raises UnreadableError."""


def sources(paths: Iterable[Path]) -> Iterator[Source]:
    """Each file once, in order of name within a folder. The path `-` is standard input."""
    paths = list(paths)
    for path in paths:
        _require_readable(path)
    walk = _Walk()
    for path in paths:
        try:
            yield from walk.path(path)
        except _LimitError as error:
            yield Source(str(path), error)
            return


def _require_readable(path: Path) -> None:
    if str(path) == "-":
        return
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISFIFO(mode)):
        raise InputError(f"{path}: not a file, folder or pipe. Save its output to a file first.")


class _Walk:
    def __init__(self) -> None:
        self._seen: set[tuple[int, int]] = set()
        self._entries = 0
        self._allowance = 0

    def path(self, top: Path) -> Iterator[Source]:
        if str(top) == "-":
            yield from self._file("-", sys.stdin.buffer, 0)
            return
        pending = [top]
        while pending:
            path = pending.pop()
            self._count()
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) in self._seen:
                    continue
                self._seen.add((status.st_dev, status.st_ino))
                if stat.S_ISDIR(status.st_mode):
                    inside = sorted(each for each in path.iterdir() if _is_content(each.name))
                    pending += reversed(inside)
                    if not inside and path is top:
                        yield Source(str(path), UnreadableError("The folder is empty."))
                elif stat.S_ISREG(status.st_mode) or path is top:
                    with path.open("rb") as file:
                        yield from self._file(str(path), file, status.st_size)
                else:
                    yield Source(str(path), UnreadableError("It is not a regular file."))
            except OSError as error:
                yield Source(str(path), UnreadableError(f"Cannot read it: {error.strerror}."))

    def _file(self, name: str, file: IO[bytes], size: int) -> Iterator[Source]:
        self._allowance = EXPANSION_BYTES + EXPANSION_RATIO * size
        try:
            yield from self._unwrap(name, _Stream(file), 0)
        except _LimitError as error:
            if self._entries > MAX_FILES:
                raise
            yield Source(name, error)

    def _unwrap(self, name: str, stream: "_Stream", layers: int) -> Iterator[Source]:
        try:
            head = stream.peek(tarfile.BLOCKSIZE)
            opener = next(
                (use for mark, use in _DECOMPRESSORS.items() if head.startswith(mark)), None
            )
            is_tar = head[257:262] == b"ustar" and b"\0" in head
            if (opener or is_tar) and layers >= MAX_LAYERS:
                raise UnreadableError("Archives are nested more than three deep. Unpack it first.")
            if opener:
                with opener(stream) as expanded:
                    yield from self._unwrap(name, _Stream(expanded, self._spend), layers + 1)
            elif is_tar:
                yield from self._members(name, stream, layers + 1)
            elif what := next((w for mark, w in _UNSUPPORTED.items() if head.startswith(mark)), ""):
                raise UnreadableError(f"It is {what}. Unpack it, or use tar with gzip.")
            else:
                yield Source(name, io.BufferedReader(stream))
        except _LimitError:
            raise
        except UnreadableError as error:
            yield Source(name, error)

    def _members(self, name: str, stream: "_Stream", layers: int) -> Iterator[Source]:
        found = False
        for member, content in _tar_entries(stream):
            self._count()
            path = f"{name}:{member.name[:_MAX_NAME]}"
            # A hard link repeats a file that came before it.
            if member.isdir() or member.islnk() or not _is_content(member.name.rpartition("/")[2]):
                continue
            found = True
            if content is None:
                yield Source(path, UnreadableError("It is a link or a device, so it was not read."))
                continue
            if member.size > self._allowance:
                raise _too_large()
            if member.issparse():
                self._spend(member.size)
            yield from self._unwrap(path, _Stream(content), layers)
        if not found:
            raise UnreadableError("The archive holds no files.")

    def _count(self) -> None:
        self._entries += 1
        if self._entries > MAX_FILES:
            raise _LimitError(f"Stopped at the limit of {MAX_FILES:,} files. Give fewer at once.")

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise _too_large()


class _Stream(io.RawIOBase):
    """A forward-only stream that can be peeked at and metered, and has one kind of error."""

    def __init__(self, inner: IO[bytes], meter: Callable[[int], None] | None = None) -> None:
        self._inner = inner
        self._meter = meter
        self._ahead = b""
        self.position = 0
        self.stop_at: int | None = None

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        self._ahead = self._take(size)
        return self._ahead

    def readinto(self, buffer: Any) -> int:
        size = len(buffer)
        data = self._ahead[:size] or self._take(size)
        self._ahead = self._ahead[size:]
        buffer[: len(data)] = data
        self.position += len(data)
        if self.stop_at is not None and self.position > self.stop_at:
            raise UnreadableError("The archive has a header of over 1 MiB.")
        return len(data)

    def _take(self, size: int) -> bytes:
        try:
            data = self._inner.read(size)
        except _DAMAGE as error:
            raise _damaged(error) from None
        if self._meter:
            self._meter(len(data))
        return data


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise _damaged(error) from None


def _tar_entries(stream: _Stream) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    # tarfile holds a whole extended header in memory, so the bytes between members are bounded.
    stream.stop_at = _MAX_HEADER_BYTES
    try:
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                stream.stop_at = archive.offset + _MAX_HEADER_BYTES
                yield member, archive.extractfile(member) if member.isfile() else None
    except (*_DAMAGE, ValueError, RecursionError) as error:
        raise _damaged(error) from None
    # A compressed stream's checksum is at its end.
    stream.stop_at = None
    while stream.read(_BLOCK):
        pass


def _is_content(name: str) -> bool:
    """False for what macOS leaves beside the files that it copies."""
    return name != ".DS_Store" and not name.startswith("._")


def _damaged(error: Exception) -> UnreadableError:
    return UnreadableError(f"It is cut off or damaged ({str(error)[:100]}).")


def _too_large() -> _LimitError:
    limit = f"{EXPANSION_BYTES >> 30} GiB plus {EXPANSION_RATIO} times its size"
    return _LimitError(f"It expands past the limit of {limit}. Unpack it first.")
