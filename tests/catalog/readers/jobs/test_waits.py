import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.jobs.dumps import DumpError, rank_in, read_dump, summarize
from seatrial_catalog.readers.jobs.model import Sign
from seatrial_catalog.readers.jobs.waits import follow_waits


def entry(group, sequence, name="all_reduce", *, done=True, size=8):
    return {
        "pg_id": int(group),
        "process_group": [group, "undefined"],
        "collective_seq_id": sequence,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[size]],
        "state": "completed" if done else "scheduled",
        "retired": done,
    }


def stall_of(groups, entries):
    config = {name: {"ranks": str(ranks)} for name, ranks in groups.items()}
    documents = {rank: {"pg_config": config, "entries": own} for rank, own in entries.items()}
    return follow_waits(
        {rank: read_dump(json.dumps(one).encode(), rank=rank) for rank, one in documents.items()}
    )


def grid(rows, width, victim, place, queued):
    """Each rank reduces along its row, its column and over all, and queues `queued` ahead."""
    size = rows * width
    groups = {str(1 + row): list(range(row * width, (row + 1) * width)) for row in range(rows)}
    groups |= {str(100 + column): list(range(column, size, width)) for column in range(width)}
    groups["0"] = list(range(size))
    plans = {r: [str(1 + r // width), str(100 + r % width), "0"] * 4 for r in range(size)}
    reached = {victim: 3 + place}
    for at in range(3 + place, 12):
        stuck = set(reached)
        for rank in set(range(size)) - stuck:
            if stuck.intersection(groups[plans[rank][at]]):
                reached[rank] = at
    return groups, {
        rank: [
            entry(group, at // 3 + 1, done=at < reached[rank])
            for at, group in enumerate(plan[: reached[rank] + queued * (rank != victim)])
        ]
        for rank, plan in plans.items()
    }


@given(st.integers(2, 4), st.integers(2, 4), st.integers(0, 2), st.integers(1, 4), st.data())
def test_only_the_rank_that_stopped_is_named(rows, width, place, queued, data):
    victim = data.draw(st.integers(0, rows * width - 1))
    groups, entries = grid(rows, width, victim, place, queued)
    if data.draw(st.booleans()):
        del entries[victim]
    stall = stall_of(groups, entries)
    assert stall.suspects == {victim}
    assert stall.waiting == set(range(rows * width)) - {victim}


def test_a_dump_that_was_not_collected_does_not_add_a_suspect():
    groups, entries = grid(3, 3, victim=4, place=0, queued=1)
    del entries[8]
    stall = stall_of(groups, entries)
    assert (stall.suspects, stall.without_dump) == ({4}, {8})


def test_one_dump_of_many_names_nobody():
    assert not stall_of({"0": list(range(8))}, {0: [entry("0", 5, done=False)]}).suspects


def test_a_collective_that_all_began_names_nobody():
    stall = stall_of({"0": [0, 1, 2]}, {rank: [entry("0", 5, done=False)] for rank in range(3)})
    assert (stall.sign, stall.suspects) == (Sign.ALL_JOINED, set())


def test_a_healthy_job_has_no_stall():
    assert stall_of({"0": [0, 1]}, {rank: [entry("0", 5)] for rank in range(2)}) is None


@pytest.mark.parametrize("odd", [{"name": "broadcast"}, {"size": 9}])
def test_of_two_ranks_the_one_that_left_its_habit_is_named(odd):
    past = [entry("0", 1), entry("0", 2)]
    entries = {0: [*past, entry("0", 3, done=False)], 1: [*past, entry("0", 3, done=False, **odd)]}
    stall = stall_of({"0": [0, 1]}, entries)
    assert (stall.sign, stall.suspects) == (Sign.MISMATCH, {1})


def test_a_wait_is_followed_through_a_pipeline():
    entries = {
        0: [entry("0", 1), entry("0", 2, done=False)],
        1: [entry("0", 1), entry("1", 0, "recv 0<-1", done=False)],
        2: [entry("0", 1)],
    }
    assert stall_of({"0": [0, 1, 2], "1": [1, 2]}, entries).suspects == {2}


@pytest.mark.parametrize(
    ("path", "rank"),
    [("a.tar:j/_dump_9", 9), ("rank_12.json.gz", 12), ("rank3/fr.pkl", 3), ("j7/dump.json", None)],
)
def test_the_rank_is_in_the_name(path, rank):
    assert rank_in(path) == rank


JUNK = st.recursive(st.none() | st.integers() | st.text(max_size=4), st.lists, max_leaves=4)


@given(st.sampled_from(sorted(entry("0", 1))), JUNK)
def test_a_misshapen_entry_is_read_or_refused(key, junk):
    try:
        dump = summarize({"entries": [entry("0", 1, done=False) | {key: junk}]}, rank=0)
    except DumpError:
        return
    assert dump.entries == 1
