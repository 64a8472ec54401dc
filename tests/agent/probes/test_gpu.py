"""The GPU probe, through the real binding and a real child process, against the shim."""

import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from seatrial_agent.probes.gpu.nvml import NvmlReader
from seatrial_agent.probes.hardware import real_readers
from seatrial_agent.probes.host import SysfsHost, sees_host_processes
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.findings import Status, overall
from tests.support.clock import ControlledClock
from tests.support.nvml import CRASH, DEADLOCK, H100, H100_PCIE, HANG, L40S, LOST, UNSUPPORTED
from tests.support.probed_node import concerns
from tests.support.sysfs import Sysfs, gpu_address, write

GPU3 = gpu_address(3)
A_DAY = 86_400


def gpus_only(*, uptime=A_DAY, host=None):
    return Monitor(
        ProbeSettings(settle_seconds=0 if uptime == A_DAY else 600),
        Readers(gpu=NvmlReader(20), host=host),
        ControlledClock(speed=0, start=uptime),
    )


async def test_a_healthy_node_passes_and_lists_its_hardware(node):
    health = await node.monitor().sweep()
    assert overall(health.findings) is Status.PASS
    assert health.busy is None
    inventory = health.inventory
    assert (inventory.hardware, inventory.fabric) == ("h100-sxm-ib", "ib")
    assert [gpu.pci_address for gpu in inventory.gpus] == list(map(gpu_address, range(8)))
    assert inventory.nvlink_domain is None
    assert health.facts["gpu"]["gpus"][0]["temperature"] == 34


@pytest.mark.parametrize(
    ("change", "links"),
    [
        ({"pcie_generation": 1, "pcie_width": 8}, (63, 18)),
        ({"max_pcie_generation": 4}, (31.5, 18)),
        ({"p2p_status": 5}, (63, None)),
    ],
)
async def test_the_inventory_has_the_links_that_floors_are_derived_from(node, change, links):
    node.nvml.set(3, **change)
    inventory = (await node.monitor().sweep()).inventory
    assert (inventory.pcie_rate, inventory.nvlinks) == links


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"all": LOST}, "fail GpuLost"),
        ({"handle": "!999"}, "fail GpuLost"),
        ({"temperature": "!16"}, "fail GpuResetRequired"),
        ({"field_230": 1}, "fail GpuRecoveryNeeded"),
        ({"field_230": 5}, "unknown GpuRecoveryNeeded"),
        ({"field_230": 6}, "fail GpuRecoveryNeeded"),
        ({"field_230": 99}, "fail GpuRecoveryNeeded"),
        ({"channel_repair": 1}, "fail GpuRepairPending"),
        ({"tpc_repair": 1}, "fail GpuRepairPending"),
        ({"unrepairable": 1}, "fail MemoryUnrepairable"),
        ({"ecc_uncorrected": 2}, "fail EccUncorrected"),
        ({"ecc_uncorrected": "!999"}, "unknown GpuPartlyRead"),
        ({"ecc": 0}, "warn EccDisabled"),
        ({"sram_exceeded": 1}, "fail SramErrors"),
        ({"remap_failed": 1}, "fail RowRemapFailed"),
        ({"remap_pending": 1}, "fail RowRemapPending"),
        ({"remapped_rows": 512}, "fail RowRemapsExhausted"),
        ({"retirement_pending": 1}, "fail PageRetirementPending"),
        (
            {"retirement_pending": 0, "retired_single_bit": 60, "retired_double_bit": 3},
            "fail RetiredPagesExhausted",
        ),
        ({"temperature": 89}, "fail GpuOverheated"),
        ({"field_82": 96}, "fail GpuMemoryOverheated"),
        ({"power_limit": 500_000}, "warn PowerCapped"),
        ({"pcie_width": 8}, "warn PcieNarrow"),
        ({"max_pcie_generation": 4}, "warn PcieSlotLimited"),
        ({"active_nvlinks": 16}, "fail NvlinkDown"),
        ({"active_nvlinks": 0}, "fail NvlinkDown"),
        ({"nvlinks": UNSUPPORTED}, "unknown NvlinksUnreported"),
        ({"p2p_status": 5}, "warn NvlinkNoPeerAccess"),
        ({"fabric_state": 2}, "fail NvlinkFabricStuck"),
        ({"fabric_status": 999}, "fail NvlinkFabricError"),
        ({"fabric_status": 999, "fabric_version": 2}, "fail NvlinkFabricError"),
        ({"fabric_health": 2}, "fail NvlinkFabricUnhealthy"),
        ({"fabric_health": 3}, "warn NvlinkFabricLimited"),
        ({"fabric_version": 2, "fabric_mask": 0xA9}, "warn NvlinkFabricLimited"),
        ({"fabric_version": 2, "fabric_mask": 0xA6}, "unknown NvlinkFabricRecovering"),
        ({"fabric_version": 2, "fabric_mask": 0x69}, "unknown NvlinkFabricRecovering"),
        ({"fabric_version": 2, "fabric_mask": 0x9A}, "fail NvlinkFabricUnhealthy"),
        ({"fabric_health": 0, "fabric_mask": 0x4AA}, "fail NvlinkFabricUnhealthy"),
        ({"persistence": 0}, "warn PersistenceModeOff"),
        ({"mig": 1, "active_nvlinks": 0, "remapped_rows": UNSUPPORTED}, "warn MigMode"),
        ({"inforom": "!14"}, "warn InforomCorrupt"),
        ({"memory_used": 40 << 30}, "warn GpuMemoryHeld"),
    ],
)
async def test_a_condition_is_pinned_on_its_gpu_alone(make_node, fault, expected):
    node = make_node(gpus=4, ports=0)
    node.nvml.set(3, **fault)
    health = await gpus_only(host=SysfsHost(node.tree.root, proc=None)).sweep()
    assert concerns(health) == {f"{expected} {GPU3}"}


