"""One signed POST, by the Standard Webhooks convention.

A URL is a secret, and the library's errors quote it. So a failure is described by its type alone.
"""

import asyncio
import hmac
import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from seatrial_aggregator.webhooks.settings import Receiver

TIMEOUT_SECONDS = 15


class Failure(NamedTuple):
    why: str
    status: int | None = None
    retry_after: float = 0


def signature(keys: Iterable[bytes], message_id: str, timestamp: int, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode() + body
    return " ".join(f"v1,{b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)


class Poster:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._resolver = receiver, _OwnThreadResolver()
        self._agent = f"seatrial/{version('seatrial')}"

    async def aclose(self) -> None:
        await self._resolver.close()

    async def post(self, message_id: str, body: bytes, now: datetime) -> Failure | None:
        receiver, timestamp = self._receiver, int(now.timestamp())
        headers = {
            "Content-Type": "application/json",
            "User-Agent": self._agent,
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp),
        }
        if keys := receiver.keys:
            headers["webhook-signature"] = signature(keys, message_id, timestamp, body)
        if receiver.authorization:
            headers["Authorization"] = receiver.authorization.get_secret_value()
        try:
            # Read each time, as the file is renewed.
            trust = (
                ssl.create_default_context(cafile=receiver.ca_file) if receiver.ca_file else True
            )
            connector = aiohttp.TCPConnector(ssl=trust, resolver=self._resolver)
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                aiohttp.ClientSession(connector=connector) as session,
                session.post(
                    receiver.url.get_secret_value(),
                    data=body,
                    headers=headers,
                    proxy=receiver.proxy.get_secret_value() if receiver.proxy else None,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status // 100 == 2:
                    return None
                pause = _seconds_until(response.headers.get("Retry-After", ""), now)
                return Failure(f"it answered HTTP {response.status}", response.status, pause)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Failure(_describe(error))


def _describe(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"it did not answer in {TIMEOUT_SECONDS} s"
        case aiohttp.ClientConnectorCertificateError():
            return "its certificate is not trusted, has expired or is for another name. See caFile"
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name of its host, or of its proxy, does not resolve"
        case aiohttp.ClientHttpProxyError():
            return f"its proxy answered HTTP {error.status}"
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number).lower()
    return f"the request failed with {type(error).__name__}"


def _seconds_until(retry_after: str, now: datetime) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return (parsedate_to_datetime(retry_after) - now).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0


class _OwnThreadResolver(AbstractResolver):
    """A look-up that hangs would otherwise hold one of the few threads that judge and report."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "webhook-dns")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.wrap_future(
            self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=numeric
            )
            for kind, _, proto, _, at in found
        ]

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
