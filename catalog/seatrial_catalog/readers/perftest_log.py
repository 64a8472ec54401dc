"""The runs in saved output of perftest: any of its tests and sizes, as text or as `--out_json`.

Older releases write that JSON with bare keys and stray commas, so it is read key by key.
"""

import math
import re
from dataclasses import dataclass, field

from seatrial_catalog.readers.line_tags import Tag, tag_of
from seatrial_catalog.readers.perftest import BYTES_IN, Trouble, headings_of, positive, trouble_in

_OWN_ERRORS = (
    "Couldn't get context for the device",
    "Unable to init the socket connection",
    "Unable to find the Infiniband/RoCE device",
    "Incompatibility issue with GID types",
    "Completion with error at ",
)
_OWN_LABELS = ("GID:", "ethernet_read_keys:", "Device:")
"""The tool starts lines with these, so they are no launcher's prefix."""
MARKERS = ("BW Test", "Latency Test", "#bytes", "test_info", *_OWN_ERRORS)
_TITLE = re.compile(
    r"\b(?:RDMA[_ ](?:Write|Read)|Send|Atomic)[\w ]{0,60}?[ _](?:BW|Latency)[ _]Test\b"
)
_SETTING = re.compile(
    r"\b(Device|Number of qps|Connection type|Link type|Mtu|Dual-port)\s*+: ([\w.-]{1,64})"
)
_ON_GPU = re.compile(r"initializing CUDA|allocated GPU buffer|Using ROCm Device")
_CELLS = re.compile(r"(?:\s++(?:\d[\d.]{0,24}+|-?nan|-?inf)(?=\s|$))++$")
_OPENING = re.compile(r'\btest_info"?\s*+:\s*+\{')
_PAIR = re.compile(r'(?<![\w.-])"?([A-Za-z][\w.]{0,40})"?\s*+:(?= *+"?([\w.+-]{1,80}))')
_UNIT = re.compile(r"BW average\[(Gb|MiB|MB)/sec\]")
_LONGEST_LINE = 400
_JSON_SETTINGS = {
    "Number_of_qps": "Number of qps",
    "Connection_type": "Connection type",
    "Link_type": "Link type",
    "Dual_port": "Dual-port",
    "Device": "Device",
    "Mtu": "Mtu",
}


@dataclass(frozen=True, slots=True)
class Figures:
    """Has a bandwidth or a latency."""

    size_bytes: int
    gbps: float | None = None
    peak_gbps: float | None = None
    latency_microseconds: float | None = None


@dataclass(slots=True)
class LoggedRun:
    host: str | None = None
    test: str | None = None
    stated: dict[str, str] = field(default_factory=dict)
    heading: str | None = None
    rows: list[Figures] = field(default_factory=list)
    trouble: Trouble | None = None
    has_ended: bool = False
    has_bad_row: bool = False

    @property
    def device(self) -> str | None:
        return self.stated.get("Device")

    @property
    def settings(self) -> frozenset[tuple[str, str]]:
        return frozenset(pair for pair in self.stated.items() if pair[0] != "Device")

    @property
    def is_bidirectional(self) -> bool:
        return "Bidirectional" in (self.test or "")

    @property
    def is_complete(self) -> bool:
        return self.has_ended and bool(self.rows) and not self.has_bad_row

    @property
    def largest(self) -> Figures | None:
        """The slowest, if that size was repeated."""
        return max(self.rows, key=lambda row: (row.size_bytes, -(row.gbps or 0)), default=None)


def read_perftest_log(text: str) -> list[LoggedRun]:
    before, *documents = _OPENING.split(text)
    runs = _from_text(before)
    for document in documents:
        run, rest = _from_json(document)
        runs += [run] * bool(_TITLE.search(run.test or "")) + _from_text(rest)
    return runs


