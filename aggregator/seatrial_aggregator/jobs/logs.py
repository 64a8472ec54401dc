"""Reads pods' logs through the API server, in bounded memory.

A log is followed by asking for what is new, and not by holding a stream open: a round may have
thousands of Jobs, and a request that breaks is simply made again.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from seatrial_aggregator.kube import names
from seatrial_aggregator.kube.api import Api, ApiError
from seatrial_catalog.jobs.job import CONTAINER
from seatrial_catalog.trials import LOG_TAIL_BYTES

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 16 << 10
_AT_ONCE = 8
"""Each may hold four of the API's connections, which the watches need too."""


@dataclass
class Cursor:
    """How far one pod's log has been read."""

    pod: str
    at: float = 0
    lines_at: int = 0
    """How many lines had that very time."""


@dataclass(frozen=True, slots=True)
class Line:
    at: float
    pod: str
    stamp: str
    text: str


class PodLogs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def read_on(
        self, namespace: str, cursors: Iterable[Cursor], feed: Callable[[Line], None]
    ) -> None:
        """Feeds what is new in a few logs, merged by time. After an ApiError it can go on."""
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

    async def tail(self, namespace: str, pod: str, container: str = CONTAINER) -> str | None:
        """The last 32 KiB, if there is a log to be had."""
        # The API counts lines from the end, and bytes only from the start.
        query, kept = {"container": container, "tailLines": str(LOG_TAIL_BYTES)}, b""
        try:
            async with self._turns:
                async for data in self._api.stream(_path(namespace, pod), **query):
                    kept = (kept + data)[-LOG_TAIL_BYTES:]
        except ApiError as error:
            log.info("no log of %s/%s: %s", namespace, pod, error)
        return kept.decode(errors="ignore") or None

    async def _new(self, namespace: str, cursor: Cursor) -> AsyncGenerator[Line, None]:
        query = {"container": CONTAINER, "timestamps": "true"}
        if cursor.at:
            # The API takes whole seconds, so the answer begins with lines that were read already.
            query["sinceTime"] = f"{datetime.fromtimestamp(cursor.at, UTC):%Y-%m-%dT%H:%M:%SZ}"
        seen_at, to_skip, splitter = cursor.at, cursor.lines_at, LineSplitter(cursor.pod)
        try:
            async with aclosing(self._api.stream(_path(namespace, cursor.pod), **query)) as stream:
                async for data in stream:
                    for line in splitter.feed(data):
                        if line.at < seen_at or (
                            line.at == seen_at and (to_skip := to_skip - 1) >= 0
                        ):
                            continue
                        yield line
                        # Only now has it been fed. Output and errors may be a little out of order.
                        if line.at > cursor.at:
                            cursor.at, cursor.lines_at = line.at, 0
                        cursor.lines_at += line.at == cursor.at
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

    def feed(self, data: bytes) -> list[Line]:
        *whole, rest = (self._begun + data).split(b"\n")
        self._begun = rest[:MAX_LINE_BYTES]
        return list(filter(None, map(self._line, whole)))

    def _line(self, data: bytes) -> Line | None:
        stamp, _, text = data[:MAX_LINE_BYTES].decode(errors="replace").partition(" ")
        try:
            return Line(datetime.fromisoformat(stamp).timestamp(), self._pod, stamp, text)
        except (ValueError, OverflowError, OSError):
            return None


def _path(namespace: str, pod: str) -> str:
    return f"{names.core(namespace, 'pods')}/{pod}/log"
