"""Keeps a device multiplying, and checks every bit of every product.

Nine tenths of the time go to the load: a random product of the recipe's size and type, which draws
the power that training does. The rest goes to turns. Each turn takes the next kind of arithmetic,
and runs an exact product and a random one with the next seed.
"""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import patterns, products
from seatrial_agent.workloads.products import Arithmetic, Product
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.protocol.wrong_data import Checksum, WrongData
from seatrial_catalog.spec.training import TFLOPS
from seatrial_common.units import format_duration

_BATCH = 4
"""Products queued between two looks at the device, so that launching them is not timed."""
_TURN_SIDE = {"cuda": 4096, "cpu": 128}
"""On a GPU it gives each multiprocessor several tiles. A CPU is slow in the narrow types."""
_TURN_BATCHES = {"cuda": 4, "cpu": 1}
"""Of each product in a turn, so that a GPU works for longer than it waits for the host."""
_TURN_SHARE = 0.1
_SEEDS = 8
"""They then come round again, and a hot device must give the checksums that it gave when cold."""


@dataclass
class Laps:
    count: int = 0
    total: float = 0
    fastest: float = math.inf

    def add(self, laps: list[float]) -> None:
        self.count += len(laps)
        self.total += sum(laps)
        self.fastest = min(self.fastest, *laps)

    def seconds(self, device: torch.device) -> float:
        """A GPU is ours alone, so every stall is its own. On a CPU most are another process's."""
        return self.fastest if device.type == "cpu" else self.total / self.count


class Multiplier:
    def __init__(self, job: RankJob, size: int, dtype: str, device: torch.device) -> None:
        """Loads the kernels, and shows no progress, so that this counts as start-up."""
        products.make_repeatable()
        self._part, self._size, self._device = job.component, size, device
        # Not of the round, so that a retest multiplies the matrices that went wrong.
        self._seed = patterns.digest(job.assignment.id.run.encode()) % (1 << 28) * _SEEDS
        self._stopwatch = devices.Stopwatch(device)
        self._checksums: dict[str, int] = {}
        self._began = time.monotonic()
        self._turns, self._next_turn_at = 0, 0.0
        self._load: Product | None = None
        self.failure: NodeResult | None = None
        self._kinds = [(products.BY_DTYPE[dtype], size)]
        self._check_exact(*self._kinds[0])
        side = _TURN_SIDE[device.type]
        others = [(one, side) for one in products.ARITHMETICS if (one, side) not in self._kinds]
        self._kinds += [kind for kind in others if self._can_multiply(*kind)]

    def take_due_turns(self) -> None:
        """Call it before any batch. The first time, every kind has its turn."""
        if (began := time.monotonic()) < self._next_turn_at:
            return
        count = 1 if self._turns else len(self._kinds)
        for _ in range(count):
            self._take_turn()
            if self.failure:
                break
        self._next_turn_at = began + (time.monotonic() - began) / count / _TURN_SHARE

    def batch(self) -> None:
        """Of the load. It waits for no other stream, and leaves showing progress to the caller."""
        assert self._load
        self._run(self._load)

    def timed_batch(self) -> list[float]:
        """The seconds that each product took."""
        assert self._load
        self._run(self._load, lap=self._stopwatch.lap)
        return self._stopwatch.take()

    def result(self, timed: Laps) -> NodeResult:
        if self.failure:
            return self.failure
        rate = 2 * self._size**3 / timed.seconds(self._device) / 1e12
        names = dict.fromkeys(arithmetic.name for arithmetic, _ in self._kinds)
        return NodeResult(
            ending=Ending.COMPLETED,
            message=f"checked products in {', '.join(names)}",
            readings=(Reading(metric=TFLOPS, value=rate, component=self._part),),
            checksums=tuple(Checksum(self._part, *one) for one in self._checksums.items()),
        )

    def _can_multiply(self, arithmetic: Arithmetic, side: int) -> bool:
        on_gpu = self._device.type == "cuda"
        if on_gpu and torch.cuda.get_device_capability(self._device) < arithmetic.capability:
            return False
        if not on_gpu and arithmetic is products.TF32:
            return False
        try:
            self._check_exact(arithmetic, side)
        except (TypeError, NotImplementedError):
            # `out_dtype` is only on CUDA, and only since torch 2.8.
            return False
        except RuntimeError as error:
            if on_gpu and "CUBLAS_STATUS_NOT_SUPPORTED" not in str(error):
                raise
            return False
        return True

    def _check_exact(self, arithmetic: Arithmetic, side: int) -> None:
        self._run(products.exact_product(arithmetic, side, self._seed, self._device), count=1)

    def _take_turn(self) -> None:
        cycle, place = divmod(self._turns, len(self._kinds))
        self._turns += 1
        (arithmetic, side), seed = self._kinds[place], self._seed + cycle % _SEEDS
        if not place:
            self._load = None  # Its memory is for the next.
        self._repeat(products.exact_product(arithmetic, side, seed, self._device))
        product = products.random_product(arithmetic, side, seed, self._device)
        self._repeat(product)
        check = f"{product.name} with seed {seed} on {devices.model(self._device)}"
        checksum = product.checksum()
        if self._checksums.setdefault(check, checksum) != checksum:
            self._fail(WrongData(self._part, f"the checksum of {check}"))
        self._load = self._load or product

    def _repeat(self, product: Product) -> None:
        for _ in range(_TURN_BATCHES[self._device.type]):
            self._run(product)
            phases.step()

    def _run(
        self,
        product: Product,
        *,
        count: int = _BATCH,
        lap: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        # Cleared, so that a product that is never written cannot pass as an earlier one.
        outputs = [torch.zeros_like(product.expected) for _ in range(count)]
        for output in outputs:
            with lap():
                product.arithmetic.multiply(product.left, product.right, output)
        for output in outputs:
            wrong = patterns.first_wrong(
                output, product.expected, part=self._part, check=product.name
            )
            if wrong and not self.failure:
                if product.may_be_reordered(output):
                    self._note_unrepeatable(product, wrong)
                else:
                    self._fail(wrong)

    def _fail(self, wrong: WrongData) -> None:
        self.failure = self.failure or NodeResult(
            ending=Ending.CORRUPT,
            message=f"{wrong.summary}, after {format_duration(time.monotonic() - self._began)}",
            corrupt_parts=(self._part,),
            wrong_data=(wrong,),
        )
        phases.note_wrong_data(self.failure)

    def _note_unrepeatable(self, product: Product, wrong: WrongData) -> None:
        """Either cuBLAS changed its order of sums, or low bits fail. Exact products show which."""
        for kind in self._kinds:
            self._check_exact(*kind)
        self.failure = self.failure or NodeResult(
            ending=Ending.INCONCLUSIVE,
            message=f"{self._part} got two answers for {product.name}. They differ by rounding "
            f"alone, in {wrong.words:,} words, and its exact products are right, so the library "
            "may not repeat its results. Try another build of torch.",
        )
