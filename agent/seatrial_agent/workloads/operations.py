"""Each collective as something that can be timed, and whose output can be checked exactly.

Operations run in chains: the buffers are filled, the operations follow each other with nothing in
between, and then the buffers are checked. The last of a chain writes where the right answer is not
yet. Where one operation's output can be the next one's input, an error in any reaches the check.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from seatrial_agent.workers import phases
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import patterns, payloads
from seatrial_agent.workloads.patterns import WORD_BYTES, Pattern
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.spec.collectives import Collective
from seatrial_common.units import format_size

_SHIFT = 1024
"""Words by which a chain's last output is moved along its buffer. A page keeps it aligned."""
_MOST_WRONG = 4
"""Reports of wrong data from one rank. A stuck bit would give one for every check."""

# torch 2.13 renamed these two.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

_InAndOut = tuple[torch.Tensor, torch.Tensor]


class Buffers:
    """What a rank's operations share: memory to send from and receive in, and what was wrong."""

    def __init__(
        self,
        collective: Collective,
        size_bytes: int,
        device: torch.device,
        *,
        part: str,
        in_place: bool = False,
    ) -> None:
        """Each is its own allocation, and so aligned as in nccl-tests.

        `in_place` saves the second one, for all-reduces in chains of one.
        """
        ranks = dist.get_world_size()
        words = part_elements(collective, size_bytes, ranks)
        sent, received = (words * parts + _SHIFT for parts in _parts(collective, ranks))
        self.send = torch.empty(sent, dtype=torch.int32, device=device)
        self.receive = self.send if in_place else self.send.new_empty(received)
        self.wrong: list[WrongData] = []
        self._part = part
        self._is_own_fault = ranks == 1

    def compare(self, buffer: torch.Tensor, expected: Pattern, check: str) -> None:
        """If it is wrong, the buffer is then tested by itself, with no network involved."""
        if len(self.wrong) == _MOST_WRONG:
            return
        if wrong := expected.first_wrong(buffer, part=self._part, check=check):
            self.wrong.append(wrong)
            phases.note_wrong_data(self.result())
            own = patterns.hashed(check, len(buffer))
            for pattern in (own, ~own):
                pattern.write(buffer)
                if again := pattern.first_wrong(buffer, part=self._part, check="its own memory"):
                    self.wrong[-1], self._is_own_fault = again, True
                    phases.note_wrong_data(self.result())

    def result(self) -> NodeResult:
        if not self.wrong:
            return NodeResult(ending=Ending.COMPLETED)
        return NodeResult(
            ending=Ending.CORRUPT,
            message=self.wrong[0].summary,
            wrong_data=tuple(self.wrong),
            corrupt_parts=(self._part,) if self._is_own_fault else (),
        )


