"""Runs a site check's program under the supervisor."""

import asyncio
import errno
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

import psutil

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.site_checks.installed import InstalledCheck

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_INHERITED = ("PATH", "HOME", "TMPDIR", "TZ", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
"""The rest of the agent's environment may hold credentials."""
_REPORT_SECONDS = 10
"""For the supervisor to kill what is left and answer, on a loaded machine."""


class Stop(StrEnum):
    EXITED = "exited"
    TIMED_OUT = "timed-out"
    FLOODED = "flooded"
    FORKED = "forked"
    LEFT_PROCESSES = "left-processes"
    NOT_STARTED = "not-started"
    UNSUPERVISED = "unsupervised"
    """The supervisor was killed, or did not answer."""
    STUCK = "stuck"
    """It was not started, because a process of its last run cannot be killed."""


class ProgramRun(NamedTuple):
    stop: Stop
    code: int = 0
    """The exit status, minus the signal that killed it, or the errno that kept it from starting."""
    output: str = ""
    errors: str = ""
    survivors: Sequence[psutil.Process] = ()
    """Those of its processes that are still there, though they were killed."""


async def run_check(check: InstalledCheck, deadline: TrialDeadline | None = None) -> ProgramRun:
    definition = check.definition
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # The locale could put a comma in a number.
    own = {"LC_ALL": "C.UTF-8", "SEATRIAL_HOST_ROOT": str(check.host_root)}
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _SUPERVISOR),
            *(str(check.folder), str(check.program), *definition.command[1:]),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=inherited | own | definition.env,
            start_new_session=True,
        )
    except OSError as error:
        return ProgramRun(Stop.NOT_STARTED, error.errno or 0)
    except ValueError:  # An argument that the agent's locale cannot write.
        return ProgramRun(Stop.NOT_STARTED, errno.EILSEQ)
    assert process.stdin is not None
    assert process.stdout is not None
    latest = time.monotonic() + definition.seconds
    deadline = deadline or TrialDeadline(timeout=definition.seconds, lease_until=latest)
    answer = asyncio.create_task(process.stdout.read())
    orders = asyncio.create_task(_pass_on(deadline, latest, process.stdin))
    try:
        await asyncio.wait([answer, orders], return_when=asyncio.FIRST_COMPLETED)
    finally:
        orders.cancel()
        process.stdin.close()
        await asyncio.wait([answer], timeout=_REPORT_SECONDS)
        if not answer.done():
            answer.cancel()
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.wait([asyncio.create_task(process.wait())], timeout=_REPORT_SECONDS)
        ran = _read(answer.result() if answer.done() and not answer.cancelled() else b"")
        if ran.stop not in (Stop.EXITED, Stop.NOT_STARTED):
            ran = ran._replace(survivors=_kill_session(process.pid))
    return ran


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not has_ended
    return False


def _kill_session(leader: int) -> list[psutil.Process]:
    """What the supervisor could not kill, or left because it was killed itself."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                found.append(psutil.Process(pid))
                os.killpg(os.getpgid(pid), signal.SIGKILL)
    return found


async def _pass_on(deadline: TrialDeadline, latest: float, pipe: asyncio.StreamWriter) -> None:
    """A trial's lease moves, and it may be cancelled."""
    while not pipe.is_closing():
        until = min(deadline.until, latest)
        pipe.write(f"{until}\n".encode())
        if time.monotonic() >= until:
            return
        await deadline.wait()


def _read(answer: bytes) -> ProgramRun:
    head, _, rest = answer.partition(b"\n")
    try:
        stop, code, length = head.decode().split()
        texts = (rest[: int(length)], rest[int(length) :])
        output, errors = (one.decode(errors="replace") for one in texts)
        return ProgramRun(Stop(stop), int(code), output, errors)
    except ValueError:
        return ProgramRun(Stop.UNSUPERVISED)
