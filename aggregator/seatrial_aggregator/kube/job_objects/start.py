"""Starts torchrun or mpirun in a pod. It runs in the user's image, on any Python from 3.8.

A Job cannot say which index goes to which node, so the pods first meet at pod 0, which ranks them
in the order of the `nodes` file. For MPI the same connections then take the place of SSH: mpirun
calls this file as its remote shell, and pod 0 passes each daemon's command on. Only pod 0 listens,
and every message is signed with a key drawn from the launch's token and both sides' nonces.
"""

from __future__ import annotations

import hmac
import importlib.util
import json
import os
import queue
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

SETUP_ERROR = 78
"""The exit code of a pod that could not start the workload, which is no fault of its node."""

_LONGEST_LINE = 1 << 20
_GREETING_SECONDS = 20
_LEAST_LOCKED_BYTES = 64 << 20
_CAP_IPC_LOCK = 1 << 14
_HOST = "seatrial-rank-"


class Channel:
    def __init__(self, connection: socket.socket, *, listens: bool) -> None:
        self.connection = connection
        self._lines = connection.makefile("rb")
        connection.settimeout(_GREETING_SECONDS)
        mine = os.urandom(16).hex().encode() + b"\n"
        connection.sendall(mine)
        theirs = self._lines.readline(len(mine))
        nonces = mine + theirs if listens else theirs + mine
        self._key = hmac.digest(os.environ["SEATRIAL_TOKEN"].encode(), nonces, "sha256")
        # The two directions count apart, so no message can be replayed or reflected.
        self._sent, self._received = int(listens), int(not listens)

    def send(self, **message: Any) -> None:
        body = json.dumps(message).encode() + b"\n"
        self._sent += 2
        self.connection.sendall(self._signature(self._sent, body) + body)

    def receive(self) -> Any:
        line = self._lines.readline(_LONGEST_LINE)
        self._received += 2
        if not hmac.compare_digest(line[:64], self._signature(self._received, line[64:])):
            raise ConnectionError("a message was wrongly signed" if line else "it hung up")
        self.connection.settimeout(None)
        return json.loads(line[64:])

    def _signature(self, number: int, body: bytes) -> bytes:
        return hmac.digest(self._key, b"%d " % number + body, "sha256").hex().encode()


class Meeting:
    """Pod 0's side."""

    def __init__(self) -> None:
        self.ranked: list[Channel] = []
        self._arrivals: queue.Queue[tuple[Any, Channel]] = queue.Queue()
        address = os.environ["POD_IP"]
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._server = socket.create_server((address, _meeting_port()), family=family, backlog=4096)
        _in_background(self._accept)

    def rank(self) -> None:
        pods: dict[int, tuple[Any, Channel]] = {}
        while len(pods) < int(os.environ["NNODES"]):
            pod, channel = self._arrivals.get()
            pods[pod["index"]] = pod, channel
        nodes = Path(__file__).with_name("nodes").read_text().split()
        places = {node: place for place, node in enumerate(nodes)}
        order = sorted(pods, key=lambda index: (places.get(pods[index][0]["node"], 0), index))
        self.ranked = [pods[index][1] for index in order]
        for rank, channel in enumerate(self.ranked):
            channel.send(rank=rank, first=pods[order[0]][0]["address"])

    def _accept(self) -> None:
        while True:
            with suppress(ConnectionError):
                _in_background(self._greet, self._server.accept()[0])

    def _greet(self, connection: socket.socket) -> None:
        try:
            channel = Channel(connection, listens=True)
            message = channel.receive()
            channel.send()
            if "command" not in message:
                self._arrivals.put((message, channel))
                return
            pod = self.ranked[message["rank"]]
            pod.send(command=message["command"])
            channel.send(**pod.receive())
        except OSError:
            connection.close()


def _call(host: str, **message: Any) -> Channel:
    channel = Channel(socket.create_connection((host, _meeting_port()), 10), listens=False)
    channel.send(**message)
    channel.receive()
    return channel


def _meet() -> tuple[Meeting | None, Channel, Any]:
    """Wait for as long as it takes. The launcher knows whether the others are still queued."""
    index, address = int(os.environ["NODE_RANK"]), os.environ["POD_IP"]
    meeting = Meeting() if index == 0 else None
    host = address if meeting else os.environ["MASTER_ADDR"]
    attempts = 0
    while True:
        try:
            channel = _call(host, index=index, node=os.environ["NODE_NAME"], address=address)
            break
        except OSError as error:
            attempts += 1
            if attempts % 60 == 10:
                _say(f"waiting for pod 0 at {host}: {error}")
            time.sleep(min(attempts / 20, 1))
    if meeting:
        meeting.rank()
    return meeting, channel, channel.receive()


