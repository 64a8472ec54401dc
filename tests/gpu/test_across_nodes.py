"""NCCL between two nodes that are both this machine's first GPU, over loopback.

NCCL allows one GPU in a group twice if it takes the ranks for different hosts.
"""

import asyncio
import math
from contextlib import AsyncExitStack

import psutil
import pytest

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.workers.executor import ProcessExecutor
from seatrial_agent.workers.ras import unused_port
from seatrial_aggregator.evidence.hangs import hang_in
from seatrial_catalog.protocol.paths import PathFault
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.results.health import Inventory, Rail
from seatrial_catalog.spec.workloads import NvlinkPairs, Workload
from tests.agent.workloads.test_supervision import assignment, sweep
from tests.gpu import test_workloads
from tests.gpu.test_workloads import cuda, first_gpu  # noqa: F401

pytestmark = [*test_workloads.pytestmark, pytest.mark.usefixtures("cuda")]


@pytest.fixture
async def nodes(monkeypatch):
    monkeypatch.setenv("NCCL_NET", "Socket")
    async with AsyncExitStack() as stack:
        both = {}
        for name in "ab":
            monkeypatch.setenv("NCCL_HOSTID", f"seatrial-test-{name}")
            both[name] = ProcessExecutor(device="gpu", interface="lo", idle_seconds=600)
            stack.push_async_callback(both[name].close)
            await both[name].prepare(sweep())
            both[name].keep_workers(math.inf)
        yield both


async def trial(nodes, workload, *, on_running=lambda: None, fabric=None, **fields):
    gpu, port = first_gpu(), unused_port()
    rails = (Rail(gpu.index, "mlx5_0"),)
    inventory = Inventory(hardware="gpu", gpus=(gpu,), rails=rails, fabric=fabric)
    runs = (
        node.run(
            assignment(workload, first_rank=rank, port=port, **fields),
            inventory,
            TrialDeadline(timeout=600, lease_until=math.inf),
            on_running,
        )
        for rank, node in enumerate(nodes.values())
    )
    return dict(zip(nodes, await asyncio.gather(*runs), strict=True))


async def test_nccls_own_log_gives_the_path_and_a_rails_process_serves_twice(nodes):
    for _ in range(2):
        for result in (await trial(nodes, sweep(), rail=0)).values():
            assert (result.ending, result.transport) == (Ending.COMPLETED, "socket"), result
            assert result.path.gpu_direct is False


async def test_a_node_with_rdma_ports_is_cut_for_using_tcp(nodes):
    results = await trial(nodes, sweep(iterations=10_000, cycles=100), fabric="ib")
    assert PathFault.TCP_FALLBACK in {result.path_fault for result in results.values()}


async def test_a_stopped_rank_is_named_by_its_agent_and_by_ras(nodes):
    running, workload = asyncio.Event(), sweep(iterations=10_000, cycles=100)
    hung = asyncio.create_task(trial(nodes, workload, on_running=running.set))
    await asyncio.wait([hung, asyncio.create_task(running.wait())], return_when="FIRST_COMPLETED")
    await asyncio.sleep(20)
    (rank,) = psutil.Process(nodes["b"]._forks._server._process.pid).children()
    rank.suspend()
    results = await hung
    hang = hang_in(results, "ab", 1)
    assert [(one.node, one.sign) for one in hang.suspects] == [("b", "silent")]
    assert hang.waits_in.startswith("nccl:")
    assert results["a"].stall.ras.missing == (1,)


def test_the_pair_copies_run_with_one_gpu_at_both_ends(monkeypatch, record_property):
    import torch

    from seatrial_agent.workers.job import RankJob
    from seatrial_agent.workloads import nvlink_pairs

    def ends(_, words):
        buffers = [torch.empty(words, dtype=torch.int32, device="cuda:0") for _ in range(4)]
        return [nvlink_pairs._End(f"GPU {n}", *buffers[2 * n :][:2]) for n in range(2)]

    monkeypatch.setattr(nvlink_pairs, "_ends", ends)
    order = assignment(Workload(nvlink_pairs=NvlinkPairs(size_bytes=1 << 28)), local_ranks=2)
    result = nvlink_pairs.run(RankJob(assignment=order, device="gpu", gpus=(first_gpu(),)), bool)
    assert result.ending is Ending.COMPLETED
    assert all(10 < one.value < 30_000 for one in result.readings)
    record_property("copy within the GPU, GB/s", round(result.readings[0].value))
