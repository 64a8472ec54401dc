"""Whatever fails, recovers, is killed, restarts or is lost, NVSentinel quarantines no healthy node,
releases no faulty one, and ends with the true faults.
"""

import asyncio
import logging
import os
import random
from contextlib import suppress
from datetime import datetime

import grpc
import pytest

from seatrial_agent.probes.settings import SETTLE_SECONDS
from seatrial_simulator.faults import PlantedFault
from seatrial_simulator.hardware import gpu_address

log = logging.getLogger(__name__)

FIRST = int(os.environ.get("SEATRIAL_TEST_FIRST_SEED", "0"))
SEEDS = int(os.environ.get("SEATRIAL_TEST_SEEDS", "6"))
STEPS = 60
GEMM = "compute/gemm"
LOADED = ("needs a pass of", GEMM)
BLIPS, LEAF = 6, 7
"""These rails never have a fault of a node's own."""


class World:
    """Acts on one rack, and keeps the truth by rules of its own."""

    def __init__(self, site, rng):
        self.site, self.rng, self.receiver = site, rng, site.receiver
        self.ports = {name: set() for name in site.names}
        self.xids = {name: set() for name in site.names}
        self.slow, self.failed, self.leaf_is_dead = {}, set(), False
        self.ever = {name: set() for name in site.names}
        self.turns = {name: [] for name in site.names}
        """When each node truly fell ill, recovered, fell ill, and so on."""
        self.early = []
        self.receiver.on_quarantine = self._on_quarantine
        self.receiver.has_rule = rng.random() < 0.5

    def truth(self, node):
        return {
            *(("PortDown", f"NICPort:mlx5_{nic}/1") for nic in self.ports[node]),
            *((f"Xid{xid}", f"PCI:{gpu_address(gpu)}") for gpu, xid in self.xids[node]),
            *([LOADED] if node in self.failed else []),
        }

    def seen(self, node):
        return {_fault(code, part) for _, code, part in self.receiver.faults(node)}

    def false_alarms(self):
        fatal = (event for event in self.receiver.events if event.fatal)
        said = {(e.node, _fault(e.codes[0], ":".join(e.entities[0]))) for e in fatal}
        return {(node, fault) for node, fault in said if fault not in self.ever[node]}

    def _on_quarantine(self, node, cordoned):
        """A release is early unless the node has been wholly well since its last fault."""
        faults = [event for event in self.receiver.events if event.fatal and event.node == node]
        found = max(datetime.fromisoformat(event.metadata["foundAt"]) for event in faults)
        if not cordoned and not any(well > found for well in self.turns[node][1::2]):
            log.info("%s: released too early, by %s", node, self.receiver.events[-1])
            self.early.append(node)

    async def step(self):
        moves = [self.port] * 6 + [self.wait] * 5 + [self.swap, self.reboot, self.agent] * 3
        moves += [self.connector, self.xid, self.mishap, self.reset, self.blip] * 2
        moves += [self.certify, self.certify, self.overheat, self.leaf]
        move, node = self.rng.choice(moves), self.rng.choice(self.site.names)
        log.info("%s: %s, with %s", node, move.__name__, self.truth(node) or "no fault")
        await move(node)
        # Some steps land in the middle of what the last one set off, and some after it.
        await asyncio.sleep(self.rng.choice([0, 0, 0.001, 0.004, 0.02]))

    def _note(self, node):
        self.ever[node] |= self.truth(node)
        if bool(self.truth(node)) != len(self.turns[node]) % 2:
            self.turns[node].append(self.site.clock.now())

    def _own_nics(self, node):
        """Each node has two of its own, so that its cables never look like the leaf."""
        first = 2 * self.site.names.index(node)
        return {first, first + 1}

    async def _toggle(self, node, nics):
        self.ports[node] ^= nics
        self.site.machines[node].unplugged ^= nics
        self._note(node)
        await self.site.sweep(node)

    async def port(self, node):
        await self._toggle(node, {self.rng.choice(sorted(self._own_nics(node)))})

    async def swap(self, node):
        """One fault ends as another begins, so the node is never well."""
        if len(self.ports[node]) == 1:
            await self._toggle(node, self._own_nics(node))

    async def blip(self, node):
        for _ in range(2):
            self.site.machines[node].unplugged ^= {BLIPS}
            await self.site.sweep(node)

    async def leaf(self, _):
        self.leaf_is_dead ^= True
        for machine in self.site.machines.values():
            machine.unplugged ^= {LEAF}
        await self.site.sweep(*self.site.names)

    async def wait(self, _):
        # With the rest of its rack silent for a quarter of an hour, a node takes the blame.
        if self.leaf_is_dead:
            await self.start_agents()
        for seconds in self.rng.choice([[6] * 4, [6] * 4, [60, 60], [250] * 3]):
            self.site.clock.advance(seconds)
            await asyncio.sleep(0.01)

    async def xid(self, node):
        gpu, xid = self.rng.randrange(2), self.rng.choice([119, 79])
        self.xids[node].add((gpu, xid))
        self._note(node)
        self.site.cluster.nodes[node].kernel_log.write_xid(gpu, xid)

    async def reset(self, node):
        if node in self.site.agents:
            await self.site.sweep(node)
            gpu = self.rng.randrange(2)
            self.xids[node].discard((gpu, 119))
            self._note(node)
            await self.site.reset(node, gpu)

    async def overheat(self, node):
        if node in self.site.agents:
            self.failed.add(node)
            self._note(node)
            await self.site.overheat(node, 0)

    async def reboot(self, node):
        if node in self.site.agents:
            await self.site.kill(node)
        self.xids[node] = set()
        self._note(node)
        training = {nic: self.rng.uniform(30, 480) for nic in range(8) if self.rng.random() < 0.3}
        await self.site.reboot(node, training)

    async def agent(self, node):
        if node in self.site.agents:
            await self.site.kill(node)
        else:
            self.site.start(node)

    async def start_agents(self):
        for name in set(self.site.names) - self.site.agents.keys():
            self.site.start(name)
        await self.site.connected()

    async def connector(self, _):
        up = self.receiver.path.exists()
        await asyncio.to_thread(self.receiver.stop if up else self.receiver.start)

    async def mishap(self, _):
        match self.rng.randrange(5):
            case 0:
                self.receiver.stalled = True
            case 1:
                self.receiver.lost_answers = 1
            case 2:
                self.receiver.refusals = [grpc.StatusCode.UNAVAILABLE]
            case 3:
                self.receiver.drops = self.rng.randint(1, 6)
            case 4:
                self.receiver.has_rule = True

    async def certify(self, node):
        site = self.site
        if self.ports[node] or self.xids[node] or self.leaf_is_dead or node not in site.agents:
            return
        await site.until(lambda: site.agents[node].is_connected and site.agents[node].health)
        site.clock.advance(SETTLE_SECONDS)
        await site.operator.wait_for([node])
        await site.agents[node].probes.confirmed_sweep()
        await site.until(lambda: site.agents[node].reporter.is_answered)
        if node not in self.failed:
            self.slow[node] = site.cluster.plant(PlantedFault.parse(f"slow-gpu:node={node}"))
        elif fault := self.slow.pop(node, None):
            site.cluster.repair(fault)
        self.failed ^= {node}
        self._note(node)
        report = await site.certify(GEMM, nodes=[node], maxNodes=1)
        assert report.result == ("FAILED" if node in self.failed else "PASSED")
        ledger = site.agents[node].reporter.ledger
        await site.until(
            lambda: any(GEMM in e.code for e in ledger.standing) == (node in self.failed)
        )


