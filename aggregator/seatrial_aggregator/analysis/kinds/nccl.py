"""nccl-tests output as text or JSON, and NCCL's own log."""

import re

from seatrial_aggregator.analysis.reading import (
    ENVIRONMENT,
    Capture,
    LogExpectations,
    LogKind,
    ParsedLog,
)
from seatrial_catalog.readers.nccl_json import read_nccl_json
from seatrial_catalog.readers.nccl_runs import NcclTests
from seatrial_catalog.readers.nccl_tests import ABORT_MARKERS, NcclTestsReader

_MARKERS = (
    *("NCCL", "NET/", "Test ", "nccl-", "nThread", " Rank", "algbw", " bounds ", "Avg bus"),
    *("_perf: ", "number of GPUs: "),
)
_JSON = re.compile(
    r'\{\s*"version"\s*:\s*\d+\s*,\s*"(?:start_time|args|env)"'
    r'|"(?:nccl_version|out_of_place)"\s*:'
)
_TEXT = re.compile(r"nThread \d|algbw +busbw")
_HEAD = 8192


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        self._text = NcclTestsReader(keep_rows=expectations.keep_rows)
        self._json: Capture | None = None
        self._first = True
        self._has_log = False

    def feed(self, block: str) -> None:
        first, self._first = self._first, False
        if first and '"' in block and _JSON.search(block) and not _TEXT.search(block):
            self._json = Capture("{")
        if self._json:
            self._json.feed(block)
        elif self._text.in_table or any(marker in block for marker in _MARKERS):
            self._has_log = self._has_log or "NCCL INFO" in block
            self._read(block)
        elif self._text.has_runs and any(marker in block for marker in ABORT_MARKERS):
            self._read(block)
        elif first:
            self._read(block[:_HEAD].rpartition("\n")[0])  # Rows pasted without their header.

    def result(self) -> ParsedLog | None:
        if self._json:
            return _reading(read_nccl_json(self._json.text()), private=True)
        tests = self._text.result()
        is_nccl = tests.runs or tests.log.findings or self._has_log
        return _reading(tests) if is_nccl else None

    def _read(self, block: str) -> None:
        feed = self._text.feed
        for line in block.split("\n"):
            if line and ENVIRONMENT not in line:
                feed(line.rstrip())


def _reading(tests: NcclTests, *, private: bool = False) -> ParsedLog:
    return ParsedLog(
        findings=tests.findings,
        details={"gdrdma": tests.log.gdrdma, "hcas": list(tests.log.hcas)},
        transport=tests.log.transport,
        runs=tests.runs,
        nic_errors=tests.log.nic_errors,
        local_errors=tests.log.local_errors,
        private=private,
    )


KIND = LogKind("nccl", "nccl-tests or NCCL output", 10, _Reader)
