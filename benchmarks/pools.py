"""Two node pools against a real Kubernetes API server, each with its own aggregator process.

Helm installs the pools. The agents are simulated, and each has its own pod-bound token and TLS
connection. Both pools are certified at once with 1% of the nodes faulty. API calls are those that
the API server counted from the aggregators' start until the last placeholder had gone, with the
client's few among them. The last line is JSON, with the figures for each size.
"""

import argparse
import asyncio
import copy
import json
import logging
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from benchmarks.scale_lib.crowd import Crowd
from seatrial.daemon import collect_garbage_seldom
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.kube import published
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, Json, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.model.report import Report
from seatrial_common.background import running
from seatrial_common.open_files import allow_open_files
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.comparison import compare
from seatrial_simulator.scenario import Scenario
from tests.kubernetes.installed import ALL_REDUCE
from tests.kubernetes.pooled import HALL, NAMESPACES, two_pools
from tests.support.control_plane import ControlPlane

FAULTS = ("slow-node", "crashing-node", "slow-nic", "corrupting-node")
PATIENCE = 1800
MAX_GROWTH = 1.5
"""Of a figure for each node, from the smallest size to the largest."""
LINEAR = ("aggregatorRssMiB", "aggregatorCpuSeconds", "apiCalls", "verdictSeconds")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def seconds_until(condition: Callable[[], Awaitable[object]]) -> float:
    began = time.monotonic()
    while not await condition():  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    return round(time.monotonic() - began, 1)


async def api_calls(api: Api) -> Counter[str]:
    text = b"".join([data async for data in api.stream("/metrics")]).decode()
    calls: Counter[str] = Counter()
    counter = r'(?m)^apiserver_request_total\{.*,resource="(\w+)".*,verb="(\w+)".*\} (\S+)$'
    for resource, verb, count in re.findall(counter, text):
        calls[f"{verb} {resource}"] += int(float(count))
    return calls


