"""Puts the aggregator together, serves it, and takes it down."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from seatrial_aggregator.agents.rate_limiter import MAX_MESSAGE_BYTES
from seatrial_aggregator.environment import Environment, Standalone
from seatrial_aggregator.events.coordinator import FaultCoordinator
from seatrial_aggregator.events.quarantine_budget import DEFAULT_SHARE
from seatrial_aggregator.events.store import read_events
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.health.rules import CachedRules, load_rules
from seatrial_aggregator.fleet.requirement import RequiredChecks
from seatrial_aggregator.fleet.stored_state import open_state
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.metrics.exporter import Exporter
from seatrial_aggregator.model.check_results import PASS_LIFETIME
from seatrial_aggregator.policy.file import PolicyFile
from seatrial_aggregator.policy.loop import PolicyLoop
from seatrial_aggregator.rpc.access import Access
from seatrial_aggregator.rpc.agents import AgentService
from seatrial_aggregator.rpc.control import ControlService
from seatrial_aggregator.runs.agent_launcher import rendezvous_ports
from seatrial_aggregator.runs.driver import RunDependencies
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.security.certificates import read_key_pair
from seatrial_aggregator.security.server_identity import KeyPair, ServerIdentity, issued_by
from seatrial_aggregator.topology.labels import Topology
from seatrial_aggregator.webhooks.announcer import Announcer
from seatrial_aggregator.webhooks.outbox import Outbox
from seatrial_aggregator.webhooks.settings import SettingsFile
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.hardware.platforms.library import load_platforms
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_common.background import running
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError
from seatrial_common.open_files import allow_open_files
from seatrial_common.state_directory import exclusive
from seatrial_proto.v1 import agent_pb2_grpc, control_pb2_grpc

log = logging.getLogger(__name__)

_SERVICES = ("seatrial.v1.AgentService", "seatrial.v1.ControlService", health.SERVICE_NAME)
_FAREWELL_SECONDS = 0.3
SERVER_OPTIONS = (
    # Otherwise a second aggregator binds the same port, and gets half of the agents.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A whole fleet may dial at once.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
    # Small messages need no estimate of bandwidth, whose pings would double the packets.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    listen: Endpoint
    state: Path
    metrics: Endpoint | None = None
    secure: bool = False
    """TLS and tokens."""
    tls_names: tuple[str, ...] = ()
    own_key_and_certificate: tuple[Path, Path] | None = None
    catalog_dirs: tuple[Path, ...] = ()
    topology: Topology = field(default_factory=Topology)
    lease_seconds: float = 30
    hold_share: float = DEFAULT_SHARE
    """When more of the fleet than this has faults, new ones are not published."""
    rendezvous_ports: range = range(29400, 29900)
    pass_lifetime: timedelta = PASS_LIFETIME
    require: tuple[str, ...] = ()
    """The suites and categories that a node must pass to be ready."""
    retention: Retention = field(default_factory=Retention)
    policy: Path | None = None
    webhooks: Path | None = None
    extra_service: Callable[[grpc.aio.Server, Access], str] | None = None
    """Adds a gRPC service of the caller's own, and returns its full name."""
    environment: Callable[[], AbstractAsyncContextManager[Environment]] | None = None
    """Joins a cluster. Without it the aggregator stands alone."""
    clock: Clock = SYSTEM_CLOCK


class Aggregator(NamedTuple):
    address: Endpoint
    """With its real port."""
    fleet: Fleet
    manager: Manager


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Endpoint]:
    """Serve for as long as the context lasts."""
    async with started(settings) as aggregator:
        yield aggregator.address


