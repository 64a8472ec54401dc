"""The service that agents dial."""

import asyncio
import logging
from collections.abc import AsyncIterator

import grpc
from pydantic import ValidationError

from seatrial_aggregator.events.desk import EventDesk
from seatrial_aggregator.fleet.agent import Introduction, Stream
from seatrial_aggregator.fleet.allowance import TooMuchError
from seatrial_aggregator.fleet.registry import NameInUseError, Registry
from seatrial_aggregator.rpc.access import Access, Context
from seatrial_catalog.wire import OLDEST_PROTOCOL, PROTOCOL, common_protocol, from_message
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_proto.v1.agent_pb2_grpc import AgentServiceServicer

log = logging.getLogger(__name__)

_HELLO_TIMEOUT = 60


class AgentService(AgentServiceServicer):
    def __init__(self, registry: Registry, desk: EventDesk, access: Access) -> None:
        self._registry = registry
        self._desk = desk
        self._access = access

    async def Connect(
        self, request_iterator: AsyncIterator[pb.ConnectRequest], context: Context
    ) -> AsyncIterator[pb.ConnectResponse]:
        speaks_for = await self._access.require_agent(context)
        requests = aiter(request_iterator)
        hello, introduction = await _read_hello(requests, context)
        if speaks_for not in (None, hello.node):
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"this token is for {speaks_for}, and cannot speak for {hello.node}.",
            )
        if common_protocol(hello) < max(hello.oldest_protocol, OLDEST_PROTOCOL):
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"this agent speaks protocols {hello.oldest_protocol} to {hello.protocol}, and the "
                f"aggregator {OLDEST_PROTOCOL} to {PROTOCOL}. Upgrade the older of the two.",
            )
        try:
            stream = self._registry.admit(introduction, hello)
        except NameInUseError as error:
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, str(error))
        reader = asyncio.create_task(_read(requests, stream, hello.node, self._desk))
        try:
            while (message := await stream.outbox.get()) is not None:
                yield message
        finally:
            reader.cancel()
            stream.close()
        if reader.done() and not reader.cancelled() and (refusal := reader.result()):
            log.warning("%s: %s", hello.node, refusal)
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, refusal)


async def _read_hello(
    requests: AsyncIterator[pb.ConnectRequest], context: Context
) -> tuple[pb.Hello, Introduction]:
    try:
        async with asyncio.timeout(_HELLO_TIMEOUT):
            hello = (await anext(requests)).hello
        introduction = from_message(hello, Introduction)
    except (StopAsyncIteration, TimeoutError):
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no hello arrived.")
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"bad hello: {first['loc'][0]}: {first['msg']}."
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
    return hello, introduction


async def _read(
    requests: AsyncIterator[pb.ConnectRequest], stream: Stream, node: str, desk: EventDesk
) -> str | None:
    """Until the stream ends, or with the reason to end it."""
    try:
        async for request in requests:
            stream.receive(request)
            if request.HasField("fault_report"):
                desk.receive(node, stream, request.fault_report)
    except grpc.aio.BaseError as error:
        log.debug("a stream broke: %r", error)
    except TooMuchError as error:
        return str(error)
    finally:
        stream.close()
    return None
