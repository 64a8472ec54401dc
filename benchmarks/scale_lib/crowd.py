"""Thousands of simulated agents in one process, each on its own TLS connection.

They dial, redial and beat with the agent's own link. Their health comes from the real probes and
their results from the simulator. They leave out the rest of an agent's work on a trial, which a
fleet does on as many machines as it has nodes, and which here would be charged to the aggregator.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_agent.session.link import Link
from seatrial_catalog.protocol.trials import Assignment, NodeResult, TrialId
from seatrial_catalog.protocol.wire import PROTOCOL, from_message, health_message, to_message
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.fabric import SimulatedTrial
from seatrial_simulator.node import SIMULATED_PROBES, SimulatedNode

_READY_SECONDS = 300
"""As a real agent says by default."""
_QUIET_SECONDS = 2
"""With no new assignment for this long, the round is taken to have been dispatched."""


@dataclass(frozen=True)
class RoundTimes:
    nodes: int
    assignments: int
    dispatched: float
    """When its last assignment arrived."""
    finished: float
    """When its results were ready to be sent. Between the two, the trials ran."""

    def __str__(self) -> str:
        return f"{self.assignments:,} assignments on {self.nodes:,} nodes"


class Member:
    def __init__(
        self, node: SimulatedNode, health: str, dial: ConnectionConfig, crowd: "Crowd"
    ) -> None:
        self.node = node
        self.link = Link(dial, hello=self._hello, heartbeat=self._heartbeat, receive=self._receive)
        self.welcomes = 0
        self.running: list[pb.TrialId] = []
        self._health = health
        self._crowd = crowd
        self._instance = uuid.uuid4().hex

    async def _hello(self) -> pb.Hello:
        return pb.Hello(
            node=self.node.site.name,
            instance=self._instance,
            protocol=PROTOCOL,
            labels=self.node.site.labels,
            device="simulated",
            address="127.0.0.1",
            heartbeat=self._heartbeat(),
        )

    def _heartbeat(self) -> pb.Heartbeat:
        return pb.Heartbeat(clock=time.monotonic(), running=self.running)

    def _receive(self, message: pb.ConnectResponse) -> None:
        send = self.link.send
        match message.WhichOneof("message"):
            case "welcome" | "probe":
                self.welcomes += message.HasField("welcome")
                health = health_message(self._health, request=message.probe.request)
                send(pb.ConnectRequest(health=health))
            case "prepare":
                ready = pb.Prepared(request=message.prepare.request, ready_seconds=_READY_SECONDS)
                send(pb.ConnectRequest(prepared=ready))
            case "start_trials":
                for assignment in message.start_trials.assignments:
                    self.running.append(assignment.id)
                    self._crowd.active_trial(self, assignment)
            case "release_workers":
                released = pb.WorkersReleased(request=message.release_workers.request)
                send(pb.ConnectRequest(workers_released=released))


class Crowd:
    def __init__(self, cluster: Cluster) -> None:
        self.members: list[Member] = []
        self.rounds: dict[int, RoundTimes] = {}
        self._cluster = cluster
        self._assigned: list[tuple[Member, pb.Assignment]] = []
        self._last_assigned = 0.0

    async def probe(self, dial: Callable[[str], ConnectionConfig]) -> None:
        for name, node in self._cluster.nodes.items():
            health = await Monitor(SIMULATED_PROBES, node.readers()).sweep()
            report = health.model_dump_json(exclude_none=True)
            self.members.append(Member(node, report, dial(name), self))

    @property
    def connected(self) -> int:
        return sum(member.link.is_connected for member in self.members)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for member in self.members:
                tasks.create_task(member.link.maintain())
            try:
                while True:
                    await asyncio.sleep(_QUIET_SECONDS / 10)
                    if self._assigned and time.monotonic() > self._last_assigned + _QUIET_SECONDS:
                        await self._run_round()
            finally:
                await asyncio.gather(*(member.link.hang_up() for member in self.members))

    def active_trial(self, member: Member, assignment: pb.Assignment) -> None:
        self._assigned.append((member, assignment))
        self._last_assigned = time.monotonic()

    async def _run_round(self) -> None:
        groups: dict[TrialId, list[tuple[Member, pb.Assignment]]] = {}
        for member, order in sorted(self._assigned, key=lambda pair: pair[1].first_rank):
            groups.setdefault(from_message(order.id, TrialId), []).append((member, order))
        if any(len(g) * g[0][1].local_ranks < g[0][1].world_size for g in groups.values()):
            return
        assigned, self._assigned = (
            [active_trial for group in groups.values() for active_trial in group],
            [],
        )

        def simulate() -> list[NodeResult]:
            trials = [
                SimulatedTrial(
                    from_message(g[0][1], Assignment), tuple(member.node for member, _ in g)
                )
                for g in groups.values()
            ]
            return [result for results in self._cluster.run(trials) for result in results]

        # In a thread, so that the heartbeats go on.
        results = await asyncio.to_thread(
            lambda: [to_message(result, pb.NodeResult) for result in simulate()]
        )
        # A long pause in dispatch makes a round arrive in parts.
        number = next(iter(groups)).round
        ended: dict[Member, list[pb.TrialEnded]] = {}
        for (member, order), result in zip(assigned, results, strict=True):
            one = pb.TrialEnded(id=order.id, result=result, running_seconds=_QUIET_SECONDS)
            ended.setdefault(member, []).append(one)
        part = self.rounds.get(number, RoundTimes(0, 0, 0, 0))
        nodes, assignments = part.nodes + len(ended), part.assignments + len(assigned)
        self.rounds[number] = RoundTimes(nodes, assignments, self._last_assigned, time.monotonic())
        for member, trials in ended.items():
            member.running = []
            member.link.send(pb.ConnectRequest(trials_ended=pb.TrialsEnded(trials=trials)))
