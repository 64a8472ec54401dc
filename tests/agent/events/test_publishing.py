"""From a probe or a verdict to NVSentinel, through the real services."""

import shutil
from dataclasses import replace

import grpc
import pytest

from seatrial_agent.events.settings import Action, Alone, Destination
from seatrial_aggregator.security.certificates import authority_in, certificate_path
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError
from seatrial_simulator.hardware import gpu_address
from tests.support.nvsentinel import EXECUTE, STORE_ONLY, Receiver
from tests.support.simulated import ALL_REDUCE

GEMM = "compute/gemm"


def down(nic):
    return "SeatrialNetwork", "PortDown", f"NICPort:mlx5_{nic}/1"


def fatal(receiver):
    return [event for event in receiver.events if event.fatal]


def entries(receiver, node):
    return [entry for condition in receiver.conditions(node).values() for entry in condition]


async def test_an_xid_is_one_event_with_nvsentinels_field_numbers(site, receiver):
    (node,) = await site.open(1)
    await site.plant(f"xid:node={node},gpu=3,xid=79")
    await site.until(receiver.quarantined)

    (event,) = fatal(receiver)
    assert event.numbers == {1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 16}
    assert (receiver.calls[-1].version, event.version, event.agent) == (1, 1, "seatrial")
    assert (event.node, event.check, event.component_class) == (node, "SeatrialKernelLog", "GPU")
    assert (event.codes, event.entities) == (["Xid79"], [("PCI", gpu_address(3))])
    assert (event.action, event.strategy) == ("CONTACT_SUPPORT", EXECUTE)
    assert event.metadata["device"] == "simulated"
    assert "fallen off the bus" in event.metadata["detail"]
    assert "fallen" not in event.message
    # isFatal is field 5 and true; then the message's tag, field 7; the action is field 8 and 5.
    assert b"\x28\x01\x3a\x13See seatrial events\x40\x05\x4a\x05Xid79" in receiver.calls[-1].data


async def test_of_eight_faults_exactly_the_one_that_recovers_clears(site, receiver):
    (node,) = await site.open(1)
    faults = [await site.plant(f"port-down:node={node},nic={nic}") for nic in range(8)]
    await site.until(lambda: receiver.faults(node) >= set(map(down, range(8))))
    for nic, fault in enumerate(faults):
        await site.repair(fault)
        left = set(map(down, range(nic + 1, 8)))
        await site.until(
            lambda left=left: {f for f in receiver.faults(node) if "/" in f[2]} == left
        )
        await site.settled()
        assert sum("PortDown" in entry for entry in entries(receiver, node)) == len(left)
    assert not receiver.quarantined()
    assert not entries(receiver, node)


async def test_faults_cut_from_a_full_condition_return_as_others_clear(site, receiver):
    (node,) = await site.open(1)
    for gpu in range(8):
        for xid in (48, 79):
            await site.plant(f"xid:node={node},gpu={gpu},xid={xid}")
    await site.until(lambda: len(receiver.faults(node)) == 16)
    assert len(entries(receiver, node)) < 16
    await site.kill(node)
    site.cluster.nodes[node].reboot()
    site.cluster.nodes[node].kernel_log.write_xid(7, 79)
    site.start(node)
    await site.until(lambda: len(receiver.faults(node)) == 1)
    await site.settled()
    (entry,) = entries(receiver, node)
    assert entry.startswith(f"ErrorCode:Xid79 PCI:{gpu_address(7)} ")


async def test_a_new_fault_is_sent_before_an_old_one_clears(site, receiver):
    changes = []
    receiver.on_quarantine = lambda _, cordoned: changes.append(cordoned)
    (node,) = await site.open(1)
    old = await site.plant(f"port-down:node={node},nic=1")
    await site.until(lambda: down(1) in receiver.faults(node))
    site.cluster.repair(old)
    await site.plant(f"port-down:node={node},nic=2")
    await site.until(lambda: down(1) not in receiver.faults(node))
    assert down(2) in receiver.faults(node)
    assert changes == [True]


