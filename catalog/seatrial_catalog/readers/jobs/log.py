"""A job's own log: the failures that its ranks and launchers report, and where the ranks ran."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import re2

from seatrial_catalog.readers.host_names import lines_by_prefix, may_be_a_host, short_name
from seatrial_catalog.readers.jobs.model import WAITS, Collective, JobEvent, Sign
from seatrial_catalog.readers.jobs.placement import MAX_RANKS, Placement
from seatrial_catalog.readers.jobs.times import time_on
from seatrial_catalog.readers.lines import excerpt, load_table

MAX_REPORTS = 32_768
"""Of each sign in one log, and one for each rank and peer."""
_MAX_LINE = 2000
_TAIL, _TAIL_LINES = 1 << 16, 40
_MOST_LOCAL_RANKS = 16

_NAME = r"[A-Za-z0-9][\w.-]{0,252}"
_OTHER_LINES = (
    r"Traceback \(most recent call last\)|Exception ignored in"
    r"|NCCL INFO .*(?:\brank \d+ n[rR]anks \d+|Bootstrap ?: Using| OOB )"
    r"|(?:time|host|rank|exitcode) +: \S|Sending process \d+ closing signal"
    r"|ut of memory: Killed process \d|failed \(exitcode: |[Ll]ast enqueued (?:NCCL )?work: "
    r"|exits with return code = "
    r"|\b(?:world[_ ]size|WORLD_SIZE)(?: ?[=:] ?| \.{3,} )\d|\[Gloo\] Rank \d+ is connected"
)
_TORCH = re.compile(
    r"\[rank\d+\]|\btorch[./]|ProcessGroup(?:NCCL|Gloo)|Watchdog caught|RuntimeError: |Error: Rank "
)
"""nccl-tests and other tools print some of the same errors, and their files are not a job's."""
_RANK = re.compile(r"\[rank ?(\d{1,6})\]:")
_LESSER_RANK = re.compile(
    r"\[\d+,(\d{1,6})\]<std|(?:\(default_pg\) |PG 0 |Error: |process )[Rr]ank (\d{1,6})\b"
)
# In a subgroup this is the rank within the group, so it serves only where nothing else does.
_GROUP_RANK = re.compile(r"\[Rank (\d{1,6})\]")
_PROCESS = re.compile(rf"(?<![\w.-])({_NAME}):(\d{{1,9}}):\d+ \[-?\d+\] ")
_HOST = re.compile(
    rf"srun: error: (?:Node failure on )?({_NAME})(?:: task|$)"
    rf"|(?:\bnode: |on node (?=\S+ exited))({_NAME})"
)
_PREFIX = re.compile(r"((?=[\w.-]*\d)[A-Za-z][\w.-]{0,252}): ")
_LEAST_PREFIXED_LINES = 3
"""pdsh marks every line of a host, and the shortest traceback has this many."""
_SLURM_MARKS = ("srun: ", "slurmstepd", " CANCELLED AT ")
_STEP_HOST = re.compile(rf"slurmstepd-({_NAME}): ")
_PEER = re.compile(r"(?:peer|onnect to|Read error) \[?([\w.:%-]{1,255}?)(?:<\d+>|\]:\d)")
_COMMUNICATOR = re.compile(r"\brank (\d{1,6}) n[rR]anks (\d{1,6})")
_ADDRESS = re.compile(r"(?:Bootstrap ?: Using|OOB) (?:\[0\])?[\w.-]+:([\w.:%-]{1,64})<")
_WORLD = re.compile(r"\b(?<!parallel )(?:world[_ ]size|WORLD_SIZE)(?: ?[=:] ?| \.+ )(\d{1,6})\b")
_GLOO_PEERS = re.compile(r"\[Gloo\] Rank \d+ is connected to (\d{1,6}) peer")
_WORK = re.compile(r"SeqNum=(\d{1,18}), OpType=(\w{1,40})")
_WAITED = re.compile(r"(?:ran for|waiting|after|monitoredBarrier in) (\d{1,9}) ?m(?:illi)?s")
_ABSENT = re.compile(r"Ranks? ([\d, ]{1,1000}) failed to pass monitoredBarrier")
_COUNTS = re.compile(
    r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,18}),.{0,60}?"
    r"last completed (?:NCCL )?work: (-?\d{1,18})"
)
_GROUP = re.compile(r"PG (?:GUID |(?=\d))(\w{1,64})")
_FIELD = re.compile(r"(?:^|[\s:\]])(time|host|rank|exitcode) +: (\S+)(?: \(\w+: (\d{1,9})\))?")
_FAILED = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank: \d+ \(pid: (\d{1,9})\)")
_DEEPSPEED_EXIT = re.compile(r"sigkill_handler\].* exits with return code = (-?\d{1,3})")
_STARVED = re.compile(r"ut of memory: Killed process (\d{1,9})")
_CLOSED = re.compile(r"Sending process (\d{1,9}) closing signal")
_SAYING = re.compile(r"NCCL WARN |(?=\b[\w.]*[A-Za-z](?:Error|Exception)\b)")
_SOURCE_FILE = re.compile(r"\[[^\s\]]{1,300}\.(?:cc|cpp|h):\d+\] ")
_EXITS = {-9: Sign.KILLED, -6: Sign.ABORTED} | dict.fromkeys((-4, -7, -8, -11), Sign.CRASHED)
_SENT_BY_OTHERS = (-15, -2, -1, 0)
_AT_ANY_EXIT = WAITS | {Sign.NO_CONNECTION, Sign.TERMINATED, Sign.TIME_LIMIT}
"""What may also be reported as a job that has finished comes apart."""
_CAN_BE_CAUGHT = (Sign.EXCEPTION, Sign.GPU_OUT_OF_MEMORY)
_NCCL_MAY_SURVIVE = (Sign.NIC_ERROR, Sign.PEER_LOST, Sign.NO_CONNECTION)
_PROGRESS = re.compile(rb"(?i)\b(?:step|iter|iteration|loss)\b[^\n]*")
_STEPS_TO_OUTLIVE = 5
_OF_THE_WHOLE_JOB = (Sign.PREEMPTED, Sign.TIME_LIMIT, Sign.TERMINATED)


