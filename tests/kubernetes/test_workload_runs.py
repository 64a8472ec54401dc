"""WorkloadRuns through the real API server, scheduler and Job controller, with real processes.

Most are submitted together, each on nodes of its own, so that their waits overlap.
"""

import json
import re
import signal
from functools import partial

import pytest

from seatrial_aggregator.kube.job_objects.placement import HOSTNAME
from seatrial_aggregator.kube.job_objects.recorder import MARKER
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.kubernetes.installed import ALL_REDUCE, SimulatedNodes, gpu_pod
from tests.kubernetes.workloads import IMAGE, IMAGES, Launching, shell, workload_run
from tests.support import logs
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE
from tests.support.kubelet import Kubelet
from tests.support.tools import tool

NODES = [f"gpu-{number:04}" for number in range(1, 35)]
PAIRS = [NODES[first : first + 2] for first in range(0, len(NODES), 2)]
GOODPUT = {"goodputMeasurement": {"logProfileRef": "megatron-training", "sampleInterval": "1s"}}
FOREVER = {"framework": shell("exec sleep 170")}
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
ON_FIRST = '[ "$JOB_COMPLETION_INDEX" = 0 ]'
# The peer's failure is reported first, as when its kubelet is the quicker.
OUTGROWING = f"""
    if {ON_FIRST}; then
        echo loading; trap 'sleep 2; dd if=/dev/zero bs=200M count=1 | sleep 170' TERM
        python -m http.server 8000 >/dev/null 2>&1 & wait
    fi
    until bash -c "</dev/tcp/$MASTER_ADDR/8000"; do sleep 0.1; done; exit 1
"""
MEETING = f"""
    if {ON_FIRST}; then exec python -c "import socket; socket.create_server(('', 80)).accept()"; fi
    until bash -c "</dev/tcp/$MASTER_ADDR/80"; do sleep 0.1; done
"""
RESUMING = """
    step=$(cat /checkpoints/step 2>/dev/null || echo 0)
    [ "$JOB_COMPLETION_INDEX" = 1 ] || exit 0
    [ $step = 0 ] || echo "loaded checkpoint from /checkpoints at iteration $step"
    for step in $(seq $((step + 1)) 12); do
        sleep 0.05; step $step
        if [ $step = 5 ]; then
            echo "saving checkpoint at iteration 5"; echo 5 >/checkpoints/step
            echo "successfully saved checkpoint from iteration 5"
        fi
        [ $step = 8 ] && mkdir /checkpoints/crashed 2>/dev/null && exit 1
    done; true
"""


def tables(**busbw):
    files = {name: "\n".join(logs.nccl_run(busbw=gbps)) + "\n" for name, gbps in busbw.items()}
    return {"config": {"inline": files}, "bandwidthMeasurement": {}}


