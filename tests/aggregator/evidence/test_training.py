"""What nodes say of their training is checked before it counts."""

import math

import pytest

from seatrial_aggregator.evidence.readings import Launched, TrialReader
from seatrial_aggregator.model import records
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.model.records import Member
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.training import RankTime, TrainingAccount
from tests.catalog.spec.test_training import resolved

SOUND = Goodput(
    ratio=0.9,
    steady_ratio=1,
    nvcre_ratio=1,
    wall_seconds=100,
    productive_seconds=90,
    steps=90,
    mean_step_seconds=1,
    tflops_per_gpu=400,
)


def node(ending=Ending.COMPLETED, *, goodput=SOUND, message="", **times):
    rank = RankTime(component="GPU 0", **{"compute_seconds": 0.9, **times})
    account = TrainingAccount(ranks=(rank,))
    return NodeResult(ending=ending, message=message, goodput=goodput, training=account)


def read(*results, shares_cores=False):
    by_name = dict(zip("abc", results, strict=False))
    inventory = Inventory(hardware="h100")
    members = {
        name: Member(name=name, device="gpu", inventory=inventory, shares_cores=shares_cores)
        for name in by_name
    }
    reader = TrialReader(resolved(), members, profiles=None)
    record = reader.read(Trial(tuple(by_name)), 1, Launched(by_name))
    return records.STEPS.validate_json(
        records.as_stored(records.RoundEnded(records=[record]))
    ).records[0]


@pytest.mark.parametrize(
    "change",
    [
        {"steady_ratio": math.nan},
        {"steady_ratio": 1.5},
        {"stall_seconds": math.inf},
        {"mean_step_seconds": 0},
        {"tflops_per_gpu": None},
    ],
)
def test_goodput_that_is_no_measurement_never_passes(change):
    unsound = node(goodput=SOUND.model_copy(update=change))
    assert read(unsound, unsound).outcome is Outcome.NOT_RUN


def test_every_node_must_give_its_account_and_the_worst_stands():
    assert read(node(), node(goodput=None)).outcome is Outcome.NOT_RUN
    record = read(node(), node(goodput=SOUND.model_copy(update={"steady_ratio": 0.94})))
    assert (record.reading("goodputRatio"), record.goodput_met) == (0.94, False)


def test_waiting_and_a_pause_that_all_shared_name_nobody():
    assert read(node(wait_seconds=9), node(), node()).stragglers == ()
    assert read(node(paused_seconds=30), node(paused_seconds=31)).stragglers == ()


def test_on_shared_cores_a_pause_counts_and_slow_compute_does_not():
    record = read(node(compute_seconds=2), node(paused_seconds=9), node(), shares_cores=True)
    assert [(one.node, one.cause) for one in record.stragglers] == [("b", "paused")]


def test_a_trial_that_lost_an_agent_names_no_straggler():
    record = read(node(Ending.LOST), node(Ending.CANCELLED, paused_seconds=50), node(Ending.FAILED))
    assert (record.outcome, record.stragglers) == (Outcome.NOT_RUN, ())


def test_the_node_that_died_speaks_for_the_trial_and_not_its_bystander():
    bystander = node(Ending.FAILED, message="CPU 0: Connection closed by peer [192.0.2.2]:4031")
    record = read(bystander, node(Ending.FAILED, message="a rank was ended by signal 9"))
    assert record.message.startswith("b: ")


@pytest.mark.parametrize(
    "other", [Ending.LOST, Ending.BUSY, Ending.INCONCLUSIVE, Ending.SETUP_ERROR]
)
def test_no_trouble_of_a_partner_hides_wrong_data(other):
    assert read(node(other), node(Ending.CORRUPT)).outcome is Outcome.CORRUPT
