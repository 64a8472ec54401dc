import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.kube.cluster.pools import Pool, Pools, Unrouted, read_declaration
from seatrial_catalog.spec.certification import Target

POOL = "seatrial.dev/pool"
B = Pool(name="b", namespace="seatrial-b", node_selector={"hall": "b"})
NODES = {
    "a1": Listing({"hall": "a"}),
    "b1": Listing({"hall": "b"}),
    "b-login": Listing({"hall": "b"}, has_gpus=False),
    "login": Listing({}, has_gpus=False),
}


@pytest.mark.parametrize(
    ("target", "outcome"),
    [
        (Target(node_names=("a1",)), "default"),
        (Target(node_selector={POOL: "default"}), "default"),
        (Target(node_selector={"hall": "b"}), "b"),
        (Target(node_selector={POOL: "b", "known-to": "agents"}), "b"),
        (Target(), Unrouted.SEVERAL_POOLS),
        (Target(node_names=("typo",)), Unrouted.NO_POOL),
    ],
)
def test_the_first_release_has_what_no_pool_selects_unless_it_is_a_pool(target, outcome):
    route = Pools("seatrial", [B]).route(target, NODES)
    assert (route.name if isinstance(route, Pool) else route.reason) == outcome


def test_with_no_pool_every_run_goes_to_the_one_aggregator():
    assert Pools("home").route(Target(node_names=("typo",)), NODES).namespace == "home"


def test_a_node_without_gpus_is_not_missed_by_the_pools():
    index = Pools("seatrial-b", [B]).index(NODES)
    assert (index.members, [one.name for one in index.unassigned]) == ({"b": ("b1",)}, ["a1"])


TEXT = st.text(max_size=3)
JSON = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["1", "2"]), JSON.map(json.dumps) | TEXT)
def test_a_declaration_is_read_whole_or_not_at_all(format_, selector):
    data = {"format": format_, "namespace": "n", "nodeSelector": selector}
    pool = read_declaration({"metadata": {"name": "x", "labels": {POOL: "a"}}, "data": data})
    assert pool is None or (format_ == "1" and pool.node_selector == json.loads(selector) != {})
