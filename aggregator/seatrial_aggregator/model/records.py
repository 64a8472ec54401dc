"""What the journal holds about a run. This is a stored format: add to it, and change nothing."""

from collections.abc import Sequence
from dataclasses import field
from datetime import datetime
from enum import StrEnum
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from seatrial_aggregator.model.conditions import FleetReference, OpenCheck, suspects_in
from seatrial_aggregator.model.origin import Origin
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.topology.wiring import Wiring
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.hangs import Phase
from seatrial_catalog.protocol.pairs import PairRates
from seatrial_catalog.protocol.paths import NcclPath, PathFault
from seatrial_catalog.protocol.trials import FailureLog, Reading, SizeTiming
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.readers.jobs.model import JobStory
from seatrial_catalog.results.faults import FabricFault, Judge, TrialRef
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import CounterRise, Device, Inventory
from seatrial_catalog.results.scheduling import Scheduling
from seatrial_catalog.results.verdict import OpenCause, Verdict
from seatrial_catalog.spec.training import RankTime
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH, RDMA_BANDWIDTH
from seatrial_common.model import Model, compact, compact_model

FindingsByNode = dict[str, tuple[Finding, ...]]


class Cause(StrEnum):
    """The public `failureLog.reason`, and the reason of the resource's Failed condition."""

    ERROR = "Error"
    OOM_KILLED = "OOMKilled"
    STALLED = "WorkloadStalled"
    TIMEOUT = "WorkloadTimeout"
    UNSCHEDULABLE = "Unschedulable"
    UNPULLABLE = "ImagePullBackOff"
    NOT_STARTED = "StartError"
    NOT_CREATED = "FailedCreate"
    EVICTED = "Evicted"
    LOG_LIMIT = "LogLimitExceeded"


OF_THE_WORKLOAD = (Cause.ERROR, Cause.OOM_KILLED, Cause.STALLED, Cause.TIMEOUT)
"""It ran, and failed. With any other cause it never had a fair chance."""


class NodeTime(RankTime):
    """A node, by the rank that held its group up the most."""

    node: str


class Straggler(Model):
    """A rank that kept its group waiting, by its own clock."""

    node: str
    component: str
    cause: Literal["slow", "paused"]
    message: str
    tolerated: bool = False
    """The trial met what it was held to all the same, so this does not count against the node."""


class TrainingRecord(Model):
    parameters: int = 0
    first_loss: float | None = None
    last_loss: float | None = None
    nodes: tuple[NodeTime, ...] = ()
    stragglers: tuple[Straggler, ...] = ()
    interruptions: tuple[str, ...] = ()


class IntervalRecord(Model):
    """In the order of the trial's nodes. Days of every GPU's readings would not stay small."""

    tflops: tuple[float, ...]
    """Of each node's slowest GPU."""
    gpus: tuple[str, ...]
    """Which GPU that was."""
    power_shares: tuple[float, ...] = ()
    """Of its power limit, what each node's GPU that drew least drew. Empty unless all said."""


class Member(Model):
    """A node as it was when the run admitted it."""

    name: str
    device: Device
    inventory: Inventory
    domains: tuple[str, ...] = ()
    zone: str = ""
    platform: str | None = None
    borrowed: bool = False
    probed: bool = True
    """Whether any probe applied to it."""
    shares_cores: bool = False
    """A CPU agent on one machine with another member. Its speed is that machine's load."""

    @property
    def kind(self) -> tuple[str, str, str]:
        """Only nodes of one kind share a trial."""
        return self.device, self.inventory.hardware, self.zone


class MissedThreshold(Model):
    metric: str
    expression: str
    value: float
    component: str | None = None


@compact
class FloorRecord:
    gbps: float
    source: str


@compact
class GpuFloor:
    """The least that one healthy GPU reads."""

    metric: str
    value: float
    source: str


@compact
class RailRecord:
    """What a collective on a single rail measured. Speeds are in GB/s."""

    samples: tuple[float, ...]
    """The bus bandwidth of each timed sample, in their order."""
    sent: tuple[float, ...]
    """One way, from each of the trial's nodes to the next. For a pair, that is both directions."""
    latency_seconds: float
    """For an all-reduce of a few bytes."""
    from_host_memory: float | None = None
    """For perftest from GPU memory: what its slower direction read without the GPUs."""


class Suspect(Model):
    """A rank that a hung trial may have been waiting for."""

    node: str
    part: str
    rank: int
    sign: Literal["silent", "missing", "in-error", "behind"]


