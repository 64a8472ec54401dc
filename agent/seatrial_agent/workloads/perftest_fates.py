"""What one run of perftest showed at one end, and what the two ends' accounts mean together."""

import signal
from dataclasses import dataclass
from enum import StrEnum

from seatrial_agent.workloads.tool import Output
from seatrial_catalog.readers.perftest import Cause, PerftestRun, Trouble, read_perftest
from seatrial_catalog.results.health import Fabric
from seatrial_catalog.spec.workloads import RdmaTest


class Fate(StrEnum):
    """Of a run's two ends, the one that comes first here explains the other."""

    SET_UP_WRONGLY = "set-up-wrongly"
    HINDERED = "hindered"
    """By something that another trial may not meet."""
    PORT_DOWN = "port-down"
    NO_GPU_MEMORY = "no-gpu-memory"
    UNREADABLE = "unreadable"
    DEAD = "dead"
    HUNG = "hung"
    ECHO = "echo"
    """It ended because the other did."""
    MEASURED = "measured"


@dataclass(frozen=True)
class Account:
    fate: Fate
    why: str = ""
    cause: Cause | None = None
    figure: float = 0
    """GB/s or seconds, if it was measured."""


_MEANINGS = {
    Cause.PORT_DOWN: (Fate.PORT_DOWN, "its port is down"),
    Cause.PORT_NOT_ACTIVE: (Fate.HINDERED, "its port is not active. Check the subnet manager"),
    Cause.NO_SRD: (
        Fate.SET_UP_WRONGLY,
        "it cannot write over EFA. That takes a perftest built with SRD writes, and an instance "
        "type whose EFA has RDMA write",
    ),
    Cause.BAD_OPTION: (Fate.SET_UP_WRONGLY, "it refused an option. Install perftest 4.5 or later"),
    Cause.PORT_IN_USE: (Fate.HINDERED, "its TCP port is in use"),
    Cause.NO_SERVER: (Fate.HINDERED, "it could not reach its partner's TCP port"),
    Cause.OTHER_VERSION: (Fate.HINDERED, "its partner has another build of perftest"),
    Cause.GID_TYPES: (Fate.HINDERED, "one end has an IPv4 address and the other an IPv6 address"),
    Cause.NO_RESOURCES: (
        Fate.SET_UP_WRONGLY,
        "it could not pin its memory. Give the agent CAP_IPC_LOCK, or no limit on locked memory",
    ),
    Cause.NO_DEVICE: (
        Fate.SET_UP_WRONGLY,
        "it cannot open the device. Check that the agent has /dev/infiniband and rdma-core's "
        "providers",
    ),
    Cause.NO_PATH: (Fate.DEAD, "its partner's address on the rail does not answer"),
    Cause.RETRIES_EXCEEDED: (Fate.DEAD, "its writes ran out of retries"),
    Cause.WRITE_FAILED: (Fate.DEAD, "a write failed"),
    Cause.PARTNER_LEFT: (Fate.ECHO, "its partner left"),
}


def joint_fate(own: Fate, other: Fate) -> Fate:
    return min(own, other, key=list(Fate).index)


def account_of(output: Output, test: RdmaTest, fabric: Fabric | None, *, on_gpu: bool) -> Account:
    run = read_perftest(output.stdout, output.stderr)
    if run.trouble:
        account = _of_trouble(run.trouble, fabric)
    elif output.timed_out:
        return Account(Fate.HUNG, f"it {output.fate}")
    elif output.was_dismissed or output.status == -signal.SIGPIPE:
        return Account(Fate.ECHO, "its partner left")
    elif output.status in (126, 127):
        account = Account(Fate.SET_UP_WRONGLY, f"it did not start: {output.last_words}")
    elif output.status != 0:
        account = Account(Fate.UNREADABLE, f"it {output.fate}: {output.last_words}")
    else:
        return _of_table(run, test)
    # The same command has just worked from the host's memory.
    if on_gpu and not run.connected and account.fate in (Fate.SET_UP_WRONGLY, Fate.UNREADABLE):
        return Account(Fate.NO_GPU_MEMORY, run.trouble.line if run.trouble else account.why)
    return account


def _of_trouble(trouble: Trouble, fabric: Fabric | None) -> Account:
    fate, meaning = _MEANINGS[trouble.cause]
    if trouble.cause is Cause.NO_PATH and fabric != "roce":
        # Only on RoCE does that step send anything: it asks for the partner's MAC address.
        fate, meaning = Fate.SET_UP_WRONGLY, "its driver refused the connection's settings"
    return Account(fate, f"{meaning} ({trouble.line})", trouble.cause)


def _of_table(run: PerftestRun, test: RdmaTest) -> Account:
    if not (row := run.row) or row.size_bytes != test.size_bytes:
        return Account(Fate.UNREADABLE, "it printed no whole result")
    if not row.iterations:
        return Account(Fate.DEAD, "none of its writes arrived")
    # With writes that did arrive, this is perftest failing to time the CPU's clock.
    if not (figure := row.bytes_per_second if test.test == "bandwidth" else row.latency_seconds):
        return Account(Fate.UNREADABLE, "its result is not a number above zero")
    return Account(Fate.MEASURED, figure=figure / 1e9 if test.test == "bandwidth" else figure)
