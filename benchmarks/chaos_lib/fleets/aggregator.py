"""A real aggregator process, which is restarted when it exits, as systemd or a kubelet would.

It is forked from a process that has made its imports, which would cost more than a whole run.
"""

import asyncio
import multiprocessing
import os
import signal
import socket
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from seatrial_common.clock import SYSTEM_CLOCK
from seatrial_common.endpoint import Endpoint

_POLL_SECONDS = 0.1
_RESTART_SECONDS = 1
_FORKS = multiprocessing.get_context("forkserver")


class Aggregator:
    def __init__(self, state: Path, logs: Path, lease: int) -> None:
        self.state, self.lease = state, lease
        self.endpoint = _own_endpoint()
        self.skew = timedelta()
        """Of its clock, from its next start."""
        self.stays_down = False
        self.starts = 0
        self._logs = logs
        self._start()

    @property
    def is_up(self) -> bool:
        """Whether a call would get an answer soon."""
        listens = "listening on" in self._log.read_text()
        return listens and not self._is_stopping and self._process.is_alive()

    def stop(self, how: signal.Signals) -> None:
        self._is_stopping = True
        if self._process.is_alive() and self._process.pid:
            os.kill(self._process.pid, how)

    def close(self) -> None:
        self.stop(signal.SIGKILL)
        self._process.join()

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self._process.is_alive():
                continue
            if not self._is_stopping:
                await asyncio.sleep(_RESTART_SECONDS)
            if not self.stays_down:
                self._start()

    def _start(self) -> None:
        self.starts += 1
        self._is_stopping = False
        self._log = self._logs / f"aggregator-{self.starts}.log"
        self._log.touch()
        where = ["--listen", str(self.endpoint), "--state", str(self.state)]
        arguments = ["aggregator", *where, "--lease", f"{self.lease}s", "--verbose"]
        self._process = _FORKS.Process(target=_serve, args=(arguments, self._log, self.skew))
        self._process.start()


def _serve(arguments: list[str], log: Path, skew: timedelta) -> None:
    # Here, so that only the fork server pays for it.
    from tests.support import preloaded

    # libfaketime, which the hosts use, cannot be loaded into a fork.
    SYSTEM_CLOCK.now = lambda: datetime.now(UTC) + skew  # type: ignore[method-assign]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SEATRIAL_")}
    preloaded.run(arguments, environment, Path.cwd(), [log, log])


def _own_endpoint() -> Endpoint:
    """On a loopback address of this process's own, so no other fleet takes it between starts."""
    host = str(IPv4Address("127.64.0.0") + os.getpid())
    with socket.create_server((host, 0)) as server:
        return Endpoint(host, server.getsockname()[1])
