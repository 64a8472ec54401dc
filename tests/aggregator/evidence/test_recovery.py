"""Which single-rail trials show that a fault above the leaves has gone."""

import pytest

from seatrial_aggregator.evidence.recovery import JudgedTrial, ran_well, site_of
from seatrial_catalog.results.faults import FabricFault, TrialRef

RACKS = {"abcd": ("east", "r1"), "efgh": ("east", "r2"), "wxyz": ("west", "r3")}
PLACES = {name: place for names, place in RACKS.items() for name in names}
IN_RACKS, ACROSS_RACKS, ACROSS_BLOCKS = "ab cd ef gh", "ae bf cg dh", "aw bx cy dz"
EACH, TOGETHER = (0, 1, 2, 3), (None,)


def sweep(pairs, rails, *, good=True):
    return [JudgedTrial(pair, rail, good) for rail in rails for pair in pairs.split()]


def has_gone(fault, shown_by, *later):
    fault = FabricFault(**fault, evidence=[TrialRef(round=0, trial=0)])
    return ran_well(fault, site_of(fault, PLACES, [shown_by]), PLACES, later)


@pytest.mark.parametrize(
    ("fault", "through", "beside"),
    [
        ({"kind": "uplink", "domains": ("east", "r1")}, ACROSS_RACKS, IN_RACKS),
        ({"kind": "uplink", "domains": ("east",)}, ACROSS_BLOCKS, ACROSS_RACKS),
        ({"kind": "spine", "domains": ("east",)}, ACROSS_RACKS, IN_RACKS),
        ({"kind": "spine", "domains": ()}, ACROSS_BLOCKS, ACROSS_RACKS),
    ],
)
@pytest.mark.parametrize("rail", [None, 0])
@pytest.mark.parametrize("found_on", [EACH, TOGETHER])
def test_it_takes_as_much_load_through_the_same_place(fault, through, beside, rail, found_on):
    found = fault | {"rail": rail}, sweep(through, found_on, good=False)
    assert has_gone(*found, sweep(through, EACH))
    assert has_gone(*found, sweep(through, TOGETHER))
    assert not has_gone(*found, sweep(beside, EACH))
    # Four trials at once, but one to a rail.
    assert not has_gone(*found, sweep(through[:2], EACH))
    assert not has_gone(*found, sweep(beside, EACH), sweep(through, EACH[1:]))
    assert has_gone(*found, sweep(beside, EACH), sweep(through, [0])) is (rail == 0)
    assert not has_gone(*found, sweep(through, [0], good=False) + sweep(through, EACH[1:]))


def test_a_rail_that_was_bad_everywhere_must_run_well_on_most_nodes():
    found = {"kind": "rail", "domains": (), "rail": 2}, sweep(IN_RACKS, [2], good=False)
    assert has_gone(*found, sweep(IN_RACKS, [2]))
    assert not has_gone(*found, sweep("ab cd", [2]))
    assert not has_gone(*found, sweep(IN_RACKS, [0, 1, 3]))
