"""Tells the CUDA and NCCL errors that say nothing about hardware from those that may."""

from seatrial_agent.workers.rank import StopError
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.readers.lines import excerpt

_BUSY, _SETUP = Ending.BUSY, Ending.SETUP_ERROR
_CAUSES = (
    (_BUSY, "is in use", ("busy or unavailable",)),
    (
        _BUSY,
        "is in use, or too small for the workload",
        ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "Failed to CUDA calloc"),
    ),
    (
        _SETUP,
        "needs another CUDA build or driver",
        (
            "driver on your system is too old",
            "driver version is insufficient",
            "unsupported display driver",
            "forward compatibility was attempted",
            "no kernel image",
            "unsupported toolchain",
        ),
    ),
    (
        _SETUP,
        "is hidden from CUDA. Check the container's devices, and that MIG is off",
        (
            "No CUDA GPUs are available",
            "no CUDA-capable device",
            "Found no NVIDIA driver",
            "invalid device ordinal",
        ),
    ),
    (
        _SETUP,
        "cannot run NCCL until the agent has a larger /dev/shm",
        ("failed to extend /dev/shm", "Error while creating shared memory segment"),
    ),
    (_SETUP, "cannot start NCCL. Check NCCL_SOCKET_IFNAME", ("no socket interface found",)),
)


def busy_or_setup_error(error: str, *, subject: str) -> StopError | None:
    """`error` is all of the text, since NCCL gives its cause on the last line."""
    for ending, meaning, phrases in _CAUSES:
        for line in error.splitlines():
            if any(phrase in line for phrase in phrases):
                return StopError(ending, f"{subject} {meaning}: {excerpt(line)}")
    return None
