"""`seatrial mcp serve`: read-only tools for an assistant."""

import sys

import typer

from seatrial.client.connection import Connection, connected
from seatrial.output import tell
from seatrial_common.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Let an assistant read the fleet, over MCP.")


@app.command()
@connected
def serve(connection: Connection) -> None:
    """Serve read-only MCP tools on stdin and stdout, with your own credentials.

    An assistant starts this itself. No tool starts a run or changes a node.

    \b
    Examples:
      seatrial mcp serve
      seatrial mcp serve --aggregator localhost:7443
    """
    try:
        from seatrial.mcp_server.server import build_server
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "mcp":
            raise
        raise InputError(
            "this command needs version 2.4 or later of the MCP SDK. Install Seatrial's `mcp` "
            "extra, as in its checkout with: pip install '.[mcp]'"
        ) from None
    # So that bad flags stop it now. An aggregator that is down does not: it may come back.
    connection.client()
    if sys.stdin.isatty():
        tell("Waiting for an MCP client on stdin. Press Ctrl-D to stop.")
    build_server(connection).run("stdio")
