"""`seatrial maintenance` and `seatrial silence`."""

import getpass
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from seatrial.client.connection import Connection, connected, hand_down_options
from seatrial.client.interface import Client
from seatrial.commands.status import require_every_pool
from seatrial.options.groups import with_options
from seatrial.options.nodes import Chosen, NodeArguments, period, request_of
from seatrial.options.run import Selector
from seatrial.output import Format, FormatOption, tell
from seatrial_common.errors import InputError, suggest

maintenance = typer.Typer()
silence = typer.Typer()


@dataclass(frozen=True)
class Terms:
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason, which other operators will see.")
    ]
    length: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="How long it lasts, such as 4h or 14d."),
    ] = None
    until: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When it ends, such as 2030-01-07T18:00. In UTC, unless you give a time zone.",
        ),
    ] = None
    author: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who is responsible for it. Default: your login name."),
    ] = None

    def fields(self) -> dict[str, Any]:
        if (self.length is None) == (self.until is None):
            raise InputError("say when it ends, with either --for or --until.")
        if not self.reason.strip():
            raise InputError("--reason: it is empty. Say why.")
        return {
            "reason": self.reason.strip(),
            "author": (self.author or "").strip() or _login(),
            "seconds": period(self.length, flag="--for"),
            "until": None if self.until is None else _moment(self.until),
        }


@maintenance.callback(invoke_without_command=True)
@connected
def list_maintenance(
    connection: Connection, invocation: typer.Context, output: FormatOption = Format.TEXT
) -> None:
    """List, start or end maintenance of nodes.

    A node in maintenance is not ready. No run borrows it, and it is not tested automatically.

    \b
    Examples:
      seatrial maintenance
    """
    if invocation.invoked_subcommand:
        hand_down_options(invocation)
    else:
        _print(_in_force(connection, "maintenance"), output, none="No node is in maintenance.")


@maintenance.command()
@connected
@with_options(terms=Terms)
def start(
    connection: Connection,
    terms: Terms,
    names: NodeArguments = None,
    selector: Selector = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Put nodes in maintenance. Any trial on them stops.

    Run it again to change the reason or the end time.

    \b
    Examples:
      seatrial maintenance start 'gpu-[0033-0048]' --for 4h --reason recabling
    """
    from seatrial_aggregator.model.requests import StartMaintenance

    chosen = Chosen(names, selector).fields(flag="NODE")
    request = request_of(StartMaintenance, **chosen, **terms.fields())
    _print(connection.client().ask(request), output, title="In maintenance:")


@maintenance.command()
@connected
def end(
    connection: Connection,
    names: NodeArguments = None,
    selector: Selector = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """End maintenance early.

    \b
    Examples:
      seatrial maintenance end 'gpu-[0033-0048]'
    """
    from seatrial_aggregator.model.requests import EndMaintenance

    request = request_of(EndMaintenance, **Chosen(names, selector).fields(flag="NODE"))
    answer = connection.client().ask(request)
    _print(answer, output, title="Ended:", none="None of them was in maintenance.")


@silence.callback(invoke_without_command=True)
@connected
def list_silences(
    connection: Connection, invocation: typer.Context, output: FormatOption = Format.TEXT
) -> None:
    """List, add or remove silences.

    A silence keeps a known fault off the work list, alerts and webhooks for a while. It never makes
    a node ready.

    \b
    Examples:
      seatrial silence
    """
    if invocation.invoked_subcommand:
        hand_down_options(invocation)
    else:
        _print(_in_force(connection, "silences"), output, none="Nothing is silenced.")


@silence.command()
@connected
@with_options(terms=Terms, chosen=Chosen)
def add(
    connection: Connection,
    code: Annotated[
        str,
        typer.Argument(
            metavar="CODE", help="A finding's code, a failed category, or a fabric fault's id."
        ),
    ],
    terms: Terms,
    chosen: Chosen,
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this part, such as mlx5_3.")
    ] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Silence a known finding, on all nodes or on some. Readiness and the gate do not change.

    \b
    Examples:
      seatrial silence add Xid48 --nodes gpu-0413 --for 14d --reason 'RMA sent'
    """
    from seatrial_aggregator.model.requests import AddSilence

    request = request_of(AddSilence, code=code, part=part, **chosen.fields(), **terms.fields())
    client = connection.client()
    _print(client.ask(request), output, title="Silenced:")
    _warn_of_a_typo(client, code, part)


@silence.command()
@connected
def remove(
    connection: Connection,
    id_: Annotated[str, typer.Argument(metavar="ID", help="As `seatrial silence` lists it.")],
    output: FormatOption = Format.TEXT,
) -> None:
    """End a silence early.

    \b
    Examples:
      seatrial silence remove silence-3fa2c1d0
    """
    from seatrial_aggregator.model.requests import RemoveSilence

    _print(connection.client().ask(request_of(RemoveSilence, id=id_)), output, title="Removed:")


def _in_force(connection: Connection, field: str) -> str:
    from seatrial_aggregator.model.listings import NoticeList

    require_every_pool(status := connection.client().status())
    both = NoticeList.model_validate_json(status)
    return NoticeList(**{field: getattr(both, field)}).json_text()


def _print(document: str, output: Format, *, title: str = "", none: str = "") -> None:
    from seatrial_aggregator.report.text.notices import notice_lines

    def lines(notices: str) -> list[str]:
        found = list(notice_lines(notices))
        return [title] * bool(title) + found if found else [none]

    output.print(document, lines)


def _warn_of_a_typo(client: Client, code: str, part: str | None) -> None:
    """A site's own checks and rules have codes too, so an unknown one cannot be refused."""
    from seatrial_aggregator.model.listings import FleetStatus

    status = FleetStatus.model_validate_json(client.status())
    codes = {one.code for one in status.node_faults} | {one.code for one in status.warnings}
    codes |= {one.id for one in status.fabric_faults}
    if code not in codes and status.total_node_faults == len(status.node_faults):
        hint = f" {suggest(code, codes)}" if codes else ""
        tell(f"Note: no open fault or warning has the code {code!r:.80} now.{hint}")
    faults = [one for one in status.node_faults if one.code == code and one.part]
    if part and faults and not any(one.silence and one.silence.part == part for one in faults):
        hint = suggest(part, {one.part.name for one in faults if one.part})
        tell(f"Note: no open fault with this code is on a part named {part!r:.80}. {hint}")


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise InputError("--author: this user has no login name. Give one.") from None


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"--until: {text!r:.60} is not a time. Write it like 2030-01-07T18:00."
        ) from None