def _fault(code, part):
    return LOADED if code in ("GpuThermalSlowdown", f"{GEMM}/intra-node") else (code, part)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + SEEDS))
async def test_the_receiver_converges_on_the_true_faults(site, receiver, seed):
    names = await site.open(3, share=1, settle=SETTLE_SECONDS)
    world = World(site, random.Random(seed))
    for _ in range(STEPS):
        await world.step()

    await world.start_agents()
    receiver.drops, receiver.has_rule = 0, True
    if receiver.stalled:
        receiver.resume()
    if not receiver.path.exists():
        await asyncio.to_thread(receiver.start)

    def in_conditions(name):
        return {entry.split()[0] for each in receiver.conditions(name).values() for entry in each}

    def quarantined_for(name):
        return {f"ErrorCode:{code}" for _, code, _ in receiver.faults(name)}

    def has_converged():
        return all(
            world.seen(name) == world.truth(name) and in_conditions(name) == quarantined_for(name)
            for name in names
        )

    # Past every settling time first, so that a late false alarm has its chance.
    for _ in range(8):
        site.clock.advance(100)
        await asyncio.sleep(0.01)
    with suppress(AssertionError):  # The comparisons below say more.
        await site.in_time(has_converged, step=300, most=86_400)

    assert not world.false_alarms()
    assert not world.early
    assert {name: world.seen(name) for name in names} == {n: world.truth(n) for n in names}
    for name in names:
        assert in_conditions(name) == quarantined_for(name)
