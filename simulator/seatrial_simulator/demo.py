"""What `seatrial demo` plants and runs when it is not told."""

from collections.abc import Callable
from pathlib import Path

from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.report import Report
from seatrial_common.model import Document
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import Scorecard, compare
from seatrial_simulator.publishing import await_delivery, publishing_to
from seatrial_simulator.rig import rigged
from seatrial_simulator.scenario import Scenario

_ALL_REDUCE = {"domain": "communication", "variant": "nccl-all-reduce"}
_GEMM = {"domain": "compute", "variant": "gemm"}
_FEWEST_FOR_PAIRS, _FEWEST_FOR_RACKS = 6, 16
_RACKS_PER_BLOCK = 8


class DemoResult(Document):
    seed: int
    comparison: Scorecard
    report: Report


def default_scenario(nodes: int) -> Scenario:
    """As many faults as a cluster of this size has the healthy nodes to tell apart."""
    if nodes < _FEWEST_FOR_PAIRS:
        return Scenario.of(nodes, "slow-gpu")
    if nodes < _FEWEST_FOR_RACKS:
        return Scenario.of(nodes, "slow-nics", "xid")
    per_rack = min(16, nodes // 4)
    three_tiers = nodes > 2 * _RACKS_PER_BLOCK * per_rack
    return Scenario.of(
        nodes,
        "slow-nics",
        "xid",
        "slow-uplink",
        nodes_per_rack=per_rack,
        racks_per_block=_RACKS_PER_BLOCK if three_tiers else None,
    )


async def run_demo(
    cluster: Cluster, on_progress: Callable[[Progress], None], *, publish_to: Path | None = None
) -> DemoResult:
    with publishing_to(publish_to) as events:
        async with rigged(cluster, events=events) as rig:
            spec = _spec(cluster.scenario)
            report = await rig.operator.certify(spec, name="demo", on_progress=on_progress)
            if events:
                await await_delivery(rig.operator, report.failed_nodes)
    comparison = compare(cluster, report)
    return DemoResult(seed=cluster.scenario.seed, comparison=comparison, report=report)


def _spec(scenario: Scenario) -> dict[str, object]:
    """It must not depend on the planted faults, which would be a hint to the run."""
    if scenario.certification:
        return scenario.certification.model_dump(mode="json", exclude_unset=True)
    return {"categories": [_ALL_REDUCE, _GEMM] if scenario.size > 1 else [_GEMM]}
