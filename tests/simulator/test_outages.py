"""An old driver, an agent that is offline, and a reboot."""

import pytest

from seatrial_catalog.results.faults import FailedNode, Reason
from seatrial_catalog.results.verdict import OpenNode
from seatrial_simulator import rig
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import compare
from seatrial_simulator.rig import rigged
from tests.support.simulated import ALL_REDUCE, certify, fleet, spec, trials

NODE = "gpu-0002"


def boot_of(cluster):
    return cluster.nodes[NODE].readers().boot_id


FIRST_BOOT = boot_of(Cluster(fleet(2)))


def with_verdict(report, **changes):
    return report.model_copy(update={"verdict": report.verdict.model_copy(update=changes)})


async def test_an_old_driver_warns_and_fails_nothing():
    report, cluster = await certify(fleet(4, f"old-driver:node={NODE}"))
    assert report.result == "PASSED"
    assert compare(cluster, report).exact
    assert not compare(cluster, report.model_copy(update={"findings": ()})).exact


@pytest.mark.parametrize("when", ["", ",afterRounds=1"])
async def test_an_offline_node_is_left_open_and_the_rest_pass(when, monkeypatch):
    monkeypatch.setattr(rig, "_LEAST_LEASE_SECONDS", 2)
    scenario = fleet(6, f"offline-agent:node={NODE}{when}")
    report, cluster = await certify(scenario, ALL_REDUCE, "compute/gemm")
    assert (report.result, len(report.verdict.passed)) == ("INCOMPLETE", 5)
    assert compare(cluster, report).exact
    blamed = FailedNode(name=NODE, reason=next(iter(Reason)), message="")
    assert compare(cluster, with_verdict(report, failed=(blamed,))).mistakes


@pytest.mark.parametrize(("when", "round_"), [("", 0), (",afterRounds=1", 1)])
async def test_a_reboot_breaks_off_its_nodes_trials_of_one_round(when, round_):
    report, cluster = await certify(fleet(6, f"reboot:node={NODE}{when}"), repeatCount=2)
    broken = [trial for trial in trials(report) if trial.outcome != "completed"]
    assert broken
    assert broken == [one for one in report.categories[0].rounds[round_] if NODE in one.nodes]
    assert boot_of(cluster) != FIRST_BOOT
    assert not report.verdict.failed

    doubted = (OpenNode(name=NODE, message=""),)
    assert compare(cluster, with_verdict(report, undecided=doubted)).exact
    assert not compare(cluster, with_verdict(report, undecided=())).exact


async def test_a_node_that_is_blamed_before_its_fault_has_appeared_is_a_mistake():
    report, cluster = await certify(fleet(2, f"slow-node:node={NODE},afterRounds=50"))
    blamed = FailedNode(name=NODE, reason=next(iter(Reason)), message="")
    assert compare(cluster, with_verdict(report, failed=(blamed,))).mistakes


async def test_an_agent_that_drops_out_costs_its_node_one_round():
    report, cluster = await certify(fleet(6, f"agent-dropout:node={NODE}"))
    broken = [trial for trial in trials(report) if trial.outcome != "completed"]
    assert broken
    assert all(NODE in one.nodes and one in report.categories[0].rounds[0] for one in broken)
    assert (report.result, boot_of(cluster)) == ("PASSED", FIRST_BOOT)
    assert compare(cluster, report).exact
    assert not compare(cluster, with_verdict(report, passed=())).exact


async def test_a_reboot_between_trials_breaks_off_none():
    scenario = fleet(6, f"reboot:node={NODE},afterRounds=1,midTrial=false")
    report, cluster = await certify(scenario, repeatCount=2)
    begun = sum(len(round_.groups) for round_ in cluster.rounds)
    assert sum(trial.outcome == "completed" for trial in trials(report)) == begun
    assert boot_of(cluster) != FIRST_BOOT
    assert compare(cluster, report).exact


async def test_in_a_running_fleet_a_reboot_is_at_once_or_so_many_rounds_on():
    async with rigged(cluster := Cluster(fleet(2))) as running:
        await running.operator.certify(spec())
        later = await running.simulation.plant(f"reboot:node={NODE},afterRounds=50")
        assert later.after_rounds == len(cluster.rounds) + 50
        assert boot_of(cluster) == FIRST_BOOT

        now = await running.simulation.plant(f"reboot:node={NODE}")
        await running.simulation.settled([now])
        assert (cluster.reboots, boot_of(cluster) != FIRST_BOOT) == ([now], True)
        assert (await running.operator.nodes())[NODE].connected
