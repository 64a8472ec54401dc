"""Faults as events: what agents record and publish, and what the aggregator tells them."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime

from seatrial_catalog.results.findings import NodeAction
from seatrial_catalog.results.health import Device
from seatrial_catalog.results.parts import Part
from seatrial_common.model import Document, Model


class Check(StrEnum):
    """What found a fault, and so what must pass to release it."""

    GPU = "gpu"
    KERNEL_LOG = "kernel-log"
    NETWORK = "network"
    HOST = "host"
    SITE = "site"
    CERTIFICATION = "certification"


FaultKey = tuple[Check, str, Part | None]
ClearedBy = Literal["pass", "operator", "superseded", "disabled"]


class NodeFault(Model):
    check: Check
    code: str
    """A finding's code, or for a verdict its category and scale."""
    entity: Part | None = None
    message: str
    metadata: dict[str, str] = {}
    remedy: NodeAction = NodeAction.NONE
    codes: tuple[str, ...] | None = None
    """For a verdict, those of the findings behind it."""
    found_at: AwareDatetime
    """For a verdict, by the aggregator's clock, as are the passes that it is compared with."""

    @property
    def key(self) -> FaultKey:
        return self.check, self.code, self.entity

    @property
    def summary(self) -> str:
        part = f" on {self.entity.type} {self.entity.value}" if self.entity else ""
        return self.code + part


class Event(NodeFault):
    """A fault's line in its node's ledger."""

    node: str
    device: Device
    sequence: int
    """Rises with each change of state in the node's ledger."""
    state: Literal["held", "open", "cleared"]
    changed_at: datetime
    cleared_by: ClearedBy | None = None
    delivered: bool | None = None
    """Whether NVSentinel has accepted this state. None where there is no NVSentinel."""


class EventList(Document):
    events: tuple[Event, ...] = ()


class Verdicts(Model):
    """What certifications have shown of one node. What is absent here proves nothing."""

    failed: tuple[NodeFault, ...] = ()
    passed: dict[str, AwareDatetime] = {}
    """When it last passed, by the code that a failure would have."""
    cleared_at: AwareDatetime | None = None
    """When an operator last released the node."""
    at: AwareDatetime | None = None
    """When this was said."""

    def release_of(self, fault: NodeFault) -> ClearedBy | None:
        """What has overtaken a verdict's fault that is not among `failed`, if anything has."""
        # Or a clock that was once ahead would leave a fault which nothing could come after.
        is_misdated = self.at is not None and fault.found_at > self.at
        evidence: dict[ClearedBy, datetime | None] = {
            "pass": self.passed.get(fault.code),
            "operator": self.cleared_at,
            "superseded": next((f.found_at for f in self.failed if f.code == fault.code), None),
        }
        later = (
            why for why, at in evidence.items() if at and (is_misdated or at >= fault.found_at)
        )
        return next(later, None)
