"""How a node's ranks are set up, and how their exits become one result."""

import os
import resource
import subprocess
import sys
import time

import pytest

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_agent.workers.client import ForkClient
from seatrial_agent.workers.environment import choose_gpus, rank_environment
from seatrial_agent.workers.group import RankExit
from seatrial_agent.workers.summary import summarise
from seatrial_catalog.protocol.trials import Assignment, Ending, NodeResult, SizeTiming
from seatrial_catalog.results.health import Gpu, Inventory, Rail

GPUS = [
    Gpu(index=i, uuid=f"GPU-{i}", pci_address=f"0000:0{i}:00.0", product="H100") for i in range(4)
]
NODE = Inventory(
    hardware="h100",
    gpus=GPUS,
    fabric="ib",
    rails=[Rail(gpu_index=i, nic=f"mlx5_{3 - i}") for i in range(4)],
)


def assignment(*, env=None, path="default", **fields):
    sweep = {"collective": "all_reduce", "minBytes": 8, "maxBytes": 8, "path": path}
    common = {"id": {}, "timeout": 1, "local_ranks": 4, "world_size": 8}
    common["rendezvous"] = {"address": "127.0.0.1", "port": 29400}
    return Assignment(**common | fields, workload={"collective": sweep, "env": env or {}})


def environment(order, node=NODE, interface=None):
    return rank_environment(order, node, choose_gpus(order, node), interface=interface)


def test_the_interface_is_the_one_that_reaches_the_peers_unless_configured(monkeypatch):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    assert environment(assignment())["NCCL_SOCKET_IFNAME"] == "=lo"
    assert environment(assignment(), interface="bond0")["NCCL_SOCKET_IFNAME"] == "=bond0"
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "^docker")
    assert environment(assignment())["NCCL_SOCKET_IFNAME"] == "^docker"


def test_all_reduce_is_a_ring_across_nodes_unless_the_spec_says_otherwise():
    assert environment(assignment())["NCCL_ALGO"] == "Ring"
    assert environment(assignment(env={"NCCL_ALGO": "Tree"}))["NCCL_ALGO"] == "Tree"
    assert "NCCL_ALGO" not in environment(assignment(world_size=4))


def test_a_spec_cannot_silence_the_log_that_names_the_transport():
    env = environment(assignment(env={"NCCL_DEBUG": "WARN", "NCCL_DEBUG_SUBSYS": "^INIT"}))
    assert (env["NCCL_DEBUG"], env["NCCL_DEBUG_SUBSYS"]) == ("INFO", "INIT,NET")


def test_a_rail_trial_is_pinned_to_its_gpu_and_nic_whatever_the_spec_says():
    order = assignment(rail=1, local_ranks=1, world_size=2, env={"NCCL_IB_HCA": "mlx5"})
    env = environment(order)
    assert (env["CUDA_VISIBLE_DEVICES"], env["NCCL_IB_HCA"]) == ("GPU-1", "=mlx5_2:1")
    assert (env["NCCL_PXN_DISABLE"], env["NCCL_MNNVL_ENABLE"]) == ("1", "0")


def test_a_rail_on_roce_takes_several_paths_unless_the_platform_says_how_many():
    roce, name = NODE.model_copy(update={"fabric": "roce"}), "NCCL_IB_QPS_PER_CONNECTION"
    rail = {"rail": 1, "local_ranks": 1, "world_size": 2}
    assert environment(assignment(**rail), roce)[name] == "4"
    assert environment(assignment(**rail, platform_env={name: "2"}), roce)[name] == "2"
    assert name not in environment(assignment(**rail))


def test_on_a_cpu_a_trial_uses_its_rails_interface_or_else_them_all(monkeypatch):
    held = {"r0": ["192.0.2.1"], "r1": ["198.51.100.1"]}
    monkeypatch.setattr("seatrial_agent.workers.environment.interface_addresses", lambda: held)
    node = Inventory(hardware="cpu", rails=[Rail(nic=name) for name in held])

    def used(**fields):
        order = assignment(local_ranks=1, world_size=2, **fields)
        return rank_environment(order, node, (), interface="eth0")["GLOO_SOCKET_IFNAME"]

    assert (used(rail=1), used()) == ("r1", "r0,r1")
    held["r1"] = []
    with pytest.raises(SetupError, match="r1 has no IP address"):
        used(rail=1)


