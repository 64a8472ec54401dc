"""Brings NVSentinel into line with the ledger.

It sends state, not a queue of changes, so an outage of any length costs one batch. In a batch,
faults come before clears, and one with a clear restates every open fault: NVSentinel may have lost
any of them, and must never see the node without a fault while it has one.

NVSentinel also drops events that it has accepted, as when its datastore is down or it has no rule
for them yet. So the whole state is restated on a timer, less often as it gets older.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf

from seatrial_agent.events.connector import Connector, DeliveryError
from seatrial_agent.events.ledger import Ledger, LedgerEntry
from seatrial_agent.events.mapping import Mapper, batch
from seatrial_catalog.results.events import Check
from seatrial_common.clock import Clock
from seatrial_common.retrying import BackOff, LastProblem
from seatrial_proto.datamodels import health_event_pb2 as pb

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
_LONGEST_PAUSE = 15.0
_FAULTS_IN_A_CONDITION = 6
_SOONEST_RESTATEMENT = 60
_LATEST_WITH_A_FAULT = 600
_LATEST_WITHOUT = 6 * 3600
"""10,000 healthy nodes then store two events a second."""
_TIME_FOR_A_REMEDY = 900
"""A restated fault asks for support, which would turn a reset's partial drain into a full one."""


@dataclass(frozen=True)
class _Plan:
    faults: tuple[LedgerEntry, ...]
    clears: tuple[LedgerEntry, ...]
    all_clears: tuple[Check, ...]
    restates: bool

    @property
    def is_empty(self) -> bool:
        return not (self.faults or self.clears or self.all_clears)

    @property
    def content(self) -> object:
        return [entry.sequence for entry in self.faults + self.clears], self.all_clears


class Publisher:
    def __init__(self, ledger: Ledger, connector: Connector, mapper: Mapper, clock: Clock) -> None:
        self._clock = clock
        self._ledger, self._connector, self._mapper = ledger, connector, mapper
        self._incarnation = connector.incarnation()
        self._must_restate = True
        self._all_cleared: set[Check] = set()
        self._unconfirmed: tuple[object, pb.HealthEvents] | None = None
        self._retry_at = 0.0
        self._restate_at = inf
        self._back_off = BackOff(first=1, longest=_LONGEST_PAUSE)
        self._problem = LastProblem()

    @property
    def trouble(self) -> str | None:
        return self._problem.text

    @property
    def is_current(self) -> bool:
        return self._plan().is_empty

    async def deliver(self, save: Callable[[], Awaitable[object]]) -> float:
        """Send what is due. Returns the seconds until it should be called again."""
        if (incarnation := self._connector.incarnation()) != self._incarnation:
            self._incarnation, self._must_restate, self._retry_at = incarnation, True, 0
        self._must_restate |= self._clock.monotonic() >= self._restate_at
        plan = self._plan()
        if plan.is_empty:
            self._must_restate &= not self._ledger.may_clear
            self._problem.clear()
            return _WATCH_SECONDS
        is_resend = self._unconfirmed is not None and self._unconfirmed[0] == plan.content
        if is_resend and (rest := self._retry_at - self._clock.monotonic()) > 0:
            return min(rest, _WATCH_SECONDS)
        # Stored first, so that an agent that is killed knows all that it may have said.
        self._ledger.mark(plan.faults + plan.clears, delivered=False)
        if not self._mapper.store_only:
            self._ledger.mark(plan.faults, acted_on=True)
        before = self._ledger.sequence, self._ledger.clean, self._ledger.may_clear
        await save()
        if before != (self._ledger.sequence, self._ledger.clean, self._ledger.may_clear):
            return 0
        try:
            await self._connector.send(self._events(plan))
        except DeliveryError as error:
            return self._failed(str(error))
        return self._succeeded(plan)

    def _plan(self) -> _Plan:
        restates, clean, entries = self._must_restate, self._ledger.clean, self._ledger.entries
        self._all_cleared &= clean
        if not self._ledger.may_clear:
            return _Plan((), (), (), restates)
        all_clears = clean if restates else clean - self._all_cleared
        store_only = self._mapper.store_only
        covered = set() if store_only else all_clears
        clears = tuple(
            entry
            for entry in entries
            if entry.state == "cleared"
            and (entry.acted_on or store_only)
            and (not entry.delivered or (restates and entry.check not in covered))
        )
        everything = restates or clears or all_clears
        faults = tuple(e for e in entries if e.state == "open" and (everything or not e.delivered))
        return _Plan(faults, clears, tuple(sorted(all_clears)), restates)

    def _events(self, plan: _Plan) -> pb.HealthEvents:
        """The same bytes again for the same content, so that the central connector stores one."""
        if self._unconfirmed is None or self._unconfirmed[0] != plan.content:
            mapper = self._mapper
            faults = [mapper.fault(entry, boot_id=self._ledger.boot_id) for entry in plan.faults]
            clears = [*map(mapper.clear, plan.clears), *map(mapper.all_clear, plan.all_clears)]
            # A condition that was too long lost its tail, for which the clears may make room.
            crowded = clears and len(faults) + len(plan.clears) > _FAULTS_IN_A_CONDITION
            asked = (
                one.model_copy(update={"remedy_asked": True}) for one in plan.faults if crowded
            )
            again = [mapper.fault(entry, boot_id=self._ledger.boot_id) for entry in asked]
            events = faults + clears + again
            self._unconfirmed = plan.content, batch(events, self._clock.now())
        return self._unconfirmed[1]

    def _seconds_until_restating(self) -> float:
        now, entries = self._clock.now(), self._ledger.entries
        sent = [entry for entry in entries if entry.state != "held" and entry.delivered]
        ages = {entry.key: (now - entry.changed_at).total_seconds() for entry in sent}
        latest = _LATEST_WITH_A_FAULT if self._ledger.is_out else _LATEST_WITHOUT
        remedies = (
            _TIME_FOR_A_REMEDY - max(ages[entry.key], 0)
            for entry in sent
            if entry.state == "open" and self._mapper.asks_for_remedy(entry)
        )
        return max(min([*ages.values(), latest]), _SOONEST_RESTATEMENT, *remedies)

    def _failed(self, why: str) -> float:
        if self._problem.is_new(why):
            log.warning("Cannot publish to NVSentinel: %s Retrying.", why)
        self._retry_at = self._clock.monotonic() + self._back_off.failed()
        return 0

    def _succeeded(self, plan: _Plan) -> float:
        self._ledger.mark(plan.faults + plan.clears, delivered=True)
        if not self._mapper.store_only:
            self._ledger.mark(plan.faults, remedy_asked=True)
        self._restate_at = self._clock.monotonic() + self._seconds_until_restating()
        self._all_cleared.update(plan.all_clears)
        self._must_restate = self._back_off.failures > 0 and not plan.restates
        if self._back_off.failures:
            log.info("publishing to NVSentinel again")
        self._unconfirmed = None
        self._back_off.reset()
        self._problem.clear()
        return 0
