"""The fleet's findings, without making a scrape wait for them.

Comparing peers and evaluating rules takes seconds once a whole fleet has reported at one time.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_catalog.results.findings import Finding, Status, overall
from seatrial_catalog.results.health import NodeHealth

_WAIT_SECONDS = 0.6


class JudgedReports:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._reports: Mapping[str, NodeHealth] = {}
        self._findings: Mapping[str, tuple[Finding, ...]] = {}
        self._basis: object = None
        self._judging: asyncio.Task[None] | None = None

    async def findings(self) -> dict[str, tuple[Finding, ...]]:
        """By connected node. A report that is still to be judged counts only if it has a fault."""
        if not self._judging or self._judging.done():
            self._judging = asyncio.create_task(self._judge())
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                await asyncio.shield(self._judging)
        current = {}
        for name, report in self._current_reports().items():
            if report is self._reports.get(name):
                current[name] = self._findings[name]
            elif overall(report.findings) is Status.FAIL:
                current[name] = self._fleet.leaves.excusing(name, report.findings)
        return current

    async def close(self) -> None:
        if self._judging:
            self._judging.cancel()
            await asyncio.wait([self._judging])

    async def _judge(self) -> None:
        reports = self._current_reports()
        # A port's fault becomes its switch's, and back, with no new report from its node.
        behind = {name: own for name in reports if (own := self._fleet.leaves.suspects_of(name))}
        judged, basis = self._reports, (self._fleet.devices_revision, behind)
        if (
            basis != self._basis
            or len(reports) != len(judged)
            or any(reports[n] is not judged.get(n) for n in reports)
        ):
            self._findings, self._reports = await self._fleet.findings(reports), reports
            self._basis = basis

    def _current_reports(self) -> dict[str, NodeHealth]:
        agents = self._fleet.registry.agents
        return {name: one.health for name, one in agents.items() if one.is_connected and one.health}
