"""Bad bits under torch's collective, product and memory calls. Nothing here knows the checks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

_LANES = 64
"""A stuck line carries one word in this many."""
_COLLECTIVES = (
    "all_reduce",
    "all_gather_single",
    "all_gather_into_tensor",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "all_to_all_single",
)
_MOST_CONTROL_ELEMENTS = 2
"""The all-reduces by which ranks agree on a size carry no payload."""


@dataclass
class Fault:
    kind: Literal["none", "stuck at 0", "stuck at 1", "flipped"] = "none"
    bit: int = 0
    place: int = 0
    """Of the word or the lane, modulo their number."""
    moment: int = 0
    """Of a flip: how many operations go before it."""
    operations: int = 0

    def strike(self, output: torch.Tensor) -> None:
        """After one operation."""
        words = output.view(-1).view(torch.int32)
        self.hold(words[self.place % min(_LANES, len(words)) :: _LANES])
        if self.kind == "flipped" and self.operations == self.moment:
            words[self.place % len(words)] ^= self._mask
        self.operations += 1

    def hold(self, words: torch.Tensor) -> None:
        if self.kind == "stuck at 0":
            words &= ~self._mask
        elif self.kind == "stuck at 1":
            words |= self._mask

    @property
    def _mask(self) -> int:
        return -(1 << 31) if self.bit == 31 else 1 << self.bit


class Network:
    """Damages what collectives deliver. Make it first: a workload may keep torch's functions."""

    def __init__(self) -> None:
        self.fault = Fault()
        for name in _COLLECTIVES:
            if hasattr(dist, name):
                setattr(dist, name, partial(self._collective, getattr(dist, name)))
        dist.batch_isend_irecv = partial(self._exchange, dist.batch_isend_irecv)

    def _collective(
        self, real: Callable[..., Any], output: torch.Tensor, *rest: Any, **options: Any
    ) -> Any:
        if work := real(output, *rest, **options):
            work.wait()
        if output.numel() > _MOST_CONTROL_ELEMENTS:
            self.fault.strike(output)
        return work

    def _exchange(self, real: Callable[..., Any], halves: list[dist.P2POp]) -> list[Any]:
        for request in real(halves):
            request.wait()
        for half in halves:
            if half.op is dist.irecv:
                self.fault.strike(half.tensor)
        return []


@contextmanager
def in_results(fault: Fault) -> Iterator[None]:
    """In each product, as it is written."""

    def multiply(
        real: Callable[..., Any], *operands: Any, out: torch.Tensor, **options: Any
    ) -> None:
        real(*operands, out=out, **options)
        fault.strike(out)

    with ExitStack() as stack:
        for name in ("mm", "_scaled_mm"):
            stack.enter_context(patch.object(torch, name, partial(multiply, getattr(torch, name))))
        yield


@contextmanager
def in_sums(fault: Fault, *, only: torch.dtype | None = None) -> Iterator[None]:
    """In the float32 sums, before they are rounded to the result's type, as in a tensor core.

    `only` is a type of operands. This also gives a CPU the float32 results that only CUDA has.
    """

    def multiply(
        left: torch.Tensor, right: torch.Tensor, *_: Any, out: torch.Tensor, **__: Any
    ) -> None:
        sums = left.float() @ right.float()
        if only in (None, left.dtype):
            fault.strike(sums)
        out.copy_(sums)

    with patch.object(torch, "mm", multiply), patch.object(torch, "_scaled_mm", multiply):
        yield


class InOneCell(TorchFunctionMode):
    """In one word of one buffer. An operation is a write that changes it, or any torch call."""

    def __init__(self, fault: Fault, *, buffer: int = 0, at_any_call: bool = False) -> None:
        super().__init__()
        self._fault, self._buffers_before, self._at_any_call = fault, buffer, at_any_call
        self._cell: torch.Tensor | None = None
        self._value = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._cell is not None:
            if self._at_any_call or int(self._cell) != self._value:
                self._fault.strike(self._cell)
                self._value = int(self._cell)
        elif func is torch.empty:
            self._buffers_before -= 1
            if self._buffers_before < 0:
                words = result.view(torch.int32)
                self._cell = words[self._fault.place % len(words) :][:1].zero_()
                self._fault.hold(self._cell)
                self._value = int(self._cell)
        return result
