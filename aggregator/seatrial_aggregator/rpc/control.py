"""The service that operators' clients call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.summaries import summarise_nodes
from seatrial_aggregator.history.answers import Answers
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.model.listings import CategoryList, NodeList, RunList, summarise_suites
from seatrial_aggregator.rpc.access import Access, Context
from seatrial_aggregator.runs.manager import Manager
from seatrial_catalog.entries.unused_options import notes_on
from seatrial_catalog.spec.certification import Certification
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.yaml_text import MAX_BYTES
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceServicer


class ControlService(ControlServiceServicer):
    def __init__(
        self, manager: Manager, fleet: Fleet, history: HistoryRecorder, access: Access
    ) -> None:
        self._manager = manager
        self._fleet = fleet
        self._history = history
        self._access = access
        self._answers = Answers(fleet, manager, history)

    async def StartCertification(
        self, request: pb.StartCertificationRequest, context: Context
    ) -> pb.StartCertificationResponse:
        async with self._for_operator(context):
            submitted = await self._manager.start(await asyncio.to_thread(_read, request.document))
        return pb.StartCertificationResponse(
            name=submitted.name,
            targets=len(submitted.targets),
            notes=notes_on(submitted.categories),
        )

    async def WatchCertification(
        self, request: pb.WatchCertificationRequest, context: Context
    ) -> AsyncIterator[pb.WatchCertificationResponse]:
        async with self._for_operator(context):
            async for progress in self._manager.watch(request.name):
                yield pb.WatchCertificationResponse(
                    progress=str(progress), json=progress.model_dump_json(exclude_none=True)
                )

    async def CancelCertification(
        self, request: pb.CancelCertificationRequest, context: Context
    ) -> pb.CancelCertificationResponse:
        async with self._for_operator(context):
            return pb.CancelCertificationResponse(
                was_running=await self._manager.cancel(request.name)
            )

    async def GetReport(
        self, request: pb.GetReportRequest, context: Context
    ) -> pb.GetReportResponse:
        async with self._for_operator(context):
            return pb.GetReportResponse(json=await self._manager.report(request.name))

    async def ListCertifications(
        self, request: pb.ListCertificationsRequest, context: Context
    ) -> pb.ListCertificationsResponse:
        async with self._for_operator(context):
            listing = RunList(certifications=tuple(self._manager.summaries()))
        return pb.ListCertificationsResponse(json=listing.json_text())

    async def ListCategories(
        self, request: pb.ListCategoriesRequest, context: Context
    ) -> pb.ListCategoriesResponse:
        async with self._for_operator(context):
            catalog = self._manager.catalog
            listing = CategoryList.of(catalog.values(), summarise_suites(catalog))
        return pb.ListCategoriesResponse(json=listing.json_text())

    async def ListNodes(
        self, request: pb.ListNodesRequest, context: Context
    ) -> pb.ListNodesResponse:
        async with self._for_operator(context):
            nodes = await summarise_nodes(self._fleet, self._fleet.labels())
        return pb.ListNodesResponse(json=NodeList(nodes=tuple(nodes)).json_text())

    async def GetNode(self, request: pb.GetNodeRequest, context: Context) -> pb.GetNodeResponse:
        async with self._for_operator(context):
            return pb.GetNodeResponse(json=(await self._history.detail(request.node)).json_text())

    async def ClearNode(
        self, request: pb.ClearNodeRequest, context: Context
    ) -> pb.ClearNodeResponse:
        async with self._for_operator(context):
            await self._fleet.clear(request.node)
            nodes = await summarise_nodes(self._fleet, [request.node])
        return pb.ClearNodeResponse(json=NodeList(nodes=tuple(nodes)).json_text())

    async def ForgetNode(
        self, request: pb.ForgetNodeRequest, context: Context
    ) -> pb.ForgetNodeResponse:
        async with self._for_operator(context):
            await self._fleet.forget(request.node)
        return pb.ForgetNodeResponse()

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: Context
    ) -> pb.GetStatusResponse:
        async with self._for_operator(context):
            return pb.GetStatusResponse(json=(await self._answers.status()).json_text())

    async def Ask(self, request: pb.AskRequest, context: Context) -> pb.AskResponse:
        async with self._for_operator(context):
            return pb.AskResponse(json=await self._answers.answer(request.json))

    async def ClearFabricFault(
        self, request: pb.ClearFabricFaultRequest, context: Context
    ) -> pb.ClearFabricFaultResponse:
        async with self._for_operator(context):
            await self._fleet.clear_fabric_fault(request.id)
        return pb.ClearFabricFaultResponse()

    async def ResetReferences(
        self, request: pb.ResetReferencesRequest, context: Context
    ) -> pb.ResetReferencesResponse:
        async with self._for_operator(context):
            dropped = await self._fleet.reset_references(request.category or None)
        return pb.ResetReferencesResponse(dropped=dropped)

    @asynccontextmanager
    async def _for_operator(self, context: Context) -> AsyncIterator[None]:
        await self._access.require_operator(context)
        try:
            yield
        except UnknownNameError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, _brief(error))
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, _brief(error))
        except JournalError as error:
            await context.abort(grpc.StatusCode.INTERNAL, _brief(error))


def _read(document: str) -> Certification:
    source = "the certification"
    if len(document) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES:,} bytes.")
    return documents.read(document, Certification, source=source)


def _brief(error: Exception) -> str:
    """gRPC drops a status whose message does not fit in its headers."""
    message = str(error)
    return message if len(message) < 1200 else f"{message[:600]} ... {message[-600:]}"
