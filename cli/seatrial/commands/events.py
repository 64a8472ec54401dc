"""`seatrial events`: the faults that agents have recorded, and what became of them."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.options.nodes import Chosen
from seatrial.options.run import Nodes
from seatrial.output import INCOMPLETE, show, show_json, tell
from seatrial_common.errors import InputError, counted, suggest

if TYPE_CHECKING:
    from seatrial_agent.events.ledger import StoredLedger
    from seatrial_catalog.results.events import Event

_FOLLOW_SECONDS = 0.25


class EventFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    JSONL = "jsonl"


@connected
def events(
    connection: Connection,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="An agent's state folder. Show that node's faults, including cleared ones.",
        ),
    ] = None,
    nodes: Nodes = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="With --state: keep printing each change.")
    ] = False,
    output: Annotated[
        EventFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = EventFormat.TEXT,
) -> None:
    """Show the faults that agents have recorded, and whether NVSentinel has them.

    \b
    Examples:
      seatrial events
      seatrial events --state /var/lib/seatrial --follow -o jsonl
    """
    from seatrial_aggregator.report.text.events import event_lines
    from seatrial_catalog.results.events import EventList

    if state and (nodes or connection.names_a_cluster):
        raise InputError(
            "--state reads one agent's own files. Leave out --nodes, --kubeconfig, --context "
            "and -n."
        )
    if follow and (state is None or output is EventFormat.JSON):
        raise InputError("--follow needs --state, and prints text or -o jsonl.")
    if state and follow:
        return _follow(state, output)
    ledger = _ledger(state) if state else None
    found = _events(ledger) if ledger else _of_fleet(connection, Chosen(nodes).fields()["nodes"])
    if output is EventFormat.JSON:
        show_json(EventList(events=tuple(found)).json_text())
    elif output is EventFormat.JSONL:
        _show_lines(found)
    else:
        show(event_lines(found, trouble=ledger.trouble if ledger else None))
    return None


def _ledger(state: Path) -> "StoredLedger":
    from seatrial_agent.events.store import ledger_path, read_ledger

    if (ledger := read_ledger(ledger_path(state))) is None:
        raise InputError(
            f"--state: {state} has no ledger of faults. Give the --state folder of an agent that "
            "has run."
        )
    return ledger


def _events(ledger: "StoredLedger") -> list["Event"]:
    return [entry.event() for entry in ledger.entries]


def _of_fleet(connection: Connection, names: list[str]) -> list["Event"]:
    from seatrial.client.pools import POOL_UNAVAILABLE
    from seatrial_aggregator.model.listings import NodeList

    nodes = {
        one.name: one for one in NodeList.model_validate_json(connection.client().nodes()).nodes
    }
    for name in (name for name in names if name not in nodes):
        raise InputError(f"--nodes: no node is named {name!r}. {suggest(name, nodes)}")
    chosen = [nodes[name] for name in dict.fromkeys(names) or nodes]
    # Or their open faults would be reported as none.
    if unseen := [node for node in chosen if node.reason_code == POOL_UNAVAILABLE]:
        tell(f"The faults of {counted(len(unseen), 'node')} are not known: {unseen[0].reason}")
        tell("To see the others, name them with --nodes.")
        raise typer.Exit(INCOMPLETE)
    return [event for node in chosen for event in node.events or ()]


def _show_lines(found: Iterable["Event"]) -> None:
    import json

    for event in found:
        fields = event.model_dump(mode="json", exclude_none=True)
        show_json(json.dumps({"schemaVersion": 1, **fields}, separators=(",", ":")))


def _follow(state: Path, output: EventFormat) -> None:
    import select
    import sys

    from seatrial_aggregator.report.text.events import change_line

    # A pipe whose reader has gone shows as an error, which ends the wait and the command.
    reader = select.poll()
    reader.register(sys.stdout, select.POLLERR)
    seen, ledger = 0, _ledger(state)
    try:
        while True:
            # A ledger that was started afresh counts from the start again.
            seen = seen if ledger.sequence >= seen else 0
            news = [event for event in _events(ledger) if event.sequence > seen]
            seen = ledger.sequence
            if output is EventFormat.JSONL:
                _show_lines(news)
            else:
                show(map(change_line, news))
            if reader.poll(_FOLLOW_SECONDS * 1000):
                return
            ledger = _ledger(state)
    except KeyboardInterrupt:
        tell("")
