"""Trials that hang or take the wrong path, in real processes on loopback."""

import asyncio
import json
import socket
import time
from contextlib import AsyncExitStack

import psutil
import pytest

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.workers import executor as executors
from seatrial_agent.workers.ras import HOST, ask_ras
from seatrial_aggregator.evidence.hangs import hang_in
from seatrial_catalog.protocol.hangs import Phase, Stall, StalledRank
from seatrial_catalog.protocol.paths import PathFault
from seatrial_catalog.protocol.trials import Assignment, Ending, NodeResult, Rendezvous, TrialId
from seatrial_catalog.readers.nccl_ras import RasStatus, read_ras
from seatrial_catalog.results.health import FabricPort, Gpu, Inventory, Rail
from seatrial_catalog.spec.workloads import CollectiveSweep, Workload
from tests.support.ports import free_port

PATIENCE = 100
CPU = Inventory(hardware="cpu")
SERVER = Inventory(
    hardware="h100-ib",
    fabric="ib",
    has_nvlink=True,
    gpus=tuple(Gpu(i, f"GPU-{i}", f"0000:{i}0:00.0", "H100") for i in range(2)),
    rails=tuple(Rail(i, f"mlx5_{i}") for i in range(2)),
    ports=tuple(FabricPort(f"mlx5_{i}/1", 400) for i in range(3)),
)
LOGGER = """
import os, sys, time
from seatrial_agent.workers import phases
from seatrial_catalog.protocol.trials import Ending, NodeResult

def check(device): ...

def run(job, on_running):
    for line in {lines!r}:
        print("node:7:7 [0] NCCL " + line.format_map(os.environ), file=sys.stderr, flush=True)
    on_running()
    phases.step()
    time.sleep({seconds})
    return NodeResult(ending=Ending("{ending}"))
"""


def assignment(workload, *, first_rank=0, local_ranks=1, world_size=2, port=1024, **fields):
    return Assignment(
        id=TrialId(),
        workload=workload,
        timeout=PATIENCE,
        first_rank=first_rank,
        local_ranks=local_ranks,
        world_size=world_size,
        rendezvous=Rendezvous(address="127.0.0.1", port=port),
        **fields,
    )


def sweep(env=None, **fields):
    collective = CollectiveSweep(collective="all_reduce", min_bytes=4096, max_bytes=4096, **fields)
    return Workload(collective=collective, env=env or {})


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def started(workload, device="cpu", **options):
            one = executors.ProcessExecutor(
                device=device, interface="lo", idle_seconds=600, **options
            )
            stack.push_async_callback(one.close)
            await one.prepare(workload)
            return one

        yield started


async def run(executor, order, inventory=CPU, on_running=lambda: None):
    deadline = TrialDeadline(timeout=PATIENCE, lease_until=time.monotonic() + PATIENCE)
    return await executor.run(order, inventory, deadline, on_running)


async def test_a_rank_that_is_stopped_in_mid_collective_is_named_and_its_partners_are_not(start):
    workload, port = sweep(iterations=10_000, cycles=100, stall_timeout=4), free_port()
    nodes = await asyncio.gather(start(workload), start(workload))
    running = asyncio.Event()
    trials = asyncio.gather(
        *(
            run(
                one,
                assignment(workload, first_rank=2 * place, local_ranks=2, world_size=4, port=port),
                on_running=running.set,
            )
            for place, one in enumerate(nodes)
        )
    )
    await running.wait()
    await asyncio.sleep(1)
    ranks = psutil.Process(nodes[1]._forks._server._process.pid).children()
    leader = next(one for one in ranks if one.pid == psutil.os.getpgid(one.pid))
    leader.suspend()
    results = dict(zip("ab", await trials, strict=True))
    hang = hang_in(results, "ab", 2)
    assert [(s.node, s.part, s.rank, s.sign) for s in hang.suspects] == [
        ("b", "CPU 0", 2, "silent")
    ]
    assert hang.phase is Phase.RUNNING
    # It is stopped at any point of the sweep, whose ranks also meet at barriers.
    assert hang.waits_in in ("gloo:all_reduce", "gloo:barrier")
    assert Ending.TIMEOUT in {one.ending for one in results.values()}
    assert not any(one.is_running() for one in ranks)


@pytest.fixture
def logging_nccl(start, tmp_path, monkeypatch):
    """A rank that logs as NCCL does, and then runs for long unless the trial is to end."""

    async def trial(*lines, ending=None, env=None, nccl_conf=None, **fields):
        source = LOGGER.format(
            lines=lines, seconds=0 if ending else 90, ending=ending or "completed"
        )
        (tmp_path / "logger.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        monkeypatch.setitem(executors._MODULES, CollectiveSweep, "logger")
        executor = await start(sweep(), "gpu", nccl_conf=nccl_conf)
        return await run(executor, assignment(sweep(env), **fields), SERVER)

    return trial


CHANNEL = "INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (["INFO Using network Socket"], PathFault.TCP_FALLBACK),
        (
            ["INFO NET/OFI Selected Provider is tcp;ofi_rxm", "INFO Using network Libfabric"],
            PathFault.TCP_FALLBACK,
        ),
        (["INFO NET/IB : Using [0]mlx5_0:1/IB", "INFO Using network IB"], PathFault.WRONG_NIC),
        (["INFO NET/IB : Using [0]mlx5_1:1/IB", CHANNEL], PathFault.NO_GPU_DIRECT),
    ],
)
async def test_a_trial_on_the_wrong_path_is_cut_at_once(logging_nccl, lines, fault):
    result = await logging_nccl(*lines, rail=1)
    assert (result.ending, result.path_fault, result.stall) == (Ending.FAILED, fault, None)


