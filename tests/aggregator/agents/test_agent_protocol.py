"""The aggregator against agents that the test plays by hand, over real gRPC."""

import asyncio
import json
import math
import sqlite3
from contextlib import closing

import grpc
import pytest

from seatrial_catalog.protocol.wire import health_message
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_proto.v1.control_pb2 import CancelCertificationRequest
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from tests.aggregator.puppets import HEALTH, Puppet, completed, staged
from tests.support.clock import ControlledClock


async def assignments(puppets):
    return await asyncio.gather(*(puppet.assignment() for puppet in puppets))


async def test_ranks_follow_the_topology_and_share_one_rendezvous(stage):
    racks = {"n1": "b", "n10": "a", "n2": "a", "n3": "b"}
    puppets = [
        await Puppet(
            stage.channel, name, labels={"seatrial.dev/rack": rack}, address=f"127.0.0.{name[1:]}"
        ).dial()
        for name, rack in racks.items()
    ]
    await stage.start(gpusPerNode=2)
    given = dict(zip(racks, await assignments(puppets), strict=True))
    assert {name: one.first_rank for name, one in given.items()} == {
        "n2": 0,
        "n10": 2,
        "n1": 4,
        "n3": 6,
    }
    assert {(one.world_size, one.rendezvous.address) for one in given.values()} == {
        (8, "127.0.0.2")
    }
    assert len({one.rendezvous.port for one in given.values()}) == 1


async def test_no_trial_starts_until_every_node_has_loaded_its_workers(stage):
    *quick, slow = await stage.agents("n0", "n1", "n2", "n3")
    await stage.start(nodesPerJob=2)
    early = asyncio.ensure_future(assignments(quick))
    prepare = await slow.until("prepare")
    assert not (await asyncio.wait([early], timeout=0.3))[0]
    await slow.send(prepared={"request": prepare.request})
    assert len(await early) == 3


@pytest.mark.parametrize("stale", ["attempt", "epoch", "round"])
async def test_a_late_result_of_another_attempt_is_ignored(stage, stale):
    puppets = await stage.agents("n0", "n1")
    await stage.start()
    for puppet, given in zip(puppets, await assignments(puppets), strict=True):
        other = pb.TrialId()
        other.CopyFrom(given.id)
        setattr(other, stale, getattr(other, stale) + 1)
        await puppet.end(other, {"ending": "corrupt"})
        await puppet.end(given.id, completed())
        await puppet.end(given.id, {"ending": "failed"})
    report = await stage.report()
    assert (report["result"], report["categories"][0]["jobs"]) == ("PASSED", 1)


@pytest.mark.parametrize("scale", ["full-scale", "diagnose"])
@pytest.mark.parametrize(
    "result",
    [
        completed(timings=[]),
        completed(planned_sizes=2),
        completed(math.nan),
        completed(0),
        completed(ending="novel"),
    ],
    ids=["missing", "stopped-early", "nan", "zero", "unknown-ending"],
)
async def test_a_missing_measurement_is_no_pass_and_no_evidence(stage, result, scale):
    sound, vague = await stage.agents("n0", "n1")
    await stage.start(testScale=scale)
    report = await stage.report(sound.always(completed()), vague.always(result))
    assert report["result"] == "INCOMPLETE"
    assert report["verdict"]["passed"] == report["verdict"]["failed"] == []


async def test_a_result_that_missed_a_broken_stream_arrives_with_the_next_hello(stage):
    puppets = await stage.agents("n0", "n1")
    await stage.start()
    for puppet, given in zip(puppets, await assignments(puppets), strict=True):
        puppet.call.cancel()
        await puppet.dial(last_trials=[{"id": given.id, "result": completed()}])
    assert (await stage.report())["result"] == "PASSED"


async def test_heartbeats_renew_the_awaited_trial_and_cancel_any_other(stage):
    puppets = await stage.agents("n0", "n1")
    await stage.start()
    given, _ = await assignments(puppets)
    await puppets[0].send(heartbeat={"clock": 1000, "running": [given.id]})
    assert (await puppets[0].until("renew_lease")).lease_until == 1030
    await puppets[0].send(heartbeat={"clock": 1001, "running": [{"run": "from-before-a-restart"}]})
    assert (await puppets[0].until("cancel_trial")).id.run == "from-before-a-restart"


async def test_one_slow_group_is_not_hidden_by_its_fast_siblings(stage):
    puppets = await stage.agents(*(f"n{index}" for index in range(8)))
    await stage.start(nodesPerJob=2)
    times = [0.001] * 6 + [0.002] * 2
    report = await stage.report(
        *(p.always(completed(t)) for p, t in zip(puppets, times, strict=True))
    )
    assert (report["result"], report["failedNodes"]) == ("FAILED", [])
    assert [group["nodes"] for group in report["categories"][0]["failedGroups"]] == [["n6", "n7"]]
    assert [node["name"] for node in report["verdict"]["undecided"]] == ["n6", "n7"]


