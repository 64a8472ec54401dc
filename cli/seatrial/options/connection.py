"""The options by which agents and clients reach the aggregator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial_agent.session.connection import ConnectionConfig

Aggregator = Annotated[
    str | None,
    typer.Option(
        "--aggregator",
        metavar="HOST:PORT",
        envvar="SEATRIAL_AGGREGATOR",
        help="The aggregator's address.",
    ),
]
CaFile = Annotated[
    Path | None,
    typer.Option(
        "--ca-file",
        metavar="FILE",
        envvar="SEATRIAL_CA_FILE",
        help="The certificate authority that signed the aggregator's certificate.",
    ),
]
TokenFile = Annotated[
    Path | None,
    typer.Option(
        "--token-file",
        metavar="FILE",
        envvar="SEATRIAL_TOKEN_FILE",
        help="A token from `seatrial token`. With it, the connection uses TLS.",
    ),
]
Insecure = Annotated[bool, typer.Option("--insecure", help="Use neither TLS nor a token.")]


def config_from(
    aggregator: str | None, ca_file: Path | None, token_file: Path | None, insecure: bool
) -> "ConnectionConfig":
    from seatrial_agent.session.connection import ConnectionConfig

    if not aggregator:
        raise InputError(
            "no aggregator is given. Use --aggregator HOST:PORT, or SEATRIAL_AGGREGATOR."
        )
    return ConnectionConfig(
        Endpoint.parse(aggregator, flag="--aggregator"), ca_file, token_file, insecure
    )
