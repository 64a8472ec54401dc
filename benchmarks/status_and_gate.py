"""How long `seatrial status` and `seatrial gate` take in a large fleet, as a user types them.

A few simulated nodes really run the acceptance suite. Their results, histories and reports are then
copied to every node of a real aggregator, with no connection behind them. One node in a hundred
has failed, and an uplink is faulty.
"""

import argparse
import asyncio
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from seatrial.daemon import collect_garbage_seldom
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.agents.remote_agent import Introduction
from seatrial_aggregator.journal import HistoryRow, Journal
from seatrial_aggregator.service import Settings, started
from seatrial_catalog.results.health import NodeHealth
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_simulator.operator import operating
from seatrial_simulator.scenario import Scenario, SimilarNodes
from seatrial_simulator.simulation import simulating

MAX_SECONDS = 2
_TIMES = 5
_PER_RACK = 16
_HEALTHY, _FAILED = "gpu-0001", "gpu-0002"
_FAULTS = (f"slow-nic:node={_FAILED},nic=3", "slow-uplink:domain=rack-3")


def settings(state: Path) -> Settings:
    return Settings(listen=Endpoint("127.0.0.1", 0), state=state, lease_seconds=86400)


async def accept_a_few(state: Path) -> str:
    """Returns a healthy node's report."""
    scenario = Scenario.of([SimilarNodes(count=12)], *_FAULTS, nodes_per_rack=4)
    async with started(settings(state)) as aggregator:
        dial = ConnectionConfig(aggregator.address)
        async with simulating(scenario, lambda _: dial) as simulation, operating(dial) as operator:
            await operator.wait_for(simulation.cluster.nodes)
            await operator.certify({"suite": "acceptance"})
            health = aggregator.fleet.registry.agents[_HEALTHY].health
            assert health
            return health.model_dump_json(exclude={"facts"})


async def copy_to_all(few: Path, state: Path, names: list[str]) -> None:
    with closing(Journal(few)) as source, closing(Journal(state)) as journal:
        results, shared = await source.results()
        past = {one: await source.history(one, since=0) for one in (_HEALTHY, _FAILED)}
        like = {name: _HEALTHY if number % 100 else _FAILED for number, name in enumerate(names, 1)}
        await journal.save_results(
            {name: results[one] for name, one in like.items()}, shared=shared
        )
        now = time.time()
        rows = [HistoryRow(n, "verdicts", now, row) for n, one in like.items() for row in past[one]]
        await journal.add_history(rows, most=200)


async def timed(address: Endpoint, *words: str) -> tuple[float, float]:
    """The median of the time that passed, and of the CPU that both sides used."""

    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    command = [sys.executable, "-m", "seatrial", *words, "--aggregator", str(address)]
    took, used = [], []
    for _ in range(_TIMES):
        began, before = time.monotonic(), cpu()
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        printed, _ = await process.communicate()
        if process.returncode not in (0, 1) or not printed:
            raise SystemExit(f"{words} exited {process.returncode}")
        took.append(time.monotonic() - began)
        used.append(cpu() - before)
    print(f"{' '.join(words)}: {median(took):.2f} s ({median(used):.2f} s of CPU)")
    return median(took), median(used)


async def measure(folder: Path, count: int) -> float:
    few, state = folder / "few", folder / "all"
    report = await accept_a_few(few)
    names = [f"gpu-{number:04}" for number in range(1, count + 1)]
    state.mkdir()
    await copy_to_all(few, state, names)
    async with started(settings(state)) as aggregator:
        fleet, address = aggregator.fleet, aggregator.address
        for number, name in enumerate(names):
            rack = {"seatrial.dev/rack": f"rack-{number // _PER_RACK + 1}"}
            about = Introduction(node=name, device="simulated", address="127.0.0.1", labels=rack)
            fleet.registry.admit(about, pb.Hello())
            agent = fleet.registry.agents[name]
            agent.health = NodeHealth.model_validate_json(report)
            for listener in fleet.registry.on_change:
                listener(agent)
        await fleet.findings(names)
        await fleet.save()
        everyone, demands = f"gpu-[0001-{count:04}]", ("--require", "acceptance", "--max-age", "7d")
        figures = [
            await timed(address, "status"),
            await timed(address, "status", "--since", "24h"),
            await timed(address, "gate", "--nodes", "gpu-[0001-0064]", *demands),
            await timed(address, "gate", "--nodes", everyone),
            await timed(address, "gate", "--nodes", everyone, *demands),
        ]
    return max(seconds for seconds, _ in figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    count = parser.parse_args().nodes
    collect_garbage_seldom()
    with tempfile.TemporaryDirectory() as folder:
        slowest = asyncio.run(measure(Path(folder), count))
    print(f"slowest {slowest:.2f} s, target {MAX_SECONDS} s")
    return int(slowest > MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
