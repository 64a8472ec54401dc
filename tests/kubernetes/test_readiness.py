"""The policy and the Node marks as their components install them, and the loop with NVSentinel."""

import json
import os
import re
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.session.link import Link
from seatrial_aggregator.kube.client.api import ApiError, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_simulator.publishing import publishing_to
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.aggregator.fleet.support import names
from tests.kubernetes.installed import Installed, SimulatedNodes
from tests.support.cluster import wait_for
from tests.support.control_plane import LOOPBACK, MANIFESTS, NAMESPACE, Workload
from tests.support.nvsentinel import Receiver

NODES = names(1, 2, 3, 4, 5, 6)
SICK, OTHER = NODES[:2]
LABEL, CONDITION = "seatrial.dev/readiness", "SeatrialReady"
ADDED = ("seatrial-policy", "seatrial-node-readiness", "seatrial-own-marks-only")
POLICY = {"schemaVersion": 1, "settle": 0, "backoff": {"initial": "1s"}, "spec": {"deadline": "1h"}}
NO_RETRIES = POLICY | {"certify": ["new", "rebooted", "repaired"]}


class WithComponents(Installed):
    def install(self):
        parts = ["base", "components/policy", "components/node-readiness"]
        base, *components = (os.path.relpath(MANIFESTS / part, self.folder) for part in parts)
        site = {"resources": [base], "components": components}
        (self.folder / "kustomization.yaml").write_text(json.dumps(site))
        objects = list(yaml.safe_load_all(self.plane.kubectl("kustomize", self.folder).stdout))
        self.added = [one for one in objects if one["metadata"]["name"] in ADDED]
        self.plane.apply(*self.added)
        [deployment] = (one for one in objects if one["kind"] == "Deployment")
        self.workload = Workload(deployment["spec"]["template"]["spec"])

    def uninstall(self):
        self.plane.call("DELETE", "certifications", namespace=NAMESPACE)
        self.plane.call("DELETE", "certifications")
        self.plane.kubectl("delete", "-f", "-", stdin=yaml.safe_dump_all(self.added))

    def launch(self):
        flags = {
            "--listen": str(self.endpoint),
            "--state": self.state,
            "--metrics": f"{LOOPBACK}:0",
            "--policy": self.folder / "policy.yaml",
        }
        own = {"KUBECONFIG": str(self.plane.kubeconfig_for("seatrial-aggregator"))}
        command = self.command(*self.workload.args(flags), "--lease=12s")
        self.start("aggregator", command, self.workload.env() | own)

    def set_policy(self, policy):
        (self.folder / "policy.new").write_text(json.dumps(policy))
        (self.folder / "policy.new").replace(self.folder / "policy.yaml")

    def marks(self, name):
        node = self.plane.get("node", name)
        own = next((c for c in node["status"]["conditions"] if c["type"] == CONDITION), {})
        return node["metadata"]["labels"].get(LABEL), own.get("status"), own.get("reason")

    def await_marks(self, name, *marks):
        wait_for(lambda: self.marks(name) == marks, f"{name} to be marked {marks}")

    def await_ready(self):
        for name in NODES:
            self.await_marks(name, "ready", "True", "Certified")

    def is_cordoned(self, name):
        return self.plane.get("node", name)["spec"].get("unschedulable", False)

    def writes(self):
        """As the API server counts requests, so that one which changes nothing counts too."""
        counts = Counter()
        for line in self.plane.kubectl("get", "--raw", "/metrics").stdout.splitlines():
            if line.startswith("apiserver_request_total{"):
                of = dict(re.findall(r'(\w+)="(.*?)"', line))
                if of["verb"] not in ("GET", "LIST", "WATCH") and of["resource"] != "leases":
                    counts[f"{of['resource']}/{of['subresource']}"] += int(line.split()[-1])
        return counts

    def policy_runs(self, trigger):
        selector = {"namespace": NAMESPACE, "labelSelector": f"seatrial.dev/policy={trigger}"}
        return self.plane.get("certifications", **selector)["items"]


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    def cordon(node, cordoned):
        control_plane.call("PATCH", "node", node, body={"spec": {"unschedulable": cordoned}})
        site.cordons.append((node, cordoned))

    with ExitStack() as stack:
        control_plane.add_nodes(*NODES)
        control_plane.add_nodes("head", gpus=0, labels={LABEL: "ready"})
        stack.callback(control_plane.remove_nodes, *NODES, "head")
        site = WithComponents(control_plane, tmp_path_factory.mktemp("site"))
        site.cordons = []
        site.install()
        stack.callback(site.uninstall)
        stack.enter_context(site)
        # With no policy file yet, as when the ConfigMap is made after the install.
        site.serve()
        socket = Path(stack.enter_context(TemporaryDirectory()), "nvsentinel.sock")
        site.receiver = stack.enter_context(Receiver(socket, on_quarantine=cordon))
        dials = {node: site.dial(node) for node in NODES}
        scenario = Scenario.of([SimilarNodes(count=len(NODES))])
        events = stack.enter_context(publishing_to(socket))
        site.nodes = SimulatedNodes(scenario, dials.__getitem__, events=events)
        stack.enter_context(site.nodes)
        site.await_marks(SICK, "unknown", "Unknown", "NotCertified")
        site.await_connected(*NODES)
        site.set_policy(NO_RETRIES)
        site.await_ready()
        yield site


