"""RDMA ports, read from written sysfs trees."""

import asyncio
import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seatrial_agent.probes.host import SysfsHost
from seatrial_agent.probes.monitor import Monitor, open_monitor
from seatrial_agent.probes.network.reader import SysfsNetwork
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.findings import Status, overall
from tests.support.clock import ControlledClock
from tests.support.probed_node import concerns
from tests.support.sysfs import DOWN, INIT, Sysfs, gpu_address, write


@pytest.fixture
def server(tmp_path):
    return lambda **options: Sysfs.server(tmp_path / "sys", **options)


def watch(tree, expect=None, **options):
    off = frozenset({"gpu", "kernel-log"})
    return open_monitor(
        ProbeSettings(
            sysfs=tree.root, expect_ports=expect, disabled=off, settle_seconds=0, **options
        )
    )


async def judged(tree, expect=None, **options):
    return concerns(await watch(tree, expect, **options).sweep())


@pytest.mark.parametrize(("kind", "ports"), [("ib", 8), ("roce", 8), ("efa", 32)])
@pytest.mark.parametrize("stated", [True, False])
async def test_a_healthy_fabric_passes(server, kind, ports, stated):
    tree = server(kind=kind, ports=ports)
    health = await watch(tree, f"{ports}x400" if stated else None).sweep()
    assert overall(health.findings) is Status.PASS
    assert (health.inventory.fabric, len(health.inventory.ports)) == (kind, ports)


@pytest.mark.parametrize("gpus", [8, 0], ids=["with-pcie-tree", "flat"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (DOWN, "fail PortDown"),
        (INIT, "fail PortNotActive"),
        ({"phys_state": "6: LinkErrorRecovery"}, "fail PortDown"),
        ({"rate": "200 Gb/sec (2X NDR)"}, "fail PortSlow"),
        ({"rate": "2.5 Gb/sec (1X)"}, "fail PortSlow"),
        ({"rate": ""}, "unknown PortUnreadable"),
        ({"state": ""}, "unknown PortUnreadable"),
    ],
)
async def test_a_bad_port_is_named_and_its_neighbours_are_not(server, gpus, fault, expected):
    tree = server(gpus=gpus)
    tree.add_port("mlx5_8", rate=100, model="MT4123")
    tree.add_port("mlx5_9", model="MT4123", **DOWN)
    tree.add_roce("mlx5_10", "storage0")
    tree.set_port("mlx5_3", **fault)
    assert await judged(tree, "8x400") == {f"{expected} mlx5_3/1"}


async def test_a_spare_port_that_was_never_cabled_is_no_failure(server):
    tree = server()
    tree.add_port("mlx5_8", **DOWN)
    assert await judged(tree, "8x400") == set()
    assert await judged(tree) == {"warn PortInDoubt mlx5_8/1"}


async def test_a_failed_port_that_looks_like_the_spare_fails_the_node_and_blames_neither(server):
    tree = server(gpus=0, ports=9)
    tree.set_port("mlx5_3", **DOWN)
    tree.set_port("mlx5_8", **DOWN)
    assert await judged(tree, "8x400") == {
        "fail TooFewPorts",
        "warn PortInDoubt mlx5_3/1",
        "warn PortInDoubt mlx5_8/1",
    }


async def test_storage_ports_of_the_same_speed_do_not_make_up_for_a_failed_one(server):
    tree = server()
    tree.add_port("mlx5_8")
    tree.add_port("mlx5_9")
    tree.set_port("mlx5_3", **DOWN)
    assert await judged(tree, "8x400") == {"fail PortDown mlx5_3/1"}


async def test_a_pair_of_faster_storage_ports_is_not_taken_for_the_fabric(server):
    tree = server(rate=200)
    rails = [f"mlx5_{index}" for index in range(8)]
    for name in ("mlx5_8", "mlx5_9"):
        tree.add_port(name, model="MT41692")
    for name in rails:
        tree.set_port(name, **DOWN)
    monitor = watch(tree)
    await monitor.sweep()
    for name in rails:
        tree.set_port(name, state="4: ACTIVE", phys_state="5: LinkUp", rate="200 Gb/sec")
    health = await monitor.sweep()
    assert (concerns(health), [rail.name[:-2] for rail in health.inventory.ports]) == (set(), rails)
    tree.set_port("mlx5_3", **DOWN)
    assert concerns(await monitor.sweep()) == {"fail PortDown mlx5_3/1"}


