"""A link fails only once it has had its time to train, and has stayed bad."""

from contextlib import aclosing

import pytest

from seatrial_agent.probes.hardware import real_readers
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.settings import SETTLE_SECONDS, ProbeSettings
from tests.support.clock import ControlledClock
from tests.support.probed_node import ProbedNode, concerns
from tests.support.sysfs import DOWN, gpu_address

UP = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
UNSURE, FAILED = {"unknown PortDown mlx5_1/1"}, {"fail PortDown mlx5_1/1"}
A_DAY = 86_400


class Booted(ProbedNode):
    def start(self, uptime=None, **settings):
        if uptime is not None:
            self.clock = ControlledClock(speed=0, start=uptime)
        paths = {"state_dir": self.state, "sysfs": self.tree.root, "kmsg": self.kmsg}
        given = ProbeSettings(**paths | {"disabled": frozenset({"gpu"})} | settings)
        self.probes = Monitor(given, real_readers(given), self.clock)

    async def after(self, *pauses):
        """What the last of several sweeps shows, each after a pause of that many seconds."""
        for seconds in pauses:
            self.clock.advance(seconds)
            health = await self.probes.sweep()
        return concerns(health)

    def log_now(self, text):
        self._sequence += 1
        with self.kmsg.open("a") as file:
            file.write(f"6,{self._sequence},{self.clock.monotonic() * 1e6:.0f},-;{text}\n")


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Booted(tmp_path, monkeypatch, gpus=4, ports=4)


async def test_a_port_that_is_still_down_after_a_boot_fails_only_when_its_time_is_up(node):
    node.tree.set_port("mlx5_1", **DOWN)
    node.start(uptime=20, expect_ports="4x400")
    assert await node.after(0, 60, 60, SETTLE_SECONDS - 141) == UNSURE
    assert await node.after(2) == FAILED


async def test_on_a_settled_node_it_takes_three_readings_and_some_seconds(node):
    node.start(uptime=A_DAY)
    assert await node.after(0) == set()
    node.tree.set_port("mlx5_1", **DOWN)
    assert await node.after(0, 0, 0, 14) == UNSURE
    node.tree.set_port("mlx5_1", **UP)
    assert await node.after(1) == set()
    node.tree.set_port("mlx5_1", **DOWN)
    assert await node.after(0, 60) == UNSURE
    node.start()
    assert await node.after(0) == FAILED, "a restart of the agent starts nothing afresh"


async def test_a_port_that_has_failed_is_not_good_until_it_has_stayed_so(node):
    node.tree.set_port("mlx5_1", **DOWN)
    node.start(uptime=A_DAY)
    assert await node.after(0, 8, 8) == FAILED
    node.tree.set_port("mlx5_1", **UP)
    assert await node.after(1, 5) == UNSURE
    node.tree.set_port("mlx5_1", **DOWN)
    assert await node.after(1) == FAILED
    node.tree.set_port("mlx5_1", **UP)
    assert await node.after(1, 8, 8) == set()


async def test_flaps_while_links_train_are_not_counted(node):
    node.start(uptime=20)
    await node.after(0)
    node.tree.set_counters("mlx5_1", link_downed=5)
    assert await node.after(60, SETTLE_SECONDS) == set()
    node.tree.set_counters("mlx5_1", link_downed=8)
    assert await node.after(60) == {"fail PortFlapping mlx5_1/1"}


@pytest.mark.parametrize(("card", "then"), [("mlx5_1", UNSURE), (None, FAILED)])
async def test_only_a_fabric_card_that_is_loaded_again_gets_new_time(node, card, then):
    node.start(uptime=A_DAY)
    await node.after(0)
    address = node.tree.card(card).name if card else "0000:f1:00.5"
    node.log_now(f"mlx5_core {address}: firmware version: 28.43.1014")
    node.tree.set_port("mlx5_1", **DOWN)
    assert await node.after(0, 60, 60) == then


async def test_ports_that_all_vanish_at_once_are_a_driver_that_is_reloading(node):
    node.start(uptime=A_DAY)
    await node.after(0)
    for port in range(4):
        node.tree.remove(f"mlx5_{port}")
    assert {one.split()[0] for one in await node.after(0, 60, 60)} == {"unknown"}
    assert "fail PortMissing mlx5_0/1" in await node.after(SETTLE_SECONDS)


@pytest.mark.parametrize("sign", ["kernel log", "nvml"])
async def test_nvlinks_get_their_time_from_when_the_driver_was_loaded(node, sign):
    node.start(uptime=A_DAY, disabled=frozenset())
    if sign == "nvml":
        node.nvml.set_driver(init="!9")
        await node.after(0)
        node.nvml.set_driver(init=0)
    else:
        node.log_now("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.82.07")
    node.nvml.set(1, active_nvlinks=12)
    assert await node.after(5, 60, 60) == {f"unknown NvlinkDown {gpu_address(1)}"}
    assert await node.after(SETTLE_SECONDS) == {f"fail NvlinkDown {gpu_address(1)}"}


async def test_a_run_that_asks_for_a_reading_gets_the_confirmed_one(node):
    node.tree.set_port("mlx5_1", **DOWN)
    node.start(uptime=A_DAY)
    node.clock.speed = 200
    assert concerns(await node.probes.confirmed_sweep()) == FAILED


async def test_a_port_that_goes_down_is_noticed_long_before_the_next_sweep(node):
    node.start(uptime=A_DAY, interval_seconds=3600)
    node.clock.speed = 100
    async with aclosing(node.probes.changes()) as changes:
        await anext(changes)
        node.tree.set_port("mlx5_1", **DOWN)
        assert [concerns(await anext(changes)) for _ in range(2)] == [UNSURE, FAILED]
    assert node.clock.monotonic() < A_DAY + 3600


async def test_a_card_that_keeps_resetting_does_not_excuse_another_port_for_ever(node):
    node.start(uptime=A_DAY)
    await node.after(0)
    node.tree.set_port("mlx5_1", **DOWN)
    for _ in range(6):
        node.log_now(f"mlx5_core {node.tree.card('mlx5_0').name}: Fatal error 3 detected")
        found = await node.after(0, SETTLE_SECONDS / 2)
    assert found == FAILED
