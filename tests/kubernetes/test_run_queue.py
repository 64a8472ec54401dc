"""More Certifications than the aggregator queues, with its parts in this process and a real API."""

import asyncio

import pytest

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.kube.controller import Controller
from seatrial_aggregator.runs import manager as runs
from seatrial_common.background import running
from seatrial_simulator.operator import SpecRefusedError
from tests.aggregator.fleet.support import Yard
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE
from tests.support.simulated import fleet, spec


async def test_past_the_limit_a_client_is_refused_and_a_resource_waits(
    api, control_plane, tmp_path, monkeypatch
):
    def on(node):
        return spec("compute/gemm", nodes=[node])

    def submit(name, node):
        resource = {"apiVersion": names.API_VERSION, "kind": "Certification", "spec": on(node)}
        control_plane.create(resource | {"metadata": {"name": name}})

    def until(name, reason):
        def holds():
            status = control_plane.get("certification", name).get("status", {})
            return any(one["reason"] == reason for one in status.get("conditions", ()))

        return asyncio.to_thread(wait_for, holds, f"{name} to be {reason}")

    monkeypatch.setattr(runs, "MAX_QUEUED", 2)
    async with Yard(tmp_path) as yard:
        yard.push_async_callback(api.delete, names.certifications("default"))
        await yard.start(fleet(4))
        manager, reservations = yard.history._manager, yard.history._fleet.reservations
        reservations.request("a long run", ["gpu-0001"])
        for name in "abcde":
            submit(name, "gpu-0001")
        controller = Controller(
            api,
            manager,
            namespace=NAMESPACE,
            scheduler=KubernetesScheduler(api, None, namespace=NAMESPACE, dra=None),
        )
        async with running(controller.informer.follow(), controller.reconcile_forever()):
            submit("elsewhere", "gpu-0002")
            await until("elsewhere", "Passed")
            started = {run.submitted.title for run in manager.running()}
            cancelled, *kept = sorted(set("abcde") - started)
            assert len(started) == 2
            with pytest.raises(SpecRefusedError, match="limit"):
                await yard.operator.certify(on("gpu-0001"))

            await until(cancelled, "Queued")
            request = {"metadata": {"annotations": {names.CANCEL_ANNOTATION: "true"}}}
            control_plane.call("PATCH", "certification", cancelled, body=request)
            await until(cancelled, "Incomplete")
            reservations.release("a long run")
            for name in (*started, *kept):
                await until(name, "Passed")
