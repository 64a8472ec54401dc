"""`seatrial slurm check`: this node's health, for slurmd."""

import json
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options import flags
from seatrial.options.groups import with_options
from seatrial.options.probes import ProbeOptions
from seatrial.output import (
    EXIT_FOR_STATUS,
    PASSED,
    Format,
    FormatOption,
    show,
    show_json,
    tell,
)
from seatrial.slurm.hooks import JOB_REFUSED, PROLOG, hook
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial.slurm.health_check import Change, NodeCheck
    from seatrial_catalog.results.events import NodeFault

_CHANGES = {
    "drained": "Drained {node}.",
    "still-drained": "{node} stays drained.",
    "not-proven": "{node} stays drained: the record of its fault is lost. After a repair, run this "
    "check once with --clear.",
    "resumed": "Resumed {node}.",
    "left-to-another": "{node} is already down or drained for another reason. Nothing was changed.",
    "no-gpu": "{node} has no GPU, so it is not drained.",
    "may-be-the-switch": "{node} is not drained, because the cause may be its leaf switch. If the "
    "other nodes of its rack have this port up, check its cable and drain it yourself.",
}
_PROBING_SHARE = 0.8
"""Of the deadline. The rest is for Slurm's answer."""


@with_options(probes=ProbeOptions)
def check(
    *,
    drain: Annotated[
        bool, typer.Option("--drain", help="Drain a faulty node, and resume it once repaired.")
    ] = False,
    drain_for_ports: Annotated[
        bool,
        typer.Option(
            "--drain-for-ports",
            help="With --drain: also for a port that is down. A dead switch then drains its rack.",
        ),
    ] = False,
    clear: Annotated[
        bool, typer.Option("--clear", help="After a repair: release the faults of earlier calls.")
    ] = False,
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Where faults are kept between calls.")
    ] = Path("/var/lib/seatrial-check"),
    deadline: Annotated[
        str, typer.Option(metavar="DURATION", help="Give up after this. Slurm's own limit is 60s.")
    ] = "45s",
    node_name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its NodeName. Default: slurmd's, or the host name."),
    ] = None,
    probes: ProbeOptions,
    output: FormatOption = Format.TEXT,
) -> None:
    """Check this node as Slurm's HealthCheckProgram, Prolog or Epilog. It loads nothing.

    As a prolog or an epilog it exits with 0. Only a prolog with --drain refuses a job, on a faulty
    node.

    \b
    Examples:
      seatrial slurm check --drain
      seatrial slurm check --drain --clear
    """
    import asyncio
    import time

    from seatrial.slurm.health_check import Change, check_node

    if drain_for_ports and not drain:
        raise InputError("--drain-for-ports: it needs --drain too.")
    name = node_name or os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    name = flags.node_name(name, flag="--node-name")
    seconds, began = flags.seconds(deadline, flag="--deadline", least=1), time.monotonic()
    settings = probes.settings(state_dir=state, gpu_deadline_seconds=min(20, seconds / 2))
    found = asyncio.run(check_node(name, settings, seconds=seconds * _PROBING_SHARE, clear=clear))
    change, faults = Change.NONE, found.faults_to_drain_for(ports=drain_for_ports)
    # A prolog or an epilog sends slurmctld no request, unless it must drain the node.
    if drain and (faults or not hook()):
        change = _tell_slurm(name, found, faults, within=began + seconds - time.monotonic())
    elif drain and found.faults:
        change = Change.MAY_BE_THE_SWITCH if found.has_gpus(None) else Change.NO_GPU
    _print(name, found, change, output)
    if not hook():
        raise typer.Exit(EXIT_FOR_STATUS[found.status])
    refuses_job = drain and faults and change is not Change.NO_GPU and hook() == PROLOG
    raise typer.Exit(JOB_REFUSED if refuses_job else PASSED)


def _tell_slurm(
    name: str, found: "NodeCheck", faults: "list[NodeFault]", *, within: float
) -> "Change":
    """What was found is still worth printing if Slurm cannot be told. The next call tries again."""
    import asyncio

    from seatrial.slurm.health_check import Change, drain_or_resume
    from seatrial_aggregator.slurm.commands import SlurmError

    try:
        return asyncio.run(asyncio.wait_for(drain_or_resume(name, found, faults), within))
    except (SlurmError, TimeoutError) as error:
        tell(f"error: {str(error) or 'slurmctld did not answer within --deadline.'}")
        return Change.NONE if found.has_gpus(None) else Change.NO_GPU


def _print(name: str, found: "NodeCheck", change: "Change", output: Format) -> None:
    from seatrial_aggregator.report.text.verdict import finding_lines
    from seatrial_catalog.results.findings import Status

    findings = sorted(found.findings, key=lambda one: list(Status).index(one.status), reverse=True)
    if output is Format.JSON:
        document = {"schemaVersion": 1, "node": name, "status": found.status, "change": change}
        listed = [finding.model_dump(mode="json") for finding in findings]
        show_json(json.dumps(document | {"findings": listed}, indent=2))
        return
    told = [_CHANGES[change].format(node=name)] if change in _CHANGES else []
    show([f"{name}: {found.status.upper()}", *finding_lines(findings), *told])
