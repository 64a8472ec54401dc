"""The judge of a fixed scale, driven directly."""

from collections import Counter

import pytest

from seatrial_aggregator.diagnosis.fixed_scale import FixedScaleStrategy
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.planning import Node, Outcome
from seatrial_aggregator.model.records import Admitted, Member, NodeFailureLog, TrialRecord
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.protocol.trials import Reading
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_catalog.spec.training import TFLOPS

CATALOG = load_entries()
GEMM = {"categories": [{"domain": "compute", "variant": "gemm"}]}
GROUPS = {
    "categories": [{"domain": "communication", "variant": "nccl-all-reduce"}],
    "testScale": "full-scale",
    "nodesPerJob": 4,
}
CRASH = {"outcome": Outcome.FAILED}


def judged(count, spec, result):
    """The conclusion, and how often each group ran. `result` gives a trial's fields by its turn."""
    [category] = resolve(CertificationSpec.model_validate(spec), CATALOG)
    nodes = [Node(f"n{place}") for place in range(count)]
    inventory = Inventory(hardware="h100")
    admitted = Admitted(
        members=[Member(name=n.name, device="gpu", inventory=inventory) for n in nodes]
    )
    rounds, turns = [], Counter()
    while True:
        judge = FixedScaleStrategy(References(category, admitted, rounds), nodes, rounds)
        if not (groups := [trial.nodes for trial in judge.next_round()]):
            return judge.conclude(), turns
        fields = [{"outcome": Outcome.COMPLETED} | (result(g, turns[g]) or {}) for g in groups]
        rounds.append([TrialRecord(nodes=g, **f) for g, f in zip(groups, fields, strict=True)])
        turns.update(groups)


def gpus(*slow):
    values = {f"GPU {gpu}": 400 if gpu in slow else 700 for gpu in range(8)}
    return {"readings": [Reading(metric=TFLOPS, value=v, component=c) for c, v in values.items()]}


@pytest.mark.parametrize(("count", "trials"), [(1, 7), (1000, 3)])
def test_one_crash_is_chance_and_a_small_fleet_takes_longer_to_show_it(count, trials):
    conclusion, turns = judged(count, GEMM, lambda g, turn: (g, turn) == (("n0",), 0) and CRASH)
    assert (len(conclusion.verdict.passed), turns["n0",]) == (count, trials)


def test_a_node_that_crashes_in_every_third_trial_fails():
    conclusion, _ = judged(2, GEMM, lambda group, turn: "n0" in group and turn % 3 == 0 and CRASH)
    assert [node.name for node in conclusion.verdict.failed] == ["n0"]


@pytest.mark.parametrize("count", [2, 300])
def test_nodes_that_all_crash_but_one_are_not_each_others_excuse(count):
    conclusion, _ = judged(count, GEMM, lambda group, _: "n0" not in group and CRASH)
    assert (conclusion.verdict.passed, len(conclusion.verdict.failed)) == (("n0",), count - 1)


@pytest.mark.parametrize(("count", "slow"), [(1, [3]), (4, [3]), (4, range(8))])
def test_each_slow_gpu_is_named(count, slow):
    conclusion, _ = judged(count, GEMM, lambda group, _: gpus(*slow) if "n0" in group else gpus())
    [failed] = conclusion.verdict.failed
    assert (failed.name, failed.components) == ("n0", tuple(f"GPU {gpu}" for gpu in slow))


def test_a_node_that_is_slow_on_another_gpu_each_time_fails_as_a_whole():
    conclusion, _ = judged(4, GEMM, lambda group, turn: gpus(turn) if "n0" in group else gpus())
    assert [(node.name, node.parts) for node in conclusion.verdict.failed] == [("n0", ())]


def test_overlapping_groups_that_keep_failing_blame_no_node():
    conclusion, _ = judged(11, GROUPS, lambda group, _: "n7" in group and CRASH)
    verdict = conclusion.verdict
    assert (conclusion.failed, verdict.failed, len(verdict.undecided)) == (True, (), 7)


def test_a_gpu_that_finds_its_own_data_wrong_fails_and_its_group_runs_without_it():
    wrong = {
        "outcome": Outcome.CORRUPT,
        "corrupt_parts": ["GPU 2"],
        "failure_log": NodeFailureLog.model_construct(node_name="n1"),
    }
    conclusion, _ = judged(4, GROUPS, lambda group, _: "n1" in group and wrong)
    [failed] = conclusion.verdict.failed
    assert (failed.name, failed.components, failed.symptom) == (
        "n1",
        ("GPU 2",),
        Symptom.WRONG_DATA,
    )
    assert conclusion.verdict.certified_groups == (("n0", "n2", "n3"),)
