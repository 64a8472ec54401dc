"""Runs the probes: on demand, on a timer, on a kernel fault, and during trials."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from math import inf
from typing import TYPE_CHECKING, TypeVar

from seatrial_agent.probes.assessment import Assessor
from seatrial_agent.probes.gpu.judge import surroundings
from seatrial_agent.probes.gpu.maintenance import MaintenanceSign, Pause
from seatrial_agent.probes.gpu.resets import ResetWatch
from seatrial_agent.probes.guard import guarded
from seatrial_agent.probes.hardware import real_readers
from seatrial_agent.probes.host import HostFacts
from seatrial_agent.probes.host_checks.probe import SweepContext
from seatrial_agent.probes.host_checks.sweep import HostSweep, sweep_host
from seatrial_agent.probes.kernel.devices import devices_of
from seatrial_agent.probes.kernel.latch import KernelLatch
from seatrial_agent.probes.load import GpuSampler, TrialParts, TrialWatch
from seatrial_agent.probes.memory import MemoryFile
from seatrial_agent.probes.network.facts import Port
from seatrial_agent.probes.readers import KernelReader, Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.probes.source import (
    LONGEST_CONFIRMATION_SECONDS,
    HealthSource,
    LoadWatch,
    PartCount,
    ProbeOutcome,
    ProbeRun,
)
from seatrial_catalog.readers.gpu.conditions import Surroundings
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuReading, NvmlError
from seatrial_catalog.results.events import Check
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.part_findings import NODE, device_of
from seatrial_catalog.results.parts import PartType
from seatrial_common.clock import SYSTEM_CLOCK, Clock

if TYPE_CHECKING:
    from seatrial_agent.probes.site import SiteProbes

__all__ = ["Monitor", "ProbeSettings", "Readers", "open_monitor"]

T = TypeVar("T")

_PAUSED_SWEEP_SECONDS = 5.0
_LINK_POLL_SECONDS = 4.0
"""With the readings that confirm it, a port that stays down then fails in about 20 s."""
_RESET_POLL_SECONDS = 1.0
"""While a GPU has a fault. A reset may take only a few."""
_FIRST_SITE_SECONDS = 2.0
"""A site check that takes longer is unknown in the first report, which must not wait for it."""
_BATCHES_PER_SWEEP = 200
_LOG_CPU_SHARE = 0.05
_LEAST_LOG_PAUSE_SECONDS = 0.02
_WORKER_EXIT_SECONDS = 5.0
"""How long a trial's workers may linger in NVML's list."""


def open_monitor(settings: ProbeSettings) -> HealthSource:
    """A monitor of this host's real hardware."""
    return Monitor(settings, real_readers(settings))


