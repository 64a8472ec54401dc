"""What nvbandwidth printed, as text or with -j: its GPUs, and a matrix of rates for each test."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from seatrial_catalog.readers.json_text import json_objects, misshapen
from seatrial_catalog.readers.lines import excerpt
from seatrial_catalog.readers.senders import RECORD, ToolLines

JSON_MARKERS = ('"nvbandwidth" :', '"nvbandwidth":')
MOST_GPUS = 128
"""One NVLink domain has 72."""
_BANNER = "nvbandwidth Version"
_TEST = r"Running (?:benchmark )?(\w{0,40}(?:_memcpy_|_latency_sm|device_local_copy)\w{0,40})\.$"
_DEVICE = (
    r"(?:Process +(?P<rank>\d{1,4}) \((?P<host>[\w.-]{1,255})\): )?"
    r"(?:[Dd]evice )?(?P<index>\d{1,4}): (?P<product>[^():]{1,100}?)"
    r"(?: \((?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})\))?"
    r"(?:: \((?P<own_host>[\w.-]{0,255})\))?"
)
_TITLE = r"memcpy (?:CE|SM|local) [^\"]{0,80}\(column\)[^\"]{0,40}$"
NVBANDWIDTH_LINES = ToolLines(
    markers=(_BANNER, "_memcpy_"),
    opening=re.compile(f"{_BANNER}|{_TEST}|{_TITLE}"),
)
_RUNNING, _LISTED = re.compile(_TEST), re.compile(_DEVICE)
_ANY_RUNNING = re.compile(r"Running (?:benchmark )?(\w{1,80})\.$")
_WRONG_DATA = re.compile(r"Invalid value when checking the pattern|h_errorFlag == 0")
_ERROR = re.compile(
    r"\[(?:CUDA_ERROR|cudaError|NVML_ERROR)|ASSERT in expression|(?:ERROR|Error|Not Found):"
    r"|terminate called|Segmentation fault|Aborted|Killed"
)
_UNCORRECTABLE = re.compile(r"(?i)(?:ECC|NVLINK)_?UNCORRECTABLE")
_RATE = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})?(?:e[+-][0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class TestedGpu:
    product: str
    address: str | None
    host: str | None


@dataclass(slots=True)
class Matrix:
    test: str
    title: str
    columns: int = 0
    rows: list[list[float | None]] = field(default_factory=list)
    """None where there was no copy."""
    is_whole: bool = False


@dataclass(slots=True)
class BandwidthRun:
    devices: list[TestedGpu] = field(default_factory=list)
    matrices: list[Matrix] = field(default_factory=list)
    waived: int = 0
    unfinished: str | None = None
    """A test that began, and has no result that can be read."""
    wrong_data_in: str | None = None
    error: str | None = None
    is_uncorrectable: bool = False

    def note_error(self, text: str, test: str | None) -> None:
        if _WRONG_DATA.search(text):
            self.wrong_data_in = self.wrong_data_in or test or "a test"
        else:
            self.error = self.error or excerpt(text)
            self.is_uncorrectable |= bool(_UNCORRECTABLE.search(text))


class NvbandwidthParser:
    """Takes one sender's lines."""

    def __init__(self) -> None:
        self.size = 0
        self._runs: list[BandwidthRun] = []
        self._test: str | None = None
        """The test that has begun and not printed its sum."""
        self._name = ""
        self._matrix: Matrix | None = None
        self._previous = ""

    def runs(self) -> list[BandwidthRun]:
        self._end_test()
        return self._runs

    def feed(self, line: str) -> None:
        text = line.strip()
        if text.startswith(_BANNER) or not self._runs:
            self._end_test()
            self._runs.append(BandwidthRun())
            self.size += RECORD
        run, words = self._runs[-1], text.split()
        if running := _RUNNING.match(text) or (run.devices and _ANY_RUNNING.match(text)):
            self._end_test()
            self._test = self._name = running[1]
        elif text.startswith(("Waived", "Waiving")):
            run.waived, self._test = run.waived + 1, None
        elif _WRONG_DATA.search(text) or _ERROR.match(text):
            run.note_error(text, self._test)
        elif text.endswith(("(GB/s)", "(ns)")):
            self._matrix = Matrix(self._name, excerpt(text))
            run.matrices.append(self._matrix)
            self.size += RECORD
        elif text.startswith("SUM ") and len(words) == 3 and self._matrix:
            self._sum(self._matrix, words[1], words[2])
        elif self._matrix and words and words[0].isdecimal():
            self._row(self._matrix, words)
        elif text.startswith(("Device ", "Process ")) and not run.matrices:
            self._device(run, text)
        self._previous = text

    def _device(self, run: BandwidthRun, text: str) -> None:
        # From 0.8 on, the host's name stands alone before the first GPU.
        is_named = re.fullmatch(r"[A-Za-z][\w.-]{0,253}\w", self._previous)
        host = run.devices[0].host if run.devices else is_named and is_named[0]
        if device := _device(text, host):
            run.devices.append(device)
            self.size += RECORD

    def _row(self, matrix: Matrix, words: list[str]) -> None:
        if not matrix.columns:
            matrix.columns = len(words) if words == list(map(str, range(len(words)))) else 0
        elif words[0] == str(len(matrix.rows)) and (row := _rates(words[1:])) is not None:
            matrix.rows.append(row)
            self.size += len(row)

    def _sum(self, matrix: Matrix, test: str, total: str) -> None:
        matrix.test = matrix.test or excerpt(test)
        cells = [rate or 0 for row in matrix.rows for rate in row]
        # Each is rounded to a hundredth. A row that was lost or garbled shows in the sum.
        adds_up = _RATE.fullmatch(total) and math.isclose(
            sum(cells), float(total), rel_tol=0.001, abs_tol=0.01 * len(cells)
        )
        matrix.is_whole = bool(adds_up) and _is_rectangle(matrix)
        self._test = self._matrix = None

    def _end_test(self) -> None:
        if self._test:
            self._runs[-1].unfinished = self._runs[-1].unfinished or self._test
        self._test, self._name, self._matrix = None, "", None


