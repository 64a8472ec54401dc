"""`seatrial status`, the filters of `nodes`, and the fleet's work list."""

import csv
import io

from seatrial_aggregator.model.listings import FleetStatus
from seatrial_aggregator.report.text.status import status_lines
from seatrial_aggregator.topology.files import read_topology
from seatrial_aggregator.topology.labels import Topology
from tests.aggregator.fleet.questions.support import NOTICE, ask, run
from tests.aggregator.fleet.steps import GEMM, QUICK, having, plant, repair, status
from tests.aggregator.fleet.support import names
from tests.support import infiniband
from tests.support.simulated import ALL_REDUCE, fleet, spec


async def listed(yard, flags):
    return [node["name"] for node in (await ask(yard, f"nodes {flags}"))["nodes"]]


def rows(done):
    return list(csv.DictReader(io.StringIO(done.out)))


async def test_it_tells_progress_and_what_changed(yard):
    await yard.start(fleet(8))
    assert (await status(yard)).progress == ()
    faults = await plant(yard, "slow-nic:node=gpu-0002,nic=3")
    await yard.operator.certify(QUICK | {"target": {"nodeNames": names(1, 2, 3, 4, 5, 6, 7)}})

    [quick] = (await status(yard)).progress
    assert (quick.name, quick.done, quick.total_nodes) == ("quick", 6, 8)
    needs = {need.category: list(need.nodes) for need in quick.needs}
    assert (needs[GEMM], needs[ALL_REDUCE]) == (names(8), names(2, 8))
    [acceptance] = (await ask(yard, "status --suite acceptance"))["progress"]
    assert (acceptance["done"], len(acceptance["needs"][-1]["nodes"])) == (0, 8)
    assert (await run(yard, "status --suite acceptence")).status == 2

    yard.clock.move_date(days=2)
    await repair(yard, faults)
    await yard.operator.certify(spec(nodes=names(2)), name="retest")
    await ask(yard, f"maintenance start gpu-0008 {NOTICE}")
    await ask(yard, "nodes clear gpu-[0005-0006]")
    await yard.serve()

    async def changes(since):
        found = (await ask(yard, f"status --since {since}"))["changes"]
        return len(found["runs"]), {one["kind"]: one["nodes"] for one in found["changes"]}

    recent = {"released": names(2), "maintenance-began": names(8), "cleared": names(5, 6)}
    assert await changes("24h") == (1, recent)
    assert await changes("3d") == (2, recent | {"failed": names(2)})
    assert "gpu-[0005-0006]" in (await run(yard, "status --since 24h")).out


async def test_nodes_are_filtered_and_cleared_by_range(yard):
    await yard.start(fleet(8))
    for _ in range(3):
        faults = await plant(yard, "slow-gpu:node=gpu-0006,gpu=1")
        await yard.operator.certify(spec(GEMM))
        await repair(yard, faults)
        await yard.operator.certify(spec(GEMM))
        yard.clock.move_date(days=1)
    await yard.operator.certify(spec())
    await plant(yard, "slow-gpu:node=gpu-0002,gpu=1")
    for _ in range(3):
        await yard.operator.certify(spec(GEMM))
    await ask(yard, f"maintenance start gpu-0002 gpu-0007 {NOTICE}")

    assert await listed(yard, "--repeat-offenders") == names(6)
    assert await listed(yard, "--state not-ready") == names(2)
    assert await listed(yard, "--state maintenance") == names(2, 7)
    assert await listed(yard, "--state ready -l seatrial.dev/rack=rack-2") == names(5, 6, 8)
    assert await listed(yard, "--nodes gpu-[0003-0005] -l seatrial.dev/rack=rack-1") == names(3, 4)
    assert await listed(yard, "--repeat-offenders --state unknown") == []

    await plant(yard, "offline-agent:node=gpu-0008")
    await yard.operator.wait_for(names(8), lambda node: not node.connected)
    for line in ("clear", "clear gpu-[0001-0009]", "clear gpu-[0001-0008]"):
        assert (await run(yard, f"nodes {line}")).status == 2, line
    assert (await run(yard, "nodes --state not-ready clear gpu-[0001-0004]")).status == 2
    assert await having(yard, "ready") == names(1, 3, 4, 5, 6)
    assert await listed(yard, "clear gpu-[0001-0003]") == names(1, 2, 3)
    assert await having(yard, "ready") == names(4, 5, 6)