TOGETHER = {
    "oom": {
        "framework": shell(OUTGROWING),
        "resources": {"limits": {"memory": "50Mi"}},
    },
    "stalled": {"framework": shell("for n in 1 2 3; do step $n; done; exec sleep 170"), **GOODPUT},
    "silent": {**FOREVER, **GOODPUT, "startupStallTimeoutSeconds": 1},
    "slow": {**FOREVER, "orchestration": {"timeoutPerJob": "1s"}},
    "unschedulable": {"resources": {"requests": {"cpu": "9000"}}, "schedulingTimeout": "2s"},
    "unpullable": {"image": "registry.example/typo:1", "schedulingTimeout": "2s"},
    "buggy": {
        "framework": shell(f"{ON_FIRST} && exec sleep 170; seq 20000; echo KeyError; exit 3"),
    },
    "fast": {
        "framework": shell("cat /config/table"),
        "thresholds": {"busBandwidthGBps": "value >= 350"},
        **tables(table=400),
    },
    "uneven": {
        "framework": shell("cat /config/pod$JOB_COMPLETION_INDEX"),
        "thresholds": {"busBandwidthGBps": "value >= 350"},
        **tables(pod0=400, pod1=120),
    },
    "flood": {"framework": shell("yes $(seq -s . 2000) | head -n 3000; exec sleep 170"), **GOODPUT},
    "unmeasured": {"bandwidthMeasurement": {}, "resources": {"limits": {"nvidia.com/gpu": 2}}},
    "resuming": {
        "framework": shell(RESUMING),
        "checkpoint": {"storageSize": "1Gi", "storageClassName": "local", "maxRestarts": 2},
        "goodputMeasurement": {},
    },
}
NODES_OF = dict(zip(TOGETHER, PAIRS, strict=False))
SPARE = NODES[2 * len(TOGETHER) :]


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    folder, volume = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("volume")
    control_plane.add_nodes(*NODES)
    storage = {
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": "local",
        "hostPath": {"path": str(volume)},
    }
    control_plane.create({"kind": "PersistentVolume", "metadata": {"name": "one"}, "spec": storage})
    scenario = Scenario.of([SimilarNodes(count=len(NODES), unlabelled=1)], trial_duration=0.05)
    try:
        with (
            Kubelet(control_plane, tmp_path_factory.mktemp("kubelet"), NODES, IMAGES),
            Launching(control_plane, folder) as site,
        ):
            site.serve()
            dials = {node: site.dial(node) for node in NODES}
            with SimulatedNodes(scenario, dials.__getitem__) as site.nodes:
                site.await_connected(*NODES)
                yield site
    finally:
        for kind in ("workloadruns", "certifications"):
            control_plane.call("DELETE", kind)
        control_plane.call("DELETE", "persistentvolume", "one")
        control_plane.remove_nodes(*NODES)


@pytest.fixture(scope="module")
def together(site):
    for name, spec in TOGETHER.items():
        site.submit(name, NODES_OF[name], **spec)
    return site


def failure_log(report):
    (category,) = report["categories"]
    return category["failedGroups"][0]["failureLog"]


def assert_nobody_is_blamed(site, report, nodes):
    assert (report["failedNodes"], report["verdict"]["fabric"]) == ([], [])
    assert_readiness_is_untouched(site, nodes)


def assert_readiness_is_untouched(site, nodes):
    site.await_fleet(
        lambda fleet: not any(fleet[name].get("heldBy") for name in nodes), "the run's end"
    )
    fleet = site.fleet()
    assert {(fleet[n]["readiness"], len(fleet[n]["certifications"])) for n in nodes} == {
        ("unknown", 0)
    }


@pytest.mark.parametrize(
    ("name", "reason", "result", "words"),
    [
        ("oom", "OOMKilled", "FAILED", "Raise resources.limits.memory"),
        ("stalled", "WorkloadStalled", "FAILED", "after step 3"),
        ("silent", "WorkloadStalled", "FAILED", "no first step"),
        ("slow", "WorkloadTimeout", "FAILED", "did not end within 1s"),
        ("unschedulable", "Unschedulable", "INCOMPLETE", "Insufficient cpu"),
        ("unpullable", "ImagePullBackOff", "INCOMPLETE", "registry.example/typo:1"),
        ("flood", "LogLimitExceeded", "INCOMPLETE", "16 MiB at once"),
        ("buggy", "Error", "FAILED", "exited with status 3"),
    ],
)
def test_a_workload_that_fails_says_why_and_blames_no_hardware(
    together, name, reason, result, words
):
    found, report = together.outcome(name)
    assert (found, failure_log(report)["reason"], report["result"]) == (reason, reason, result)
    assert words in together.status(name)["progress"]
    assert (report["kind"], report["categories"][0]["jobs"]) == ("WorkloadRun", 1)
    assert_nobody_is_blamed(together, report, NODES_OF[name])
    at_work = {pod["status"]["phase"] for pod in together.objects(name, "pods")} - {"Failed"}
    assert not at_work


def test_the_log_is_that_of_the_oom_killed_pod_though_its_peer_failed_first(together):
    log = failure_log(together.outcome("oom")[1])
    assert (log["exitCode"], log["tail"].strip()) == (137, "loading")
    assert re.fullmatch(r"oom-\w+-0-\w+", log["podName"])
    assert log["nodeName"] in NODES_OF["oom"]


