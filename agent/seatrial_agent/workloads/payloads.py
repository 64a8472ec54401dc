"""What each rank gives to a reduction, and the exact sum, for any number of ranks.

Rank r gives T(r + 1) - T(r), where each T is a pattern. All but the first and the last T cancel,
so the sum costs no more to work out for 8,192 ranks than for two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log2

import numpy as np

from seatrial_agent.workloads import patterns
from seatrial_agent.workloads.patterns import Pattern, Terms

_EXACT = 1 << 24
"""Whole numbers add exactly in float32, in any order, if their magnitudes add to no more."""
_AROUND_ONE = 2.0**-22
"""Puts the sums on both sides of 2, where every bit of the exponent changes."""
_SMALLEST_EXPONENT, _LARGEST_EXPONENT = -126, 127
"""Of float32's normal numbers. An adder may take anything smaller for zero."""

# The payloads of one chain share their terms.
_hashed = lru_cache(maxsize=4)(patterns.hashed)


@dataclass(frozen=True)
class Payload:
    given: Pattern
    expected: Pattern | None
    """None where it depends on the order of the additions."""


@dataclass(frozen=True)
class Addends:
    seed: int
    rank: int
    ranks: int
    words: int
    """In each part."""
    given_parts: Sequence[int]
    summed_parts: Sequence[int]

    def integers(self) -> Payload:
        """All 32 bits. A sum that wraps is the same in any order."""
        return self._sum(self._hashes)

    def floats(self) -> Payload:
        """One rank gives large numbers, so that the sums fill the significand in any group."""
        return self._floats(_EXACT * 3 // 4, _AROUND_ONE, growth=1)

    def growing_floats(self, reductions: int) -> Payload:
        """For all-reduces in place, one after another: each multiplies the last sum by `ranks`.

        The numbers start tiny, so that they stay finite. Only a power of two changes no digit.
        """
        growth = self.ranks ** (reductions - 1) if self.ranks.bit_count() == 1 else None
        return self._floats(_EXACT * 3 // 4 // self.ranks, 2.0**_SMALLEST_EXPONENT, growth=growth)

    def _floats(self, largest: int, unit: float, *, growth: int | None) -> Payload:
        # A rank gives four small terms, and those of all the ranks take a quarter of the range.
        small = _EXACT // 16 // self.ranks

        def term(number: int, parts: Sequence[int]) -> Pattern:
            hashes = self._hashes(number, parts)
            if number < self.ranks:
                return hashes.map(lambda terms: _even(terms, small))
            # An odd sum is never zero, which has two signs.
            return Pattern(_even(hashes.rows, small), _even(hashes.columns, largest) + 1)

        def scaled(whole: Pattern, by: float) -> Pattern:
            return whole.map(lambda terms: (terms * by).astype(np.float32))

        whole = self._sum(term)
        assert whole.expected
        return Payload(
            scaled(whole.given, unit), scaled(whole.expected, unit * growth) if growth else None
        )

    def _sum(self, term: Callable[[int, Sequence[int]], Pattern]) -> Payload:
        place = (self.rank + self.seed) % self.ranks
        return Payload(
            term(place + 1, self.given_parts) - term(place, self.given_parts),
            term(self.ranks, self.summed_parts) - term(0, self.summed_parts),
        )

    def _hashes(self, number: int, parts: Sequence[int]) -> Pattern:
        return _hashed((self.seed, number), self.words, tuple(parts))


def most_reductions(ranks: int) -> int:
    """How many all-reduces in a row leave `growing_floats` finite."""
    room = _LARGEST_EXPONENT - _SMALLEST_EXPONENT - log2(_EXACT)
    return 2 + int(room / log2(max(ranks, 2)))


def _even(hashes: Terms, most: int) -> Terms:
    """From -most to most."""
    spread = (hashes.view(np.uint32) * (most / 2**32)).astype(np.int32)
    even: Terms = 2 * (spread - most // 2)
    return even
