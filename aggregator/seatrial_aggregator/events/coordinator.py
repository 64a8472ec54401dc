"""Answers each agent's report of its faults with its verdicts, and which of them to publish.

Both directions carry the whole state, and a new stream starts with it, so either side may restart.
An agent that keeps no ledger never reports, and is sent nothing.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence, Set
from math import inf
from pathlib import Path

from pydantic import ValidationError

from seatrial_aggregator.agents.remote_agent import Stream
from seatrial_aggregator.events.load_faults import as_failure
from seatrial_aggregator.events.quarantine_budget import VERDICT, Claim, QuarantineBudget
from seatrial_aggregator.events.store import StoredEvents, events_path
from seatrial_aggregator.events.verdicts import forgotten, verdicts_of
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.leaves import Culprit
from seatrial_catalog.entries.library import Entry
from seatrial_catalog.results.events import Check, Event, EventList, FaultKey, NodeFault, Verdicts
from seatrial_catalog.results.finding_codes import MAY_BE_THE_LEAF, NEEDS_LOAD
from seatrial_catalog.results.parts import Part
from seatrial_common.durable import replace_file
from seatrial_proto.v1 import agent_pb2 as pb

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
_ORDERS_AT_ONCE = 100
"""A run may end with news for the whole fleet, and heartbeats must not wait for all of it."""
_ALLOWANCE_SECONDS = 60
"""Room for allowances also comes with time alone, as the hold's window moves on."""

_Decisions = tuple[list[int], list[int], list[int]]
"""The sequence numbers of the faults to publish, to withhold, and to put down to a switch."""


