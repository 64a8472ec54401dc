"""Any one trial may go wrong by chance, and must not change the verdict.

Small racks are the hard case: there, one such trial beside a faulty node is half of the rack.
"""

from dataclasses import replace

import pytest

from seatrial_aggregator.model.planning import Outcome, TrialResult
from tests.aggregator.diagnosis.planner.driving import QUIET, diagnose, fleet, modelled

STEADY = replace(QUIET, noise=0.005)
RACK = ("rack-2",)


def cluster(nodes, faults):
    """The model takes one trial of a node at a time, which changes nothing without capacities."""
    run = modelled(nodes, STEADY, **faults)
    return lambda trials: [result for trial in trials for result in run([trial])]


def named(run):
    fabric = [(fault.kind, fault.domains, fault.rail) for fault in run.verdict.fabric]
    return run.failed, fabric, run.named("undecided")


def with_one_spoilt(rounds):
    """The rounds up to each trial that completed, with that trial slow or crashed."""
    for number, results in enumerate(rounds):
        for one in (result for result in results if result.bus_gbps):
            slow = replace(one, bus_gbps=one.bus_gbps * 0.55)
            for spoilt in (slow, TrialResult(one.trial, Outcome.FAILED)):
                yield [*rounds[:number], [spoilt if each is one else each for each in results]]


def assert_always_named(nodes, faults, expected, **options):
    clean = diagnose(nodes, cluster(nodes, faults), **options)
    assert named(clean) == expected
    for rounds in with_one_spoilt(clean.rounds):
        assert named(diagnose(nodes, cluster(nodes, faults), rounds, **options)) == expected, rounds


@pytest.mark.parametrize("racks", [(2, 2, 2, 2), (3, 2, 2), (1, 3, 2, 4)])
@pytest.mark.parametrize("effect", [0.5, Outcome.FAILED])
def test_a_faulty_node_is_not_taken_for_its_rack(racks, effect):
    assert_always_named(fleet(*racks), {"nodes": {"n5": effect}}, ({"n5": ()}, [], set()))


@pytest.mark.parametrize("racks", [(2, 2, 2, 2), (3, 3, 3), (4, 4, 4), (1, 2, 2, 3)])
def test_a_slow_uplink_is_not_taken_for_its_rack_or_for_the_spine(racks):
    expected = ({}, [("uplink", RACK, None)], set())
    assert_always_named(fleet(*racks), {"uplinks": {RACK: 0.5}}, expected)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_slow_nic_does_not_pass_as_a_slow_leaf(parallel):
    nodes, expected = fleet(2, 2, 2, 2, rails=4), ({"n7": ("rail-1",)}, [], set())
    assert_always_named(nodes, {"nics": {("n7", 1): 0.5}}, expected, parallel_rails=parallel)


@pytest.mark.parametrize(("racks", "parallel"), [((4, 4, 4), False), ((3, 3, 3), True)])
def test_a_slow_leaf_is_named_on_its_own_rail(racks, parallel):
    nodes, expected = fleet(*racks, rails=4), ({}, [("rail", RACK, 1)], set())
    assert_always_named(nodes, {"leaves": {(RACK, 1): 0.5}}, expected, parallel_rails=parallel)


def test_the_neighbour_of_a_slow_node_passes():
    nodes, expected = fleet(2, 2, 2, 2, rails=2), ({"n7": ()}, [], set())
    assert_always_named(nodes, {"nodes": {"n7": 0.5}}, expected, parallel_rails=True)


def test_two_slow_nics_are_not_taken_for_their_host():
    faults = {"nics": {("n5", 1): 0.5, ("n5", 3): 0.5}, "leaves": {(("rack-0",), 2): 0.5}}
    expected = ({"n5": ("rail-1", "rail-3")}, [("rail", ("rack-0",), 2)], set())
    assert_always_named(fleet(4, 4, rails=4), faults, expected, parallel_rails=True)
