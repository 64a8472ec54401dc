"""`seatrial certification ...`: start runs and read their reports."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.client.interface import Client, RefusedError
from seatrial.commands import evidence
from seatrial.commands.what_to_run import Categories, Duration, File, Suite, WhatToRun
from seatrial.options import flags
from seatrial.options import run as run_options
from seatrial.options.groups import with_options
from seatrial.options.probes import CatalogOption
from seatrial.options.run import GpuArchOption, PlatformOption, chosen_platform
from seatrial.output import (
    EXIT_FOR_RESULT,
    INCOMPLETE,
    Format,
    FormatOption,
    ReportFormat,
    ReportFormatOption,
    show,
    show_json,
    tell,
)
from seatrial.reporting import require_wait, wait_and_print
from seatrial_common.errors import counted

if TYPE_CHECKING:
    from seatrial.submission import Submission

app = typer.Typer(no_args_is_help=True, help="Start certifications and read their reports.")


_MOST_NEEDS = 8

Name = Annotated[str, typer.Argument(metavar="NAME")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the end, and print the report.")]


@app.command()
@connected
@with_options(what=WhatToRun)
def run(
    connection: Connection,
    what: WhatToRun,
    file: File = None,
    name: run_options.RunName = None,
    wait: Wait = False,
    nodes: run_options.Nodes = None,
    selector: run_options.Selector = None,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Test only nodes of this Kubernetes pool.")
    ] = None,
    max_nodes: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most nodes to load, including borrowed ones."),
    ] = None,
    wait_for_idle: run_options.WaitForIdle = None,
    remaining: Annotated[
        bool, typer.Option("--remaining", help="Run on each node only what it still needs.")
    ] = False,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Start a certification. Flags win over the file.

    \b
    Examples:
      seatrial certification run --category communication/nccl-all-reduce --wait
      seatrial certification run --suite acceptance --duration 12h
      seatrial certification run --suite acceptance --remaining
      seatrial certification run rack-7.yaml --nodes gpu-0413 --wait -o json
    """
    from seatrial.submission import as_json
    from seatrial_aggregator.kube.client.names import POOL_LABEL
    from seatrial_aggregator.model.origin import REMAINING

    require_wait(output, wait=wait)
    if pool is not None:
        selector = [*(selector or ()), f"{POOL_LABEL}={pool}"]
    submission = what.submission(file, maxNodes=max_nodes, waitForIdle=wait_for_idle)
    submission = replace(submission, name=name, nodes=nodes, selector=selector)
    submission = replace(submission, annotations={REMAINING: "true"} if remaining else {})
    document = as_json(submission.certification())
    if remaining:
        with submission.naming_the_file():
            _tell_what_remains(connection.client(), document, output)
    if what.wait_for_agents and connection.aggregator:
        tell(f"Waiting up to {what.wait_for_agents} for the agents.")
    start_run(connection.client(), connection, submission, document, wait=wait, output=output)


