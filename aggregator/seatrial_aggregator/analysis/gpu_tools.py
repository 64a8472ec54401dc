"""What the kinds of GPU tools share: a file may hold the output of many runs, on many hosts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from seatrial_aggregator.analysis.many_hosts import below_the_rest
from seatrial_aggregator.analysis.reading import ParsedLog, about
from seatrial_catalog.readers.host_names import may_be_a_host
from seatrial_catalog.readers.json_text import MAX_CHARACTERS
from seatrial_catalog.readers.senders import MAX_VALUES
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE

_PDSH_LINE = re.compile(r"^([A-Za-z][\w.-]{0,254}): (.*)$", re.MULTILINE)


class HostOutput(NamedTuple):
    host: str | None
    findings: Sequence[Finding]


def json_by_host(text: str, roots: Sequence[str]) -> dict[str | None, str]:
    """Each host's own lines, where pdsh or clush named the host of every document."""
    lines = defaultdict(list)
    for host, line in _PDSH_LINE.findall(text) if len(text) <= MAX_CHARACTERS else ():
        if may_be_a_host(host):
            lines[host].append(line)
    own = {host: "\n".join(each) for host, each in lines.items()}
    if any(text.count(root) != sum(each.count(root) for each in own.values()) for root in roots):
        return {None: text}
    return {host: each for host, each in own.items() if any(root in each for root in roots)}


def below_similar_hosts(
    totals: Mapping[str, Mapping[str, float]], what: str, *, least_share: float = 1
) -> list[HostOutput]:
    """`totals` are by the model of GPU, and then by host."""
    return [
        HostOutput(host, [finding])
        for by_host in totals.values()
        for host, finding in below_the_rest(by_host, what, least_share=least_share)
    ]


def joined(
    outputs: Sequence[HostOutput], details: Mapping[str, JsonValue], *, is_too_large: bool
) -> ParsedLog | None:
    findings: list[Finding] = []
    hosts: dict[str, list[Finding]] = {}
    for number, (host, found) in enumerate(outputs, 1):
        findings += about(host or (f"Output {number}" if len(outputs) > 1 else None), found)
        if host:
            hosts.setdefault(host, []).extend(found)
    if findings and is_too_large:
        message = f"It holds more than {MAX_VALUES:,} values, and the rest was not read. Split it."
        findings.append(NODE.unknown("Unreadable", message))
    if not findings:
        return None
    return ParsedLog(list(dict.fromkeys(findings)), details, hosts=hosts, every_host_reports=True)
