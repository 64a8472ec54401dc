"""`seatrial report`: print a saved report again, in any format."""

from pathlib import Path
from typing import Annotated

import typer

from seatrial.output import EXIT_FOR_RESULT, ReportFormat, ReportFormatOption
from seatrial.reporting import print_report


def report(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A report saved with -o json. '-' is standard input."),
    ],
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Print a saved report in any format. It needs no cluster.

    It exits with the report's result.

    \b
    Examples:
      seatrial report monday.json
      seatrial report monday.json -o html > monday.html
    """
    from seatrial.saved_reports import load_report

    saved = load_report(file)
    print_report(saved, output)
    raise typer.Exit(EXIT_FOR_RESULT[saved.result])
