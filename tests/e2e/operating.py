"""What an operator does to the cluster, with the commands that the manual gives."""

import json
import os
import subprocess
import sys
import time

from tests.e2e.cluster.images import AGGREGATOR
from tests.e2e.cluster.node import NAMES
from tests.kubernetes.installed import ALL_REDUCE, HOLD

PATIENCE = "--timeout=140s"


def wait_for(condition, what, seconds=180):
    """Seldom, since the cluster needs the cores."""
    give_up = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < give_up, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return answer


class Operator:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder

    def seatrial(self, *arguments):
        command = [sys.executable, "-m", "seatrial", *arguments]
        environment = os.environ | {
            "KUBECONFIG": str(self.cluster.kubeconfig),
            "SEATRIAL_NAMESPACE": self.cluster.namespace,
        }
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def at_home(self, *arguments):
        """kubectl, in Seatrial's own namespace."""
        return self.cluster.kubectl("-n", self.cluster.namespace, *arguments).stdout

    def json_log(self, pod):
        return list(map(json.loads, self.at_home("logs", pod).splitlines()))

    def leader(self):
        lease = self.cluster.get("lease", "seatrial-aggregator", namespace=self.cluster.namespace)
        return lease["spec"]["holderIdentity"]

    def nodes(self):
        listed = self.seatrial("nodes", "-o", "json").stdout or '{"nodes": []}'
        return {node["name"]: node for node in json.loads(listed)["nodes"]}

    def await_node(self, name, holds, what):
        return wait_for(lambda: holds(node := self.nodes()[name]) and node, f"{name} to be {what}")

    def await_rollout(self, device):
        for workload in ("deployment/seatrial-aggregator", "daemonset/seatrial-agent"):
            self.at_home("rollout", "status", workload, PATIENCE)

        def all_probed():
            nodes = self.nodes().values()
            return [n["name"] for n in nodes if "hardware" in n and n["device"] == device] == NAMES

        wait_for(all_probed, f"four {device} agents")

    def uninstall(self, kustomization):
        """With the agents' state, or the next install would inherit its open faults."""
        self.cluster.kubectl("delete", "certifications,workloadruns", "--all")
        self.cluster.kubectl("delete", "-k", kustomization, PATIENCE)
        self.remove_agents_state()

    def remove_agents_state(self):
        for node in self.cluster.nodes.values():
            node.inside("rm", "-rf", "/var/lib/seatrial")

    def submit(self, kind, name, spec):
        metadata = {"name": name}
        self.cluster.apply(
            {
                "apiVersion": "seatrial.dev/v1alpha1",
                "kind": kind,
                "metadata": metadata,
                "spec": spec,
            }
        )

    def certify(self, name, **spec):
        self.submit("Certification", name, {"categories": [ALL_REDUCE]} | spec)

    def status(self, name, kind="certification"):
        return self.cluster.get(kind, name).get("status", {})

    def await_round(self, name):
        wait_for(lambda: "round" in self.status(name).get("progress", ""), "a round")

    def report(self, name, condition, kind="certification"):
        """Once the run has ended, which must be with that condition."""
        wait_for(lambda: "completionTime" in self.status(name, kind), f"{name} to end", 400)
        report = self.seatrial(kind, "report", name, "-o", "json").stdout
        asked = (f"--for=condition={condition}", f"{kind}/{name}", "--timeout=0")
        assert self.cluster.kubectl("wait", *asked, check=False).returncode == 0, report
        return json.loads(report)

    def pods(self, selector):
        home = self.cluster.namespace
        return self.cluster.get("pods", namespace=home, labelSelector=selector)["items"]

    def pods_of(self, component):
        return self.pods(f"app.kubernetes.io/component={component}")

    def placeholders(self):
        """The running one of each node."""
        running = (pod for pod in self.pods(HOLD) if pod["status"]["phase"] == "Running")
        return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in running}

    def start_tenant(self, name, limits, **spec):
        container = {
            "name": "job",
            "image": AGGREGATOR,
            "command": ["sleep", "3600"],
            "resources": {"limits": limits},
        }
        spec |= {"containers": [container], "terminationGracePeriodSeconds": 0}
        self.cluster.create({"kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def node_of(self, tenant):
        return self.cluster.get("pod", tenant)["spec"].get("nodeName")

    def diagnostics(self):
        ours = ("-n", self.cluster.namespace, "logs", "--prefix", "--tail=60", "--ignore-errors")
        commands = {
            "objects": ("get", "nodes,pods,certifications,workloadruns", "-A", "-o", "wide"),
            "warnings": ("get", "events", "-A", "--field-selector=type=Warning"),
            "logs": (*ours, "--selector=app.kubernetes.io/name=seatrial"),
        }
        done = {title: self.cluster.kubectl(*one, check=False) for title, one in commands.items()}
        return [(title, one.stdout + one.stderr) for title, one in done.items()]


def outcome(report):
    """Every node that the verdict names, and the fabric's faults."""
    verdict = report["verdict"]
    others = {key: [n["name"] for n in verdict[key]] for key in ("failed", "undecided", "untested")}
    named = {"passed": verdict["passed"], "fabric": verdict["fabric"], **others}
    return {key: found for key, found in named.items() if found}


def only(slow):
    """The outcome that names this node and no other."""
    return {"failed": [slow], "passed": [name for name in NAMES if name != slow]}
