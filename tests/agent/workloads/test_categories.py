"""The catalog's categories, from the command line to real agents and back."""

import os

import pytest

from seatrial_catalog.entries.library import load_entries
from tests.agent.workloads import stand_ins
from tests.agent.workloads.certifying import certify
from tests.agent.workloads.stand_ins import StandIn, diagnosis, failure, says
from tests.support.cluster import Services, start_cpu_agents, wait_for
from tests.support.logs import nccl_run, text
from tests.support.nvml import FakeNvml
from tests.support.sysfs import Sysfs, gpu_address

# RDMA and storage need devices and folders, which their own tests give them.
ON_CPU = [
    entry
    for entry in load_entries().values()
    if entry.cpu and not entry.is_rdma and not entry.name.startswith("storage/")
]
CPUS = ["c0", "c1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("categories")


@pytest.fixture(scope="module")
def dcgmi(folder):
    return stand_ins.dcgmi(folder / "bin")


@pytest.fixture(scope="module")
def all_reduce_perf(folder):
    return StandIn(folder / "bin", "all_reduce_perf")


@pytest.fixture(scope="module")
def services(folder, dcgmi, all_reduce_perf):
    """Two CPU nodes, and g0, which has two shim GPUs and the stand-in tools."""
    sysfs = Sysfs.server(folder / "sys", gpus=2, ports=0).root
    (folder / "kmsg").touch()
    env = FakeNvml(folder, gpus=2).environment | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    with Services(folder) as running:
        running.start_aggregator()
        running.start_agent("g0", "--sysfs", str(sysfs), "--kmsg", str(folder / "kmsg"), env=env)
        start_cpu_agents(running, CPUS)
        running.await_agents()
        yield running


@pytest.fixture(scope="module")
def cpu_report(services):
    # These nodes share their cores with other tests, so thresholds judge in place of peers.
    thresholds = {metric: "value > 0" for entry in ON_CPU for metric in entry.metrics}
    names = [entry.name for entry in ON_CPU]
    return certify(services, names, CPUS, thresholds=thresholds, duration="0.1s", numIterations=3)


@pytest.mark.parametrize("entry", ON_CPU, ids=lambda entry: entry.name)
def test_each_category_measures_and_passes_cpu_nodes(cpu_report, entry):
    category = cpu_report["categories"][ON_CPU.index(entry)]
    assert (category["status"], category["verdict"]["passed"]) == ("Succeeded", CPUS), category
    assert set(entry.metrics[:1]) <= {one["metric"] for one in category["measurements"]}


def test_a_threshold_that_no_device_meets_fails_the_run_and_no_node(services):
    options = {"thresholds": {"hostToDeviceGBps": "value > 1000000"}, "numIterations": 3}
    report = certify(services, ["compute/memory-bandwidth"], ["c0"], **options)
    assert (report["result"], report["verdict"]["failed"]) == ("FAILED", [])
    assert {node["cause"] for node in report["verdict"]["undecided"]} == {"unmet-threshold"}


def test_nccl_tests_measures_a_single_node_where_it_is_installed(services, all_reduce_perf):
    all_reduce_perf.answer(says(text(nccl_run(["g0"], busbw=400.0))))
    # Its GPUs have no known link rate, and it has no peer.
    least = {"busBandwidthGBps": "value >= 300"}
    report = certify(services, ["communication/nccl-loopback-nvswitch"], ["g0"], thresholds=least)
    assert report["verdict"]["passed"] == ["g0"], report["verdict"]
    ((trial,),) = report["categories"][0]["rounds"]
    assert trial["busBandwidthGBps"] == pytest.approx(400, rel=1e-3)
    assert "measured by nccl-tests" in trial["message"]
    assert f"-e {8 << 30} -f 4 -g 2 " in all_reduce_perf.calls[-1]


def test_each_dcgm_level_passes_a_healthy_node(services, dcgmi):
    dcgmi.answer(says(diagnosis([*stand_ins.LEVEL_2, "targeted_stress", "memtest"])))
    report = certify(services, [f"diagnostics/dcgm-level{n}" for n in "1234"], ["g0"])
    assert report["verdict"]["passed"] == ["g0"], report["verdict"]
    assert [call.split()[2] for call in dcgmi.calls if " -r " in call][-4:] == list("1234")


def test_a_dcgm_error_leaves_the_node_undecided(services, dcgmi):
    dcgmi.answer(says(stand_ins.runtime_error("No available testing entities."), 226))
    verdict = certify(services, ["diagnostics/dcgm-level1"], ["g0"])["verdict"]
    assert [node["name"] for node in verdict["undecided"]] == ["g0"]


def test_a_dcgm_fault_fails_the_node_at_once_and_names_the_gpu(services, dcgmi):
    dcgmi.answer(says(diagnosis(memory=failure(58, "Memory mismatch.")), 226))
    report = certify(services, ["diagnostics/dcgm-level2"], ["g0"], dcgmHost="dcgm.test:5555")
    (node,) = report["verdict"]["failed"]
    assert (node["reason"], node["components"]) == (
        "HardwareFailureDetected",
        [f"GPU {gpu_address(1)}"],
    )
    assert len(report["categories"][0]["rounds"]) == 1
    assert "--host dcgm.test:5555" in dcgmi.calls[-1]


def test_a_cancel_lets_dcgmi_stop_the_diagnostic_in_its_engine(services, dcgmi):
    dcgmi.answer("trap 'sleep 0.2; touch stopped; exit 1' TERM; touch began; sleep 600 & wait")
    run = ("--category", "diagnostics/dcgm-level4", "--nodes", "g0", "--name", "long")
    services.run("certification", "run", *run)
    wait_for((dcgmi.folder / "began").exists, "dcgmi to begin")
    services.run("certification", "cancel", "long")
    assert (dcgmi.folder / "stopped").exists()
    assert services.json("certification", "report", "long")["verdict"]["passed"] == []
