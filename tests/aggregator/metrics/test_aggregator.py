import asyncio
import re

import pytest

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.stored_state import METRICS_CACHE
from seatrial_aggregator.model.requests import AddSilence, StartMaintenance
from seatrial_aggregator.runs.manager import Manager
from seatrial_simulator.scenario import Scenario
from tests.aggregator.metrics.support import LOGGED_URL, NOTICE, Page, get

MEASURED = "measured_bus_bandwidth_bytes_per_second"
EXPECTED = "expected_bus_bandwidth_bytes_per_second"


def faults(page):
    return set(page.values("fabric_fault", "kind", "place", "rail"))


def durable(page):
    return {
        name: page.families[f"seatrial_{name}"] for name in (MEASURED, EXPECTED, "fabric_fault")
    }


async def test_a_slow_node_shows_its_bandwidth_and_its_partners_show_their_own(fleet):
    await fleet.start(Scenario.of(8, "slow-node:node=gpu-0003"))
    report = await fleet.certify()
    page = await fleet.scrape_after_runs(1)

    assert page.values("node_ready", "node", "reason", state="not-ready") == {
        "gpu-0003 CertificationFailed": 0
    }
    assert sum(page.values("node_ready", "node", reason="Certified").values()) == 7
    measured, expected = page.values(MEASURED, "node"), page.values(EXPECTED, "node")
    slow = {node for node in fleet.nodes if measured[node] < 0.8 * expected[node]}
    assert slow == {"gpu-0003"}
    trials = [trial for trials in report.categories[0].rounds for trial in trials]
    assert set(measured.values()) <= {trial.bus_gbps * 1e9 for trial in trials if trial.bus_gbps}
    ages = page.values("node_certification_age_seconds", "node")
    assert set(ages) == set(fleet.nodes)
    assert all(0 < age < 60 for age in ages.values())
    about_nodes = [s for samples in page.families.values() for s in samples if "node" in s.labels]
    assert {sample.labels["device"] for sample in about_nodes} == {"simulated"}


async def test_a_probes_fault_shows_at_once_with_its_code(fleet):
    await fleet.start(Scenario.of(3))
    page = await fleet.scrape()
    assert page.values("node_ready", "reason") == {"NotCertified": 0}
    assert not page.values("node_certification_age_seconds")

    await fleet.simulation.plant("xid:node=gpu-0002,xid=79")
    page = await fleet.scrape(lambda page: page.values("node_ready", reason="ProbeFault"))
    assert page.values("node_findings", "node", "code", status="fail") == {"gpu-0002 Xid79": 1}


@pytest.mark.parametrize(
    ("planted", "shown", "too_few"),
    [
        ("slow-uplink:domain=rack-2", "uplink rack-2", [5, 6, 7, 8]),
        ("slow-leaf:domain=rack-2,rail=3", "rail rack-2 3", [1, 2, 3, 4]),
    ],
)
async def test_a_fabric_fault_stays_until_a_clean_run_covers_it(fleet, planted, shown, too_few):
    await fleet.start(Scenario.of(16, nodes_per_rack=4))
    fault = await fleet.simulation.plant(planted)
    await fleet.certify()
    assert faults(await fleet.scrape_after_runs(1)) == {shown}

    await fleet.simulation.repair(fault)
    elsewhere = await fleet.certify(nodes=[f"gpu-{number:04}" for number in too_few])
    other_check = await fleet.certify("diagnostics/node-health")
    assert (elsewhere.result, other_check.result) == ("PASSED", "PASSED")
    assert faults(await fleet.scrape_after_runs(3)) == {shown}

    await fleet.certify()
    assert faults(await fleet.scrape_after_runs(4)) == set()


async def test_results_outlive_a_restart_with_the_cache_whole_damaged_or_gone(fleet):
    await fleet.start(Scenario.of(16, "slow-uplink:domain=rack-2", nodes_per_rack=4))
    await fleet.certify()
    before = durable(await fleet.scrape_after_runs(1))
    assert all(before.values())
    cache = fleet.state / METRICS_CACHE

    for damage in (
        lambda lines: lines,
        lambda lines: lines[:-1],
        lambda lines: [b"\xff{"],
        lambda lines: [
            lines[0].replace(b'"cert-', b'"other-').replace(b"rack-2", b"x"),
            *lines[1:],
        ],
        lambda lines: [],
    ):
        async with asyncio.timeout(30):
            while not cache.exists():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        await fleet.stop_aggregator()
        lines = damage(cache.read_bytes().splitlines(keepends=True))
        cache.write_bytes(b"".join(lines)) if lines else cache.unlink()
        await fleet.start_aggregator()
        assert durable(await fleet.scrape()) == before


async def test_a_forgotten_node_leaves_no_series_and_a_cleared_one_no_readings(fleet):
    await fleet.start(Scenario.of(4))
    await fleet.certify()
    assert len((await fleet.scrape_after_runs(1)).values(MEASURED, "node")) == 4

    await fleet.operator.clear("gpu-0001")
    await fleet.remove("gpu-0004")
    page = await fleet.scrape(lambda page: page.values("agents_known") == {"": 3})
    assert "gpu-0004" not in page.text
    assert set(page.values(MEASURED, "node")) == {"gpu-0002", "gpu-0003"}


