"""A collective on a single rail: checked once, timed a few times, and then timed each way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from statistics import median

import torch
import torch.distributed as dist

from seatrial_agent.executor import SetupError
from seatrial_agent.workloads.operations import (
    Operation,
    agreed_buffer_bytes,
    allocate,
    part_elements,
    time_each,
)
from seatrial_catalog.protocol.rails import SAMPLES, RailTimes, iterations_per_sample, rail_bytes
from seatrial_catalog.protocol.trials import SizeTiming
from seatrial_catalog.spec.workloads import CollectiveSweep

_MOST_WARMUPS = 5
"""As in nccl-tests. More would take longer than the samples."""
_SMALL_ITERATIONS = 4
"""In each sample of the latency, so that waiting for the device is a small part of it."""
_ONE_WAY_SHARE = 1 / 4
"""Of the message. The directions judge nothing, and only have to show which is the slower."""


@dataclass(frozen=True)
class Measured:
    timing: SizeTiming
    times: RailTimes
    wrong_values: int


def measure(
    sweep: CollectiveSweep, device: torch.device, on_first_message: Callable[[], None]
) -> Measured:
    size = rail_bytes(sweep, most=agreed_buffer_bytes(device))
    on_first_message()
    if not part_elements(sweep.collective, size, ranks := dist.get_world_size()):
        raise SetupError(f"maxBytes is too small to share among {ranks} ranks.")
    small = partial(dist.all_reduce, torch.zeros(2, device=device))
    # First, while the node's other rails are not yet filling the switches' queues.
    latency = median(time_each(small, _SMALL_ITERATIONS, device) for _ in range(SAMPLES))
    send, receive = allocate(sweep.collective, size, device)
    operation = Operation(sweep.collective, size, send, receive)
    wrong = operation.count_wrong()
    # The check was the first of them.
    for _ in range(min(sweep.warmups, _MOST_WARMUPS) - 1):
        operation()
    iterations = iterations_per_sample(sweep)
    samples = tuple(time_each(operation, iterations, device) for _ in range(SAMPLES))
    whole = max(send, receive, key=len)
    message = whole[: ceil(len(whole) * _ONE_WAY_SHARE)]
    one_way = _receive_seconds(message, iterations, device) * len(whole) / len(message)
    return Measured(
        SizeTiming(operation.size_bytes, median(samples)),
        RailTimes(samples, one_way, latency),
        wrong,
    )


def _receive_seconds(message: torch.Tensor, iterations: int, device: torch.device) -> float:
    """Each rank sends to the next, in turns in which no rank both sends and receives.

    A collective runs at the speed of its slower direction, and cannot say which that is.
    """
    rank, ranks = dist.get_rank(), dist.get_world_size()
    following, preceding = (rank + 1) % ranks, (rank - 1) % ranks
    if ranks == 1:
        return 0

    def turn_of(sender: int) -> int:
        return 2 if ranks % 2 and sender == ranks - 1 else sender % 2

    def transfer(turn: int, tensor: torch.Tensor) -> None:
        if turn == turn_of(rank):
            half = dist.P2POp(dist.isend, tensor, following)
        elif turn == turn_of(preceding):
            half = dist.P2POp(dist.irecv, tensor, preceding)
        else:
            return
        # As a batch, it uses the group's own communicator and does not start another.
        for request in dist.batch_isend_irecv([half]):
            request.wait()

    seconds = []
    for turn in range(2 + ranks % 2):
        # NCCL connects two ranks on their first message.
        transfer(turn, message[:1])
        seconds.append(time_each(partial(transfer, turn, message), iterations, device))
    return seconds[turn_of(preceding)]
