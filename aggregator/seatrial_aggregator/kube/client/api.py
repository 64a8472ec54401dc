"""The Kubernetes API as JSON over asyncio.

`kubernetes.aio` carries the calls. Its typed models are left aside: they cost far more than JSON to
build, and most of what a watch delivers is thrown away. The credentials come from the library's
synchronous half, which alone renews a plugin's token when a call finds it expired.
"""

import asyncio
import copy
import json
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlencode
from weakref import WeakSet

import aiohttp
from aiohttp.http import HttpProcessingError
from kubernetes.aio.client import Configuration as AsyncConfiguration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies

from seatrial_aggregator.kube.client.credentials import Credentials
from seatrial_common.errors import InputError
from seatrial_common.retrying import BackOff

Json = dict[str, Any]
T = TypeVar("T")

_PAGE = 500
_CALLS_AT_ONCE = 40
_LONGEST_RETRY_AFTER = 60
_TRIES_WHEN_THROTTLED = 10
_CALL = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
_LONGEST_EVENT = 16 << 20
"""etcd stores objects of up to 1.5 MiB, and JSON may spell a byte with six."""
_WATCH_SECONDS = 240
_WATCH = aiohttp.ClientTimeout(sock_connect=10, sock_read=_WATCH_SECONDS + 30)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        """`status` is 0 where the server gave no answer."""
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status in (0, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


class _ThrottledError(ApiError):
    """The server did nothing, and said when to ask again."""


class Api:
    def __init__(self, configuration: Configuration, transport: RESTClientObject) -> None:
        self._configuration = configuration
        self._transport = transport
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._not_before = 0.0
        """A server that asks one call to wait has no room for the others either."""

    def lane(self, calls_at_once: int) -> "Api":
        """The same API, whose calls neither wait behind this one's nor hold them up."""
        lane = copy.copy(self)
        lane._turns = asyncio.Semaphore(calls_at_once)
        return lane

    async def get(self, path: str, **query: str) -> Json:
        return await self.call("GET", path, query=query)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def create(self, path: str, body: Json, *, exist_ok: bool = False, **query: str) -> Json:
        try:
            return await self.call("POST", path, body, query)
        except ApiError as error:
            if exist_ok and error.status == HTTPStatus.CONFLICT:
                return body
            raise

    async def save(self, collection: str, body: Json) -> Json:
        """Replace or create. With a resourceVersion in it, it fails if another wrote first."""
        try:
            return await self.call("PUT", f"{collection}/{body['metadata']['name']}", body)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return await self.create(collection, body)

    async def delete(self, path: str, **query: str) -> None:
        try:
            await self.call("DELETE", path, query=query)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] = {},
        *,
        content_type: str | None = None,
    ) -> Json:
        """A throttled call is made again when the server says, for up to a minute."""
        give_up, tries = time.monotonic() + _LONGEST_RETRY_AFTER, 0
        while True:
            request = self._request(method, path, body, query, _CALL, content_type)
            try:
                async with self._turns, request as response:
                    return self._decoded(await response.read())
            except _ThrottledError:
                if (tries := tries + 1) == _TRIES_WHEN_THROTTLED or self._not_before > give_up:
                    raise

    def _decoded(self, body: bytes) -> Json:
        try:
            answer: Json = json.loads(body)
        except ValueError:
            raise ApiError(0, f"{self._configuration.host} is no Kubernetes API") from None
        return answer

    async def stream(self, path: str, **query: str) -> AsyncGenerator[bytes, None]:
        """An answer that is not JSON and may be of any size, such as a pod's log."""
        async with self._request("GET", path, None, query, _CALL) as response:
            async for data in response.content.iter_any():
                yield data

    async def pages(self, path: str, **query: str) -> AsyncIterator[Json]:
        query["limit"] = str(_PAGE)
        while True:
            page = await self.get(path, **query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def items(self, path: str, **query: str) -> AsyncIterator[Json]:
        async for page in self.pages(path, **query):
            for item in page["items"]:
                yield item

    async def watch(self, path: str, version: str, **query: str) -> AsyncGenerator[Json, None]:
        """Events after `version`, until the server ends the watch."""
        query |= {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        async with self._request("GET", path, None, query, _WATCH) as response:
            next_line = partial(response.content.readline, max_line_length=_LONGEST_EVENT)
            while (line := await next_line()).endswith(b"\n"):
                if line.strip():
                    yield json.loads(line)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str],
        limits: aiohttp.ClientTimeout,
        content_type: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        settings = self._configuration
        while (left := self._not_before - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        # A credential plugin may run here.
        token = await asyncio.to_thread(settings.get_api_key_with_prefix, "BearerToken")
        # A token file usually ends with a newline.
        headers = {"Authorization": token.strip()} if token else {}
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers["Content-Type"] = content_type or kind
        url = f"{settings.host.rstrip('/')}{path}?{urlencode(query)}"
        try:
            answer = await self._transport.request(method, url, headers, body, None, limits)
            async with answer.response as response:
                if (wait := _seconds_in(response.headers.get("Retry-After", ""))) is not None:
                    self._not_before = max(self._not_before, time.monotonic() + wait)
                    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                        why = _message(await response.text(errors="replace"))
                        raise _ThrottledError(response.status, why)
                if response.status == HTTPStatus.UNAUTHORIZED:
                    why = f"{settings.host} did not accept the credentials. They may have expired."
                    raise ApiError(response.status, why)
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise ApiError(response.status, _message(await response.text(errors="replace")))
                yield response
        except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
            why = getattr(error, "strerror", None) or str(error) or "no answer"
            raise ApiError(
                0, f"cannot reach the Kubernetes API at {settings.host}: {why}"
            ) from None


async def retry_transient(attempt: Callable[[], Awaitable[T]], seconds: float = 60) -> T:
    """Tries again through an outage of up to `seconds`."""
    give_up, back_off = time.monotonic() + seconds, BackOff(first=1, longest=4)
    while True:
        try:
            return await attempt()
        except ApiError as error:
            if not error.is_transient or time.monotonic() > give_up:
                raise
        await asyncio.sleep(back_off.failed())


class _Connector(aiohttp.TCPConnector):
    """aiohttp forgets a call that was cut short while TLS still waits for the server to close.

    If the loop ends first, as it does just after the watches, that socket is never closed.
    """

    def __init__(self, tls: ssl.SSLContext) -> None:
        # No limit: every run of Jobs holds two watches open, and they would use up any pool.
        super().__init__(limit=0, ssl=tls)
        self._transports: WeakSet[asyncio.Transport] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.transport:
            self._transports.add(connection.transport)
        return connection

    async def close(self, **kwargs: Any) -> None:
        await super().close(**kwargs)
        for transport in self._transports:
            transport.abort()
        await asyncio.sleep(0)


class _Transport(RESTClientObject):
    def __init__(self, found: Configuration) -> None:
        direct = should_bypass_proxies(found.host, found.no_proxy or "")
        settings = AsyncConfiguration(
            ssl_ca_cert=found.ssl_ca_cert,
            cert_file=found.cert_file,
            key_file=found.key_file,
            verify_ssl=found.verify_ssl,
            tls_server_name=found.tls_server_name,
            proxy=None if direct else found.proxy,
            # Left to itself, it would miss a range of addresses in NO_PROXY, and buffer megabytes
            # of each pod's log.
            client_session_kwargs={"trust_env": False, "read_bufsize": 1 << 16},
        )
        # Many clusters' CAs predate the extensions that Python 3.13 insists on.
        settings.disable_strict_ssl_verification = True
        try:
            super().__init__(settings)
        except OSError as error:
            raise InputError(f"the kubeconfig's certificates cannot be used: {error}") from None

    def _create_connector(self) -> aiohttp.TCPConnector:
        return _Connector(self.ssl_context)


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[Api]:
    transport = _Transport(credentials.configuration)
    try:
        yield Api(credentials.configuration, transport)
    finally:
        await transport.close()


def _seconds_in(retry_after: str) -> float | None:
    """The API server gives seconds. A proxy in front of it may give a date."""
    if retry_after.isdecimal():
        return min(float(retry_after), _LONGEST_RETRY_AFTER)
    try:
        left = parsedate_to_datetime(retry_after) - datetime.now(UTC)
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(left.total_seconds(), 0), _LONGEST_RETRY_AFTER)


def _message(answer: str) -> str:
    try:
        return str(json.loads(answer)["message"])
    except (ValueError, KeyError, TypeError):
        return answer.strip()[:200]
