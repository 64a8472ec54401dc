"""`seatrial nodes`: the readiness of the fleet, now."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from seatrial.client.connection import Connection, connected, hand_down_options
from seatrial.client.interface import Client
from seatrial.options.nodes import Chosen, NodeArguments, request_of
from seatrial.options.run import Nodes, Selector
from seatrial.output import FleetFormat, FleetFormatOption, Format, FormatOption, show
from seatrial.reporting import print_worklist
from seatrial_common.errors import InputError

app = typer.Typer()

Node = Annotated[str, typer.Argument(metavar="NODE")]


class State(StrEnum):
    READY = "ready"
    NOT_READY = "not-ready"
    UNKNOWN = "unknown"
    MAINTENANCE = "maintenance"


@app.callback(invoke_without_command=True)
@connected
def nodes(
    connection: Connection,
    invocation: typer.Context,
    state: Annotated[
        list[State] | None, typer.Option(help="Only nodes in this state. Repeatable.")
    ] = None,
    nodes: Nodes = None,
    selector: Selector = None,
    repeat_offenders: Annotated[
        bool, typer.Option("--repeat-offenders", help="Only nodes that fail repeatedly.")
    ] = False,
    output: FleetFormatOption = FleetFormat.TEXT,
) -> None:
    """Show whether each node is ready, and why.

    \b
    Examples:
      seatrial nodes
      seatrial nodes --state not-ready -l seatrial.dev/rack=rack-7
      seatrial nodes --nodes 'gpu-[0001-0064]' -o worklist
      seatrial nodes -o json --aggregator localhost:7443
    """
    if invocation.invoked_subcommand:
        # Or `nodes --state not-ready clear ...` would clear more than it seems to.
        if state or nodes or selector or repeat_offenders or output.is_worklist:
            raise InputError(
                f"filters and -o worklist do not apply to `nodes {invocation.invoked_subcommand}`. "
                "Remove them from before it."
            )
        hand_down_options(invocation)
        return
    from seatrial_aggregator.model.requests import NodesRequest
    from seatrial_aggregator.report.text.listings import node_lines

    wanted = Chosen(nodes, selector).fields()
    wanted |= {"states": [one.value for one in state or ()], "repeatOffenders": repeat_offenders}
    if output.is_worklist:
        print_open_faults(connection.client(), output, **wanted)
    elif any(wanted.values()):
        listing = connection.client().ask(request_of(NodesRequest, **wanted))
        Format(output).print(listing, lambda found: node_lines(found, none="No node matches."))
    else:
        Format(output).print(connection.client().nodes(), node_lines)


def print_open_faults(client: Client, output: FleetFormat, **wanted: Any) -> None:
    from seatrial_aggregator.model.requests import WorklistRequest
    from seatrial_aggregator.model.worklist import Worklist

    work = Worklist.model_validate_json(client.ask(request_of(WorklistRequest, **wanted)))
    print_worklist(work, as_csv=output is FleetFormat.WORKLIST_CSV)


@app.command("show")
@connected
def show_node(
    connection: Connection,
    node: Node,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show one node's findings and speeds over time, and flag a decline or repeated failures.

    \b
    Examples:
      seatrial nodes show gpu-0413
      seatrial nodes show gpu-0413 -o json
    """
    from seatrial_aggregator.history.text import detail_lines

    output.print(connection.client().node(node), detail_lines)


@app.command()
@connected
def clear(
    connection: Connection,
    names: NodeArguments = None,
    selector: Selector = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Clear the faults and past results of repaired nodes. They must then pass again.

    \b
    Examples:
      seatrial nodes clear gpu-0413
      seatrial nodes clear 'gpu-[0033-0048]'
    """
    from seatrial_aggregator.model.requests import ClearRequest
    from seatrial_aggregator.report.text.listings import node_lines

    request = request_of(ClearRequest, **Chosen(names, selector).fields(flag="NODE"))
    output.print(connection.client().ask(request), node_lines)


@app.command()
@connected
def forget(
    connection: Connection,
    node: Node,
) -> None:
    """Remove a node that has left the fleet, so that runs no longer list it as untested.

    \b
    Examples:
      seatrial nodes forget gpu-0413
    """
    connection.client().forget(node)
    show([f"Forgot {node}."])
