"""A node is quarantined only for its own fault, and released only when that has been shown gone."""

import pytest

from seatrial_agent.events.settings import Action
from seatrial_agent.probes.settings import SETTLE_SECONDS
from tests.support.simulated import ALL_REDUCE

GEMM = "compute/gemm"


def fatal(receiver):
    return [event for event in receiver.events if event.fatal]


async def set_rail(site, names, nic, *, down):
    for name in names:
        unplugged = site.machines[name].unplugged
        (unplugged.add if down else unplugged.discard)(nic)
    await site.sweep(*names)


async def status_until(site, holds):
    for _ in range(200):
        if holds(status := await site.operator.status()):
            return status
        site.clock.advance(6)
        await site.clock.sleep(0.5)
    raise AssertionError(status)


async def test_a_dead_leaf_is_one_fabric_fault_and_cordons_only_a_cable_that_stays_down(
    site, receiver
):
    names = await site.open(8, share=1, settle=SETTLE_SECONDS)
    rack, others = names[:4], names[4:]
    await set_rail(site, rack, 3, down=True)
    await set_rail(site, others[:1], 3, down=True)
    status = await status_until(site, lambda now: now.fabric_faults and receiver.quarantined())
    (fault,) = status.fabric_faults
    assert (fault.kind, fault.rail, fault.nodes) == ("rail", 3, tuple(rack))
    await site.in_time(lambda: all(map(site.states, rack)), step=6)
    nodes = await site.operator.nodes()
    assert {nodes[name].reason_code for name in rack} == {"FabricFault"}

    verdict = (report := await site.certify(nodes=[*rack, *others[1:]])).verdict
    assert (report.result, verdict.failed, verdict.passed) == ("FAILED", (), tuple(others[1:]))
    assert [(one.kind, one.rail) for one in verdict.fabric] == [("rail", 3)]

    await site.stop_aggregator()
    await site.start_aggregator()
    await site.connected()
    await site.settled()
    assert {event.node for event in fatal(receiver)} == {others[0]}

    await set_rail(site, rack[1:], 3, down=False)
    await site.in_time(lambda: receiver.quarantined() == {rack[0], others[0]})
    assert not (await site.operator.status()).fabric_faults
    assert {event.node for event in fatal(receiver)} == {rack[0], others[0]}


async def test_a_leaf_that_flaps_leaves_its_nodes_nothing_to_answer_for(site, receiver):
    names = await site.open(4, share=1)
    for name in names:
        site.machines[name].flaps[2] += 3
    await site.sweep(*names)
    await status_until(site, lambda now: now.fabric_faults)
    await site.settled()
    await site.in_time(lambda: all("held" not in site.states(n).values() for n in names), most=7200)
    await status_until(site, lambda now: not now.fabric_faults and not now.not_ready)
    assert not fatal(receiver)


async def test_heat_keeps_a_node_out_through_a_drain_and_a_reboot_until_a_full_load_passes(
    site, receiver
):
    node, *_ = await site.open(5)
    released = []
    receiver.on_quarantine = lambda _, cordoned: released.append(not cordoned)
    await site.overheat(node, 2)
    await site.until(lambda: site.states(node)["GpuThermalSlowdown"] == "cleared")
    await site.reboot(node)
    await site.connected()
    await site.certify("diagnostics/node-health")
    await site.certify(GEMM, gpusPerNode=1)
    await site.settled()
    summary = (await site.operator.nodes())[node]
    assert (summary.readiness, released) == ("not-ready", [False])
    (failure,) = (one for one in summary.certifications if one.status == "failed")
    assert (failure.category, failure.codes) == (GEMM, ("GpuThermalSlowdown",))

    await site.certify(GEMM)
    await site.until(lambda: not receiver.quarantined())


async def test_flaps_that_leave_the_window_still_need_a_pass_or_a_clear(site, receiver):
    node, *_ = await site.open(5)
    site.machines[node].flaps[2] += 3
    await site.sweep(node)
    await site.until(receiver.quarantined)
    await site.in_time(lambda: site.states(node)["PortFlapping"] == "cleared", most=7200)
    await site.settled()
    assert {code for _, code, _ in receiver.faults(node)} == {f"{ALL_REDUCE}/diagnose"}
    await site.operator.clear(node)
    await site.until(lambda: not receiver.quarantined())


