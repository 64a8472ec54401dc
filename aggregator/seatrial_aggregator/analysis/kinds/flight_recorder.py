"""One rank's dump of PyTorch's flight recorder. Who stopped shows only in the job's story."""

import re
from typing import IO

from seatrial_aggregator.analysis.reading import Capture, LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.jobs.dumps import Dump, DumpError, Operation, read_dump, summarize
from seatrial_catalog.readers.json_text import json_objects
from seatrial_catalog.readers.plain_pickle import MAX_BYTES, is_pickle
from seatrial_catalog.results.findings import Finding, Status

_KEYS = ('"pg_config"', '"collective_seq_id"', '"profiling_name"', '"nccl_comm_state"')
_JSON = re.compile(rb"\s*\{.{0,2000}?(?:%s)\s*:" % "|".join(_KEYS).encode(), re.DOTALL)
_PIECE = 1 << 16


def is_dump(head: bytes) -> bool:
    """As torch writes one. A copy in another encoding, or behind prefixes, is read as text."""
    return is_pickle(head) or bool(_JSON.match(head))


def read_whole(stream: IO[bytes]) -> ParsedLog:
    pieces: list[bytes] = []
    while len(pieces) * _PIECE <= MAX_BYTES and (piece := stream.read(_PIECE)):
        pieces.append(piece)
    try:
        return _reading(read_dump(b"".join(pieces), rank=None))
    except DumpError as error:
        return _refused(str(error))


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._capture: Capture | None = None
        self._blocks = 0

    def feed(self, block: str) -> None:
        self._blocks += 1
        # A line with no end is a block of its own, so the dump may be the second.
        if self._blocks <= 2 and not self._capture and any(f"{key}:" in block for key in _KEYS):
            self._capture = Capture("{")
        if self._capture:
            self._capture.feed(block)

    def result(self) -> ParsedLog | None:
        if not self._capture:
            return None
        documents, problem = json_objects(self._capture.text())
        if problem or len(documents) > 1:
            return _refused(problem or "it holds several. Give each dump as its own file")
        try:
            return _reading(summarize(documents[0], rank=None))
        except DumpError as error:
            return _refused(str(error))


def _reading(dump: Dump) -> ParsedLog:
    if head := dump.head:
        what = (
            f"{head.name} number {head.sequence:,}" if isinstance(head, Operation) else "a transfer"
        )
        status, code = Status.WARN, "CollectiveUnfinished"
        message = f"The rank had not finished {what} of group {head.group}."
    elif dump.entries or dump.unnamed_counts:
        status, code, message = Status.PASS, "NothingQueued", "The rank had no collective queued."
    else:
        status, code = Status.UNKNOWN, "DumpEmpty"
        message = "Nothing was recorded. Set TORCH_FR_BUFFER_SIZE=2000."
    finding = Finding(status=status, code=code, message=message)
    return ParsedLog([finding], details={"entries": dump.entries}, dump=dump)


def _refused(why: str) -> ParsedLog:
    message = f"It was not read as a flight-recorder dump, because {why}."
    return ParsedLog([Finding(status=Status.UNKNOWN, code="DumpRefused", message=message)])


KIND = LogKind("flight-recorder", "a flight-recorder dump", 7, _Reader)
