"""A job's share of a node: CUDA_VISIBLE_DEVICES, and a user who is not root."""

import asyncio
import json
import os
import resource
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_agent.probes.gpu.nvml import NvmlReader
from seatrial_agent.probes.gpu.share import VisibleGpus
from seatrial_agent.probes.host import sees_host_processes
from seatrial_agent.probes.privileges import Memlock, judge_memlock
from seatrial_aggregator.fleet.health.peers import compare_with_peers
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.spec.collectives import Collective
from tests.support.cluster import ALL_REDUCE, Services
from tests.support.command import SEATRIAL, seatrial
from tests.support.needs import need
from tests.support.nvml import HANG, LOST
from tests.support.probed_node import concerns, xid
from tests.support.sysfs import gpu_address, write

ALL = "0,1,2,3,4,5,6,7"


async def sweep(node, visible, **settings):
    settings = {"profile": "dgx-h100", "state_dir": None} | settings
    return await node.monitor(visible_gpus=visible, **settings).sweep()


def addresses(health):
    return [gpu.pci_address for gpu in health.inventory.gpus]


def confine(node, *kept):
    """As a device cgroup does: NVML lists only these, from 0, and the bus still has all."""
    for index in reversed(range(8)):
        if index not in kept:
            node.nvml.remove(index)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("2,1", ("2", "1")),
        (" 0, 02 ,-1,1", ("0", "2")),
        ("GPU-5ea70001,3,gpu,4", ("GPU-5ea70001", "3")),
        ("1,1", ()),
        ("", ()),
        ("NoDevFiles", ()),
        ("0,MIG-5ea7,1", ("0",)),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(value, names):
    assert VisibleGpus.parse(value).names == names


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(alphabet="0123456789,-+ GPUMIafx\n\0=٣"))
def test_any_value_gives_names_that_mean_the_same_when_read_again(value):
    names = VisibleGpus.parse(value).names
    assert VisibleGpus.parse(",".join(names)).names == names


async def test_other_jobs_gpus_are_neither_read_nor_held_against_the_share(node):
    node.nvml.set(0, handle=HANG)
    node.nvml.set(1, remap_failed=1)
    node.nvml.set(2, pid=1, utilization=100)
    node.log(xid(79, 3))
    health = await sweep(node, "7,4,5,6")
    assert addresses(health) == [gpu_address(n) for n in (4, 5, 6, 7)]
    assert concerns(health) == {f"warn Xid79 {gpu_address(3)}"}
    assert health.busy is None
    assert health.gpus_left_out == tuple(gpu_address(n) for n in range(4))


async def test_the_shares_own_faults_and_tenants_count(node):
    node.nvml.set(4, handle=LOST)
    node.nvml.set(5, pid=1)
    node.log(xid(79, 4))
    health = await sweep(node, "4,5")
    assert concerns(health) == {f"fail GpuLost {gpu_address(4)}", f"fail Xid79 {gpu_address(4)}"}
    assert health.busy


async def test_an_xid_fails_where_the_shares_own_addresses_are_not_all_known(node):
    confine(node, 4, 5)
    node.nvml.set(0, handle=LOST)
    node.log(xid(79, 4))
    assert f"fail Xid79 {gpu_address(4)}" in concerns(await sweep(node, "0,1"))


async def test_samples_keep_to_the_share(node):
    samples = NvmlReader(20, ["6", "GPU-5ea70002"]).samples()
    seen = {(await anext(samples)).index for _ in range(6)}
    await samples.aclose()
    assert seen == {2, 6}


@pytest.mark.parametrize(
    ("visible", "code", "read"),
    [
        ("", "NoGpu", 0),
        ("NoDevFiles", "NoGpu", 0),
        ("MIG-5ea70000-0000", "MigDeviceGiven", 0),
        ("1,9,2", "GpuNotListed", 1),
        ("GPU-5ea7", "GpuNotListed", 0),
        ("3,GPU-5ea70003", "GpuNotListed", 1),
        ("0,1,2,GPU-dead,4,5,6,7", "GpuNotListed", 3),
    ],
)
async def test_a_list_that_does_not_name_whole_gpus_is_unknown(node, visible, code, read):
    health = await sweep(node, visible)
    assert (concerns(health), len(health.inventory.gpus)) == ({f"unknown {code}"}, read)


@pytest.mark.parametrize("visible", [ALL, ",".join(f"GPU-5ea7000{n}" for n in range(8))])
async def test_a_job_with_the_whole_node_gets_the_ordinary_count(node, visible):
    assert (await sweep(node, visible)).inventory == (await sweep(node, None)).inventory
    node.nvml.remove(2)
    assert "fail TooFewGpus" in concerns(await sweep(node, visible))


async def test_an_index_that_comes_to_name_another_gpu_blames_none(node):
    monitor = node.monitor(visible_gpus="4,5")
    await monitor.sweep()
    node.nvml.remove(0)
    assert concerns(await monitor.sweep()) == {f"unknown GpuNotListed {gpu_address(4)}"}


async def test_rails_and_floors_are_the_whole_nodes_under_a_device_cgroup(make_node):
    node = make_node(ports=4)
    whole = await sweep(node, None, profile=None)
    confine(node, 2, 3, 4, 5, 6, 7)
    share = await sweep(node, "0,1,2,3,4,5", profile=None)
    assert concerns(share) == concerns(whole)
    rails = share.inventory.rails
    assert [rail.gpu_index for rail in rails] == [None, None, 0, 1, 2, 3, 4, 5]
    assert [rail.nic for rail in rails[2:]] == [rail.nic for rail in whole.inventory.rails[2:]]
    trial = {"collective": Collective.ALL_REDUCE, "nodes": 2, "size_bytes": 8 << 30}
    floor = load_profiles().floor
    for ranks in (2, 6):
        expected = floor(whole.inventory, ranks_per_node=ranks, **trial)
        assert expected
        assert floor(share.inventory, ranks_per_node=ranks, **trial) == expected
    assert share.inventory.hardware != whole.inventory.hardware