async def test_a_profile_can_name_the_fabrics_cards(server, tmp_path):
    tree = server(gpus=0, ports=3)
    tree.set_port("mlx5_1", **DOWN)
    profile = f"""
apiVersion: seatrial.dev/v1alpha1
kind: HardwareProfiles
systems:
  - {{name: ours, gpu: l40s, gpus: 2, ports: 2x400,
     portAddresses: ["{tree.card("mlx5_0").name}", "{tree.card("mlx5_1").name}"]}}
"""
    write(tmp_path, {"profiles/ours.yaml": profile})
    assert await judged(tree, profile="ours", catalog_dirs=(tmp_path,)) == {
        "fail PortDown mlx5_1/1"
    }


async def test_a_missing_card_is_not_pinned_on_a_storage_port(server):
    tree = server(ports=7)
    tree.add_port("mlx5_8", rate=100, model="MT4123")
    assert await judged(tree, "8x400") == {"fail TooFewPorts"}


async def test_ports_that_never_carry_collectives_are_not_counted(server):
    tree = server(gpus=0, ports=7)
    for name in ("bridge0", "vf0", "irdma0"):
        tree.add_port(name)
    write(tree.card("bridge0"), {"vpd": b"\x82\x10\x00VA\x1bMLX:SMDL=SW_MNG\x78"})
    (tree.card("vf0") / "physfn").symlink_to(tree.card("mlx5_0"))
    write(tree.device("irdma0"), {"node_type": "4: RNIC"})
    assert await judged(tree, "8x400") == {"fail TooFewPorts"}
    assert await judged(tree, "7x400") == set()


async def test_a_port_that_was_active_fails_with_no_profile_even_after_a_restart(server, tmp_path):
    tree = server()
    before = await watch(tree, state_dir=tmp_path).sweep()
    tree.set_port("mlx5_3", **DOWN)
    tree.set_port("mlx5_4", rate="100 Gb/sec (1X NDR)")
    tree.remove("mlx5_5")
    after = await watch(tree, state_dir=tmp_path).sweep()
    expected = {"fail PortDown mlx5_3/1", "fail PortSlow mlx5_4/1", "fail PortMissing mlx5_5/1"}
    assert concerns(after) == expected
    assert after.inventory.hardware == before.inventory.hardware


async def test_losing_every_link_or_the_driver_does_not_change_the_hardware(server):
    tree = server()
    tree.add_roce("mlx5_8", "front0", rate=100)
    monitor = watch(tree)
    await monitor.sweep()
    for index in range(8):
        tree.set_port(f"mlx5_{index}", **DOWN)
    for each in (monitor, watch(tree)):
        assert (await each.sweep()).inventory.hardware == "h100-sxm-ib"
    shutil.rmtree(tree.root / "class/infiniband")
    assert (await watch(tree).sweep()).inventory.hardware == "h100-sxm-ib"


async def test_slower_ports_that_come_up_first_after_a_boot_are_not_blamed(server):
    tree = server(ports=2)
    for name in ("mlx5_0", "mlx5_1"):
        tree.set_port(name, **DOWN)
    for index in (2, 3, 4):
        tree.add_roce(f"mlx5_{index}", f"front{index}", rate=25)
    tree.add_port("mlx5_5", model="MT4123", **DOWN)
    monitor = watch(tree)
    await monitor.sweep()
    for name, rate in (("mlx5_5", 200), ("mlx5_0", 400), ("mlx5_1", 400)):
        tree.set_port(name, state="4: ACTIVE", phys_state="5: LinkUp", rate=f"{rate} Gb/sec")
        health = await monitor.sweep()
    assert concerns(health) == set()
    assert [port.name for port in health.inventory.ports] == ["mlx5_0/1", "mlx5_1/1"]


async def test_a_detected_system_expects_its_ports_unless_half_are_left_out(server):
    tree = server(kind="efa", ports=32)
    tree.set_machine("Amazon EC2", "p5.48xlarge")
    tree.remove("rdmap31s0")
    assert await judged(tree) == {"fail TooFewPorts"}
    for index in range(4, 31):
        tree.remove(f"rdmap{index}s0")
    assert await judged(tree) == {"warn PortsOffProfile"}
    assert await judged(tree, profile="aws-p5") == {"fail TooFewPorts"}


async def test_a_detected_system_at_half_speed_fails_unless_the_operator_expects_it(server):
    tree = server(rate=200)
    tree.set_machine("NVIDIA", "DGXH100")
    assert await judged(tree) == {f"fail PortSlow mlx5_{index}/1" for index in range(8)}
    assert await judged(tree, "8x200") == set()


