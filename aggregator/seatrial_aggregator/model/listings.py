"""The public JSON of the commands that list things."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, Self

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import FleetReference
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_catalog.entries.library import Entry, suites_in
from seatrial_catalog.results.events import Event
from seatrial_catalog.results.faults import FabricKind, Shortfall, Symptom
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Device, Fabric
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import Result
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Document, Model


class SuiteSummary(Model):
    name: str
    description: str
    categories: tuple[str, ...]


def summarise_suites(catalog: Mapping[str, Entry]) -> tuple[SuiteSummary, ...]:
    return tuple(
        SuiteSummary(
            name=suite.name,
            description=suite.description,
            categories=tuple(part.category for part in suite.categories),
        )
        for suite in suites_in(catalog).values()
    )


class RunSummary(Model):
    name: str
    result: Result
    started_at: datetime
    ended_at: datetime | None = None
    categories: tuple[str, ...]
    total_nodes: int
    passed: int | None = None
    failed: int | None = None
    resource: str | None = None
    """The namespace and name of its Certification, which may have been deleted since."""


class RunList(Document):
    certifications: tuple[RunSummary, ...]


class CategorySummary(Model):
    name: str
    description: str
    default_scale: Scale
    metrics: tuple[str, ...]
    devices: tuple[Device, ...]

    @classmethod
    def of(cls, entry: Entry) -> Self:
        recipes: dict[Device, object] = {"gpu": entry.gpu, "cpu": entry.cpu}
        return cls(
            name=entry.name,
            description=entry.description,
            default_scale=entry.default_scale,
            metrics=entry.metrics,
            devices=tuple(name for name, recipe in recipes.items() if recipe or not entry.recipes),
        )


class CategoryList(Document):
    categories: tuple[CategorySummary, ...]
    suites: tuple[SuiteSummary, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Entry], suites: Iterable[SuiteSummary] = ()) -> Self:
        return cls(categories=tuple(map(CategorySummary.of, entries)), suites=tuple(suites))


class NodeSummary(Model):
    name: str
    readiness: Literal["ready", "not-ready", "unknown"]
    reason: str
    reason_code: str = ""
    needs: tuple[str, ...] = ()
    """The required categories of which it holds no pass that counts."""
    fabric_faults: tuple[str, ...] | None = None
    """The ids of the open ones that concern it."""
    connected: bool
    device: Device | None = None
    hardware: str | None = None
    gpus: int | None = None
    driver: str | None = None
    fabric: Fabric | None = None
    imex: bool | None = None
    busy: str | None = None
    held_by: str | None = None
    address: str | None = None
    agent_version: str | None = None
    software: dict[str, str] | None = None
    labels: dict[str, str]
    domains: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    certifications: tuple[CheckResult, ...] = ()
    events: tuple[Event, ...] | None = None


class NodeList(Document):
    nodes: tuple[NodeSummary, ...]


class NodesByReason(Model):
    readiness: Literal["ready", "not-ready", "unknown"]
    reason_code: str
    nodes: tuple[str, ...]
    example: str
    """The first node's reason."""


class FabricFaultSummary(Model):
    id: str
    kind: FabricKind
    title: str
    domains: tuple[str, ...] | None = None
    rail: int | None = None
    nodes: tuple[str, ...]
    """Those that it concerns. None of them is blamed."""
    blocks_nodes: bool
    """Whether they are `not-ready` for it."""
    categories: tuple[str, ...]
    symptom: Symptom | None = None
    shortfall: Shortfall | None = None
    remedy: Remedy | None = None
    message: str
    retest: str
    certification: str
    found_at: datetime

    @classmethod
    def of(cls, open_: OpenFabricFault) -> Self:
        fault = open_.fault
        return cls(
            id=open_.id,
            kind=fault.kind,
            title=fault.title,
            domains=fault.domains,
            rail=fault.rail,
            nodes=(*open_.site.nodes, *open_.others),
            blocks_nodes=bool(open_.blocked),
            categories=tuple(dict.fromkeys(one.category for one in open_.conditions)),
            symptom=fault.symptom,
            shortfall=fault.shortfall,
            remedy=fault.remedy,
            message=fault.message,
            retest=open_.retest,
            certification=open_.certification,
            found_at=open_.at,
        )


class ReferenceList(Document):
    references: tuple[FleetReference, ...] = ()


class FleetStatus(ReferenceList):
    devices: tuple[Device, ...] = ()
    total_nodes: int = 0
    ready: int = 0
    not_ready: int = 0
    unknown: int = 0
    required: tuple[str, ...] = ()
    """What `--require` names. Empty for the default."""
    open_nodes: tuple[NodesByReason, ...] = ()
    fabric_faults: tuple[FabricFaultSummary, ...] = ()


class PublishedFleet(NodeList, CategoryList):
    """What the aggregator publishes for clients that have only a kubeconfig."""

    status: FleetStatus | None = None
