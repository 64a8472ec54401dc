"""`seatrial certification compare` and `bundle`: what is made from finished runs."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.options import run as run_options
from seatrial.output import FAILED, INCOMPLETE, PASSED, Format, FormatOption, show, tell
from seatrial_common.errors import InputError, counted, listed

if TYPE_CHECKING:
    from seatrial_aggregator.model.report import Report

_EXIT = {"NO_REGRESSION": PASSED, "REGRESSED": FAILED, "INCOMPLETE": INCOMPLETE}
_RUN_OR_FILE = "A run's name, or a report saved with -o json."


@connected
def compare(
    connection: Connection,
    before: Annotated[str, typer.Argument(metavar="A", help=f"The earlier run. {_RUN_OR_FILE}")],
    after: Annotated[
        str, typer.Argument(metavar="B", help="The later run, given in the same way.")
    ],
    output: FormatOption = Format.TEXT,
) -> None:
    """Show what regressed and what recovered between two runs.

    It exits 1 if anything got worse. If nothing did, it exits 0, or 3 if B did not measure
    everything that A did.

    \b
    Examples:
      seatrial certification compare acceptance after-upgrade
      seatrial certification compare march.json april.json -o json
    """
    from seatrial_aggregator.report.compare.comparison import compare as compare_reports
    from seatrial_aggregator.report.compare.text import comparison_lines

    comparison = compare_reports(_report(before, connection), _report(after, connection))
    output.print(comparison.json_text(), comparison_lines)
    raise typer.Exit(_EXIT[comparison.result])


@connected
def bundle(
    connection: Connection,
    run: Annotated[str, typer.Argument(metavar="RUN", help=_RUN_OR_FILE)],
    nodes: run_options.Nodes = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The archive to write. Default: NAME-evidence.tar.gz."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Pack the evidence, serial numbers and checksums for a hardware return.

    \b
    Examples:
      seatrial certification bundle acceptance
      seatrial certification bundle march.json --nodes gpu-0413 --to rma.tar.gz
    """
    import hashlib

    from seatrial.options.nodes import node_names
    from seatrial_aggregator.report.bundle.archive import archive, bundle_files, folder_name
    from seatrial_aggregator.report.bundle.excerpting import only_nodes

    report = _report(run, connection)
    if report.result == "RUNNING":
        raise InputError(f"{run} has not finished, so its evidence is not final.")
    chosen = node_names(nodes or ())
    if nodes is not None:
        if not chosen:
            raise InputError("--nodes: it names no node. Leave it out to bundle the whole run.")
        report = only_nodes(report, chosen)
    path = to or Path(f"{folder_name(report)}.tar.gz")
    data = archive(report, bundle_files(report))
    _write(path, data, replace=force)
    _warn_of_gaps(report, chosen or report.failed_nodes)
    failed = counted(len(report.verdict.failed), "failed node")
    fabric = counted(len(report.verdict.fabric), "fabric fault")
    tell(f"Wrote {path}, with the evidence for {failed} and {fabric}.")
    show([f"{hashlib.sha256(data).hexdigest()}  {path}"])


def _report(given: str, connection: Connection) -> "Report":
    """A file wins over a run of the same name."""
    from seatrial.saved_reports import load_report
    from seatrial_aggregator.report.digest import read_report
    from seatrial_common.names import check_run_name

    try:
        check_run_name(given)
    except ValueError:
        return load_report(Path(given))
    if os.path.isfile(given) or given.endswith(".json"):  # noqa: PTH113 - it never raises
        return load_report(Path(given))
    try:
        return read_report(connection.client().report(given))
    except InputError as error:
        raise InputError(f"{given} is not a file, so it was taken for a run: {error}") from None


def _write(path: Path, data: bytes, *, replace: bool) -> None:
    """A failure leaves no part of an archive, and costs no earlier one."""
    try:
        if replace and path.exists() and not path.is_file():
            raise InputError(f"--to: {path} is not a regular file. Name another.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".seatrial-") as scratch:
            whole = Path(scratch, "bundle")
            whole.write_bytes(data)
            if not replace:
                # Claims the name, or fails, in one step.
                path.touch(exist_ok=False)
            whole.replace(path)
    except FileExistsError:
        raise InputError(f"{path} exists. Name another with --to, or add --force.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from None


def _warn_of_gaps(report: "Report", nodes: Sequence[str]) -> None:
    if "simulated" in report.devices:
        tell("Warning: these results are SIMULATED, and the bundle says so.")
    parts = report.inventory or {}
    unidentified = [
        name
        for name in nodes
        if not ((own := parts.get(name)) and (own.serial or any(g.serial for g in own.gpus)))
    ]
    if unidentified:
        tell(f"Warning: the report has no serial number for {listed(unidentified)}.")
