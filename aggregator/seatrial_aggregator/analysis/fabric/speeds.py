"""The findings of perftest runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_aggregator.analysis.reading import ParsedLog, about
from seatrial_catalog.hardware.profiles.floors import rdma_floor
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.perftest import Cause
from seatrial_catalog.readers.perftest_log import LoggedRun
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType

_FILLS_A_LINK = 1 << 16
"""Smaller messages measure the NIC's message rate."""
_LEAST_OF_PEAK = 1 / 3
_LEAST_OF_BEST = 0.7
"""Wide, since the files do not say how far apart the two ends of each run were."""
_MOST_OF_BEST_LATENCY = 3
_FAULTS = {
    Cause.PORT_DOWN: ("PortDown", "Its port is down. Check the cable and switch port."),
    Cause.PORT_NOT_ACTIVE: ("PortNotActive", "Its port is not active. Check the subnet manager."),
    Cause.GID_TYPES: (
        "RoceGidMismatch",
        "One end has an IPv4 GID and the other an IPv6 GID. Check both addresses, and -x.",
    ),
    Cause.NO_PATH: ("NoPath", "Its partner's address does not answer. Check routes and GIDs."),
    Cause.RETRIES_EXCEEDED: (
        "RetriesExceeded",
        "It ran out of retries. The fault is at either end or between them: try other partners.",
    ),
    Cause.WRITE_FAILED: (
        "CompletionError",
        "A transfer failed. With GPU memory, check nvidia-peermem, ACS and the IOMMU first.",
    ),
}


@dataclass(frozen=True, slots=True)
class SpeedLog(ParsedLog):
    measured: Sequence[LoggedRun] = ()


def judge_run(run: LoggedRun, expected: ExpectedPorts | None) -> list[Finding]:
    return about(run.host, list(_judge(run, expected)))


def slower_than_peers(runs: Sequence[LoggedRun]) -> dict[int, Finding]:
    """By place in `runs`. One slow run blames nobody, so these only warn."""
    alike = defaultdict(list)
    for index, run in enumerate(runs):
        if run.is_complete and not run.trouble and (row := run.largest):
            key = run.test, row.size_bytes, run.settings, row.gbps is None
            alike[key].append((index, run, row))
    slow = {}
    for group in alike.values():
        best = max(row.gbps or 0 for _, _, row in group)
        quickest = min(row.latency_microseconds or 0 for _, _, row in group)
        for index, run, row in group:
            if row.gbps and row.gbps < _LEAST_OF_BEST * best:
                told = f"It reached {row.gbps:.4g} Gb/s, and a similar run reached {best:.4g}."
            elif (row.latency_microseconds or 0) > _MOST_OF_BEST_LATENCY * quickest > 0:
                told = f"It took {row.latency_microseconds:g} µs. A similar run took {quickest:g}."
            else:
                continue
            message = f"{told} Run each end with another partner."
            [slow[index]] = about(run.host, [_of(run, Status.WARN, "SlowerThanPeers", message)])
    return slow


def _judge(run: LoggedRun, expected: ExpectedPorts | None) -> Iterator[Finding]:
    row = run.largest
    if run.trouble and run.trouble.cause in _FAULTS:
        code, advice = _FAULTS[run.trouble.cause]
        yield _of(run, Status.FAIL, code, f"{advice} It printed: {run.trouble.line}")
    elif run.trouble and run.trouble.cause is Cause.PARTNER_LEFT:
        message = "Its partner left before the end. Read the partner's output."
        yield Finding(status=Status.UNKNOWN, code="PartnerLeft", message=message)
    elif run.trouble:
        message = f"It could not start, so nothing was tested. It printed: {run.trouble.line}"
        yield Finding(status=Status.UNKNOWN, code="SetupError", message=message)
    elif not (run.is_complete and row):
        message = "It has no whole table of results: it hung, was stopped, or the file is cut off."
        yield _of(run, Status.UNKNOWN, "Incomplete", message)
    elif row.gbps is None:
        message = f"Latency at {row.size_bytes:,} bytes: {row.latency_microseconds:g} µs."
        yield _of(run, Status.PASS, "RunCompleted", message)
    else:
        yield from _bandwidth(run, row.gbps, row.size_bytes, row.peak_gbps or 0, expected)


def _bandwidth(
    run: LoggedRun, gbps: float, size: int, peak: float, expected: ExpectedPorts | None
) -> Iterator[Finding]:
    told = f"{gbps:.4g} Gb/s at {size:,} bytes."
    peak = max(peak, *(row.gbps or 0 for row in run.rows))
    if gbps < _LEAST_OF_PEAK * peak:
        message = f"{told} Its peak was {peak:.4g}, so it stalled. Check for loss and congestion."
        yield _of(run, Status.WARN, "BandwidthUneven", message)
    floor = expected and rdma_floor(None, expected.gbps, gpu_memory=False, rails=1)
    if not floor:
        message = f"{told} To have the speed judged, give --expect-ports."
        yield _of(run, Status.PASS, "RunCompleted", message)
    elif gbps >= (least := 8 * floor.value * (2 if run.is_bidirectional else 1)):
        yield _of(run, Status.PASS, "RunCompleted", f"{told} The floor is {least:.4g}.")
    elif size < _FILLS_A_LINK:
        message = f"{told} That size cannot fill a link. Run it with -s {_FILLS_A_LINK} or more."
        yield _of(run, Status.UNKNOWN, "SizeTooSmall", message)
    else:
        message = f"{told} The floor is {least:.4g}. Run each end with another partner."
        yield _of(run, Status.FAIL, "BelowFloor", message)


def _of(run: LoggedRun, status: Status, code: str, message: str) -> Finding:
    entity = Part(type=PartType.NIC, value=run.device) if run.device else None
    return Finding(status=status, code=code, entity=entity, message=message)
