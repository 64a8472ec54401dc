"""Ledger entries as NVSentinel's health events. All pure.

NVSentinel matches a clear to its fault in two ways, by text for a node condition and by key for a
quarantine. One code and one part for each fault, with a text that never changes, suit both.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from seatrial_agent.events.ledger import LedgerEntry
from seatrial_agent.events.settings import Action
from seatrial_catalog.results.events import Check, NodeFault
from seatrial_catalog.results.findings import NodeAction
from seatrial_catalog.results.health import Device
from seatrial_common.text import printable
from seatrial_proto.datamodels import health_event_pb2 as pb

AGENT = "seatrial"
_VERSION = 1
_CHECKS = {
    Check.GPU: ("SeatrialGpu", "GPU"),
    Check.KERNEL_LOG: ("SeatrialKernelLog", "GPU"),
    Check.NETWORK: ("SeatrialNetwork", "NIC"),
    Check.HOST: ("SeatrialHost", "Node"),
    Check.SITE: ("SeatrialSite", "Node"),
    Check.CERTIFICATION: ("SeatrialCertification", "Node"),
}
_PREFLIGHT = "SeatrialPreflight", "Node"
# Short, because a node condition holds 1,024 characters for all of a check's faults.
_FAULT, _HEALTHY = "See seatrial events", "No Health Failures"
_NOT_A_WORD = re.compile(r"[^\w.:/@+-]", re.ASCII)
_LONGEST_WORD, _LONGEST_DETAIL = 253, 1000


@dataclass(frozen=True, kw_only=True)
class Mapper:
    node: str
    device: Device
    store_only: bool = False
    actions: frozenset[Action] = frozenset()

    def fault(self, entry: LedgerEntry, *, boot_id: str | None) -> pb.HealthEvent:
        event = self._about(entry, _CHECKS[entry.check], acts=not self.store_only)
        event.isFatal, event.message = True, _FAULT
        # NVSentinel carries out a remedy for each event that asks for one.
        is_spent = entry.remedy_asked or entry.boot_id != boot_id
        remedy = NodeAction.NONE if is_spent else entry.remedy
        event.recommendedAction = self._action(remedy, has_uuid="gpuUuid" in entry.metadata)
        if event.recommendedAction == pb.COMPONENT_RESET:
            event.entitiesImpacted.append(_uuid(entry))
        return event

    def clear(self, entry: LedgerEntry) -> pb.HealthEvent:
        # An event that is only stored clears nothing.
        event = self._about(entry, _CHECKS[entry.check], acts=entry.acted_on)
        event.isHealthy, event.message = True, _HEALTHY
        event.metadata["clearedBy"] = entry.cleared_by or ""
        # Whether it was sent or not, since the settings may have changed: conditions ignore it.
        if entry.remedy is NodeAction.GPU_RESET and "gpuUuid" in entry.metadata:
            event.entitiesImpacted.append(_uuid(entry))
        return event

    def all_clear(self, check: Check) -> pb.HealthEvent:
        """With no code and no part, it clears all of the check, even what the ledger has lost."""
        event = self._event(_CHECKS[check], acts=not self.store_only)
        event.isHealthy, event.message = True, _HEALTHY
        return event

    def preflight(self, refusals: Iterable[NodeFault]) -> list[pb.HealthEvent]:
        """Never fatal: no later pod could run on a cordoned node, to send the clear."""
        events = [self._about(one, _PREFLIGHT, acts=not self.store_only) for one in refusals]
        for event in events:
            event.message = event.metadata["detail"]
        if not events:
            events = [self._event(_PREFLIGHT, acts=not self.store_only)]
            events[0].isHealthy, events[0].message = True, _HEALTHY
        return events

    def asks_for_remedy(self, entry: LedgerEntry) -> bool:
        has_uuid = "gpuUuid" in entry.metadata
        return self._action(entry.remedy, has_uuid=has_uuid) != pb.CONTACT_SUPPORT

    def _action(self, remedy: NodeAction, *, has_uuid: bool) -> pb.RecommendedAction.ValueType:
        if remedy is NodeAction.GPU_RESET and Action.RESET_GPU in self.actions and has_uuid:
            return pb.COMPONENT_RESET
        if remedy in (NodeAction.GPU_RESET, NodeAction.REBOOT) and Action.REBOOT in self.actions:
            return pb.RESTART_BM
        if remedy is NodeAction.REPLACE and Action.REPLACE_NODE in self.actions:
            return pb.REPLACE_VM
        return pb.CONTACT_SUPPORT

    def _about(self, fault: NodeFault, check: tuple[str, str], *, acts: bool) -> pb.HealthEvent:
        event = self._event(check, acts=acts)
        event.errorCode.append(_word(fault.code))
        event.entitiesImpacted.append(self._part(fault))
        details = {**fault.metadata, "detail": fault.message, "foundAt": fault.found_at.isoformat()}
        event.metadata.update({k: printable(v)[:_LONGEST_DETAIL] for k, v in details.items()})
        return event

    def _event(self, check: tuple[str, str], *, acts: bool) -> pb.HealthEvent:
        return pb.HealthEvent(
            version=_VERSION,
            agent=AGENT,
            checkName=check[0],
            componentClass=check[1],
            nodeName=self.node,
            metadata={"device": self.device},
            processingStrategy=pb.EXECUTE_REMEDIATION if acts else pb.STORE_ONLY,
        )

    def _part(self, fault: NodeFault) -> pb.Entity:
        if (entity := fault.entity) is None:
            return pb.Entity(entityType="v1/Node", entityValue=self.node)
        kind = {"NVSwitch": "NVSWITCH"}.get(entity.type, entity.type)
        # To NVSentinel, a GPU is an index.
        kind = "PCI" if kind == "GPU" and ":" in entity.value else kind
        return pb.Entity(entityType=_word(kind), entityValue=_word(entity.value))


def batch(events: Iterable[pb.HealthEvent], now: datetime) -> pb.HealthEvents:
    """NVSentinel applies a batch in the order of its timestamps."""
    whole = pb.HealthEvents(version=_VERSION, events=events)
    for place, event in enumerate(whole.events):
        event.generatedTimestamp.FromDatetime(now + timedelta(microseconds=place))
    return whole


def _uuid(entry: LedgerEntry) -> pb.Entity:
    return pb.Entity(entityType="GPU_UUID", entityValue=_word(entry.metadata["gpuUuid"]))


def _word(text: str) -> str:
    """A space or a semicolon would end it early in a node condition."""
    return _NOT_A_WORD.sub("_", text)[:_LONGEST_WORD]
