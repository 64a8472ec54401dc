"""What a command may ask of the aggregator, whichever way it is reached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial_aggregator.model.progress import Progress
    from seatrial_aggregator.model.requests import Request


class RefusedError(InputError):
    """The aggregator refused what was sent as invalid."""


class LostContactError(Exception):
    pass


@dataclass(frozen=True)
class Started:
    name: str
    targets: int
    notes: tuple[str, ...] = ()


class Client(Protocol):
    """Documents go and come as JSON."""

    def start(self, document: str) -> Started: ...

    def follow(self, name: str, on_progress: Callable[["Progress"], None]) -> None:
        """Return when the run has ended, however often the aggregator restarts meanwhile."""

    def cancel(self, name: str) -> bool:
        """Whether it was still running."""

    def report(self, name: str) -> str: ...

    def certifications(self) -> str: ...

    def categories(self) -> str: ...

    def nodes(self) -> str: ...

    def node(self, name: str) -> str: ...

    def forget(self, node: str) -> None: ...

    def status(self) -> str:
        """A `FleetStatus`. For its changes or another suite, `ask` a `StatusRequest`."""

    def ask(self, request: "Request") -> str:
        """Raises InputError for a node, suite or category that the aggregator does not know."""

    def gate(
        self, nodes: Sequence[str], *, require: Sequence[str] = (), max_age: float | None = None
    ) -> str:
        """A `Gate`. `nodes` are names, not ranges, and `max_age` is in seconds."""
        from seatrial_aggregator.model.requests import GateRequest
        from seatrial_common import documents

        fields = {"nodes": list(nodes), "require": list(require), "maxAgeSeconds": max_age}
        return self.ask(documents.validate(fields, GateRequest, source="the gate"))

    def clear_fabric_fault(self, id_: str) -> None: ...

    def reset_references(self, category: str | None) -> int:
        """Returns how many were dropped."""

    def cluster(self) -> str: ...
