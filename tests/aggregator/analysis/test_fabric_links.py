"""Listings of InfiniBand links and of their error counters."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seatrial_aggregator.analysis.fabric_joins import join_fabric_files, with_switch_ports
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.report import analyze
from seatrial_aggregator.topology.files import read_topology
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from tests.support.infiniband import iblinkinfo, ibnetdiscover, ibqueryerrors, rail_optimised
from tests.support.needs import samples

KNOWN = LogExpectations()
tools = pytest.mark.parametrize("tool", [ibnetdiscover, iblinkinfo])
quick = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(text, ports=None):
        (tmp_path / "fabric").write_text(text)
        known = LogExpectations(ports=ExpectedPorts.parse(ports)) if ports else KNOWN
        return analyze([tmp_path / "fabric"], expectations=known).files[0]

    return read


def faults(file):
    keys = ("code", "switch", "port", "node", "nic", "peer", "peerPort")
    return {
        tuple(
            fault[key] for key in keys if fault[key] and not (fault["node"] and key == "peerPort")
        )
        for fault in file.reading.details["linkFaults"]
    }


def at_rate(cables, end, rate):
    return cables | {end: (*cables[end][:2], rate)}


@tools
def test_a_sound_fabric_with_unused_ports_passes(read, tool):
    file = read(tool(rail_optimised()))
    assert (file.kind, file.status, faults(file)) == (tool.__name__, "pass", set())


@tools
@quick
@given(
    st.sampled_from(sorted(rail_optimised())), st.sampled_from(["1xNDR", "2xNDR", "4xHDR", None])
)
def test_any_one_slow_or_pulled_cable_is_named_alone(read, tool, end, rate):
    cables = at_rate(rail_optimised(), end, rate)
    far, far_port, _ = cables[end] if rate else cables.pop(end)
    other = far.split() if " " in far else (far, far_port)
    file = read(tool(cables))
    assert faults(file) == {("LinkSlow" if rate else "LinkMissing", *end, *other)}
    assert file.status == "fail"


@tools
def test_cables_swapped_between_units_are_miscabled(read, tool):
    cables, one, other = rail_optimised(), ("u1-rail2", 1), ("u2-rail2", 3)
    cables[one], cables[other] = cables[other], cables[one]
    assert faults(read(tool(cables))) == {
        ("LinkMiscabled", *one, "gpu-0007", "mlx5_2"),
        ("LinkMiscabled", *other, "gpu-0001", "mlx5_2"),
    }


@tools
def test_an_uplink_in_the_wrong_spine_is_miscabled(read, tool):
    cables = rail_optimised() | {("u1-rail1", 18): ("spine0", 20, "4xNDR")}
    assert faults(read(tool(cables))) == {("LinkMiscabled", "u1-rail1", 18, "spine0", 20)}


@tools
def test_a_leaf_that_is_absent_is_named_and_its_hosts_are_not_blamed(read, tool):
    file = read(tool({end: far for end, far in rail_optimised().items() if end[0] != "u2-rail3"}))
    assert faults(file) == {("SwitchMissing", "u2-rail3", "mlx5_3")}
    assert (file.status, file.reading.hosts) == ("fail", {})


@tools
def test_other_kinds_of_host_are_no_fault(read, tool):
    cables = rail_optimised() | {
        ("u1-rail0", 9): ("store1 mlx5_0", 1, "4xNDR"),
        ("u1-rail1", 9): ("store2 mlx5_0", 1, "4xNDR"),
        ("spine0", 22): ("ufm mlx5_0", 1, "4xNDR"),
        ("spine1", 23): ("Mellanox Technologies Aggregation Node", 1, "1xHDR"),
    }
    assert read(tool(cables)).status == "pass"
    assert read(tool(cables | {("u2-rail0", 9): ("login mlx5_0", 1, "4xEDR")})).status == "warn"


@pytest.mark.parametrize(
    ("ports", "status"), [("4x400", "pass"), ("4x800", "fail"), ("8x400", "fail")]
)
def test_every_host_is_held_to_the_expected_ports(read, ports, status):
    assert read(ibnetdiscover(rail_optimised()), ports).status == status


@tools
@quick
@given(st.floats(0, 0.97))
def test_a_listing_that_is_cut_off_neither_passes_nor_blames(read, tool, share):
    text = tool(rail_optimised())
    assert read(text[: int(share * len(text))]).status == "unknown"


@tools
def test_a_later_run_in_the_same_file_is_judged_alone(read, tool):
    pulled = {end: far for end, far in rail_optimised().items() if end != ("u2-rail3", 18)}
    file = read(tool(rail_optimised()) + tool(pulled))
    assert faults(file) == {("LinkMissing", "u2-rail3", 18, "spine1", 8)}


def test_a_query_that_timed_out_is_followed_to_its_port(read):
    text = "# Initiated from node 0000000000000001 port 0000000000000001\n"
    text += "umad (DR path slid 0; dlid 0; 0,1,17,12 Attr 0x11:0) bad status 110\n"
    assert faults(read(text + ibnetdiscover(rail_optimised()))) == {("NoAnswer", "spine0", 12)}


def test_a_link_that_waits_for_the_subnet_manager_fails(read):
    file = read(iblinkinfo(rail_optimised()).replace("Active", "Initialize", 1))
    assert faults(file) == {("LinkNotActive", "u1-rail0", 1, "gpu-0001", "mlx5_0")}


@pytest.mark.parametrize(
    ("counters", "status"),
    [
        ({"PortXmitWait": 900, "VL15Dropped": 4, "PortXmitDiscards": 2}, "pass"),
        ({"LinkDownedCounter": 9}, "warn"),
        ({"SymbolErrors": 70}, "warn"),
        ({"LinkDownedCounter": 9, "SymbolErrorCounter": 70}, "fail"),
    ],
)
def test_counters_are_judged_by_what_they_count(read, counters, status):
    assert read(ibqueryerrors("u1-rail1", 3, **counters)).status == status


@pytest.mark.parametrize(
    "text",
    [
        ibqueryerrors("u1-rail1", 3, PortXmitWait=5).partition("##")[0],
        ibqueryerrors("u1-rail1", 3, PortXmitWait=5) + "##    2 PMA query failures\n",
        "## Summary: 0 nodes checked, 0 bad nodes found\n## 0 ports checked, 0 ports have errors\n",
        "# Port counters: Lid 4 port 1\nSymbolErrorCounter:......0\n",
        "perfquery: iberror: failed: classportinfo query\n",
    ],
)
def test_counters_that_were_not_all_read_never_pass(read, text):
    assert read(text).status == "unknown"


def test_a_listing_or_the_topology_gives_an_erroring_port_its_host(read, tmp_path):
    errors = ibqueryerrors("u1-rail1", 3, SymbolErrorCounter=70)
    links = iblinkinfo(rail_optimised())
    files = [read(errors), read(links)]
    topology = read_topology(tmp_path / "fabric")
    for file in (
        join_fabric_files(files, None)[0],
        join_fabric_files(files[:1], topology)[0],
        read(links + errors),
    ):
        [port] = file.reading.details["portErrors"]
        assert (port["node"], port["nic"]) == ("gpu-0003", "mlx5_1")
        assert [finding.code for finding in file.reading.hosts["gpu-0003"]] == ["PortErrors"]


def test_the_verdict_names_the_switch_ports_of_failed_hosts(tmp_path):
    cables = at_rate(at_rate(rail_optimised(), ("u1-rail1", 2), "1xNDR"), ("u2-rail0", 4), "4xEDR")
    (path := tmp_path / "fabric").write_text(ibnetdiscover(cables))
    verdict = with_switch_ports(analyze([path]).verdict, read_topology(path))
    ports = {n.name: [(at.switch, at.port) for at in n.switch_ports] for n in verdict.failed}
    assert ports == {"gpu-0002": [("u1-rail1", 2)], "gpu-0008": [("u2-rail0", 4)]}


SMALL = rail_optimised(hosts=2, rails=2)
LINES = (ibnetdiscover(SMALL) + iblinkinfo(SMALL) + ibqueryerrors("a", 1, LinkDowned=4)).split("\n")


@quick
@given(st.lists(st.sampled_from(LINES) | st.text('[]=(" 019SHx-'), max_size=80))
def test_any_lines_read_without_error(read, lines):
    assert read("\n".join(lines)).reading.findings


SLOW = {
    ("LinkSlow", "su1-rail2", 3, "gpu-03", "mlx5_2"),
    ("LinkSlow", "su2-rail1", 6, "spine2", 6),
}
PULLED = {
    ("LinkMissing", "su2-rail1", 2, "gpu-06", "mlx5_1"),
    ("LinkMissing", "su1-rail2", 5, "spine1", 3),
}
SWAPPED = {
    ("LinkMiscabled", "su1-rail1", 2, "gpu-02", "mlx5_0"),
    ("LinkMiscabled", "su1-rail0", 2, "gpu-02", "mlx5_1"),
}


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("ibnetdiscover", set()),
        ("iblinkinfo", set()),
        ("ibnetdiscover-unlinked", PULLED),
        ("iblinkinfo-unlinked", PULLED),
        ("ibnetdiscover-rails-swapped", SWAPPED),
        ("ibnetdiscover-silent-switch", SWAPPED | {("SwitchMissing", "su2-rail0", "mlx5_0")}),
    ],
)
def test_the_real_tools_listings(name, more):
    assert faults(analyze([samples("ibsim") / f"{name}.txt"]).files[0]) == SLOW | more


def test_the_real_tools_counters():
    names = ("ibqueryerrors-clean", "ibqueryerrors", "perfquery", "ibnetdiscover")
    read = [analyze([samples("ibsim") / f"{name}.txt"]).files[0] for name in names]
    clean, *erroring, _ = join_fabric_files(read, None)
    assert clean.status == "pass"
    for file in erroring:
        [port] = file.reading.details["portErrors"]
        place = port["switch"], port["port"], port["node"], port["nic"]
        assert (file.status, place) == ("fail", ("su2-rail3", 2, "gpu-06", "mlx5_3"))
