"""The parts of the Slurm commands that need no Slurm. tests/e2e/slurm has the rest."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.slurm.agent_steps import SrunOutput
from seatrial.slurm.launch import shape_of, tasks_by_node
from seatrial_aggregator.topology.hostlist import expand
from tests.support.command import seatrial
from tests.support.needs import ROOT
from tests.support.nvml import FakeNvml
from tests.support.sysfs import Sysfs

OUTSIDE_SLURM = {name: text for name, text in os.environ.items() if not name.startswith("SLURM")}


def test_each_task_that_ends_has_its_own_last_line():
    output = SrunOutput()
    lines = [" 9: error: no data0", "10: 2026-01-01 10:00:00,000 INFO connected", "10: error: full"]
    assert not any(map(output.read, lines))
    ended = output.read("srun: error: n[09-10],x: tasks 9-10,12: Exited with exit code 2")
    assert ended == {"n09": "no data0", "n10": "full", "x": "Exited with exit code 2"}
    output.read("srun: error: Task launch for StepId=7.1 failed on node n3: No answer")
    assert list(output.unreachable) == ["n3"]


@pytest.mark.parametrize(
    ("env", "counts"),
    [
        ({"SLURM_TASKS_PER_NODE": "96(x3)"}, [1, 1, 1]),
        ({"SLURM_NTASKS_PER_NODE": "8"}, [8, 8, 8]),
        ({"SLURM_NTASKS": "7", "SLURM_TASKS_PER_NODE": "5,1(x2)"}, [5, 1, 1]),
    ],
)
def test_the_command_gets_as_many_tasks_on_a_node_as_the_job_asked_for(env, counts):
    assert list(tasks_by_node(env, ["a", "b", "c"]).values()) == counts


@given(st.lists(st.from_regex(r"[ab][0-9]{1,2}", fullmatch=True), min_size=1, unique=True))
def test_the_narrowed_list_of_nodes_keeps_the_order_of_the_ranks(nodes):
    assert expand(shape_of(dict.fromkeys(nodes, 2))["SLURM_JOB_NODELIST"]) == nodes


def test_certify_outside_a_job_is_a_usage_error():
    assert seatrial("slurm", "certify", env=OUTSIDE_SLURM).returncode == 2


class Node:
    """With a stand-in for sinfo and scontrol, which notes what would have been changed."""

    def __init__(self, folder, gpus=8):
        self.folder, self.nvml = folder, FakeNvml(folder, gpus=gpus)
        self.sysfs = Sysfs.server(folder / "sys", gpus=gpus)
        (folder / "kmsg").touch()
        (folder / "changes").touch()
        gres = f"gpu:{gpus}" if gpus else "(null)"
        state = rf'printf "n1\037%s\037{gres}\037%s\036"'
        (folder / "node").write_text("n1\x1fidle\x1f" + gres + "\x1fnone\x1e")
        scripts = {
            "sinfo": f"/bin/cat {folder}/node",
            "scontrol": f"""
                echo "$3" >> {folder}/changes
                [ "$4" ] && set -- idle+drain "${{4#reason=}}" || set -- idle none
                {state} "$@" > {folder}/node
            """,
        }
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    def check(self, *flags, **variables):
        folder = self.folder
        env = OUTSIDE_SLURM | self.nvml.environment | {"PATH": str(folder), **variables}
        where = ["--state", folder, "--sysfs", folder / "sys", "--kmsg", folder / "kmsg"]
        given = ["--node-name", "n1", "--settle-time", "0s", "--drain", "-o", "json", *flags]
        done = seatrial("slurm", "check", *where, *given, env=env)
        return done.returncode, json.loads(done.stdout)["change"]


def test_a_fault_that_only_load_shows_outlasts_the_load(tmp_path):
    node = Node(tmp_path)
    node.nvml.set(0, temperature=95)
    assert node.check() == (1, "drained")
    node.nvml.set(0, temperature=34)
    assert node.check() == (1, "still-drained")
    assert node.check("--clear") == (0, "resumed")


def test_a_node_is_resumed_only_on_evidence_that_its_fault_has_gone(tmp_path):
    node = Node(tmp_path)
    node.nvml.set(0, remap_failed=1)
    assert node.check() == (1, "drained")
    assert node.check("--disable", "gpu") == (1, "still-drained")
    node.nvml.set(0, remap_failed=0)
    assert node.check("--state", tmp_path / "another") == (0, "not-proven")
    assert node.check() == (0, "resumed")


def test_a_driver_that_does_not_match_drains_until_it_does(tmp_path):
    node = Node(tmp_path)
    node.nvml.set_driver(init="!18")
    assert node.check() == (1, "drained")
    node.nvml.set_driver(init=0)
    assert node.check() == (0, "resumed")


def test_the_shipped_prolog_survives_a_broken_file_of_settings(tmp_path):
    (tmp_path / "settings").write_text('SEATRIAL_CHECK_FLAGS="--drain\n')
    script = (ROOT / "packaging/slurm/seatrial-check").read_text()
    script = script.replace("/etc/default/seatrial", str(tmp_path / "settings"))
    script = script.replace("/opt/seatrial/bin", str(Path(sys.executable).parent))
    contexts = ({"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}, {})
    statuses = [subprocess.run(["/bin/sh", "-c", script], env=env).returncode for env in contexts]
    assert statuses == [0, 2]


def test_a_node_with_no_gpu_is_never_drained(tmp_path):
    node = Node(tmp_path, gpus=0)
    node.nvml.set_driver(init="!9")
    node.sysfs.set_port("mlx5_0", state="1: DOWN", phys_state="2: Polling")
    assert node.check("--expect-ports", "8x400", SLURM_SCRIPT_CONTEXT="prolog_slurmd") == (
        0,
        "no-gpu",
    )
    assert not (tmp_path / "changes").read_text()


def test_a_port_that_is_down_drains_only_if_asked_since_it_may_be_the_switch(tmp_path):
    node, ports = Node(tmp_path), ("--expect-ports", "8x400")
    node.sysfs.set_port("mlx5_0", state="1: DOWN", phys_state="2: Polling")
    assert node.check(*ports) == (1, "may-be-the-switch")
    assert node.check(*ports, SLURM_SCRIPT_CONTEXT="prolog_slurmd") == (0, "may-be-the-switch")
    assert not (tmp_path / "changes").read_text()
    assert node.check(*ports, "--drain-for-ports") == (1, "drained")
    assert node.check(*ports) == (1, "still-drained")


def test_a_port_that_is_down_does_not_hide_a_fault_of_the_node(tmp_path):
    node = Node(tmp_path)
    node.sysfs.set_port("mlx5_0", state="1: DOWN", phys_state="2: Polling")
    node.nvml.set(0, remap_failed=1)
    assert node.check("--expect-ports", "8x400") == (1, "drained")


def test_a_check_that_runs_out_of_time_is_unknown_and_drains_nothing(tmp_path):
    node = Node(tmp_path)
    node.nvml.set(0, remap_failed=1)
    with (tmp_path / "check.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert node.check("--deadline", "1s") == (3, "none")
    assert not (tmp_path / "changes").read_text()


def test_a_prolog_checks_every_gpu_and_not_only_its_jobs(tmp_path):
    node = Node(tmp_path)
    node.nvml.set(7, remap_failed=1)
    prolog = {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "CUDA_VISIBLE_DEVICES": "0"}
    assert node.check(**prolog) == (4, "drained")
    assert (tmp_path / "changes").read_text() == "state=drain\n"
