"""Reads paths of the host within a deadline, and judges those that do not answer."""

import asyncio
import errno
import os
import signal
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host_checks.mount_table import Mount, holding, read_mounts
from seatrial_agent.probes.host_checks.probe import SweepContext
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.host import FileSystem, SharedMount
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_common.units import format_duration

_CHILD = str(Path(__file__).with_name("statfs_child.py"))
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_DENIED = (errno.EACCES, errno.EPERM)
_SWEEPS_UNTIL_DOWN = 3
_EXIT_POLLS, _EXIT_POLL_SECONDS = 100, 0.005


@dataclass
class PathStat:
    path: str
    reached: str | None = None
    """The path with its links followed, as far as they could be."""
    mount: Mount | None = None
    sizes: tuple[int, ...] | None = None
    """Bytes in all and available to users, then inodes in all and free."""
    error: int | None = None

    @property
    def is_denied(self) -> bool:
        return self.error in _DENIED

    @property
    def is_absent(self) -> bool:
        """An automounter says the same when its server does not answer."""
        return self.error in _ABSENT and not (self.mount and self.mount.type == "autofs")

    @property
    def is_down(self) -> bool:
        is_unmounted = self.mount is not None and self.mount.type == "autofs"
        return not (self.is_denied or self.is_absent) and (self.sizes is None or is_unmounted)

    @property
    def is_shared(self) -> bool:
        return self.mount is None or self.mount.is_shared

    @property
    def source(self) -> str | None:
        """A digest, since the source itself may be long or hold a password."""
        if self.mount is None or self.mount.type == "autofs":
            return None
        return f"{zlib.crc32(os.fsencode(self.mount.source)):08x}"

    @property
    def about(self) -> PartFindings:
        return PartFindings.of("Mount", as_text(self.path))

    @property
    def facts(self) -> FileSystem | None:
        if not (mount := self.mount) or self.is_absent:
            return None
        kind = as_text(mount.type)
        sizes = self.sizes or ()
        return FileSystem(as_text(self.path), kind, mount.is_shared, mount.is_read_only, *sizes)


class FileSystems:
    def __init__(self, root: Path, settings: ProbeSettings) -> None:
        self.root, self._settings = root, settings
        self._unreaped: set[int] = set()

    async def read(self, paths: Sequence[str], context: SweepContext) -> list[PathStat]:
        self._reap()
        # Asking again would leave one more process that cannot be killed, at every sweep.
        waiting = context.memory.host.waiting
        for path in [path for path, (child, _) in waiting.items() if not _is_alive(child)]:
            del waiting[path]
        stats = [PathStat(path, waiting[path][1] if path in waiting else None) for path in paths]
        if asked := [stat for stat in stats if stat.path not in waiting]:
            survivor = await self._ask(asked)
            for stat in (one for one in asked if one.sizes is None and one.error is None):
                if stat.reached is None:
                    raise TimeoutError  # It is the child that failed, and no file system.
                if survivor:
                    waiting[stat.path] = survivor, stat.reached
        # Afterwards, since looking makes an automounter mount.
        mounts = read_mounts(self.root)
        for stat in stats:
            stat.mount = holding(stat.reached or stat.path, mounts)
            if stat.is_down:
                context.memory.host.down_since.setdefault(stat.path, context.now)
            else:
                context.memory.host.down_since.pop(stat.path, None)
        return stats

    def trouble(self, stat: PathStat, context: SweepContext) -> Finding | None:
        """Why it could not be read. None if it was read, or does not exist."""
        if stat.is_denied:
            status = Status.WARN if self._settings.in_job else Status.UNKNOWN
            return stat.about.finding(
                status, "MountNotRead", "This user has no permission to read it."
            )
        if not stat.is_down:
            return None
        is_hung = stat.error is None and stat.sizes is None
        if is_hung:
            seconds = format_duration(self._settings.mount_deadline_seconds)
            code, seen = "MountHung", f"It did not answer within {seconds}."
        else:
            why = os.strerror(stat.error) if stat.error else "its automounter did not mount it"
            code, seen = "MountBroken", f"It cannot be read: {why}."
        if stat.is_shared:
            advice = "Check its server first, then this node's network connection to it."
            return stat.about.unknown(code, f"{seen} {advice}")
        # A local disk that is busy with a checkpoint can be silent for a while.
        status = Status.UNKNOWN if is_hung and not self._has_lasted(stat, context) else Status.FAIL
        return stat.about.finding(status, code, f"{seen} Check its drive and the kernel log.")

    def shared_mounts(self, stats: Sequence[PathStat], context: SweepContext) -> list[SharedMount]:
        def state(stat: PathStat) -> Literal["up", "in-doubt", "down"]:
            if self._has_lasted(stat, context):
                return "down"
            return "up" if stat.sizes and not stat.is_down else "in-doubt"

        shared = (one for one in stats if one.is_shared)
        return [SharedMount(as_text(one.path), state(one), one.source) for one in shared]

    def _has_lasted(self, stat: PathStat, context: SweepContext) -> bool:
        since = context.memory.host.down_since.get(stat.path, context.now)
        return context.now - since >= _SWEEPS_UNTIL_DOWN * self._settings.interval_seconds

    async def _ask(self, stats: Sequence[PathStat]) -> str | None:
        """Returns the child's identity, if it could not be killed."""
        reading, writing = os.pipe()
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reading, "rb", 0)
        )
        try:
            pid = _spawn([str(self.root), *(stat.path for stat in stats)], output=writing)
        finally:
            os.close(writing)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.mount_deadline_seconds):
                    async for line in reader:
                        _note(line.decode().split(), stats)
        finally:
            transport.close()
            os.kill(pid, signal.SIGKILL)
            # Not before, or another look could reap it, and its id be another process's by now.
            self._unreaped.add(pid)
        for _ in range(_EXIT_POLLS):
            self._reap()
            if pid not in self._unreaped:
                return None
            await asyncio.sleep(_EXIT_POLL_SECONDS)
        return _identity(str(pid))

    def _reap(self) -> None:
        for pid in list(self._unreaped):
            with suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    continue
            self._unreaped.discard(pid)


def _spawn(arguments: Sequence[str], *, output: int) -> int:
    """It must hold none of the agent's own output open, or a caller would wait for it."""
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", _CHILD, *arguments],
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
    )


def _note(words: Sequence[str], stats: Sequence[PathStat]) -> None:
    number, kind, *values = words
    stat = stats[int(number)]
    if kind == "at":
        stat.reached = as_text(os.fsdecode(bytes.fromhex(values[0])))
    elif kind == "size":
        stat.sizes = tuple(map(int, values))
    else:
        stat.error = int(values[0])


def _identity(pid: str) -> str | None:
    """Its id and start time, for as long as any of its threads is left."""
    fields = sysfs.raw(Path("/proc", pid, "stat")).rpartition(b")")[2].decode().split()
    if len(fields) < 20 or (fields[0] == "Z" and fields[17] == "1"):
        return None
    return f"{pid} {fields[19]}"


def _is_alive(identity: str) -> bool:
    return _identity(identity.partition(" ")[0]) == identity


def as_text(name: str) -> str:
    """A file's name need not be UTF-8, and JSON must be."""
    return os.fsencode(name).decode(errors="replace")
