"""The parts of a report that say where nodes sit, what is broken and what to do about it."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from seatrial_aggregator.model.records import MissedThreshold, NodeTime, Straggler
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.results.faults import (
    FabricKind,
    Reason,
    Shortfall,
    SwitchPort,
    Symptom,
    TrialRef,
)
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.spec.training import STEP_TIME, TFLOPS
from seatrial_common.model import Model, compact

FaultKind = Literal["node", FabricKind, "group", "setup"]


class NodeGroup(Model):
    """Nodes of one hardware class in one innermost domain, such as a rack."""

    domains: tuple[str, ...] = ()
    """From the outermost to the innermost. Empty where the topology is unknown."""
    hardware: str = ""
    """Empty for nodes that the run never heard from."""
    nodes: tuple[str, ...]


StepAction = Literal["cordon", "drain", "clear", "retest", "resume"]


class NextStep(Model):
    action: StepAction
    command: str
    """Quoted for a POSIX shell. Seatrial never runs it."""
    program: tuple[str, ...] = ()
    """Its first words, after which any flags that name a cluster go. None if it takes none."""
    arguments: tuple[str, ...] = ()


class ReportedFault(Model):
    """One thing that is broken. Nodes that failed in the same way share one."""

    kind: FaultKind
    """`group` failed with no part to blame. `setup` could not run, so it blames nothing."""
    title: str
    """Short, however many nodes there are: `gpu-0058 mlx5_2`, `Uplink of rack-2`."""
    nodes: tuple[str, ...] = ()
    """The nodes blamed if `kind` is `node`. Otherwise those affected, which are not blamed."""
    parts: dict[str, tuple[str, ...]] | None = None
    """The GPUs and NICs that are blamed, by node."""
    switch_ports: tuple[SwitchPort, ...] | None = None
    """Those of the blamed NICs, or of the uplink, where the topology file lists cables."""
    reason: Reason | None = None
    symptom: Symptom | None = None
    shortfall: Shortfall | None = None
    evidence: str
    """What was seen. Of several nodes, on the first; the verdict has each one's."""
    missed_thresholds: tuple[MissedThreshold, ...] | None = None
    likely_cause: str
    remedy: Remedy | None = None
    repair: str | None = None
    category: str | None = None
    trials: tuple[TrialRef, ...] = ()
    """The trials behind `evidence`, in the rounds of `category`."""
    files: tuple[str, ...] | None = None
    """In an analysis, the logs behind `evidence`."""
    next_steps: tuple[NextStep, ...] = ()


class FoldedFinding(Model):
    """One condition, on every node that has it."""

    status: Status
    code: str
    hosts: str
    """As host ranges, such as `gpu-[0001-0016,0020]`."""
    node_count: int
    example_node: str
    example: str


class Narrowing(Model):
    """Where the search stood after one round. The last three add up to the nodes searched."""

    trials: int
    bad_trials: int
    cleared: int
    suspects: int
    unseen: int
    suspect_hosts: str = ""
    """The first few, as host ranges."""


class RailState(StrEnum):
    GOOD = "good"
    BAD_NIC = "bad-nic"
    BAD_LEAF = "bad-leaf"
    BAD_UPLINK = "bad-uplink"
    BAD = "bad"
    """It never ran well, and neither its NIC nor its leaf is blamed."""
    UNJUDGED = "unjudged"
    UNMEASURED = "unmeasured"


@compact
class RailCell:
    """One NIC, by the trial that best shows its state. One that did not complete has no speed."""

    state: RailState
    bus_gbps: Annotated[float | None, Field(alias="busBandwidthGBps")] = None
    expected_gbps: Annotated[float | None, Field(alias="expectedGBps")] = None

    @property
    def share(self) -> float | None:
        return self.bus_gbps / self.expected_gbps if self.bus_gbps and self.expected_gbps else None


class RailRow(Model):
    node: str
    rails: tuple[RailCell, ...]
    """In the order of the rails, from 0."""


class BurnInRound(Model):
    """A speed is absent where no interval completed. A node's is that of its slowest GPU."""

    nodes: int
    groups: int
    bad_groups: int
    lowest_tflops: float | None = Field(default=None, alias="lowestTFLOPsPerGPU")
    median_tflops: float | None = Field(default=None, alias="medianTFLOPsPerGPU")
    lowest_gbps: float | None = Field(default=None, alias="lowestBusBandwidthGBps")
    median_power_share: float | None = None
    """Of the power limit. A node's is that of its GPU that drew least."""
    lowest_power_share: float | None = None
    flapped_ports: int
    throttled_gpus: int
    xids: int
    """Each Xid or SXid that warns or fails, once for each device."""


class BurnInReport(Model):
    duration_seconds: float
    """At full load, for each node. These three are the GPU nodes', if there are any."""
    stints: int
    ramp_seconds: float
    rounds: tuple[BurnInRound, ...]


class TrainingReport(Model):
    """Up to `nodes`, the figures are those of one trial: the last of the largest."""

    trial: TrialRef
    node_count: int
    goodput: Goodput | None = None
    min_goodput: float | None = None
    """What `goodput.steady_ratio` was held to. Absent where a threshold, or nothing, judged it."""
    goodput_met: bool | None = None
    step_seconds: float | None = Field(default=None, alias=STEP_TIME)
    tflops_per_gpu: float | None = Field(default=None, alias=TFLOPS)
    parameters: int | None = None
    first_loss: float | None = None
    last_loss: float | None = None
    interruptions: tuple[str, ...] = ()
    nodes: tuple[NodeTime, ...] = ()
    """Stragglers as they straggled, then the slowest of the rest in their last trial."""
    nodes_timed: int = 0
    """How many there were, before `nodes` was cut short."""
    stragglers: tuple[Straggler, ...] = ()
    """From every trial, with each rank's latest."""


class DomainTraining(Model):
    """One group's last figures, under NVCRE's keys."""

    name: str
    node_count: int
    goodput: str | None = None
    tflops: str | None = None
    step_time: str | None = None
    goodput_ratio: float | None = None
    step_seconds: float | None = Field(default=None, alias=STEP_TIME)
    tflops_per_gpu: float | None = Field(default=None, alias=TFLOPS)
