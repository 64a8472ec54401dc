"""One run of an nccl-tests program, and what it shows by itself.

Whether its bandwidth is good enough is for a judge with thresholds, peers or a floor.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from seatrial_catalog.readers.nccl_log import MAX_FINDINGS_PER_CODE, NcclLog
from seatrial_catalog.readers.nccl_settings import Settings
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.errors import listed

_COLLAPSE = 0.5
"""Bandwidth levels off as messages grow. Falling to this share of the peak is abnormal."""
_DIP = 0.25
_DIP_FROM_BYTES = 64 << 20
"""Within a sweep, a change of protocol or algorithm can halve bandwidth, mostly below this size."""
_GROSS_DEVIATION = 1.0
"""Old builds give a deviation, whose limit depends on type and ranks. This exceeds them all."""
_ROUNDED_DOWN = 0.75
"""Sizes are rounded down to a multiple of the ranks, but by less than a step of the sweep."""
_WITHOUT_MPI = (
    "If it was meant as one job, that is a launch mistake: build nccl-tests with MPI=1, and start "
    "it with that MPI's mpirun or with srun --mpi=pmix"
)


@dataclass(frozen=True, slots=True)
class Timing:
    time_us: float
    alg_gbps: float
    bus_gbps: float
    wrong: int | None = None
    """Wrong elements. None when unchecked, and in old builds, which give `deviation` instead."""
    deviation: float | None = None

    @property
    def checked(self) -> bool:
        return self.wrong is not None or self.deviation is not None


@dataclass(frozen=True, slots=True)
class Row:
    size_bytes: int
    redop: str
    out_of_place: Timing
    """The very same as `in_place`, in a table that has only that half."""
    in_place: Timing


@dataclass(frozen=True, slots=True)
class Dip:
    size_bytes: int
    bus_gbps: float
    from_gbps: float
    """The best of the smaller sizes before it."""


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    ranks: int
    gpu: str


@dataclass(slots=True)
class Run:
    collective: str | None = None
    """Only new builds name it."""
    hosts: tuple[Host, ...] = ()
    """In rank order."""
    groups: int = 1
    """More than one when NCCL_TESTS_SPLIT ran several communicators side by side."""
    settings: Settings = frozenset()
    """The tuning variables that its log states, and on which its ranks agree."""
    mixed_settings: frozenset[str] = frozenset()
    """The names of those on which they disagree."""
    planned_bytes: int | None = None
    """The size that the sweep was to end at."""
    rows: list[Row] = field(default_factory=list)
    """The first rows only, in a huge log. The figures below cover them all."""
    row_count: int = 0
    largest: Row | None = None
    """The slowest row of the largest size."""
    peak_bus_gbps: float = 0.0
    wrong: int | None = None
    max_deviation: float | None = None
    largest_broken_row: int | None = None
    """The size in the largest row that began and could not be read to its end."""
    out_of_bounds: int | None = None
    average_bus_gbps: float | None = None
    below_minimum: bool = False
    """The run missed the NCCL_TESTS_MIN_BW that it was given."""
    failed_hosts: tuple[str, ...] = ()
    """The hosts that reported an error. They need not be the faulty ones."""
    errored: bool = False
    on_sockets: bool = False
    fell_back: bool = False
    """Its data crossed between hosts over TCP, which nobody asked for."""
    gpu_direct: Mapping[str, bool] = field(default_factory=dict)
    """By host, as in `NcclLog`. Kept only if some host lacks it."""
    launch_mistake: bool = False
    copies: int = 1
    """More than one where separate copies of the program printed at the same time."""
    aborted: bool = False
    """A launcher or a shell reported that one of its processes died."""
    unlisted_ranks: int = 0
    dip: Dip | None = None
    _climb: tuple[int, float] = (0, 0.0)
    """The latest size, and the best bandwidth since the sweep last began."""

    def add_row(self, row: Row, *, keep: bool = True) -> None:
        self.row_count += 1
        if keep:
            self.rows.append(row)
        if self.largest is None or _precedence(row) > _precedence(self.largest):
            self.largest = row
        if math.isfinite(row.out_of_place.bus_gbps):
            self.peak_bus_gbps = max(self.peak_bus_gbps, row.out_of_place.bus_gbps)
        self._follow_sweep(row)
        is_one_half = row.in_place is row.out_of_place
        for half in (row.in_place,) if is_one_half else (row.out_of_place, row.in_place):
            if half.wrong is not None:
                self.wrong = (self.wrong or 0) + half.wrong
            if half.deviation is not None:
                deviation = math.inf if math.isnan(half.deviation) else half.deviation
                self.max_deviation = max(self.max_deviation or 0.0, deviation)

    def _follow_sweep(self, row: Row) -> None:
        size, best = self._climb
        best = best if row.size_bytes > size else 0.0
        if self.dip is None and row.size_bytes >= _DIP_FROM_BYTES:
            for half in (row.out_of_place, row.in_place):
                if 0 < half.bus_gbps < _DIP * best:
                    self.dip = Dip(row.size_bytes, half.bus_gbps, best)
        bus = row.out_of_place.bus_gbps
        self._climb = row.size_bytes, bus if best < bus < math.inf else best

    @property
    def ranks(self) -> int | None:
        return sum(host.ranks for host in self.hosts) or None

    @property
    def complete(self) -> bool:
        """Both footer lines are there. A complete run can still have failed."""
        return self.out_of_bounds is not None and self.average_bus_gbps is not None

    @property
    def bus_gbps(self) -> float | None:
        """Out of place, at the largest size that the run reached."""
        bus = self.largest.out_of_place.bus_gbps if self.largest else math.nan
        return bus if math.isfinite(bus) else None

    @property
    def corrupt(self) -> bool:
        if self.wrong or self.out_of_bounds:
            return True
        return self.out_of_bounds is None and (self.max_deviation or 0) >= _GROSS_DEVIATION

    @property
    def collapsed(self) -> bool:
        return (self.bus_gbps or 0) < _COLLAPSE * self.peak_bus_gbps

    @property
    def shortfall(self) -> str | None:
        """Why the run gives no bandwidth that can be judged, if it does not."""
        if self.launch_mistake:
            return "was stopped by a launch mistake"
        if self.copies > 1:
            hosts = f" on {listed([host.name for host in self.hosts])}" if self.hosts else ""
            return (
                f"was {self.copies} separate copies of the program{hosts}, so no data crossed "
                f"between them. {_WITHOUT_MPI}"
            )
        if self.largest is None:
            return "has no result rows: it hung, was killed, or the log is cut off"
        reached = f"{self.largest.size_bytes:,} bytes"
        if not self.complete:
            return f"has no footer after {reached}: it hung, was killed, or the log is cut off"
        planned = _ROUNDED_DOWN * (self.planned_bytes or 0)
        if self.largest.size_bytes < max(planned, self.largest_broken_row or 0):
            return f"has no readable row after {reached}, short of the end of its sweep"
        if self.aborted:
            return "printed its footer, but then one of its processes died"
        if self.ranks == 1:
            return "had a single rank, so no data crossed any link"
        if (self.bus_gbps or 0) <= 0:
            return f"gives no bus bandwidth at {reached}, its largest size"
        return None


@dataclass(frozen=True, slots=True)
class NcclTests:
    runs: tuple[Run, ...]
    log: NcclLog
    findings: tuple[Finding, ...]
    """The log's errors and each run's. Never empty."""


def judged(
    runs: Iterable[Run], log: NcclLog, *, unreadable: str | None = None, leaders: int = 1
) -> NcclTests:
    """`leaders` is how many of one launcher's ranks printed a run, which only rank 0 should."""
    runs = tuple(runs)
    findings = list(log.findings)
    if leaders > 1:
        message = (
            f"{leaders:,} of the launcher's ranks each ran a copy of the program alone, so no data "
            f"crossed between them. {_WITHOUT_MPI}."
        )
        findings.append(Finding(status=Status.WARN, code="SeparateCopies", message=message))
    if log.transport != "socket" and not any(run.gpu_direct for run in runs):
        for status, code, text in _without_gpu_direct(log.gpu_direct):
            findings.append(Finding(status=status, code=code, message=f"NCCL {text}"))
    if unreadable:
        message = f"The nccl-tests output cannot be read in full: {unreadable}."
        findings.append(Finding(status=Status.UNKNOWN, code="Unreadable", message=message))
    elif not runs:
        message = "The log has no nccl-tests results, so it measures nothing."
        findings.append(Finding(status=Status.UNKNOWN, code="NoResults", message=message))
    if not runs and log.transport == "socket" and log.gdrdma is not None:
        status, code, text = _on_sockets(log)
        findings.append(Finding(status=status, code=code, message=f"NCCL {text}"))
    told: Counter[str] = Counter()
    for number, run in enumerate(runs, 1):
        needed_rdma = len(run.hosts) > 1 and not (log.rdma_disabled or log.only_nvlink)
        run.fell_back = run.on_sockets and needed_rdma
        name = f"Run {number}" if len(runs) > 1 else "The run"
        name += f" ({run.collective})" if run.collective else ""
        for status, code, text in _observations(run, log):
            told[code] += 1
            if told[code] <= MAX_FINDINGS_PER_CODE:
                findings.append(Finding(status=status, code=code, message=f"{name} {text}"))
    return NcclTests(runs, log, tuple(findings))


