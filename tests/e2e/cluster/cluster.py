"""The control plane and the nodes, with what Seatrial's install expects a GPU cluster to have."""

import json
from contextlib import ExitStack, contextmanager

from tests.e2e.cluster.dns import Dns
from tests.e2e.cluster.node import BRIDGE, GATEWAY, GPUS, NAMES, VOLUME, Node, run
from tests.support.cluster import wait_for
from tests.support.control_plane import ControlPlane

_API_SERVICE = "10.96.0.1"
_FLAGS = {
    "kube-apiserver": [
        "--bind-address=0.0.0.0",
        f"--advertise-address={GATEWAY}",
        "--endpoint-reconciler-type=lease",
        "--kubelet-preferred-address-types=InternalIP",
    ],
    "kube-controller-manager": ["--controllers=*", "--flex-volume-plugin-dir=flex"],
}


class Cluster(ControlPlane):
    """With nothing of Seatrial's installed."""

    addresses = (*ControlPlane.addresses, GATEWAY, _API_SERVICE)

    def __init__(self, folder):
        super().__init__(folder)
        self.nodes = {name: Node(name, folder) for name in NAMES}

    def add_volume(self, name):
        """An empty one on the first node. `local`, since a hostPath ignores fsGroup."""
        (self.nodes[NAMES[0]].root / VOLUME.lstrip("/") / name).mkdir()
        there = {"key": "kubernetes.io/hostname", "operator": "In", "values": NAMES[:1]}
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": f"{VOLUME}/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
        }
        self.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    def kubeconfig_for_nodes(self):
        flat = self.kubectl("config", "view", "--flatten", "-o", "json").stdout
        config = json.loads(flat)
        config["clusters"][0]["cluster"]["server"] = f"https://{GATEWAY}:{self._port}"
        return json.dumps(config)

    def await_nodes(self, holds, what):
        def all_hold():
            return sum(map(holds, self.get("nodes")["items"])) == len(NAMES)

        try:
            wait_for(all_hold, what, seconds=180)
        except TimeoutError as error:
            # The cluster is gone by the time that anyone reads this.
            listed = {one["metadata"]["name"]: one for one in self.get("nodes")["items"]}
            for name, node in self.nodes.items():
                if name not in listed or not holds(listed[name]):
                    error.add_note(f"{name}: {listed.get(name)}\n{node.last_words()}")
            raise

    def _install(self):
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        self.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": "local", "annotations": default},
                "provisioner": "kubernetes.io/no-provisioner",
                "volumeBindingMode": "WaitForFirstConsumer",
            },
        )

    def _spawn(self, name, *arguments):
        super()._spawn(name, *arguments, *_FLAGS.get(name, ()))


@contextmanager
def running(folder):
    run("ip link set lo up")
    run(f"ip link add {BRIDGE} up type bridge")
    run(f"ip address add {GATEWAY}/24 dev {BRIDGE}")
    cluster = Cluster(folder)
    with ExitStack() as stack:
        stack.callback(cluster.stop)
        cluster.start()
        stack.callback(Dns(cluster).stop)
        for node in cluster.nodes.values():
            node.start(cluster.kubeconfig_for_nodes())
            stack.callback(node.stop)
        cluster.await_nodes(_is_ready, "the nodes to be ready")
        for node in cluster.nodes.values():
            node.attach_hardware()
        cluster.kubectl("label", "nodes", "--all", "nvidia.com/gpu.present=true")
        cluster.await_nodes(_offers_its_gpus, "the nodes to offer their GPUs")
        yield cluster


def _is_ready(node):
    conditions = {one["type"]: one["status"] for one in node["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not node["spec"].get("taints")


def _offers_its_gpus(node):
    return node["status"]["allocatable"].get("nvidia.com/gpu") == str(GPUS)
