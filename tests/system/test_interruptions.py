"""However a trial is interrupted, no worker outlives it and no node is blamed."""

import signal
import subprocess

import pytest

from tests.support.cluster import (
    ALL_REDUCE,
    ANY_SPEED,
    ENDLESS,
    Services,
    catalog,
    gone,
    start_cpu_agents,
    wait_for,
    workers,
)

NODES = ["n0", "n1"]


class Pair(Services):
    def serve(self):
        self.start_aggregator("--lease", "3s", "--catalog", str(self.folder / "catalog"))

    def begin(self, name, *flags):
        """Start an endless trial, and return its ranks once they are all there."""
        run = ("certification", "run", "--category", ENDLESS, "--test-scale", "full-scale")
        done = self.run(*run, "--name", name, *flags)
        assert done.returncode == 0, done.stderr
        return self.await_ranks()

    def await_ranks(self):
        return [rank for n in NODES for rank in wait_for(lambda n=n: workers(self, n)[1], "ranks")]

    def report(self, name):
        return self.json("certification", "report", name, "--wait")


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with Pair(tmp_path_factory.mktemp("pair")) as services:
        catalog(services.folder / "catalog")
        services.serve()
        yield services


@pytest.fixture
def pair(services):
    start_cpu_agents(services, [name for name in NODES if name not in services.processes])
    wait_for(lambda: all(node["connected"] for node in services.json("nodes")["nodes"]), "agents")
    return services


def assert_nobody_judged(report):
    verdict = report["verdict"]
    assert report["result"] == "INCOMPLETE"
    assert verdict["passed"] == verdict["failed"] == verdict["fabric"] == []
    assert sorted(node["name"] for node in verdict["untested"]) == NODES


def test_cancel_returns_only_once_the_workers_are_gone(pair):
    ranks = pair.begin("cancelled")
    assert pair.run("certification", "report", "cancelled").returncode == 3
    assert pair.run("certification", "cancel", "cancelled").stdout == "Cancelled cancelled.\n"
    assert gone(ranks)
    report = pair.report("cancelled")
    assert_nobody_judged(report)
    assert report["failureReason"] == "the run was cancelled"
    assert "had already ended" in pair.run("certification", "cancel", "cancelled").stdout


def test_the_total_deadline_ends_a_run_and_one_that_waits_behind_it(pair):
    ranks = pair.begin("bounded", "--deadline", "8s")
    pair.run(
        "certification", "run", "--category", ALL_REDUCE, "--deadline", "1s", "--name", "queued"
    )
    assert "while other runs held its nodes" in pair.report("queued")["failureReason"]
    report = pair.report("bounded")
    assert gone(ranks)
    assert_nobody_judged(report)
    assert report["failureReason"] == "the run's deadline of 8s passed"


def test_a_trial_that_never_completes_anywhere_is_one_setup_error(pair):
    run = ("certification", "run", "--category", ENDLESS, "--test-scale", "full-scale")
    report = pair.json(*run, "--timeout-per-job", "0.5s", "--wait")
    assert_nobody_judged(report)
    assert "no result within 0.5s" in report["verdict"]["setupError"]
    assert not any(workers(pair, node)[1] for node in NODES)


def test_a_killed_rank_is_one_bad_trial_that_is_retested(pair):
    first, _ = pair.begin("rank-killed")
    first.kill()
    wait_for(
        lambda: pair.json("certification", "report", "rank-killed")["categories"][0]["rounds"],
        "round",
    )
    assert first not in pair.await_ranks()
    pair.run("certification", "cancel", "rank-killed")
    report = pair.report("rank-killed")
    assert report["categories"][0]["rounds"][0][0]["outcome"] == "failed"
    assert report["failedNodes"] == []


def test_a_killed_fork_server_takes_its_ranks_with_it_and_is_no_evidence(pair):
    ranks = pair.begin("server-killed")
    workers(pair, "n1")[0][0].kill()
    wait_for(lambda: gone(ranks), "the ranks to die")
    pair.await_ranks()
    pair.run("certification", "cancel", "server-killed")
    assert pair.report("server-killed")["categories"][0]["rounds"][0][0]["outcome"] == "not-run"


def test_a_frozen_agents_workers_die_when_its_lease_lapses(pair):
    ranks = pair.begin("frozen")
    for node in NODES:
        pair.processes[node].send_signal(signal.SIGSTOP)
    try:
        report = pair.report("frozen")
        assert gone(ranks)
    finally:
        for node in NODES:
            pair.processes[node].send_signal(signal.SIGCONT)
    assert_nobody_judged(report)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_agent(pair, how):
    name = f"agent-{how.name.lower()}"
    ranks = pair.begin(name)
    servers, _ = workers(pair, "n1")
    assert pair.stop("n1", how) == (0 if how is signal.SIGTERM else -how)
    wait_for(lambda: gone(ranks + servers), "the workers to die", seconds=10)
    assert_nobody_judged(pair.report(name))
    assert "Traceback" not in pair.log("n1")


def test_workers_die_with_their_lease_when_the_aggregator_is_gone(pair):
    ranks = pair.begin("orphaned")
    pair.stop("aggregator", signal.SIGKILL)
    wait_for(lambda: gone(ranks), "the lease to expire", seconds=10)
    pair.serve()
    assert pair.await_ranks()
    pair.run("certification", "cancel", "orphaned")
    assert_nobody_judged(pair.report("orphaned"))


def test_a_restart_resumes_a_run_and_a_waiting_client_follows_it(pair):
    run = ("certification", "run", "--category", ALL_REDUCE, "--test-scale", "full-scale")
    command = pair.command(*run, *ANY_SPEED, "--repeat-count", "12", "--name", "resumed", "--wait")
    with subprocess.Popen(
        command, env=pair.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as client:
        assert any("round" in line and "round 1," not in line for line in client.stderr)
        pair.stop("aggregator", signal.SIGKILL)
        pair.serve()
        text, _ = client.communicate()
    assert "resumed: resumed" in pair.log("aggregator")
    assert (client.returncode, text.splitlines()[0]) == (0, "Certification resumed: PASSED")
    before = pair.run("certification", "report", "resumed", "-o", "json").stdout
    assert len(pair.report("resumed")["categories"][0]["rounds"]) == 12

    assert pair.stop("aggregator") == 0
    pair.serve()
    assert pair.run("certification", "report", "resumed", "-o", "json").stdout == before


def test_a_node_whose_agent_is_gone_stays_a_target_until_it_is_forgotten(pair):
    assert "Stop its agent first" in pair.run("nodes", "forget", "n1").stderr
    pair.stop("n1")
    run = (
        "certification",
        "run",
        "--category",
        "communication/nccl-loopback",
        *ANY_SPEED,
        "--wait",
    )
    verdict = pair.json(*run)["verdict"]
    assert verdict["passed"] == ["n0"]
    assert verdict["untested"] == [{"name": "n1", "message": "its agent is not connected"}]
    assert pair.run("nodes", "--aggregator", pair.address, "forget", "n1").returncode == 0
    assert pair.run(*run).returncode == 0
