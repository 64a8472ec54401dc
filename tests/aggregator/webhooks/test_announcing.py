"""From a fault in a fleet to its event at a receiver."""

import asyncio
import signal

import pytest

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.model.listings import FleetStatus
from seatrial_aggregator.model.requests import (
    AddSilence,
    EndMaintenance,
    RemoveSilence,
    StartMaintenance,
)
from seatrial_common.endpoint import Endpoint
from seatrial_simulator.scenario import Scenario
from tests.aggregator.fleet.support import names
from tests.aggregator.metrics.support import LOGGED_URL, Page, get
from tests.aggregator.webhooks.support import SECRET, Listener, until, write_settings
from tests.kubernetes.installed import SimulatedNodes
from tests.support.cluster import ALL_REDUCE, Services, wait_for
from tests.support.simulated import spec

OPENED, CLOSED, ENDED = "fault.opened", "fault.closed", "run.ended"


@pytest.fixture
def hooks(tmp_path, listener):
    return write_settings(tmp_path / "webhooks.yaml", listener.settings())


async def told(listener, type_, title):
    def found():
        return [one for one in listener.events(type_) if one["fault"]["title"] == title]

    return (await until(found))[-1]


async def caught_up(yard, listener):
    """A run's end is queued after all that was known before it."""
    report = await yard.operator.certify(spec("compute/gemm", nodes=yard.nodes[-1:]))
    await until(lambda: report.name in [one["run"]["name"] for one in listener.events(ENDED)])


async def test_node_and_fabric_faults_open_and_close_and_runs_end(yard, hooks, listener):
    await yard.start(Scenario.of(16, nodes_per_rack=4), webhooks=hooks)
    faults = ["slow-nic:node=gpu-0003,nic=5", "slow-uplink:domain=rack-3"]
    planted = [await yard.simulation.plant(one) for one in faults]
    report = await yard.operator.certify(spec())
    [ended] = await until(lambda: listener.events(ENDED))
    run = ended["run"]
    assert (run["name"], run["result"], run["failed"]) == (report.name, "FAILED", 1)
    assert {one["kind"] for one in run["faults"]} == {"node", "uplink"}

    opened = {one["fault"]["id"]: one["fault"] for one in listener.events(OPENED)}
    [nic] = (one for one in opened.values() if "node" in one)
    [uplink] = (one["fabric"] for one in opened.values() if "fabric" in one)
    assert (nic["node"]["node"], nic["node"]["part"]["value"]) == ("gpu-0003", "mlx5_5")
    assert nic["node"]["shortfall"]["measured"] < nic["node"]["shortfall"]["expected"]
    assert nic["evidence"] == report.verdict.failed[0].seen
    assert nic["repair"] == f"{report.verdict.failed[0].remedy.advice}."
    assert (uplink["kind"], uplink["domains"][-1]) == ("uplink", "rack-3")
    for event in listener.events()[1:]:
        assert (event["devices"], "SIMULATED" in event["summary"]) == (["simulated"], True)

    for fault in planted:
        await yard.simulation.repair(fault)
    for fault in opened.values():
        await yard.type(f"{fault['commands'][-1]} --wait")
    await until(lambda: len(listener.events(CLOSED)) == 2)
    closed = {one["fault"]["id"]: one for one in listener.events(CLOSED)}
    assert closed.keys() == opened.keys()
    assert closed[nic["id"]]["readiness"] == "ready"
    assert len(listener.events(OPENED)) == 2


async def test_a_fault_is_one_event_through_runs_reboots_and_restarts(yard, hooks, listener):
    await yard.start(Scenario.of(8, nodes_per_rack=8), webhooks=hooks)
    down = await yard.simulation.plant("port-down:node=gpu-0002,nic=3")
    await yard.simulation.plant("xid:node=gpu-0004,xid=79")
    await until(lambda: {"gpu-0002", "gpu-0004"} == {t[:8] for t in listener.titles(OPENED)})
    await yard.operator.certify(spec())
    await caught_up(yard, listener)
    first = listener.titles(OPENED)
    assert len(first) == len(set(first))
    assert sum("mlx5_3" in title for title in first) == sum("GPU" in title for title in first) == 1

    await yard.simulation.reboot("gpu-0002")
    await yard.simulation.stop_agent("gpu-0004")
    await yard.serve(webhooks=hooks)
    await yard.operator.wait_for(names(1, 2, 8))
    await caught_up(yard, listener)
    assert (listener.titles(OPENED), listener.titles(CLOSED)) == (first, [])

    await yard.simulation.repair(down)
    await yard.operator.clear("gpu-0002")
    await until(lambda: set(listener.titles(CLOSED)) == {t for t in first if "gpu-0002" in t})


