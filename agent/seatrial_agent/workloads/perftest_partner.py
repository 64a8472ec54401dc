"""The connection on which a perftest trial's two nodes agree what to run, and say how it went.

Each run of perftest knows only its own end, and waits for ever for one that could not start.
Nothing that arrives here becomes an argument or a path.
"""

import socket
import time
from contextlib import suppress
from typing import Self, TypeVar

from pydantic import Field

from seatrial_agent.workers.rank import StopError
from seatrial_catalog.protocol.trials import Ending, Rendezvous, TrialId
from seatrial_common.model import Model
from seatrial_common.retrying import BackOff
from seatrial_common.units import format_duration

M = TypeVar("M", bound=Model)

_LONGEST_LINE = 4096
_GREETING_SECONDS = 5.0
"""How long the server waits for a caller's first message. The caller may not be the partner."""


class Greeting(Model):
    trial: TrialId
    version: str | None = Field(pattern=r"^[0-9.]{1,16}$")
    rails: tuple[int, ...]
    gpu_rails: tuple[int, ...]
    """Those on which it will try its GPU's memory."""


class Partner:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lines.close()
        self._connection.close()

    def tell(self, message: Model) -> None:
        """A partner that has gone is noticed when it is next listened to."""
        with suppress(OSError):
            self._connection.sendall(f"{message.model_dump_json()}\n".encode())

    def hear(self, kind: type[M], *, until: float) -> M | None:
        """None if it has gone, is silent or says something else. It cannot be heard again then."""
        try:
            self._connection.settimeout(_left(until))
            return kind.model_validate_json(self._lines.readline(_LONGEST_LINE))
        except (OSError, ValueError):
            return None


def meet(
    place: Rendezvous, own: Greeting, *, is_server: bool, patience: float
) -> tuple[Partner, Greeting]:
    """The server has stopped listening when this returns, so that perftest can have the port."""
    deadline = time.monotonic() + patience
    if met := (_accept if is_server else _call)(place, own, deadline):
        return met
    # This is the management network, which says nothing about a rail.
    raise StopError(
        Ending.INCONCLUSIVE,
        f"did not meet its partner at {place.address} port {place.port} within "
        f"{format_duration(patience)}",
    )


def _accept(place: Rendezvous, own: Greeting, deadline: float) -> tuple[Partner, Greeting] | None:
    family = socket.AF_INET6 if ":" in place.address else socket.AF_INET
    try:
        listener = socket.create_server((place.address, place.port), family=family)
    except OSError as error:
        # The next attempt gets another port.
        raise StopError(Ending.INCONCLUSIVE, f"cannot host the rendezvous: {error}") from None
    with listener:
        while time.monotonic() < deadline:
            with suppress(OSError):
                listener.settimeout(_left(deadline))
                partner = Partner(listener.accept()[0])
                until = min(time.monotonic() + _GREETING_SECONDS, deadline)
                if (other := partner.hear(Greeting, until=until)) and other.trial == own.trial:
                    # First, or the client's perftest could reach this listener.
                    listener.close()
                    partner.tell(own)
                    return partner, other
                partner.close()
    return None


def _call(place: Rendezvous, own: Greeting, deadline: float) -> tuple[Partner, Greeting] | None:
    back_off = BackOff(first=0.01, longest=0.5)
    while time.monotonic() < deadline:
        with suppress(OSError):
            address = place.address, place.port
            partner = Partner(socket.create_connection(address, timeout=_left(deadline)))
            partner.tell(own)
            if (other := partner.hear(Greeting, until=deadline)) and other.trial == own.trial:
                return partner, other
            partner.close()
        time.sleep(back_off.failed())
    return None


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
