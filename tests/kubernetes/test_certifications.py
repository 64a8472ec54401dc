"""Certifications through a real API server: what goes in, and the status and results."""

import json

from seatrial_catalog.entries.library import load_entries
from tests.kubernetes import racks
from tests.kubernetes.installed import ALL_REDUCE, unpacked
from tests.kubernetes.racks import FIRST_RACK, NODES, RACKS, RUN, holding
from tests.support.cluster import wait_for
from tests.support.control_plane import MANIFESTS

serving, site, plant, forbid = racks.serving, racks.site, racks.plant, racks.forbid


def test_the_example_succeeds_and_kubectl_can_wait_for_it(site):
    site.plane.kubectl("apply", "-f", MANIFESTS / "examples" / "certification.yaml")
    site.plane.kubectl(
        "wait", "--for=condition=Succeeded", "certification/acceptance", "--timeout=90s"
    )
    status = site.status("acceptance")
    assert holding(status) == ["Succeeded"]
    assert [category["status"] for category in status["categoryStatuses"]] == ["Succeeded"] * 3
    assert "on simulated hardware" in status["progress"]
    row = site.plane.kubectl("get", "certifications", "--no-headers").stdout.split()
    assert row[:5] == ["acceptance", "PASSED", "12", "12", "0"]
    site.await_no_placeholders()
    wait_for(lambda: site.events("acceptance")[1:], "Events")
    assert site.events("acceptance") == ["Passed", "Started"]


def test_a_slow_nic_fails_its_node_alone_in_the_status_and_the_config_maps(site, plant):
    plant("slow-nic:node=gpu-0006,nic=3")
    site.certify("nic")
    status = site.ended("nic")
    assert (status["result"], holding(status), status["failedNodes"]) == ("FAILED", ["Failed"], 1)
    (category,) = status["categoryStatuses"]
    failed = site.plane.get("configmap", category["failedNodesRef"]["name"])
    succeeded = site.plane.get("configmap", category["succeededNodesRef"]["name"])
    (entry,) = json.loads(unpacked(failed, "failed-nodes.json.gz"))
    assert list(entry) == ["name", "reason", "message"]
    assert (entry["name"], entry["reason"]) == ("gpu-0006", "ThresholdViolation")
    assert failed["data"] == {"failed-nodes.txt": "gpu-0006 ThresholdViolation mlx5_3\n"}
    healthy = [node for node in NODES if node != "gpu-0006"]
    assert unpacked(succeeded, "succeeded-nodes.csv.gz") == ",".join(healthy)
    assert succeeded["data"]["succeeded-nodes.txt"].split() == healthy

    done = site.run("certification", "report", "nic")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "Certification nic: FAILED")
    assert "SIMULATED" in done.stdout
    (cleared,) = site.json("nodes", "clear", "gpu-0006")["nodes"]
    assert (cleared["readiness"], cleared["certifications"]) == ("unknown", [])
    assert "Did you mean" in site.run("nodes", "clear", "gpu-006").stderr

    site.plane.kubectl("delete", "certification", "nic")
    wait_for(
        lambda: not site.plane.find("configmap", failed["metadata"]["name"]), "its ConfigMaps to go"
    )


def test_a_slow_uplink_is_named_from_node_labels_and_lists_no_node(site, plant):
    plant("slow-uplink:domain=rack-2")
    site.certify("uplink")
    status = site.ended("uplink")
    assert (status["result"], status["failedNodes"], status["fabricFaults"]) == ("FAILED", 0, 1)
    assert "uplink of rack-2" in status["progress"]
    failed = site.plane.get("configmap", status["categoryStatuses"][0]["failedNodesRef"]["name"])
    assert unpacked(failed, "failed-nodes.json.gz") == "[]"


