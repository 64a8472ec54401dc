import ctypes.util
import json
import tarfile

import pytest
from typer.testing import CliRunner

from seatrial.main import app
from tests.support.command import seatrial
from tests.support.needs import samples
from tests.support.probed_node import ProbedNode, xid
from tests.support.sysfs import DOWN, Sysfs, gpu_address, write

FINDING_KEYS = ("status", "code", "entity", "message")
EXITS = {"pass": 0, "warn": 0, "fail": 1, "unknown": 3}


@pytest.fixture
def no_driver():
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("needs a host with no NVIDIA driver")


def parts(result, status):
    found = (each for each in result["findings"] if each["status"] == status)
    return sorted(each["entity"]["value"] for each in found)


def test_a_host_with_no_gpu_is_incomplete_and_says_why(no_driver):
    done = seatrial("check", "--disable", "network")
    assert done.returncode == 3
    assert "No GPU was checked" in done.stdout
    assert "The network: its probe is disabled." in done.stdout


def test_measuring_nothing_is_not_a_pass(tmp_path):
    done = seatrial("check", "--device", "cpu", "--sysfs", Sysfs(tmp_path).root, "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "unknown")


def test_a_whole_node_passes_and_then_fails_by_its_parts(tmp_path, monkeypatch):
    node = ProbedNode(tmp_path, monkeypatch)
    command = ["check", "--sysfs", node.tree.root, "--kmsg", node.kmsg, "--profile", "dgx-h100"]
    done = seatrial(*command)
    assert done.returncode == 0
    assert "8 x NVIDIA H100 80GB HBM3" in done.stdout

    node.nvml.set(1, remap_failed=1)
    node.log(xid(79, 2))
    node.tree.set_port("mlx5_3", **DOWN)
    done = seatrial(*command, "-o", "json")
    assert done.returncode == 1
    assert parts(json.loads(done.stdout), "fail") == [gpu_address(1), gpu_address(2), "mlx5_3/1"]


def test_a_captured_tree_is_judged_alone_and_its_text_stays_text(tmp_path, no_driver):
    tree = Sysfs.server(tmp_path / "sys")
    write(tree.port("mlx5_3"), {"state": "1: \x1b[2JDOWN"})
    done = seatrial("check", "--sysfs", tree.root, "--expect-ports", "8x400")
    assert done.returncode == 1
    assert "GPUs: --sysfs is a copy" in done.stdout
    assert r"\x1b[2JDOWN" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_the_folder_above_a_tree_gets_a_hint(tmp_path):
    tree = Sysfs(tmp_path / "sys")
    done = seatrial("check", "--sysfs", tmp_path)
    assert done.returncode == 2
    assert f"Did you mean {tree.root}?" in done.stderr


def test_every_published_tree_reads_as_expected(tmp_path):
    folder = samples("infiniband")
    readings = json.loads((folder / "expected.json").read_text())
    archives = sorted(folder.glob("*.tar.gz"))
    assert archives
    for archive in archives:
        expected = readings[archive.name]
        with tarfile.open(archive) as tar:
            tar.extractall(tmp_path / archive.name, filter="data")
        ports = "{ports}x{rate_gbps}".format(**expected["assumed_profile"])
        arguments = ["--sysfs", str(tmp_path / archive.name / "sys"), "--expect-ports", ports]
        done = CliRunner().invoke(app, ["check", *arguments, "--device", "cpu", "-o", "json"])
        result = json.loads(done.stdout)
        assert (result["status"], done.exit_code) == (
            expected["verdict"],
            EXITS[expected["verdict"]],
        )
        assert {tuple(each) for each in result["findings"]} == {FINDING_KEYS}
        assert parts(result, "fail") == sorted(expected["bad_ports"])
        assert parts(result, "warn") == expected.get("warn_ports", [])
        assert {
            port["name"]: (port["state"], port["physicalState"], port["rateGbps"])
            for port in result["facts"]["network"]["ports"]
        } == {
            name: (port["state"], port["phys_state"], port["rate_gbps"])
            for name, port in expected["ports"].items()
        }


@pytest.mark.parametrize(
    ("tree", "status", "code", "ports"),
    [
        ("healthy", "pass", None, []),
        ("admin-down", "fail", "PortDown", [1]),
        ("link-down", "fail", "PortDown", [1]),
        ("no-gid", "fail", "RoceGidMissing", [3]),
        ("no-gid-3-of-4", "fail", "RoceGidMissing", [1, 2, 3]),
        ("mtu-1500", "warn", "RoceMtu", [2]),
        ("vlan-mtu-1500", "warn", "RoceMtu", [3]),
    ],
)
def test_each_soft_roce_tree_names_what_was_planted(tmp_path, tree, status, code, ports):
    with tarfile.open(samples("soft-roce") / f"sysfs-{tree}.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    arguments = ["--sysfs", str(tmp_path / "sys"), "--expect-ports", "4x10", "--device", "cpu"]
    result = json.loads(CliRunner().invoke(app, ["check", *arguments, "-o", "json"]).stdout)
    found = [one for one in result["findings"] if one["status"] != "pass"]
    assert result["status"] == status
    assert [(one["code"], one["entity"]["value"]) for one in found] == [
        (code, f"mlx5_{port}/1") for port in ports
    ]
    assert all(("cable" in one["message"]) == (tree == "link-down") for one in found)
    assert all(
        "link_downed" in p["counters"] for p in result["facts"]["network"]["ports"] if p["active"]
    )


@pytest.mark.parametrize(("flags", "ports"), [((), []), (("--soft-roce",), ["rxe_0/1"])])
def test_soft_roce_is_a_fabric_only_when_asked_for(tmp_path, flags, ports):
    tree = Sysfs(tmp_path)
    tree.add_roce("rxe_0", "eth0", rate=10)
    done = seatrial("check", "--device", "cpu", "--sysfs", tree.root, "-o", "json", *flags)
    found = json.loads(done.stdout)["inventory"]["ports"]
    assert [(port["name"], port["card"]) for port in found] == [(p, "soft-roce") for p in ports]
    assert done.returncode == (0 if ports else 3)


def test_soft_roce_needs_the_network_probe():
    assert seatrial("check", "--soft-roce", "--disable", "network").returncode == 2
