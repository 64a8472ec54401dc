"""An operator's calls to the aggregator, made from the event loop that the agents run in."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager

import grpc

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.model.listings import FleetStatus, NodeList, NodeSummary
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.report import Report
from seatrial_common.errors import InputError
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub

_POLL_SECONDS = 0.02
_POLL_SECONDS_PER_NODE = 0.001


class SpecRefusedError(InputError):
    pass


class Operator:
    def __init__(self, channel: grpc.aio.Channel, connection: ConnectionConfig) -> None:
        self._stub, self._connection = ControlServiceStub(channel), connection

    async def nodes(self) -> dict[str, NodeSummary]:
        answer = await self._stub.ListNodes(
            pb.ListNodesRequest(), metadata=self._connection.metadata()
        )
        return {node.name: node for node in NodeList.model_validate_json(answer.json).nodes}

    async def status(self) -> FleetStatus:
        request, metadata = pb.GetStatusRequest(), self._connection.metadata()
        answer = await self._stub.GetStatus(request, metadata=metadata)
        return FleetStatus.model_validate_json(answer.json)

    async def wait_for(
        self,
        names: Collection[str],
        condition: Callable[[NodeSummary], object] = lambda node: node.connected and node.hardware,
    ) -> None:
        """By default, until their agents have connected and reported their health."""
        while True:
            nodes = await self.nodes()
            if all(name in nodes and condition(nodes[name]) for name in names):
                return
            await asyncio.sleep(_POLL_SECONDS + _POLL_SECONDS_PER_NODE * len(names))

    async def clear(self, node: str) -> None:
        await self._stub.ClearNode(
            pb.ClearNodeRequest(node=node), metadata=self._connection.metadata()
        )

    async def certify(
        self,
        spec: Mapping[str, object],
        *,
        name: str | None = None,
        on_progress: Callable[[Progress], None] = lambda _: None,
    ) -> Report:
        """Run a Certification with this `spec` to its end."""
        metadata = self._connection.metadata()
        document = {
            "apiVersion": "seatrial.dev/v1alpha1",
            "kind": "Certification",
            "metadata": {"name": name},
            "spec": spec,
        }
        request = pb.StartCertificationRequest(document=json.dumps(document))
        try:
            name = (await self._stub.StartCertification(request, metadata=metadata)).name
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.INVALID_ARGUMENT:
                raise
            raise SpecRefusedError(error.details()) from None
        watch = pb.WatchCertificationRequest(name=name)
        async for update in self._stub.WatchCertification(watch, metadata=metadata):
            on_progress(Progress.model_validate_json(update.json))
        answer = await self._stub.GetReport(pb.GetReportRequest(name=name), metadata=metadata)
        return Report.model_validate_json(answer.json)


@asynccontextmanager
async def operating(connection: ConnectionConfig) -> AsyncIterator[Operator]:
    async with connection.open_channel() as channel:
        yield Operator(channel, connection)
