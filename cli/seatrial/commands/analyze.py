"""`seatrial analyze`: judge logs that were made elsewhere."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from seatrial.client.connection import Connection, connected
from seatrial.options.probes import CatalogOption, ExpectPortsOption
from seatrial.output import EXIT_FOR_STATUS, ReportFormat, ReportFormatOption, show, show_json
from seatrial.reporting import print_report
from seatrial_common.errors import InputError, listed
from seatrial_common.units import parse_duration

_LONGEST_WINDOW = timedelta(days=3650)
_SWEEP_ROWS = 80
"""Of each log, for the chart of bandwidth by message size."""


@connected
def analyze(
    connection: Connection,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            help="Files, folders or tar archives, compressed or not. '-' is standard input.",
        ),
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST", help="Add what the agents saw on these nodes, such as 'gpu-[01-16]'."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="With --nodes: how far back to look. Default: the time around the failure, or "
            "1h if that is not known.",
        ),
    ] = None,
    topology: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A CSV table, a Slurm topology, or the output of ibnetdiscover or iblinkinfo.",
        ),
    ] = None,
    expect_ports: ExpectPortsOption = None,
    catalog: CatalogOption = None,
    scheduler: Annotated[
        Literal["kubernetes", "slurm", "none"] | None,
        typer.Option(help="The scheduler whose commands the report suggests. Default: detected."),
    ] = None,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Explain a failed job from its logs, or check the output of other tools.

    Each file's kind is detected from its content. A job's logs, flight-recorder dumps and kernel
    logs are read together to find the cause. Logs that name several hosts also get a verdict.

    \b
    Examples:
      seatrial analyze slurm-4182.out dumps/ kernel-logs/
      seatrial analyze slurm-4182.out --nodes 'gpu-[01-16]'
      seatrial analyze pairwise.tar.gz --topology topology.conf
      seatrial analyze logs/ -o html > logs.html
      dmesg | seatrial analyze -
    """
    from seatrial.options.nodes import node_names
    from seatrial_aggregator.analysis import report
    from seatrial_aggregator.analysis.job import scheduling_of
    from seatrial_aggregator.analysis.reading import LogExpectations
    from seatrial_aggregator.analysis.text import analysis_lines, readable_report
    from seatrial_aggregator.topology.files import read_topology
    from seatrial_catalog.hardware.profiles.model import ExpectedPorts
    from seatrial_catalog.readers.goodput.profiles import load_log_profiles
    from seatrial_catalog.results.scheduling import ANY_SLURM_JOB, KUBERNETES

    try:
        ports = None if expect_ports is None else ExpectedPorts.parse(expect_ports)
    except ValueError as error:
        raise InputError(f"--expect-ports: {error}") from None
    paths, names, window = paths or [], node_names(nodes or ()), _window(since, nodes)
    if not paths and not names:
        raise InputError("give a PATH to read, or --nodes to ask what their agents saw.")
    client = connection.client() if names else None
    cabling = read_topology(topology) if topology else None
    expectations = LogExpectations(
        ports=ports,
        log_profiles=load_log_profiles(catalog or ()),
        keep_rows=_SWEEP_ROWS if output is ReportFormat.HTML else 0,
    )
    files = report.read_files(paths, expectations)
    shown = KUBERNETES if client and not connection.aggregator else scheduling_of(files)
    named = {"kubernetes": KUBERNETES, "slurm": ANY_SLURM_JOB, "none": None}
    scheduling = named[scheduler] if scheduler else shown
    analysis = report.conclude(files, cabling, scheduling)
    if client:
        from seatrial.agents_seen import agents_files

        seen = agents_files(client, names, analysis, window)
        analysis = report.conclude([*files, *seen], cabling, scheduling)
    name = listed([path.name or str(path) for path in paths] or names, most=2)
    if output is ReportFormat.JSON:
        show_json(json.dumps(analysis.to_json(), indent=2))
    elif output is ReportFormat.TEXT:
        show(analysis_lines(analysis, name=name))
    else:
        print_report(readable_report(analysis, name=name), output)
    raise typer.Exit(EXIT_FOR_STATUS[analysis.status])


def _window(since: str | None, nodes: list[str] | None) -> timedelta | None:
    if since is None:
        return None
    if not nodes:
        raise InputError("--since applies to what agents saw. Give --nodes too.")
    try:
        seconds = parse_duration(since)
    except ValueError as error:
        raise InputError(f"--since: {error}") from None
    if not seconds:
        raise InputError("--since: give a duration above zero, such as 6h.")
    return timedelta(seconds=min(seconds, _LONGEST_WINDOW.total_seconds()))