def test_a_rail_with_no_nic_takes_no_trial():
    node = NODE.model_copy(update={"rails": (Rail(gpu_index=0), *NODE.rails[1:])})
    with pytest.raises(SetupError, match="no NIC on rail 0"):
        choose_gpus(assignment(rail=0, local_ranks=1), node)


def test_loopback_shuts_every_path_but_the_nics():
    env = environment(assignment(path="nic-loopback", world_size=4))
    assert (env["NCCL_P2P_DISABLE"], env["NCCL_SHM_DISABLE"]) == ("1", "1")


@pytest.mark.parametrize("fields", [{"local_ranks": 8}, {"rail": 4, "local_ranks": 1}])
def test_a_trial_that_needs_parts_the_node_lacks_is_a_setup_error(fields):
    with pytest.raises(SetupError):
        choose_gpus(assignment(**fields), NODE)


def test_a_rank_raises_its_memlock_limit_and_binds_to_its_numa_node(tmp_path):
    cpu = max(os.sched_getaffinity(0))
    (tmp_path / "devices/system/node/node1").mkdir(parents=True)
    (tmp_path / "devices/system/node/node1/cpulist").write_text(f"{cpu},9000-9003\n")
    script = f"""
import os, pathlib, resource
from seatrial_agent.workers import process
resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]))
process.raise_memlock()
process.bind_to_numa_node(1, pathlib.Path({str(tmp_path)!r}))
print(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0], *os.sched_getaffinity(0))
"""
    limit, *cpus = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert limit in (resource.RLIM_INFINITY, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1])
    assert cpus == [cpu]


def ended(ending=Ending.COMPLETED, *, code=0, log="", seconds=1.0):
    timings = [SizeTiming(size_bytes=8, seconds=seconds)]
    result = NodeResult(ending=ending, timings=timings, planned_sizes=1)
    return RankExit(code=code, result_json=result.model_dump_json(), log=log)


KILLED_BY_US = RankExit(code=None, result_json="", log="")


def test_times_are_averaged_over_ranks_and_the_transport_comes_from_nccls_log():
    log = "h:1:1 [0] NCCL INFO Using network Socket\n"
    result = summarise([ended(seconds=1), ended(seconds=3, log=log)], cut_short=None)
    assert (result.ending, result.timings[0].seconds, result.transport) == (
        "completed",
        2,
        "socket",
    )


def test_the_log_that_is_kept_is_the_end_of_the_rank_that_crashed():
    crashed = RankExit(code=-11, result_json="", log="x" * 100_000 + "last words")
    result = summarise([KILLED_BY_US, crashed], cut_short=None)
    assert (result.ending, result.failure_log.exit_code) == ("failed", 139)
    assert result.failure_log.tail.endswith("last words")
    assert len(result.failure_log.tail) == 32 << 10


def test_a_busy_gpu_explains_the_other_ranks_crashes():
    exits = [ended(Ending.FAILED, code=1), ended(Ending.BUSY, code=1)]
    assert summarise(exits, cut_short=None).ending is Ending.BUSY


@pytest.mark.parametrize("other", [Ending.BUSY, Ending.SETUP_ERROR, Ending.INCONCLUSIVE])
def test_no_trouble_of_one_rank_hides_the_wrong_data_of_another(other):
    exits = [ended(other, code=1), ended(Ending.CORRUPT)]
    assert summarise(exits, cut_short=None).ending is Ending.CORRUPT


@pytest.mark.parametrize("cut_short", [None, (Ending.TIMEOUT, "late"), (Ending.CANCELLED, "stop")])
def test_a_node_has_not_completed_while_one_rank_has_not(cut_short):
    result = summarise([ended(), KILLED_BY_US], cut_short=cut_short)
    assert result.ending is (cut_short[0] if cut_short else Ending.INCONCLUSIVE)
    assert not result.timings


def test_a_lease_that_has_expired_cannot_be_renewed():
    deadline = TrialDeadline(timeout=60, lease_until=time.monotonic() - 1)
    deadline.renew(time.monotonic() + 60)
    assert deadline.has_ended
    assert deadline.why_it_ended[0] is Ending.LOST


async def test_a_fork_server_that_cannot_be_started_is_a_setup_error(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "removed-by-an-upgrade"))
    with pytest.raises(SetupError, match="cannot start a worker"):
        await ForkClient(idle_seconds=1).load("seatrial_agent.workloads.gemm", "cpu")
