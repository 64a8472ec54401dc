"""What an operator does to a `Yard`."""

from seatrial_aggregator.model.listings import FleetStatus
from seatrial_aggregator.model.report import Report
from tests.aggregator.fleet.support import names

GEMM = "compute/gemm"
GATHER = "communication/nccl-all-gather"
QUICK = {"suite": "quick"}
[NODE] = names(2)


def at_least(gbps):
    return {"busBandwidthGBps": f"value >= {gbps}"}


def slow_gpus(nodes, speed):
    return [f"slow-gpu:node={name},gpu={gpu},speed={speed}" for name in nodes for gpu in range(8)]


async def plant(yard, *faults):
    return [await yard.simulation.plant(fault) for fault in faults]


async def repair(yard, faults):
    for fault in faults:
        await yard.simulation.repair(fault)


async def having(yard, readiness):
    return [n for n, node in (await yard.operator.nodes()).items() if node.readiness == readiness]


async def retest(yard, report, *more):
    [command] = {s.command for f in report.faults for s in f.next_steps if s.action == "retest"}
    words = " ".join([command, *more, "--wait -o json"])
    return Report.model_validate_json(await yard.type(words))


async def status(yard):
    return FleetStatus.model_validate_json(await yard.type("seatrial status -o json"))
