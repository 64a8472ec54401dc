"""WorkloadRuns for the tests, on a cluster whose kubelet stand-in runs their pods."""

import json
from contextlib import contextmanager
from pathlib import Path

from seatrial.client.kubernetes import KubeClient
from seatrial_aggregator.kube.client.names import API_VERSION, RUN_LABEL
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.kubernetes.installed import Installed, SimulatedNodes
from tests.support.cluster import wait_for
from tests.support.kubelet import Kubelet

IMAGE = "registry.example/train:1"
IMAGES = {IMAGE: Path(__file__).with_name("image")}
NODE = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
STEP = 'step() { echo "iteration $1/ 99 | elapsed time per iteration (ms): 50 | lm loss: 2 |"; }'
"""For a shell script that plays a trainer."""
_KINDS = ("jobs", "pods", "services", "configmaps", "secrets", "persistentvolumeclaims")


def shell(script):
    return {"exec": {"command": ["sh", "-c", f"{STEP}\n{script}".replace("$", "$$")]}}


ON_FIRST = '[ "$JOB_COMPLETION_INDEX" = 0 ]'
FOREVER = {"framework": shell("exec sleep 170")}
UNSCHEDULABLE = {"resources": {"requests": {"cpu": "9000"}}, "schedulingTimeout": "2s"}


def workload_run(name, nodes=(), *, namespace="default", **spec):
    usual = {"image": IMAGE, "numNodes": 2, "env": [NODE], "framework": shell("true")}
    return {
        "apiVersion": API_VERSION,
        "kind": "WorkloadRun",
        "metadata": {"name": name, "namespace": namespace},
        "spec": usual | {"target": {"nodeNames": list(nodes)}} | spec,
    }


class Launching(Installed):
    def submit(self, name, nodes=(), *, namespace="default", **spec):
        self.plane.create(workload_run(name, nodes, namespace=namespace, **spec), namespace)

    def status(self, name, namespace="default"):
        found = self.plane.find("workloadrun", name, namespace)
        return found.get("status", {}) if found else super().status(name, namespace)

    def ended(self, name, namespace="default"):
        wait_for(
            lambda: "completionTime" in self.status(name, namespace), f"{name} to end", seconds=150
        )
        return self.status(name, namespace)

    def outcome(self, name, namespace="default"):
        """The reason of the condition that holds at the end, and the report."""
        conditions = self.ended(name, namespace)["conditions"]
        reason = next(one["reason"] for one in conditions if one["status"] == "True")
        kind = "WorkloadRun" if self.plane.find("workloadrun", name, namespace) else "Certification"
        client = KubeClient(self.plane.kubeconfig, None, namespace, kind=kind)
        return reason, json.loads(client.report(name))

    def objects(self, name, kind):
        found = self.plane.get(kind, labelSelector=RUN_LABEL)["items"]
        return [one for one in found if one["metadata"]["name"].startswith(f"{name}-")]

    def leftovers(self, name):
        return {kind for kind in _KINDS if self.objects(name, kind)}

    def await_running(self, name, count=2):
        def running():
            pods = self.objects(name, "pods")
            pods = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            return len(pods) == count and pods

        return wait_for(running, f"the pods of {name} to run")

    def fleet(self):
        return {node["name"]: node for node in json.loads(self.client.nodes())["nodes"]}


@contextmanager
def launching(plane, tmp_path_factory, nodes):
    """The aggregator, with these Nodes, their simulated agents and stand-in kubelets."""
    plane.add_nodes(*nodes)
    scenario = Scenario.of([SimilarNodes(count=len(nodes), unlabelled=1)], trial_duration=0.05)
    try:
        with (
            Kubelet(plane, tmp_path_factory.mktemp("kubelet"), nodes, IMAGES),
            Launching(plane, tmp_path_factory.mktemp("site")) as site,
        ):
            site.serve()
            dials = {node: site.dial(node) for node in nodes}
            with SimulatedNodes(scenario, dials.__getitem__) as site.nodes:
                site.await_connected(*nodes)
                yield site
    finally:
        for kind in ("workloadruns", "certifications"):
            plane.call("DELETE", kind)
        plane.remove_nodes(*nodes)
