"""Copies within one device, and between it and the host, with every copy checked."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads import device as devices
from seatrial_agent.workloads import patterns, rendezvous
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.readers.lines import excerpt
from seatrial_catalog.spec.workloads import DEVICE_COPY, DEVICE_TO_HOST, HOST_TO_DEVICE
from seatrial_common.units import format_size

_WORD_BYTES = 8
_MOST_HOST_BYTES = 128 << 20
"""Enough to fill a PCIe link. Every GPU pins two such buffers, out of the agent's memory limit."""

check = devices.check


@dataclass
class _Route:
    metric: str
    name: str
    source: torch.Tensor
    target: torch.Tensor
    expected: torch.Tensor
    """What the target must hold, made on the target's side and not copied there."""
    laps: list[float] = field(default_factory=list)
    wrong: WrongData | None = None
    """Of its first wrong copy."""

    @property
    def gbps(self) -> float:
        """Of the fastest copy: a weak link or memory slows them all, and a busy host only some."""
        # A copy within a memory reads and writes it, and data sheets count both.
        moved = self.source.nbytes * (2 if self.metric == DEVICE_COPY else 1)
        return moved / min(self.laps) / 1e9


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    copy = job.assignment.workload.memory_copy
    assert copy is not None
    with devices.open_device(job) as device:
        words = min(copy.size_bytes, devices.largest_buffer(device)) // _WORD_BYTES
        near = min(words, _MOST_HOST_BYTES // _WORD_BYTES)
        source, target = (torch.empty(words, dtype=torch.int64, device=device) for _ in range(2))
        host_source, host_target = (_host_buffer(near, device) for _ in range(2))
        routes = [
            _Route(DEVICE_COPY, "within its own memory", source, target, source),
            _Route(HOST_TO_DEVICE, "from the host", host_source, target[:near], source[:near]),
            _Route(DEVICE_TO_HOST, "to the host", source[:near], host_target, host_source),
        ]
        pattern = patterns.hashed(0, source.nbytes // patterns.WORD_BYTES)
        stopwatch = devices.Stopwatch(device)
        on_running()
        # GPUs that copy at once share PCIe switches and host memory, and not evenly.
        with rendezvous.own_turn(job):
            # The first copy, which warms up, is of the complement. Every bit then has both values.
            for data, copies in ((~pattern, 1), (pattern, copy.iterations)):
                data.write(source)
                data.write(host_source)
                _measure(routes, copies, stopwatch, part=job.component)
    if wrong := tuple(route.wrong for route in routes if route.wrong):
        return NodeResult(
            ending=Ending.CORRUPT,
            message=wrong[0].summary,
            corrupt_parts=(job.component,),
            wrong_data=wrong,
        )
    readings = (Reading(metric=r.metric, value=r.gbps, component=job.component) for r in routes)
    return NodeResult(ending=Ending.COMPLETED, readings=tuple(readings))


def _measure(routes: list[_Route], copies: int, stopwatch: devices.Stopwatch, *, part: str) -> None:
    """The routes alternate, so that a busy moment on the host spoils none of them whole."""
    for _ in range(copies):
        for route in routes:
            route.target.zero_()
            with stopwatch.lap():
                route.target.copy_(route.source, non_blocking=True)
            route.laps += stopwatch.take()
            route.wrong = route.wrong or patterns.first_wrong(
                route.target, route.expected, part=part, check=f"a copy {route.name}"
            )


def _host_buffer(words: int, device: torch.device) -> torch.Tensor:
    try:
        return torch.empty(words, dtype=torch.int64, pin_memory=device.type == "cuda")
    except RuntimeError as error:
        # CUDA has the same words for this as for a GPU that is full.
        if "out of memory" not in str(error):
            raise
        raise SetupError(
            f"it cannot pin {format_size(words * _WORD_BYTES)} of host memory. Raise the agent's "
            f"memory limit: {excerpt(str(error))}"
        ) from error
