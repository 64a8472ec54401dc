from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.fleet.health.rules import CachedRules, HealthRules
from seatrial_aggregator.fleet.readiness import ReadinessCode, ReadinessSnapshot
from seatrial_aggregator.metrics import families
from seatrial_aggregator.metrics.families import NodeState
from seatrial_aggregator.metrics.readings import NodeReadings, series_of
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_common.text import printable
from tests.aggregator.metrics.support import MANIFESTS, Page

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def finding(status, code="Code"):
    return Finding(status=status, code=code, message="")


def page_of(*findings):
    readiness = ReadinessSnapshot({}).of("n", "gpu", findings, connected=True)
    node = NodeState("n", "gpu", True, findings, (), readiness)
    return Page("".join(families.of_nodes([node], NOW)))


def test_every_reason_for_a_readiness_is_documented():
    docs = (MANIFESTS.parents[1] / "docs/reference/metrics.md").read_text()
    assert [code for code in ReadinessCode if f"| `{code}` |" not in docs] == []


@given(st.text(max_size=30), st.sampled_from(['"} 1\nseatrial_made_up{a="', "\\", "\x1b[31m"]))
def test_a_code_from_a_node_stays_one_label(text, awkward):
    page = page_of(finding("warn", text + awkward))
    [sample] = page.families["seatrial_node_findings"]
    assert sample.labels["code"] == printable(text + awkward)
    assert page.families.keys() == page_of().families.keys()


def test_a_node_with_endless_findings_shows_only_the_worst():
    page = page_of(*(finding("warn", f"W{n}") for n in range(500)), finding("fail", "F" * 9999))
    codes = page.values("node_findings", "code")
    assert len(codes) == families.MOST_FINDINGS
    assert "F" * families.LONGEST_TEXT in codes


def test_odd_reading_names_cannot_crowd_out_the_fleets():
    def readings(node, name):
        where = {"category": "a/b", "scale": "intra-node", "certification": "c", "device": "gpu"}
        return NodeReadings(node=node, values={name: (1, None, "none")}, **where)

    odd = [readings(f"odd{n}", f"odd{n}_ratio") for n in range(100)]
    usual = [readings(node, "goodput_ratio") for node in ("n0", "n1")]
    names = Page("".join(families.of_readings(odd + usual))).families
    assert len(names) == families.MOST_READING_NAMES
    assert "seatrial_measured_goodput_ratio" in names


@pytest.mark.parametrize(
    ("metric", "series"),
    [
        ("hostToDeviceGBps", ("host_to_device_bytes_per_second", 1e9)),
        ("stepTimeSeconds", ("step_time_seconds", 1)),
        ("temperature", None),
        ('x{a="b"} 1\nyRatio', None),
        ("x" * 100 + "Ratio", None),
    ],
)
def test_a_reading_is_exported_only_under_a_plain_name_that_gives_its_unit(metric, series):
    assert series_of(metric) == series


def test_rules_judge_each_report_once(monkeypatch):
    def judge(self, name, health, labels):
        judged.append(health.busy)
        return [finding("fail", health.busy)]

    judged, rules = [], CachedRules(("a rule",))
    monkeypatch.setattr(HealthRules, "judge", judge)
    # Each report is freed before the next is made, which may then lie at the same address.
    for mark in "abc":
        health = NodeHealth(inventory=Inventory(hardware="h"), busy=mark)
        assert [rules.judge("n", health, {})[0].code for _ in range(2)] == [mark, mark]
        del health
    assert judged == list("abc")
    relabelled = NodeHealth(inventory=Inventory(hardware="h"), busy="d")
    for labels in ({}, {}, {"pool": "new"}):
        rules.judge("n", relabelled, labels)
    assert judged == list("abcdd")
