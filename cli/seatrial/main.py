"""The entry point: the table of commands, and the one place where errors become exit codes."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from seatrial.commands import (
    certification,
    cluster,
    demo,
    mcp,
    nodes,
    notices,
    slurm,
    status,
    workloadrun,
)
from seatrial.commands.agent import agent
from seatrial.commands.aggregator import aggregator, token
from seatrial.commands.analyze import analyze
from seatrial.commands.check import check
from seatrial.commands.console import console
from seatrial.commands.events import events
from seatrial.commands.gate import gate, sign_off
from seatrial.commands.images import images
from seatrial.commands.plan import plan
from seatrial.commands.report import report
from seatrial.output import BAD_INPUT, tell
from seatrial.service_log import ServiceCommand
from seatrial_common.errors import InputError

app = typer.Typer(
    name="seatrial",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"seatrial {version('seatrial')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out which nodes of a GPU cluster are ready, and which part of the rest is at fault.

    Exit status: 0 passed, 1 failed, 2 bad input or usage, 3 incomplete.

    \b
    Examples:
      seatrial demo
      seatrial certification run --category communication/nccl-all-reduce --wait
      seatrial --install-completion
    """


app.command(cls=ServiceCommand)(aggregator)
app.command(cls=ServiceCommand)(agent)
app.command()(token)
app.add_typer(certification.app, name="certification")
app.add_typer(workloadrun.app, name="workloadrun")
app.command()(status.status)
app.command()(gate)
app.command()(sign_off)
app.add_typer(notices.maintenance, name="maintenance")
app.add_typer(notices.silence, name="silence")
app.add_typer(status.fabric, name="fabric")
app.add_typer(status.references, name="references")
app.add_typer(nodes.app, name="nodes")
app.add_typer(cluster.app, name="cluster")
app.add_typer(slurm.app, name="slurm")
app.command()(console)
app.add_typer(mcp.app, name="mcp")
app.command()(events)
app.command()(check)
app.command()(plan)
app.command()(analyze)
app.command()(report)
app.command()(images)
app.add_typer(demo.app, name="demo")


def main() -> None:
    # gRPC's core otherwise writes its own notes to stderr, between a user's messages.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app(prog_name="seatrial")
    except InputError as error:
        tell(f"error: {error}")
        sys.exit(BAD_INPUT)
