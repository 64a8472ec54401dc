"""Watches and the Lease, against a real API server."""

import asyncio
import hashlib
import json
import time
from contextlib import AsyncExitStack, aclosing
from functools import partial

import pytest

from seatrial_aggregator.kube import results
from seatrial_aggregator.kube.client import api as api_module
from seatrial_aggregator.kube.client import chunks, names
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.kube.client.lease import Lease
from seatrial_aggregator.kube.cluster import objects
from seatrial_catalog.results.faults import FailedNode
from seatrial_common.background import ServiceError, running
from tests.kubernetes.installed import gpu_pod, unpacked

PODS, CONFIG_MAPS = names.core("default", "pods"), names.core("default", "configmaps")


@pytest.fixture(autouse=True)
def tidy(control_plane):
    yield
    control_plane.delete_pod()
    control_plane.call("DELETE", "leases")


async def test_an_informer_lists_in_pages_keeps_only_gpu_pods_and_recovers_from_410(
    api, control_plane, monkeypatch
):
    monkeypatch.setattr(api_module, "_PAGE", 3)
    for number in range(10):
        await api.create(
            PODS, gpu_pod(f"pod-{number}", gpus=int(number in (0, 9)), nodeName="away")
        )
    assert len([page async for page in api.pages(PODS)]) == 4
    changes = asyncio.Queue()
    keep = partial(objects.read_pod, own_namespace="seatrial")
    informer = Informer(
        api, PODS, keep, lambda old, new: changes.put_nowait(((old or new).name, bool(new)))
    )
    async with running(informer.follow()):
        assert {await changes.get() for _ in range(2)} == {
            ("default/pod-0", True),
            ("default/pod-9", True),
        }
    version = (await api.get(PODS))["metadata"]["resourceVersion"]

    # A restarted server remembers no events, so these changes can be found only by listing again.
    await api.delete(f"{PODS}/pod-0", gracePeriodSeconds="0")
    await api.create(PODS, gpu_pod("late", nodeName="away"))
    await asyncio.to_thread(control_plane.restart_apiserver)
    assert [event["object"]["code"] async for event in api.watch(PODS, version)] == [410]
    async with running(informer.follow()):
        assert {await changes.get() for _ in range(2)} == {
            ("default/pod-0", False),
            ("default/late", True),
        }
        await api.create(PODS, gpu_pod("watched", nodeName="away"))
        assert await changes.get() == ("default/watched", True)
    assert sorted(informer.items) == ["default/late", "default/pod-9", "default/watched"]


async def test_a_throttled_or_cut_watch_neither_lists_again_nor_spins(api, monkeypatch):
    began, listings, pages, done = [], [], api.pages, asyncio.Event()

    async def watch(*_):
        began.append(time.monotonic())
        if len(began) == 1:
            raise api_module.ApiError(429, "too many requests")
        if len(began) == 3:
            done.set()
        for event in ():
            yield event

    monkeypatch.setattr(api, "watch", watch)
    monkeypatch.setattr(api, "pages", lambda path: listings.append(path) or pages(path))
    async with running(Informer(api, PODS, lambda item: None).follow()):
        await done.wait()
    assert listings == [PODS]
    assert began[2] - began[1] >= 0.2


async def test_a_lease_passes_on_only_after_its_silent_holder_has_had_time_to_stop(api):
    dead = {"holderIdentity": "dead", "leaseDurationSeconds": 1}
    await api.create(
        names.leases("default"), {"metadata": {"name": names.AGGREGATOR}, "spec": dead}
    )
    began = time.monotonic()
    async with Lease(api, namespace="default", holder="next", seconds=6).held():
        assert time.monotonic() - began >= 1


async def test_deleting_the_lease_lets_no_second_holder_in(api, caplog):
    caplog.set_level("INFO")

    async def take_over():
        async with Lease(api, namespace="default", holder="second", seconds=6).held():
            pytest.fail("two aggregators held the Lease")

    async def holder():
        return (await api.find(path) or {"spec": {}})["spec"].get("holderIdentity")

    path = names.lease("default")
    async with (
        Lease(api, namespace="default", holder="first", seconds=12).held(),
        running(take_over()),
    ):
        while "first holds it" not in caplog.text:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        await api.delete(path)
        while not await holder():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert await holder() == "first"


async def test_the_watches_of_many_runs_and_a_full_lane_keep_no_other_call_waiting(api):
    await api.create(PODS, gpu_pod("seen", nodeName="away"))
    async with AsyncExitStack() as stack, asyncio.timeout(60):
        for _ in range(120):
            await anext(await stack.enter_async_context(aclosing(api.watch(PODS, ""))))
        stuck = asyncio.create_task(api.lane(0).get(PODS))
        stack.callback(stuck.cancel)
        assert (await api.get(PODS))["items"]


async def test_a_holder_whose_lease_is_taken_stops(api):
    path = names.lease("default")

    async def hold_and_lose():
        async with Lease(api, namespace="default", holder="first", seconds=6).held():
            await api.call("PATCH", path, {"spec": {"holderIdentity": "second"}})
            await asyncio.Future()

    with pytest.raises(ServiceError, match="second holds it"):
        await hold_and_lose()
    assert (await api.get(path))["spec"]["holderIdentity"] == "second"


async def test_the_results_of_10000_nodes_fit_in_config_maps(api):
    def noise(seed, blocks):
        return "".join(hashlib.sha256(f"{seed}/{n}".encode()).hexdigest() for n in range(blocks))

    # Long names and messages that hardly compress: far worse than any real fleet's.
    nodes = [f"gke-training-cluster-pool-{noise(n, 1)[:36]}" for n in range(10_000)]
    failed = [FailedNode(name=n, symptom="crashes", seen=noise(n, 4)) for n in nodes]
    report = json.dumps([node.model_dump(mode="json") for node in failed])
    parts = chunks.split("large", "report.json.gz", report)
    lists = [results.failed_nodes("large", failed), results.succeeded_nodes("large", nodes)]
    stored = [await api.create(CONFIG_MAPS, config_map) for config_map in parts + lists]
    for config_map in stored:
        await api.delete(f"{CONFIG_MAPS}/{config_map['metadata']['name']}")
    assert len(parts) > 1
    assert chunks.join(stored[:-2]) == report
    assert [
        entry["name"] for entry in json.loads(unpacked(stored[-2], "failed-nodes.json.gz"))
    ] == sorted(nodes)
    assert unpacked(stored[-1], "succeeded-nodes.csv.gz").split(",") == sorted(nodes)
    with pytest.raises(chunks.BadChunksError):
        chunks.join(stored[:1])