async def test_only_a_lasting_slowdown_counts(node):
    node.nvml.set(0, clock_reasons=0x1 | 0x2 | 0x4 | 0x10 | 0x100)
    node.nvml.set(1, clock_reasons=0x48)
    node.nvml.set(2, clock_reasons=UNSUPPORTED, throttle_reasons=0x88)
    node.nvml.set(3, clock_reasons=0x8)
    node.nvml.set(4, clock_reasons=0x20)
    assert concerns(await node.monitor().sweep()) == {
        f"fail GpuThermalSlowdown {gpu_address(1)}",
        f"fail GpuPowerBrake {gpu_address(2)}",
        f"fail GpuHardwareSlowdown {GPU3}",
        f"warn GpuRunningHot {gpu_address(4)}",
    }


@pytest.mark.parametrize(
    "model",
    [
        H100_PCIE | {"fabric_state": 3, "fabric_status": 999},
        L40S,
        H100 | {"pcie_generation": 1, "remapped_rows": 7, "ecc_corrected": 10**7},
        H100 | {"nvlink_recoveries": 4, "pcie_replays": 9000, "fabric_version": 2},
        H100 | {"fabric_health": 0, "fabric_mask": 0x1AA, "field_138/all": "!999", "power": "!4"},
        H100 | {"product": "NVIDIA GB200", "pcie_width": 1, "max_pcie_generation": 4},
        H100 | {"pid": "!4", "memory_used": "!4", "slowdown_temperature": 2},
        {"handle": 0, "product": "NVIDIA Z1", "pci_id": 0xFFFF},
    ],
    ids=[
        "unbridged",
        "no-nvlink",
        "idle",
        "old-errors",
        "no-detail",
        "grace",
        "unprivileged",
        "bare-minimum",
    ],
)
async def test_a_healthy_gpu_raises_no_alarm(make_node, model):
    health = await make_node(gpus=2, ports=0, model=model).monitor().sweep()
    assert overall(health.findings) is Status.PASS


async def test_the_only_gpu_of_a_vm_needs_no_nvlink(make_node):
    node = make_node(gpus=1, ports=0, model=H100 | {"active_nvlinks": 0, "fabric_state": 1})
    assert overall((await node.monitor().sweep()).findings) is Status.WARN


async def test_a_fabric_still_starting_after_a_boot_is_not_yet_a_fault(node):
    node.nvml.set(3, fabric_state=2)
    assert concerns(await gpus_only(uptime=90).sweep()) == {f"unknown NvlinkFabricStuck {GPU3}"}


async def test_a_multi_node_clique_names_the_nvlink_domain(node):
    node.nvml.set_all(fabric_cluster=7, fabric_clique=32766)
    assert (await node.monitor().sweep()).inventory.nvlink_domain == f"{7:032x}.32766"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("!9", "fail DriverNotLoaded"),
        ("!18", "fail DriverMismatch"),
        ("!4", "unknown NvmlUnavailable"),
        (CRASH, "unknown GpuProbeCrashed"),
    ],
)
async def test_a_driver_that_cannot_start_keeps_the_node_in_its_class(node, error, expected):
    node.nvml.set_driver(init=error)
    health = await node.monitor().sweep()
    assert concerns(health) == {expected}
    assert health.inventory.hardware == "h100-sxm-ib"


async def test_no_gpu_is_unknown_with_or_without_a_driver(make_node):
    node = make_node(gpus=0)
    assert concerns(await node.monitor().sweep()) == {"unknown NoGpu"}
    node.nvml.set_driver(init="!9")
    assert concerns(await node.monitor().sweep()) == {"unknown NoGpu"}


