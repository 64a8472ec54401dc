"""`seatrial aggregator`, and `seatrial token` for those who may talk to it."""

import os
import re
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options import flags
from seatrial.options.probes import CatalogOption
from seatrial.output import FAILED, show, tell
from seatrial.service_log import LogFormat, LogFormatOption, give_up, start_logging
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractAsyncContextManager

    from seatrial_aggregator.environment import Environment
    from seatrial_aggregator.topology.labels import Topology

State = Annotated[Path, typer.Option(metavar="DIR", help="The folder for its journal and keys.")]


def aggregator(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address for agents and clients.")
    ],
    state: State,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Use no TLS or tokens, even off loopback.")
    ] = False,
    tls: Annotated[
        bool, typer.Option("--tls", help="Use TLS and tokens, even on loopback.")
    ] = False,
    tls_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name that clients dial. Repeatable."),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own TLS certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The key of that certificate.")
    ] = None,
    kubernetes: Annotated[
        bool,
        typer.Option(
            "--kubernetes", help="Take nodes, tenants, identities and runs from the cluster."
        ),
    ] = False,
    pool_home: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE",
            help="With --kubernetes: where node pools are declared. Default: its own namespace.",
        ),
    ] = None,
    leader_lease: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="With --kubernetes: how long a standby waits for a Lease that is not renewed.",
        ),
    ] = "60s",
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Take nodes, jobs and the topology from Slurm.")
    ] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="With --slurm: drain faulty nodes, and resume them.")
    ] = False,
    catalog: CatalogOption = None,
    topology_key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="A label that names a domain. Repeat it, outermost first."
        ),
    ] = None,
    topology: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="For unlabelled nodes: CSV, Slurm's topology, ibnetdiscover or iblinkinfo.",
        ),
    ] = None,
    lease: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long a disconnected agent keeps running its trial."
        ),
    ] = "30s",
    hold_above: Annotated[
        str,
        typer.Option(
            metavar="PERCENT",
            help="The largest share of the fleet that one cause may quarantine at once.",
        ),
    ] = "20%",
    rendezvous_ports: Annotated[
        str, typer.Option(metavar="FIRST-LAST", help="The ports on which ranks meet.")
    ] = "29400-29899",
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Certify nodes automatically, by this file. Edits need no restart."
        ),
    ] = None,
    webhooks: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Post faults and runs to these receivers. Edits need no restart.",
        ),
    ] = None,
    publish_readiness: Annotated[
        bool,
        typer.Option(
            "--publish-readiness", help="Publish readiness as a condition and a label of each Node."
        ),
    ] = False,
    trusted_namespace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Where a run with its own thresholds or settings may change readiness. "
            "Repeatable. Default: default.",
        ),
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SUITE|CATEGORY",
            help="What a node must pass to be ready. Default: a collective across nodes.",
        ),
    ] = None,
    pass_lifetime: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a pass counts.")
    ] = "30d",
    keep_history: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a node's history is kept.")
    ] = "180d",
    max_history: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=2000, help="How many verdicts, and other entries, a node keeps."
        ),
    ] = 200,
    keep_runs: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a finished run is kept.")
    ] = "90d",
    max_runs: Annotated[
        int, typer.Option(metavar="N", min=1, max=100_000, help="How many finished runs are kept.")
    ] = 2000,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every round and agent.")] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
) -> None:
    """Coordinate the agents, judge their results and keep the reports.

    \b
    Examples:
      seatrial aggregator --listen 127.0.0.1:7443 --state ./state
      seatrial aggregator --listen 0.0.0.0:7443 --state /var/lib/seatrial
    """
    start_logging(log_format, verbose=verbose)

    import asyncio

    from seatrial.daemon import collect_garbage_seldom, run_until_stopped, switch_threads_often
    from seatrial_aggregator.history.retention import Retention
    from seatrial_aggregator.service import Settings, serving
    from seatrial_aggregator.webhooks.settings import SettingsFile
    from seatrial_common.background import ServiceError, running

    address = Endpoint.parse(listen, flag="--listen")
    wants_tls = bool(tls or tls_name or tls_cert or tls_key)
    if insecure and wants_tls:
        raise InputError("--insecure turns TLS off. Leave out either it or the --tls options.")
    if bool(tls_cert) != bool(tls_key):
        raise InputError("give --tls-cert and --tls-key together.")
    if publish_readiness and not kubernetes:
        raise InputError("--publish-readiness writes to Nodes, so it needs --kubernetes.")
    if pool_home is not None and not kubernetes:
        raise InputError("--pool-home needs --kubernetes.")
    if pool_home is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", pool_home):
        raise InputError(f"--pool-home: {pool_home!r} is not the name of a namespace.")
    if slurm and kubernetes:
        raise InputError("give --kubernetes or --slurm, not both.")
    if drain and not slurm:
        raise InputError("--drain needs --slurm. Seatrial never drains a Kubernetes node.")
    # In Kubernetes, a mistake in a Secret must not stop the aggregator.
    if webhooks and not kubernetes:
        SettingsFile(webhooks).read()
    takeover = flags.seconds(leader_lease, flag="--leader-lease", least=5, most_days=1)
    environment = (
        _in_cluster(publish_readiness, trusted_namespace, pool_home, takeover)
        if kubernetes
        else None
    )
    settings = Settings(
        listen=address,
        state=state,
        metrics=None if metrics is None else Endpoint.parse(metrics, flag="--metrics"),
        secure=wants_tls or not (insecure or (address.is_loopback and not kubernetes)),
        environment=_under_slurm(state, drains=drain) if slurm else environment,
        tls_names=tuple(tls_name or ()),
        own_key_and_certificate=(tls_key, tls_cert) if tls_key and tls_cert else None,
        catalog_dirs=tuple(catalog or ()),
        topology=_topology(flags.items(topology_key), topology),
        lease_seconds=flags.seconds(lease, flag="--lease", least=2),
        hold_share=_share(hold_above),
        rendezvous_ports=_ports(rendezvous_ports),
        policy=policy,
        webhooks=webhooks,
        require=tuple(flags.items(require or ())),
        pass_lifetime=_age(pass_lifetime, flag="--pass-lifetime"),
        retention=Retention(
            history_age=_age(keep_history, flag="--keep-history"),
            entries_per_node=max_history,
            run_age=_age(keep_runs, flag="--keep-runs"),
            runs=max_runs,
        ),
    )

    async def serve() -> None:
        async with serving(settings):
            collect_garbage_seldom()
            switch_threads_often()
            await asyncio.Future()

    async def serve_until(stop: asyncio.Event) -> None:
        # As a task, so that a stop also ends the wait for the Lease.
        async with running(serve()):
            await stop.wait()

    try:
        run_until_stopped(serve_until)
    except ServiceError as error:
        raise give_up(log_format, str(error), FAILED) from None


