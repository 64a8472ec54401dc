"""The output of `dcgmi diag`, as its table or as JSON."""

from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from seatrial_aggregator.analysis.gpu_tools import HostOutput, joined, json_by_host
from seatrial_aggregator.analysis.reading import Capture, LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.dcgm import read_dcgm
from seatrial_catalog.readers.dcgm_document import ROOT_KEYS
from seatrial_catalog.readers.dcgm_retest import without_retest
from seatrial_catalog.readers.dcgm_table import TABLE_LINES, DcgmTableParser
from seatrial_catalog.readers.senders import Senders

_ROOTS = tuple(f'"{key}"' for key in ROOT_KEYS)


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._capture = Capture(*_ROOTS, "connection to the specified host")
        self._senders = Senders(TABLE_LINES, DcgmTableParser)

    def feed(self, block: str) -> None:
        self._capture.feed(block)
        self._senders.feed(block)

    def result(self) -> ParsedLog | None:
        text = self._capture.text()
        has_json = any(root in text for root in _ROOTS)
        documents = json_by_host(text, _ROOTS) if has_json else {}
        # Beside JSON, what dcgmi says outside a table is about the JSON.
        tables = [
            (host, parser)
            for host, parser in self._senders
            if parser.has_table or not (host in documents or None in documents)
        ]
        reports = [(host, report) for host, parser in tables for report in parser.reports()]
        reports += [(host, read_dcgm(own)) for host, own in documents.items()]
        if text and not reports:
            reports.append((None, read_dcgm(text)))
        details: dict[str, JsonValue] = {
            "dcgmVersion": next((one.version for _, one in reports if one.version), None),
            "passedTests": _each_once(one.passed for _, one in reports),
            "failedTests": _each_once(one.failed for _, one in reports),
            "skippedTests": _each_once(one.skipped for _, one in reports),
            "testsToRepeat": _each_once(one.tests_to_repeat for _, one in reports),
        }
        outputs = [HostOutput(host, without_retest(report)) for host, report in reports]
        return joined(outputs, details, is_too_large=self._senders.is_too_large)


def _each_once(lists: Iterable[Sequence[str]]) -> list[JsonValue]:
    return list(dict.fromkeys(name for names in lists for name in names))


KIND = LogKind("dcgm", "dcgmi diag output", 20, _Reader)