async def test_an_agent_that_restarts_during_a_fault_never_says_healthy(site, receiver):
    (node,) = await site.open(1)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(receiver.quarantined)
    receiver.events.clear()
    await site.restart(node)
    await site.until(lambda: fatal(receiver))
    await site.settled()
    assert not [e for e in receiver.events if e.healthy and e.check == "SeatrialKernelLog"]
    assert len(entries(receiver, node)) == 1

    await site.operator.clear(node)
    await site.until(lambda: not receiver.quarantined())


async def test_a_fault_waits_out_an_absent_socket_and_an_agents_restart(site, receiver):
    receiver.stop()
    (node,) = await site.open(1)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(lambda: site.states(node) == {"Xid79": "open"})
    await site.until(lambda: "does not exist" in (site.agents[node].reporter.trouble or ""))
    await site.restart(node)
    receiver.start()
    await site.until(receiver.quarantined)


async def test_what_a_connector_had_only_queued_is_sent_again_when_it_restarts(site, receiver):
    (node,) = await site.open(1)
    old = await site.plant(f"port-down:node={node},nic=1")
    await site.until(lambda: down(1) in receiver.faults(node))
    receiver.stalled = True
    await site.plant(f"port-down:node={node},nic=2")
    await site.repair(old)
    await site.settled()
    assert down(1) in receiver.faults(node)
    receiver.restart()
    await site.until(lambda: down(1) not in receiver.faults(node))
    assert down(2) in receiver.faults(node)


async def test_a_fault_clears_when_its_probe_is_turned_off_or_its_ledger_is_lost(site, receiver):
    off, lost = await site.open(2, share=1)
    await site.plant(f"port-down:node={off},nic=1")
    fault = await site.plant(f"port-down:node={lost},nic=2")
    await site.until(lambda: receiver.quarantined() == {off, lost})

    await site.restart(off, readers=replace(site.cluster.nodes[off].readers(), network=None))
    await site.kill(lost)
    await site.repair(fault)
    shutil.rmtree(site.folder / lost)
    site.start(lost)
    await site.until(lambda: not receiver.quarantined())
    assert not entries(receiver, off) + entries(receiver, lost)


async def test_store_only_quarantines_nothing_yet_clears_what_was_acted_on(site, receiver):
    (node,) = await site.open(1, store_only=True)
    fault = await site.plant(f"port-down:node={node},nic=1")
    await site.until(lambda: fatal(receiver))
    assert {event.strategy for event in receiver.events} == {STORE_ONLY}

    await site.restart(node, store_only=False)
    await site.until(receiver.quarantined)
    await site.restart(node)
    await site.repair(fault)
    await site.until(lambda: not receiver.quarantined())
    assert not entries(receiver, node)


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ({Action.REBOOT}, ["RESTART_BM", "CONTACT_SUPPORT", "RESTART_BM"]),
        (set(Action), ["COMPONENT_RESET", "REPLACE_VM", "RESTART_BM"]),
    ],
)
async def test_an_action_is_asked_for_only_where_allowed(site, receiver, allowed, expected):
    (node,) = await site.open(1, actions=frozenset(allowed))
    for xid in (48, 64, 79):
        await site.plant(f"xid:node={node},gpu=0,xid={xid}")
    await site.until(lambda: len({code for _, code, _ in receiver.faults(node)}) == 3)
    events = {event.codes[0]: event for event in fatal(receiver)}
    assert [events[code].action for code in sorted(events)] == expected
    for event in events.values():
        assert ("GPU_UUID" in dict(event.entities)) == (event.action == "COMPONENT_RESET")

    # With one fault left, it takes exact clears to remove the others.
    await site.kill(node)
    site.cluster.nodes[node].reboot()
    site.cluster.nodes[node].kernel_log.write_xid(0, 79)
    site.start(node)
    await site.until(lambda: len(receiver.faults(node)) == 1)
    assert all(entry.startswith("ErrorCode:Xid79 ") for entry in entries(receiver, node))
    assert fatal(receiver)[-1].action == "CONTACT_SUPPORT", "it would reboot for ever"


