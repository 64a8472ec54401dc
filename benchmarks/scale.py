"""One aggregator process under a whole fleet of simulated agents, each on its own TLS connection.

The agents start at one instant, and are certified twice with 1% of their nodes faulty while
Prometheus scrapes: with a trial on each of a node's 8 rails at once, and with one trial a node.
Then they outlive a kill -9 of the aggregator: the run that it interrupts must leave none out.

A round's overhead is the time from one round's results being ready until the next round's last
assignment has arrived: collecting, journalling, planning and dispatching. Both cores must be idle.
The last line is JSON.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.netlab.services import Services
from benchmarks.scale_lib.crowd import Crowd
from benchmarks.scale_lib.floor import bare_fan_out
from seatrial.daemon import collect_garbage_seldom
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.security.certificates import certificate_path
from seatrial_aggregator.security.tokens import Caller, Tokens
from seatrial_common.background import running
from seatrial_common.endpoint import Endpoint
from seatrial_common.open_files import allow_open_files
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import compare
from seatrial_simulator.scenario import Scenario

MAX_WHOLE_NODE_TO_FAN_OUT = 2.5
MAX_RAILS_TO_WHOLE_NODE = 3
MAX_RSS_MIB = 2048
MAX_SCRAPE_SECONDS = 2
FAULTS = ("slow-node", "crashing-node", "slow-nic", "corrupting-node")
SCRAPE_INTERVAL = 15
PATIENCE = 1800
FLAGS = ("--tls", "--metrics", "127.0.0.1:0")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not condition() and time.monotonic() < began + PATIENCE / 6:  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    return round(time.monotonic() - began, 1)


class Certified(NamedTuple):
    is_exact: bool
    rounds: int
    seconds: float | None
    overhead: float


class Trial:
    def __init__(self, services: Services, cluster: Cluster) -> None:
        self.services, self.cluster, self.crowd = services, cluster, Crowd(cluster)
        self.scrapes: list[float] = []
        self.peak_mib = 0
        self.given_up = 0

    async def run(self) -> dict[str, Any]:
        services, crowd, size = self.services, self.crowd, len(self.cluster.nodes)
        services.start_aggregator(*FLAGS)
        services.act_as_operator()
        await crowd.probe(self._dials())
        async with running(crowd.run()):
            connect = await seconds_until(lambda: crowd.connected == size)
            say(f"{crowd.connected:,} connected in {connect} s")
            async with running(self._scrape_regularly()):
                rails = await self._certify(on_rails=True)
                whole = await self._certify(on_rails=False)
            await self._scrape()
            self._take_stock()
            self._count_given_up()
            again, resumed = await self._restart_during_a_run()
            say(f"{crowd.connected:,} connected again in {again} s")
            nodes = (await asyncio.to_thread(services.json, "nodes"))["nodes"]
            self._take_stock()
            self._count_given_up()
            await asyncio.to_thread(services.stop, "aggregator", signal.SIGKILL)
        return {
            "connected": sum(node["connected"] for node in nodes),
            "verdictCorrect": rails.is_exact and whole.is_exact,
            "aggregatorRssMiB": self.peak_mib,
            "journalMiB": (services.state / "journal.sqlite3").stat().st_size >> 20,
            "markedDead": self.given_up + len(resumed.verdict.untested),
            "redials": sum(member.welcomes for member in crowd.members) - 2 * size,
            "connectSeconds": connect,
            "reconnectSeconds": again,
            "rounds": rails.rounds,
            "certificationSeconds": rails.seconds,
            "railsOverheadSeconds": rails.overhead,
            "wholeNodeRounds": whole.rounds,
            "wholeNodeCertificationSeconds": whole.seconds,
            "wholeNodeOverheadSeconds": whole.overhead,
            "slowestScrapeSeconds": round(max(self.scrapes), 2),
        }

    async def _certify(self, *, on_rails: bool) -> Certified:
        # Under any limit on a round's trials a node runs one at a time. This one holds none back.
        limit = () if on_rails else ("--max-concurrent", str(len(self.cluster.nodes)))
        self.crowd.rounds.clear()
        report = await self._report("run", "--category", "communication/nccl-all-reduce", *limit)
        comparison = await asyncio.to_thread(compare, self.cluster, report)
        for mistake in (*comparison.mistakes, *(p for p in comparison.planted if not p.found)):
            say(f"wrong: {mistake}")
        overhead = self._overhead(on_rails=on_rails)
        self._take_stock()
        say(f"verdict after {report.runtime_seconds} s, and a peak of {self.peak_mib:,} MiB")
        return Certified(comparison.exact, len(self.crowd.rounds), report.runtime_seconds, overhead)

    def _dials(self) -> Callable[[str], ConnectionConfig]:
        state = self.services.state
        address, tokens = Endpoint.parse(self.services.address, flag=""), Tokens(state)

        def dial(node: str) -> ConnectionConfig:
            token = self.services.folder / f"{node}.token"
            token.write_text(tokens.issue(Caller(node=node)))
            return ConnectionConfig(address, certificate_path(state), token)

        return dial

    async def _restart_during_a_run(self) -> tuple[float, Report]:
        """The seconds until every agent is back, and the run's report."""
        services, members = self.services, self.crowd.members
        run = ("--category", "diagnostics/node-health", "--name", "resumed")
        await asyncio.to_thread(services.run, "certification", "run", *run)
        await asyncio.to_thread(services.stop, "aggregator", signal.SIGKILL)
        welcomed = [member.welcomes for member in members]
        await asyncio.to_thread(services.start_aggregator, *FLAGS)
        again = await seconds_until(
            lambda: all(m.welcomes > n for m, n in zip(members, welcomed, strict=True))
        )
        return again, await self._report("report", "resumed")

    async def _report(self, *command: str) -> Report:
        waiting = ("certification", *command, "--wait", "-o", "json")
        done = await asyncio.to_thread(self.services.run, *waiting)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return await asyncio.to_thread(Report.model_validate_json, done.stdout)

    def _overhead(self, *, on_rails: bool) -> float:
        """The mean over the rounds of that kind which, like the next, take in most of the fleet."""
        most, gaps = len(self.cluster.nodes) / 2, []
        for before, after in pairwise(self.crowd.rounds.values()):
            gap = after.dispatched - before.finished
            say(f"{gap:.2f} s from a round of {before} to one of {after}")
            is_of_kind = (before.assignments > 2 * before.nodes) is on_rails
            if is_of_kind and before.nodes > most and after.nodes > most:
                gaps.append(gap)
        return round(fmean(gaps), 3)

    async def _scrape_regularly(self) -> None:
        while True:
            await asyncio.sleep(SCRAPE_INTERVAL)
            await self._scrape()

    async def _scrape(self) -> None:
        url = self.services.await_log("aggregator", r"serving metrics at (\S+)")[1]
        # From another process, since this one's agents would keep the answer waiting.
        scraper = [sys.executable, "-m", "benchmarks.scale_lib.scraper", url]
        self.scrapes.append(float(await asyncio.to_thread(subprocess.check_output, scraper)))

    def _take_stock(self) -> None:
        status = Path(f"/proc/{self.services.processes['aggregator'].pid}/status").read_text()
        [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", status)
        self.peak_mib = max(self.peak_mib, int(peak_kib) >> 10)

    def _count_given_up(self) -> None:
        self.given_up += self.services.log("aggregator").count("no heartbeat")


async def measure(agents: int, seed: int, folder: Path) -> dict[str, Any]:
    bare = await bare_fan_out(agents, folder, tuned=False)
    tuned = await bare_fan_out(agents, folder, tuned=True)
    say(f"a bare fan-out to {agents:,} streams takes {bare:.2f} s, or {tuned:.2f} s tuned")
    faults = islice(cycle(FAULTS), max(agents // 100, 1))
    cluster = Cluster(Scenario.of(agents, *faults, seed=seed, racks_per_block=32))
    with Services(folder) as services:
        async with asyncio.timeout(PATIENCE):
            figures = await Trial(services, cluster).run()
    whole, rails = figures["wholeNodeOverheadSeconds"], figures["railsOverheadSeconds"]
    return {
        "agents": agents,
        **figures,
        "bareSeconds": round(bare, 3),
        "tunedBareSeconds": round(tuned, 3),
        "wholeNodeToTunedBare": round(whole / tuned, 2),
        "railsToWholeNode": round(rails / whole, 2),
        "loadAverage": round(os.getloadavg()[1], 1),
    }


def misses(figures: dict[str, Any]) -> list[str]:
    targets = {
        "connected": figures["connected"] == figures["agents"],
        "verdictCorrect": figures["verdictCorrect"],
        "markedDead": figures["markedDead"] == 0,
        "aggregatorRssMiB": figures["aggregatorRssMiB"] < MAX_RSS_MIB,
        "wholeNodeToTunedBare": figures["wholeNodeToTunedBare"] <= MAX_WHOLE_NODE_TO_FAN_OUT,
        "railsToWholeNode": figures["railsToWholeNode"] <= MAX_RAILS_TO_WHOLE_NODE,
        "slowestScrapeSeconds": figures["slowestScrapeSeconds"] < MAX_SCRAPE_SECONDS,
    }
    return [name for name, met in targets.items() if not met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if not 16 <= arguments.agents <= (most := min(allow_open_files() - 256, 16_384)):
        parser.error(f"--agents must be from 16 to {most:,}. `ulimit -Hn` may be what limits it.")
    # Or this one process would stop every agent for seconds, in the bare fan-out too.
    collect_garbage_seldom()
    logging.disable(logging.WARNING)  # Every agent would say that it lost the aggregator.
    with tempfile.TemporaryDirectory(prefix="seatrial-scale-") as folder:
        figures = asyncio.run(measure(arguments.agents, arguments.seed, Path(folder)))
    for name in (missed := misses(figures)):
        say(f"missed: {name} is {figures[name]}")
    print(json.dumps(figures))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
