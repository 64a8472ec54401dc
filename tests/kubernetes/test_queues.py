"""Jobs that cannot start, or not yet, on the real API server, scheduler and Job controller.

The tests play Kueue, KAI and Volcano: they write the objects that those would.
"""

import json
import secrets
import shlex
from contextlib import contextmanager

import pytest

from seatrial_aggregator.fleet.scheduler import Maintenance
from seatrial_aggregator.kube.client.names import RUN_LABEL
from tests.kubernetes.installed import ALL_REDUCE, gpu_pod
from tests.kubernetes.workloads import IMAGE, launching, shell, workload_run
from tests.support.cluster import wait_for
from tests.support.third_party import KAI, KUEUE, stand_in_crds

NODES = [f"gpu-{number:04}" for number in range(1, 5)]
PAIR, (ODD, ALONE) = NODES[:2], NODES[2:]
IN_KUEUE = {"workloadMetadata": {"labels": {"kueue.x-k8s.io/queue-name": "team"}}}
BY_KAI = {"gangScheduler": {"schedulerName": "kai-scheduler"}}
# No such scheduler runs here, so the pods wait as they would if Kueue had suspended their Job.
HELD_BY_KUEUE = IN_KUEUE | {"gangScheduler": {"schedulerName": "absent"}}
NEMOTRON = {"domain": "training", "variant": "nemotron5-8b", "options": {"image": IMAGE}}


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    with stand_in_crds(control_plane), launching(control_plane, tmp_path_factory, NODES) as site:
        yield site


@contextmanager
def cordoned(site, node):
    site.plane.kubectl("cordon", node)
    try:
        yield
    finally:
        site.plane.kubectl("uncordon", node)


@contextmanager
def upgrading(site, node):
    label = "nvidia.com/gpu-driver-upgrade-state"
    site.plane.kubectl("label", "node", node, f"{label}=pod-deletion-required")
    try:
        yield
    finally:
        site.plane.kubectl("label", "node", node, f"{label}-")


@contextmanager
def offering(site, node, resources):
    def offer(amounts):
        status = {"capacity": amounts, "allocatable": amounts}
        site.plane.call("PATCH", "node", f"{node}/status", body={"status": status})

    offer(resources)
    try:
        yield
    finally:
        offer(dict.fromkeys(resources) | {"nvidia.com/gpu": "8"})


@contextmanager
def namespace(site, name, **labels):
    site.plane.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    wait_for(lambda: site.plane.find("serviceaccount", "default", name), "its account")
    try:
        yield
    finally:
        # At once. A run that was left would take its nodes from the next test's aggregator.
        for kind in ("workloadruns", "certifications"):
            site.plane.call("DELETE", kind, namespace=name)
        site.plane.call("DELETE", "namespace", name)


@pytest.fixture
def checkpoint(site, tmp_path):
    """With a volume for it, and one restart."""
    name = f"volume-{secrets.token_hex(4)}"
    storage = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": name,
        "hostPath": {"path": str(tmp_path)},
    }
    site.plane.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": storage})
    yield {"storageSize": "1Gi", "storageClassName": name, "maxRestarts": 1}
    site.plane.call("DELETE", "workloadruns")
    site.plane.call("DELETE", "persistentvolume", name)


def job_of(site, run):
    return wait_for(lambda: site.objects(run, "jobs"), f"the Job of {run}")[0]["metadata"]


def answer(site, job, api_version, kind, **body):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["name"], "uid": job["uid"]}
    metadata = {"name": f"of-{job['name']}", "ownerReferences": [owner]}
    site.plane.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})


def kueue_says(site, job, kind, status, reason, message, active=True):
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    answer(
        site, job, KUEUE, "Workload", spec={"active": active}, status={"conditions": [condition]}
    )


def refusal(site, run):
    """What the run says of each untested node, given that it has ended and blames none."""
    reason, report = site.outcome(run)
    verdict = report["verdict"]
    assert (reason, report["result"]) == ("Unschedulable", "INCOMPLETE")
    assert (verdict["passed"], verdict["failed"], verdict["undecided"]) == ([], [], [])
    return {node["name"]: node["message"] for node in verdict["untested"]}


def test_the_schedulers_reason_is_in_the_progress_and_in_the_final_reason(site):
    site.plane.create(gpu_pod("tenant", gpus=8, nodeName=ALONE))
    site.submit("patient", [ALONE], numNodes=1, deadline="5s", **IN_KUEUE)
    site.await_progress("patient", "Insufficient nvidia.com/gpu")
    report = site.outcome("patient")[1]
    site.plane.delete_pod("tenant")
    assert (report["result"], report["failedNodes"]) == ("INCOMPLETE", [])
    assert "Insufficient nvidia.com/gpu" in report["failureReason"]


