"""What ncclras prints, as text or JSON, and the processes that it singles out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from pydantic import ValidationError

from seatrial_catalog.readers.json_text import json_objects, misshapen
from seatrial_catalog.readers.nccl_ras import NO_ERROR, RasDocument, RasRank

_MAX_REPORTS = 1000
_TOTALS = re.compile(r"(?:^|\s)\d+ +\S+ +\S+ +\d+ +(\d{1,9})$")
_GROUP = re.compile(r"(\d{1,9}) +\d+ +\d+ +[\d-]+ +(\d{1,9}) +\d+ +[A-Z]+ +([A-Z,]+)$")
_HEADING = re.compile(
    r"(?:^|\s)(?:#(\d{1,9})-\d+ \((\w+)\) )?(INCOMPLETE|DEAD|ERROR|MISMATCH|TIMEOUT)$"
)
_PROCESS = re.compile(
    r"(?:Rank (\d{1,9}) .*?by process|Process) (\d{1,9}) on node ([\w.:%-]{1,255})"
)
_COUNTED = re.compile(r"have different (\w+ |collective )?operation counts")
_LAUNCHED = re.compile(
    r"(?:(\d{1,9}) ranks have|Rank \d+ has) (?:launched up to operation (\d{1,19})|not launched)"
)


class RasProblem(Enum):
    DEAD = auto()
    UNRESPONSIVE = auto()
    ERROR = auto()
    COUNTS = auto()
    STATES = auto()
    """The ranks are in different states, as they briefly are when a job starts or ends."""
    SLOW_ANSWER = auto()


class Process(NamedTuple):
    host: str
    """An address."""
    pid: int


@dataclass(slots=True)
class EqualCount:
    """The ranks that have launched the same number of one kind of collective."""

    ranks: int
    listed: list[Process] = field(default_factory=list)
    """The text lists them only where they are few."""


@dataclass(slots=True)
class RasReport:
    communicators: int = 0
    size: int = 0
    """Of the job."""
    complete: bool = False
    troubles: dict[RasProblem, set[Process]] = field(default_factory=dict)
    levels: dict[tuple[str, str], dict[int, EqualCount]] = field(default_factory=dict)
    """By communicator and collective, where the counts differ."""
    ranks: dict[Process, int] = field(default_factory=dict)
    """In a communicator of the whole job."""

    @property
    def unreachable(self) -> set[Process]:
        return set().union(
            *(self.troubles.get(t, ()) for t in (RasProblem.DEAD, RasProblem.UNRESPONSIVE))
        )

    @property
    def behind(self) -> set[Process]:
        """A minority that trails in a communicator. One that leads in another only waits there."""
        behind, ahead = set[Process](), set[Process]()
        for levels in self.levels.values():
            counts = sorted(levels)
            lowest, total = levels[counts[0]], sum(level.ranks for level in levels.values())
            if 2 * lowest.ranks <= total:
                behind.update(lowest.listed)
            ahead.update(process for count in counts[1:] for process in levels[count].listed)
        return behind - ahead


def read_ras_text(text: str) -> list[RasReport]:
    """One for each time that ncclras was run."""
    parts = text.split("Job summary")
    if len(parts) == 1:
        return [_from_text(text)]
    return [_from_text(part) for part in parts[1:][-_MAX_REPORTS:]]


def _from_text(text: str) -> RasReport:
    reader = _TextReader()
    for line in text.split("\n"):
        reader.feed(line[:400].rstrip())
    return reader.result()


class _TextReader:
    def __init__(self) -> None:
        self._report = RasReport()
        self._sizes: dict[str, int] = {}
        self._announced: set[str] = set()
        self._explained: set[str] = set()
        self._in_summary = True
        self._communicator, self._is_whole = "", False
        self._trouble: RasProblem | None = None
        self._levels: dict[int, EqualCount] | None = None
        self._level: EqualCount | None = None

    def feed(self, line: str) -> None:
        report = self._report
        if "Communicators..." in line or "in group" in line:
            self._in_summary = False
        elif self._in_summary and (found := _TOTALS.search(line)):
            report.size = int(found[1])
        elif found := _GROUP.search(line):
            self._sizes[found[1]] = int(found[2])
            self._announced.update(found[3].split(","))
            report.communicators += 1
        elif line.endswith("Warnings"):
            report.complete = True
        elif found := _HEADING.search(line):
            whole = report.size or max(self._sizes.values(), default=-1)
            self._in_summary = False
            self._communicator, self._is_whole = found[2] or "", self._sizes.get(found[1]) == whole
            self._explained.add(found[3])
            self._begin(_TROUBLES.get(found[3]))
        elif found := _COUNTED.search(line):
            self._begin(RasProblem.COUNTS)
            self._levels = report.levels[self._communicator, (found[1] or "").strip()] = {}
        elif "have different status" in line:
            self._begin(RasProblem.STATES)
        elif self._trouble:
            self._read_detail(line, report.troubles[self._trouble])

    def result(self) -> RasReport:
        report = self._report
        whole = {key: levels for key, levels in report.levels.items() if len(levels) > 1}
        report.complete &= self._announced - {"OK"} <= self._explained
        report.complete &= len(whole) == len(report.levels)
        report.complete &= bool(report.troubles) or not self._explained
        report.levels = whole
        return report

    def _begin(self, trouble: RasProblem | None) -> None:
        self._trouble, self._levels, self._level = trouble, None, None
        if trouble:
            self._report.troubles.setdefault(trouble, set())

    def _read_detail(self, line: str, troubled: set[Process]) -> None:
        if self._levels is not None and (found := _LAUNCHED.search(line)):
            self._level = self._levels[int(found[2] or 0)] = EqualCount(int(found[1] or 1))
        if found := _PROCESS.search(line):
            process = Process(found[3], int(found[2]))
            if found[1] and self._is_whole:
                self._report.ranks[process] = int(found[1])
            if self._level:
                self._level.listed.append(process)
            else:
                troubled.add(process)


_TROUBLES = {
    "INCOMPLETE": RasProblem.UNRESPONSIVE,
    "DEAD": RasProblem.DEAD,
    "ERROR": RasProblem.ERROR,
    "TIMEOUT": RasProblem.SLOW_ANSWER,
}


def read_ras_json(text: str) -> tuple[list[RasReport], str | None]:
    """The reports, and why reading stopped early, if it did."""
    documents, problem = json_objects(text)
    reports = []
    for document in documents:
        try:
            if "communicators" in document:
                reports.append(_from_json(RasDocument.model_validate(document)))
        except ValidationError as error:
            return reports, misshapen(error)
    return reports, problem


def _from_json(document: RasDocument) -> RasReport:
    communicators = document.communicators
    everyone = {_process(r) for one in communicators for r in (*one.ranks, *one.missing_ranks)}
    size = max([len(everyone), *(one.size for one in communicators)])
    report = RasReport(len(communicators), size, complete=True)
    for place, communicator in enumerate(communicators):
        ranks = [*communicator.ranks, *communicator.missing_ranks]
        report.complete &= len(ranks) >= communicator.size
        if communicator.size == size:
            report.ranks = {_process(one): one.rank for one in ranks} | report.ranks
        for trouble, one in _troubles(communicator.ranks, communicator.missing_ranks):
            report.troubles.setdefault(trouble, set()).add(_process(one))
        launched: dict[str, dict[int, list[Process]]] = defaultdict(lambda: defaultdict(list))
        for one in communicator.ranks:
            for name, count in one.collective_counts.items():
                launched[name][count].append(_process(one))
        for name, counts in launched.items():
            if len(counts) > 1:
                report.troubles.setdefault(RasProblem.COUNTS, set())
                levels = {count: EqualCount(len(own), own) for count, own in counts.items()}
                report.levels[communicator.hash or str(place), name] = levels
    return report


def _troubles(
    ranks: Sequence[RasRank], missing: Sequence[RasRank]
) -> Iterator[tuple[RasProblem, RasRank]]:
    for one in ranks:
        if one.status and not {one.status.async_error, one.status.init_state} <= set(NO_ERROR):
            yield RasProblem.ERROR, one
    for one in missing:
        if one.status and one.status.considered_dead:
            yield RasProblem.DEAD, one
        else:
            # A process that answers has merely left the communicator.
            answers = one.status and not one.status.unresponsive
            yield RasProblem.STATES if answers else RasProblem.UNRESPONSIVE, one


def _process(rank: RasRank) -> Process:
    return Process(rank.host[:255], rank.pid if rank.host else rank.rank)
