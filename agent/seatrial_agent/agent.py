"""The agent: answers the aggregator's requests from its probes and its trial slots."""

import asyncio
import logging
import time
import uuid
from collections.abc import Coroutine
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING

from pydantic import ValidationError

from seatrial_agent.addresses import source_address
from seatrial_agent.events.settings import EventSettings
from seatrial_agent.executor import Executor, SetupError
from seatrial_agent.probes.privileges import MEMLOCK_TOO_LOW
from seatrial_agent.probes.source import HealthSource
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_agent.session.link import Link
from seatrial_agent.session.slot import TrialSlots
from seatrial_catalog.protocol.wire import PROTOCOL, from_message, health_message
from seatrial_catalog.results.findings import Status, overall
from seatrial_catalog.results.health import Device, NodeHealth
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_proto.v1 import agent_pb2 as pb

if TYPE_CHECKING:
    from seatrial_agent.events.reporter import Reporter

log = logging.getLogger(__name__)

_VERSION = version("seatrial")


@dataclass(frozen=True, kw_only=True)
class Identity:
    node: str
    device: Device
    labels: dict[str, str] = field(default_factory=dict)
    software: dict[str, str] = field(default_factory=dict)
    address: str | None = None
    """Where peers reach this node. By default, the address that it reaches the aggregator from."""


