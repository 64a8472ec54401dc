"""The output of `dcgmi diag -j`."""

from seatrial_aggregator.analysis.reading import Capture, LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.dcgm import read_dcgm
from seatrial_catalog.readers.dcgm_document import ROOT_KEYS
from seatrial_catalog.readers.dcgm_retest import without_retest
from seatrial_catalog.results.findings import Finding, Status

_MARKERS = (*(f'"{key}"' for key in ROOT_KEYS), "connection to the specified host")
_TABLE = "| Diagnostic  "


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._capture = Capture(*_MARKERS)
        self._has_table = False

    def feed(self, block: str) -> None:
        self._capture.feed(block)
        self._has_table = self._has_table or _TABLE in block

    def result(self) -> ParsedLog | None:
        if text := self._capture.text():
            report = read_dcgm(text)
            return ParsedLog(
                findings=without_retest(report),
                details={
                    "dcgmVersion": report.version,
                    "passedTests": list(report.passed),
                    "failedTests": list(report.failed),
                    "skippedTests": list(report.skipped),
                    "testsToRepeat": list(report.tests_to_repeat),
                },
            )
        if self._has_table:
            message = "This is dcgmi's table, which has no error ids. Run it again with -j."
            return ParsedLog([Finding(status=Status.UNKNOWN, code="Unreadable", message=message)])
        return None


KIND = LogKind("dcgm", "dcgmi diag JSON", 20, _Reader)
