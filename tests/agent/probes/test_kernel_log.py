"""The kernel log's latch, fed from a file or a FIFO."""

import asyncio
import os
from contextlib import aclosing

import pytest

from seatrial_agent.probes.kernel.records import Kmsg
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from tests.support.probed_node import concerns, xid
from tests.support.sysfs import gpu_address

GPU3, GPU5 = gpu_address(3), gpu_address(5)
RESET_DONE = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


def log_only(node, boot="first"):
    return Monitor(
        ProbeSettings(state_dir=node.state), Readers(kernel=Kmsg(node.kmsg), boot_id=boot)
    )


async def test_a_jobs_own_errors_and_a_non_fatal_link_error_fail_nothing(node):
    for number in (13, 31, 43, 45):
        node.log(xid(number, 3))
    node.log(xid(145, 5, "RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x0 0x0)"))
    assert concerns(await log_only(node).sweep()) == {f"warn Xid145 {GPU5}"}


async def test_a_line_written_from_user_space_fails_nothing(node):
    node.log(xid(79, 3), priority=12)
    assert concerns(await log_only(node).sweep()) == {f"warn Xid79 {GPU3}"}


async def test_faults_outlive_a_restart_and_the_log_that_held_them_but_not_a_reboot(node):
    node.log(xid(48, 3))
    node.log("nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): 20034, Fatal, Link 12 LTSSM Fault Up")
    node.log(f"NVRM: The NVIDIA GPU {GPU5}")
    node.log("NVRM: fallen off the bus and is not responding to commands.")
    expected = {f"fail Xid48 {GPU3}", "fail SXid20034 0000:c4:00.0", f"fail GpuLost {GPU5}"}
    assert concerns(await log_only(node).sweep()) == expected
    node.kmsg.write_text("")
    async with aclosing(log_only(node).changes()) as changes:
        assert concerns(await anext(changes)) == expected
    assert concerns(await log_only(node, boot="second").sweep()) == set()


async def test_an_uncorrected_memory_error_outlives_a_reboot_until_it_is_cleared(node):
    node.log("EDAC MC2: 1 UE memory read error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0")
    failed = concerns(await log_only(node).sweep())
    assert [one.split()[:2] for one in failed] == [["fail", "MemoryUncorrected"]]
    node.kmsg.write_text("")
    assert concerns(await log_only(node, boot="second").sweep()) == failed
    assert concerns(await log_only(node, boot="second").clear()) == set()
    assert concerns(await log_only(node, boot="third").sweep()) == set()


async def test_a_new_boot_is_read_from_its_start(node):
    node.log(xid(13, 3))
    await log_only(node).sweep()
    node.kmsg.write_text(f"4,7,1000,-;{xid(48, 5)}\n")
    assert concerns(await log_only(node, boot="second").sweep()) == {f"fail Xid48 {GPU5}"}


async def test_a_restart_does_not_count_a_line_twice(node):
    node.log(xid(69, 3))
    for _ in range(2):
        assert concerns(await log_only(node).sweep()) == set()
    node.log(xid(69, 3))
    for _ in range(2):
        assert concerns(await log_only(node).sweep()) == {f"warn Xid69 {GPU3}"}


async def test_clearing_releases_all_eight_faults_for_good_but_not_the_next(node):
    for gpu in range(8):
        node.log(xid(79, gpu))
    monitor = log_only(node)
    assert len(concerns(await monitor.sweep())) == 8
    assert concerns(await monitor.clear()) == set()
    assert concerns(await log_only(node).sweep()) == set()
    node.log(xid(79, 3))
    assert concerns(await monitor.sweep()) == {f"fail Xid79 {GPU3}"}


