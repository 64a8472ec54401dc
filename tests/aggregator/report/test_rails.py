"""What a report makes of single-rail trials, and of faults that name a rail or a spine."""

import json
from dataclasses import replace
from functools import cache

import pytest

from seatrial_aggregator.diagnosis.progress import progress_of
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.records import RailRecord
from seatrial_aggregator.model.report_parts import RailState
from seatrial_aggregator.report.bundle.excerpting import only_nodes
from seatrial_aggregator.report.digest import read_report
from seatrial_aggregator.report.exports.junit import render_junit
from seatrial_aggregator.report.exports.spreadsheet import render_csv
from seatrial_aggregator.report.html import node_index
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.html.rail_table import rail_table
from seatrial_aggregator.report.html.standings import standings
from seatrial_aggregator.report.text.rails import rail_lines, troubled_rows
from seatrial_aggregator.report.text.report import report_lines
from seatrial_catalog.results.faults import FabricFault, TrialRef
from seatrial_catalog.results.health import CounterRise
from seatrial_catalog.results.verdict import Oversubscription
from tests.aggregator.report.rail_runs import failed, swept, troubled
from tests.support.played import members, name
from tests.support.report_schema import assert_fits_the_schema
from tests.support.simulated import ALL_REDUCE

FORMATS = [lambda r: " ".join(" ".join(report_lines(r)).split()), html_page]


@cache
def report():
    return troubled(members(16)).report()


def cells(of, node):
    [row] = [row for row in of.categories[0].rail_matrix if row.node == name(node)]
    return [(cell.state, cell.share and round(cell.share, 2)) for cell in row.rails]


GOOD = (RailState.GOOD, 1)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (1, [GOOD] * 4),  # It partnered node 2, and a node behind the bad leaf.
        (2, [("bad-nic", None), GOOD, ("bad-nic", 0.5), GOOD]),
        (5, [GOOD, ("bad-leaf", 0.4), GOOD, GOOD]),
        (9, [GOOD, GOOD, ("bad-uplink", 0.7), GOOD]),
        (13, [GOOD, GOOD, GOOD, ("unmeasured", None)]),
    ],
)
def test_each_nic_has_its_own_speed_and_state(node, expected):
    assert cells(report(), node) == expected


def test_a_rail_that_never_ran_well_is_not_good_though_nothing_is_blamed():
    unexplained = swept(members(8), lambda trial: 0.5 if trial.rail == 1 else 1).report()
    assert cells(unexplained, 3) == [GOOD, ("bad", 0.5), GOOD, GOOD]


@pytest.mark.parametrize("rails", [(2,), ()], ids=["nic", "node"])
def test_a_bad_trial_with_a_blamed_partner_does_not_measure_a_nic(rails):
    def share(trial):
        return 0.5 if name(2) in trial.nodes and trial.rail == 2 else 1

    found = swept(members(8), share, strides=[1], failed=[failed(name(2), *rails)]).report()
    assert cells(found, 1)[2] == ("unmeasured", None)
    assert cells(found, 2)[2] == ("bad-nic" if rails else "bad", 0.5)


def test_the_matrix_is_in_the_json_and_an_excerpt_has_only_its_own_rows():
    text = report().json_text()
    assert_fits_the_schema(json.loads(text))
    row = json.loads(text)["categories"][0]["railMatrix"][1]
    assert row["rails"][2] == {"state": "bad-nic", "busBandwidthGBps": 25, "expectedGBps": 50}
    assert read_report(text).categories[0].rail_matrix == report().categories[0].rail_matrix
    excerpt = only_nodes(report(), [name(2)])
    assert [row.node for row in excerpt.categories[0].rail_matrix] == [name(2)]
    assert cells(excerpt, 2) == cells(report(), 2)


def test_text_has_only_the_nodes_with_something_to_show():
    rows = troubled_rows(report().categories[0].rail_matrix)
    shown = [range(5, 9), range(9, 13), [2], [13]]
    assert [row.nodes for row in rows] == [tuple(map(name, numbers)) for numbers in shown]
    lines = [line.split() for line in rail_lines(report().categories[0].rail_matrix)]
    assert [name(2), "0N", "100", "50N", "100"] in lines
    assert not list(rail_lines(swept(members(8)).report().categories[0].rail_matrix))


def test_a_large_fleets_good_nodes_share_a_row_for_each_rack():
    large = troubled(members(192, per_rack=16)).report()
    table = rail_table(large, large.categories[0])
    assert len(table.rows) == 4 + 10


def test_a_large_page_keeps_the_bad_trials_and_all_those_of_a_failed_node(monkeypatch):
    def listed():
        return node_index.evidence(report(), standings(report()), {})["trials"]

    ran = [trial for trials in report().categories[0].rounds for trial in trials]
    assert len(listed()) == len(ran)
    monkeypatch.setattr(node_index, "_MOST_TRIALS", 10)
    assert len(listed()) == sum(not one.passed or name(2) in one.nodes for one in ran)


