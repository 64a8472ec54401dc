"""`seatrial check --preflight`: NVSentinel's contract with the containers that it injects."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from seatrial.options import events, flags
from seatrial.output import FAILED, PASSED, tell
from seatrial_agent.events.connector import Connector, DeliveryError
from seatrial_agent.events.mapping import Mapper
from seatrial_agent.events.preflight import report_preflight
from seatrial_agent.events.settings import Destination
from seatrial_catalog.results.findings import Status, overall
from seatrial_catalog.results.health import Device, NodeHealth
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError, suggest

_SEND_FAILED = 3
_STRATEGIES = ("EXECUTE_REMEDIATION", "STORE_ONLY")
_TRUE = ("1", "t", "true")
"""As Go reads a boolean."""


class Preflight:
    def __init__(self, environment: Mapping[str, str], device: Device) -> None:
        strategy = environment.get("PROCESSING_STRATEGY") or _STRATEGIES[0]
        if strategy not in _STRATEGIES:
            advice = suggest(strategy, _STRATEGIES)
            raise InputError(f"PROCESSING_STRATEGY: {strategy!r} is not supported. {advice}")
        node = flags.node_name(_required(environment, "NODE_NAME"), flag="NODE_NAME")
        self._mapper = Mapper(node=node, device=device, store_only=strategy == "STORE_ONLY")
        self._destination = _destination(environment)

    def conclude(self, health: NodeHealth) -> int:
        """The exit status. What could not be measured keeps the pod from starting, too."""
        passed = overall(health.findings) in (Status.PASS, Status.WARN)
        may_start = passed or self._mapper.store_only
        try:
            asyncio.run(report_preflight(Connector(self._destination), self._mapper, health))
        except (DeliveryError, InputError) as error:
            tell(f"{'warning' if may_start else 'error'}: cannot tell NVSentinel: {error}")
            return PASSED if may_start else _SEND_FAILED
        return PASSED if may_start else FAILED


def _destination(environment: Mapping[str, str]) -> Destination:
    def path(name: str) -> Path | None:
        return Path(value) if (value := environment.get(name)) else None

    if target := environment.get("HEALTH_PUBLISH_TARGET"):
        insecure = environment.get("HEALTH_PUBLISH_INSECURE", "").strip().lower() in _TRUE
        return Destination(
            address=Endpoint.parse(target, flag="HEALTH_PUBLISH_TARGET"),
            token_file=Path(_required(environment, "HEALTH_PUBLISH_TOKEN_PATH")),
            ca_file=None
            if insecure
            else Path(_required(environment, "HEALTH_PUBLISH_TLS_CA_FILE")),
            server_name=environment.get("HEALTH_PUBLISH_TLS_SERVER_NAME") or None,
            insecure=insecure,
        )
    socket = _required(environment, "PLATFORM_CONNECTOR_SOCKET")
    return Destination(
        address=events.socket_path(socket, flag="PLATFORM_CONNECTOR_SOCKET"),
        token_file=path("PLATFORM_CONNECTOR_TOKEN_PATH"),
    )


def _required(environment: Mapping[str, str], name: str) -> str:
    if not (value := environment.get(name)):
        raise InputError(f"--preflight needs {name} to be set, as NVSentinel's webhook sets it.")
    return value
