"""The main job on real traffic: eight agents in eight network namespaces."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from benchmarks.netlab import training
from benchmarks.netlab.faults import place
from benchmarks.netlab.layout import ONE_RAIL
from benchmarks.netlab.network import namespaces
from benchmarks.netlab.scene import CERTIFY, certify, lab
from tests.support.cluster import wait_for
from tests.support.needs import ROOT, need

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module", autouse=True)
def _root():
    need(os.geteuid() == 0 and shutil.which("tc"), "root and iproute2, to make network namespaces")


@pytest.fixture(scope="module")
def scene():
    with lab(ONE_RAIL) as running:
        yield running


@pytest.mark.parametrize("kind", ["none", "slow-link", "uplink", "partition"])
def test_the_verdict_names_the_planted_fault_and_nothing_else(scene, kind):
    fault = place(kind, 5)
    report = certify(*scene, fault)
    assert fault.is_named_by(report["verdict"]), report["verdict"]
    assert report["result"] == ("PASSED" if kind == "none" else "FAILED")


def test_a_slow_node_is_ready_only_after_its_link_is_repaired_and_its_retest_passes(scene):
    (net, services), slow_link = scene, place("slow-link", 2)
    host = slow_link.host

    def readiness():
        return next(
            n["readiness"] for n in services.json("nodes")["nodes"] if n["name"] == host.name
        )

    assert services.json(*CERTIFY)["result"] == "PASSED"
    with net.fault(slow_link):
        [fault] = services.json(*CERTIFY)["faults"]
        retest = [*shlex.split(fault["nextSteps"][-1]["command"])[1:], "--wait"]
        assert services.json(*retest)["failedNodes"] == [host.name]
    assert readiness() == "not-ready"
    assert services.json(*retest)["result"] == "PASSED"
    assert readiness() == "ready"


def test_a_paused_rank_costs_the_goodput_that_it_should_and_is_named(scene):
    host = training.GROUP[2]
    report, truths = training.with_pauses(scene[1], host, [0.5, 0.7], seconds=4)
    assert len(truths) == 2
    for trial, truth in zip(training.trials_of(report, host), truths, strict=True):
        assert trial["goodput"]["ratio"] == pytest.approx(truth.ratio, abs=0.03)
        assert trial["goodput"]["steadyRatio"] == pytest.approx(truth.steady_ratio, abs=0.03)
        # A stall of the machine makes another rank late too. Only the verdict must not blame it.
        assert host.name in [one["node"] for one in trial["stragglers"]]
    [failed] = report["verdict"]["failed"]
    assert (failed["name"], failed["components"]) == (host.name, ["CPU 0"])
    assert len(report["verdict"]["passed"]) == len(training.GROUP) - 1


def test_a_killed_rank_resumes_from_its_checkpoint_and_its_lost_work_is_counted(scene):
    host = training.GROUP[1]
    report, lost = training.with_a_kill(scene[1], host, after=0.5)
    told = report["categories"][0]["training"]
    goodput = told["goodput"]
    assert (report["result"], goodput["restarts"]) == ("PASSED", 1)
    assert 0 < goodput["lostSteps"] < goodput["steps"] - training.SAVE_INTERVAL
    assert goodput["lostWorkSeconds"] == pytest.approx(lost, abs=0.1)
    assert told["interruptions"] == [f"{host.name}: a rank was ended by signal 9 (Killed)"]
    assert list((scene[1].folder / host.name / "training").iterdir()) == []


def test_off_loopback_the_aggregator_uses_tls_without_being_asked(scene):
    assert "(TLS)" in scene[1].log("aggregator")


def test_an_interrupted_lab_removes_its_namespaces():
    with subprocess.Popen([sys.executable, "-m", "benchmarks.netlab"], cwd=ROOT) as process:

        def its_own():
            return [name for name in namespaces() if f"-{process.pid}-" in name]

        wait_for(lambda: len(its_own()) == len(ONE_RAIL.hosts) + 1, "the namespaces")
        process.send_signal(signal.SIGINT)
    assert its_own() == []


def test_make_lab_says_that_it_needs_root():
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    done = subprocess.run(
        [*nobody, "make", "-f", "-", "lab"],
        # Another user may not be able to read the checkout.
        input=(ROOT / "Makefile").read_text().replace("\ninclude ", "\n-include "),
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "make lab needs root" in done.stderr
