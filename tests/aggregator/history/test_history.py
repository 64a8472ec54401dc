"""History and retention, through a real aggregator and its journal."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from seatrial_aggregator.fleet.stored_state import METRICS_CACHE
from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.history.text import detail_lines
from seatrial_aggregator.metrics.results import ReadingsFollower
from tests.aggregator.fleet.support import names
from tests.support.cluster import wait_for
from tests.support.command import seatrial
from tests.support.simulated import fleet, spec

FIRST, SECOND = names(1, 2)


def soon(**how_much):
    return datetime.now(UTC) + timedelta(minutes=2, **how_much)


def query(yard, statement):
    with closing(sqlite3.connect(yard.state / "journal.sqlite3")) as database:
        return [row[0] for row in database.execute(statement)]


async def test_a_slowly_failing_node_is_flagged_and_its_partners_are_not(yard):
    await yard.start(fleet(4))
    for run in range(12):
        slow = await yard.simulation.plant(f"slow-node:node={FIRST},speed={0.999 - run * 0.012}")
        await yard.operator.certify(spec())
        await yard.simulation.repair(slow)
    details = [await yard.show(name) for name in yard.nodes]
    assert [one.node.name for one in details if one.flags] == [FIRST]
    assert [len(series.points) for series in details[1].series] == [12]

    shown = await asyncio.to_thread(
        seatrial, "nodes", "show", FIRST, "--aggregator", str(yard.dial.endpoint)
    )
    assert "Steady decline: busBandwidthGBps in communication/nccl-all-reduce" in shown.stdout
    assert max(map(len, shown.stdout.splitlines())) <= 80
    assert "simulated" in shown.stdout


async def test_findings_come_and_go_once_however_often_things_restart(yard):
    await yard.start(fleet(2))
    xid = await yard.simulation.plant(f"xid:node={FIRST},xid=79")
    await yard.until_code(FIRST, "ProbeFault")
    await yard.serve()
    await yard.operator.wait_for(yard.nodes)
    await yard.simulation.repair(xid)
    await yard.operator.clear(FIRST)
    detail = await yard.show(FIRST)
    story = [(one.kind, one.code) for one in detail.history]
    assert story == [("raised", "Xid79"), ("gone", "Xid79"), ("cleared", None)]

    hostile = detail.json_text().replace("Xid79", "\\u001b[2J")
    assert "\x1b" not in "".join(detail_lines(hostile))
    with pytest.raises(grpc.aio.AioRpcError, match="Did you mean 'gpu-000"):
        await yard.show("gpu-001")


async def test_history_is_bounded_by_count_and_age_and_goes_with_its_node(yard):
    await yard.start(fleet(2), retention=Retention(entries_per_node=3))
    for run in range(4):
        await yard.operator.certify(spec(), name=f"run-{run}")
    for _ in range(5):
        await yard.operator.clear(FIRST)
    kept = [one.certification for one in (await yard.show(FIRST)).history]
    assert kept == ["run-1", "run-2", "run-3", None, None, None]

    await yard.simulation.stop_agent(FIRST)
    await yard.until(FIRST, lambda detail: not detail.node.connected)
    await asyncio.to_thread(yard.client.forget, FIRST)
    assert query(yard, "SELECT DISTINCT node FROM history") == [SECOND]
    await yard.history.prune(soon(days=180))
    assert query(yard, "SELECT node FROM history") == []


async def test_pruning_spares_evidence_and_leaves_verdicts_history_and_readings(yard):
    async def readings():
        history = yard.history
        manager = history._manager
        follower = ReadingsFollower(
            history._fleet, history._journal, manager.summaries(), is_kept=manager.knows
        )
        following = asyncio.create_task(follower.follow())
        await follower._caught_up.wait()
        await asyncio.to_thread(wait_for, (yard.state / METRICS_CACHE).exists, "the cache")
        following.cancel()
        return {one.certification for one in (await follower.results()).readings}

    await yard.start(fleet(6, f"slow-node:node={FIRST}"), retention=Retention(runs=2))
    await yard.operator.certify(spec(), name="evidence")
    await yard.operator.certify(spec("compute/gemm"), name="old")
    for name in ("newer", "newest"):
        await yard.operator.certify(spec(nodes=yard.nodes[1:]), name=name)
    assert "old" in await readings()

    await yard.history.prune(datetime.now(UTC))
    assert "old" in await yard.runs(), "its client may not have read the report yet"
    await yard.history.prune(soon())
    assert await yard.runs() == ["evidence", "newer", "newest"]
    await yard.history.prune(soon(days=90))
    await yard.serve()
    assert await yard.runs() == ["evidence", "newest"]
    assert sorted(query(yard, "SELECT DISTINCT run FROM steps")) == ["evidence", "newest"]
    detail = await yard.show(SECOND)
    assert len(detail.history) == 4
    assert "old" in {one.certification for one in detail.node.certifications} & await readings()
