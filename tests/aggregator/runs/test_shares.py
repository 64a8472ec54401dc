"""Runs on nodes of which a job has only some of the GPUs."""

from dataclasses import replace

import pytest

from seatrial_agent.probes.monitor import Monitor
from seatrial_simulator.node import Gpus
from tests.support.simulated import certify, fleet


@pytest.fixture
def give(monkeypatch):
    """Each node's CUDA_VISIBLE_DEVICES, in the nodes' order, or None for all of its GPUs."""

    def give(*shares):
        waiting, own, read = list(shares), {}, Gpus.read

        def monitor(settings, readers):
            own[readers.gpu] = share = waiting.pop(0)
            return Monitor(replace(settings, visible_gpus=share), readers)

        async def read_share(self):
            facts, share = await read(self), own[self]
            gpus = tuple(one for one in facts.gpus if not share or str(one.index) in share)
            return facts.model_copy(update={"gpus": gpus, "listed": len(facts.gpus)})

        monkeypatch.setattr("seatrial_simulator.simulation.Monitor", monitor)
        monkeypatch.setattr(Gpus, "read", read_share)

    return give


async def test_a_share_smaller_than_gpus_per_node_is_a_set_up_error(give):
    # The whole node shows that such nodes can have 8, which is what makes fewer a fault.
    give("4,5,6,7", "0,1,2,3", None)
    report, _ = await certify(fleet(3), nodes=["gpu-0001", "gpu-0002"], gpusPerNode=8)
    assert (report.result, report.failed_nodes) == ("INCOMPLETE", ())
    assert [node.name for node in report.verdict.untested] == ["gpu-0001", "gpu-0002"]
    assert report.verdict.setup_error


async def test_such_a_share_holds_up_no_whole_node(give):
    give("4,5,6,7", None, None)
    report, _ = await certify(fleet(3), gpusPerNode=8)
    assert (report.verdict.passed, report.failed_nodes) == (("gpu-0002", "gpu-0003"), ())
    assert [node.name for node in report.verdict.untested] == ["gpu-0001"]
