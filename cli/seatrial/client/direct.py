"""The command line's calls, made to the aggregator's own gRPC service."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from seatrial.client.interface import Client, LostContactError, RefusedError, Started
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_common.errors import InputError
from seatrial_common.units import parse_duration
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub

if TYPE_CHECKING:
    from seatrial_aggregator.model.progress import Progress
    from seatrial_aggregator.model.requests import Request
    from seatrial_proto.v1.control_pb2_grpc import ControlServiceAsyncStub

T = TypeVar("T")

_CONNECT_SECONDS = 10
_CALL_SECONDS = 180
_OUTAGE_SECONDS = 600
_TRANSIENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class DirectClient(Client):
    def __init__(self, connection: ConnectionConfig) -> None:
        self._connection = connection
        self._has_answered = False

    def start(self, document: str) -> Started:
        from seatrial_common.yaml_text import MAX_BYTES

        if len(document) > MAX_BYTES:
            raise RefusedError(
                f"the certification is larger than the limit of {MAX_BYTES:,} bytes. Choose its "
                "nodes by label, and not by name."
            )
        request = pb.StartCertificationRequest(document=document)
        # The aggregator answers once the agents that it has never heard from have come.
        wait = parse_duration(json.loads(document)["spec"].get("waitForAgents") or "0s")
        patient: dict[str, Any] = {"timeout": _CALL_SECONDS + wait}
        started = self._call(lambda stub, how: stub.StartCertification(request, **how | patient))
        self._has_answered = True
        return Started(started.name, started.targets, tuple(started.notes))

    def cancel(self, name: str) -> bool:
        request = pb.CancelCertificationRequest(name=name)
        return self._call(lambda stub, how: stub.CancelCertification(request, **how)).was_running

    def report(self, name: str) -> str:
        return self._call(
            lambda stub, how: stub.GetReport(pb.GetReportRequest(name=name), **how)
        ).json

    def certifications(self) -> str:
        request = pb.ListCertificationsRequest()
        return self._call(lambda stub, how: stub.ListCertifications(request, **how)).json

    def categories(self) -> str:
        request = pb.ListCategoriesRequest()
        return self._call(lambda stub, how: stub.ListCategories(request, **how)).json

    def nodes(self) -> str:
        return self._call(lambda stub, how: stub.ListNodes(pb.ListNodesRequest(), **how)).json

    def node(self, name: str) -> str:
        return self._call(lambda stub, how: stub.GetNode(pb.GetNodeRequest(node=name), **how)).json

    def ask(self, request: "Request") -> str:
        asked = pb.AskRequest(json=request.as_json())
        return self._call(lambda stub, how: stub.Ask(asked, **how)).json

    def forget(self, node: str) -> None:
        self._call(lambda stub, how: stub.ForgetNode(pb.ForgetNodeRequest(node=node), **how))

    def status(self) -> str:
        return self._call(lambda stub, how: stub.GetStatus(pb.GetStatusRequest(), **how)).json

    def clear_fabric_fault(self, id_: str) -> None:
        request = pb.ClearFabricFaultRequest(id=id_)
        self._call(lambda stub, how: stub.ClearFabricFault(request, **how))

    def reset_references(self, category: str | None) -> int:
        request = pb.ResetReferencesRequest(category=category or "")
        return self._call(lambda stub, how: stub.ResetReferences(request, **how)).dropped

    def cluster(self) -> str:
        from seatrial_aggregator.model.listings import NodeList
        from seatrial_aggregator.report.cluster_info import describe_cluster

        return describe_cluster(NodeList.model_validate_json(self.nodes()).nodes).json_text()

    def follow(self, name: str, on_progress: Callable[["Progress"], None]) -> None:
        from seatrial_aggregator.model.progress import Progress

        heard, last = time.monotonic(), Progress(doing="")

        def note(progress: Progress) -> None:
            nonlocal last
            if progress != last:
                on_progress(last := progress)

        async def watch(stub: "ControlServiceAsyncStub", how: dict[str, Any]) -> None:
            nonlocal heard
            request, attached = pb.WatchCertificationRequest(name=name), False
            try:
                async for update in stub.WatchCertification(request, metadata=how["metadata"]):
                    attached = self._has_answered = True
                    note(Progress.model_validate_json(update.json))
            finally:
                heard = time.monotonic() if attached else heard

        while time.monotonic() - heard < _OUTAGE_SECONDS:
            try:
                return asyncio.run(self._over_new_channel(watch))
            except grpc.aio.AioRpcError as error:
                # An aggregator that never answered is more likely a wrong address than an outage.
                if not self._has_answered or error.code() not in _TRANSIENT:
                    raise InputError(self._connection.explain(error)) from None
            note(Progress(doing="lost the aggregator; waiting for it to return"))
            time.sleep(0.5)
        raise LostContactError

    def _call(self, call: Callable[["ControlServiceAsyncStub", dict[str, Any]], Awaitable[T]]) -> T:
        try:
            return asyncio.run(self._over_new_channel(call))
        except grpc.aio.AioRpcError as error:
            refused = error.code() is grpc.StatusCode.INVALID_ARGUMENT
            raise (RefusedError if refused else InputError)(
                self._connection.explain(error)
            ) from None

    async def _over_new_channel(
        self, call: Callable[["ControlServiceAsyncStub", dict[str, Any]], Awaitable[T]]
    ) -> T:
        async with self._connection.open_channel(connect_seconds=_CONNECT_SECONDS) as channel:
            how = {"metadata": self._connection.metadata(), "timeout": _CALL_SECONDS}
            return await call(ControlServiceStub(channel), how)
