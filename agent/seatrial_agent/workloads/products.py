"""Each kind of arithmetic that a GPU multiplies matrices in, and two sorts of product for each.

An exact product has operands whose sums need no rounding in any order, so the host knows the
answer. A random product sets every bit of its operands, but its answer depends on the order of the
sums, so it can be compared only with another run of the same kernel.
"""

import math
import os
from dataclasses import dataclass

import numpy as np
import torch

from seatrial_agent.workloads import patterns

_ROW_PERIOD, _COLUMN_PERIOD = 61, 67
"""An exact product repeats. Primes, so that a tile in the wrong place does not look right."""
_LARGEST_PARTNER = 255
"""Of a large operand. Two of 11 bits would fill a sum by themselves."""
_LEAST_ROW_SCALE, _ROW_SCALES, _COLUMN_SCALE = 2.0**-14, 11, 2.0**-10
"""They keep operands and sums inside float16's range, and put the sums on both sides of 2."""
_FEWEST_LINES = 4
"""One upset changes one element, row or column. Another order of sums changes a whole tile."""


@dataclass(frozen=True)
class Arithmetic:
    name: str
    operands: torch.dtype
    result: torch.dtype
    operand_bits: int
    """Significant bits of an exact product's operands."""
    sum_bits: int = 22
    """Of its sums: two fewer than tensor cores keep, since they truncate as they align addends."""
    capability: tuple[int, int] = (0, 0)
    """Of the first GPUs that have it."""

    def multiply(self, left: torch.Tensor, right: torch.Tensor, out: torch.Tensor) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self is TF32
        if self is FP8:
            one = torch.ones((), device=out.device)
            torch._scaled_mm(left, right, one, one, out_dtype=self.result, out=out)
        elif self.result != self.operands:
            torch.mm(left, right, out_dtype=self.result, out=out)
        else:
            torch.mm(left, right, out=out)


_AMPERE, _ADA = (8, 0), (8, 9)
BY_DTYPE = {
    "bfloat16": Arithmetic("bfloat16", torch.bfloat16, torch.bfloat16, 8, capability=_AMPERE),
    "float16": Arithmetic("float16", torch.float16, torch.float16, 11),
    # Operands that TF32 holds too, since a site can tell cuBLAS to use that for every float32.
    "float32": Arithmetic("float32", torch.float32, torch.float32, 11, sum_bits=24),
}
TF32 = Arithmetic("TF32", torch.float32, torch.float32, 11, capability=_AMPERE)
# Hopper's and Ada's tensor cores keep only 14 bits of a sum of FP8 products.
FP8 = Arithmetic("FP8", torch.float8_e4m3fn, torch.float32, 4, sum_bits=12, capability=_ADA)
ARITHMETICS = (
    *BY_DTYPE.values(),
    # A 16-bit result rounds away most errors in a sum's low bits.
    Arithmetic("bfloat16-to-float32", torch.bfloat16, torch.float32, 8, capability=_AMPERE),
    Arithmetic("float16-to-float32", torch.float16, torch.float32, 11, capability=_AMPERE),
    TF32,
    FP8,
)


@dataclass(frozen=True)
class Product:
    """Each tensor is its own allocation, since cuBLAS chooses a kernel by alignment too."""

    arithmetic: Arithmetic
    left: torch.Tensor
    right: torch.Tensor
    """In columns, as a linear layer's weights are. FP8 has no other layout on Hopper."""
    expected: torch.Tensor
    is_exact: bool

    @property
    def name(self) -> str:
        sort = "an exact" if self.is_exact else "a random"
        return f"{sort} {self.arithmetic.name} product of side {len(self.left)}"

    def checksum(self) -> int:
        """Of the bits' sums by row and by column, so that their places count too."""
        bits = self.expected.view(patterns.INTEGERS[self.expected.element_size()])
        sums = torch.cat([bits.sum(axis, dtype=bits.dtype) for axis in (0, 1)])
        return patterns.digest(sums.cpu().numpy().tobytes())

    def may_be_reordered(self, actual: torch.Tensor) -> bool:
        """Whether it differs from `expected` only as it would if its sums had another order."""
        differs = actual != self.expected
        lines = min(int(differs.any(axis).sum()) for axis in (0, 1))
        if self.is_exact or lines < _FEWEST_LINES:
            return False
        # A typical sum is the root of the side, and thousands of additions each lose a last bit.
        rounding = math.sqrt(len(actual)) * 2.0 ** (10 - self.arithmetic.sum_bits)
        last_place = torch.finfo(actual.dtype).eps
        return torch.allclose(actual, self.expected, rtol=2 * last_place, atol=rounding)


