"""JSON documents in a tool's captured output, among other lines and behind a log's prefixes."""

import json
import re
from typing import Any

from pydantic import ValidationError

from seatrial_catalog.readers.lines import plain

MAX_CHARACTERS = 8 << 20
_MAX_PREFIX = 200
_OPENING = re.compile(rf'^([^{{"\n]{{0,{_MAX_PREFIX}}})\{{(?=[ \t]*(?:"|$))', re.MULTILINE)
_MAX_DOCUMENTS = 1000


def json_objects(text: str) -> tuple[list[dict[str, Any]], str | None]:
    """The objects that start on a line of `text`, and why reading stopped early, if it did.

    The reason never quotes the text, which may hold secrets.
    """
    if len(text) > MAX_CHARACTERS:
        return [], f"it is larger than the limit of {MAX_CHARACTERS >> 20} MiB"
    text = _unprefixed(plain(text))
    decoder = json.JSONDecoder(strict=False)
    documents: list[dict[str, Any]] = []
    position = 0
    while opening := _OPENING.search(text, position):
        if len(documents) == _MAX_DOCUMENTS:
            return documents, f"it holds more than {_MAX_DOCUMENTS:,} documents"
        try:
            document, position = decoder.raw_decode(text, opening.end() - 1)
        except json.JSONDecodeError as error:
            return documents, f"its JSON is cut off or broken at line {error.lineno}"
        except (RecursionError, ValueError):
            return documents, "its JSON nests too deeply or holds a number that is too long"
        documents.append(document)
    return documents, None if documents else "it holds no JSON document"


def misshapen(error: ValidationError) -> str:
    """Where a document departs from its format, without the value that is there."""
    place = ".".join(map(str, error.errors()[0]["loc"])) or "the top level"
    return f"{place} is missing or has a form that no known release prints"


def _unprefixed(text: str) -> str:
    """The text without whatever stands before its first brace, on every line that has the like."""
    opening = _OPENING.search(text)
    prefix = opening[1].strip() if opening else ""
    if not prefix:
        return text
    # Clocks and counters in a prefix change from line to line.
    parts = re.findall(r"\d+|\s+|.", prefix)
    alike = "".join(
        r"\d++" if p.isdigit() else " *+" if p.isspace() else re.escape(p) for p in parts
    )
    return re.sub(rf"(?m)^ *+{alike}", "", text)
