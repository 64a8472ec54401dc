"""A real aggregator process, which is restarted when it exits, as systemd or a kubelet would."""

import asyncio
import os
import signal
import socket
from ipaddress import IPv4Address

from benchmarks.chaos_lib.hosts import LEASE
from benchmarks.netlab.services import SEATRIAL
from seatrial_common.endpoint import Endpoint
from tests.support.cluster import Services

_POLL_SECONDS = 0.1
_RESTART_SECONDS = 1


class Aggregator:
    def __init__(self, services: Services) -> None:
        self.state = services.state
        self.endpoint = _own_endpoint()
        self.environment: dict[str, str] = {}
        """Of its next start."""
        self.stays_down = False
        self._services = services
        self.starts = 0
        self._is_stopping = False
        self._start()

    @property
    def is_up(self) -> bool:
        """Whether a call would get an answer soon."""
        listens = "listening on" in self._services.log(self._name)
        return listens and not self._is_stopping and self._is_alive

    def stop(self, how: signal.Signals) -> None:
        self._is_stopping = True
        self._services.processes[self._name].send_signal(how)

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._is_alive:
                continue
            if not self._is_stopping:
                await asyncio.sleep(_RESTART_SECONDS)
            if not self.stays_down:
                self._start()

    @property
    def _name(self) -> str:
        return f"aggregator-{self.starts}"

    @property
    def _is_alive(self) -> bool:
        return self._services.processes[self._name].poll() is None

    def _start(self) -> None:
        self.starts += 1
        self._is_stopping = False
        where = ["--listen", str(self.endpoint), "--state", str(self.state)]
        command = [*SEATRIAL, "aggregator", *where, "--lease", f"{LEASE}s", "--verbose"]
        self._services.start(self._name, command, self.environment)


def _own_endpoint() -> Endpoint:
    """On a loopback address of this process's own, so no other fleet takes it between starts."""
    host = str(IPv4Address("127.64.0.0") + os.getpid())
    with socket.create_server((host, 0)) as server:
        return Endpoint(host, server.getsockname()[1])
