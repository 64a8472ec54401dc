"""Reads what perftest's ib_write_bw and ib_write_lat print.

It reads the table and not `--out_json`, which older releases write as invalid JSON.
"""

import math
import re
from dataclasses import dataclass
from enum import StrEnum

from seatrial_catalog.readers.lines import excerpt, plain


class Cause(StrEnum):
    """Why a run ended. One error prints several lines, so the earliest here is taken."""

    PORT_DOWN = "port-down"
    PORT_NOT_ACTIVE = "port-not-active"
    NO_SRD = "no-srd"
    BAD_OPTION = "bad-option"
    PORT_IN_USE = "port-in-use"
    NO_SERVER = "no-server"
    OTHER_VERSION = "other-version"
    GID_TYPES = "gid-types"
    NO_RESOURCES = "no-resources"
    NO_DEVICE = "no-device"
    NO_PATH = "no-path"
    RETRIES_EXCEEDED = "retries-exceeded"
    WRITE_FAILED = "write-failed"
    PARTNER_LEFT = "partner-left"


_SIGNS = {
    Cause.PORT_DOWN: r"Port number \d+ state is Down",
    Cause.PORT_NOT_ACTIVE: r"Port number \d+ state is ",
    Cause.NO_SRD: r"SRD (?:connection|not detected)|with this EFA device|in SRD cannot be",
    Cause.BAD_OPTION: r"unrecognized option|Invalid Command|Parser function exited",
    Cause.PORT_IN_USE: r"Couldn't listen to port",
    Cause.NO_SERVER: r"Couldn't connect to ",
    Cause.OTHER_VERSION: r"not compatible with versions|mismatch: local=",
    Cause.GID_TYPES: r"Incompatibility issue with GID types",
    Cause.NO_RESOURCES: r"Couldn't (?:allocate|create|init) |Unable to create QP|Cannot Allocate",
    Cause.NO_DEVICE: r"Did not detect devices|IB device \S+ not found|Couldn't get context",
    Cause.NO_PATH: r"Failed to modify QP \d+ to RTR",
    # The number is an ibv_wc_status.
    Cause.RETRIES_EXCEEDED: r"Failed status 12:",
    Cause.WRITE_FAILED: r"Failed status \d+:|poll CQ failed|Couldn't post send",
    Cause.PARTNER_LEFT: r"Failed to (?:exchange|close connection|negotiate)",
}
_ANY_SIGN = re.compile("|".join(_SIGNS.values()))
# Old releases write MB and mean MiB.
BYTES_IN = {"Gb": 1e9 / 8, "MiB": 2**20, "MB": 2**20}
_HEADING = re.compile(r"(?:BW |MsgRate)[^\[]{0,20}\[[^\]]{0,9}\]|\S+")
_BANDWIDTH = re.compile(r"BW average\[(Gb|MiB|MB)/sec\]")
_COUNT = re.compile(r"[0-9]{1,20}")


@dataclass(frozen=True)
class Trouble:
    cause: Cause
    line: str


@dataclass(frozen=True)
class PerftestRow:
    size_bytes: int
    iterations: int
    bytes_per_second: float | None = None
    latency_seconds: float | None = None
    """One way. Either figure is None unless it is a number above zero."""


@dataclass(frozen=True)
class PerftestRun:
    connected: bool = False
    """Both ends had their memory and their queue pairs, and the writes were about to start."""
    row: PerftestRow | None = None
    """None unless the table is whole, and has one row."""
    trouble: Trouble | None = None


def read_perftest(stdout: str, stderr: str = "") -> PerftestRun:
    lines = [line for line in map(plain, stdout.splitlines()) if line]
    tables = [n for n, line in enumerate(lines) if line.split()[:2] == ["#bytes", "#iterations"]]
    return PerftestRun(
        connected=bool(tables),
        row=_row(lines[tables[0] :]) if len(tables) == 1 else None,
        trouble=trouble_in([*map(plain, stderr.splitlines()), *lines]),
    )


def read_version(output: str) -> str | None:
    """From `--version`. It numbers perftest's protocol, and differs from the package's release."""
    found = re.search(r"^Version: ([0-9][0-9.]{0,15})", output, re.MULTILINE)
    return found[1] if found else None


def headings_of(line: str) -> list[str]:
    return _HEADING.findall(line.replace("% percentile", "%").replace("tps average", "tps"))


def _row(table: list[str]) -> PerftestRow | None:
    end = next((n for n, line in enumerate(table) if line.startswith("-----")), 0)
    # A warning about the CPU's clock can come between the heading and its row.
    rows = [words for line in table[1:end] if (words := line.split()) and words[0].isdigit()]
    headings = headings_of(table[0])
    if len(rows) != 1 or len(rows[0]) != len(headings):
        return None
    cells = dict(zip(headings, rows[0], strict=True))
    size, iterations = rows[0][:2]
    if not (_COUNT.fullmatch(size) and _COUNT.fullmatch(iterations)):
        return None
    rate = _BANDWIDTH.search(table[0])
    # A run for a duration gives only the mean.
    latency = cells.get("t_typical[usec]") or cells.get("t_avg[usec]")
    return PerftestRow(
        size_bytes=int(size),
        iterations=int(iterations),
        bytes_per_second=positive(cells.get(rate[0]), BYTES_IN[rate[1]]) if rate else None,
        latency_seconds=positive(latency, 1e-6),
    )


def positive(cell: str | None, unit: float) -> float | None:
    try:
        value = float(cell or "") * unit
    except ValueError:
        return None
    return value if 0 < value < math.inf else None


def trouble_in(lines: list[str]) -> Trouble | None:
    lines = [line for line in lines if _ANY_SIGN.search(line)]
    for cause, sign in _SIGNS.items() if lines else ():
        for line in lines:
            if re.search(sign, line):
                return Trouble(cause, excerpt(line))
    return None
