"""One certification of a faulty fleet, with two service faults at once. A seed sets all of it."""

import asyncio
import logging
import random
import shutil
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.chaos_lib.fleets import promises
from benchmarks.chaos_lib.fleets.agents import TRIAL_SECONDS, FreezingLoop
from benchmarks.chaos_lib.fleets.fleet import DEADLINE, Fleet, started
from benchmarks.chaos_lib.fleets.strikes import NEED_RELAYS, STRIKES, Victims
from seatrial_aggregator.model.planning import Outcome as TrialOutcome
from seatrial_aggregator.model.report import Report
from seatrial_catalog.results.verdict import Result
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import compare
from seatrial_simulator.scenario import Scenario

log = logging.getLogger(__name__)

_NODE_FAULTS = ("slow-node", "crashing-node", "corrupting-node", "slow-nic", "slow-nics")
_UPLINK_FAULTS = ("slow-uplink", "slow-uplink:rail={}", "thin-uplink", "thin-uplink:rail={}")
_NODES_PER_RACK = 4
_ROUNDS = 5
"""The fewest that these fleets take. The first strike comes during one of them."""
_SETTLE_SECONDS = 90
"""Agents redial within 15 s, and the machine may be busy."""


@dataclass
class Outcome:
    seed: int
    strikes: Sequence[str]
    planted: Sequence[str]
    result: str = "none"
    broken: list[str] = field(default_factory=list)
    struck_mid_run: bool = False
    """Whether the run was still going as each strike began."""
    disturbed: bool = False
    """Whether the run was resumed, lost a trial or left a node without a verdict."""
    exact: bool = False
    undecided: int = 0
    untested: int = 0
    rail_trials: int = 0


def survive(seed: int, strikes: Sequence[str], lease: int, keep: Path | None) -> Outcome:
    """The logs, reports and journal of a run that breaks a promise are copied into `keep`."""
    rng = random.Random(f"fleet {seed}")
    cluster = Cluster(_scenario(seed, rng))
    outcome = Outcome(seed, strikes, [fault.text for fault in cluster.faults])
    with TemporaryDirectory() as name:
        folder = Path(name)
        logging.basicConfig(
            filename=folder / "agents.log",
            format="%(asctime)s %(name)s %(message)s",
            level=logging.INFO,
            force=True,
        )
        with asyncio.Runner(loop_factory=FreezingLoop) as runner:
            try:
                runner.run(_certify(cluster, folder, lease, rng, outcome))
            except Exception as error:
                log.exception("the run broke")
                outcome.broken.append(f"the run broke: {error!r}")
        logs = {path.name: path.read_text() for path in sorted(folder.glob("*.log"))}
        outcome.broken += promises.unexpected_errors(logs)
        if keep and outcome.broken:
            shutil.copytree(folder, keep / str(seed), dirs_exist_ok=True)
    return outcome


def _scenario(seed: int, rng: random.Random) -> Scenario:
    """One or two faulty nodes, and in half of the fleets a faulty uplink."""
    faults = rng.choices(_NODE_FAULTS, k=rng.randint(1, 2))
    if rng.random() < 0.5:
        faults.append(rng.choice(_UPLINK_FAULTS).format(rng.randrange(8)))
    nodes = _NODES_PER_RACK * rng.choice([3, 3, 4])
    return Scenario.of(nodes, *faults, nodes_per_rack=_NODES_PER_RACK, seed=seed)


def _victims(cluster: Cluster, strikes: Sequence[str], rng: random.Random) -> list[Victims]:
    """Half of the time a faulty node is the first, so both strikes often hit the same one."""
    faulty = [fault.node for fault in cluster.faults if fault.node]
    victims: list[Victims] = []
    for _ in strikes:
        first = rng.choice(faulty if rng.random() < 0.5 else list(cluster.nodes))
        others = rng.sample(list(cluster.nodes), rng.choice([0, 0, 1, 3]))
        victims.append(list(dict.fromkeys([first, *others])))
    return victims


async def _certify(
    cluster: Cluster, folder: Path, lease: int, rng: random.Random, outcome: Outcome
) -> None:
    plan = list(zip(outcome.strikes, _victims(cluster, outcome.strikes, rng), strict=True))
    log.info("planted: %s", outcome.planted)
    relayed = {name for strike, victims in plan if strike in NEED_RELAYS for name in victims}
    async with started(cluster, folder, relayed, lease) as fleet:
        run = _Run(fleet, outcome)
        try:
            await run.begin()
            await run.strike(plan, rng)
            await run.check()
        finally:
            if outcome.broken or outcome.result == "none":
                for number, report in enumerate(run.seen):
                    (folder / f"report-{number}.json").write_text(report.json_text())
                shutil.copytree(fleet.aggregator.state, folder / "state")


