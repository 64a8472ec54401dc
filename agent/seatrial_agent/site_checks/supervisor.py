"""Runs one program within its bounds, and leaves none of its processes behind.

It is a process of its own, so the bounds hold even if the agent is frozen or killed. It adopts
whatever the program abandons, so a daemon that leaves the process group is found too.

Its arguments are a folder, the program and its arguments. Each line of its input is the time, on
the monotonic clock, until which the program may run, and the end of its input stops the program.
It prints a line with the ending, a number and the length of the program's output, and then that
output and the errors.

It runs without `site`, and imports little, to start quickly.
"""

import ctypes
import os
import select
import signal
import sys
import time

MOST_OUTPUT_BYTES = 64 << 10
MOST_PROCESSES = 64
_PR_SET_CHILD_SUBREAPER = 36
_COUNT_SECONDS = 0.25
_LINGER_SECONDS = 1.0
"""The far end of a shell's pipe may outlive the shell for a moment."""
_KILL_SECONDS = 2.0
"""A process that waits on a hung device cannot be killed until it answers."""


class _Run:
    def __init__(self, command: list[str], until: float) -> None:
        self._until, self._orders = until, b""
        (out, to_out), (errors, to_errors) = os.pipe(), os.pipe()
        self.printed = {out: b"", errors: b""}
        self._open = [0, out, errors]
        self.code: int | None = None
        self._pid = os.posix_spawn(
            command[0],
            command,
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, to_out, 1),
                (os.POSIX_SPAWN_DUP2, to_errors, 2),
            ],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        os.close(to_out)
        os.close(to_errors)

    def watch(self) -> str:
        counted_at, leave_by = time.monotonic(), float("inf")
        while True:
            has_children, now = self._reap(), time.monotonic()
            if self.code is not None:
                leave_by = min(leave_by, now + _LINGER_SECONDS)
            if sum(map(len, self.printed.values())) > MOST_OUTPUT_BYTES:
                return "flooded"
            if not has_children and self._open == [0]:
                return "exited"
            if now > leave_by:
                return "left-processes"
            if now >= self._until:
                return "timed-out"
            if now - counted_at > _COUNT_SECONDS:
                if len(_descendants()) > MOST_PROCESSES:
                    return "forked"
                counted_at = time.monotonic()
            pause = 0.005 if self._open == [0] else 0.1
            for ready in select.select(self._open, [], [], min(pause, self._until - now))[0]:
                self._read(ready)

    def end(self) -> None:
        give_up = time.monotonic() + _KILL_SECONDS
        while self._reap() and time.monotonic() < give_up:
            found = _descendants()
            # By group first, which no fork can outrun.
            for group in set(found.values()) - {os.getpgrp()}:
                _kill(-group)
            for pid in found:
                _kill(pid)
            time.sleep(0.005)

    def _read(self, descriptor: int) -> None:
        data = os.read(descriptor, MOST_OUTPUT_BYTES)
        if descriptor == 0:
            *lines, self._orders = (self._orders + data).split(b"\n")
            self._until = float(lines[-1]) if lines else self._until if data else 0
        elif data:
            self.printed[descriptor] += data
        else:
            self._open.remove(descriptor)

    def _reap(self) -> bool:
        """Returns whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _descendants() -> dict[int, int]:
    """Each one's process group, by its id."""
    children: dict[int, dict[int, int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:  # noqa: PTH123
                _, parent, group = file.read(512).rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), {})[int(name)] = int(group)
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        own = children.pop(parents.pop(), {})
        found |= own
        parents += own
    return found


def _kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except OSError:
        pass


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Slurm and systemd signal every process. The program must not outlive this one.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    first = b""
    while (byte := os.read(0, 1)) not in (b"\n", b""):
        first += byte
    try:
        # Not by the agent as it starts this process, since the folder's mount may hang.
        os.chdir(sys.argv[1])
        run = _Run(sys.argv[2:], float(first))
    except OSError as error:
        os.write(1, b"not-started %d 0\n" % (error.errno or 0))
        return
    try:
        ending = run.watch()
    finally:
        run.end()
    out, errors = (text[:MOST_OUTPUT_BYTES] for text in run.printed.values())
    sys.stdout.buffer.write(f"{ending} {run.code or 0} {len(out)}\n".encode() + out + errors)


if __name__ == "__main__":
    main()
