"""The story of a job that failed, hung or slowed. This is public JSON."""

from datetime import datetime
from enum import StrEnum

from seatrial_catalog.readers.goodput.model import Slowdown
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.model import Model


class Cause(StrEnum):
    GPU = "gpu"
    NETWORK = "network"
    HANG = "hang"
    SLOWDOWN = "slowdown"
    OUT_OF_MEMORY = "out-of-memory"
    DIVERGED = "diverged"
    SOFTWARE = "software"
    PREEMPTED = "preempted"
    UNKNOWN = "unknown"


class Sign(StrEnum):
    """What a file shows. The value is the code of its finding."""

    GPU_MEMORY_ERROR = "GpuEccError"
    GPU_ERROR = "GpuError"
    HOST_FAULT = "HostFault"
    NIC_ERROR = "NicError"
    RDMA_ERROR = "RdmaError"
    NODE_FAILED = "NodeFailed"
    GPU_OUT_OF_MEMORY = "GpuOutOfMemory"
    HOST_OUT_OF_MEMORY = "HostOutOfMemory"
    NOT_FINITE = "NotFinite"
    LAUNCH_MISTAKE = "LaunchMistake"
    PROGRAM_ERROR = "ProgramError"
    EXCEPTION = "PythonException"
    MISMATCH = "CollectiveMismatch"
    CRASHED = "RankCrashed"
    KILLED = "RankKilled"
    ABORTED = "RankAborted"
    EXITED = "RankExited"
    PREEMPTED = "JobPreempted"
    TIME_LIMIT = "JobTimeLimit"
    TERMINATED = "JobTerminated"
    TIMEOUT = "CollectiveTimeout"
    PEER_LOST = "PeerLost"
    COLLECTIVE_ERROR = "CollectiveError"
    NO_CONNECTION = "NoConnection"
    WATCHDOG_STUCK = "WatchdogStuck"
    NEVER_JOINED = "RankNeverJoined"
    NEVER_FINISHED = "RankNeverFinished"
    SILENT = "RankSilent"
    ALL_JOINED = "AllRanksJoined"
    DEADLOCK = "CollectiveDeadlock"
    COUNTS_DIFFER = "CountsDiffer"
    SLOWED = "StepsSlowed"


WAITS = frozenset({Sign.TIMEOUT, Sign.PEER_LOST, Sign.COLLECTIVE_ERROR})
"""What a rank reports when another rank has stopped."""


class JobEvent(Model):
    sign: Sign
    rank: int | None = None
    host: str | None = None
    peer: str | None = None
    at: datetime | None = None
    """A time that its file gives with no zone is taken as UTC."""
    text: str = ""
    """In the tool's own words."""
    file: str | None = None


class HostFinding(Model):
    """What a kernel log or an agent saw on a host."""

    host: str
    finding: Finding
    at: datetime | None = None
    until: datetime | None = None
    """When it was last seen, if it lasted or repeated."""
    file: str | None = None


class Collective(Model):
    operation: str
    group: str | None = None
    sequence: int | None = None


class Action(StrEnum):
    KEEP_OUT = "keep-out"
    CERTIFY = "certify"
    FIND_HOSTS = "find-hosts"
    READ_RANKS = "read-ranks"
    ADD_KERNEL_LOGS = "add-kernel-logs"
    RECORD = "record-collectives"
    ASK_AGAIN = "ask-ras-again"
    FIX_PROGRAM = "fix-program"
    FIX_LAUNCH = "fix-launch"
    USE_LESS_MEMORY = "use-less-memory"
    ROLL_BACK = "roll-back"
    RESUBMIT = "resubmit"


class JobAdvice(Model):
    action: Action
    nodes: tuple[str, ...] = ()
    message: str
    command: str | None = None


class JobStory(Model):
    cause: Cause
    ranks: tuple[int, ...] = ()
    """The suspects alone, never those that waited for them."""
    nodes: tuple[str, ...] = ()
    """Empty where the cause is in the program, or the files do not name the suspects' hosts."""
    message: str
    sign: Sign
    status: Status
    faulty_nodes: tuple[str, ...] = ()
    """Those of `nodes` whose own hardware reported a fault. The others are only suspects."""
    first_event: JobEvent | None = None
    collective: Collective | None = None
    """The one that did not finish."""
    waiting_ranks: tuple[int, ...] = ()
    ranks_without_dump: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()
    """All that the files show to be in the job."""
    step: int | None = None
    """Where it diverged or slowed, or else the last that it logged."""
    slowdown: Slowdown | None = None
    began_at: datetime | None = None
    ended_at: datetime | None = None
    """With `began_at`, the period of the failure. A wait that timed out counts from its start."""
    host_findings: tuple[HostFinding, ...] = ()
    """What the job's hosts showed in that period."""
    next_steps: tuple[JobAdvice, ...] = ()
