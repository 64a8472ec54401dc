"""The shipped rules, dashboard and docs, against a real Prometheus and the real services."""

import asyncio
import json
import re
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

from seatrial_aggregator.model.requests import AddSilence, StartMaintenance
from seatrial_simulator.scenario import Scenario
from tests.aggregator.metrics.support import ALL_REDUCE, LOGGED_URL, MANIFESTS, NOTICE, Page, get
from tests.aggregator.webhooks.support import Listener, write_settings
from tests.support.cluster import Services, wait_for
from tests.support.needs import ROOT
from tests.support.sysfs import DOWN, Sysfs
from tests.support.tools import tool

METRICS = ("--metrics", "127.0.0.1:0")
METRIC_NAME = re.compile(r"seatrial_\w+")


def promtool(*arguments, given=None):
    done = subprocess.run(
        [tool("promtool"), *arguments], input=given, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(folder, *urls):
    """Gives a function that runs a query."""
    targets = [url.removeprefix("http://") for url in urls]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(MANIFESTS / "alerts.yaml")],
        "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    command = ["setpriv", "--pdeathsig", "KILL", tool("prometheus")]
    command += ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]
    command += ["--web.listen-address=127.0.0.1:0"]
    log = folder / "prometheus.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stderr=file) as process:
        try:
            wait_for(lambda: "Server is ready" in log.read_text(), "Prometheus", seconds=60)
            address = re.search(r'"Listening on".* address=(\S+)', log.read_text())[1]

            def query(expression):
                asked = urlencode({"query": expression})
                status, text = get(f"http://{address}/api/v1/query?{asked}")
                assert status == 200, f"{expression}: {text}"
                return [series["metric"] for series in json.loads(text)["data"]["result"]]

            yield query
        finally:
            process.kill()


def url_of(services, name):
    return services.await_log(name, LOGGED_URL)[1]


def test_the_rules_pass_their_own_tests_and_each_has_one():
    promtool("check", "rules", str(MANIFESTS / "alerts.yaml"))
    promtool("test", "rules", str(MANIFESTS / "alerts.test.yaml"))
    shipped, tested, documented = (
        set(re.findall(r"\bSeatrial[A-Z]\w+", path.read_text()))
        for path in (
            MANIFESTS / "alerts.yaml",
            MANIFESTS / "alerts.test.yaml",
            ROOT / "docs/reference/metrics.md",
        )
    )
    assert shipped == tested == documented


def test_prometheus_scrapes_both_services_and_alerts_when_a_port_goes_down(tmp_path):
    tree = Sysfs.server(tmp_path / "sys", gpus=0, ports=2)
    tree.set_port("mlx5_1", **DOWN)
    with Services(tmp_path) as services:
        services.start_aggregator(*METRICS)
        hardware = ("--device", "cpu", "--sysfs", str(tree.root), "--expect-ports", "2x400")
        services.start_agent("n0", *METRICS, *hardware)
        aggregator, agent = url_of(services, "aggregator"), url_of(services, "n0")
        with prometheus(tmp_path, aggregator, agent) as query:
            firing = 'ALERTS{alertstate="firing"}'
            [alert] = wait_for(lambda: query(firing), "an alert")
            assert alert["part"] == "mlx5_1/1"
            assert (alert["alertname"], alert["node"]) == ("SeatrialNodeNotReady", "n0")
            assert (alert["reason"], alert["device"]) == ("ProbeFault", "cpu")
            wait_for(lambda: len(query("up == 1")) == 2, "both targets")
            wait_for(lambda: query('seatrial_probe_findings{status="fail"}'), "the agent's finding")
        for url in (aggregator, agent):
            promtool("check", "metrics", given=get(f"{url}/metrics")[1])
            assert get(f"{url}/readyz")[0] == 200

        assert services.stop("aggregator") == 0
        wait_for(lambda: get(f"{agent}/readyz")[0] == 503, "the agent to be unready")
        assert get(f"{agent}/healthz")[0] == 200
        assert services.stop("n0") == 0


async def test_the_dashboard_rules_and_docs_speak_of_what_is_served(fleet, tmp_path):
    """On a fleet that has one of everything, so that every query has something to show."""
    listener = fleet.enter_context(Listener())
    fleet.webhooks = write_settings(tmp_path / "webhooks.yaml", listener.settings())
    uplinks = (f"slow-uplink:domain=rack-{number}" for number in (2, 4))
    await fleet.start(Scenario.of(20, *uplinks, nodes_per_rack=4))
    await fleet.certify(ALL_REDUCE, "compute/gemm", "compute/memory-bandwidth")
    await fleet.certify("training/transformer", testScale="intra-node")
    await fleet.simulation.plant("xid:node=gpu-0001,xid=79")
    status = await fleet.operator.status()
    for code in (status.fabric_faults[0].id, status.node_faults[0].code):
        await fleet.ask(AddSilence(code=code, **NOTICE))
    await fleet.ask(StartMaintenance(nodes=["gpu-0003"], **NOTICE))
    # One node's trials now take long, so that a run stays in progress.
    cluster = fleet.simulation.cluster
    cluster.scenario = cluster.scenario.model_copy(update={"trial_duration": 600})
    await fleet.simulation.stop_agent("gpu-0002")
    fleet.simulation.start_agent("gpu-0002")
    await fleet.operator.wait_for(["gpu-0002"])
    endless = asyncio.create_task(fleet.certify("compute/gemm", nodes=["gpu-0002"]))
    try:
        await fleet.scrape(lambda page: any(page.values("run_trials_running").values()))
        await asyncio.to_thread(check_against_what_is_served, fleet.url, tmp_path)
    finally:
        endless.cancel()


def check_against_what_is_served(aggregator, folder):
    with Services(folder) as services:
        services.start_aggregator()
        hardware = ["--sysfs", str(Sysfs.server(folder / "sys", gpus=0, ports=1).root)]
        hardware += ["--kmsg", str(folder / "absent"), "--disable", "gpu"]
        services.start_agent("n0", *METRICS, *hardware)
        agent = url_of(services, "n0")
        with prometheus(folder, aggregator, agent) as query:
            wait_for(lambda: query("seatrial_probe_success == 0"), "the agent's probes")
            wait_for(lambda: query('ALERTS{alertname="SeatrialFabricFault"}'), "the fabric alert")
            dashboard = (MANIFESTS / "dashboard.json").read_text()
            panels = json.loads(dashboard)["panels"]
            queries = [target["expr"] for panel in panels for target in panel["targets"]]
            assert queries
            assert [one for one in queries if not query(one.replace("$device", ".*"))] == []
        pages = [Page(get(f"{url}/metrics")[1]) for url in (aggregator, agent)]

    promtool("check", "metrics", given=pages[0].text)
    served = {name: samples for page in pages for name, samples in page.families.items()}
    for shipped in (dashboard, (MANIFESTS / "alerts.yaml").read_text()):
        assert set(METRIC_NAME.findall(shipped)) <= served.keys()
    docs = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(seatrial_\w+)` \|([^|]*)\|", docs, re.MULTILINE)
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == {
        name: set(samples[0].labels) for name, samples in served.items()
    }
