"""The order of a heatmap's rows is what makes a boundary visible."""

import json
import random
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis.as_report import as_report
from seatrial_aggregator.analysis.report import analyze
from seatrial_aggregator.report.html.heatmap import heatmaps
from seatrial_aggregator.report.html.ordering import clusters
from tests.aggregator.report.runs import CRASH, SLOW_NIC, UPLINK, run
from tests.support.needs import samples

TROUBLED = "h100-17-nodes-troubled.tar.gz"


def drawn(report):
    return {one.title: one for one in heatmaps(report, report.categories[0])}


@pytest.fixture(scope="module")
def troubled():
    return as_report(analyze([samples("pairwise") / TROUBLED]))


@pytest.mark.parametrize("told", [True, False], ids=["by the verdict", "by the figures alone"])
def test_the_troubled_cluster_is_two_fast_squares_and_two_slow_rectangles(troubled, told):
    sides = json.loads((samples("pairwise") / "expected.json").read_text())[TROUBLED]["boundary"]
    if not told:
        verdict = troubled.verdict.model_copy(update={"fabric": ()})
        troubled = troubled.model_copy(update={"verdict": verdict})
    heatmap = drawn(troubled)["Pairs, by node"]
    assert heatmap.labels == sides[0] + sides[1]
    assert [(band.start, band.size) for band in heatmap.bands] == [(0, 9), (9, 8)]
    inside = {tile.shade for tile in heatmap.tiles if (tile.row < 9) == (tile.column < 9)}
    across = {tile.shade for tile in heatmap.tiles if (tile.row < 9) != (tile.column < 9)}
    assert (inside, across) == ({"fast"}, {"slowest", "broken", "hung"})


def test_a_healthy_spread_draws_no_boundary():
    report = as_report(analyze([samples("pairwise") / "h100-10-nodes-healthy.tar.gz"]))
    maps = [one for category in report.categories for one in heatmaps(report, category)]
    assert [(one.bands, {tile.shade for tile in one.tiles}) for one in maps] == [([], {"fast"})] * 2


@given(st.lists(st.integers(0, 3), min_size=3, max_size=24), st.integers())
def test_shuffled_islands_come_out_whole(sides, seed):
    draw, side = random.Random(seed), {f"n{place}": one for place, one in enumerate(sides)}
    shares = {
        frozenset((a, b)): draw.uniform(0.88, 1.05) if side[a] == side[b] else draw.uniform(0, 0.7)
        for a, b in combinations(side, 2)
    }
    found = clusters(list(side), shares)
    assert sorted(found) == sorted([n for n in side if side[n] == one] for one in set(sides))
    assert list(map(len, found)) == sorted(map(len, found), reverse=True)


def test_one_dead_path_splits_no_island():
    names = list("abcdefgh")
    shares = dict.fromkeys(map(frozenset, combinations(names, 2)), 1.0) | {frozenset("ab"): 0}
    assert clusters(names, shares) == [names]


def test_a_slow_uplink_is_a_cross_with_a_fast_centre():
    heatmap = drawn(run(UPLINK))["Pairs, by rack"]
    rack = heatmap.labels.index("rack-2")
    assert any(tile.bad for tile in heatmap.tiles)
    for tile in heatmap.tiles:
        assert (tile.shade != "fast") == tile.bad == ((tile.row == rack) != (tile.column == rack))


def test_failed_nodes_mark_their_own_pairs_and_not_their_racks():
    maps = drawn(run(SLOW_NIC, CRASH))
    assert {tile.shade for tile in maps["Pairs, by rack"].tiles} == {"fast"}
    by_node = maps["Pairs, by node"]
    bad = [{by_node.labels[t.row], by_node.labels[t.column]} for t in by_node.tiles if t.bad]
    assert bad
    assert all(pair & {"gpu-0006", "gpu-0011"} for pair in bad)
