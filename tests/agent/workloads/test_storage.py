"""Real fio, through real agents, on real mounts."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from benchmarks.netlab.services import wait_for
from tests.agent.workloads.certifying import certify
from tests.support import slow_disk
from tests.support.cluster import Services, gone
from tests.support.command import seatrial
from tests.support.needs import need
from tests.support.nvml import FakeNvml
from tests.support.slow_disk import BROKEN, HUNG, Mounts

STORAGE, ENDLESS = "storage/throughput", "storage/endless"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need(shutil.which("fio"), "fio")
    return slow_disk.build(tmp_path_factory.mktemp("slow-disk"))


@pytest.fixture
def mounts(program, tmp_path):
    mounts = Mounts(program, tmp_path)
    yield mounts
    mounts.close()


@pytest.fixture
def start(mounts, tmp_path):
    """GPU nodes, since their speeds are held to the strictest rules."""
    (services_folder := tmp_path / "services").mkdir()
    environment = FakeNvml(tmp_path, gpus=1).environment

    def start(folders, *, stall_timeout=45):
        entries = [entry(STORAGE, 0.3, stall_timeout), entry(ENDLESS, 120, stall_timeout)]
        (tmp_path / "categories").mkdir()
        (tmp_path / "categories/storage.yaml").write_text("\n---\n".join(map(json.dumps, entries)))
        services.start_aggregator("--catalog", str(tmp_path))
        for name, folder in folders.items():
            flags = ["--disable", "network", "--disable", "kernel-log", "--disable", "host"]
            flags += ["--storage", f"data={folder}"] if folder else []
            services.start_agent(name, *flags, near=mounts.enter, env=environment)
        services.await_agents()
        return services

    with Services(services_folder) as services:
        yield start


def entry(name, duration, stall_timeout):
    test = {"sizeBytes": "2M", "blockBytes": "64K", "streams": 2}
    test |= {"duration": duration, "stallTimeout": stall_timeout}
    return {
        "schemaVersion": 1,
        "name": name,
        "description": "Brief",
        "scope": "node",
        # The tests' machine may be busy.
        "peerTolerance": 0.75,
        "gpu": {"timeout": "10m", "workload": {"storage": test}},
    }


def failed(report):
    return {n["name"]: (n["symptom"], n["components"]) for n in report["verdict"]["failed"]}


def fios(services, node):
    family = psutil.Process(services.processes[node].pid).children(recursive=True)
    return [process for process in family if not gone([process]) and process.name() == "fio"]


def test_the_one_slow_disk_is_named_and_released_after_its_repair(mounts, start):
    speeds = {"n0": 8, "n1": 0.4, "n2": 8}
    services = start({name: mounts.slow_disk(name, mbps=mbps) for name, mbps in speeds.items()})
    loose = {"checkpointWriteGBps": "value > 0.0001"}
    report = certify(services, [STORAGE], list(speeds), thresholds=loose)
    assert failed(report) == {"n1": ("slow", ["Storage data"])}
    assert report["verdict"]["passed"] == ["n0", "n2"]
    assert report["verdict"]["failed"][0]["shortfall"]["measured"] <= 0.0005

    mounts.set_speed("n1", mbps=8)
    again = certify(services, [STORAGE], ["n1"], thresholds=loose)
    assert (again["result"], again.get("notReleasedNodes")) == ("PASSED", None)
    wait_for(lambda: not any(map(mounts.files_on, speeds)), "the scratch files to go")


def test_a_disk_that_gives_back_other_data_is_named(mounts, start):
    services = start({name: mounts.slow_disk(name, mbps=8) for name in ("n0", "n1")})
    mounts.flip_bits_on("n1")
    loose = {"storageWriteGBps": "value > 0.0001", "storageReadGBps": "value > 0.0001"}
    report = certify(services, [STORAGE], ["n0", "n1"], thresholds=loose)
    assert {name: parts for name, (_, parts) in failed(report).items()} == {"n1": ["Storage data"]}
    assert "n1" not in report["verdict"]["passed"]


def test_a_shared_path_that_is_slow_for_all_blames_no_node(mounts, start):
    names = ["n0", "n1", "n2"]
    services = start(dict.fromkeys(names, mounts.slow_disk("shared", mbps=2)))
    report = certify(services, [STORAGE], names, thresholds={"storageWriteGBps": "value >= 1"})
    assert (report["result"], failed(report)) == ("FAILED", {})
    assert [node["cause"] for node in report["verdict"]["undecided"]] == ["unmet-threshold"] * 3
    # The server gives 2 MB/s in all, so three nodes that really ran at once each got less.
    medians = {one["metric"]: one["median"] for one in report["categories"][0]["measurements"]}
    assert medians["checkpointWriteGBps_data"] < 0.8 * medians["storageWriteGBps_data"]


@pytest.mark.parametrize(
    ("speed", "patience", "outcome"), [(HUNG, 0.5, "timeout"), (BROKEN, 45, "failed")]
)
def test_a_mount_that_hangs_or_errs_ends_its_trial_and_not_its_agent(
    mounts, start, speed, patience, outcome
):
    folder = mounts.slow_disk("shared", mbps=speed)
    services = start(dict.fromkeys(["n0", "n1"], folder), stall_timeout=patience)
    report = certify(services, [STORAGE], ["n0", "n1"])
    assert (report["result"], failed(report), report["verdict"]["passed"]) == ("FAILED", {}, [])
    assert {one["outcome"] for (one,) in report["categories"][0]["rounds"]} == {outcome}
    probed = certify(services, ["diagnostics/node-health"], ["n0", "n1"])
    assert probed["result"] == "PASSED"


def test_a_folder_that_cannot_be_used_is_a_set_up_error_of_its_node(mounts, start, tmp_path):
    folders = {
        "full": mounts.tmpfs("full", "size=512k"),
        "read-only": mounts.tmpfs("read-only", "ro"),
        "missing": tmp_path / "not-mounted",
        "none": None,
    }
    report = certify(start(folders), [STORAGE], list(folders))
    verdict = report["verdict"]
    assert (report["result"], verdict["failed"], verdict["passed"]) == ("INCOMPLETE", [], [])
    assert sorted(node["name"] for node in verdict["untested"]) == sorted(folders)
    assert verdict["setupError"]
    assert not folders["missing"].exists()


def test_an_empty_folder_does_not_pass_for_its_mount(mounts, start, tmp_path):
    need(tmp_path.stat().st_dev == Path("/").stat().st_dev, "a temporary folder on the system disk")
    need(Path("/etc/fstab").exists(), "/etc/fstab")
    mounted = mounts.tmpfs("mounted", "size=64m")
    (listed := mounted / "raid").mkdir()
    (tmp_path / "fstab").write_text(f"a {mounted} tmpfs rw\n/dev/md0 {listed} xfs nofail 0 0\n")
    subprocess.run([*mounts.enter, "mount", "--bind", tmp_path / "fstab", "/etc/fstab"], check=True)
    folders = {"mounted": mounted, "in-fstab": listed, "on-root": tmp_path}
    loose = {"storageWriteGBps": "value > 0.0001", "storageReadGBps": "value > 0.0001"}
    verdict = certify(start(folders), [STORAGE], list(folders), thresholds=loose)["verdict"]
    assert {node["name"] for node in verdict["untested"]} == {"in-fstab", "on-root"}
    assert (verdict["passed"], verdict["failed"]) == (["mounted"], [])


def test_an_agent_that_is_killed_leaves_no_file_and_no_fio(mounts, start):
    services = start({"n0": mounts.slow_disk("n0", mbps=8)})
    services.run("certification", "run", "--category", ENDLESS, "--nodes", "n0")
    running = wait_for(lambda: fios(services, "n0"), "fio to start")
    wait_for(lambda: any(one.stat().st_size for one in mounts.files_on("n0")), "fio to write")
    assert sum(one.stat().st_size for one in mounts.files_on("n0")) <= 2 << 20
    services.stop("n0", signal.SIGKILL)
    wait_for(lambda: gone(running) and not mounts.files_on("n0"), "fio and its files to go")


@pytest.mark.parametrize("given", ["/mnt/nvme", "scratch=nvme", "Fast Disk=/mnt", "a=/mnt\n/x"])
def test_a_folder_needs_a_plain_name_and_an_absolute_path(given, tmp_path):
    flags = ["--aggregator", "127.0.0.1:1", "--node-name", "n0", "--state", tmp_path]
    done = seatrial("agent", *flags, "--storage", given)
    assert (done.returncode, "--storage" in done.stderr) == (2, True)
