"""The chart's whole life, in an unusual namespace. The upgrade adds a standby."""

import pytest

from tests.docs.pages import PAGES
from tests.e2e.cluster.images import REGISTRY
from tests.e2e.cluster.node import NAMES
from tests.e2e.operating import outcome, wait_for
from tests.support.control_plane import NAMESPACE
from tests.support.helm import helm
from tools.chart import CHART

HOME = "gpu-health"
VALUES = {"image": {"registry": REGISTRY}, "agent": {"device": "cpu"}}
WITH_STANDBY = {"standby": True, "resources": {"requests": {"cpu": "100m"}}}
"""Both pods share a node with an agent, and that node may have only two cores."""


@pytest.fixture
def release(cluster, operator):
    def run(*arguments, values=None):
        helm(*arguments, f"--namespace={HOME}", values=values, kubeconfig=cluster.kubeconfig)

    cluster.namespace = HOME
    yield run
    cluster.namespace = NAMESPACE
    cluster.kubectl("delete", "crd", "--all")
    cluster.kubectl("delete", "namespace", HOME)
    operator.remove_agents_state()


def test_install_upgrade_and_uninstall_leave_only_what_the_manual_names(cluster, operator, release):
    cluster.add_volume("helm")
    # In a new cluster, a kubelet may not have created its Lease yet.
    before = cluster.everything() | {("Lease", name) for name in NAMES}
    files_before = {name: node.files() for name, node in cluster.nodes.items()}

    release("install", "seatrial", CHART, "--create-namespace", values=VALUES)
    operator.await_rollout("cpu")
    first_pods = {pod["metadata"]["uid"] for pod in operator.pods_of("agent")}

    operator.certify("through-an-upgrade")
    operator.await_round("through-an-upgrade")
    upgraded = VALUES | {"logFormat": "json", "aggregator": WITH_STANDBY}
    release("upgrade", "seatrial", CHART, "--wait", "--timeout=140s", values=upgraded)
    assert outcome(operator.report("through-an-upgrade", "Succeeded")) == {"passed": NAMES}
    operator.await_rollout("cpu")
    assert first_pods.isdisjoint(pod["metadata"]["uid"] for pod in operator.pods_of("agent"))
    leader = operator.leader()
    connected = (one for one in operator.json_log(leader) if one.get("event") == "agent_connected")
    assert {entry["node"] for entry in connected} == set(NAMES)

    (standby,) = {pod["metadata"]["name"] for pod in operator.pods_of("aggregator")} - {leader}
    operator.certify("through-a-takeover")
    operator.await_round("through-a-takeover")
    operator.at_home("delete", "pod", leader)
    assert outcome(operator.report("through-a-takeover", "Succeeded")) == {"passed": NAMES}
    assert operator.leader() == standby
    cluster.kubectl("delete", "certification", "through-a-takeover", "--cascade=foreground")

    release("uninstall", "seatrial")
    wait_for(lambda: not cluster.get("pods", namespace=HOME)["items"], "the pods to end")
    results = cluster.get("configmaps", labelSelector="app.kubernetes.io/managed-by=seatrial")
    kept = {("Namespace", HOME), ("Certification", "through-an-upgrade")}
    kept |= {("ConfigMap", one["metadata"]["name"]) for one in results["items"]}
    named = PAGES["operate"].section("Uninstall with Helm").quoted
    assert {left for left in cluster.everything() - before - kept if left[1] not in named} == set()
    for name, node in cluster.nodes.items():
        assert not node.service("agent")
        assert node.files() - files_before[name] <= set(named)
