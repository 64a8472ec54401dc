"""The options that say where and how an agent publishes its faults."""

from pathlib import Path
from typing import Annotated

import typer

from seatrial.options import flags
from seatrial_agent.events.settings import Action, Alone, Destination
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError, suggest

_LONGEST_SOCKET_PATH = 107

Socket = Annotated[
    str | None, typer.Option(metavar="PATH", help="Publish faults to NVSentinel on this node.")
]
Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Publish faults to NVSentinel's central connector."),
]
CaFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The certificate authority that signed the central connector's certificate.",
    ),
]
TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A ServiceAccount token for NVSentinel.")
]
StoreOnly = Annotated[
    bool,
    typer.Option("--store-only", help="Ask NVSentinel to store the events without acting on them."),
]
Actions = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ACTION",
        help="Let events ask for reset-gpu, reboot or replace-node. Repeatable.",
    ),
]
PublishAlone = Annotated[
    Alone, typer.Option(help="Which new faults to publish while there is no aggregator.")
]
PublishXids = Annotated[
    bool, typer.Option(help="Turn this off where NVSentinel's syslog monitor reads Xids itself.")
]


def destination(
    socket: str | None, address: str | None, ca_file: Path | None, token_file: Path | None
) -> Destination | None:
    if socket is not None and address is not None:
        raise InputError("give --nvsentinel-socket or --nvsentinel-address, not both.")
    if address is not None:
        if not token_file:
            raise InputError("--nvsentinel-address needs --nvsentinel-token-file.")
        central = Endpoint.parse(address, flag="--nvsentinel-address")
        return Destination(address=central, token_file=token_file, ca_file=ca_file)
    if ca_file:
        raise InputError("--nvsentinel-ca-file needs --nvsentinel-address. A socket has no TLS.")
    if socket is not None:
        path = socket_path(socket, flag="--nvsentinel-socket")
        return Destination(address=path, token_file=token_file)
    if token_file:
        raise InputError(
            "--nvsentinel-token-file needs --nvsentinel-socket or --nvsentinel-address."
        )
    return None


def socket_path(given: str, *, flag: str) -> Path:
    """With or without gRPC's `unix://`. It need not exist yet."""
    path = Path(given.removeprefix("unix:").removeprefix("//")).absolute()
    if len(bytes(path)) > _LONGEST_SOCKET_PATH:
        raise InputError(f"{flag}: a socket's path has at most {_LONGEST_SOCKET_PATH} bytes.")
    if path.is_dir():
        raise InputError(f"{flag}: {path} is a folder. Did you mean {path / 'nvsentinel.sock'}?")
    return path


def actions(given: list[str] | None) -> frozenset[Action]:
    names, valid = flags.items(given), [action.value for action in Action]
    for name in (name for name in names if name not in valid):
        raise InputError(f"--allow-action: no action is named {name!r}. {suggest(name, valid)}")
    return frozenset(map(Action, names))
