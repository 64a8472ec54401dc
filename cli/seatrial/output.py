"""How commands print and exit. Every line of text passes through here to stay text."""

import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Annotated, TextIO

import typer

from seatrial_common.errors import InputError
from seatrial_common.layout import TonedLine
from seatrial_common.text import printable

PASSED, FAILED, BAD_INPUT, INCOMPLETE = range(4)

EXIT_FOR_STATUS = {"pass": PASSED, "warn": PASSED, "fail": FAILED, "unknown": INCOMPLETE}
EXIT_FOR_RESULT = {
    "PASSED": PASSED,
    "FAILED": FAILED,
    "INCOMPLETE": INCOMPLETE,
    "RUNNING": INCOMPLETE,
}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"

    def print(self, document: str, as_text: Callable[[str], Iterable[str]]) -> None:
        """Print a JSON document as it is, or as the lines that `as_text` makes of it."""
        if self is Format.JSON:
            show_json(document)
        else:
            show(as_text(document))


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"
    JUNIT = "junit"
    CSV = "csv"
    HOSTFILE = "hostfile"
    NODELIST = "nodelist"
    EXCLUDE = "exclude"
    WORKLIST = "worklist"
    WORKLIST_CSV = "worklist-csv"


ReportFormatOption = Annotated[
    ReportFormat,
    typer.Option(
        "--output",
        "-o",
        metavar="FORMAT",
        help="The report as text, json, html, junit or csv. The nodes to train on as hostfile or "
        "nodelist, or those to avoid as exclude. The repairs as worklist or worklist-csv.",
    ),
]


class FleetFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    WORKLIST = "worklist"
    WORKLIST_CSV = "worklist-csv"

    @property
    def is_worklist(self) -> bool:
        return self in (FleetFormat.WORKLIST, FleetFormat.WORKLIST_CSV)


FleetFormatOption = Annotated[
    FleetFormat,
    typer.Option(
        "--output",
        "-o",
        metavar="FORMAT",
        help="text or json, or the repairs as worklist or worklist-csv.",
    ),
]


def is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"


def show(lines: Iterable[str]) -> None:
    """Print a result on stdout."""
    colour = is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
    _deliver(_painted(line) if colour else _safe(line, sys.stdout) for line in lines)


def show_json(document: str) -> None:
    """In ASCII, so that no character of a node's text can act on a terminal."""
    _deliver([re.sub(r"[^\x00-\x7e]", lambda found: json.dumps(found[0])[1:-1], document)])


def show_file(content: str) -> None:
    """Print a file that its renderer has made safe. It is UTF-8 whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    _deliver([content.removesuffix("\n")])


def tell(line: str) -> None:
    """Print progress or an error on stderr, which keeps stdout for the result."""
    if sys.stderr:
        _write(_safe(line, sys.stderr), sys.stderr)


def _deliver(lines: Iterable[str]) -> None:
    """A reader that has had enough, such as `head`, changes no exit status."""
    for line in lines if sys.stdout else ():
        if isinstance(error := _write(line, sys.stdout), BrokenPipeError):
            return
        if error:
            raise InputError(f"cannot write the result: {error.strerror}.")


def _write(line: str, stream: TextIO) -> OSError | None:
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        # Otherwise Python fails again, with a status of its own, when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def _painted(line: str) -> str:
    if not isinstance(line, TonedLine):
        return _safe(line, sys.stdout)
    parts = line[: line.span.start], line[line.span], line[line.span.stop :]
    before, within, after = (_safe(part, sys.stdout) for part in parts)
    return f"{before}\x1b[{line.tone}m{within}\x1b[0m{after}"


def _safe(line: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return printable(line).encode(encoding, "backslashreplace").decode(encoding)