def test_kueues_reason_is_shown_as_text_until_it_is_one_that_no_wait_can_change(site):
    site.submit("kueue", PAIR, **HELD_BY_KUEUE)
    job = job_of(site, "kueue")
    with cordoned(site, PAIR[0]):
        kueue_says(site, job, "QuotaReserved", "False", "Pending", "no unused quota\x1b[2J")
        site.await_progress("kueue", r"no unused quota\x1b[2J")
    missing = "LocalQueue team doesn't exist"
    kueue_says(site, job, "QuotaReserved", "False", "Inadmissible", missing)
    assert [missing in why for why in refusal(site, "kueue").values()] == [True, True]
    wait_for(lambda: not site.objects("kueue", "jobs"), "its Job to leave the queue")


def test_a_cordoned_node_is_refused_once_kueue_shows_that_it_goes_by_topology(site):
    with cordoned(site, PAIR[1]):
        site.submit("topology", PAIR, **HELD_BY_KUEUE)
        no_fit = 'topology "racks" allows to fit only 1 out of 2 pod(s)'
        kueue_says(site, job_of(site, "topology"), "QuotaReserved", "False", "Pending", no_fit)
        assert refusal(site, "topology")[PAIR[1]].startswith(f"{PAIR[1]}: it is cordoned")


def test_kai_gets_no_job_for_a_cordoned_node_and_keeps_none_for_a_missing_queue(site):
    with cordoned(site, ALONE):
        site.submit("cordon", [ALONE], numNodes=1, **BY_KAI)
        site.submit("queueless", PAIR, **BY_KAI)
        assert "cordoned" in refusal(site, "cordon")[ALONE]
    reasons = [{"reason": "QueueDoesNotExist", "message": "no queue default-queue"}]
    status = {"schedulingConditions": [{"reasons": reasons}]}
    answer(site, job_of(site, "queueless"), KAI, "PodGroup", status=status)
    assert "no queue default-queue" in refusal(site, "queueless")[PAIR[0]]


def test_volcano_may_use_a_cordoned_node_and_its_groups_reason_is_shown(site):
    with cordoned(site, PAIR[0]):
        site.submit("volcano", PAIR, gangScheduler={"schedulerName": "volcano"})
        condition = {"type": "Unschedulable", "status": "True", "message": "2/2 tasks in gang"}
        patch = json.dumps({"status": {"phase": "Pending", "conditions": [condition]}})
        group = f"podgroups.scheduling.volcano.sh/{job_of(site, 'volcano')['name']}"
        site.plane.kubectl("patch", group, "--type=merge", "-p", patch)
        site.await_progress("volcano", "2/2 tasks in gang")
    site.call("workloadrun", "cancel", "volcano")


@pytest.mark.parametrize(("name", "active"), [("requeued", True), ("deactivated", False)])
def test_a_job_that_kueue_evicts_starts_again_unless_kueue_is_done_with_it(
    site, checkpoint, name, active
):
    # Its pods crash as they are stopped, as ranks do that lose their peers.
    script = "[ -e /config/again ] && exit 0; trap 'exit 1' TERM; sleep 170 & wait"
    site.plane.create({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"first": ""}})
    config = {"configMapRef": {"name": name}}
    spec = {"framework": shell(script), "config": config, "checkpoint": checkpoint}
    site.submit(name, [ALONE], numNodes=1, **spec, **IN_KUEUE)
    site.await_running(name, 1)
    job = job_of(site, name)
    site.plane.call("PATCH", "configmap", name, body={"data": {"again": ""}})
    kueue_says(site, job, "Evicted", "True", "Preempted", "for a higher priority", active)
    site.plane.call("PATCH", "job", job["name"], body={"spec": {"suspend": True}})
    reason, report = site.outcome(name)
    site.plane.call("DELETE", "configmap", name)
    expected = ("Passed", "PASSED") if active else ("Evicted", "INCOMPLETE")
    assert (reason, report["result"], report["categories"][0]["jobs"]) == (*expected, 1)


def left_alone(site, run, why):
    """The nodes of which an ended run says that they were busy so, given that it blames none."""
    report = site.outcome(run)[1]
    verdict = report["verdict"]
    assert (report["result"], verdict["failed"], verdict["undecided"]) == ("INCOMPLETE", [], [])
    assert verdict["passed"] == []
    return [
        node["name"]
        for node in verdict["untested"]
        if node["message"] in (f"busy: {why}", f"{node['name']}: {why}")
    ]


def test_a_job_leaves_its_queue_when_maintenance_begins_and_no_other_joins_it(site):
    site.submit("before", PAIR, **HELD_BY_KUEUE)
    job_of(site, "before")
    with upgrading(site, PAIR[1]):
        site.submit("during", PAIR, **HELD_BY_KUEUE)
        for run in ("before", "during"):
            assert left_alone(site, run, Maintenance.DRIVER_UPGRADE) == [PAIR[1]]
            wait_for(lambda run=run: not site.objects(run, "jobs"), "its Job to leave the queue")