class _Run:
    def __init__(self, fleet: Fleet, outcome: Outcome) -> None:
        self._fleet, self._client, self._outcome = fleet, fleet.client, outcome
        self.seen: list[Report] = []
        self._began = 0.0

    async def begin(self) -> None:
        await _until(self._is_settled, "the agents to connect", _SETTLE_SECONDS)
        await self._client.begin()
        self._began = time.monotonic()

    async def strike(self, plan: Sequence[tuple[str, Victims]], rng: random.Random) -> None:
        """The second strike comes while the first holds. They are repaired in either order."""
        await self._await_round(rng.randint(1, _ROUNDS))
        repairs, mid_run = [], []
        for strike, victims in plan:
            await asyncio.sleep(rng.uniform(0, TRIAL_SECONDS))
            await self._look()
            mid_run.append(self.seen[-1].result is Result.RUNNING)
            log.info("striking: %s %s", strike, victims)
            repairs.append((strike, repair := AsyncExitStack()))
            await repair.enter_async_context(STRIKES[strike](self._fleet, victims, rng))
        self._outcome.struck_mid_run = bool(plan) and all(mid_run)
        rng.shuffle(repairs)
        for strike, repair in repairs:
            # The one that is repaired last outlasts a lease in half of the runs.
            await asyncio.sleep(rng.uniform(0, self._fleet.aggregator.lease))
            await self._look()
            log.info("repairing: %s", strike)
            await repair.aclose()

    async def check(self) -> None:
        fleet, broken = self._fleet, self._outcome.broken
        left = self._began + DEADLINE + 2 * fleet.aggregator.lease - time.monotonic()
        await _until(self._client.has_ended, "the run to end by its deadline", left)
        workers = {name: agent.workers.alive for name, agent in fleet.agents.items()}
        broken += promises.left_behind((), workers)
        self.seen.append(report := await self._client.report())
        self._count(report)
        broken += promises.wrong_verdict(fleet.cluster, report)

        with suppress(TimeoutError):
            await _until(self._is_settled, "the agents", _SETTLE_SECONDS)
        nodes = await self._client.nodes()
        busy = {name: int(not agent.is_idle) for name, agent in fleet.agents.items()}
        broken += promises.left_behind(nodes, busy)
        broken += [f"{node.name}'s agent never came back" for node in nodes if not node.connected]
        broken += promises.wrong_readiness(fleet.cluster, nodes)

        # Whatever the client has seen must also survive one more kill.
        await fleet.kill_agents(list(fleet.agents))
        log.info("killing the aggregator, to see what it has stored")
        fleet.aggregator.skew = timedelta()
        fleet.aggregator.stop(signal.SIGKILL)
        await _until(self._is_up, "the aggregator to restart", _SETTLE_SECONDS)
        self.seen.append(await self._client.report())
        broken += promises.lost_results(self.seen)
        broken += promises.lost_state(nodes, await self._client.nodes())

    async def _await_round(self, number: int) -> None:
        async def has_begun() -> bool:
            return self._fleet.cluster.rounds_run >= number

        # A run that needs fewer rounds is struck after its end, and is counted as such.
        while not (await has_begun() or await self._client.has_ended()):
            with suppress(TimeoutError):
                await _until(has_begun, "the round", 3, every=0.02)

    async def _look(self) -> None:
        """A run cannot move on while its aggregator is down, so the last report then stands."""
        if self._fleet.aggregator.is_up:
            self.seen.append(await self._client.report())

    async def _is_up(self) -> bool:
        return self._fleet.aggregator.is_up

    async def _is_settled(self) -> bool:
        if not all(one.agent.is_connected and one.is_idle for one in self._fleet.agents.values()):
            return False
        nodes = await self._client.nodes()
        return all(node.connected and node.hardware and not node.held_by for node in nodes)

    def _count(self, report: Report) -> None:
        outcome, verdict = self._outcome, report.verdict
        trials = [trial for one in report.categories for each in one.rounds for trial in each]
        outcome.result = report.result
        outcome.exact = compare(self._fleet.cluster, report).exact
        outcome.undecided, outcome.untested = len(verdict.undecided), len(verdict.untested)
        outcome.rail_trials = sum(trial.rail is not None for trial in trials)
        outcome.disturbed = (
            self._fleet.aggregator.starts > 1
            or any(trial.outcome is TrialOutcome.NOT_RUN for trial in trials)
            or bool(verdict.undecided or verdict.untested)
        )


async def _until(
    condition: Callable[[], Awaitable[bool]], what: str, seconds: float, *, every: float = 0.25
) -> None:
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        await asyncio.sleep(every)
