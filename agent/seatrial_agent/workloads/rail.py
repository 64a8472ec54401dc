"""A collective on a single rail: checked, timed a few times, and then timed each way."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from statistics import median

import torch
import torch.distributed as dist

from seatrial_agent.executor import SetupError
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import patterns
from seatrial_agent.workloads.operations import (
    Buffers,
    Operation,
    agreed_buffer_bytes,
    line_up,
    part_elements,
    time_each,
)
from seatrial_agent.workloads.patterns import WORD_BYTES
from seatrial_catalog.protocol.rails import SAMPLES, RailTimes, iterations_per_sample, rail_bytes
from seatrial_catalog.protocol.trials import NodeResult, SizeTiming
from seatrial_catalog.spec.workloads import CollectiveSweep
from seatrial_common.units import format_size

_MOST_WARMUPS = 5
"""As in nccl-tests. More would take longer than the samples."""
_SMALL_ITERATIONS = 4
"""In each sample of the latency, so that waiting for the device is a small part of it."""
_ONE_WAY_SHARE = 1 / 4
"""Of the message. No verdict uses these times, which only show the slower direction."""
_ALIGNED_WORDS = 128


@dataclass(frozen=True)
class Measured:
    timing: SizeTiming
    times: RailTimes
    result: NodeResult
    """What the checks of the data found."""


def measure(
    sweep: CollectiveSweep, device: torch.device, on_first_message: Callable[[], None], *, part: str
) -> Measured:
    size = rail_bytes(sweep, most=agreed_buffer_bytes(device))
    on_first_message()
    if not part_elements(sweep.collective, size, ranks := dist.get_world_size()):
        raise SetupError(f"maxBytes is too small to share among {ranks} ranks.")
    # First, while the node's other rails are not yet filling the switches' queues.
    latency = median(_latency(device) for _ in range(SAMPLES))
    buffers = Buffers(sweep.collective, size, device, part=part)
    operation = Operation(sweep.collective, size, buffers)
    operation.check_integers()
    iterations = iterations_per_sample(sweep)
    # The check was the first of them.
    warmups = min(sweep.warmups, _MOST_WARMUPS) - 1
    samples = operation.time(warmups=warmups, iterations=iterations, samples=SAMPLES)
    whole = operation.size_bytes // WORD_BYTES
    words = ceil(whole * _ONE_WAY_SHARE)
    one_way = _receive_seconds(buffers, words, iterations, device) * whole / words
    return Measured(
        SizeTiming(operation.size_bytes, median(samples)),
        RailTimes(tuple(samples), one_way, latency),
        buffers.result(),
    )


def _latency(device: torch.device) -> float:
    """It shows no progress: start-up lasts until a message of full size has got through."""
    small = torch.zeros(2, device=device)
    line_up(device)
    began = time.perf_counter()
    for _ in range(_SMALL_ITERATIONS):
        dist.all_reduce(small)
    devices.synchronise(device)
    return (time.perf_counter() - began) / _SMALL_ITERATIONS


def _receive_seconds(buffers: Buffers, words: int, iterations: int, device: torch.device) -> float:
    """Each rank sends to the next, in turns in which no rank both sends and receives.

    A collective runs at the speed of its slower direction, and cannot say which that is.
    """
    rank, ranks = dist.get_rank(), dist.get_world_size()
    following, preceding = (rank + 1) % ranks, (rank - 1) % ranks
    if ranks == 1:
        return 0
    memory = max(buffers.send, buffers.receive, key=len)
    # From its two ends. NCCL is at its fastest only from an aligned address.
    second = (len(memory) - words) // _ALIGNED_WORDS * _ALIGNED_WORDS
    outgoing, incoming = memory[:words], memory[second : second + words].zero_()
    patterns.fill(outgoing, rank)

    def turn_of(sender: int) -> int:
        return 2 if ranks % 2 and sender == ranks - 1 else sender % 2

    def transfer(turn: int, length: int) -> None:
        if turn == turn_of(rank):
            half = dist.P2POp(dist.isend, outgoing[:length], following)
        elif turn == turn_of(preceding):
            half = dist.P2POp(dist.irecv, incoming[:length], preceding)
        else:
            return
        # As a batch, it uses the group's own communicator and does not start another.
        for request in dist.batch_isend_irecv([half]):
            request.wait()

    seconds = []
    for turn in range(2 + ranks % 2):
        # NCCL connects two ranks on their first message.
        transfer(turn, 1)
        seconds.append(time_each(partial(transfer, turn, words), iterations, device))
    check = f"a send of {format_size(incoming.nbytes)} from rank {preceding}"
    buffers.compare(incoming, patterns.hashed(preceding, words), check)
    return seconds[turn_of(preceding)]
