"""What the chart renders and refuses. test_helm.py installs it."""

import json
import os
import tomllib
from copy import deepcopy

import pytest
import yaml

from tests.docs.pages import PAGES
from tests.support.control_plane import MANIFESTS
from tests.support.helm import helm, template
from tests.support.needs import ROOT
from tests.support.tools import tool
from tools.chart import CHART
from tools.manifests import kustomized

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
OVERLAYS = sorted(path.name for path in (MANIFESTS / "overlays").iterdir())
AGENT, AGGREGATOR = ("DaemonSet", "seatrial-agent"), ("Deployment", "seatrial-aggregator")
LABELS = {"nodeSelector", "labels"}
"""Their keys are the user's."""


def documented_settings(overlay):
    """The manual's table gives each overlay's values, as for --set."""
    rows = PAGES["reference/deployment"].section("Helm values for each overlay").text.splitlines()
    (row,) = (row for row in rows if row.startswith(f"| `{overlay}` |"))
    return row.split("`")[3::2]


def by_name(objects):
    return {(one["kind"], one["metadata"]["name"]): one for one in objects}


def pod(objects, name):
    return by_name(objects)[name]["spec"]["template"]["spec"]


def comparable(rendered):
    """Without what makes no difference to a cluster."""
    objects = by_name(filter(None, rendered))
    for one in objects.values():
        annotations = one["metadata"].setdefault("annotations", {})
        annotations.pop("helm.sh/resource-policy", None)
    for name in (AGENT, AGGREGATOR):
        spec = objects[name]["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        container["args"][1:] = sorted(container["args"][1:])
        for named in (spec["volumes"], container["env"], container["volumeMounts"]):
            named.sort(key=lambda one: one["name"])
    return objects


def assert_agree(folder, settings):
    flags = [f"--set={one}" for one in ("namespace.create=true", *settings)]
    text = helm("template", "seatrial", CHART, "--namespace=seatrial", *flags).stdout
    charted = yaml.load_all(text, yaml.CSafeLoader)
    assert comparable(charted) == comparable(kustomized(tool("kubectl"), folder))


def test_the_defaults_are_the_default_install():
    assert_agree(MANIFESTS, [])


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_and_its_values_agree(overlay):
    assert_agree(MANIFESTS / "overlays" / overlay, documented_settings(overlay))


def test_they_agree_in_combination(tmp_path):
    names = ["catalog", "dra", "efa", "no-storage", "node-readiness", "nvsentinel", "policy"]
    folders = [MANIFESTS / "base", *(MANIFESTS / "components" / name for name in names)]
    base, *components = (os.path.relpath(folder, tmp_path) for folder in folders)
    site = {"resources": [base], "components": components}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(site))
    assert_agree(tmp_path, [one for name in names for one in documented_settings(name)])


def test_it_passes_lint_and_has_the_packages_version():
    helm("lint", "--strict", CHART, "--namespace=seatrial")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version


def test_the_agents_get_the_hosts_paths_and_can_run_a_sites_programs():
    values = {"disks": ["/raid"], "requiredMounts": ["/a: b"]}
    spec = pod(template({"agent": values, "catalog": {"enabled": True}}), AGENT)
    assert {"--disk=/raid", "--require-mount=/a: b"} <= set(spec["containers"][0]["args"])
    [checks] = (volume for volume in spec["volumes"] if volume["name"] == "checks")
    assert checks["configMap"]["defaultMode"] == 0o755


def test_each_services_settings_reach_its_pod():
    def own(name):
        return {
            "image": {"name": f"gpu/{name}", "digest": f"sha256:{len(name):064}"},
            "nodeSelector": {"pool": name},
            "tolerations": [{"key": name, "operator": "Exists"}],
            "priorityClassName": f"site-{name}",
            "resources": {"requests": {"cpu": "2", "memory": "2Gi"}, "limits": {"memory": "8Gi"}},
            "extraArgs": [f"--label=a: {name}"],
            "extraEnv": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": name}],
            "extraVolumes": [{"name": name, "emptyDir": {}}],
            "extraVolumeMounts": [{"name": name, "mountPath": "/site"}],
        }

    values = {"image": {"registry": "mirror.example:5000/"}, "logFormat": "json"}
    objects = template(values | {"agent": own("agent"), "aggregator": own("aggregator")})
    for name, workload in {"agent": AGENT, "aggregator": AGGREGATOR}.items():
        given, spec = own(name), pod(objects, workload)
        (container,) = spec["containers"]
        assert container["image"] == f"mirror.example:5000/gpu/{name}@{given['image']['digest']}"
        for field in ("nodeSelector", "tolerations", "priorityClassName"):
            assert spec[field] == given[field]
        assert container["resources"]["requests"] == given["resources"]["requests"]
        assert container["resources"]["limits"]["memory"] == "8Gi"
        assert container["args"][-2:] == ["--log-format=json", *given["extraArgs"]]
        visible = [one for one in container["env"] if one["name"] == "NVIDIA_VISIBLE_DEVICES"]
        assert visible == given["extraEnv"]
        assert spec["volumes"][-1:] == given["extraVolumes"]
        assert container["volumeMounts"][-1:] == given["extraVolumeMounts"]
    (aggregator,) = pod(objects, AGGREGATOR)["containers"]
    assert {"name": "SEATRIAL_PLACEHOLDER_IMAGE", "value": aggregator["image"]} in aggregator["env"]
    assert "PriorityClass" not in {one["kind"] for one in objects}