def test_a_failed_node_is_quarantined_repaired_retested_while_cordoned_and_released(site):
    simulation, do = site.nodes.simulation, site.nodes.do
    fault = do(simulation.plant(f"slow-gpu:node={SICK},gpu=3"))
    site.certify("by-hand", categories=[{"domain": "compute", "variant": "gemm"}], duration="90s")
    wait_for(lambda: site.is_cordoned(SICK), "the quarantine")
    site.await_marks(SICK, "not-ready", "False", "CertificationFailed")

    def ended_retests():
        return [
            run for run in site.policy_runs("repaired") if "completionTime" in run.get("status", {})
        ]

    # A reboot that repairs nothing is tried, and releases nothing.
    do(simulation.reboot(SICK))
    [first] = wait_for(ended_retests, "the first retest")
    assert first["status"]["result"] == "FAILED"
    assert site.cordons == [(SICK, True)]

    do(simulation.repair(fault))
    do(simulation.reboot(SICK))
    wait_for(lambda: len(site.cordons) == 2, "the release")
    site.await_ready()
    assert site.cordons == [(SICK, True), (SICK, False)]
    assert not site.is_cordoned(SICK)
    assert not site.receiver.faults(SICK)

    wait_for(lambda: len(ended_retests()) == 2, "the second retest's status")
    [name] = (r["metadata"]["name"] for r in ended_retests() if r["status"]["result"] == "PASSED")
    assert name in site.call("certification", "list", "-n", NAMESPACE).stdout
    read = site.call("certification", "report", name, "-n", NAMESPACE, "-o", "json")
    report = json.loads(read.stdout)
    assert report["verdict"]["passed"] == [SICK]
    assert len(report["borrowedNodes"]) == 3
    assert [one["variant"] for one in report["categories"]] == ["gemm", "nccl-all-reduce"]

    history = json.loads(site.call("nodes", "show", SICK, "-o", "json").stdout)["history"]
    story = [
        one.get("code") or one["status"]
        for one in history
        if "nccl" not in str(one.get("category"))
    ]
    assert story == ["failed", "reboot", "failed", "reboot", "passed"]


def test_a_viewer_sees_a_nodes_state_and_is_told_why_not_its_history(site):
    plane = site.plane
    binding = ("clusterrolebinding", "onlooker")
    plane.kubectl(
        "create", *binding, "--clusterrole=seatrial-viewer", "--serviceaccount=default:default"
    )
    try:
        kubeconfig = str(plane.kubeconfig_for("default", "default"))

        def shown():
            return site.call("nodes", "show", OTHER, "--kubeconfig", kubeconfig).stdout

        assert "No history: asking for it takes" in wait_for(shown, "the role to take effect")
    finally:
        plane.kubectl("delete", *binding)
    unknown = site.call("nodes", "show", "gpu-9")
    assert (unknown.returncode, "no node is named 'gpu-9'" in unknown.stderr) == (2, True)


