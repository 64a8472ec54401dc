"""Follows the receivers' file, queues what is new, and keeps a sender running for each receiver."""

import asyncio
import logging
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.model.listings import RunSummary
from seatrial_aggregator.report.digest import read_report
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.webhooks import events
from seatrial_aggregator.webhooks.events import WebhookEvent
from seatrial_aggregator.webhooks.fault_watch import AnnouncedFault, FaultWatch
from seatrial_aggregator.webhooks.outbox import (
    LONGEST_QUEUED_SECONDS,
    Backlog,
    Outbox,
    OutboxError,
)
from seatrial_aggregator.webhooks.sender import Sender
from seatrial_aggregator.webhooks.settings import Receiver, SettingsFile, WebhookSettings
from seatrial_common.background import throttled
from seatrial_common.errors import InputError, listed
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_RUNS_AT_ONCE = 10
_FAULT, _RUN = "fault/", "run/"
_BEGUN = "begun"
"""Runs that had ended before there were webhooks are not announced."""


class ReceiverState(NamedTuple):
    name: str
    is_failing: bool
    backlog: Backlog


class Announcer:
    def __init__(self, file: SettingsFile, outbox: Outbox, fleet: Fleet, manager: Manager) -> None:
        self._file, self._outbox, self._fleet, self._manager = file, outbox, fleet, manager
        self._clock, self._watch = fleet.clock, FaultWatch(fleet)
        self._settings: WebhookSettings | None = None
        """The last good ones. While the file is bad, events wait for their receivers."""
        self._file_problem, self._queue_problem = LastProblem(), LastProblem()
        self._senders: dict[str, tuple[Sender, asyncio.Task[None]]] = {}
        self._faults: dict[str, AnnouncedFault] = {}
        self._others: set[str] = set()
        self._receivers: set[str] | None = None
        """Those that the outbox knows. None until it is read."""

    @property
    def is_blocked(self) -> bool:
        return bool(self._file_problem.text or self._queue_problem.text)

    async def receivers(self) -> list[ReceiverState]:
        try:
            backlogs = await self._outbox.backlogs()
        except OutboxError:
            return []
        failing = {name for name, (sender, _) in self._senders.items() if sender.problem.text}
        return [ReceiverState(name, name in failing, own) for name, own in backlogs.items()]

    async def run_forever(self) -> None:
        try:
            while True:
                async with throttled(_TICK_SECONDS, self._clock):
                    is_good = self._read_file()
                    await self._keep_senders(self._settings if is_good else None)
                    await self._announce_or_log()
        finally:
            await self._keep_senders(None)

    def _read_file(self) -> bool:
        try:
            settings = self._file.read()
        except InputError as error:
            if self._file_problem.is_new(error):
                log.error("no webhook is sent until this is fixed: %s", error)
            return False
        if settings != self._settings or self._file_problem.text:
            log.info("webhooks go to: %s", listed(one.name for one in settings.receivers) or "none")
        self._settings = settings
        self._file_problem.clear()
        return True

    async def _keep_senders(self, settings: WebhookSettings | None) -> None:
        wanted = {r.name: (r, settings.cluster) for r in settings.receivers} if settings else {}
        outdated = [
            self._senders.pop(name)[1]
            for name, (sender, _) in list(self._senders.items())
            if wanted.get(name) != (sender.receiver, sender.cluster)
        ]
        for task in outdated:
            task.cancel()
        await asyncio.gather(*outdated, return_exceptions=True)
        for name in wanted.keys() - self._senders.keys():
            sender = Sender(*wanted[name], self._outbox, self._clock)
            self._senders[name] = sender, asyncio.create_task(sender.run_forever())

    async def _announce_or_log(self) -> None:
        try:
            if self._settings:
                await self._announce(self._settings.receivers)
        except Exception as error:
            # Even a bug here must not stop the certifications.
            if self._queue_problem.is_new(error):
                is_bug = not isinstance(error, OutboxError | JournalError)
                log.error("webhooks are delayed: %s", error, exc_info=is_bug)
        else:
            self._queue_problem.clear()

    async def _announce(self, receivers: tuple[Receiver, ...]) -> None:
        known = await self._load() if self._receivers is None else self._receivers
        faults, news = await self._watch.changes(self._faults)
        runs, ended = await self._ended_runs()
        names, now = {one.name for one in receivers}, self._clock.now()
        if not (faults or runs or names != known):
            self._watch.note_stored()
            return
        # Or a crash could take back a fault that a receiver has been told of.
        await self._fleet.save()
        open_ = [one.opening for one in self._faults.values()]

        def prepare() -> tuple[dict[str, str | None], dict[str, list[str]]]:
            records = {_FAULT + id_: one.stored() if one else None for id_, one in faults.items()}
            queued = {}
            for one in receivers:
                first = [] if one.name in known else [events.receiver_added(one.name, now), *open_]
                queued[one.name] = _for(one, [*first, *news, *ended])
            return records | runs, queued

        records, queued = await asyncio.to_thread(prepare)
        await self._outbox.add(records, queued, now.timestamp())
        self._watch.note_stored()
        self._faults = {id_: one for id_, one in (self._faults | faults).items() if one}
        self._others = {key for key in self._others | runs.keys() if runs.get(key, "") is not None}
        self._receivers = names
        for name in queued.keys() & self._senders.keys():
            if queued[name]:
                self._senders[name][0].has_news.set()

    async def _load(self) -> set[str]:
        records = await self._outbox.announced()
        self._faults = await asyncio.to_thread(
            lambda: {
                key.removeprefix(_FAULT): AnnouncedFault.model_validate_json(record)
                for key, record in records.items()
                if key.startswith(_FAULT)
            }
        )
        self._others = {key for key in records if not key.startswith(_FAULT)}
        self._receivers = set(await self._outbox.backlogs())
        return self._receivers

    async def _ended_runs(self) -> tuple[dict[str, str | None], list[WebhookEvent]]:
        """The records to add or delete, and the events."""
        # A name is free again once its run is pruned.
        runs = {f"{_RUN}{r.name}/{r.started_at.isoformat()}": r for r in self._manager.summaries()}
        records: dict[str, str | None] = dict.fromkeys(self._others - runs.keys() - {_BEGUN})
        has_begun, ended = _BEGUN in self._others, list[WebhookEvent]()
        oldest = self._clock.now() - timedelta(seconds=LONGEST_QUEUED_SECONDS)
        for key, run in runs.items():
            if key in self._others or not run.ended_at or self._manager.progress(run.name):
                continue
            if has_begun and run.ended_at > oldest:
                if len(ended) == _RUNS_AT_ONCE:
                    break
                ended += await self._end_of(run)
            records[key] = ""
        return records if has_begun else records | {_BEGUN: ""}, ended

    async def _end_of(self, run: RunSummary) -> list[WebhookEvent]:
        try:
            report = await self._manager.report(run.name)
            return [await asyncio.to_thread(lambda: events.run_ended(run, read_report(report)))]
        except (InputError, ValueError):
            log.exception("%s has no report that can be read, so no webhook tells of it", run.name)
            return []


def _for(receiver: Receiver, news: Iterable[WebhookEvent]) -> list[str]:
    return [
        event.stored()
        for event in news
        if event.type in (*receiver.events, "receiver.added")
        and (not event.devices or not set(event.devices).isdisjoint(receiver.devices))
    ]
