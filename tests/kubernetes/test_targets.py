"""Which Nodes a Certification tests, and why it leaves one out."""

import json

from tests.kubernetes import racks
from tests.kubernetes.racks import FIRST_RACK, RACKS, holding
from tests.support.cluster import wait_for

serving, site = racks.serving, racks.site


def test_a_node_whose_gpus_are_not_all_allocatable_does_not_pass_until_they_are(site):
    def offer(gpus):
        status = {"status": {"allocatable": {"nvidia.com/gpu": gpus}}}
        site.plane.call("PATCH", "node", "gpu-0002/status", body=status)

    offer("7")
    try:
        site.await_node("gpu-0002", "findings", "GpusNotAllocatable")
        site.certify("short", target=FIRST_RACK)
        verdict = site.verdict("short")
        site.certify("patient", target=FIRST_RACK, waitForAgents="5m")
        site.await_progress("patient", "waiting for 1 node")
    finally:
        offer("8")
    assert [node["name"] for node in verdict["undecided"]] == ["gpu-0002"]
    assert (len(verdict["passed"]), verdict["failed"]) == (3, [])
    assert site.verdict("patient")["passed"] == RACKS["rack-1"]


def test_a_quarantined_node_is_selected_by_its_taint_and_retested_as_it_is(site):
    site.certify("partners", target=FIRST_RACK)
    site.ended("partners")
    site.plane.kubectl("taint", "node", "gpu-0004", "repair=gpu:NoSchedule")
    site.plane.kubectl("cordon", "gpu-0004")
    try:
        site.certify("repaired", target={"taintSelectors": [{"key": "repair"}]})
        assert site.verdict("repaired")["passed"] == ["gpu-0004"]
        assert site.plane.get("node", "gpu-0004")["spec"]["unschedulable"]
    finally:
        site.plane.kubectl("uncordon", "gpu-0004")
        site.plane.kubectl("taint", "node", "gpu-0004", "repair-")


def test_a_node_with_no_agent_is_untested_with_the_reason_and_cluster_info_says_so_first(site):
    assert json.loads(site.call("cluster", "info", "-o", "json").stdout)["status"] == "pass"
    site.plane.add_nodes("gpu-bare", labels={"nvidia.com/gpu.product": "NVIDIA-B200"})
    try:
        site.await_node("gpu-bare", "reason", "agent pod is Pending")
        done = site.call("cluster", "info", "-o", "json")
        info = json.loads(done.stdout)
        assert (done.returncode, info["gpuNodes"], info["connectedAgents"]) == (1, 13, 12)
        assert {f["code"]: f["nodes"] for f in info["findings"]} == {
            "NoAgent": ["gpu-bare"],
            "NoTopology": ["gpu-bare"],
        }
        assert info["detected"]["gpu"] == {"NVIDIA-B200": 1}
        missing = 'seatrial_agents_known{device="unknown"} 1'
        wait_for(lambda: missing in site.http("/metrics")[1], "the node's series")
        site.certify("bare", target={"nodeNames": ["gpu-bare", *RACKS["rack-1"]]})
        why = "it has no agent: its agent pod is Pending"
        assert site.verdict("bare")["untested"] == [{"name": "gpu-bare", "message": why}]
        assert holding(site.status("bare")) == ["Failed"]
    finally:
        site.plane.remove_nodes("gpu-bare")
    site.await_fleet(lambda nodes: "gpu-bare" not in nodes, "the node to go")
    wait_for(lambda: "gpu-bare" not in site.http("/metrics")[1], "its series to go")