async def test_a_part_that_fails_in_a_new_way_keeps_its_id(yard, hooks, listener):
    await yard.start(Scenario.of(4, "slow-gpu:node=gpu-0002,gpu=1"), webhooks=hooks)
    await yard.operator.certify(spec("compute/gemm"))
    await yard.simulation.plant("xid:node=gpu-0002,gpu=1,xid=48")
    [update] = await until(lambda: listener.events("fault.updated"))
    [opening] = listener.events(OPENED)
    assert update["fault"]["id"] == opening["fault"]["id"]
    assert {one["fault"]["node"]["code"] for one in (opening, update)} == {"compute/gemm", "Xid48"}


async def test_a_fault_that_is_gone_before_the_next_look_is_still_told(yard, hooks, listener):
    await yard.start(Scenario.of(4, "slow-gpu:node=gpu-0002,gpu=1"), webhooks=hooks)
    await until(listener.events)

    def clear_at_once(name):
        if any(one.status == "failed" for one in yard.fleet.state.results_of(name)):
            yard.fleet.state.clear(name)

    yard.fleet.state.on_change.append(clear_at_once)
    await yard.operator.certify(spec("compute/gemm"))
    assert (await told(listener, CLOSED, "gpu-0002 GPU 1"))["readiness"] == "unknown"
    assert listener.titles(OPENED) == ["gpu-0002 GPU 1"]


async def test_a_dead_leaf_is_one_fault_and_blames_no_cable(yard, hooks, listener):
    await yard.start(Scenario.of(8, nodes_per_rack=4), webhooks=hooks)
    ports = [f"port-down:node={name},nic=3" for name in names(1, 2, 3, 4)]
    planted = await asyncio.gather(*map(yard.simulation.plant, ports))
    await until(lambda: listener.events(OPENED))
    for fault in planted:
        await yard.simulation.repair(fault)
    await until(lambda: listener.events(CLOSED))
    await caught_up(yard, listener)
    [leaf] = (one["fault"] for one in listener.events(OPENED))
    assert (leaf["fabric"]["rail"], leaf["totalNodes"]) == (3, 4)


async def test_maintenance_and_silences_hold_a_fault_back_until_they_end(yard, hooks, listener):
    await yard.start(Scenario.of(6, "slow-gpu:node=gpu-0002,gpu=1"), webhooks=hooks)
    terms = {"reason": "RMA", "author": "ops", "seconds": 3600}

    async def ask(request):
        return await asyncio.to_thread(yard.client.ask, request)

    await yard.simulation.plant("xid:node=gpu-0003,xid=79")
    [before] = await until(lambda: listener.titles(OPENED))
    await ask(StartMaintenance(nodes=names(1, 3), **terms))
    await ask(AddSilence(nodes=names(2), code="compute/gemm", **terms))
    await yard.simulation.plant("xid:node=gpu-0001,xid=79")
    await yard.operator.certify(spec("compute/gemm", nodes=names(2, 4, 5, 6)))
    await caught_up(yard, listener)
    assert (listener.titles(OPENED), listener.titles(CLOSED)) == ([before], [])

    [silence] = FleetStatus.model_validate_json(
        await asyncio.to_thread(yard.client.status)
    ).silences
    await ask(RemoveSilence(id=silence.id))
    await told(listener, OPENED, "gpu-0002 GPU 1")
    await ask(EndMaintenance(nodes=names(1)))
    await until(lambda: [title for title in listener.titles(OPENED) if "gpu-0001" in title])


