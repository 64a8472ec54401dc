"""The chart's whole life, in a namespace other than the usual one."""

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
    before = cluster.everything()
    files_before = {name: node.files() for name, node in cluster.nodes.items()}

    release("install", "seatrial", CHART, "--create-namespace", values=VALUES)
    operator.await_rollout("cpu")
    first_pods = {pod["metadata"]["uid"] for pod in operator.pods_of("agent")}

    operator.certify("through-an-upgrade")
    operator.await_round("through-an-upgrade")
    release("upgrade", "seatrial", CHART, values=VALUES | {"logFormat": "json"})
    assert outcome(operator.report("through-an-upgrade", "Succeeded")) == {"passed": NAMES}
    operator.await_rollout("cpu")
    assert first_pods.isdisjoint(pod["metadata"]["uid"] for pod in operator.pods_of("agent"))
    connected = (one for one in operator.json_log() if one.get("event") == "agent_connected")
    assert {entry["node"] for entry in connected} == set(NAMES)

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
