"""The nodes' last readings, from finished runs.

It is a fold over the journal. Replaying a year of large runs would take minutes, so the fold so
far is kept in a file beside the journal, and made again whenever that file does not match it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.stored_state import METRICS_CACHE
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.metrics.readings import NodeReadings, readings_of
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.listings import RunSummary
from seatrial_aggregator.model.state import RunState, replay
from seatrial_common.model import Model

log = logging.getLogger(__name__)

_WAIT_SECONDS = 3

ResultsByNode = Mapping[str, tuple[CheckResult, ...]]


@dataclass(frozen=True)
class Results:
    runs: Mapping[str, datetime] = field(default_factory=dict)
    """Those that are folded in, and when each ended."""
    readings: tuple[NodeReadings, ...] = ()

    def after(self, run: RunState, at: datetime, by_node: ResultsByNode) -> "Results":
        current = {
            (one.node, one.category, one.scale): one
            for one in current_readings((*self.readings, *readings_of(run)), by_node)
        }
        return Results(
            {**self.runs, run.name: at},
            tuple(current.values()),
        )


def current_readings(
    readings: Iterable[NodeReadings], by_node: ResultsByNode
) -> list[NodeReadings]:
    """Those behind a verdict that still stands. They go when a node is cleared or forgotten."""
    return [
        one
        for one in readings
        for held in by_node.get(one.node, ())
        if held.category == one.category
        and held.scale is one.scale
        and held.certification == one.certification
    ]


class ReadingsFollower:
    """Keeps the results up to date, off the event loop."""

    def __init__(
        self,
        fleet: Fleet,
        journal: Journal,
        summaries: Iterable[RunSummary],
        *,
        is_kept: Callable[[str], bool],
    ) -> None:
        self._fleet, self._journal, self._is_kept = fleet, journal, is_kept
        self._cache = journal.path.with_name(METRICS_CACHE)
        self._journalled = {one.name: one.ended_at for one in summaries if one.ended_at}
        self._ended: asyncio.Queue[tuple[RunState, datetime]] = asyncio.Queue()
        self._caught_up = asyncio.Event()
        self._results = Results()

    def note_end(self, run: RunState, summary: RunSummary) -> None:
        assert summary.ended_at
        self._ended.put_nowait((run, summary.ended_at))
        self._caught_up.clear()

    async def results(self) -> Results:
        """A short wait saves a gap in every series after a restart or a run."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                await self._caught_up.wait()
        return self._results

    async def follow(self) -> None:
        results = await asyncio.to_thread(_load, self._cache)
        # Older runs may have been pruned, and what they left is then in the cache alone.
        last = max(results.runs, key=results.runs.__getitem__, default="")
        if self._journalled.get(last) != results.runs.get(last):
            results = Results()
        saved = self._results = results
        for name in sorted(
            self._journalled.keys() - results.runs, key=self._journalled.__getitem__
        ):
            results = await self._fold(results, name, self._journalled[name])
        while True:
            self._results = results
            if self._ended.empty():
                self._caught_up.set()
                if results is not saved:
                    await asyncio.to_thread(_save, self._cache, saved := results)
            run, at = await self._ended.get()
            kept = {name: end for name, end in results.runs.items() if self._is_kept(name)}
            results = await self._fold(replace(results, runs=kept), run, at)

    async def _fold(self, results: Results, run: RunState | str, at: datetime) -> Results:
        try:
            if isinstance(run, str):
                run = await asyncio.to_thread(replay, await self._journal.steps(run))
            return await asyncio.to_thread(results.after, run, at, self._fleet.state.results())
        except Exception:
            log.exception("the run that ended at %s is left out of the metrics", at)
            return results


class _Heading(Model):
    """The cache's first line. Each reading has its own, since one parse holds up every thread."""

    format: Literal[1]
    runs: dict[str, datetime]
    readings: int


def _load(path: Path) -> Results:
    with suppress(OSError, ValueError), path.open("rb") as file:
        heading = _Heading.model_validate_json(file.readline())
        readings = tuple(NodeReadings.model_validate_json(line) for line in file)
        if len(readings) == heading.readings:
            return Results(heading.runs, readings)
    return Results()


def _save(path: Path, results: Results) -> None:
    heading = _Heading(format=1, runs=dict(results.runs), readings=len(results.readings))
    draft = path.with_suffix(".new")
    try:
        with draft.open("w", encoding="utf-8") as file:
            for line in (heading, *results.readings):
                file.write(line.model_dump_json() + "\n")
        draft.replace(path)
    except OSError as error:
        log.warning("cannot write %s: %s. The next start reads the journal.", path, error.strerror)
