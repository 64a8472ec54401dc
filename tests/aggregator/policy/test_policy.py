"""The policy's loop, through a real aggregator."""

import aiohttp
import pytest

from seatrial_aggregator.policy.runner import DirectRunner, RunnerError
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError
from tests.aggregator.fleet.support import names
from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port
from tests.support.simulated import ALL_REDUCE, fleet, loaded, spec

FIRST, SECOND = names(1, 2)
GEMM = "compute/gemm"


def categories(report):
    return [f"{one['domain']}/{one['variant']}" for one in report["categories"]]


def failures(node):
    return [one.category for one in node.certifications if one.status == "failed"]


async def gauges(metrics):
    async with aiohttp.request("GET", f"http://{metrics}/metrics") as page:
        lines = (await page.text()).splitlines()
    return [float(line.split()[1]) for line in lines if line.startswith("seatrial_policy_")]


async def test_new_and_rebooted_nodes_are_certified_and_a_busy_one_when_it_falls_idle(yard):
    yard.set_policy(paused=True)
    await yard.start(fleet(6))
    tenant = await yard.simulation.plant(f"tenant:node={FIRST}")
    await yard.until(FIRST, lambda detail: detail.node.busy)
    await yard.until_policy(SECOND, "new: the policy is paused")
    assert await yard.runs() == []

    yard.set_policy()
    await yard.until_ready(*yard.nodes[1:])
    await yard.until_policy(FIRST, "new: it is busy")
    assert FIRST not in loaded(yard.simulation.cluster)
    await yard.simulation.repair(tenant)
    await yard.until_ready(FIRST)

    await yard.simulation.reboot(SECOND)
    await yard.until_result(SECOND, "passed", trigger="rebooted")
    assert [run.split("-")[1] for run in await yard.runs()] == ["new", "new", "rebooted"]


async def test_a_repaired_node_is_retested_in_what_it_failed(yard):
    yard.set_policy(certify=["repaired"])
    await yard.start(fleet(5))
    slow = await yard.simulation.plant(f"slow-gpu:node={FIRST}")
    await yard.operator.certify(spec(ALL_REDUCE, GEMM))
    assert failures(await yard.node(FIRST)) == [GEMM]

    await yard.simulation.reboot(FIRST)
    assert failures(await yard.until_result(FIRST, "failed", trigger="repaired")) == [GEMM]
    yard.set_policy(certify=["repaired"], backoff={"initial": "1h"})
    await yard.simulation.reboot(FIRST)
    await yard.until_policy(FIRST, "after 1 run that it did not pass")
    await yard.simulation.repair(slow)
    yard.set_policy(certify=["repaired"])
    await yard.until_ready(FIRST)
    assert categories(await yard.report((await yard.runs())[-1])) == [GEMM, ALL_REDUCE]


async def test_a_retest_is_held_to_the_threshold_that_was_missed_even_after_a_restart(yard):
    await yard.start(fleet(5))
    demanding = {"avgTFLOPsPerGPU": "value >= 655"}
    await yard.operator.certify(spec())
    await yard.simulation.plant(f"slow-gpu:node={FIRST},gpu=0,speed=0.9")
    await yard.operator.certify(spec(GEMM, nodes=[FIRST], thresholds=demanding))
    yard.set_policy(spec=spec(GEMM), certify=["failed"])
    await yard.serve()
    assert failures(await yard.until_result(FIRST, "failed", trigger="failed")) == [GEMM]


async def test_a_failure_with_fewer_gpus_does_not_narrow_the_retest(yard):
    yard.set_policy(certify=[])
    await yard.start(fleet(5, f"slow-gpu:node={FIRST},gpu=7"))
    passing = await yard.simulation.plant(f"slow-gpu:node={FIRST},gpu=0")
    await yard.operator.certify(spec(GEMM))
    await yard.operator.certify(spec(GEMM, gpusPerNode=2))
    await yard.simulation.repair(passing)
    yard.set_policy(spec=spec(GEMM), certify=["failed"])
    node = await yard.until_result(FIRST, "failed", trigger="failed")
    assert [one.components for one in node.certifications] == [("GPU 7",)]


async def test_a_fault_of_large_groups_is_released_only_by_a_large_group(yard):
    yard.set_policy(certify=[])
    await yard.start(fleet(16))
    fault = await yard.simulation.plant(f"large-groups-only:node={FIRST},minGroup=8")
    await yard.operator.certify(spec())
    small = await yard.operator.certify(spec(nodes=[FIRST], maxNodes=4))
    assert small.verdict.passed == (FIRST,)
    assert (await yard.node(FIRST)).readiness == "not-ready"

    yard.set_policy(budget={"maxNodes": 4})
    await yard.until_policy(FIRST, "only in groups of 8, and budget.maxNodes is 4")
    await yard.simulation.repair(fault)
    yard.set_policy()
    await yard.until_ready(FIRST)


async def test_the_back_off_survives_a_restart(yard):
    yard.set_policy(paused=True)
    await yard.start(fleet(5, f"slow-node:node={FIRST}"))
    yard.set_policy(backoff={"initial": "1h", "max": "9h"})
    before = await yard.until_policy(FIRST, "after 1 run that it did not pass")
    await yard.serve()
    assert await yard.until_policy(FIRST, "backing off") == before
    assert len(await yard.runs()) == 1


async def test_a_sweep_goes_through_the_fleet_within_the_budget(yard):
    yard.set_policy(paused=True)
    await yard.start(fleet(10))
    await yard.operator.certify(spec())
    yard.simulation.cluster.rounds.clear()
    sweep = {"every": "1d", "spec": spec("communication/nccl-alltoall")}
    yard.set_policy(sweep=sweep, budget={"maxNodes": 4})
    for name in yard.nodes:
        await yard.until_result(name, "passed", trigger="sweep")
    rounds = yard.simulation.cluster.rounds
    assert max(len(set().union(*one.groups)) for one in rounds) == 4
    assert len(await yard.runs()) == 1 + 3


async def test_a_bad_file_is_refused_at_the_start_and_later_stops_the_policy(yard):
    yard.set_policy(pause=True)
    with pytest.raises(InputError, match="Did you mean 'paused'"):
        await yard.serve()
    yard.set_policy(paused=True)
    await yard.start(fleet(2), metrics=(metrics := Endpoint(LOOPBACK, free_port())))
    yard.set_policy(pause=True)
    await yard.until_policy(FIRST, f"stopped: {yard.policy_file}: pause: unknown field")
    assert await yard.runs() == []
    assert (await gauges(metrics))[0] == 1
    yard.policy_file.write_bytes("schemaVersion: 1\r\nsettle: 0\r\n".encode("utf-16"))
    await yard.until_ready()
    assert await gauges(metrics) == [0, 0]


async def test_a_run_that_is_refused_does_not_block_the_nodes_behind_it(yard, monkeypatch):
    async def start(self, name, spec, *, trigger, real=DirectRunner.start):
        if FIRST in spec["target"]["nodeNames"]:
            raise RunnerError("a webhook denied it")
        await real(self, name, spec, trigger=trigger)

    monkeypatch.setattr(DirectRunner, "start", start)
    yard.set_policy(paused=True)
    await yard.start(fleet(8), metrics=(metrics := Endpoint(LOOPBACK, free_port())))
    yard.set_policy(budget={"maxNodes": 4})
    await yard.until_ready(*yard.nodes[4:])
    await yard.until_policy(FIRST, "new: its run could not be started: a webhook denied it")
    assert await gauges(metrics) == [1, 4]