def test_a_crash_keeps_the_last_32_kib_of_the_pod_that_began_it(together):
    log = failure_log(together.outcome("buggy")[1])
    assert (log["exitCode"], log["tail"].split()[-2:]) == (3, ["20000", "KeyError"])
    assert 32_000 < len(log["tail"]) <= 32_768
    done = together.call("workloadrun", "report", "buggy")
    assert (done.returncode, "KeyError" in done.stdout) == (1, True)
    assert "--category workload/" not in done.stdout


def test_thresholds_hold_for_the_slowest_table_and_a_missing_one_never_passes(together):
    reason, report = together.outcome("fast")
    (group,) = report["categories"][0]["groupBandwidth"]
    assert (reason, group["busBandwidthGBps"]) == ("Passed", 400)

    reason, report = together.outcome("uneven")
    (missed,) = report["categories"][0]["failedGroups"][0]["missedThresholds"]
    assert (reason, missed["value"]) == ("ThresholdViolation", 120)
    assert_nobody_is_blamed(together, report, NODES_OF["uneven"])

    reason, report = together.outcome("unmeasured")
    assert (reason, report["verdict"]["passed"]) == ("Incomplete", [])
    assert "no nccl-tests table" in report["failureReason"]
    assert together.status("unmeasured")["resolvedGpusPerNode"] == 2


def test_a_crashed_job_resumes_from_its_checkpoint_and_the_lost_work_is_counted(together):
    reason, report = together.outcome("resuming")
    goodput = report["categories"][0]["training"]["goodput"]
    assert (reason, goodput["restarts"], goodput["lostSteps"]) == ("Passed", 1, 3)
    assert goodput["restartSeconds"] > 0
    assert together.leftovers("resuming") == {"jobs", "pods", "persistentvolumeclaims"}
    together.plane.call("DELETE", "workloadrun", "resuming")
    wait_for(lambda: not together.leftovers("resuming"), "its objects to go with it")


