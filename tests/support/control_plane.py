"""A real Kubernetes control plane on loopback.

Pods are bound to nodes but stay Pending, and go only when deleted by force, unless a test starts
the stand-in in kubelet.py.
Setting up and polling call the API directly, since starting kubectl costs far more than a call.
"""

import json
import re
import secrets
import ssl
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.client import HTTPSConnection
from ipaddress import ip_address
from urllib.parse import urlencode

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.cluster import wait_for
from tests.support.needs import ROOT
from tests.support.ports import free_ports
from tests.support.tools import tool

MANIFESTS = ROOT / "manifests"
NAMESPACE = "seatrial"
LOOPBACK = "127.0.0.1"
_CONTROLLERS = (
    "daemonset,deployment,replicaset,serviceaccount,garbagecollector,namespace,"
    "clusterrole-aggregation,root-ca-cert-publisher,resourceclaim-controller,"
    "job,persistentvolume-binder,pvc-protection,pv-protection"
)
_GROUPS = {
    "certifications": "apis/seatrial.dev/v1alpha1",
    "daemonsets": "apis/apps/v1",
    "deployments": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "subjectaccessreviews": "apis/authorization.k8s.io/v1",
    "workloadruns": "apis/seatrial.dev/v1alpha1",
}
_UNSCOPED = ("nodes", "namespaces", "persistentvolumes")
_RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}


@dataclass(frozen=True)
class Workload:
    """The container of a Deployment or DaemonSet, as the API server holds it."""

    pod: dict
    namespace: str = NAMESPACE

    @property
    def container(self):
        (container,) = self.pod["containers"]
        return container

    @property
    def service_account(self):
        return self.pod["serviceAccountName"]

    def env(self, *, node="node", pod="pod", host_ip=LOOPBACK):
        """Its environment, with the downward API filled in as a kubelet would."""
        fields = {
            "metadata.name": pod,
            "metadata.namespace": self.namespace,
            "spec.nodeName": node,
            "status.hostIP": host_ip,
        }
        return {
            variable["name"]: fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            if "valueFrom" in variable
            else variable.get("value", "")
            for variable in self.container.get("env", [])
        }

    def args(self, flags=None, **where):
        """Its arguments, with $(NAME) expanded.

        `flags` gives new values to those that name a container's paths and ports, as in
        {"--state": tmp_path}. It cannot add a flag that the manifest lacks.
        """
        env, flags = self.env(**where), dict(flags or {})
        arguments = []
        for argument in self.container["args"]:
            flag = argument.partition("=")[0]
            if flag in flags:
                argument = f"{flag}={flags.pop(flag)}"
            arguments.append(re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], argument))
        assert not flags, f"the manifest does not pass {', '.join(flags)}"
        return arguments


