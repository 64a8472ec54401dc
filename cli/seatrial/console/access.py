"""Who may read the console, which holds its user's credentials.

Every account on the host can reach a loopback port, and so can any web page that the user opens.
An account is known by the owner of its socket, or else by a key in the path. The key is no cookie,
because a browser sends a host's cookies to all its ports, whoever listens there.
"""

import asyncio
import os
import secrets
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from weakref import WeakSet

from aiohttp import web
from aiohttp.typedefs import Handler

from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError

_SOCKETS = Path("/proc/net")
_ESTABLISHED = "01"
"""The kernel lists a socket that its program has closed as root's."""


class Access:
    def __init__(self) -> None:
        self.key = secrets.token_urlsafe(24)
        self._own: WeakSet[object] = WeakSet()

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_loopback(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="The console answers only to localhost.\n")
        if _is_from_another_site(request):
            raise web.HTTPForbidden(text="The console refuses requests from other web pages.\n")
        key = request.match_info.get("key", "").encode(errors="replace")
        if not (secrets.compare_digest(key, self.key.encode()) or await self._is_own(request)):
            raise web.HTTPForbidden(
                text="This console cannot confirm that you are the user who started it. "
                "Open the address that contains a key, which `seatrial console` printed.\n"
            )
        return await handler(request)

    async def _is_own(self, request: web.Request) -> bool:
        if not (connection := request.transport):
            return False
        if connection not in self._own:
            ends = connection.get_extra_info("peername"), connection.get_extra_info("sockname")
            if await asyncio.to_thread(socket_owner, *ends) != os.geteuid():
                return False
            self._own.add(connection)
        return True


def knows_owners() -> bool:
    return (_SOCKETS / "tcp").exists()


def socket_owner(own: tuple[str, int], other: tuple[str, int]) -> int | None:
    """The user whose socket at `own` is connected to `other`, where Linux says."""
    here, there = ip_address(own[0]), ip_address(other[0])
    tables = [("tcp6", _as_v6(here), _as_v6(there))]
    tables = [("tcp", here, there), *tables] if here.version == 4 else tables
    # A table that changes while it is read can skip a line.
    for name, local, remote in tables * 2:
        wanted = [_listed(local, own[1]), _listed(remote, other[1]), _ESTABLISHED]
        with suppress(OSError):
            for fields in map(str.split, (_SOCKETS / name).read_text().splitlines()):
                if fields[1:4] == wanted:
                    return int(fields[7])
    return None


def _as_v6(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return ip_address(f"::ffff:{address}") if address.version == 4 else address


def _listed(address: IPv4Address | IPv6Address, port: int) -> str:
    """In words of four bytes, each in the host's byte order."""
    packed = address.packed
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def _is_loopback(host: str) -> bool:
    """On any port, since a tunnel may use another. Any other name may be one that was rebound."""
    with_port = host if ":" in host.rpartition("]")[2] else f"{host}:80"
    try:
        return Endpoint.parse(with_port.lower(), flag="Host").is_loopback
    except InputError:
        return False


def _is_from_another_site(request: web.Request) -> bool:
    """Another page may link to the console, since it cannot read what a link opens."""
    headers = request.headers
    own = f"http://{headers['Host']}"
    is_link = (headers.get("Sec-Fetch-Mode"), headers.get("Sec-Fetch-Dest")) == (
        "navigate",
        "document",
    )
    is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    return headers.get("Origin", own) != own or (is_foreign and not is_link)