def _observations(run: Run, log: NcclLog) -> Iterator[tuple[Status, str, str]]:
    faults = list(_faults(run, log))
    yield from faults
    if not run.on_sockets:
        yield from _without_gpu_direct(run.gpu_direct)
    if fall := _fall(run):
        text = (
            f"fell from {fall.from_gbps:g} to {fall.bus_gbps:g} GB/s at {fall.size_bytes:,} bytes."
        )
        yield Status.WARN, "BandwidthCollapse", text
    if run.shortfall or run.largest is None:
        if not run.errored:
            code = "SeparateCopies" if run.copies > 1 else "RunIncomplete"
            yield Status.UNKNOWN, code, f"{run.shortfall}."
        return
    result = f"{run.bus_gbps:g} GB/s at {run.largest.size_bytes:,} bytes"
    if run.unlisted_ranks:
        yield (
            Status.WARN,
            "RanksUnlisted",
            f"has no readable line for {run.unlisted_ranks:,} ranks.",
        )
    if run.largest_broken_row is not None:
        yield Status.WARN, "RowUnreadable", "has rows that other output broke up."
    if not run.largest.out_of_place.checked:
        yield Status.WARN, "DataUnchecked", f"reached {result} without checking data; use -c 1."
    elif not faults and not fall:
        yield Status.PASS, "RunCompleted", f"reached {result} with no wrong data."


