"""The counters of RDMA ports as grep lists them from sysfs, by path or as `DEVICE NAME:COUNT`."""

import re
from collections import defaultdict

from seatrial_aggregator.analysis.fabric.excerpts import Excerpts
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog, about
from seatrial_catalog.readers.line_tags import tag_of
from seatrial_catalog.readers.port_counters import FLAPS, LINK_ERRORS, ROCE_LOSS, judge_totals
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_common.errors import counted

_NAMES = "|".join((FLAPS, *LINK_ERRORS, *ROCE_LOSS))
_LINE = re.compile(
    r"(?<![\w.-])(?:([\w.-]{1,64})/ports/(\d{1,3})/(?:hw_)?counters/|([a-z][\w.-]{0,63}+) )"
    rf"({_NAMES}):(\d{{1,20}})$"
)
_MARKERS = ("_err:", "_error:", f"{FLAPS}:")


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._excerpts = Excerpts(*_MARKERS, most_mib=8)

    def feed(self, block: str) -> None:
        self._excerpts.feed(block)

    def result(self) -> ParsedLog | None:
        return self._excerpts.read(_parse)


def _parse(text: str) -> ParsedLog | None:
    ports: dict[tuple[str | None, str], dict[str, int]] = defaultdict(dict)
    for line in map(str.rstrip, text.split("\n")):
        if line[-1:].isdigit() and (found := _LINE.search(line)):
            port = f"{found[1] or found[3]}/{found[2] or 1}"
            ports[tag_of(line, found.start()).host, port][found[4]] = int(found[5])
    findings = []
    hosts: dict[str, list[Finding]] = defaultdict(list)
    for (host, port), totals in ports.items():
        own = list(judge_totals(totals, Part(type=PartType.NIC_PORT, value=port)))
        findings += about(host, own)
        if host:
            hosts[host] += own
    message = f"The error counters of {counted(len(ports), 'port')} were read."
    findings.append(Finding(status=Status.PASS, code="CountersRead", message=message))
    return ParsedLog(findings, hosts=dict(hosts), every_host_reports=True) if ports else None


KIND = LogKind("rdma-counters", "RDMA counters", 47, _Reader)
