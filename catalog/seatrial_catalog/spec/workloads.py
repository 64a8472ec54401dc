"""The kinds of work that an agent can run, with the bounds that it holds their parameters to."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from seatrial_catalog.spec import environment
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.job import Job
from seatrial_catalog.spec.storage import StorageTest
from seatrial_catalog.spec.training import TFLOPS, Training
from seatrial_common.model import UserModel
from seatrial_common.units import Bytes, Seconds

MAX_RANKS_PER_NODE = 16
BUS_BANDWIDTH = "busBandwidthGBps"
ALG_BANDWIDTH = "algBandwidthGBps"
DEVICE_COPY = "memoryBandwidthGBps"
HOST_TO_DEVICE = "hostToDeviceGBps"
DEVICE_TO_HOST = "deviceToHostGBps"
PEER_COPY = "peerCopyGBps"
RDMA_BANDWIDTH = "rdmaBandwidthGBps"
RDMA_LATENCY = "rdmaLatencyUs"
SITE_METRIC = "site_"
"""It begins the name of a site check's metric in a trial, so that none is taken for a speed."""
STALL_SECONDS = 50
"""Exhausted InfiniBand retries raise an error of their own, which says more, in about 30."""

Iterations = Annotated[int, Field(ge=1, le=10_000)]
Cycles = Annotated[int, Field(ge=1, le=100)]
HostAndPort = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]{0,252}(:[0-9]{1,5})?$")]


class CollectiveSweep(UserModel):
    metrics: ClassVar[tuple[str, ...]] = (BUS_BANDWIDTH, ALG_BANDWIDTH)

    collective: Collective
    min_bytes: Bytes
    max_bytes: Bytes
    step_factor: int = Field(default=4, ge=2, le=1024)
    warmups: int = Field(default=5, ge=1, le=100)
    iterations: Iterations = 20
    cycles: Cycles = 1
    join_timeout: Seconds = 60
    """How long a rank waits for the others to reach the rendezvous."""
    stall_timeout: Seconds = STALL_SECONDS
    """How long its ranks may go without completing an operation, once they have started."""
    path: Literal["default", "nic-loopback", "nvlink"] = "default"
    """`nic-loopback` sends the traffic between a node's own GPUs out through its NICs. `nvlink`
    lets NCCL choose its algorithm across nodes, as a job does, and so reduce in the NVSwitches."""

    def sizes(self, *, most: int) -> list[int]:
        """Rising message sizes, ending at the largest that both the sweep and the device allow."""
        sizes = [min(self.max_bytes, most)]
        while sizes[-1] // self.step_factor >= self.min_bytes:
            sizes.append(sizes[-1] // self.step_factor)
        return sizes[::-1]


class Gemm(UserModel):
    metrics: ClassVar[tuple[str, ...]] = (TFLOPS,)

    size: int = Field(ge=16, le=32_768)
    """The side of the square matrices."""
    dtype: Literal["bfloat16", "float16", "float32"]
    duration: Seconds


class MemoryCopy(UserModel):
    metrics: ClassVar[tuple[str, ...]] = (DEVICE_COPY, HOST_TO_DEVICE, DEVICE_TO_HOST)

    size_bytes: Bytes = Field(le=1 << 34)
    iterations: Iterations = 20


class MemoryTest(UserModel):
    metrics: ClassVar[tuple[str, ...]] = ()

    share: float = Field(default=0.9, gt=0, le=0.95)
    """Of the device's free memory."""
    most_bytes: Bytes | None = None
    """A CPU's is its host's, which others use too."""
    iterations: Iterations = 4
    """Each writes and checks a pattern of its own, and then its complement."""


class NvlinkPairs(UserModel):
    metrics: ClassVar[tuple[str, ...]] = (PEER_COPY,)

    size_bytes: Bytes = Field(le=1 << 32)
    iterations: Iterations = 5


class RdmaTest(UserModel):
    """perftest between two nodes, on one rail or on each of them at once."""

    test: Literal["bandwidth", "latency"]
    size_bytes: Bytes = Field(le=1 << 30)
    duration: Seconds = Field(default=3, le=3600)
    """Of each direction, from each kind of memory."""
    queue_pairs: int = Field(default=4, ge=1, le=64)
    join_timeout: Seconds = 30

    @property
    def metrics(self) -> tuple[str, ...]:
        return (RDMA_BANDWIDTH if self.test == "bandwidth" else RDMA_LATENCY,)


class DcgmDiagnostic(UserModel):
    metrics: ClassVar[tuple[str, ...]] = ()

    level: int = Field(ge=1, le=4)
    host: HostAndPort | None = None
    busy_retries: int = Field(default=3, ge=0, le=100)
    busy_pause: Seconds = 20


class SiteCheckRun(UserModel):
    """By its name alone. What it runs is in each agent's own catalog."""

    metrics: ClassVar[tuple[str, ...]] = ()
    """The category has them, as `site_metrics`."""

    check: str = Field(pattern=r"^[a-z][a-z0-9-]{0,62}$")


Parameters = (
    CollectiveSweep
    | Gemm
    | MemoryCopy
    | MemoryTest
    | NvlinkPairs
    | RdmaTest
    | StorageTest
    | DcgmDiagnostic
    | SiteCheckRun
    | Training
    | BurnIn
    | Job
)


class Workload(UserModel):
    """Exactly one kind, and the NCCL settings to run it with."""

    collective: CollectiveSweep | None = None
    gemm: Gemm | None = None
    memory_copy: MemoryCopy | None = None
    memory_test: MemoryTest | None = None
    nvlink_pairs: NvlinkPairs | None = None
    rdma: RdmaTest | None = None
    storage: StorageTest | None = None
    dcgm: DcgmDiagnostic | None = None
    site: SiteCheckRun | None = None
    training: Training | None = None
    burn_in: BurnIn | None = None
    job: Job | None = None
    """Runs in pods of its own. The agent protocol has no such field, so no agent is sent one."""
    env: dict[environment.Name, environment.Value] = {}

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self._kinds()) != 1:
            raise ValueError(
                "give exactly one of collective, gemm, memoryCopy, memoryTest, nvlinkPairs, rdma, "
                "storage, dcgm, site, training, burnIn and job."
            )
        return self

    @property
    def parameters(self) -> Parameters:
        return self._kinds()[0]

    @property
    def uses_nccl(self) -> bool:
        return bool(self.collective or self.training or self.burn_in or self.job)

    def _kinds(self) -> list[Parameters]:
        return [value for _, value in self if isinstance(value, Parameters)]
