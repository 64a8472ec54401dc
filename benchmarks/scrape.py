"""How long a scrape of the aggregator takes for a large fleet, and what it does to the event loop.

Target: under 2 s at 10,000 nodes. The state is synthetic: every node reports a simulated 8-GPU
server's health, meets a CEL rule, and has passed three categories. No agent is really connected.
"""

import argparse
import asyncio
import gzip
import json
import sys
import tempfile
import time
from collections.abc import Awaitable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from seatrial.daemon import collect_garbage_seldom
from seatrial_agent.probes.monitor import Monitor
from seatrial_aggregator.agents.remote_agent import Introduction
from seatrial_aggregator.events.quarantine_budget import QuarantineBudget
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.health.rules import CachedRules, load_rules
from seatrial_aggregator.fleet.stored_state import METRICS_CACHE, open_state
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.metrics.exporter import Exporter
from seatrial_aggregator.model import records
from seatrial_aggregator.model.state import CategoryState, RunState
from seatrial_aggregator.report.build import summarise_run
from seatrial_aggregator.runs.driver import RunDependencies
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.protocol.trials import Reading
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.verdict import Verdict
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.node import SIMULATED_PROBES
from seatrial_simulator.scenario import Scenario

MAX_SECONDS = 2
CATEGORIES = ("communication/nccl-all-reduce", "compute/gemm", "compute/memory-bandwidth")
RULES = {
    "apiVersion": "seatrial.dev/v1alpha1",
    "kind": "HealthRules",
    "rules": [{"name": "driver", "require": "inventory.driver != ''"}],
}


async def connect(fleet: Fleet, count: int) -> None:
    [node] = Cluster(Scenario.of(1)).nodes.values()
    health = await Monitor(SIMULATED_PROBES, node.readers()).sweep()
    report = health.model_dump_json(exclude={"facts"})
    for number in range(count):
        about = Introduction(node=f"gpu-{number:05}", device="simulated", address="127.0.0.1")
        fleet.registry.admit(about, pb.Hello())
        fleet.registry.agents[about.node].health = NodeHealth.model_validate_json(report)


def passed(category: Category, names: list[str], now: datetime) -> CategoryState:
    assert category.gpu
    metrics, size = category.gpu.workload.parameters.metrics, 2 if category.spans_nodes else 1
    trials = tuple(
        records.TrialRecord(
            nodes=names[first : first + size],
            outcome="completed",
            readings=[Reading(metric=metric, value=370 + first / 997) for metric in metrics],
        )
        for first in range(0, len(names), size)
    )
    held_to = [records.Expectation(metric=metric, judge="peers", value=375) for metric in metrics]
    judgements = [records.Judgement(good=True, expectations=held_to)] * len(trials)
    conclusion = records.Conclusion(verdict=Verdict(passed=names), judgements=[judgements])
    return CategoryState(category, now, rounds=(trials,), conclusion=conclusion, ended_at=now)


async def certify(fleet: Fleet, manager: Manager) -> None:
    now, agents = datetime.now(UTC), fleet.registry.agents
    wanted = [dict(zip(("domain", "variant"), name.split("/"), strict=True)) for name in CATEGORIES]
    categories = resolve(CertificationSpec(categories=wanted), manager.catalog)
    members = [
        records.Member(name=name, device="simulated", inventory=agent.health.inventory)
        for name, agent in agents.items()
    ]
    run = RunState(
        records.Submitted(name="all", at=now, deadline=now, categories=categories, targets=[]),
        records.Admitted(members=members),
        tuple(passed(category, list(agents), now) for category in categories),
    )
    await fleet.record(run, now)
    for listener in manager.on_end:
        listener(run, summarise_run(run).model_copy(update={"ended_at": now}))


async def scrape(exporter: Exporter) -> bytes:
    """From a new listener, which has no earlier page to answer with."""
    async with exporter.serving(Endpoint("127.0.0.1", 0)) as address:
        reader, writer = await asyncio.open_connection(address.host, address.port)
        with closing(writer):
            writer.write(b"GET /metrics HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n")
            return (await reader.read()).partition(b"\r\n\r\n")[2]


async def timed(title: str, work: Awaitable[bytes]) -> float:
    task, pause = asyncio.ensure_future(work), 0.0
    began, cpu = time.monotonic(), time.process_time()
    while not task.done():
        tick = time.monotonic()
        await asyncio.wait([task], timeout=0.01)
        pause = max(pause, time.monotonic() - tick - 0.01)
    seconds, cpu = time.monotonic() - began, time.process_time() - cpu
    page = gzip.decompress(task.result())
    series = page.count(b"\nseatrial_")
    print(
        f"{title}: {seconds:.2f} s ({cpu:.2f} s of CPU), longest pause of the loop {pause:.3f} s, "
        f"{series:,} series, {len(page) / 1e6:.1f} MB, {len(task.result()) / 1e6:.1f} MB gzipped"
    )
    return seconds


async def measure(folder: Path, count: int) -> float:
    (folder / "rules").mkdir()
    (folder / "rules/site.yaml").write_text(json.dumps(RULES))
    with closing(Journal(folder)) as journal:
        rules = CachedRules(load_rules([folder]).rules)
        fleet = Fleet(
            journal, [], await open_state(journal), lease=30, topology=Topology(), rules=rules
        )
        manager = Manager(
            RunDependencies(fleet, journal, load_profiles(()), iter(())), load_entries(())
        )
        await connect(fleet, count)
        exporter = Exporter()
        async with exporter.ready(fleet, manager, journal, QuarantineBudget()):
            seconds = [await timed("first after all agents connect", scrape(exporter))]
            await fleet.findings(fleet.registry.agents)
            await certify(fleet, manager)
            while not (folder / METRICS_CACHE).exists():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            seconds.append(await timed("first after a run", scrape(exporter)))
            agent = next(iter(fleet.registry.agents.values()))
            for _ in range(2):
                agent.health = agent.health.model_copy()
                seconds.append(await timed("after a node reports", scrape(exporter)))
                seconds.append(await timed("with nothing new", scrape(exporter)))
    return max(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    # As the aggregator does. Or a full collection lands in one scrape, and doubles its time.
    collect_garbage_seldom()
    with tempfile.TemporaryDirectory() as folder:
        slowest = asyncio.run(measure(Path(folder), parser.parse_args().nodes))
    print(f"slowest {slowest:.2f} s, target {MAX_SECONDS} s")
    return int(slowest > MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