def test_a_restart_writes_to_no_node_and_anothers_edit_is_put_right(site):
    def versions():
        return [site.plane.get("node", name)["metadata"]["resourceVersion"] for name in NODES[1:]]

    site.await_ready()
    assert site.marks("head") == (None, None, None)
    before = versions()
    site.stop("aggregator")
    site.plane.call("PATCH", "node", SICK, body={"metadata": {"labels": {LABEL: "not-ready"}}})
    site.serve()
    site.await_reconnected(len(NODES))
    site.await_ready()
    assert versions() == before
    conditions = site.plane.get("node", SICK)["status"]["conditions"]
    assert sorted(one["type"] for one in conditions) == ["Ready", CONDITION]


def test_an_idle_fleet_causes_no_write_but_the_leases(site, monkeypatch):
    simulation, do, sent = site.nodes.simulation, site.nodes.do, Counter()

    def send(link, message, real=Link.send):
        sent[message.WhichOneof("message")] += 1
        real(link, message)

    def is_quiet_for_two_heartbeats():
        before = site.writes()
        sent.clear()
        while sent["heartbeat"] <= len(NODES):
            for monitor in simulation._monitors.values():
                do(monitor.sweep())
            time.sleep(0.1)
        return before["nodes/status"] and sent["health"] and site.writes() == before

    monkeypatch.setattr(Link, "send", send)
    # An agent keeps an unchanged report to itself. These send every one.
    monkeypatch.setattr(Monitor, "_reported_state", lambda *_: object())
    site.await_ready()
    wait_for(is_quiet_for_two_heartbeats, "the writes of earlier tests to be the last")


def test_the_writes_for_a_flapping_port_are_coalesced(site):
    simulation, do = site.nodes.simulation, site.nodes.do
    site.set_policy(POLICY | {"paused": True})
    site.await_log("aggregator", "which is paused")
    began, before = time.monotonic(), site.writes()
    for _ in range(50):
        do(simulation.repair(do(simulation.plant(f"port-down:node={NODES[-1]},nic=1"))))
    do(simulation.plant(f"port-down:node={NODES[-1]},nic=1"))
    site.await_marks(NODES[-1], "not-ready", "False", "ProbeFault")
    writes, seconds = site.writes() - before, time.monotonic() - began
    assert 1 <= writes["nodes/status"] <= 1 + 2 * seconds
    # Once a second, the status and the fleet are each written to a ConfigMap of their own.
    assert writes["configmaps/"] <= 2 * (1 + seconds)


@pytest.fixture
async def as_aggregator(site):
    async with connect(load_credentials(site.plane.kubeconfig_for("seatrial-aggregator"))) as api:
        yield api


@pytest.mark.parametrize(
    ("patch", "refusal"),
    [
        ({"metadata": {"labels": {"pool": "mine"}}}, "no label but"),
        ({"metadata": {"labels": {"kubernetes.io/os": None}}}, "no label but"),
        ({"metadata": {"annotations": {"a": "b"}}}, "no metadata"),
        ({"metadata": {"finalizers": ["example.com/stay"]}}, "no metadata"),
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "no condition but"),
        ({"status": {"allocatable": {"nvidia.com/gpu": "0"}}}, "nothing in a Node's status"),
        ({"status": {"nodeInfo": {"bootID": "other"}}}, "nothing in a Node's status"),
    ],
)
async def test_the_aggregator_may_touch_only_its_own_marks(as_aggregator, patch, refusal):
    with pytest.raises(ApiError, match=refusal):
        await as_aggregator.call("PATCH", f"/api/v1/nodes/{OTHER}/status", patch)


async def test_the_aggregator_cannot_cordon_or_taint(site, as_aggregator):
    patch = {"spec": {"unschedulable": True, "taints": [{"key": "a", "effect": "NoSchedule"}]}}
    with pytest.raises(ApiError, match='cannot patch resource "nodes"'):
        await as_aggregator.call("PATCH", f"/api/v1/nodes/{OTHER}", patch)
    await as_aggregator.call("PATCH", f"/api/v1/nodes/{OTHER}/status", patch)
    assert not site.plane.get("node", OTHER)["spec"].keys() & patch["spec"].keys()
