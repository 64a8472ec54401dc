"""Tells NVSentinel how a check before a pod came out."""

import asyncio
from datetime import UTC, datetime

from seatrial_agent.events.connector import Connector, DeliveryError
from seatrial_agent.events.mapping import Mapper, batch
from seatrial_catalog.results.events import Check, NodeFault
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.health import NodeHealth

_PAUSES_SECONDS = (0.5, 1.5)
_PASS_SECONDS = 3


async def report_preflight(connector: Connector, mapper: Mapper, health: NodeHealth) -> None:
    """Raises DeliveryError. A pod is waiting, so it does not try for long."""
    now = datetime.now(UTC)
    refusals = [
        NodeFault(
            check=Check.GPU, code=one.code, entity=one.entity, message=one.message, found_at=now
        )
        for one in health.findings
        if one.status in (Status.FAIL, Status.UNKNOWN)
    ]
    if not health.findings:
        nothing = "No probe applied."
        refusals = [
            NodeFault(check=Check.GPU, code="NothingMeasured", message=nothing, found_at=now)
        ]
    events = batch(mapper.preflight(refusals), now)
    # A pass is sent only once, so that the pod does not wait for retries.
    if not refusals:
        try:
            async with asyncio.timeout(_PASS_SECONDS):
                return await connector.send(events)
        except TimeoutError:
            raise DeliveryError("its connector did not answer.") from None
    for pause in _PAUSES_SECONDS:
        try:
            return await connector.send(events)
        except DeliveryError:
            await asyncio.sleep(pause)
    return await connector.send(events)
