"""The NVMe, memory, CPU and clock probes, against written sysfs trees."""

import ctypes
import errno
import shutil
import struct
from datetime import UTC, datetime

import pytest

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.probes.host_checks import clock, nvme
from seatrial_agent.probes.host_checks.probe import SweepContext
from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.events import Check
from tests.support.probed_node import concerns
from tests.support.sysfs import Sysfs, write

DRIVE = "0002:00:00.0"


@pytest.fixture
def tree(tmp_path):
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def monitor(tree, tmp_path):
    off = frozenset({"gpu", "kernel-log", "network"})
    return lambda: open_monitor(ProbeSettings(sysfs=tree.root, disabled=off, state_dir=tmp_path))


def add_drive(tree, number=0, **files):
    address, folder = f"0002:{number:02x}:00.0", tree.root / f"class/nvme/nvme{number}"
    card = tree.add_pci(address, {"current_link_width": 4, "max_link_width": 4}, switch=9)
    usual = {"state": "live", "transport": "pcie", "address": address, "serial": f"S{number}"}
    write(folder, usual | files)
    (folder / "device").symlink_to(card)
    return folder


def add_memory(tree, **counts):
    """Two ranks of the DIMM A1, and A2."""
    controller = tree.root / "devices/system/edac/mc/mc0"
    write(controller, {"ce_count": 0, "ue_count": 0})
    for number, label in enumerate(["A1", "A1", "A2"]):
        files = {"dimm_label": label, "size": 32768, "dimm_ce_count": 0, "dimm_ue_count": 0}
        write(controller / f"rank{number}", files)
    write(controller, counts)
    return controller


def moment(**changes):
    return SweepContext(Memory(boot_id="b"), 1e4, is_starting=False, is_virtual=False)._replace(
        **changes
    )


async def test_a_virtual_machine_that_lacks_the_hardware_gets_no_finding(tree, monitor):
    tree.set_machine("Amazon EC2", "p5.48xlarge")
    add_drive(tree, model="Amazon Elastic Block Store", state="deleting")
    add_drive(tree, 1, transport="tcp", state="connecting")
    (tree.root / "devices/system/edac/mc").mkdir(parents=True)
    (tree.root / "devices/system/cpu/cpufreq").mkdir(parents=True)
    assert (await monitor().sweep()).findings == ()


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({}, None),
        ({"state": "dead"}, "fail NvmeDead"),
        ({"state": "resetting"}, "unknown NvmeNotLive"),
        ({"hwmon3/temp1_alarm": 1}, "warn NvmeHot"),
        ({"device/current_link_width": 2}, "warn NvmePcieNarrow"),
    ],
)
async def test_a_drive_is_judged_by_sysfs(tree, monitor, files, found):
    write(add_drive(tree), files)
    health = await monitor().sweep()
    assert concerns(health) == ({f"{found} {DRIVE}"} if found else set())
    assert health.findings
    assert health.inventory.host.nvme_drives == 1


async def test_a_dead_drive_that_vanishes_is_not_taken_to_be_repaired(tree, monitor):
    dead, _ = add_drive(tree, state="dead"), add_drive(tree, 1)
    ledger = Ledger(StoredLedger(), node="n0", device="gpu")
    for _ in range(2):
        probes = monitor()
        health = await probes.sweep()
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC))
        shutil.rmtree(dead, ignore_errors=True)
    assert concerns(health) == {f"warn NvmeMissing {DRIVE}"}
    assert [(one.check, one.code) for one in ledger.standing] == [(Check.HOST, "NvmeDead")]


@pytest.fixture
def smart(tree, tmp_path, monkeypatch):
    """Sweeps with a drive that answers the kernel's ioctl with this log, or with this error."""
    add_drive(tree)
    (tmp_path / "nvme0").touch()
    probe, when = nvme.NvmeProbe(tree.root, devices=tmp_path), moment()

    async def sweep(*, warning=0, used=3, media=0, error=None):
        def ioctl(_, request, command):
            # struct nvme_passthru_cmd, field by field.
            fields = struct.unpack("=BBHIIIQQII6III", command)
            opcode, namespace, address, length, word10 = (fields[n] for n in (0, 3, 7, 9, 10))
            assert (request, opcode, namespace) == (0xC0484E41, 2, 0xFFFFFFFF)
            assert (length, word10) == (512, 0x7F0002)
            if error:
                raise OSError(error, "refused")
            log = struct.pack("<BHBBB154xQ344x", warning, 310, 100, 10, used, media)
            ctypes.memmove(address, log, length)
            return 0

        monkeypatch.setattr(nvme.fcntl, "ioctl", ioctl)
        return {one.removesuffix(f" {DRIVE}") for one in concerns(await probe.sweep(when))}

    return sweep


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ({"media": 40}, set()),
        ({"warning": 1}, {"fail NvmeFailing"}),
        ({"warning": 2}, {"warn NvmeHot"}),
        ({"warning": 4}, {"fail NvmeFailing"}),
        ({"warning": 8}, {"fail NvmeFailing"}),
        ({"warning": 4, "used": 104}, {"warn NvmeWorn"}),
        ({"warning": 4, "used": 104, "media": 1}, {"fail NvmeFailing"}),
        ({"error": errno.EACCES}, set()),
        ({"error": errno.EIO}, {"unknown NvmeNotRead"}),
    ],
)
async def test_a_drive_is_judged_by_its_smart_log(smart, log, found):
    assert await smart(**log) == found