def test_a_node_is_cleared_only_when_every_rail_has_run_well():
    def share(trial):
        return 0.5 if trial.nodes == (name(1), name(2)) and trial.rail == 3 else 1

    played = swept(members(8), share)
    steps = played.report().categories[0].narrowing
    assert [(step.cleared, step.suspects) for step in steps] == [(6, 2), (8, 0), (8, 0)]


def test_progress_counts_a_node_once_however_many_rails_it_runs():
    run = swept(members(8), strides=[1]).state
    [state] = run.categories
    running = replace(run, categories=(replace(state, conclusion=None, ended_at=None),))
    trials = [Trial((name(1), name(2)), rail) for rail in range(4)]
    progress = progress_of(running, trials, [[True] * len(state.rounds[0])])
    assert progress.doing.endswith("4 trials on 2 nodes")
    assert progress.round.cleared == 8


@pytest.mark.parametrize(
    ("fault", "title", "count"),
    [
        ({"kind": "spine", "domains": ()}, "Spine of the fleet", 8),
        ({"kind": "spine", "domains": (), "rail": 0}, "Spine of the fleet on rail 0", 8),
        ({"kind": "rail", "domains": (), "rail": 0}, "Rail 0 of the fleet", 8),
        ({"kind": "uplink", "domains": ["rack-2"], "rail": 0}, "Uplink of rack-2 on rail 0", 4),
    ],
)
def test_a_fabric_fault_names_its_rail_and_the_nodes_that_it_affects(fault, title, count):
    found = swept(members(8), fabric=[FabricFault(**fault)]).report()
    [shown] = found.faults
    assert (shown.title, len(shown.nodes)) == (title, count)
    assert [step.action for step in shown.next_steps] == ["retest"]
    assert all(title in render(found) for render in (*FORMATS, render_csv))


@pytest.mark.parametrize("render", [*FORMATS, render_csv, render_junit])
@pytest.mark.parametrize("others", [[], [failed(name(5), 1)]], ids=["alone", "folded"])
def test_every_bad_nic_of_a_node_is_shown(render, others):
    found = swept(members(8), failed=[failed(name(2), 0, 1, 2, 3), *others]).report()
    shown = render(found).partition('id="map"')[0]
    assert all(f"mlx5_{number}" in shown for number in range(4))


def with_details():
    """Node 2 sends slowly on rail 2 in the first round, and two counters rise in every trial."""
    slow = failed(name(2), 2).model_copy(
        update={"category": ALL_REDUCE, "evidence": (TrialRef(round=0, trial=2),)}
    )
    played = swept(
        members(8), lambda t: 0.5 if (t.nodes[1], t.rail) == (name(2), 2) else 1, failed=[slow]
    )
    rises = (
        CounterRise("mlx5_2/1", "port_xmit_discards", 90),
        CounterRise("mlx5_2/1", "symbol_error", 12, significant=True),
    )
    [state] = played.state.categories
    rounds = tuple(
        tuple(
            replace(
                one,
                rail_record=RailRecord((24.5, 25.5), (49.0, 25.0), 1.2e-5),
                counter_rises={one.nodes[1]: rises},
            )
            for one in records
        )
        for records in state.rounds
    )
    run = replace(played.state, categories=(replace(state, rounds=rounds),))
    return replace(played, state=run).report()


def test_only_a_bad_trial_keeps_its_details_and_a_good_one_its_telling_counters():
    found = with_details()
    assert_fits_the_schema(json.loads(found.json_text()))
    _, good, bad, *_ = read_report(found.json_text()).categories[0].rounds[0]
    assert (bad.samples_gbps, bad.sent_gbps) == ((24.5, 25.5), (49, 25))
    assert (bad.latency_seconds, len(bad.counter_rises[name(2)])) == (1.2e-5, 2)
    assert (good.samples_gbps, good.sent_gbps, good.latency_seconds) == (None, None, None)
    assert [one.counter for one in good.counter_rises[name(2)]] == ["symbol_error"]


@pytest.mark.parametrize("render", FORMATS)
def test_a_faults_evidence_has_both_directions_and_the_counters(render):
    shown = render(with_details()).partition('id="map"')[0]
    for fact in (f"{name(2)} sent 25.0", "24.5 to 25.5", "12.0 us", "symbol_error rose by 12"):
        assert fact in shown


@pytest.mark.parametrize("render", FORMATS)
def test_oversubscription_and_noise_are_told_and_fail_nothing(render):
    tier = Oversubscription(level=1, ratio=2)
    found = swept(members(8), oversubscribed=[tier], noise=0.25).report()
    assert (found.result, found.faults, len(found.verdict.remarks)) == ("PASSED", (), 2)
    assert all(remark in render(found) for remark in found.verdict.remarks)