class ControlPlane:
    namespace = NAMESPACE
    """Where Seatrial is installed."""

    addresses = (LOOPBACK,)
    """Those that the API server's certificate names."""

    def __init__(self, folder):
        self._folder = folder
        self._processes = {}
        self._etcd_port, self._peer_port, self._port = free_ports(3)
        self.server = f"https://{LOOPBACK}:{self._port}"
        self.ca_file, self.key_file = folder / "tls.crt", folder / "tls.key"
        _write_certificate(self.ca_file, self.key_file, self.addresses)
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        token = self._token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self.kubeconfig = self._write_kubeconfig("admin", token, "default")

    def start(self, *, install=True):
        """With Seatrial installed, unless the test will do that."""
        etcd = f"http://{LOOPBACK}:{self._etcd_port}"
        self._spawn(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://{LOOPBACK}:{self._peer_port}",
            "--unsafe-no-fsync",
        )
        self.start_apiserver()
        self.apply(_RUNTIME_CLASS)
        if install:
            # First, or the garbage collector would take half a minute to learn of Certifications.
            self._install()
        client = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        self._spawn(
            "kube-controller-manager",
            *client,
            f"--controllers={_CONTROLLERS}",
            f"--root-ca-file={self.ca_file}",
        )
        self._spawn("kube-scheduler", *client)
        wait_for(lambda: self.find("serviceaccount", "default"), "the controller manager")

    def stop(self):
        for name in reversed(list(self._processes)):
            self._end(name)

    def stop_controllers(self):
        """For a caller that creates thousands of Nodes, and their pods too."""
        for name in ("kube-scheduler", "kube-controller-manager"):
            self._end(name)

    def start_apiserver(self):
        key = self.key_file
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://{LOOPBACK}:{self._etcd_port}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            # As on OpenShift, so that a missing permission on finalizers shows.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        wait_for(self._is_ready, "kube-apiserver", seconds=120)

    def stop_apiserver(self):
        self._end("kube-apiserver")

    def restart_apiserver(self):
        """On the same port and data. Every watch breaks."""
        self.stop_apiserver()
        self.start_apiserver()

    def kubectl(self, *arguments, stdin=None, kubeconfig=None, check=True):
        """Run kubectl, as the administrator unless `kubeconfig` says otherwise."""
        done = subprocess.run(
            [
                tool("kubectl"),
                f"--kubeconfig={kubeconfig or self.kubeconfig}",
                f"--cache-dir={self._folder / 'cache'}",
                *map(str, arguments),
            ],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def apply(self, *objects, **options):
        return self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects), **options)

    def admit(self, *objects, verb="create", flags=(), **options):
        """Put objects through validation and admission, and store nothing."""
        stream = "\n".join(map(json.dumps, objects))
        dry_run = ["--dry-run=server", "-o", "json", "-f", "-"]
        return self.kubectl(verb, *flags, *dry_run, stdin=stream, **options)

    def call(self, method, kind, name=None, *, namespace="default", body=None, **query):
        """The API's answer to the administrator, or None if there is no such object."""
        path = f"{_path(kind, name, namespace)}?{urlencode(query)}"
        status, answer = self._exchange(method, path, body)
        if status == HTTPStatus.NOT_FOUND and name:
            return None
        assert status < HTTPStatus.BAD_REQUEST, answer
        return json.loads(answer)

    def get(self, kind, name=None, **options):
        """One object, or a list with `items`."""
        found = self.call("GET", kind, name, **options)
        assert found, f"there is no {kind} {name}"
        return found

    def find(self, kind, name, namespace="default"):
        """One object, or None."""
        return self.call("GET", kind, name, namespace=namespace)

    def create(self, resource, namespace="default"):
        return self.call("POST", resource["kind"], namespace=namespace, body=resource)

    def everything(self):
        """The kind and name of every object but Events, and the APIServices that mirror CRDs."""
        kinds = self.kubectl("api-resources", "--verbs=list", "-o", "name").stdout.split()
        lasting = ",".join(kind for kind in kinds if not kind.startswith(("events", "apiservices")))
        listed = json.loads(self.kubectl("get", lasting, "--all-namespaces", "-o", "json").stdout)
        return {(one["kind"], one["metadata"]["name"]) for one in listed["items"]}

    def _install(self):
        """Install Seatrial as an operator would."""
        self.kubectl("apply", "-k", MANIFESTS)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def allow_jobs(self, namespace):
        """Let the aggregator start Jobs there, with the command that the manual gives."""
        role = ["--clusterrole=seatrial-launcher", f"--namespace={namespace}"]
        account = f"--serviceaccount={self.namespace}:seatrial-aggregator"
        self.kubectl("create", "rolebinding", "seatrial-launcher", *role, account)
        asked = {"verb": "create", "group": "batch", "resource": "jobs", "namespace": namespace}
        user = f"system:serviceaccount:{self.namespace}:seatrial-aggregator"
        spec = {"user": user, "resourceAttributes": asked}
        review = {"kind": "SubjectAccessReview", "spec": spec}
        wait_for(lambda: self.create(review, None)["status"]["allowed"], "the binding")

    def add_prometheus_operator(self):
        """Stand-ins for its CRDs, which take any fields. Returns their names."""
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        crds = [
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            }
            for kind in ("PodMonitor", "ServiceMonitor", "PrometheusRule")
        ]
        names = [f"crd/{crd['metadata']['name']}" for crd in crds]
        self.apply(*crds)
        self.kubectl("wait", "--for=condition=Established", *names)
        return names

    def workload(self, kind, name):
        template = self.get(kind, name, namespace=self.namespace)["spec"]["template"]
        return Workload(template["spec"], self.namespace)

    def token(self, service_account, *, pod=None, audience=None, namespace=None):
        """A ServiceAccount's token. Bound to a pod, it also names that pod's node."""
        namespace = namespace or self.namespace
        spec = {"audiences": [audience] if audience else []}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        name, request = f"{service_account}/token", {"spec": spec}
        issued = self.call("POST", "serviceaccount", name, namespace=namespace, body=request)
        return issued["status"]["token"]

    def kubeconfig_for(self, service_account, namespace=None):
        namespace = namespace or self.namespace
        token = self.token(service_account, namespace=namespace)
        return self._write_kubeconfig(f"{namespace}.{service_account}", token, namespace)

    def add_nodes(self, *names, gpus=8, labels=None, taints=()):
        """Ready nodes. Those with GPUs are labelled as the GPU Operator labels them."""
        for name in names:
            self.create(_node(name, gpus, labels or {}))
            # Admission taints every new node not-ready, and no controller here lifts that.
            self.call("PATCH", "node", name, body={"spec": {"taints": list(taints)}})

    def remove_nodes(self, *names):
        """With their pods, which no kubelet would finish deleting."""
        for name in names:
            self.call("DELETE", "node", name)
        for pod in self.get("pods", namespace=None)["items"]:
            if pod["spec"].get("nodeName") in names:
                self.delete_pod(pod["metadata"]["name"], pod["metadata"]["namespace"])

    def delete_pod(self, name=None, namespace="default"):
        """At once. With no name, all in the namespace."""
        self.call("DELETE", "pod", name, namespace=namespace, gracePeriodSeconds=0)

    def agent_pods(self):
        """The name of the DaemonSet's pod on each node that has one."""
        agents = "app.kubernetes.io/component=agent"
        pods = self.get("pods", namespace=self.namespace, labelSelector=agents)
        return {
            pod["spec"]["nodeName"]: pod["metadata"]["name"]
            for pod in pods["items"]
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        }

    def agent_pod(self, node):
        return wait_for(lambda: self.agent_pods().get(node), f"an agent pod on {node}")

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self._folder / f"{name}.log").read_text()[-2000:]
        with suppress(OSError):
            return self._exchange("GET", "/readyz")[0] == HTTPStatus.OK
        return False

    def _exchange(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        with closing(HTTPSConnection(LOOPBACK, self._port, timeout=60, context=self._tls)) as link:
            link.request(method, path, body and json.dumps(body), headers)
            response = link.getresponse()
            return response.status, response.read()

    def _spawn(self, name, *arguments):
        with (self._folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [tool(name), *arguments], stdout=log, stderr=log, cwd=self._folder
            )

    def _end(self, name):
        # Asked politely, kube-apiserver waits a minute for its watches to end.
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _write_kubeconfig(self, user, token, namespace):
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": user, "namespace": namespace}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self._folder / f"{user}.kubeconfig"
        path.write_text(yaml.safe_dump(kubeconfig))
        return path


def _path(kind, name, namespace):
    plural = kind.lower().removesuffix("s") + "s"
    scope = namespace and plural not in _UNSCOPED and f"namespaces/{namespace}"
    return "/" + "/".join(filter(None, [_GROUPS.get(plural, "api/v1"), scope, plural, name]))


def _node(name, gpus, labels):
    resources = {"cpu": "96", "memory": "1024Gi", "ephemeral-storage": "1Ti", "pods": "110"}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **labels}
    if gpus:
        resources["nvidia.com/gpu"] = str(gpus)
        labels = {"nvidia.com/gpu.present": "true", **labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _write_certificate(certificate_file, key_file, addresses):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=kube-apiserver")
    names = [x509.IPAddress(ip_address(address)) for address in addresses]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName(names), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
