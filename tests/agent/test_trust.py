"""The agent is privileged, so it checks what it is told even though the aggregator has."""

import asyncio
import subprocess
import sys
import time

import pytest

from seatrial_agent.probes.monitor import Monitor, open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.session.slot import TrialSlots
from seatrial_agent.workers.executor import ProcessExecutor
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_proto.v1 import agent_pb2 as pb

GEMM = {"gemm": {"size": 64, "dtype": "float32", "duration": 1}}
SOUND = {
    "id": {"run": "r"},
    "workload": GEMM,
    "timeout": 10,
    "local_ranks": 1,
    "world_size": 1,
    "rendezvous": {"address": "127.0.0.1", "port": 29400},
}


async def answer(assignment, *, lease=60, look_first=False):
    sent = asyncio.Queue()
    executor = ProcessExecutor(device="cpu", interface=None, idle_seconds=1)
    slot = TrialSlots(executor, open_monitor(ProbeSettings(device="cpu")), sent.put_nowait)
    order = pb.StartTrials(
        assignments=[assignment], lease_until=time.monotonic() + lease, look_first=look_first
    )
    slot.start(order, Inventory(hardware="cpu"))
    return (await sent.get()).trials_ended.trials[0].result


@pytest.mark.parametrize(
    "change",
    [
        {"workload": GEMM | {"env": {"LD_PRELOAD": "x.so"}}},
        {"workload": GEMM | {"env": {"NCCL_DEBUG_FILE": "log"}}},
        {"workload": {"dcgm": {"level": 1, "host": "--help", "busy_pause": 1}}},
        {"workload": {"dcgm": {"level": 1, "host": "unix:///run/x", "busy_pause": 1}}},
        {"workload": {"training": {"width": 1 << 20, "layers": 1, "steps": 2}}},
        {"workload": {}},
        {"local_ranks": 4096},
        {"timeout": float("inf")},
        {"rendezvous": {"address": "some.host", "port": 29400}},
    ],
)
async def test_an_assignment_out_of_bounds_is_refused(change):
    result = await answer(SOUND | change)
    assert result.ending == "setup-error"
    assert "the agent refused" in result.message


async def test_an_order_that_arrives_after_its_lease_starts_nothing():
    assert (await answer(SOUND, lease=-1)).ending == "lost"


async def test_a_trial_never_waits_for_an_import():
    assert (await answer(SOUND)).ending == "inconclusive"


async def test_a_trial_with_no_prepare_before_it_looks_for_tenants_itself(monkeypatch):
    async def occupied(_):
        return NodeHealth(inventory=Inventory(hardware="cpu"), busy="GPU 0 runs process 4242")

    monkeypatch.setattr(Monitor, "sweep", occupied)
    refused = await answer(SOUND, look_first=True)
    assert (refused.ending, refused.message) == ("busy", "GPU 0 runs process 4242")
    assert (await answer(SOUND)).ending == "inconclusive"


def test_the_agents_own_process_loads_nothing_heavy():
    script = (
        "import sys, seatrial.main, seatrial_agent.agent, seatrial_agent.workers.executor;"
        "print(*{'torch', 'kubernetes', 'celpy', 'seatrial_aggregator'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