async def test_a_missing_agent_is_counted_and_named(fleet):
    await fleet.start(Scenario.of(3))
    await fleet.simulation.stop_agent("gpu-0002")
    page = await fleet.scrape(lambda page: page.values("agents_connected") == {"": 2})
    assert page.values("agents_known") == {"": 3}
    assert set(page.values("node_ready", "node", reason="AgentDisconnected")) == {"gpu-0002"}


async def test_goodput_appears_once_a_trial_reports_it_and_not_before(fleet):
    await fleet.start(Scenario.of(3))
    await fleet.certify("compute/gemm")
    page = await fleet.scrape_after_runs(1)
    assert "goodput" not in page.text
    assert all(1e14 < flops < 1e16 for flops in page.values("measured_gpu_flops", "node").values())

    await fleet.simulation.plant("pausing-gpu:node=gpu-0001,gpu=2,speed=0.8")
    await fleet.certify("training/transformer")
    page = await fleet.scrape_after_runs(2)
    goodput = {
        name: round(v, 2) for name, v in page.values("measured_goodput_ratio", "node").items()
    }
    assert goodput == dict.fromkeys(fleet.nodes, 1) | {"gpu-0001": 0.8}
    assert set(page.values("expected_goodput_ratio", "node").values()) == {0.95}
    assert all(1 < step < 3 for step in page.values("measured_step_seconds", "node").values())


async def test_a_run_shows_its_progress_while_it_lasts(fleet):
    await fleet.start(Scenario.of(4, trial_duration="1s"))
    run = asyncio.create_task(fleet.certify("diagnostics/node-health", "compute/gemm"))
    page = await fleet.scrape(lambda page: any(page.values("run_trials_running").values()))
    counts = ("nodes", "categories", "categories_finished", "rounds_finished", "trials_running")
    progress = [page.values(f"run_{name}", device="simulated")[""] for name in counts]
    assert progress == [4, 2, 1, 0, 4]
    await run
    assert not (await fleet.scrape_after_runs(1)).values("run_nodes")


async def test_a_scrape_ahead_of_the_judging_hides_no_fault_and_passes_nothing(fleet, monkeypatch):
    await fleet.start(Scenario.of(3))
    await fleet.certify()
    await fleet.simulation.plant("xid:node=gpu-0002,xid=79")
    await fleet.operator.wait_for(["gpu-0002"], lambda node: node.findings)
    judge, may_judge = Fleet.findings, asyncio.Event()

    async def slowly(self, names):
        await may_judge.wait()
        return await judge(self, names)

    monkeypatch.setattr(Fleet, "findings", slowly)
    assert (await fleet.scrape()).values("node_ready", "reason") == {
        "NotProbed": 0,
        "ProbeFault": 0,
    }
    may_judge.set()
    await fleet.scrape(lambda page: page.values("node_ready", reason="Certified"))


async def test_the_aggregator_is_alive_before_it_is_ready(fleet, caplog, monkeypatch):
    resume, seen = Manager.resume, {}

    async def look(url):
        for path in ("healthz", "readyz", "metrics"):
            seen[path] = await asyncio.to_thread(get, f"{url}/{path}")
        ready = Page(seen["metrics"][1]).values("aggregator_ready")[""]
        return seen["healthz"][0], seen["readyz"][0], ready

    async def look_and_resume(manager):
        seen["starting"] = await look(re.search(LOGGED_URL, caplog.text)[1])
        await resume(manager)

    monkeypatch.setattr(Manager, "resume", look_and_resume)
    await fleet.start_aggregator()
    assert seen["starting"] == (200, 503, 0)
    assert (await look(fleet.url))[:2] == (200, 200)
    await fleet.scrape(lambda page: page.values("aggregator_ready") == {"": 1})


async def test_faults_name_their_parts_and_a_node_is_silenced_only_if_all_are(fleet):
    slow = [f"slow-gpu:node=gpu-000{node},gpu={gpu}" for node, gpu in [(1, 2), (1, 5), (2, 2)]]
    await fleet.start(Scenario.of(8, *slow))
    await fleet.certify("compute/gemm")
    await fleet.ask(AddSilence(code="compute/gemm", part="GPU 2", **NOTICE))
    await fleet.ask(StartMaintenance(nodes=["gpu-0003"], **NOTICE))
    await fleet.simulation.stop_agent("gpu-0003")
    page = await fleet.scrape(lambda page: page.values("agents_away_in_maintenance") == {"": 1})
    assert page.values("node_fault", "node", "part", "silenced").keys() == {
        "gpu-0001 GPU 2 true",
        "gpu-0001 GPU 5 false",
        "gpu-0002 GPU 2 true",
    }
    assert page.values("node_silenced", "node") == {"gpu-0002": 1}
    assert page.values("node_maintenance", "node") == {"gpu-0003": 1}


async def test_a_dead_leaf_that_no_run_has_seen_is_served_and_can_be_silenced(fleet):
    await fleet.start(Scenario.of(4, nodes_per_rack=2))
    for name in fleet.nodes[:2]:
        await fleet.simulation.plant(f"port-down:node={name},nic=3")
    page = await fleet.scrape(lambda page: page.values("fabric_fault"))
    assert page.values("fabric_fault", "kind", "rail", category="") == {"rail 3": 1}
    [leaf] = (await fleet.operator.status()).fabric_faults
    await fleet.ask(AddSilence(code=leaf.id, **NOTICE))
    page = await fleet.scrape(lambda page: len(page.values("node_silenced", "node")) == 2)
    assert page.values("fabric_fault_silenced", "kind", "rail") == {"rail 3": 1}
