"""The manual's example files load through the readers that a user's own would meet."""

import io
import json
import shlex

import pytest
import yaml

from seatrial_aggregator.fleet.health.rules import load_rules
from seatrial_aggregator.policy.settings import read_policy
from seatrial_aggregator.topology.files import read_topology
from seatrial_aggregator.webhooks.settings import SettingsFile
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.hardware.platforms.library import load_platforms
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.readers.goodput.profiles import load_log_profiles
from seatrial_catalog.spec.site_checks import load_site_checks
from seatrial_common import documents
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.scenario import Scenario
from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES
from tests.support.needs import ROOT


def rendered_by(command):
    def read(path):
        assert exit_status(command, "render", path) == 0

    return read


def in_catalog(folder, load):
    def read(path):
        (path.parent / folder).mkdir()
        path.rename(path.parent / folder / path.name)
        load([path.parent])

    return read


def kustomization(path):
    fields = yaml.safe_load(path.read_text())
    for part in [*fields["resources"], *fields["components"]]:
        clone, _, inside = part.partition("/")
        assert clone != "seatrial" or (ROOT / inside / "kustomization.yaml").exists()


def node_selector(path):
    [label] = yaml.safe_load(path.read_text())["nodeSelector"]
    assert label in (ROOT / "manifests/components/node-readiness/rbac.yaml").read_text()


# By an example's kind, or else by the first of these keys that it has.
READERS = {
    "Certification": rendered_by("certification"),
    "WorkloadRun": rendered_by("workloadrun"),
    "HardwareProfiles": in_catalog("profiles", load_profiles),
    "HealthRules": in_catalog("rules", load_rules),
    "SiteCheck": in_catalog("checks", load_site_checks),
    "Platforms": in_catalog("platforms", load_platforms),
    "Scenario": lambda path: Cluster(documents.load(path, Scenario)),
    "scope": in_catalog("categories", load_entries),
    "categories": in_catalog("suites", load_entries),
    "patterns": in_catalog("log-profiles", load_log_profiles),
    "spec": lambda path: read_policy(path.read_text(), load_entries(), source=str(path)),
    "receivers": lambda path: SettingsFile(path).read(),
    "components": kustomization,
    "nodeSelector": node_selector,
}


def examples(*languages):
    return [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES.values()
        for number, text in enumerate(page.blocks(*languages), 1)
    ]


@pytest.mark.parametrize("text", examples("yaml"))
def test_yaml_loads(text, tmp_path):
    fields = yaml.safe_load(text)
    kinds = [kind for kind in READERS if kind == fields.get("kind") or kind in fields]
    assert kinds, "add a reader for this kind of file to READERS"
    (tmp_path / "example.yaml").write_text(text)
    READERS[kinds[0]](tmp_path / "example.yaml")


@pytest.mark.parametrize(
    ("page", "language", "domains"),
    [
        ("describe-the-cluster", "csv", ("block-a", "rack-2")),
        ("reference/topology", "", ("spine", "leaf2")),
    ],
)
def test_topology_files_load(page, language, domains, tmp_path):
    text, *_ = PAGES[page].blocks(language)
    (tmp_path / "example").write_text(text)
    assert read_topology(tmp_path / "example").domains["gpu-017"] == domains


def test_the_planner_answers_as_shown(monkeypatch, capsys):
    [transcript] = PAGES["reference/diagnosis"].blocks("console")
    typed, answer = transcript.splitlines()
    _prompt, _echo, request, _pipe, _seatrial, *arguments = shlex.split(typed)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(request.encode())))
    assert exit_status(*arguments) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(answer)
