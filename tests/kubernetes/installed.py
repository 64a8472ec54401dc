"""Seatrial as the manifests run it, with this process standing in for the kubelets."""

import asyncio
import base64
import gzip
import io
import json
import os
import threading
import urllib.error
import urllib.request
from contextlib import AsyncExitStack, redirect_stderr, redirect_stdout, suppress
from subprocess import CompletedProcess
from unittest import mock

import pytest

from seatrial.client.kubernetes import KubeClient
from seatrial.main import main
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.kube.published import NoAggregatorError
from seatrial_common.endpoint import Endpoint
from seatrial_simulator.simulation import simulating
from tests.support.clock import FAST, ControlledClock
from tests.support.cluster import Services, wait_for
from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port

ALL_REDUCE = {"domain": "communication", "variant": "nccl-all-reduce"}
HOLD = "seatrial.dev/hold"


class Installed(Services):
    """The aggregator, with its own arguments, environment and ServiceAccount."""

    def __init__(self, plane, folder):
        super().__init__(folder)
        self.plane = plane
        self.ca_file = folder / "ca.crt"
        self._port = free_port()
        self.endpoint = Endpoint(LOOPBACK, self._port)
        self.environment["KUBECONFIG"] = str(plane.kubeconfig)

    def launch(self, name="aggregator", *, state=None, port=None, extra=()):
        workload = self.plane.workload("deployment", "seatrial-aggregator")
        flags = {
            "--listen": f"{LOOPBACK}:{self._port if port is None else port}",
            "--state": state or self.state,
            "--metrics": f"{LOOPBACK}:0",
        }
        own = {"KUBECONFIG": str(self.plane.kubeconfig_for(workload.service_account))}
        self.start(name, self.command(*workload.args(flags), *extra), workload.env(pod=name) | own)

    def serve(self, **options):
        self.launch(**options)
        self.await_log("aggregator", "listening on")
        authority = self.plane.get("configmap", "seatrial-ca", namespace=self.plane.namespace)
        self.ca_file.write_text(authority["data"]["ca.crt"])

    def agent_token(self, node):
        path = self.folder / f"{node}.token"
        if not path.exists():
            pod = self.plane.agent_pod(node)
            path.write_text(self.plane.token("seatrial-agent", pod=pod, audience="seatrial"))
        return path

    def dial(self, node):
        return ConnectionConfig(self.endpoint, self.ca_file, self.agent_token(node))

    def call(self, *arguments):
        """Like `run`, but in this process, which saves a second of imports."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.environment, clear=True),
            mock.patch("sys.argv", ["seatrial", *arguments]),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as ending,
        ):
            main()
        return CompletedProcess(arguments, ending.value.code, out.getvalue(), err.getvalue())

    @property
    def client(self):
        """The command line's client in this process, where polling costs no interpreter."""
        return KubeClient(self.plane.kubeconfig, None, None)

    def await_fleet(self, holds, what):
        """Until something holds of the published nodes, by name."""

        def published():
            with suppress(NoAggregatorError):
                return holds({one["name"]: one for one in json.loads(self.client.nodes())["nodes"]})
            return False

        wait_for(published, what)

    def await_node(self, name, field, text):
        self.await_fleet(
            lambda nodes: text in str(nodes.get(name, {}).get(field)), f"{name} to show {text!r}"
        )

    def await_connected(self, *names):
        def probed(nodes):
            return {
                name for name, node in nodes.items() if node["connected"] and "hardware" in node
            }

        self.await_fleet(lambda nodes: probed(nodes) >= set(names), "the agents")

    def await_reconnected(self, count, name="aggregator"):
        """By that aggregator's own word. The published fleet may be its predecessor's."""
        all_there = f'seatrial_agents_connected{{device="simulated"}} {count}'
        wait_for(lambda: all_there in self.http("/metrics", name)[1], "the agents")

    def http(self, path, name="aggregator"):
        url = self.await_log(name, r"metrics at (\S+)/metrics")[1] + path
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            error.close()
            return error.code, ""

    def certify(self, name, *, namespace="default", **spec):
        metadata = {"name": name, "namespace": namespace}
        resource = {
            "apiVersion": "seatrial.dev/v1alpha1",
            "kind": "Certification",
            "metadata": metadata,
        }
        self.plane.create(resource | {"spec": {"categories": [ALL_REDUCE]} | spec}, namespace)

    def status(self, name, namespace="default"):
        return self.plane.get("certification", name, namespace=namespace).get("status", {})

    def await_progress(self, name, text):
        wait_for(lambda: text in self.status(name).get("progress", ""), f"{name} to say {text!r}")

    def ended(self, name, namespace="default"):
        wait_for(lambda: "completionTime" in self.status(name, namespace), f"{name} to end")
        return self.status(name, namespace)

    def verdict(self, name):
        self.ended(name)
        return json.loads(self.client.report(name))["verdict"]

    def events(self, name):
        found = self.plane.get("events", fieldSelector=f"involvedObject.name={name}")["items"]
        return sorted(event["reason"] for event in found)

    def await_no_placeholders(self):
        wait_for(lambda: not self.placeholders(), "the placeholders to go")

    def placeholders(self):
        pods = self.plane.get("pods", namespace=self.plane.namespace, labelSelector=HOLD)["items"]
        return {pod["spec"].get("nodeName"): pod for pod in pods}


class SimulatedNodes:
    """A scenario's agents, on a thread of their own so that tests can block on kubectl."""

    def __init__(self, scenario, dial, **options):
        self._running = simulating(scenario, dial, clock=ControlledClock(speed=FAST), **options)
        self._stack = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self.simulation = self.do(self._stack.enter_async_context(self._running))
        return self

    def __exit__(self, *_):
        try:
            self.do(self._stack.aclose())
            self.do(self._loop.shutdown_default_executor())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)


def unpacked(config_map, key):
    return gzip.decompress(base64.b64decode(config_map["binaryData"][key])).decode()


def gpu_pod(name, *, gpus=1, **spec):
    container = {"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": [container], **spec},
    }