async def test_the_file_is_followed_and_a_new_receiver_hears_what_is_open(yard, tmp_path, caplog):
    with Listener() as first, Listener() as second, Listener() as chat:
        await yard.start(Scenario.of(3))
        await yard.operator.certify(spec("compute/gemm"))
        hooks = write_settings(tmp_path / "webhooks.yaml", first.settings())
        await yard.serve(webhooks=hooks)
        await yard.operator.wait_for(yard.nodes)
        await until(first.events)

        hooks.write_text("receivers: [")
        await until(lambda: "no webhook is sent" in caplog.text)
        await yard.simulation.plant("xid:node=gpu-0001,xid=79")
        await yard.operator.certify(spec("compute/gemm", nodes=names(3)))
        assert len(first.posts) == 1

        slack = {"name": "chat", "url": chat.url, "format": "slack", "events": [OPENED]}
        receivers = first.settings(), second.settings("real", devices=["gpu"])
        write_settings(hooks, *receivers, slack | {"groupWait": 0})
        await until(lambda: first.events(ENDED) and first.events(OPENED))
        await until(lambda: any("gpu-0001" in post.json["text"] for post in chat.posts))
        await until(second.events)
        assert len(first.events(ENDED)) == 1
        assert [one["type"] for one in second.events()] == ["receiver.added"]


def test_every_fault_arrives_across_kills_and_a_dead_receiver_holds_up_nothing(tmp_path, listener):
    def planted(*numbers):
        for name in names(*numbers):
            nodes.do(nodes.simulation.plant(f"xid:node={name},xid=79"))

    def heard(posts):
        told = (one for post in posts for one in post.json["data"]["events"])
        return {one["fault"]["node"]["node"] for one in told if one["type"] == OPENED}

    def restart():
        logs.append(services.log("aggregator"))
        services.stop("aggregator", signal.SIGKILL)
        services.start_aggregator(*flags)

    with Listener() as dead, Services(tmp_path) as services:
        dead.answer, logs = lambda body: None, []
        hooks = write_settings(tmp_path / "hooks.yaml", dead.settings("dead"), listener.settings())
        flags = ("--webhooks", str(hooks), "--metrics", "127.0.0.1:0", "--verbose")
        services.start_aggregator(*flags)
        dial = ConnectionConfig(Endpoint.parse(services.address, flag=""))
        with SimulatedNodes(
            Scenario.of(8, "slow-nic:node=gpu-0008,nic=1"), lambda _: dial
        ) as nodes:
            wait_for(lambda: listener.accepted and dead.posts, "the first messages")
            # Killed once the receiver has a message, and before it answers.
            listener.answer = lambda body: None
            planted(1)
            wait_for(lambda: heard(listener.posts), "the first fault")
            cut_off = listener.posts[-1]
            # And again with faults that are queued, or not yet seen.
            listener.answer = lambda body: 503
            planted(2)
            restart()
            run = ("certification", "run", "--category", ALL_REDUCE, "--nodes", "gpu-[0004-0008]")
            assert services.run(*run, "--wait", "--name", "under-fire").returncode == 1
            planted(3)
            restart()
            listener.answer = lambda body: 204
            wait_for(lambda: heard(listener.accepted) == set(names(1, 2, 3, 8)), "every fault")
            wait_for(lambda: listener.events(ENDED), "the run")
            metrics = get(f"{services.await_log('aggregator', LOGGED_URL)[1]}/metrics")[1]
        logs.append(services.log("aggregator"))

    [again] = (
        p for p in listener.accepted if p.headers["webhook-id"] == cut_off.headers["webhook-id"]
    )
    assert again.body == cut_off.body
    assert [len(listener.events(type_)) for type_ in (OPENED, CLOSED, ENDED)] == [4, 0, 1]
    assert Page(metrics).values("webhook_queued_events", "receiver")["dead"] >= 5
    stored = [path.read_bytes().decode("latin-1") for path in services.state.glob("*.*")]
    for text in (*logs, metrics, *stored):
        assert "PrivatePart" not in text
        assert SECRET[6:] not in text
