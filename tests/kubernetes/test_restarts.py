"""A run outlasts a restart of the aggregator or the API server, and a standby takes over."""

import base64
import json
import signal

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
