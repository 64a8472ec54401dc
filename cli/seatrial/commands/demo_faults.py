"""`seatrial demo plant` and `repair`: break and repair a served demo."""

from collections.abc import Iterator
from typing import Annotated

import typer

from seatrial.options import connection as options
from seatrial.output import Format, FormatOption
from seatrial_common.errors import InputError, counted
from seatrial_common.layout import paragraph


def plant(
    faults: Annotated[
        list[str],
        typer.Argument(
            metavar="FAULT...", help="A kind of fault with any fields, such as slow-nic:nic=3."
        ),
    ],
    aggregator: options.Aggregator = None,
    ca_file: options.CaFile = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Plant faults in the fleet of `seatrial demo --serve`.

    \b
    Examples:
      seatrial demo plant slow-nic:node=gpu-0007,nic=3 --aggregator 127.0.0.1:7443
      seatrial demo plant old-driver offline-agent
    """
    from seatrial.client import demo

    connection = options.config_from(aggregator, ca_file, token_file, insecure)
    output.print(demo.plant(connection, faults), _lines)


def repair(
    faults: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FAULT...]", help="A fault as you planted it. You may leave out its fields."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Repair every fault.")] = False,
    aggregator: options.Aggregator = None,
    ca_file: options.CaFile = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Repair faults in the fleet of `seatrial demo --serve`.

    Only the simulated hardware changes. A node that failed still needs its retest.

    \b
    Examples:
      seatrial demo repair slow-nic:node=gpu-0007 --aggregator 127.0.0.1:7443
      seatrial demo repair --all
    """
    from seatrial.client import demo

    if bool(faults) == everything:
        raise InputError("name the faults to repair, such as slow-nic, or else give --all.")
    connection = options.config_from(aggregator, ca_file, token_file, insecure)
    output.print(demo.repair(connection, faults or (), everything=everything), _lines)


def _lines(document: str) -> Iterator[str]:
    from seatrial_simulator.faults import FaultKind
    from seatrial_simulator.listings import FaultChange

    change = FaultChange.model_validate_json(document)
    for fault in change.planted:
        yield from paragraph(f"Planted: {fault.message}.", hang=2)
    for fault in change.repaired:
        yield from paragraph(f"Repaired: {fault.message}.", hang=2)
    for node in dict.fromkeys(one.node for one in change.repaired if one.kind is FaultKind.XID):
        yield f"{node} remembers an Xid until it reboots: seatrial demo plant reboot:node={node}"
    yield f"The fleet has {counted(len(change.faults), 'planted fault')}."
