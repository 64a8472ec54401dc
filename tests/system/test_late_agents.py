"""--wait-for-agents, where no scheduler lists the nodes."""

import json
import subprocess

from tests.support.cluster import Services, start_cpu_agents

GEMM = ("certification", "run", "--category", "compute/gemm", "--duration", "1s", "--wait")


def test_a_run_waits_for_agents_that_it_has_never_heard_of(tmp_path):
    with Services(tmp_path) as services:
        services.start_aggregator()
        command = services.command(*GEMM, "--nodes", "n[0-1]", "--wait-for-agents", "2m", "-ojson")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=services.environment, **pipes) as run:
            run.stderr.readline()
            start_cpu_agents(services, ["n0", "n1"])
            report = json.loads(run.communicate()[0])
    assert (run.returncode, report["verdict"]["passed"]) == (0, ["n0", "n1"])
    assert "scheduling" not in report


def test_a_named_node_whose_agent_never_comes_is_untested(tmp_path):
    with Services(tmp_path) as services:
        services.start_aggregator()
        start_cpu_agents(services, ["n0"])
        report = services.json(*GEMM, "--nodes", "n[0-1]", "--wait-for-agents", "1s")
        typo = services.run(*GEMM, "--nodes", "n[0-1]")
    assert (report["result"], report["verdict"]["passed"]) == ("INCOMPLETE", ["n0"])
    assert [node["name"] for node in report["verdict"]["untested"]] == ["n1"]
    assert typo.returncode == 2
