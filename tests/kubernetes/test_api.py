"""The client of the Kubernetes API."""

import asyncio
import socket
import ssl
import time
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from seatrial_aggregator.kube.client.api import ApiError, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from tests.support.control_plane import LOOPBACK

ONE_EVENT = b'HTTP/1.1 200 OK\r\n\r\n{"type": "ADDED", "object": {}}\n'


def answer_and_fall_silent(listener, tls):
    connection = tls.wrap_socket(listener.accept()[0], server_side=True)
    connection.recv(1 << 16)
    connection.sendall(ONE_EVENT)
    return socket.socket(fileno=connection.detach())


async def test_a_watch_is_closed_though_the_server_is_slow_to_say_goodbye(control_plane):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(control_plane.ca_file, control_plane.key_file)
    credentials = load_credentials(control_plane.kubeconfig)
    # Before each call, the hook would put back the kubeconfig's own server.
    credentials.configuration.refresh_api_key_hook = None
    with socket.create_server((LOOPBACK, 0)) as listener:
        listener.settimeout(30)
        credentials.configuration.host = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
        server = asyncio.create_task(asyncio.to_thread(answer_and_fall_silent, listener, tls))
        async with connect(credentials) as api, aclosing(api.watch("/pods", "0")) as watch:
            await anext(watch)
            accepted = await server
    # This blocks the loop, so the client must have closed its end already.
    with accepted:
        accepted.settimeout(5)
        while accepted.recv(1 << 10):
            pass


async def test_the_largest_object_is_written_and_watched_whole(api):
    path, chosen = "/api/v1/namespaces/default/configmaps", {"labelSelector": "size in (huge)"}
    version = (await api.get(path, **chosen))["metadata"]["resourceVersion"]
    data = {"escapes": "\x01" * 400_000, "plain": "x" * 600_000}
    await api.create(path, {"metadata": {"name": "huge", "labels": {"size": "huge"}}, "data": data})
    async with aclosing(api.watch(path, version, **chosen)) as watch:
        assert (await anext(watch))["object"]["data"] == data
    await api.delete(f"{path}/huge")


@asynccontextmanager
async def refusing(control_plane, refusals, status, retry_after):
    """A server that refuses so many calls, and the times at which calls came."""
    times = []

    async def answer(_):
        times.append(time.monotonic())
        code = 200 if times[refusals:] else status
        return web.json_response({}, status=code, headers={"Retry-After": retry_after})

    credentials = load_credentials(control_plane.kubeconfig)
    credentials.configuration.refresh_api_key_hook = None
    async with RawTestServer(answer, host=LOOPBACK) as server:
        credentials.configuration.host = f"http://{LOOPBACK}:{server.port}"
        async with connect(credentials) as api:
            yield api, times


async def test_no_call_is_made_before_the_time_that_the_server_asked_for(control_plane):
    async with refusing(control_plane, 1, 429, "2") as (api, times):
        await api.create("/pods", {})
    assert times[1] - times[0] >= 1.99


@pytest.mark.parametrize(
    ("status", "retry_after", "calls"),
    [(429, "0", 10), (429, "Fri, 01 Jan 2021 00:00:00 GMT", 10), (429, "soon", 1), (504, "0", 1)],
)
async def test_only_a_throttled_call_is_repeated_and_not_for_ever(
    control_plane, status, retry_after, calls
):
    async with refusing(control_plane, 99, status, retry_after) as (api, times):
        with pytest.raises(ApiError) as refusal:
            await api.create("/pods", {})
    assert (refusal.value.status, len(times)) == (status, calls)
