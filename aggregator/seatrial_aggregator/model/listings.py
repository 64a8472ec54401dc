"""The public JSON of the commands that list things."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, Self

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import FleetReference
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_aggregator.model.notices import MaintenanceWindow, Notice, Silence, SilenceNotice
from seatrial_aggregator.model.open_faults import OpenNodeFault, WarningSummary
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.required_checks import RequiredCheck
from seatrial_catalog.entries.library import Entry, suites_in
from seatrial_catalog.results.events import Event
from seatrial_catalog.results.faults import FabricKind, Groups, Shortfall, SwitchPort, Symptom
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Device, Fabric, Feature
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import Result
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Document, Model

IN_MAINTENANCE = "Maintenance"
"""The `reason_code` of a node that is in maintenance, and has no fault."""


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


class RunUnderWay(RunSummary):
    progress: Progress | None = None
    categories_done: int = 0
    failing_nodes: tuple[str, ...] = ()
    """Those that it has failed, left in doubt or last seen do badly. Readiness is as before."""
    fabric_faults: tuple[str, ...] = ()
    """The titles of those that it has found so far."""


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
    is_without_partner: bool | None = None
    """The fleet has no other node of its hardware and zone."""
    fabric_faults: tuple[str, ...] | None = None
    """The ids of the open ones that concern it."""
    connected: bool
    device: Device | None = None
    hardware: str | None = None
    gpus: int | None = None
    driver: str | None = None
    fabric: Fabric | None = None
    imex: bool | None = None
    features: tuple[Feature, ...] | None = None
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
    faults: tuple[OpenNodeFault, ...] | None = None
    maintenance: Notice | None = None
    silences: tuple[SilenceNotice, ...] | None = None
    """Those that apply to it, whether or not it has such a finding now."""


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
    sides: Groups | None = None
    """Of a boundary or a path."""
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
    evidence: str = ""
    """The message, without its advice."""
    switch_ports: tuple[SwitchPort, ...] | None = None
    silence: SilenceNotice | None = None

    @classmethod
    def of(cls, open_: OpenFabricFault, silence: SilenceNotice | None = None) -> Self:
        fault = open_.fault
        return cls(
            id=open_.id,
            kind=fault.kind,
            title=fault.title,
            domains=fault.domains,
            rail=fault.rail,
            nodes=(*open_.site.nodes, *open_.others),
            sides=open_.site.sides if len(open_.site.sides) > 1 else None,
            blocks_nodes=bool(open_.blocked),
            categories=tuple(dict.fromkeys(one.category for one in open_.conditions)),
            symptom=fault.symptom,
            shortfall=fault.shortfall,
            remedy=fault.remedy,
            message=fault.message,
            retest=open_.retest,
            certification=open_.certification,
            found_at=open_.at,
            evidence=fault.seen,
            switch_ports=fault.switch_ports,
            silence=silence,
        )


class ReferenceList(Document):
    references: tuple[FleetReference, ...] = ()


class NodesInNeed(Model):
    category: str
    scale: Scale
    nodes: tuple[str, ...]


class SuiteProgress(Model):
    name: str
    """A suite's, or a category's."""
    total_nodes: int
    done: int
    """They hold a current pass of each of its checks, and are not `not-ready`."""
    needs: tuple[NodesInNeed, ...] = ()
    """In the suite's order, and only the checks that some node lacks."""
    faulty: tuple[str, ...] = ()
    """Those that are `not-ready`, whichever passes they hold."""


ChangeKind = Literal[
    "failed",
    "undecided",
    "released",
    "raised",
    "warned",
    "gone",
    "changed",
    "cleared",
    "fabric-opened",
    "fabric-closed",
    "maintenance-began",
    "maintenance-ended",
    "silence-began",
    "silence-ended",
]


class Change(Model):
    """One kind of thing that happened, to every node that it happened to. A stored format."""

    kind: ChangeKind
    subject: str = ""
    """A category, a finding's code, what changed, a fabric fault's title, or a notice's reason."""
    nodes: tuple[str, ...] = ()
    at: datetime
    """The last time."""


class Changes(Model):
    since: datetime
    runs: tuple[RunSummary, ...] = ()
    """Those that ended."""
    changes: tuple[Change, ...] = ()
    """Oldest first."""
    unavailable: str | None = None
    """Why the two above say nothing, if they could not be had."""


class NoticeList(Document):
    maintenance: tuple[MaintenanceWindow, ...] = ()
    silences: tuple[Silence, ...] = ()


class FleetStatus(ReferenceList, NoticeList):
    devices: tuple[Device, ...] = ()
    total_nodes: int = 0
    ready: int = 0
    not_ready: int = 0
    unknown: int = 0
    required: tuple[str, ...] = ()
    """What `--require` names. Empty for the default."""
    open_nodes: tuple[NodesByReason, ...] = ()
    fabric_faults: tuple[FabricFaultSummary, ...] = ()
    node_faults: tuple[OpenNodeFault, ...] = ()
    """In the order of the racks. Of very many, the first; the work list has them all."""
    total_node_faults: int = 0
    warnings: tuple[WarningSummary, ...] = ()
    runs: tuple[RunUnderWay, ...] = ()
    progress: tuple[SuiteProgress, ...] = ()
    """Towards the suite asked for. Else towards what is required, and the longest suite run."""
    changes: Changes | None = None
    """Only if asked for."""


class PublishedFleet(NodeList, CategoryList):
    """What the aggregator publishes for clients that have only a kubeconfig."""

    status: FleetStatus | None = None
    checks: dict[str, tuple[RequiredCheck, ...]] = {}
    """Those of each suite and category."""
