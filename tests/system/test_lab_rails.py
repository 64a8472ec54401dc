"""Every rail at once on real traffic: eight agents with four rails each, in two racks."""

import os
import shutil

import pytest

from benchmarks.netlab.faults import Fault, Leaf
from benchmarks.netlab.layout import FOUR_RAILS
from benchmarks.netlab.scene import certify, lab
from tests.support.needs import need

pytestmark = pytest.mark.alone


def test_one_run_names_two_slow_nics_and_a_slow_leaf_and_nothing_else():
    need(os.geteuid() == 0 and shutil.which("tc"), "root and iproute2, to make network namespaces")
    fault = Fault(FOUR_RAILS, FOUR_RAILS.hosts[5], slow_rails=(1, 3), slow_leaf=Leaf("rack-0", 2))
    with lab(FOUR_RAILS) as scene:
        report = certify(*scene, fault)
    verdict = report["verdict"]
    failed = [(node["name"], sorted(node["components"])) for node in verdict["failed"]]
    assert failed == [("node-5", ["data1", "data3"])], verdict
    fabric = [
        (found["kind"], found.get("domains"), found.get("rail")) for found in verdict["fabric"]
    ]
    assert fabric == [("rail", ["rack-0"], 2)], verdict
    assert fault.is_named_by(verdict), verdict
    first_round = report["categories"][0]["rounds"][0]
    nics = {(node, trial.get("rail")) for trial in first_round for node in trial["nodes"]}
    assert nics == {(host.name, rail) for host in FOUR_RAILS.hosts for rail in range(4)}
