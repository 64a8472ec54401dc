"""The output of `mlxlink` or `mstlink`, as text or JSON."""

from pydantic import JsonValue

from seatrial_aggregator.analysis.fabric.excerpts import Excerpts
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog, about
from seatrial_catalog.readers.mlxlink import MARKERS, LinkReport, read_mlxlink
from seatrial_catalog.readers.mlxlink_judge import judge_report
from seatrial_catalog.results.findings import Finding


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        self._expected, self._excerpts = expectations.ports, Excerpts(*MARKERS, most_mib=8)

    def feed(self, block: str) -> None:
        self._excerpts.feed(block)

    def result(self) -> ParsedLog | None:
        return self._excerpts.read(self._parse)

    def _parse(self, text: str) -> ParsedLog | None:
        if not (reports := read_mlxlink(text)):
            return None
        findings = []
        hosts: dict[str, list[Finding]] = {}
        for number, report in enumerate(reports, 1):
            found = judge_report(report, self._expected)
            unnamed = None if report.device or len(reports) == 1 else f"Port {number} of the file"
            findings += about(report.host or unnamed, found)
            if report.host:
                hosts.setdefault(report.host, []).extend(found)
        details: dict[str, JsonValue] = {"ports": list(map(_as_json, reports))}
        return ParsedLog(findings, details, hosts=hosts, every_host_reports=True)


def _as_json(report: LinkReport) -> JsonValue:
    return {
        "host": report.host,
        "name": report.device,
        "state": report.fields.get("State"),
        "physicalState": report.fields.get("Physical state"),
        "rateGbps": report.gbps,
        "recommendation": report.fields.get("Recommendation"),
    }


KIND = LogKind("mlxlink", "mlxlink output", 42, _Reader)
