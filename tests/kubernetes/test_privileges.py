"""Nobody gains anything by having the aggregator act for them. Real RBAC, real admission."""

from copy import deepcopy

import pytest
import yaml

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import ApiError, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.kube.job_objects.launch import Launch
from seatrial_aggregator.kube.job_objects.render import path_of, render
from seatrial_catalog.entries.workload_run import WorkloadRun, resolve_run
from seatrial_catalog.hardware.platforms.library import load_platforms
from seatrial_catalog.spec.pods import PodOptions
from tests.kubernetes.installed import ALL_REDUCE
from tests.kubernetes.workloads import workload_run
from tests.support.cluster import wait_for
from tests.support.control_plane import MANIFESTS, NAMESPACE

TEAM = "privileges"
JOBS = {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]}
LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}
DATA = {
    "apiGroups": [""],
    "resources": ["configmaps", "persistentvolumeclaims"],
    "verbs": ["create"],
}
PEOPLE = {"runner": [], "blind": [JOBS], "launcher": [JOBS, LOGS], "editor": [JOBS, LOGS, DATA]}
NEMOTRON = {"domain": "training", "variant": "nemotron5-8b"}
INLINE = {"config": {"inline": {"a": "b"}}}
CHECKPOINT = {"checkpoint": {"storageSize": "1Gi"}}
OWNER = {"apiVersion": names.API_VERSION, "kind": "WorkloadRun", "name": "run", "uid": "1"}


@pytest.fixture(scope="module")
def kubeconfigs(control_plane):
    """All may create both kinds anywhere. They differ in what they may do themselves in TEAM."""
    rbac, made = {"apiVersion": "rbac.authorization.k8s.io/v1"}, []
    for name, rules in PEOPLE.items():
        metadata = {"name": name, "namespace": TEAM}
        subjects = {"subjects": [{"kind": "ServiceAccount", **metadata}]}
        own = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        runner = own | {"kind": "ClusterRole", "name": "seatrial-runner"}
        everywhere = {"kind": "ClusterRoleBinding", "metadata": {"name": f"{TEAM}-{name}"}}
        made += [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
            rbac | {"kind": "Role", "metadata": metadata, "rules": rules},
            rbac | {"kind": "RoleBinding", "metadata": metadata, "roleRef": own} | subjects,
            rbac | everywhere | {"roleRef": runner} | subjects,
        ]
    control_plane.create({"kind": "Namespace", "metadata": {"name": TEAM}})
    control_plane.apply(*made)
    control_plane.allow_jobs(TEAM)
    found = {name: control_plane.kubeconfig_for(name, TEAM) for name in PEOPLE}
    question = ("auth", "can-i", "create", "workloadruns")
    wait_for(
        lambda: (
            not control_plane.kubectl(*question, kubeconfig=found["editor"], check=False).returncode
        ),
        "the bindings",
    )
    yield found | {"aggregator": control_plane.kubeconfig_for("seatrial-aggregator")}
    control_plane.kubectl("delete", "clusterrolebinding", *(f"{TEAM}-{name}" for name in PEOPLE))
    control_plane.call("DELETE", "namespace", TEAM)


@pytest.fixture
def refusal(kubeconfigs):
    """Why the API server would not do it for that person, or None if it would."""

    async def ask(who, item, method="POST", **query):
        async with connect(load_credentials(kubeconfigs[who])) as api:
            try:
                body = item if method == "POST" else None
                await api.call(method, path_of(item), body, {"dryRun": "All", **query})
            except ApiError as error:
                return str(error)
        return None

    return ask


def certification(*categories, **options):
    resource = workload_run("run", namespace=TEAM) | {"kind": "Certification"}
    return resource | {"spec": {"categories": list(categories), **options}}


def run(**spec):
    return workload_run("run", namespace=TEAM, **spec)


def rendered(namespace=TEAM):
    spec = run(framework={"torch": {"script": "a.py"}}, **INLINE, **CHECKPOINT)
    (category,) = resolve_run(WorkloadRun.model_validate(spec)).categories
    labels = {names.RUN_LABEL: "run"}
    launch = Launch(name="run", namespace=namespace, count=2, owner=OWNER, labels=labels, token="t")
    objects = render(category.job, launch, load_platforms().settings("onprem", None))
    return {one["kind"]: one for one in objects}


