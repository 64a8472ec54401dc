"""What the kinds of GPU tools share: a file may hold the output of many runs, on many hosts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from seatrial_aggregator.analysis.reading import ParsedLog, about
from seatrial_catalog.readers.senders import MAX_VALUES
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE


class HostOutput(NamedTuple):
    host: str | None
    findings: Sequence[Finding]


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
    return ParsedLog(list(dict.fromkeys(findings)), details, hosts=hosts) if findings else None