def test_a_service_monitor_finds_the_metrics_of_both_services():
    monitoring = {"scrape": "ServiceMonitor", "alerts": True, "labels": {"release": "site"}}
    objects = template({"monitoring": monitoring, "agent": {"metricsPort": 19444}})
    named = by_name(objects)
    monitor = named["ServiceMonitor", "seatrial"]["spec"]
    (roles,), (endpoint,) = monitor["selector"]["matchExpressions"], monitor["endpoints"]
    for workload, number in {AGENT: 19444, AGGREGATOR: 9443}.items():
        service = named["Service", workload[1]]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert service["metadata"]["labels"][roles["key"]] in roles["values"]
        assert service["spec"]["selector"] == named[workload]["spec"]["selector"]["matchLabels"]
        (port,) = (one for one in service["spec"]["ports"] if one["name"] == endpoint["port"])
        (container,) = pod(objects, workload)["containers"]
        assert {"name": port["targetPort"], "containerPort": number} in container["ports"]
        (flag,) = (one for one in container["args"] if one.startswith("--metrics="))
        assert flag.endswith(f":{number}")
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert named[kind, "seatrial"]["metadata"]["labels"]["release"] == "site"


def test_the_dashboard_is_given_to_grafana_unchanged():
    objects = template({"monitoring": {"dashboard": {"enabled": True, "namespace": "grafana"}}})
    found = by_name(objects)["ConfigMap", "seatrial-dashboard"]
    assert found["data"] == {"seatrial.json": (MANIFESTS / "monitoring/dashboard.json").read_text()}
    assert found["metadata"]["namespace"] == "grafana"
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"


@pytest.mark.parametrize(
    ("values", "bound"),
    [
        ({"jobNamespaces": ["a", "default", "a", "2024"]}, ["2024", "a", "default"]),
        ({"jobNamespaces": ["a"], "jobsInDefault": False}, ["a"]),
        ({"jobsInDefault": False}, []),
    ],
)
def test_jobs_are_allowed_once_in_each_namespace_named(values, bound):
    found = [one["metadata"] for one in template(values) if one["kind"] == "RoleBinding"]
    assert sorted(one["namespace"] for one in found if one["name"] == "seatrial-launcher") == bound


def test_another_namespace_leaves_no_mention_of_the_usual_one():
    switches = {name: {"enabled": True} for name in ("policy", "nodeReadiness")}
    monitoring = {"scrape": "ServiceMonitor", "alerts": True, "dashboard": {"enabled": True}}
    values = switches | {"monitoring": monitoring, "agent": {"gpuAccess": "dra"}}
    objects = template(values | {"namespace": {"name": "2024"}}, namespace="releases")
    places = [part for one in objects for part in (one["metadata"], *one.get("subjects", ()))]
    assert {place.get("namespace") for place in places} == {None, "2024", "default"}
    (agent,) = pod(objects, AGENT)["containers"]
    assert "--aggregator=seatrial-aggregator.2024.svc:7443" in agent["args"]


def test_the_releases_of_pools_share_no_object_with_every_option_on():
    switches = {name: {"enabled": True} for name in ("policy", "nodeReadiness", "catalog")}
    dashboard = {"enabled": True, "namespace": "grafana"}
    values = switches | {"monitoring": {"scrape": "ServiceMonitor", "dashboard": dashboard}}
    objects = template(values)
    for name in "ab":
        pool = {"name": name, "nodeSelector": {"hall": name}}
        objects += (own := template(values | {"pool": pool}, namespace=f"seatrial-{name}"))
        assert pod(own, AGENT)["nodeSelector"] == {"hall": name, "nvidia.com/gpu.present": "true"}
    keys = [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects]
    assert len(keys) == len(set(keys))
    roles = {
        (one["roleRef"]["kind"], one["roleRef"]["name"]) for one in objects if "roleRef" in one
    }
    assert roles <= by_name(objects).keys()


