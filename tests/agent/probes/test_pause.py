import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from seatrial_agent.probes.gpu.maintenance import (
    LONGEST_PAUSE_SECONDS,
    HostMaintenance,
    MaintenanceSign,
)
from seatrial_agent.probes.gpu.resets import ResetWatch
from seatrial_agent.probes.hardware import real_readers
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.readers.gpu.facts import GpuReading
from seatrial_catalog.results.events import Check
from tests.support.clock import ControlledClock
from tests.support.nvml import LOST
from tests.support.probed_node import concerns, xid
from tests.support.sysfs import gpu_address, write

PAUSED = {"unknown GpuProbePaused"}


class Host:
    """A probed node with a /proc and a clock that the test writes."""

    def __init__(self, node, folder):
        self.node, self.proc = node, folder / "proc"
        self.clock = ControlledClock(speed=0, start=10_000)
        self.proc.mkdir()
        self.start()

    def start(self):
        node = self.node
        settings = ProbeSettings(state_dir=node.state, sysfs=node.tree.root, kmsg=node.kmsg)
        signs = HostMaintenance(node.tree.root, proc=self.proc, marker=node.state / "pause")
        self.readers = replace(real_readers(settings), maintenance=signs)
        self.monitor = Monitor(settings, self.readers, self.clock)

    def run(self, *command, uid=0):
        files = {"comm": command[0][:15], "status": f"Name:\tx\nUid:\t{uid}\t{uid}"}
        write(self.proc / "4411", files | {"cmdline": "\0".join(command).encode()})

    def finish(self):
        self.run("sleep")

    async def concerns(self):
        return concerns(await self.monitor.sweep())


@pytest.fixture
def host(node, tmp_path):
    return Host(node, tmp_path)


@pytest.mark.parametrize(
    ("command", "uid", "pauses"),
    [
        ("nvidia-smi --gpu-reset -i 3", 0, True),
        ("nvidia-smi -r", 0, True),
        ("nvidia-installer --silent", 0, True),
        ("driver-manager uninstall_driver", 0, True),
        ("nvidia-smi -q", 0, False),
        ("nvidia-smi -r", 1000, False),
    ],
)
async def test_only_roots_resets_and_installers_are_signs(host, command, uid, pauses):
    host.run(*command.split(), uid=uid)
    assert bool(await host.readers.maintenance.read(again=False)) == pauses


async def test_nvml_is_left_alone_during_a_reset_and_the_gpus_get_time_after_it(host, monkeypatch):
    before = await host.monitor.sweep()
    host.run("nvidia-smi", "--gpu-reset")
    with monkeypatch.context() as patch:
        patch.delattr(type(host.readers.gpu), "read")
        paused = await host.monitor.sweep()
    assert concerns(paused) == PAUSED
    assert paused.busy
    assert paused.inventory == before.inventory
    assert not host.monitor.outcomes[Check.GPU].could_read

    host.finish()
    host.node.nvml.set(3, fabric_state=2, nvlink_recoveries=4)
    for seconds in (300, 301):
        assert await host.concerns() == {f"unknown NvlinkFabricStuck {gpu_address(3)}"}
        host.clock.advance(seconds)
    assert await host.concerns() == {f"fail NvlinkFabricStuck {gpu_address(3)}"}


async def test_a_reading_that_a_reset_overtook_is_thrown_away(host, monkeypatch):
    read = host.readers.gpu.read

    async def overtaken():
        host.run("nvidia-smi", "-r")
        return await read()

    monkeypatch.setattr(host.readers.gpu, "read", overtaken)
    host.node.nvml.set(3, handle=LOST)
    assert await host.concerns() == PAUSED


async def test_an_upgrade_is_no_fault_even_to_a_new_agent_and_its_driver_is_picked_up(host):
    nvml, module = host.node.nvml, host.node.tree.root / "module/nvidia"
    write(module, {"version": "580.95.05"})
    await host.monitor.sweep()
    nvml.set_driver(init="!9")
    host.start()
    assert await host.concerns() == PAUSED
    assert not host.monitor.library_is_stale

    write(module, {"version": "590.44.01"})
    nvml.set_driver(init="!18")
    assert await host.concerns() == PAUSED
    assert host.monitor.library_is_stale

    nvml.set_driver(init=0, driver="590.44.01")
    health = await host.monitor.sweep()
    assert (health.inventory.driver, health.busy) == ("590.44.01", None)
    assert not any(concern.startswith(("fail", "unknown")) for concern in concerns(health))


