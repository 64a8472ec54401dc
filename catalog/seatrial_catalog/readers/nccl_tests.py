"""The text that nccl-tests prints, with NCCL's log mixed in and a launcher's tags before it."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from seatrial_catalog.readers.lines import plain
from seatrial_catalog.readers.nccl_log import NcclLogReader
from seatrial_catalog.readers.nccl_runs import Host, NcclTests, Run, judged
from seatrial_catalog.readers.nccl_settings import SettingsReader
from seatrial_catalog.readers.nccl_table import PendingRow, TableColumns, begin_row, read_header

MAX_RUNS = 10_000
MAX_KEPT_ROWS = 10_000
_MAX_HOSTS = 200_000
"""Over all runs, with runs on the same hosts counted once."""

_TAG = re.compile(r"\[[\w@.-]{1,80},\d+\]<stdout>|^\s*(?:\d+|[A-Za-z][\w.-]*):(?=\s)")
_PROGRAM = re.compile(r"Collective test starting:\s+(?:\S*/)?(\w{1,40}?)_perf")
_SWEEP = re.compile(r"minBytes\s+(\d{1,20})\s+maxBytes\s+(\d{1,20})\s+step:\s+(\d{1,20})\((\w)")
_REDUCED = re.compile(r"Reducing maxBytes to (\d{1,20})")
_DEVICE = re.compile(
    r"Rank\s+(\d{1,9})\s+(?:Group\s+(\d{1,9})\s+)?(?:Pid\s+\d+\s+)?on\s+(\S{1,255})\s+"
    r"device\s+\d+\s+\[[^\]]{0,32}\]\s*(.{0,80})"
)
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*:\s*(\d{1,20})\s+(OK|FAILED)")
_AVERAGE = re.compile(r"Avg bus bandwidth\s*:\s*(-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|nan|inf))(.*)")


class _Part(IntEnum):
    """The parts of a run's output, in order. Going back means that another run has begun."""

    VERSION = auto()
    PROGRAM = auto()
    SWEEP = auto()
    DEVICES = auto()
    TABLE = auto()
    OUT_OF_BOUNDS = auto()
    AVERAGE = auto()


@dataclass(slots=True)
class _OpenRun:
    part: _Part
    settings: SettingsReader
    run: Run = field(default_factory=Run)
    sweep: tuple[int, int, int] | None = None
    """First size, factor and step."""
    hosts: dict[str, tuple[int, str]] = field(default_factory=dict)
    layout: TableColumns | None = None
    row: PendingRow | None = None


def read_nccl_tests(lines: Iterable[str]) -> NcclTests:
    reader = NcclTestsReader()
    for line in lines:
        reader.feed(plain(line))
    return reader.result()


