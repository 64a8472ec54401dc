"""Each collective as something that can be run, and whose output can be checked exactly."""

import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from seatrial_agent.workloads import device as devices
from seatrial_catalog.spec.collectives import Collective

_ELEMENT_BYTES = 4
_PERIOD = 1021
"""A prime, so that a block delivered to the wrong offset does not look right."""
_VALUES = 127
"""Small whole numbers add exactly in float32, in any order, over 131,072 ranks."""
_PERIODS_AT_ONCE = 1 << 15
"""Counting the wrong elements of a block takes nine bytes for each element."""

# torch 2.13 renamed these two.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class Operation:
    """One collective at one size, over buffers that the whole sweep shares."""

    def __init__(
        self, collective: Collective, size_bytes: int, send: torch.Tensor, receive: torch.Tensor
    ) -> None:
        self._collective = collective
        self._rank, self._ranks = dist.get_rank(), dist.get_world_size()
        sent_parts, received_parts = _parts(collective, self._ranks)
        part = part_elements(collective, size_bytes, self._ranks)
        self._send = send[: part * sent_parts].view(sent_parts, part)
        self._receive = receive[: part * received_parts].view(received_parts, part)
        self.size_bytes = part * max(sent_parts, received_parts) * _ELEMENT_BYTES

    def __call__(self) -> None:
        send, receive = self._send.view(-1), self._receive.view(-1)
        match self._collective:
            case Collective.ALL_REDUCE:
                dist.all_reduce(send)
            case Collective.ALL_GATHER:
                _all_gather(receive, send)
            case Collective.REDUCE_SCATTER:
                _reduce_scatter(receive, send)
            case Collective.ALLTOALL:
                dist.all_to_all_single(receive, send)
            case Collective.SENDRECV:
                following, preceding = ((self._rank + step) % self._ranks for step in (1, -1))
                both = [
                    dist.P2POp(dist.isend, send, following),
                    dist.P2POp(dist.irecv, receive, preceding),
                ]
                for request in dist.batch_isend_irecv(both):
                    request.wait()

    def count_wrong(self) -> int:
        """Run once on known data, and count the elements that are not what they must be."""
        self.fill()
        self()
        return self.count_wrong_received()

    def fill(self) -> None:
        self._receive.fill_(-1)
        sent = self._pattern(self._rank, self._numbers(len(self._send)))
        for block, values in _tiled(self._send, sent):
            block.copy_(values)

    def count_wrong_received(self) -> int:
        """After one run on what `fill` wrote."""
        blocks = list(_tiled(self._receive, self._expected()))
        # Counting moves several times the memory that looking does, and a burn-in looks often.
        if not sum(block.ne(values).any() for block, values in blocks):
            return 0
        return int(sum(block.ne(values).sum() for block, values in blocks))

    def _expected(self) -> torch.Tensor:
        everyone = self._numbers(self._ranks)
        match self._collective:
            case Collective.ALL_REDUCE:
                return self._pattern(everyone, 0).sum(0, keepdim=True)
            case Collective.ALL_GATHER:
                return self._pattern(everyone, 0)
            case Collective.REDUCE_SCATTER:
                return self._pattern(everyone, self._rank).sum(0, keepdim=True)
            case Collective.ALLTOALL:
                return self._pattern(everyone, self._rank)
            case Collective.SENDRECV:
                return self._pattern((self._rank - 1) % self._ranks, 0)

    def _pattern(self, sender: torch.Tensor | int, part: torch.Tensor | int) -> torch.Tensor:
        """One period of what a sender puts in a part of its buffer: a row for each, if many."""
        position = self._numbers(_PERIOD).T
        return ((position * (1 + sender % 113) + 31 * sender + 17 * part) % _VALUES).float()

    def _numbers(self, count: int) -> torch.Tensor:
        return torch.arange(count, device=self._send.device).unsqueeze(1)


def time_each(operation: Callable[[], object], iterations: int, device: torch.device) -> float:
    """The seconds for one, when the ranks start together and queue them all."""
    devices.synchronise(device)
    dist.barrier()
    devices.synchronise(device)
    began = time.perf_counter()
    devices.repeat(operation, iterations, device)
    return (time.perf_counter() - began) / iterations


def agreed_buffer_bytes(device: torch.device) -> int:
    """The largest buffer that every rank has room for."""
    room = torch.tensor([devices.largest_buffer(device)], device=device)
    dist.all_reduce(room, dist.ReduceOp.MIN)
    return int(room)


def allocate(
    collective: Collective, size_bytes: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Send and receive buffers. Each is its own allocation, and so aligned as in nccl-tests."""
    ranks = dist.get_world_size()
    part = part_elements(collective, size_bytes, ranks)
    sent_parts, received_parts = _parts(collective, ranks)
    send = torch.empty(part * sent_parts, device=device)
    if collective is Collective.ALL_REDUCE:
        return send, send
    return send, torch.empty(part * received_parts, device=device)


def part_elements(collective: Collective, size_bytes: int, ranks: int) -> int:
    """As in nccl-tests: a size covers all the parts, and a part is rounded down to 16 bytes."""
    parts = max(_parts(collective, ranks))
    elements = size_bytes // _ELEMENT_BYTES // parts
    return elements - elements % 4 if parts > 1 else elements


def _parts(collective: Collective, ranks: int) -> tuple[int, int]:
    sends_parts = collective in (Collective.REDUCE_SCATTER, Collective.ALLTOALL)
    receives_parts = collective in (Collective.ALL_GATHER, Collective.ALLTOALL)
    return ranks if sends_parts else 1, ranks if receives_parts else 1


def _tiled(parts: torch.Tensor, periods: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Views that cover all the parts, each with what it should hold, without a second buffer."""
    repeats, rest = divmod(parts.shape[1], _PERIOD)
    whole = parts[:, : repeats * _PERIOD].view(len(parts), repeats, _PERIOD)
    for block in torch.split(whole, max(_PERIODS_AT_ONCE // len(parts), 1), dim=1):
        yield block, periods.unsqueeze(1)
    yield parts[:, repeats * _PERIOD :], periods[:, :rest]