async def test_a_crash_midway_blames_no_gpu(node):
    node.nvml.set(3, ecc=CRASH)
    health = await node.monitor().sweep()
    assert concerns(health) == {"unknown GpuProbeCrashed"}
    assert health.inventory.gpus == ()


@pytest.mark.parametrize("how", [HANG, DEADLOCK])
async def test_a_hung_gpu_hides_nothing_of_the_others(make_node, how):
    node = make_node(gpus=4, ports=0)
    node.nvml.set(3, temperature=how)
    node.nvml.set(1, remap_failed=1)
    health = await node.monitor(gpu_deadline_seconds=2).sweep()
    assert concerns(health) == {f"unknown GpuHung {GPU3}", f"fail RowRemapFailed {gpu_address(1)}"}
    assert len(health.inventory.gpus) == 4


async def test_a_hang_fails_the_third_time_even_across_restarts(node):
    node.nvml.set_driver(init=HANG)
    seen = [concerns(await node.monitor(gpu_deadline_seconds=0.1).sweep()) for _ in range(3)]
    assert seen == [{"unknown GpuHung"}, {"unknown GpuHung"}, {"fail GpuHung"}]
    node.nvml.set_driver(init=0)
    assert concerns(await node.monitor().sweep()) == set()


async def test_no_process_holds_the_library_between_sweeps(node):
    before = set(psutil.Process().children(recursive=True))
    await node.monitor().sweep()
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not any("libnvidia-ml" in each.path for each in psutil.Process().memory_maps())


async def test_a_gpu_that_leaves_the_list_is_named_until_cleared(node):
    before = await node.monitor().sweep()
    node.nvml.remove(3)
    restarted = node.monitor()
    after = await restarted.sweep()
    assert concerns(after) == {f"fail GpuMissing {GPU3}"}
    assert after.inventory.hardware == before.inventory.hardware
    assert concerns(await restarted.clear()) == {"warn GpusHidden"}


async def test_too_few_gpus_fail_a_detected_system_but_a_containers_share_does_not(node):
    node.tree.set_machine("NVIDIA", "DGXH100")
    node.nvml.remove(7)
    assert concerns(await node.monitor(state_dir=None).sweep()) == {"fail TooFewGpus"}
    for index in (6, 5, 4):
        node.nvml.remove(index)
    assert concerns(await node.monitor(state_dir=None).sweep()) == {"warn GpusHidden"}
    stated = node.monitor(state_dir=None, profile="dgx-h100")
    assert concerns(await stated.sweep()) == {"fail TooFewGpus"}


async def test_gpus_unlike_the_stated_profile_fail(node):
    assert "fail WrongGpuModel" in concerns(await node.monitor(profile="dgx-b200").sweep())


async def test_counters_count_by_their_rise_and_for_an_hour(node):
    clock = ControlledClock(speed=0, start=A_DAY)
    monitor = Monitor(ProbeSettings(), Readers(gpu=NvmlReader(20)), clock)
    node.nvml.set(4, nvlink_recoveries=UNSUPPORTED, field_214=0)
    await monitor.sweep()
    node.nvml.set(0, nvlink_errors=5)
    node.nvml.set(1, pcie_replays=500)
    node.nvml.set(2, ecc_corrected=5000)
    node.nvml.set(3, nvlink_recoveries=1)
    node.nvml.set(4, field_214=1)
    node.nvml.set(5, pcie_replays=30, ecc_corrected=2)
    expected = {
        f"warn NvlinkErrorsRising {gpu_address(0)}/0",
        f"warn PcieReplaysRising {gpu_address(1)}",
        f"warn EccCorrectedRising {gpu_address(2)}",
        f"fail NvlinkRecovery {GPU3}/0",
        f"fail NvlinkRecovery {gpu_address(4)}/0",
    }
    assert concerns(await monitor.sweep()) == expected
    clock.advance(3000)
    assert concerns(await monitor.sweep()) == expected
    clock.advance(1000)
    assert concerns(await monitor.sweep()) == set()


async def test_a_tenant_makes_the_node_busy_and_not_faulty(node):
    node.nvml.set(2, pid=os.getppid())
    health = await node.monitor().sweep()
    assert f"Process {os.getppid()}" in health.busy
    assert concerns(health) == set()


async def test_a_tenant_out_of_sight_makes_the_node_busy(node):
    node.nvml.set(2, memory_used=60 << 30, utilization=97)
    assert "GPU 2" in (await node.monitor().sweep()).busy


