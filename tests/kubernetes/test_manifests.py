import os
import re
from copy import deepcopy
from functools import cache

import pytest
import yaml

from seatrial_catalog.entries.library import load_entries
from seatrial_common.errors import InputError
from tests.docs.pages import PAGES
from tests.support.cluster import wait_for
from tests.support.command import seatrial
from tests.support.control_plane import MANIFESTS, NAMESPACE
from tests.support.tools import tool
from tools.manifests import generated

OVERLAYS = sorted(path.name for path in (MANIFESTS / "overlays").iterdir())
AGENT, AGGREGATOR = ("DaemonSet", "seatrial-agent"), ("Deployment", "seatrial-aggregator")


@cache
def render(cluster, folder):
    objects = yaml.load_all(cluster.kubectl("kustomize", folder).stdout, yaml.CSafeLoader)
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


def changes(cluster, objects):
    """Those that are not as in the default install, which the cluster has already taken."""
    installed = render(cluster, MANIFESTS)
    return [found for key, found in objects.items() if found != installed.get(key)]


def pod_of(workload, namespace=NAMESPACE):
    template = deepcopy(workload["spec"]["template"])
    template["metadata"] |= {"name": "trial", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", **template}


@pytest.fixture(scope="module")
def prometheus_operator(control_plane):
    names = control_plane.add_prometheus_operator()
    yield
    control_plane.kubectl("delete", *names)


@pytest.fixture(scope="module")
def admin_access(control_plane):
    """The label that the dra overlay adds. A dry run does not store it."""
    label = "resource.kubernetes.io/admin-access"
    control_plane.kubectl("label", "namespace", NAMESPACE, f"{label}=true")
    yield
    control_plane.kubectl("label", "namespace", NAMESPACE, f"{label}-")


def test_the_generated_files_are_current():
    for path, text in generated(tool("kubectl")):
        assert path.read_text() == text, f"{path} is out of date: run make manifests"


def test_the_rendered_file_applies_and_is_what_kustomize_installed(control_plane):
    done = control_plane.kubectl("apply", "-f", MANIFESTS / "install.yaml")
    assert not done.stderr
    outcomes = [line.split()[-1] for line in done.stdout.splitlines()]
    assert outcomes == ["unchanged"] * len(render(control_plane, MANIFESTS))


@pytest.mark.parametrize("overlay", OVERLAYS)
@pytest.mark.usefixtures("prometheus_operator", "admin_access")
def test_an_overlay_changes_the_install_and_applies(control_plane, overlay):
    objects = render(control_plane, MANIFESTS / "overlays" / overlay)
    changed = changes(control_plane, objects)
    assert changed
    assert not control_plane.admit(*changed, verb="apply").stderr
    control_plane.admit(pod_of(objects[AGENT]), pod_of(objects[AGGREGATOR]))


def site(tmp_path, **fields):
    """A site's own kustomization."""
    base = os.path.relpath(MANIFESTS / "base", tmp_path)
    fields["resources"] = [base, *fields.get("resources", [])]
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(fields))
    return tmp_path


def images(objects):
    (agent,) = pod_of(objects[AGENT])["spec"]["containers"]
    (aggregator,) = pod_of(objects[AGGREGATOR])["spec"]["containers"]
    env = {variable["name"]: variable.get("value") for variable in aggregator["env"]}
    return agent["image"], aggregator["image"], env["SEATRIAL_PLACEHOLDER_IMAGE"]


def pull_secrets(objects):
    services = [pod_of(objects[name])["spec"] for name in (AGENT, AGGREGATOR)]
    placeholder = objects["ServiceAccount", "seatrial-placeholder"]
    return [one.get("imagePullSecrets") for one in (*services, placeholder)]