async def test_simulated_faults_need_the_flag(site):
    with pytest.raises(InputError, match="--publish-simulated"):
        await site.open(1, simulated=False)


async def test_the_central_connector_gets_a_token_and_one_key_for_a_resend(site, tmp_path):
    tls, token = authority_in(tmp_path).issue(["127.0.0.1"]), tmp_path / "token"
    token.write_text("first\n")
    with Receiver(tls=tls, token="first") as central:
        address, ca = Endpoint("127.0.0.1", central.port), certificate_path(tmp_path)
        to = Destination(address=address, token_file=token, ca_file=ca)
        (node,) = await site.open(1, destination=to)
        await site.settled()
        central.calls.clear()
        central.token, central.lost_answers = "second", 1
        token.write_text("second\n")
        await site.plant(f"xid:node={node},xid=79")
        await central.until(lambda: len(central.calls) == 3)
        await site.settled()
    sent, resent, restated = central.calls
    assert (sent.keys, sent.data) == (resent.keys, resent.data)
    assert restated.keys != sent.keys
    assert sent.authorization == "Bearer second"
    assert len(central.faults(node)) == 1


async def test_a_refusal_is_shown_and_retried(site, receiver):
    (node,) = await site.open(1)
    await site.settled()
    receiver.refusals = [grpc.StatusCode.PERMISSION_DENIED] * 1000
    await site.plant(f"xid:node={node},xid=79")
    await site.until(lambda: "name in Kubernetes" in (site.agents[node].reporter.trouble or ""))
    receiver.refusals = []
    await site.until(receiver.quarantined)


async def test_a_verdict_stands_until_its_own_check_passes(site, receiver):
    names = await site.open(8)
    node = names[2]
    fault = await site.plant(f"slow-nic:node={node},nic=3")
    await site.certify()
    await site.until(receiver.quarantined)
    verdict = {("SeatrialCertification", f"{ALL_REDUCE}/diagnose", "NIC:mlx5_3")}
    assert receiver.faults(node) == verdict
    assert fatal(receiver)[0].metadata["reason"] == "ThresholdViolation"

    await site.repair(fault)
    assert (await site.certify(GEMM)).result == "PASSED"
    await site.reboot(node)
    await site.stop_aggregator(losing_its_state=True)
    await site.start_aggregator()
    await site.connected()
    await site.settled()
    assert receiver.faults(node) == verdict
    await site.certify(GEMM)
    assert f"failed {ALL_REDUCE}" in (await site.operator.nodes())[node].reason
    assert (await site.certify(gpusPerNode=2)).result == "PASSED", "with the bad NIC idle"
    assert (await site.operator.nodes())[node].readiness == "not-ready"

    await site.certify()
    await site.until(lambda: not receiver.quarantined())
    assert {event.node for event in fatal(receiver)} == {node}


async def test_a_node_that_its_probes_barred_owes_none_of_the_categories(site, receiver):
    node, _ = await site.open(2)
    await site.plant(f"xid:node={node},xid=79")
    await site.certify(ALL_REDUCE, "compute/memory-bandwidth")
    await site.until(lambda: len(receiver.faults(node)) > 1)
    codes = {code for _, code, _ in receiver.faults(node)}
    assert codes == {"Xid79", "diagnostics/node-health/intra-node"}
    await site.reboot(node)
    await site.connected()
    await site.until(lambda: len(receiver.faults(node)) == 1)
    await site.certify(GEMM)
    await site.until(lambda: not receiver.quarantined())
    summary = (await site.operator.nodes())[node]
    assert (summary.reason_code, summary.needs) == ("NotCertified", (ALL_REDUCE,))


async def test_an_operator_releases_a_verdict_for_good(site, receiver):
    node, *_ = await site.open(5)
    await site.plant(f"slow-gpu:node={node},gpu=2")
    await site.certify(GEMM)
    await site.until(receiver.quarantined)
    ((_, _, part),) = receiver.faults(node)
    assert part in ("GPU:2", f"PCI:{gpu_address(2)}")
    await site.operator.clear(node)
    await site.until(lambda: not receiver.quarantined())
    await site.restart(node)
    await site.connected()
    await site.settled()
    assert not receiver.quarantined()


