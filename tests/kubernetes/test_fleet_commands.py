"""The gate, status, notices and the rest, through a kubeconfig: asked, and read by a viewer."""

import asyncio
import json
import secrets
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from seatrial.client import kubernetes
from seatrial.client.kubernetes import KubeClient
from seatrial_aggregator.kube.client.lease import Lease
from seatrial_aggregator.kube.client_requests import ClientRequests
from seatrial_aggregator.model.requests import SignOffRequest
from seatrial_common.background import running
from seatrial_common.clock import SYSTEM_CLOCK
from tests.kubernetes import racks
from tests.kubernetes.racks import ENDLESS, RACKS, RUN
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

serving, site, plant = racks.serving, racks.site, racks.plant

FIRST = ("--nodes", "gpu-[0001-0004]")


def ask(site, *words):
    done = site.call(*words, "-o", "json")
    return done.returncode, json.loads(done.stdout or "{}")


def test_an_operator_asks_and_a_viewer_reads_the_same(site, plant, monkeypatch):
    plane = site.plane
    plane.kubectl("create", "serviceaccount", "onlooker", "-n", NAMESPACE)
    role = ("--clusterrole=seatrial-viewer", f"--serviceaccount={NAMESPACE}:onlooker")
    plane.kubectl("create", "rolebinding", "onlooker", "-n", NAMESPACE, *role)
    viewer = ("--kubeconfig", str(plane.kubeconfig_for("onlooker", NAMESPACE)))
    plant("slow-nic:node=gpu-0006,nic=3")
    notice = ("--for", "1h", "--reason", "work")
    assert ask(site, "maintenance", "start", "gpu-[0009-0012]", *notice)[0] == 0
    assert ask(site, *RUN, "--wait")[1]["failedNodes"] == ["gpu-0006"]
    assert ask(site, "silence", "add", "Xid48", *notice)[0] == 0
    wait_for(lambda: ask(site, "silence", *viewer)[1].get("silences"), "the status")
    site.await_node("gpu-0001", "silences", "Xid48")
    site.await_fleet(lambda nodes: not any("heldBy" in one for one in nodes.values()), "no run")

    for words, status in {
        ("gate", *FIRST): 0,
        ("gate", *FIRST, "--require", "quick"): 3,
        ("gate", "--nodes", "gpu-[0001-0012]"): 1,
        ("gate", "--nodes", "gpu-0013"): 2,
        ("nodes", "--state", "maintenance"): 0,
        ("status", "--suite", "quick"): 0,
    }.items():
        asked, read = ask(site, *words), ask(site, *words, *viewer)
        assert asked[0] == read[0] == status, words
        assert read[1].pop("isFromPublishedView", False) is (words[0] == "gate" and status != 2)
        assert asked[1] | {"at": ""} == read[1] | {"at": ""}, words
    work = [site.call("status", "-o", "worklist-csv", *who).stdout for who in ((), viewer)]
    assert work[0] == work[1]
    assert "SIM-gpu-0006-nic3" in work[0]
    changes = ask(site, "status", "--since", "1h")[1]["changes"]
    assert ([run.get("resource") for run in changes["runs"]], bool(changes["changes"])) == (
        [None],
        True,
    )
    assert ask(site, "status", "--since", "1h", *viewer)[1]["changes"]["unavailable"]
    assert len(ask(site, "sign-off", *FIRST)[1]["nodes"]) == 4
    for words in (("maintenance", "end", "gpu-0009"), ("nodes", "clear", "gpu-0006")):
        assert ask(site, *words, *viewer)[0] == 2

    assert ask(site, "maintenance", "end", "-l", "seatrial.dev/rack=rack-3")[0] == 0
    plane.kubectl("create", "rolebinding", "onlooker", "--clusterrole=seatrial-runner", role[1])
    _, report = ask(site, *RUN, "--remaining", "--wait", *viewer, "-n", "default")
    assert (report["totalNodes"], report["verdict"]["passed"]) == (5, RACKS["rack-3"])
    left = plane.get("configmaps", namespace=NAMESPACE, labelSelector="seatrial.dev/request")
    assert left["items"] == []

    site.certify("endless", **ENDLESS)
    site.await_node("gpu-0001", "heldBy", "run-")
    status, gate = ask(site, "gate", *FIRST, *viewer)
    assert (status, {node["reasonCode"] for node in gate["heldBack"]}) == (3, {"InRun"})
    site.call("certification", "cancel", "endless")

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(minutes=2)

    # As if the aggregator had died two minutes ago.
    monkeypatch.setattr(kubernetes.published, "datetime", Later)
    assert ask(site, "gate", *FIRST, *viewer)[0] == 2


async def test_an_answer_too_large_for_one_config_map_comes_whole(site, api, monkeypatch):
    large, elsewhere = secrets.token_hex(1_200_000), "default"

    async def answer(_):
        return large

    fleet, answers = SimpleNamespace(clock=SYSTEM_CLOCK), SimpleNamespace(answer=answer)
    requests = ClientRequests(api, fleet, None, None, answers, namespace=elsewhere)
    monkeypatch.setenv("SEATRIAL_NAMESPACE", elsewhere)
    client = KubeClient(site.plane.kubeconfig, None, None)
    async with (
        Lease(api, namespace=elsewhere, holder="test").held(),
        running(requests.requests.follow(), requests.answer_forever()),
    ):
        assert await asyncio.to_thread(client.ask, SignOffRequest()) == large
    site.plane.call("DELETE", "lease", "seatrial-aggregator")
    names = [one["metadata"]["name"] for one in site.plane.get("configmaps")["items"]]
    assert [name for name in names if name.startswith("seatrial-ask")] == []