def test_a_suite_runs_as_its_categories(site):
    flags = ("--suite", "quick", "--name", "suite", "-l", "seatrial.dev/rack=rack-2", "--wait")
    done = site.call("certification", "run", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert site.plane.get("certification", "suite")["spec"]["suite"] == "quick"
    ran = [one["status"] for one in site.status("suite")["categoryStatuses"]]
    steps = load_entries().suites["quick"].categories
    assert ran == ["Succeeded"] * sum(step.needs != "multi-node-nvlink" for step in steps)


def test_a_saved_report_is_a_baseline_and_runs_are_compared_by_name(site, plant, tmp_path):
    rack = (*RUN, "-l", "seatrial.dev/rack=rack-1", "--wait", "-o", "json")
    saved = json.loads(site.call(*rack, "--name", "then").stdout)
    # Simulated results are refused as a baseline.
    (tmp_path / "then.json").write_text(json.dumps(saved | {"devices": ["gpu"]}))
    plant("slow-fleet:speed=0.87")
    done = site.call(*rack, "--name", "now", "--baseline", str(tmp_path / "then.json"))
    assert done.returncode == 1, done.stderr
    assert "below the baseline then" in json.loads(done.stdout)["verdict"]["fabric"][0]["message"]
    compared = site.call("certification", "compare", "then", "now")
    assert (compared.returncode, "busBandwidthGBps fell" in compared.stdout) == (1, True)


def test_a_spec_that_cannot_run_says_why_in_its_status_or_on_the_command_line(site):
    site.certify("typo", categories=[ALL_REDUCE | {"variant": "nccl-allreduce"}])
    status = site.ended("typo")
    assert (status["result"], holding(status)) == ("INCOMPLETE", ["Failed", "ValidationFailed"])
    assert "Did you mean 'communication/nccl-all-reduce'?" in status["conditions"][-1]["message"]
    done = site.call(*RUN, "--name", "nothing", "-l", "seatrial.dev/rack=rack-11")
    assert done.returncode == 2
    assert "Did you mean 'rack-1'?" in done.stderr
    assert not site.plane.find("certification", "nothing")


def test_results_that_a_quota_refuses_say_so_and_are_stored_once_there_is_room(site, forbid):
    lift = forbid("configmaps", "default")
    site.certify("cramped", target=FIRST_RACK, testScale="intra-node")
    site.await_progress("cramped", "exceeded quota")
    lift()
    assert site.verdict("cramped")["passed"] == RACKS["rack-1"]
    assert "Delayed" in site.events("cramped")


def test_a_report_outlives_its_resource(site):
    site.certify("gone")
    run = site.ended("gone")["run"]
    before = site.call("certification", "report", "gone", "-o", "json").stdout
    site.plane.kubectl("delete", "certification", "gone")
    for name in ("gone", run):
        assert site.call("certification", "report", name, "-o", "json").stdout == before
    assert site.call("certification", "report", "never-was").returncode == 2


def test_outside_the_trusted_namespaces_a_threshold_changes_no_readiness(site, plant):
    def held_against_it():
        nodes = json.loads(site.call("nodes", "-o", "json").stdout)["nodes"]
        (own,) = (node["certifications"] for node in nodes if node["name"] == NODES[0])
        return [one["certification"] for one in own if one["status"] == "failed"]

    site.plane.kubectl("create", "namespace", "team-b")
    plant(f"slow-gpu:node={NODES[0]}")
    gemm = {"categories": [{"domain": "compute", "variant": "gemm"}]}
    site.certify("mine", namespace="team-b", thresholds={"avgTFLOPsPerGPU": "value > 1"}, **gemm)
    assert site.ended("mine", "team-b")["failedNodes"] == 1
    site.certify("plain", namespace="team-b", **gemm)
    plain = site.ended("plain", "team-b")["run"]
    assert wait_for(held_against_it, "the failure to be published") == [plain]
    history = site.call("nodes", "show", NODES[0], "-o", "json").stdout
    assert site.status("mine", "team-b")["run"] not in history
    site.call("nodes", "clear", NODES[0])
    site.plane.call("DELETE", "certifications", namespace="team-b")
