import asyncio

from seatrial_agent.probes.monitor import Monitor
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.node import SIMULATED_PROBES
from seatrial_simulator.scenario import Scenario


async def test_a_simulated_gpu_under_load_draws_nearly_its_limit():
    (node,) = Cluster(Scenario.of(1)).nodes.values()
    monitor = Monitor(SIMULATED_PROBES, node.readers())
    await monitor.sweep()
    async with monitor.under_load() as watch:
        node.gpus.load(range(8))
        await asyncio.sleep(0)
    assert 0.9 < watch.report.power_share <= 1
