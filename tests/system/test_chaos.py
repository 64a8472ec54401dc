"""One seeded run of each fault that benchmarks/chaos.py repeats."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.chaos_lib.faults import FAULTS
from benchmarks.chaos_lib.hosts import NODES, hosts
from benchmarks.chaos_lib.machine import libfaketime
from benchmarks.chaos_lib.promises import broken_by
from benchmarks.chaos_lib.runs import Runs
from tests.support.needs import need


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    need(os.geteuid() == 0 and libfaketime(), "root and libfaketime, for a disk and a clock")
    with hosts(tmp_path_factory.mktemp("chaos")) as cluster:
        yield Runs(cluster)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_keeps_its_promises_through(runs, fault):
    assert runs.survive(fault, seed=1).broken == ()


def test_a_faulty_fleet_keeps_its_promises_through_two_faults_at_once():
    need(os.geteuid() == 0, "root, for a disk")
    faults = ["--fault", "killed-aggregator", "--fault", "partition"]
    command = [sys.executable, "-m", "benchmarks.chaos", "fleets", "--runs=1", "--jobs=1", *faults]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    figures = json.loads(done.stdout)
    assert (figures["brokenPromises"], figures["disturbed"]) == ({}, 1), done.stderr
    assert figures["singleRailTrials"]


def test_each_broken_promise_is_noticed():
    trial = {"nodes": ["node-0"], "outcome": "completed", "busBandwidthGBps": 1}
    verdict = {"passed": ["node-0"], "failed": [{"name": "node-1"}], "fabric": []}
    report = {
        "result": "FAILED",
        "verdict": verdict | {"undecided": [], "untested": []},
        "categories": [{"rounds": []}],
    }
    seen = {"categories": [{"rounds": [[trial]]}]}
    assert len(list(broken_by(report, seen=seen, nodes=set(NODES)))) == 4
