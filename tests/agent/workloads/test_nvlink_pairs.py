"""The copies between GPUs, on CPU buffers."""

import pytest
import torch

from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import nvlink_pairs
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.workloads import NvlinkPairs, Workload
from tests.agent.workloads.test_supervision import assignment


def copied(monkeypatch, spoils=lambda sender, receiver: False, *, spoil=None):
    """`spoils` chooses the pairs whose copies go wrong, under torch's own copy."""
    make, copy, places = nvlink_pairs._ends, torch.Tensor.copy_, {}

    def ends(job, words):
        made = make(job, words)
        places.update({id(t): n for n, end in enumerate(made) for t in (end.pattern, end.inbox)})
        return made

    def copy_(target, source, **options):
        ends = places.get(id(source)), places.get(id(target))
        is_spoilt = None not in ends and spoils(*ends)
        return spoil(target, source) if is_spoilt else copy(target, source, **options)

    monkeypatch.setattr(nvlink_pairs, "_ends", ends)
    monkeypatch.setattr(torch.Tensor, "copy_", copy_)
    workload = Workload(nvlink_pairs=NvlinkPairs(size_bytes=4096, iterations=1))
    job = RankJob(assignment=assignment(workload, local_ranks=4, world_size=4), device="cpu")
    return nvlink_pairs.run(job, lambda: None)


def flip_a_bit(target, source):
    target[:] = source
    target[7] ^= 1 << 20


def test_every_ordered_pair_is_timed(monkeypatch):
    result = copied(monkeypatch)
    assert result.ending is Ending.COMPLETED
    assert [one.component for one in result.readings] == [f"CPU {n // 3}" for n in range(12)]


@pytest.mark.parametrize(
    ("spoils", "part"),
    [
        (lambda sender, _: sender == 2, "CPU 2"),
        (lambda _, receiver: receiver == 1, "CPU 1"),
        (lambda *pair: pair == (3, 0), "NVLink CPU0-CPU3"),
    ],
)
def test_wrong_data_is_put_on_the_sender_the_receiver_or_the_link(monkeypatch, spoils, part):
    result = copied(monkeypatch, spoils, spoil=flip_a_bit)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, (part,))
    assert {(one.offset, one.bits) for one in result.wrong_data} == {(28, 1 << 20)}


def test_a_copy_that_never_arrives_is_wrong(monkeypatch):
    result = copied(monkeypatch, lambda *pair: pair == (0, 1), spoil=lambda *_: None)
    assert result.ending is Ending.CORRUPT
