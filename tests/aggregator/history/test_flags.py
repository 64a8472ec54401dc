import random
from datetime import UTC, datetime, timedelta

import pytest

from seatrial_aggregator.history.entries import HistoryEntry, Setting, Speeds
from seatrial_aggregator.history.node_detail import detail_of
from seatrial_aggregator.history.trend import find_decline
from seatrial_aggregator.model.listings import NodeSummary

NOW = datetime(2030, 6, 1, tzinfo=UTC)
NODE = NodeSummary(name="n", readiness="ready", reason="", connected=True, labels={})
NOISES = {
    "quiet": lambda rng: rng.gauss(0, 0.01),
    "wide": lambda rng: rng.uniform(-0.12, 0.12),
    "outliers": lambda rng: -0.4 if rng.random() < 0.1 else rng.gauss(0, 0.02),
    "two levels": lambda rng: rng.choice([0, -0.1]) + rng.gauss(0, 0.005),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_no_decline(noise):
    rng = random.Random(noise)
    for _ in range(1500):
        values = [400 * (1 + NOISES[noise](rng)) for _ in range(rng.randint(1, 40))]
        assert not find_decline(values), values


@pytest.mark.parametrize("steady_before", [0, 100])
def test_a_loss_of_one_percent_a_run_is_found_through_noise(steady_before):
    rng = random.Random(steady_before)
    levels = [1] * steady_before + [1 - run / 100 for run in range(16)]
    found = [find_decline([400 * (one + rng.gauss(0, 0.01)) for one in levels]) for _ in range(200)]
    assert sum(map(bool, found)) >= 196
    assert all(0.08 < one.share < 0.2 for one in found if one)


@pytest.mark.parametrize(
    "values",
    [
        [400 - 10 * run for run in range(7)],
        [400 - run / 10 for run in range(30)],
        [400 + 5 * run for run in range(30)],
        [400 - 4 * run for run in range(28)] + [400, 401],
        [400] * 30,
        [0] * 30,
    ],
    ids=["too few", "too slight", "rising", "repaired", "flat", "zero"],
)
def test_these_are_no_decline(values):
    assert not find_decline(values)


def measured(day, value, *, size=1 << 30, partner=None):
    setting = Setting(
        device="gpu",
        hardware="h",
        nodes_per_trial=2,
        ranks_per_node=8,
        size_bytes=size,
        workload="",
    )
    speeds = Speeds(setting=setting, values={"busBandwidthGBps": value}, partner=partner)
    return entry(day, "verdict", "passed", speeds=speeds)


def entry(day, kind, status=None, **fields):
    check = {"category": "a/b", "scale": "diagnose"} if kind == "verdict" else {}
    return HistoryEntry(
        at=NOW + timedelta(days=day - 30), kind=kind, status=status, **check, **fields
    )


def flags(entries):
    return {flag.kind: flag.message for flag in detail_of(NODE, entries, NOW).flags}


def test_only_like_figures_are_compared():
    falling = [measured(day, 400 - 8 * day) for day in range(12)]
    assert "has fallen 22%, from 400.0 to 312.0, over 12 runs" in flags(falling)["decline"]
    assert not flags([measured(day, 400 - 8 * day, size=1 << 30 - day) for day in range(12)])
    assert not flags([*falling, entry(13, "change", code="gpu")])


def test_a_constant_partner_shares_the_suspicion():
    falling = [measured(day, 400 - 8 * day, partner="p") for day in range(12)]
    assert "always p, which may be the cause" in flags(falling)["decline"]


def fault(day, lasting=1):
    return [entry(day, "raised", "fail", code="X"), entry(day + lasting, "gone", "fail", code="X")]


def test_three_separate_failures_in_a_month_make_a_repeat_offender():
    failed = [entry(20, "verdict", "failed"), entry(21, "cleared")]
    assert "3 separate times" in flags([*fault(1), *fault(10), *failed])["repeat-offender"]
    assert not flags([*fault(-5), *fault(10), *failed])


def test_one_fault_is_one_failure_however_often_it_is_seen():
    retests = [entry(day, "verdict", "failed") for day in range(2, 9)]
    assert not flags([entry(1, "raised", "fail", code="X"), *retests])
    assert not flags([one for day in range(1, 9) for one in fault(day, lasting=0.999)])
    assert not flags([entry(day, "raised", "warn", code=f"W{day}") for day in range(9)])
