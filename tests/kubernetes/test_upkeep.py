"""Pruned runs and stale marks, with the aggregator's parts in this process and a real API."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from seatrial_aggregator.fleet.scheduler import Listing, Scheduler
from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.kube import node_status
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.kube.controller import Controller
from seatrial_aggregator.kube.policy_runs import ResourceRunner, tidy
from seatrial_common.background import running
from tests.aggregator.fleet.support import Yard
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE
from tests.support.simulated import fleet, spec

NODE = "gpu-0001"


@pytest.fixture
async def yard(tmp_path, api):
    async with Yard(tmp_path) as yard:
        await yard.start(fleet(2), retention=Retention(runs=1))
        yield yard
    for namespace in ("default", NAMESPACE):
        await api.delete(names.certifications(namespace))


async def test_a_certification_whose_run_was_pruned_never_runs_again(api, control_plane, yard):
    async def reconciled(name, namespace="default"):
        def ended():
            status = control_plane.get("certification", name, namespace=namespace).get("status", {})
            return "completionTime" in status and status

        scheduler = KubernetesScheduler(api, None, namespace=NAMESPACE, dra=None)
        controller = Controller(
            api, yard.history._manager, namespace=NAMESPACE, scheduler=scheduler
        )
        async with running(controller.informer.follow(), controller.reconcile_forever()):
            return await asyncio.to_thread(wait_for, ended, f"{name} to end")

    resource = {"apiVersion": names.API_VERSION, "kind": "Certification", "spec": spec()}
    control_plane.create(resource | {"metadata": {"name": "mine"}})
    await ResourceRunner(api, namespace=NAMESPACE).start("policy-new", spec(), trigger="new")
    mine = (await reconciled("mine"))["run"]
    await reconciled("policy-new", NAMESPACE)
    await yard.operator.certify(spec(), name="last")
    now = datetime.now(UTC) + timedelta(minutes=2)
    await yard.history.prune(now)
    await tidy(api, yard.history._manager, namespace=NAMESPACE, now=now)
    assert not control_plane.find("certification", "policy-new", NAMESPACE)

    await yard.serve()
    assert yard.history._manager.pruned == {mine}
    control_plane.call("PATCH", "certification", "mine/status", body={"status": None})
    assert "was pruned" in (await reconciled("mine"))["progress"]
    assert await yard.runs() == ["last"]

    control_plane.call("DELETE", "certification", "mine")
    await tidy(api, yard.history._manager, namespace=NAMESPACE, now=now)
    assert not await yard.history._journal.pruned_runs()


async def test_a_node_whose_agent_stays_away_turns_unknown(api, control_plane, yard, monkeypatch):
    def labelled(value):
        def holds():
            labels = control_plane.get("node", NODE)["metadata"]["labels"]
            return labels.get(node_status.LABEL) == value

        return asyncio.to_thread(wait_for, holds, f"the label {value}")

    await yard.operator.certify(spec())
    monkeypatch.setattr(Scheduler, "listings", {NODE: Listing({})})
    control_plane.add_nodes(NODE)
    try:
        async with running(
            node_status.NodeStatusWriter(api, yard.history._fleet).publish_forever()
        ):
            await labelled("ready")
            await yard.simulation.stop_agent(NODE)
            await labelled("unknown")
    finally:
        control_plane.remove_nodes(NODE)