@pytest.mark.usefixtures("prometheus_operator", "admin_access")
def test_all_components_work_together(control_plane, tmp_path):
    settings = yaml.safe_load((MANIFESTS / "overlays/registry/settings.yaml").read_text())
    settings["data"] = {"registry": "mirror.example:5000/a/b", "pullSecret": "login"}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
    components = [os.path.relpath(path, tmp_path) for path in (MANIFESTS / "components").iterdir()]
    folder = site(tmp_path, resources=["settings.yaml"], components=sorted(components))
    objects = render(control_plane, folder)
    control_plane.admit(*changes(control_plane, objects), verb="apply")

    assert all(image.startswith("mirror.example:5000/a/b/seatrial-") for image in images(objects))
    assert pull_secrets(objects) == [[{"name": "login"}]] * 3
    assert not {kind for kind, _ in objects} & {"PersistentVolumeClaim", "ConfigMap"}
    assert "runtimeClassName" not in pod_of(objects[AGENT])["spec"]

    monitor = objects["PodMonitor", "seatrial"]["spec"]
    (roles,), (endpoint,) = monitor["selector"]["matchExpressions"], monitor["podMetricsEndpoints"]
    for pod in (pod_of(objects[AGENT]), pod_of(objects[AGGREGATOR])):
        labels = pod["metadata"]["labels"]
        assert monitor["selector"]["matchLabels"].items() <= labels.items()
        assert labels[roles["key"]] in roles["values"]
        assert endpoint["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]


@pytest.mark.parametrize(
    ("overlay", "secrets"), [("registry", None), ("pull-secret", [{"name": "seatrial-registry"}])]
)
def test_pods_name_a_pull_secret_only_when_asked(control_plane, overlay, secrets):
    objects = render(control_plane, MANIFESTS / "overlays" / overlay)
    assert pull_secrets(objects) == [secrets] * 3
    assert all(image.startswith("registry.example/seatrial/") for image in images(objects))


def test_the_catalog_overlay_mounts_every_folder_that_a_catalog_may_have(control_plane, tmp_path):
    (tmp_path / "stray.yaml").touch()
    with pytest.raises(InputError) as refusal:
        load_entries([tmp_path])
    folders = re.findall(r"/([a-z-]+)[,. ]", str(refusal.value).partition("Move it into")[2])
    pod = pod_of(render(control_plane, MANIFESTS / "overlays" / "catalog")[AGGREGATOR])
    mounted = {mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"]}
    assert len(folders) >= 6
    assert mounted >= {f"/etc/seatrial/catalog/{folder}" for folder in folders}


def test_the_azure_overlay_names_a_file_in_the_config_map_that_it_mounts(control_plane):
    pod = pod_of(render(control_plane, MANIFESTS / "overlays" / "azure")[AGENT])["spec"]
    (agent,) = pod["containers"]
    env = {one["name"]: one.get("value") for one in agent["env"]}
    mounts = {one["mountPath"]: one["name"] for one in agent["volumeMounts"]}
    volumes = {one["name"]: one.get("configMap") for one in pod["volumes"]}
    folder, _, file = env["NCCL_TOPO_FILE"].rpartition("/")
    assert file == "topo.xml"
    assert volumes[mounts[folder]] == {"name": "seatrial-nccl-topology", "optional": True}


def test_no_overlay_creates_a_folder_on_the_host_that_the_manual_does_not_name(control_plane):
    removal = PAGES["operate"].section("Uninstall with kubectl").quoted
    for overlay in OVERLAYS:
        pod = pod_of(render(control_plane, MANIFESTS / "overlays" / overlay)[AGENT])
        mounted = [one["hostPath"] for one in pod["spec"]["volumes"] if "hostPath" in one]
        created = {one["path"] for one in mounted if one["type"] not in ("Directory", "CharDevice")}
        assert created <= set(removal), overlay


def test_the_placeholder_follows_a_sites_own_image_setting(control_plane, tmp_path):
    pinned = {"name": "seatrial-aggregator", "newName": "a.example/b", "digest": f"sha256:{0:064}"}
    _, aggregator, placeholder = images(render(control_plane, site(tmp_path, images=[pinned])))
    assert placeholder == aggregator == f"a.example/b@{pinned['digest']}"


def test_agents_go_to_gpu_nodes_only_even_cordoned_or_quarantined(control_plane):
    client = "nvidia.com/gpu.deploy.client"
    quarantine = {"key": "health.example/quarantined", "effect": "NoExecute"}
    wanted = {"m-plain", "m-cordoned", "m-quarantined"}
    try:
        # First, so that the controller has seen these by the time the others have pods.
        control_plane.add_nodes("m-cpu", gpus=0)
        control_plane.add_nodes("m-upgrading", labels={client: "paused-for-driver-upgrade"})
        control_plane.add_nodes("m-plain", labels={client: "true"})
        control_plane.add_nodes("m-quarantined", taints=[quarantine])
        control_plane.add_nodes("m-cordoned")
        control_plane.kubectl("cordon", "m-cordoned")
        first = control_plane.agent_pod("m-cordoned")
        control_plane.delete_pod(first, NAMESPACE)

        wait_for(lambda: wanted <= control_plane.agent_pods().keys(), "the agents' pods")
        assert {node for node in control_plane.agent_pods() if node.startswith("m-")} == wanted
    finally:
        control_plane.remove_nodes("m-cpu", "m-upgrading", *wanted)


def test_the_agent_neither_preempts_a_tenant_nor_is_preempted(control_plane):
    def tenant(name, node, cpu, **spec):
        container = {"name": "job", "image": "job", "resources": {"requests": {"cpu": cpu}}}
        spec |= {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}}
        control_plane.create({"kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def refused(*pods):
        conditions = (one for pod in pods for one in pod["status"].get("conditions", ()))
        return any(one.get("reason") == "Unschedulable" for one in conditions)

    def agents():
        return control_plane.get("pods", namespace=NAMESPACE)["items"]

    control_plane.kubectl("create", "priorityclass", "urgent", "--value=1000000000")
    try:
        tenant("first", "p-full", "96", nodeName="p-full")
        control_plane.add_nodes("p-full", "p-free")
        agent = control_plane.agent_pod("p-free")
        wait_for(lambda: refused(*agents()), "the full node's agent to wait")
        assert "deletionTimestamp" not in control_plane.get("pod", "first")["metadata"]

        tenant("urgent", "p-free", "96", priorityClassName="urgent")
        wait_for(lambda: refused(control_plane.get("pod", "urgent")), "the tenant to wait")
        assert "nominatedNodeName" not in control_plane.get("pod", "urgent")["status"]
        assert control_plane.agent_pods()["p-free"] == agent

        control_plane.delete_pod("first")
        control_plane.agent_pod("p-full")
    finally:
        control_plane.delete_pod("urgent")
        control_plane.remove_nodes("p-full", "p-free")
        control_plane.kubectl("delete", "priorityclass", "urgent")


def test_the_agent_holds_no_gpu_and_is_never_throttled(control_plane):
    agent = control_plane.workload(*AGENT)
    assert agent.container["resources"]["limits"].keys() == {"memory"}
    assert agent.container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert agent.env()["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert (agent.pod["hostNetwork"], agent.pod["hostPID"]) == (True, True)
    assert agent.pod["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_the_aggregator_meets_the_restricted_pod_standard(control_plane):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": "restricted", "labels": labels}
    control_plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    try:
        control_plane.kubectl("create", "sa", "seatrial-aggregator", "-n", "restricted")
        pod = pod_of(control_plane.get(*AGGREGATOR, namespace=NAMESPACE), "restricted")
        control_plane.admit(pod)
    finally:
        control_plane.kubectl("delete", "namespace", "restricted", "--wait=false")
    assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize("name", [AGENT, AGGREGATOR], ids=["agent", "aggregator"])
def test_the_arguments_name_real_flags_mounted_paths_and_declared_ports(control_plane, name):
    workload = control_plane.workload(*name)
    command, *arguments = workload.args()
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    assert flags.keys() <= set(seatrial(command, "--help").stdout.split())

    mounts = [f"{mount['mountPath']}/" for mount in workload.container["volumeMounts"]]
    mounts += ["/proc/1/root/"] if workload.pod.get("hostPID") else []
    paths = [value for value in flags.values() if value.startswith("/")]
    assert paths
    assert all(f"{path}/".startswith(tuple(mounts)) for path in paths)
    ports = {port["name"]: port["containerPort"] for port in workload.container["ports"]}
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        port = ports[workload.container[probe]["httpGet"]["port"]]
        assert flags["--metrics"].endswith(f":{port}")


def test_agents_dial_the_port_on_which_the_aggregator_listens(control_plane):
    service = control_plane.get("service", "seatrial-aggregator", namespace=NAMESPACE)["spec"]
    pod = pod_of(control_plane.get(*AGGREGATOR, namespace=NAMESPACE))
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    (grpc,) = (port for port in service["ports"] if port["name"] == "grpc")
    dial = f"--aggregator=seatrial-aggregator.{NAMESPACE}.svc:{grpc['port']}"
    assert dial in control_plane.workload(*AGENT).args()
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert f"--listen=0.0.0.0:{ports[grpc['targetPort']]}" in container["args"]


def may(cluster, user, question):
    """What `kubectl auth can-i` would ask the API server."""
    verb, what, *flags = question.split()
    kind, _, name = what.partition("/")
    resource, _, group = kind.partition(".")
    asked = {
        "verb": verb,
        "group": "seatrial.dev" if resource == "certifications" else group,
        "resource": resource,
        "name": name,
        "subresource": next((flag.partition("=")[2] for flag in flags if "=" in flag), ""),
        "namespace": flags[-1] if "-n" in flags else "",
    }
    groups = [
        "system:authenticated",
        "system:serviceaccounts",
        f"system:serviceaccounts:{NAMESPACE}",
    ]
    spec = {"user": user, "groups": groups, "resourceAttributes": asked}
    return cluster.create({"kind": "SubjectAccessReview", "spec": spec}, None)["status"]["allowed"]


def account(name):
    return f"system:serviceaccount:{NAMESPACE}:{name}"


def test_the_aggregator_can_change_no_node_no_tenant_and_no_other_secret(control_plane):
    answers = {
        "list pods -A": True,
        "create pods -n seatrial": True,
        "update secrets/seatrial-ca-key -n seatrial": True,
        "create configmaps -n default": True,
        "patch certifications --subresource=status -n default": True,
        "patch nodes": False,
        "update nodes": False,
        "create pods -n default": False,
        "delete pods -n default": False,
        "create pods --subresource=eviction -n default": False,
        "get configmaps -n default": False,
        "list secrets -n seatrial": False,
        "get secrets/seatrial-registry -n seatrial": False,
        "create certifications -n default": False,
        "get serviceaccounts/seatrial-placeholder -n seatrial": True,
        "get serviceaccounts/seatrial-agent -n seatrial": False,
    }
    user = account("seatrial-aggregator")
    assert {question: may(control_plane, user, question) for question in answers} == answers


@pytest.mark.parametrize(
    "question",
    [
        "create jobs.batch",
        "get pods --subresource=log",
        "list workloads.kueue.x-k8s.io",
        "list podgroups.scheduling.volcano.sh",
        "list podgroups.scheduling.run.ai",
    ],
)
def test_the_aggregator_starts_jobs_and_reads_logs_only_in_default(control_plane, question):
    places = {"-n default": True, "-n team": False, "-n seatrial": False, "-A": False}
    user = account("seatrial-aggregator")
    assert {place: may(control_plane, user, f"{question} {place}") for place in places} == places


def test_applying_takes_away_a_launcher_role_that_was_applied_across_the_cluster(control_plane):
    installed = render(control_plane, MANIFESTS)
    subjects = installed["RoleBinding", "seatrial-launcher"]["subjects"]
    user, question = account("seatrial-aggregator"), "get pods --subresource=log -n team"
    control_plane.apply(
        installed["ClusterRoleBinding", "seatrial-launcher"] | {"subjects": subjects}
    )
    wait_for(lambda: may(control_plane, user, question), "the wide binding")
    control_plane.kubectl("apply", "-f", MANIFESTS / "install.yaml")
    wait_for(lambda: not may(control_plane, user, question), "the wide binding to go")


@pytest.mark.parametrize("name", ["seatrial-agent", "seatrial-placeholder"])
def test_agents_and_placeholders_may_do_no_more_than_any_account(control_plane, name):
    def rules(user):
        asked = control_plane.kubectl("auth", "can-i", "--list", "-n", NAMESPACE, f"--as={user}")
        return sorted(asked.stdout.splitlines())

    assert rules(account(name)) == rules(account("default"))
    found = control_plane.get("serviceaccount", name, namespace=NAMESPACE)
    assert found["automountServiceAccountToken"] is False


@pytest.mark.parametrize(("role", "runs"), [("seatrial-runner", True), ("seatrial-viewer", False)])
def test_both_roles_read_reports_and_only_one_runs(control_plane, role, runs):
    answers = {
        "watch certifications -n default": True,
        "get configmaps -n seatrial": True,
        "list configmaps -n seatrial": False,
        "list nodes": True,
        "create certifications -n default": runs,
        "delete certifications -n default": runs,
        "patch certifications --subresource=status -n default": False,
        "get secrets -n seatrial": False,
    }
    control_plane.kubectl(
        "create", "clusterrolebinding", role, f"--clusterrole={role}", f"--user={role}"
    )
    try:
        wait_for(lambda: may(control_plane, role, "list nodes"), "the binding")
        assert {question: may(control_plane, role, question) for question in answers} == answers
    finally:
        control_plane.kubectl("delete", "clusterrolebinding", role)
