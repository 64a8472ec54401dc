from statistics import median

import pytest

from tests.e2e.rdma.guest import MBITS, NODES, nic

SLOW, DEAD = ("n2", 1), ("n1", 0)


@pytest.fixture
def slow_nic(guest):
    """Its link runs at half speed, and nothing tells Seatrial so."""
    guest.shape(MBITS // 2, SLOW)
    yield
    guest.shape(MBITS, SLOW)


@pytest.fixture
def dead_nic(guest):
    guest.plug(*DEAD, into_switch=False)
    yield
    guest.plug(*DEAD, into_switch=True)


def certify(services, category, *flags):
    report = services.json("certification", "run", "--category", category, "--wait", *flags)
    print(services.run("certification", "report", report["name"]).stdout)
    [category] = report["categories"]
    return report["verdict"], [trial for trials in category["rounds"] for trial in trials]


def assert_names_only(verdict, node, rail):
    named = [(one["name"], one["components"]) for one in verdict["failed"]]
    assert named == [(node, [nic(node, rail)])]
    assert verdict["passed"] == [other for other in NODES if other != node]
    assert verdict["fabric"] == []


def uses(trial, node, rail):
    return node in trial["nodes"] and trial.get("rail", rail) == rail


@pytest.mark.usefixtures("slow_nic")
def test_bandwidth_reads_the_shaped_rates_and_names_the_slow_nic(services):
    verdict, trials = certify(services, "network/rdma-bandwidth")
    readings = {MBITS: [], MBITS // 2: []}
    for trial in trials:
        assert trial["outcome"] == "completed", trial
        figures = trial.get("sentGBps") or [trial["readings"][0]["value"]]
        readings[MBITS // 2 if uses(trial, *SLOW) else MBITS] += [8000 * one for one in figures]
    for shaped, mbits in readings.items():
        print(f"Shaped to {shaped} Mbit/s: {len(mbits)} read {min(mbits):.2f} to {max(mbits):.2f}")
        # A stall of the machine lowers a reading now and then. Nothing may raise one.
        assert median(mbits) == pytest.approx(shaped, rel=0.15)
        assert max(mbits) < 1.15 * shaped
    assert_names_only(verdict, *SLOW)


@pytest.mark.usefixtures("dead_nic")
def test_latency_is_measured_and_a_dead_nic_is_named_without_a_long_wait(services):
    # Every end polls on the guest's one core, so a latency there is only the scheduler's.
    any_latency = ("--threshold", "rdmaLatencyUs < 1000000", "--thresholds-only")
    verdict, trials = certify(services, "network/rdma-latency", *any_latency)
    for trial in trials:
        if uses(trial, *DEAD):
            print(f"A dead rail ended in {trial['runtimeSeconds']:.1f} s: {trial['message']}")
            assert trial["outcome"] == "failed", trial
            assert trial["runtimeSeconds"] < 30
        else:
            assert trial["outcome"] == "completed", trial
            assert trial["readings"][0]["value"] > 0
    assert_names_only(verdict, *DEAD)
