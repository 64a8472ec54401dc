"""The aggregator's /metrics, /healthz and /readyz.

A scrape takes a snapshot of immutable things on the event loop, and renders it in a thread.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from seatrial_aggregator.events.quarantine_budget import QuarantineBudget
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.node_faults import open_faults
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.metrics import families
from seatrial_aggregator.metrics.exposition import gauge
from seatrial_aggregator.metrics.families import NodeState, of_hold, of_policy
from seatrial_aggregator.metrics.findings import JudgedReports
from seatrial_aggregator.metrics.readings import NodeReadings
from seatrial_aggregator.metrics.results import ReadingsFollower, current_readings
from seatrial_aggregator.policy.loop import PolicyLoop
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.webhooks.announcer import Announcer
from seatrial_aggregator.webhooks.fault_watch import is_quiet
from seatrial_common.endpoint import Endpoint
from seatrial_common.monitoring import serving_http

log = logging.getLogger(__name__)

_NODES_AT_ONCE = 500


class Exporter:
    """Alive while `serving` lasts. Ready, and with a fleet to describe, while `ready` does."""

    def __init__(self) -> None:
        self._page: _FleetPage | None = None

    @property
    def is_ready(self) -> bool:
        return self._page is not None

    @asynccontextmanager
    async def serving(self, address: Endpoint) -> AsyncIterator[Endpoint]:
        async with serving_http(address, self) as bound:
            log.info("serving metrics at http://%s/metrics", bound)
            yield bound

    @asynccontextmanager
    async def ready(
        self,
        fleet: Fleet,
        manager: Manager,
        journal: Journal,
        hold: QuarantineBudget,
        policy: PolicyLoop | None = None,
        announcer: Announcer | None = None,
    ) -> AsyncIterator[None]:
        follower = ReadingsFollower(fleet, journal, manager.summaries(), is_kept=manager.knows)
        manager.on_end.append(follower.note_end)
        following = asyncio.create_task(follower.follow())
        reports = JudgedReports(fleet)
        self._page = _FleetPage(fleet, manager, follower, reports, hold, policy, announcer)
        try:
            yield
        finally:
            self._page = None
            manager.on_end.remove(follower.note_end)
            following.cancel()
            await asyncio.wait([following])
            await reports.close()

    async def metrics(self) -> bytes:
        meaning = "Whether this aggregator is serving agents."
        own = gauge("aggregator_ready", meaning, "", [((), self.is_ready)]).encode()
        return own + await self._page.render() if self._page else own


@dataclass
class _FleetPage:
    fleet: Fleet
    manager: Manager
    follower: ReadingsFollower
    reports: JudgedReports
    hold: QuarantineBudget
    policy: PolicyLoop | None
    announcer: Announcer | None
    _rendered: tuple[Sequence[NodeReadings], bytes] = ((), b"")

    async def render(self) -> bytes:
        findings = await self.reports.findings()
        results = await self.follower.results()
        receivers = await self.announcer.receivers() if self.announcer else []
        is_blocked = bool(self.announcer and self.announcer.is_blocked)
        snapshot, faults = self.fleet.snapshot(), self.fleet.state.fabric_faults
        notices = self.fleet.state.notices
        reports = [
            (
                name,
                one.about.device,
                one.is_connected,
                findings.get(name, self.fleet.faults_of(name)),
            )
            for name, one in self.fleet.registry.agents.items()
        ]
        # In a cluster, a GPU node whose agent never came up must not be missing from the alerts.
        without_agent = self.fleet.labels().keys() - self.fleet.registry.agents.keys()
        summaries, running = self.manager.summaries(), self.manager.running()
        parts_at_fault = {}
        for count, (name, _, _, known) in enumerate(reports, 1):
            parts_at_fault[name] = open_faults(self.fleet, name, known or ())
            if count % _NODES_AT_ONCE == 0:
                await asyncio.sleep(0)

        def render() -> bytes:
            quiet = {one.id for one in faults if is_quiet(one, notices)}
            nodes = [
                NodeState(
                    name,
                    device,
                    connected,
                    known,
                    snapshot.results.get(name, ()),
                    snapshot.of(name, device, known, connected=connected),
                    parts_at_fault[name],
                    name in notices.in_maintenance,
                    behind.id in quiet if (behind := snapshot.blocked.get(name)) else None,
                )
                for name, device, connected, known in reports
            ]
            for name in sorted(without_agent):
                absent = snapshot.of(name, "gpu", None, connected=False)
                is_away = name in notices.in_maintenance
                nodes.append(NodeState(name, "unknown", False, None, (), absent, (), is_away))
            parts = [
                *families.of_nodes(nodes, self.fleet.clock.now()),
                *families.of_faults(faults, notices),
                *families.of_runs(summaries, running),
                of_hold(self.hold),
                of_policy(self.policy),
                *families.of_webhooks(receivers, is_blocked=is_blocked),
            ]
            readings = current_readings(results.readings, snapshot.results)
            return "".join(parts).encode() + self._render_readings(readings)

        return await asyncio.to_thread(render)

    def _render_readings(self, readings: Sequence[NodeReadings]) -> bytes:
        """They are most of the page, and seldom change."""
        if readings != self._rendered[0]:
            self._rendered = readings, b"".join(map(str.encode, families.of_readings(readings)))
        return self._rendered[1]
