"""The agent's side of the fork server."""

import asyncio
import itertools
import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_agent.workers.group import RankExit
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.stall_watch import StallLimits
from seatrial_catalog.protocol.paths import NcclPath

_LOAD_TIMEOUT = 240
TOOL_GRACE_SECONDS = 1
_KILL_TIMEOUT = 20
"""A rank that is stuck in the driver may never die, and the agent must not wait on it for good."""

_Event = dict[str, Any]


class ServerGoneError(Exception):
    """The fork server has exited: idle, killed, or stuck and given up on."""


@dataclass(frozen=True)
class GroupExit:
    ranks: list[RankExit]
    expired: bool
    """Whether the deadline ended them."""
    hung_for: float
    """If they were ended for making no progress, the seconds that they had made none."""
    reused: bool
    """Whether it ran in a process that an earlier trial of its rail had started."""


class Listener(Protocol):
    """What a trial does while it runs."""

    def on_running(self) -> None: ...

    def on_path(self, transport: str | None, path: NcclPath) -> None: ...

    def on_stall(self, *, is_stalled: bool) -> None: ...


class _Server:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        on_kept: Callable[[frozenset[int]], None],
    ) -> None:
        self.inboxes: dict[int | None, asyncio.Queue[_Event | None]] = {None: asyncio.Queue()}
        """By trial. The answers to `load` have none."""
        self._process = process
        self._writer = writer
        self._on_kept = on_kept
        self._reading = asyncio.create_task(self._read(reader))

    def order(self, **fields: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(fields).encode() + b"\n")

    async def event(self, trial: int | None = None) -> _Event:
        inbox = self.inboxes[trial]
        if (inbox.empty() and self._reading.done()) or (event := await inbox.get()) is None:
            raise ServerGoneError
        return event

    async def close(self) -> None:
        self._writer.close()
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        await asyncio.wait([self._reading])

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    event = json.loads(await reader.readuntil())
                    if "kept" in event:
                        self._on_kept(frozenset(event["kept"]))
                    elif inbox := self.inboxes.get(event.get("trial")):
                        inbox.put_nowait(event)
        finally:
            # The kernel kills the ranks of a server that has gone.
            self._on_kept(frozenset())
            for inbox in self.inboxes.values():
                inbox.put_nowait(None)


class ForkClient:
    def __init__(self, *, idle_seconds: float) -> None:
        self.on_kept: Callable[[frozenset[int]], None] = lambda _: None
        """Told the rails that have a kept process, whenever they change."""
        self._idle_seconds = idle_seconds
        self._server: _Server | None = None
        self._loaded: set[str] = set()
        self._loading = asyncio.Lock()
        self._trials = itertools.count()
        self._keep_until = 0.0
        self._none_kept = asyncio.Event()
        self._none_kept.set()

    async def load(self, module: str, device: str) -> None:
        async with self._loading:
            # Twice, because the server that we hold may have just exited for being idle.
            for _ in range(2):
                try:
                    server = self._server or await self._start()
                except OSError as error:
                    raise SetupError(f"its agent cannot start a worker: {error}.") from None
                server.order(load=module, device=device)
                try:
                    async with asyncio.timeout(_LOAD_TIMEOUT):
                        answer = await server.event()
                except (ServerGoneError, TimeoutError):
                    await self.close()
                    continue
                if "error" in answer:
                    raise SetupError(answer["error"])
                self._loaded.add(module)
                return
            raise SetupError("the workers crashed or hung while loading. See the agent's log.")

    async def run(
        self,
        module: str,
        jobs: Sequence[RankJob],
        deadline: TrialDeadline,
        listener: Listener,
        *,
        limits: StallLimits | None = None,
        keep: bool = False,
    ) -> GroupExit:
        """With `keep`, the one job runs in its rail's process, which then waits for the next."""
        # Importing now would load the CPU while other trials are being timed.
        async with self._loading:
            if module not in self._loaded or not (server := self._server):
                raise ServerGoneError
        trial, first, group = next(self._trials), jobs[0], 0
        server.inboxes[trial] = asyncio.Queue()
        server.order(
            trial=trial,
            start=module,
            jobs=[job.model_dump_json() for job in jobs],
            until=deadline.until,
            grace=TOOL_GRACE_SECONDS if first.program else 0,
            stall=limits,
            keep=(first.assignment.rail, repr((module, sorted(first.env.items()))))
            if keep
            else None,
            keep_until=self._keep_until,
        )
        try:
            async with asyncio.timeout(None) as patience:
                relay = asyncio.create_task(_relay(trial, deadline, server, patience))
                while "exits" not in (event := await server.event(trial)):
                    group = event.get("group", group)
                    if "running" in event:
                        listener.on_running()
                    if "path" in event:
                        listener.on_path(event["transport"], NcclPath(**event["path"]))
                    if "stalled" in event:
                        listener.on_stall(is_stalled=event["stalled"])
                    if "error" in event:
                        raise SetupError(event["error"])
        except (ServerGoneError, TimeoutError) as error:
            if group:
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)
            # One rail's rank that will not die is no reason to end the trials of the others.
            is_alone = server.inboxes.keys() == {None, trial}
            if server is self._server and (is_alone or isinstance(error, ServerGoneError)):
                await self.close()
            raise ServerGoneError from None
        finally:
            relay.cancel()
            del server.inboxes[trial]
        ranks = [RankExit.model_validate(rank) for rank in event["exits"]]
        return GroupExit(
            ranks, expired=event["expired"], hung_for=event["hung_for"], reused=event["reused"]
        )

    def keep_until(self, until: float) -> None:
        self._keep_until = until
        if self._server:
            self._server.order(keep_until=until)

    async def release(self) -> None:
        self.keep_until(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(_KILL_TIMEOUT):
                await self._none_kept.wait()

    async def close(self) -> None:
        server, self._server = self._server, None
        self._loaded.clear()
        if server:
            await server.close()

    def _note_kept(self, rails: frozenset[int]) -> None:
        if rails:
            self._none_kept.clear()
        else:
            self._none_kept.set()
        self.on_kept(rails)

    async def _start(self) -> _Server:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as unless_started:
            unless_started.enter_context(ours)
            process = await asyncio.create_subprocess_exec(
                # -P keeps the working directory, which may be anyone's, off the import path.
                *(sys.executable, "-P", "-m", "seatrial_agent.workers.forkserver"),
                *(str(theirs.fileno()), str(self._idle_seconds)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Thread pools do not survive a fork, and their spinning would disturb timings.
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
            unless_started.pop_all()
        reader, writer = await asyncio.open_connection(sock=ours, limit=64 << 20)
        self._server = _Server(process, reader, writer, self._note_kept)
        return self._server


async def _relay(
    trial: int, deadline: TrialDeadline, server: _Server, patience: asyncio.Timeout
) -> None:
    while True:
        await deadline.wait()
        server.order(trial=trial, until=deadline.until)
        if deadline.has_ended:
            patience.reschedule(asyncio.get_running_loop().time() + _KILL_TIMEOUT)
            return
