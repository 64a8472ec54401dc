"""Reads a report that was saved with `-o json`, however it was saved."""

import json
import sys
from pathlib import Path

from pydantic import ValidationError

from seatrial_aggregator.report.digest import read_report
from seatrial_aggregator.report.model import Report
from seatrial_catalog.errors import InputError
from seatrial_catalog.text import decode

MAX_BYTES = 512 << 20
_HOW = "Save one with: seatrial certification report NAME -o json"


def load_report(path: Path) -> Report:
    """`-` is standard input. The demo's JSON, which holds a report, is read as that report."""
    source = "standard input" if str(path) == "-" else str(path)
    text = decode(_read(path, source))
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}: line {error.lineno}: not JSON: {error.msg}. {_HOW}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{source}: not a report. {_HOW}") from None
    if isinstance(document, dict) and "comparison" in document:
        document = document.get("report")
        text = json.dumps(document)
    if isinstance(document, dict) and "files" in document:
        raise InputError(
            f"{source}: this is an analysis, not a report. For another format, run "
            "`seatrial analyze` on the logs again with -o."
        )
    if not isinstance(document, dict) or "verdict" not in document:
        raise InputError(f"{source}: not a report, as it has no verdict. {_HOW}")
    if (version := document.get("schemaVersion", 1)) != 1:
        raise InputError(f"{source}: schemaVersion: {version!r:.20} is not 1. Upgrade seatrial.")
    try:
        return read_report(text)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the document"
        raise InputError(f"{source}: {field}: {first['msg']}. {_HOW}") from None


def _read(path: Path, source: str) -> bytes:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        elif path.stat().st_size > MAX_BYTES:
            data = None
        else:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from None
    if data is None or len(data) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB.")
    return data
