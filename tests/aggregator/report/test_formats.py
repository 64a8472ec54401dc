"""What every format must carry, and that hostile text stays text in each."""

import csv
import html
import io
import json
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seatrial_aggregator.report.digest import complete, read_report
from seatrial_aggregator.report.exports.hostfile import caveats, hosts, hosts_to_exclude
from seatrial_aggregator.report.exports.junit import render_junit
from seatrial_aggregator.report.exports.spreadsheet import render_csv
from seatrial_aggregator.report.exports.worklist import worklist_of_report
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.next_steps import clear, take_out
from seatrial_aggregator.report.text.report import report_lines
from seatrial_aggregator.topology.hostlist import brief_ranges, expand, host_ranges
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_common.layout import command
from seatrial_common.text import printable
from tests.aggregator.report.scenes import SCENES, WARM, XID, crash, report_of
from tests.support.played import members, name, play, slow_nics

quick = settings(max_examples=40, derandomize=True, deadline=None)
NAMES = st.sets(st.from_regex(r"(gpu-|r[12]n|)0{0,2}[0-9]{1,2}(-ib|)|head", fullmatch=True))


def text(report):
    return " ".join(" ".join(report_lines(report)).split())


def rows(report):
    return list(csv.DictReader(io.StringIO(render_csv(report))))


def junit(report):
    return ElementTree.fromstring(render_junit(report))


@quick
@given(NAMES)
@example({"n9", "n10", "n09", "n010", "n099", "n100"})
def test_host_ranges_read_back_as_the_same_names(names):
    assert sorted(expand(host_ranges(names))) == sorted(names)
    shown, _, more = brief_ranges(names, width=20).partition(" and ")
    assert len(expand(shown)) + int(more.removesuffix(" more") or 0) == len(names)


@pytest.fixture(scope="module", autouse=True)
def scenes():
    """The first threshold raises the recursion limit, which must not happen inside `given`."""
    return list(map(report_of, SCENES))


@quick
@given(st.text(min_size=1))
@example('=HYPERLINK("x")')
@example(" @SUM(1);=2")
@example("]]><a>&\x00\x1b[2J\ufffe\u202e\r\n")
def test_any_name_or_message_stays_text(hostile):
    document = report_of("failed-workload").json_text()
    for plain in (name(1), name(5), "rank 0 died", "OOMKilled", "nightly", "rack-1", "test-4x"):
        document = document.replace(plain, json.dumps(hostile + plain)[1:-1])
    report = read_report(document)
    assert len(junit(report).findall(".//testcase")) == 10
    table = rows(report)
    assert len(table) == 9
    for cell in (cell for row in table for cell in row.values()):
        assert cell == printable(cell)
        assert not cell.lstrip().startswith(tuple("=+-@"))
    assert all(host[0].isalnum() and shlex.quote(host) == host for host in hosts(report))


def test_commands_pass_any_name_to_a_shell_as_one_word():
    names = ["-A", "a b", "$(echo x)", "it's", 'x";y', *map(name, range(12))]
    steps = [step.command for step in (take_out(report_of("passed"), names)[0], clear(names))]
    script = ['kubectl() { printf "%s\\n" "$@"; }', 'seatrial() { shift 3; printf "%s\\n" "$@"; }']
    script += [line for step in steps for line in command(step, indent=13)]
    said = subprocess.run(["sh"], input="\n".join(script), capture_output=True, text=True).stdout
    assert said.splitlines() == ["cordon", "--", *names, *names]


def test_only_a_node_that_is_blamed_is_offered_for_cordoning():
    for scene in SCENES:
        report = report_of(scene)
        steps = [step for fault in report.faults for step in fault.next_steps]
        cordoned = [n for s in steps if s.action == "cordon" for n in s.command.split()[2:]]
        assert sorted(cordoned) == list(report.failed_nodes)


def test_a_workload_run_offers_to_cordon_only_what_a_probe_saw():
    report = complete(report_of("node-faults").model_copy(update={"kind": "WorkloadRun"}))
    assert "kubectl cordon gpu-00006 Repair" in text(report)
    assert [step.action for step in report.faults[0].next_steps] == ["retest"]


@pytest.mark.parametrize("scale", ["diagnose", "intra-rack", "intra-node"])
@pytest.mark.parametrize("slow", [[name(3)], [name(n) for n in range(1, 9)]], ids=["one", "all"])
def test_a_missed_threshold_is_in_every_format_with_its_expression_and_value(scale, slow):
    report = play(
        members(8),
        ailing=(
            slow_nics(dict.fromkeys(slow, 1))
            if len(slow) == 1
            else lambda trial: 0.5 if trial.rail is None else 1
        ),
        thresholds={"busBandwidthGBps": "value >= 150"},
        testScale=scale,
    ).report()
    [missed] = report.faults[0].missed_thresholds
    assert (missed.metric, missed.expression) == ("busBandwidthGBps", "value >= 150")
    said = f'busBandwidthGBps was {missed.value:.1f}, which misses "value >= 150"'
    assert missed.value == pytest.approx(92, abs=1)
    assert said in text(report)
    assert said in "".join(junit(report).itertext())
    assert said in [row["missedThresholds"] for row in rows(report)]
    assert said in html.unescape(html_page(report).partition('id="map"')[0])
    assert any(said in " ".join(item.evidence) for item in worklist_of_report(report).items)


