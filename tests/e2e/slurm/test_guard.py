"""An administrator's health check, and the standing services, from the files that are shipped."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.netlab.services import wait_for
from tests.e2e.operating import outcome
from tests.e2e.slurm.operating import ALL_REDUCE, ON_CPUS, await_end, drained, job_state, submit
from tests.support.needs import ROOT
from tests.support.sysfs import gpu_address

SHIPPED = ROOT / "packaging" / "slurm"
INSTALLED = str(Path(sys.executable).parent)
XID = "4,1,1000000,-;NVRM: Xid (PCI:{}): 79, GPU has fallen off the bus.\n"


def install_check(slurm, hardware, hook, *flags):
    state = f"/var/lib/{hardware.folder.name}"
    settings = slurm.folder / "defaults"
    given = " ".join([*flags, *hardware.flags, "--state", state])
    settings.write_text(f"export {' '.join(hardware.variables)}\nSEATRIAL_CHECK_FLAGS='{given}'\n")
    script = (SHIPPED / "seatrial-check").read_text().replace("/opt/seatrial/bin", INSTALLED)
    slurm.set_hook(hook, script.replace("/etc/default/seatrial", str(settings)))
    return str(slurm.folder / hook)


def test_the_health_check_drains_a_fault_resumes_after_repair_and_leaves_other_drains(
    slurm, hardware
):
    slurm.run("scontrol", "update", "nodename=node-2", "state=drain", "reason=new PSU")
    for name in ("node-1", "node-2"):
        hardware.nvml[name].set(2, remap_failed=1)
    hardware.nvml["node-3"].set_driver(init="!4")
    check = install_check(slurm, hardware, "health", "--drain")
    reason = wait_for(lambda: drained(slurm).get("node-1"), "the health check")
    assert "RowRemapFailed" in reason
    assert gpu_address(2) in reason
    statuses = [slurm.run(check, on=name, check=False).returncode for name in slurm.hosts]
    assert statuses == [0, 1, 1, 3]
    assert drained(slurm) == {"node-1": reason, "node-2": "new PSU"}

    for name in ("node-1", "node-2"):
        hardware.nvml[name].set(2, remap_failed=0)
    wait_for(lambda: "node-1" not in drained(slurm), "the node to be resumed")
    slurm.run(check, on="node-2")
    assert drained(slurm) == {"node-2": "new PSU"}


def test_a_fault_that_has_left_the_kernel_log_is_kept_until_it_is_cleared(slurm, hardware):
    check = install_check(slurm, hardware, "epilog", "--drain")
    hardware.set_kernel_log("node-0", XID.format(gpu_address(1).removesuffix(".0")))
    await_end(slurm, submit(slurm, "-w node-0", "true"))
    reason = drained(slurm)["node-0"]
    assert gpu_address(1) in reason
    hardware.set_kernel_log("node-0", "")
    assert slurm.run(check, on="node-0", check=False).returncode == 1
    assert drained(slurm) == {"node-0": reason}
    slurm.run(check, "--clear", on="node-0")
    assert not drained(slurm)


@pytest.mark.parametrize("flags", [["--drain"], [], ["--drain", "--no-such-flag"]], ids=str)
def test_a_prolog_refuses_a_job_only_for_a_fault_and_only_if_told_to(slurm, hardware, flags):
    hardware.nvml["node-0"].set(0, remap_failed=1)
    hardware.nvml["node-1"].set_driver(init="!4")
    install_check(slurm, hardware, "prolog", *flags)
    job = submit(slurm, "-w node-[0-1] --no-requeue", "srun", "true")
    is_refused = await_end(slurm, job) != "COMPLETED"
    assert is_refused == (flags == ["--drain"])
    assert {n: "RowRemapFailed" in why for n, why in drained(slurm).items()} == (
        {"node-0": True} if is_refused else {}
    )


class Standing:
    def __init__(self, slurm, stack):
        self._slurm, self._stack = slurm, stack

    def start(self, *agent_flags, variables=()):
        slurm, state = self._slurm, "/var/lib/seatrial-aggregator"
        for host in ("head", *slurm.hosts):
            slurm.run("sh", "-c", "rm -rf /var/lib/seatrial*", on=host)
        for name, who in {
            "operator": ["--operator"],
            **{n: ["--node", n] for n in slurm.hosts},
        }.items():
            (slurm.folder / name).with_suffix(".token").write_text(
                slurm.run("seatrial", "token", "--state", state, *who).stdout
            )
        slurm.run("cp", f"{state}/tls/ca.crt", str(slurm.folder))
        self._start("aggregator", "head", SEATRIAL_AGGREGATOR_FLAGS="--drain")
        wait_for(lambda: self.run("nodes").stdout, "the aggregator")
        for name in slurm.hosts:
            flags = " ".join(agent_flags)
            self._start(
                "agent", name, *variables, SEATRIAL_NODE_NAME=name, SEATRIAL_AGENT_FLAGS=flags
            )

    def command(self, *words):
        return self._slurm.command(
            "env", *self._reaching("operator"), "seatrial", *words, "-o", "json"
        )

    def run(self, *words):
        return subprocess.run(self.command(*words), capture_output=True, text=True, timeout=300)

    def _reaching(self, who):
        files = [
            f"SEATRIAL_CA_FILE={self._slurm.folder}/ca.crt",
            f"SEATRIAL_TOKEN_FILE={self._slurm.folder}/{who}.token",
        ]
        return ["SEATRIAL_AGGREGATOR=head:7443", *files]

    def _start(self, unit, host, *variables, **settings):
        line = re.search(
            "^ExecStart=(.*)", (SHIPPED / f"seatrial-{unit}.service").read_text(), re.M
        )[1]
        env = [*self._reaching(host), *variables, *(f"{k}={v}" for k, v in settings.items())]
        script = f"exec {line.replace('/opt/seatrial/bin', INSTALLED)}"
        process = subprocess.Popen(self._slurm.command("env", *env, "sh", "-c", script, on=host))
        self._stack.callback(self._stop, host, process)

    def _stop(self, host, process):
        for service in (
            one for one in self._slurm.processes(host) if one.info["name"] == "seatrial"
        ):
            service.terminate()
        process.wait(60)


@pytest.fixture
def standing(slurm):
    with ExitStack() as stack:
        yield Standing(slurm, stack)


def test_a_standing_aggregator_never_loads_an_allocated_node_and_keeps_jobs_off_the_rest(
    slurm, standing
):
    standing.start(*ON_CPUS)
    # Between two of the aggregator's looks at Slurm, most likely.
    tenant = submit(slurm, "-w node-3", "sleep", "600")
    wait_for(lambda: job_state(slurm, tenant) == "RUNNING", "the tenant")
    command = standing.command(
        "certification", "run", *ALL_REDUCE, "--wait-for-agents", "2m", "--wait"
    )
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert any("round 1" in line for line in run.stderr)
        waiting = submit(slurm, "-w node-0", "sh", "-c", "scontrol show reservation > seen")
        report = json.loads(run.communicate()[0])
    tested = ["node-0", "node-1", "node-2"]
    assert outcome(report) == {"passed": tested, "untested": ["node-3"]}
    trials = [trial for trials in report["categories"][0]["rounds"] for trial in trials]
    assert sorted({name for trial in trials for name in trial["nodes"]}) == tested
    assert not any(
        "forkserver" in " ".join(one.info["cmdline"]) for one in slurm.processes("node-3")
    )
    assert await_end(slurm, waiting) == "COMPLETED"
    assert "seatrial" not in (slurm.home / "seen").read_text()


def test_a_standing_aggregator_drains_for_its_verdict_and_resumes_after_the_retest(slurm, standing):
    standing.start(*ON_CPUS)
    slurm.run("scontrol", "update", "nodename=node-3", "state=drain", "reason=new PSU")
    with slurm.slow_link("node-1"):
        done = standing.run(
            "certification", "run", *ALL_REDUCE, "--wait-for-agents", "2m", "--wait"
        )
    report = json.loads(done.stdout)
    assert outcome(report) == {"failed": ["node-1"], "passed": ["node-0", "node-2", "node-3"]}
    assert "nccl-all-reduce" in wait_for(lambda: drained(slurm).get("node-1"), "the drain")

    steps = {
        step["action"]: shlex.split(step["command"]) for step in report["faults"][0]["nextSteps"]
    }
    assert standing.run(*steps["retest"][1:], "--wait").returncode == 0
    wait_for(lambda: drained(slurm) == {"node-3": "new PSU"}, "the node to be resumed")


def test_the_hold_keeps_one_cause_from_draining_the_cluster(slurm, standing, hardware):
    standing.start(*hardware.flags, "--probe-interval", "1s", variables=hardware.variables)

    def events():
        nodes = json.loads(standing.run("nodes").stdout)["nodes"]
        return {
            one["name"]: [e["state"] for e in one.get("events", ())]
            for one in nodes
            if one["connected"]
        }

    wait_for(lambda: len(events()) == 4, "the agents")
    hardware.nvml["node-0"].set(1, remap_failed=1)
    assert "RowRemapFailed" in wait_for(lambda: drained(slurm).get("node-0"), "the drain")
    for name in ("node-1", "node-2"):
        hardware.nvml[name].set(1, remap_failed=1)
    held = {"node-0": ["open"], "node-1": ["held"], "node-2": ["held"], "node-3": []}
    wait_for(lambda: events() == held, "the other faults")
    # Another cause is not held, so once it has drained its node the others had their chance.
    hardware.nvml["node-3"].set(1, sram_exceeded=1)
    wait_for(lambda: "node-3" in drained(slurm), "the second drain")
    assert drained(slurm).keys() == {"node-0", "node-3"}
