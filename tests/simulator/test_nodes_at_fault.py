"""A fault in one node is named with its part, and every other node passes."""

import pytest

from seatrial_catalog.results.faults import Reason, Symptom
from tests.support.simulated import (
    ALL_REDUCE,
    blamed,
    certify,
    certify_exactly,
    fleet,
    loaded,
    trials,
)

NODE = "gpu-0003"


@pytest.mark.parametrize(
    ("fault", "reason", "components"),
    [
        ("slow-node", "ThresholdViolation", ()),
        ("hanging-node", "WorkloadFailed", ()),
        ("slow-nic:nic=5", "ThresholdViolation", ("mlx5_5",)),
        ("corrupting-node:gpu=2", Reason.WORKLOAD_FAILED, ("GPU 2", "mlx5_2")),
        ("pcie-downtrained:gpu=1", "HardwareFailureDetected", ("GPU 0000:28:00.0",)),
        ("large-groups-only:minGroup=4", "WorkloadFailed", ()),
    ],
)
async def test_a_faulty_node_is_named_and_the_rest_are_certified(fault, reason, components):
    report = await certify_exactly(fleet(8, f"{fault},node={NODE}"))
    [failed] = report.verdict.failed
    assert (failed.name, failed.reason, failed.components) == (NODE, reason, components)
    assert [len(group) for group in report.verdict.certified_groups] == [7]
    assert report.devices == ("simulated",)


async def test_a_crash_is_shown_by_the_log_of_the_node_that_crashed_not_of_its_partner():
    report = await certify_exactly(fleet(6, "crashing-node:node=gpu-0006"))
    [group] = report.categories[0].failed_groups
    assert group.nodes[0] != "gpu-0006"
    assert group.failure_log.node_name == "gpu-0006"
    assert "launch failure" in group.failure_log.tail


async def test_repeats_catch_a_node_that_is_slow_only_at_times():
    report = await certify_exactly(fleet(6, f"intermittent:node={NODE}"), repeatCount=6)
    assert {trial.passed for trial in trials(report) if NODE in trial.nodes} == {True, False}


async def test_chance_failures_blame_nobody():
    report = await certify_exactly(fleet(16, chance_failures=0.02))
    assert any(trial.passed is False for trial in trials(report))
    assert report.result == "PASSED"


async def test_more_failures_than_chance_allows_are_the_networks_and_no_nodes():
    report, _ = await certify(fleet(16, chance_failures=0.12))
    assert (report.failed_nodes, [one.kind for one in report.verdict.fabric]) == ((), ["unlocated"])


async def test_a_slow_nic_on_roce_is_named():
    report = await certify_exactly(fleet(6, f"slow-nic:node={NODE},nic=0", hardware="h100-roce"))
    assert blamed(report) == {NODE: ("mlx5_0",)}
    assert report.categories[0].transport == ("roce",)


@pytest.mark.parametrize(
    ("hardware", "components"),
    [
        ("b200-efa", ("GPU 6", "rdmap6s0")),
        ("h100-efa", ("GPU 1", "rdmap4s0", "rdmap5s0", "rdmap6s0", "rdmap7s0")),
    ],
)
async def test_on_efa_the_counters_name_the_devices_behind_the_slow_gpu(hardware, components):
    report = await certify_exactly(fleet(5, f"slow-nic:node={NODE},nic=6", hardware=hardware))
    assert blamed(report) == {NODE: components}


async def test_in_an_nvlink_domain_an_nvlink_fault_is_told_from_a_network_fault():
    faults = "slow-nvlink:node=gpu-0002", "slow-nic:node=gpu-0009,nic=1"
    report = await certify_exactly(fleet(12, *faults, hardware="gb200-ib", nodes_per_rack=6))
    assert blamed(report) == {"gpu-0002": ("nvlink",), "gpu-0009": ("mlx5_1",)}
    over_nvlink = [t for t in trials(report) if t.mnnvl is not False and t.rail is None]
    assert all(t.passed for t in over_nvlink if "gpu-0002" not in t.nodes)


async def test_one_node_on_tcp_fails_as_a_transport_fault_and_not_as_a_crash():
    report = await certify_exactly(fleet(6, f"tcp-fallback:node={NODE}"))
    [failed] = report.verdict.failed
    assert failed.symptom is Symptom.TCP_FALLBACK
    assert "rash" not in failed.message


@pytest.mark.parametrize(
    ("fault", "component"),
    [("xid:gpu=4,xid=79", "GPU 0000:58:00.0"), ("port-down:nic=7", "mlx5_7/1")],
)
async def test_what_a_probe_can_see_is_named_before_any_load(fault, component):
    report, cluster = await certify(fleet(5, f"{fault},node={NODE}"))
    assert blamed(report) == {NODE: (component,)}
    assert loaded(cluster) == set(report.verdict.passed) == cluster.nodes.keys() - {NODE}


async def test_an_xid_of_job_teardown_fails_nothing():
    report = await certify_exactly(fleet(4, "xid:xid=45"))
    assert report.result == "PASSED"


async def test_an_xid_in_mid_run_takes_its_node_out_of_the_certificate():
    report = await certify_exactly(fleet(8, f"xid:node={NODE},afterRounds=1"), repeatCount=3)
    rounds = report.categories[0].rounds
    assert any(NODE in trial.nodes for trial in rounds[0])
    assert not any(NODE in trial.nodes for trial in rounds[-1])
    assert [len(group) for group in report.verdict.certified_groups] == [7]


async def test_seven_ports_among_eights_fail_with_no_profile_to_say_so():
    scenario = fleet(5, f"port-missing:node={NODE}", hardware="h100-whitebox")
    report = await certify_exactly(scenario, "diagnostics/node-health")
    assert (
        "It has 7 such ports, where 4 of 5 similar nodes have 8" in report.verdict.failed[0].message
    )


@pytest.mark.parametrize(
    ("category", "fault", "components"),
    [
        ("compute/gemm", "slow-gpu:gpu=6,speed=0.75", ("GPU 6",)),
        ("compute/gemm", "corrupting-node:gpu=1", ("GPU 1",)),
        ("compute/memory-bandwidth", "slow-gpu:gpu=0", ("GPU 0",)),
        ("diagnostics/dcgm-level2", "corrupting-node:gpu=3", ("GPU 3",)),
        ("communication/nccl-loopback", "slow-nic:nic=2", ()),
        ("communication/nccl-loopback-nvswitch", "slow-nvlink:speed=0.7", ()),
    ],
)
async def test_a_category_inside_each_node_finds_its_kind_of_fault(category, fault, components):
    report, _ = await certify(fleet(4, f"{fault},node={NODE}"), category)
    assert blamed(report) == {NODE: components}
    assert len(report.verdict.passed) == 3


async def test_a_node_with_two_faulty_parts_has_both_named():
    faults = f"slow-nic:node={NODE},nic=1", f"slow-gpu:node={NODE},gpu=7"
    report = await certify_exactly(fleet(6, *faults), ALL_REDUCE, "compute/gemm")
    assert blamed(report) == {NODE: ("mlx5_1", "GPU 7")}
    assert "avgTFLOPsPerGPU" in report.verdict.failed[0].message
