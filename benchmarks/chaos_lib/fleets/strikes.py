"""Faults of the services. Each strikes as its context begins, and is repaired as it ends."""

import random
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta

from benchmarks.chaos_lib.fleets.agents import another_machine
from benchmarks.chaos_lib.fleets.fleet import Fleet
from benchmarks.chaos_lib.machine import filled

Victims = Sequence[str]
Strike = Callable[[Fleet, Victims, random.Random], AbstractAsyncContextManager[None]]
STRIKES: dict[str, Strike] = {}
NEED_RELAYS = ("partition", "stale-results")
_SKEWS = (timedelta(minutes=1), timedelta(days=3))
"""Three days ahead is past the run's deadline."""


def _strike(strike: Callable[[Fleet, Victims, random.Random], AsyncIterator[None]]) -> None:
    STRIKES[strike.__name__.replace("_", "-")] = asynccontextmanager(strike)


@_strike
async def killed_aggregator(
    fleet: Fleet, victims: Victims, rng: random.Random
) -> AsyncIterator[None]:
    """Half of the time it is restarted at once, so it starts under the other fault."""
    fleet.aggregator.stays_down = rng.random() < 0.5
    fleet.aggregator.stop(signal.SIGKILL)
    yield
    fleet.aggregator.stays_down = False


@_strike
async def killed_agents(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    await fleet.kill_agents(victims)
    yield
    for name in victims:
        fleet.start_agent(name)


@_strike
async def frozen_agents(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    # The other strike may have killed some.
    frozen = [fleet.agents[name] for name in victims if name in fleet.agents]
    for agent in frozen:
        agent.freeze()
    yield
    for agent in frozen:
        agent.thaw()


@_strike
async def partition(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    for name in victims:
        fleet.relays[name].passing.clear()
    yield
    for name in victims:
        fleet.relays[name].passing.set()


@_strike
async def stale_results(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    """It is never repaired, so that it also meets the rounds that the other strike repeats."""
    for name in victims:
        fleet.relays[name].echoes = True
    yield


@_strike
async def shared_name(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    """A healthy machine claims a node's name. It gets it if the other strike frees it."""
    other = another_machine(fleet.cluster.nodes[victims[0]])
    fleet.start_agent(victims[0], on=other)
    yield
    await fleet.kill_agents([other.site.name])


@_strike
async def skewed_clock(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    """The aggregator restarts with a wrong date, and keeps it until the run is over."""
    fleet.aggregator.skew = rng.choice([1, -1]) * rng.choice(_SKEWS)
    fleet.aggregator.stop(signal.SIGTERM)
    yield


@_strike
async def full_disk(fleet: Fleet, victims: Victims, rng: random.Random) -> AsyncIterator[None]:
    with filled(fleet.aggregator.state):
        yield