@asynccontextmanager
async def started(settings: Settings) -> AsyncIterator[Aggregator]:
    """The same, for a caller that drives runs itself."""
    allow_open_files()
    catalog = load_entries(settings.catalog_dirs)
    profiles, rules = load_profiles(settings.catalog_dirs), load_rules(settings.catalog_dirs)
    platforms = load_platforms(settings.catalog_dirs)
    requirement = RequiredChecks.named(settings.require, catalog)
    policy_file = PolicyFile(settings.policy, catalog) if settings.policy else None
    # In a cluster nobody is watching, and a slip in a ConfigMap must not take the rest down.
    if policy_file and not settings.environment:
        policy_file.read()
    async with AsyncExitStack() as stack:
        exporter = Exporter()
        if settings.metrics:
            await stack.enter_async_context(exporter.serving(settings.metrics))
        # From here the aggregator is alive, and not ready until the gRPC server is up.
        environment: Environment = Standalone(settings.state, settings.clock)
        if settings.environment:
            environment = await stack.enter_async_context(settings.environment())
        # A holder that is frozen, and has lost the Lease, still has this. It keeps a standby out.
        stack.enter_context(exclusive(settings.state, service="aggregator"))
        # Before the journal, which is written to as it opens: a refusal must touch nothing.
        stored_coordinator = read_events(settings.state)
        outbox = settings.webhooks and stack.enter_context(closing(Outbox(settings.state)))
        journal = stack.enter_context(closing(Journal(settings.state)))
        fleet = Fleet(
            journal,
            await journal.nodes(),
            await open_state(journal, pass_lifetime=settings.pass_lifetime),
            lease=settings.lease_seconds,
            topology=replace(
                settings.topology, on_file=settings.topology.on_file or environment.cabling
            ),
            scheduler=environment.scheduler,
            rules=CachedRules(rules.rules),
            requirement=requirement,
            clock=settings.clock,
        )
        ports = rendezvous_ports(settings.rendezvous_ports)
        jobs = environment.jobs(fleet, settings.catalog_dirs)
        manager = Manager(
            RunDependencies(fleet, journal, profiles, ports, jobs, platforms), catalog
        )
        history = HistoryRecorder(journal, fleet, manager, settings.retention)
        coordinator = FaultCoordinator(
            fleet, settings.state, stored_coordinator, catalog, share=settings.hold_share
        )
        upkeep, policy = [history.run_forever, coordinator.run_forever], None
        if policy_file:
            policy = PolicyLoop(policy_file, fleet, manager, journal, environment.runner(manager))
            history.policy_on = policy.status_of
            upkeep.append(policy.run_forever)
        announcer = None
        if settings.webhooks and outbox:
            announcer = Announcer(SettingsFile(settings.webhooks), outbox, fleet, manager)
            upkeep.append(announcer.run_forever)
        server = grpc.aio.server(options=SERVER_OPTIONS)
        access = Access(environment.identifier() if settings.secure else None)
        _add_services(server, manager, fleet, history, coordinator, access)
        extra = [settings.extra_service(server, access)] if settings.extra_service else []
        reflection.enable_server_reflection((*_SERVICES, *extra, reflection.SERVICE_NAME), server)
        identity = await _identity(settings, environment) if settings.secure else None
        address = _bind(server, settings.listen, identity)

        stack.push_async_callback(fleet.save)
        stack.push_async_callback(coordinator.save)
        stack.push_async_callback(history.flush)
        stack.push_async_callback(server.stop, _FAREWELL_SECONDS)
        stack.callback(fleet.registry.close)
        stack.push_async_callback(manager.suspend)
        await manager.resume()
        await server.start()
        renewal = [identity.keep_current(settings.clock)] if identity else []
        duties = [*(duty() for duty in upkeep), *environment.duties(fleet, manager, history)]
        await stack.enter_async_context(
            running(fleet.run_forever(), manager.run_forever(), *renewal, *duties)
        )
        if settings.metrics:
            exported = exporter.ready(fleet, manager, journal, coordinator.hold, policy, announcer)
            await stack.enter_async_context(exported)
        log.info("listening on %s (%s)", address, "TLS" if settings.secure else "no TLS or tokens")
        yield Aggregator(address, fleet, manager)


def _add_services(
    server: grpc.aio.Server,
    manager: Manager,
    fleet: Fleet,
    history: HistoryRecorder,
    coordinator: FaultCoordinator,
    access: Access,
) -> None:
    agent_pb2_grpc.add_AgentServiceServicer_to_server(
        AgentService(fleet.registry, coordinator, access), server
    )
    control_pb2_grpc.add_ControlServiceServicer_to_server(
        ControlService(manager, fleet, history, access), server
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)


async def _identity(settings: Settings, environment: Environment) -> ServerIdentity:
    async def from_files() -> KeyPair:
        assert settings.own_key_and_certificate
        return read_key_pair(*settings.own_key_and_certificate)

    names = (settings.listen.host, *settings.tls_names, *environment.tls_names)
    source = (
        from_files if settings.own_key_and_certificate else issued_by(environment.authority, names)
    )
    return ServerIdentity(source, await source())


def _bind(server: grpc.aio.Server, listen: Endpoint, identity: ServerIdentity | None) -> Endpoint:
    try:
        if identity:
            return Endpoint(
                listen.host, server.add_secure_port(str(listen), identity.credentials())
            )
        return Endpoint(listen.host, server.add_insecure_port(str(listen)))
    except RuntimeError:
        raise InputError(
            f"--listen: cannot listen on {listen}. The port is in use, or the address is not this "
            "host's."
        ) from None
