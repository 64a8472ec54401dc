"""Kernel logs. A healthy one has no event to be known by, so it is known by its lines' form."""

import re
from collections.abc import Iterator
from datetime import datetime

from pydantic import JsonValue

from seatrial_aggregator.analysis.reading import (
    ENVIRONMENT,
    LogExpectations,
    LogKind,
    ParsedLog,
    about,
)
from seatrial_catalog.readers.host_names import may_be_a_host
from seatrial_catalog.readers.jobs.model import HostFinding
from seatrial_catalog.readers.jobs.times import time_on
from seatrial_catalog.readers.kmsg import Condition, KernelLog, condition_of, marked_lines, match
from seatrial_catalog.results.findings import Finding, Status

_MAX_CONDITIONS = 10_000
"""Over all hosts. Later ones are kept as those of a single host with no name."""
_CLEAN = "No fault of a GPU, NIC, PCIe link, CPU or memory."
_HEAD_LINES = 200
_KERNEL_SHARE = 0.25
_KERNEL_LINE = re.compile(
    r"""(?:^|\s)\d{1,3},\d+,\d+,[-c+][^;]{0,64};                 # /dev/kmsg
    | \[\s*\d+\.\d{6}\]                                          # dmesg
    | \[\s*(?:[A-Z][a-z]{2}\d\d\ \d\d:\d\d|\+\s*\d+\.\d{6})\]    # dmesg -H
    | \[\w{2,3}\ \w{3}\ +\d+\ \d\d:\d\d:\d\d\ \d{4}\]\ (?!\[[a-z:]*(?:error|notice|warn|info)\])
    | T\d\d:\d\d:\d\d,\d{6}[+-]\d\d:?\d\d                        # dmesg --time-format iso
    | \bkern\ *:[a-z]+\ *: | "_TRANSPORT"\ ?:\ ?"kernel"         # dmesg -x, journalctl -o json
    | :\d\d\S{0,16}\ kernel:                                     # journalctl --no-hostname
    | ^(?:NVRM|nvidia[\w-]*|mlx5_core|amdgpu|efa|mce|EDAC|pci\w*
        |ACPI|IPv6|Linux\ version|BIOS-e820|x86/\w+)[: ]
    """,
    re.VERBOSE,
)
_SYSLOG_HOST = re.compile(r"[\dZ\]] ([A-Za-z0-9][\w.-]{0,254}) kernel: ")
_JOURNAL_HOST = re.compile(r'"_HOSTNAME" ?: ?"([\w.-]{1,255})"')
_PDSH_HOST = re.compile(
    r"([A-Za-z][\w.-]{0,254}): "
    r"(?=[\[\d]|<\d|kern |NVRM: |nvidia[ :-]|mlx5_core |pcieport |efa |amdgpu |mce: |EDAC )"
)


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._logs: dict[str, KernelLog] = {}
        self._times: dict[tuple[str, Condition], tuple[datetime, datetime]] = {}
        """Of each condition's first and last line."""
        self._failing: set[str] = set()
        self._conditions = 0
        self._host = ""
        self._first = True
        self._is_kernel_log = False

    def feed(self, block: str) -> None:
        if self._first:
            self._first = False
            head = [line[:300] for line in block.split("\n", _HEAD_LINES)[:_HEAD_LINES] if line]
            alike = sum(1 for line in head if _KERNEL_LINE.search(line))
            self._is_kernel_log = alike > _KERNEL_SHARE * len(head)
        # Syslog may have any amount of other programs' lines before the kernel's first.
        if not self._logs and (at := block.find(" kernel: ")) >= 0:
            host = _host(block[max(at - 300, 0) : at + len(" kernel: ")])
            if host:
                self._is_kernel_log, self._logs[host] = True, KernelLog()
        for line in marked_lines(block):
            if ENVIRONMENT not in line:
                self._read(line)

    def result(self) -> ParsedLog | None:
        by_host = {host: log.findings() for host, log in self._logs.items()}
        findings = [finding for host, found in by_host.items() for finding in about(host, found)]
        if not findings and not self._is_kernel_log:
            return None
        clean = Finding(status=Status.PASS, code="NoXids", message=_CLEAN)
        events: list[JsonValue] = [
            {"host": host or None, "code": event.code, "pci": event.pci_address, "lines": lines}
            for host, log in self._logs.items()
            for event, lines in log.events()
        ]
        return ParsedLog(
            findings=findings or [clean],
            details={"events": events},
            hosts={host: found for host, found in by_host.items() if host},
            timed=list(self._timed()),
        )

    def _timed(self) -> Iterator[HostFinding]:
        for host, log in self._logs.items():
            for event, lines in log.events():
                times = self._times.get((host, condition_of(event)), [None])
                for at in dict.fromkeys(times) if event.status is not Status.PASS else ():
                    yield HostFinding(host=host, finding=event.finding(lines), at=at)

    def _read(self, line: str) -> None:
        # The journal names the host only on the first line of an entry, and indents the rest.
        self._host = _host(line) or (self._host if line.startswith(" ") else "")
        host = self._host if self._conditions < _MAX_CONDITIONS else ""
        if host not in self._logs:
            self._logs[host] = KernelLog()
            self._conditions += 1
        news = self._logs[host].feed(line)
        self._conditions += news is not None
        if news and news.status is Status.FAIL:
            self._failing.add(host)
        # A fault that was logged long ago may come back just as a job dies.
        at = time_on(line) if news or host in self._failing else None
        if at and (event := news or match(line)) and len(self._times) < _MAX_CONDITIONS:
            key = host, condition_of(event)
            self._times[key] = self._times.get(key, (at, at))[0], at


def _host(line: str) -> str:
    if " kernel: " in line:
        named = _SYSLOG_HOST.search(line, 0, 400)
    else:
        named = _JOURNAL_HOST.search(line) if line.startswith("{") else _PDSH_HOST.match(line)
    return named[1] if named and may_be_a_host(named[1]) else ""


KIND = LogKind("kmsg", "a kernel log", 50, _Reader)
