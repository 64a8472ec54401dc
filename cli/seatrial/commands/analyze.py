"""`seatrial analyze`: judge logs that were made elsewhere."""

import json
from pathlib import Path
from typing import Annotated

import typer

from seatrial.options.probes import CatalogOption, ExpectPortsOption
from seatrial.output import EXIT_FOR_STATUS, ReportFormat, ReportFormatOption, show, show_json
from seatrial.reporting import print_report
from seatrial_common.errors import InputError, listed

_SWEEP_ROWS = 80
"""Of each log, for the chart of bandwidth by message size."""


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Files, folders or tar archives, compressed or not. '-' is standard input.",
        ),
    ],
    topology: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A CSV table, Slurm topology.conf or ibnetdiscover output that places the hosts.",
        ),
    ] = None,
    expect_ports: ExpectPortsOption = None,
    catalog: CatalogOption = None,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Explain a failed job, or judge logs and tools' output from elsewhere.

    Each file's kind is told by its content. A job's logs, flight-recorder dumps and kernel logs
    are joined into one story. Logs that name several hosts also get a verdict.

    \b
    Examples:
      seatrial analyze slurm-4182.out dumps/ kernel-logs/
      seatrial analyze pairwise.tar.gz --topology topology.conf
      seatrial analyze logs/ -o html > logs.html
      dmesg | seatrial analyze -
    """
    from seatrial_aggregator.analysis import report
    from seatrial_aggregator.analysis.reading import LogExpectations
    from seatrial_aggregator.analysis.text import analysis_lines, readable_report
    from seatrial_aggregator.topology.files import read_topology
    from seatrial_catalog.hardware.profiles.model import ExpectedPorts
    from seatrial_catalog.readers.goodput.profiles import load_log_profiles

    try:
        ports = None if expect_ports is None else ExpectedPorts.parse(expect_ports)
    except ValueError as error:
        raise InputError(f"--expect-ports: {error}") from None
    analysis = report.analyze(
        paths,
        expectations=LogExpectations(
            ports=ports,
            log_profiles=load_log_profiles(catalog or ()),
            keep_rows=_SWEEP_ROWS if output is ReportFormat.HTML else 0,
        ),
        topology=read_topology(topology) if topology else None,
    )
    name = listed((path.name or str(path) for path in paths), most=2)
    if output is ReportFormat.JSON:
        show_json(json.dumps(analysis.to_json(), indent=2))
    elif output is ReportFormat.TEXT:
        show(analysis_lines(analysis, name=name))
    else:
        print_report(readable_report(analysis, name=name), output)
    raise typer.Exit(EXIT_FOR_STATUS[analysis.status])
