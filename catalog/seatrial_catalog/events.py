"""Faults as events: what agents record and publish, and what the aggregator tells them."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime

from seatrial_catalog.findings import Entity
from seatrial_catalog.health import Device
from seatrial_catalog.model import Document, Model
from seatrial_catalog.readers.kmsg import Remedy

SET_UP_CODES = frozenset({"DriverNotLoaded", "DriverMismatch", "WrongGpuModel"})
"""Findings that fail a node for how it is set up. No part is broken, so they are never events."""


class Check(StrEnum):
    """What found a fault, and so what must pass to release it."""

    GPU = "gpu"
    KERNEL_LOG = "kernel-log"
    NETWORK = "network"
    CERTIFICATION = "certification"


FaultKey = tuple[Check, str, Entity | None]


class Fault(Model):
    check: Check
    code: str
    """A finding's code, or for a verdict its category and scale."""
    entity: Entity | None = None
    message: str
    metadata: dict[str, str] = {}
    remedy: Remedy = Remedy.NONE
    found_at: AwareDatetime
    """For a verdict, by the aggregator's clock, as are the passes that it is compared with."""

    @property
    def key(self) -> FaultKey:
        return self.check, self.code, self.entity

    @property
    def summary(self) -> str:
        part = f" on {self.entity.type} {self.entity.value}" if self.entity else ""
        return self.code + part


class Event(Fault):
    """A fault's line in its node's ledger."""

    node: str
    device: Device
    sequence: int
    """Rises with each change of state in the node's ledger."""
    state: Literal["held", "open", "cleared"]
    changed_at: datetime
    cleared_by: Literal["pass", "operator", "superseded", "disabled"] | None = None
    delivered: bool | None = None
    """Whether NVSentinel has accepted this state. None where there is no NVSentinel."""


class EventList(Document):
    events: tuple[Event, ...] = ()


class Verdicts(Model):
    """What certifications have shown of one node. What is absent here proves nothing."""

    failed: tuple[Fault, ...] = ()
    passed: dict[str, AwareDatetime] = {}
    """When it last passed, by the code that a failure would have."""
    cleared_at: AwareDatetime | None = None
    """When an operator last released the node."""