async def test_the_work_list_is_in_walking_order_and_outlives_the_agent(yard, tmp_path):
    cables = infiniband.rail_optimised(units=3, rails=8)
    (tmp_path / "links.txt").write_text(infiniband.iblinkinfo(cables))
    topology = Topology(on_file=read_topology(tmp_path / "links.txt"))
    await yard.start(fleet(12), topology=topology)
    await plant(yard, "slow-nic:node=gpu-0010,nic=3", "slow-gpu:node=gpu-0002,gpu=5")
    await plant(yard, "xid:node=gpu-0007,gpu=2")
    await yard.operator.certify(QUICK, name="all")

    work = rows(await run(yard, "status -o worklist-csv"))
    assert [[row[key] for key in ("rack", "node", "part", "serial")] for row in work] == [
        ["rack-1", "gpu-0002", "GPU 5", "SIM-gpu-0002-5"],
        ["rack-2", "gpu-0007", "GPU 2", "SIM-gpu-0007-2"],
        ["rack-3", "gpu-0010", "mlx5_3", "SIM-gpu-0010-nic3"],
    ]
    gpu, xid, nic = work
    assert (gpu["slot"], nic["switchPort"]) == ("0000:68:00.0", "u3-rail3 port 2")
    assert xid["retest"].split(" && ") == [
        "seatrial nodes clear gpu-0007",
        "seatrial certification run --nodes gpu-0007",
    ]
    assert all(row["action"] and row["devices"] == "simulated" for row in work)
    of_run = await run(yard, "certification report all -o worklist-csv")
    apart = {"run": "", "evidence": ""}
    assert [row | apart for row in rows(of_run)] == [row | apart for row in work]
    assert of_run.status == 1
    assert rows(await run(yard, "nodes -l seatrial.dev/rack=rack-3 -o worklist-csv")) == [nic]
    text = (await run(yard, "status -o worklist")).out
    assert text.index("SIM-gpu-0002-5") < text.index("SIM-gpu-0007-2") < text.index("u3-rail3")

    await plant(yard, "offline-agent:node=gpu-0007", "offline-agent:node=gpu-0010")
    await yard.serve(topology=topology)
    assert rows(await run(yard, "status -o worklist-csv")) == work


def test_the_worst_status_fits_a_tall_screen():
    many, at, long = [f"n{n}x{n}" for n in range(999)], "2030-01-01T00:00:00Z", "word " * 200
    notice = {"reason": long, "author": "a", "since": at, "until": at, "nodes": many}
    words = dict.fromkeys(["id", "title", "message", "retest", "certification"], long)
    fabric = words | {"kind": "path", "nodes": many, "blocksNodes": False, "categories": []}
    run_ = {"name": "r", "result": "RUNNING", "startedAt": at, "categories": [], "totalNodes": 9}
    needs = [{"category": f"c/{n}", "scale": "diagnose", "nodes": many[n:]} for n in range(30)]
    worst = {
        "openNodes": [
            {"readiness": state, "reasonCode": str(code), "nodes": many, "example": long}
            for state in ("not-ready", "unknown")
            for code in range(9)
        ],
        "nodeFaults": [{"node": n, "code": long, "evidence": "", "retest": ""} for n in many],
        "totalNodeFaults": 9999,
        "fabricFaults": [fabric | {"foundAt": at}] * 50,
        "runs": [run_] * 50,
        "warnings": [{"code": "W", "nodes": many, "example": long}] * 50,
        "maintenance": [notice] * 50,
        "silences": [notice | {"id": "s", "code": "c"}] * 50,
        "progress": [{"name": "s", "totalNodes": 9, "done": 0, "needs": needs}],
    }
    lines = list(status_lines(FleetStatus.model_validate(worst).json_text()))
    assert len(lines) <= 60
    assert max(map(len, lines)) <= 80