class Hang(Model):
    phase: Phase
    """That of most ranks."""
    waits_in: str = ""
    suspects: tuple[Suspect, ...] = ()


class NodeFailureLog(FailureLog):
    node_name: str
    pod_name: str | None = None


@cache
def _nothing() -> dict[str, Any]:
    """One for all records, which nothing changes. Their own would take more memory than they do."""
    return {}


@compact_model
class TrialRecord:
    nodes: tuple[str, ...]
    rail: int | None = None
    mnnvl: bool | None = None
    outcome: Outcome
    message: str = ""
    lost: tuple[str, ...] = ()
    """The nodes whose agents went away during it, while the others' stayed."""
    ranks_per_node: int = 1
    timings: tuple[SizeTiming, ...] = ()
    readings: tuple[Reading, ...] = ()
    floor: FloorRecord | None = None
    """Of its bandwidth."""
    gpu_floors: tuple[GpuFloor, ...] = ()
    thresholds_met: bool | None = None
    missed: tuple[MissedThreshold, ...] = ()
    transport: str | None = None
    fell_back_to_tcp: bool = False
    path: NcclPath | None = None
    """Of all its nodes together."""
    path_faults: dict[str, PathFault] = field(default_factory=_nothing)
    """By the node whose own log shows it."""
    hang: Hang | None = None
    wrong_data: dict[str, tuple[WrongData, ...]] = field(default_factory=_nothing)
    pair_rates: PairRates | None = None
    shared_cores: bool = False
    """Its speed says nothing about its nodes, so peers do not judge it."""
    corrupt_parts: tuple[str, ...] = ()
    findings: FindingsByNode = field(default_factory=_nothing)
    clues: FindingsByNode = field(default_factory=_nothing)
    busiest_devices: dict[str, tuple[str, ...]] = field(default_factory=_nothing)
    """For a single-rail trial on EFA, the devices that carried it on each node."""
    rail_record: RailRecord | None = None
    counter_rises: dict[str, tuple[CounterRise, ...]] = field(default_factory=_nothing)
    """By node, on the ports that the trial used. A node on which none rose is left out."""
    failure_log: NodeFailureLog | None = None
    story: JobStory | None = None
    """Of a WorkloadRun's Job that failed, hung or slowed."""
    start_seconds: float | None = None
    """From dispatch until every rank was running."""
    seconds: float = 0
    goodput: Goodput | None = None
    goodput_met: bool | None = None
    """By a threshold, or else by the catalog's minimum. None where neither applies."""
    training: TrainingRecord | None = None
    stint: IntervalRecord | None = None

    @property
    def stragglers(self) -> tuple[Straggler, ...]:
        return self.training.stragglers if self.training else ()

    @property
    def path_fault(self) -> PathFault | None:
        on_tcp = PathFault.TCP_FALLBACK if self.fell_back_to_tcp else None
        return on_tcp or next(iter(self.path_faults.values()), None)

    @property
    def trial(self) -> Trial:
        return Trial(self.nodes, self.rail, self.mnnvl)

    @property
    def is_whole(self) -> bool:
        """Whether it ran as the category normally does, and not on one rail or off NVLink."""
        return self.rail is None and self.mnnvl is not False

    def floor_of(self, metric: str) -> GpuFloor | None:
        if self.floor and metric in (BUS_BANDWIDTH, RDMA_BANDWIDTH):
            return GpuFloor(metric, self.floor.gbps, self.floor.source)
        return next((floor for floor in self.gpu_floors if floor.metric == metric), None)

    def reading(self, metric: str) -> float | None:
        """The lowest, so that no average hides a slow part."""
        lowest = None
        for one in self.readings:
            if one.metric == metric and (lowest is None or one.value < lowest):
                lowest = one.value
        return lowest


Rounds = Sequence[Sequence[TrialRecord]]


class Expectation(Model):
    """What one metric of one trial was held to."""

    metric: str
    judge: Judge
    value: float | None = None
    least: float | None = None
    """The worst value that was still good."""


class Judgement(Model):
    good: bool | None
    """None for a trial that is no evidence either way."""
    expectations: tuple[Expectation, ...] = ()


class Conclusion(Model):
    verdict: Verdict
    judgements: tuple[tuple[Judgement, ...], ...] = ()
    """In the shape of the rounds."""
    failed_groups: tuple[TrialRef, ...] = ()
    """For each thing that went wrong, a trial that shows it."""
    failed: bool = False
    """The category failed, even if the verdict can name no part."""
    is_cut_short: bool = False
    unmet_thresholds: tuple[str, ...] = ()
    """The metrics of those that no similar node met."""
    not_released: tuple[str, ...] = ()
    """Nodes that passed, but not as hard a trial as the one that is open against them."""


