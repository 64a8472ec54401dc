"""`seatrial console`: the fleet as a live page."""

from typing import Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.output import show, tell
from seatrial_common.errors import InputError


@connected
def console(
    connection: Connection,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="A loopback address. Port 0 picks a free port.")
    ] = "127.0.0.1:7480",
) -> None:
    """Serve a live, read-only page of the fleet on loopback.

    It reads with your own credentials, so only your account can open it. For other accounts, it
    prints a second address that contains a key.

    \b
    Examples:
      seatrial console
      seatrial console --aggregator localhost:7443 --listen 127.0.0.1:8080
    """
    import asyncio

    from seatrial.console.server import parse_listen, serving
    from seatrial.daemon import collect_garbage_seldom, run_until_stopped
    from seatrial_common.background import running

    address = parse_listen(listen, flag="--listen")

    async def serve() -> None:
        async with serving(connection, address, flag="--listen") as served:
            # An aggregator that never answered is more likely a wrong address than an outage.
            if problem := (await served.sources.fleet.get(wait=True)).problem:
                raise InputError(problem)
            show([*served.directions, "It only reads. Ctrl-C stops it."])
            await asyncio.Future()

    async def serve_until(stop: asyncio.Event) -> None:
        async with running(serve()):
            await stop.wait()

    collect_garbage_seldom()
    run_until_stopped(serve_until)
    tell("Stopped.")
