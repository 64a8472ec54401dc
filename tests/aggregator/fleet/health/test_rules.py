import json

import pytest

from seatrial_agent.probes.network.facts import NetworkFacts
from seatrial_aggregator.fleet.health.rule_fields import shape_of, variables
from seatrial_aggregator.fleet.health.rules import load_rules
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_common.errors import InputError
from tests.support.probed_node import ProbedNode
from tests.support.site_checks import install

HEALTH = NodeHealth(
    inventory=Inventory(hardware="h100-sxm-ib", driver="580.95"),
    facts={"gpu": {"gpus": [{"temperature": 41}, {"temperature": 72}]}},
)


def rules(folder, *entries):
    document = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "HealthRules", "rules": entries}
    (folder / "rules").mkdir()
    (folder / "rules/site.yaml").write_text(json.dumps(document))
    return load_rules([folder])


@pytest.mark.parametrize(
    ("rule", "statuses"),
    [
        ({"require": "gpu.gpus.all(g, g.temperature < 80)"}, ["pass"]),
        ({"require": "gpu.gpus.all(g, g.temperature < 60)"}, ["fail"]),
        ({"require": "inventory.driver.startsWith('570.')", "severity": "warn"}, ["warn"]),
        ({"when": "labels.pool == 'inference'", "require": "false"}, []),
        ({"when": "labels.pool == 'training' && name == 'n0'", "require": "false"}, ["fail"]),
        ({"when": "labels.rack == 'a'", "require": "true"}, ["unknown"]),
        ({"require": "gpu.gpus.all(g, g.memoryTemperature < 80)"}, ["unknown"]),
        ({"require": "host.disks.all(d, d.availableBytes > 0)"}, ["unknown"]),
        ({"require": "network.ports.all(p, p.active)"}, ["unknown"]),
        ({"require": "size(gpu.gpus)"}, ["unknown"]),
        ({"require": "[1,2,3,4,5,6,7,8,9].all(a, " * 9 + "true" + ")" * 9}, ["unknown"]),
    ],
)
def test_a_rule_passes_only_when_it_was_evaluated_and_held(tmp_path, rule, statuses):
    findings = rules(tmp_path, {"name": "ours", **rule}).judge("n0", HEALTH, {"pool": "training"})
    assert [finding.status for finding in findings] == statuses
    assert all(finding.entity.value == "ours" for finding in findings)


def test_a_violation_quotes_the_rule_and_the_operators_advice(tmp_path):
    loaded = rules(tmp_path, {"name": "a", "require": "1 > 2", "message": "Call facilities."})
    assert loaded.judge("n0", HEALTH, {})[0].message == "It does not meet `1 > 2`. Call facilities."


async def test_rules_see_what_the_real_probes_report(tmp_path, monkeypatch):
    node = ProbedNode(tmp_path, monkeypatch, gpus=2, ports=2)
    node.nvml.set(1, remapped_rows=9)
    loaded = rules(
        tmp_path,
        {"name": "rows", "require": "gpu.gpus.all(g, g.remappedUncorrectableRows <= 8)"},
        {"name": "ports", "require": "size(network.ports.filter(p, p.inFabric && p.active)) == 2"},
    )
    findings = loaded.judge("n0", await node.monitor().sweep(), {})
    assert [finding.status for finding in findings] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("entries", "advice"),
    [
        ([{"name": "a", "require": "gpus.all(g, true)"}], r"rules\[0\].require: .*'gpu'"),
        ([{"name": "a", "when": "1 +", "require": "true"}], r"rules\[0\].when: .*not valid CEL"),
        ([{"name": "a", "require": "true"}] * 2, r"rules\[1\].name: another rule"),
        ([{"name": "a", "require": "true", "severity": "warning"}], "Did you mean 'warn'"),
    ],
)
def test_a_mistake_is_refused_when_the_rules_are_loaded(tmp_path, entries, advice):
    with pytest.raises(InputError, match=f"site.yaml: .*{advice}"):
        rules(tmp_path, *entries)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("gpu.gpus.all(g, g.temprature < 80)", "'temperature'"),
        ("gpu.gpus.all(g, !has(g.remapFaild) || !g.remapFaild)", "'remapFailed'"),
        ("gpu.gpus.all(g, !('remapFaild' in g))", "'remapFailed'"),
        ("gpu.gpus.all(g, g.remap_failed)", "'remapFailed'"),
        ("gpu.gpus[0].counters['eccCorected'] < 9", "'eccCorrected'"),
        ("gpu.gpus.filter(g, true).map(g, g.nvlinks).all(n, size(n.state) > 0)", "'states'"),
        ("network.ports.exists(p, (p.pcie).widht < 16)", "'width'"),
        ("size(inventory.gpu) == 8", "'gpus'"),
        ("host.disks.all(d, d.availableByte > 0)", "'availableBytes'"),
        ("site['fan-speed'].metrics.rmp > 0", "'rpm'"),
        ("site['fan-sped'].status == 'pass'", "'fan-speed'"),
        ("gpu.gpus.temperature < 80", "a list has no field"),
    ],
)
@pytest.mark.parametrize("place", ["when", "require"])
def test_a_field_that_no_node_has_is_refused(tmp_path, source, advice, place):
    install(tmp_path, "fan-speed", "echo OK", metrics=[{"name": "rpm"}])
    with pytest.raises(InputError, match=rf"site.yaml: rules\[0\].{place}: .*{advice}"):
        rules(tmp_path, {"name": "a", "require": "true", place: source})


@pytest.mark.parametrize(
    "source",
    [
        "labels['any.thing/at-all'] == labels.pool && 'x' in labels",
        "network.ports.all(p, p.counters.symbol_error < 9 && 'mlx5_0' in [p.device])",
        "[{'a': 1}].all(gpu, gpu.a == 1)",
        "gpu.gpus.all(g, g.counters.all(name, g.counters[name] < 9))",
        "gpu.gpus.all(g, gpu.gpus.all(h, g.vbios == h.vbios))",
        "site.all(name, site[name].status == 'pass')",
    ],
)
def test_fields_that_only_a_node_can_tell_are_let_through(tmp_path, source):
    assert len(rules(tmp_path, {"name": "a", "require": source}).rules) == 1


def test_the_network_fields_that_rules_may_read_are_the_agents():
    allowed, made = variables([])["network"].fields, shape_of(NetworkFacts).fields
    port, made_port = allowed["ports"].items.fields, made["ports"].items.fields
    assert allowed.keys() == made.keys() - {"isCopy"}
    assert port.keys() - made_port.keys() == {"name", "active", "inFabric"}
    assert made_port.keys() - port.keys() <= {"pciPath", "wasInUse"}
    assert all(port[name] == made_port[name] for name in port.keys() & made_port.keys())
    assert allowed["interface"] == made["interface"]


async def test_a_rule_reads_a_site_checks_metric(tmp_path, monkeypatch):
    (tmp_path / "node").mkdir()
    node, catalog = ProbedNode(tmp_path / "node", monkeypatch, gpus=1, ports=1), tmp_path / "ours"
    install(catalog, "fan-speed", "echo 'OK | rpm=2900'", metrics=[{"name": "rpm"}])
    loaded = rules(catalog, {"name": "a", "require": "site['fan-speed'].metrics.rpm > 3000"})
    health = await node.monitor(catalog_dirs=(catalog,)).confirmed_sweep()
    assert [finding.status for finding in loaded.judge("n0", health, {})] == ["fail"]
