"""Each workload on this machine's real GPUs, which are taken to be healthy and idle."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial_catalog.results.health import Gpu
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import PEER_COPY, MemoryCopy
from tests.agent.workloads.certifying import certify
from tests.support.cluster import Services

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
    pytest.mark.timeout(900),
]

BY_TORCH, BY_TOOLS = "torch", "tools"
"""Two agents for the one machine, of which only the second can find nccl-tests."""


@pytest.fixture(scope="module")
def gpus():
    listing = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    return [f"GPU {index}" for index in subprocess.check_output(listing, text=True).split()]


def first_gpu():
    listing = ["nvidia-smi", "--id=0", "--query-gpu=uuid,pci.bus_id,name", "--format=csv,noheader"]
    uuid, address, product = subprocess.check_output(listing, text=True).strip().split(", ")
    return Gpu(index=0, uuid=uuid, pci_address=address[-12:].lower(), product=product)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    (folder / "categories").mkdir()
    for dtype in ("bfloat16", "float16", "float32"):
        workload = {"gemm": {"size": 4099, "dtype": dtype, "duration": "3s"}}
        entry = {"schemaVersion": 1, "name": f"test/{dtype}", "description": "An odd-sized soak"}
        entry |= {"scope": "node", "gpu": {"timeout": "5m", "workload": workload}}
        (folder / "categories" / f"{dtype}.yaml").write_text(json.dumps(entry))
    (folder / "bin").mkdir()
    (folder / "bin" / "setpriv").symlink_to(shutil.which("setpriv"))
    with Services(folder) as running:
        running.start_aggregator("--catalog", str(folder))
        # The kernel log needs root, and the probes have tests of their own.
        flags = ("--disable", "kernel-log", "--disable", "network")
        running.start_agent(BY_TORCH, *flags, env={"PATH": str(folder / "bin")})
        running.start_agent(BY_TOOLS, *flags)
        running.await_agents()
        yield running


@pytest.fixture(scope="module")
def cuda():
    code = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", code]).returncode:
        pytest.skip("needs a CUDA build of torch that suits the driver")


@pytest.fixture
def several(gpus):
    if len(gpus) < 2:
        pytest.skip("needs two GPUs")


def passing_trial(services, name, node=BY_TORCH, **options):
    report = certify(services, [name], [node], **options)
    assert (report["verdict"]["passed"], report["devices"]) == ([node], ["gpu"]), report
    return report["categories"][0]["rounds"][-1][0]


def values(trial, metric):
    return {one["component"]: one["value"] for one in trial["readings"] if one["metric"] == metric}


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("name", ["compute/gemm", "test/bfloat16", "test/float16", "test/float32"])
def test_every_gpu_multiplies_exactly_at_a_plausible_rate(services, gpus, name, record_property):
    rates = values(passing_trial(services, name, duration="6s"), TFLOPS)
    record_property(f"{name}, lowest TFLOP/s", round(min(rates.values())))
    assert list(rates) == gpus
    assert all(1 < rate < 10_000 for rate in rates.values()), rates


@pytest.mark.usefixtures("cuda")
def test_every_gpu_copies_faster_within_itself_than_from_the_host(services, gpus):
    trial = passing_trial(services, "compute/memory-bandwidth")
    within, inward, outward = (values(trial, metric) for metric in MemoryCopy.metrics)
    for gpu in gpus:
        assert 1 < inward[gpu] < within[gpu] < 30_000
        assert 1 < outward[gpu] < within[gpu]


@pytest.mark.usefixtures("cuda", "several")
@pytest.mark.parametrize("collective", Collective)
def test_each_collective_runs_over_nccl(services, collective):
    name = f"communication/nccl-{collective.replace('_', '-')}"
    trial = passing_trial(services, name, testScale="intra-node")
    assert trial["busBandwidthGBps"] > 1
    assert "nccl-tests" not in trial.get("message", "")


@pytest.mark.usefixtures("cuda", "several")
def test_every_pair_of_gpus_copies_over_nvlink(services, record_property):
    if not services.json("check", "--disable", "kernel-log")["inventory"].get("hasNvlink"):
        pytest.skip("needs NVLink between all the GPUs")
    (rate,) = values(passing_trial(services, "communication/nvlink-pairs"), PEER_COPY).values()
    record_property("slowest NVLink pair, GB/s", round(rate))
    assert 10 < rate < 3000


@pytest.mark.usefixtures("cuda", "several")
@pytest.mark.skipif(not list(Path("/dev/infiniband").glob("uverbs*")), reason="needs RDMA devices")
def test_traffic_can_be_looped_through_the_nics(services):
    assert passing_trial(services, "communication/nccl-loopback")["busBandwidthGBps"] > 1


@pytest.mark.usefixtures("cuda", "several")
@pytest.mark.skipif(not shutil.which("all_reduce_perf"), reason="needs nccl-tests on PATH")
def test_nccl_tests_and_the_torch_worker_agree(services):
    name = "communication/nccl-loopback-nvswitch"
    theirs, ours = (passing_trial(services, name, node) for node in (BY_TOOLS, BY_TORCH))
    assert "measured by nccl-tests" in theirs["message"]
    assert ours["busBandwidthGBps"] == pytest.approx(theirs["busBandwidthGBps"], rel=0.1)


@pytest.mark.skipif(not shutil.which("dcgmi"), reason="needs DCGM")
def test_dcgm_passes_the_node(services):
    assert passing_trial(services, "diagnostics/dcgm-level1", BY_TOOLS)["outcome"] == "completed"
