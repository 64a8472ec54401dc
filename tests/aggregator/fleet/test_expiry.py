from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from seatrial_aggregator.fleet.observations import Observation, observe
from seatrial_aggregator.model import check_results
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.fingerprint import Expiry
from seatrial_catalog.results.health import FabricPort, Gpu, Inventory, NodeHealth
from seatrial_common.endpoint import Endpoint
from tests.aggregator.fleet.support import names
from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port
from tests.support.simulated import fleet, spec

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FIRST, SECOND, THIRD, FOURTH = names(1, 2, 3, 4)


def health(*, boot="a", uuid="GPU-1", driver="570", vbios="96.00", firmware="28.39", gpus=True):
    gpu = Gpu(index=0, uuid=uuid, pci_address="0000:18:00.0", product="H100", vbios=vbios)
    inventory = Inventory(
        hardware="h100",
        boot_id=boot,
        driver=driver,
        gpus=(gpu,) if gpus else (),
        ports=(FabricPort(name="mlx5_0/1", gbps=400, firmware=firmware),),
    )
    return NodeHealth(inventory=inventory)


def causes(*reports):
    known, found = Observation(), []
    for report in reports:
        known, news = observe(known, report, NOW)
        found += [change.cause for change in news.changes]
    return found


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"boot": "b"}, ["reboot"]),
        ({"uuid": "GPU-2", "boot": "b"}, ["gpu", "reboot"]),
        ({"driver": "580"}, ["driver"]),
        ({"vbios": "96.01"}, ["firmware"]),
        ({"firmware": "28.40"}, ["firmware"]),
    ],
)
def test_each_change_is_named(change, expected):
    assert causes(health(), health(**change)) == expected


def test_what_could_not_be_read_is_no_change_and_hides_none():
    blind = health(boot=None, driver=None, firmware=None, gpus=False)
    assert causes(health(), blind, health()) == []
    assert causes(health(), blind, health(driver="580")) == ["driver"]


def test_a_pass_on_cpus_does_not_outlast_a_change_to_gpus():
    on_cpus = NodeHealth(inventory=Inventory(hardware="cpu-2-rails", boot_id="a"))
    assert causes(on_cpus, health(), on_cpus) == ["gpu", "gpu"]


def test_an_agent_that_begins_to_report_its_ports_addresses_has_not_changed():
    port = FabricPort(name="mlx5_0/1", gbps=400, firmware="28.39", pci_address="0000:19:00.0")
    upgraded = NodeHealth(inventory=health().inventory.model_copy(update={"ports": (port,)}))
    assert causes(health(), upgraded, health()) == []


def expiries(node):
    return [one.lapsed.cause for one in node.certifications if one.lapsed]


def standing(status, **fields):
    return CheckResult(
        category="a/b", scale="diagnose", status=status, certification="c", at=NOW, **fields
    )


def test_a_longer_lifetime_brings_back_only_a_pass_that_was_merely_old():
    later, day = NOW + timedelta(days=2), timedelta(days=1)
    [old] = check_results.aged([standing("passed")], later, day)
    assert old.lapsed.cause == "age"
    assert check_results.aged([old], later, 3 * day) == (standing("passed"),)
    rebooted = check_results.after_change([old], Expiry(cause="reboot", message=""))
    assert check_results.aged(rebooted, later, 3 * day)[0].lapsed.cause == "reboot"


