"""Copies between every ordered pair of a node's GPUs, one at a time, in one process."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads.patterns import fill, first_wrong
from seatrial_catalog.protocol.pairs import Pair, faults_behind, pairs
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.spec.workloads import PEER_COPY
from seatrial_common.errors import listed

_WORD_BYTES = 4

check = devices.check


@dataclass(frozen=True)
class _End:
    name: str
    pattern: torch.Tensor
    """Each GPU makes its own, so what a copy is compared with has crossed no link."""
    inbox: torch.Tensor

    @property
    def device(self) -> torch.device:
        return self.pattern.device


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    plan = job.assignment.workload.nvlink_pairs
    assert plan is not None
    with devices.open_device(job) as first:
        words = max(min(plan.size_bytes, devices.largest_buffer(first)) // _WORD_BYTES, 1)
        ends = {end.name: end for end in _ends(job, words)}
        on_running()
        readings, wrong = [], dict[Pair, WrongData]()
        for seed, (sender, receiver) in enumerate(pairs(list(ends))):
            seconds, found = _copy(ends[sender], ends[receiver], plan.iterations, seed)
            readings.append(Reading(PEER_COPY, words * _WORD_BYTES / seconds / 1e9, sender))
            wrong |= {(sender, receiver): found} if found else {}
        apart = [f"{s} to {r}" for s, r in pairs(list(ends)) if _lack_access(ends[s], ends[r])]
    if wrong:
        parts = dict.fromkeys(fault.part for fault in faults_behind(wrong, list(ends)))
        found = next(iter(wrong.values()))
        return NodeResult(
            ending=Ending.CORRUPT,
            message=f"{len(wrong)} of {len(readings)} pairs copied wrong data. {found.summary}",
            corrupt_parts=tuple(parts),
            wrong_data=tuple(wrong.values()),
        )
    # Such a copy is so much slower that its rate names it.
    message = f"with no peer access, these went through the host: {listed(apart)}" if apart else ""
    return NodeResult(ending=Ending.COMPLETED, message=message, readings=tuple(readings))


def _ends(job: RankJob, words: int) -> list[_End]:
    ends = []
    for rank in range(job.assignment.local_ranks):
        device = torch.device("cuda", rank) if job.gpus else torch.device("cpu")
        pattern, inbox = (torch.empty(words, dtype=torch.int32, device=device) for _ in range(2))
        ends.append(_End(job.model_copy(update={"local_rank": rank}).component, pattern, inbox))
    return ends


def _copy(
    sender: _End, receiver: _End, iterations: int, seed: int
) -> tuple[float, WrongData | None]:
    """The seconds of the fastest copy, and what was wrong in the first that was."""
    for end in (sender, receiver):
        fill(end.pattern, seed)
    stopwatch, laps, wrong = devices.Stopwatch(sender.device), [], None
    # torch queues a copy on its source's stream, which is where the stopwatch must be too.
    with torch.cuda.device(sender.device) if sender.device.type == "cuda" else nullcontext():
        # The first also maps the peer's memory.
        for _ in range(1 + iterations):
            torch.bitwise_not(receiver.pattern, out=receiver.inbox)
            devices.synchronise(receiver.device)
            with stopwatch.lap():
                receiver.inbox.copy_(sender.pattern, non_blocking=True)
            laps += stopwatch.take()
            what = f"a copy from {sender.name}"
            wrong = wrong or first_wrong(
                receiver.inbox, receiver.pattern, part=receiver.name, check=what
            )
    return min(laps), wrong


def _lack_access(sender: _End, receiver: _End) -> bool:
    is_gpu = sender.device.type == "cuda"
    return is_gpu and not torch.cuda.can_device_access_peer(sender.device, receiver.device)
