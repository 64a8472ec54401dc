"""The simulator itself: its fabric, its input, and its comparison."""

from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.protocol.trials import Assignment
from seatrial_catalog.results.faults import FabricFault, FailedNode
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.verdict import OpenNode, Oversubscription
from seatrial_common.errors import InputError
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import compare
from seatrial_simulator.fabric import Fabric, SimulatedTrial
from seatrial_simulator.faults import SPINES, UPLINKS, FaultKind, PlantedFault
from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.support.simulated import certify, certify_exactly, fleet, trials


def trial(cluster, numbers, *, collective="all_reduce", rail=None):
    local = 8 if rail is None else 1
    assignment = Assignment(
        id={},
        workload={"collective": {"collective": collective, "minBytes": "8G", "maxBytes": "8G"}},
        timeout=60,
        local_ranks=local,
        world_size=local * len(numbers),
        rendezvous={"address": "127.0.0.1", "port": 29400},
        rail=rail,
    )
    return SimulatedTrial(
        assignment, tuple(cluster.nodes[f"gpu-{number:04}"] for number in numbers)
    )


def bandwidths(scenario, *groups, **how):
    cluster = Cluster(scenario)
    together = [trial(cluster, group, **how) for group in groups]
    return list(map(Fabric(scenario, cluster.faults, together).bus_bandwidth, together))


@pytest.mark.parametrize(
    ("hardware", "numbers", "how", "published"),
    [
        ("h100-ib", range(1, 11), {}, 321),
        ("h100-ib", (1, 2), {"collective": "alltoall"}, 92),
        ("h100-ib", (1, 2), {"rail": 0}, 48.9),
        ("a100-ib", (1, 2), {}, 187),
    ],
)
def test_healthy_hardware_is_near_its_published_bandwidth(hardware, numbers, how, published):
    [simulated] = bandwidths(fleet(10, hardware=hardware), numbers, **how)
    assert simulated == pytest.approx(published, rel=0.06)


def test_an_uplink_that_is_short_of_capacity_slows_only_trials_that_share_it():
    scenario = fleet(8, "thin-uplink:domain=rack-1")
    [healthy] = bandwidths(scenario, (1, 2))
    assert bandwidths(scenario, (1, 5), (2, 6), (3, 4)) == [healthy] * 3
    shared = bandwidths(scenario, (1, 5), (2, 6), (3, 7), (4, 8))
    assert shared == pytest.approx([healthy / 2] * 4, rel=0.03)


def test_a_ring_in_the_wrong_order_loads_an_oversubscribed_uplink_more():
    scenario = fleet(8, oversubscription=4)
    [ordered] = bandwidths(scenario, range(1, 9))
    [interleaved] = bandwidths(scenario, (1, 5, 2, 6, 3, 7, 4, 8))
    assert interleaved == pytest.approx(ordered / 4, rel=0.03)


def shares(*faults, distance, count=4, rail=5, **fields):
    """Of the first nodes, each in a single-rail pair with the node that far along."""
    pairs = [(number, number + distance) for number in range(1, count + 1)]
    scenario = fleet(24, *faults, **{"racks_per_block": 2} | fields)
    [healthy] = bandwidths(fleet(2), (1, 2), rail=rail)
    return {round(one / healthy, 2) for one in bandwidths(scenario, *pairs, rail=rail)}


def test_one_leafs_uplink_is_loaded_by_the_trials_of_its_own_rail_alone():
    thin = "thin-uplink:domain=rack-1,rail=5"
    assert shares(thin, distance=4) == {0.5}
    assert shares(thin, distance=4, count=2) == shares(thin, distance=4, rail=4) == {1}
    cluster = Cluster(fleet(8))
    cluster.run([trial(cluster, (n, n + 4), rail=rail) for n in (1, 2, 3) for rail in range(8)])
    assert cluster.rounds[0].most_uplink_flows == 3


def test_a_spine_slows_all_that_leaves_the_racks_of_its_block():
    slow = "slow-spine:domain=block-1"
    assert [shares(slow, distance=far, count=1) for far in (1, 4, 8)] == [{1}, {0.5}, {0.5}]
    assert shares("slow-spine:domain=block-3", distance=8) == {1}
    assert shares(f"{slow},rail=4", distance=4) == {1}
    assert shares("slow-spine", distance=12, racks_per_block=None) == {0.5}
    thin = "thin-spine:domain=block-1"
    assert (shares(thin, distance=4), shares(thin, distance=4, count=2)) == ({0.5}, {1})


def test_oversubscription_shows_only_under_load():
    assert [shares("oversubscribed", distance=4, count=n) for n in (2, 4)] == [{1}, {0.5}]


def test_uneven_nics_keep_their_own_speeds():
    speeds = shares("uneven-nics", distance=12, count=12)
    assert speeds == shares("uneven-nics", distance=12, count=12)
    assert 0.94 <= min(speeds) < max(speeds) <= 1


