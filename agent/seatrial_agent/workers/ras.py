"""Asks NCCL's RAS, which runs inside every rank, about all the ranks of a trial."""

import asyncio
import socket
from contextlib import closing, suppress

from seatrial_catalog.readers.nccl_ras import RasStatus, read_ras

HOST = "127.0.0.1"
_ANSWER_SECONDS = 15
_GREETING_SECONDS = 1
"""A node's ranks share the port, and the one that takes the connection may be the stopped one."""
_TRIES = 4
_MOST_BYTES = 16 << 20


def unused_port() -> int:
    """RAS's own port is the same in every job, so another trial or a tenant could answer."""
    with socket.create_server((HOST, 0)) as listener:
        port: int = listener.getsockname()[1]
    return port


async def ask_ras(port: int, *, world_size: int) -> RasStatus | None:
    """None where it does not answer, as before NCCL 2.28.7."""
    for _ in range(_TRIES):
        with suppress(OSError, TimeoutError, ValueError):
            return read_ras(await _status(port), world_size=world_size)
    return None


async def _status(port: int) -> str:
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer):
        for command in (b"set format json\n", b"timeout 5\n"):
            writer.write(command)
            async with asyncio.timeout(_GREETING_SECONDS):
                if await reader.readline() != b"OK\n":
                    return ""
        writer.write(b"verbose status\n")
        answer = bytearray()
        async with asyncio.timeout(_ANSWER_SECONDS):
            while len(answer) < _MOST_BYTES and (data := await reader.read(1 << 16)):
                answer += data
        return answer.decode(errors="replace")