async def test_an_upgrade_that_never_ends_fails_but_an_operators_pause_lasts(host):
    await host.monitor.sweep()
    host.run("nvidia-installer")
    host.node.nvml.set_driver(init="!9")
    assert await host.concerns() == PAUSED
    host.clock.advance(LONGEST_PAUSE_SECONDS)
    assert await host.concerns() == {"fail DriverNotLoaded"}
    (host.node.state / "pause").touch()
    host.clock.advance(10 * LONGEST_PAUSE_SECONDS)
    host.node.log(xid(79, 1))
    assert await host.concerns() == PAUSED | {f"fail Xid79 {gpu_address(1)}"}


async def test_a_watcher_hears_when_a_pause_ends(host):
    write(host.node.tree.root, {"module/nvidia/initstate": "going"})
    changes = host.monitor.changes()
    assert concerns(await anext(changes)) == PAUSED
    write(host.node.tree.root, {"module/nvidia/initstate": "live"})
    await asyncio.sleep(0)  # For its timer to start.
    host.clock.advance(5)
    assert (await asyncio.wait_for(anext(changes), 45)).busy is None
    await changes.aclose()


@pytest.mark.parametrize(
    ("target", "seconds", "has_tenant", "released"),
    [
        (None, 4, False, {2, 3}),
        ("3", 4, False, {3}),
        ("0000" + gpu_address(3).upper(), 4, False, {3}),
        ("uuid", 4, False, {3}),
        ("3", 0, False, set()),
        ("3", 4, True, set()),
    ],
)
async def test_a_reset_that_is_seen_and_a_good_reading_release_the_xid_that_asked_for_it(
    host, target, seconds, has_tenant, released
):
    if has_tenant:
        host.node.nvml.set(3, pid=1)
    for line in (xid(119, 2), xid(119, 3), xid(79, 3)):
        host.node.log(line)
    uuid = (await host.monitor.sweep()).inventory.gpus[3].uuid
    named = ["-i", uuid if target == "uuid" else target] if target else []
    host.run("nvidia-smi", "--gpu-reset", *named)
    await host.concerns()
    host.clock.advance(seconds)
    await host.concerns()
    host.finish()
    left = {f"fail Xid119 {gpu_address(gpu)}" for gpu in {2, 3} - released}
    assert await host.concerns() == left | {f"fail Xid79 {gpu_address(3)}"}


async def test_an_xid_that_comes_during_the_reset_is_not_released_by_it(host):
    host.node.log(xid(119, 3))
    await host.concerns()
    host.run("nvidia-smi", "-r")
    await host.concerns()
    host.clock.advance(4)
    host.node.log(xid(119, 3))
    await host.concerns()
    host.finish()
    assert await host.concerns() == {f"fail Xid119 {gpu_address(3)}"}


def test_a_slow_sweep_does_not_end_a_reset_that_began_after_its_reading():
    watch, gpus = ResetWatch(), [GpuReading(index=0, pci_address=gpu_address(0))]
    resetting = MaintenanceSign("a GPU is being reset", resets=())
    for sign, read_at in ((resetting, 11), (resetting, 13), (None, 10)):
        watch.note(sign, 7, read_at)
    assert watch.finished(gpus, gpus) == {}
    watch.note(None, 7, 14)
    assert watch.finished(gpus, gpus) == {gpu_address(0): 7}


async def test_a_reset_between_two_sweeps_is_seen(host, monkeypatch):
    host.clock.speed, sightings = 20, []
    note = ResetWatch.note

    def noting(watch, sign, cursor, now):
        sightings.extend([now] if sign else [])
        note(watch, sign, cursor, now)

    monkeypatch.setattr(ResetWatch, "note", noting)
    host.node.log(xid(119, 3))
    async with aclosing(host.monitor.changes()) as changes:
        assert concerns(await anext(changes)) == {f"fail Xid119 {gpu_address(3)}"}
        host.run("nvidia-smi", "-r")
        began = host.clock.monotonic()
        while not concerns(await anext(changes)) >= PAUSED:
            pass
        # By what the agent saw, since a busy machine may stall it for the whole of a short reset.
        while sightings[-1] - sightings[0] < 4:
            await host.clock.sleep(1)
        host.finish()
        while concerns(await anext(changes)):
            assert host.clock.monotonic() - began < 3600