async def test_a_share_is_not_short_of_gpus_beside_its_peers(node):
    whole, share, cut = await asyncio.gather(*(sweep(node, v) for v in (ALL, "0,1,2", "0,1,9")))
    nodes = {"a": whole, "b": whole, "c": whole, "d": share, "e": share, "f": share, "g": cut}
    assert compare_with_peers(nodes) == {}


async def test_what_only_root_can_read_warns_in_a_job_and_nowhere_else(node):
    node.nvml.set(1, remapped_rows="!4")
    gpu = (node.tree.root / "bus/pci/devices" / gpu_address(1)).resolve()
    write(gpu.parent, {"config": bytes(64)})
    assert concerns(await sweep(node, None)) == {f"unknown GpuPartlyRead {gpu_address(1)}"}
    in_job = concerns(await sweep(node, None, in_job=True))
    assert {one for one in in_job if "Memlock" not in one} == {
        f"warn NeedsRoot {gpu_address(1)}",
        "warn NeedsRoot",
    }


async def test_a_kernel_log_that_was_misnamed_stays_unknown_in_a_job(node):
    health = await sweep(node, None, in_job=True, kmsg=node.kmsg.with_name("typo"))
    assert "unknown KernelLogUnreadable" in concerns(health)


def test_hidepid_hides_the_hosts_processes(tmp_path):
    write(tmp_path, {"self/ns/net": ""})
    (tmp_path / "self/ns/pid").symlink_to("pid:[4026531836]")
    assert not sees_host_processes(tmp_path)


def test_a_low_soft_limit_alone_only_warns():
    def statuses(soft, hard):
        return [one.status for one in judge_memlock(Memlock(soft, hard, under_slurm=True))]

    assert statuses(65536, resource.RLIM_INFINITY) == ["warn"]
    assert statuses(resource.RLIM_INFINITY, resource.RLIM_INFINITY) == []


@pytest.fixture
def as_a_user():
    """A prefix for a command with no capability, that may lock 64 KiB."""
    prefix = ["prlimit", "--memlock=65536", "unshare", "--user"]
    need(subprocess.run([*prefix, "true"]).returncode == 0, "user namespaces")
    return prefix


def test_check_as_a_user_in_a_job(node, as_a_user):
    node.kmsg.chmod(0)

    def check(*flags, **env):
        command = ["check", "--sysfs", node.tree.root, "--kmsg", node.kmsg, "-o", "json", *flags]
        env |= {"CUDA_VISIBLE_DEVICES": "6,7"}
        done = subprocess.run(
            [*as_a_user, *SEATRIAL, *command], env=os.environ | env, capture_output=True
        )
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        found = {f"{f['status']} {f['code']}" for f in result["findings"] if f["status"] != "pass"}
        return done.returncode, found, " ".join(result["notMeasured"])

    status, found, gaps = check(SLURM_JOB_ID="7", NCCL_IB_DISABLE="1")
    assert (status, found) == (0, {"warn KernelLogUnreadable"})
    assert [n for n in range(8) if gpu_address(n) in gaps] == [0, 1, 2, 3, 4, 5]
    assert check(SLURM_JOB_ID="7")[:2] == (3, {"warn KernelLogUnreadable", "unknown MemlockTooLow"})
    assert check()[:2] == (3, {"unknown KernelLogUnreadable"})


def test_preflight_ignores_the_variable(node):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "0", "NODE_NAME": "n0"}
    flags = ["--sysfs", node.tree.root, "--kmsg", node.kmsg, "-o", "json"]
    env["PLATFORM_CONNECTOR_SOCKET"] = f"unix://{node.state}/absent.sock"
    done = seatrial("check", "--preflight", *flags, env=env)
    assert len(json.loads(done.stdout)["inventory"]["gpus"]) == 8


_AGENT_IN_A_JOB = """
import asyncio, sys
from pathlib import Path
from seatrial.commands.agent import run_agent
from seatrial.options.connection import config_from
from seatrial.options.probes import ProbeOptions

address, state, sysfs, kmsg = sys.argv[1], *map(Path, sys.argv[2:])

async def told_to():
    while not (state / "stop").exists():
        await asyncio.sleep(0.1)

run_agent(
    node="n0",
    state=state,
    connection=config_from(address, None, None, False),
    probes=ProbeOptions(sysfs=sysfs, kmsg=kmsg).settings(in_job=True, visible_gpus="0,1"),
    stop_when=told_to,
)
"""


def test_a_low_memlock_limit_stops_a_run_before_any_trial(node, as_a_user, tmp_path):
    with Services(tmp_path) as services:
        services.start_aggregator()
        address = services.environment["SEATRIAL_AGGREGATOR"]
        arguments = map(str, [address, node.state, node.tree.root, node.kmsg])
        services.start("n0", [*as_a_user, SEATRIAL[0], "-c", _AGENT_IN_A_JOB, *arguments])
        services.await_log("aggregator", "n0")
        report = services.json(
            *("certification", "run", "--category", ALL_REDUCE, "--nodes", "n0"),
            *("--test-scale", "intra-node", "--wait"),
        )
        (category,) = report["categories"]
        verdict = category["verdict"]
        assert "memlock" in verdict["setupError"]
        assert (category["rounds"], verdict["failed"], verdict["passed"]) == ([], [], [])
        (node.state / "stop").touch()
        assert services.processes["n0"].wait(60) == 0