class _Stream:
    """The output of one host."""

    def __init__(self, host: str | None) -> None:
        self._host, self._on_gpu = host, False
        self.runs: list[LoggedRun] = []

    def feed(self, line: str) -> None:
        run = self.runs[-1] if self.runs and not self.runs[-1].has_ended else None
        if title := _TITLE.search(line):
            # An error on stderr can come before the title, which waited in a buffer.
            run = run if run and not (run.test or run.heading) else self._begin()
            run.test = " ".join(title[0].replace("_", " ").split())
            run.stated |= {"Memory": "GPU"} if self._on_gpu else {}
            self._on_gpu = False
        elif "#bytes" in line and "#iterations" in line:
            run = run if run and not run.heading else self._begin()
            run.heading = line[line.index("#bytes") :]
        elif run and run.heading and "-----" in line:
            self._end(run)
        elif run and run.heading and (cells := _row_cells(line, run.heading)) is not None:
            row = _row(cells, run.heading)
            run.rows += [row] if row else []
            run.has_bad_row |= row is None
        elif run and not run.heading and (stated := _SETTING.findall(line)):
            run.stated.update(stated)
        elif _ON_GPU.search(line):
            self._on_gpu = True
        elif trouble := trouble_in([line]):
            run = run or self._begin()
            run.trouble = trouble_in([trouble.line, run.trouble.line]) if run.trouble else trouble
            run.trouble = run.trouble or trouble

    def _begin(self) -> LoggedRun:
        self.runs.append(LoggedRun(self._host))
        return self.runs[-1]

    def _end(self, run: LoggedRun) -> None:
        run.has_ended = True
        if run.trouble and run.is_complete:
            # The error is that of another run, which never printed its title.
            self.runs.insert(-1, LoggedRun(self._host, trouble=run.trouble, has_ended=True))
            run.trouble = None


def _from_text(text: str) -> list[LoggedRun]:
    streams: dict[Tag, _Stream] = {}
    for line in text.split("\n"):
        if line := line[:_LONGEST_LINE].rstrip():
            tag = tag_of(line, len(line))
            tag = Tag() if tag.text in _OWN_LABELS else tag
            if tag not in streams:
                streams[tag] = _Stream(tag.host)
            streams[tag].feed(line)
    runs = [run for stream in streams.values() for run in stream.runs]
    is_perftest = any(run.test or run.heading for run in runs)
    return runs if is_perftest or any(error in text for error in _OWN_ERRORS) else []


def _row_cells(line: str, heading: str) -> list[str] | None:
    """None for a line that is no row. Any prefix may end in a number too."""
    words = line.split()
    count = len(headings_of(heading))
    found = _CELLS.search(" " + " ".join(words[-count:]))
    cells = found[0].split() if found else []
    return cells if len(cells) > 1 else None


def _row(cells: list[str], heading: str) -> Figures | None:
    headings = headings_of(heading)
    if len(cells) != len(headings) or not cells[0].isdecimal():
        return None
    named, size = dict(zip(headings, cells, strict=True)), int(cells[0])
    if unit := _UNIT.search(heading):
        scale = BYTES_IN[unit[1]] * 8 / 1e9
        gbps = positive(named.get(unit[0]), scale)
        peak = positive(named.get(f"BW peak[{unit[1]}/sec]"), scale)
        return Figures(size, gbps, peak) if gbps else None
    latency = positive(named.get("t_typical[usec]") or named.get("t_avg[usec]"), 1)
    return Figures(size, latency_microseconds=latency) if latency else None


def _from_json(text: str) -> tuple[LoggedRun, str]:
    """From inside `test_info`, and what follows the document."""
    depth, end = 2, len(text)
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            end = brace.end()
            break
    run = LoggedRun(has_ended=not depth)
    rows: list[dict[str, str]] = []
    for key, value in _PAIR.findall(text, 0, end):
        if key == "test":
            run.test = " ".join(value.replace("_", " ").split())
        elif key in _JSON_SETTINGS:
            run.stated[_JSON_SETTINGS[key]] = value
        elif key == "MsgSize":
            rows.append({key: value})
        elif rows:
            rows[-1][key] = value
    run.rows = list(filter(None, map(_json_row, rows)))
    run.has_bad_row = len(run.rows) < len(rows)
    return run, text[end:]


def _json_row(cells: dict[str, str]) -> Figures | None:
    size = int(cells["MsgSize"]) if re.fullmatch("[0-9]{1,12}", cells["MsgSize"]) else 0
    if size and (latency := positive(cells.get("t_typical") or cells.get("t_avg"), 1)):
        return Figures(size, latency_microseconds=latency)
    average, messages = positive(cells.get("BW_average"), 1), positive(cells.get("MsgRate"), 1e6)
    if not (size and average and messages):
        return None
    # The file does not give its unit, but the message rate shows which it is.
    implied = math.log(size) + math.log(messages) - math.log(average)
    scale = min(BYTES_IN.values(), key=lambda unit: abs(math.log(unit) - implied)) * 8 / 1e9
    return Figures(size, average * scale, positive(cells.get("BW_peak"), scale))
