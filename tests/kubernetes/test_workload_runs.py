"""What a WorkloadRun reports, with the real API server, scheduler, Job controller and processes.

Most are submitted together, each on nodes of its own, so that their waits overlap.
"""

import json
import re

import pytest

from seatrial_aggregator.kube.job_objects.recorder import MARKER
from tests.kubernetes.workloads import (
    FOREVER,
    ON_FIRST,
    UNSCHEDULABLE,
    launching,
    shell,
    workload_run,
)
from tests.support import logs
from tests.support.cluster import wait_for
from tests.support.tools import tool

NODES = [f"gpu-{number:04}" for number in range(1, 35)]
PAIRS = [NODES[first : first + 2] for first in range(0, len(NODES), 2)]
GOODPUT = {"goodputMeasurement": {"logProfileRef": "megatron-training", "sampleInterval": "1s"}}
# The peer's failure is reported first, as when its kubelet is the quicker.
OUTGROWING = f"""
    if {ON_FIRST}; then
        echo loading; trap 'sleep 2; dd if=/dev/zero bs=200M count=1 | sleep 170' TERM
        python -m http.server 8000 >/dev/null 2>&1 & wait
    fi
    until bash -c "</dev/tcp/$MASTER_ADDR/8000"; do sleep 0.1; done; exit 1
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
    "unschedulable": UNSCHEDULABLE,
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
    storage = {
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": "local",
        "hostPath": {"path": str(tmp_path_factory.mktemp("volume"))},
    }
    control_plane.create({"kind": "PersistentVolume", "metadata": {"name": "one"}, "spec": storage})
    try:
        with launching(control_plane, tmp_path_factory, NODES) as site:
            yield site
    finally:
        control_plane.call("DELETE", "persistentvolume", "one")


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
