"""How a client reaches the aggregator, and what it proves to it."""

from dataclasses import dataclass
from pathlib import Path

import grpc

from seatrial_agent.session.credentials import bearer, trusted_roots
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

_OPTIONS = (
    # A proxy set for the internet must not carry a cluster's own traffic.
    ("grpc.enable_http_proxy", 0),
    # Otherwise channels in one process share a connection, and its back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A report on 10,000 nodes.
    ("grpc.max_receive_message_length", 1 << 30),
)


@dataclass(frozen=True)
class ConnectionConfig:
    """The files are read at each connection, so that replacing one needs no restart."""

    endpoint: Endpoint
    ca_file: Path | None = None
    token_file: Path | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.insecure and (self.ca_file or self.token_file):
            raise InputError("--insecure sends no token and checks no certificate. Give it alone.")
        if self.ca_file and not self.token_file:
            raise InputError("--ca-file needs --token-file. `seatrial token` makes a token.")
        if not (self.insecure or self.token_file or self.endpoint.is_loopback):
            raise InputError(
                f"{self.endpoint} is not on loopback, so it needs TLS and a token. Give "
                "--ca-file and --token-file, or --insecure if the aggregator runs that way."
            )
        self._trusted_roots()
        self.metadata()

    def open_channel(self, *, connect_seconds: int = 60, bulk: bool = True) -> grpc.aio.Channel:
        """The default wait allows for a whole fleet's TLS handshakes arriving at once.

        Without `bulk`, gRPC does not estimate the bandwidth, which costs a ping for each message.
        """
        options = (
            *_OPTIONS,
            # Despite its name, this option is how long one attempt to connect may take.
            ("grpc.min_reconnect_backoff_ms", connect_seconds * 1000),
            ("grpc.http2.bdp_probe", int(bulk)),
        )
        if not self.token_file:
            return grpc.aio.insecure_channel(str(self.endpoint), options)
        credentials = grpc.ssl_channel_credentials(self._trusted_roots())
        return grpc.aio.secure_channel(str(self.endpoint), credentials, options)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        return bearer(self.token_file, expected="the one line that `seatrial token` prints")

    def explain(self, error: grpc.aio.AioRpcError) -> str:
        """What went wrong with a call, in words that lead to the fix."""
        details = error.details() or error.code().name
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"the aggregator at {self.endpoint} does not answer. Check --aggregator."
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return (
                f"{self.endpoint} is not a Seatrial aggregator, or it is older than this command."
            )
        if error.code() is not grpc.StatusCode.UNAVAILABLE:
            return details
        cause = next((text for sign, text in _CAUSES if sign in details.lower()), details + ".")
        if cause == _CLOSED and not self.token_file:
            cause += " If it uses TLS, give --ca-file and --token-file."
        return f"cannot reach the aggregator at {self.endpoint}: {cause}"

    def _trusted_roots(self) -> bytes | None:
        advice = "Copy tls/ca.crt from the aggregator's state directory."
        return trusted_roots(self.ca_file, advice=advice)


_CLOSED = "it closed the connection."
_CAUSES = (
    ("connection refused", "nothing listens there. Start it, or check --aggregator."),
    ("certificate_verify_failed", "--ca-file did not sign its certificate."),
    ("certificate signature failure", "--ca-file did not sign its certificate."),
    ("hostname verification", "its certificate is for another name. Start it with --tls-name."),
    ("wrong_version_number", "it does not use TLS. Leave out --ca-file and --token-file."),
    ("resolving", "the name does not resolve. Check --aggregator."),
    ("timed out", "it does not answer. Check that it runs, and that no firewall is in the way."),
    ("no route to host", "there is no route to it. Check --aggregator."),
    ("network is unreachable", "there is no route to it. Check --aggregator."),
    ("socket closed", _CLOSED),
)
