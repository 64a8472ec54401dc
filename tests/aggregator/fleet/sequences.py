"""Random days in an operator's life, against the real services on simulated nodes.

Each seed is one sequence of planting, repairing, running, cancelling, clearing, tenants and
restarts. After every step:

- no node is `ready` on a pass that it earned with a fault that a required check can see, nor
  after a full run of that check has met the fault;
- no healthy node is failed;
- a printed retest fails before the repair, and passes and releases the node after it.

    python -m tests.aggregator.fleet.sequences FIRST_SEED COUNT
"""

import asyncio
import logging
import random
import sys
import traceback
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from seatrial_aggregator import service
from seatrial_aggregator.model.report import Report
from tests.aggregator.fleet.support import Yard
from tests.support.simulated import ALL_REDUCE, fleet, spec

GEMM = "compute/gemm"
SEEN_BY_A_COLLECTIVE = [
    "slow-node:speed=0.5",
    "slow-node:speed=0.75",
    "slow-nic:speed=0.5",
    "slow-nic:speed=0.75",
    "crashing-node",
    "hanging-node",
    "corrupting-node",
    "port-down",
    "xid",
]
CATEGORIES = [
    *[ALL_REDUCE] * 4,
    *[GEMM] * 2,
    "communication/nccl-all-gather",
    "communication/nccl-alltoall",
    "communication/nccl-sendrecv",
    "compute/memory-bandwidth",
    "diagnostics/node-health",
    "diagnostics/dcgm-level1",
    "training/transformer",
]
COLLECTIVE_OPTIONS = [
    {"maxBytes": "1M"},
    {"gpusPerNode": 2},
    {"numIterations": 2},
    {"testScale": "full-scale"},
    {"testScale": "intra-rack"},
    {"testScale": "intra-node"},
    {"repeatCount": 2},
    {"maxConcurrent": 2},
    {"env": [{"name": "NCCL_IB_DISABLE", "value": "1"}]},
    {"thresholds": {"busBandwidthGBps": "value > 0"}},
    {"thresholds": {"busBandwidthGBps": "value >= 6000"}},
    {"thresholds": {"busBandwidthGBps": "value > 0"}, "thresholdsOnly": True},
]
GEMM_OPTIONS = [
    {"gpusPerNode": 2},
    {"duration": "20s"},
    {"thresholds": {"avgTFLOPsPerGPU": "value > 0"}},
    {"thresholds": {"avgTFLOPsPerGPU": "value >= 600"}},
    {"thresholds": {"avgTFLOPsPerGPU": "value >= 6000"}},
]
STEPS = {"run": 6, "plant": 4, "repair": 1, "clear": 1, "tenant": 1, "cancel": 1}


