"""The site checks that are probes. Each runs on its own timer, so a slow one delays no sweep."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from math import inf

import psutil
from pydantic import JsonValue

from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.privileges import is_root
from seatrial_agent.probes.source import ProbeOutcome, ProbeRun
from seatrial_agent.site_checks.installed import InstalledCheck
from seatrial_agent.site_checks.judge import CheckOutcome, about, judge, without_root
from seatrial_agent.site_checks.runner import ProgramRun, Stop, is_alive, run_check
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.host import HostParts, SiteReading
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_catalog.results.parts import PartType
from seatrial_common.clock import Clock

log = logging.getLogger(__name__)

_LONGEST_DELAY_SECONDS = 600
"""A check waits for a trial to end, since load on the CPUs reads as a slow link. Not for ever,
because a burn-in lasts for days."""
_TRIAL_POLL_SECONDS = 5
_STEPS_IN_A_TOLERANCE = 5
_REMOVED = (
    "It failed, and is no longer a probe in the agent's catalog. Put it back. If it was removed on "
    "purpose, run: seatrial nodes clear NODE"
)


class SiteProbes:
    def __init__(
        self,
        checks: Sequence[InstalledCheck],
        clock: Clock,
        memory: Memory,
        *,
        in_job: bool,
        on_result: Callable[[], None],
    ) -> None:
        self._checks = {one.definition.name: one for one in checks}
        self._clock, self._in_job, self._on_result = clock, in_job, on_result
        self._memory = memory
        self._stuck: dict[str, Sequence[psutil.Process]] = {}
        self._outcomes: dict[str, CheckOutcome] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._ran_at: dict[str, float] = {}
        self._compared: dict[tuple[str, str], SiteReading] = {}
        self.runs: dict[str, ProbeRun] = {}

    @property
    def findings(self) -> tuple[Finding, ...]:
        own = (
            self._outcomes[name].finding
            if name in self._outcomes
            else about(check.definition).unknown("SiteCheckUnknown", "It has not finished yet.")
            for name, check in self._checks.items()
        )
        # A catalog that was lost or replaced by mistake must not release the node.
        removed = (
            PartFindings.of(PartType.CHECK, name).unknown("SiteCheckRemoved", _REMOVED)
            for name in self._memory.lasting.failed_checks
            if name not in self._checks
        )
        return (*own, *removed)

    @property
    def outcome(self) -> ProbeOutcome:
        return ProbeOutcome(self.findings)

    @property
    def metrics(self) -> Hashable:
        return frozenset((name, *one.metrics.items()) for name, one in self._outcomes.items())

    def added_to(self, health: NodeHealth) -> NodeHealth:
        facts: JsonValue = {
            name: {"status": one.finding.status.value, "metrics": dict(one.metrics)}
            for name, one in sorted(self._outcomes.items())
        }
        host = replace(
            health.inventory.host or HostParts(),
            site_readings=tuple(one for _, one in sorted(self._compared.items())) or None,
            site_checks=tuple(sorted(self._checks)) or None,
        )
        return health.model_copy(
            update={
                "findings": (*health.findings, *self.findings),
                "facts": health.facts | {"site": facts},
                "inventory": health.inventory.model_copy(update={"host": host}),
            }
        )

    def remember_failures(self) -> None:
        failed = set(self._memory.lasting.failed_checks)
        for name, outcome in self._outcomes.items():
            if outcome.finding.status is Status.FAIL:
                failed.add(name)
            elif outcome.finding.status is not Status.UNKNOWN:
                failed.discard(name)
        self._memory.lasting.failed_checks = sorted(failed)

    async def refresh(self, *, again: bool, within: float | None = None) -> None:
        """Runs those with no result, or with `again` all. One that is not done in time has none."""
        names = [name for name in self._checks if again or name not in self._ran_at]
        if tasks := {self._start(name): name for name in names}:
            _, late = await asyncio.wait(tasks, timeout=within)
            for task in late:
                self._outcomes.pop(tasks[task], None)

    async def watch(self, in_trial: Callable[[], bool]) -> None:
        try:
            while True:
                pause, delay = inf, _LONGEST_DELAY_SECONDS if in_trial() else 0
                for name, check in self._checks.items():
                    interval = check.definition.seconds_between
                    left = self._ran_at.get(name, -inf) + interval - self._clock.monotonic()
                    if left + delay <= 0:
                        self._start(name)
                    pause = min(pause, left if left > 0 else min(interval, _TRIAL_POLL_SECONDS))
                await self._clock.sleep(pause)
        finally:
            for task in self._running.values():
                task.cancel()
            await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _start(self, name: str) -> asyncio.Task[None]:
        if name not in self._running or self._running[name].done():
            self._ran_at[name] = self._clock.monotonic()
            self._running[name] = asyncio.create_task(self._run(self._checks[name]))
        return self._running[name]

    async def _run(self, check: InstalledCheck) -> None:
        definition, began = check.definition, time.monotonic()
        if definition.needs_root and not is_root():
            outcome = without_root(definition, Status.WARN if self._in_job else Status.UNKNOWN)
        else:
            try:
                outcome = judge(definition, await self._run_unless_stuck(check))
            except Exception:
                # Or its last result, which may be a pass, would stand for ever.
                log.exception(
                    "The agent had an internal error while it ran the site check %s.",
                    definition.name,
                )
                outcome = judge(definition, ProgramRun(Stop.UNSUPERVISED))
        self._outcomes[definition.name] = outcome
        self.remember_failures()
        could_read = outcome.finding.status is not Status.UNKNOWN
        self.runs[f"site/{definition.name}"] = ProbeRun(could_read, time.monotonic() - began)
        for metric in definition.metrics:
            key, tolerance = (definition.name, metric.name), definition.peer_tolerance
            old, value = self._compared.pop(key, None), outcome.metrics.get(metric.name)
            if metric.better and value is not None:
                step = abs(value) * tolerance / _STEPS_IN_A_TOLERANCE
                is_same = old is not None and abs(value - old.value) <= step
                new = SiteReading(*key, value, metric.better, tolerance)
                self._compared[key] = old if old and is_same else new
        self._on_result()

    async def _run_unless_stuck(self, check: InstalledCheck) -> ProgramRun:
        """On a hung device, each run would leave one more process that cannot be killed."""
        name = check.definition.name
        if any(map(is_alive, self._stuck.get(name, ()))):
            return ProgramRun(Stop.STUCK)
        ran = await run_check(check)
        self._stuck[name] = ran.survivors
        return ran
