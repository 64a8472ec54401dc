"""What scontrol prints, and topology.yaml."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.topology import slurm, slurm_yaml
from seatrial_aggregator.topology.files import read_topology
from seatrial_common.errors import InputError
from tests.support.needs import samples

SHOWN_TREE = """\
[root@head ~]# scontrol show topology
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[0-2] Switches=a,b,spare
SwitchName=a Level=0 LinkSpeed=1 Nodes=n[0-1]
SwitchName=b Level=0 LinkSpeed=1 Nodes=n2
SwitchName=spare Level=0 LinkSpeed=1 Nodes=(null)
"""
SHOWN_BLOCKS = """\
BlockName=a BlockIndex=0 Nodes=n[0-1] BlockSize=2
BlockName=b BlockIndex=1 Nodes=n2 BlockSize=2
AggregatedBlock=a,b BlockIndex=2 Nodes=n[0-2] BlockSize=4
"""
TREE = """\
- topology: fat
  tree:
    switches:
      - {switch: top, children: "a,b"}
      - switch: a
        nodes: n[0-1]
      - switch: b
        nodes: [n2]
"""
BLOCKS = """\
- topology: nvl
  block:
    block_sizes: [2, 4]
    blocks:
      - block: a
        nodes: n[0-1]
      - block: b
        nodes: n2
"""
FLAT = "- topology: none\n  flat: true\n"
DEFAULT = "  cluster_default: true\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "topology").write_text(text)
        return read_topology(tmp_path / "topology").domains

    return read


@pytest.mark.parametrize(
    ("text", "top"),
    [
        (SHOWN_TREE, "top"),
        (SHOWN_BLOCKS, "a..b"),
        (TREE + BLOCKS, "top"),
        (TREE + BLOCKS + DEFAULT, "a..b"),
        (FLAT + DEFAULT + TREE, "top"),
        ("- topology: new\n  ring: {}\n" + BLOCKS + DEFAULT, "a..b"),
    ],
)
def test_each_form_places_the_nodes(read, text, top):
    assert read(text) == {"n0": (top, "a"), "n1": (top, "a"), "n2": (top, "b")}


def test_a_flat_topology_places_none(read):
    assert read(FLAT) == {}


@pytest.mark.parametrize(
    "text",
    [
        SHOWN_TREE.replace("Nodes=n2", "Nodes=(null)"),
        SHOWN_TREE.partition("SwitchName=b")[0],
        TREE.replace("children", "child"),
        TREE.replace("a,b", "a,c"),
        BLOCKS.replace("n2", "n1"),
        "- topology: new\n  ring: {}\n",
    ],
)
def test_a_mistake_is_refused(read, text):
    with pytest.raises(InputError):
        read(text)


@pytest.mark.parametrize("name", ["topology-scontrol-tree.txt", "topology-slurm.yaml"])
def test_the_samples(name):
    domains = read_topology(samples("field") / name).domains
    assert (domains["w-1"], domains["w-2"]) == (("core", "lf-a"), ("core", "lf-b"))


@given(st.lists(st.sampled_from((SHOWN_TREE + SHOWN_BLOCKS + TREE + BLOCKS + FLAT).splitlines())))
def test_any_lines_are_read_or_refused(lines):
    for form in (slurm, slurm_yaml):
        with contextlib.suppress(InputError):
            assert all(form.parse("\n".join(lines)).domains.values())
