"""Copies between a node's GPUs, and which sender, receiver or link the bad ones have in common."""

from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from typing import Literal, NamedTuple

from seatrial_common.model import compact

Pair = tuple[str, str]
"""A sender and a receiver, such as `GPU 2` and `GPU 5`."""


@compact
class PairRates:
    gpus: tuple[str, ...]
    rates: tuple[float, ...]
    """In GB/s, in the order of `pairs`."""

    def slower_than(self, least: float) -> list[Pair]:
        both = zip(pairs(self.gpus), self.rates, strict=True)
        return [pair for pair, rate in both if rate < least]


class PairFault(NamedTuple):
    role: Literal["sender", "receiver", "link"]
    gpus: tuple[str, ...]

    @property
    def part(self) -> str:
        numbers = "-".join(gpu.replace(" ", "") for gpu in self.gpus)
        return f"NVLink {numbers}" if self.role == "link" else self.gpus[0]

    @property
    def copies(self) -> str:
        if self.role == "link":
            return f"between {' and '.join(self.gpus)}"
        return f"{'from' if self.role == 'sender' else 'to'} {self.gpus[0]}"


def pairs(gpus: Sequence[str]) -> Iterator[Pair]:
    """Each sender in turn, with each of its receivers."""
    return ((sender, receiver) for sender, receiver in permutations(gpus, 2))


def faults_behind(bad: Collection[Pair], gpus: Sequence[str]) -> list[PairFault]:
    """None where the switches or the whole node are at fault.

    Then every copy is bad, or every copy between two sides that each do well inside.
    """
    left, faults = set(bad), []
    if len(left) == len(gpus) * (len(gpus) - 1) > 2:
        return []
    ends = [(PairFault(role, (gpu,)), end) for gpu in gpus for end, role in enumerate(_ROLES)]
    while left:
        fault, end = max(ends, key=lambda one: sum(p[one[1]] == one[0].gpus[0] for p in left))
        own = {pair for pair in bad if pair[end] == fault.gpus[0]}
        # One copy cannot tell its two ends apart.
        if len(own & left) < 2 or 2 * len(own) < len(gpus):
            break
        faults.append(fault)
        left -= own
    named = sorted({fault.gpus[0] for fault in faults})
    if len(named) > 1 and set(bad).isdisjoint(pairs(named)):
        return []
    links = {tuple(sorted(pair, key=gpus.index)) for pair in left}
    return [*faults, *(PairFault("link", link) for link in sorted(links))]


_ROLES: tuple[Literal["sender", "receiver"], ...] = ("sender", "receiver")
