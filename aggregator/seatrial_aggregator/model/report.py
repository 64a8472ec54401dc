"""The report. It keeps NVCRE's keys where NVCRE has them, with numbers beside display strings."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Hang, MissedThreshold, NodeFailureLog, Straggler
from seatrial_aggregator.model.report_parts import (
    BurnInReport,
    DomainTraining,
    FoldedFinding,
    Narrowing,
    NodeGroup,
    RailRow,
    ReportedFault,
    TrainingReport,
)
from seatrial_catalog.protocol.pairs import PairRates
from seatrial_catalog.protocol.paths import NcclPath
from seatrial_catalog.protocol.trials import Reading
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.readers.jobs.model import JobStory
from seatrial_catalog.results.faults import Judge, Reason, TrialRef
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import CounterRise, Device, Inventory
from seatrial_catalog.results.scheduling import Scheduling
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Document, Model, compact_model


class NodeFinding(Finding):
    node: str


@compact_model
class TrialReport:
    nodes: tuple[str, ...]
    rail: int | None = None
    mnnvl: bool | None = None
    outcome: Outcome
    passed: bool | None = None
    """Absent for a trial that is no evidence either way."""
    message: str | None = None
    bus_gbps: Annotated[float | None, Field(alias="busBandwidthGBps")] = None
    """Or perftest's bandwidth."""
    expected_gbps: Annotated[float | None, Field(alias="expectedGBps")] = None
    judge: Judge | None = None
    missed_thresholds: tuple[MissedThreshold, ...] | None = None
    readings: tuple[Reading, ...] | None = None
    clues: tuple[NodeFinding, ...] | None = None
    goodput: Goodput | None = None
    """Only of a trial that failed, restarted, missed its goodput or had a straggler."""
    stragglers: tuple[Straggler, ...] | None = None
    samples_gbps: Annotated[tuple[float, ...] | None, Field(alias="samplesGBps")] = None
    """This and the next two are only of a bad single-rail trial, as good ones are so many."""
    sent_gbps: Annotated[tuple[float, ...] | None, Field(alias="sentGBps")] = None
    """One way, from each of `nodes` to the next."""
    latency_seconds: float | None = None
    counter_rises: dict[str, tuple[CounterRise, ...]] | None = None
    """By node. Of a trial that was not bad, only those that congestion does not explain."""
    path: NcclPath | None = None
    """As NCCL logged it. Left out of a good single-rail trial."""
    hang: Hang | None = None
    wrong_data: dict[str, tuple[WrongData, ...]] | None = None
    """By the node that saw it."""
    pair_rates: PairRates | None = None
    """Only of a bad trial."""
    host_memory_gbps: Annotated[float | None, Field(alias="hostMemoryGBps")] = None
    """Of perftest, whose own figure is then from GPU memory."""
    start_seconds: float | None = None
    runtime_seconds: float


class Measurement(Model):
    """One metric over all like trials, and what it was held to."""

    metric: str
    hardware: str
    nodes_per_trial: int
    ranks_per_node: int | None = None
    path: Literal["single-rail", "mnnvl-off"] | None = None
    size_bytes: int | None = None
    samples: int
    trials: int | None = None
    bad_trials: int | None = None
    lowest: float
    median: float
    highest: float
    judge: Judge
    expected: float | None = None
    least: float | None = None
    """The worst value that was still good."""
    floor: float | None = None
    floor_source: str | None = None
    source: str


class SizeBandwidth(Model):
    size: str
    alg_bw: str = Field(alias="algBW")
    bus_bw: str = Field(alias="busBW")
    samples: int
    size_bytes: int
    alg_gbps: float = Field(alias="algBandwidthGBps")
    bus_gbps: float = Field(alias="busBandwidthGBps")


class GroupBandwidth(Model):
    group_name: str
    nodes: tuple[str, ...]
    bus_bw: str = Field(alias="busBW")
    bus_gbps: float = Field(alias="busBandwidthGBps")
    below_min: bool
    failed: bool