class Pool:
    def __init__(self, api: Api, name: str, site: Any, whole: Cluster, nodes: list[str]) -> None:
        self.api, self.name, self.site = api, name, site
        self.cluster = copy.copy(whole)
        self.cluster.nodes = {node: whole.nodes[node] for node in nodes}
        self.cluster.faults = [one for one in whole.faults if one.node in self.cluster.nodes]
        self.crowd = Crowd(self.cluster)
        self._pods = names.core(NAMESPACES[name], "pods")

    async def add_nodes(self) -> None:
        await asyncio.gather(*map(self._add_node, self.cluster.nodes))

    async def serve(self) -> None:
        site = self.site
        await asyncio.to_thread(site.serve)
        await self.crowd.probe(
            lambda node: ConnectionConfig(site.endpoint, site.ca_file, site.folder / node)
        )

    async def _add_node(self, name: str) -> None:
        """With its agent's pod, which the DaemonSet controller would take minutes to create."""
        offered = {"nvidia.com/gpu": "8", "pods": "110"}
        labels = {HALL: self.name, "nvidia.com/gpu.present": "true"}
        status = {"capacity": offered, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"name": name, "labels": labels | self.cluster.nodes[name].site.labels}
        await self.api.create(names.NODES, {"metadata": metadata, "status": status})
        spec = {
            "nodeName": name,
            "serviceAccountName": names.AGENT_ACCOUNT,
            "containers": [{"name": "agent", "image": "agent"}],
        }
        metadata = {"name": name, "labels": {"app.kubernetes.io/component": "agent"}}
        await self.api.create(self._pods, {"metadata": metadata, "spec": spec})
        bound = {"apiVersion": "v1", "kind": "Pod", "name": name}
        path = f"{names.core(NAMESPACES[self.name], 'serviceaccounts')}/{names.AGENT_ACCOUNT}/token"
        asked = {"spec": {"audiences": [names.TOKEN_AUDIENCE], "boundObjectRef": bound}}
        token = (await self.api.create(path, asked))["status"]["token"]
        (self.site.folder / name).write_text(token)

    async def is_connected(self) -> bool:
        return self.crowd.connected == len(self.cluster.nodes)

    async def certify(self) -> Json:
        spec = {
            "categories": [ALL_REDUCE],
            "target": {"nodeSelector": {names.POOL_LABEL: self.name}},
        }
        resource = {"apiVersion": names.API_VERSION, "kind": "Certification", "spec": spec}
        collection = names.certifications("default")
        await self.api.create(collection, resource | {"metadata": {"name": self.name}})
        while "completionTime" not in resource.get("status", {}):
            await asyncio.sleep(1)
            resource = await self.api.get(f"{collection}/{self.name}")
        return resource

    async def is_exact(self, resource: Json) -> bool:
        text = await published.report(self.api, resource)
        report = Report.model_validate_json(text)
        comparison = compare(self.cluster, report)
        for mistake in (*comparison.mistakes, *(p for p in comparison.planted if not p.found)):
            say(f"wrong in pool {self.name}: {mistake}")
        return comparison.exact and resource["status"]["pool"] == self.name

    async def has_no_placeholder(self) -> bool:
        return not (await self.api.get(self._pods, labelSelector=names.HOLD_LABEL, limit="1"))[
            "items"
        ]

    def usage(self) -> tuple[int, float]:
        """The aggregator's peak MiB, and its seconds of CPU."""
        pid = self.site.processes["aggregator"].pid
        [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        return int(peak_kib) >> 10, sum(psutil.Process(pid).cpu_times()[:2])


async def measure(api: Api, sites: dict[str, Any], size: int, seed: int) -> dict[str, Any]:
    faults = islice(cycle(FAULTS), max(size // 100, 1))
    whole = Cluster(Scenario.of(size, *faults, seed=seed, racks_per_block=32))
    halves = list(whole.nodes)[: size // 2], list(whole.nodes)[size // 2 :]
    pools = [
        Pool(api, name, sites[name], whole, own) for name, own in zip(sites, halves, strict=True)
    ]
    await asyncio.gather(*(pool.add_nodes() for pool in pools))
    say(f"{size:,} Nodes are there")
    before = await api_calls(api)
    for pool in pools:
        await pool.serve()
    async with running(*(pool.crowd.run() for pool in pools)):
        connected = await asyncio.gather(*(seconds_until(pool.is_connected) for pool in pools))
        say(f"their agents connected in {max(connected)} s")
        began = time.monotonic()
        ended = await asyncio.gather(*(pool.certify() for pool in pools))
        verdict = round(time.monotonic() - began, 1)
        say(f"both verdicts came in {verdict} s")
        gone = await asyncio.gather(*(seconds_until(pool.has_no_placeholder) for pool in pools))
        calls = await api_calls(api) - before
        usage = [pool.usage() for pool in pools]
        status = await asyncio.to_thread(pools[0].site.json, "status", "--since", "1h")
    return {
        "nodes": size,
        "verdictCorrect": all([await p.is_exact(one) for p, one in zip(pools, ended, strict=True)]),
        "failedNodes": sum(one["status"]["failedNodes"] for one in ended),
        "nodesInStatus": status["totalNodes"],
        "connectSeconds": max(connected),
        "verdictSeconds": verdict,
        "placeholdersGoneAfterSeconds": max(gone),
        "aggregatorRssMiB": max(mib for mib, _ in usage),
        "aggregatorCpuSeconds": round(max(seconds for _, seconds in usage), 1),
        "apiCalls": calls.total(),
        "commonestCalls": dict(calls.most_common(5)),
    }


def run(size: int, seed: int) -> dict[str, Any]:
    async def connected() -> dict[str, Any]:
        credentials = load_credentials(plane.kubeconfig)
        assert credentials
        async with connect(credentials) as api, asyncio.timeout(PATIENCE):
            return await measure(api, sites, size, seed)

    with tempfile.TemporaryDirectory(prefix="seatrial-pools-") as folder:
        plane = ControlPlane(Path(folder))
        try:
            plane.start(install=False)
            with two_pools(plane, Path(folder)) as sites:
                plane.stop_controllers()
                return asyncio.run(connected())
        finally:
            plane.stop()


def misses(sizes: list[dict[str, Any]]) -> list[str]:
    least, most = sizes[0], sizes[-1]
    growth = MAX_GROWTH * most["nodes"] / least["nodes"]
    return [
        *(f"the verdict at {one['nodes']:,}" for one in sizes if not one["verdictCorrect"]),
        *(
            f"the status at {one['nodes']:,}"
            for one in sizes
            if one["nodesInStatus"] != one["nodes"]
        ),
        *(f"linear {name}" for name in LINEAR if most[name] > growth * least[name]),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    most = min(allow_open_files() - 256, 16_384)
    if any(size % 2 or not 32 <= size <= most for size in arguments.nodes):
        parser.error(f"--nodes must be even, and from 32 to {most:,}.")
    collect_garbage_seldom()
    logging.disable(logging.WARNING)  # Every agent would say that it lost the aggregator.
    sizes = []
    for size in sorted(arguments.nodes):
        sizes.append(run(size, arguments.seed))
        say(json.dumps(sizes[-1]))
    for name in (missed := misses(sizes)):
        say(f"missed: {name}")
    print(json.dumps({"sizes": sizes}))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
