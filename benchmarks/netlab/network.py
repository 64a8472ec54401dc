"""The lab's network: a leaf for each rack and rail, and a spine for each rail.

    host ── data0 (shaped) ── its rack's leaf on rail 0 ── uplink ── the spine of rail 0
      ├──── data1 (shaped) ── its rack's leaf on rail 1 ── uplink ── the spine of rail 1
      └──── mgmt0 ── management bridge, where the aggregator listens

Everything is inside namespaces of its own, with no route out.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.netlab.faults import Fault, Leaf
from benchmarks.netlab.layout import Host, Layout, nic

AGGREGATOR_ADDRESS = "10.76.0.254"

_PREFIX = "seatrial-lab"


class Network:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._switch = f"{_PREFIX}-{os.getpid()}-switch"

    def inside(self, host: Host | None) -> list[str]:
        """The prefix that runs a command on a host, or with None beside the aggregator."""
        return ["ip", "netns", "exec", self._namespace(host) if host else self._switch]

    def build(self) -> None:
        _run(f"ip netns add {self._switch}")
        self._on_switch("link set lo up")
        self._on_switch("link add management up type bridge")
        self._on_switch(f"address add {AGGREGATOR_ADDRESS}/24 dev management")
        for rail in range(self.layout.rails):
            self._on_switch(f"link add spine-{rail} up type bridge")
            for rack in self.layout.racks:
                leaf = _bridge(Leaf(rack, rail))
                self._on_switch(f"link add {leaf} up type bridge")
                self._on_switch(f"link add {leaf}-up type veth peer name {leaf}-down")
                self._on_switch(f"link set {leaf}-up master {leaf} up")
                self._on_switch(f"link set {leaf}-down master spine-{rail} up")
        for host in self.layout.hosts:
            _run(f"ip netns add {self._namespace(host)}")
            _run(f"ip -n {self._namespace(host)} link set lo up")
            self._plug(host, "mgmt0", host.management_address, bridge="management")
            for rail in range(self.layout.rails):
                leaf = _bridge(Leaf(host.rack, rail))
                self._plug(host, nic(rail), host.address(rail), bridge=leaf)
                self._shape(self._namespace(host), nic(rail), self.layout.mbits)

    @contextmanager
    def fault(self, fault: Fault) -> Iterator[None]:
        """Plant a fault, and repair it afterwards."""
        host, full = fault.host, self.layout.mbits
        with ExitStack() as repairs:
            for rail in fault.slow_rails:
                self._shape(self._namespace(host), nic(rail), full // 2)
                repairs.callback(self._shape, self._namespace(host), nic(rail), full)
            for port in self._slow_ports(fault):
                self._shape(self._switch, port, full // 2)
                repairs.callback(_run, f"tc -n {self._switch} qdisc del dev {port} root")
            for rail in range(self.layout.rails) if fault.cut_off else ():
                port, leaf = _port(host, nic(rail)), _bridge(Leaf(host.rack, rail))
                self._on_switch(f"link set {port} nomaster")
                repairs.callback(self._on_switch, f"link set {port} master {leaf}")
            yield

    def _slow_ports(self, fault: Fault) -> Iterator[str]:
        if leaf := fault.slow_leaf:
            below = (host for host in self.layout.hosts if host.rack == leaf.rack)
            yield from (_port(host, nic(leaf.rail)) for host in below)
        for rail in range(self.layout.rails) if fault.slow_uplink else ():
            for end in ("up", "down"):
                yield f"{_bridge(Leaf(fault.host.rack, rail))}-{end}"

    def _namespace(self, host: Host) -> str:
        return f"{_PREFIX}-{os.getpid()}-{host.name}"

    def _plug(self, host: Host, interface: str, address: str, *, bridge: str) -> None:
        namespace, port = self._namespace(host), _port(host, interface)
        self._on_switch(f"link add {port} type veth peer name {interface} netns {namespace}")
        self._on_switch(f"link set {port} master {bridge} up")
        _run(f"ip -n {namespace} address add {address}/24 dev {interface}")
        _run(f"ip -n {namespace} link set {interface} up")

    def _shape(self, namespace: str, interface: str, mbits: int) -> None:
        limit = f"tbf rate {mbits}mbit burst {self.layout.burst_kib}kb latency 50ms"
        _run(f"tc -n {namespace} qdisc replace dev {interface} root {limit}")

    def _on_switch(self, command: str) -> None:
        _run(f"ip -n {self._switch} {command}")


def _bridge(leaf: Leaf) -> str:
    return f"{leaf.rack}-{leaf.rail}"


def _port(host: Host, interface: str) -> str:
    """The switch's end of a host's cable."""
    return f"{interface}-{host.index}"


@contextmanager
def network(layout: Layout) -> Iterator[Network]:
    lab = Network(layout)
    try:
        _remove_namespaces()
        lab.build()
        yield lab
    finally:
        _remove_namespaces()


def namespaces() -> list[str]:
    return [path.name for path in Path("/run/netns").glob(f"{_PREFIX}-*")]


def _remove_namespaces() -> None:
    """Ours, and those of any lab that was killed before it could remove its own."""
    for name in namespaces():
        owner = name.removeprefix(f"{_PREFIX}-").partition("-")[0]
        if owner == str(os.getpid()) or not Path("/proc", owner).exists():
            subprocess.run(["ip", "netns", "delete", name], check=False, start_new_session=True)


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True, capture_output=True, text=True)
