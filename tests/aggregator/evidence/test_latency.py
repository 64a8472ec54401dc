"""A ring's latency grows with its ranks, and is no fault."""

from dataclasses import replace
from random import Random

import pytest

from seatrial_aggregator.evidence.latency import MOST_GAIN, gain_of_sweep
from seatrial_aggregator.report.text.headline import can_train
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.spec.collectives import Collective
from tests.support.played import GPUS, members, play
from tests.support.simulated import certify, fleet, trials

SWEEP = (1 << 29, 1 << 31, 1 << 33)
NIC_GBPS = 46
EFA_HOP = 79e-6


def timings(nodes, *, sizes=SWEEP, ranks=GPUS, hop=EFA_HOP, speed=1, stall=0, noise=0, seed=0):
    """By NCCL's model of an all-reduce."""
    world, random = nodes * ranks, Random(seed)
    latency = 2 * (world - nodes) * 1.9e-6 + 2 * (nodes - 1) * hop + stall
    pace = 2 * (world - 1) / world / (NIC_GBPS * ranks * speed * 1e9)
    return tuple(
        SizeTiming(size_bytes=size, seconds=(latency + size * pace) * random.gauss(1, noise))
        for size in sizes
    )


def certified(count, *, large=None, options=None, **how):
    """The report on an EFA fleet. `large` is how its groups of more than a rack differ."""

    def ailing(trial):
        nodes, ranks = len(trial.nodes), GPUS if trial.rail is None else 1
        own = how | (large or {}) if nodes > 8 else how
        swept = timings(nodes, ranks=ranks, noise=0.01, seed=str(trial), **own)
        return NodeResult(ending=Ending.COMPLETED, timings=swept, planned_sizes=len(swept))

    on_efa = [
        one.model_copy(update={"inventory": one.inventory.model_copy(update={"fabric": "efa"})})
        for one in members(count, per_rack=8)
    ]
    return play(on_efa, ailing=ailing, **options or {}).report()


def closing(report):
    return max(trials(report), key=lambda trial: len(trial.nodes))


# Messages of 512 MiB give 32 nodes the share of latency that 512 have at 8 GiB.
SHORT = (1 << 25, 1 << 27, 1 << 29)


@pytest.mark.parametrize("sizes", [SHORT, SHORT[-1:], (1 << 22, 1 << 24)])
def test_a_healthy_large_group_is_certified_and_reported_as_it_was_measured(sizes):
    report = certified(32, sizes=sizes)
    assert (report.result, list(map(len, report.verdict.certified_groups))) == ("PASSED", [32])
    assert closing(report).bus_gbps < 0.55 * NIC_GBPS * GPUS
    assert (closing(report).expected_gbps or 0) < 1.15 * closing(report).bus_gbps


@pytest.mark.parametrize("large", [{"speed": 0.5}, {"stall": 0.05}])
def test_a_large_group_with_slow_links_or_a_stall_is_still_slow(large):
    report = certified(32, sizes=SHORT, large=large)
    assert report.result == "FAILED"
    assert closing(report).passed is False


def test_the_smallest_trials_are_compared_as_measured_though_they_are_all_latency():
    def ailing(trial):
        hop = 12e-6 if "gpu-00003" in trial.nodes else 4e-6
        swept = timings(len(trial.nodes), sizes=(1 << 16, 1 << 18), hop=hop)
        return NodeResult(ending=Ending.COMPLETED, timings=swept, planned_sizes=2)

    verdict = play(members(24, per_rack=8), ailing=ailing, minGroupSize=4).report().verdict
    assert [node.name for node in verdict.failed] == ["gpu-00003"]


def test_a_threshold_is_held_to_what_was_measured():
    options = {"thresholds": {"busBandwidthGBps": "value > 120"}}
    assert closing(certified(32, sizes=SHORT, options=options)).missed_thresholds


@pytest.mark.parametrize(("nodes", "hop"), [(1024, 4e-6), (128, EFA_HOP), (256, EFA_HOP)])
def test_the_links_rate_is_recovered_through_noise(nodes, hop):
    for seed in range(100):
        swept = timings(nodes, ranks=8, hop=hop, noise=0.01, seed=seed)
        gain = gain_of_sweep(swept, Collective.ALL_REDUCE, nodes=nodes, ranks_per_node=8)
        gbps = 2 * swept[-1].size_bytes / swept[-1].seconds / 1e9
        assert gbps * gain == pytest.approx(8 * NIC_GBPS, rel=0.14)


@pytest.mark.parametrize(("seconds", "gain"), [((0.001, 0.1), 1), ((0.1, 0.1), MOST_GAIN)])
def test_an_erratic_sweep_gives_a_gain_within_bounds(seconds, gain):
    swept = [SizeTiming(size_bytes=s, seconds=t) for s, t in zip(SWEEP[1:], seconds, strict=True)]
    assert gain_of_sweep(swept, Collective.ALL_REDUCE, nodes=1024, ranks_per_node=8) == gain


async def test_simulated_efa_nodes_pay_that_latency_and_pass():
    report, _ = await certify(fleet(24, hardware="h100-efa", nodes_per_rack=12), maxBytes="1G")
    pair = max(one.bus_gbps for one in trials(report) if len(one.nodes) == 2)
    assert closing(report).bus_gbps < pair / 1.5
    assert (report.result, list(map(len, report.verdict.certified_groups))) == ("PASSED", [24])


@pytest.mark.parametrize(("options", "is_whole"), [({}, False), ({"nodesPerJob": 128}, True)])
def test_alltoall_runs_in_smaller_groups_unless_it_is_told(options, is_whole):
    played = play(members(80, per_rack=16), of=["communication/nccl-alltoall"], **options)
    report = played.report()
    assert report.result == "PASSED"
    assert (len(closing(report).nodes) > 64) is is_whole


def as_one_run(*runs):
    first, states = runs[0], [run.state for run in runs]
    asked = tuple(one for state in states for one in state.submitted.categories)
    joined = replace(
        first.state,
        submitted=first.state.submitted.model_copy(update={"categories": asked}),
        categories=tuple(one for state in states for one in state.categories),
    )
    return replace(first, state=joined).report()


def test_alltoalls_smaller_groups_do_not_split_what_all_reduce_certifies():
    nodes = members(80, per_rack=16)
    ring, spread = (
        play(nodes, of=[f"communication/nccl-{name}"]) for name in ("all-reduce", "alltoall")
    )
    assert len(spread.report().verdict.certified_groups) == 2
    assert list(map(len, as_one_run(ring, spread).verdict.certified_groups)) == [80]


def test_the_headline_names_the_category_that_did_split_the_groups():
    nodes = members(130, per_rack=16)
    asked = {"all-reduce": {}, "alltoall": {}, "all-gather": {"nodesPerJob": 70}}
    runs = (play(nodes, of=[f"communication/nccl-{name}"], **own) for name, own in asked.items())
    headline = can_train(as_one_run(*runs))
    assert [name for name in asked if name in headline] == ["all-gather"]
