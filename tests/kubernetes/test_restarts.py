"""A run outlasts a restart of the aggregator or the API server, and a standby takes over."""

import base64
import json
import os
import signal
from datetime import timedelta

from seatrial.client import kube_aggregator
from seatrial_aggregator.kube import published
from tests.kubernetes import racks
from tests.kubernetes.racks import ENDLESS, FIRST_RACK, NODES
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

serving, site = racks.serving, racks.site


def lease(site):
    return site.plane.get("lease", "seatrial-aggregator", namespace=NAMESPACE)["spec"]


def test_a_run_keeps_its_nodes_through_restarts_of_the_aggregator_and_the_api_server(site):
    site.certify("survivor", **ENDLESS | {"repeatCount": 60})
    site.await_progress("survivor", "round")
    before = {pod["metadata"]["name"] for pod in site.placeholders().values()}
    assert len(before) == 4
    for ending in (signal.SIGTERM, signal.SIGKILL):
        site.stop("aggregator", ending)
        last = site.status("survivor")["progress"]
        site.serve()

    def has_resumed():
        progress = site.status("survivor")["progress"]
        return "round" in progress and progress != last

    # Agents redial at random times, so the run may be over before the other racks are back.
    wait_for(has_resumed, "the run's next round")
    assert {pod["metadata"]["name"] for pod in site.placeholders().values()} == before
    assert "completionTime" not in site.status("survivor")
    site.plane.restart_apiserver()
    assert site.ended("survivor")["result"] == "PASSED"
    wait_for(lambda: not site.placeholders(), "the placeholders to go")
    site.await_reconnected(len(NODES))
    site.certify("afterwards", target=FIRST_RACK)
    assert site.ended("afterwards")["result"] == "PASSED"


def test_a_standby_on_the_same_volume_finishes_the_run_of_one_that_was_killed(site):
    site.stop("aggregator")
    site.serve(extra=["--leader-lease=10s"])
    site.launch("standby")
    site.await_log("standby", "waiting for the Lease: aggregator holds it")
    site.await_reconnected(len(NODES))
    site.certify("handed-over", **ENDLESS | {"repeatCount": 20})
    site.await_progress("handed-over", "round")
    began = site.status("handed-over")["startTime"]
    assert lease(site)["leaseDurationSeconds"] == 10
    site.stop("aggregator", signal.SIGKILL)
    site.await_log("standby", "listening on")
    status = site.ended("handed-over")
    assert (status["result"], status["startTime"]) == ("PASSED", began)
    assert lease(site)["holderIdentity"] == "standby"
    site.await_no_placeholders()
    assert site.stop("standby") == 0


def test_a_second_aggregator_waits_for_the_lease_and_takes_over_with_the_same_authority(site):
    # With a volume of its own, as after a move under the no-storage overlay.
    site.launch("standby", state=site.folder / "standby")
    site.await_log("standby", "waiting for the Lease: aggregator holds it")
    assert [site.http(path, "standby")[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert site.http("/readyz")[0] == 200
    assert site.stop("aggregator") == 0
    site.await_log("standby", "listening on")
    site.await_reconnected(len(NODES), "standby")
    key = site.plane.get("secret", "seatrial-ca-key", namespace=NAMESPACE)["data"]["ca.crt"]
    assert base64.b64decode(key).decode() == site.ca_file.read_text()

    assert site.stop("standby") == 0
    assert "the aggregator is not running" in site.call("nodes").stderr
    info = json.loads(site.call("cluster", "info", "-o", "json").stdout)
    assert (info["gpuNodes"], info["findings"][0]["code"]) == (12, "NoAggregator")


def test_what_an_earlier_aggregator_published_is_not_taken_for_the_present(site, monkeypatch):
    monkeypatch.setattr(published, "_TRIES", 2)
    plane, gate = site.plane, ("gate", "--selector", "seatrial.dev/rack=rack-1")
    plane.kubectl("create", "serviceaccount", "reader", "-n", NAMESPACE)
    role = ("--clusterrole=seatrial-viewer", f"--serviceaccount={NAMESPACE}:reader")
    plane.kubectl("create", "clusterrolebinding", "reader", *role)
    viewer = ("--kubeconfig", str(plane.kubeconfig_for("reader")))
    site.await_reconnected(len(NODES))
    site.certify("proof", target=FIRST_RACK)
    assert site.ended("proof")["result"] == "PASSED"
    wait_for(lambda: site.call(*gate, *viewer).returncode == 0, "the gate to open")
    site.stop("aggregator")

    # As if a policy refused the aggregator's writes.
    frozen = {"immutable": True}
    plane.call("PATCH", "configmap", "seatrial-status-0", namespace=NAMESPACE, body=frozen)
    try:
        site.serve()
        site.await_log("aggregator", "publishing the fleet")
        assert [site.call(*words, *viewer).returncode for words in (gate, ["status"])] == [2, 2]
    finally:
        plane.call("DELETE", "configmap", "seatrial-status-0", namespace=NAMESPACE)
    wait_for(lambda: site.call(*gate, *viewer).returncode == 0, "the gate to open again")
    plane.kubectl("delete", "clusterrolebinding", "reader")


def test_a_frozen_aggregator_keeps_the_standby_out_and_no_client_waits_for_it(site, monkeypatch):
    monkeypatch.setattr(kube_aggregator, "FRESH", timedelta(seconds=1))
    site.stop("aggregator")
    site.serve(extra=["--leader-lease=10s"])
    frozen = site.processes["aggregator"]
    os.kill(frozen.pid, signal.SIGSTOP)
    try:
        site.launch("standby", port=0)
        done = site.call("gate", "--nodes", NODES[0])
        site.await_log("standby", "another aggregator is using")
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    assert (done.returncode, "is not running" in done.stderr) == (2, True)
    assert [site.processes.pop(name).wait(60) for name in ("aggregator", "standby")] == [1, 2]
