"""What one run of perftest showed at one end, and what the two ends' results mean together."""

import signal
from dataclasses import dataclass
from enum import StrEnum

from seatrial_agent.workloads.tool import Output
from seatrial_catalog.readers.perftest import Cause, PerftestRun, Trouble, read_perftest
from seatrial_catalog.results.health import Fabric
from seatrial_catalog.spec.workloads import RdmaTest


class RunStatus(StrEnum):
    """Of a run's two ends, the one that comes first here explains the other."""

    SET_UP_WRONGLY = "set-up-wrongly"
    HINDERED = "hindered"
    """Something stopped it that may not happen in another trial."""
    PORT_DOWN = "port-down"
    NO_GPU_MEMORY = "no-gpu-memory"
    UNREADABLE = "unreadable"
    DEAD = "dead"
    HUNG = "hung"
    ECHO = "echo"
    """It ended because the other did."""
    MEASURED = "measured"


@dataclass(frozen=True)
class RunResult:
    status: RunStatus
    why: str = ""
    cause: Cause | None = None
    figure: float = 0
    """GB/s or seconds, if it was measured."""


_MEANINGS = {
    Cause.PORT_DOWN: (RunStatus.PORT_DOWN, "its port is down"),
    Cause.PORT_NOT_ACTIVE: (RunStatus.HINDERED, "its port is not active. Check the subnet manager"),
    Cause.NO_SRD: (
        RunStatus.SET_UP_WRONGLY,
        "it cannot write over EFA. That takes a perftest built with SRD writes, and an instance "
        "type whose EFA has RDMA write",
    ),
    Cause.BAD_OPTION: (
        RunStatus.SET_UP_WRONGLY,
        "it refused an option. Install perftest 4.5 or later",
    ),
    Cause.PORT_IN_USE: (RunStatus.HINDERED, "its TCP port is in use"),
    Cause.NO_SERVER: (RunStatus.HINDERED, "it could not reach its partner's TCP port"),
    Cause.OTHER_VERSION: (RunStatus.HINDERED, "its partner has another build of perftest"),
    Cause.GID_TYPES: (
        RunStatus.HINDERED,
        "one end has an IPv4 address and the other an IPv6 address",
    ),
    Cause.NO_RESOURCES: (
        RunStatus.SET_UP_WRONGLY,
        "it could not pin its memory. Give the agent CAP_IPC_LOCK, or no limit on locked memory",
    ),
    Cause.NO_DEVICE: (
        RunStatus.SET_UP_WRONGLY,
        "it cannot open the device. Check that the agent has /dev/infiniband and rdma-core's "
        "providers",
    ),
    Cause.NO_PATH: (RunStatus.DEAD, "its partner's address on the rail does not answer"),
    Cause.RETRIES_EXCEEDED: (RunStatus.DEAD, "its writes ran out of retries"),
    Cause.WRITE_FAILED: (RunStatus.DEAD, "a write failed"),
    Cause.PARTNER_LEFT: (RunStatus.ECHO, "its partner left"),
}


def joint_status(own: RunStatus, other: RunStatus) -> RunStatus:
    return min(own, other, key=list(RunStatus).index)


def result_of(output: Output, test: RdmaTest, fabric: Fabric | None, *, on_gpu: bool) -> RunResult:
    run = read_perftest(output.stdout, output.stderr)
    if run.trouble:
        result = _of_trouble(run.trouble, fabric)
    elif output.timed_out:
        return RunResult(RunStatus.HUNG, f"it {output.how_it_ended}")
    elif output.was_dismissed or output.status == -signal.SIGPIPE:
        return RunResult(RunStatus.ECHO, "its partner left")
    elif output.status in (126, 127):
        result = RunResult(RunStatus.SET_UP_WRONGLY, f"it did not start: {output.last_line}")
    elif output.status != 0:
        result = RunResult(RunStatus.UNREADABLE, f"it {output.how_it_ended}: {output.last_line}")
    else:
        return _of_table(run, test)
    # The same command has just worked from the host's memory.
    if (
        on_gpu
        and not run.connected
        and result.status in (RunStatus.SET_UP_WRONGLY, RunStatus.UNREADABLE)
    ):
        return RunResult(RunStatus.NO_GPU_MEMORY, run.trouble.line if run.trouble else result.why)
    return result


def _of_trouble(trouble: Trouble, fabric: Fabric | None) -> RunResult:
    status, meaning = _MEANINGS[trouble.cause]
    if trouble.cause is Cause.NO_PATH and fabric != "roce":
        # Only on RoCE does that step send anything: it asks for the partner's MAC address.
        status, meaning = RunStatus.SET_UP_WRONGLY, "its driver refused the connection's settings"
    return RunResult(status, f"{meaning} ({trouble.line})", trouble.cause)


def _of_table(run: PerftestRun, test: RdmaTest) -> RunResult:
    if not (row := run.row) or row.size_bytes != test.size_bytes:
        return RunResult(RunStatus.UNREADABLE, "it printed no complete result")
    if not row.iterations:
        return RunResult(RunStatus.DEAD, "none of its writes arrived")
    # With writes that did arrive, this is perftest failing to time the CPU's clock.
    if not (figure := row.bytes_per_second if test.test == "bandwidth" else row.latency_seconds):
        return RunResult(RunStatus.UNREADABLE, "its result is not a number above zero")
    return RunResult(
        RunStatus.MEASURED, figure=figure / 1e9 if test.test == "bandwidth" else figure
    )
