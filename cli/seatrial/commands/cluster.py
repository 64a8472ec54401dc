"""`seatrial cluster info`: what is there and what is missing, before anything runs."""

import typer

from seatrial.client.connection import Connection, connected
from seatrial.output import EXIT_FOR_STATUS, Format, FormatOption

app = typer.Typer(no_args_is_help=True, help="Check the cluster's set-up before a run.")


@app.command()
@connected
def info(connection: Connection, output: FormatOption = Format.TEXT) -> None:
    """Show what was detected, and what is missing or mismatched. It runs nothing on the nodes.

    \b
    Examples:
      seatrial cluster info --context production
    """
    import json

    from seatrial_aggregator.report.text.cluster import cluster_lines

    document = connection.client().cluster()
    output.print(document, cluster_lines)
    raise typer.Exit(EXIT_FOR_STATUS[json.loads(document)["status"]])
