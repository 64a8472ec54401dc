"""A real Prometheus. Debian's has no Kubernetes discovery, so it is told the pods' addresses."""

import json
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml

from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port
from tests.support.tools import tool


@contextmanager
def scraping(pods, folder):
    """Gives a function from a query and a label to the value for each of that label's values."""
    targets = [
        {
            "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
            "labels": {"pod": pod["metadata"]["name"]},
        }
        for pod in pods
        for port in pod["spec"]["containers"][0]["ports"]
        if port["name"] == "metrics"
    ]
    job = {"job_name": "seatrial", "scrape_interval": "2s", "static_configs": targets}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    address = f"{LOOPBACK}:{free_port()}"

    def query(expression, label):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url) as answer:
            series = json.load(answer)["data"]["result"]
            return {one["metric"][label]: float(one["value"][1]) for one in series}
        return {}

    command = [
        tool("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]
    with subprocess.Popen(command) as server:
        try:
            yield query
        finally:
            server.kill()