class Agent:
    def __init__(
        self,
        identity: Identity,
        connection: ConnectionConfig,
        *,
        probes: HealthSource,
        executor: Executor,
        events: EventSettings | None = None,
        exit_for_driver: bool = False,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """Without `events`, it keeps no ledger of its faults."""
        self.identity = identity
        self._connection = connection
        self._clock = clock
        self._probes = probes
        self._executor = executor
        self._instance = uuid.uuid4().hex
        self._exit_for_driver = exit_for_driver
        self._link = Link(
            connection,
            hello=self._hello,
            heartbeat=self._heartbeat,
            receive=self._receive,
            on_lost=lambda: self._tell_reporter(connected=False),
            clock=clock,
        )
        self.reporter = self._open_reporter(events) if events else None
        self._driver: str | None = None
        self._slots = TrialSlots(executor, probes, self._link.send)
        self._health: NodeHealth | None = None
        self._group = asyncio.TaskGroup()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_connected(self) -> bool:
        return self._link.is_connected

    @property
    def in_trial(self) -> bool:
        return bool(self._slots.running)

    @property
    def health(self) -> NodeHealth | None:
        return self._health

    @property
    def probes(self) -> HealthSource:
        return self._probes

    async def run(self, stop: asyncio.Event) -> None:
        try:
            async with self._group:
                self._spawn(self._watch_health(stop))
                if self.reporter:
                    self._spawn(self.reporter.run())
                self._spawn(self._link.maintain())
                try:
                    await stop.wait()
                except asyncio.CancelledError:
                    self._link.stop_redialling()
                    raise
                await self._slots.stop()
                await self._link.hang_up()
                for task in self._tasks:
                    task.cancel()
        finally:
            await self._slots.stop()
            await self._executor.close()

    def _open_reporter(self, settings: EventSettings) -> "Reporter":
        from seatrial_agent.events.reporter import Reporter

        identity = self.identity
        return Reporter(
            settings,
            node=identity.node,
            device=identity.device,
            send=self._link.send,
            clock=self._clock,
        )

    def _tell_reporter(self, *, connected: bool) -> None:
        if self.reporter:
            self.reporter.on_link(connected=connected)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self._group.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _hello(self) -> pb.Hello:
        address = self.identity.address or await asyncio.to_thread(
            source_address, self._connection.endpoint.host
        )
        return pb.Hello(
            node=self.identity.node,
            instance=self._instance,
            protocol=PROTOCOL,
            version=_VERSION,
            labels=self.identity.labels,
            device=self.identity.device,
            address=address,
            software=self.identity.software,
            heartbeat=self._heartbeat(),
            last_trials=self._slots.last_ended,
        )

    def _heartbeat(self) -> pb.Heartbeat:
        # The system's clock, because the fork server enforces the lease that this earns.
        return pb.Heartbeat(
            clock=time.monotonic(),
            running=self._slots.running,
            keeps_workers=self._slots.keeps_workers,
        )

    def _receive(self, message: pb.ConnectResponse) -> None:
        match message.WhichOneof("message"):
            case "welcome":
                if self._health:
                    self._publish(self._health)
                self._tell_reporter(connected=True)
            case "fault_orders" if self.reporter:
                self.reporter.on_orders(message.fault_orders)
            case "probe":
                self._spawn(self._probe(message.probe))
            case "prepare":
                self._spawn(self._prepare(message.prepare))
            case "start_trials" if self._health:
                self._slots.start(message.start_trials, self._health.inventory)
            case "renew_lease":
                self._slots.renew(message.renew_lease)
            case "cancel_trial":
                self._slots.cancel(message.cancel_trial.id)
            case "release_workers":
                self._spawn(self._release_workers(message.release_workers))

    async def _watch_health(self, stop: asyncio.Event) -> None:
        async for health in self._probes.changes():
            self._record(health)
            self._publish(health)
            if self._slots.keeps_workers and (
                health.busy or overall(health.findings) is Status.FAIL
            ):
                # A tenant needs the GPUs, and so does a reset, even with the aggregator away.
                self._spawn(self._executor.release_workers())
            if self._exit_for_driver and self._probes.library_is_stale:
                log.info("the NVIDIA driver was replaced; exiting, to start again with its library")
                stop.set()

    def _record(self, health: NodeHealth, *, by_operator: bool = False) -> None:
        if self.reporter:
            outcomes = self._probes.outcomes
            self.reporter.on_probes(outcomes, health.inventory, by_operator=by_operator)
        before, self._driver = self._driver, health.inventory.driver or self._driver
        if before not in (None, self._driver):
            log.info("the NVIDIA driver is now %s", self._driver)
            self._spawn(self._retire_workers())

    async def _retire_workers(self) -> None:
        """Stop the workers, which may have loaded the old driver's libraries."""
        await self._slots.wait_until_empty()
        await self._executor.close()

    async def _release_workers(self, order: pb.ReleaseWorkers) -> None:
        if order.request:
            # The answer means that no worker is left, and a cancelled trial may still be stopping.
            await self._slots.wait_until_empty()
        await self._executor.release_workers()
        if order.request:
            answer = pb.WorkersReleased(request=order.request)
            self._link.send(pb.ConnectRequest(workers_released=answer))

    async def _probe(self, probe: pb.Probe) -> None:
        health = await (self._probes.clear() if probe.clear else self._probes.confirmed_sweep())
        self._record(health, by_operator=probe.clear)
        self._publish(health, request=probe.request)

    def _publish(self, health: NodeHealth, *, request: int = 0) -> None:
        self._health = health
        text = health.model_dump_json(exclude_none=True)
        self._link.send(pb.ConnectRequest(health=health_message(text, request=request)))

    async def _prepare(self, order: pb.Prepare) -> None:
        answer = pb.Prepared(request=order.request)
        # A trial from before the aggregator restarted may still be stopping.
        await self._slots.wait_until_empty()
        try:
            _refuse_low_memlock(self._health)
            await self._executor.prepare(from_message(order.workload, Workload))
        except SetupError as error:
            answer.error = str(error)
        except ValidationError as error:
            answer.error = f"the agent refused the workload: {error.errors()[0]['msg']}"
        else:
            answer.ready_seconds = self._executor.ready_seconds
            # Last, so that as little time as possible passes between this look and the load.
            self._health = await self._probes.sweep()
            if self._health.busy:
                answer.error, answer.busy = self._health.busy, True
        self._link.send(pb.ConnectRequest(prepared=answer))


def _refuse_low_memlock(health: NodeHealth | None) -> None:
    """With a low memlock limit NCCL fails on every link, as if the fabric were at fault."""
    for finding in health.findings if health else ():
        if finding.code == MEMLOCK_TOO_LOW and finding.status is Status.UNKNOWN:
            raise SetupError(finding.message)