@dataclass(frozen=True, slots=True)
class LoggedEvent:
    """An event as its line gives it, before it is joined with the other files."""

    event: JobEvent
    pid: int | None = None
    waited_seconds: float = 0
    collective: Collective | None = None
    uncaught: bool = False
    """torch puts the rank before an exception only if it ends the process."""
    is_warning: bool = False
    """The line alone does not say that anything ended."""


class WorkCounts(NamedTuple):
    enqueued: int
    completed: int


@dataclass(slots=True)
class JobLog:
    reports: list[LoggedEvent] = field(default_factory=list)
    placement: Placement = field(default_factory=Placement)
    counts: dict[tuple[str, int], WorkCounts] = field(default_factory=dict)
    """By group and rank, as the watchdog logs them."""
    absent: set[int] = field(default_factory=set)
    """The ranks that a monitored barrier names."""
    killed_for_memory: set[int] = field(default_factory=set)
    """The pids that a kernel log names."""
    from_torch: bool = False
    from_slurm: bool = False
    last_time: datetime | None = None
    outlived: int = 0
    """How many of the first reports were followed by more steps of training."""

    def after_success(self) -> "JobLog":
        """For a job that finished training: what went wrong afterwards, and any bad memory."""
        reports = [
            one
            for place, one in enumerate(self.reports)
            if one.event.sign is Sign.GPU_MEMORY_ERROR
            or (place >= self.outlived and one.event.sign not in _AT_ANY_EXIT and not _caught(one))
        ]
        return replace(self, reports=reports, outlived=0)


