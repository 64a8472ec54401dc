"""A record of chosen nodes for someone outside the site. It names no other node."""

from datetime import datetime
from typing import Literal

from seatrial_aggregator.model.conditions import Gap
from seatrial_aggregator.model.notices import Notice, SilenceNotice
from seatrial_aggregator.model.part_places import PartPlace
from seatrial_catalog.results.faults import FabricKind, Judge, Shortfall, Symptom
from seatrial_catalog.results.health import Device, FabricPort, Gpu
from seatrial_catalog.results.verdict import Result
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Document, Model


class Figure(Model):
    """The best of the node's smallest trials, which owe the least to other nodes."""

    metric: str
    value: float
    nodes_per_trial: int
    size_bytes: int | None = None
    judge: Judge | None = None
    """Absent where the history has no reference for it."""
    expected: float | None = None
    least: float | None = None
    """The worst value that was still good."""
    floor: float | None = None


class SignedCheck(Model):
    category: str
    scale: Scale
    status: Literal["passed", "failed", "undecided"]
    at: datetime
    certification: str
    expired: str | None = None
    """Why a pass no longer counts."""
    gap: Gap | None = None
    load_seconds: float | None = None
    """Of a burn-in."""
    thresholds: dict[str, str] | None = None
    figures: tuple[Figure, ...] | None = None
    """Empty for a check that measures no speed, and absent where the history no longer has it."""


class SignedFinding(PartPlace):
    code: str
    is_fault: bool
    """Otherwise it is a warning, or something that could not be read."""
    message: str | None = None
    """Only a probe's. A run's account names its partners."""
    symptom: Symptom | None = None
    shortfall: Shortfall | None = None
    silence: SilenceNotice | None = None


class SignedNode(Model):
    name: str
    status: Literal["accepted", "faulty", "unproven"]
    reason: str | None = None
    """Why it is not accepted."""
    device: Device | None = None
    domains: tuple[str, ...] = ()
    hardware: str | None = None
    """With the six below, absent where its agent has not reported since the aggregator started."""
    machine: str | None = None
    serial: str | None = None
    driver: str | None = None
    gpus: tuple[Gpu, ...] | None = None
    ports: tuple[FabricPort, ...] | None = None
    software: dict[str, str] | None = None
    agent_version: str | None = None
    checks: tuple[SignedCheck, ...] = ()
    findings: tuple[SignedFinding, ...] = ()
    maintenance: Notice | None = None


class SignedFabricFault(Model):
    kind: FabricKind
    title: str
    found_at: datetime
    shortfall: Shortfall | None = None
    silence: SilenceNotice | None = None


class NotTested(Model):
    category: str
    nodes: tuple[str, ...]
    is_required: bool
    """If so, they hold no pass that counts. Otherwise they hold no result of it."""


class SignOff(Document):
    result: Result
    """That of the gate for the same nodes."""
    at: datetime
    version: str
    devices: tuple[Device, ...]
    required: tuple[str, ...] = ()
    max_age_seconds: float | None = None
    nodes: tuple[SignedNode, ...]
    fabric_faults: tuple[SignedFabricFault, ...] = ()
    not_tested: tuple[NotTested, ...] = ()
