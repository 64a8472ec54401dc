"""A run makes way for tenants and for maintenance, and holds the nodes that it loads."""

import json

import pytest

from seatrial_aggregator.fleet.scheduler import Maintenance
from tests.kubernetes import racks
from tests.kubernetes.installed import ALL_REDUCE, gpu_pod
from tests.kubernetes.racks import ENDLESS, FIRST_RACK, NODES, RACKS, holding
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

serving, site, plant, tenants, forbid = (
    racks.serving,
    racks.site,
    racks.plant,
    racks.tenants,
    racks.forbid,
)


def test_a_tenant_stays_pending_during_a_run_and_is_scheduled_after_it(site, tenants):
    site.certify("held", **ENDLESS)
    site.await_progress("held", "round")
    assert sorted(site.placeholders()) == RACKS["rack-1"]
    tenants.create(gpu_pod("waiting", **FIRST_RACK))
    refusal = wait_for(
        lambda: tenants.get("pod", "waiting")["status"].get("conditions"), "the scheduler"
    )
    assert "Insufficient nvidia.com/gpu" in refusal[0]["message"]
    assert "nodeName" not in tenants.get("pod", "waiting")["spec"]
    assert holding(site.status("held")) == ["InProgress"]
    assert site.call("certification", "report", "held").returncode == 3
    for node in tenants.get("nodes")["items"]:
        assert not node["spec"].get("taints")
        assert not node["spec"].get("unschedulable")

    assert site.call("certification", "cancel", "held").stdout == "Cancelled held.\n"
    site.await_no_placeholders()
    assert site.status("held")["result"] == "INCOMPLETE"
    wait_for(
        lambda: "nodeName" in tenants.get("pod", "waiting")["spec"], "the tenant to be scheduled"
    )


def test_deleting_a_certification_stops_it_and_an_evicted_placeholder_is_replaced(site):
    site.certify("deleted", **ENDLESS)
    site.await_progress("deleted", "round")
    evicted = site.placeholders()["gpu-0001"]["metadata"]["name"]
    site.plane.delete_pod(evicted, NAMESPACE)
    wait_for(lambda: "gpu-0001" in site.placeholders(), "another placeholder")
    run = site.status("deleted")["run"]
    site.plane.kubectl("delete", "certification", "deleted")
    site.await_log("aggregator", f"{run}: ended INCOMPLETE")
    site.await_no_placeholders()


def test_a_tenant_that_arrives_anyway_stops_the_trial_which_counts_for_nothing(
    site, tenants, plant
):
    site.certify("intruded", **ENDLESS)
    site.await_progress("intruded", "round")
    tenants.create(gpu_pod("intruder", nodeName="gpu-0002"))
    site.await_progress("intruded", "on 3 nodes")
    site.client.cancel("intruded")
    verdict = site.verdict("intruded")
    busy = "busy: a tenant's pod holds its GPUs"
    assert {"name": "gpu-0002", "message": busy, "cause": "busy"} in verdict["untested"]
    assert verdict["failed"] == []


def test_a_node_is_given_up_to_a_drain_and_to_a_driver_upgrade(site):
    plane, upgrade = site.plane, "nvidia.com/gpu-driver-upgrade-state"
    site.certify("yields", **ENDLESS)
    site.await_progress("yields", "round")
    try:
        # As the GPU Operator does it: with no --force, so a pod without a controller stops it.
        plane.kubectl("drain", "gpu-0001", "--ignore-daemonsets", "--timeout=60s")
        plane.kubectl("label", "node", "gpu-0002", f"{upgrade}=wait-for-jobs-required")
        plane.kubectl("label", "node", "gpu-0003", f"{upgrade}=upgrade-required")
        site.await_progress("yields", "on 2 nodes")
        wait_for(lambda: sorted(site.placeholders()) == NODES[2:4], "two placeholders to go")
        site.client.cancel("yields")
        verdict = site.verdict("yields")
    finally:
        plane.kubectl("uncordon", "gpu-0001")
        plane.kubectl("label", "node", "gpu-0002", "gpu-0003", f"{upgrade}-")
    untested = {node["name"]: node["message"] for node in verdict["untested"]}
    assert Maintenance.DRAIN in untested["gpu-0001"]
    assert Maintenance.DRIVER_UPGRADE in untested["gpu-0002"]
    assert verdict["failed"] == []
    site.await_fleet(lambda nodes: not any(n.get("busy") for n in nodes.values()), "idle nodes")


@pytest.mark.parametrize("how", ["preempted", "refused", "deleted"])
def test_a_cordoned_node_is_drained_only_if_its_placeholder_was_evicted_or_deleted(site, how):
    plane, run = site.plane, f"cordoned-{how}"
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    status = {
        "preempted": {"conditions": [preempted]},
        "refused": {"phase": "Failed", "reason": "UnexpectedAdmissionError"},
        "deleted": {},
    }[how]
    plane.kubectl("cordon", "gpu-0001")
    try:
        site.certify(run, **ENDLESS)
        site.await_progress(run, "round")
        lost = site.placeholders()["gpu-0001"]["metadata"]["name"]
        plane.call("PATCH", "pod", f"{lost}/status", namespace=NAMESPACE, body={"status": status})
        plane.delete_pod(lost, NAMESPACE)
        if how == "deleted":
            site.await_progress(run, "on 3 nodes")
        else:
            wait_for(lambda: "gpu-0001" in site.placeholders(), "another placeholder")
        site.client.cancel(run)
        verdict = site.verdict(run)
    finally:
        plane.kubectl("uncordon", "gpu-0001")
    assert (Maintenance.DRAIN in json.dumps(verdict)) == (how == "deleted")
    site.await_fleet(lambda nodes: not any(n.get("busy") for n in nodes.values()), "idle nodes")


