"""The flags that choose nodes, and that say what is required of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from seatrial.options import flags
from seatrial.options.run import Nodes, Selector
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

R = TypeVar("R", bound="BaseModel")

NodeArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="NODE...", help="Node names, or a range such as 'gpu-[01-16]'."),
]
Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SUITE", help="Also require a pass of this suite or category. Repeatable."
    ),
]
MaxAge = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Ignore passes older than this, such as 7d.")
]


@dataclass(frozen=True)
class Chosen:
    nodes: Nodes = None
    selector: Selector = None

    def fields(self, *, flag: str = "--nodes") -> dict[str, Any]:
        """A flag that is given and empty, as from an unset variable, must not mean all nodes."""
        names = node_names(self.nodes, flag=flag) if self.nodes else []
        if not all(flags.items([one]) for one in self.nodes or ()):
            raise InputError(f"{flag}: it names no node.")
        labels = flags.pairs(flags.items(self.selector), flag="--selector")
        if not all(flags.items([one]) for one in self.selector or ()):
            raise InputError("--selector: it names no label.")
        return {"nodes": names, "labels": labels}


@dataclass(frozen=True)
class Required:
    require: Require = None
    max_age: MaxAge = None

    def fields(self) -> dict[str, Any]:
        if not all(flags.items([value]) for value in self.require or ()):
            raise InputError("--require: it names no suite or category.")
        age = period(self.max_age, flag="--max-age")
        return {"require": flags.items(self.require), "maxAgeSeconds": age}


def period(given: str | None, *, flag: str) -> float | None:
    return None if given is None else flags.seconds(given, flag=flag, least=1, most_days=3650)


def node_names(given: Sequence[str], *, flag: str = "--nodes") -> list[str]:
    """Names, or host ranges as reports write them."""
    from seatrial_aggregator.topology.hostlist import Expander

    expand = Expander()
    try:
        return [n for one in given for n in (expand(one) if "[" in one else flags.items([one]))]
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def request_of(kind: type[R], **fields: Any) -> R:
    """The fields go by their names in JSON."""
    from seatrial_common import documents

    return documents.validate(fields, kind, source="the flags")
