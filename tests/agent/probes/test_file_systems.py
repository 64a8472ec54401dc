"""The disk and mount probes, against real file systems."""

import json
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import hypothesis
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.probes.host_checks import disks
from seatrial_agent.probes.host_checks.mount_table import holding, parse_mounts, read_fstab
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_common.errors import InputError
from tests.support.command import SEATRIAL
from tests.support.mounts import Host, reboot
from tests.support.probed_node import concerns


@pytest.fixture
def host():
    with closing(Host()) as made:
        yield made


@pytest.fixture
def monitor(host, tmp_path):
    """A new one at each call, as `slurm check` has, so that only the state directory remembers."""

    def make(**settings):
        usual = {"device": "cpu", "disabled": frozenset({"network"}), "settle_seconds": 0}
        usual |= {"host_root": host.root, "state_dir": tmp_path}
        return open_monitor(ProbeSettings(**usual | settings))

    return make


def waiting_children():
    return [one for one in psutil.Process().children() if one.status() == psutil.STATUS_ZOMBIE]


async def test_a_disk_that_fills_is_a_fault_until_it_has_room_to_spare(host, monitor):
    host.add_disk("/mnt/my scratch", "size=4m")
    ledger, seen = Ledger(StoredLedger(), node="n0", device="cpu"), []
    for kib in (0, 3900, 4096, 4036, 0):
        host.fill("/mnt/my scratch", kib)
        probes = monitor(disks=("/mnt/my scratch/",))
        health = await probes.sweep()
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC))
        seen.append((*concerns(health), *(one.check for one in ledger.standing)))
    full = ("fail DiskFull /mnt/my scratch", "host")
    assert seen == [(), ("warn DiskNearlyFull /mnt/my scratch",), full, full, ()]
    assert [one.cleared_by for one in ledger.entries] == ["pass"]
    assert health.facts["host"]["disks"][0]["availableBytes"] == 4 << 20


@pytest.mark.parametrize(
    ("options", "script", "found"),
    [
        ("nr_inodes=3", "touch /mnt/a/1 /mnt/a/2", "fail DiskFull /mnt/a"),
        ("size=1m", "mount -o remount,ro /mnt/a", "fail DiskReadOnly /mnt/a"),
        ("size=1m", "umount /mnt/a; rmdir /mnt/a", "fail DiskMissing /mnt/a"),
    ],
)
async def test_a_disk_that_cannot_be_written_fails(host, monitor, options, script, found):
    host.add_disk("/mnt/a", options)
    host.shell(script)
    assert concerns(await monitor(disks=("/mnt/a",)).sweep()) == {found}


async def test_the_systems_own_disks_are_found_without_being_named(host, monitor, monkeypatch):
    monkeypatch.setattr(disks, "_SYSTEM_FOLDERS", ("/mnt/var",))

    async def found():
        seen = concerns(await monitor(enabled=frozenset({"disks"})).sweep())
        return {one for one in seen if "/mnt/var" in one}

    host.add_disk("/mnt/var")
    host.fill("/mnt/var")
    assert await found() == {"fail DiskFull /mnt/var"}
    # As after a disk error, the file system is read-only and its mount is not.
    host.shell("mkdir /mnt/b; mount --bind /mnt/var /mnt/b; mount -o remount,ro /mnt/b")
    assert await found() == {"fail DiskReadOnly /mnt/var"}
    host.shell("mount -o remount,ro /mnt/var")
    assert await found() == {"unknown DiskGone /mnt/var"}
    await monitor().clear()
    assert await found() == set()


def test_disks_that_are_read_only_by_design_or_a_tenants_are_left_alone():
    lines = [
        "1 0 253:0 / / ro - ext2 /dev/root ro",
        "2 1 8:1 /var /var rw - ext4 /dev/sda1 rw",
        "3 2 8:1 /var/lib/kubelet /var/lib/kubelet rw shared:4 - ext4 /dev/sda1 rw",
        "4 3 8:16 / /var/lib/kubelet/pods/u/volumes/v rw - ext4 /dev/sdb rw",
        "5 1 8:2 / /boot rw - ext4 /dev/sda2 rw",
        "6 1 9:0 / /raid rw - xfs /dev/md0 rw",
        "7 1 0:50 / /home rw - nfs4 filer:/home rw",
    ]
    assert disks._local_disks(parse_mounts("\n".join(lines))) == {"/var": True, "/raid": False}


