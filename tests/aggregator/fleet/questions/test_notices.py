"""Maintenance and silences."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.commands.notices import Terms
from seatrial_aggregator.fleet.notices import MOST_SILENCES, Notices
from seatrial_aggregator.model.requests import AddSilence
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import InputError
from tests.aggregator.fleet.questions.support import NOTICE, ask, eventually, gate, run
from tests.aggregator.fleet.steps import GEMM, having, plant
from tests.aggregator.fleet.support import names
from tests.support.simulated import fleet, spec, trials

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FIRST, SECOND, THIRD, *_ = SIX = names(1, 2, 3, 4, 5, 6)


def loaded(report):
    return {name for trial in trials(report) for name in trial.nodes}


async def test_a_node_in_maintenance_is_not_ready_lent_or_tested_unless_it_is_named(yard):
    await yard.start(fleet(6))
    await yard.operator.certify(spec())
    await ask(yard, f"maintenance start gpu-[0002-0003] {NOTICE}")
    await yard.serve()
    await yard.operator.wait_for(SIX)

    node = await yard.node(SECOND)
    assert (node.maintenance.reason, node.maintenance.author) == ("work", "ops")
    assert node.maintenance.until - node.maintenance.since == timedelta(hours=1)
    assert await gate(yard) == (3, dict.fromkeys([SECOND, THIRD], "Maintenance"))
    for command in ("status", "nodes", f"nodes show {SECOND}", "maintenance", "sign-off"):
        assert "(ops," in (await run(yard, command)).out, command

    whole = await yard.operator.certify(spec())
    assert [one.name for one in whole.verdict.untested] == [SECOND, THIRD]
    lone = await yard.operator.certify(spec(nodes=[FIRST]))
    assert loaded(whole) == loaded(lone) == set(names(1, 4, 5, 6))
    named = await yard.operator.certify(spec(nodes=[SECOND]))
    assert named.verdict.passed == (SECOND,)
    assert await having(yard, "unknown") == [SECOND, THIRD]

    [ended] = (await ask(yard, f"maintenance end {SECOND} {FIRST}"))["maintenance"]
    assert ended["nodes"] == [SECOND]
    assert await having(yard, "unknown") == [THIRD]
    yard.clock.move_date(hours=1)
    detail = await yard.until(THIRD, lambda one: one.history[-1].status == "ended")
    assert (detail.node.readiness, detail.node.maintenance) == ("ready", None)


async def test_the_policy_waits_for_maintenance_to_end(yard):
    yard.set_policy(paused=True)
    await yard.start(fleet(4))
    await ask(yard, f"maintenance start {SECOND} {NOTICE}")
    yard.set_policy()
    await yard.until_ready(*names(1, 3, 4))
    detail = await yard.show(SECOND)
    assert not detail.node.certifications
    assert "work" in detail.policy
    await ask(yard, f"maintenance end {SECOND}")
    await yard.until_ready(SECOND)


async def test_maintenance_stops_a_trial_and_blames_nobody(yard):
    await yard.start(fleet(1, trial_duration=3600))
    await run(yard, f"certification run --category {GEMM} --name slow")

    async def is_loaded():
        return yard.fleet.registry.agents[FIRST].active_trials

    await eventually(is_loaded)
    await ask(yard, f"maintenance start {FIRST} {NOTICE}")
    verdict = (await ask(yard, "certification report slow --wait"))["verdict"]
    assert [one["name"] for one in verdict["untested"]] == [FIRST]
    assert not (await yard.node(FIRST)).certifications


async def test_a_silence_quietens_a_finding_and_passes_nothing(yard):
    await yard.start(fleet(4))
    await yard.operator.certify(spec())
    await plant(yard, *(f"xid:node={name},gpu=2" for name in (FIRST, SECOND)))
    await plant(yard, f"old-driver:node={THIRD}")
    await yard.operator.wait_for([FIRST, SECOND, THIRD], lambda node: node.findings)
    [warning] = (await ask(yard, "status"))["warnings"]
    before = await gate(yard)

    added = await ask(yard, f"silence add Xid48 --nodes {FIRST} --part 'GPU 2' {NOTICE}")
    await ask(yard, f"silence add Xid48 --nodes {SECOND} --part 'GPU 3' {NOTICE}")
    await ask(yard, f"silence add {warning['code']} {NOTICE}")
    await yard.serve()
    await yard.operator.wait_for([FIRST, SECOND, THIRD], lambda one: one.hardware and one.findings)

    status = await ask(yard, "status")
    assert {one["node"]: "silence" in one for one in status["nodeFaults"]} == {
        FIRST: True,
        SECOND: False,
    }
    assert [one["silenced"] for one in status["warnings"]] == [True]
    work = await run(yard, "status -o worklist-csv")
    assert (FIRST in work.out, SECOND in work.out, "1 silenced" in work.err) == (False, True, True)
    assert await gate(yard) == before
    assert await having(yard, "not-ready") == [FIRST, SECOND]
    [signed] = (await ask(yard, f"sign-off --nodes {FIRST}"))["nodes"]
    assert (signed["status"], signed["findings"][0]["silence"]["author"]) == ("faulty", "ops")
    assert (await yard.operator.certify(spec(GEMM))).failed_nodes == (FIRST, SECOND)

    await ask(yard, f"silence remove {added['silences'][0]['id']}")
    assert FIRST in (await run(yard, "status -o worklist-csv")).out
    yard.clock.move_date(hours=1)
    await yard.until(THIRD, lambda one: not one.node.silences)
    assert (await ask(yard, "silence"))["silences"] == []


async def test_bad_notices_are_refused_and_change_nothing(yard):
    await yard.start(fleet(2))
    start = f"maintenance start {FIRST}"
    for line in (
        f"maintenance start {NOTICE}",
        f"maintenance start '' {NOTICE}",
        f"maintenance start gpu-[0001-0003] {NOTICE}",
        f"{start} --for 1h",
        f"{start} --for 1h --reason ' '",
        f"{start} --for 1h --reason {'x' * 501}",
        f"{start} --reason work",
        f"{start} --reason work --for 400d",
        f"{start} --reason work --until 2020-01-01",
        f"{start} --reason work --until 9999-12-31T23:59-12:00",
        f"{start} --reason work --until tomorrow",
        f"{start} {NOTICE} --until 2100-01-01",
        "maintenance end",
        f"silence add '' {NOTICE}",
        f"silence add Xid48 --nodes '' {NOTICE}",
        "silence remove silence-0",
    ):
        assert (await run(yard, line)).status == 2, line
    status = await ask(yard, "status")
    assert status["maintenance"] == status["silences"] == []


def silence(**fields):
    return AddSilence(reason="r", author="a", seconds=60, code="PortDown", **fields)


def test_a_silence_for_a_forgotten_node_does_not_spread_to_the_fleet():
    notices = Notices().with_silence(["a"], silence(), NOW).with_silence("ab", silence(), NOW)
    assert [one.nodes for one in notices.without_node("a").silences] == [("b",)]


def test_a_nics_silence_covers_its_ports_and_no_other_nic():
    notices = Notices().with_silence([], silence(part="mlx5_1"), NOW)
    parts = ["mlx5_1", "mlx5_1/1", "mlx5_10/1", "GPU 1"]
    assert [p for p in parts if notices.silence_of("a", "PortDown", Part.named(p))] == parts[:2]
    assert not notices.silence_of("a", "PortDown")


def test_silences_have_a_limit():
    notices = Notices()
    for _ in range(MOST_SILENCES):
        notices = notices.with_silence([], silence(), NOW)
    with pytest.raises(InputError):
        notices.with_silence([], silence(), NOW)


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.text("0123456789-+:TZ. ", max_size=26) | st.datetimes().map(str))
def test_an_end_is_a_time_with_a_zone_or_is_refused(text):
    try:
        until = Terms(reason="r", until=text, author="a").fields()["until"]
    except InputError:
        return
    assert until.utcoffset() == timedelta()


async def test_a_silence_for_a_slow_gpu_does_not_hide_wrong_data_that_comes_later(yard):
    await yard.start(fleet(4, f"slow-gpu:node={SECOND},gpu=5"))
    await yard.operator.certify(spec(GEMM))
    silence = f"silence add {GEMM} --nodes {SECOND} {NOTICE}"

    async def unsilenced():
        return [one for one in (await ask(yard, "status"))["nodeFaults"] if "silence" not in one]

    assert "GPU 5" in (await run(yard, f"{silence} --part GPU5")).err
    assert await unsilenced()
    await ask(yard, silence)
    assert not await unsilenced()
    await plant(yard, f"corrupting-node:node={SECOND},gpu=2")
    await yard.operator.certify(spec(GEMM))
    assert {one["symptom"] for one in await unsilenced()} == {"wrong-data"}
