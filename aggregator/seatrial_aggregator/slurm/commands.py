"""Runs Slurm's commands."""

import asyncio
import logging
import os
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seatrial_aggregator.topology import slurm as topology
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_common.clock import Clock
from seatrial_common.errors import InputError
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_SECONDS = 30
_CHANGE_THE_OUTPUT = (
    "SINFO_",
    "SQUEUE_",
    "SCONTROL_",
    "SLURM_TOPO_LEN",
    "SLURM_TIME_FORMAT",
    "SLURM_CLUSTERS",
)


class SlurmError(InputError):
    pass


async def run(program: str, *arguments: str) -> str:
    """What it printed."""
    env = {
        name: text for name, text in os.environ.items() if not name.startswith(_CHANGE_THE_OUTPUT)
    }
    try:
        process = await asyncio.create_subprocess_exec(
            program, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=env
        )
    except OSError as error:
        raise SlurmError(f"cannot run {program}: {error.strerror}. Put Slurm on PATH.") from None
    try:
        async with asyncio.timeout(_SECONDS):
            printed, errors = (raw.decode(errors="replace") for raw in await process.communicate())
    except TimeoutError:
        raise SlurmError(f"{program} got no answer from slurmctld in {_SECONDS} s.") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise SlurmError(f"{program} failed: {' '.join((errors or printed).split()):.300}")
    return printed


async def poll(turn: Callable[[], Awaitable[None]], seconds: float, clock: Clock) -> None:
    """For ever, and through an outage of slurmctld, which is logged once."""
    problem = LastProblem()
    while True:
        await clock.sleep(seconds)
        try:
            await turn()
        except SlurmError as error:
            if problem.is_new(error):
                log.warning("%s", error)
        else:
            problem.clear()


def parse_topology(listing: str) -> Cabling | None:
    """From `scontrol show topology`, which lists nothing where the site has described none."""
    try:
        return topology.parse(listing) if topology.SIGNATURE.search(listing) else None
    except InputError as error:
        raise SlurmError(f"scontrol show topology: {error} Give --topology FILE instead.") from None