@pytest.mark.parametrize(
    ("who", "resource", "lacking"),
    [
        ("runner", run(), "create jobs"),
        ("blind", run(), "get pods/log"),
        ("launcher", run(), None),
        ("launcher", run(**INLINE), "create configmaps"),
        ("launcher", run(**CHECKPOINT), "create persistentvolumeclaims"),
        ("editor", run(**INLINE, **CHECKPOINT), None),
        ("editor", workload_run("elsewhere", namespace="default"), "create jobs"),
        ("runner", certification(ALL_REDUCE, NEMOTRON), None),
        ("runner", certification(NEMOTRON, image="mine"), "create jobs"),
        (
            "runner",
            certification(ALL_REDUCE, NEMOTRON | {"options": {"image": "m"}}),
            "create jobs",
        ),
        ("launcher", certification(NEMOTRON, image="mine"), None),
        ("launcher", certification(NEMOTRON, storageSize="1Ti"), "create persistentvolumeclaims"),
    ],
)
async def test_the_creator_must_be_allowed_what_is_done_for_them(refusal, who, resource, lacking):
    why = await refusal(who, resource)
    assert (lacking in (why or "")) if lacking else (why is None), why


def test_the_policy_knows_every_option_that_shapes_a_pod():
    documents = yaml.safe_load_all((MANIFESTS / "base/launcher-rbac.yaml").read_text())
    variables = (v for one in documents for v in one.get("spec", {}).get("variables", ()))
    (expression,) = (one["expression"] for one in variables if one["name"] == "shapesPods")
    options = {field.alias for field in PodOptions.model_fields.values()}
    assert {name for name in options if f"'{name}'" not in expression} == {"schedulingTimeout"}


async def test_a_spec_cannot_be_changed_once_it_has_been_admitted(control_plane, kubeconfigs):
    control_plane.create(certification(NEMOTRON), TEAM)
    patch = ("patch", "certification", "run", "--type=merge", "-p", '{"spec": {"image": "mine"}}')
    done = control_plane.kubectl(*patch, kubeconfig=kubeconfigs["runner"], check=False)
    control_plane.call("DELETE", "certification", "run", namespace=TEAM)
    assert "immutable" in done.stderr


async def test_the_aggregator_creates_a_runs_objects_but_never_beside_the_agents(
    control_plane, refusal
):
    assert [await refusal("aggregator", one) for one in rendered().values()] == [None] * 5
    for namespace in (NAMESPACE, "kube-system"):
        # Even if an operator binds the role there.
        control_plane.allow_jobs(namespace)
        why = await refusal("aggregator", rendered(namespace)["Job"])
        control_plane.kubectl("delete", "rolebinding", "seatrial-launcher", "-n", namespace)
        assert "starts no Job in" in why


@pytest.mark.parametrize(
    ("kind", "path", "value", "why"),
    [
        ("Job", "spec.template.spec.serviceAccountName", "admin", "default service account"),
        ("Job", "spec.template.spec.automountServiceAccountToken", True, "no token"),
        ("Job", "metadata.ownerReferences", [], "a run of its own"),
        ("Service", "spec.externalIPs", ["192.0.2.1"], "headless"),
        ("Secret", "type", "example.com/other", "opaque"),
    ],
)
async def test_the_aggregator_is_held_to_what_a_run_needs(refusal, kind, path, value, why):
    item = place = deepcopy(rendered()[kind])
    *parents, last = path.split(".")
    for key in parents:
        place = place[key]
    place[last] = value
    assert why in await refusal("aggregator", item)


async def test_the_aggregator_cannot_give_the_agents_a_program(control_plane, kubeconfigs, refusal):
    metadata = {"name": "seatrial-checks", "namespace": NAMESPACE}
    checks = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}
    assert "site checks" in await refusal("aggregator", checks)
    control_plane.create(checks, NAMESPACE)
    label = ("label", "configmap", "seatrial-checks", "a=b", "-n", NAMESPACE, "-o", "yaml")
    changed = control_plane.kubectl(*label, "--dry-run=client").stdout
    replace = ("replace", "-n", NAMESPACE, "-f", "-")
    done = control_plane.kubectl(
        *replace, stdin=changed, kubeconfig=kubeconfigs["aggregator"], check=False
    )
    control_plane.call("DELETE", "configmap", "seatrial-checks", namespace=NAMESPACE)
    assert "site checks" in done.stderr


async def test_the_aggregator_cannot_delete_or_read_a_secret_that_is_not_a_runs(
    control_plane, refusal
):
    metadata = {"name": "theirs", "namespace": TEAM, "labels": {names.RUN_LABEL: "run"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
    control_plane.create(secret, TEAM)
    assert "a run of its own" in await refusal("aggregator", secret, "DELETE")
    assert "cannot list" in await refusal("aggregator", secret, "GET")
