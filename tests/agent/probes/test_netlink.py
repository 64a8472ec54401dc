"""Link state through pyroute2, on veth links in a network namespace of the test's own."""

import ctypes
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from seatrial_agent.probes.monitor import Monitor, open_monitor
from seatrial_agent.probes.network.reader import SysfsNetwork
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from tests.support.needs import need
from tests.support.probed_node import concerns
from tests.support.sysfs import Sysfs

CLONE_NEWNET = 0x40000000


def ip(command):
    return subprocess.check_output(["ip", *command.split()], text=True)


def set_peer(state):
    ip(f"link set peer0 {state}")
    deadline = time.monotonic() + 10
    while ("state UP" in ip("link show rail0")) != (state == "up"):
        assert time.monotonic() < deadline, "the kernel did not settle the link's state"


@pytest.fixture
def veth():
    """Moves this thread, and so what it starts, into a new namespace that ends with the test."""
    need(shutil.which("ip"), "iproute2")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as home:
        need(libc.unshare(CLONE_NEWNET) == 0, "the right to make network namespaces")
        try:
            ip("link add rail0 mtu 9000 up type veth peer name peer0")
            set_peer("up")
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


async def test_the_collectives_interface_is_followed_through_a_flap(veth):
    monitor = open_monitor(ProbeSettings(device="cpu", interface="rail0", settle_seconds=0))
    health = await monitor.sweep()
    assert [finding.code for finding in health.findings] == ["InterfaceUp"]
    assert health.facts["network"]["interface"]["mtu"] == 9000
    set_peer("down")
    assert concerns(await monitor.sweep()) == {"fail InterfaceDown rail0"}
    set_peer("up")
    assert concerns(await monitor.sweep()) == {"warn CarrierFlapping rail0"}


async def test_a_cpus_rails_are_its_interfaces_and_each_link_is_judged(veth):
    ip("link set lo up")
    monitor = open_monitor(
        ProbeSettings(device="cpu", rail_interfaces=("lo", "rail0"), settle_seconds=0)
    )
    assert (await monitor.sweep()).inventory.rail_nics == ("lo", "rail0")
    set_peer("down")
    assert concerns(await monitor.sweep()) == {"fail InterfaceDown rail0"}


async def test_an_interface_that_does_not_exist_is_no_hardware_fault(veth):
    health = await open_monitor(ProbeSettings(device="cpu", interface="rail9")).sweep()
    assert concerns(health) == {"unknown InterfaceUnreadable rail9"}


async def test_a_live_roce_port_takes_its_interfaces_state_from_netlink(veth, tmp_path):
    tree = Sysfs.server(tmp_path / "sys", gpus=0, ports=1, kind="roce")
    reader = SysfsNetwork(tree.root, live=True, interface=None)
    monitor = Monitor(ProbeSettings(settle_seconds=0), Readers(network=reader))
    assert concerns(await monitor.sweep()) == set()
    ip("link set rail0 mtu 1500")
    set_peer("down")
    assert concerns(await monitor.sweep()) == {"fail NetdevDown mlx5_0/1", "warn RoceMtu mlx5_0/1"}
