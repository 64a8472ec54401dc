import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.topology import hostlist, ibnetdiscover, slurm, table
from seatrial_aggregator.topology.files import read_topology
from seatrial_aggregator.topology.hostlist import expand
from seatrial_aggregator.topology.labels import ZONE_KEY, Topology
from seatrial_common.errors import InputError

TABLE = "node,block,rack\nn0,a,r0\nn1,a,r1\nn2,b,r2\n"
PLACES = {"n0": ("a", "r0"), "n1": ("a", "r1"), "n2": ("b", "r2")}
TREE = """\
# Two racks
SwitchName=r0 Nodes=n[0-1]  # first
switchname=r1 nodes=n2,\\
n3 LinkSpeed=400
SwitchName=core Switches=r[0-1]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "fabric").write_text(text, encoding)
        return read_topology(tmp_path / "fabric")

    return read


def discovered(cables):
    """ibnetdiscover's output for cables between descriptions. An adapter's has a space."""
    names = dict.fromkeys(end for cable in cables for end in cable)
    ids = {name: f"{'H' if ' ' in name else 'S'}-{n:016x}" for n, name in enumerate(names)}
    said = {name: name if " " in name else f"MF0;{name}:MQM9700/U1" for name in names}
    lines = ["#", "# Topology file: generated on Fri Jan  2 03:04:05 2026", "#"]
    for name in names:
        kind = "Ca" if " " in name else "Switch"
        lines += ["", "vendid=0x2c9", f'{kind}\t65 "{ids[name]}"\t\t# "{said[name]}"']
        peers = [b if a == name else a for a, b in cables if name in (a, b)]
        for port, peer in enumerate(peers, 1):
            own, lid = ("(a1b2) ", "lid 9 lmc 0 ") if kind == "Ca" else ("", "")
            lines.append(f'[{port}]{own}\t"{ids[peer]}"[1]\t\t# {lid}"{said[peer]}" lid 4 4xNDR')
    return "\n".join(lines)


def rail_optimised():
    cables = [(f"n{n} mlx5_{rail}", f"u{n // 3}-rail{rail}") for n in range(6) for rail in range(4)]
    cables += [(f"u{u}-rail{r}", f"spine{s}") for u in (0, 1) for r in range(4) for s in (0, 1)]
    return [*cables, ("Mellanox Technologies Aggregation Node", "spine0")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8"),
        (TABLE.replace("\n", "\r\n").replace(",", ";"), "utf-8-sig"),
        (TABLE.replace(",", "\t"), "utf-16"),
        ("Hall 2\n\n" + TABLE.replace(",", " , ").replace("node", '"Host Name"') + ",,\n", "utf-8"),
        ("node,#owner,block,rack,Notes\nn0,x,a,r0,new\nn1,,a,r1,\nn2,y,b,r2\n", "utf-8"),
        ("rack,block,node\nr0,a,n0\nr1,a,n1\nr2,b,n2\n", "utf-8"),
    ],
)
def test_a_table_reads_however_it_was_saved(read, text, encoding):
    topology = read(text, encoding)
    assert (topology.domains, topology.zones) == (PLACES, {})


def test_a_table_can_give_zones_and_lists_of_nodes(read):
    topology = read('nodes,zone,rack\n"n[0,1]",east,r0\nn2,west,r0\n')
    assert topology.domains == dict.fromkeys(PLACES, ("r0",))
    assert topology.zones == {"n0": "east", "n1": "east", "n2": "west"}


@pytest.mark.parametrize("other", ["east hall", "EAST  Hall", "EastHall", "East\u00a0Hall"])
def test_names_that_differ_in_case_or_spacing_are_one_name(read, other):
    topology = read(f"node,zone,rack\nn0,East Hall,Rack 1\nn1,{other},rack1\nN1,{other},RACK 1\n")
    assert (topology.domains, topology.zones) == (dict.fromkeys(["n0", "n1"], ("Rack 1",)), {})


def test_a_space_between_numbers_tells_names_apart(read):
    assert len(set(read("node,rack\nn0,1 12\nn1,11 2\n").domains.values())) == 2


def test_a_host_is_one_host_in_any_case_and_so_is_a_labelled_zone(read):
    tree = read("SwitchName=a Nodes=gpu1\nSwitchName=b Nodes=GPU1\n")
    cabled = read(discovered([("gpu1 mlx5_0", "a"), ("GPU1 mlx5_1", "b")]))
    assert tree.domains == cabled.domains == {"gpu1": ("a+1",)}
    assert len({Topology().zone("n", {ZONE_KEY: zone}) for zone in ("East", "east")}) == 1


def test_a_node_is_found_with_or_without_its_dns_domain(read):
    topology = read("node,rack\nn0.hall.example,r0\nn1,r1\n")
    assert [topology.place(name) for name in ("n0", "n1.hall.example", "n2")] == [
        (("r0",), ""),
        (("r1",), ""),
        None,
    ]


def test_a_slurm_tree_gives_each_nodes_switches(read):
    topology = read(TREE)
    assert topology.domains == {f"n{n}": ("core", f"r{n // 2}") for n in range(4)}
    assert not topology.zones


def test_separate_trees_are_separate_zones(read):
    zones = read(TREE + "SwitchName=island Nodes=n4\n").zones
    assert zones["n0"] == zones["n3"] != zones["n4"]


def test_slurm_blocks_nest_by_their_sizes(read):
    blocks = "".join(f"BlockName=b{n} Nodes=n[{2 * n}-{2 * n + 1}]\n" for n in range(3))
    topology = read(blocks + "BlockSizes=2,4\n")
    assert [topology.domains[f"n{n}"] for n in (0, 3, 4)] == [
        ("b0..b1", "b0"),
        ("b0..b1", "b1"),
        ("b2..b2", "b2"),
    ]


def test_host_lists_keep_their_padding_and_multiply():
    assert expand("g[08-10,3],r[1-2]n[0-1]x,login") == [
        *("g08", "g09", "g10", "g3"),
        *("r1n0x", "r1n1x", "r2n0x", "r2n1x", "login"),
    ]


def test_nodes_that_share_a_set_of_leaves_are_one_domain(read):
    topology = read(discovered(rail_optimised()))
    assert topology.domains == {f"n{n}": ("spine0+1", f"u{n // 3}-rail0+3") for n in range(6)}
    assert not topology.zones


def test_a_loose_or_stray_cable_moves_no_node(read):
    cables = [c for c in rail_optimised() if c[0] not in ("n0 mlx5_0", "n4 mlx5_2")]
    cables.append(("n4 mlx5_2", "u0-rail2"))
    assert read(discovered(cables)) == read(discovered(rail_optimised()))


def test_a_plane_for_each_rail_is_one_fabric_and_another_subnet_is_not(read):
    planes = [(f"n{n} mlx5_{rail}", f"rail{rail}") for n in range(2) for rail in range(2)]
    zones = read(discovered(planes) + "\n").zones
    assert not zones
    zones = read(discovered([*planes, ("n2 mlx5_0", "other")])).zones
    assert zones["n0"] == zones["n1"] != zones["n2"]


def test_the_port_list_reads_and_factory_names_give_way_to_guids(read):
    lines = [
        f"CA {n} 1 0x0{n} 4x NDR - SW 9 {n} 0xa{n // 2} ( 'n{n} HCA-1' - 'Quantum Mellanox' )"
        for n in range(3)
    ]
    assert read("\n".join(lines)).domains == {"n0": ("0xa0",), "n1": ("0xa0",), "n2": ("0xa1",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "header such as"),
        ("n0,a\nn1,b\n", "header such as"),
        ("node,rack,owner\nn0,r0,x\n", "line 1: is the column 'owner' a level"),
        ("node,rack\n", "names no nodes"),
        (TABLE + "n0,b,r2\n", "line 5: n0 is listed twice"),
        (TABLE + "N0,b,r2\n", "line 5: n0 is listed twice"),
        (TABLE + "n3,b\n", "line 5: 2 cells under 3"),
        (TABLE + "$(reboot),a,r0\n", "line 5: .* is not a name"),
        ("SwitchName=a Node=n0\n", "line 1: unknown key 'Node'. Did you mean 'Nodes'"),
        ("SwitchName=a Nodes=n[0-3\n", "line 1: .* is not a name"),
        ("SwitchName=a Nodes=n[3-0]\n", "low to high"),
        ("SwitchName=a Nodes=n[0-999999999999]\n", "limit of 200,000"),
        ("SwitchName=a Nodes=n" + "[0-9]" * 100, "limit of 200,000"),
        (TREE + "SwitchName=r0 Nodes=n9\n", "line 6: 'r0' is defined twice"),
        (TREE + "SwitchName=top Switches=cor\n", "'cor' is listed under another"),
        (TREE + "Include more.conf\n", "Include is not followed"),
        ("SwitchName=a Nodes=n0 Switches=b\nSwitchName=b Switches=a\n", "loop"),
        ("BlockName=a Nodes=n0\nBlockName=b Nodes=n0\n", "n0 is in blocks a and b"),
        (discovered(rail_optimised())[:3000], "cut off"),
        (discovered([("MT4129 ConnectX7 Mellanox Technologies", "leaf")]), "rdma-ndd"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=f"fabric: .*{message}"):
        read(text)


def test_a_range_that_is_repeated_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(hostlist, "MAX_MENTIONS", 2000)
    with pytest.raises(InputError, match=r"line 22: .* limit of 2,000 "):
        read("node,rack\n" + "n[1-100],r\n" * 2000)


LINES = [*TABLE.split("\n"), *TREE.split("\n"), *discovered([("n0 a", "leaf")]).split("\n")]


@given(st.lists(st.sampled_from(LINES) | st.text('n0-[],="\\ \t#')))
def test_any_text_gives_a_topology_or_an_input_error(lines):
    for form in (table, slurm, ibnetdiscover):
        with contextlib.suppress(InputError):
            topology = form.parse("\n".join(lines))
            assert topology.zones.keys() <= topology.domains.keys()