async def test_lifetime_counters_prove_nothing_and_their_rise_does(server):
    tree = server()
    tree.set_counters("mlx5_3", link_downed=9, symbol_error=4000)
    monitor = watch(tree)
    assert concerns(await monitor.sweep()) == set()
    tree.set_counters("mlx5_3", link_downed=0, symbol_error=0)
    assert concerns(await monitor.sweep()) == set()
    tree.set_counters("mlx5_3", link_downed=1, symbol_error=7)
    expected = {"warn PortFlapping mlx5_3/1", "warn PortErrorsRising mlx5_3/1"}
    assert concerns(await monitor.sweep()) == expected
    tree.set_counters("mlx5_3", link_downed=3)
    assert "fail PortFlapping mlx5_3/1" in concerns(await monitor.sweep())
    assert concerns(await monitor.clear()) == set()


@pytest.mark.parametrize(
    ("card", "slot", "expected"),
    [
        ({"current_link_width": 8}, {}, "fail NicPcieDowntrained"),
        ({"current_link_speed": "16 GT/s"}, {}, "fail NicPcieDowntrained"),
        ({"current_link_speed": "16 GT/s"}, {"max_link_speed": "16 GT/s"}, "warn NicPcieLimited"),
        ({"current_link_speed": "Unknown", "current_link_width": 0}, {}, None),
    ],
)
async def test_a_nics_pcie_link_is_held_to_what_its_slot_allows(server, card, slot, expected):
    tree = server()
    write(tree.card("mlx5_3"), card)
    write(tree.card("mlx5_3").parent, slot)
    assert await judged(tree) == ({f"{expected} mlx5_3/1"} if expected else set())


async def test_roce_needs_a_v2_gid_in_any_slot_an_interface_that_is_up_and_the_same_mtu(server):
    tree = server(kind="roce")
    empty = ":".join(["0000"] * 8)
    write(
        tree.port("mlx5_0"), {"gids/3": empty, "gids/7": "fd00::7", "gid_attrs/types/7": "RoCE v2"}
    )
    write(tree.port("mlx5_1"), {"gids/3": empty})
    write(tree.port("mlx5_2"), {"gids/2": empty, "gids/3": empty})
    write(tree.root / "class/net", {"rail3/operstate": "down", "rail4/mtu": 1500})
    assert await judged(tree, "8x400") == {
        "fail RoceGidMissing mlx5_1/1",
        "fail RoceGidMissing mlx5_2/1",
        "fail NetdevDown mlx5_3/1",
        "warn RoceMtu mlx5_4/1",
    }


async def test_a_front_end_card_with_one_port_unaddressed_fails_only_if_it_is_expected(server):
    tree = server(ports=0)
    tree.add_roce("mlx5_0", "front0")
    tree.add_roce("mlx5_1", "front1", addressed=False)
    assert await judged(tree) == {"warn RoceGidMissing mlx5_1/1"}
    assert await judged(tree, "2x400") == {"fail RoceGidMissing mlx5_1/1"}


async def test_more_ethernet_ports_do_not_hide_the_expected_infiniband_ones(server):
    tree = server(ports=2)
    for index in (2, 3, 4):
        tree.add_roce(f"mlx5_{index}", f"front{index}")
    tree.set_port("mlx5_1", **DOWN)
    assert await judged(tree, "2x400") == {"fail PortDown mlx5_1/1"}


async def test_an_rdma_card_with_no_driver_is_mentioned(server):
    tree = server(ports=0)
    assert await judged(tree) == set()
    tree.add_pci("0002:01:00.0", {"vendor": "0x15b3", "class": "0x020700"})
    assert await judged(tree) == {"warn RdmaDriverMissing"}


async def test_a_plain_ethernet_card_is_not_taken_for_a_fabric(server):
    tree = server(ports=0)
    tree.add_roce("mlx5_0", "eno1", addressed=False, mtu=1500, rate=25)
    health = await watch(tree).sweep()
    assert (health.findings, health.inventory.fabric) == ((), None)


async def test_rails_whose_addresses_are_all_held_by_pods_only_warn(server):
    tree = server(ports=0)
    for index in range(4):
        tree.add_roce(f"mlx5_{index}", f"rail{index}", addressed=False)
    assert await judged(tree) == {f"warn RoceGidMissing mlx5_{index}/1" for index in range(4)}


