"""One node's part in a trial, and its account of it. These mirror the agent protocol's messages."""

from collections.abc import Sequence
from enum import StrEnum
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field

from seatrial_catalog.protocol.hangs import Stall
from seatrial_catalog.protocol.paths import NcclPath, PathFault
from seatrial_catalog.protocol.rails import RailTimes
from seatrial_catalog.protocol.rdma import RdmaSpeeds
from seatrial_catalog.protocol.wrong_data import Checksum, WrongData
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import CounterRise
from seatrial_catalog.spec.environment import only_allowed
from seatrial_catalog.spec.training import TrainingAccount
from seatrial_catalog.spec.workloads import MAX_RANKS_PER_NODE, Workload
from seatrial_common.model import Model, compact
from seatrial_common.units import Seconds

LOG_TAIL_BYTES = 32 << 10

IpAddress = Annotated[str, AfterValidator(lambda text: str(ip_address(text)))]


class TrialId(Model):
    run: str = ""
    category: int = 0
    round: int = 0
    attempt: int = 0
    index: int = 0
    epoch: int = 0
    """Rises each time the aggregator starts, so a trial of an earlier life is never mistaken."""


class Rendezvous(Model):
    address: IpAddress
    """Where rank 0 listens."""
    port: int = Field(ge=1024, le=65535)


class Assignment(Model):
    id: TrialId
    workload: Workload
    timeout: Seconds
    first_rank: int = Field(default=0, ge=0)
    local_ranks: int = Field(ge=1, le=MAX_RANKS_PER_NODE)
    world_size: int = Field(ge=1, le=1 << 18)
    rendezvous: Rendezvous
    rail: int | None = Field(default=None, ge=0)
    mnnvl: bool | None = None
    platform_env: Annotated[dict[str, str], AfterValidator(only_allowed)] = {}
    """Weaker than the agent's own environment, and than the workload's."""

    @property
    def spans_nodes(self) -> bool:
        return self.world_size > self.local_ranks


class Ending(StrEnum):
    """How a node's part ended. Only the first four say anything about hardware."""

    COMPLETED = "completed"
    CORRUPT = "corrupt"
    FAILED = "failed"
    TIMEOUT = "timeout"
    INCONCLUSIVE = "inconclusive"
    """It gave no usable measurement this time, and may next time."""
    SETUP_ERROR = "setup-error"
    BUSY = "busy"
    CANCELLED = "cancelled"
    LOST = "lost"
    """The lease expired, or the agent went away."""


@compact
class SizeTiming:
    size_bytes: int
    seconds: float = 0
    """For one operation, averaged over the ranks."""


@compact
class Reading:
    metric: str
    value: float = 0
    component: str = ""
    """The GPU that was measured, or nothing for a whole group."""


class FailureLog(Model):
    exit_code: int | None = None
    reason: str | None = None
    tail: str | None = None


class NodeResult(Model):
    ending: Ending
    message: str = ""
    timings: tuple[SizeTiming, ...] = ()
    planned_sizes: int = 0
    readings: tuple[Reading, ...] = ()
    transport: str | None = None
    findings: tuple[Finding, ...] = ()
    """What the node's own probes and diagnostics saw. These are about this node."""
    clues: tuple[Finding, ...] = ()
    """Errors in the workload's log. The node that logs one may be a bystander."""
    traffic_bytes: dict[str, int] = Field(default_factory=dict)
    failure_log: FailureLog | None = None
    corrupt_parts: tuple[str, ...] = ()
    """GPUs that computed or copied wrongly on their own, with no network involved."""
    goodput: Goodput | None = None
    training: TrainingAccount | None = None
    rail: RailTimes | None = None
    """Of a collective on a single rail."""
    counter_rises: tuple[CounterRise, ...] = ()
    """On the ports that the trial used."""
    path: NcclPath | None = None
    path_fault: PathFault | None = None
    stall: Stall | None = None
    wrong_data: tuple[WrongData, ...] = ()
    checksums: tuple[Checksum, ...] | None = None
    """A rank's, for its agent to compare. They go no further."""
    rdma: tuple[RdmaSpeeds, ...] = ()
    power_share: float | None = None
    """Of its power limit, what the GPU that drew least drew on average under load."""


def mean_timings(results: Sequence[NodeResult]) -> tuple[SizeTiming, ...] | None:
    """Each size's mean time over ranks, as in nccl-tests. None unless every sweep is whole."""
    planned = results[0].planned_sizes
    if not planned or any(not len(r.timings) == r.planned_sizes == planned for r in results):
        return None
    means = []
    for alike in zip(*(result.timings for result in results), strict=True):
        size, total = alike[0].size_bytes, 0.0
        for timing in alike:
            if timing.size_bytes != size or not 0 < timing.seconds < 1e9:
                return None
            total += timing.seconds
        means.append(SizeTiming(size, total / len(alike)))
    return tuple(means)
