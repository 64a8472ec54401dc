"""A user who is not root, with no standing service."""

import json
import shlex
import subprocess
import sys

import pytest

from benchmarks.netlab.services import wait_for
from tests.e2e.operating import outcome
from tests.e2e.slurm.operating import (
    ALL_REDUCE,
    CERTIFY,
    ON_CPUS,
    await_end,
    job_state,
    left_behind,
    output_of,
    saved_report,
    submit,
)

ENDLESS = ("--category", "compute/gemm", "--duration", "5m")
PRINT_SECRET = (
    "import sys; t = open(sys.argv[1], 'rb').read(); print(t.hex() if len(t) == 32 else t.decode())"
)


def test_the_slow_node_is_named_and_the_command_runs_on_the_other_three(slurm):
    train = ("sh", "-c", 'echo "rank $SLURM_PROCID on $(hostname) of $SLURM_JOB_NODELIST"')
    with slurm.slow_link("node-1"):
        job = submit(slurm, "-N4 --gres=gpu:2", *CERTIFY, *ON_CPUS, "--need", "3", "--", *train)
        assert await_end(slurm, job) == "COMPLETED", output_of(slurm, job)
    report, good = saved_report(slurm, job), ["node-0", "node-2", "node-3"]
    assert outcome(report) == {"failed": ["node-1"], "passed": good}
    assert [group["domains"][-1] for group in report["topology"]] == ["rack-0", "rack-1"]
    ranks = sorted(line for line in output_of(slurm, job).splitlines() if line.startswith("rank"))
    assert ranks == [f"rank {n} on {name} of node-[0,2-3]" for n, name in enumerate(good)]
    assert not left_behind(slurm)

    printed = (
        ("seatrial", "report", f"seatrial-{job}.json", "-o", o) for o in ("nodelist", "exclude")
    )
    lists = [slurm.run(*command, user="user1", check=False).stdout for command in printed]
    assert lists == ["node-[0,2-3]\n", "node-1\n"]

    # The link is repaired by now. Each step is run as it is printed.
    steps = {
        step["action"]: shlex.split(step["command"]) for step in report["faults"][0]["nextSteps"]
    }
    assert list(steps) == ["drain", "resume", "retest"]
    slurm.run(*steps["drain"])
    slurm.run(*steps["resume"])
    again = json.loads(slurm.run(*steps["retest"], "-o", "json", user="user1").stdout)
    assert "node-1" in again["verdict"]["passed"]


def test_a_node_whose_agent_never_came_is_untested_and_nothing_starts(slurm):
    """One node lacks Seatrial. The other's slurmd dies, which makes srun end every task."""
    slurm.run("mount", "-t", "tmpfs", "none", sys.prefix, on="node-2")
    wait = "touch ready; until [ -e go ]; do sleep 0.1; done"
    certify = shlex.join([*CERTIFY, *ON_CPUS, *ALL_REDUCE, "--need", "3", "--", "touch", "started"])
    try:
        job = submit(slurm, "-N4", "sh", "-c", f"srun true; {wait}; {certify}; echo status $?")
        wait_for((slurm.home / "ready").exists, "the job")
        (slurmd,) = (one for one in slurm.processes("node-3") if one.info["name"] == "slurmd")
        slurmd.kill()
        (slurm.home / "go").touch()
        wait_for(lambda: "status" in output_of(slurm, job), "the run", seconds=200)
    finally:
        slurm.run("umount", sys.prefix, on="node-2")
        slurm.run("slurmd", on="node-3")
    assert output_of(slurm, job).endswith("status 3\n")
    untested = {"passed": ["node-0", "node-1"], "untested": ["node-2", "node-3"]}
    assert outcome(saved_report(slurm, job)) == untested
    assert not (slurm.home / "started").exists()


def test_scancel_leaves_no_process_and_no_secret_was_in_sight(slurm):
    job = submit(slurm, "-N4", *CERTIFY, *ON_CPUS, *ENDLESS, "--", "touch", "started")
    wait_for(lambda: "round 1" in output_of(slurm, job), "the first round")
    found = slurm.run("sh", "-c", "ls /run/tmp/seatrial-*/token*", on="node-0").stdout.split()
    assert len(found) >= 2
    secrets = [
        slurm.run("python", "-c", PRINT_SECRET, path, on="node-0").stdout.strip() for path in found
    ]
    for process in left_behind(slurm):
        shown = " ".join([*process.cmdline(), *process.environ().values()])
        assert not any(secret in shown for secret in secrets)
    for path in found:
        assert slurm.run("cat", path, on="node-0", user="user2", check=False).returncode

    slurm.run("scancel", job, user="user1")
    assert await_end(slurm, job) == "CANCELLED"
    wait_for(lambda: not left_behind(slurm), "every process to end", seconds=15)
    assert saved_report(slurm, job)["result"] == "INCOMPLETE"
    assert not any(
        slurm.run("find", "/run/tmp", "-name", "token*", on=n).stdout for n in slurm.hosts
    )
    assert not (slurm.home / "started").exists()