class Submitted(Model):
    step: Literal["submitted"] = "submitted"
    name: str
    at: datetime
    deadline: datetime
    categories: tuple[Category, ...]
    targets: tuple[str, ...]
    max_nodes: int | None = None
    beyond_cap: tuple[str, ...] = ()
    topology_keys: tuple[str, ...] | None = None
    wait_for_idle: float | None = None
    wait_for_agents: float | None = None
    wait_for_partners: float | None = None
    fallbacks: tuple[Category, ...] | None = None
    is_advisory: bool = False
    """Its author may not change readiness, and could have swayed its verdicts."""
    title: str | None = None
    """The name of the Kubernetes resource that the run belongs to, if it does."""
    origin: Origin | None = None
    scheduling: Scheduling | None = None
    needed_by: tuple[tuple[str, ...], ...] | None = None
    """For a run of what remains, the targets of each category."""
    despite_maintenance: tuple[str, ...] = ()
    """The targets that were asked for by name while they were in maintenance."""

    @property
    def is_workload_run(self) -> bool:
        return bool(self.origin and self.origin.kind == "WorkloadRun")

    @property
    def is_unpinned(self) -> bool:
        return any(one.job and one.job.placement == "Unpinned" for one in self.categories)


class Admitted(Model):
    step: Literal["admitted"] = "admitted"
    members: tuple[Member, ...]
    findings: FindingsByNode = {}
    """All but the passes."""
    excluded: dict[str, str] = {}
    dead_leaves: tuple[FabricFault, ...] = ()
    """Those for which targets were excluded."""
    fabric_has_tenants: bool = False
    tenant_racks: tuple[tuple[str, ...], ...] = ()
    """The innermost domain of each tenant's node. Empty if any has no known place."""
    shared_racks: tuple[tuple[str, ...], ...] = ()
    """The members' racks that hold more than one node of the fleet."""
    open_checks: tuple[OpenCheck, ...] = ()
    """What the fleet's state held against the members."""
    references: tuple[FleetReference, ...] = ()
    wiring: Wiring | None = None
    """The members' switch ports, where the topology file lists cables."""
    partners: tuple[tuple[str, ...], ...] | None = None
    """For a run of what remains, the members that are lent to each category."""

    @cached_property
    def suspects(self) -> frozenset[str]:
        return suspects_in(self.open_checks)

    @cached_property
    def by_name(self) -> dict[str, Member]:
        return {member.name: member for member in self.members}


class CategoryBegan(Model):
    step: Literal["category-began"] = "category-began"
    at: datetime
    compute_domains: bool = False
    """Whether one could be created. It is asked only where the hosts run no IMEX."""


class Sidelined(Model):
    step: Literal["sidelined"] = "sidelined"
    reasons: dict[str, str] = {}
    setup_errors: dict[str, str] = {}
    cause: OpenCause | None = None
    """Of all the `reasons`."""


class FaultsSeen(Model):
    step: Literal["faults-seen"] = "faults-seen"
    findings: FindingsByNode


class NodesShared(Model):
    """Other jobs ran on these beside the category."""

    step: Literal["nodes-shared"] = "nodes-shared"
    nodes: tuple[str, ...]


class RoundPlanned(Model):
    step: Literal["round-planned"] = "round-planned"
    trials: tuple[Trial, ...]


class RoundEnded(Model):
    step: Literal["round-ended"] = "round-ended"
    records: tuple[TrialRecord, ...]


class CategoryEnded(Model):
    step: Literal["category-ended"] = "category-ended"
    at: datetime
    conclusion: Conclusion


class Stopped(Model):
    step: Literal["stopped"] = "stopped"
    why: str


Step = (
    Submitted
    | Admitted
    | CategoryBegan
    | Sidelined
    | FaultsSeen
    | NodesShared
    | RoundPlanned
    | RoundEnded
    | CategoryEnded
    | Stopped
)
STEPS: TypeAdapter[Step] = TypeAdapter(Annotated[Step, Field(discriminator="step")])
_RECORDS = TypeAdapter(tuple[TrialRecord, ...], config=Model.model_config)


def as_stored(step: Step) -> str:
    """Most fields of a round's records have their defaults, which would be most of the journal."""
    if not isinstance(step, RoundEnded):
        return step.model_dump_json()
    records = _RECORDS.dump_json(step.records, exclude_defaults=True).decode()
    return f'{{"step":"{step.step}","records":{records}}}'
