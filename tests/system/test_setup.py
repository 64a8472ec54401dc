"""Agents that cannot run a workload as they are set up, and what a resting agent holds."""

import os

import pytest

from tests.support.cluster import (
    ALL_REDUCE,
    ANY_SPEED,
    Services,
    gone,
    start_cpu_agents,
    wait_for,
    workers,
)

RUN = ("certification", "run", "--category", ALL_REDUCE, "--wait")


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as services:
        services.start_aggregator()
        yield services


def test_with_no_agent_there_is_nothing_to_test(services):
    done = services.run(*RUN)
    assert done.returncode == 2
    assert "no agent has connected" in done.stderr


def test_agents_without_a_gpu_never_fall_back_to_the_cpu(services):
    for name in ("n0", "n1"):
        services.start_agent(name, "--disable", "gpu")
    services.await_agents()
    report = services.json(*RUN)
    assert (report["result"], report["categories"][0]["jobs"]) == ("INCOMPLETE", 0)
    assert "--device cpu" in report["verdict"]["setupError"]
    assert report["verdict"]["passed"] == report["verdict"]["failed"] == []


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--rail-interface lo", "needs --device cpu"),
        ("--device cpu --rail-interface absent0", "has no 'absent0'"),
        ("--device cpu --rail-interface lo --rail-interface lo", "given twice"),
    ],
)
def test_a_rail_interface_that_cannot_be_one_is_refused(services, tmp_path, flags, problem):
    done = services.run("agent", "--node-name", "n0", "--state", tmp_path / "n0", *flags.split())
    assert (done.returncode, problem in " ".join(done.stderr.split())) == (2, True), done.stderr


def test_a_workload_that_can_start_nowhere_is_one_setup_error(services, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "torch.py").write_text("raise ImportError('libtorch.so is missing')")
    for name in ("n0", "n1", "n2"):
        services.start_agent(name, "--device", "cpu", env={"PYTHONPATH": str(tmp_path / "broken")})
    services.await_agents()
    done = services.run(*RUN)
    assert done.returncode == 3
    assert (
        " ".join(done.stdout.split()).count("cannot start on 3 nodes: libtorch.so is missing") == 1
    )
    assert "Failed" not in done.stdout


def test_only_the_fork_server_loads_torch_and_it_exits_when_idle(services):
    start_cpu_agents(services, ["n0"], "--worker-idle", "3s")
    run = ("certification", "run", "--category", "communication/nccl-loopback", *ANY_SPEED)
    for _ in range(2):
        name = services.json(*run)["name"]
        servers = wait_for(lambda: workers(services, "n0")[0], "the fork server")
        assert os.getsid(servers[0].pid) != os.getsid(services.processes["n0"].pid)
        agent = servers[0].parent()
        assert services.run("certification", "report", name, "--wait").returncode == 0
        wait_for(lambda servers=servers: gone(servers), "the fork server to exit")
    assert not any("torch" in region.path for region in agent.memory_maps())