async def test_our_own_workers_never_make_the_node_busy(node):
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as worker:  # noqa: ASYNC220
        node.nvml.set(2, pid=worker.pid, memory_used=60 << 30, utilization=97)
        health = await node.monitor().sweep()
        worker.kill()
    assert health.busy is None
    assert health.facts["gpu"]["gpus"][2]["processes"] == [{"pid": worker.pid, "owner": "agent"}]


async def test_an_sxm_gpu_with_no_profile_still_needs_an_active_nvlink(node):
    node.nvml.set_all(product="NVIDIA A800-SXM4-80GB", pci_id=0x20F3, active_nvlinks=8)
    node.nvml.set(3, active_nvlinks=0)
    assert concerns(await gpus_only().sweep()) == {f"fail NvlinkDown {GPU3}"}


async def test_nvswitches_need_their_fabric_manager_where_it_can_be_seen(node, tmp_path):
    node.tree.add_pci("0000:c4:00.0", {"vendor": "0x10de", "class": "0x068000"})
    proc = tmp_path / "proc"
    write(proc, {"1/comm": "systemd", "self/ns/net": ""})
    monitor = gpus_only(host=SysfsHost(node.tree.root, proc=proc))
    assert concerns(await monitor.sweep()) == set()
    (proc / "self/ns/pid").symlink_to("pid:[4026531836]")
    assert sees_host_processes(proc)
    assert concerns(await monitor.sweep()) == {"fail FabricManagerDown"}
    booting = gpus_only(uptime=60, host=SysfsHost(node.tree.root, proc=proc))
    assert concerns(await booting.sweep()) == {"unknown FabricManagerDown"}
    write(proc, {"812/comm": "nv-fabricmanage"})
    assert concerns(await monitor.sweep()) == set()


async def test_settings_that_slow_gpudirect_warn_on_bare_metal(node):
    gpu = (node.tree.root / "bus/pci/devices" / GPU3).resolve()
    config = bytearray(4096)
    config[0x100:0x104] = (0x140 << 20 | 0x01).to_bytes(4, "little")
    config[0x140:0x148] = b"\x0d\x00\x01\x00\x5f\x00\x00\x00"  # capable, and off
    write(gpu.parent, {"config": bytes(config)})
    write(node.tree.root / "module", {"nvidia/taint": "OE"})
    assert concerns(await node.monitor().sweep()) == set()

    config[0x146] = 0x1D
    write(gpu.parent, {"config": bytes(config)})
    write(gpu, {"iommu_group/type": "DMA-FQ"})
    write(node.tree.root / "module", {"nvidia/taint": "POE"})
    expected = {"warn AcsEnabled", "warn IommuEnabled", "warn GpuDirectUnavailable"}
    assert concerns(await node.monitor().sweep()) == expected
    assert concerns(await node.monitor(disabled=frozenset({"host"})).sweep()) == set()

    node.tree.set_machine("QEMU", "Standard PC")
    write(node.tree.root / "module", {"nvidia_peermem/refcnt": 0})
    assert concerns(await node.monitor().sweep()) == set()


@pytest.mark.parametrize(
    ("change", "warns"),
    [
        ({}, True),
        ({"variable": "/gone.xml"}, True),
        ({"variable": "/topo.xml"}, False),
        ({"files": {"etc/nccl.conf": "NCCL_DEBUG=WARN\nNCCL_TOPO_FILE=/topo.xml"}}, False),
        ({"files": {"var/run/nvidia-topologyd/virtualTopology.xml": "<system/>"}}, False),
        ({"vendor": "Supermicro"}, False),
        ({"has_switches": True}, False),
        ({"efa": True}, False),
        ({"model": L40S}, False),
    ],
)
async def test_a_vm_that_hides_its_switches_needs_a_topology_file(
    make_node, tmp_path, monkeypatch, change, warns
):
    make_node(gpus=2, ports=0, model=change.get("model", H100))
    root = tmp_path / "vm"
    tree = Sysfs(root / "sys")
    tree.set_machine(change.get("vendor", "QEMU"), "Standard PC")
    for index in range(2):
        switch = index if change.get("has_switches") else None
        tree.add_gpu(index, switch=switch)
        (tree.add_efa if change.get("efa") else tree.add_port)(f"nic{index}", switch=switch)
    write(root, {"topo.xml": "<system/>", **change.get("files", {})})
    monkeypatch.setenv("NCCL_TOPO_FILE", change.get("variable", ""))
    settings = ProbeSettings(sysfs=tree.root, settle_seconds=0)
    host = SysfsHost(tree.root, proc=root / "proc")
    health = await Monitor(
        settings, replace(real_readers(settings), host=host, kernel=None)
    ).sweep()
    assert concerns(health) == ({"warn NcclTopologyMissing"} if warns else set())
