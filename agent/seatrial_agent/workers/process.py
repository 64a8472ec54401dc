"""Settings of a worker's own process."""

import ctypes
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """Have the kernel kill this process when `parent` dies, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def raise_memlock() -> None:
    """RDMA pins its buffers, and a container's default limit is far too low for that."""
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    except (OSError, ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))


def forbid_core_dumps() -> None:
    """torch's watchdog ends a rank by aborting it, and each would write gigabytes."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def bind_to_numa_node(node: int, sysfs: Path = Path("/sys")) -> None:
    """Run on that node's CPUs, if any is ours. Memory follows, as it is placed on first touch."""
    with suppress(OSError, ValueError):
        cpus: set[int] = set()
        for span in (sysfs / f"devices/system/node/node{node}/cpulist").read_text().split(","):
            first, _, last = span.partition("-")
            cpus.update(range(int(first), int(last or first) + 1))
        if allowed := cpus & os.sched_getaffinity(0):
            os.sched_setaffinity(0, allowed)
