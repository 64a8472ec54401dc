"""`seatrial slurm ...`: certify a job's nodes, and then run on the good ones."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.commands.slurm_check import check
from seatrial.commands.what_to_run import WhatToRun
from seatrial.options.groups import with_options
from seatrial.options.probes import ProbeOptions
from seatrial.options.storage import StorageOption
from seatrial.output import (
    EXIT_FOR_RESULT,
    FAILED,
    INCOMPLETE,
    PASSED,
    ReportFormat,
    ReportFormatOption,
    show,
    tell,
)
from seatrial.reporting import indented, print_report
from seatrial.service_log import LogFormat, start_logging
from seatrial.slurm.hooks import HookCommand
from seatrial_common.errors import InputError, counted

if TYPE_CHECKING:
    from seatrial_aggregator.model.report import Report
    from seatrial_aggregator.slurm.allocation import Allocation
    from seatrial_catalog.spec.certification import Certification

app = typer.Typer(no_args_is_help=True, help="Certify a Slurm allocation, or check a Slurm node.")

_SUITE, _WAIT_FOR_AGENTS = "quick", "2m"
_LISTS = (ReportFormat.HOSTFILE, ReportFormat.NODELIST, ReportFormat.EXCLUDE)


@app.command()
@with_options(what=WhatToRun, probes=ProbeOptions)
def certify(
    *,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Run with srun on the certified nodes."),
    ] = None,
    need: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Choose the best N nodes. The rest are spares."),
    ] = None,
    no_srun: Annotated[
        bool, typer.Option("--no-srun", help="COMMAND calls srun itself, so run it once.")
    ] = False,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the report here. Default: seatrial-JOB.json."),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="A Certification, in place of a suite."),
    ] = None,
    what: WhatToRun,
    topology: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A topology file, in place of Slurm's.")
    ] = None,
    probes: ProbeOptions,
    storage: StorageOption = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show the services' logs.")] = False,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Inside sbatch or salloc: certify the job's nodes. It needs no root and no service.

    By default it runs the suite named quick, and waits up to 2 minutes for its agents.

    \b
    Examples:
      seatrial slurm certify
      seatrial slurm certify --suite acceptance --duration 2h
      seatrial slurm certify --need 16 -- python train.py
      seatrial slurm certify -o exclude
    """
    import asyncio

    from seatrial.progress import showing_progress
    from seatrial.slurm.certify import JobCertification
    from seatrial.slurm.launch import check_command, launch
    from seatrial_aggregator.report.digest import read_report
    from seatrial_aggregator.report.exports.hostfile import hosts
    from seatrial_aggregator.slurm.allocation import has_timed_out, read_allocation
    from seatrial_aggregator.topology.files import read_topology

    if command and output is not ReportFormat.TEXT:
        raise InputError(f"-o {output} would mix with the command's output. Read the saved report.")
    if command:
        check_command(command, once=no_srun)
    _start_logging(verbose=verbose)
    settings, allocation = probes.settings(), asyncio.run(read_allocation())
    _check_allocation(allocation, need)
    certification = _certification(what, file, allocation, settings.catalog_dirs)
    path = _report_path(save, allocation)
    with showing_progress() as on_progress:
        job = JobCertification(
            allocation=allocation,
            certification=certification,
            agent_flags=[*probes.flags, *(f"--storage={one}" for one in storage or ())],
            catalog_dirs=settings.catalog_dirs,
            cabling=read_topology(topology) if topology else None,
            on_progress=on_progress,
        )
        document, was_stopped = asyncio.run(job.run())
    _save(document, path)
    report = read_report(document)
    if not (need or command) or was_stopped:
        print_report(report, output)
        if was_stopped and asyncio.run(has_timed_out(allocation.id)):
            tell(f"Job {allocation.id} reached its time limit. Run it again with a larger --time.")
        # srun takes an empty list for any node.
        is_unmet = command or need or (output is ReportFormat.NODELIST and not hosts(report))
        raise typer.Exit(EXIT_FOR_RESULT[report.result] or (INCOMPLETE if is_unmet else PASSED))
    chosen = _choose(report, need or len(allocation.gpus), output)
    if command:
        launch(command, allocation, chosen, once=no_srun)


