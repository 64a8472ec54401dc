"""Serves /metrics, /healthz and /readyz from a service's own event loop.

One request a connection, and few connections. Liveness is answered by the loop that does the
service's work, so a stuck loop fails it, which a server thread beside the loop would hide.
"""

import asyncio
import gzip
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, Protocol, cast

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

log = logging.getLogger(__name__)

MOST_CLIENTS = 64
LONGEST_REQUEST = 16 << 10
_REQUEST_SECONDS, _RESPONSE_SECONDS = 5, 60
_CHUNK = 1 << 20
_MOST_TIME_RENDERING = 0.25
_PATIENCE_SECONDS, _OLDEST_PAGE_SECONDS = 0.4, 90

_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!; ?q=0[.0]*(,|$))", re.IGNORECASE)
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Monitored(Protocol):
    @property
    def is_ready(self) -> bool: ...

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""


@asynccontextmanager
async def serving_http(address: Endpoint, service: Monitored) -> AsyncIterator[Endpoint]:
    """Serve for as long as the context lasts. It gives the address, with its real port."""
    site = _Site(service)
    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(site), address.host, address.port
        )
    except (OSError, UnicodeError):
        raise InputError(
            f"--metrics: cannot listen on {address}. The port is in use, or the address is not "
            "this host's."
        ) from None
    try:
        yield Endpoint(address.host, server.sockets[0].getsockname()[1])
    finally:
        await close_listener(server)
        await site.close()


async def close_listener(listener: asyncio.Server) -> None:
    """Stop accepting, and return once every socket already accepted has reached its protocol.

    asyncio wraps a socket one turn of the loop after accepting it, and leaks it if the listener has
    closed by then. The protocol hears of it one turn later still.
    """
    for listening in listener.sockets:
        listener.get_loop().remove_reader(listening.fileno())
    try:
        await asyncio.sleep(0)
        await asyncio.sleep(0)
    finally:
        listener.close()


class _SharedPage:
    """Scrapes that overlap, or follow closely, share one rendering, so a flood costs little.

    A scrape that a busy service would keep waiting gets the page before, if that is recent.
    """

    def __init__(self, render: Callable[[], Awaitable[bytes]]) -> None:
        self._render = render
        self._good_until = self._usable_until = 0.0
        self._last: dict[bool, bytes] = {}
        self.rendering: asyncio.Task[dict[bool, bytes]] | None = None

    async def get(self, *, zipped: bool) -> bytes:
        if not self.rendering or (self.rendering.done() and time.monotonic() > self._good_until):
            self.rendering = asyncio.create_task(self._refresh())
        rendering = self.rendering
        await asyncio.wait([rendering], timeout=_PATIENCE_SECONDS)
        if not rendering.done() and time.monotonic() < self._usable_until:
            return self._last[zipped]
        return (await asyncio.shield(rendering))[zipped]

    async def _refresh(self) -> dict[bool, bytes]:
        began = time.monotonic()
        page = await self._render()
        zipped = await asyncio.to_thread(gzip.compress, page, 1)
        self._good_until = began + (time.monotonic() - began) / _MOST_TIME_RENDERING
        self._last, self._usable_until = {False: page, True: zipped}, began + _OLDEST_PAGE_SECONDS
        return self._last


class _Site:
    def __init__(self, service: Monitored) -> None:
        self._service = service
        self._page = _SharedPage(service.metrics)
        self.server = web.Server(self._answer, handler_cancellation=True)
        self.clients: list[_Connection] = []
        """The oldest first."""

    async def close(self) -> None:
        for client in list(self.clients):
            client.drop()
        await asyncio.sleep(0)
        await self.server.shutdown()
        if rendering := self._page.rendering:
            rendering.cancel()
            await asyncio.gather(rendering, return_exceptions=True)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        cast(_Connection, request.protocol).asked()
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            return _plain(HTTPStatus.METHOD_NOT_ALLOWED, "use GET", Allow="GET, HEAD")
        match request.path:
            case "/readyz" if not self._service.is_ready:
                return _plain(HTTPStatus.SERVICE_UNAVAILABLE, "not ready")
            case "/healthz" | "/readyz":
                return _plain(HTTPStatus.OK, "ok")
            case "/metrics":
                return await self._metrics(request)
        return _plain(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")

    async def _metrics(self, request: web.BaseRequest) -> web.StreamResponse:
        zipped = bool(_ACCEPTS_GZIP.search(request.headers.get(hdrs.ACCEPT_ENCODING, "")))
        try:
            page = await self._page.get(zipped=zipped)
        except Exception:
            log.exception("the metrics could not be rendered")
            return _plain(HTTPStatus.INTERNAL_SERVER_ERROR, "see the service's log")
        response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: _METRICS_TYPE})
        if zipped:
            response.headers[hdrs.CONTENT_ENCODING] = "gzip"
        response.content_length = len(page)
        response.force_close()
        await response.prepare(request)
        # In pieces, so that a slow reader holds one of them and not a copy of the page.
        for start in range(0, len(page) if request.method == hdrs.METH_GET else 0, _CHUNK):
            await response.write(page[start : start + _CHUNK])
            await asyncio.sleep(0)
        return response


def _plain(status: HTTPStatus, line: str, **headers: str) -> web.Response:
    response = web.Response(status=status, text=f"{line}\n", headers=headers)
    response.force_close()
    return response


class _Connection(web.RequestHandler):
    """Adds the limits that aiohttp lacks: on the number of clients, and on each one's time."""

    def __init__(self, site: _Site) -> None:
        super().__init__(
            site.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=LONGEST_REQUEST,
            max_field_size=LONGEST_REQUEST,
        )
        self._clients = site.clients
        self._has_asked = False
        self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # aiohttp forgets its transport at the last write, which a client may never read.
        self._socket = cast(asyncio.Transport, transport)
        self._deadline = self._loop.call_later(_REQUEST_SECONDS, self.drop)
        if len(self._clients) >= MOST_CLIENTS:
            # Drop the oldest idle client. Refusing the new one could fail a liveness probe.
            min(self._clients, key=lambda client: client._has_asked).drop()
        self._clients.append(self)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > LONGEST_REQUEST:
            self.drop()
        else:
            super().data_received(data)

    def eof_received(self) -> Any:
        """A client that has closed its half, as netcat does, still waits for the answer."""
        return self._received > 0

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._deadline.cancel()
        self.drop()

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """A stranger's bad request must not fill the log."""
        if not isinstance(kw.get("exc_info"), HttpProcessingError | ConnectionError):
            super().log_exception(*args, **kw)

    def asked(self) -> None:
        self._has_asked = True
        self._deadline.cancel()
        self._deadline = self._loop.call_later(_RESPONSE_SECONDS, self.drop)

    def drop(self) -> None:
        if self in self._clients:
            self._clients.remove(self)
            self._socket.abort()