class _Rule(NamedTuple):
    sign: Sign | None
    pattern: re.Pattern[str]


class JobLogReader:
    """Takes blocks of whole `plain` lines, in bounded memory."""

    def __init__(self, *, host: str | None = None) -> None:
        self._host = host
        self._log = JobLog()
        self._seen: set[object] = set()
        self._per_sign: Counter[Sign] = Counter()
        self._in_traceback = self._ignoring = False
        self._closed: set[int] = set()
        self._failure: dict[str, tuple[str, str | None]] = {}
        self._tail = "", ""
        self._last_failure = ""
        self._steps_since = 0
        self._block = ""
        self._block_prefixes: set[str] | None = None
        self._prefixes: set[str] = set()
        if host:
            self._log.placement.add_host(host)

    def feed(self, block: str) -> None:
        self._block, self._block_prefixes = block, None
        for before, line in _marked_lines(block):
            self._count_steps(before)
            known = len(self._log.reports)
            self._read(line)
            if len(self._log.reports) > known:
                self._steps_since = 0
        self._block = ""
        self._tail = self._tail[1][-_TAIL:], block[-_TAIL:]

    def result(self) -> JobLog:
        log = self._log
        if log.reports:
            tail = [line[:_MAX_LINE] for line in "".join(self._tail).split("\n") if line.strip()]
            log.last_time = next(filter(None, map(time_on, tail[: -_TAIL_LINES * 5 : -1])), None)
            # A program may catch an exception, log it and go on.
            caught = all(map(_caught, log.reports))
            if caught and self._last_failure not in map(str.rstrip, tail[-_TAIL_LINES:]):
                log.reports = []
        return log

    def _count_steps(self, text: memoryview) -> None:
        """Steps that follow a warning show that the job got over it."""
        log = self._log
        if log.outlived == len(log.reports):
            return
        self._steps_since += len(list(islice(_PROGRESS.finditer(text), _STEPS_TO_OUTLIVE)))
        if self._steps_since >= _STEPS_TO_OUTLIVE:
            recent = log.reports[log.outlived :]
            log.reports[log.outlived :] = [one for one in recent if not one.is_warning]
            log.outlived = len(log.reports)
            for one in filter(attrgetter("is_warning"), recent):
                event = one.event
                self._seen.discard((event.sign, (event.rank, event.host, event.peer, one.pid)))

    def _read(self, line: str) -> None:
        log = self._log
        tagged, process = _RANK.search(line), _PROCESS.search(line)
        rank = _number(tagged or _LESSER_RANK.search(line))
        host = self._host or (process[1] if process else self._host_on(line))
        if rank is not None:
            log.placement.add_rank(rank, host)
        if "NCCL INFO" in line and "NCCL WARN" not in line:
            if process and host:
                self._read_info(line, host, int(process[2]))
            return
        log.from_torch = log.from_torch or bool(_TORCH.search(line))
        log.from_slurm = log.from_slurm or any(mark in line for mark in _SLURM_MARKS)
        if "Traceback (most" in line or "Exception ignored in" in line:
            self._ignoring |= "Exception ignored in" in line
            self._in_traceback = True
        elif rule := next((rule for rule in _rules() if rule.pattern.search(line)), None):
            ignored, self._ignoring = self._ignoring, False
            is_exception = rule.sign is Sign.EXCEPTION
            if rule.sign and not (is_exception and (ignored or not (tagged or self._in_traceback))):
                pid = int(process[2]) if process else None
                self._read_failure(rule, line, rank, host, pid, uncaught=bool(tagged))
        elif (counts := _COUNTS.search(line)) and (group := _GROUP.search(line)):
            if rank is not None and len(log.counts) < MAX_RANKS:
                log.counts[group[1], rank] = WorkCounts(int(counts[1]), int(counts[2]))
        else:
            self._read_launcher(line, host)

    def _host_on(self, line: str) -> str | None:
        prefix = _PREFIX.match(line)
        # torch's mark starts the program's line, so only a launcher puts a word before it.
        if (
            prefix
            and may_be_a_host(prefix[1])
            and (_RANK.match(line, prefix.end()) or self._is_a_hosts_prefix(prefix[1]))
        ):
            return prefix[1]
        return _text(_HOST.search(line))

    def _is_a_hosts_prefix(self, word: str) -> bool:
        """A program may start one of its own lines with any `word1:`."""
        if word in self._prefixes or short_name(word) in self._log.placement.hosts:
            return True
        if self._block_prefixes is None:
            counts = lines_by_prefix(self._block)
            is_all_prefixed = counts.total() >= sum(map(bool, self._block.split("\n")))
            least = 1 if is_all_prefixed else _LEAST_PREFIXED_LINES
            self._block_prefixes = {one for one, count in counts.items() if count >= least}
            if len(self._prefixes) < MAX_RANKS:
                self._prefixes |= self._block_prefixes
        return word in self._block_prefixes

    def _read_info(self, line: str, host: str, pid: int) -> None:
        placement = self._log.placement
        if found := _COMMUNICATOR.search(line):
            placement.add_process(host, pid, rank=int(found[1]), size=int(found[2]))
        elif found := _ADDRESS.search(line):
            placement.add_host(host)
            placement.add_address(found[1], host)

    def _read_failure(
        self,
        rule: _Rule,
        line: str,
        rank: int | None,
        host: str | None,
        pid: int | None,
        *,
        uncaught: bool,
    ) -> None:
        assert rule.sign
        self._last_failure = line
        if rule.sign in _OF_THE_WHOLE_JOB:
            rank = host = None
        elif rule.sign is Sign.NODE_FAILED:
            # The line that cancels the job names the host of the batch script.
            host = None if "CANCELLED" in line else _text(_HOST.search(line, line.find("srun:")))
        elif rank is None and rule.sign in WAITS:
            rank = _number(_GROUP_RANK.search(line))
        elif rule.sign is Sign.HOST_OUT_OF_MEMORY:
            host = host or _text(_STEP_HOST.search(line))
        if (absent := _ABSENT.search(line)) and len(self._log.absent) < MAX_RANKS:
            self._log.absent.update(map(int, re.findall(r"\d{1,6}", absent[1])))
        peer = _text(_PEER.search(line))
        if not self._is_new(rule.sign, rank, host, peer, pid):
            return
        work, waited = _WORK.search(line), _WAITED.search(line)
        text = _saying(rule, line)
        event = JobEvent(
            sign=rule.sign, rank=rank, host=host, peer=peer, at=time_on(line), text=text
        )
        seconds, is_warning = int(waited[1]) / 1000 if waited else 0, _is_warning(rule.sign, line)
        report = LoggedEvent(event, pid, seconds, uncaught=uncaught, is_warning=is_warning)
        if work:
            collective = Collective(operation=work[2].lower().strip("_"), sequence=int(work[1]))
            report = replace(report, collective=collective)
        self._log.reports.append(report)

    def _read_launcher(self, line: str, host: str | None) -> None:
        if found := _FIELD.search(line):
            if found[1] == "time":
                self._failure = {}
            self._failure[found[1]] = found[2], found[3]
            if found[1] == "exitcode":
                self._end_failure()
        elif found := _CLOSED.search(line):
            if len(self._closed) < MAX_RANKS:
                self._closed.add(int(found[1]))
        elif found := _STARVED.search(line):
            if len(self._log.killed_for_memory) < MAX_RANKS:
                self._log.killed_for_memory.add(int(found[1]))
        elif found := _FAILED.search(line):
            self._exit(int(found[1]), int(found[2]), None, host, time_on(line))
        elif found := _DEEPSPEED_EXIT.search(line):
            self._exit(int(found[1]), 0, None, host, time_on(line))
        elif found := _WORLD.search(line):
            self._log.placement.add_world(int(found[1]))
        elif found := _GLOO_PEERS.search(line):
            self._log.placement.add_world(int(found[1]) + 1)

    def _end_failure(self) -> None:
        """One entry of torchrun's summary. Its root cause is only the first on that one host."""
        fields, self._failure = self._failure, {}
        try:
            (code, pid), (number, local) = fields["exitcode"], fields["rank"]
            rank, status = int(number), int(code)
        except (KeyError, ValueError):
            return
        host = self._host or fields.get("host", ("",))[0][:253] or None
        for before in range(min(int(local or 0), _MOST_LOCAL_RANKS) + 1):
            self._log.placement.add_rank(rank - before, host)
        self._exit(status, int(pid or 0), rank, host, time_on(fields.get("time", ("",))[0]))

    def _exit(
        self, status: int, pid: int, rank: int | None, host: str | None, at: datetime | None
    ) -> None:
        self._log.from_torch = True
        if status in _SENT_BY_OTHERS or pid in self._closed:
            return
        sign = _EXITS.get(status, Sign.EXITED)
        if self._is_new(sign, rank, host, None, pid):
            event = JobEvent(sign=sign, rank=rank, host=host, at=at, text=f"exitcode: {status}")
            self._log.reports.append(LoggedEvent(event, pid))

    def _is_new(self, sign: Sign, *who: object) -> bool:
        if (sign, who) in self._seen or self._per_sign[sign] >= MAX_REPORTS:
            return False
        self._seen.add((sign, who))
        self._per_sign[sign] += 1
        return True


