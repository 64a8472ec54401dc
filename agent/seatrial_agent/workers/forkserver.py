"""The fork server: imports a workload once, then forks its ranks in milliseconds.

It has one thread and never touches CUDA, since neither survives a fork. It also holds each trial
to its time, so that the workers die on time even if the agent is frozen, and at once if the agent
is gone. It exits when idle, which gives torch's memory back to the node.

Trials run side by side, each in a process group of its own. A trial with `keep` leaves its one rank
waiting if it completes, and the next with the same rail and settings runs in that rank.

It speaks JSON lines with the agent:

    {"load": MODULE, "device": ...}     ->  {"loaded": true} or {"error": WHY}
    {"trial": N, "start": MODULE, "jobs": [...], "until": T, "grace": SECONDS,
     "stall": null or [START, STEP],
     "keep": null or [RAIL, SETTINGS]}  ->  {"trial": N, ...} with "group": PGID, then "running",
                                            then "exits": [...], or else with "error": WHY. In
                                            between come "path" and "stalled", whenever they change
    {"trial": N, "until": T}            moves the time at which the trial is killed
    {"keep_until": T}                   moves the time at which the waiting ranks are killed
                                            {"kept": [RAIL, ...]} whenever those change
"""

import gc
import importlib
import json
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import Any

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.group import RankGroup
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.phases import QUESTION
from seatrial_agent.workers.stall_watch import POLL_SECONDS, StallLimits
from seatrial_catalog.protocol.paths import NcclPath, path_in
from seatrial_catalog.protocol.trials import NodeResult

_EXIT_POLL_SECONDS = 0.002
_DYING_POLL_SECONDS = 1.0
"""For a killed rank whose pipes are still open, as when it is stuck in the driver."""


@dataclass
class _Trial:
    number: int
    until: float
    grace: float
    announced: bool = False
    expired: bool = False
    is_stalled: bool = False
    hung_for: float = 0
    path: tuple[str | None, NcclPath | None] = None, None


@dataclass(eq=False)
class _Workers:
    group: RankGroup
    trial: _Trial | None
    """None between two trials of a rail."""
    rail: int | None = None
    settings: str = ""
    was_kept: bool = False


