"""Writes a pattern over most of a device's memory and reads it back, and then its complement.

No two words are alike, and all are written before any is read. So a write that reaches the wrong
address shows, and no cache can answer for the memory.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import patterns
from seatrial_agent.workloads.patterns import WORD_BYTES, Pattern
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.spec.workloads import MemoryTest
from seatrial_common.units import format_size

_CHUNK_BYTES = {"cuda": 1 << 30, "cpu": 4 << 20}
_WORKING_BYTES = 1 << 30
"""Left free on a GPU, for the comparisons and for the kernels that CUDA loads on first use."""
_HOST_SHARE = 0.5
"""Of the host's memory that is available. Running out of that ends processes, and not only ours."""
_FEWEST_HOST_BYTES = 64 << 20
_CGROUPS = (
    ("sys/fs/cgroup", "memory.max", "memory.current"),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)
"""The mount, and the files of the limit and the use, in cgroup v2 and in v1."""

check = devices.check


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    test = job.assignment.workload.memory_test
    assert test is not None
    with devices.open_device(job) as device:
        words = max(bytes_to_test(test, job, device) // WORD_BYTES, 1)
        most = _CHUNK_BYTES[device.type] // WORD_BYTES
        chunks = [
            torch.empty(min(most, words - start), dtype=torch.int32, device=device)
            for start in range(0, words, most)
        ]
        tested = f"{format_size(words * WORD_BYTES)} of its memory"
        on_running()
        for seed in range(test.iterations):
            hashes = [patterns.hashed(seed, len(one), [n]) for n, one in enumerate(chunks)]
            # Both, so that a stuck bit is counted whichever value it has.
            found = [
                _write_and_read(chunks, data, part=job.component, check=f"{name} over {tested}")
                for name, data in (("a pattern", hashes), ("a complement", [~p for p in hashes]))
            ]
            if wrong := tuple(filter(None, found)):
                return NodeResult(
                    ending=Ending.CORRUPT,
                    message=wrong[0].summary,
                    corrupt_parts=(job.component,),
                    wrong_data=wrong,
                )
    return NodeResult(ending=Ending.COMPLETED, message=f"{job.component} tested {tested}")


def bytes_to_test(test: MemoryTest, job: RankJob, device: torch.device) -> int:
    # A GPU with unified memory, such as a GB10, takes from the host whatever it is asked for.
    if device.type == "cpu" or torch.cuda.get_device_properties(device).is_integrated:
        free = available_on_host()
        size = int(test.share * _HOST_SHARE * free) // job.assignment.local_ranks
        is_in_use = free < _FEWEST_HOST_BYTES
    else:
        free, total = torch.cuda.mem_get_info(device)
        size = min(int(test.share * free), free - _WORKING_BYTES)
        is_in_use = free < max(total / 2, 2 * _WORKING_BYTES)
    if is_in_use:
        raise StopError(
            Ending.BUSY,
            f"{job.component} is in use: only {format_size(max(free, 0))} of its memory is free, "
            "so most of it cannot be tested.",
        )
    return min(size, test.most_bytes or size)


def available_on_host(root: Path = Path("/")) -> int:
    """Within the limits of our cgroup, and of each above it."""
    available = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for (mount, limit, use), group in itertools.product(_CGROUPS, (own, *own.parents)):
                # No file, or `max`, is no limit.
                with suppress(OSError, ValueError):
                    available.append(_room_in(root / mount / group, limit, use))
    return min(available)


def _room_in(cgroup: Path, limit: str, use: str) -> int:
    """Cached files count as used, but give way."""
    most, used = (int((cgroup / name).read_text()) for name in (limit, use))
    stat = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    return most - used + sum(int(stat.get(name, 0)) for name in ("active_file", "inactive_file"))


def _write_and_read(
    chunks: list[torch.Tensor], data: list[Pattern], *, part: str, check: str
) -> WrongData | None:
    for chunk, pattern in zip(chunks, data, strict=True):
        pattern.write(chunk)
        devices.synchronise(chunk.device)
        phases.step()
    found, offset = [], 0
    for chunk, pattern in zip(chunks, data, strict=True):
        found.append(pattern.first_wrong(chunk, part=part, check=check, offset=offset))
        offset += chunk.nbytes
        phases.step()
    return patterns.merged(found)
