"""Real perftest over this machine's own first fabric port, which is both ends of the trial."""

import asyncio
import os
import shutil

import pytest

from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.workers.environment import site_settings
from seatrial_agent.workers.job import RankJob
from seatrial_catalog.protocol.trials import Assignment, Ending, Rendezvous, TrialId
from seatrial_catalog.spec.workloads import Workload
from tests.agent.workloads.perftest_pair import run_together
from tests.support.ports import free_port

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
    pytest.mark.skipif(not shutil.which("ib_write_bw"), reason="needs perftest"),
    pytest.mark.skipif(not os.access("/dev/infiniband", os.R_OK), reason="needs an RDMA NIC"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def inventory():
    settings = ProbeSettings(disabled=frozenset({"kernel-log"}), settle_seconds=0)
    found = asyncio.run(open_monitor(settings).sweep()).inventory.with_rdma_rails()
    if not any(found.rail_nics):
        pytest.skip("needs an RDMA port that is part of a fabric")
    return found


def measure(inventory, program, **test):
    """The client's figures."""
    rail = next(number for number, nic in enumerate(inventory.rail_nics) if nic)
    place = Rendezvous(address="127.0.0.1", port=free_port())
    jobs = []
    for rank in range(2):
        assignment = Assignment(
            id=TrialId(),
            workload=Workload.model_validate({"rdma": test}),
            timeout=300,
            first_rank=rank,
            local_ranks=1,
            world_size=2,
            rendezvous=place,
            rail=rail,
        )
        job = RankJob(
            assignment=assignment,
            device="gpu",
            gpus=inventory.gpus,
            env=site_settings(assignment, None),
            program=shutil.which(program),
            rails={rail: inventory.rails[rail]},
            fabric=inventory.fabric,
        )
        jobs.append(job)
    results = run_together(jobs)
    for result in results:
        if result.ending is Ending.SETUP_ERROR:
            pytest.skip(f"needs a NIC that perftest can use: {result.message}")
    assert [result.ending for result in results] == [Ending.COMPLETED] * 2, results
    return results[1].rdma[0]


@pytest.fixture(scope="module")
def speeds(inventory):
    return measure(inventory, "ib_write_bw", test="bandwidth", size_bytes="1M")


def test_host_memory_is_written_both_ways(speeds):
    out, back = speeds.host_gbps
    assert 0.1 < out < 500
    assert back == pytest.approx(out, rel=0.5)


def test_gpu_memory_is_written_both_ways(speeds):
    if not speeds.used_gpu_memory:
        pytest.skip("needs a perftest built with CUDA, and nvidia-peermem or DMA-BUF")
    out, back = speeds.gpu_gbps
    assert 0.1 < out < 500
    assert back == pytest.approx(out, rel=0.5)


def test_a_small_write_takes_microseconds(inventory):
    speeds = measure(inventory, "ib_write_lat", test="latency", size_bytes=8, duration="1s")
    assert 1e-7 < speeds.latency_seconds < 1e-3