def make_repeatable() -> None:
    """Before the first product. Then cuBLAS promises the same bits on every run."""
    # It may otherwise choose a workspace, and with it a kernel, by what other streams are doing.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Each GPU would choose its kernels by timing them.
    os.environ["PYTORCH_TUNABLEOP_ENABLED"] = "0"
    # It may otherwise round partial sums to the result's type.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


def random_product(arithmetic: Arithmetic, side: int, seed: int, device: torch.device) -> Product:
    """Normally distributed, as weights are. The device's own first answer is the expected one."""
    # On the device, since the host would leave it idle for a second. Similar GPUs draw the same.
    seeded = torch.Generator(device).manual_seed(seed)
    left, right = (
        torch.randn(side, side, generator=seeded, device=device).to(arithmetic.operands)
        for _ in range(2)
    )
    first = torch.zeros(side, side, dtype=arithmetic.result, device=device)
    arithmetic.multiply(left, right.T, first)
    return Product(arithmetic, left, right.T, first, is_exact=False)


def exact_product(arithmetic: Arithmetic, side: int, seed: int, device: torch.device) -> Product:
    random = np.random.default_rng(seed)
    whole_rows, whole_columns = _whole_numbers(arithmetic, side, random)
    # A power of two changes no digit, and gives each bit of a sum's exponent both values.
    tiny = torch.finfo(arithmetic.operands).tiny
    scales = max(_LEAST_ROW_SCALE, tiny) * 2 ** random.integers(0, _ROW_SCALES, (_ROW_PERIOD, 1))
    rows = torch.from_numpy(whole_rows * scales)
    columns = torch.from_numpy(whole_columns * max(_COLUMN_SCALE, tiny))

    def tiled(period: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        repeats = [-(-side // length) for length in period.shape]
        return period.float().to(dtype).to(device).repeat(repeats)[:side, :side].contiguous()

    left, right = (tiled(period, arithmetic.operands) for period in (rows, columns))
    expected = tiled(rows @ columns.T, arithmetic.result)
    return Product(arithmetic, left, right.T, expected, is_exact=True)


def _whole_numbers(
    arithmetic: Arithmetic, side: int, random: np.random.Generator
) -> tuple[patterns.Terms, patterns.Terms]:
    """Rows and columns such that the terms of any sum, without their signs, fit in `sum_bits`.

    A quarter of that range goes to small numbers, which keep every multiplier busy. The rest goes
    to a few large ones that all add up, so that both the operands and the sums use all their bits.
    """
    quarter, largest = (1 << arithmetic.sum_bits) // 4, (1 << arithmetic.operand_bits) - 1
    partner = min(largest, _LARGEST_PARTNER)
    small = min(max(math.isqrt(quarter // side), 1), partner)
    rows, columns = (
        random.integers(-small, small + 1, (period, side))
        for period in (_ROW_PERIOD, _COLUMN_PERIOD)
    )
    if (spacing := -(-side // quarter)) > 1:
        rows *= (np.arange(side) + np.arange(_ROW_PERIOD)[:, np.newaxis]) % spacing == 0
    count = min(3 * quarter // (largest * partner), side // 2)
    places, signs = random.choice(side, count, replace=False), random.choice((-1, 1), count)
    for lines, turns in ((rows, (largest, partner)), (columns, (partner, largest))):
        most = np.resize(turns, count)
        large = random.integers(most * 3 // 4, most + 1, (len(lines), count))
        lines[:, places] = large * signs * random.choice((-1, 1), (len(lines), 1))
    # Every other row has only some of them, or all the sums would start with the same digits.
    kept = random.integers(1, count + 1, (len(rows[::2]), 1))
    rows[::2, places] *= np.arange(count) < kept
    return rows, columns
