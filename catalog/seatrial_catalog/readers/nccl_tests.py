"""The text that nccl-tests prints, with NCCL's log mixed in and a launcher's tags before it."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto

from seatrial_catalog.readers.lines import plain
from seatrial_catalog.readers.nccl_copies import Piece, joined
from seatrial_catalog.readers.nccl_log import (
    ErrorLine,
    NcclLogReader,
    NetworkChannel,
    TcpProvider,
    note_channel,
)
from seatrial_catalog.readers.nccl_runs import Host, NcclTests, Run, judged
from seatrial_catalog.readers.nccl_settings import SettingsReader
from seatrial_catalog.readers.nccl_table import (
    PendingRow,
    TableColumns,
    begin_row,
    read_header,
    size_of_unknown_row,
)

MAX_RUNS = 10_000
MAX_KEPT_ROWS = 10_000
_MAX_HOSTS = 200_000
"""Over all runs, with runs on the same hosts counted once."""

_TAG = re.compile(r"\[[\w@.-]{1,80},\d+\]<stdout>|^\s*(?:\d+|[A-Za-z][\w.-]*):(?=\s)")
_INNER_TAG = re.compile(
    r"(?:[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4})?"
    r"\[(?:\d{1,20},\d+\]<stdout>:|[\w@.-]{1,80},\d+\]<stdout>: ?)"
)
"""Open MPI tags each piece of output that it is handed, and not each line."""
_RANK_TAG = re.compile(r"(\[.*,)\d+\]<stdout>|\d+:")
ABORT_MARKERS = (
    "signal",
    "Signal",
    "error: ",
    "non-zero",
    "core dumped",
    "Segmentation",
    "BAD TERM",
)
_ABORT = re.compile(
    r"exited on signal \d|Process received signal|Caught signal \d|\(core dumped\)"
    r"|Segmentation fault|returned a non-zero exit code|exited with non-zero status"
    r"|srun: error: .{0,300}tasks? [\d,-]+: |error: \*\*\* .{0,300}CANCELLED AT|BAD TERMINATION"
    r"|died from signal \d|pid \d+: Test failure"
)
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
    piece: Piece
    gpu_direct: dict[str, bool] = field(default_factory=dict)
    ranks: int = 0
    has_mistake: bool = False
    has_own_error: bool = False
    """One that no launch mistake accounts for."""
    sweep: tuple[int, int, int] | None = None
    """First size, factor and step."""
    hosts: dict[str, tuple[int, str]] = field(default_factory=dict)
    layout: TableColumns | None = None
    row: PendingRow | None = None

    @property
    def run(self) -> Run:
        return self.piece.run


def read_nccl_tests(lines: Iterable[str]) -> NcclTests:
    reader = NcclTestsReader()
    for line in lines:
        reader.feed(plain(line))
    return reader.result()


class NcclTestsReader:
    """Takes `plain` lines one at a time, in bounded memory."""

    def __init__(self, *, keep_rows: int = MAX_KEPT_ROWS) -> None:
        self._log = NcclLogReader()
        self._pieces: list[Piece] = []
        # A build without MPI prints one run per process, and only the tags tell them apart.
        self._open: dict[str, _OpenRun] = {}
        self._latest: _OpenRun | None = None
        self._placements: dict[tuple[Host, ...], tuple[Host, ...]] = {}
        self._host_count = self._noted_hosts = 0
        self._rows_to_keep = keep_rows
        self._sockets_ahead = self._tcp_provider_ahead = False
        self._settings_ahead = SettingsReader()
        self._overflowed = False

    def feed(self, line: str) -> None:
        if (first := line.find("<stdout>")) >= 0 and line.find("<stdout>", first + 1) >= 0:
            line = line[:first] + _INNER_TAG.sub("", line[first:])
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
                if self._latest and _ABORT.search(line):
                    self._latest.run.aborted = True

    @property
    def has_runs(self) -> bool:
        return self._latest is not None

    @property
    def in_table(self) -> bool:
        """Whether a row may come next. Rows hold no word that a caller could watch for."""
        return self._latest is not None and self._latest.part is _Part.TABLE

    def result(self) -> NcclTests:
        for open_run in self._open.values():
            self._close(open_run)
        self._open.clear()
        log = self._log.result()
        for piece in self._pieces:
            # The plugin may have chosen a provider, and NCCL another network.
            piece.run.on_sockets |= piece.tcp_provider and log.transport == "socket"
        limit = f"only its first {len(self._pieces):,} runs fit within the limits"
        return judged(
            joined(self._pieces),
            log,
            unreadable=limit if self._overflowed else None,
            leaders=_leaders(self._pieces),
        )

    def _read_log(self, line: str) -> None:
        said = self._log.feed(line)
        if " set " in line:
            is_running = self._latest and not self._latest.run.complete
            (self._latest.settings if self._latest and is_running else self._settings_ahead).feed(
                line
            )
        on_sockets = "via NET/Socket" in line or "Using network Socket" in line
        if said is None and not on_sockets:
            return
        open_run = self._latest
        if open_run is None or open_run.run.complete:
            self._sockets_ahead |= on_sockets
            self._tcp_provider_ahead |= isinstance(said, TcpProvider)
            return
        open_run.run.on_sockets |= on_sockets
        if isinstance(said, NetworkChannel):
            note_channel(open_run.gpu_direct, said)
        elif isinstance(said, TcpProvider):
            open_run.piece.tcp_provider = True
        elif said:
            _note_error(open_run, said)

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
            open_run.piece.has_banner = True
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
        open_run.ranks = max(open_run.ranks, int(rank) + 1)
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
        elif open_run and in_table and (size := size_of_unknown_row(line)) is not None:
            open_run.run.largest_broken_row = max(open_run.run.largest_broken_row or 0, size)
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
            piece = Piece(
                Run(on_sockets=self._sockets_ahead),
                tag,
                is_headless=part > _Part.SWEEP,
                tcp_provider=self._tcp_provider_ahead,
            )
            open_run = self._open[tag] = _OpenRun(part, self._settings_ahead, piece)
            self._sockets_ahead = self._tcp_provider_ahead = False
            self._settings_ahead = SettingsReader()
            if len(self._pieces) < MAX_RUNS:
                self._pieces.append(piece)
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
        open_run.run.unlisted_ranks = max(open_run.ranks - (open_run.run.ranks or 0), 0)
        if not all(open_run.gpu_direct.values()) and self._noted_hosts < _MAX_HOSTS:
            open_run.run.gpu_direct = open_run.gpu_direct
            self._noted_hosts += len(open_run.gpu_direct)


def _note_error(open_run: _OpenRun, error: ErrorLine) -> None:
    run = open_run.run
    open_run.has_mistake |= error.is_launch_mistake
    open_run.has_own_error |= not (error.is_launch_mistake or error.is_echo)
    run.launch_mistake = open_run.has_mistake and not open_run.has_own_error
    run.errored = not run.launch_mistake
    if run.launch_mistake:
        run.failed_hosts = ()
    elif error.host and error.host not in run.failed_hosts and len(run.failed_hosts) < 64:
        run.failed_hosts += (error.host,)


def _leaders(pieces: Iterable[Piece]) -> int:
    """The most ranks of one job that each printed a list of devices."""
    tags = {piece.tag for piece in pieces if piece.has_banner and piece.run.hosts}
    jobs = Counter(ranked[1] for tag in tags if (ranked := _RANK_TAG.fullmatch(tag)))
    return max(jobs.values(), default=1)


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