@app.command()
@connected
def report(
    connection: Connection,
    name: Name,
    wait: Wait = False,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Print a certification's report, and exit with its result.

    \b
    Examples:
      seatrial certification report nightly --wait
      seatrial certification report nightly -o html > nightly.html
      seatrial certification report nightly -o hostfile > hosts
    """
    wait_and_print(connection.client(), name, wait=wait, output=output, connection=connection)


app.command()(evidence.compare)
app.command()(evidence.bundle)


@app.command("list")
@connected
def list_certifications(
    connection: Connection,
    output: FormatOption = Format.TEXT,
) -> None:
    """List certifications, oldest first.

    \b
    Examples:
      seatrial certification list -n team-a
    """
    from seatrial_aggregator.report.text.listings import run_lines

    listing = connection.client().certifications()
    output.print(listing, run_lines)


@app.command()
@connected
def cancel(
    connection: Connection,
    name: Name,
) -> None:
    """Stop a certification, and return once its workers are gone. Its report is kept.

    \b
    Examples:
      seatrial certification cancel nightly
    """
    cancel_run(connection.client(), name)


@app.command()
def render(
    file: File = None,
    category: Categories = None,
    suite: Suite = None,
    duration: Duration = None,
    catalog: CatalogOption = None,
    platform: PlatformOption = None,
    gpu_arch: GpuArchOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Check a certification, and show what it would run. It needs no aggregator.

    \b
    Examples:
      seatrial certification render rack-7.yaml
      seatrial certification render --category compute/gemm -o json
      seatrial certification render rack-7.yaml --platform aws --gpu-arch h100
    """
    from seatrial.submission import Submission
    from seatrial_aggregator.kube.job_objects.preview import preview
    from seatrial_aggregator.report.text.listings import yaml_lines
    from seatrial_catalog.entries.library import load_entries
    from seatrial_catalog.entries.resolve import render as render_spec

    submission = Submission(
        file=file, categories=flags.items(category), suite=suite, options={"duration": duration}
    )
    certification, entries = submission.certification(), load_entries(catalog or ())
    nodes = chosen_platform(platform, gpu_arch, catalog)
    with submission.naming_the_file():
        rendered = render_spec(certification, entries)
        if nodes:
            rendered = preview(rendered, nodes, namespace=certification.metadata.namespace)
    output.print(rendered.json_text(), yaml_lines)
    tell_notes(rendered.notes)


@app.command("list-categories")
@connected
def list_categories(
    connection: Connection,
    catalog: CatalogOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """List what can be run: by the aggregator or cluster given, else by this installation.

    \b
    Examples:
      seatrial certification list-categories
    """
    from seatrial_aggregator.model.listings import CategoryList, summarise_suites
    from seatrial_aggregator.report.text.listings import category_lines
    from seatrial_catalog.entries.library import load_entries

    if (connection.aggregator or connection.names_a_cluster) and not catalog:
        listing = connection.client().categories()
    else:
        entries = load_entries(catalog or ())
        listing = CategoryList.of(entries.values(), summarise_suites(entries)).json_text()
    output.print(listing, category_lines)


def start_run(
    client: Client,
    connection: Connection,
    submission: "Submission",
    document: str,
    *,
    wait: bool,
    output: ReportFormat,
    command: str = "certification",
) -> None:
    own_namespace = json.loads(document).get("metadata", {}).get("namespace")
    if own_namespace and not connection.aggregator:
        connection = replace(connection, namespace=own_namespace)
    try:
        with submission.naming_the_file(RefusedError):
            started = client.start(document)
    except KeyboardInterrupt:
        runs = connection.offer(command, "list")
        if command != "certification":
            scope = ["-n", connection.namespace] if connection.namespace else []
            runs = shlex.join(["kubectl", "get", f"{command}s", *connection.kubectl_flags, *scope])
        tell(f"No longer waiting. The run may have started; see: {runs}")
        raise typer.Exit(INCOMPLETE) from None
    name = started.name
    tell_notes(started.notes)
    news = f"Started {name} on {counted(started.targets, 'node')}."
    if wait:
        tell(news)
        wait_and_print(
            client, name, wait=True, output=output, connection=connection, command=command
        )
    elif output is ReportFormat.JSON:
        answer = {"schemaVersion": 1, "name": name, "targets": started.targets}
        show_json(json.dumps(answer | ({"notes": started.notes} if started.notes else {})))
    else:
        show([news, f"Follow it with: {connection.offer(command, 'report', name, '--wait')}"])


def _tell_what_remains(client: Client, document: str, output: ReportFormat) -> None:
    """With nothing to run, it exits as the gate would for the targets."""
    from seatrial_aggregator.model.gate import Remaining
    from seatrial_aggregator.model.requests import NotAllowedError, RemainingRequest
    from seatrial_aggregator.report.text.gate import obstacle_lines
    from seatrial_aggregator.report.text.status import need_sentences
    from seatrial_aggregator.topology.hostlist import brief_ranges

    try:
        answer = client.ask(RemainingRequest(certification=document))
    except NotAllowedError:
        return  # The aggregator works it out as the run starts.
    remaining = Remaining.model_validate_json(answer)
    if remaining.needs:
        sentences = need_sentences(remaining.needs)
        for sentence in sentences[:_MOST_NEEDS]:
            tell(sentence)
        if others := sentences[_MOST_NEEDS:]:
            tell(f"And {counted(len(others), 'smaller group')}.")
        to_run = {name for need in remaining.needs for name in need.nodes}
        if idle := [node.name for node in remaining.gate.held_back if node.name not in to_run]:
            tell_notes([f"not ready, and with no check to run here: {brief_ranges(idle)}"])
        for fault in remaining.gate.fabric_faults[:_MOST_NEEDS]:
            tell_notes([f"{fault.title} is open, and may need its own retest: {fault.retest}"])
        return
    nodes = counted(remaining.gate.total_nodes, "node")
    lines = [f"Nothing remains to run on {nodes}.", *obstacle_lines(remaining.gate)]
    if output is ReportFormat.JSON:
        show_json(answer)
    elif output is ReportFormat.TEXT:
        show(lines)
    else:
        for line in lines:
            tell(line)
    raise typer.Exit(EXIT_FOR_RESULT[remaining.gate.result])


def tell_notes(notes: Iterable[str]) -> None:
    for note in notes:
        tell(f"Note: {note}")


def cancel_run(client: Client, name: str) -> None:
    show([f"Cancelled {name}." if client.cancel(name) else f"{name} had already ended."])