async def test_a_reset_releases_only_that_gpus_faults_that_a_reset_cures(node):
    for number, gpu in ((119, 3), (79, 3), (119, 5)):
        node.log(xid(number, gpu))
    node.log(xid(154, 3, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"))
    monitor = log_only(node)
    assert len(concerns(await monitor.sweep())) == 4
    node.log(xid(154, 3, RESET_DONE))
    expected = {f"fail Xid79 {GPU3}", f"fail Xid119 {GPU5}"}
    assert concerns(await monitor.sweep()) == expected
    assert concerns(await log_only(node).sweep()) == expected


async def test_a_reset_that_nvml_shows_releases_what_came_before_it(node):
    node.log(xid(48, 3))
    node.nvml.set(3, ecc_uncorrected=1)
    monitor = node.monitor()
    assert concerns(await monitor.sweep()) == {f"fail Xid48 {GPU3}", f"fail EccUncorrected {GPU3}"}
    node.nvml.set(3, ecc_uncorrected=0)
    node.log(xid(119, 3))
    assert concerns(await monitor.sweep()) == {f"fail Xid119 {GPU3}"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_saved_log_is_read_to_its_last_character(node, encoding):
    node.kmsg.write_text(node.record(xid(79, 3)).rstrip(), encoding=encoding)
    assert concerns(await log_only(node).sweep()) == {f"fail Xid79 {GPU3}"}


async def test_an_unreadable_log_is_unknown(node):
    node.kmsg.unlink()
    assert concerns(await log_only(node).sweep()) == {"unknown KernelLogUnreadable"}


async def test_records_that_the_kernel_overwrote_are_admitted(node, monkeypatch):
    node.log(xid(48, 3))
    read, errors = os.read, [BrokenPipeError()]

    def overrun_once(descriptor, size):
        if errors:
            raise errors.pop()
        return read(descriptor, size)

    monkeypatch.setattr(os, "read", overrun_once)
    assert concerns(await log_only(node).sweep()) == {"warn KernelLogOverrun", f"fail Xid48 {GPU3}"}


@pytest.mark.parametrize("content", ["", "{", '{"schemaVersion": 1}'])
async def test_damaged_state_loses_no_fault_that_the_log_still_holds(node, content):
    node.log(xid(48, 3))
    await log_only(node).sweep()
    (node.state / "probes.json").write_text(content)
    assert concerns(await log_only(node).sweep()) == {f"fail Xid48 {GPU3}"}


async def test_a_new_fault_is_reported_without_waiting_for_a_sweep(node):
    node.kmsg.unlink()
    os.mkfifo(node.kmsg)
    writer = os.open(node.kmsg, os.O_RDWR)
    async with aclosing(node.monitor(interval_seconds=3600).changes()) as changes:
        assert concerns(await anext(changes)) == set()
        for gpu in (3, 5):
            os.write(writer, node.record(xid(79, gpu)).encode())
            health = await asyncio.wait_for(anext(changes), 30)
            assert f"fail Xid79 {gpu_address(gpu)}" in concerns(health)
    os.close(writer)


async def test_a_new_fault_brings_a_sweep_forward_so_that_its_reset_is_seen(node):
    monitor = node.monitor(interval_seconds=3600)
    async with aclosing(monitor.changes()) as changes, asyncio.timeout(30):
        await anext(changes)
        node.nvml.set(3, ecc_uncorrected=1)
        node.log(xid(48, 3))
        while f"fail EccUncorrected {GPU3}" not in concerns(await anext(changes)):
            pass
    node.nvml.set(3, ecc_uncorrected=0)
    assert concerns(await monitor.sweep()) == set()


async def test_a_storm_is_read_in_bounded_pieces_and_buries_no_fault(node):
    node.kmsg.write_text("".join(node.record(xid(13, 3)) for _ in range(20_000)))
    node.log(xid(79, 5))
    batch = Kmsg(node.kmsg).read()
    assert batch.more
    assert len(batch.records) < 2500
    assert concerns(await log_only(node).sweep()) == {f"fail Xid79 {GPU5}"}
    assert (node.state / "probes.json").stat().st_size < 2000


async def test_a_log_that_never_ends_is_unknown_and_does_not_hold_up_a_sweep(node):
    node.kmsg.write_bytes(b"6,1,1,-;noise\n" * 600_000)
    assert concerns(await log_only(node).sweep()) == {"unknown KernelLogBehind"}


FATAL = "PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer, (Receiver ID)"


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ("0000:42:00.0", f"fail PcieFatalError {gpu_address(3)}"),
        ("0000:42:04.0", "fail PcieFatalError 0001:04:00.0"),
        ("0000:40:01.0", "fail PcieFatalError 0000:40:01.0"),
        ("0000:e0:01.0", "warn PcieFatalError 0000:e0:01.0"),
    ],
)
async def test_a_pcie_ports_error_is_put_on_the_gpu_or_nic_behind_it(node, port, expected):
    node.log(f"pcieport {port}: {FATAL}")
    assert concerns(await node.monitor(disabled=frozenset({"gpu"})).sweep()) == {expected}


async def test_a_wedged_nic_fails_and_stays_failed_when_the_agent_restarts(node):
    card = node.tree.card("mlx5_2").name
    for _ in range(4):
        node.log(f"mlx5_core {card} ib2: TX timeout detected")
    for _ in range(2):
        health = await node.monitor(disabled=frozenset({"gpu"})).sweep()
        assert concerns(health) == {f"fail NicTransmitTimeout {card}"}
        node.kmsg.write_text("")


async def test_a_card_that_keeps_crashing_is_not_forgiven_by_a_restart_of_the_agent(node):
    card = node.tree.card("mlx5_2").name
    for expected in ("warn", "warn", "fail", "fail", "fail"):
        node.log(f"mlx5_core {card}: Fatal error 5 detected")
        node.log(f"mlx5_core {card}: health recovery succeeded")
        health = await node.monitor(disabled=frozenset({"gpu"})).sweep()
        assert concerns(health) == {f"{expected} NicFirmwareFailed {card}"}


async def test_a_card_outside_the_fabric_only_warns(node):
    node.tree.add_roce("mlx5_9", "front0")
    card = node.tree.card("mlx5_9").name
    node.log(f"mlx5_core {card}: Fatal error 1 detected")
    health = await node.monitor(disabled=frozenset({"gpu"})).sweep()
    assert concerns(health) == {f"warn NicFirmwareFailed {card}"}
