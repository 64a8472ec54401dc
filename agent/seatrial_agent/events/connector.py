"""Calls NVSentinel's platform connector."""

import hashlib
from pathlib import Path

import grpc

from seatrial_agent.events.settings import Destination
from seatrial_agent.session.credentials import bearer, trusted_roots
from seatrial_common.errors import InputError
from seatrial_proto.datamodels import health_event_pb2 as pb
from seatrial_proto.datamodels.health_event_pb2_grpc import PlatformConnectorStub

_SOCKET_SECONDS, _CENTRAL_SECONDS = 5, 30
_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))
_TOKEN = "a ServiceAccount token for platform-connector.nvsentinel.nvidia.com"
_ADVICE = {
    grpc.StatusCode.PERMISSION_DENIED: "Check that the node's name is its name in Kubernetes.",
    grpc.StatusCode.UNAUTHENTICATED: f"It needs {_TOKEN}.",
    grpc.StatusCode.UNIMPLEMENTED: "That is not NVSentinel's platform connector.",
}


class DeliveryError(Exception):
    pass


class Connector:
    """The files are read at each call, since Kubernetes replaces the token every hour."""

    def __init__(self, destination: Destination) -> None:
        self._to = destination
        self._roots()
        self._token()

    def incarnation(self) -> tuple[int, int] | None:
        """Changes when the node's connector restarts, and so loses the events it had queued."""
        if not isinstance(self._to.address, Path):
            return None
        try:
            status = self._to.address.stat()
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns

    async def send(self, events: pb.HealthEvents) -> None:
        address = self._to.address
        try:
            metadata = self._token()
            if isinstance(address, Path):
                if self.incarnation() is None:
                    raise DeliveryError(f"{address} does not exist. Is NVSentinel on this node?")
                # Go's gRPC server refuses the socket's path as an authority.
                options = (*_OPTIONS, ("grpc.default_authority", "localhost"))
                channel = grpc.aio.insecure_channel(f"unix:{address}", options)
            else:
                # A batch is never rebuilt with the same timestamps, so only a resend repeats it.
                key = hashlib.sha256(events.SerializeToString(deterministic=True)).hexdigest()
                metadata += (("idempotency-key", f"seatrial-{key}"),)
                channel = self._central_channel()
            async with channel:
                await PlatformConnectorStub(channel).HealthEventOccurredV1(
                    events,
                    metadata=metadata,
                    timeout=_SOCKET_SECONDS if isinstance(address, Path) else _CENTRAL_SECONDS,
                )
        except InputError as error:
            raise DeliveryError(str(error)) from None
        except grpc.aio.AioRpcError as error:
            said = f"{address}: {error.code().name}: {(error.details() or '')[:300].rstrip('.')}."
            raise DeliveryError(f"{said} {_ADVICE.get(error.code(), '')}".strip()) from None

    def _central_channel(self) -> grpc.aio.Channel:
        address, name = str(self._to.address), self._to.server_name
        if self._to.insecure:
            return grpc.aio.insecure_channel(address, _OPTIONS)
        options = [*_OPTIONS, *([("grpc.ssl_target_name_override", name)] if name else [])]
        return grpc.aio.secure_channel(
            address, grpc.ssl_channel_credentials(self._roots()), options
        )

    def _token(self) -> tuple[tuple[str, str], ...]:
        return bearer(self._to.token_file, expected=_TOKEN)

    def _roots(self) -> bytes | None:
        advice = "Copy ca.crt from NVSentinel's Secret platform-connector-deployment-grpc-cert."
        return trusted_roots(self._to.ca_file, advice=advice)
