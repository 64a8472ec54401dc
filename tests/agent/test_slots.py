"""Which trials an agent runs side by side, and how their results travel."""

import asyncio
import math

import pytest

from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.session.slot import TrialSlots
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_proto.v1 import agent_pb2 as pb

NODE = Inventory(hardware="cpu")


class Workers:
    """Each trial runs until its deadline, unless the test lets them complete."""

    def __init__(self):
        self.complete = False

    async def run(self, assignment, inventory, deadline, on_running):
        while not (self.complete or deadline.has_ended):
            await deadline.wait()
        return NodeResult(ending=Ending.COMPLETED if self.complete else deadline.why_it_ended[0])

    def keep_workers(self, until):
        pass

    def watch_kept(self, listener):
        pass


class Node:
    def __init__(self):
        self.sent, self.workers = asyncio.Queue(), Workers()
        probes = Monitor(ProbeSettings(device="cpu"), Readers())
        self.slots = TrialSlots(self.workers, probes, self.sent.put_nowait)

    def start(self, rails, *, first=0, look_first=False):
        assignments = [
            pb.Assignment(
                id={"run": "r", "index": index},
                workload={"gemm": {"size": 64, "dtype": "float32", "duration": 1}},
                timeout=600,
                local_ranks=1,
                world_size=2,
                rendezvous={"address": "127.0.0.1", "port": 29400 + index},
                rail=rail,
            )
            for index, rail in enumerate(rails, first)
        ]
        order = pb.StartTrials(assignments=assignments, lease_until=math.inf, look_first=look_first)
        self.slots.start(order, NODE)

    async def next_message(self):
        trials = (await self.sent.get()).trials_ended.trials
        return {one.id.index: one.result.ending for one in trials}

    @property
    def running(self):
        return [trial.index for trial in self.slots.running]


@pytest.fixture
async def node():
    node = Node()
    yield node
    await node.slots.stop()


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, None), (None, 1), (None, None)])
async def test_a_trial_is_refused_a_rail_that_is_in_use(node, first, second):
    node.start([first])
    node.start([second], first=1)
    assert (await node.next_message(), node.running) == ({1: "inconclusive"}, [0])


async def test_a_cancel_ends_one_rails_trial_and_is_answered_at_once(node):
    node.start([0, 1, 2])
    node.slots.cancel(pb.TrialId(run="r", index=1))
    assert (await node.next_message(), node.running) == ({1: "cancelled"}, [0, 2])


async def test_a_rounds_results_share_a_message_and_are_kept_until_the_next_round(node):
    node.workers.complete = True
    node.start(range(8))
    assert await node.next_message() == dict.fromkeys(range(8), "completed")
    node.start(range(8))
    assert (node.running, len(node.slots.last_ended)) == ([], 8)
    node.start([0], first=8)
    assert (node.running, node.slots.last_ended) == ([8], [])


async def test_one_look_for_tenants_serves_every_rail(node, monkeypatch):
    looks = []

    async def occupied(_):
        looks.append(1)
        return NodeHealth(inventory=NODE, busy="GPU 0 runs process 4242")

    monkeypatch.setattr(Monitor, "sweep", occupied)
    node.start([0, 1], look_first=True)
    await node.slots.wait_until_empty()
    assert ([one.result.ending for one in node.slots.last_ended], looks) == (["busy"] * 2, [1])
