"""The commands that ask about a `Yard`, with their exit statuses."""

import asyncio
import json
import shlex
from typing import NamedTuple

from typer.testing import CliRunner

from seatrial.main import app
from seatrial_common.errors import InputError

ALL = "--nodes gpu-[0001-0004]"
NOTICE = "--for 1h --reason work --author ops"


class Done(NamedTuple):
    status: int
    out: str
    err: str = ""

    @property
    def json(self):
        return json.loads(self.out)


async def run(yard, line):
    words = [*shlex.split(line), "--aggregator", str(yard.dial.endpoint)]
    try:
        done = await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)
    except InputError as error:
        return Done(2, "", str(error))
    return Done(done.exit_code, done.stdout, done.stderr)


async def ask(yard, line):
    done = await run(yard, f"{line} -o json")
    assert done.out, done.err
    return done.json


async def gate(yard, flags=ALL):
    """Its exit status, and why each node is held back."""
    done = await run(yard, f"gate {flags} -o json")
    return done.status, {one["name"]: one["reasonCode"] for one in done.json["heldBack"]}


async def eventually(holds):
    async with asyncio.timeout(60):
        while not (found := await holds()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found
