"""Keeps the ledger from the probes and the aggregator's orders, and has it published."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from pydantic import ValidationError

from seatrial_agent.events.ledger import Ledger, LedgerEntry, StoredLedger
from seatrial_agent.events.settings import Alone, EventSettings
from seatrial_agent.events.store import LedgerFile
from seatrial_agent.probes.source import ProbeOutcome
from seatrial_catalog.results.events import Check, EventList, Verdicts
from seatrial_catalog.results.health import Device, Inventory
from seatrial_common.clock import Clock
from seatrial_common.errors import InputError
from seatrial_proto.v1 import agent_pb2 as pb

if TYPE_CHECKING:
    from seatrial_agent.events.publisher import Publisher

log = logging.getLogger(__name__)

_FIRST_DIAL_SECONDS = 5
"""An aggregator that has not answered a new agent by then is taken to be absent."""
_SAVE_AGAIN_SECONDS = 10


class Reporter:
    def __init__(
        self,
        settings: EventSettings,
        *,
        node: str,
        device: Device,
        send: Callable[[pb.ConnectRequest], None],
        clock: Clock,
    ) -> None:
        self._settings, self._send, self._clock = settings, send, clock
        self._file = LedgerFile(settings.state_dir)
        stored = self._file.load()
        self.ledger = Ledger(stored, node=node, device=device, xids=settings.xids)
        self.may_publish_alone = stored.may_publish_alone
        self._publisher = _publisher(settings, self.ledger, node, device, clock)
        self._news = asyncio.Event()
        self._probed = asyncio.Event()
        self._connected: bool | None = None
        self._serial = self._answered = 0
        self._reported: EventList | None = None
        self._logged = stored.sequence

    @property
    def trouble(self) -> str | None:
        return self._publisher.trouble if self._publisher else None

    @property
    def is_answered(self) -> bool:
        """Whether the aggregator has decided on the faults as they now stand."""
        is_counted = self._reported is not None and self._answered == self._serial
        return is_counted and not self.ledger.undecided

    @property
    def is_delivered(self) -> bool:
        return self._publisher is None or self._publisher.is_current

    def on_probes(
        self, outcomes: Mapping[Check, ProbeOutcome], inventory: Inventory, *, by_operator: bool
    ) -> None:
        self.ledger.take_probes(outcomes, inventory, self._clock.now(), by_operator=by_operator)
        self._probed.set()
        self._settle()

    def on_link(self, *, connected: bool) -> None:
        self._connected, self._reported = connected, None
        self._settle()

    def on_orders(self, orders: pb.FaultOrders) -> None:
        now, self.may_publish_alone = self._clock.now(), orders.may_publish_alone
        self._answered = orders.serial
        self.ledger.take_decisions(withhold=set(orders.withhold), of_fabric=orders.of_fabric)
        self.ledger.open(set(orders.publish), now)
        try:
            self.ledger.take_verdicts(Verdicts.model_validate_json(orders.verdicts_json), now)
        except ValidationError:
            log.warning(
                "Cannot read the aggregator's verdicts. Run the same Seatrial release on both."
            )
        self._settle()

    async def run(self) -> None:
        first_dial = asyncio.get_running_loop().call_later(_FIRST_DIAL_SECONDS, self._stop_waiting)
        try:
            # Until the probes have run, the ledger may hold a fault that a reboot has repaired.
            await self._probed.wait()
            while True:
                self._news.clear()
                pause = await self._publisher.deliver(self.save) if self._publisher else None
                if not await self.save() and pause is None:
                    pause = _SAVE_AGAIN_SECONDS
                self._report()
                await self._clock.wait(self._news, pause)
        finally:
            first_dial.cancel()

    async def save(self) -> bool:
        stored = StoredLedger(
            sequence=self.ledger.sequence,
            entries=self.ledger.entries,
            may_publish_alone=self.may_publish_alone,
            trouble=self.trouble,
        )
        return await self._file.save(stored)

    def _stop_waiting(self) -> None:
        if self._connected is None:
            self.on_link(connected=False)

    def _settle(self) -> None:
        if not self._probed.is_set():
            return
        if self._connected is False and self.may_publish_alone:
            own = filter(self._is_published_alone, self.ledger.undecided)
            self.ledger.open([entry.sequence for entry in own], self._clock.now())
        for entry in self.ledger.entries:
            if entry.sequence > self._logged:
                log.info("%s: %s", entry.state, entry.summary)
        self._logged = self.ledger.sequence
        self._report()
        self._news.set()

    def _is_published_alone(self, entry: LedgerEntry) -> bool:
        alone = self._settings.alone
        return alone is Alone.EVERYTHING or (
            alone is Alone.KERNEL_LOG and entry.check is Check.KERNEL_LOG
        )

    def _report(self) -> None:
        standing = EventList(events=tuple(entry.event() for entry in self.ledger.standing))
        if self._connected and standing != self._reported:
            self._reported = standing
            self._serial += 1
            report = pb.FaultReport(
                serial=self._serial, json=standing.model_dump_json(exclude_none=True)
            )
            self._send(pb.ConnectRequest(fault_report=report))


def _publisher(
    settings: EventSettings, ledger: Ledger, node: str, device: Device, clock: Clock
) -> "Publisher | None":
    if settings.destination is None:
        return None
    if device == "simulated" and not settings.simulated:
        raise InputError("simulated faults are published only with --publish-simulated.")
    from seatrial_agent.events.connector import Connector
    from seatrial_agent.events.mapping import Mapper
    from seatrial_agent.events.publisher import Publisher

    mapper = Mapper(
        node=node, device=device, store_only=settings.store_only, actions=settings.actions
    )
    return Publisher(ledger, Connector(settings.destination), mapper, clock)
