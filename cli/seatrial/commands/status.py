"""`seatrial status`, and the commands that change what it shows."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from seatrial.client.connection import Connection, connected, hand_down_options
from seatrial.commands.nodes import print_open_faults
from seatrial.options.nodes import period, request_of
from seatrial.output import (
    INCOMPLETE,
    FleetFormat,
    FleetFormatOption,
    Format,
    FormatOption,
    show,
    tell,
)
from seatrial_common.errors import InputError, counted

fabric = typer.Typer(no_args_is_help=True, help="Act on the fabric faults that `status` lists.")
references = typer.Typer()


@connected
def status(
    connection: Connection,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Also what has changed, such as in 24h.")
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show progress towards it. Default: the longest run."),
    ] = None,
    output: FleetFormatOption = FleetFormat.TEXT,
) -> None:
    """Show the fleet on one screen: its counts, open faults, runs and progress towards a suite.

    With node pools it covers them all, and exits 3 if a pool's aggregator gives no answer.

    \b
    Examples:
      seatrial status
      seatrial status --suite acceptance --since 24h
      seatrial status -o worklist-csv > repairs.csv
    """
    from seatrial_aggregator.model.requests import StatusRequest

    is_plain = since is None and suite is None
    if output.is_worklist:
        if not is_plain:
            raise InputError(f"-o {output} lists the open faults. Leave out --since and --suite.")
        print_open_faults(connection.client(), output)
        return
    request = request_of(StatusRequest, sinceSeconds=period(since, flag="--since"), suite=suite)
    client = connection.client()
    answer = client.status() if is_plain else client.ask(request)
    Format(output).print(answer, _status_lines)
    require_every_pool(answer)


def _status_lines(document: str) -> Iterator[str]:
    from seatrial.client.pool_answers import PooledStatus
    from seatrial_aggregator.report.text.status import status_lines
    from seatrial_common.layout import table

    yield from status_lines(document)
    if pools := PooledStatus.model_validate_json(document).pools:
        rows = [
            [
                pool.name,
                pool.namespace,
                "no answer" if pool.unavailable else "up",
                *(f"{n:,}" for n in (pool.total_nodes, pool.ready, pool.not_ready, pool.unknown)),
            ]
            for pool in pools
        ]
        header = ["POOL", "NAMESPACE", "AGGREGATOR", "NODES", "READY", "NOT-READY", "UNKNOWN"]
        yield from ("", *table([header, *rows]))


def require_every_pool(document: str) -> None:
    missing = [
        one["unavailable"] for one in json.loads(document).get("pools", ()) if "unavailable" in one
    ]
    for why in missing:
        tell(f"This is incomplete, because {why}")
    if missing:
        raise typer.Exit(INCOMPLETE)


@fabric.command()
@connected
def clear(connection: Connection, fault: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Close a fabric fault without a retest. Nodes that were behind it must still pass again.

    \b
    Examples:
      seatrial fabric clear uplink-3fa2c1
    """
    connection.client().clear_fabric_fault(fault)
    show([f"Cleared {fault}."])


@references.callback(invoke_without_command=True)
@connected
def list_references(
    connection: Connection, invocation: typer.Context, output: FormatOption = Format.TEXT
) -> None:
    """Show how fast the fleet's earlier passes were. Later runs are held to these.

    \b
    Examples:
      seatrial references
    """
    if invocation.invoked_subcommand:
        hand_down_options(invocation)
        return
    from seatrial_aggregator.model.listings import ReferenceList
    from seatrial_aggregator.report.text.status import reference_lines

    answer = connection.client().status()
    output.print(ReferenceList.model_validate_json(answer).json_text(), reference_lines)
    require_every_pool(answer)


@references.command()
@connected
def reset(
    connection: Connection,
    category: Annotated[
        str | None, typer.Option(metavar="DOMAIN/VARIANT", help="Default: all categories.")
    ] = None,
) -> None:
    """Forget the references after a deliberate change, such as a power cap. New passes set them.

    \b
    Examples:
      seatrial references reset --category compute/gemm
    """
    dropped = connection.client().reset_references(category)
    show([f"Dropped {counted(dropped, 'reference')}."])