async def test_a_full_shared_file_system_blames_no_node(host, monitor, monkeypatch):
    monkeypatch.setattr("seatrial_agent.probes.host_checks.mount_table._LOCAL_TYPES", ())
    host.add_disk("/mnt/a")
    host.fill("/mnt/a")
    assert concerns(await monitor(disks=("/mnt/a",)).sweep()) == {"warn SharedDiskFull /mnt/a"}


async def test_a_required_mount_is_not_its_empty_folder(host, monitor):
    host.add_disk("/mnt/real")
    # In this process's own root, the link would lead nowhere.
    host.shell("mkdir /mnt/bare; ln -s /mnt/real /mnt/link; ln -s loop /mnt/loop")
    paths = tuple(f"/mnt/{name}" for name in ("real", "link", "bare", "absent", "loop"))
    missing = {f"MountMissing {path}" for path in paths[2:]}
    health = await monitor(required_mounts=paths).sweep()
    assert concerns(health) == {f"fail {one}" for one in missing}
    assert [one["path"] for one in health.facts["host"]["mounts"]] == list(paths[:2])
    just_booted = await monitor(required_mounts=paths, settle_seconds=1e12).sweep()
    assert concerns(just_booted) == {f"unknown {one}" for one in missing}


async def test_a_mount_that_a_later_one_has_covered_is_missing(host, monitor):
    host.add_disk("/mnt/a/data")
    host.add_disk("/mnt/a")
    host.shell("mkdir /mnt/a/data")
    health = await monitor(required_mounts=("/mnt/a/data", "/mnt/a")).sweep()
    assert concerns(health) == {"fail MountMissing /mnt/a/data"}


async def test_a_disk_that_fstab_lists_is_not_its_empty_folder(host, monitor):
    host.add_disk("/mnt/root")
    host.shell(
        "cd /mnt/root; mkdir -p etc raid spare/jobs manual plain;"
        "printf '%s\\n' 'a /raid/ xfs nofail' 'b /spare xfs rw' 'c /manual xfs noauto' >etc/fstab"
    )
    paths = [f"--disk={path}" for path in ("/raid", "/spare/jobs", "/manual", "/plain")]

    def found():
        options = ["--device=cpu", "--settle-time=0", "--host-root=/mnt/root", "-o", "json", *paths]
        done = subprocess.run([*host.enter, *SEATRIAL, "check", *options], capture_output=True)
        findings = (one for one in json.loads(done.stdout)["findings"] if one["status"] != "pass")
        return {(one["status"], one["code"], one["entity"]["value"]) for one in findings}

    assert found() == {
        ("fail", "MountMissing", "/raid"),
        ("unknown", "MountMissing", "/spare/jobs"),
    }
    host.add_disk("/mnt/root/raid")
    host.add_disk("/mnt/root/spare")
    host.shell("mkdir /mnt/root/spare/jobs")
    assert found() == set()


@hypothesis.settings(max_examples=50, derandomize=True, deadline=None)
@given(noise=st.binary())
def test_any_fstab_gives_only_full_paths(tmp_path_factory, noise):
    (root := tmp_path_factory.getbasetemp() / "fstab").joinpath("etc").mkdir(
        parents=True, exist_ok=True
    )
    lines = b"\n#a /old xfs\n/swap none swap sw\r\n UUID=1\t/my\\040disk xfs\r\n"
    (root / "etc/fstab").write_bytes(noise + lines)
    points = read_fstab(root)
    assert points[-1] == "/my disk"
    assert all(point.startswith("/") and point != "/old" for point in points)


@pytest.mark.parametrize(
    ("settings", "gone"),
    [({"disks": ("/mnt/var",)}, "MountMissing"), ({"enabled": frozenset({"disks"})}, "DiskGone")],
)
@pytest.mark.parametrize("release", ["pass", "operator"])
async def test_a_broken_disk_that_does_not_come_back_is_not_repaired(
    host, monitor, monkeypatch, tmp_path, settings, gone, release
):
    monkeypatch.setattr(disks, "_SYSTEM_FOLDERS", ("/mnt/var",))
    ledger = Ledger(StoredLedger(), node="n0", device="cpu")

    async def found(*, clear=False):
        probes = monitor(**settings)
        health = await (probes.clear() if clear else probes.sweep())
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC), by_operator=clear)
        own = [one.cleared_by for one in ledger.entries if one.entity.value == "/mnt/var"]
        return {one for one in concerns(health) if "/mnt/var" in one}, own

    host.add_disk("/mnt/var")
    host.shell("mkdir /mnt/b; mount --bind /mnt/var /mnt/b; mount -o remount,ro /mnt/b")
    assert await found() == ({"fail DiskReadOnly /mnt/var"}, [None])
    host.shell("umount /mnt/var")
    reboot(tmp_path)
    assert await found() == ({f"unknown {gone} /mnt/var"}, [None])
    if release == "pass":
        host.add_disk("/mnt/var")
    assert await found(clear=release == "operator") == (set(), [release])


