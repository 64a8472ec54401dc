import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES
from tests.support.command import SEATRIAL, seatrial

DOCS = Path(__file__).parents[2] / "docs/reference/simulator.md"
HEAD = "apiVersion: seatrial.dev/v1alpha1\nkind: Scenario\n"


def test_the_demo_finds_its_three_faults_without_torch_nvml_or_netlink(tmp_path):
    blocked, scratch = tmp_path / "blocked", tmp_path / "scratch"
    blocked.mkdir()
    scratch.mkdir()
    for module in ("torch", "numpy", "pynvml", "pyroute2"):
        (blocked / f"{module}.py").write_text(f"raise SystemExit('imported {module}')")

    def allow_few_files():
        # Fewer than 64 agents need, as on a Mac with a larger demo.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, most))

    path = os.pathsep.join(filter(None, [str(blocked), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "TMPDIR": str(scratch)}
    done = seatrial("demo", env=env, preexec_fn=allow_few_files)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "62 passed, 2 failed; 1 fabric fault; SIMULATED hardware" in done.stdout
    assert len(re.findall(r"^  found .*(NIC|Xid|uplink)", done.stdout, re.MULTILINE)) == 3
    [sample] = PAGES["README"].blocks("")
    assert sample[sample.index("Can I train?") : sample.index("...")] in done.stdout
    assert "round 1, 248 trials" in done.stderr
    assert "gpu-0058 mlx5_2, mlx5_6" in done.stdout
    assert not list(scratch.iterdir())


def test_the_scenario_in_the_docs_runs_as_saved_on_windows(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    path = tmp_path / "cluster.yaml"
    path.write_text(example, encoding="utf-16", newline="\r\n")
    done = seatrial("demo", "--scenario", path, "-o", "json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["schemaVersion"], result["seed"]) == (0, 1, 3), result
    assert [one["found"] for one in result["comparison"]["planted"]] == [True] * 3
    assert result["report"]["failedNodes"] == ["gpu-0015", "gpu-0017"]


def test_a_fault_that_is_too_slight_to_find_exits_1():
    done = seatrial("demo", "--nodes", 2, "--fault", "slow-gpu:speed=0.999")
    assert done.returncode == 1
    assert "MISSED" in done.stdout


def test_an_interrupt_stops_it_and_leaves_nothing(tmp_path):
    path, scratch = tmp_path / "slow.yaml", tmp_path / "scratch"
    path.write_text(HEAD + "nodes: [{count: 2}]\ntrialDuration: 5m")
    scratch.mkdir()
    with subprocess.Popen(
        [*SEATRIAL, "demo", "--scenario", path],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        # A shell starts background jobs with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        assert any("round 1" in line for line in running.stderr)
        running.send_signal(signal.SIGINT)
        assert running.stderr.read() == "Stopped.\n"
    assert running.returncode == 3
    assert not list(scratch.iterdir())


def test_too_low_a_limit_on_open_files_is_explained():
    done = seatrial("demo", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99)))
    assert done.returncode == 2
    assert "ulimit" in done.stderr


def test_a_category_that_does_not_exist_is_traced_to_the_file(tmp_path):
    path = tmp_path / "s.yaml"
    categories = "certification: {categories: [{domain: compute, variant: gem}]}"
    path.write_text(f"{HEAD}nodes: [{{count: 1}}]\n{categories}")
    done = seatrial("demo", "--scenario", path)
    assert done.returncode == 2
    assert re.search(r"s\.yaml: certification\.categories\[0\].*compute/gemm", done.stderr)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nodes 0", "--nodes: give a number from 1 to 2,048"),
        ("--nodes 4 --scenario s.yaml", "not both"),
        ("--fault slow-nick", "Did you mean 'slow-nic'"),
        ("--fault slow-nic:node=gpu-7", "--fault: node: there is no 'gpu-7'"),
        ("--fault slow-nic:nic=8", "has 0 to 7, and no 8"),
        ("--fault slow-nic:gpu=1", "slow-nic has no gpu. It takes: node, nic, speed"),
        ("--fault slow-nic:speed=50", "--fault: speed: should be less than 1"),
        ("--fault slow-nic:gpu-0007", "is not FIELD=VALUE"),
        ("--nodes 1 --fault bad-path", "exactly two nodes"),
        ("--serve", "--serve needs --listen"),
        ("--listen 127.0.0.1:0", "--listen needs --serve"),
        ("--serve --listen 7443", "--listen: '7443' is not HOST:PORT"),
        ("--serve --listen 127.0.0.1:0 -o csv", "--serve makes no report"),
        ("--serve --listen 127.0.0.1:0 --tls --insecure", "--insecure turns TLS off"),
    ],
)
def test_a_bad_flag_is_refused_with_its_fix(flags, message, capsys):
    assert exit_status("demo", *flags.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nodes: [{count: 2, hardware: h100}]", "nodes[0].hardware: 'h100' is not valid. Did you"),
        ("nodes: [{count: 2}]\nfault: []", "fault: unknown field. Did you mean 'faults'?"),
        ("nodes: [{count: 2}]\nfaults: [{kind: slow-leaf, domain: r}]", "faults[0].domain: there"),
        ("nodes: [{count: 9000}]", "nodes: the demo runs at most 2,048"),
    ],
)
def test_a_bad_scenario_is_refused_by_file_and_field(tmp_path, body, message, capsys):
    path = tmp_path / "s.yaml"
    path.write_text(HEAD + body)
    assert exit_status("demo", "--scenario", path) == 2
    assert f"{path}: {message}" in capsys.readouterr().err