class NcclTestsReader:
    """Takes `plain` lines one at a time, in bounded memory."""

    def __init__(self, *, keep_rows: int = MAX_KEPT_ROWS) -> None:
        self._log = NcclLogReader()
        self._runs: list[Run] = []
        # A build without MPI prints one run per process, and only the tags tell them apart.
        self._open: dict[str, _OpenRun] = {}
        self._latest: _OpenRun | None = None
        self._placements: dict[tuple[Host, ...], tuple[Host, ...]] = {}
        self._host_count = 0
        self._rows_to_keep = keep_rows
        self._sockets_ahead = False
        self._settings_ahead = SettingsReader()
        self._overflowed = False

    def feed(self, line: str) -> None:
        if self._overflowed:
            if ":" in line:  # Every error has one, and rows have none of their own.
                self._log.feed(line)
        elif "NCCL INFO" in line:
            self._read_log(line)
            # Rows are padded with spaces, so a log line with none before it broke into no row.
            if line.find("  ", 0, line.find("NCCL INFO")) >= 0:
                self._read_row(line)
        elif not self._read_heading(line):
            whole_row = self._read_row(line)
            if not whole_row or "NCCL" in line or "Test " in line:
                self._read_log(line)

    @property
    def in_table(self) -> bool:
        """Whether a row may come next. Rows hold no word that a caller could watch for."""
        return self._latest is not None and self._latest.part is _Part.TABLE

    def result(self) -> NcclTests:
        for open_run in self._open.values():
            self._close(open_run)
        self._open.clear()
        limit = f"only its first {len(self._runs):,} runs fit within the limits"
        return judged(
            self._runs, self._log.result(), unreadable=limit if self._overflowed else None
        )

    def _read_log(self, line: str) -> None:
        failure = self._log.feed(line)
        if " set " in line:
            is_running = self._latest and not self._latest.run.complete
            (self._latest.settings if self._latest and is_running else self._settings_ahead).feed(
                line
            )
        on_sockets = "via NET/Socket" in line or "Using network Socket" in line
        if failure is None and not on_sockets:
            return
        run = self._latest.run if self._latest and not self._latest.run.complete else None
        if run is None:
            self._sockets_ahead |= on_sockets
        elif failure is None:
            run.on_sockets = True
        else:
            run.errored = True
            if failure and failure not in run.failed_hosts and len(run.failed_hosts) < 64:
                run.failed_hosts += (failure,)

    def _read_heading(self, line: str) -> bool:
        if "Rank" in line and (device := _DEVICE.search(line)):
            self._read_device(line, device)
        elif "algbw" in line and (layout := read_header(line)):
            open_run = self._enter(line, _Part.TABLE)
            open_run.layout = layout
        elif "Bytes" in line:
            return self._read_sweep(line)
        elif "nccl-tests version" in line:
            self._enter(line, _Part.VERSION)
        elif "starting" in line and (program := _PROGRAM.search(line)):
            self._enter(line, _Part.PROGRAM).run.collective = sys.intern(program[1])
        elif "bounds" in line and (checks := _OUT_OF_BOUNDS.search(line)):
            failed = max(int(checks[1]), int(checks[2] == "FAILED"))
            self._enter(line, _Part.OUT_OF_BOUNDS).run.out_of_bounds = failed
        elif "Avg" in line and (average := _AVERAGE.search(line)):
            run = self._enter(line, _Part.AVERAGE).run
            run.average_bus_gbps, run.below_minimum = float(average[1]), "FAILED" in average[2]
        else:
            return False
        return True

    def _read_sweep(self, line: str) -> bool:
        if sweep := _SWEEP.search(line):
            open_run = self._enter(line, _Part.SWEEP)
            first, last, step = map(int, sweep.groups()[:3])
            open_run.sweep = (first, step, 0) if sweep[4] == "f" else (first, 0, step)
        elif reduced := _REDUCED.search(line):
            open_run, last = self._enter(line, _Part.DEVICES, repeats=True), int(reduced[1])
        else:
            return False
        if open_run.sweep:
            first, factor, step = open_run.sweep
            open_run.run.planned_bytes = _sweep_end(first, last, factor=factor, step=step)
        return True

    def _read_device(self, line: str, device: re.Match[str]) -> None:
        rank, group, host, gpu = device.groups()
        latest = self._latest
        # In the oldest builds each rank prints its own line, under its own tag.
        if int(rank) and latest and latest.part is _Part.DEVICES and _tag(line) not in self._open:
            open_run = latest
        else:
            open_run = self._enter(line, _Part.DEVICES, repeats=int(rank) > 0)
        if host in open_run.hosts or self._host_count + len(open_run.hosts) < _MAX_HOSTS:
            open_run.hosts[host] = (open_run.hosts.get(host, (0, ""))[0] + 1, gpu)
        else:
            self._overflowed = True
        open_run.run.groups = max(open_run.run.groups, int(group or 0) + 1)

    def _read_row(self, line: str) -> bool:
        open_run = self._open.get(_tag(line))
        in_table = open_run is not None and open_run.part is _Part.TABLE
        begun = begin_row(line, open_run.layout if open_run and in_table else None)
        # Outside a table, only a whole row is told from other text that looks like a beginning.
        if begun and (in_table or begun.finished()):
            open_run = self._enter(line, _Part.TABLE, repeats=True)
            _abandon_row(open_run)
            open_run.row = begun
        elif open_run and open_run.row:
            open_run.row.resume(line)
            if len(open_run.row.cells) > 32:
                _abandon_row(open_run)
        if open_run is None or open_run.row is None or (row := open_run.row.finished()) is None:
            return False
        open_run.row = None
        self._rows_to_keep -= 1
        open_run.run.add_row(row, keep=self._rows_to_keep >= 0)
        return True

    def _enter(self, line: str, part: _Part, *, repeats: bool = False) -> _OpenRun:
        tag = _tag(line)
        open_run = self._open.get(tag)
        if open_run is None or part < open_run.part or (part == open_run.part and not repeats):
            if open_run:
                self._close(open_run)
            run = Run(on_sockets=self._sockets_ahead)
            open_run = self._open[tag] = _OpenRun(part, self._settings_ahead, run)
            self._sockets_ahead, self._settings_ahead = False, SettingsReader()
            if len(self._runs) < MAX_RUNS:
                self._runs.append(open_run.run)
            else:
                self._overflowed = True
        open_run.part, self._latest = part, open_run
        return open_run

    def _close(self, open_run: _OpenRun) -> None:
        _abandon_row(open_run)
        hosts = tuple(
            Host(sys.intern(name), ranks, sys.intern(gpu))
            for name, (ranks, gpu) in open_run.hosts.items()
        )
        if hosts not in self._placements:
            self._placements[hosts] = hosts
            self._host_count += len(hosts)
        open_run.run.hosts = self._placements.get(hosts, hosts)
        open_run.run.settings = open_run.settings.settings
        open_run.run.mixed_settings = open_run.settings.mixed


def _sweep_end(first: int, last: int, *, factor: int = 0, step: int = 0) -> int | None:
    """The largest size in a sweep from `first` to at most `last`."""
    if not 0 < first <= last:
        return None
    if factor > 1:
        while first * factor <= last:
            first *= factor
        return first
    return last - (last - first) % step if step > 0 else None


def _tag(line: str) -> str:
    tag = _TAG.search(line, 0, 200) if ":" in line else None
    return tag[0].strip() if tag else ""


def _abandon_row(open_run: _OpenRun) -> None:
    if open_run.row:
        run = open_run.run
        run.largest_broken_row = max(run.largest_broken_row or 0, open_run.row.size_bytes)
        open_run.row = None
