"""Waits for runs and prints their reports, in every format, for every command that has one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Protocol

import typer

from seatrial.client.connection import Connection
from seatrial.client.interface import LostContactError
from seatrial.output import (
    EXIT_FOR_RESULT,
    INCOMPLETE,
    ReportFormat,
    show,
    show_file,
    show_json,
    tell,
)
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial_aggregator.model.progress import Progress
    from seatrial_aggregator.model.report import Report
    from seatrial_aggregator.model.worklist import Worklist


class Runs(Protocol):
    def follow(self, name: str, on_progress: Callable[["Progress"], None]) -> None: ...

    def report(self, name: str) -> str: ...


def require_wait(output: ReportFormat, *, wait: bool) -> None:
    """Call it before starting a run, whose start can only be told as text or JSON."""
    if not wait and output not in (ReportFormat.TEXT, ReportFormat.JSON):
        raise InputError(f"-o {output} prints the finished report. Add --wait.")


def wait_and_print(
    runs: Runs,
    name: str,
    *,
    wait: bool,
    output: ReportFormat,
    connection: Connection,
    command: str = "certification",
) -> NoReturn:
    """Exit with the run's result. `connection` and `command` go into the commands offered."""
    from seatrial.progress import showing_progress

    try:
        if wait:
            with showing_progress() as on_progress:
                runs.follow(name, on_progress)
    except (KeyboardInterrupt, LostContactError) as error:
        if isinstance(error, LostContactError):
            tell(f"Lost contact with the aggregator. {name} may still be running.")
        else:
            tell(f"Stopped waiting. {name} is still running.")
        tell(f"  Follow it: {connection.offer(command, 'report', name, '--wait')}")
        tell(f"  Stop it:   {connection.offer(command, 'cancel', name)}")
        raise typer.Exit(INCOMPLETE) from None
    raise typer.Exit(print_document(runs.report(name), output, connection))


def print_document(document: str, output: ReportFormat, connection: Connection) -> int:
    """Print a report's JSON in any format, and return its exit status. JSON is only indented."""
    from pydantic_core import from_json

    if output is ReportFormat.JSON:
        show_json(indented(document))
        return EXIT_FOR_RESULT[from_json(document)["result"]]
    from seatrial_aggregator.report.digest import read_report

    report = read_report(document)
    # The other formats are files that get passed on, so they name no address or credential.
    print_report(
        with_connection_flags(report, connection) if output is ReportFormat.TEXT else report, output
    )
    return EXIT_FOR_RESULT[report.result]


def indented(document: str) -> str:
    """The aggregator keeps a report on one line."""
    from pydantic_core import from_json, to_json

    return to_json(from_json(document), indent=2).decode()


def with_connection_flags(report: "Report", connection: Connection) -> "Report":
    from seatrial_aggregator.report.next_steps import aimed

    flags = {"seatrial": connection.flags, "kubectl": connection.kubectl_flags}
    faults = []
    for fault in report.faults:
        steps = (aimed(step, **flags) for step in fault.next_steps)
        faults.append(fault.model_copy(update={"next_steps": tuple(steps)}))
    return report.model_copy(update={"faults": tuple(faults)})


def print_worklist(work: "Worklist", *, as_csv: bool) -> None:
    from seatrial_aggregator.report.exports.worklist import caveats, worklist_csv, worklist_lines

    if not as_csv:
        show(worklist_lines(work))
        return
    for caveat in caveats(work):
        tell(caveat)
    show_file(worklist_csv(work))


def print_report(report: "Report", output: ReportFormat) -> None:
    match output:
        case ReportFormat.TEXT:
            from seatrial_aggregator.report.text.report import report_lines

            show(report_lines(report))
        case ReportFormat.JSON:
            show_json(report.json_text())
        case ReportFormat.HTML:
            from seatrial_aggregator.report.html.page import html_page

            show_file(html_page(report))
        case ReportFormat.JUNIT:
            from seatrial_aggregator.report.exports.junit import render_junit

            show_file(render_junit(report))
        case ReportFormat.CSV:
            from seatrial_aggregator.report.exports.spreadsheet import render_csv

            show_file(render_csv(report))
        case ReportFormat.HOSTFILE | ReportFormat.NODELIST:
            from seatrial_aggregator.report.exports.hostfile import caveats, hosts
            from seatrial_aggregator.topology.hostlist import host_ranges

            for caveat in caveats(report):
                tell(caveat)
            names = hosts(report)
            show([host_ranges(names)] if names and output is ReportFormat.NODELIST else names)
        case ReportFormat.WORKLIST | ReportFormat.WORKLIST_CSV:
            from seatrial_aggregator.report.exports.worklist import worklist_of_report

            print_worklist(worklist_of_report(report), as_csv=output is ReportFormat.WORKLIST_CSV)
        case ReportFormat.EXCLUDE:
            from seatrial_aggregator.report.exports.hostfile import hosts_to_exclude
            from seatrial_aggregator.topology.hostlist import host_ranges

            show([host_ranges(names)] if (names := hosts_to_exclude(report)) else [])
