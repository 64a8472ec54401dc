"""Runs another program as a child of a rank, bounded in time and in output."""

import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import phases, process
from seatrial_agent.workers.job import RankJob
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES
from seatrial_catalog.readers.lines import excerpt
from seatrial_common.units import format_duration, format_size

_MOST_OUTPUT_BYTES = 4 << 20
_MOST_RESERVE_SECONDS = 30
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str
    """Only its end. All of it goes to the rank's log."""
    status: int | None
    """Negative for a signal. None where the tool had to be stopped."""
    timed_out: bool
    was_dismissed: bool
    """It was stopped because it was no longer wanted."""
    how_it_ended: str
    """Words to follow its name in a message."""

    @property
    def last_line(self) -> str:
        return excerpt((self.stderr.strip() or self.stdout.strip()).rpartition("\n")[2])


class Tool:
    """The job's program. Its runs end early enough for the rank to report within the trial."""

    def __init__(self, job: RankJob, *, without: str) -> None:
        """It gets the rank's environment, less the names that start with `without`."""
        assert job.program is not None
        self._program = job.program
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(without)}
        self.name = Path(job.program).name
        self.reserve = min(job.assignment.timeout / 5, _MOST_RESERVE_SECONDS)
        self._deadline = time.monotonic() + job.assignment.timeout - self.reserve

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(
        self,
        *arguments: str,
        within: float = math.inf,
        env: Mapping[str, str] | None = None,
        is_wanted: Callable[[], bool] = lambda: True,
        logged: bool = True,
    ) -> Output:
        """`is_wanted` is asked several times a second, and the tool is stopped once it is not."""
        allowed = max(min(within, self.seconds_left), 0)
        deadline = time.monotonic() + allowed
        child = self._start(arguments, env or {})
        stdout, stderr = self._read(child, lambda: is_wanted() and time.monotonic() < deadline)
        flooded = len(stdout) > _MOST_OUTPUT_BYTES
        # If it failed just then, the words that say why may not have been read.
        dismissed = child.poll() != 0 and not is_wanted()
        if not flooded and not dismissed:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(deadline - time.monotonic(), 0))
        status = None if flooded else child.returncode
        self._stop(child)
        if logged:
            # Last, so that it is in the tail that a failure's log keeps.
            sys.stderr.buffer.write(stdout[-LOG_TAIL_BYTES:])
            sys.stderr.buffer.flush()
        if flooded:
            how_it_ended = f"printed more than {format_size(_MOST_OUTPUT_BYTES)}"
        elif dismissed:
            how_it_ended = "was stopped"
        elif status is None:
            how_it_ended = f"gave no result within {format_duration(allowed)}"
        else:
            how_it_ended = (
                f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
            )
        return Output(
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            status=status,
            timed_out=status is None and not flooded and not dismissed,
            was_dismissed=dismissed,
            how_it_ended=how_it_ended,
        )

    def _start(self, arguments: tuple[str, ...], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**self._env, **env},
                preexec_fn=partial(process.die_with, os.getpid()),
            )
        except OSError as error:
            raise SetupError(f"{self._program} cannot be started: {error.strerror}.") from error

    def _read(
        self, child: subprocess.Popen[bytes], go_on: Callable[[], bool]
    ) -> tuple[bytearray, bytearray]:
        assert child.stdout
        assert child.stderr
        stdout, stderr = bytearray(), bytearray()
        pipes = {child.stdout.fileno(): stdout, child.stderr.fileno(): stderr}
        while pipes and go_on() and len(stdout) <= _MOST_OUTPUT_BYTES:
            # A daemon that the tool started can hold the pipes open after the tool has gone.
            exited = child.poll() is not None
            ready = select.select(list(pipes), [], [], 0 if exited else _POLL_SECONDS)[0]
            if exited and not ready:
                break
            for pipe in ready:
                data = os.read(pipe, 1 << 16)
                pipes[pipe] += data
                if pipes[pipe] is stderr:
                    sys.stderr.buffer.write(data)
                    sys.stderr.buffer.flush()
                    del stderr[:-LOG_TAIL_BYTES]
                elif data:
                    phases.step()
                if not data:
                    del pipes[pipe]
        return stdout, stderr

    def _stop(self, child: subprocess.Popen[bytes]) -> None:
        """SIGTERM comes first, since dcgmi then also stops the diagnostic in its engine."""
        for end in (child.terminate, child.kill):
            end()
            # One that is stuck in the driver may never die.
            with suppress(subprocess.TimeoutExpired):
                child.wait(self.reserve / 4)
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()