def _fall(run: Run) -> Dip | None:
    if run.copies > 1:
        return None
    if run.largest and run.bus_gbps and run.collapsed:
        return Dip(run.largest.size_bytes, run.bus_gbps, run.peak_bus_gbps)
    return run.dip


def _without_gpu_direct(by_host: Mapping[str, bool]) -> Iterator[tuple[Status, str, str]]:
    if lacking := sorted(host for host, is_on in by_host.items() if not is_on):
        where = "every host that it logs"
        if len(lacking) < len(by_host):
            where = f"{listed([host or 'one host' for host in lacking])}, unlike the other hosts"
        text = (
            f"sent through host memory, with GPUDirect RDMA off, on {where}. Check that "
            "nvidia-peermem is loaded or DMA-BUF works there, and check NCCL_NET_GDR_LEVEL."
        )
        yield Status.WARN, "GpuDirectOff", text


def _faults(run: Run, log: NcclLog) -> Iterator[tuple[Status, str, str]]:
    if run.corrupt:
        if run.wrong:
            extent = f"{run.wrong:,} wrong elements"
        elif run.out_of_bounds:
            extent = f"{run.out_of_bounds:,} failed checks"
        else:
            extent = f"a deviation of {run.max_deviation:g}"
        yield Status.FAIL, "WrongData", f"returned wrong data: {extent}."
    if run.errored:
        yield Status.FAIL, "RunFailed", f"stopped with an error after {run.row_count} rows."
    if run.below_minimum:
        yield Status.FAIL, "BelowMinimum", "averaged less than its NCCL_TESTS_MIN_BW."
    # A channel in the log proves that data crossed the network, where the hosts are not listed.
    if run.on_sockets and (len(run.hosts) > 1 or log.gdrdma is not None):
        yield _on_sockets(log)


def _on_sockets(log: NcclLog) -> tuple[Status, str, str]:
    if log.rdma_disabled:
        return Status.WARN, "SocketTransport", "used TCP as it was told to, so RDMA is untested."
    if log.only_nvlink:
        return Status.WARN, "SocketTransport", "had only TCP besides NVLink, so RDMA is untested."
    advice = "Check the RDMA devices, the network plugin and NCCL_IB_HCA."
    if log.tcp_provider:
        advice = (
            "libfabric chose its tcp provider. Check the devices with fi_info, and FI_PROVIDER."
        )
    return Status.FAIL, "SocketFallback", f"crossed the network over TCP, not RDMA. {advice}"


def _precedence(row: Row) -> tuple[int, float]:
    bus = row.out_of_place.bus_gbps
    return row.size_bytes, -bus if math.isfinite(bus) else math.inf