class ForkServer:
    def __init__(self, agent: socket.socket, *, idle_seconds: float) -> None:
        self._agent = agent
        self._idle_seconds = idle_seconds
        self._unread = b""
        self._workloads: dict[str, ModuleType] = {}
        self._workers: list[_Workers] = []
        self._keep_until = 0.0
        self._kept: set[int | None] = set()

    def serve(self) -> None:
        try:
            with suppress(ConnectionError):
                while self._wait():
                    for workers in list(self._workers):
                        self._supervise(workers)
        finally:
            for workers in self._workers:
                group, trial = workers.group, workers.trial
                group.stop(trial.grace if trial and not group.poll() else 0)

    def _wait(self) -> bool:
        """Take in what the agent and the ranks have written. Say whether to go on."""
        pipes = {pipe: one.group for one in self._workers for pipe in one.group.open_pipes}
        pause = min(map(self._pause, self._workers), default=self._idle_seconds)
        agent = self._agent.fileno()
        ready = select.select([agent, *pipes], [], [], max(pause, _EXIT_POLL_SECONDS))[0]
        for pipe in pipes.keys() & ready:
            pipes[pipe].read(pipe)
        if agent in ready:
            self._obey()
        return bool(ready or self._workers)

    def _pause(self, workers: _Workers) -> float:
        if workers.group.has_a_rank_exiting:
            return 0
        if workers.group.killed:
            return _DYING_POLL_SECONDS
        is_watched = workers.trial and workers.group.watch
        return min(self._time_left(workers), POLL_SECONDS if is_watched else self._idle_seconds)

    def _time_left(self, workers: _Workers) -> float:
        # The grace comes out of the trial's own time, so that a lease is never overstayed.
        until = trial.until - trial.grace if (trial := workers.trial) else self._keep_until
        return until - time.monotonic()

    def _obey(self) -> None:
        if not (data := self._agent.recv(1 << 16)):
            raise ConnectionError
        self._unread += data
        while b"\n" in self._unread:
            line, _, self._unread = self._unread.partition(b"\n")
            order = json.loads(line)
            self._keep_until = order.get("keep_until", self._keep_until)
            if "load" in order:
                self._load(order["load"], order["device"])
            elif "start" in order:
                self._start(order)
            elif "until" in order:
                for workers in self._workers:
                    if workers.trial and workers.trial.number == order["trial"]:
                        workers.trial.until = order["until"]

    def _load(self, name: str, device: str) -> None:
        try:
            workload = importlib.import_module(name)
            workload.check(device)
        except ModuleNotFoundError as error:
            self._tell(error=f"{error.name} is not installed. Install seatrial[torch] there.")
        except (ImportError, OSError, SetupError) as error:
            self._tell(error=str(error))
        else:
            self._workloads[name] = workload
            # What each rank would otherwise build, or copy by collecting, for itself.
            RankJob.model_rebuild()
            NodeResult.model_rebuild()
            gc.freeze()
            self._tell(loaded=True)

    def _start(self, order: dict[str, Any]) -> None:
        trial = _Trial(order["trial"], order["until"], order["grace"])
        rail, settings = order["keep"] or (None, "")
        if workers := self._resume(rail, settings, order["jobs"][0]):
            workers.trial = trial
        else:
            others = (pipe for one in self._workers for pipe in one.group.descriptors)
            try:
                group = RankGroup(
                    self._workloads[order["start"]],
                    order["jobs"],
                    private=[self._agent.fileno(), *others],
                    keep=rail is not None,
                    limits=order["stall"] and StallLimits(*order["stall"]),
                )
            except OSError as error:
                self._tell(trial=trial.number, error=f"it could not start a worker: {error}")
                return
            self._workers.append(workers := _Workers(group, trial, rail, settings))
        self._tell(trial=trial.number, group=workers.group.id)

    def _resume(self, rail: int | None, settings: str, job: str) -> _Workers | None:
        """Give the job to the rank that waits on the rail, if there is one that can take it."""
        for workers in self._workers:
            if workers.trial or workers.rail != rail or workers.group.killed:
                continue
            # NCCL reads its settings and lists its devices once in a process.
            if workers.settings == settings and not workers.group.poll():
                with suppress(OSError):
                    workers.group.give(job)
                    return workers
            workers.group.kill()
        return None

    def _supervise(self, workers: _Workers) -> None:
        group, trial = workers.group, workers.trial
        gone = group.poll()
        if trial and not trial.announced and group.is_running:
            trial.announced = True
            self._tell(trial=trial.number, running=True)
        if not gone and trial and group.is_waiting and time.monotonic() >= self._keep_until:
            group.kill()
        if not gone and not (trial and group.is_waiting):
            if trial and not group.killed:
                self._follow(trial, group)
            if self._time_left(workers) <= 0 and not group.killed:
                if trial:
                    trial.expired = True
                group.stop(trial.grace if trial else 0)
            return
        exits, reused = group.reap() if gone else group.take_exits(), workers.was_kept
        workers.trial, workers.was_kept = None, True
        if gone:
            self._workers.remove(workers)
        if (kept := {one.rail for one in self._workers if one.was_kept}) != self._kept:
            self._kept = kept
            self._tell(kept=list(kept))
        if trial:
            ranks = [rank.model_dump() for rank in exits]
            ending = {"expired": trial.expired, "hung_for": trial.hung_for}
            self._tell(trial=trial.number, exits=ranks, reused=reused, **ending)

    def _follow(self, trial: _Trial, group: RankGroup) -> None:
        if watch := group.watch:
            watch.look()
            if watch.has_asked != trial.is_stalled:
                trial.is_stalled = watch.has_asked
                self._tell(trial=trial.number, stalled=trial.is_stalled)
            if watch.is_hung:
                trial.hung_for = watch.quiet
                group.stop(trial.grace)
        log = group.nccl.result()
        # NCCL connects its channels one by one, in the first collective.
        path = path_in(log)
        path = (
            replace(path, gpu_direct=None) if path and not (watch and watch.has_started) else path
        )
        if (log.transport, path) != trial.path:
            trial.path = log.transport, path
            self._tell(trial=trial.number, transport=log.transport, path=asdict(path or NcclPath()))

    def _tell(self, **event: Any) -> None:
        self._agent.sendall(json.dumps(event).encode() + b"\n")


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [QUESTION])
    ForkServer(socket.socket(fileno=int(sys.argv[1])), idle_seconds=float(sys.argv[2])).serve()
