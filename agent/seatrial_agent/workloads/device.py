"""The few places where a GPU and a CPU differ, so that workloads share all the rest."""

import itertools
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads.cuda_errors import busy_or_setup_error
from seatrial_catalog.protocol.hangs import Phase
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.readers.lines import excerpt

_CPU_BUFFER_BYTES = 16 << 20
"""Keeps a CPU trial short, even under a spec that was written for GPUs."""
_SECONDS_ON_A_CORE = 0.02


def check(device: str) -> None:
    """Runs in the fork server, so it asks only how torch was built and does not start CUDA."""
    if device == "gpu" and torch.version.cuda is None:
        raise SetupError(
            f"torch {torch.__version__} was built without CUDA. Install a CUDA build, or start "
            "the agent with --device cpu to test without GPUs."
        )


@contextmanager
def open_device(job: RankJob) -> Iterator[torch.device]:
    """Also gives each of torch's errors the ending that its cause calls for."""
    phases.enter(Phase.STARTING)
    # One process drives all the GPUs of the pairs, and an error does not say whose it is.
    subject = "one of its GPUs" if job.assignment.workload.nvlink_pairs else job.component
    try:
        if job.device == "cpu":
            yield torch.device("cpu")
        else:
            torch.cuda.set_device(job.local_rank)
            yield torch.device("cuda", job.local_rank)
    except RuntimeError as error:
        traceback.print_exc()
        text = str(error)
        # NCCL's first line says only that it failed.
        cause = text.partition("Last error:")[2].strip() or text.partition("\n")[0]
        failure = StopError(Ending.FAILED, f"{subject}: {excerpt(cause, length=400)}")
        raise busy_or_setup_error(text, subject=subject) or failure from error


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def repeat(operation: Callable[[], object], times: int, device: torch.device) -> None:
    """Queue them all, and show progress as each one finishes."""
    finished = []
    for _ in range(times):
        operation()
        phases.step()
        if device.type == "cuda":
            finished.append(torch.cuda.current_stream(device).record_event())
    for event in finished:
        event.synchronize()
        phases.step()
    synchronise(device)


def largest_buffer(device: torch.device) -> int:
    """A power of two, from total memory and not what is free, so that similar nodes agree."""
    if device.type == "cpu":
        return _CPU_BUFFER_BYTES
    total: int = torch.cuda.get_device_properties(device).total_memory
    return 1 << (total // 4).bit_length() - 1


def model(device: torch.device) -> str:
    """A node's devices of one model run the same kernels, and so get the same bits."""
    if device.type == "cpu":
        return "a CPU"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name} with {gpu.multi_processor_count} SMs"


class Stopwatch:
    """Times single operations. A GPU times its own, so the host can queue more meanwhile."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        self._seconds: list[float] = []
        self._cores = itertools.cycle(os.sched_getaffinity(0))
        self._moved_at = time.monotonic()

    @contextmanager
    def lap(self) -> Iterator[None]:
        if self._device.type == "cpu":
            self._move_to_next_core()
            began = time.perf_counter()
            yield
            self._seconds.append(time.perf_counter() - began)
            return
        start = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        end = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        start.record()
        yield
        end.record()
        self._events.append((start, end))

    def take(self) -> list[float]:
        """The seconds of each lap since the last call, once the device has finished them."""
        synchronise(self._device)
        phases.step()
        seconds = self._seconds + [start.elapsed_time(end) / 1000 for start, end in self._events]
        self._events, self._seconds = [], []
        return seconds

    def _move_to_next_core(self) -> None:
        """A core with a busy sibling thread is slow for seconds on end, so try them all."""
        if (now := time.monotonic()) - self._moved_at > _SECONDS_ON_A_CORE:
            self._moved_at = now
            with suppress(OSError):
                os.sched_setaffinity(0, {next(self._cores)})
