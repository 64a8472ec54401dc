"""`seatrial agent`: the service on every node."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options import connection, events, flags
from seatrial.options.groups import with_options
from seatrial.options.probes import ProbeOptions
from seatrial.options.storage import StorageOption, storage_paths
from seatrial.service_log import LogFormat, LogFormatOption, start_logging
from seatrial_agent.events.settings import Alone, EventSettings
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError, suggest

if TYPE_CHECKING:
    import asyncio

    from seatrial_agent.agent import Agent
    from seatrial_agent.probes.settings import ProbeSettings
    from seatrial_agent.session.connection import ConnectionConfig

_NCCL_CONF = Path("/etc/nccl.conf")


@with_options(probes=ProbeOptions)
def agent(
    node_name: Annotated[str, typer.Option(metavar="NAME", help="This node's name in reports.")],
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder in which the agent keeps its faults.")
    ],
    *,
    aggregator: connection.Aggregator = None,
    ca_file: connection.CaFile = None,
    token_file: connection.TokenFile = None,
    insecure: connection.Insecure = False,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="K=V",
            help="A label of this node, for selecting it and for the topology. Repeatable.",
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="IP",
            help="The address at which other nodes reach this one. Default: the one from "
            "which it reaches the aggregator.",
        ),
    ] = None,
    rail_interface: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="With --device cpu: a rail's interface. Repeat it, in rail order."
        ),
    ] = None,
    worker_idle: Annotated[
        str, typer.Option(metavar="DURATION", help="How long torch stays loaded after a trial.")
    ] = "10m",
    nccl_conf: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="The host's NCCL settings. Trials use those that a spec is allowed to set.",
        ),
    ] = _NCCL_CONF,
    storage: StorageOption = None,
    probes: ProbeOptions,
    probe_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="How often the probes run.")
    ] = "1m",
    exit_for_driver: Annotated[
        bool,
        typer.Option(
            "--exit-for-driver",
            help="In a container: exit when the NVIDIA driver changes, so that the container "
            "restarts with it.",
        ),
    ] = False,
    nvsentinel_socket: events.Socket = None,
    nvsentinel_address: events.Address = None,
    nvsentinel_ca_file: events.CaFile = None,
    nvsentinel_token_file: events.TokenFile = None,
    store_only: events.StoreOnly = False,
    allow_action: events.Actions = None,
    publish_alone: events.PublishAlone = Alone.KERNEL_LOG,
    publish_xids: events.PublishXids = True,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every trial.")] = False,
    log_format: LogFormatOption = LogFormat.TEXT,
) -> None:
    """Probe this node, and run the trials that the aggregator asks for.

    \b
    Examples:
      seatrial agent --aggregator 127.0.0.1:7443 --node-name n0 --state state
    """
    start_logging(log_format, verbose=verbose)
    config = connection.config_from(aggregator, ca_file, token_file, insecure)
    publishing = EventSettings(
        state_dir=state,
        destination=events.destination(
            nvsentinel_socket, nvsentinel_address, nvsentinel_ca_file, nvsentinel_token_file
        ),
        store_only=store_only,
        actions=events.actions(allow_action),
        alone=publish_alone,
        xids=publish_xids,
    )
    if not publishing.destination and (store_only or publishing.actions):
        flag = "--store-only" if store_only else "--allow-action"
        raise InputError(f"{flag} needs --nvsentinel-socket or --nvsentinel-address.")
    run_agent(
        node=flags.node_name(node_name, flag="--node-name"),
        state=state,
        connection=config,
        probes=probes.settings(
            rail_interfaces=tuple(rail_interface or ()),
            interval_seconds=flags.seconds(probe_interval, flag="--probe-interval", least=1),
        ),
        address=address,
        labels=flags.pairs(label, flag="--label"),
        storage=storage or (),
        idle_seconds=flags.seconds(worker_idle, flag="--worker-idle", least=1),
        nccl_conf=nccl_conf,
        publishing=publishing,
        exit_for_driver=exit_for_driver,
        metrics=None if metrics is None else Endpoint.parse(metrics, flag="--metrics"),
    )


def run_agent(
    *,
    node: str,
    state: Path,
    connection: "ConnectionConfig",
    probes: "ProbeSettings",
    address: str | None = None,
    stop_when: Callable[[], Awaitable[object]] | None = None,
    labels: Mapping[str, str] | None = None,
    storage: Sequence[str] = (),
    idle_seconds: float = 600,
    nccl_conf: Path = _NCCL_CONF,
    publishing: EventSettings | None = None,
    exit_for_driver: bool = False,
    metrics: Endpoint | None = None,
) -> None:
    """Runs until SIGTERM or SIGINT, or until `stop_when` returns.

    `storage` holds the values of --storage. Without `publishing`, it keeps no ledger of faults.
    """
    from seatrial.daemon import run_until_stopped
    from seatrial_agent.addresses import interface_with
    from seatrial_agent.agent import Agent, Identity
    from seatrial_agent.probes.hardware import site_checks
    from seatrial_agent.probes.monitor import open_monitor
    from seatrial_agent.software import installed_software
    from seatrial_agent.workers.executor import ProcessExecutor
    from seatrial_common.state_directory import exclusive

    identity = Identity(
        node=node,
        device=probes.device,
        labels=dict(labels or {}),
        software=installed_software(),
        address=_data_address(address, probes.interface),
    )
    _check_rail_interfaces(probes.rail_interfaces, probes.device)
    paths = storage_paths(storage)
    watched = probes.interface or (interface_with(address) if address else None)
    with exclusive(state, service="agent"):
        monitor = open_monitor(
            replace(probes, state_dir=state, interface=watched, storage=tuple(paths))
        )
        executor = ProcessExecutor(
            device="cpu" if probes.device == "cpu" else "gpu",
            interface=probes.interface,
            idle_seconds=idle_seconds,
            scratch=state / "training",
            nccl_conf=nccl_conf,
            site_checks=site_checks(probes, "category"),
        )
        service = Agent(
            identity,
            connection,
            probes=monitor,
            executor=executor,
            events=publishing,
            exit_for_driver=exit_for_driver,
        )
        run_until_stopped(partial(_serve, service, metrics, stop_when))


async def _serve(
    service: "Agent",
    metrics: Endpoint | None,
    stop_when: Callable[[], Awaitable[object]] | None,
    stop: "asyncio.Event",
) -> None:
    import asyncio
    from contextlib import AsyncExitStack

    async with AsyncExitStack() as stack:
        if metrics:
            from seatrial_agent.metrics import exporting

            await stack.enter_async_context(exporting(service, metrics))
        waiting = asyncio.ensure_future((stop_when or stop.wait)())
        waiting.add_done_callback(lambda _: stop.set())
        stack.callback(waiting.cancel)
        await service.run(stop)
        if waiting.done():
            waiting.result()


def _check_rail_interfaces(names: Sequence[str], device: str) -> None:
    from seatrial_agent.addresses import interface_addresses
    from seatrial_catalog.spec.workloads import MAX_RANKS_PER_NODE

    if names and device != "cpu":
        raise InputError("--rail-interface needs --device cpu. A GPU's rail is its nearest port.")
    if len(names) > MAX_RANKS_PER_NODE:
        raise InputError(f"--rail-interface: a node has at most {MAX_RANKS_PER_NODE} rails.")
    held = interface_addresses() if names else {}
    for name in names:
        if name not in held:
            raise InputError(f"--rail-interface: this host has no {name!r}. {suggest(name, held)}")
        if not held[name]:
            raise InputError(f"--rail-interface: {name} has no IP address. Give it one.")
        if names.count(name) > 1:
            raise InputError(f"--rail-interface: {name} is given twice. Each rail needs its own.")


def _data_address(address: str | None, interface: str | None) -> str | None:
    from seatrial_agent.addresses import interface_addresses

    if not address and not interface:
        return None
    held = interface_addresses()
    if interface and interface not in held:
        raise InputError(f"--interface: this host has no {interface!r}. {suggest(interface, held)}")
    candidates = held[interface] if interface else [one for many in held.values() for one in many]
    if address and address not in candidates:
        owner = interface or "this host"
        raise InputError(f"--address: {owner} has no {address!r}. {suggest(address, candidates)}")
    if not candidates:
        raise InputError(f"--interface: {interface} has no IP address.")
    return address or candidates[0]
