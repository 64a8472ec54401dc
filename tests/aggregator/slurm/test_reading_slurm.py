"""What Slurm prints, in the forms of other releases and sites than those of make e2e."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.slurm.allocation import Allocation, parse_job
from seatrial_aggregator.slurm.commands import SlurmError
from seatrial_aggregator.slurm.drains import Drainer, DrainReason, drained_by
from seatrial_aggregator.slurm.nodes import SlurmNode, parse_nodes, reserved_for_jobs
from seatrial_catalog.results.events import Check, NodeFault
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import InputError

JOB = """JobId=41 JobName=a JobState=PENDING Partition=other
   Priority=1 Nice=0 Account=vision QOS=(null)
   JobState=RUNNING Reason=None Dependency=(null)
   RunTime=00:10:00 TimeLimit=1-02:00:00 TimeMin=N/A
   Partition=h100 AllocNode:Sid=login:1
   JOB_GRES=gpu:h100:19
     Nodes=a[08-09] CPU_IDs=0-7,16-23 Mem=64000 GRES=gpu:h100:8(IDX:0-7)
     Nodes=b1 CPU_IDs=0 Mem=0 GRES=nic:2(IDX:0-1),gpu:a100:1(IDX:0),gpu:l40s:2(IDX:1,3)
     Nodes=b2 CPU_IDs=0 Mem=0 GRES=
   OverSubscribe=NO Contiguous=0
   Command=train.sh Partition=other
"""


def row(names, states, gres="(null)", reason="none"):
    return f"{names}\x1f{states}\x1f{gres}\x1f{reason}\x1e\n"


def test_a_job_has_its_own_gpus_on_each_node_whatever_its_name_and_command_say():
    job = parse_job("41", f"JobId=40 JobName=b\n   JobState=COMPLETED\n\n{JOB}")
    assert job.gpus == {"a08": 8, "a09": 8, "b1": 3, "b2": 0}
    assert job.seconds_left == 26 * 3600 - 600
    assert job.salloc_options == (
        "--partition=h100",
        "--account=vision",
        "--gres=gpu:8",
        "--exclusive",
    )
    assert parse_job("41", JOB.replace("1-02:00:00", "UNLIMITED")).seconds_left is None
    with pytest.raises(SlurmError):
        parse_job("41", JOB.replace("JobState=RUNNING", "JobState=COMPLETING"))


@pytest.mark.parametrize(
    ("states", "has_jobs"),
    [
        ("idle", False),
        ("idle+drain", False),
        ("mixed+drain", True),
        ("idle+completing", True),
        ("ALLOCATED", True),
    ],
)
def test_a_node_has_jobs_until_its_last_epilog_has_ended(states, has_jobs):
    nodes = parse_nodes(row("n[1-2]", states, "nic:1,gpu:h100:8(S:0-1)") + row("c1", "idle"))
    assert [(n.has_jobs, n.has_gpus) for n in nodes.values()] == [(has_jobs, True)] * 2 + [
        (False, False)
    ]


def test_a_reason_cannot_pass_for_another_node_and_a_cut_listing_is_refused():
    listing = row("n1", "idle+drain", reason="a|b\nn2|idle") + row("n2", "allocated")
    nodes = parse_nodes(listing)
    assert (nodes["n1"].reason, nodes["n2"].has_jobs) == ("a|b\nn2|idle", True)
    with pytest.raises(SlurmError):
        parse_nodes(listing[:-8])


def test_only_an_active_reservation_for_someone_elses_jobs_makes_a_node_busy():
    rows = [
        ("class", "n[1-2]", "SPEC_NODES", "ACTIVE"),
        ("later", "n3", "", "INACTIVE"),
        ("repair", "n4", "MAINT,SPEC_NODES", "ACTIVE"),
        ("seatrial-a", "n5", "OVERLAP", "ACTIVE"),
        ("licences", "(null)", "ANY_NODES", "ACTIVE"),
    ]
    line = "ReservationName={} Duration=1 Nodes={} NodeCnt=1 Flags={} TRES=cpu=8 State={} Watts=0\n"
    listing = "".join(line.format(*one) for one in rows)
    assert reserved_for_jobs(listing, own_prefix="seatrial-") == {"n1", "n2"}


@given(st.lists(st.sampled_from([*JOB.split(" "), " ", "\x1f", "\x1e", "\n", "["])).map("".join))
def test_any_listing_is_read_or_refused(text):
    for parse in (parse_nodes, lambda listing: parse_job("41", listing).gpus):
        with suppress(InputError):
            assert all(isinstance(name, str) and name for name in parse(text))


def fault(message, part=None):
    entity, now = part and Part(type="Mount", value=part), datetime.now(UTC)
    return NodeFault(check=Check.GPU, code="Xid79", entity=entity, message=message, found_at=now)


def reason_for(drainer, message):
    return str(DrainReason.of(drainer, [fault(message)]))


def drained(reason):
    return SlurmNode(frozenset({"idle", "drain"}), reason=reason)


@given(st.sampled_from(Drainer), st.text(max_size=400))
def test_a_drain_is_ours_until_someone_edits_its_reason(drainer, message):
    reason = reason_for(drainer, message)
    assert reason.isascii()
    assert reason.isprintable()
    assert (
        drained_by(drained(reason)) is drained_by(drained(f"{reason} : reboot issued")) is drainer
    )
    for edited in (f"{reason} keep out", f"RMA {reason}", reason.replace("Xid79", "RMA 7")):
        assert drained_by(drained(edited)) is None
        assert not drainer.may_drain(drained(edited))


@given(st.text(min_size=1, max_size=300))
def test_a_drain_reads_back_with_its_own_fault_whatever_the_part_is_called(part):
    written = DrainReason.of(Drainer.HEALTH_CHECK, [fault("a", part), fault("b")])
    read = DrainReason.on(drained(str(written)))
    assert read == written
    assert read.is_for(fault("another reading", part))
    assert not read.is_for(fault("a", f"{part}: a"))


def test_the_health_check_leaves_the_aggregators_drain_and_both_leave_a_node_that_is_down():
    by_check, by_aggregator = (drained(reason_for(one, "x")) for one in reversed(Drainer))
    assert Drainer.AGGREGATOR.may_drain(by_check)
    assert not Drainer.HEALTH_CHECK.may_drain(by_aggregator)
    assert not any(one.may_drain(SlurmNode(frozenset({"down"}), reason="PSU")) for one in Drainer)


def test_a_step_asks_for_the_jobs_gpus_in_a_way_that_slurm_grants():
    even = Allocation(id="1", gpus={"a": 4, "b": 4, "c": 2})
    by_task = replace(even, has_gpus_by_task=True)
    assert even.gpu_option(2, nodes=1) == "--gres=gpu:2"
    assert even.gpu_option(4, nodes=2) == "--gpus-per-task=4"
    assert (by_task.gpu_option(4, nodes=2), by_task.gpu_option(4, nodes=1)) == (None, "--gpus=4")
