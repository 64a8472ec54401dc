"""Writes the state that this release stores to tests/upgrades/state/VERSION.

Run it once for each release that changes what is stored. Never rewrite an earlier release's.
"""

import asyncio
import json
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from seatrial_agent.events.settings import EventSettings
from seatrial_agent.probes.monitor import Monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.model.requests import AddSilence, StartMaintenance
from seatrial_aggregator.service import Settings, serving
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1.control_pb2 import AskRequest
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.operator import Operator, operating
from seatrial_simulator.scenario import Scenario
from seatrial_simulator.simulation import simulating

RELEASES = Path(__file__).parent.parent / "tests" / "upgrades" / "state"
WITH_AN_XID, IN_MAINTENANCE = "gpu-0003", "gpu-0008"
RECEIVER = "tickets"
_FAULTS = (f"xid:node={WITH_AN_XID}", "slow-nic:node=gpu-0006,nic=2")


def _spec(*categories: str, **fields: object) -> dict[str, object]:
    split = (name.split("/") for name in categories)
    return {"categories": [{"domain": d, "variant": v} for d, v in split], **fields}


_RUNS = {
    "network": _spec("diagnostics/node-health", "communication/nccl-all-reduce"),
    "compute": _spec("compute/gemm", "diagnostics/dcgm-level1", "training/transformer"),
    "burn-in": _spec("stress/burn-in", duration="10m"),
}


async def _interrupt_a_run(operator: Operator) -> asyncio.Task[object]:
    under_way = asyncio.Event()
    run = operator.certify(
        _spec("communication/nccl-alltoall"),
        name="interrupted",
        on_progress=lambda now: under_way.set() if now.round and now.round.is_estimate else None,
    )
    waiting = asyncio.create_task(run)
    await under_way.wait()
    return waiting


async def _give_notices(dial: ConnectionConfig) -> None:
    notice = {"reason": "A part is on order.", "author": "operations", "seconds": 300 * 86400}
    async with dial.open_channel() as channel:
        for request in (
            StartMaintenance(nodes=(IN_MAINTENANCE,), **notice),
            AddSilence(nodes=(WITH_AN_XID,), code="Xid48", **notice),
        ):
            await ControlServiceStub(channel).Ask(AskRequest(json=request.as_json()))


@contextmanager
def _receiver_that_is_down() -> Iterator[Path]:
    """Its webhook settings. Every event stays in the queue."""
    with socket.socket() as closed, TemporaryDirectory() as folder:
        closed.bind(("127.0.0.1", 0))
        url, path = f"http://127.0.0.1:{closed.getsockname()[1]}", Path(folder, "webhooks.yaml")
        path.write_text(
            json.dumps({"receivers": [{"name": RECEIVER, "url": url, "format": "slack"}]})
        )
        yield path


async def write(folder: Path) -> None:
    scenario = Scenario.of(8, *_FAULTS, nodes_per_rack=4, trial_duration=0.3)
    (folder / "reports").mkdir(parents=True)

    def events(node: str) -> EventSettings:
        return EventSettings(state_dir=folder / "agents" / node, simulated=True)

    async with AsyncExitStack() as aggregator:
        settings = Settings(
            listen=(anywhere := Endpoint("127.0.0.1", 0)),
            metrics=anywhere,
            state=folder / "aggregator",
            hold_share=1,
            webhooks=aggregator.enter_context(_receiver_that_is_down()),
        )
        dial = ConnectionConfig(await aggregator.enter_async_context(serving(settings)))
        async with (
            simulating(scenario, lambda _: dial, events=events) as nodes,
            operating(dial) as operator,
        ):
            await operator.wait_for(nodes.cluster.nodes)
            for name, spec in _RUNS.items():
                report = await operator.certify(spec, name=name)
                (folder / "reports" / f"{name}.json").write_text(report.json_text())
            await _give_notices(dial)
            (await _interrupt_a_run(operator)).cancel()
            # Before its agents, which would otherwise be recorded as lost.
            await aggregator.aclose()
    probes = ProbeSettings(device="simulated", state_dir=folder / "agents" / WITH_AN_XID)
    await Monitor(probes, Cluster(scenario).nodes[WITH_AN_XID].readers()).sweep()


def main() -> None:
    folder = RELEASES / version("seatrial")
    if folder.exists():
        sys.exit(f"{folder} exists. Raise the version in pyproject.toml, and reinstall.")
    try:
        asyncio.run(write(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    for lock in folder.glob("*/*.lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