def test_a_two_node_torch_run_really_trains_and_reports(site, tmp_path):
    nodes, file = SPARE[:2], tmp_path / "train.json"
    framework = {"torch": {"script": "/app/train.py"}}
    measured = {"goodputMeasurement": {"logProfileRef": "megatron-training"}}
    file.write_text(json.dumps(workload_run("t", framework=framework, gpusPerNode=1, **measured)))
    flags = ("--name", "torch", "--nodes", ",".join(nodes), "--threshold", "avgTFLOPsPerGPU > 1")
    done = site.call("workloadrun", "run", str(file), *flags, "--wait", "-o", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    training = report["categories"][0]["training"]
    assert (report["verdict"]["certifiedGroups"], training["avgTFLOPsPerGPU"]) == ([nodes], 1.5)
    assert (training["goodput"]["steps"], training["avgStepTimeSec"] > 0.02) == (40, True)
    assert_readiness_is_untouched(site, nodes)

    (job,) = site.objects("torch", "jobs")
    selector = f"--selector=job-name={job['metadata']['name']}"
    printed = site.plane.kubectl("logs", selector, "--tail=-1").stdout
    losses = list(map(float, re.findall(r"lm loss: (\S+)", printed)))
    assert losses[-1] < losses[0] / 1000
    endings = sorted(re.findall(r"rank (\d) of 2 on (\S+) ended at (\S+)", printed))
    assert [node for _, node, _ in endings] == nodes
    # Each saw other data, so only a real all-reduce leaves them with the same weights.
    assert endings[0][2] == endings[1][2]

    status = json.loads(site.call("workloadrun", "status", "torch", "-o", "json").stdout)
    assert (status["condition"], status["detectedPlatform"]) == ("Succeeded", "onprem")
    assert site.call("workloadrun", "status", "torch").stdout.startswith("WorkloadRun torch: PASS")
    passed = site.plane.get("configmap", site.status("torch")["succeededNodesRef"]["name"])
    assert passed["data"]["succeeded-nodes.txt"].split() == nodes


@pytest.mark.parametrize(
    ("how", "reason", "cause"),
    [("sleeps", "WorkloadStalled", "hang"), ("raises", "Error", "software")],
)
def test_a_failed_torch_run_names_the_rank_that_began_it(site, how, reason, cause):
    nodes, framework = SPARE[4:6], {"torch": {"script": "/app/stuck.py", "args": [how]}}
    measured = GOODPUT if how == "sleeps" else {}
    site.submit(how, nodes, framework=framework, gpusPerNode=2, **measured)
    ended, report = site.outcome(how)
    job = report["job"]
    assert (ended, job["cause"], job["ranks"], job["step"]) == (reason, cause, [3], 5), job
    assert job["nodes"] == (nodes[1:] if cause == "hang" else [])
    assert MARKER not in failure_log(report)["tail"]
    assert_nobody_is_blamed(site, report, nodes)


def test_a_job_that_is_no_torch_program_has_a_story_too(together):
    causes = {"oom": "out-of-memory", "stalled": "hang", "buggy": "unknown", "fast": None}
    for name, cause in causes.items():
        job = together.outcome(name)[1].get("job", {})
        assert (job.get("cause"), job.get("nodes", [])) == (cause, []), name


def test_an_mpi_run_spans_its_pods_and_a_rank_that_fails_fails_it(site):
    # Open MPI 5 can hang if every rank exits the moment that it starts.
    script = (
        'sleep 1; echo "rank $OMPI_COMM_WORLD_RANK on $NODE"; [ $OMPI_COMM_WORLD_RANK != "$0" ]'
    )
    for name, nodes, failing in (("mpi", SPARE[:2], "none"), ("crashing", SPARE[2:4], "3")):
        mpi = {"mpirunPath": tool("mpirun"), "binary": "sh", "args": ["-c", script, failing]}
        site.submit(name, nodes, framework={"mpi": mpi}, gpusPerNode=2)
    reason, report = site.outcome("crashing")
    assert (reason, f"rank 3 on {SPARE[3]}" in failure_log(report)["tail"]) == ("Error", True)
    assert_nobody_is_blamed(site, report, SPARE[2:4])
    assert site.outcome("mpi")[0] == "Passed"
    selector = f"--selector=job-name={site.objects('mpi', 'jobs')[0]['metadata']['name']}"
    printed = site.plane.kubectl("logs", selector).stdout
    assert sorted(re.findall("rank .*", printed)) == [
        f"rank {rank} on {SPARE[rank // 2]}" for rank in range(4)
    ]


def test_a_diagnosis_names_the_node_that_spoils_every_job_and_a_bug_names_none(site):
    diagnose = {"orchestration": {"testScale": "diagnose"}}
    nodes, others = SPARE[:6], SPARE[6:]
    # Long enough for a busy scheduler to place the second pod before the first ends.
    spoiled = shell(f"sleep 2; [ $NODE != {nodes[3]} ]")
    site.submit("narrowed", nodes, framework=spoiled, **diagnose)
    site.submit("hopeless", others, framework=shell("sleep 2; exit 1"), **diagnose)
    reason, report = site.outcome("narrowed")
    assert (reason, report["failedNodes"]) == ("FaultFound", [nodes[3]])
    assert len(report["verdict"]["passed"]) == 5
    assert "--category workload/" not in json.dumps(report)
    assert_readiness_is_untouched(site, nodes)
    reason, report = site.outcome("hopeless")
    assert (reason, report["result"]) == ("Error", "FAILED")
    assert_nobody_is_blamed(site, report, others)
    wait_for(lambda: not site.leftovers("narrowed"), "its Jobs to go")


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
    site.submit("clock", SPARE[2:4], **TOGETHER["unschedulable"] | {"schedulingTimeout": "3s"})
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
    ends = dict(zip(("cancelled", "late", "deleted", "evicted"), PAIRS[-4:], strict=True))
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
