"""Site checks through real agents and a real aggregator, added as docs/extend.md says."""

import json
import urllib.request

import pytest
import yaml

from tests.agent.workloads.certifying import certify
from tests.docs.pages import PAGES
from tests.support.cluster import Services, start_cpu_agents, wait_for
from tests.support.ports import free_port
from tests.support.site_checks import install

NODES = ["n0", "n1", "n2"]
METRICS = [{"name": "gbps", "better": "higher"}, {"name": "errors", "better": "lower"}]


def add_the_manuals_check(catalog):
    page, folder = PAGES["extend"].section("Run your own program"), catalog / "checks"
    (folder / "check_license").write_text(page.blocks("text")[0])
    (folder / "check_license").chmod(0o755)
    definition = yaml.safe_load(page.blocks("yaml")[0]) | {"interval": "1s"}
    (folder / "license.yaml").write_text(yaml.safe_dump(definition))


class Site:
    """Each node has a root of its own, and `says` is what its category's program does there."""

    def __init__(self, folder, services):
        self.folder, self.services = folder, services

    def license(self, node):
        return self.folder / f"{node}-root/etc/solver/license.dat"

    def says(self, **scripts):
        for node in NODES:
            script = scripts.get(node, "echo 'OK | gbps=100 errors=0'")
            (self.folder / f"{node}-root/script").write_text(script)

    def certify(self, nodes=NODES, **options):
        return certify(self.services, ["site/ours"], nodes, **options)

    def node(self, name):
        return next(one for one in self.services.json("nodes")["nodes"] if one["name"] == name)

    def events(self, node):
        events = self.services.json("events")["events"]
        return {(one["check"], one["code"]) for one in events if one["node"] == node}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    catalog, script = folder / "catalog", '. "$SEATRIAL_HOST_ROOT/script"'
    install(catalog, "ours", script, runAs="category", metrics=METRICS)
    add_the_manuals_check(catalog)
    (catalog / "suites").mkdir()
    suite = {"schemaVersion": 1, "name": "ours", "categories": [{"category": "site/ours"}]}
    (catalog / "suites/ours.yaml").write_text(json.dumps(suite))
    metrics = f"127.0.0.1:{free_port()}"
    with Services(folder) as services:
        site = Site(folder, services)
        site.metrics = lambda: urllib.request.urlopen(f"http://{metrics}/metrics").read().decode()
        services.start_aggregator(f"--catalog={catalog}", "--require=ours", f"--metrics={metrics}")
        for node in NODES:
            site.license(node).parent.mkdir(parents=True)
            site.license(node).touch()
            root = f"--host-root={folder}/{node}-root"
            start_cpu_agents(services, [node], f"--catalog={catalog}", root)
        yield site


@pytest.fixture
def site(running):
    running.says()
    for node in NODES:
        running.services.run("nodes", "clear", node)
    return running


def names(report, status):
    return [one if status == "passed" else one["name"] for one in report["verdict"][status]]


def test_the_manuals_probe_fails_a_node_everywhere_and_releases_it_after_repair(site):
    site.license("n1").unlink()
    [failed] = certify(site.services, ["diagnostics/node-health"], NODES)["verdict"]["failed"]
    assert (failed["name"], failed["components"]) == ("n1", ["Check license"])
    assert site.node("n1")["reasonCode"] == "ProbeFault"
    wait_for(lambda: ("site", "SiteCheckFailed") in site.events("n1"), "its event")
    wait_for(lambda: 'node="n1",device="cpu",part="Check license"' in site.metrics(), "its metric")

    site.license("n1").touch()
    wait_for(lambda: ("site", "SiteCheckFailed") not in site.events("n1"), "its release")
    assert (
        site.services.json("certification", "run", "--suite=ours", "--wait")["result"] == "PASSED"
    )
    assert site.node("n1")["readiness"] == "ready"
    wait_for(lambda: not site.events("n1"), "the verdict's release")


def test_a_category_fails_a_node_until_it_passes_again(site):
    site.says(n0="echo CRITICAL; exit 2", n1="yes")
    report = site.certify(thresholds={"site_gbps": "value > 1", "site_errors": "value < 1"})
    assert [names(report, one) for one in ("failed", "undecided", "passed")] == [[n] for n in NODES]
    [fault] = report["faults"]
    assert "site/ours" in fault["nextSteps"][-1]["arguments"]
    assert [site.node(name)["readiness"] for name in NODES] == ["not-ready", "unknown", "ready"]
    wait_for(lambda: site.events("n0"), "its event")
    assert not site.events("n1")

    site.says()
    assert site.certify()["result"] == "PASSED"
    assert {site.node(name)["readiness"] for name in NODES} == {"ready"}
    wait_for(lambda: not site.events("n0"), "its release")


@pytest.mark.parametrize("printed", ["gbps=70 errors=0", "gbps=100 errors=4"])
def test_a_node_that_is_worse_than_its_peers_is_held_to_them(site, printed):
    site.says(n2=f"echo 'OK | {printed}'")
    [failed] = site.certify()["verdict"]["failed"]
    assert (failed["name"], failed["shortfall"]["judge"]) == ("n2", "peers")
    assert f"={failed['shortfall']['measured']:g}" in printed
    easy = {"site_gbps": "value > 1", "site_errors": "value < 9"}
    assert names(site.certify(["n2"], thresholds=easy, thresholdsOnly=True), "undecided") == ["n2"]
    site.says()
    assert names(site.certify(["n2"]), "passed") == ["n2"]
    assert site.node("n2")["readiness"] == "ready"


def test_a_threshold_names_a_node_only_if_others_meet_it(site):
    site.says(n1="echo 'OK | gbps=95 errors=0'")
    assert names(site.certify(thresholds={"site_gbps": "value > 200"}), "undecided") == NODES
    assert names(site.certify(thresholds={"site_gbps": "value > 99"}), "failed") == ["n1"]


def test_a_category_that_hangs_passes_nobody_and_blames_nobody(site):
    site.says(n0="sleep 300")
    report = site.certify(["n0"], timeoutPerJob="500ms")
    assert (report["result"], report["verdict"]["failed"]) == ("INCOMPLETE", [])


def test_an_agent_without_the_check_is_not_set_up(site):
    start_cpu_agents(site.services, ["bare"])
    report = site.certify(["bare", "n0", "n1"])
    site.services.stop("bare")
    assert (names(report, "passed"), names(report, "untested")) == (["n0", "n1"], ["bare"])
