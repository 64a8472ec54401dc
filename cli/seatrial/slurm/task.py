"""One agent of `slurm certify`, as a task of the job."""

import asyncio
import os
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from seatrial_agent.addresses import source_address
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.security.tokens import Caller, Tokens
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError
from seatrial_common.model import Model

_LONGEST_LINE = 1 << 16


class JobAccess(Model):
    """What srun copies to every task's standard input, which no other user can read."""

    port: int
    certificate: str
    token_key: str
    """In hexadecimal. From it each task makes its own node's token, and keeps only that."""
    some_nodes: tuple[str, ...]

    def connection(self, node: str, state: Path) -> ConnectionConfig:
        with TemporaryDirectory(dir=state) as keys:
            Path(keys, "token.key").write_bytes(bytes.fromhex(self.token_key))
            (state / "token").write_text(Tokens(Path(keys)).issue(Caller(node=node)))
        (state / "ca.crt").write_text(self.certificate)
        host = "127.0.0.1" if _is_beside_srun() else os.environ["SLURM_LAUNCH_NODE_IPADDR"]
        return ConnectionConfig(Endpoint(host, self.port), state / "ca.crt", state / "token")

    def address_for_peers(self, node: str) -> str | None:
        """Only where it reaches the aggregator from an address that is of no use to them."""
        for other in self.some_nodes if _is_beside_srun() else ():
            with suppress(OSError):
                if other != node:
                    return source_address(other)
        return None


def read_access() -> JobAccess:
    try:
        if {"SLURMD_NODENAME", "SLURM_LAUNCH_NODE_IPADDR"} <= os.environ.keys():
            return JobAccess.model_validate_json(sys.stdin.readline(_LONGEST_LINE))
    except ValidationError:
        pass
    raise InputError("this is only for `seatrial slurm certify` to start.")


async def end_of_input() -> None:
    closed = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, closed.set)
    try:
        await closed.wait()
    finally:
        asyncio.get_running_loop().remove_reader(sys.stdin)


def _is_beside_srun() -> bool:
    """A host's own name often resolves to a loopback address."""
    return ip_address(os.environ["SLURM_LAUNCH_NODE_IPADDR"]).is_loopback