@pytest.mark.parametrize(("flows", "share"), [(4, 0.03), (1, 0)])
def test_only_flows_that_share_an_uplink_collide(flows, share):
    cluster, random = Cluster(fleet(8, "hash-collisions")), Random(0)
    together = [trial(cluster, (n, n + 4), rail=0) for n in range(1, flows + 1)]
    fabric = Fabric(cluster.scenario, cluster.faults, together)
    collided = fmean(fabric.collides(together[0], random) for _ in range(4000))
    assert collided == pytest.approx(share, rel=0.25)


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("slow-spine:domain=rack-1", "domain"),
        ("slow-nics:nics=1+8", "nics"),
        ("thin-uplink:rail=8", "rail"),
    ],
)
def test_a_place_that_the_fleet_lacks_is_refused(text, field):
    with pytest.raises(InputError, match=f"^{field}: "):
        Cluster(fleet(8)).plant(PlantedFault.parse(text))


def test_a_trial_across_zones_fails():
    cluster = Cluster(Scenario.of([SimilarNodes(count=1, zone=zone) for zone in "ab"]))
    [results] = cluster.run([trial(cluster, (1, 2))])
    assert {result.ending for result in results} == {"failed"}


@pytest.mark.parametrize("kind", ["slow-nic", "slow-node", "slow-gpu", "pcie-downtrained"])
async def test_a_fault_that_only_load_can_show_leaves_the_idle_readings_alone(kind):
    async def facts(*faults):
        readers = Cluster(fleet(1, *faults)).nodes["gpu-0001"].readers()
        return await readers.gpu.read(), await readers.network.read(), readers.kernel.read()

    assert await facts(kind) == await facts()


async def test_the_seed_alone_decides_the_readings():
    async def readings(seed):
        report, _ = await certify(fleet(6, "slow-node", seed=seed))
        return [(one.nodes, one.bus_gbps) for one in trials(report)]

    assert await readings(1) == await readings(1) != await readings(2)


@given(st.sampled_from(FaultKind), st.integers(2, 40), st.integers())
def test_every_kind_of_fault_finds_a_place_of_its_own(kind, nodes, seed):
    cluster = Cluster(fleet(nodes, kind, "xid:node=gpu-0001", seed=seed, racks_per_block=2))
    placed = cluster.faults[0]
    empty = [field for field in placed.own_fields if getattr(placed, field) in (None, "", ())]
    assert empty == (["rail"] if kind in UPLINKS + SPINES else [])
    assert placed.node != "gpu-0001"
    assert PlantedFault.parse(placed.text).covers(placed)


_WORDS = [
    *FaultKind,
    *"node nodes nic nics rail domain speed afterRounds".split(),
    *"gpu-0001 rack-1 0.5 -1 nan 9 : , = +".split(),
]


@given(st.lists(st.sampled_from(_WORDS) | st.text(max_size=3), max_size=9).map("".join))
def test_any_flag_is_planted_or_refused_as_bad_input(text):
    cluster = Cluster(fleet(2))
    try:
        fault = cluster.plant(PlantedFault.parse(text))
    except InputError:
        assert not cluster.faults
    else:
        assert text.strip().startswith(fault.kind)


async def test_the_comparison_accepts_nothing_but_the_exact_answer():
    report, cluster = await certify(fleet(4, "port-down:node=gpu-0001,nic=2"))
    [right] = report.verdict.failed

    def is_exact(**changes):
        verdict = report.verdict.model_copy(update=changes)
        return compare(cluster, report.model_copy(update={"verdict": verdict})).exact

    def naming(*parts):
        return (right.model_copy(update={"parts": tuple(map(Part.named, parts))}),)

    assert is_exact()
    assert not is_exact(failed=())
    assert not is_exact(failed=naming())
    assert not is_exact(failed=naming("mlx5_2", "mlx5_3"))
    assert not is_exact(failed=(right, FailedNode(name="gpu-0002", symptom=right.symptom)))
    assert not is_exact(undecided=(OpenNode(name="gpu-0002", message=""),))
    assert not is_exact(fabric=(FabricFault(kind="uplink", domains=("rack-1",), message=""),))


async def test_the_comparison_wants_every_nic_the_right_rail_and_the_design_reported():
    report = await certify_exactly(fleet(2))

    def is_exact(planted, **changes):
        verdict = report.verdict.model_copy(update=changes)
        cluster = Cluster(fleet(16, planted, racks_per_block=2))
        return compare(cluster, report.model_copy(update={"verdict": verdict})).exact

    def naming(*nics):
        parts = tuple(Part.named(f"mlx5_{nic}") for nic in nics)
        return (FailedNode(name="gpu-0001", symptom="slow", parts=parts),)

    for nics in ((1,), (1, 6), (1, 6, 7)):
        exact = is_exact("slow-nics:node=gpu-0001,nics=6+1", failed=naming(*nics))
        assert exact is (nics == (1, 6))
    for kind, rail in (("spine", 3), ("spine", None), ("uplink", 3)):
        fabric = (FabricFault(kind=kind, domains=("block-2",), rail=rail),)
        for planted in ("spine", "uplink"):
            exact = is_exact(f"thin-{planted}:domain=block-2,rail=3", fabric=fabric)
            assert exact is ((kind, rail) == (planted, 3))
    assert not is_exact("oversubscribed")
    assert is_exact("oversubscribed", oversubscribed=(Oversubscription(level=1, ratio=2),))
    assert is_exact("hash-collisions")
    assert not is_exact("hash-collisions", fabric=(FabricFault(kind="unlocated"),))