class Operation:
    """One collective at one size."""

    def __init__(self, collective: Collective, size_bytes: int, buffers: Buffers) -> None:
        self._collective, self._buffers = collective, buffers
        self._rank, self._ranks = dist.get_rank(), dist.get_world_size()
        self._words = part_elements(collective, size_bytes, self._ranks)
        self._sent, self._received = (self._words * n for n in _parts(collective, self._ranks))
        self.size_bytes = max(self._sent, self._received) * WORD_BYTES
        self._seeds = itertools.count(self.size_bytes)
        self._chain: Iterator[_InAndOut] = iter(())
        self._expected: list[tuple[torch.Tensor, Pattern, str]] = []

    def __call__(self, *, async_op: bool = False) -> Any:
        """Queue the next of the chain. Only an all-reduce can be left in flight."""
        send, receive = next(self._chain)
        match self._collective:
            case Collective.ALL_REDUCE:
                return dist.all_reduce(receive, async_op=async_op)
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
        return None

    def check_integers(self) -> None:
        self.prepare(1, floats=False)
        self()
        self.check()

    def time(self, *, warmups: int, iterations: int, samples: int) -> list[float]:
        """The seconds for one operation, in each sample.

        Reductions are timed in float32, as nccl-tests times them. NVLS adds int32 too, but takes
        4 bytes an instruction where it takes 16 of floats.
        """
        device = self._buffers.send.device
        unprepared, in_chain = warmups + iterations * samples, 0
        # With the last one, which has a buffer of its own.
        longest = payloads.most_reductions(self._ranks) + 1
        if self._collective is not Collective.ALL_REDUCE:
            longest = unprepared
        seconds = [0.0] * samples
        for sample, left in [(None, warmups), *((sample, iterations) for sample in range(samples))]:
            while left:
                if not in_chain:
                    self.prepare(in_chain := min(unprepared, longest), floats=True)
                    unprepared -= in_chain
                count = min(left, in_chain)
                if sample is None:
                    devices.repeat(self, count, device)
                else:
                    seconds[sample] += time_each(self, count, device) * count / iterations
                left, in_chain = left - count, in_chain - count
                if not in_chain:
                    self.check()
        return seconds

    def prepare(self, count: int, *, floats: bool) -> None:
        """Fill the buffers for a chain. What only moves data has no use for floats."""
        seed, self._expected = next(self._seeds), []
        match self._collective:
            case Collective.ALL_REDUCE:
                earlier, last = self._prepare_all_reduce(seed, count, floats=floats)
            case Collective.ALL_GATHER | Collective.REDUCE_SCATTER:
                earlier, last = self._prepare_repeats(seed, count, floats=floats)
            case Collective.ALLTOALL | Collective.SENDRECV:
                earlier, last = self._prepare_relay(seed, count)
        self._chain = itertools.chain(itertools.islice(itertools.cycle(earlier), count - 1), [last])

    def check(self) -> None:
        """Once the whole chain has been queued."""
        for buffer, expected, what in self._expected:
            self._buffers.compare(buffer, expected, what)
        phases.step()

    def _prepare_all_reduce(
        self, seed: int, count: int, *, floats: bool
    ) -> tuple[list[_InAndOut], _InAndOut]:
        """It works in place, so all but the last take each other's sums, in a buffer apart."""
        grown, last = self._views(floats=floats)
        addends = payloads.Addends(seed, self._rank, self._ranks, self._words, [0], [0])
        if count > 1:
            self._give(addends.growing_floats(count - 1), grown, grown, chained=count - 1)
        self._give(addends.floats() if floats else addends.integers(), last, last)
        return [(grown, grown)], (last, last)

    def _prepare_repeats(
        self, seed: int, count: int, *, floats: bool
    ) -> tuple[list[_InAndOut], _InAndOut]:
        """The output is of another size than the input, so each overwrites the one before."""
        everyone, own = range(self._ranks), [self._rank]
        if self._collective is Collective.ALL_GATHER:
            floats = False
            data = payloads.Payload(
                *(patterns.hashed(seed, self._words, p) for p in (own, everyone))
            )
        else:
            addends = payloads.Addends(seed, self._rank, self._ranks, self._words, everyone, own)
            data = addends.floats() if floats else addends.integers()
        send, receive = self._views(floats=floats)
        _, last = self._views(floats=floats, shift=_SHIFT if count > 1 else 0)
        self._give(data, send, last.zero_())
        return [(send, receive)], (send, last)

    def _prepare_relay(self, seed: int, count: int) -> tuple[list[_InAndOut], _InAndOut]:
        """Each sends on what the one before received."""
        rank, ranks = self._rank, self._ranks
        sent: Sequence[int]
        arrived: Sequence[int]
        if self._collective is Collective.SENDRECV:
            sent, arrived = [rank], [(rank - count) % ranks]
        else:
            # Parts are numbered by sender and then by receiver. A second alltoall returns them.
            sent = range(rank * ranks, (rank + 1) * ranks)
            arrived = range(rank, ranks * ranks, ranks) if count % 2 else sent
        there = self._views(floats=False)
        source = there[(count - 1) % 2]
        last = self._views(floats=False, shift=_SHIFT)[count % 2]
        self._buffers.receive[: self._received + _SHIFT].zero_()
        data = payloads.Payload(*(patterns.hashed(seed, self._words, p) for p in (sent, arrived)))
        self._give(data, there[0], last, chained=count)
        return [there, there[::-1]], (source, last)

    def _views(self, *, floats: bool, shift: int = 0) -> _InAndOut:
        kind = torch.float32 if floats else torch.int32
        return (
            self._buffers.send[shift : shift + self._sent].view(kind),
            self._buffers.receive[shift : shift + self._received].view(kind),
        )

    def _give(
        self, data: payloads.Payload, send: torch.Tensor, output: torch.Tensor, *, chained: int = 1
    ) -> None:
        data.given.write(send)
        if data.expected:
            kind = "float32" if output.is_floating_point() else "int32"
            what = f"{self._collective} of {format_size(self.size_bytes)} in {kind}"
            check = f"one {what}" if chained == 1 else f"{chained} consecutive runs of {what}"
            self._expected.append((output, data.expected, check))


def time_each(operation: Callable[[], object], iterations: int, device: torch.device) -> float:
    """The seconds for one, when the ranks start together and queue them all."""
    line_up(device)
    began = time.perf_counter()
    devices.repeat(operation, iterations, device)
    return (time.perf_counter() - began) / iterations


def line_up(device: torch.device) -> None:
    devices.synchronise(device)
    dist.barrier()
    devices.synchronise(device)


def agreed_buffer_bytes(device: torch.device) -> int:
    """The largest buffer that every rank has room for."""
    room = torch.tensor([devices.largest_buffer(device)], device=device)
    dist.all_reduce(room, dist.ReduceOp.MIN)
    return int(room)


def part_elements(collective: Collective, size_bytes: int, ranks: int) -> int:
    """As in nccl-tests: a size covers all the parts, and a part is rounded down to 16 bytes."""
    parts = max(_parts(collective, ranks))
    elements = size_bytes // WORD_BYTES // parts
    return elements - elements % 4 if parts > 1 else elements


def _parts(collective: Collective, ranks: int) -> tuple[int, int]:
    sends_parts = collective in (Collective.REDUCE_SCATTER, Collective.ALLTOALL)
    receives_parts = collective in (Collective.ALL_GATHER, Collective.ALLTOALL)
    return ranks if sends_parts else 1, ranks if receives_parts else 1
