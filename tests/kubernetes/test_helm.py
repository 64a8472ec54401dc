"""Real Helm against a real control plane that starts with no Seatrial."""

import json
import shutil

import pytest
import yaml

from seatrial_simulator.scenario import Scenario
from tests.docs.pages import PAGES
from tests.kubernetes.installed import Installed, SimulatedNodes
from tests.support.cluster import wait_for
from tests.support.control_plane import MANIFESTS, ControlPlane
from tests.support.helm import helm
from tools.chart import CHART

HOME = "gpu-health"
NODES = ["gpu-0001", "gpu-0002"]
UPGRADED = {
    "jobNamespaces": ["team"],
    "image": {"pullSecrets": ["login"]},
    "nodeReadiness": {"enabled": True},
    "monitoring": {"scrape": "ServiceMonitor", "alerts": True, "dashboard": {"enabled": True}},
}


@pytest.fixture
def plane(tmp_path):
    plane = ControlPlane(tmp_path)
    try:
        plane.start(install=False)
        yield plane
    finally:
        plane.stop()


def release(plane, *arguments, values=None):
    where = f"--namespace={plane.namespace}"
    return helm(*arguments, where, values=values, kubeconfig=plane.kubeconfig)


def may_start_jobs(plane, namespace):
    user = f"--as=system:serviceaccount:{plane.namespace}:seatrial-aggregator"
    asked = plane.kubectl("auth", "can-i", "create", "jobs", user, "-n", namespace, check=False)
    return asked.stdout.strip() == "yes"


def is_terminating(plane, pod):
    return "deletionTimestamp" in plane.get("pod", pod, namespace=plane.namespace)["metadata"]


def certify_with_its_aggregator(plane, folder):
    """The real services, with the arguments and the permissions that the chart gave them."""
    folder.mkdir()
    with Installed(plane, folder) as site:
        site.environment["SEATRIAL_NAMESPACE"] = plane.namespace
        site.launch()
        site.await_log("aggregator", "listening on")
        authority = plane.get("configmap", "seatrial-ca", namespace=plane.namespace)
        site.ca_file.write_text(authority["data"]["ca.crt"])
        dials = {node: site.dial(node) for node in NODES}
        with SimulatedNodes(Scenario.of(2, trial_duration=0.05), dials.__getitem__):
            site.await_reconnected(len(NODES))
            site.certify(folder.name)
            assert site.ended(folder.name)["result"] == "PASSED"
        site.stop("aggregator")


def test_install_upgrade_uninstall_and_install_again_in_another_namespace(plane, tmp_path):
    plane.namespace = HOME
    plane.add_prometheus_operator()
    plane.add_nodes(*NODES)
    plane.kubectl("create", "namespace", "team")
    before = plane.everything()

    older = shutil.copytree(CHART, tmp_path / "older")
    crds = older / "templates/generated/crds.yaml"
    crds.write_text(crds.read_text().replace("waitForIdle:", "waitedOnceForIdle:"))
    release(plane, "install", "seatrial", older, "--create-namespace")
    assert "waitedOnceForIdle" in plane.kubectl("get", "crd", "-o", "json").stdout
    assert (may_start_jobs(plane, "default"), may_start_jobs(plane, "team")) == (True, False)

    older_agents = [plane.agent_pod(node) for node in NODES]
    assert not release(plane, "upgrade", "seatrial", CHART, values=UPGRADED).stderr
    for pod in older_agents:
        # Its replacement waits until it has gone, and there is no kubelet to end it.
        wait_for(lambda pod=pod: is_terminating(plane, pod), f"{pod} to be replaced")
        plane.delete_pod(pod, HOME)
    assert "waitedOnceForIdle" not in plane.kubectl("get", "crd", "-o", "json").stdout
    assert may_start_jobs(plane, "team")
    certify_with_its_aggregator(plane, tmp_path / "first")
    claim = plane.get("persistentvolumeclaim", "seatrial-aggregator", namespace=HOME)["metadata"]

    release(plane, "uninstall", "seatrial")

    def no_pods():
        plane.delete_pod(namespace=HOME)
        return not plane.get("pods", namespace=HOME)["items"]

    wait_for(no_pods, "the pods, which no kubelet ends, to go")
    results = plane.get("configmaps", labelSelector="app.kubernetes.io/managed-by=seatrial")
    expected = {("Namespace", HOME), ("Certification", "first")}
    expected |= {("ConfigMap", one["metadata"]["name"]) for one in results["items"]}
    named = PAGES["operate"].section("Uninstall with Helm").quoted
    left = plane.everything() - before - expected
    assert {(kind, name) for kind, name in left if name not in named} == set()
    assert sum(kind == "CustomResourceDefinition" for kind, _ in left) == 2

    release(plane, "install", "seatrial", CHART)
    again = plane.get("persistentvolumeclaim", "seatrial-aggregator", namespace=HOME)["metadata"]
    assert (again["uid"], "deletionTimestamp" in again) == (claim["uid"], False)
    certify_with_its_aggregator(plane, tmp_path / "second")


def test_helm_takes_over_what_kubectl_installed(plane):
    plane.kubectl("apply", "-f", MANIFESTS / "install.yaml")
    claim = plane.get("persistentvolumeclaim", "seatrial-aggregator", namespace=plane.namespace)
    flags = ["--take-ownership", "--force-conflicts", "--set=image.tag=next"]
    release(plane, "install", "seatrial", CHART, *flags)
    assert plane.workload("daemonset", "seatrial-agent").container["image"] == "seatrial-agent:next"
    release(plane, "uninstall", "seatrial")
    assert not plane.find("daemonset", "seatrial-agent", plane.namespace)
    kept = plane.get("persistentvolumeclaim", "seatrial-aggregator", namespace=plane.namespace)
    assert kept["metadata"]["uid"] == claim["metadata"]["uid"]
    assert "deletionTimestamp" not in kept["metadata"]


def test_on_dra_the_agent_gets_every_gpu_and_takes_none_from_tenants(plane):
    plane.add_nodes("gpu-0001", gpus=0, labels={"nvidia.com/gpu.present": "true"})
    plane.apply(*yaml.safe_load_all(DRA))

    def start_tenant(name):
        spec = {
            "containers": [{"name": "job", "image": "job"}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}],
        }
        plane.create({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
        wait_for(lambda: "nodeName" in plane.get("pod", name)["spec"], f"{name} to get a GPU")

    start_tenant("earlier")
    values = {"namespace": {"name": "seatrial", "create": True}, "agent": {"gpuAccess": "dra"}}
    helm("install", "seatrial", CHART, values=values, kubeconfig=plane.kubeconfig)
    plane.agent_pod("gpu-0001")
    start_tenant("later")
    claims = plane.kubectl("get", "resourceclaims", "-n", "seatrial", "-o", "json").stdout
    (claim,) = json.loads(claims)["items"]
    given = claim["status"]["allocation"]["devices"]["results"]
    assert {one["device"]: one["adminAccess"] for one in given} == {"gpu-0": True, "gpu-1": True}


DRA = """
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-0001}
spec:
  driver: gpu.nvidia.com
  nodeName: gpu-0001
  pool: {name: gpu-0001, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]
"""
