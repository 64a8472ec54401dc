"""The rail-level model's own physics and scoring, with no planner involved."""

from random import Random
from statistics import fmean

import pytest

from benchmarks.isolation_lib.rail_cluster import NIC_GBPS, Dropout, FabricPart, RailPhysics
from benchmarks.isolation_lib.rail_scenarios import RAIL_SCENARIOS, RailCase
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_catalog.results.faults import FabricFault, FailedNode, Symptom
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.verdict import Verdict

BLOCK, RACK = ("block-0",), ("block-0", "rack-0")


def quiet(**physics):
    return RailCase(192, RailPhysics(noise=0, chance=0, **physics), Random(0))


def pair(one, other, rail=None):
    return Trial((f"n{one:05}", f"n{other:05}"), rail)


def shares(case, distance, count=16, rail=5):
    """Of the first nodes of the first rack, each paired with the node that far along."""
    results = case.cluster().run([pair(at, at + distance, rail) for at in range(count)])
    return [round(result.bus_gbps / NIC_GBPS, 2) for result in results]


@pytest.mark.parametrize(
    "trials",
    [[pair(0, 1, 2), pair(1, 2, 2)], [pair(0, 1), pair(1, 2, 2)], [pair(0, 0)], [pair(0, 1, 8)]],
)
def test_a_round_that_uses_a_rail_twice_or_one_too_many_is_refused(trials):
    with pytest.raises(ValueError, match="rail"):
        quiet().cluster().run(trials)


def test_a_short_uplink_shows_only_under_load_and_on_its_rail():
    case = quiet()
    case.faults.short_links[FabricPart("uplink", RACK, 5)] = 0.75
    assert set(shares(case, 16)) == set(shares(case, 64)) == {0.75}
    assert set(shares(case, 16, count=12)) == set(shares(case, 16, rail=4)) == {1}


@pytest.mark.parametrize(("carries_exits", "leaving"), [(False, 1), (True, 0.5)])
def test_a_spine_slows_its_racks_and_may_slow_what_leaves_them(carries_exits, leaving):
    case = quiet(spine_carries_exits=carries_exits)
    case.faults.slow_links[FabricPart("spine", BLOCK, None)] = 0.5
    assert [shares(case, distance, 1)[0] for distance in (1, 16, 64)] == [1, 0.5, leaving]


def test_oversubscription_spares_a_ring_in_rack_order():
    case = quiet(rack_oversubscription=2)
    assert set(shares(case, 16)) == {0.5}
    [ring] = case.cluster().run([Trial(tuple(node.name for node in case.nodes))])
    assert ring.bus_gbps == pytest.approx(8 * NIC_GBPS)


def test_only_loaded_flows_collide():
    case = quiet(collisions=0.03)
    assert fmean(share < 1 for _ in range(200) for share in shares(case, 16)) == pytest.approx(
        0.03, abs=0.01
    )
    assert {shares(case, 16, 1)[0] for _ in range(200)} == {1}


def test_a_node_that_drops_out_is_reported_after_the_trial_that_it_missed():
    case = quiet()
    case.faults.dropouts["n00000"] = Dropout(1, for_good=True, reported=True)
    outcomes = [case.cluster().run([pair(0, 1)])[0].outcome for _ in range(2)]
    assert outcomes == [Outcome.COMPLETED, Outcome.NOT_RUN]
    assert [node.name for node in case.labelled if node.unavailable] == ["n00000"]
    with pytest.raises(ValueError, match="unavailable"):
        case.cluster().run([pair(0, 1)])


def failed(name, *components):
    return FailedNode(name=name, symptom=Symptom.SLOW, parts=tuple(map(Part.named, components)))


def test_a_verdict_is_exact_only_with_every_part_and_nothing_else():
    case = quiet()
    case.faults.nics = {("n00000", 1): 0.5, ("n00000", 2): Outcome.FAILED}
    case.faults.short_links[FabricPart("uplink", RACK, 5)] = 0.5
    case.faults.dropouts["n00001"] = Dropout(0, for_good=True, reported=False)
    case.cluster().run([pair(1, 2)])
    uplink = FabricFault(kind="uplink", domains=RACK, rail=5)
    right = Verdict(
        passed=tuple(node.name for node in case.nodes[2:]),
        failed=(failed("n00000", "rail-1", "rail-2"),),
        fabric=(uplink,),
    )
    assert case.is_exact(right)
    for wrong, healthy_named in (
        ({"failed": (failed("n00000", "rail-1"),)}, 0),
        ({"failed": (failed("n00000"),)}, 0),
        ({"failed": (failed("n00000", "rail-1", "rail-2", "rail-3"),)}, 1),
        ({"failed": (*right.failed, failed("n00001"))}, 1),
        ({"passed": (*right.passed, "n00001")}, 0),
        ({"passed": right.passed[1:]}, 0),
        ({"fabric": (uplink.model_copy(update={"rail": None}),)}, 1),
        ({"fabric": (uplink, FabricFault(kind="unlocated"))}, 0),
    ):
        verdict = right.model_copy(update=wrong)
        assert (case.is_exact(verdict), case.blamed_wrongly(verdict)) == (False, healthy_named)


def test_passing_a_corrupting_node_counts_once_its_wrong_data_was_seen():
    case = quiet()
    case.faults.corrupting.add(("n00000", 3))
    verdict = Verdict(passed=("n00000",))
    for rail, seen in ((2, False), (3, True)):
        for _ in range(20):
            case.cluster().run([pair(0, 1, rail)])
        assert case.passed_wrong_data(verdict) is seen


@pytest.mark.parametrize("key", RAIL_SCENARIOS)
def test_a_case_is_the_same_for_the_same_seed(key):
    one, other = (RAIL_SCENARIOS[key].case(192, 3) for _ in range(2))
    assert (one.faults, one.physics) == (other.faults, other.physics)
    assert one.cluster().run([pair(0, 1)]) == other.cluster().run([pair(0, 1)])