class FailedGroup(Model):
    name: str
    node_count: int
    nodes: tuple[str, ...]
    outcome: Outcome | None = None
    message: str | None = None
    """The trial's own account, which `reason` repeats."""
    reason: str
    missed_thresholds: tuple[MissedThreshold, ...] | None = None
    failure_log: NodeFailureLog | None = None


class DiagnoseSummary(Model):
    stage: Literal["complete"]
    rounds: int
    healthy_count: int
    suspect_count: int
    confirmed_faulty: tuple[str, ...]


class CategoryReport(Model):
    domain: str
    variant: str
    status: Literal["Pending", "Running", "Succeeded", "Failed", "Incomplete"]
    failure_reason: str | None = None
    runtime: str | None = None
    runtime_seconds: float | None = None
    test_scale: Scale
    nodes_per_job: int | None = None
    jobs: int = 0
    mnnvl: Literal["Enabled", "Disabled"] | None = None
    env: tuple[str, ...] | None = None
    transport: tuple[str, ...] | None = None
    gpu_direct: bool | None = None
    """Whether every trial that used the network used GPUDirect RDMA, where NCCL's log says."""
    thresholds: dict[str, str] | None = None
    unmet_thresholds: tuple[str, ...] | None = None
    """The metrics of those that no similar node met, which blame no node."""
    baseline: str | None = None
    """The name of the one that it was given."""
    options: dict[str, Any] | None = None
    """The others that the spec set for it, as a spec writes them."""
    measurements: tuple[Measurement, ...] = ()
    bandwidth: tuple[SizeBandwidth, ...] | None = None
    group_bandwidth: tuple[GroupBandwidth, ...] | None = None
    failed_groups: tuple[FailedGroup, ...] = ()
    diagnose: DiagnoseSummary | None = None
    training: TrainingReport | None = None
    burn_in: BurnInReport | None = None
    domains: tuple[DomainTraining, ...] | None = None
    verdict: Verdict
    narrowing: tuple[Narrowing, ...] = ()
    """One for each round."""
    rail_matrix: tuple[RailRow, ...] | None = None
    """The nodes that ran single-rail trials, in topology order."""
    rounds: tuple[tuple[TrialReport, ...], ...] = ()

    @property
    def name(self) -> str:
        return f"{self.domain}/{self.variant}"

    def trials_at(self, refs: Iterable[TrialRef]) -> list[TrialReport]:
        """A saved report may cite trials that it lacks."""
        return [
            trial
            for ref in refs
            for trials in self.rounds[ref.round : ref.round + 1]
            for trial in trials[ref.trial : ref.trial + 1]
        ]


class FailedNodeDetail(Model):
    name: str
    reason: Reason
    message: str


class Report(Document):
    kind: Literal["Certification", "WorkloadRun", "Analysis"] = "Certification"
    name: str
    result: Result
    failure_reason: str | None = None
    devices: tuple[Device, ...]
    """What produced the results: real GPUs, CPUs, or the simulator."""
    platform: str | None = None
    """As detected from the Nodes, or as their labels give it."""
    scheduling: Scheduling | None = None
    """Absent where the nodes are under no scheduler that Seatrial knows of."""
    gpu: str
    total_nodes: int
    not_released_nodes: tuple[str, ...] | None = None
    """Those that passed, and stay out of service for an earlier fault that this did not retest."""
    borrowed_nodes: tuple[str, ...] | None = None
    started_at: datetime
    ended_at: datetime | None = None
    runtime_seconds: float | None = None
    failed_nodes: tuple[str, ...]
    failed_node_details: tuple[FailedNodeDetail, ...]
    verdict: Verdict
    job: JobStory | None = None
    """Of a workload run, or of logs, that tell of a job which failed, hung or slowed."""
    faults: tuple[ReportedFault, ...] = ()
    topology_keys: tuple[str, ...] | None = None
    """Only if the spec chose them."""
    topology: tuple[NodeGroup, ...] = ()
    """Every target and borrowed node once, in topology order."""
    inventory: dict[str, Inventory] | None = None
    """By node, for those that failed, are undecided, have a finding or are at a fabric fault."""
    folded_findings: tuple[FoldedFinding, ...] = ()
    findings: tuple[NodeFinding, ...]
    categories: tuple[CategoryReport, ...]