async def test_a_rebooted_node_is_not_released_while_a_link_may_yet_fail(site, receiver):
    node, *_ = await site.open(5, settle=SETTLE_SECONDS)
    released = []
    receiver.on_quarantine = lambda _, cordoned: released.append(not cordoned)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(receiver.quarantined)
    await site.reboot(node, training={1: 1e9})
    await site.in_time(lambda: {code for _, code, _ in receiver.faults(node)} == {"PortDown"})
    assert released == [False]


async def test_what_nvsentinel_drops_or_ignores_is_restated_and_its_remedy_asked_once(
    site, receiver
):
    (node,) = await site.open(1, actions=frozenset({Action.RESET_GPU}))
    await site.settled()
    receiver.has_rule = False
    await site.plant(f"xid:node={node},gpu=0,xid=119")
    await site.until(lambda: fatal(receiver))
    await site.settled()
    await site.agents[node].reporter.save()
    await site.restart(node)
    await site.until(lambda: len(fatal(receiver)) > 1)
    receiver.has_rule = True
    await site.in_time(receiver.quarantined)
    first, *later = (event.action for event in fatal(receiver))
    assert (first, set(later)) == ("COMPONENT_RESET", {"CONTACT_SUPPORT"})

    receiver.drops = 3
    await site.reset(node, 0)
    await site.in_time(lambda: not receiver.quarantined())
    assert receiver.drops == 0


async def test_a_site_can_leave_xids_to_nvsentinel(site, receiver):
    node, *_ = await site.open(5)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(receiver.quarantined)
    await site.restart(node, xids=False)
    await site.connected()
    assert (await site.certify(GEMM)).failed_nodes == (node,)
    await site.until(lambda: not receiver.quarantined())
    await site.plant(f"port-down:node={node},nic=1")
    await site.until(receiver.quarantined)
    assert {code for _, code, _ in receiver.faults(node)} == {"PortDown"}


@pytest.mark.parametrize("size", [4, 10])
async def test_held_verdicts_do_not_hold_an_xid_nor_follow_it_out(site, receiver, size):
    names = await site.open(size)
    for name in names[:3]:
        await site.plant(f"slow-gpu:node={name}")
    await site.certify(GEMM)
    await site.until(lambda: all(map(site.states, names[:3])))
    await site.plant(f"xid:node={names[0]},xid=79")
    await site.until(lambda: receiver.quarantined() == {names[0]})
    await site.reboot(names[0])
    await site.until(lambda: not receiver.quarantined())


@pytest.mark.parametrize("dead", [[1], range(4), range(8)])
async def test_a_node_that_returns_with_dead_ports_stays_out_though_they_are_held(
    site, receiver, dead
):
    node, *_, other = await site.open(8, settle=SETTLE_SECONDS)
    await set_rail(site, [other], 5, down=True)
    await site.in_time(receiver.quarantined, step=6)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(lambda: node in receiver.quarantined())
    await site.reboot(node, training=dict.fromkeys(dead, 1e9))
    await site.in_time(lambda: site.states(node).get("PortDown") == "held")
    await site.settled()
    assert node in receiver.quarantined()


async def test_a_dead_leaf_does_not_hold_a_bad_cable_elsewhere(site, receiver):
    names = await site.open(8, settle=SETTLE_SECONDS)
    await set_rail(site, names[:4], 3, down=True)
    await set_rail(site, names[-1:], 3, down=True)
    await site.in_time(lambda: receiver.quarantined() == {names[-1]}, step=6)


@pytest.mark.parametrize("is_watched", [True, False])
async def test_flaps_of_a_leaf_stay_the_leafs_once_they_are_over(site, receiver, is_watched):
    rack = await site.open(4, share=1)
    if not is_watched:
        await site.stop_aggregator()
    for name in rack:
        site.machines[name].flaps[2] += 3
    await site.sweep(*rack)
    if is_watched:
        await status_until(site, lambda now: now.fabric_faults)
        for name in rack[:2]:
            await site.operator.clear(name)
    else:
        site.clock.advance(4500)
        await site.sweep(*rack)
        await site.start_aggregator()
        await site.connected()
    await site.in_time(
        lambda: all(site.states(n)["PortFlapping"] == "cleared" for n in rack), most=7200
    )
    await site.settled()
    assert not fatal(receiver)
