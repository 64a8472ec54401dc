"""Publishes simulated faults as NVSentinel events, so that a user can try a ruleset."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from seatrial_agent.events.settings import Destination, EventSettings
from seatrial_aggregator.model.listings import NodeSummary
from seatrial_catalog.results.events import Check
from seatrial_common.errors import InputError
from seatrial_simulator.operator import Operator
from seatrial_simulator.simulation import Events

_DELIVERY_SECONDS = 30


@contextmanager
def publishing_to(socket: Path | None) -> Iterator[Events | None]:
    if socket is None:
        yield None
        return
    with TemporaryDirectory(prefix="seatrial-") as folder:
        yield ledgers_in(Path(folder), publish_to=socket)


def ledgers_in(folder: Path, *, publish_to: Path | None) -> Events:
    if publish_to and not publish_to.is_socket():
        raise InputError(f"--publish-simulated: {publish_to} is not a socket.")
    destination = Destination(address=publish_to) if publish_to else None
    return lambda node: EventSettings(
        state_dir=folder / node, destination=destination, simulated=True
    )


async def await_delivery(operator: Operator, failed: Collection[str]) -> None:
    def is_done(node: NodeSummary) -> bool:
        events = node.events or ()
        has_verdict = any(event.check is Check.CERTIFICATION for event in events)
        return has_verdict and all(event.delivered or event.state == "held" for event in events)

    try:
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await operator.wait_for(failed, is_done)
    except TimeoutError:
        raise InputError(
            "--publish-simulated: the connector refused the events. It takes them only for its "
            "own node, unless its node binding is off."
        ) from None
