"""Writes the nodes' histories, reads them back, and prunes the journal.

No history is held in memory: an entry is written once, and read only for the node that is shown.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.observations import News
from seatrial_aggregator.fleet.summaries import summarise_nodes
from seatrial_aggregator.history import entries
from seatrial_aggregator.history.changes import ChangeWatch, folded
from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.history.node_detail import (
    REPEAT_WINDOW,
    REPEATS,
    NodeDetail,
    detail_of,
    repeats,
)
from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.journal import HistoryRow, Journal, JournalError
from seatrial_aggregator.model.listings import Change, RunSummary
from seatrial_aggregator.model.records import Submitted
from seatrial_aggregator.model.state import RunState, replay
from seatrial_aggregator.runs.manager import Manager
from seatrial_common.errors import suggest

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_PRUNE_SECONDS = 60
_MOST_UNWRITTEN = 100_000
"""While the disk is full."""
_FLEET, _MOST_CHANGES = "", 5000
"""The log of the fleet's own changes is kept as the history of a node with no name."""
_VERDICTS = "verdicts"
_OF_MAINTENANCE = {"maintenance-began": "began", "maintenance-ended": "ended"}


class HistoryRecorder:
    def __init__(
        self, journal: Journal, fleet: Fleet, manager: Manager, retention: Retention
    ) -> None:
        self.policy_on: Callable[[str], str | None] = lambda node: None
        self._journal, self._fleet, self._manager = journal, fleet, manager
        self._retention, self._clock = retention, fleet.clock
        self._unwritten: deque[tuple[str, HistoryEntry]] = deque(maxlen=_MOST_UNWRITTEN)
        self._ended: deque[tuple[RunState, datetime]] = deque()
        self._writing = asyncio.Lock()
        self._watch, self._unlogged = ChangeWatch(fleet.state), deque[Change](maxlen=_MOST_CHANGES)
        fleet.on_news.append(self._note_news)
        fleet.on_cleared.append(self._note_clear)
        manager.on_end.append(self._note_end)

    async def detail(self, name: str) -> NodeDetail:
        if name not in self._fleet.registry.agents and name not in (known := self._fleet.labels()):
            raise UnknownNameError(f"no node is named {name!r}. {suggest(name, known)}")
        await self.flush()
        now = self._clock.now()
        since = (now - self._retention.history_age).timestamp()
        stored = await self._journal.history(name, since=since)
        [summary] = await summarise_nodes(self._fleet, [name])
        past = list(map(_entry, stored))
        return detail_of(summary, past, now, policy=self.policy_on(name))

    async def changes(self, since: datetime) -> tuple[Change, ...]:
        rows = await self._without_passes(since)

        def fold() -> list[Change]:
            log = (Change.model_validate_json(text) for name, text in rows if name == _FLEET)
            return folded(((name, _entry(text)) for name, text in rows if name != _FLEET), log)

        return tuple(await asyncio.to_thread(fold))

    async def repeat_offenders(self) -> set[str]:
        now = self._clock.now()
        counts = Counter(name for name, _ in await self._without_passes(now - REPEAT_WINDOW))
        since, offenders = (now - self._retention.history_age).timestamp(), set()
        for name in (name for name, count in counts.items() if count >= REPEATS and name != _FLEET):
            past = list(map(_entry, await self._journal.history(name, since=since)))
            if any(repeats(past, now)):
                offenders.add(name)
        return offenders

    async def verdicts_at(
        self, moments: Mapping[str, Iterable[datetime]]
    ) -> dict[str, list[HistoryEntry]]:
        """By node, those that are dated at exactly these moments."""
        await self.flush()
        stamps = {name: [at.timestamp() for at in own] for name, own in moments.items()}
        rows = await self._journal.history_at(_VERDICTS, stamps)
        return await asyncio.to_thread(
            lambda: {name: list(map(_entry, own)) for name, own in rows.items()}
        )

    async def run_forever(self) -> None:
        prune_at = self._clock.monotonic() + _PRUNE_SECONDS
        await self._catch_up()
        while True:
            await self.flush()
            if self._clock.monotonic() >= prune_at:
                prune_at = self._clock.monotonic() + _PRUNE_SECONDS
                try:
                    await self.prune(self._clock.now())
                except JournalError as error:
                    log.warning("cannot prune: %s", error)
            await self._clock.sleep(_TICK_SECONDS)

    async def flush(self) -> None:
        # Or a stop would lose the entries that were taken and not yet written.
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._writing:
            self._note_changes()
            news, self._unwritten = self._unwritten, deque(maxlen=_MOST_UNWRITTEN)
            try:
                if news:
                    await self._write(news)
                    news.clear()
                if self._unlogged:
                    rows = [_logged(change) for change in self._unlogged]
                    await self._journal.add_history(rows, most=_MOST_CHANGES)
                    self._unlogged.clear()
                while self._ended:
                    run, at = self._ended.popleft()
                    await self._write(entries.of_run(run, at), run=run.name)
            except JournalError as error:
                # A run that is left out is read from the journal again.
                log.debug("will store the history later: %s", error)
                self._ended.clear()
                news.extend(self._unwritten)
                self._unwritten = news

    async def prune(self, now: datetime) -> None:
        await self.flush()
        await self._catch_up()
        await self._journal.expire_history(before=(now - self._retention.history_age).timestamp())
        held = self._fleet.state.results().values()
        evidence = {one.certification for own in held for one in own if one.status == "failed"}
        evidence |= {fault.certification for fault in self._fleet.state.fabric_faults}
        for run in self._retention.surplus(self._manager.summaries(), evidence=evidence, now=now):
            submitted = Submitted.model_validate_json(await self._journal.first_step(run))
            # The resource that started it may still be there, and would start it again.
            await self._manager.prune(run, remember=bool(submitted.title))

    async def _without_passes(self, since: datetime) -> list[tuple[str, str]]:
        """Passes are nearly all of the history, and the runs' summaries count them."""
        await self.flush()
        return await self._journal.history_of_all(
            since=since.timestamp(), key="status", but="passed"
        )

    async def _catch_up(self) -> None:
        """Runs from before there was a history, and any that a crash kept out of it."""
        ended = {run.name: run.ended_at for run in self._manager.summaries()}
        try:
            for name in await self._journal.runs_not_in_history():
                if at := ended.get(name):
                    await self._write(_replayed(await self._journal.steps(name), at), run=name)
        except JournalError as error:
            log.warning("some runs are not in the history yet: %s", error)

    async def _write(
        self, new: Iterable[tuple[str, HistoryEntry]], *, run: str | None = None
    ) -> None:
        rows = await asyncio.to_thread(lambda: [_row(*one) for one in new])
        known = [row for row in rows if row.node in self._fleet.registry.agents]
        await self._journal.add_history(known, most=self._retention.entries_per_node, run=run)

    def _note_changes(self) -> None:
        for change in self._watch.take(self._clock.now()):
            self._unlogged.append(change)
            if status := _OF_MAINTENANCE.get(change.kind):
                entry = HistoryEntry(
                    at=change.at, kind="maintenance", status=status, message=change.subject
                )
                self._unwritten.extend((name, entry) for name in change.nodes)

    def _note_news(self, name: str, news: News) -> None:
        self._unwritten.extend((name, one) for one in entries.of_news(news, self._clock.now()))

    def _note_clear(self, name: str) -> None:
        self._unwritten.append((name, HistoryEntry(at=self._clock.now(), kind="cleared")))

    def _note_end(self, run: RunState, summary: RunSummary) -> None:
        assert summary.ended_at
        self._ended.append((run, summary.ended_at))


def _entry(text: str) -> HistoryEntry:
    return HistoryEntry.model_validate_json(text)


def _logged(change: Change) -> HistoryRow:
    return HistoryRow(_FLEET, "changes", change.at.timestamp(), change.model_dump_json())


def _row(node: str, entry: HistoryEntry) -> HistoryRow:
    kind = _VERDICTS if entry.kind == "verdict" else "probes"
    return HistoryRow(node, kind, entry.at.timestamp(), entry.model_dump_json(exclude_none=True))


def _replayed(steps: list[str], at: datetime) -> Iterable[tuple[str, HistoryEntry]]:
    """Lazy, so that the work falls to the thread that reads it."""
    try:
        yield from entries.of_run(replay(steps), at)
    except Exception:
        log.exception("the run that ended at %s is left out of the history", at)