class Monitor:
    """The real judges over any readers. The clock's monotonic time counts from the boot."""

    def __init__(
        self, settings: ProbeSettings, readers: Readers, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._readers, self._clock, self._interval = readers, clock, settings.interval_seconds
        self._file = MemoryFile(settings.state_dir, readers.boot_id)
        self._assessor = Assessor(settings, self._file.memory)
        self._latch = KernelLatch(self._file.memory, in_job=settings.in_job)
        self._pause = Pause(self._file.memory)
        self._resets = ResetWatch()
        self._paused: str | None = None
        self._first_module: str | None = None
        self.library_is_stale = False
        self._by_check: dict[Check, list[Finding]] = {}
        self._sweeping = asyncio.Lock()
        self._news = asyncio.Event()
        self._sweep_now = asyncio.Event()
        self._swept: NodeHealth | None = None
        self._gpu: GpuFacts | None = None
        self._host = HostFacts()
        self._ports: Sequence[Port] = ()
        self._links: Sequence[Port] = ()
        self._part_counts: dict[Check, PartCount] = {}
        self._log_behind = False
        self._log_readable = True
        self._runs: dict[str, ProbeRun] = {}
        self._settle_seconds = settings.settle_seconds
        self._host_sweep = HostSweep()
        self._site = self._open_site(settings)
        self._trials = 0
        self._trial_ended = float("-inf")
        self._sampler = GpuSampler(readers.gpu)
        self._kept_rails: frozenset[int] = frozenset()

    @property
    def last_runs(self) -> Mapping[str, ProbeRun]:
        return {**self._runs, **self._host_sweep.runs, **(self._site.runs if self._site else {})}

    @property
    def outcomes(self) -> Mapping[Check, ProbeOutcome]:
        found = {
            check: ProbeOutcome(
                tuple(findings),
                self._runs[check].succeeded,
                part_count=self._part_counts.get(check),
            )
            for check, findings in self._by_check.items()
            if check in self._runs
        }
        if self._paused:
            found[Check.GPU] = ProbeOutcome((), could_read=False)
        if self._readers.kernel:
            found[Check.KERNEL_LOG] = ProbeOutcome(
                tuple(self._logged()),
                self._log_readable,
                self._latch.remedies(),
                self._part_counts.get(Check.GPU),
            )
        if self._host_sweep.outcome:
            found[Check.HOST] = self._host_sweep.outcome
        if self._site:
            found[Check.SITE] = self._site.outcome
        return found

    async def sweep(self) -> NodeHealth:
        await self._run_site_checks(again=False, within=_FIRST_SITE_SECONDS)
        async with self._sweeping:
            return await self._sweep()

    async def confirmed_sweep(self, *, within: float = LONGEST_CONFIRMATION_SECONDS) -> NodeHealth:
        site = self._run_site_checks(again=True, within=max(within, _FIRST_SITE_SECONDS))
        await asyncio.gather(site, self._confirm(within))
        return self._health()

    async def _confirm(self, within: float) -> None:
        give_up, settling = self._clock.monotonic() + within, self._assessor.settling
        await self.sweep()
        while (now := self._clock.monotonic()) < give_up and settling.is_confirming(now):
            pause = min(settling.next_reading(now), _LINK_POLL_SECONDS)
            if now + pause > give_up:
                break
            await self._clock.sleep(pause)
            await self.sweep()

    async def clear(self) -> NodeHealth:
        await self._run_site_checks(again=True, within=LONGEST_CONFIRMATION_SECONDS)
        async with self._sweeping:
            # What the log already holds is from before the repair, so it is read first.
            await self._drain_log()
            self._file.memory.release()
            if self._site:
                self._site.remember_failures()
            self._latch.replay()
            return await self._sweep()

    async def changes(self) -> AsyncIterator[NodeHealth]:
        health = await self.sweep()
        watchers = [asyncio.create_task(self._sweep_forever())]
        watchers.append(asyncio.create_task(self._watch_links_and_resets()))
        if self._readers.kernel:
            watchers.append(asyncio.create_task(self._follow_log(self._readers.kernel)))
        if self._site:
            watchers.append(asyncio.create_task(self._site.watch(self._in_trial)))
        for watcher in watchers:
            watcher.add_done_callback(lambda _: self._news.set())
        told = None
        try:
            while True:
                if (state := self._reported_state(health)) != told:
                    told = state
                    yield health
                await self._news.wait()
                self._news.clear()
                for watcher in watchers:
                    if watcher.done():
                        watcher.result()
                health = self._health()
        finally:
            await _cancel(watchers)

    @asynccontextmanager
    async def under_load(self, rail: int | None = None) -> AsyncIterator[LoadWatch]:
        parts = TrialParts(self._swept.inventory if self._swept else None, rail)
        ports = list(filter(parts.has_port, self._ports))
        watch = TrialWatch(parts, await self._recount(ports, parts))
        self._read_log()
        known = set(map(_condition, self._logged()))
        self._trials += 1
        try:
            async with self._sampler.feeding(watch):
                yield watch
        finally:
            self._trials -= 1
            self._trial_ended = self._clock.monotonic()
            self._read_log()
            logged = [
                finding
                for finding in self._logged()
                if finding.status is not Status.PASS and _condition(finding) not in known
            ]
            watch.finish(await self._recount(ports, parts), self._surroundings, logged)

    def note_kept_workers(self, rails: frozenset[int]) -> None:
        if self._kept_rails - rails:
            self._trial_ended = self._clock.monotonic()
        self._kept_rails = rails

    async def _sweep(self) -> NodeHealth:
        readers, in_trial, kept = self._readers, self._in_trial(), self._kept_gpus()
        read_at, broken = self._clock.monotonic(), list[Finding]()
        (gpu, sign, sign_at), network, host = await asyncio.gather(
            self._read_gpus(broken),
            self._timed("network", readers.network.read if readers.network else None, broken),
            self._timed("host", readers.host.read if readers.host else None, broken),
        )
        if readers.host_probes:
            # After NVML's process has ended, so that the two children's memory does not add up.
            is_virtual = (host or self._host).virtual
            context = SweepContext(
                self._file.memory, read_at, read_at < self._settle_seconds, is_virtual
            )
            self._host_sweep = await sweep_host(readers.host_probes, context)
        began = time.monotonic()
        await self._drain_log()
        if readers.kernel:
            self._runs["kernel-log"] = ProbeRun(self._log_readable, time.monotonic() - began)
        self._host = host or self._host
        self._notice_stale_library(gpu)
        self._resets.note(sign, self._latch.cursor, sign_at)
        before = self._gpu.gpus if self._gpu else ()
        self._paused = self._pause.decide(sign, gpu, self._clock.monotonic())
        if self._paused:
            gpu = None
        else:
            self._gpu = gpu = self._assessor.identify(gpu, self._host)
            self._latch.share = self._assessor.share(gpu, self._host)
        if readers.gpu:
            self._part_counts[Check.GPU] = self._assessor.count_gpus(self._gpu)
        if network:
            self._ports = [port for port in network.ports if port.kind and port.cabled]
            self._links = [port for port in network.ports if port.kind]
            self._part_counts[Check.NETWORK] = self._assessor.count_ports(network)
        self._notice_resets(before, gpu.gpus if gpu else ())
        health, self._by_check = self._assessor.assess(
            gpu,
            network,
            self._host,
            in_trial=in_trial or self._in_trial(),
            kept=kept | self._kept_gpus(),
            now=read_at,
        )
        ports, fabric = network.ports if network else (), health.inventory.ports or ()
        self._latch.note_devices(devices_of(self._host.gpus, ports, {one.name for one in fabric}))
        if self._paused:
            health = _while_paused(health, self._swept, self._paused)
        self._swept = health.model_copy(update={"findings": (*health.findings, *broken)})
        self._save_and_notify()
        return self._health()

    def _open_site(self, settings: ProbeSettings) -> "SiteProbes | None":
        checks, memory = self._readers.site_checks, self._file.memory
        memory.lasting.failed_checks = list(
            filter(settings.runs_site_check, memory.lasting.failed_checks)
        )
        if not (checks or memory.lasting.failed_checks):
            return None
        from seatrial_agent.probes.site import SiteProbes

        return SiteProbes(
            checks, self._clock, memory, in_job=settings.in_job, on_result=self._save_and_notify
        )

    def _save_and_notify(self) -> None:
        self._file.save()
        self._news.set()

    async def _run_site_checks(self, *, again: bool, within: float) -> None:
        if self._site:
            await self._site.refresh(again=again, within=within)

    async def _read_gpus(
        self, broken: list[Finding]
    ) -> tuple[GpuFacts | None, MaintenanceSign | None, float]:
        """With any sign of a reset or an upgrade, and when that was last looked for."""
        reader, signs = self._readers.gpu, self._readers.maintenance
        sign = await signs.read(again=False) if signs else None
        if reader is None or not self._pause.allows_reading(sign, self._clock.monotonic()):
            return None, sign, self._clock.monotonic()
        facts = await self._timed("gpu", reader.read, broken)
        sign = sign or (await signs.read(again=True) if signs else None)
        return facts, sign, self._clock.monotonic()

    def _notice_resets(self, before: Sequence[GpuReading], after: Sequence[GpuReading]) -> None:
        self._latch.await_good_reading(self._resets.finished(before, after))
        for address in self._latch.notice_resets(after):
            self._file.memory.counters.forget(address)
            self._file.memory.gpus_started_at = self._clock.monotonic()

    def _notice_stale_library(self, gpu: GpuFacts | None) -> None:
        """A container keeps the libraries that it started with."""
        module = self._host.driver_module
        self._first_module = self._first_module or module
        mismatch = gpu is not None and gpu.error == NvmlError.VERSION_MISMATCH
        self.library_is_stale = mismatch and module not in (None, self._first_module)

    def _reported_state(self, health: NodeHealth) -> Hashable:
        """What must differ to be worth reporting. Readings, and messages that quote them, drift."""
        open_ = frozenset(_condition(f) for f in health.findings if f.status is not Status.PASS)
        readable = tuple(run.succeeded for run in self.last_runs.values())
        for_rules = self._host_sweep.fullness, self._site and self._site.metrics
        is_free = health.busy is None
        return health.inventory, open_, is_free, readable, for_rules, self.library_is_stale

    async def _timed(
        self, probe: str, read: Callable[[], Awaitable[T]] | None, broken: list[Finding]
    ) -> T | None:
        if read is None:
            return None
        facts, self._runs[probe] = await guarded(probe, read, broken)
        return facts

    def _health(self) -> NodeHealth:
        assert self._swept is not None
        findings = [*self._swept.findings, *self._logged()]
        if trouble := self._file.trouble:
            message = f"{trouble} A restart of the agent could forget a fault."
            findings.append(NODE.warn("ProbeStateUnsaved", message))
        health = self._swept.model_copy(update={"findings": tuple(findings)})
        health = self._host_sweep.added_to(health)
        return self._site.added_to(health) if self._site else health

    def _logged(self) -> list[Finding]:
        if self._readers.kernel is None:
            return []
        return self._latch.findings(self._clock.monotonic(), behind=self._log_behind)

    def _in_trial(self) -> bool:
        return (
            self._trials > 0 or self._clock.monotonic() - self._trial_ended < _WORKER_EXIT_SECONDS
        )

    def _kept_gpus(self) -> set[int]:
        rails = enumerate(self._swept.inventory.rails if self._swept else ())
        gpus = (rail.gpu_index for number, rail in rails if number in self._kept_rails)
        return {gpu for gpu in gpus if gpu is not None}

    def _surroundings(self, gpu: GpuReading) -> Surroundings:
        expected = self._assessor.expectation(self._gpu, self._host)
        count = (self._gpu.listed or len(self._gpu.gpus)) if self._gpu else 0
        return surroundings(gpu, self._host, expected, count=count)

    async def _recount(self, ports: Sequence[Port], parts: TrialParts) -> Sequence[Port]:
        reader, interfaces = self._readers.network, self._readers.interfaces
        if interfaces:
            return list(filter(parts.has_port, interfaces()))
        return await reader.recount(ports) if reader and ports else ()

    async def _sweep_forever(self) -> None:
        while True:
            due = self._assessor.settling.next_reading(self._clock.monotonic())
            rest = min(self._interval, _PAUSED_SWEEP_SECONDS if self._paused else inf, due)
            # A reset or a reboot may soon follow an Xid, and take away what NVML shows of it.
            await self._clock.wait(self._sweep_now, rest)
            self._sweep_now.clear()
            await self.sweep()

    async def _watch_links_and_resets(self) -> None:
        """Both can come and go between sweeps, and are far cheaper to look for than a sweep is."""
        network, signs = self._readers.network, self._readers.maintenance
        while network or signs:
            faults = (one for one in self._health().findings if one.status is Status.FAIL)
            parts = filter(None, (device_of(fault.entity) for fault in faults))
            awaits_reset = self._paused or any(part.type == PartType.GPU for part in parts)
            await self._clock.sleep(_RESET_POLL_SECONDS if awaits_reset else _LINK_POLL_SECONDS)
            if network and self._links and await network.links_have_changed(self._links):
                self._sweep_now.set()
            if signs and awaits_reset:
                sign = await signs.read(again=True)
                self._resets.note(sign, self._latch.cursor, self._clock.monotonic())
                if sign and not self._paused:
                    self._sweep_now.set()

    def _read_log(self) -> bool:
        """Judge one batch. Returns whether more is waiting."""
        if self._readers.kernel is None:
            return False
        batch = self._readers.kernel.read()
        self._log_readable = batch.error is None
        known = self._latch.faults if batch.records else None
        if self._latch.take(batch, self._clock.monotonic()):
            if known is not None and self._latch.faults - known:
                self._sweep_now.set()
            self._save_and_notify()
        return batch.more

    async def _drain_log(self) -> None:
        for _ in range(_BATCHES_PER_SWEEP):
            self._log_behind = self._read_log()
            if not self._log_behind:
                return
            await asyncio.sleep(0)

    async def _follow_log(self, reader: KernelReader) -> None:
        while True:
            started = time.thread_time()
            more = self._read_log()
            # Resting in proportion to the work holds a storm to a fixed share of a core.
            spent = time.thread_time() - started
            await asyncio.sleep(max(_LEAST_LOG_PAUSE_SECONDS, spent / _LOG_CPU_SHARE))
            if not more:
                await reader.wait()


async def _cancel(tasks: Sequence[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.gather(*tasks, return_exceptions=True)


def _condition(finding: Finding) -> Hashable:
    return finding.status, finding.code, finding.entity


def _while_paused(health: NodeHealth, before: NodeHealth | None, why: str) -> NodeHealth:
    """Nothing may load the GPUs, and the node has not lost the parts that were not looked at."""
    message = f"The GPUs are not probed while {why}."
    return health.model_copy(
        update={
            "inventory": (before or health).inventory,
            "findings": (NODE.unknown("GpuProbePaused", message), *health.findings),
            "busy": message,
        }
    )