class Day:
    def __init__(self, seed, yard):
        self.rng, self.yard, self.seed = random.Random(seed), yard, seed
        self.require = self.rng.choice([(), (), ("quick",)])
        self.story, self.counts = [], Counter()
        self.faults = []
        self.latched = set()
        """Nodes whose agents remember an Xid until they are cleared."""
        self.earned = set()
        """Nodes whose pass may date from before their fault, since no full check has met it."""
        self.sound_passes = defaultdict(set)
        """The passes that each node earned while it had no fault that their checks can see."""
        self.retests = []

    async def play(self):
        scenario = fleet(self.rng.choice([8, 8, 12]), seed=self.seed)
        await self.yard.start(scenario, require=self.require)
        if self.rng.random() < 0.6:
            await self.certify({"suite": "quick"})
            await self.check_readiness()
        await self.plant()
        restart_at = self.rng.randrange(18)
        for number in range(6):
            [step] = self.rng.choices(list(STEPS), list(STEPS.values()))
            step = "retest" if self.retests and self.rng.random() < 0.4 else step
            await getattr(self, "restart" if number == restart_at else step)()
            await self.check_readiness()

    def nodes_of(self, fault):
        members = self.yard.simulation.cluster.layout.members
        return [fault.node] if fault.node else [site.name for site in members[fault.domain]]

    def with_faults(self, *, visible=False):
        """With `visible`, those whose fault a required check can see."""
        unseen = {"tenant", *(["slow-gpu"] if visible and not self.require else [])}
        own = (f for f in self.faults if f.kind not in unseen and (visible or f.node))
        return {name for fault in own for name in self.nodes_of(fault)}

    def some_nodes(self):
        if self.rng.random() < 0.4:
            return []
        suspects = sorted(self.with_faults(visible=True))
        pool = suspects if suspects and self.rng.random() < 0.5 else self.yard.nodes
        return self.rng.sample(pool, self.rng.randint(1, min(len(pool), 5)))

    def some_spec(self):
        if self.rng.random() < 0.15:
            wanted = {"suite": self.rng.choice(["quick", "quick", "return-to-service"])}
            return wanted | {"target": {"nodeNames": self.some_nodes()}}
        name, options = self.rng.choice(CATEGORIES), {}
        if self.rng.random() < 0.5 and (name == GEMM or name.startswith("communication")):
            options = self.rng.choice(GEMM_OPTIONS if name == GEMM else COLLECTIVE_OPTIONS)
        nodes = self.some_nodes()
        if nodes and self.rng.random() < 0.15:
            options = options | {"maxNodes": len(nodes)}
        return spec(name, nodes=nodes, **options)

    async def plant(self):
        if len(self.with_faults()) >= 3:
            return
        text = self.rng.choice([*SEEN_BY_A_COLLECTIVE, "slow-gpu", "slow-gpu", "slow-leaf"])
        if text == "slow-leaf":
            if any(fault.domain for fault in self.faults):
                return
            text += ":domain=" + self.rng.choice(["rack-1", "rack-2"])
        else:
            free = [name for name in self.yard.nodes if name not in self.with_faults()]
            text += f"{',' if ':' in text else ':'}node={self.rng.choice(free)}"
        before = self.with_faults(visible=True)
        fault = await self.yard.simulation.plant(text)
        self.story.append(f"plant {fault.description}")
        self.faults.append(fault)
        self.latched.update([fault.node] if fault.kind == "xid" else [])
        self.earned.update(self.with_faults(visible=True) - before)

    async def tenant(self):
        node = self.rng.choice(self.yard.nodes)
        self.story.append(f"tenant on {node}")
        self.faults.append(await self.yard.simulation.plant(f"tenant:node={node}"))

    async def repair(self, faults=None):
        for fault in (
            faults if faults is not None else self.rng.sample(self.faults, bool(self.faults))
        ):
            self.story.append(f"repair {fault.description}")
            await self.yard.simulation.repair(fault)
            self.faults.remove(fault)
            self.retests = [
                one for one in self.retests if set(one.nodes).isdisjoint(self.nodes_of(fault))
            ]

    async def clear(self, node=None):
        node = node or self.rng.choice(sorted(self.with_faults()) or self.yard.nodes)
        self.story.append(f"clear {node}")
        await self.yard.operator.clear(node)
        self.earned.discard(node)
        self.retests = [one for one in self.retests if node not in one.nodes]
        # A cleared Xid is gone: nothing makes the simulated GPU log it again.
        await self.repair([f for f in self.faults if f.kind == "xid" and f.node == node])
        self.latched.discard(node)

    async def restart(self):
        self.story.append("restart")
        before = await self.yard.operator.nodes()
        await self.yard.serve(require=self.require)
        await self.yard.operator.wait_for(self.yard.nodes)
        after = await self.yard.operator.nodes()
        for name, node in before.items():
            assert after[name].certifications == node.certifications
            assert after[name].fabric_faults == node.fabric_faults

    async def run(self):
        await self.certify(self.some_spec())

    async def cancel(self):
        name, news = f"cancelled-{len(self.story)}", asyncio.Queue()
        running = asyncio.create_task(
            self.certify(self.some_spec(), name=name, on_progress=news.put_nowait)
        )
        running.add_done_callback(lambda _: news.put_nowait(None))
        for _ in range(self.rng.randint(1, 5)):
            if not await news.get():
                break
        await self.yard.cancel(name)
        await running

    async def certify(self, wanted, **how):
        self.story.append(f"run {wanted} {how.get('name', '')}")
        self.take(await self.yard.operator.certify(wanted, **how))

    def take(self, report):
        verdict = report.verdict
        self.counts["runs"] += 1
        self.story.append(
            f"  {report.result}: failed {report.failed_nodes}, undecided "
            f"{[node.name for node in verdict.undecided]}, {[f.title for f in verdict.fabric]}"
        )
        assert set(report.failed_nodes) <= self.with_faults() | self.latched, verdict.failed
        for part in report.categories:
            is_full = not (part.options or part.thresholds) and part.test_scale == "diagnose"
            if part.name == ALL_REDUCE and is_full and not report.failure_reason:
                tried = {name for trials in part.rounds for one in trials for name in one.nodes}
                only_slow_gpu = {f.node for f in self.faults if f.kind == "slow-gpu"}
                self.earned -= tried - only_slow_gpu - set(report.borrowed_nodes or ())
        self.retests += [fault for fault in report.faults if fault.kind in ("node", "rail")]

    async def retest(self):
        """Of the last fault that a report printed, with the commands that it printed."""
        fault = self.retests[-1]
        commands = {step.action: step.command for step in fault.next_steps}
        self.counts["retests"] += 1
        before = await self.typed(commands["retest"])
        assert before.result != "PASSED"
        if fault.kind == "node":
            assert set(fault.nodes).isdisjoint(before.verdict.passed)
        else:
            assert any(one.fault.kind == "rail" for one in self.yard.fleet.state.fabric_faults)
        await self.check_readiness()
        # Everything, or another fault or a tenant could rightly keep the retest from passing.
        await self.repair(list(self.faults))
        for node in sorted(self.latched):
            await self.clear(node)
        after = await self.typed(commands["retest"])
        assert set(fault.nodes) <= set(after.verdict.passed), after.verdict
        assert after.result == "PASSED" or fault.kind == "rail", after.verdict
        nodes = await self.yard.operator.nodes()
        for name in fault.nodes:
            held = nodes[name].certifications
            failures = [one for one in held if one.status == "failed"]
            # Only an earlier and harder failure may outlive it, with its own retest.
            assert all(one.retest != commands["retest"] for one in failures), held
            assert fault.kind != "rail" or nodes[name].reason_code != "FabricFault"
        self.retests.clear()

    async def typed(self, command):
        self.story.append(command)
        report = Report.model_validate_json(await self.yard.type(f"{command} --wait -o json"))
        self.take(report)
        return report

    async def check_readiness(self):
        nodes = await self.yard.operator.nodes()
        for name in self.with_faults(visible=True):
            assert nodes[name].readiness != "ready" or name in self.earned, nodes[name]
        # One that is no longer ready may come back on its old pass, but must earn no new one.
        for name in self.with_faults(visible=True):
            passes = {
                (c.check, c.certification)
                for c in nodes[name].certifications
                if self.proves(c, name)
            }
            assert passes <= self.sound_passes[name], nodes[name]
        faulty = self.with_faults(visible=True)
        for name, node in nodes.items():
            self.sound_passes[name].update(
                (c.check, c.certification)
                for c in node.certifications
                if name not in faulty or not self.sees(c, name)
            )

    def sees(self, result, name):
        kinds = {f.kind for f in self.faults if name in self.nodes_of(f)} - {"tenant"}
        return result.category == GEMM if kinds == {"slow-gpu"} else result.proves == "network"

    def proves(self, result, name):
        """Whether it is a pass that would count, of a check that can see the node's fault."""
        return self.sees(result, name) and result.is_current_pass and not result.gap


async def play(seed):
    """Returns how much it did."""
    with TemporaryDirectory() as folder:
        async with Yard(Path(folder)) as yard:
            sequence = Day(seed, yard)
            try:
                await sequence.play()
            except AssertionError as error:
                error.add_note(
                    "\n".join([f"seed {seed}, require {sequence.require}", *sequence.story])
                )
                raise
    return sequence.counts


def main(first, count):
    totals = Counter()
    for seed in range(first, first + count):
        try:
            totals += asyncio.run(play(seed))
        except AssertionError:
            totals["violations"] += 1
            traceback.print_exc(limit=-1)
        totals["sequences"] += 1
    print(dict(totals))
    return bool(totals["violations"])


if __name__ == "__main__":
    logging.getLogger("seatrial_agent").setLevel(logging.ERROR)
    # Reading the same catalog for each aggregator would be a fifth of the work.
    service.load_entries = cache(service.load_entries)
    sys.exit(main(*map(int, sys.argv[1:])))
