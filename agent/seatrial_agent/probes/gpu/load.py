"""Judges what one GPU showed during a trial, in constant memory however long that runs."""

from collections import Counter
from collections.abc import Iterator

from seatrial_catalog.readers.gpu import conditions, nvlink
from seatrial_catalog.readers.gpu.facts import GpuReading
from seatrial_catalog.results.findings import Finding, Status

_LOADED_PERCENT = 50
# NVML averages utilisation over up to a second, so a GPU that has just gone idle, and dropped its
# link, can look loaded for four samples.
_FEWEST_LOADED = 6


class GpuUnderLoad:
    def __init__(self, first: GpuReading) -> None:
        self.first = first
        self._counted = first
        self._broken: GpuReading | None = None
        self._overheated: dict[str, Finding] = {}
        self._loaded = 0
        self._slowed: Counter[int] = Counter()
        self._best_generation = self._best_width = 0
        self._lowest_clock: int | None = None
        self._watts = self._power_samples = 0

    @property
    def was_loaded(self) -> bool:
        return self._loaded >= _FEWEST_LOADED

    @property
    def power_share(self) -> float | None:
        """Of the limit that was enforced, what it drew on average while it was loaded."""
        limit = self._counted.power_limit_watts
        if not limit or self._power_samples < _FEWEST_LOADED:
            return None
        return round(self._watts / self._power_samples / limit, 3)

    def add(self, sample: GpuReading) -> None:
        if sample.error is not None:
            self._broken = sample
            return
        if sample.counters:
            self._counted = sample
            # A trial that joins another's stream of samples may start between two with counters.
            self.first = self.first if self.first.counters else sample
        for finding in conditions.judge_temperature(sample, self.first, conditions.part_of(sample)):
            self._overheated.setdefault(finding.code, finding)
        if (sample.utilization or 0) < _LOADED_PERCENT:
            return
        self._loaded += 1
        if sample.power_watts:
            self._watts += sample.power_watts
            self._power_samples += 1
        self._best_generation = max(self._best_generation, sample.pcie_generation or 0)
        self._best_width = max(self._best_width, sample.pcie_width or 0)
        reasons = [bit for bit in conditions.SLOWDOWNS if (sample.clock_reasons or 0) & bit]
        self._slowed.update(reasons)
        if reasons and sample.sm_clock_mhz:
            self._lowest_clock = min(sample.sm_clock_mhz, self._lowest_clock or sample.sm_clock_mhz)

    def findings(self, around: conditions.Surroundings) -> Iterator[Finding]:
        first, last = self.first, self._counted
        if self._broken:
            yield conditions.judge_error(self._broken)
        yield from self._overheated.values()
        yield from conditions.judge_uncorrected(last)
        yield from nvlink.judge_trial(first, last)
        rises = {name: n - first.counters.get(name, n) for name, n in last.counters.items()}
        yield from conditions.judge_rises(rises, first, "during the trial")
        if self.was_loaded:
            yield from self._slowdown()
            yield from self._downtraining(around)

    def _slowdown(self) -> Iterator[Finding]:
        least = max(_FEWEST_LOADED, self._loaded // 4)
        sustained = {bit: count for bit, count in self._slowed.items() if count >= least}
        if sustained:
            clock = f", down to {self._lowest_clock} MHz" if self._lowest_clock else ""
            when = f"in {max(sustained.values())} of {self._loaded} samples under load{clock}"
            yield from conditions.judge_slowdown(
                sum(sustained), conditions.part_of(self.first), when
            )

    def _downtraining(self, around: conditions.Surroundings) -> Iterator[Finding]:
        generation, width = conditions.full_link(self.first, around)
        if 0 < self._best_generation < generation or 0 < self._best_width < width:
            # With no profile, it may be a GPU that reaches its CPU another way.
            yield conditions.part_of(self.first).finding(
                Status.FAIL if around.profile else Status.WARN,
                "PcieDowntrained",
                f"Under load its link was at best Gen{self._best_generation} x{self._best_width}, "
                f"expected Gen{generation} x{width}. Reseat the GPU or its riser.",
            )
