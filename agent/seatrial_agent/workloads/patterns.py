"""Known data that uses all 32 bits of each word, and exact comparisons that say what was wrong.

A buffer is taken as rows of equal width, and a word is the sum of a hash of its row and a hash of
its column. The host works out those few hashes, so a device is never its own reference, and the
device writes the buffer in one pass. The sum of two patterns is a pattern, so a reduction's result
is known without reducing.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seatrial_catalog.protocol.wrong_data import WrongData

WORD_BYTES = 4
_WIDTH = 1 << 13
"""Words in a row. The host then hashes 8,192 columns, and 32,768 rows for each GiB."""
_BLOCK_WORDS = {"cuda": 1 << 25, "cpu": 1 << 16}
"""Compared at once: little of a GPU's memory, and what a core's cache holds."""
INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
"""By size, widest first. Floats are compared as these, since a NaN equals nothing."""

Terms = NDArray[Any]


@dataclass(frozen=True)
class Pattern:
    """The words of a buffer that has one or more equal parts. Its terms are int32 or float32."""

    rows: Terms
    """A line of them for each part."""
    columns: Terms

    def __sub__(self, other: "Pattern") -> "Pattern":
        return Pattern(self.rows - other.rows, self.columns - other.columns)

    def __invert__(self) -> "Pattern":
        return Pattern(~self.rows, -self.columns)

    def map(self, change: Callable[[Terms], Terms]) -> "Pattern":
        return Pattern(change(self.rows), change(self.columns))

    def write(self, buffer: torch.Tensor) -> None:
        rows, columns = self._on(buffer.device)
        _write(_in_parts(buffer, rows), rows, columns)

    def first_wrong(
        self, buffer: torch.Tensor, *, part: str, check: str, offset: int = 0
    ) -> WrongData | None:
        """Compares a block at a time, so it needs no second buffer of the same size."""
        rows, columns = self._on(buffer.device)
        parts = _in_parts(buffer, rows)
        room = parts.new_empty(min(parts.numel(), _BLOCK_WORDS[buffer.device.type]))
        found = []
        for block, its_rows in _blocks(parts, rows):
            expected = room[: block.numel()].view(block.shape)
            _write(expected, its_rows, columns)
            start = offset + block.data_ptr() - parts.data_ptr()
            found.append(first_wrong(block, expected, part=part, check=check, offset=start))
        return merged(found)

    def _on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.from_numpy(self.rows).to(device), torch.from_numpy(self.columns).to(device)


def hashed(seed: object, words: int, parts: Sequence[int] = (0,)) -> Pattern:
    """`words` are in each part, and `parts` numbers them. Equal numbers give equal parts."""
    row_key, column_key = divmod(digest(repr(seed).encode()), 1 << 32)
    part_keys = _hash(np.array(parts).astype(np.uint32), np.uint32(row_key))
    rows = _hash(np.arange(-(-words // _WIDTH), dtype=np.uint32), part_keys[:, np.newaxis])
    columns = _hash(np.arange(min(words, _WIDTH), dtype=np.uint32), np.uint32(column_key))
    return Pattern(rows.view(np.int32), columns.view(np.int32))


def fill(buffer: torch.Tensor, seed: int) -> None:
    """Each 32-bit word of a contiguous buffer of any type gets a hash of its place and the seed."""
    hashed(seed, buffer.nbytes // WORD_BYTES).write(buffer)


def first_wrong(
    actual: torch.Tensor, expected: torch.Tensor, *, part: str, check: str, offset: int = 0
) -> WrongData | None:
    """Compares the bits of two contiguous tensors on one device, and waits for the answer.

    `offset` is where `actual` starts in its buffer, in bytes.
    """
    sizes = actual.nbytes, actual.data_ptr(), expected.data_ptr()
    widest = next(kind for size, kind in INTEGERS.items() if not any(n % size for n in sizes))
    ours, theirs = actual.view(-1).view(widest), expected.view(-1).view(widest)
    if torch.equal(ours, theirs):
        return None
    # It stands even if a second look finds nothing: the first read was wrong then.
    unplaced = WrongData(part, check)
    found = []
    step = _BLOCK_WORDS[actual.device.type] * WORD_BYTES // widest.itemsize
    for start in range(0, len(ours), step):
        flipped = ours[start : start + step] ^ theirs[start : start + step]
        found.append(_located(unplaced, flipped, offset + start * widest.itemsize))
    return merged(found) or unplaced


def merged(found: Iterable[WrongData | None]) -> WrongData | None:
    """What was wrong in a whole buffer, from what was wrong in each of its blocks, in order."""
    wrong = [one for one in found if one]
    if not wrong:
        return None
    first = next((one for one in wrong if one.words), wrong[0])
    all_bits = int(np.bitwise_or.reduce([one.all_bits for one in wrong]))
    return replace(first, all_bits=all_bits, words=sum(one.words for one in wrong))


def digest(data: bytes) -> int:
    """63 bits, and the same in every process, which Python's own hash is not."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 1


def _hash(numbers: Terms, key: Terms | np.uint32) -> Terms:
    """One to one for each key. Unsigned, since only that overflow is defined."""
    mixed: Terms = (numbers * np.uint32(0x9E3779B1)) ^ key
    for shift, odd in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed ^= mixed >> np.uint32(shift)
        mixed *= np.uint32(odd)
    mixed ^= mixed >> np.uint32(16)
    return mixed


def _in_parts(buffer: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return buffer.view(-1).view(rows.dtype).view(len(rows), -1)


def _write(parts: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> None:
    whole, rest = divmod(parts.shape[1], _WIDTH)
    if whole:
        body = parts[:, : whole * _WIDTH].view(len(parts), whole, _WIDTH)
        torch.add(rows[:, :whole, None], columns, out=body)
    if rest:
        torch.add(rows[:, whole, None], columns[:rest], out=parts[:, whole * _WIDTH :])


def _blocks(parts: torch.Tensor, rows: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Contiguous views in order, each with its rows: several small parts, or some of one."""
    most, words = _BLOCK_WORDS[parts.device.type], parts.shape[1]
    together = max(most // words, 1)
    for first in range(0, len(parts), together):
        some = slice(first, first + together)
        for start in range(0, words, most):
            yield parts[some, start : start + most], rows[some, start // _WIDTH :]


def _located(unplaced: WrongData, flipped: torch.Tensor, offset: int) -> WrongData | None:
    """`flipped` is a block XOR what it should be."""
    octets = flipped.view(torch.uint8)
    words = torch.cat([octets, octets.new_zeros(-len(octets) % WORD_BYTES)]).view(torch.int32)
    if not (count := int(words.count_nonzero())):
        return None
    first = int(words.ne(0).to(torch.uint8).argmax())
    bits = int(words[first])
    # torch has no reduction by OR, so fold the block in halves.
    while (half := len(words) // 2) > 0:
        words[:half] |= words[-half:]
        words = words[:-half]
    return replace(
        unplaced,
        offset=offset + first * WORD_BYTES,
        bits=bits % (1 << 32),
        all_bits=int(words[0]) % (1 << 32),
        words=count,
    )