def test_a_job_that_a_drain_evicts_does_not_start_again_on_that_node(site, checkpoint):
    site.submit("drained", [ALONE], numNodes=1, framework=shell("sleep 170"), checkpoint=checkpoint)
    (pod,) = site.await_running("drained", 1)
    with cordoned(site, ALONE):
        site.plane.delete_pod(pod["metadata"]["name"])
        assert left_alone(site, "drained", Maintenance.DRAIN) == [ALONE]


def test_a_job_that_is_preempted_on_a_cordoned_node_starts_again(site, checkpoint, tmp_path):
    script = "mkdir /checkpoints/began || exit 0; sleep 170"
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    with cordoned(site, ALONE):
        site.submit(
            "preempted", [ALONE], numNodes=1, framework=shell(script), checkpoint=checkpoint
        )
        name = site.await_running("preempted", 1)[0]["metadata"]["name"]
        wait_for((tmp_path / "began").exists, "the first attempt to begin")
        site.plane.call(
            "PATCH", "pod", f"{name}/status", body={"status": {"conditions": [preempted]}}
        )
        site.plane.delete_pod(name)
        assert site.outcome("preempted")[0] == "Passed"


@pytest.mark.parametrize("offered", ["7", "0"])
def test_a_node_that_offers_too_few_gpus_gets_no_smaller_job_and_no_claim(site, offered):
    with offering(site, ODD, {"nvidia.com/gpu": offered}):
        site.await_node(ODD, "findings", "GpusNotAllocatable")
        site.submit(f"short-{offered}", [ODD], numNodes=1, **IN_KUEUE)
        assert f"{offered} of nvidia.com/gpu" in refusal(site, f"short-{offered}")[ODD]
    assert site.status(f"short-{offered}")["resolvedGpusPerNode"] == 8


def test_a_time_sliced_node_runs_one_rank_for_each_gpu_on_all_its_slices(site):
    with offering(site, ODD, {"nvidia.com/gpu": "32"}):
        site.submit("sliced", [ODD], numNodes=1, framework=shell("[ $NPROC_PER_NODE = 8 ]"))
        assert site.outcome("sliced")[0] == "Passed"
    (pod,) = site.objects("sliced", "pods")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "32"}


@pytest.mark.parametrize(("level", "added"), [("privileged", ["IPC_LOCK"]), ("baseline", None)])
def test_a_catalog_job_has_ipc_lock_wherever_pod_security_allows_it(site, level, added):
    def pods():
        return site.plane.get("pods", namespace=level, labelSelector=RUN_LABEL)["items"]

    enforced = {"pod-security.kubernetes.io/enforce": level}
    with namespace(site, level, **enforced), offering(site, ODD, {"rdma/ib": "8"}):
        site.plane.allow_jobs(level)
        alone = {"target": {"nodeNames": [ODD]}, "testScale": "intra-node", "maxNodes": 1}
        site.certify("nics", namespace=level, categories=[NEMOTRON], **alone, **HELD_BY_KUEUE)
        (container,) = wait_for(pods, "its pod")[0]["spec"]["containers"]
        site.plane.call("DELETE", "certification", "nics", namespace=level)
    assert container["resources"]["limits"]["rdma/ib"] == "8"
    assert container.get("securityContext", {}).get("capabilities", {}).get("add") == added


def test_jobs_are_refused_at_once_where_they_are_not_allowed_and_the_fix_works(site, tmp_path):
    with namespace(site, "team"):
        target = {"target": {"nodeNames": PAIR}}
        site.certify("jobs", namespace="team", categories=[ALL_REDUCE, NEMOTRON], **target)
        site.certify("agents", namespace="team", testScale="full-scale", **target)
        assert site.ended("agents", "team")["result"] == "PASSED"
        refused = site.ended("jobs", "team")
        assert (refused["result"], "startTime" in refused) == ("INCOMPLETE", False)

        (file := tmp_path / "run.json").write_text(json.dumps(workload_run("a", namespace="team")))
        done = site.call("workloadrun", "run", str(file))
        assert (done.returncode, "jobNamespaces" in done.stderr) == (2, True)
        site.plane.kubectl(*shlex.split(refused["progress"].partition("kubectl ")[2]))
        site.submit("allowed", [ALONE], namespace="team", numNodes=1)
        assert site.outcome("allowed", "team")[0] == "Passed"


def test_an_unused_option_is_noted_at_submission_in_the_status_and_in_the_report(site):
    flags = ("--nodes", ",".join(PAIR), "--option", "gangScheduler={schedulerName: volcano}")
    done = site.call("certification", "run", "--name", "noted", *flags, "-o", "json")
    (note,) = json.loads(done.stdout)["notes"]
    assert (note.split()[0], note in done.stderr) == ("gangScheduler", True)
    assert note in site.verdict("noted")["notes"]
    assert (site.status("noted")["notes"], "UnusedOptions" in site.events("noted")) == (
        [note],
        True,
    )
