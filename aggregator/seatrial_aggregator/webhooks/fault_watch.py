"""Compares the fleet's open faults with those that have been announced.

A fault here is a part, as a ticket would be, however many probes and runs blame it. It closes only
on evidence: an agent that is away, or a probe that cannot read, closes nothing.
"""

import asyncio
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.leaves import Culprit
from seatrial_aggregator.fleet.node_faults import open_faults
from seatrial_aggregator.fleet.notices import Notices
from seatrial_aggregator.fleet.observations import News
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_aggregator.model.listings import FabricFaultSummary
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.webhooks import events
from seatrial_aggregator.webhooks.events import WebhookEvent
from seatrial_aggregator.webhooks.outbox import MOST_QUEUED
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.finding_codes import MAY_BE_THE_LEAF
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_common.model import Model

_RETURN_SECONDS = 60
"""For agents to come back after a start. A comparison with peers finds nothing without them."""
_NODES_AT_ONCE = 100
_MOST_CODES = 32
_OF_PORTS = MAY_BE_THE_LEAF | {"FewerPortsThanPeers"}

_Findings = Mapping[str, Sequence[Finding]]


class AnnouncedFault(Model):
    """A stored format."""

    opening: WebhookEvent
    codes: tuple[str, ...] = ()
    """All that it has been announced for."""
    unknowns: tuple[str, ...] | None = None
    """For a probe's fault, what the probes could not read even while they saw it."""

    def stored(self) -> str:
        return self.model_dump_json(exclude_none=True)


class Changes(NamedTuple):
    records: dict[str, AnnouncedFault | None]
    """By the fault's id. None for one that has closed."""
    events: list[WebhookEvent]