async def test_a_loopback_address_among_real_ones_is_a_setup_error_and_no_dead_link(stage):
    (local,) = await stage.agents("n0")
    remote = [await Puppet(stage.channel, f"n{i}", address=f"192.0.2.{i}").dial() for i in (1, 2)]
    await stage.start()
    verdict = (await stage.report(*(p.always(completed()) for p in (local, *remote))))["verdict"]
    assert verdict["passed"] == ["n1", "n2"]
    assert "--address" in verdict["untested"][0]["message"]


@pytest.mark.parametrize(
    "hello", [{"node": "a b\x1b"}, {"node": ""}, {"address": "host"}, {"device": "tpu"}]
)
async def test_a_malformed_hello_is_refused(stage, hello):
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await Puppet(stage.channel, "n0").dial(**hello)
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("scale", ["diagnose", "intra-node"])
@pytest.mark.parametrize("thresholds", [{}, {"busBandwidthGBps": "value > 0.5"}])
async def test_cpu_agents_on_one_machine_are_judged_by_thresholds_and_not_by_each_other(
    stage, scale, thresholds
):
    *quick, starved = [await Puppet(stage.channel, f"n{index}").dial() for index in range(5)]
    await stage.start(testScale=scale, thresholds=thresholds)
    report = await stage.report(
        starved.always(completed(0.05)), *(puppet.always(completed()) for puppet in quick)
    )
    judges = {one["judge"] for one in report["categories"][0]["measurements"]}
    if thresholds:
        assert (report["failedNodes"], judges) == (["n4"], {"thresholds"})
    else:
        assert (report["result"], judges) == ("PASSED", {"none"})
        assert "not compared" in report["verdict"]["notes"][0]


@pytest.mark.parametrize("scale", ["full-scale", "diagnose"])
async def test_a_lone_target_is_told_how_it_can_be_tested(stage, scale):
    (lone,) = await stage.agents("n0")
    await stage.start(testScale=scale)
    [untested] = (await stage.report(lone.always(completed())))["verdict"]["untested"]
    assert "Add a second node to the run, or test it alone" in untested["message"]


async def test_wrong_data_is_not_forgotten_when_a_node_leaves_its_group(stage):
    puppets = await stage.agents("n0", "n1", "n2")
    await stage.start()
    for endings in (["corrupt", "completed", "completed"], ["cancelled", "cancelled", "busy"]):
        for puppet, given, ending in zip(puppets, await assignments(puppets), endings, strict=True):
            await puppet.end(given.id, completed(ending=ending))
    report = await stage.report(*(puppet.always(completed()) for puppet in puppets))
    assert (report["result"], report["verdict"]["passed"]) == ("INCOMPLETE", [])


@pytest.mark.parametrize("scale", ["intra-node", "full-scale", "diagnose"])
async def test_a_workload_whose_ranks_cannot_start_anywhere_is_one_setup_error(stage, scale):
    puppets = await stage.agents("n0", "n1", "n2", "n3")
    await stage.start(testScale=scale)
    unfit = {"ending": "setup-error", "message": "the driver is too old."}
    verdict = (await stage.report(*(puppet.always(unfit) for puppet in puppets)))["verdict"]
    assert verdict["setupError"].endswith("cannot start on 4 nodes: the driver is too old.")
    assert [node["message"] for node in verdict["untested"]] == [
        "it is not set up to run this category"
    ] * 4


async def test_intra_rack_says_so_when_it_knows_no_racks(stage):
    puppets = await stage.agents("n0", "n1")
    await stage.start(testScale="intra-rack")
    report = await stage.report(*(puppet.always(completed()) for puppet in puppets))
    assert "no known rack" in report["verdict"]["notes"][0]


def fill_disk(state, *, at_step):
    with closing(sqlite3.connect(state / "journal.sqlite3")) as journal:
        journal.executescript(f"""
            CREATE TRIGGER no_step BEFORE INSERT ON steps WHEN NEW.step LIKE '%"{at_step}"%'
            BEGIN SELECT RAISE(FAIL, 'disk is full'); END;
            CREATE TRIGGER no_report BEFORE UPDATE ON runs
            BEGIN SELECT RAISE(FAIL, 'disk is full'); END;
        """)


def free_disk(state):
    with closing(sqlite3.connect(state / "journal.sqlite3")) as journal:
        journal.executescript("DROP TRIGGER no_step; DROP TRIGGER no_report;")


