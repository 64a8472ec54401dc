"""`seatrial workloadrun ...`: run your own image on the cluster, and read how it went."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.commands.certification import Name, Wait, cancel_run, start_run, tell_notes
from seatrial.options import run as run_options
from seatrial.options.probes import CatalogOption
from seatrial.options.run import GpuArchOption, PlatformOption, chosen_platform
from seatrial.output import Format, FormatOption, ReportFormat, ReportFormatOption
from seatrial.reporting import require_wait, wait_and_print
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial.client.kubernetes import KubeClient

COMMAND = "workloadrun"

app = typer.Typer(no_args_is_help=True, help="Run your own image as Kubernetes Jobs.")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A WorkloadRun file, in YAML or JSON.")]


@app.command()
@connected
def run(
    connection: Connection,
    file: File,
    name: run_options.RunName = None,
    wait: Wait = False,
    nodes: run_options.Nodes = None,
    selector: run_options.Selector = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CEL", help="A condition to meet, such as 'goodputRatio >= 0.95'. Repeatable."
        ),
    ] = None,
    test_scale: Annotated[
        str | None,
        typer.Option(
            metavar="SCALE",
            help="How to group nodes: full-scale, intra-rack, intra-node or diagnose.",
        ),
    ] = None,
    num_nodes: Annotated[
        int | None, typer.Option(metavar="N", help="The number of nodes in each job.")
    ] = None,
    repeat_count: run_options.RepeatCount = None,
    max_concurrent: Annotated[
        int | None, typer.Option(metavar="N", help="The most jobs to run at the same time.")
    ] = None,
    max_nodes: Annotated[
        int | None, typer.Option(metavar="N", help="The most nodes to use in all.")
    ] = None,
    timeout_per_job: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The time limit of one job, from when it starts."),
    ] = None,
    wait_for_idle: run_options.WaitForIdle = None,
    deadline: run_options.Deadline = None,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Start a WorkloadRun. Flags override the file.

    \b
    Examples:
      seatrial workloadrun run train.yaml --wait
      seatrial workloadrun run train.yaml --test-scale diagnose -l pool=new
    """
    from seatrial.submission import Submission, as_json

    require_wait(output, wait=wait)
    submission = Submission(
        file=file,
        categories=(),
        name=name,
        nodes=nodes,
        selector=selector,
        thresholds=threshold,
        options={
            "numNodes": num_nodes,
            "maxNodes": max_nodes,
            "waitForIdle": wait_for_idle,
            "deadline": deadline,
        },
    )
    orchestration = {
        "testScale": test_scale,
        "repeatCount": repeat_count,
        "maxConcurrent": max_concurrent,
        "timeoutPerJob": timeout_per_job,
    }
    document = as_json(submission.workload_run(orchestration))
    client = _client(connection)
    start_run(client, connection, submission, document, wait=wait, output=output, command=COMMAND)


@app.command()
@connected
def report(
    connection: Connection,
    name: Name,
    wait: Wait = False,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Print a WorkloadRun's report, and exit with its result.

    \b
    Examples:
      seatrial workloadrun report smoke --wait
      seatrial workloadrun report smoke -o html > smoke.html
    """
    client = _client(connection)
    wait_and_print(client, name, wait=wait, output=output, connection=connection, command=COMMAND)


@app.command()
@connected
def status(connection: Connection, name: Name, output: FormatOption = Format.TEXT) -> None:
    """Show a WorkloadRun's progress. It exits 0 whatever the result.

    \b
    Examples:
      seatrial workloadrun status smoke -n team-a
    """
    from seatrial_aggregator.report.text.run_status import RunStatus, status_lines

    output.print(RunStatus.of(_client(connection).resource(name)).json_text(), status_lines)


@app.command()
@connected
def cancel(connection: Connection, name: Name) -> None:
    """Stop a WorkloadRun, and return once its pods are gone. Its report is kept.

    \b
    Examples:
      seatrial workloadrun cancel smoke
    """
    cancel_run(_client(connection), name)


@app.command()
def render(
    file: File,
    catalog: CatalogOption = None,
    platform: PlatformOption = None,
    gpu_arch: GpuArchOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Check a WorkloadRun file, and show the Kubernetes objects of one job. It needs no cluster.

    \b
    Examples:
      seatrial workloadrun render train.yaml
      seatrial workloadrun render train.yaml --platform aws --gpu-arch h100
    """
    from seatrial.submission import Submission
    from seatrial_aggregator.kube.job_objects.preview import preview
    from seatrial_aggregator.kube.jobs.meter import profiles_for
    from seatrial_aggregator.report.text.listings import yaml_lines
    from seatrial_catalog.entries.workload_run import resolve_run
    from seatrial_catalog.hardware.platforms.detect import ON_PREMISES
    from seatrial_catalog.hardware.platforms.library import load_platforms
    from seatrial_catalog.readers.goodput.profiles import load_log_profiles

    submission = Submission(file=file, categories=())
    wanted, log_profiles = submission.workload_run({}), load_log_profiles(catalog or ())
    nodes = chosen_platform(platform, gpu_arch, catalog)
    nodes = nodes or load_platforms(catalog or ()).settings(ON_PREMISES, None)
    with submission.naming_the_file():
        profiles_for(wanted.spec, log_profiles)
        shown = preview(resolve_run(wanted), nodes, namespace=wanted.metadata.namespace)
    output.print(shown.json_text(), yaml_lines)
    tell_notes(shown.notes)


def _client(connection: Connection) -> "KubeClient":
    from seatrial.client.kubernetes import KubeClient

    if connection.aggregator:
        raise InputError(
            "a WorkloadRun runs as Kubernetes Jobs, so it needs a kubeconfig. Leave out "
            "--aggregator, and unset SEATRIAL_AGGREGATOR. To test training without Kubernetes, "
            "run: seatrial certification run --category training/transformer"
        )
    return KubeClient(
        connection.kubeconfig, connection.context, connection.namespace, kind="WorkloadRun"
    )
