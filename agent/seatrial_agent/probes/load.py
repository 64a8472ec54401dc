"""Watches the node, or one rail of it, for the length of one trial."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from seatrial_agent.probes.gpu.load import GpuUnderLoad
from seatrial_agent.probes.network import counters
from seatrial_agent.probes.network.facts import Port
from seatrial_agent.probes.network.judge import part_of
from seatrial_agent.probes.readers import GpuReader
from seatrial_catalog.readers.gpu.conditions import Surroundings
from seatrial_catalog.readers.gpu.facts import GpuReading
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import CounterRise, Inventory, LoadReport
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_catalog.results.parts import PartType

log = logging.getLogger(__name__)


class TrialParts:
    """The GPUs and ports that a trial answers for: one rail's, or else all."""

    def __init__(self, inventory: Inventory | None, rail: int | None) -> None:
        rails = inventory.rails if inventory else ()
        self._rail = rails[rail] if rail is not None and rail < len(rails) else None
        self._gpus = inventory.gpus if inventory else ()
        self._is_share = bool(inventory and inventory.share_of)
        self._port_rails = [self._rail] if self._rail else []
        if not self._rail and inventory and self._is_share and inventory.has_port_per_gpu:
            # The other ports carry other jobs' traffic.
            self._port_rails = inventory.own_rails

    def has_gpu(self, index: int) -> bool:
        return not self._rail or index == self._rail.gpu_index

    def has_port(self, port: Port) -> bool:
        return not self._port_rails or any(
            (port.device, port.number) == (rail.nic, rail.port) or port.device in rail.striped_over
            for rail in self._port_rails
        )

    def has_logged(self, finding: Finding) -> bool:
        """What the kernel logs of no one GPU, such as of an NVSwitch, is every rail's."""
        if not ((part := finding.entity) and part.type == PartType.GPU):
            return True
        if named := [gpu.index for gpu in self._gpus if gpu.pci_address.startswith(part.value)]:
            return any(map(self.has_gpu, named))
        return not self._is_share or finding.status is Status.FAIL


class TrialWatch:
    def __init__(self, parts: TrialParts, ports: Sequence[Port]) -> None:
        self.report = LoadReport()
        self.missed_samples = False
        self._parts = parts
        self._before = {port.name: port for port in ports}
        self._gpus: dict[int, GpuUnderLoad] = {}

    def add(self, sample: GpuReading) -> None:
        if self._parts.has_gpu(sample.index):
            if sample.index not in self._gpus:
                self._gpus[sample.index] = GpuUnderLoad(sample)
            self._gpus[sample.index].add(sample)

    def finish(
        self,
        ports: Sequence[Port],
        around: Callable[[GpuReading], Surroundings],
        logged: Sequence[Finding],
    ) -> None:
        findings = [each for gpu in self._gpus.values() for each in gpu.findings(around(gpu.first))]
        traffic: Counter[str] = Counter()
        risen: list[CounterRise] = []
        for after in ports:
            if not (before := self._before.get(after.name)):
                continue
            if (moved := counters.bytes_moved(before, after)) is not None:
                traffic[after.device] += moved
            if rises := _rises(before, after):
                name = after.name if after.kind else after.device
                part = part_of(after) if after.kind else PartFindings.of("Interface", name)
                findings += counters.judge_rises(rises, part, "during the trial")
                risen += (
                    CounterRise(name, counter, rise, counters.is_significant(counter, rise))
                    for counter, rise in rises.items()
                )
        findings += filter(self._parts.has_logged, logged)
        if self.missed_samples:
            message = "NVML stopped giving samples, so a fault under load may have gone unseen."
            findings.append(NODE.warn("GpuSamplingStopped", message))
        self.report = LoadReport(
            findings=tuple(findings),
            traffic_bytes=dict(traffic),
            counter_rises=tuple(risen),
            power_share=self._least_power_share(),
        )

    def _least_power_share(self) -> float | None:
        """A loaded GPU that does not tell its power may be the one that drew least."""
        shares = [gpu.power_share for gpu in self._gpus.values() if gpu.was_loaded]
        known = [share for share in shares if share is not None]
        return min(known, default=None) if len(known) == len(shares) else None


class GpuSampler:
    """One stream of samples for all the trials that run at a time, since each costs a process."""

    def __init__(self, reader: GpuReader | None) -> None:
        self._reader = reader
        self._watches: list[TrialWatch] = []
        self._task: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def feeding(self, watch: TrialWatch) -> AsyncIterator[None]:
        self._watches.append(watch)
        if self._reader and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._sample(self._reader))
        try:
            yield
        finally:
            self._watches.remove(watch)
            if not self._watches and (task := self._task):
                self._task = None
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)

    async def _sample(self, reader: GpuReader) -> None:
        """Runs until cancelled, unless the samples give out."""
        try:
            async with aclosing(reader.samples()) as samples:
                async for sample in samples:
                    for watch in self._watches:
                        watch.add(sample)
        except (OSError, ValueError):
            log.debug("Sampling the GPUs raised an error.", exc_info=True)
        for watch in self._watches:
            watch.missed_samples = True


def _rises(before: Port, after: Port) -> dict[str, int]:
    now = counters.error_counters(after)
    rises = {name: value - before.counters.get(name, value) for name, value in now.items()}
    return {name: rise for name, rise in rises.items() if rise > 0}