@pytest.mark.parametrize(
    ("mode", "rule"), [("ReadWriteOnce", "podAffinity"), ("ReadWriteMany", "podAntiAffinity")]
)
def test_a_standby_runs_where_its_volume_can_be_mounted(control_plane, mode, rule):
    objects = by_name(template({"aggregator": {"standby": True, "storage": {"accessMode": mode}}}))
    deployment = objects[AGGREGATOR]
    assert deployment["spec"]["replicas"] == 2
    assert deployment["spec"]["template"]["spec"]["affinity"].keys() == {"nodeAffinity", rule}
    assert objects["PersistentVolumeClaim", AGGREGATOR[1]]["spec"]["accessModes"] == [mode]
    both = objects["Service", "seatrial-aggregators"]
    control_plane.admit(deployment, both, verb="apply")

    # The standby is Ready too, so the agents must get both addresses, under a certified name.
    (aggregator,) = deployment["spec"]["template"]["spec"]["containers"]
    (agent,) = objects["DaemonSet", "seatrial-agent"]["spec"]["template"]["spec"]["containers"]
    assert aggregator["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert both["spec"]["clusterIP"] == "None"
    assert "--tls-name=seatrial-aggregators.seatrial.svc" in aggregator["args"]
    assert "--aggregator=seatrial-aggregators.seatrial.svc:7443" in agent["args"]


def refusal(values, namespace="seatrial"):
    done = helm("template", CHART, f"--namespace={namespace}", values=values, check=False)
    assert done.returncode, json.dumps(values)
    return done.stderr


def test_a_typo_is_refused_at_every_level():
    values, typos = deepcopy(DEFAULTS), []

    def misspell(part):
        for key, inner in list(part.items()):
            for one in inner if isinstance(inner, list) else [inner]:
                if isinstance(one, dict) and key not in LABELS:
                    misspell(one)
        typos.append(f"typo{len(typos):02}")
        part[typos[-1]] = "1"

    misspell(values)
    why = refusal(values)
    assert len(typos) > 20
    assert [typo for typo in typos if typo not in why] == []


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"agent": {"device": "tpu"}}, "device"),
        ({"agent": {"device": "cpu", "gpuAccess": "dra"}}, "gpuAccess"),
        ({"agent": {"image": {"digest": "abc"}}}, "digest"),
        ({"agent": {"nodeSelector": {"gpu": True}}}, "nodeSelector"),
        ({"agent": {"extraArgs": "--verbose"}}, "extraArgs"),
        ({"aggregator": {"resources": {"limits": {"memory": "4GB"}}}}, "memory"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"registry": "https://registry.example"}}, "registry"),
        ({"image": {"pullSecrets": [{"name": "login"}]}}, "pullSecrets"),
        ({"logFormat": "JSON"}, "logFormat"),
        ({"jobNamespaces": ["*"]}, "jobNamespaces"),
        ({"jobNamespaces": ["seatrial"]}, "jobNamespaces"),
        ({"jobNamespaces": ["kube-system"]}, "jobNamespaces"),
        ({"namespace": {"name": "default"}}, "--namespace"),
        ({"aggregator": {"standby": True, "storage": {"enabled": False}}}, "aggregator.standby"),
        ({"pool": {"name": "a"}}, "pool.nodeSelector"),
        ({"pool": {"nodeSelector": {"hall": "a"}}}, "pool.name"),
        ({"pool": {"name": "default", "nodeSelector": {"hall": "a"}}}, "pool.name"),
    ],
)
def test_a_value_that_cannot_work_is_refused_by_name(values, named):
    assert named in refusal(values)


def test_the_manual_names_every_value():
    def paths(part, prefix=""):
        for key, inner in part.items():
            if isinstance(inner, dict) and key not in {*LABELS, "resources"}:
                yield from paths(inner, f"{prefix}{key}.")
            else:
                yield prefix + key

    named = {text.partition("=")[0] for text in PAGES["reference/deployment"].quoted}
    for service in ("agent", "aggregator"):
        named |= {name.replace("SERVICE", service) for name in named}
    assert set(paths(DEFAULTS)) - named == set()
