"""One aggregator, the agents of a simulated cluster, and a client of the aggregator."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any

import grpc

from benchmarks.chaos_lib.fleets.agents import AgentProcess
from benchmarks.chaos_lib.fleets.aggregator import Aggregator
from benchmarks.chaos_lib.machine import small_disk
from benchmarks.chaos_lib.relay import Relay
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.model.listings import NodeList, NodeSummary, RunList
from seatrial_aggregator.model.report import Report
from seatrial_catalog.results.verdict import Result
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.executor import RoundRunner
from seatrial_simulator.node import SimulatedNode

DEADLINE = 300
_RUN = "chaos"
_CALL: dict[str, Any] = {"timeout": 120, "wait_for_ready": True}
_CHANNEL = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 200),
)


class Client:
    """Each call waits for an aggregator that is restarting."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = ControlServiceStub(channel)

    async def begin(self) -> None:
        all_reduce = {"domain": "communication", "variant": "nccl-all-reduce"}
        document = {
            "apiVersion": "seatrial.dev/v1alpha1",
            "kind": "Certification",
            "metadata": {"name": _RUN},
            "spec": {"categories": [all_reduce], "deadline": f"{DEADLINE}s"},
        }
        request = pb.StartCertificationRequest(document=json.dumps(document))
        await self._stub.StartCertification(request, **_CALL)

    async def report(self) -> Report:
        text = await _answer(self._stub.GetReport, pb.GetReportRequest(name=_RUN))
        return Report.model_validate_json(text)

    async def has_ended(self) -> bool:
        text = await _answer(self._stub.ListCertifications, pb.ListCertificationsRequest())
        (run,) = RunList.model_validate_json(text).certifications
        return run.result is not Result.RUNNING

    async def nodes(self) -> tuple[NodeSummary, ...]:
        text = await _answer(self._stub.ListNodes, pb.ListNodesRequest())
        return NodeList.model_validate_json(text).nodes


async def _answer(method: Any, request: object) -> str:
    while True:
        try:
            return str((await method(request, **_CALL)).json)
        except grpc.aio.AioRpcError as error:
            # The aggregator died with the call under way.
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise
        await asyncio.sleep(0.1)


class Fleet:
    def __init__(
        self, cluster: Cluster, aggregator: Aggregator, client: Client, relays: dict[str, Relay]
    ) -> None:
        self.cluster, self.aggregator, self.client = cluster, aggregator, client
        self.relays = relays
        """For the nodes that reach the aggregator through one."""
        self.runner = RoundRunner(cluster)
        self.agents: dict[str, AgentProcess] = {}
        """By the name of the machine that each runs on."""

    def start_agent(self, name: str, *, on: SimulatedNode | None = None) -> None:
        node = on or self.cluster.nodes[name]
        relay = self.relays.get(node.site.name)
        endpoint = Endpoint("127.0.0.1", relay.port) if relay else self.aggregator.endpoint
        connection = ConnectionConfig(endpoint)
        self.agents[node.site.name] = AgentProcess(name, node, self.runner, connection)

    async def kill_agents(self, machines: Collection[str]) -> None:
        await asyncio.gather(*[self.agents.pop(name).kill() for name in machines])


@asynccontextmanager
async def started(
    cluster: Cluster, folder: Path, relayed: Collection[str], lease: int
) -> AsyncIterator[Fleet]:
    async with AsyncExitStack() as stack:
        stack.enter_context(small_disk(folder / "disk", megabytes=64))
        aggregator = stack.enter_context(closing(Aggregator(folder / "disk", folder, lease)))
        stack.callback(asyncio.create_task(aggregator.keep_running()).cancel)
        address = str(aggregator.endpoint)
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(address, _CHANNEL))
        relays = {name: Relay(address) for name in relayed}
        for relay in relays.values():
            stack.callback(relay.close)
        fleet = Fleet(cluster, aggregator, Client(channel), relays)
        stack.callback(asyncio.create_task(fleet.runner.run_rounds()).cancel)
        stack.push_async_callback(fleet.kill_agents, fleet.agents.keys())
        await fleet.client.nodes()
        for name in cluster.nodes:
            fleet.start_agent(name)
        yield fleet