app.command(cls=HookCommand)(check)


def _start_logging(*, verbose: bool) -> None:
    import logging

    start_logging(LogFormat.TEXT, verbose=verbose)
    for package in ("seatrial", "seatrial_aggregator"):
        logging.getLogger(package).setLevel(logging.INFO if verbose else logging.ERROR)


def _check_allocation(allocation: "Allocation", need: int | None) -> None:
    if need and need > len(allocation.gpus):
        has = counted(len(allocation.gpus), "node")
        raise InputError(f"--need: the job has only {has}. Ask Slurm for {need} and some spares.")


def _certification(
    what: WhatToRun, file: Path | None, allocation: "Allocation", catalog: tuple[Path, ...]
) -> "Certification":
    from seatrial_catalog.entries.library import load_entries
    from seatrial_catalog.entries.resolve import render
    from seatrial_catalog.entries.schedule import deadline_of
    from seatrial_common.units import format_duration

    suite = what.suite if file or what.category or what.suite is not None else _SUITE
    what = replace(what, suite=suite, wait_for_agents=what.wait_for_agents or _WAIT_FOR_AGENTS)
    # A job of one node has no partner to borrow.
    submission = what.submission(
        file, withoutPartner="Loopback" if len(allocation.gpus) == 1 else None
    )
    submission = replace(submission, name=f"slurm-{allocation.id}", nodes=list(allocation.gpus))
    certification = submission.certification()
    with submission.naming_the_file():
        categories = render(certification, load_entries(catalog)).categories
    if (left := allocation.seconds_left) is not None:
        try:
            deadline_of(certification.spec.model_copy(update={"deadline": left}), categories)
        except InputError:
            raise InputError(
                f"the job has {format_duration(left)} left, and the burn-in takes longer. Raise "
                "the job's --time, or lower --duration."
            ) from None
    return certification


def _report_path(given: Path | None, allocation: "Allocation") -> Path:
    """Known to be writable before the run. An earlier report of the same job is kept."""
    names = (f"seatrial-{allocation.id}{f'-{n}' if n > 1 else ''}.json" for n in count(1))
    path = given or next(path for path in map(Path, names) if not path.exists())
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write the report to {path.absolute()}. Give --save FILE.")
    return path


def _save(document: str, path: Path) -> None:
    """If the disk is full, the verdict is still printed."""
    try:
        path.write_text(indented(document), encoding="utf-8")
    except OSError as error:
        tell(f"error: cannot save the report as {path}: {error.strerror}.")
    else:
        tell(f"Saved the report as {path}.")


def _choose(report: "Report", need: int, output: ReportFormat) -> list[str]:
    """Prints the result, and exits if there are too few."""
    from seatrial_aggregator.slurm.choice import best_nodes, usable_groups
    from seatrial_aggregator.topology.hostlist import brief_ranges, host_ranges
    from seatrial_catalog.results.verdict import Result

    chosen = best_nodes(report, need)
    if output not in _LISTS:
        print_report(report, output)
    elif output is ReportFormat.EXCLUDE:
        others = {name for group in report.topology for name in group.nodes}.difference(chosen)
        show([host_ranges(others)] if others else [])
    elif chosen:
        show(chosen if output is ReportFormat.HOSTFILE else [host_ranges(chosen)])
    if not chosen:
        most = max(map(len, usable_groups(report)), default=0)
        tell(
            f"Too few nodes: {need:,} needed, and {most:,} certified together. Nothing is started."
        )
        raise typer.Exit(FAILED if report.result is Result.FAILED else INCOMPLETE)
    tell(f"Chose {counted(need, 'node')}: {brief_ranges(chosen)}")
    return chosen
