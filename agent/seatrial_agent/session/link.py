"""The agent's one stream to the aggregator, which it redials for as long as it lives."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

import grpc

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_catalog.protocol.wire import ProtocolError, check_protocol
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_common.errors import InputError
from seatrial_common.retrying import BackOff, LastProblem
from seatrial_common.text import printable
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_proto.v1.agent_pb2_grpc import AgentServiceStub

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 15.0
_WELCOME_TIMEOUT = 90
_HANG_UP_TIMEOUT = 2

Call = grpc.aio.StreamStreamCall[pb.ConnectRequest, pb.ConnectResponse]


class Link:
    def __init__(
        self,
        connection: ConnectionConfig,
        *,
        hello: Callable[[], Awaitable[pb.Hello]],
        heartbeat: Callable[[], pb.Heartbeat],
        receive: Callable[[pb.ConnectResponse], None],
        on_lost: Callable[[], None] = lambda: None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._connection = connection
        self._hello = hello
        self._heartbeat = heartbeat
        self._receive = receive
        self._on_lost = on_lost
        self._clock = clock
        self._outbox: asyncio.Queue[pb.ConnectRequest | None] | None = None
        self._problem = LastProblem()
        self._back_off = BackOff(first=1, longest=_LONGEST_PAUSE)
        self._leaving = False
        self.is_connected = False

    def send(self, message: pb.ConnectRequest) -> None:
        """Dropped while there is no stream: each new stream starts by restating what matters."""
        if self._outbox:
            self._outbox.put_nowait(message)

    async def maintain(self) -> None:
        while not self._leaving:
            try:
                await self._run_stream()
                self._log_problem("the aggregator closed the stream.")
            except* grpc.aio.AioRpcError as errors:
                self._log_problem(
                    self._connection.explain(cast(grpc.aio.AioRpcError, errors.exceptions[0]))
                )
            except* ProtocolError as errors:
                self._log_problem(str(errors.exceptions[0]))
            except* (InputError, OSError) as errors:
                self._log_problem(f"cannot reach the aggregator: {errors.exceptions[0]!r}.")
            if not self._leaving:
                self._on_lost()
            await self._clock.sleep(self._back_off.failed())

    def stop_redialling(self) -> None:
        """A cancellation alone can be lost, if the stream breaks at that moment."""
        self._leaving = True

    async def hang_up(self) -> None:
        """Deliver what is queued, so that the aggregator need not wait out a lease."""
        self.stop_redialling()
        if outbox := self._outbox:
            outbox.put_nowait(None)
            with suppress(TimeoutError):
                async with asyncio.timeout(_HANG_UP_TIMEOUT):
                    await outbox.join()

    async def _run_stream(self) -> None:
        hello = await self._hello()
        # No await between the hello and the outbox, or a result could miss both.
        outbox: asyncio.Queue[pb.ConnectRequest | None] = asyncio.Queue()
        self._outbox = outbox
        self.send(pb.ConnectRequest(hello=hello))
        try:
            async with (
                self._connection.open_channel(bulk=False) as channel,
                asyncio.TaskGroup() as tasks,
            ):
                call = AgentServiceStub(channel).Connect(metadata=self._connection.metadata())
                helpers = [tasks.create_task(_write(call, outbox))]
                async with asyncio.timeout(_WELCOME_TIMEOUT) as welcome_timeout:
                    async for message in call:
                        if message.HasField("welcome"):
                            check_protocol(aggregator=message.welcome.protocol)
                            welcome_timeout.reschedule(None)
                            self.is_connected = True
                            helpers.append(tasks.create_task(self._beat(message.welcome)))
                        self._receive(message)
                for helper in helpers:
                    helper.cancel()
        finally:
            self._outbox, self.is_connected = None, False
            # Releases hang_up, which waits until the aggregator has ended the stream.
            with suppress(ValueError):
                while True:
                    outbox.task_done()

    async def _beat(self, welcome: pb.Welcome) -> None:
        log.info("connected to %s", self._connection.endpoint, extra={"event": "connected"})
        self._problem.clear()
        self._back_off.reset()
        while True:
            await asyncio.sleep(max(welcome.heartbeat_seconds, 0.05))
            self.send(pb.ConnectRequest(heartbeat=self._heartbeat()))

    def _log_problem(self, problem: str) -> None:
        if self._problem.is_new(problem) and not self._leaving:
            sentence = printable(problem[0].upper() + problem[1:])
            log.warning("%s Retrying.", sentence, extra={"event": "not_connected"})


async def _write(call: Call, outbox: asyncio.Queue[pb.ConnectRequest | None]) -> None:
    # When the stream breaks, the reading side raises the error that says why.
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        while (message := await outbox.get()) is not None:
            await call.write(message)
            outbox.task_done()
        await call.done_writing()
