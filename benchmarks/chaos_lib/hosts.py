"""An aggregator and four CPU agents, as real processes that run real ranks."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import grpc
import psutil

from benchmarks.chaos_lib.machine import small_disk
from benchmarks.chaos_lib.promises import Report
from benchmarks.chaos_lib.relay import Relay
from benchmarks.netlab.services import Services, wait_for
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from tests.support.cluster import ALL_REDUCE, workers

NODES = ("node-0", "node-1", "node-2", "node-3")
RELAYED = NODES[:2]
LEASE = 2
DEADLINE = 60
_CALL: dict[str, Any] = {"timeout": 30, "wait_for_ready": True}


class Hosts:
    def __init__(self, services: Services, stack: ExitStack) -> None:
        self.services = services
        self.start_aggregator()
        self.relays = {n: stack.enter_context(closing(Relay(services.address))) for n in RELAYED}
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
        channel = stack.enter_context(grpc.insecure_channel(services.address, options))
        self._control = ControlServiceStub(channel)
        for node in NODES:
            self.start_agent(node)
        self.await_idle()

    def start_aggregator(self, env: dict[str, str] | None = None) -> None:
        self.services.start_aggregator("--lease", f"{LEASE}s", env=env)

    def start_agent(self, node: str, env: dict[str, str] | None = None) -> None:
        address = self.relays[node].address if node in RELAYED else self.services.address
        self.services.start_agent(node, "--device", "cpu", "--aggregator", address, env=env)

    def begin(self, name: str) -> None:
        domain, variant = ALL_REDUCE.split("/")
        spec = {
            "categories": [{"domain": domain, "variant": variant}],
            # The ranks share their cores, so a threshold that any speed meets decides.
            "thresholds": {"busBandwidthGBps": "value > 0"},
            "repeatCount": 2,
            "deadline": f"{DEADLINE}s",
        }
        document = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "Certification", "spec": spec}
        text = json.dumps(document | {"metadata": {"name": name}})
        self._control.StartCertification(pb.StartCertificationRequest(document=text), **_CALL)

    def report(self, name: str) -> Report:
        answer = self._control.GetReport(pb.GetReportRequest(name=name), **_CALL)
        return dict(json.loads(answer.json))

    def ranks(self) -> list[psutil.Process]:
        running = self.services.processes.keys() & NODES
        return [rank for node in sorted(running) for rank in workers(self.services, node)[1]]

    def await_idle(self) -> None:
        """Until every agent is back, no run holds a node, and no rank is left."""

        def idle() -> bool:
            nodes = json.loads(self._control.ListNodes(pb.ListNodesRequest(), **_CALL).json)[
                "nodes"
            ]
            free = [n for n in nodes if n["connected"] and "hardware" in n and "heldBy" not in n]
            return len(free) == len(NODES) and not self.ranks()

        wait_for(idle, "every node to be back, with no lease or worker left")

    def await_end(self, name: str, *, began: float) -> Report:
        left = began + DEADLINE + 2 * LEASE - time.monotonic()
        wait_for(lambda: self.report(name)["result"] != "RUNNING", "its deadline", seconds=left)
        return self.report(name)


@contextmanager
def hosts(folder: Path) -> Iterator[Hosts]:
    """The aggregator gets a small disk of its own, which takes root."""
    with ExitStack() as stack:
        services = Services(folder)
        stack.enter_context(small_disk(services.state))
        yield Hosts(stack.enter_context(services), stack)