def test_a_run_that_waits_says_whether_for_tenants_or_for_maintenance(site, tenants):
    upgrade = "nvidia.com/gpu-driver-upgrade-state"
    tenants.kubectl("label", "node", "gpu-0001", "gpu-0002", f"{upgrade}=drain-required")
    try:
        site.await_node("gpu-0002", "busy", Maintenance.DRIVER_UPGRADE)
        site.certify("sits-out", target=FIRST_RACK, waitForIdle="10m")
        site.await_progress("sits-out", "waiting for maintenance to end on 2 nodes")
        tenants.create(gpu_pod("tenant", nodeName="gpu-0003"))
        site.await_progress("sits-out", "to leave 1 node, and for maintenance to end on 2 nodes")
        tenants.delete_pod("tenant")
    finally:
        tenants.kubectl("label", "node", "gpu-0001", "gpu-0002", f"{upgrade}-")
    assert site.verdict("sits-out")["passed"] == RACKS["rack-1"]


def test_a_busy_node_is_skipped_or_awaited(site, tenants):
    tenants.create(gpu_pod("tenant", nodeName="gpu-0003"))
    site.await_node("gpu-0003", "busy", "tenant")
    assert "busy: " in site.call("nodes").stdout
    site.certify("skips", target=FIRST_RACK)
    verdict = site.verdict("skips")
    assert verdict["untested"] == [
        {"name": "gpu-0003", "message": "busy: a tenant's pod holds its GPUs", "cause": "busy"}
    ]
    assert (len(verdict["passed"]), verdict["failed"]) == (3, [])

    site.certify("waits", target=FIRST_RACK, waitForIdle="10m")
    site.await_progress("waits", "waiting for tenants to leave 1 node")
    wait_for(lambda: len(site.placeholders()) == 3, "the idle nodes to be held")
    tenants.delete_pod("tenant")
    assert site.verdict("waits")["passed"] == RACKS["rack-1"]


def test_a_dra_node_is_held_by_a_claim_and_is_busy_under_a_tenants(site, tenants):
    node, dra = "gpu-0012", {"apiVersion": "resource.k8s.io/v1"}
    offer = lambda count: json.dumps({"status": {"allocatable": {"nvidia.com/gpu": count}}})  # noqa: E731
    attributes = {"type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}}
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{index}", "attributes": attributes} for index in range(8)]
    wanted = {
        "devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}
    }
    objects = [
        dra | {"kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}, "spec": {}},
        dra
        | {
            "kind": "ResourceSlice",
            "metadata": {"name": node},
            "spec": {
                "driver": "gpu.nvidia.com",
                "nodeName": node,
                "pool": pool,
                "devices": devices,
            },
        },
        dra | {"kind": "ResourceClaim", "metadata": {"name": "theirs"}, "spec": wanted},
    ]
    tenants.kubectl("patch", "node", node, "--subresource=status", "-p", offer("0"))
    tenants.apply(*objects)
    try:
        site.await_node(node, "labels", "H100-80GB")
        assert "H100-80GB" in site.call("cluster", "info").stdout
        by_product = {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}}
        site.certify("dra", target=by_product, testScale="intra-node", repeatCount=100)
        site.await_progress("dra", "round")
        pod = gpu_pod(
            "claimant", gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimName": "theirs"}]
        )
        tenants.create(pod)
        refusal = wait_for(
            lambda: tenants.get("pod", "claimant")["status"].get("conditions"), "the scheduler"
        )
        assert "cannot allocate all claims" in refusal[0]["message"]
        site.client.cancel("dra")
        site.await_node(node, "busy", "ResourceClaim")
        site.certify("claimed", target=by_product, testScale="intra-node")
        assert "ResourceClaim" in site.verdict("claimed")["untested"][0]["message"]
    finally:
        tenants.delete_pod()
        tenants.kubectl("delete", "resourceslices,deviceclasses,resourceclaims", "--all")
        tenants.kubectl("patch", "node", node, "--subresource=status", "-p", offer("8"))


def test_a_node_that_cannot_be_held_is_loaded_by_no_category(site, forbid):
    forbid("pods", NAMESPACE)
    gather = ALL_REDUCE | {"variant": "nccl-all-gather"}
    site.certify("unheld", target=FIRST_RACK, categories=[ALL_REDUCE, gather])
    status = site.ended("unheld")
    assert [category["status"] for category in status["categoryStatuses"]] == ["Incomplete"] * 2
    report = json.loads(site.client.report("unheld"))
    assert [category.get("rounds", []) for category in report["categories"]] == [[], []]
    assert "exceeded quota" in json.dumps(report)
