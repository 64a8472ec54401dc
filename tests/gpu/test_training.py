"""Built-in training on this machine's real GPUs, which are taken to be healthy and idle."""

import math
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.netlab.training import ranks_of
from tests.agent.workloads.certifying import certify
from tests.gpu.test_workloads import cuda  # noqa: F401
from tests.support.cluster import Services, wait_for

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
    pytest.mark.timeout(1800),
    pytest.mark.usefixtures("cuda"),
]

NODE = "gpus"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("training")) as running:
        running.start_aggregator()
        running.start_agent(NODE, "--disable", "kernel-log", "--disable", "network")
        running.await_agents()
        yield running


def train(services, **options):
    report = certify(services, ["training/transformer"], [NODE], testScale="intra-node", **options)
    assert (report["verdict"]["passed"], report["devices"]) == ([NODE], ["gpu"]), report
    return report["categories"][0]["training"]


def after_a_checkpoint(services, disturb):
    options = {"maxSteps": 40, "enableCheckpoint": True, "saveInterval": 25}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(train, services, thresholds={"goodputRatio": "value > 0.05"}, **options)

        def has_saved():
            saved = list((services.folder / NODE).rglob("*.done"))
            return run.done() or 0 < len(saved) == len(ranks_of(services, NODE))

        wait_for(has_saved, "a checkpoint", seconds=900)
        # Long enough for the ranks to agree that they all have it, and to train on.
        time.sleep(3)
        disturb(ranks_of(services, NODE))
        return run.result()


def test_the_model_fits_learns_and_meets_the_minimum(services):
    training = train(services, maxSteps=60)
    assert training["goodput"]["steadyRatio"] >= 0.95
    assert 5 < training["avgTFLOPsPerGPU"] < 10_000
    assert math.log(4) < training["lastLoss"] < training["firstLoss"]
    assert training["stragglers"] == []
    # A call that kept Python's lock while it waited for the GPU would read as a pause.
    assert training["nodes"][0]["pausedSeconds"] < 1


def test_a_killed_rank_resumes_from_its_checkpoint(services):
    goodput = after_a_checkpoint(services, lambda ranks: os.kill(ranks[-1], signal.SIGKILL))[
        "goodput"
    ]
    assert (goodput["restarts"], goodput["steps"]) == (1, 40)
    assert goodput["lostWorkSeconds"] > 0
    assert list((services.folder / NODE / "training").iterdir()) == []


def test_a_paused_rank_is_timed(services):
    def pause(ranks):
        os.kill(ranks[-1], signal.SIGSTOP)
        time.sleep(8)
        os.kill(ranks[-1], signal.SIGCONT)

    [node] = after_a_checkpoint(services, pause)["nodes"]
    assert node["pausedSeconds"] == pytest.approx(8, abs=0.5)
