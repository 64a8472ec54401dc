import asyncio
from datetime import UTC, datetime

import pytest

from seatrial_aggregator.kube.placeholders import Placeholders
from tests.kubernetes.installed import HOLD
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

GPUS = {"nvidia.com/gpu": "8"}


@pytest.fixture
async def make(api):
    def placeholders():
        return Placeholders(api, namespace=NAMESPACE, image="i", dra="/apis/resource.k8s.io/v1")

    yield placeholders
    await placeholders().sweep()


def pods(control_plane):
    return control_plane.get("pods", namespace=NAMESPACE, labelSelector=HOLD)["items"]


async def test_an_aggregator_that_stops_leaves_its_successors_placeholders(make, control_plane):
    old, new = make(), make()
    assert await old.hold("run", {"a": GPUS}, datetime.now(UTC)) == {}
    assert await new.hold("run", {"b": GPUS}, datetime.now(UTC)) == {}
    await old.release("run")
    assert [pod["spec"]["nodeName"] for pod in pods(control_plane)] == ["b"]


async def test_a_dra_node_is_not_held_until_its_placeholder_is_bound(make, control_plane):
    placeholders, wanted = make(), ("run", {"taken": {}}, datetime.now(UTC))
    first = asyncio.create_task(placeholders.hold(*wanted))
    (pod,) = await asyncio.to_thread(wait_for, lambda: pods(control_plane), "the placeholder")
    placeholders.stop_awaiting("taken")
    assert "not scheduled" in (await first)["taken"]
    assert "not scheduled" in (await placeholders.hold(*wanted))["taken"]
    placeholders.bound(pod["metadata"]["name"], "taken")
    assert await placeholders.hold(*wanted) == {}
    assert len(pods(control_plane)) == 1
