"""What this process is allowed, and the findings for a user who is allowed too little."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seatrial_agent.probes import sysfs
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.units import format_size

MEMLOCK_TOO_LOW = "MemlockTooLow"
NEEDS_ROOT = "NeedsRoot"
_LEAST_LOCKED_BYTES = 64 << 20
"""Above the defaults of systemd and of older kernels, 8 MiB and 64 KiB, at which NCCL fails."""
_CAP_IPC_LOCK = 1 << 14
_SELF = Path("/proc/self")


def is_root() -> bool:
    """Root in a user namespace, as in an Enroot container, is an ordinary user to the kernel."""
    return os.geteuid() == 0 and not _in_user_namespace()


def _in_user_namespace() -> bool:
    return sysfs.raw(_SELF / "uid_map").split() not in ([], [b"0", b"0", b"4294967295"])


def _may_lock_any_amount() -> bool:
    fields = sysfs.raw(_SELF / "status", 1 << 20).partition(b"\nCapEff:")[2].split()
    return bool(fields and int(fields[0], 16) & _CAP_IPC_LOCK) and not _in_user_namespace()


class Memlock(NamedTuple):
    soft: int
    hard: int
    under_slurm: bool


def read_memlock() -> Memlock | None:
    """None where the limits do not matter."""
    if os.environ.get("NCCL_IB_DISABLE") == "1" or _may_lock_any_amount():
        return None
    return Memlock(*resource.getrlimit(resource.RLIMIT_MEMLOCK), "SLURM_JOB_ID" in os.environ)


def judge_memlock(limits: Memlock) -> Iterator[Finding]:
    """For a node whose GPUs use RDMA, which pins its buffers. It is no fault of any part."""
    soft, hard, under_slurm = limits
    if not _is_too_low(soft):
        return
    if not _is_too_low(hard):
        yield NODE.warn(
            MEMLOCK_TOO_LOW,
            f"The soft memlock limit is {format_size(soft)}, too low for RDMA. Trials raise it, "
            "but your job may not. Run `ulimit -l hard` before it.",
        )
        return
    fix = (
        "Set LimitMEMLOCK=infinity for slurmd. Then set PropagateResourceLimitsExcept=MEMLOCK in "
        "slurm.conf, or run `ulimit -l unlimited` before sbatch."
        if under_slurm
        else "Set memlock to unlimited in /etc/security/limits.conf, or LimitMEMLOCK=infinity in "
        "a systemd unit. Give a container the IPC_LOCK capability."
    )
    message = f"The memlock limit is {format_size(hard)}, too low for NCCL to use RDMA. {fix}"
    yield NODE.unknown(MEMLOCK_TOO_LOW, message)


def _is_too_low(limit: int) -> bool:
    return limit != resource.RLIM_INFINITY and limit < _LEAST_LOCKED_BYTES
