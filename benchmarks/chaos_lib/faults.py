"""Each fault strikes during a run, and is repaired when its context ends, after the run has."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psutil

from benchmarks.chaos_lib.hosts import LEASE, NODES, RELAYED, Hosts
from benchmarks.chaos_lib.machine import filled, skewed_by
from benchmarks.netlab.services import SEATRIAL, wait_for
from tests.support.cluster import gone, workers

Fault = Callable[[Hosts, random.Random], AbstractContextManager[None]]
FAULTS: dict[str, Fault] = {}
API_OUTAGE = "api-outage"
"""It needs a cluster, so outage.py has it."""


def _fault(strike: Callable[[Hosts, random.Random], Iterator[None]]) -> None:
    FAULTS[strike.__name__.replace("_", "-")] = contextmanager(strike)


def _outage(rng: random.Random) -> None:
    """Shorter than a lease as often as longer."""
    time.sleep(rng.uniform(0, 2 * LEASE))


@_fault
def killed_aggregator(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    hosts.services.stop("aggregator", signal.SIGKILL)
    hosts.start_aggregator()
    yield


@_fault
def killed_agent(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    node = rng.choice(NODES)
    servers, ranks = workers(hosts.services, node)
    hosts.services.stop(node, signal.SIGKILL)
    wait_for(lambda: gone(servers + ranks), "its workers to die with it", seconds=10)
    hosts.start_agent(node)
    yield


@_fault
def killed_rank(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    # The run may have had its last round already.
    with suppress(TimeoutError, psutil.NoSuchProcess):
        rng.choice(wait_for(hosts.ranks, "a rank", seconds=2)).kill()
    yield


@_fault
def frozen_agent(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    agent = hosts.services.processes[rng.choice(NODES)]
    agent.send_signal(signal.SIGSTOP)
    _outage(rng)
    agent.send_signal(signal.SIGCONT)
    yield


@_fault
def partition(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    cut_off = [hosts.relays[node] for node in rng.sample(RELAYED, rng.randint(1, len(RELAYED)))]
    for relay in cut_off:
        relay.passing.clear()
    _outage(rng)
    for relay in cut_off:
        relay.passing.set()
    yield


@_fault
def stale_results(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    relay = hosts.relays[rng.choice(RELAYED)]
    relay.echoes = True
    yield
    relay.echoes = False


@_fault
def shared_name(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    services = hosts.services
    who = ["--node-name", rng.choice(NODES), "--state", str(services.folder / "twin")]
    services.start("twin", [*SEATRIAL, "agent", *who, "--device", "cpu"])
    services.await_log("twin", "is connected as")
    yield
    services.stop("twin")


@_fault
def skewed_clock(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    """A service comes back days ahead of the others, or behind them."""
    name = rng.choice(["aggregator", rng.choice(NODES)])

    def restart(env: dict[str, str]) -> None:
        hosts.services.stop(name)
        hosts.start_aggregator(env) if name == "aggregator" else hosts.start_agent(name, env)

    restart(skewed_by(rng.choice(["+3d", "-3d"])))
    yield
    restart({})


@_fault
def full_disk(hosts: Hosts, rng: random.Random) -> Iterator[None]:
    with filled(hosts.services.state):
        yield
