"""What an agent saw in a job's period."""

from datetime import UTC, datetime, timedelta

import pytest

from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.history.node_detail import NodeDetail
from seatrial_aggregator.history.period import Period, period_of, seen_on
from seatrial_aggregator.model.listings import NodeSummary
from seatrial_catalog.readers.goodput.model import Slowdown
from seatrial_catalog.readers.job_story import JobStory

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def ago(hours):
    return NOW - timedelta(hours=hours)


def seen(*entries, connected=True, **more):
    node = NodeSummary(name="n", readiness="ready", reason="", connected=connected, labels={})
    detail = NodeDetail(node=node, history=entries, **more)
    return seen_on(detail, Period(ago(5), ago(4)), NOW)


def lasting(status, raised, gone=None):
    what = {"status": status, "code": "Trouble"}
    yield HistoryEntry(at=ago(raised), kind="raised", message="It broke.", **what)
    if gone is not None:
        yield HistoryEntry(at=ago(gone), kind="gone", **what)


@pytest.mark.parametrize(
    ("raised", "gone", "status"),
    [(9, 6, "pass"), (3, None, "pass"), (9, None, "fail"), (9, 1, "fail"), (4.6, 4.5, "fail")],
)
def test_a_fault_counts_if_it_lasted_into_the_period(raised, gone, status):
    file = seen(*lasting("fail", raised, gone))
    assert (file.status, len(file.reading.timed)) == (status, int(status == "fail"))


@pytest.mark.parametrize(("raised", "in_story"), [(9, False), (4.5, True)])
def test_only_a_new_warning_joins_the_story(raised, in_story):
    file = seen(*lasting("warn", raised))
    assert (file.status, bool(file.reading.timed), file.reading.hosts) == ("warn", in_story, {})


@pytest.mark.parametrize("gap", [{"connected": False}, {"history_unavailable": "forbidden"}])
def test_a_node_that_cannot_tell_does_not_pass(gap):
    assert seen(**gap).status == "unknown"


def test_a_reboot_in_the_period_is_shown():
    reboot = HistoryEntry(at=ago(4.5), kind="change", code="boot", message="It rebooted.")
    assert [one.code for one in seen(reboot).reading.findings] == ["NodeChanged"]


def test_a_slow_job_is_followed_back_to_where_it_slowed():
    job = JobStory(
        cause="slowdown",
        sign="StepsSlowed",
        status="warn",
        message="",
        slowdown=Slowdown(step=100, before_seconds=5, after_seconds=10),
        began_at=NOW,
        ended_at=NOW,
    )
    assert period_of(job, 820, NOW).start == ago(2) - timedelta(minutes=10)