def _caught(report: LoggedEvent) -> bool:
    return report.event.sign in _CAN_BE_CAUGHT and not report.uncaught


def _is_warning(sign: Sign, line: str) -> bool:
    if sign is Sign.GPU_OUT_OF_MEMORY:
        return "Error" not in line and "NCCL" not in line
    return sign in _NCCL_MAY_SURVIVE and "NCCL WARN" in line and "async fatal" not in line


def _saying(rule: _Rule, line: str) -> str:
    """The line without what launchers and loggers put before it."""
    matched = rule.pattern.search(line)
    start = matched.start() if matched else 0
    if (opening := _SAYING.search(line)) and opening.start() <= start + 3:
        start = opening.end()
    return excerpt(_SOURCE_FILE.sub("", line[start:]))


def _text(found: re.Match[str] | None) -> str | None:
    return next(filter(None, found.groups()), None) if found else None


def _number(found: re.Match[str] | None) -> int | None:
    text = _text(found)
    return int(text) if text else None


def _marked_lines(block: str) -> Iterator[tuple[memoryview, str]]:
    """Each with the text since the one before. The last line is empty, and has the rest."""
    data, position = block.encode(errors="replace"), 0
    while found := _any_line().search(data, position):
        start = data.rfind(b"\n", 0, found.start()) + 1
        before = memoryview(data)[position:start]
        position = data.find(b"\n", found.end()) + 1 or len(data)
        line = data[start : min(position, start + _MAX_LINE)].decode(errors="replace").rstrip()
        # nccl-tests' JSON holds the job's environment, which must not be quoted.
        if data.find(b'"env":', start, position) < 0:
            yield before, line
    yield memoryview(data)[position:], ""


@cache
def _rules() -> tuple[_Rule, ...]:
    return tuple(
        _Rule(
            row["sign"] and Sign(row["sign"]),
            re.compile("|".join(row["patterns"])),
        )
        for row in load_table("job_signs")
    )


@cache
def _any_line() -> Any:
    options = re2.Options()
    options.max_mem, options.never_capture, options.never_nl = 64 << 20, True, True
    patterns = [_OTHER_LINES, *(rule.pattern.pattern for rule in _rules())]
    return re2.compile(f"(?m){'|'.join(patterns)}".encode(), options)