class FaultCoordinator:
    def __init__(
        self,
        fleet: Fleet,
        state: Path,
        stored: StoredEvents,
        catalog: Mapping[str, Entry],
        *,
        share: float,
    ) -> None:
        self._fleet, self._path, self._saved = fleet, events_path(state), stored
        self._catalog, self._cleared_at = catalog, dict(stored.cleared_at)
        self._reporters: dict[str, tuple[Stream, int]] = {}
        self._held_since: dict[str, dict[FaultKey, float]] = {}
        self._decided: dict[str, _Decisions] = {}
        self._of_fabric: dict[str, set[FaultKey]] = {}
        self._allowed: set[str] = set()
        self._allowed_for: tuple[object, float] = None, -inf
        self._due: set[str] = set()
        self._news = asyncio.Event()
        self._was_holding = False
        self._agents_counted = 0
        self.hold = QuarantineBudget(share)
        fleet.events.update(stored.events)
        for node in fleet.state.results().keys() | fleet.events.keys():
            self._count(node)
        self._take_stock()
        fleet.state.on_change.append(self._on_results)
        fleet.on_cleared.append(self._on_cleared)

    def receive(self, node: str, stream: Stream, report: pb.FaultReport) -> None:
        if not self._is_current(node, stream):
            return
        try:
            events = EventList.model_validate_json(report.json).events
        except ValidationError:
            log.warning("%s: cannot read its faults. Run the aggregator's release on it.", node)
            return
        if events:
            self._fleet.events[node] = tuple(e.model_copy(update={"node": node}) for e in events)
        else:
            self._fleet.events.pop(node, None)
        self._reporters[node] = stream, report.serial
        self._note_held(node, events)
        if events:
            self._recall(node, events)
        self._count(node)
        if events and len(self._fleet.registry.agents) != self._agents_counted:
            self._take_stock()
        self._order(node)

    async def run_forever(self) -> None:
        """A run's verdicts are all counted before this task can send the first of them."""
        while True:
            await self._fleet.clock.wait(self._news, _TICK_SECONDS)
            self._news.clear()
            self._take_stock()
            await self._decide_again()
            due, self._due = self._due | self._reallow(), set()
            for count, node in enumerate(due, 1):
                self._order(node)
                if count % _ORDERS_AT_ONCE == 0:
                    await asyncio.sleep(0)
            self._log_hold()
            await self.save()

    async def save(self) -> None:
        stored = StoredEvents.model_construct(
            events=dict(self._fleet.events), cleared_at=dict(self._cleared_at)
        )
        if (stored.events, stored.cleared_at) == (self._saved.events, self._saved.cleared_at):
            return
        try:
            await asyncio.to_thread(
                lambda: replace_file(self._path, stored.model_dump_json(exclude_none=True))
            )
        except OSError as error:
            log.debug("will store the events later: %s", error)
        else:
            self._saved = stored

    async def _decide_again(self) -> None:
        """Other nodes' news, or the time alone, may have changed the answer to a held fault."""
        if self._held_since:
            self._fleet.leaves.review()
        for count, node in enumerate(list(self._held_since), 1):
            is_listening = node in self._reporters and self._is_connected(node)
            if is_listening and self._decide(node) != self._decided.get(node):
                self._due.add(node)
            if count % _ORDERS_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _reallow(self) -> set[str]:
        """Returns the nodes that have gained or lost their allowance."""
        clock, hold, (basis, at) = self._fleet.clock, self.hold, self._allowed_for
        now = (hold.fleet_size, frozenset(hold.out_since)), clock.monotonic()
        if basis == now[0] and now[1] - at < _ALLOWANCE_SECONDS:
            return set()
        before, self._allowed_for = self._allowed, now
        self._allowed = hold.allowances(self._present(), clock.now().timestamp())
        return before ^ self._allowed

    def _note_held(self, node: str, events: Sequence[Event]) -> None:
        known, now = self._held_since.pop(node, {}), self._fleet.clock.monotonic()
        if held := {one.key: known.get(one.key, now) for one in events if one.state == "held"}:
            self._held_since[node] = held

    def _decide(self, node: str) -> _Decisions:
        publish, withhold, of_fabric = decisions = list[int](), list[int](), list[int]()
        now, events = self._fleet.clock.now(), self._fleet.events.get(node, ())
        culprits = [(event, self._culprit(node, event)) for event in events]
        self._note_of_fabric(node, {one.key for one, who in culprits if who is Culprit.LEAF})
        for event, culprit in culprits:
            if culprit is Culprit.NODE and event.code in NEEDS_LOAD:
                health = self._fleet.registry.agents[node].health
                owed = as_failure(event, health.inventory if health else None, self._catalog, now)
                self._fleet.state.require_pass(node, *owed)
            if event.state != "held" or culprit is Culprit.NOT_YET_KNOWN:
                continue
            if culprit is Culprit.NODE and self.hold.admits(node, event.key, now.timestamp()):
                publish.append(event.sequence)
            else:
                withhold.append(event.sequence)
                of_fabric += [event.sequence] * (culprit is Culprit.LEAF)
        return decisions

    def _note_of_fabric(self, node: str, keys: set[FaultKey]) -> None:
        """A dead leaf's ports must not count towards the hold on a bad cable elsewhere."""
        if keys != self._of_fabric.get(node, set()):
            self._of_fabric[node] = keys
            self._count(node)

    def _culprit(self, node: str, event: Event) -> Culprit:
        if event.state != "held" or event.code not in MAY_BE_THE_LEAF:
            return Culprit.NODE
        waited = self._fleet.clock.monotonic() - self._held_since[node][event.key]
        leaves = self._fleet.leaves
        if event.code in NEEDS_LOAD:
            return leaves.culprit_of_flaps(node, event.entity, self._flapped, waited=waited)
        return leaves.culprit(node, event.entity, waited=waited)

    def _flapped(self, node: str) -> list[Part | None] | None:
        if node not in self._reporters:
            return None
        events = self._fleet.events.get(node, ())
        return [one.entity for one in events if one.code == "PortFlapping"]

    def _recall(self, node: str, events: Sequence[Event]) -> None:
        held, now = self._fleet.state.results_of(node), self._fleet.clock.now()
        for failure in forgotten(events, held, self._cleared_at.get(node), now):
            log.info(
                "%s: restored its failure of %r from its agent's record", node, failure.category
            )
            self._fleet.state.recall(node, failure)

    def _on_results(self, node: str) -> None:
        self._count(node)
        self._due.add(node)
        self._news.set()

    def _on_cleared(self, node: str) -> None:
        self._cleared_at[node] = self._fleet.clock.now()
        self._on_results(node)

    def _count(self, node: str) -> None:
        now, was_out = self._fleet.clock.now().timestamp(), node in self.hold.out_since
        claims = {
            fault.key: _claim(fault, now)
            for fault in (*self._verdicts(node).failed, *self._fleet.events.get(node, ()))
            if fault.key not in self._of_fabric.get(node, ())
        }
        self.hold.note(node, claims)
        if was_out != (node in self.hold.out_since):
            self._news.set()

    def _verdicts(self, node: str) -> Verdicts:
        held = self._fleet.state.results_of(node)
        return verdicts_of(held, self._cleared_at.get(node), self._fleet.clock.now())

    def _present(self) -> Set[str]:
        agents, listings = self._fleet.registry.agents, self._fleet.scheduler.listings
        return agents.keys() if listings is None else agents.keys() & listings.keys()

    def _take_stock(self) -> None:
        """A node that was forgotten, or deleted from Kubernetes, no longer counts."""
        present = self._present()
        self.hold.fleet_size, self._agents_counted = len(present), len(self._fleet.registry.agents)
        known = (self.hold.failing.keys(), self._cleared_at.keys(), self._reporters.keys())
        gone = {node for some in known for node in some - present if not self._is_connected(node)}
        for node in gone:
            self.hold.note(node, {})
            self._fleet.events.pop(node, None)
            self._of_fabric.pop(node, None)
            for by_node in (self._cleared_at, self._reporters, self._held_since, self._decided):
                by_node.pop(node, None)

    def _order(self, node: str) -> None:
        stream, serial = self._reporters.get(node, (None, 0))
        if stream and self._is_current(node, stream):
            publish, withhold, of_fabric = self._decided[node] = self._decide(node)
            orders = pb.FaultOrders(
                serial=serial,
                publish=publish,
                withhold=withhold,
                of_fabric=of_fabric,
                may_publish_alone=node in self._allowed,
                verdicts_json=self._verdicts(node).model_dump_json(exclude_none=True),
            )
            stream.outbox.put_nowait(pb.ConnectResponse(fault_orders=orders))

    def _is_current(self, node: str, stream: Stream) -> bool:
        agent = self._fleet.registry.agents.get(node)
        return agent is not None and agent.stream is stream

    def _is_connected(self, node: str) -> bool:
        agent = self._fleet.registry.agents.get(node)
        return agent is not None and agent.is_connected

    def _log_hold(self) -> None:
        hold = self.hold
        if hold.waiting and not self._was_holding:
            message = (
                "some faults are held back, and their nodes are not quarantined: %d of %d nodes "
                "have faults, and --hold-above allows %d for one cause. See: seatrial events"
            )
            log.warning(message, len(hold.failing), hold.fleet_size, hold.limit)
        elif self._was_holding and not hold.waiting:
            log.info("no fault is held back any more")
        self._was_holding = bool(hold.waiting)


def _claim(fault: NodeFault, now: float) -> Claim:
    """A verdict that a finding lies behind has that finding's cause."""
    cause = fault.code if fault.check is not Check.CERTIFICATION else (fault.codes or [VERDICT])[0]
    published_at = None
    if isinstance(fault, Event) and fault.state == "open":
        published_at = min(fault.changed_at.timestamp(), now)
    return Claim(cause, min(fault.found_at.timestamp(), now), published_at)
