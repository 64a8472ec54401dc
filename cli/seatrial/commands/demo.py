"""`seatrial demo`: the real services on simulated hardware."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.client.connection import Connection
from seatrial.commands.demo_faults import plant, repair
from seatrial.output import (
    FAILED,
    INCOMPLETE,
    PASSED,
    ReportFormat,
    ReportFormatOption,
    show,
    show_json,
    tell,
)
from seatrial.reporting import print_report
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError, counted
from seatrial_common.layout import paragraph

if TYPE_CHECKING:
    from seatrial_aggregator.model.report import Report
    from seatrial_simulator.cluster import Cluster
    from seatrial_simulator.comparison import Scorecard
    from seatrial_simulator.listings import ServedFleet
    from seatrial_simulator.served import ServeSettings

_DEFAULT_NODES = 64
_MOST_NODES = 2048
"""Every agent runs in this one process."""
_ONLY_TO_SERVE = (
    "listen",
    "console",
    "state_dir",
    "metrics",
    "policy",
    "insecure",
    "tls",
    "tls_name",
)

app = typer.Typer(subcommand_metavar="[plant | repair]")
app.command()(plant)
app.command()(repair)


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    nodes: Annotated[
        int | None,
        typer.Option(metavar="N", help=f"How many nodes to simulate. Default: {_DEFAULT_NODES}."),
    ] = None,
    scenario: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file that describes the cluster and its faults."),
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND[:K=V,...]",
            help="A fault to plant in place of the default ones, such as slow-nic, xid, "
            "slow-leaf or none. Repeatable.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="The random seed, which places the faults and the noise."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the HTML report here.")
    ] = None,
    publish_simulated: Annotated[
        Path | None,
        typer.Option(metavar="SOCKET", help="Send the faults to this NVSentinel connector."),
    ] = None,
    serve: Annotated[
        bool,
        typer.Option(
            "--serve", help="Keep the simulated cluster running, for other commands to use."
        ),
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="With --serve: the aggregator's address."),
    ] = None,
    console: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="With --serve: the console's loopback address.")
    ] = "127.0.0.1:0",
    state_dir: Annotated[
        Path | None,
        typer.Option(
            "--state-dir", "--state", metavar="DIR", help="With --serve: keep its state here."
        ),
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="With --serve: serve /metrics.")
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --serve: certify nodes automatically."),
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="With --serve: no TLS or tokens, even off loopback.")
    ] = False,
    tls: Annotated[
        bool, typer.Option("--tls", help="With --serve: TLS and tokens, even on loopback.")
    ] = False,
    tls_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="With --serve: another host name for its TLS certificate."
        ),
    ] = None,
    output: ReportFormatOption = ReportFormat.TEXT,
) -> None:
    """Plant faults in a simulated cluster, and find them with the real services.

    It exits 0 when it found exactly what it planted. With --serve, the cluster starts healthy and
    stays up, with its console, for you to plant faults in and to run the other commands against.

    \b
    Examples:
      seatrial demo --html demo.html
      seatrial demo --nodes 256 --fault slow-leaf --fault slow-nic:nic=3
      seatrial demo --serve --listen 127.0.0.1:7443 --nodes 16
    """
    given = [one for one in context.command.params if _is_given(context, one.name)]
    if context.invoked_subcommand:
        for one in given:
            raise InputError(
                f"{one.opts[0]} cannot come before `{context.invoked_subcommand}`. See `seatrial "
                f"demo {context.invoked_subcommand} --help`."
            )
        return
    if not serve:
        for one in (one for one in given if one.name in _ONLY_TO_SERVE):
            raise InputError(f"{one.opts[0]} needs --serve.")
        cluster = _cluster(nodes, scenario, fault or (), seed)
        _run(cluster, scenario, html=html, publish_to=publish_simulated, output=output)
        return

    from seatrial.console.server import parse_listen
    from seatrial_simulator.served import ServeSettings

    if listen is None:
        raise InputError("--serve needs --listen, such as --listen 127.0.0.1:7443.")
    if html or output not in (ReportFormat.TEXT, ReportFormat.JSON):
        raise InputError("--serve makes no report. Leave out --html, and give -o text or json.")
    if insecure and (tls or tls_name):
        raise InputError("--insecure turns TLS off. Leave out either it or the --tls options.")
    address = Endpoint.parse(listen, flag="--listen")
    settings = ServeSettings(
        listen=address,
        secure=bool(tls or tls_name) or not (insecure or address.is_loopback),
        tls_names=tuple(tls_name or ()),
        state=state_dir,
        metrics=None if metrics is None else Endpoint.parse(metrics, flag="--metrics"),
        policy=policy,
        publish_to=publish_simulated,
    )
    faults = fault or ([] if scenario else ["none"])
    page_at = parse_listen(console, flag="--console")
    _serve(_cluster(nodes, scenario, faults, seed), settings, page_at, output)


def _is_given(context: typer.Context, name: str | None) -> bool:
    source = context.get_parameter_source(name or "")
    return source is not None and source.name == "COMMANDLINE"


def _introduce(cluster: "Cluster", *, where: str) -> None:
    import gc
    import logging

    for line in _opening(cluster, where):
        tell(line)
    # Every agent would say the same, and whatever matters reaches the aggregator.
    logging.getLogger("seatrial_agent").setLevel(logging.ERROR)
    # With a whole fleet in one heap, the default has the collector walk it over and over.
    gc.set_threshold(50_000, 20, 100)


def _serve(
    cluster: "Cluster", settings: "ServeSettings", page_at: Endpoint, output: ReportFormat
) -> None:
    import asyncio

    from seatrial.console.server import serving
    from seatrial.daemon import run_until_stopped
    from seatrial.service_log import LogFormat, give_up, start_logging
    from seatrial_common.background import ServiceError, running
    from seatrial_simulator.served import served

    async def serve() -> None:
        async with (
            served(cluster, settings) as fleet,
            serving(_connection_to(fleet), page_at, flag="--console") as console,
        ):
            fleet = fleet.model_copy(update={"console": console.url})
            if output is ReportFormat.JSON:
                show_json(fleet.json_text())
            else:
                show([*_directions(fleet), *console.directions])
            await asyncio.Future()

    async def serve_until(stop: asyncio.Event) -> None:
        # As a task, so that a stop also ends a slow start.
        async with running(serve()):
            await stop.wait()

    start_logging(LogFormat.TEXT)
    _introduce(cluster, where=str(settings.listen))
    try:
        run_until_stopped(serve_until)
    except ServiceError as error:
        raise give_up(LogFormat.TEXT, str(error), FAILED) from None
    tell("Stopped.")


def _connection_to(fleet: "ServedFleet") -> Connection:
    return Connection(fleet.aggregator, fleet.ca_file, fleet.token_file, fleet.insecure)


def _directions(fleet: "ServedFleet") -> Iterator[str]:
    yield f"The SIMULATED fleet is up on {fleet.aggregator}. Ctrl-C stops it. In another shell:"
    yield ""
    for name, value in (
        ("AGGREGATOR", fleet.aggregator),
        ("CA_FILE", fleet.ca_file),
        ("TOKEN_FILE", fleet.token_file),
    ):
        if value:
            yield f"  export SEATRIAL_{name}={shlex.quote(str(value))}"
    for command in (
        "demo plant slow-nic",
        "certification run --suite quick --wait",
        "nodes",
        "demo repair slow-nic",
    ):
        yield f"  seatrial {command}{' --insecure' * fleet.insecure}"
    yield ""
    yield f"Its state is in {fleet.state_dir}."


def _run(
    cluster: "Cluster",
    scenario: Path | None,
    *,
    html: Path | None,
    publish_to: Path | None,
    output: ReportFormat,
) -> None:
    import asyncio

    from seatrial.progress import showing_progress
    from seatrial_simulator.demo import run_demo
    from seatrial_simulator.operator import SpecRefusedError

    _introduce(cluster, where="loopback")
    try:
        with showing_progress() as on_progress:
            result = asyncio.run(run_demo(cluster, on_progress, publish_to=publish_to))
    except SpecRefusedError as error:
        raise InputError(f"{scenario}: certification.{str(error).removeprefix('spec.')}") from None
    except KeyboardInterrupt:
        tell("Stopped.")
        raise typer.Exit(INCOMPLETE) from None
    tell("")
    if output is ReportFormat.JSON:
        show_json(result.json_text())
    else:
        print_report(result.report, output)
    if output is ReportFormat.TEXT:
        show(["", *_closing(result.comparison)])
    if html:
        _save_page(result.report, html)
    raise typer.Exit(PASSED if result.comparison.exact else FAILED)


def _save_page(report: "Report", path: Path) -> None:
    from seatrial_aggregator.report.html.page import html_page

    try:
        path.write_text(html_page(report), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--html: cannot write {path}: {error.strerror}.") from None
    tell(f"Open {path} in a browser for the map, heatmap and evidence.")


def _cluster(
    nodes: int | None, file: Path | None, faults: Sequence[str], seed: int | None
) -> "Cluster":
    from seatrial_common import documents
    from seatrial_simulator.cluster import Cluster, MisplacedFaultError
    from seatrial_simulator.demo import default_scenario
    from seatrial_simulator.faults import PlantedFault
    from seatrial_simulator.scenario import Scenario

    if file and nodes is not None:
        raise InputError(
            "give --nodes or --scenario, not both: the file says what nodes there are."
        )
    if nodes is not None and not 1 <= nodes <= _MOST_NODES:
        raise InputError(f"--nodes: give a number from 1 to {_MOST_NODES:,}.")
    scenario = documents.load(file, Scenario) if file else default_scenario(nodes or _DEFAULT_NODES)
    if scenario.size > _MOST_NODES:
        raise InputError(f"{file}: nodes: the demo runs at most {_MOST_NODES:,} in all.")
    if seed is not None:
        scenario = scenario.model_copy(update={"seed": seed})
    if faults:
        planted = tuple(PlantedFault.parse(text) for text in faults if text != "none")
        scenario = scenario.model_copy(update={"faults": planted})
    try:
        return Cluster(scenario)
    except MisplacedFaultError as error:
        raise InputError(f"--fault: {error.problem}" if faults else f"{file}: {error}") from None


def _opening(cluster: "Cluster", where: str) -> Iterator[str]:
    scenario = cluster.scenario
    racks = {node.site.rack for node in cluster.nodes.values()}
    kinds = ", ".join(dict.fromkeys(group.hardware for group in scenario.nodes))
    yield from paragraph(
        f"SIMULATED cluster: {counted(scenario.size, 'node')} ({kinds}) in "
        f"{counted(len(racks), 'rack')}, seed {scenario.seed}."
    )
    yield "Planted, unknown to the aggregator and agents:" if cluster.faults else "Planted nothing."
    for fault in cluster.faults:
        yield from paragraph(fault.description, indent=2)
    yield f"Starting an aggregator and {counted(scenario.size, 'agent')} on {where}."


def _closing(comparison: "Scorecard") -> Iterator[str]:
    yield "Compared with what was planted"
    for one in comparison.planted:
        yield from paragraph(
            f"{'found ' if one.found else 'MISSED'}  {one.message}", indent=2, hang=8
        )
    for mistake in comparison.mistakes:
        yield from paragraph(f"WRONG   {mistake}", indent=2, hang=8)
    if comparison.exact:
        yield "Seatrial found exactly what was planted, and blamed no healthy node."
    else:
        yield "Seatrial did not find exactly what was planted."