async def test_a_trial_carries_its_path_whatever_its_ending(logging_nccl):
    lines = "INFO NET/IB : Using [0]mlx5_0_dma:1/IB [1]mlx5_1+mlx5_2:1/IB", f"{CHANNEL}/GDRDMA"
    result = await logging_nccl(*lines, ending="failed")
    assert (result.path.nics, result.path.gpu_direct) == (("mlx5_0", "mlx5_1", "mlx5_2"), True)
    assert (result.transport, result.path_fault) == ("ib", None)


async def test_tcp_that_the_spec_asks_for_is_no_fault(logging_nccl):
    env = {"NCCL_IB_DISABLE": "1"}
    result = await logging_nccl("INFO Using network Socket", ending="completed", env=env)
    assert (result.ending, result.transport) == (Ending.COMPLETED, "socket")


@pytest.mark.parametrize(
    "error",
    [
        "NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB. Try selecting "
        "NICs of only one link type using NCCL_IB_HCA",
        "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
        "Failed to initialize any NET plugin",
    ],
)
async def test_errors_of_set_up_are_no_evidence_against_hardware(logging_nccl, error):
    assert (await logging_nccl(f"WARN {error}", ending="failed")).ending is Ending.SETUP_ERROR


async def test_nccl_gets_the_gpus_own_ports_and_the_hosts_allowed_tuning(logging_nccl, tmp_path):
    conf = tmp_path / "nccl.conf"
    lines = ["# site", "NCCL_IB_TC = 106", "NCCL_IB_SL=1", "NCCL_ALGO=Tree", "LD_PRELOAD=/x.so", ""]
    conf.write_text("\r\n".join(lines), encoding="utf-8-sig")
    shown = "WARN {NCCL_IB_HCA} {NCCL_IB_TC} {NCCL_IB_SL} {NCCL_ALGO}"
    result = await logging_nccl(shown, ending="failed", env={"NCCL_IB_SL": "3"}, nccl_conf=conf)
    assert result.failure_log.tail.split()[-4:] == ["=mlx5_0:1,mlx5_1:1", "106", "3", "Ring"]


def ras_text(counts, *, errors=(), missing=()):
    ranks = [
        {
            "rank": rank,
            "status": {"async_error": 6 * (rank in errors)},
            "collective_counts": {"AllReduce": count},
        }
        for rank, count in counts.items()
    ]
    gone = [{"rank": rank, "status": {"unresponsive": True}} for rank in missing]
    return json.dumps({"communicators": [{"size": 4, "ranks": ranks, "missing_ranks": gone}]})


async def test_ras_is_asked_again_if_the_stopped_rank_takes_the_connection():
    asked = []

    async def serve(reader, writer):
        asked.append(writer)
        async for line in reader if asked[1:] else ():
            if line == b"verbose status\n":
                writer.write(ras_text({0: 9, 1: 9, 3: 7}, errors=[1], missing=[2]).encode())
                return writer.close()
            writer.write(b"OK\n")
        return None

    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        async with await asyncio.start_server(serve, sock=listener):
            status = await ask_ras(port, world_size=4)
            asked[0].close()
    assert status == RasStatus(missing=(2,), in_error=(1,), behind=(3,))


@pytest.mark.parametrize("text", ["", "ERROR: Unknown command", "[]", ras_text({0: 1})[:-9]])
def test_what_is_not_a_whole_status_names_nobody(text):
    assert read_ras(text, world_size=4) is None


def stalled(rank, *, enqueued=9, phase=Phase.RUNNING, ras=None):
    ranks = (StalledRank(rank, "GPU 0", phase, enqueued=enqueued),)
    return NodeResult(ending=Ending.TIMEOUT, stall=Stall(ranks, ras))


@pytest.mark.parametrize(
    ("odd", "suspects"),
    [
        ({}, []),
        ({"c": stalled(2, enqueued=8)}, []),
        ({"c": stalled(2, enqueued=4)}, [("c", "behind")]),
        ({"b": stalled(1, phase=Phase.STARTING)}, [("b", "behind")]),
        ({"a": stalled(0, ras=RasStatus(missing=(3,), behind=(1,)))}, [("d", "missing")]),
        ({"a": stalled(0, ras=RasStatus(missing=(1, 2, 3)))}, []),
        ({"a": stalled(3, enqueued=1)}, []),
    ],
)
def test_only_a_rank_that_stands_out_is_a_suspect(odd, suspects):
    results = {name: stalled(rank) for rank, name in enumerate("abcd")} | odd
    assert [(one.node, one.sign) for one in hang_in(results, "abcd", 1).suspects] == suspects
