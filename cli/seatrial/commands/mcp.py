"""`seatrial mcp serve`: read-only tools for an assistant."""

import typer

app = typer.Typer(no_args_is_help=True, help="Let an assistant read the fleet, over MCP.")