@pytest.mark.parametrize("trouble", ["slow-uplink", "blocked-fabric", "tenant", "xid:xid=45"])
async def test_what_is_no_fault_of_a_node_quarantines_none(site, receiver, trouble):
    await site.open(12, share=1)
    await site.plant(trouble)
    report = await site.certify()
    assert (report.result == "PASSED") == trouble.startswith("xid")
    await site.settled()
    assert not fatal(receiver)


async def test_a_run_that_fails_too_many_nodes_publishes_none_of_them(site, receiver):
    names = await site.open(10)
    faults = [await site.plant(f"slow-gpu:node={name}") for name in names[:3]]
    await site.certify(GEMM)
    await site.until(lambda: all(site.states(name) for name in names[:3]))
    await site.settled()
    assert not fatal(receiver)

    await site.repair(faults[0])
    await site.certify(GEMM, nodes=[names[0], *names[3:]])
    await site.until(lambda: receiver.quarantined() == set(names[1:3]))


@pytest.mark.parametrize(("size", "most"), [(1, 1), (2, 1), (4, 1), (10, 2)])
async def test_an_xid_on_every_node_takes_only_the_fleets_share(site, receiver, size, most):
    names = await site.open(size)
    await site.settled()
    for name in names:
        await site.plant(f"xid:node={name},xid=79")
    await site.until(lambda: all(map(site.states, names)))
    await site.settled()
    assert len(receiver.quarantined()) == most


async def test_the_hold_outlasts_the_aggregator_and_a_node_that_is_off(site, receiver):
    first, second, third = await site.open(3)
    await site.plant(f"xid:node={first},xid=79")
    await site.until(receiver.quarantined)
    await site.kill(first)
    await site.until(lambda: not site.agents[second].reporter.may_publish_alone)
    await site.stop_aggregator()
    await site.until(lambda: not site.agents[second].is_connected)
    await site.plant(f"xid:node={second},xid=79")
    await site.until(lambda: site.states(second))
    await site.start_aggregator()
    await site.connected()
    await site.settled()
    assert site.states(second) == {"Xid79": "held"}

    site.cluster.nodes[first].reboot()
    site.start(first)
    await site.until(lambda: receiver.quarantined() == {second})
    assert not site.states(third)


async def test_with_no_aggregator_only_the_kernel_log_is_published_by_default(site, receiver):
    xid, port, bold, shy = await site.open(4, share=1)
    await site.until(lambda: all(one.reporter.may_publish_alone for one in site.agents.values()))
    for agent in site.agents.values():
        await agent.reporter.save()
    await site.stop_aggregator()
    await site.restart(bold, alone=Alone.EVERYTHING)
    await site.restart(shy, alone=Alone.NOTHING)
    await site.until(lambda: not any(agent.is_connected for agent in site.agents.values()))
    for name in (port, bold):
        await site.plant(f"port-down:node={name},nic=1")
    for name in (shy, xid):
        await site.plant(f"xid:node={name},xid=79")
    await site.until(lambda: receiver.quarantined() == {xid, bold})
    await site.until(lambda: site.states(port) and site.states(shy))
    assert {*site.states(port).values(), *site.states(shy).values()} == {"held"}

    await site.start_aggregator()
    await site.until(lambda: len(receiver.quarantined()) == 4)


async def test_with_no_aggregator_the_share_still_holds(site, receiver):
    names = await site.open(10)
    reporters = [agent.reporter for agent in site.agents.values()]
    await site.until(lambda: sum(one.may_publish_alone for one in reporters) == 2)
    await site.stop_aggregator()
    await site.until(lambda: not any(agent.is_connected for agent in site.agents.values()))
    for name in names:
        await site.plant(f"xid:node={name},xid=79")
    await site.until(lambda: all(map(site.states, names)) and len(receiver.quarantined()) >= 2)
    assert [site.states(name)["Xid79"] for name in names].count("open") == 2
