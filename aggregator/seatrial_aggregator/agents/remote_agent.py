"""One node's agent as the aggregator sees it, across however many streams it takes.

A lease needs no agreement between clocks. Each heartbeat carries the agent's monotonic clock, and
the agent may run until that reading plus the lease. The heartbeat arrived after it was sent, so a
lease's length after the last one arrived, the agent has killed its workers, reachable or not.
The same lease covers the processes that wait on its rails between two rounds.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints, ValidationError

from seatrial_aggregator.agents.activity import ActiveTrial, PreparedWorkload
from seatrial_aggregator.agents.connection_log import ConnectionLog, Departure
from seatrial_aggregator.agents.health_decoding import read_health
from seatrial_aggregator.agents.rate_limiter import RateLimiter
from seatrial_catalog.protocol.trials import Ending, IpAddress, NodeResult
from seatrial_catalog.protocol.wire import PROTOCOL, from_message
from seatrial_catalog.results.health import Device, NodeHealth
from seatrial_common.clock import Clock
from seatrial_common.model import Model
from seatrial_common.names import check_node_name
from seatrial_proto.v1 import agent_pb2 as pb

HEARTBEATS_PER_LEASE = 4
_TIME_TO_KILL = 0.25
_TIME_TO_ANSWER = 30
_MOST_UNREAD = 1000

_Short = Annotated[str, StringConstraints(max_length=320)]


class Introduction(Model):
    """What an agent says of itself. It is stored, so that a restart forgets no node."""

    node: Annotated[str, AfterValidator(check_node_name)]
    device: Device
    address: IpAddress
    version: _Short = ""
    labels: dict[_Short, _Short] = Field(default={}, max_length=512)
    software: dict[_Short, _Short] = Field(default={}, max_length=64)

    @property
    def is_on_loopback(self) -> bool:
        # The address is in its canonical form, and parsing it again each round would be slow.
        return self.address.startswith("127.") or self.address == "::1"


class AgentGoneError(Exception):
    pass


class Stream:
    def __init__(self, agent: "RemoteAgent") -> None:
        self._agent = agent
        self.outbox: asyncio.Queue[pb.ConnectResponse | None] = asyncio.Queue()

    def receive(self, request: pb.ConnectRequest) -> None:
        if self._agent.stream is self:
            self._agent.rate_limiter.spend(request.ByteSize())
            self._agent.receive(request)

    def close(self, why: Departure = Departure.CLOSED, detail: str | None = None) -> None:
        if self._agent.stream is self:
            self._agent.detach(why, detail)


class RemoteAgent:
    def __init__(
        self,
        about: Introduction,
        *,
        lease: float,
        returns_by: float,
        on_change: Callable[[], None],
        log: ConnectionLog,
        clock: Clock,
    ) -> None:
        self.about = about
        self.instance = ""
        self.stream: Stream | None = None
        self.health: NodeHealth | None = None
        self.returns_by = returns_by
        """Until when a missing agent is expected back, and may still be running a trial."""
        self.active_trials: dict[int, ActiveTrial] = {}
        """By their index in the round."""
        self.keeps_workers = False
        """Whether its rails' processes may wait for another round."""
        self.rate_limiter = RateLimiter()
        self._prepared = PreparedWorkload()
        self._lease = lease
        self._on_change = on_change
        self._log = log
        self._clock = clock
        self._agents_clock = 0.0
        self._requests = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[pb.ConnectRequest]] = {}

    @property
    def name(self) -> str:
        return self.about.node

    @property
    def is_connected(self) -> bool:
        return self.stream is not None

    def attach(self, about: Introduction, hello: pb.Hello) -> Stream:
        self.detach(Departure.REDIALLED)
        self._log.connected(about.node, address=about.address, version=about.version)
        self.about, self.instance, self.stream = about, hello.instance, Stream(self)
        self.health, self._prepared = None, PreparedWorkload()
        beat = self._lease / HEARTBEATS_PER_LEASE
        self._send(welcome=pb.Welcome(protocol=PROTOCOL, heartbeat_seconds=beat))
        for ended in hello.last_trials:
            self._end_trial(ended)
        for active_trial in list(self.active_trials.values()):
            if active_trial.trial not in hello.heartbeat.running:
                self._lose(active_trial, "its agent restarted or reconnected")
        self._beat(hello.heartbeat)
        self._on_change()
        return self.stream

    def detach(self, why: Departure, detail: str | None = None) -> None:
        if stream := self.stream:
            self._log.disconnected(self.name, why, detail=detail)
            self.stream = None
            stream.outbox.put_nowait(None)
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_exception(AgentGoneError("its agent disconnected"))
            self._on_change()

    def receive(self, request: pb.ConnectRequest) -> None:
        match request.WhichOneof("message"):
            case "heartbeat":
                self._beat(request.heartbeat)
            case "health":
                self.health = read_health(
                    request.health, previous=self.health, rate_limiter=self.rate_limiter
                )
                self._on_change()
                self._answer(request.health.request, request)
                if self.health.busy:
                    self.make_way(self.health.busy)
            case "prepared":
                self._answer(request.prepared.request, request)
            case "workers_released":
                self._answer(request.workers_released.request, request)
            case "trials_ended":
                for ended in request.trials_ended.trials:
                    self._end_trial(ended)

    def expire(self, now: float) -> None:
        """Give up on an agent whose lease has expired."""
        active_trials = list(self.active_trials.values())
        if now > self.returns_by and (self.stream or active_trials):
            run = active_trials[0].trial.run if active_trials else None
            self._log.lease_expired(self.name, seconds=self._lease, run=run)
            self.detach(Departure.LEASE_EXPIRED)
            for active_trial in active_trials:
                self._lose(active_trial, "its agent stopped answering")
            return
        for active_trial in active_trials:
            if now > active_trial.overdue_at:
                self._lose(active_trial, "its agent gave no result")

    async def probe(self, *, clear: bool = False, within: float) -> NodeHealth:
        request = next(self._requests)
        await self._ask(request, within, probe=pb.Probe(request=request, clear=clear))
        if self.health is None:
            raise AgentGoneError("its agent disconnected")
        return self.health

    def is_warm_for(self, workload: pb.Workload) -> bool:
        """Whether its next trial of this workload needs no `prepare`."""
        idle = self.stream and self.health and not self.health.busy
        return bool(idle) and self._prepared.holds(workload)

    async def prepare(self, workload: pb.Workload, *, within: float) -> pb.Prepared:
        request, prepared = next(self._requests), PreparedWorkload()
        self._prepared = prepared
        order = pb.Prepare(request=request, workload=workload)
        answer = (await self._ask(request, within, prepare=order)).prepared
        prepared.begin(workload, 0 if answer.error else answer.ready_seconds)
        return answer

    def start(self, order: pb.StartTrials) -> list[ActiveTrial]:
        """`order` has all its assignments of one round, and gets its lease here."""
        overdue_at = self._clock.monotonic() + self._patience
        started = [
            ActiveTrial(one.id, overdue_at=overdue_at + one.timeout) for one in order.assignments
        ]
        if not self.stream or self.active_trials:
            for one in started:
                one.end(NodeResult(ending=Ending.LOST, message="its agent is not available"))
            return started
        self.active_trials = {one.trial.index: one for one in started}
        self.keeps_workers = order.assignments[0].HasField("rail")
        order.lease_until = self._agents_clock + self._lease
        order.look_first = self._prepared.skipped_prepare
        self._send(start_trials=order)
        return started

    def cancel(self, active_trial: ActiveTrial) -> None:
        if active_trial is self._active(active_trial.trial) and not active_trial.cancelled:
            active_trial.cancelled = True
            active_trial.overdue_at = min(
                active_trial.overdue_at, self._clock.monotonic() + self._patience
            )
            self._send(cancel_trial=pb.CancelTrial(id=active_trial.trial))

    def make_way(self, tenant: str) -> None:
        """Stop the trials for a tenant. Whatever they then report was not measured alone."""
        for active_trial in list(self.active_trials.values()):
            active_trial.spoiled_by = tenant
            self.cancel(active_trial)
        self.dismiss_workers()

    def dismiss_workers(self) -> None:
        """End its rails' waiting processes, without waiting for that."""
        if self.keeps_workers:
            self.keeps_workers = False
            self._send(release_workers=pb.ReleaseWorkers())

    async def release_workers(self) -> None:
        """Return once its rails' waiting processes are gone."""
        request, self.keeps_workers = next(self._requests), False
        await self._ask(request, self._patience, release_workers=pb.ReleaseWorkers(request=request))

    @property
    def _patience(self) -> float:
        return self._lease + _TIME_TO_ANSWER

    def _active(self, trial: pb.TrialId) -> ActiveTrial | None:
        active_trial = self.active_trials.get(trial.index)
        return active_trial if active_trial and active_trial.trial == trial else None

    def _beat(self, heartbeat: pb.Heartbeat) -> None:
        self._agents_clock = heartbeat.clock
        self.returns_by = self._clock.monotonic() + self._lease + _TIME_TO_KILL
        wanted = []
        for trial in heartbeat.running:
            if (active_trial := self._active(trial)) and not active_trial.cancelled:
                wanted.append(trial)
            else:
                self._send(cancel_trial=pb.CancelTrial(id=trial))
        if wanted or self.keeps_workers:
            until, keep = heartbeat.clock + self._lease, self.keeps_workers
            self._send(renew_lease=pb.RenewLease(ids=wanted, lease_until=until, keep_workers=keep))
        if heartbeat.keeps_workers and not self.keeps_workers:
            self._send(release_workers=pb.ReleaseWorkers())

    def _end_trial(self, ended: pb.TrialEnded) -> None:
        """A result for any trial but an awaited one is stale or a duplicate, and is dropped."""
        if not (active_trial := self._active(ended.id)):
            return
        now = time.monotonic()
        age = now - active_trial.began_at
        if 0 < ended.running_seconds <= age:
            active_trial.running_at = now - ended.running_seconds
        try:
            result = from_message(ended.result, NodeResult)
        except ValidationError:
            result = NodeResult(ending=Ending.INCONCLUSIVE, message="its result is unreadable")
        held = ended.held_seconds if 0 < ended.held_seconds <= age else 0
        self._vacate(active_trial, result, seconds_ago=held)

    def _lose(self, active_trial: ActiveTrial, why: str) -> None:
        self._vacate(active_trial, NodeResult(ending=Ending.LOST, message=why))

    def _vacate(
        self, active_trial: ActiveTrial, result: NodeResult, *, seconds_ago: float = 0
    ) -> None:
        del self.active_trials[active_trial.trial.index]
        self._prepared.after(result.ending)
        active_trial.end(result, seconds_ago=seconds_ago)

    async def _ask(
        self, request: int, within: float, **message: pb.Probe | pb.Prepare | pb.ReleaseWorkers
    ) -> pb.ConnectRequest:
        if not self.stream:
            raise AgentGoneError("its agent is not connected")
        self._awaited[request] = asyncio.get_running_loop().create_future()
        self._send(**message)
        try:
            with suppress(TimeoutError):
                # wait_for would lose a cancel that comes just as the stream breaks.
                async with asyncio.timeout(within):
                    return await self._awaited[request]
            raise AgentGoneError(f"its agent did not answer within {within:g} s")
        finally:
            del self._awaited[request]

    def _answer(self, request: int, message: pb.ConnectRequest) -> None:
        if (answer := self._awaited.get(request)) and not answer.done():
            answer.set_result(message)

    def _send(self, **message: object) -> None:
        if self.stream and self.stream.outbox.qsize() >= _MOST_UNREAD:
            self.detach(Departure.NOT_READING)
        if self.stream:
            self.stream.outbox.put_nowait(pb.ConnectResponse(**message))  # type: ignore[arg-type]
