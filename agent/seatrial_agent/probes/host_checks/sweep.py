"""Runs the host probes, and joins what they found."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from seatrial_agent.probes.guard import guarded
from seatrial_agent.probes.host_checks.probe import HostProbe, HostResult, SweepContext
from seatrial_agent.probes.source import ProbeOutcome, ProbeRun
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.host import HostParts, HostReadings


class HostSweep(NamedTuple):
    outcome: ProbeOutcome | None = None
    """None where there was nothing to judge."""
    readings: HostReadings | None = None
    parts: HostParts | None = None
    runs: Mapping[str, ProbeRun] = {}

    def added_to(self, health: NodeHealth) -> NodeHealth:
        if not (self.outcome or self.parts):
            return health
        facts = self.readings and {"host": self.readings.model_dump(mode="json", exclude_none=True)}
        return health.model_copy(
            update={
                "findings": (*health.findings, *(self.outcome.findings if self.outcome else ())),
                "facts": health.facts | (facts or {}),
                "inventory": health.inventory.model_copy(update={"host": self.parts}),
            }
        )

    @property
    def fullness(self) -> tuple[int, ...]:
        """In whole percent. A change is worth reporting, since an operator's rule may read it."""
        each = (
            (*(self.readings.disks or ()), *(self.readings.mounts or ())) if self.readings else ()
        )
        return tuple(100 * (one.available_bytes or 0) // (one.size_bytes or 1) for one in each)


async def sweep_host(probes: Mapping[str, HostProbe], context: SweepContext) -> HostSweep:
    broken: list[Finding] = []
    ran = await asyncio.gather(
        *(guarded(name, partial(probe.sweep, context), broken) for name, probe in probes.items())
    )
    results = [result for result, _ in ran if result]
    # A path may be both a disk and a required mount.
    findings = dict.fromkeys([*(one for result in results for one in result.findings), *broken])
    shared = tuple(dict.fromkeys(one for result in results for one in result.shared_mounts))
    readings = {name: value for result in results for name, value in result.readings.items()}
    parts = {k: v for result in results for k, v in result.parts.items() if v is not None}
    part_count = next((result.part_count for result in results if result.part_count), None)
    outcome = ProbeOutcome(tuple(findings), could_read=not broken, part_count=part_count)
    return HostSweep(
        outcome if findings or readings else None,
        HostReadings(**readings) if readings else None,
        HostParts(**parts, is_virtual=context.is_virtual or None, shared_mounts=shared or None)
        if parts or shared
        else None,
        {name: run for name, (result, run) in zip(probes, ran, strict=True) if _applies(result)},
    )


def _applies(result: HostResult | None) -> bool:
    """A probe of hardware that the machine lacks has neither succeeded nor failed."""
    return result is None or bool(result.findings or result.readings or any(result.parts.values()))