@pytest.mark.parametrize(("device", "words"), [("simulated", "SIMULATED"), ("cpu", "CPUs")])
def test_results_that_are_not_from_gpus_say_so_in_every_format(device, words):
    report = play(members(4, device=device)).report()
    assert words in text(report)
    assert words in " ".join(caveats(report))
    assert {row["devices"] for row in rows(report)} == {device}
    assert all(device in case.get("classname") for case in junit(report).iter("testcase"))


@pytest.mark.parametrize("scene", SCENES)
def test_junit_is_green_only_for_a_pass_and_counts_what_it_holds(scene):
    report = report_of(scene)
    root = junit(report)
    failures, errors = len(root.findall(".//failure")), len(root.findall(".//error"))
    assert (root.get("failures"), root.get("errors")) == (str(failures), str(errors))
    assert bool(failures) == (report.result == "FAILED")
    assert bool(failures or errors) == (report.result != "PASSED")


def test_the_hostfile_is_the_largest_group_in_topology_order():
    racks = ["rack-10", "rack-2", "rack-10", "rack-2", "rack-9", "rack-9"]
    fleet = [m.model_copy(update={"domains": (r,)}) for m, r in zip(members(6), racks, strict=True)]
    assert hosts(play(fleet).report()) == [name(n) for n in (2, 4, 5, 6, 1, 3)]


@pytest.mark.parametrize("count", [1, 8])
def test_a_node_with_an_earlier_fault_to_retest_is_offered_for_training_in_no_format(count):
    passed = report_of("passed")
    held, rest = passed.verdict.passed[:count], list(passed.verdict.passed[count:])
    report = passed.model_copy(update={"not_released_nodes": held})
    assert (hosts(report), hosts_to_exclude(report)) == (rest, list(held))
    assert [row["name"] for row in rows(report) if row["certifiedGroup"]] == rest
    [line] = [line for line in report_lines(report) if line.startswith("Not on")]
    assert line.endswith(host_ranges(held))
    assert host_ranges(passed.verdict.passed) not in re.findall(
        r'class="copyable"><code><span>([^<]*)', html_page(report)
    )


def test_what_exclude_leaves_crosses_no_fabric_fault():
    report = report_of("fabric-faults")
    assert sorted(map(len, report.verdict.certified_groups)) == [4, 12]
    assert hosts_to_exclude(report) == list(report.faults[0].nodes)
    assert hosts_to_exclude(report_of("passed")) == []


def test_a_remainder_of_one_node_is_not_shown_as_a_group():
    report = play(members(5, per_rack=5), testScale="full-scale", nodesPerJob=4).report()
    assert "Yes, on 4 of the 5 nodes together" in text(report)
    assert f"1 passed, but not as part of a group: {name(5)}" in text(report)


def test_an_inventory_is_kept_for_the_nodes_that_a_vendor_will_ask_about():
    inventory = report_of("node-faults").inventory
    assert {node: one.serial for node, one in inventory.items()} == {
        name(n): f"SN{n}" for n in (3, 6, 10)
    }


def test_a_large_troubled_fleet_fits_two_screens_with_its_answers_on_the_first():
    nics = slow_nics({name(n): n % 4 for n in range(7, 600, 31)})
    dead = {name(n) for n in range(11, 600, 97)}
    died = crash(exit_code=1, reason="Error", tail="a line\n" * 50)
    report = play(
        members(600, per_rack=32),
        ailing=lambda trial: died if dead & {*trial.nodes} else nics(trial),
        findings={name(n): (WARM,) for n in range(1, 600, 3)}
        | {name(n): (XID,) for n in range(2, 600, 19)},
        excluded={name(n): f"busy: pod team/job-{n}" for n in range(5, 600, 23)},
        nodesPerJob=64,
    ).report()
    lines = list(report_lines(report))
    assert len(report.failed_nodes) > 50
    assert len(report.faults) == 3
    assert len(lines) <= 100
    assert max(map(len, lines)) <= 80
    assert {line.split()[0] for line in lines[:24] if line} >= {"Can", "On", "Broken", "Next"}


def with_verdict(report, **changes):
    verdict = report.verdict.model_copy(update=changes)
    return complete(report.model_copy(update={"verdict": verdict, "result": verdict.result}))


def test_islands_with_no_certified_group_are_the_answer_to_where():
    report = report_of("passed")
    sides = (report.verdict.passed[:5], report.verdict.passed[5:])
    fault = FabricFault(kind="boundary", sides=sides, message="Slow between sides.")
    said = text(with_verdict(report, fabric=(fault,), certified_groups=()))
    assert "8 nodes: 8 passed; 1 fabric fault;" in said
    assert "Not across all 8 nodes: they form 2 islands, of 5 and 3." in said
    assert "5 in island A: gpu-[00001-00005] 3 in island B: gpu-[00006-00008]" in said
    [item] = worklist_of_report(with_verdict(report, fabric=(fault,))).items
    assert all(host_ranges(side) in " ".join(item.evidence) for side in sides)


def test_a_fault_takes_the_plain_yes_from_a_fleet_that_ran_well_together():
    fault = FabricFault(kind="unlocated", message="Slow under load.")
    assert "Can I train? With care" in text(with_verdict(report_of("passed"), fabric=(fault,)))


def test_a_run_of_which_kubernetes_holds_only_a_count_still_gives_it():
    bare = {"result": Result.RUNNING, "verdict": Verdict(), "devices": (), "categories": ()}
    said = text(report_of("passed").model_copy(update=bare))
    assert "8 nodes; no results yet" in said
    assert "Broken Not known yet." in said
