"""The commands as a user runs them, on shim GPUs."""

import json
import os
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from seatrial.main import app
from tests.support.cluster import Services, wait_for
from tests.support.command import SEATRIAL, seatrial
from tests.support.nvsentinel import STORE_ONLY, Receiver
from tests.support.probed_node import ProbedNode, xid
from tests.support.sysfs import gpu_address, write


@pytest.fixture
def node(tmp_path, monkeypatch):
    return ProbedNode(tmp_path, monkeypatch)


def invoke(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def test_a_fault_is_listed_survives_a_kill_and_is_cleared_by_an_operator(node, receiver, tmp_path):
    hardware = ["--sysfs", str(node.tree.root), "--kmsg", str(node.kmsg), "--probe-interval=1s"]
    state, module = tmp_path / "n0", node.tree.root / "module/nvidia"
    write(module, {"version": "580.95.05"})
    with Services(tmp_path) as services:
        services.start_aggregator()
        services.start_agent("n0", *hardware)
        wait_for((state / "events.json").exists, "the ledger")
        command = [*SEATRIAL, "events", "--state", state, "--follow", "-o", "jsonl"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
            node.log(xid(79, 3, "\x1b[2J"))
            lines = map(json.loads, following.stdout)
            line = next(line for line in lines if line["state"] == "open")
            assert (line["node"], line["code"], line["remedy"]) == ("n0", "Xid79", "reboot")
            assert "delivered" not in line

            services.stop("n0", signal.SIGKILL)
            publishing = ["--nvsentinel-socket", f"unix://{receiver.path}", "--exit-for-driver"]
            services.start_agent("n0", *hardware, *publishing)
            receiver.wait(receiver.quarantined)
            listing = ("events", "--aggregator", services.address)
            wait_for(lambda: "; sent to NVSentinel" in invoke(*listing).stdout, "the fleet's view")
            assert f"open    Xid79 on GPU {gpu_address(3)}" in invoke(*listing).stdout

            assert invoke("nodes", "clear", "n0", "--aggregator", services.address).exit_code == 0
            receiver.wait(lambda: not receiver.quarantined())
            assert next(lines)["clearedBy"] in ("operator", "pass")
        assert following.returncode == 0, "it ends when its reader does"

        write(module, {"version": "590.44.01"})
        node.nvml.set_driver(init="!18")
        assert services.processes["n0"].wait(60) == 0
        assert not receiver.quarantined()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--store-only", "needs --nvsentinel-socket"),
        ("--nvsentinel-socket=s --allow-action=rebot", "Did you mean 'reboot'"),
        ("--nvsentinel-socket=s --nvsentinel-address=127.0.0.1:1", "not both"),
        ("--nvsentinel-address=127.0.0.1:1", "needs --nvsentinel-token-file"),
        ("--nvsentinel-socket=.", "is a folder"),
        ("--nvsentinel-socket=s --nvsentinel-token-file=absent", "absent"),
        ("--probe-interval=2h", "at most 1h"),
    ],
)
def test_an_agent_refuses_bad_settings(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    who = ["--aggregator=127.0.0.1:1", "--node-name=n0", "--state=n0", "--device=cpu"]
    done = invoke("agent", *who, *flags.split())
    assert (done.exit_code, done.stderr.partition(" ")[0]) == (2, "error:")
    assert words in done.stderr


@pytest.fixture
def preflight(node, receiver, monkeypatch):
    # This process started before the shim was on its library path.
    monkeypatch.setattr("seatrial.commands.check._has_nvml", lambda: True)

    def run(**variables):
        given = {"NODE_NAME": "n0", "PLATFORM_CONNECTOR_SOCKET": f"unix://{receiver.path}"}
        probes = ["--sysfs", node.tree.root, "--disable=kernel-log", "--disable=network"]
        return invoke("check", "--preflight", *probes, env=given | variables).exit_code

    return run


def test_preflight_passes_a_pod_that_has_only_some_of_the_gpus(node, receiver, preflight):
    node.tree.set_machine("NVIDIA", "DGXH100")
    node.nvml.remove(7)
    assert invoke("check", "--sysfs", node.tree.root, "--kmsg", node.kmsg).exit_code == 1
    assert preflight() == 0
    (event,) = receiver.events
    assert (event.check, event.node, event.healthy) == ("SeatrialPreflight", "n0", True)


def test_preflight_stops_the_pod_and_leaves_no_fault_to_strand(node, receiver, preflight):
    node.nvml.set(2, ecc_uncorrected=1)
    assert preflight() == 1
    assert preflight(PROCESSING_STRATEGY="STORE_ONLY") == 0
    node.nvml.set_driver(init="!4")
    assert preflight() == 1
    fault, stored, unknown = receiver.events
    assert (fault.codes, fault.entities) == (["EccUncorrected"], [("PCI", gpu_address(2))])
    assert (stored.strategy, unknown.codes) == (STORE_ONLY, ["NvmlUnavailable"])
    assert not receiver.quarantined()


def test_preflight_can_reach_a_central_connector_that_has_no_tls(preflight, tmp_path):
    (tmp_path / "token").write_text("secret")
    with Receiver(token="secret") as central:
        target = {"TARGET": f"127.0.0.1:{central.port}", "TOKEN_PATH": str(tmp_path / "token")}
        variables = {f"HEALTH_PUBLISH_{k}": v for k, v in (target | {"INSECURE": "true"}).items()}
        assert (preflight(**variables), len(central.events)) == (0, 1)


def test_without_its_connector_preflight_stops_only_a_pod_that_failed(
    node, receiver, preflight, monkeypatch
):
    monkeypatch.setattr("seatrial_agent.events.preflight._PAUSES_SECONDS", [0])
    receiver.stop()
    assert preflight() == 0
    node.nvml.set(2, ecc_uncorrected=1)
    assert preflight() == 3
    done = seatrial("check", "--preflight", env=os.environ | {"NODE_NAME": ""})
    assert (done.returncode, "NODE_NAME" in done.stderr) == (2, True)


def test_the_demo_publishes_when_asked_and_says_that_it_is_simulated(receiver):
    done = seatrial("demo", "--nodes", 5, "--publish-simulated", receiver.path, "-o", "json")
    assert receiver.quarantined() == set(json.loads(done.stdout)["report"]["failedNodes"]) != set()
    assert {event.metadata["device"] for event in receiver.events} == {"simulated"}