@pytest.mark.parametrize(
    ("root", "judged"),
    [
        ("rw - overlay overlay rw,lowerdir=/image,upperdir=/ram/u,workdir=/ram/w", {"/": True}),
        ("rw - overlay composefs ro,lowerdir=/image:/objects", {}),
        ("ro - squashfs /dev/loop0 ro", {}),
    ],
)
def test_a_diskless_nodes_root_is_judged_if_it_can_fill(root, judged):
    assert disks._local_disks(parse_mounts(f"1 0 0:20 / / {root}")) == judged


async def test_a_hung_mount_is_unknown_and_hides_no_other(host, monitor):
    host.add_hung_mount("/mnt/hung")
    host.shell("ln -s /mnt/hung/below /mnt/link")
    paths = {"required_mounts": ("/mnt/hung", "/mnt/absent"), "disks": ("/mnt/link",)}
    states = []
    for _ in range(2):
        health = await monitor(**paths, mount_deadline_seconds=2, interval_seconds=0.01).sweep()
        assert concerns(health) == {
            "unknown MountHung /mnt/hung",
            "unknown MountHung /mnt/link",
            "fail MountMissing /mnt/absent",
        }
        states.append({one.state for one in health.inventory.host.shared_mounts})
    assert states == [{"in-doubt"}, {"down"}]


async def test_processes_that_cannot_be_killed_do_not_pile_up(host, monitor):
    server = host.add_hung_mount("/mnt/hung", takes_requests=True)
    before = waiting_children()
    probes = monitor(required_mounts=("/mnt/hung",), mount_deadline_seconds=2)
    for each in (probes, probes, None):
        health = await (each or monitor(required_mounts=("/mnt/hung",))).sweep()
        assert concerns(health) == {"unknown MountHung /mnt/hung"}
    [stuck] = set(waiting_children()) - set(before)
    server.kill()
    server.wait()
    stuck.wait()
    assert concerns(await probes.sweep()) == {"unknown MountBroken /mnt/hung"}
    host.shell("umount /mnt/hung")
    host.add_disk("/mnt/hung")
    assert concerns(await probes.sweep()) == set()


def test_check_ends_although_a_mount_never_answers(host):
    host.add_hung_mount("/mnt/hung", takes_requests=True)
    options = ["--device=cpu", "--host-root=/", "--require-mount=/mnt/hung", "-o", "json"]
    done = subprocess.run([*host.enter, *SEATRIAL, "check", *options], capture_output=True)
    assert done.returncode == 3
    assert "MountHung" in {one["code"] for one in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"disks": ("scratch",)}, "--disk"),
        ({"required_mounts": ("/a,/b",)}, "--require-mount"),
        ({"required_mounts": ("/a",), "disabled": frozenset({"mounts"})}, "--require-mount"),
        ({"enabled": frozenset({"disk"})}, "--enable.*'disks'"),
        ({"host_root": Path("/proc/self/fd")}, "--host-root"),
    ],
)
def test_bad_options_are_refused(settings, flag):
    with pytest.raises(InputError, match=flag):
        open_monitor(ProbeSettings(device="cpu", **settings))


@given(st.text(st.characters(exclude_characters="/\0"), min_size=1), st.text())
def test_any_mount_point_is_read_back(name, noise):
    escaped = "".join(f"\\{ord(c):03o}" if c in " \t\n\\" else c for c in name)
    mounts = parse_mounts(f"{noise}\n1 0 8:1 / /{escaped} rw shared:1 - ext4 /dev/sda1 rw\n")
    assert holding(f"/{name}/file", mounts).point == f"/{name}"


async def test_two_probes_do_not_reap_each_others_children(host, monitor):
    host.add_disk("/mnt/a")
    probes = monitor(disks=("/mnt/a",), required_mounts=("/mnt/a",))
    assert [concerns(await probes.sweep()) for _ in range(15)] == [set()] * 15
