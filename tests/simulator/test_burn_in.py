"""Burn-ins and suites, through a real aggregator and simulated agents."""

import re

import pytest

from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.text.categories import category_lines
from seatrial_catalog.results.verdict import Result, UnloadedUplinks
from seatrial_catalog.spec.burn_in import MOST_STINTS
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.operator import SpecRefusedError
from seatrial_simulator.rig import rigged
from tests.support.simulated import blamed, certify, certify_exactly, fleet, loaded, spec, trials

BURN_IN = "stress/burn-in"
NODE = "gpu-0003"
SHORT = {"duration": "3h"}
INTERVALS = 6


def good_intervals(report, node):
    return sum(t.outcome == "completed" and node in t.nodes for t in trials(report))


async def test_a_healthy_fleet_runs_as_one_group_for_the_duration():
    report, cluster = await certify(fleet(6), BURN_IN, **SHORT)
    assert report.result is Result.PASSED
    assert [round_.groups for round_ in cluster.rounds] == [(tuple(cluster.nodes),)] * INTERVALS
    assert report.verdict.certified_groups == (tuple(cluster.nodes),)
    assert "ran 3h at full load, in 6 intervals" in report.verdict.notes[0]


async def test_a_week_takes_no_more_rounds_than_a_day():
    report, cluster = await certify(fleet(2), BURN_IN, duration="7d")
    assert (report.result, len(cluster.rounds)) == (Result.PASSED, MOST_STINTS)


async def test_it_names_each_part_that_wears_and_carries_on_without_its_node():
    faults = (
        "flapping-port:node=gpu-0001,nic=5,probability=1",
        "throttling-gpu:node=gpu-0003,gpu=2",
        "declining-gpu:node=gpu-0005,gpu=6,speed=0.7",
        "xid:node=gpu-0007,gpu=1,xid=79,afterRounds=3",
        "corrupting-node:node=gpu-0009,gpu=4,afterRounds=5",
    )
    report = await certify_exactly(fleet(12, *faults), BURN_IN, **SHORT)
    assert blamed(report)["gpu-0001"] == ("mlx5_5/1",)
    assert "it began at" in next(n.message for n in report.verdict.failed if n.name == "gpu-0005")
    assert good_intervals(report, "gpu-0001") == 2
    assert all(good_intervals(report, name) >= INTERVALS for name in report.verdict.passed)
    assert set(trials(report)[-1].nodes) == set(report.verdict.passed)
    rounds = report.categories[0].burn_in.rounds
    assert (rounds[0].nodes, rounds[-1].nodes) == (12, 7)
    seen = [(one.flapped_ports, one.throttled_gpus, one.xids) for one in rounds]
    assert [sum(counts) for counts in zip(*seen, strict=True)] == [2, 2, 1]
    assert rounds[2].lowest_tflops < 0.9 * rounds[2].median_tflops
    text = "\n".join(category_lines(report.categories[0]))
    assert "Burn-in of 3h at full load, in 6 intervals" in text
    assert re.search(r"\n +1 +12 +0 of 1 +[\d.]+ +[\d.]+ +1 +1 +0\n", text)
    assert "Suspects after" not in text
    assert "Throttled GPUs" in html_page(report)


@pytest.mark.parametrize("kind", ["crashing-node", "hanging-node", "slow-node"])
async def test_a_group_that_goes_bad_is_retested_before_a_node_is_blamed(kind):
    report = await certify_exactly(fleet(8, f"{kind}:node={NODE},afterRounds=2"), BURN_IN, **SHORT)
    [failed] = report.verdict.failed
    rounds = report.categories[0].rounds
    partners = {rounds[ref.round][ref.trial].nodes for ref in failed.evidence}
    assert len(partners) >= 3
    assert len(rounds) <= INTERVALS + 3


async def test_a_fault_of_large_groups_fails_the_category_and_blames_nobody():
    report, _ = await certify(fleet(8, f"large-groups-only:node={NODE}"), BURN_IN, **SHORT)
    assert (report.result, report.verdict.failed, report.verdict.passed) == (Result.FAILED, (), ())


async def test_a_fleet_that_declines_together_blames_no_node():
    faults = [f"declining-gpu:node=gpu-000{number},speed=0.8" for number in range(1, 5)]
    report, _ = await certify(fleet(4, *faults), BURN_IN, **SHORT)
    assert (report.result, report.verdict.failed, report.verdict.passed) == (Result.FAILED, (), ())
    assert "room's cooling" in report.verdict.undecided[0].message


async def test_a_rack_whose_links_flap_together_is_the_fabric_at_fault():
    # Twice: at three flaps in an hour, the probes fail a port whatever its neighbours do.
    faults = [
        f"flapping-port:node=gpu-000{n},nic=0,probability=1,afterRounds=2" for n in range(1, 5)
    ]
    report, _ = await certify(fleet(8, *faults), BURN_IN, duration="1h")
    assert not report.verdict.failed
    assert [fault.domains for fault in report.verdict.fabric] == [("rack-1",)]


async def test_beside_a_tenant_it_stays_inside_racks_and_off_that_node():
    report, cluster = await certify(fleet(8, f"tenant:node={NODE}"), BURN_IN, **SHORT)
    assert NODE not in loaded(cluster)
    assert max(round_.most_uplink_flows for round_ in cluster.rounds) == 0
    assert len(report.verdict.passed) == 7
    assert report.verdict.unloaded_uplinks == UnloadedUplinks(cause="tenants", domains=[["rack-1"]])


async def test_a_workload_that_runs_nowhere_is_one_setup_error():
    report, cluster = await certify(fleet(4, "blocked-fabric"), BURN_IN, **SHORT)
    assert (report.verdict.failed, len(report.verdict.untested)) == ((), 4)
    assert "No interval completed" in report.verdict.setup_error
    assert len(cluster.rounds) == 3


async def test_a_repaired_node_runs_again_with_a_borrowed_partner_and_tells_the_time_left():
    progress = []
    async with rigged(Cluster(fleet(4))) as rig:
        await rig.operator.certify(spec(BURN_IN, duration="1h"))
        again = spec(BURN_IN, nodes=[NODE], duration="1h")
        report = await rig.operator.certify(again, on_progress=progress.append)
    assert report.verdict.passed == (NODE,)
    assert [len(trial.nodes) for trial in trials(report)] == [2] * 4
    told = {(one.round.targets, one.round.seconds / 60) for one in progress if one.round}
    left = {(1, minutes) for minutes in (76, 57, 38, 19)}
    assert told
    assert told <= left


async def test_acceptance_finds_what_quick_passes():
    cluster = Cluster(fleet(4, f"declining-gpu:node={NODE},gpu=1"))
    async with rigged(cluster) as rig:
        quick = await rig.operator.certify({"suite": "quick"})
        acceptance = await rig.operator.certify({"suite": "acceptance", "duration": "2h"})
        with pytest.raises(SpecRefusedError, match="the burn-in alone takes"):
            await rig.operator.certify({"suite": "acceptance", "duration": "2h", "deadline": "1h"})
    assert quick.result is Result.PASSED
    assert blamed(acceptance) == {NODE: ("GPU 1",)}
    assert len(acceptance.verdict.passed) == 3
