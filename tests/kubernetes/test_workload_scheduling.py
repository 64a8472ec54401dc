"""Where and when a run's Jobs start, and that nothing of them is left when it ends."""

import signal
from functools import partial

import pytest

from seatrial_aggregator.kube.job_objects.placement import HOSTNAME
from tests.kubernetes.installed import ALL_REDUCE, gpu_pod
from tests.kubernetes.workloads import (
    FOREVER,
    IMAGE,
    ON_FIRST,
    UNSCHEDULABLE,
    launching,
    shell,
)
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

NODES = [f"gpu-{number:04}" for number in range(1, 12)]
SPARE = NODES[3:]
"""No test taints or removes these for good."""
PAIRS = [SPARE[first : first + 2] for first in range(0, len(SPARE), 2)]
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
MEETING = f"""
    if {ON_FIRST}; then exec python -c "import socket; socket.create_server(('', 80)).accept()"; fi
    until bash -c "</dev/tcp/$MASTER_ADDR/80"; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    with launching(control_plane, tmp_path_factory, NODES) as site:
        yield site


def test_time_in_a_queue_counts_against_no_limit_and_a_tenant_does_not_bar_it(site):
    node = SPARE[0]
    site.plane.create(gpu_pod("tenant", gpus=8, nodeName=node))
    site.await_node(node, "busy", "tenant")
    site.submit("skipped", [node], numNodes=1)
    assert "busy: a tenant's pod" in site.outcome("skipped")[1]["verdict"]["untested"][0]["message"]
    site.submit(
        "queued",
        [node],
        numNodes=1,
        workloadMetadata=QUEUED,
        schedulingTimeout="1s",
        orchestration={"timeoutPerJob": "3s"},
    )
    site.await_progress("queued", "1 job queued")
    # One that waits longer than either limit, and is given up, shows that they have passed.
    site.submit("clock", SPARE[2:4], **UNSCHEDULABLE | {"schedulingTimeout": "3s"})
    site.ended("clock")
    assert site.status("queued")["result"] == "RUNNING"
    site.plane.delete_pod("tenant")
    assert site.outcome("queued")[0] == "Passed"


def test_a_node_that_ran_no_pod_does_not_pass_because_its_peer_ran_them_all(site):
    site.plane.create(gpu_pod("tenant", gpus=8, nodeName=SPARE[0]))
    site.submit("doubled", SPARE[:2], workloadMetadata=QUEUED)
    reason, report = site.outcome("doubled")
    site.plane.delete_pod("tenant")
    assert (reason, report["verdict"]["passed"]) == ("Unschedulable", [])
    assert "Make the pods wait for each other" in report["failureReason"]


def test_a_run_that_waits_for_idle_nodes_holds_no_gpu_outside_its_quota(site):
    site.plane.create(gpu_pod("tenant", gpus=8, nodeName=SPARE[0]))
    site.await_node(SPARE[0], "busy", "tenant")
    site.submit("patient", SPARE[:2], waitForIdle="10m")
    site.await_progress("patient", "waiting for tenants")
    site.plane.create(gpu_pod("later", gpus=8, nodeSelector={HOSTNAME: SPARE[1]}))
    site.await_progress("patient", "to leave 2 nodes")
    assert site.placeholders() == {}
    for tenant in ("tenant", "later"):
        site.plane.delete_pod(tenant)
    assert site.outcome("patient")[0] == "Passed"


def test_a_tainted_node_is_left_out_at_once_unless_the_target_selects_its_taint(site):
    taints = partial(site.plane.call, "PATCH", "node", SPARE[0])
    taints(body={"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    try:
        site.submit("around", SPARE[:3])
        onto = {"target": {"taintSelectors": [{"key": "repair"}]}, "numNodes": 1}
        site.submit("onto", **onto, orchestration={"placement": "Unpinned"})
        verdict = site.outcome("around")[1]["verdict"]
        assert site.outcome("onto")[1]["verdict"]["passed"] == SPARE[:1]
    finally:
        taints(body={"spec": {"taints": []}})
    assert verdict["passed"] == SPARE[1:3]
    assert "has the taint repair" in verdict["untested"][0]["message"]


def test_an_unpinned_run_reports_only_the_nodes_picked_and_outlives_the_others(site):
    doomed = NODES[2]
    for node in (doomed, SPARE[0]):
        site.plane.create(gpu_pod(f"on-{node}", gpus=8, nodeName=node))
    site.plane.create(gpu_pod("tenant", gpus=8, nodeName=SPARE[1]))
    spec = {"orchestration": {"placement": "Unpinned"}, "framework": shell(MEETING)}
    site.submit("unpinned", [doomed, *SPARE[:3]], **spec)
    site.await_progress("unpinned", "1 job queued")
    site.nodes.do(site.nodes.simulation.stop_agent(doomed))
    site.plane.remove_nodes(doomed)
    site.await_fleet(lambda fleet: doomed not in fleet, "the node to be forgotten")
    site.plane.delete_pod("tenant")
    reason, report = site.outcome("unpinned")
    site.plane.delete_pod(f"on-{SPARE[0]}")
    assert (reason, report["verdict"]["passed"], report["totalNodes"]) == ("Passed", SPARE[1:3], 2)


def test_cancel_deadline_and_deletion_leave_nothing_and_a_job_is_no_tenant(site):
    ends = dict(zip(("cancelled", "late", "deleted", "evicted"), PAIRS, strict=True))
    for name, nodes in ends.items():
        site.submit(name, nodes, **FOREVER, deadline="4s" if name == "late" else "1h")
    site.await_running("cancelled")
    site.await_node(ends["cancelled"][0], "heldBy", site.status("cancelled")["run"])
    assert not site.fleet()[ends["cancelled"][0]].get("busy")
    assert site.placeholders() == {}
    assert site.call("workloadrun", "cancel", "cancelled").stdout == "Cancelled cancelled.\n"
    assert not {"Running"} & {pod["status"]["phase"] for pod in site.objects("cancelled", "pods")}
    site.await_running("deleted")
    site.plane.call("DELETE", "workloadrun", "deleted")
    site.plane.call("DELETE", "pod", site.await_running("evicted")[0]["metadata"]["name"])

    assert site.outcome("cancelled")[1]["failureReason"] == "the run was cancelled"
    assert "deadline of 4s passed" in site.outcome("late")[1]["failureReason"]
    reason, report = site.outcome("evicted")
    assert (reason, report["result"]) == ("Evicted", "INCOMPLETE")
    wait_for(lambda: not any(map(site.leftovers, ends)), "their objects to go")


def test_a_certification_lets_go_of_its_placeholders_for_a_category_of_jobs(site):
    nemotron = {"domain": "training", "variant": "nemotron5-8b"}
    nemotron["options"] = {"image": IMAGE, "testScale": "full-scale"}
    quarantine = {"spec": {"taints": [{"key": "quarantined", "effect": "NoSchedule"}]}}
    site.plane.call("PATCH", "node", NODES[0], body=quarantine)
    site.certify("mixed", target={"nodeNames": NODES[:2]}, categories=[ALL_REDUCE, nemotron])
    _, report = site.outcome("mixed")
    collective, training = report["categories"]
    # Its pods were scheduled, on every GPU and despite the taint. The image then lacks Megatron-LM.
    assert (collective["status"], training["status"]) == ("Succeeded", "Incomplete")
    assert training["failedGroups"][0]["failureLog"]["exitCode"]
    assert report["failedNodes"] == []
    wait_for(lambda: not site.leftovers("mixed"), "its objects to go")


def test_the_api_server_refuses_what_it_would_refuse_the_user(site):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    site.plane.create({"kind": "Namespace", "metadata": {"name": "guarded", "labels": labels}})
    wait_for(lambda: site.plane.find("serviceaccount", "default", "guarded"), "its account")
    site.plane.allow_jobs("guarded")
    volumes = [{"name": "host", "hostPath": {"path": "/tmp"}}]
    site.submit("host", SPARE[:2], namespace="guarded", volumes=volumes)
    site.submit("typo", SPARE[2:4], securityContext={"runAsNonRot": True})
    site.submit("home", SPARE[:2], namespace=NAMESPACE)
    reason, report = site.outcome("host", "guarded")
    assert (reason, "violates PodSecurity" in report["failureReason"]) == ("FailedCreate", True)
    assert "borrowedNodes" not in report, "though the test before has left some to lend"
    assert "securityContext.runAsNonRot" in site.outcome("typo")[1]["failureReason"]
    assert "never does in seatrial" in site.ended("home", NAMESPACE)["progress"]
    site.plane.call("DELETE", "workloadrun", "home", namespace=NAMESPACE)
    site.plane.call("DELETE", "namespace", "guarded")


def test_an_aggregator_that_was_killed_replaces_the_job_that_it_left(site):
    site.submit("survivor", SPARE[:2], **FOREVER)
    before = {pod["metadata"]["name"] for pod in site.await_running("survivor")}
    site.stop("aggregator", signal.SIGKILL)
    site.serve()

    def replaced():
        pods = {pod["metadata"]["name"] for pod in site.objects("survivor", "pods")}
        return pods and not pods & before

    wait_for(replaced, "new pods")
    site.await_running("survivor")
    assert [len(site.objects("survivor", kind)) for kind in ("jobs", "services")] == [1, 1]
    site.stop("aggregator")
    wait_for(lambda: not site.leftovers("survivor"), "a stopping aggregator to delete its Job")