def test_the_agents_end_even_if_the_command_is_killed_and_its_job_goes_on(slurm):
    certify = shlex.join([*CERTIFY, *ON_CPUS, *ENDLESS])
    command = slurm.command("salloc", "-N4", "sh", "-c", f"{certify}; sleep 100", user="user1")
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as salloc:
        assert any("round 1" in line for line in salloc.stderr)
        (head,) = (
            one for one in slurm.processes("head", "user1") if one.info["name"] == "seatrial"
        )
        head.kill()
        names = {"salloc", "sh", "sleep"}
        wait_for(
            lambda: {one.info["name"] for one in left_behind(slurm)} == names, "the agents to end"
        )
        find, hosts = ("find", "/run/tmp", "-name", "token*"), ("head", *slurm.hosts)
        wait_for(
            lambda: not any(slurm.run(*find, on=host, check=False).stdout for host in hosts),
            "the private folders to go",
        )
        next(one for one in left_behind(slurm) if one.info["name"] == "sleep").kill()


@pytest.mark.parametrize(
    ("asked", "result"),
    [
        ("--gpus-per-node=2", "PASSED"),
        ("--exclusive", "FAILED"),
        ("--ntasks-per-node=4 --gpus-per-task=1", "FAILED"),
        ("--gpus=7", "FAILED"),
        ("--ntasks=6 --gpus-per-task=1", "FAILED"),
        ("", "INCOMPLETE"),
    ],
)
def test_only_the_jobs_own_gpus_count_and_an_unreadable_kernel_log_does_not(
    slurm, hardware, asked, result
):
    hardware.nvml["node-0"].set(3, remap_failed=1)
    certify = [*CERTIFY, "--category", "diagnostics/node-health", *hardware.flags, "-o", "json"]
    salloc = ["salloc", "--nodelist=node-[0-1]", *asked.split(), "env", *hardware.variables]
    report = json.loads(slurm.run(*salloc, *certify, user="user1", check=False).stdout)
    assert report["result"] == result
    assert not report["verdict"]["untested"]
    assert report["failedNodes"] == ["node-0"] * (result == "FAILED")
    assert {("KernelLogUnreadable", "warn")} <= {
        (f["code"], f["status"]) for f in report["findings"]
    }


def test_a_slow_node_that_another_job_shares_is_not_blamed_and_a_scripts_steps_avoid_it(slurm):
    other = submit(slurm, "-w node-1", "sleep", "300", user="user2")
    wait_for(lambda: job_state(slurm, other) == "RUNNING", "the other job")
    steps = "srun hostname; srun --ntasks-per-node=2 --overcommit hostname"
    certify = [*CERTIFY, *ON_CPUS, *ALL_REDUCE, "--need", "3", "--no-srun", "--", "sh", "-c", steps]
    with slurm.slow_link("node-1"):
        job = submit(slurm, "-N4", *certify)
        assert await_end(slurm, job) == "COMPLETED", output_of(slurm, job)
    report, good = saved_report(slurm, job), ["node-0", "node-2", "node-3"]
    assert outcome(report) == {"undecided": ["node-1"], "passed": good}
    assert (report["result"], report["faults"]) == ("INCOMPLETE", [])
    assert sorted(output_of(slurm, job).splitlines()[-9:]) == sorted(good * 3)
    assert not slurm.run("find", "/run/tmp", "-name", "seatrial-launch*", on="node-0").stdout


def test_the_time_limit_is_not_taken_for_a_cancel(slurm):
    job = submit(slurm, "-N2 --time=10", *CERTIFY, *ON_CPUS, *ENDLESS)
    wait_for(lambda: "round 1" in output_of(slurm, job), "the first round")
    slurm.run("scontrol", "update", f"jobid={job}", "endtime=now+2")
    assert await_end(slurm, job) == "TIMEOUT"
    assert saved_report(slurm, job)["result"] == "INCOMPLETE"
    assert "cancelled" not in json.dumps(saved_report(slurm, job))
    assert "--time" in output_of(slurm, job)
