"""A round with a trial on every rail of every node, through real agents on simulated hardware."""

import asyncio
from contextlib import closing
from statistics import median

import pytest

from seatrial_aggregator.model.planning import Trial
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.rig import rigged
from tests.support.scripted_rounds import ScriptedRounds
from tests.support.simulated import fleet, spec

PAIRS = [("gpu-0001", "gpu-0002"), ("gpu-0003", "gpu-0004")]


async def test_a_slow_nic_and_a_downtrained_gpu_show_on_their_own_rails_alone(monkeypatch):
    faults = "slow-nic:node=gpu-0001,nic=5", "pcie-downtrained:node=gpu-0004,gpu=1"
    cluster = Cluster(fleet(4, *faults, chance_failures=0))
    async with rigged(cluster) as rig:
        with closing(ScriptedRounds(monkeypatch)) as rounds:
            run = asyncio.create_task(rig.operator.certify(spec()))
            records = await rounds.run(*(Trial(pair, rail) for pair in PAIRS for rail in range(8)))
        await run
    assert [len(round_.groups) for round_ in cluster.rounds] == [16]
    speeds = {(record.nodes[0], record.rail): record.reading(BUS_BANDWIDTH) for record in records}
    usual = median(speeds.values())
    assert {trial for trial, speed in speeds.items() if speed < 0.85 * usual} == {
        ("gpu-0001", 5),
        ("gpu-0003", 1),
    }
    assert [(r.rail, *r.findings) for r in records if r.findings] == [(1, "gpu-0004")]
    for record in records:
        speed, measured = record.reading(BUS_BANDWIDTH), record.rail_record
        assert [median(measured.samples), *measured.sent] == pytest.approx([speed] * 3, rel=0.001)
