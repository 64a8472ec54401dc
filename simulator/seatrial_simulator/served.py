"""A simulated fleet that stays up, for the ordinary commands to be tried on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.rpc.access import Access
from seatrial_aggregator.security.certificates import certificate_path
from seatrial_aggregator.security.files import read_or_create
from seatrial_aggregator.security.tokens import Caller, Tokens
from seatrial_aggregator.service import Settings, serving
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import demo_pb2, demo_pb2_grpc
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.fault_service import FaultService
from seatrial_simulator.listings import FaultSummary, ServedFleet
from seatrial_simulator.operator import operating
from seatrial_simulator.publishing import ledgers_in
from seatrial_simulator.rig import await_agents, check_open_files, short_lease
from seatrial_simulator.simulation import Simulation

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    listen: Endpoint
    secure: bool
    """TLS and tokens."""
    tls_names: tuple[str, ...] = ()
    state: Path | None = None
    """With None, the state is in a temporary folder."""
    metrics: Endpoint | None = None
    policy: Path | None = None
    publish_to: Path | None = None


@asynccontextmanager
async def served(cluster: Cluster, given: ServeSettings) -> AsyncIterator[ServedFleet]:
    """It begins once the aggregator knows every node."""
    check_open_files(len(cluster.nodes))
    cluster.keeps_rounds = False
    async with AsyncExitStack() as stack:
        folder = given.state or stack.enter_context(TemporaryDirectory(prefix="seatrial-"))
        state, started = Path.cwd() / folder, asyncio.Event()
        connections: dict[str, ConnectionConfig] = {}
        events = ledgers_in(state / "agents", publish_to=given.publish_to)
        simulation = Simulation(cluster, connections.__getitem__, events=events)

        def add_fault_service(server: grpc.aio.Server, access: Access) -> str:
            service = FaultService(simulation, access, started=started)
            demo_pb2_grpc.add_DemoServiceServicer_to_server(service, server)
            return str(demo_pb2.DESCRIPTOR.services_by_name["DemoService"].full_name)

        settings = Settings(
            listen=given.listen,
            state=state / "aggregator",
            metrics=given.metrics,
            secure=given.secure,
            tls_names=given.tls_names,
            lease_seconds=short_lease(cluster),
            policy=given.policy,
            extra_service=add_fault_service,
        )
        bound = await stack.enter_async_context(serving(settings))
        address = replace(bound, host=_LOOPBACK_OF.get(bound.host, bound.host))
        for name in cluster.nodes:
            connections[name] = _connection_of(
                address, settings, name, state / "agents" / name / "token"
            )
        connection = _connection_of(address, settings, None, state / "operator.token")
        await stack.enter_async_context(simulation.running())
        async with operating(connection) as operator:
            await await_agents(simulation, operator)
        started.set()
        yield ServedFleet(
            aggregator=str(address),
            insecure=connection.insecure,
            ca_file=connection.ca_file,
            token_file=connection.token_file,
            state_dir=state,
            seed=cluster.scenario.seed,
            nodes=len(cluster.nodes),
            faults=tuple(map(FaultSummary.of, cluster.faults)),
        )


def _connection_of(
    address: Endpoint, settings: Settings, node: str | None, file: Path
) -> ConnectionConfig:
    """For that node's agent, or with None for an operator."""
    if not settings.secure:
        return ConnectionConfig(address, insecure=not address.is_loopback)
    # One from an earlier start may be signed with a key that has since been replaced.
    file.unlink(missing_ok=True)
    read_or_create(file, lambda: f"{Tokens(settings.state).issue(Caller(node))}\n".encode())
    return ConnectionConfig(address, certificate_path(settings.state), file)
