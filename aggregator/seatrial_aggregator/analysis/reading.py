"""What a kind of file must provide, and what reading one gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.goodput.model import TrainingSummary
from seatrial_catalog.readers.goodput.profiles import LogProfiles, load_log_profiles
from seatrial_catalog.readers.jobs.dumps import Dump
from seatrial_catalog.readers.jobs.log import JobLog
from seatrial_catalog.readers.jobs.model import HostFinding
from seatrial_catalog.readers.jobs.ras import RasReport
from seatrial_catalog.readers.json_text import MAX_CHARACTERS
from seatrial_catalog.readers.nccl_runs import Run
from seatrial_catalog.results.findings import Finding

ENVIRONMENT = '"env":'
"""Marks nccl-tests' one-line JSON where it was appended to a log. No reader may quote that line."""


@dataclass(frozen=True, slots=True)
class LogExpectations:
    """What the user knows and the files do not say."""

    ports: ExpectedPorts | None = None
    keep_rows: int = 0
    """Of each nccl-tests run, for a page that draws the sweep."""
    log_profiles: LogProfiles = field(default_factory=load_log_profiles)


@dataclass(frozen=True, slots=True)
class ParsedLog:
    findings: Sequence[Finding]
    details: Mapping[str, JsonValue] = field(default_factory=dict)
    """The kind's own fields of the file's JSON."""
    transport: str | None = None
    runs: Sequence[Run] = ()
    hosts: Mapping[str, Sequence[Finding]] = field(default_factory=dict)
    """The findings about each named host's own hardware."""
    every_host_reports: bool = False
    """Each host that ran the tool properly is in `hosts`, so one that is not gave no result."""
    nic_errors: frozenset[tuple[str, str]] = frozenset()
    local_errors: frozenset[str] = frozenset()
    training: TrainingSummary | None = None
    job: JobLog | None = None
    dump: Dump | None = None
    ras: Sequence[RasReport] = ()
    timed: Sequence[HostFinding] = ()
    """Findings on a host's own hardware, each with its time if the file gives one."""
    last_resort: bool = False
    """Its findings count only if no other kind knows the file."""
    private: bool = False
    """The file may hold secrets, so no other kind may quote from it."""


class Reader(Protocol):
    def feed(self, block: str) -> None:
        """Take the next lines. Every reader sees every block, so most must cost next to nothing."""

    def result(self) -> ParsedLog | None:
        """None if the file is not of this kind."""


@dataclass(frozen=True, slots=True)
class LogKind:
    name: str
    description: str
    precedence: int
    """A file that holds several kinds is named for the lowest, and has the faults of all."""
    reader: Callable[[LogExpectations], Reader]


class Capture:
    """The text from just before a marker on, for a format that is parsed whole."""

    def __init__(self, *markers: str) -> None:
        self._markers = markers
        self._previous = ""
        self._blocks: list[str] = []
        self._size = 0

    def feed(self, block: str) -> None:
        if not self._blocks:
            if not any(marker in block for marker in self._markers):
                self._previous = block
                return
            self._blocks.append(self._previous)
        if self._size <= MAX_CHARACTERS:
            self._blocks.append(block)
            self._size += len(block)

    def text(self) -> str:
        return "".join(self._blocks)


def about(host: str | None, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, saying which host they are about."""
    if not host:
        return list(findings)
    return [each.model_copy(update={"message": f"{host}: {each.message}"}) for each in findings]
