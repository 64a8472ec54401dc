"""Every node that has ever introduced itself, until an operator says to forget it.

A node whose agent is down is still a target, so it is reported as untested and not overlooked.
"""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from math import inf

from seatrial_aggregator.agents.connection_log import ConnectionLog, Departure
from seatrial_aggregator.agents.remote_agent import Introduction, RemoteAgent, Stream
from seatrial_common.clock import SYSTEM_CLOCK, Clock
from seatrial_common.errors import InputError, suggest
from seatrial_proto.v1 import agent_pb2 as pb

_LONGEST_REDIAL = 20
"""After a restart, agents may be anywhere in their back-off."""
_HANDSHAKE_SECONDS = 0.01
"""And they are let in one by one. This is twice what each takes on one busy core."""


class NameInUseError(Exception):
    pass


class UnknownNameError(InputError):
    pass


class Registry:
    def __init__(
        self, known: Collection[Introduction], *, lease: float, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.log = ConnectionLog(clock)
        self._clock = clock
        self._lease = lease
        self._arrival = asyncio.Event()
        self.on_change: list[Callable[[RemoteAgent], None]] = []
        """Told when an agent connects, reports its health or goes. They must not block."""
        self.seconds_to_let_in = len(known) * _HANDSHAKE_SECONDS
        """What a fleet of this size adds to any wait for an agent after a restart."""
        grace = max(lease + 1, _LONGEST_REDIAL) + self.seconds_to_let_in
        self._settled_at = self._clock.monotonic() + grace
        self._earlier_leases_end = self._clock.monotonic() + lease + 1
        self.agents = {about.node: self._remote(about, self._settled_at) for about in known}
        self.last_joined_at = -inf
        """When a node that it had never heard of last connected."""
        self.given_up: set[str] = set()
        """Nodes whose agents are not expected, unless they connect after all."""
        self.unsaved: set[str] = set()
        """Nodes whose introduction the journal does not have yet."""

    def admit(self, about: Introduction, hello: pb.Hello) -> Stream:
        agent = self.agents.get(about.node)
        if agent and agent.is_connected and agent.instance != hello.instance:
            raise NameInUseError(
                f"another agent, at {agent.about.address}, is connected as {about.node}. Give "
                "each node its own --node-name."
            )
        if not agent or agent.about != about:
            self.unsaved.add(about.node)
        self.given_up.discard(about.node)
        if not agent:
            self.last_joined_at = self._clock.monotonic()
            agent = self.agents[about.node] = self._remote(about, 0)
        return agent.attach(about, hello)

    def find(self, name: str) -> RemoteAgent:
        if name not in self.agents:
            raise UnknownNameError(f"no node is named {name!r}. {suggest(name, self.agents)}")
        return self.agents[name]

    def forget(self, name: str) -> None:
        del self.agents[name]
        self.unsaved.discard(name)

    def give_up_on(self, names: Collection[str]) -> None:
        """Only for agents that have exited or never came, and so can have no workers."""
        self.given_up.update(names)
        for agent in filter(None, map(self.agents.get, names)):
            agent.detach(Departure.CLOSED)
            agent.returns_by = 0
            agent.expire(self._clock.monotonic())
        self._arrival.set()

    def expire(self) -> None:
        now = self._clock.monotonic()
        for agent in self.agents.values():
            agent.expire(now)
        self.log.flush()

    def close(self) -> None:
        self.log.close(connected=sum(agent.is_connected for agent in self.agents.values()))

    async def await_return(self, names: Collection[str]) -> None:
        """Wait until each agent is connected, or has been away for longer than a lease."""
        for name in names:
            while (left := self._expected_until(name) - self._clock.monotonic()) > 0:
                self._arrival.clear()
                await self._clock.wait(self._arrival, left)

    @property
    def seconds_of_earlier_leases(self) -> float:
        """How much longer a worker from before the aggregator started may live."""
        return max(self._earlier_leases_end - self._clock.monotonic(), 0)

    def _expected_until(self, name: str) -> float:
        if not (agent := self.agents.get(name)):
            return 0 if name in self.given_up else self._settled_at
        return 0 if agent.is_connected else agent.returns_by

    def _remote(self, about: Introduction, returns_by: float) -> RemoteAgent:
        on_change = partial(self._changed, about.node)
        return RemoteAgent(
            about,
            lease=self._lease,
            returns_by=returns_by,
            on_change=on_change,
            log=self.log,
            clock=self._clock,
        )

    def _changed(self, name: str) -> None:
        self._arrival.set()
        if agent := self.agents.get(name):
            for listener in self.on_change:
                listener(agent)
