"""`seatrial agent`: the service on every node."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from seatrial.options import connection, events, flags, probes
from seatrial.service_log import LogFormat, LogFormatOption, start_logging
from seatrial_agent.events.settings import Alone, EventSettings
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError, suggest

if TYPE_CHECKING:
    import asyncio

    from seatrial_agent.agent import Agent


def agent(
    node_name: Annotated[str, typer.Option(metavar="NAME", help="This node's name in reports.")],
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where its faults are kept.")],
    aggregator: connection.Aggregator = None,
    ca_file: connection.CaFile = None,
    token_file: connection.TokenFile = None,
    insecure: connection.Insecure = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="For targets and topology. Repeatable.")
    ] = None,
    device: probes.DeviceOption = probes.DeviceChoice.GPU,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="IP", help="Where other nodes reach this one, if not as the aggregator does."
        ),
    ] = None,
    interface: probes.InterfaceOption = None,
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
            help="The host's NCCL tuning. Trials take the settings in it that a spec may set.",
        ),
    ] = Path("/etc/nccl.conf"),
    profile: probes.ProfileOption = None,
    expect_ports: probes.ExpectPortsOption = None,
    soft_roce: probes.SoftRoceOption = False,
    catalog: probes.CatalogOption = None,
    disable: probes.DisableOption = None,
    sysfs: probes.SysfsOption = Path("/sys"),
    kmsg: probes.KmsgOption = Path("/dev/kmsg"),
    probe_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="Between sweeps of the probes.")
    ] = "1m",
    settle_time: probes.SettleTimeOption = None,
    exit_for_driver: Annotated[
        bool,
        typer.Option(
            "--exit-for-driver", help="In a container: exit when a new driver needs a new one."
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

    from seatrial.daemon import run_until_stopped
    from seatrial_agent.addresses import interface_with
    from seatrial_agent.agent import Agent, Identity
    from seatrial_agent.probes.monitor import open_monitor
    from seatrial_agent.probes.settings import ProbeSettings
    from seatrial_agent.software import installed_software
    from seatrial_agent.workers.executor import ProcessExecutor
    from seatrial_common.state_directory import exclusive

    kind: Literal["gpu", "cpu"] = "cpu" if device is probes.DeviceChoice.CPU else "gpu"
    config = connection.config_from(aggregator, ca_file, token_file, insecure)
    identity = Identity(
        node=flags.node_name(node_name, flag="--node-name"),
        device=kind,
        labels=flags.pairs(label, flag="--label"),
        software=installed_software(),
        address=_data_address(address, interface),
    )
    rails = _rail_interfaces(rail_interface or [], kind)
    idle = flags.seconds(worker_idle, flag="--worker-idle", least=1)
    exported = None if metrics is None else Endpoint.parse(metrics, flag="--metrics")
    interval = flags.seconds(probe_interval, flag="--probe-interval", least=1)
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
    with exclusive(state, service="agent"):
        monitor = open_monitor(
            ProbeSettings(
                state_dir=state,
                device=kind,
                sysfs=sysfs,
                kmsg=kmsg,
                profile=profile,
                catalog_dirs=tuple(catalog or ()),
                expect_ports=expect_ports,
                interface=interface or (interface_with(address) if address else None),
                rail_interfaces=rails,
                soft_roce=soft_roce,
                disabled=frozenset(disable or ()),
                interval_seconds=interval,
                settle_seconds=probes.settle_seconds(settle_time),
            )
        )
        executor = ProcessExecutor(
            device=kind,
            interface=interface,
            idle_seconds=idle,
            scratch=state / "training",
            nccl_conf=nccl_conf,
        )
        service = Agent(
            identity,
            config,
            probes=monitor,
            executor=executor,
            events=publishing,
            exit_for_driver=exit_for_driver,
        )
        serve = partial(_run_exported, service, exported) if exported else service.run
        run_until_stopped(serve)


async def _run_exported(service: "Agent", address: Endpoint, stop: "asyncio.Event") -> None:
    from seatrial_agent.metrics import exporting

    async with exporting(service, address):
        await service.run(stop)


def _rail_interfaces(names: list[str], device: str) -> tuple[str, ...]:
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
    return tuple(names)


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
