"""Runs a standing aggregator in a Slurm cluster, and drains and resumes nodes for it."""

import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from seatrial_aggregator.environment import Standalone
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.summaries import summarise_nodes
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.slurm.commands import parse_topology, poll, run
from seatrial_aggregator.slurm.drains import Drainer, drained_by, undrain
from seatrial_aggregator.slurm.nodes import read_nodes
from seatrial_aggregator.slurm.scheduler import SlurmScheduler
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_common.clock import SYSTEM_CLOCK

log = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 2
_US = Drainer.AGGREGATOR


class UnderSlurm(Standalone):
    def __init__(self, state: Path, slurm: SlurmScheduler, topology: str, *, drains: bool) -> None:
        super().__init__(state, SYSTEM_CLOCK, slurm)
        self._slurm, self._topology, self._drains = slurm, topology, drains

    @property
    def cabling(self) -> Cabling | None:
        """Not read at all where the operator gives a file."""
        return parse_topology(self._topology)

    def duties(
        self, fleet: Fleet, manager: Manager, history: HistoryRecorder
    ) -> list[Coroutine[Any, Any, None]]:
        def has_ended(run: str) -> bool:
            return manager.knows(run) and not manager.progress(run)

        duties = [self._slurm.follow(has_ended)]
        if self._drains:
            duties.append(
                poll(lambda: self._drain_and_resume(fleet), _DRAIN_POLL_SECONDS, fleet.clock)
            )
        return duties

    async def _drain_and_resume(self, fleet: Fleet) -> None:
        """Only open events drain: they are a node's own faults, within the quarantine limit."""
        nodes = self._slurm.nodes
        faulty = {
            name: faults
            for name, events in fleet.events.items()
            if (faults := [e for e in events if e.state == "open" and e.device != "simulated"])
        }
        ours = [name for name, node in nodes.items() if drained_by(node) is _US]
        waiting = await summarise_nodes(fleet, set(ours) - faulty.keys()) if ours else []
        proven = [node.name for node in waiting if node.readiness == "ready"]
        due = [n for n in faulty.keys() & nodes.keys() if _US.would_drain(nodes[n], faulty[n])]
        for name in (*due, *proven):
            # Read again, since an administrator may have just drained it.
            if not (node := (await read_nodes(name)).get(name)):
                continue
            if name in faulty and await _US.drain(name, node, faulty[name]):
                log.info("%s: drained for %s", name, faulty[name][0].summary)
            elif name not in faulty and drained_by(node) is _US:
                await undrain(name)
                log.info("%s: resumed", name)
        if due or proven:
            await self._slurm.refresh()


@asynccontextmanager
async def under_slurm(state: Path, *, drains: bool) -> AsyncIterator[UnderSlurm]:
    """Begins once it knows every node, and which of them have jobs."""
    slurm = SlurmScheduler(SYSTEM_CLOCK)
    await slurm.refresh()
    yield UnderSlurm(state, slurm, await run("scontrol", "show", "topology"), drains=drains)