async def test_only_new_media_errors_warn(smart):
    assert [await smart(media=count) for count in (40, 41)] == [set(), {"warn NvmeMediaErrors"}]


async def test_an_uncorrected_error_fails_its_dimm_until_the_node_is_cleared(tree, monitor):
    controller = add_memory(tree, **{"ue_count": 2, "rank1/dimm_ue_count": 1})
    both = {"fail HostMemoryUncorrected A1", "fail HostMemoryUncorrected mc0"}
    assert concerns(await monitor().sweep()) == both
    assert concerns(await monitor().clear()) == set()
    write(controller, {"ue_count": 3, "rank0/dimm_ue_count": 1})
    assert concerns(await monitor().sweep()) == {"fail HostMemoryUncorrected A1"}


async def test_a_reboot_does_not_repair_a_dimm(tree, monitor, tmp_path):
    controller = add_memory(tree, **{"ue_count": 1, "rank1/dimm_ue_count": 1})
    await monitor().sweep()
    write(controller, {"ue_count": 0, "rank1/dimm_ue_count": 0})
    state = tmp_path / "probes.json"
    state.write_text(state.read_text().replace('"boot_id":"', '"boot_id":"earlier'))
    assert concerns(await monitor().sweep()) == {"fail HostMemoryUncorrected A1"}
    assert concerns(await monitor().clear()) == set()


async def test_corrected_errors_warn_only_when_they_come_fast(tree, monitor):
    controller = add_memory(tree, **{"ce_count": 500, "rank2/dimm_ce_count": 500})
    assert concerns(await monitor().sweep()) == set()
    write(controller, {"ce_count": 700, "rank2/dimm_ce_count": 700})
    assert concerns(await monitor().sweep()) == {"warn HostMemoryCorrected A2"}


async def test_the_hosts_size_leaves_out_the_memory_of_gpus(tree, monitor):
    for number, cpus in enumerate(["0-71", "72-143", ""]):
        files = {"cpulist": cpus, "meminfo": f"Node {number} MemTotal:   {480 << 20} kB"}
        write(tree.root / f"devices/system/node/node{number}", files)
    write(tree.root / "devices/system/cpu", {"online": "0-70,72,80-143"})
    host = (await monitor().sweep()).inventory.host
    assert (host.memory_mib, host.cpus) == (960 << 10, 136)


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        ({"scaling_governor": "powersave"}, True),
        ({"scaling_governor": "schedutil"}, False),
        ({"scaling_governor": "powersave", "energy_performance_preference": "performance"}, False),
    ],
)
async def test_one_cpu_that_saves_power_warns(tree, monitor, files, warns):
    write(tree.root / "devices/system/cpu/cpufreq/policy0", {"scaling_governor": "performance"})
    write(tree.root / "devices/system/cpu/cpufreq/policy1", files)
    assert concerns(await monitor().sweep()) == ({"warn CpuGovernorSavesPower"} if warns else set())


@pytest.mark.parametrize(
    ("bound", "is_starting", "statuses"),
    [(4000, False, ["pass"]), (16e6, False, ["warn"]), (16e6, True, []), (None, False, [])],
)
async def test_a_clock_out_of_step_only_warns(bound, is_starting, statuses):
    result = await clock.ClockProbe(lambda: bound).sweep(moment(is_starting=is_starting))
    assert [finding.status for finding in result.findings] == statuses


def test_the_clocks_error_is_the_one_that_glibc_reads():
    times = (ctypes.c_long * 16)()
    before, _, after = (
        clock.error_bound(),
        ctypes.CDLL(None).ntp_gettime(times),
        clock.error_bound(),
    )
    assert min(before, after) <= times[2] <= max(before, after)