class FaultWatch:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._clock = fleet, fleet.clock
        self._began = self._clock.monotonic()
        self._seen_between: list[OpenNodeFault] = []
        """Seen as they came, since one may be gone again before the next comparison."""
        self._port_down_since: dict[tuple[str, str], float] = {}
        self._compared: tuple[int | None, int] = None, 0
        self._settled_at: int | None = None
        fleet.state.on_change.append(lambda name: self._note_faults(name, ()))
        fleet.on_news.append(self._on_news)

    async def changes(self, announced: Mapping[str, AnnouncedFault]) -> Changes:
        """The same ones again, until they are noted as stored."""
        fleet, changes = self._fleet, Changes({}, [])
        if (revision := fleet.revision) == self._settled_at:
            return changes
        seen_between, findings = (
            list(self._seen_between),
            await fleet.findings(list(fleet.registry.agents)),
        )
        is_early = self._clock.monotonic() - self._began < _RETURN_SECONDS
        lacks_peers = is_early and len(findings) < len(fleet.registry.agents)
        by_id, undecided = await self._node_faults(findings, seen_between)
        titles = {one.opening.fault.title for one in announced.values() if one.opening.fault}
        for count, (id_, faults) in enumerate(by_id.items(), 1):
            # With no report to hand, a GPU's address may be unknown, and so its id another.
            if id_ in announced or faults[0].node in findings or faults[0].title not in titles:
                self._open_node_fault(id_, faults, announced.get(id_), findings, changes)
            if count % _NODES_AT_ONCE == 0:
                await asyncio.sleep(0)
        open_ids = by_id.keys() | self._open_fabric_faults(announced, changes)
        gone = {
            id_: one
            for id_, one in announced.items()
            if id_ not in open_ids and self._is_gone(one, findings, undecided, lacks_peers)
        }
        self._close(gone, findings, changes)
        is_settled = not (undecided or lacks_peers or seen_between)
        self._compared = revision if is_settled else None, len(seen_between)
        return changes

    def note_stored(self) -> None:
        self._settled_at, used = self._compared
        self._compared = self._settled_at, 0
        del self._seen_between[:used]

    async def _node_faults(
        self, findings: _Findings, seen_between: Iterable[OpenNodeFault]
    ) -> tuple[dict[str, list[OpenNodeFault]], set[str]]:
        """By id. And the nodes with a port that is down, for which a switch may be to blame."""
        fleet, faults, undecided = self._fleet, list[OpenNodeFault](), set[str]()
        since, self._port_down_since = self._port_down_since, {}
        for count, name in enumerate(list(fleet.registry.agents), 1):
            own = findings.get(name, fleet.faults_of(name) or ())
            failing = [one for one in own if one.status is Status.FAIL]
            doubtful = list(self._not_yet_its_own(name, failing, findings, since))
            if doubtful and name in findings:
                undecided.add(name)
            faults += open_faults(fleet, name, [one for one in failing if one not in doubtful])
            if count % _NODES_AT_ONCE == 0:
                await asyncio.sleep(0)
        by_id: dict[str, list[OpenNodeFault]] = {}
        for fault in (*faults, *seen_between):
            if fault.node in fleet.registry.agents:
                by_id.setdefault(fault_id(fault), []).append(fault)
        return by_id, undecided

    def _not_yet_its_own(
        self,
        name: str,
        failing: Sequence[Finding],
        findings: _Findings,
        since: Mapping[tuple[str, str], float],
    ) -> Iterator[Finding]:
        """The first node to lose a leaf switch looks like one with a bad cable."""

        def flapped(node: str) -> list[Part | None] | None:
            own = findings.get(node)
            return None if own is None else [f.entity for f in own if f.code == "PortFlapping"]

        def is_doubtful(finding: Finding) -> bool:
            key, now, leaves = (name, finding.label), self._clock.monotonic(), self._fleet.leaves
            waited = now - self._port_down_since.setdefault(key, since.get(key, now))
            if finding.code == "PortFlapping":
                culprit = leaves.culprit_of_flaps(name, finding.entity, flapped, waited=waited)
            else:
                culprit = leaves.culprit(name, finding.entity, waited=waited)
            return culprit in (Culprit.LEAF, Culprit.NOT_YET_KNOWN)

        of_ports = [one for one in failing if one.code in _OF_PORTS]
        if name not in findings or name not in self._fleet.registry.agents:
            yield from of_ports
        elif doubtful := [f for f in of_ports if f.code in MAY_BE_THE_LEAF and is_doubtful(f)]:
            yield from (f for f in of_ports if f in doubtful or f.code not in MAY_BE_THE_LEAF)

    def _open_node_fault(
        self,
        id_: str,
        faults: Sequence[OpenNodeFault],
        known: AnnouncedFault | None,
        findings: _Findings,
        changes: Changes,
    ) -> None:
        codes, unknowns = (known.codes, known.unknowns) if known else ((), None)
        new = [
            one
            for one in faults
            if not (one.silence or one.maintenance or one.code in codes)
            # A run that fails a node for its findings tells nothing new.
            and not (
                known and one.symptom is Symptom.FINDING and one.code in self._failed(one.node)
            )
        ]
        agent = self._fleet.registry.agents.get(faults[0].node)
        if not new or not agent:
            return
        if any(one.symptom is Symptom.FINDING for one in new):
            unknowns = tuple(_unknowns(findings.get(agent.name, ())))
        opening, devices = known and known.opening, [agent.about.device]
        for fault in new:
            if fault.code not in codes and len(codes) < _MOST_CODES:
                told = events.node_fault(id_, fault)
                event = events.opened(told, devices, self._clock.now(), again=bool(opening))
                changes.events.append(event)
                opening, codes = opening or event, (*codes, fault.code)
                changes.records[id_] = AnnouncedFault(
                    opening=opening, codes=codes, unknowns=unknowns
                )

    def _open_fabric_faults(
        self, announced: Mapping[str, AnnouncedFault], changes: Changes
    ) -> set[str]:
        """Returns the ids of all that are open."""
        state = self._fleet.state
        for one in state.fabric_faults:
            if one.id not in announced and not is_quiet(one, state.notices):
                fault = events.fabric_fault(FabricFaultSummary.of(one))
                event = events.opened(fault, one.device.split(","), self._clock.now())
                changes.events.append(event)
                changes.records[one.id] = AnnouncedFault(opening=event)
        return {one.id for one in state.fabric_faults}

    def _is_gone(
        self, fault: AnnouncedFault, findings: _Findings, undecided: set[str], lacks_peers: bool
    ) -> bool:
        if not (name := _node_of(fault)) or name not in self._fleet.registry.agents:
            return True
        if name not in findings:
            return False
        if fault.unknowns is None:
            return True
        is_unread = not set(fault.unknowns).issuperset(_unknowns(findings[name]))
        return not (is_unread or lacks_peers or name in undecided)

    def _close(
        self, gone: Mapping[str, AnnouncedFault], findings: _Findings, changes: Changes
    ) -> None:
        snapshot, agents = self._fleet.snapshot() if gone else None, self._fleet.registry.agents
        for id_, fault in gone.items():
            name, readiness = _node_of(fault) or "", None
            if snapshot and name in agents:
                device = agents[name].about.device
                readiness = snapshot.of(name, device, findings.get(name), connected=True).state
            changes.events.append(events.closed(fault.opening, readiness, self._clock.now()))
            changes.records[id_] = None

    def _failed(self, name: str) -> set[str]:
        return {one.category for one in self._fleet.state.results_of(name)}

    def _on_news(self, name: str, news: News) -> None:
        self._note_faults(name, [one for one in news.raised if one.code not in _OF_PORTS])

    def _note_faults(self, name: str, findings: Sequence[Finding]) -> None:
        if len(self._seen_between) < MOST_QUEUED:
            self._seen_between += open_faults(self._fleet, name, findings)


def fault_id(fault: OpenNodeFault) -> str:
    """Probes and runs have different names for one part: a GPU's index or address, a NIC's port."""
    part = fault.part.name if fault.part else ""
    if fault.part and fault.part.is_nic:
        part = part.partition("/")[0]
    elif fault.part and fault.part.type == PartType.GPU and fault.pci_address:
        part = fault.pci_address.partition(".")[0]
    return f"node-{hashlib.sha256(json.dumps([fault.node, part]).encode()).hexdigest()[:16]}"


def is_quiet(fault: OpenFabricFault, notices: Notices) -> bool:
    """A rack that is being worked on loses its switches too."""
    nodes = {*fault.site.nodes, *fault.others}
    is_worked_on = bool(nodes) and nodes <= notices.in_maintenance.keys()
    return is_worked_on or notices.silence_of(None, fault.id) is not None


def _node_of(announced: AnnouncedFault) -> str | None:
    fault = announced.opening.fault
    return fault.node.node if fault and fault.node else None


def _unknowns(findings: Iterable[Finding]) -> Iterator[str]:
    return (one.label for one in findings if one.status is Status.UNKNOWN)
