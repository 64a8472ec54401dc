"""Reads pods' logs through the API server, in bounded memory and at a bounded rate.

A log is followed by asking for what is new, and not by holding a stream open: a round may have
thousands of Jobs, and a request that breaks is simply made again.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES
from seatrial_catalog.spec.job import CONTAINER
from seatrial_common.units import format_size

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 16 << 10
BURST_BYTES = 16 << 20
BURST_BYTES_PER_PEER = 1 << 20
"""For the pod of mpirun, which carries every node's output."""
BYTES_PER_SECOND = 256 << 10
_AT_ONCE = 8
_TAIL_LINES = (LOG_TAIL_BYTES, 256, 2)
"""The API counts lines from the end, and bytes only from the start. Long lines need fewer."""


class LogLimitError(Exception):
    def __init__(self, pod: str, burst: int) -> None:
        super().__init__(
            f"it logged more than can be measured: {format_size(burst)} at once, then "
            f"{format_size(BYTES_PER_SECOND)} a second. Make it log less"
        )
        self.pod = pod


@dataclass
class Cursor:
    """How far one pod's log has been read, and how much more it may log."""

    pod: str
    burst: int = BURST_BYTES
    at: float = 0
    lines_at: int = 0
    """How many lines had that very time."""
    _owed: float = 0
    _settled_at: float = field(default_factory=time.monotonic)

    def begin_read(self) -> None:
        now = time.monotonic()
        # What the pod earned since the last read is for this one, however late it comes.
        self._owed = max(self._owed, 0) - (now - self._settled_at) * BYTES_PER_SECOND
        self._settled_at = now

    def require_room(self, size: int) -> None:
        if self._owed + size > self.burst:
            raise LogLimitError(self.pod, self.burst)

    def advance(self, line: "Line") -> None:
        self._owed += line.size
        # Output and errors may be a little out of order.
        if line.at > self.at:
            self.at, self.lines_at = line.at, 0
        self.lines_at += line.at == self.at


@dataclass(frozen=True, slots=True)
class Line:
    at: float
    pod: str
    stamp: str
    text: str
    size: int = 0
    """In bytes, before it was cut."""


class PodLogs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def read_on(
        self, namespace: str, cursors: Iterable[Cursor], feed: Callable[[Line], None]
    ) -> None:
        """Feeds what is new in a few logs, merged by time.

        After an ApiError it can go on. Raises LogLimitError for a pod that logs too much.
        """
        async with self._turns, AsyncExitStack() as stack:
            heads = []
            for cursor in cursors:
                lines = await stack.enter_async_context(aclosing(self._new(namespace, cursor)))
                if line := await anext(lines, None):
                    heads.append((line, lines))
            while heads:
                heads.sort(key=lambda head: head[0].at)
                line, lines = heads.pop(0)
                feed(line)
                if line := await anext(lines, None):
                    heads.insert(0, (line, lines))

    async def tail(
        self, namespace: str, pod: str, container: str = CONTAINER, *, size: int = LOG_TAIL_BYTES
    ) -> str | None:
        """The last `size` bytes, if there is a log to be had."""
        query, kept = {"container": container, "limitBytes": str(BURST_BYTES)}, b""
        try:
            for lines in _TAIL_LINES:
                query["tailLines"], read = str(lines), 0
                async with self._turns:
                    async for data in self._api.stream(_path(namespace, pod), **query):
                        kept = ((kept if read else b"") + data)[-size:]
                        read += len(data)
                if read < BURST_BYTES:
                    break
        except ApiError as error:
            log.info("no log of %s/%s: %s", namespace, pod, error)
        return kept.decode(errors="ignore") or None

    async def _new(self, namespace: str, cursor: Cursor) -> AsyncGenerator[Line, None]:
        query = {"container": CONTAINER, "timestamps": "true"}
        if cursor.at:
            # The API takes whole seconds, so the answer begins with lines that were read already.
            query["sinceTime"] = f"{datetime.fromtimestamp(cursor.at, UTC):%Y-%m-%dT%H:%M:%SZ}"
        seen_at, to_skip, splitter = cursor.at, cursor.lines_at, LineSplitter(cursor.pod)
        cursor.begin_read()
        try:
            async with aclosing(self._api.stream(_path(namespace, cursor.pod), **query)) as stream:
                async for data in stream:
                    for line in splitter.feed(data):
                        if line.at < seen_at or (
                            line.at == seen_at and (to_skip := to_skip - 1) >= 0
                        ):
                            continue
                        cursor.require_room(line.size)
                        yield line
                        # Only now has it been fed.
                        cursor.advance(line)
                    cursor.require_room(splitter.unended_bytes)
                    await asyncio.sleep(0)
        except ApiError as error:
            # A pod's log goes with it.
            if error.status != HTTPStatus.NOT_FOUND:
                raise


class LineSplitter:
    """Cuts a timestamped log into lines. An overlong one loses its end."""

    def __init__(self, pod: str) -> None:
        self._pod = pod
        self._begun = b""
        self.unended_bytes = 0

    def feed(self, data: bytes) -> list[Line]:
        *ends, rest = data.split(b"\n")
        lines = []
        for end in ends:
            if line := self._line(self._begun + end, self.unended_bytes + len(end) + 1):
                lines.append(line)
            self._begun, self.unended_bytes = b"", 0
        self._begun = (self._begun + rest)[:MAX_LINE_BYTES]
        self.unended_bytes += len(rest)
        return lines

    def _line(self, data: bytes, size: int) -> Line | None:
        stamp, _, text = data[:MAX_LINE_BYTES].decode(errors="replace").partition(" ")
        try:
            return Line(datetime.fromisoformat(stamp).timestamp(), self._pod, stamp, text, size)
        except (ValueError, OverflowError, OSError):
            return None


def _path(namespace: str, pod: str) -> str:
    return f"{names.core(namespace, 'pods')}/{pod}/log"