async def test_a_captured_port_is_not_judged_by_this_hosts_interface_of_the_same_name(server):
    tree = server(ports=0)
    tree.add_roce("mlx5_0", "lo")
    write(tree.root / "class/net", {"lo/operstate": "down"})
    assert await judged(tree) == {"fail NetdevDown mlx5_0/1"}


async def test_efa_is_judged_by_its_counters_since_its_state_never_changes(server):
    tree, clock = server(kind="efa", ports=2), ControlledClock(speed=0, start=1000)
    readers = Readers(
        network=SysfsNetwork(tree.root, live=False, interface=None),
        host=SysfsHost(tree.root, proc=None),
    )
    monitor = Monitor(ProbeSettings(settle_seconds=0), readers, clock)
    await monitor.sweep()
    clock.advance(30)
    write(tree.device("rdmap0s0"), {"hw_counters/keep_alive_rcvd": 31})
    tree.set_counters("rdmap0s0", unresponsive_remote_events=2)
    expected = {"warn PortErrorsRising rdmap0s0/1", "warn EfaKeepAliveStalled rdmap1s0/1"}
    assert concerns(await monitor.sweep()) == expected


async def test_rails_follow_pcie_position_and_not_names(make_node):
    node = make_node(gpus=4, ports=0)
    for name, switch in (("mlx5_0", 2), ("mlx5_1", 0), ("mlx5_10", 1), ("mlx5_2", 3)):
        node.tree.add_port(name, switch=switch)
    monitor = node.monitor()
    rails = (await monitor.sweep()).inventory.rails
    assert [rail.nic for rail in rails] == ["mlx5_1", "mlx5_10", "mlx5_0", "mlx5_2"]
    node.tree.set_port("mlx5_0", **DOWN)
    assert (await monitor.sweep()).inventory.rails == rails


async def test_a_gpu_with_no_port_keeps_its_rails_number(make_node):
    node = make_node(gpus=3, ports=0)
    for switch in (0, 2):
        node.tree.add_port(f"mlx5_{switch}", switch=switch)
    inventory = (await node.monitor().sweep()).inventory
    assert inventory.rail_nics == ("mlx5_0", "", "mlx5_2")
    assert [rail.gpu_index for rail in inventory.rails] == [0, 1, 2]


@pytest.mark.parametrize(("cpus", "nics"), [((1, 0), ["ib1", "ib0"]), ((-1, -1), [])])
async def test_with_no_switches_in_sight_rails_follow_the_cpu(make_node, tmp_path, cpus, nics):
    node, tree = make_node(gpus=2, ports=0), Sysfs(tmp_path / "vm")
    for index in range(2):
        tree.add_gpu(index, numa_node=cpus[index])
        tree.add_port(f"ib{index}", numa_node=cpus[1 - index])
    rails = (await node.monitor(sysfs=tree.root).sweep()).inventory.rails
    assert [rail.nic for rail in rails] == nics


async def test_a_fifo_or_a_loop_of_links_does_not_stop_the_scan(server):
    tree = server(ports=1)
    tree.device("loop").symlink_to("loop")
    (tree.port("mlx5_0") / "counters/symbol_error").unlink()
    os.mkfifo(tree.port("mlx5_0") / "counters/symbol_error")
    assert overall((await watch(tree, "1x400").sweep()).findings) is Status.PASS


@pytest.fixture
def one_port_down(server):
    tree = server(gpus=0, ports=2, kind="roce")
    tree.set_port("mlx5_1", **DOWN)
    return tree


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    files=st.fixed_dictionaries(
        dict.fromkeys(
            ["rate", "phys_state", "counters/link_downed", "gids/3", "gid_attrs/ndevs/0"],
            st.binary(max_size=30) | st.text("0123456789.e-: ", max_size=40),
        )
    )
)
def test_garbage_in_a_ports_files_breaks_nothing_and_hides_no_other_port(one_port_down, files):
    tree = one_port_down
    write(tree.port("mlx5_0"), files)
    found = asyncio.run(judged(tree, "2x400"))
    assert "fail PortDown mlx5_1/1" in found


async def test_a_gpus_own_nic_that_is_down_fails_with_no_expectation_and_a_spare_does_not(server):
    tree = server()
    tree.add_port("mlx5_8", switch=5, **DOWN)
    tree.set_port("mlx5_3", **DOWN)
    assert await judged(tree) == {"fail PortDown mlx5_3/1", "warn PortInDoubt mlx5_8/1"}


