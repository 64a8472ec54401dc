import pytest

from seatrial_aggregator.fleet.health.peers import compare_with_peers
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_catalog.results.host import HostParts, SharedMount, SiteReading

TIB2 = 2 << 20


def found(usual, *odd, nodes=20, machine="Dell XE9680"):
    hosts = [usual | one for one in odd] + [usual] * (nodes - len(odd))
    inventories = (Inventory(hardware="h", machine=machine, host=HostParts(**one)) for one in hosts)
    healths = {f"n{n}": NodeHealth(inventory=one) for n, one in enumerate(inventories)}
    findings = compare_with_peers(healths)
    return [f"{name} {one.status} {one.code}" for name in findings for one in findings[name]]


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"memory_mib": TIB2 - 4096}, []),
        ({"memory_mib": TIB2 * 2}, []),
        ({"memory_mib": TIB2 * 31 // 32, "dimms": 31}, ["n0 fail DimmMissing"]),
        ({"memory_mib": TIB2 * 31 // 32, "dimms": None}, ["n0 fail DimmMissing"]),
        ({"memory_mib": TIB2 * 31 // 32}, ["n0 warn LessMemoryThanPeers"]),
        ({"memory_mib": TIB2 // 2, "dimms": 16}, ["n0 warn LessMemoryThanPeers"]),
        (
            {"memory_mib": TIB2 * 7 // 8, "dimms": 1, "is_virtual": True},
            ["n0 warn LessMemoryThanPeers"],
        ),
        ({"nvme_drives": 7}, ["n0 warn FewerNvmeDrivesThanPeers"]),
        ({"cpus": 112}, ["n0 warn FewerCpusThanPeers"]),
        ({"governors": ("ondemand",)}, ["n0 warn OddCpuGovernor"]),
        ({"governors": ("performance",)}, []),
    ],
)
def test_a_host_is_compared_with_similar_ones(odd, expected):
    usual = {"memory_mib": TIB2, "dimms": 32, "nvme_drives": 8, "cpus": 224}
    assert found(usual | {"governors": ("schedutil",)}, odd) == expected


def test_less_memory_is_no_fault_where_it_may_be_a_choice():
    usual, short = {"memory_mib": TIB2}, {"memory_mib": TIB2 * 7 // 8}
    assert found(usual, short, nodes=2) == []
    assert found(usual, short, machine=None) == ["n0 warn LessMemoryThanPeers"]
    assert {one.split()[1] for one in found(usual, *[short] * 5)} == {"warn"}
    assert {one.split()[1] for one in found(usual, *[short] * 2)} == {"fail"}


def test_a_shared_mount_is_a_nodes_fault_only_where_the_others_reach_it():
    up, doubt, down = (
        {"shared_mounts": (SharedMount("/data", state),)} for state in ("up", "in-doubt", "down")
    )
    assert found(up, down) == ["n0 fail MountDownAlone"]
    assert found(up, doubt) == found(down) == found(doubt, down) == found(up, *[down] * 5) == []


@pytest.mark.parametrize(
    ("better", "value", "warns"),
    [("higher", 80, True), ("higher", 90, False), ("lower", 80, False), ("lower", 120, True)],
)
def test_a_site_metric_that_is_worse_than_its_peers_warns(better, value, warns):
    usual, odd = (
        {"site_readings": (SiteReading("c", "m", n, better, 0.15),)} for n in (100, value)
    )
    assert found(usual, odd) == ["n0 warn WorseThanPeers"] * warns


def test_nodes_whose_own_server_is_down_are_not_blamed_by_another_servers():
    up, down, elsewhere, unmounted = (
        {"shared_mounts": (SharedMount("/data", *one),)}
        for one in [("up", "a"), ("down", "a"), ("down", "b"), ("down", None)]
    )
    assert found(up, *[elsewhere] * 4, nodes=40) == []
    assert found(up, down, *[elsewhere] * 3, nodes=40) == ["n0 fail MountDownAlone"]
    assert found(up, unmounted) == ["n0 fail MountDownAlone"]


def test_a_node_without_a_site_check_that_most_run_warns():
    runs, lacks = {"site_checks": ("fans",)}, {"site_checks": None}
    assert found(runs, lacks) == ["n0 warn SiteCheckNotRun"]
    assert found(lacks, runs) == found(runs) == []
