from dataclasses import replace
from random import Random

import pytest

from benchmarks.isolation import score
from benchmarks.isolation_lib import nvcre, two_pass
from benchmarks.isolation_lib.methods import seatrial
from benchmarks.isolation_lib.scenarios import SCENARIOS
from seatrial_catalog.results.faults import FabricFault


def names(*numbers):
    return [f"n{number:02}" for number in numbers]


class Oracle:
    """Fails any group that holds the whole of a fault."""

    def __init__(self, *faults):
        self.faults, self.rounds, self.tests = [set(names(*fault)) for fault in faults], 0, 0

    def __call__(self, groups):
        self.rounds += 1
        self.tests += len(groups)
        return [not any(fault <= set(group) for fault in self.faults) for group in groups]


@pytest.mark.parametrize(
    ("faults", "rounds", "tests", "blamed", "recorded"),
    [
        ([], 2, 9, [], []),
        ([[5]], 5, 15, names(5), []),
        ([[0, 4]], 5, 15, [], [(names(0, 1), names(4, 5))]),
        ([[0, 7]], 4, 13, [], []),
        ([[1, 9]], 2, 9, [], []),
        ([[0, 7], [13]], 4, 15, [], []),
    ],
)
def test_our_nvcre_gives_the_cases_worked_out_from_its_source(
    faults, rounds, tests, blamed, recorded
):
    oracle = Oracle(*faults)
    domains = {name: f"d{index // 8}" for index, name in enumerate(names(*range(64)))}
    assert nvcre.diagnose(domains, oracle) == (blamed, recorded)
    assert (oracle.rounds, oracle.tests) == (rounds, tests)


@pytest.mark.parametrize("count", [16, 17])
def test_two_pass_pairing_finds_faulty_nodes_in_two_rounds(count):
    oracle = Oracle([3], [11])
    assert two_pass.scan([names(*range(count))], oracle, Random(0)) == names(3, 11)
    assert oracle.rounds == 2


def test_a_verdict_is_exact_only_with_every_fault_and_nothing_else():
    case = SCENARIOS["both"].case(64, 0, chance=0)
    right = seatrial(case).verdict
    assert case.is_exact(right)
    extra = FabricFault(kind="unlocated", message="")
    for wrong in (
        {"failed": right.failed[1:]},
        {"passed": right.passed[1:]},
        {"fabric": ()},
        {"fabric": (*right.fabric, extra)},
    ):
        assert not case.is_exact(right.model_copy(update=wrong))


@pytest.mark.parametrize("key", SCENARIOS)
def test_the_planner_stays_near_its_targets_on_a_small_sample(key):
    scenario = SCENARIOS[key]
    # Twenty runs cannot show 99%, so this allows for their sampling error.
    slack = replace(
        scenario, exact=scenario.exact - 0.15, rounds=scenario.rounds and scenario.rounds + 1
    )
    assert (measured := score(seatrial, scenario, [64], range(20))).meets(slack), measured


@pytest.mark.parametrize(("size", "seed"), [(256, 6012), (256, 6013), (1024, 6019)])
def test_the_low_trials_that_any_large_fleet_has_are_no_faulty_spine(size, seed):
    case = SCENARIOS["nodes"].case(size, seed)
    assert case.is_exact(seatrial(case).verdict)