async def test_a_server_that_is_half_cabled_has_no_port_at_fault(server):
    tree = server()
    for port in range(0, 8, 2):
        tree.set_port(f"mlx5_{port}", **DOWN)
    assert {one.split()[0] for one in await judged(tree)} == {"warn"}


def unplug(tree, *ports):
    for port in ports:
        tree.set_counters(f"mlx5_{port}", link_downed=1, port_rcv_data=72)
        tree.set_port(f"mlx5_{port}", **DOWN)


@pytest.mark.parametrize("machine", ["Server", "DGXH100"])
@pytest.mark.parametrize("down", [range(4), range(8)], ids=["half", "all"])
async def test_ports_that_carried_data_before_the_agent_started_are_no_spares(
    server, machine, down
):
    tree = server()
    tree.set_machine("NVIDIA", machine)
    unplug(tree, *down)
    assert await judged(tree) == {f"fail PortDown mlx5_{port}/1" for port in down}


async def test_ports_that_were_unplugged_on_purpose_can_be_released(server):
    tree = server()
    unplug(tree, 0, 2, 4, 6)
    assert await judged(tree, "4x400") == set()
    assert overall((await watch(tree).clear()).findings) is Status.WARN


async def test_an_unplugged_port_that_no_gpu_needs_is_no_failure(server):
    tree = server()
    tree.add_port("mlx5_8", switch=5)
    tree.add_port("mlx5_9")
    unplug(tree, 8, 9)
    assert overall((await watch(tree).sweep()).findings) is Status.WARN


async def test_a_crash_that_empties_the_probes_file_does_not_erase_the_ports(server, tmp_path):
    tree = server()
    await watch(tree, state_dir=tmp_path).sweep()
    (tmp_path / "probes.json").write_bytes(b"")
    for port in range(4):
        tree.remove(f"mlx5_{port}")
    assert await judged(tree, state_dir=tmp_path) == {"fail TooFewPorts"}


async def test_a_missing_port_is_named_by_the_gpu_that_it_was_beside(server):
    tree = server()
    tree.remove("mlx5_3")
    (finding,) = (await watch(tree, "8x400").sweep()).findings
    assert (finding.code, gpu_address(3) in finding.message) == ("TooFewPorts", True)


async def test_counters_that_cannot_be_read_are_admitted(server):
    tree = server()
    shutil.rmtree(tree.port("mlx5_3") / "counters")
    readers = Readers(network=SysfsNetwork(tree.root, live=True, interface=None))
    health = await Monitor(ProbeSettings(), readers).sweep()
    assert concerns(health) == {"warn PortCountersUnread"}


@pytest.mark.parametrize(
    ("extra", "down", "failures"),
    [
        ([], [3, 5], {"fail PortDown mlx5_3/1", "fail PortDown mlx5_5/1"}),
        ([1], [8], set()),
        ([1], [3, 8], {"fail TooFewPorts"}),
        ([0, 1, 2, 3], [11], set()),
    ],
)
async def test_a_switch_with_two_gpus_needs_two_ports_and_no_more(tmp_path, extra, down, failures):
    tree = Sysfs(tmp_path / "sys")
    for gpu in range(8):
        tree.add_gpu(gpu, switch=gpu // 2)
    for port, switch in enumerate([*(gpu // 2 for gpu in range(8)), *extra]):
        tree.add_port(f"mlx5_{port}", switch=switch, **DOWN if port in down else {})
    assert {one for one in await judged(tree) if one.startswith("fail")} == failures


async def test_a_gpus_own_nic_that_is_gone_is_no_milder_than_one_that_is_down(server):
    tree = server()
    tree.remove("mlx5_3")
    (finding,) = (await watch(tree).sweep()).findings
    assert (finding.code, gpu_address(3) in finding.message) == ("TooFewPorts", True)


async def test_an_addressed_front_end_port_does_not_fail_rails_that_pods_hold(server):
    tree = server(ports=0)
    for port in range(8):
        tree.add_roce(f"mlx5_{port}", f"rail{port}", switch=port, addressed=False)
    tree.add_roce("mlx5_8", "front0")
    assert {one.split()[0] for one in await judged(tree)} == {"warn"}


async def test_flaps_are_read_from_whichever_counter_moves(server):
    tree = server(kind="roce")
    monitor = watch(tree)
    for flaps in (0, 3):
        write(tree.port("mlx5_3") / "hw_counters", {"link_downed": flaps})
        health = await monitor.sweep()
    assert concerns(health) == {"fail PortFlapping mlx5_3/1"}
