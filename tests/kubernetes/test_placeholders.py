import asyncio
from datetime import UTC, datetime

import pytest

from seatrial_aggregator.kube.client.api import ApiError
from seatrial_aggregator.kube.cluster.placeholders import Placeholders
from tests.kubernetes.installed import HOLD
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

GPUS = {"nvidia.com/gpu": "8"}


@pytest.fixture
async def make(api):
    def placeholders():
        return Placeholders(api, namespace=NAMESPACE, image="i", dra="/apis/resource.k8s.io/v1")

    yield placeholders
    last = placeholders()
    last.keep_only([])
    await last.sweep()


def pods(control_plane):
    return control_plane.get("pods", namespace=NAMESPACE, labelSelector=HOLD)["items"]


def names(control_plane):
    return {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in pods(control_plane)}


def show(placeholders, control_plane):
    """As the watch on pods does."""
    for pod in pods(control_plane):
        metadata = pod["metadata"]
        placeholders.bound(metadata["name"], pod["spec"]["nodeName"], metadata["labels"][HOLD])


async def test_a_new_aggregator_keeps_the_placeholders_of_open_runs_alone(make, control_plane):
    old, new, now = make(), make(), datetime.now(UTC)
    for run, node in (("asks", "a"), ("open", "b"), ("ended", "c")):
        assert await old.hold(run, {node: GPUS}, now) == {}
    before = names(control_plane)
    show(new, control_plane)
    await new.sweep()
    assert await new.hold("asks", {"a": GPUS}, now) == {}
    assert names(control_plane) == before

    new.keep_only(["open"])
    await new.sweep()
    assert names(control_plane) == {node: before[node] for node in "ab"}
    new.release("open")
    await new.sweep()
    assert names(control_plane) == {"a": before["a"]}


async def test_what_an_ended_run_left_makes_way_for_the_next(make, control_plane):
    await make().hold("ended", {"a": GPUS}, datetime.now(UTC))
    left, new = names(control_plane), make()
    show(new, control_plane)
    assert await new.hold("next", {"a": GPUS}, datetime.now(UTC)) == {}
    assert len(pods(control_plane)) == 1
    assert names(control_plane) != left


@pytest.mark.parametrize("later", ["first", "second"])
async def test_a_later_hold_does_not_race_the_deletion(make, control_plane, later):
    placeholders, now = make(), datetime.now(UTC)
    placeholders.keep_only([])
    await placeholders.hold("first", dict.fromkeys("abc", GPUS), now)
    old = names(control_plane)
    placeholders.release("first")
    assert await placeholders.hold(later, {"a": GPUS}, now) == {}
    new = names(control_plane)
    assert (len(pods(control_plane)), new["b"]) == (3, old["b"])
    assert new["a"] != old["a"]
    show(placeholders, control_plane)
    await placeholders.sweep()
    assert names(control_plane) == {"a": new["a"]}


async def test_a_node_is_not_held_while_an_old_placeholder_cannot_be_deleted(
    make, control_plane, api, monkeypatch
):
    async def refuse(*_, **__):
        raise ApiError(403, "denied")

    placeholders, now = make(), datetime.now(UTC)
    await placeholders.hold("first", {"a": GPUS}, now)
    placeholders.release("first")
    with monkeypatch.context() as patch:
        patch.setattr(api, "delete", refuse)
        assert list(await placeholders.hold("second", dict.fromkeys("ab", GPUS), now)) == ["a"]
    await placeholders.close()
    assert list(names(control_plane)) == ["b"]


async def test_a_restart_finds_what_was_never_scheduled(make, control_plane):
    old, new = make(), make()
    holding = asyncio.create_task(old.hold("ended", {"dra": {}}, datetime.now(UTC)))
    await asyncio.to_thread(wait_for, lambda: pods(control_plane), "the placeholder")
    old.stop_awaiting("dra")
    await holding
    new.keep_only([])
    await new.sweep()
    assert pods(control_plane) == []


async def test_a_dra_node_is_not_held_until_its_placeholder_is_bound(make, control_plane):
    placeholders, wanted = make(), ("run", {"taken": {}}, datetime.now(UTC))
    first = asyncio.create_task(placeholders.hold(*wanted))
    (pod,) = await asyncio.to_thread(wait_for, lambda: pods(control_plane), "the placeholder")
    placeholders.stop_awaiting("taken")
    assert "not scheduled" in (await first)["taken"]
    assert "not scheduled" in (await placeholders.hold(*wanted))["taken"]
    placeholders.bound(pod["metadata"]["name"], "taken", pod["metadata"]["labels"][HOLD])
    assert await placeholders.hold(*wanted) == {}
    assert len(pods(control_plane)) == 1