class _Testcase(BaseModel):
    name: str = ""
    status: str = ""
    error: str = ""
    bandwidth_description: str = ""
    bandwidth_matrix: list[list[str | float]] = []


class _Document(BaseModel):
    devices: list[str] | None = Field(None, validation_alias="GPU Device list")
    host: str | None = Field(None, validation_alias="Hostname", pattern=r"^[A-Za-z0-9_.-]{0,255}$")
    error: str = ""
    testcases: list[_Testcase] = []


def read_nvbandwidth_json(output: str) -> list[BandwidthRun]:
    objects, unreadable = json_objects(output)
    runs = [_json_run(each["nvbandwidth"]) for each in objects if "nvbandwidth" in each]
    if unreadable:
        runs.append(BandwidthRun(error=f"The output cannot be read: {unreadable}."))
    # The GPU prints this itself, outside the JSON.
    if len(runs) == 1 and (wrong := _WRONG_DATA.search(output)):
        runs[0].note_error(wrong[0], None)
    return runs


def _json_run(raw: Any) -> BandwidthRun:
    try:
        document = _Document.model_validate(raw)
    except ValidationError as error:
        return BandwidthRun(error=f"The output cannot be read: {misshapen(error)}.")
    devices = [_device(text, document.host) for text in document.devices or ()]
    run = BandwidthRun(devices=[] if None in devices else list(filter(None, devices)))
    for case in document.testcases:
        name = excerpt(case.name) or "a test"
        if case.error:
            run.note_error(case.error, name)
        if case.status == "Waived":
            run.waived += 1
        elif case.status == "Passed":
            run.matrices.append(_json_matrix(name, case))
        else:
            run.unfinished = run.unfinished or name
    if document.error:
        run.note_error(document.error, run.unfinished)
    return run


def _json_matrix(name: str, case: _Testcase) -> Matrix:
    rows = [_rates(list(map(str, row))) or [] for row in case.bandwidth_matrix]
    columns = len(rows[0]) if rows else 0
    # A test in both directions appends each direction and then the total, under the last title.
    if len(rows) == 3 * columns and "bidirectional" in name:
        rows = rows[-columns:]
    matrix = Matrix(name, excerpt(case.bandwidth_description), columns, rows)
    matrix.is_whole = _is_rectangle(matrix)
    return matrix


def _is_rectangle(matrix: Matrix) -> bool:
    return {len(row) for row in matrix.rows} == {matrix.columns} and matrix.columns > 0


def _rates(words: list[str]) -> list[float | None] | None:
    if len(words) > MOST_GPUS or not all(w == "N/A" or _RATE.fullmatch(w) for w in words):
        return None
    return [None if word == "N/A" else float(word) or None for word in words]


def _device(text: str, host: str | None) -> TestedGpu | None:
    if not (found := _LISTED.fullmatch(text)):
        return None
    domain, _, rest = (found["address"] or "").lower().partition(":")
    address = f"{int(domain, 16):04x}:{rest}.0" if rest else None
    return TestedGpu(found["product"], address, found["host"] or found["own_host"] or host or None)