def _torch(arguments: list[str]) -> NoReturn:
    if not importlib.util.find_spec("torch"):
        _refuse(f"the image's {sys.executable} has no torch.")
    if arguments[0] == "--" and not Path(arguments[1]).exists():
        _refuse(f"the image has no {arguments[1]}.")
    _, _, place = _meet()
    for prefix in ("", "PET_"):
        os.environ[f"{prefix}NODE_RANK"] = str(place["rank"])
        os.environ[f"{prefix}MASTER_ADDR"] = place["first"]
    del os.environ["SEATRIAL_TOKEN"]
    recorder = str(Path(__file__).with_name("recorder.py"))
    os.execv(sys.executable, [sys.executable, recorder, "-m", "torch.distributed.run", *arguments])


def _mpi(mpirun: str, binary: str, *arguments: str) -> int:
    if not shutil.which(mpirun):
        _refuse(f"the image has no {mpirun}. Set mpirunPath.")
    if not shutil.which(binary) and not Path(binary).exists():
        _refuse(f"the image has no {binary}.")
    meeting, channel, _ = _meet()
    if not meeting:
        return _serve(channel)
    _in_background(_serve, channel)
    slots, count = int(os.environ["NPROC_PER_NODE"]), len(meeting.ranked)
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm", prefix="hosts-") as hosts:
        # Under its real name, mpirun would put its own pod first.
        hosts.writelines(f"{_HOST}{rank} slots={slots}\n" for rank in range(count))
        hosts.flush()
        # With no count among the arguments, mpirun fills every slot.
        command = [mpirun, "--hostfile", hosts.name, *arguments]
        status = subprocess.call(command, env={**_mpi_settings(), **os.environ})
    for pod in meeting.ranked:
        with suppress(OSError):
            pod.send()
    return status if status >= 0 else 128 - status


def _mpi_settings() -> dict[str, str]:
    """Open MPI 4 reads the first of each pair, and Open MPI 5 the second."""
    shell = f"{sys.executable} {Path(__file__).absolute()} shell"
    pairs: dict[tuple[str, ...], str] = {
        ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"): "1",
        ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"): shell,
        ("OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"): "1",
        ("OMPI_MCA_if_base_do_not_resolve", "PRTE_MCA_prte_do_not_resolve"): "1",
        ("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"): "none",
        ("OMPI_MCA_plm_rsh_num_concurrent", "PRTE_MCA_plm_ssh_num_concurrent"): "65536",
        ("OMPI_MCA_routed",): "direct",
    }
    if "eth0" in dict(socket.if_nameindex()).values():
        # An attached fabric interface need not reach the other pods.
        pairs["OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"] = "eth0"
    return {name: value for names, value in pairs.items() for name in names}


def _serve(channel: Channel) -> int:
    """Run mpirun's daemon. Pod 0 has the output, so it alone exits with mpirun's status."""
    while command := channel.receive().get("command"):
        channel.send(status=subprocess.call(["sh", "-c", command], stdin=subprocess.DEVNULL))
    return 0


def _shell(host: str, words: list[str]) -> int:
    # mpirun wraps each MCA value in double quotes, within which a shell would still expand it.
    quoted = [shlex.quote(w[1:-1]) if len(w) > 1 and w[0] == w[-1] == '"' else w for w in words]
    channel = _call(os.environ["POD_IP"], rank=int(host[len(_HOST) :]), command=" ".join(quoted))
    return int(channel.receive()["status"])


def _raise_limits() -> None:
    for limit in (resource.RLIMIT_MEMLOCK, resource.RLIMIT_NOFILE):
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    lockable = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    has_rdma = any(Path("/dev/infiniband").glob("uverbs*"))
    uses_rdma = has_rdma and os.environ.get("NCCL_IB_DISABLE") != "1"
    if uses_rdma and os.environ["NNODES"] != "1" and 0 <= lockable < _LEAST_LOCKED_BYTES:
        capabilities = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
        if not int(capabilities, 16) & _CAP_IPC_LOCK:
            _refuse(
                f"RDMA must lock memory, and this container may lock only {lockable} bytes. Add "
                "securityContext: {capabilities: {add: [IPC_LOCK]}}, in a namespace whose Pod "
                "Security level allows that, or raise the container runtime's limit."
            )


def _meeting_port() -> int:
    return int(os.environ["MASTER_PORT"]) + 1


def _in_background(function: Any, *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _say(message: str) -> None:
    print(f"seatrial: {message}", file=sys.stderr, flush=True)


def _refuse(message: str) -> NoReturn:
    _say(message)
    sys.exit(SETUP_ERROR)


def main(mode: str, *arguments: str) -> int:
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if mode == "shell":
            return _shell(arguments[0], list(arguments[1:]))
        if not os.environ.get("SEATRIAL_TOKEN"):
            _refuse("the launch has no token.")
        _raise_limits()
        if mode == "torch":
            _torch(list(arguments))
        return _mpi(*arguments)
    except OSError as error:
        _say(f"lost touch with the other pods: {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
