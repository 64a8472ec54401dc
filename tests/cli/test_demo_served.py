"""`seatrial demo --serve`, `plant` and `repair`, with the ordinary commands."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.request import urlopen

import pytest

from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES
from tests.support.cluster import ALL_REDUCE, Services, wait_for
from tests.support.command import SEATRIAL
from tests.support.console import fetch

TIMED_OUT = (
    "{at:%Y-%m-%d %H:%M:%S} [rank5]:[E ProcessGroupNCCL.cpp:616] [Rank 5] Watchdog caught "
    "collective operation timeout: WorkNCCL(SeqNum=88, OpType=ALLREDUCE, NumelIn=64, NumelOut=64, "
    "Timeout(ms)=600000) ran for 600021 milliseconds before timing out.\n"
)
SERVE = ("demo", "--serve", "--listen")


@contextmanager
def serving(*flags, listen="127.0.0.1:0", **options):
    """The process, and what it says of its fleet."""
    command = [*SEATRIAL, *SERVE, listen, "-o", "json", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            text = "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n"))
            assert text, process.stderr.read()
            yield process, json.loads(text + "}")
        finally:
            process.terminate()
            assert "Traceback" not in process.stderr.read()


@pytest.fixture
def ask(capsys):
    """Runs a command, and gives its exit status with its JSON, or with its error."""

    def run(*arguments):
        capsys.readouterr()
        status, printed = exit_status(*arguments, "-o", "json"), capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return run


@pytest.fixture(scope="module")
def eight_nodes():
    with serving("--nodes", 8) as (_, fleet):
        yield fleet


@pytest.fixture
def fleet(eight_nodes, monkeypatch, ask):
    monkeypatch.setenv("SEATRIAL_AGGREGATOR", eight_nodes["aggregator"])
    yield eight_nodes
    assert ask("demo", "repair", "--all")[1]["faults"] == []


def nodes(ask):
    return {node["name"]: node for node in ask("nodes")[1]["nodes"]}


def test_a_node_is_ready_again_only_after_its_repair_and_its_retest(fleet, ask):
    run = ("certification", "run", "--category", ALL_REDUCE, "--wait")
    retest = (*run, "--nodes", "gpu-0007")
    assert fleet["faults"] == []
    assert ask(*run)[0] == 0

    [planted] = ask("demo", "plant", "slow-nic:node=gpu-0007,nic=3")[1]["planted"]
    status, report = ask(*run)
    assert (status, report["failedNodes"]) == (1, ["gpu-0007"])
    assert ask(*retest)[0] == 1
    assert [event["node"] for event in ask("events")[1]["events"]] == ["gpu-0007"]

    assert ask("demo", "repair", planted["text"])[1]["repaired"] == [planted]
    assert nodes(ask)["gpu-0007"]["readiness"] == "not-ready"
    assert ask(*retest)[0] == 0
    assert nodes(ask)["gpu-0007"]["readiness"] == "ready"


def test_the_walk_through_in_the_docs_exits_as_it_says(monkeypatch):
    serve, *steps = PAGES["reference/simulator"].section("A fleet to try things on").commands
    flags = serve.arguments[len(SERVE) + 1 :]
    with serving(*flags) as (_, fleet):
        monkeypatch.setenv("SEATRIAL_AGGREGATOR", fleet["aggregator"])
        assert [exit_status(*step.arguments) for step in steps] == [step.exits for step in steps]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("slow-nic:node=gpu-0001,nic=3,speed=0.7", ["gpu-0002", None]),
        ("slow-nic:node=gpu-0002", ["gpu-0001", None]),
        ("slow-nic", [None]),
        ("bad-path:nodes=gpu-0004+gpu-0003", ["gpu-0001", "gpu-0002"]),
    ],
)
def test_repair_takes_as_many_fields_as_are_given(fleet, ask, text, left):
    slow = ("slow-nic:node=gpu-0001,nic=3,speed=0.7", "slow-nic:node=gpu-0002")
    ask("demo", "plant", *slow, "bad-path:nodes=gpu-0003+gpu-0004")
    status, change = ask("demo", "repair", text)
    assert (status, [fault.get("node") for fault in change["faults"]]) == (0, left)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("repair", "slow-gpu", "slow-gpu:node=gpu-0002"), "Planted: slow-gpu:node=gpu-0001,gpu=2"),
        (("repair", "slow-gpu", "slow-gpus"), "Did you mean 'slow-gpu'"),
        (("repair",), "--all"),
        (("repair", "slow-gpu", "--all"), "--all"),
        (("plant", "tenant", "xid:node=gpu-0009"), "there is no 'gpu-0009'"),
        (("plant", "tenant", "xid:\udcff"), "is not FIELD=VALUE"),
        (("--nodes", "4", "plant", "tenant"), "--nodes cannot come before"),
    ],
)
def test_a_mistake_changes_nothing(fleet, ask, arguments, says):
    before = ask("demo", "plant", "slow-gpu:node=gpu-0001,gpu=2")[1]["faults"]
    status, error = ask("demo", *arguments)
    assert (status, says in error) == (2, True), error
    assert ask("demo", "repair", "--all")[1]["repaired"] == before


def test_an_offline_agent_returns_when_it_is_repaired(fleet, ask):
    ask("demo", "plant", "offline-agent:node=gpu-0002", "reboot:node=gpu-0002")
    assert not nodes(ask)["gpu-0002"]["connected"]
    ask("demo", "repair", "offline-agent")
    assert nodes(ask)["gpu-0002"]["connected"]


def test_a_real_aggregator_cannot_have_faults_planted(tmp_path, ask):
    with Services(tmp_path) as services:
        services.start_aggregator()
        status, error = ask("demo", "plant", "xid", "--aggregator", services.address)
    assert (status, "is not a simulated fleet" in error) == (2, True)


def test_off_loopback_only_an_operators_token_plants(tmp_path, ask):
    with serving("--nodes", 2, "--state-dir", tmp_path, listen="0.0.0.0:0") as (_, fleet):
        plant = ("demo", "plant", "tenant", "--aggregator", fleet["aggregator"])
        with_token = (*plant, "--ca-file", fleet["caFile"], "--token-file")
        assert fleet["aggregator"].startswith("127.0.0.1:")
        assert ask(*plant)[0] == 2
        assert ask(*with_token, tmp_path / "agents/gpu-0001/token")[0] == 2
        status, change = ask(*with_token, fleet["tokenFile"])
    assert (status, len(change["faults"])) == (0, 1)


def test_its_runs_and_ledgers_outlast_it_in_a_state_directory(tmp_path, ask):
    flags = ("--nodes", 2, "--state-dir", tmp_path)
    with serving(*flags, "--fault", "slow-gpu:node=gpu-0002") as (_, fleet):
        run = ("certification", "run", "--category", "compute/gemm", "--name", "first", "--wait")
        ask("demo", "plant", "xid:node=gpu-0001", "--aggregator", fleet["aggregator"])
        assert ask(*run, "--aggregator", fleet["aggregator"])[0] == 1
    assert ask("events", "--state", tmp_path / "agents/gpu-0001")[1]["events"]
    with serving(*flags) as (_, fleet):
        listing = ask("certification", "list", "--aggregator", fleet["aggregator"])[1]
    assert [one["name"] for one in listing["certifications"]] == ["first"]


def test_it_serves_metrics_and_follows_a_policy(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("schemaVersion: 1\npaused: true\n")
    flags = ("--nodes", 2, "--metrics", "127.0.0.1:0", "--policy", policy)
    with serving(*flags) as (process, _):
        logged = next(line for line in process.stderr if "serving metrics" in line)
        with urlopen(logged.split()[-1]) as page:
            assert "\nseatrial_policy_" in page.read().decode()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_in_mid_trial_and_leaves_nothing(tmp_path, ask, how):
    path, scratch = tmp_path / "slow.yaml", tmp_path / "scratch"
    head = "apiVersion: seatrial.dev/v1alpha1\nkind: Scenario\n"
    path.write_text(head + "nodes: [{count: 2}]\ntrialDuration: 5m")
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}
    with serving("--scenario", path, "--seed", 4, env=env) as (process, fleet):
        run = ("certification", "run", "--category", ALL_REDUCE)
        assert ask(*run, "--aggregator", fleet["aggregator"])[0] == 0
        assert (fleet["seed"], bool(list(scratch.iterdir()))) == (4, True)
        process.send_signal(how)
        assert process.wait() == 0
        assert process.stdout.read() == ""
    assert not list(scratch.iterdir())


def test_analyze_adds_what_the_agents_saw_while_the_job_failed(ask, tmp_path):
    log = tmp_path / "job.log"

    def analyze(*more, at):
        log.write_text(TIMED_OUT.format(at=at))
        return ask("analyze", log, "--nodes", "gpu-[0001-0004]", *more)

    with serving("--nodes", 4) as (_, fleet):
        where, now = ("--aggregator", fleet["aggregator"]), datetime.now(UTC)
        status, quiet = ask("analyze", "--nodes", "GPU-0001.example,gpu-9", *where)
        assert (status, [one["status"] for one in quiet["files"]]) == (3, ["pass", "unknown"])
        assert ask("analyze", "--nodes", "gpu-9", *where)[0] == 2
        assert analyze(*where, at=now)[1]["job"]["nodes"] == []

        ask("demo", "plant", "xid:node=gpu-0003,xid=79", *where)
        asked = (ask("analyze", "--nodes", "gpu-0003", *where)[0] for _ in range(1000))
        assert 1 in asked
        status, told = analyze(*where, at=now)
        assert (status, told["job"]["cause"], told["job"]["nodes"]) == (1, "gpu", ["gpu-0003"])
        assert [one["name"] for one in told["verdict"]["failed"]] == ["gpu-0003"]
        # A fault that came later did not end that job.
        _, earlier = analyze(*where, at=now - timedelta(hours=3))
        assert (earlier["job"]["nodes"], earlier["verdict"]) == ([], None)


def test_it_serves_a_console_of_its_fleet(fleet):
    url = f"{fleet['console']}nodes/gpu-0008"
    assert wait_for(lambda: "SIM-gpu-0008" in fetch(url)[2], "its parts")
