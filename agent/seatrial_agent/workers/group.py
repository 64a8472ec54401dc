"""A trial's ranks on this node, as one process group. This runs inside the fork server."""

import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType

from seatrial_agent.workers import phases, process
from seatrial_agent.workers.rank import RUNNING, WAITING, run_rank
from seatrial_agent.workers.stall_watch import StallLimits, StallWatch
from seatrial_catalog.protocol.hangs import StalledRank
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES
from seatrial_catalog.readers.nccl_log import NcclLogReader
from seatrial_common.model import Model

_LOG_HEAD_BYTES = 256 << 10
"""NCCL names its transport early, and an error comes last. The middle of a long log is dropped."""
_LONGEST_LINE = 4096


class RankExit(Model):
    code: int | None
    """Negative for a signal. None where the rank was still running when the group was killed."""
    result_json: str
    log: str
    stalled: StalledRank | None = None
    wrong_result_json: str = ""
    """What it noted when it found wrong data."""


@dataclass
class _Rank:
    pid: int
    log_pipe: int
    report_pipe: int
    board: phases.Board
    unfinished_line: bytes = b""
    log: bytearray = field(default_factory=bytearray)
    report: bytearray = field(default_factory=bytearray)
    code: int | None = None
    gone: bool = False


class RankGroup:
    def __init__(
        self,
        workload: ModuleType,
        jobs: Sequence[str],
        *,
        private: Iterable[int],
        keep: bool,
        limits: StallLimits | None,
    ) -> None:
        """Fork a rank for each job. `private` are the descriptors that a rank must not inherit.

        With `keep` there is one job, and its rank waits for another once it has completed.
        """
        self._ranks: list[_Rank] = []
        self.open_pipes: set[int] = set()
        self.killed = False
        self._limits = limits
        self.watch: StallWatch | None = None
        self.nccl = NcclLogReader()
        """Of the trial that is running, as far as it has been logged."""
        self._orders: int | None = None
        orders = None
        if keep:
            orders, self._orders = os.pipe()
        try:
            for job in jobs:
                self._fork(workload, job, orders, private=[*private, *self.descriptors])
        except OSError:
            self.reap()
            raise
        finally:
            if orders is not None:
                os.close(orders)
        self._begin_trial()

    @property
    def id(self) -> int:
        return self._ranks[0].pid if self._ranks else 0

    @property
    def descriptors(self) -> list[int]:
        pipes = [pipe for rank in self._ranks for pipe in (rank.log_pipe, rank.report_pipe)]
        return pipes if self._orders is None else [*pipes, self._orders]

    @property
    def is_waiting(self) -> bool:
        """Whether its rank has completed its job, and can take another."""
        return not self.killed and self._ranks[0].report.endswith(WAITING)

    @property
    def is_running(self) -> bool:
        return all(rank.report.startswith(RUNNING) for rank in self._ranks)

    @property
    def has_a_rank_exiting(self) -> bool:
        return any(not r.gone and r.report_pipe not in self.open_pipes for r in self._ranks)

    def kill(self) -> None:
        self.killed = True
        if self._ranks:
            with suppress(ProcessLookupError):
                os.killpg(self.id, signal.SIGKILL)

    def stop(self, grace: float) -> None:
        """With `grace`, SIGTERM comes first, so that a tool can stop its work outside the group."""
        give_up = time.monotonic() + grace
        if grace and not self.killed:
            self.killed = True
            os.killpg(self.id, signal.SIGTERM)
            while not self.poll() and time.monotonic() < give_up:
                time.sleep(0.01)
        self.kill()

    def read(self, pipe: int) -> None:
        data = os.read(pipe, 1 << 16)
        if not data:
            self.open_pipes.remove(pipe)
        for rank in self._ranks:
            if pipe == rank.report_pipe:
                rank.report += data
            elif pipe == rank.log_pipe:
                rank.log += data
                del rank.log[_LOG_HEAD_BYTES:-LOG_TAIL_BYTES]
                *lines, rest = (rank.unfinished_line + data).split(b"\n")
                rank.unfinished_line = rest[-_LONGEST_LINE:]
                for line in (line for line in lines if b"NCCL INFO" in line):
                    self.nccl.feed(line.decode(errors="replace").rstrip())

    def poll(self) -> bool:
        """Note who has exited, and say whether all have. One failure ends the others."""
        for rank in self._ranks:
            # Left unreaped, so that the group's id cannot pass to another process meanwhile.
            if rank.gone or not (
                status := os.waitid(os.P_PID, rank.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ):
                continue
            rank.gone = True
            if status.si_code == os.CLD_EXITED:
                rank.code = status.si_status
            elif not self.killed:
                rank.code = -status.si_status
        if any(rank.code for rank in self._ranks):
            self.kill()
        return all(rank.gone for rank in self._ranks)

    def give(self, job: str) -> None:
        """To a rank that is waiting. Raises OSError if it has died."""
        assert self._orders is not None
        self._ranks[0].board.clear()
        self._begin_trial()
        with os.fdopen(self._orders, "w", closefd=False) as pipe:
            pipe.write(f"{job}\n")

    def take_exits(self) -> list[RankExit]:
        """What each rank has reported and logged since this was last called."""
        for pipe in list(self.open_pipes):
            with suppress(BlockingIOError):
                while pipe in self.open_pipes:
                    self.read(pipe)
        exits = []
        for place, rank in enumerate(self._ranks):
            result = rank.report.removesuffix(WAITING).decode(errors="replace").strip()
            log = rank.log.decode(errors="replace")
            stalled = self.watch and self.watch.state_of(place, has_exited=rank.code is not None)
            wrong = rank.board.wrong_result.decode(errors="replace")
            exits.append(
                RankExit(
                    code=rank.code,
                    result_json=result,
                    log=log,
                    stalled=stalled,
                    wrong_result_json=wrong,
                )
            )
            rank.report, rank.log = bytearray(), bytearray()
        return exits

    def reap(self) -> list[RankExit]:
        self.kill()
        for rank in self._ranks:
            os.waitpid(rank.pid, 0)
        exits = self.take_exits()
        for descriptor in self.descriptors:
            os.close(descriptor)
        return exits

    def _begin_trial(self) -> None:
        self.nccl = NcclLogReader()
        ranks = [(rank.pid, rank.board) for rank in self._ranks]
        self.watch = StallWatch(ranks, self._limits) if self._limits else None

    def _fork(
        self, workload: ModuleType, job: str, orders: int | None, *, private: list[int]
    ) -> None:
        (log_pipe, log_end), (report_pipe, report_end) = os.pipe(), os.pipe()
        server, board = os.getpid(), phases.Board.shared()
        if (pid := os.fork()) == 0:
            try:
                os.setpgid(0, self.id)
                process.die_with(server)
                os.dup2(log_end, 1)
                os.dup2(log_end, 2)
                for descriptor in (*private, log_pipe, log_end, report_pipe):
                    os.close(descriptor)
                if self._limits:
                    phases.report_on(board)
                run_rank(workload, job, report_end, orders)
            finally:
                os._exit(1)
        # Both sides set the group, so that it exists whichever of them runs first.
        with suppress(ProcessLookupError, PermissionError):
            os.setpgid(pid, self.id or pid)
        self._ranks.append(_Rank(pid, log_pipe, report_pipe, board))
        for pipe, end in ((log_pipe, log_end), (report_pipe, report_end)):
            os.close(end)
            os.set_blocking(pipe, False)
            self.open_pipes.add(pipe)