def token(
    state: State,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="For that node's agent, and no other.")
    ] = None,
    operator: Annotated[
        bool, typer.Option("--operator", help="For starting and reading runs.")
    ] = False,
) -> None:
    """Print a token that the aggregator with this state directory accepts.

    \b
    Examples:
      seatrial token --state /var/lib/seatrial --node gpu-0413
      seatrial token --state /var/lib/seatrial --operator
    """
    from seatrial_aggregator.security.certificates import authority_in, certificate_path
    from seatrial_aggregator.security.tokens import Caller, Tokens

    if (node is not None) == operator:
        raise InputError("give either --node NAME or --operator.")
    caller = Caller(node=None if node is None else flags.node_name(node, flag="--node"))
    authority_in(state)
    show([Tokens(state).issue(caller)])
    tell(f"Give it as --token-file, and {certificate_path(state)} as --ca-file.")


def _topology(keys: list[str], path: Path | None) -> "Topology":
    from seatrial_aggregator.topology.files import read_topology
    from seatrial_aggregator.topology.labels import DEFAULT_KEYS, Topology

    return Topology(tuple(keys) or DEFAULT_KEYS, read_topology(path) if path else None)


def _age(given: str, *, flag: str) -> timedelta:
    return timedelta(seconds=flags.seconds(given, flag=flag, least=1, most_days=3650))


def _in_cluster(
    publishes_readiness: bool, trusted: list[str] | None, home: str | None, lease_seconds: float
) -> "Callable[[], AbstractAsyncContextManager[Environment]]":
    from seatrial_aggregator.kube.environment import in_cluster

    def required(name: str) -> str:
        if not (value := os.environ.get(name)):
            raise InputError(f"--kubernetes needs {name} to be set, as the manifests set it.")
        return value

    return partial(
        in_cluster,
        namespace=required("SEATRIAL_NAMESPACE"),
        pod=required("SEATRIAL_POD_NAME"),
        placeholder_image=required("SEATRIAL_PLACEHOLDER_IMAGE"),
        publishes_readiness=publishes_readiness,
        trusted=flags.items(trusted or ["default"]),
        home=home,
        lease_seconds=round(lease_seconds),
    )


def _under_slurm(
    state: Path, *, drains: bool
) -> "Callable[[], AbstractAsyncContextManager[Environment]]":
    from seatrial_aggregator.slurm.environment import under_slurm

    return partial(under_slurm, state, drains=drains)


def _share(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})?)%", text)
    if not match or not 0 < float(match[1]) <= 100:
        raise InputError(f"--hold-above: {text!r} is not a share such as 20%. 100% never holds.")
    return round(float(match[1]) / 100, 5)


def _ports(text: str) -> range:
    match = re.fullmatch(r"([0-9]{4,5})-([0-9]{4,5})", text)
    if not match or not 1024 <= int(match[1]) < int(match[2]) <= 65535:
        raise InputError(f"--rendezvous-ports: {text!r} is not a range such as 29400-29899.")
    return range(int(match[1]), int(match[2]) + 1)
