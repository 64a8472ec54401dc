"""The ordinary clients, fitted to a process that stays up and calls from several threads."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from seatrial.client.connection import Connection
from seatrial.client.direct import DirectClient
from seatrial.client.interface import Client
from seatrial.client.kubernetes import KubeClient
from seatrial_aggregator.kube import published

if TYPE_CHECKING:
    from seatrial_proto.v1.control_pb2_grpc import ControlServiceAsyncStub

T = TypeVar("T")

_LEASE_AGE = timedelta(minutes=1)
"""What a dead aggregator published stays in Kubernetes, and must not be shown as live."""


class _DirectOnOneLoop(DirectClient):
    """grpc.aio serves one event loop in a process, and each call would start its own."""

    loop: asyncio.AbstractEventLoop

    async def _over_new_channel(
        self, call: Callable[["ControlServiceAsyncStub", dict[str, Any]], Awaitable[T]]
    ) -> T:
        work = super()._over_new_channel(call)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))


class _KubeWhileAlive(KubeClient):
    def status(self) -> str:
        self._run(lambda api: published.require_aggregator(api, self._home, within=_LEASE_AGE))
        return super().status()


def console_client(connection: Connection) -> Client:
    """Call it on the console's event loop, and the client's methods off it."""
    client = connection.client()
    if isinstance(client, DirectClient):
        direct = _DirectOnOneLoop(client._connection)
        direct.loop = asyncio.get_running_loop()
        return direct
    return _KubeWhileAlive(connection.kubeconfig, connection.context, connection.namespace)