async def test_a_report_that_a_full_disk_refused_is_stored_once_there_is_room(tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "journal.sqlite3")) as journal:
            return journal.execute("SELECT report FROM runs").fetchone()[0]

    clock = ControlledClock(speed=0)
    async with staged(tmp_path, clock=clock) as stage, asyncio.timeout(30):
        fill_disk(tmp_path, at_step="round-ended")
        puppets = await stage.agents("n0", "n1")
        await stage.start()
        report = await stage.report(*(puppet.always(completed()) for puppet in puppets))
        assert not stored()
        free_disk(tmp_path)
        while not stored():
            clock.advance(1)
            await asyncio.sleep(0.02)
    assert json.loads(stored()) == report


@pytest.mark.parametrize("lost", ["category-began", "round-ended"])
async def test_a_run_that_lost_a_step_to_a_full_disk_is_reported_after_a_restart(tmp_path, lost):
    async with staged(tmp_path) as before:
        fill_disk(tmp_path, at_step=lost)
        puppets = await before.agents("n0", "n1")
        await before.start()
        await before.report(*(puppet.always(completed()) for puppet in puppets))
    free_disk(tmp_path)
    async with staged(tmp_path, lease_seconds=1) as after:
        after.run = before.run
        report = await after.report()
    assert report["result"] == "INCOMPLETE"
    assert "disk is full" in report["failureReason"]


async def test_a_run_that_ends_just_after_a_restart_waits_for_its_earlier_workers(tmp_path):
    async with staged(tmp_path) as before:
        puppets = await before.agents("n0", "n1")
        await before.start()
        await assignments(puppets)
    async with staged(tmp_path) as after:
        after.run, control = before.run, ControlServiceStub(after.channel)
        cancelling = asyncio.ensure_future(
            control.CancelCertification(CancelCertificationRequest(name=after.run))
        )
        for puppet in await after.agents("n0", "n1"):
            request = (await puppet.until("release_workers")).request
            assert not cancelling.done()
            await puppet.send(workers_released={"request": request})
        assert (await cancelling).was_running
        assert (await after.report())["result"] == "INCOMPLETE"


def booted(boot_id):
    health = json.loads(HEALTH)
    return json.dumps(health | {"inventory": health["inventory"] | {"bootId": boot_id}})


async def test_a_run_outlasts_the_lease_of_a_machine_that_lost_its_name_at_a_restart(tmp_path):
    clock, lease = ControlledClock(), 3600
    async with staged(tmp_path, lease_seconds=lease) as before:
        puppets = await before.agents("n0", "n1")
        puppets[1].health = booted("first")
        await before.start()
        await assignments(puppets)
    async with staged(tmp_path, clock=clock, lease_seconds=lease) as after:
        after.run, puppets = before.run, await after.agents("n0", "n1")
        await puppets[1].send(health=health_message(booted("second"), request=0))
        ending = asyncio.ensure_future(after.report(*(one.always(completed()) for one in puppets)))
        await asyncio.wait([ending], timeout=1)
        assert not ending.done()
        while not ending.done():
            clock.advance(lease)
            await asyncio.wait([ending], timeout=0.1)
        assert (await ending)["verdict"]["failed"] == []


async def test_a_node_with_fewer_gpus_than_its_like_and_than_are_asked_for_fails(stage):
    puppets = [await Puppet(stage.channel, f"n{n}", device="gpu").dial() for n in range(2)]
    for puppet, count in zip(puppets, [4, 3], strict=True):
        gpu = {"uuid": "GPU-0", "pciAddress": "0000:01:00.0", "product": "L40"}
        gpus = [gpu | {"index": index} for index in range(count)]
        puppet.health = json.dumps({"inventory": {"hardware": f"{count} L40", "gpus": gpus}})
    await stage.start(
        testScale="intra-node", gpusPerNode=4, thresholds={"busBandwidthGBps": "value > 0"}
    )
    verdict = (await stage.report(*(puppet.always(completed()) for puppet in puppets)))["verdict"]
    assert (verdict["passed"], [node["name"] for node in verdict["failed"]]) == (["n0"], ["n1"])
    assert "gpusPerNode asks for 4" in verdict["failed"][0]["message"]


async def test_silent_agents_lose_their_trial_when_the_lease_ends_and_are_not_blamed(tmp_path):
    clock = ControlledClock(speed=0)
    async with staged(tmp_path, clock=clock, lease_seconds=3600) as stage:
        puppets = await stage.agents("n0", "n1")
        await stage.start()
        await asyncio.gather(*(puppet.assignment() for puppet in puppets))
        clock.advance(3601)
        report = await stage.report()
    assert (report["result"], report["verdict"]["failed"]) == ("INCOMPLETE", [])
    assert [node["name"] for node in report["verdict"]["untested"]] == ["n0", "n1"]