async def test_a_reboot_lapses_a_pass_for_good_and_no_failure(yard):
    await yard.start(fleet(6, f"slow-node:node={FIRST}"))
    await yard.operator.certify(spec())
    for name in (FIRST, SECOND):
        await yard.simulation.reboot(name)
    lapsed = await yard.until_code(SECOND, "CertificationLapsed")
    assert (lapsed.readiness, expiries(lapsed)) == ("unknown", ["reboot"])
    await yard.until(FIRST, lambda detail: detail.history[-1].code == "reboot")

    await yard.stop()
    await yard.simulation.reboot(THIRD)
    await yard.serve()
    await yard.operator.wait_for(yard.nodes)
    states = {name: node.readiness for name, node in (await yard.operator.nodes()).items()}
    assert list(states.values()) == ["not-ready", "unknown", "unknown", "ready", "ready", "ready"]

    yard.simulation.cluster.rounds.clear()
    await yard.operator.certify(spec(nodes=[FOURTH]))
    groups = [group for one in yard.simulation.cluster.rounds for group in one.groups]
    assert set().union(*groups) == set(names(4, 5, 6)), "a lapsed peer was lent"


async def test_an_xid_that_goes_without_a_reboot_leaves_the_node_to_pass_again(yard):
    await yard.start(fleet(4))
    await yard.operator.certify(spec())
    xid = await yard.simulation.plant(f"xid:node={FIRST},xid=79")
    await yard.until(FIRST, lambda detail: detail.node.readiness == "not-ready")
    # As when the agent takes a reset that nvidia-smi refused for one that took place.
    await yard.simulation.repair(xid)
    await yard.simulation._monitors[FIRST].clear()
    node = (await yard.until(FIRST, lambda detail: detail.node.readiness != "not-ready")).node
    assert (node.readiness, node.reason_code) == ("unknown", "CertificationLapsed")
    await yard.operator.certify(spec(nodes=[FIRST]))
    assert (await yard.node(FIRST)).readiness == "ready"


async def test_a_pass_lapses_with_age_and_a_failure_does_not(yard):
    await yard.start(fleet(5, f"slow-node:node={FIRST}"), pass_lifetime=timedelta(days=2))
    await yard.operator.certify(spec())
    yard.clock.move_date(days=1)
    assert (await yard.node(SECOND)).readiness == "ready"
    yard.clock.move_date(days=1)
    lapsed = await yard.until_code(SECOND, "CertificationLapsed")
    assert (lapsed.readiness, expiries(lapsed)) == ("unknown", ["age"])
    assert (await yard.node(FIRST)).readiness == "not-ready"


async def test_a_pass_from_before_a_reboot_in_the_same_run_has_lapsed_already(yard):
    await yard.start(fleet(4))
    manager, finish = yard.history._manager, yard.history._manager._finish

    async def reboot_and_finish(state):
        await yard.simulation.reboot(FIRST)
        await yard.until(FIRST, lambda detail: detail.history)
        await finish(state)

    manager._finish = reboot_and_finish
    assert FIRST in (await yard.operator.certify(spec())).verdict.passed
    node = await yard.node(FIRST)
    assert (node.readiness, expiries(node)) == ("unknown", ["reboot"])


async def test_a_latched_fault_stands_while_the_agent_is_away_and_over_a_restart(yard):
    await yard.start(fleet(2))
    xid = await yard.simulation.plant(f"xid:node={FIRST},xid=79")
    await yard.until_code(FIRST, "ProbeFault")
    await yard.simulation.stop_agent(FIRST)
    away = await yard.until(FIRST, lambda detail: not detail.node.connected)
    assert (away.node.readiness, away.node.findings[0].code) == ("not-ready", "Xid79")

    metrics = Endpoint(LOOPBACK, free_port())
    await yard.serve(metrics=metrics)
    assert (await yard.node(FIRST)).readiness == "not-ready"
    async with aiohttp.request("GET", f"http://{metrics}/metrics") as page:
        assert 'state="not-ready",reason="ProbeFault"} 0' in await page.text()

    yard.simulation.start_agent(FIRST)
    await yard.simulation.repair(xid)
    await yard.simulation.reboot(FIRST)
    await yard.until_code(FIRST, "NotCertified")
    await yard.simulation.stop_agent(FIRST)
    assert (await yard.until_code(FIRST, "AgentDisconnected")).readiness == "unknown"
