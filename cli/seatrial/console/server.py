"""The console's HTTP server, on loopback alone."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from aiohttp import web

from seatrial.client.connection import Connection
from seatrial.console.access import Access, knows_owners
from seatrial.console.clients import console_client
from seatrial.console.sources import Sources
from seatrial.console.views import Views
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class RunningConsole:
    url: str
    """The one to open on this host."""
    url_with_key: str
    sources: Sources

    @property
    def directions(self) -> list[str]:
        other = f"From another account, use {self.url_with_key}"
        return [f"The console is at {self.url}", *[other] * (self.url != self.url_with_key)]


def parse_listen(text: str, *, flag: str) -> Endpoint:
    address = Endpoint.parse(text, flag=flag)
    if not address.is_loopback:
        raise InputError(
            f"{flag}: the console reads with your credentials, so it listens only on loopback. "
            f"Give 127.0.0.1:{address.port}, and reach it from elsewhere with ssh -L."
        )
    return replace(address, host="127.0.0.1") if address.host == "localhost" else address


@asynccontextmanager
async def serving(
    connection: Connection, listen: Endpoint, *, flag: str
) -> AsyncIterator[RunningConsole]:
    access, sources = Access(), Sources(console_client(connection))
    views, app = Views(sources, connection), web.Application(middlewares=[access.check])
    app.add_routes([*views.routes("/key/{key:[A-Za-z0-9_-]+}"), *views.routes("")])
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listen.host, listen.port).start()
        except OSError as error:
            raise InputError(
                f"{flag}: cannot listen on {listen}: {os.strerror(error.errno or 0)}. Give another "
                "port, or 127.0.0.1:0 for any free one."
            ) from None
        url = f"http://{replace(listen, port=runner.addresses[0][1])}/"
        with_key = f"{url}key/{access.key}/"
        yield RunningConsole(url if knows_owners() else with_key, with_key, sources)
    finally:
        await runner.cleanup()


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
