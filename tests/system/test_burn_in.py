"""A real burn-in on CPU agents, across a crash of the aggregator."""

import signal

from tests.support.cluster import Services, start_cpu_agents, wait_for

NODES = ["n0", "n1"]


def test_a_burn_in_resumes_with_the_stints_that_it_had_run(tmp_path):
    with Services(tmp_path) as services:
        services.start_aggregator("--lease", "3s")
        start_cpu_agents(services, NODES)
        services.await_agents()
        run = ("certification", "run", "--category", "stress/burn-in", "--duration", "6s")
        assert services.run(*run, "--name", "soak").returncode == 0

        def rounds():
            return services.json("certification", "report", "soak")["categories"][0]["rounds"]

        before = wait_for(rounds, "a stint")
        services.stop("aggregator", signal.SIGKILL)
        services.start_aggregator("--lease", "3s")
        report = services.json("certification", "report", "soak", "--wait")
    stints = [trial for trials in report["categories"][0]["rounds"] for trial in trials]
    assert report["verdict"]["passed"] == NODES, report["verdict"]
    assert stints[0]["readings"] == before[0][0]["readings"]
    assert [trial["runtimeSeconds"] > 1.5 for trial in stints if trial.get("passed")] == [True] * 4
