"""A stand-in for the kubelets of some Nodes, which runs their pods' commands on this host.

It mounts volumes, resolves the names that headless Services give to pods, reports statuses, and
serves logs to the API server. A container that outgrows its memory limit is OOM-killed, and an
image that is not among `images` cannot be pulled. Seatrial's own pods are left Pending.
"""

import asyncio
import math
import re
import ssl
import threading
import time
from base64 import b64decode
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web
from kubernetes.utils import parse_quantity

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import ApiError, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_common.background import running
from seatrial_common.monitoring import close_listener
from tests.support import sandbox
from tests.support.control_plane import LOOPBACK, NAMESPACE
from tests.support.ports import free_port

_TICK = 0.05


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class _Container:
    spec: dict
    state: dict = field(default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}})
    lines: list = field(default_factory=list)
    """Each with its time."""

    @property
    def exit_code(self):
        return self.state.get("terminated", {}).get("exitCode")

    def status(self):
        status = {key: self.spec[key] for key in ("name", "image")}
        ready = "running" in self.state
        return status | {"state": self.state, "ready": ready, "restartCount": 0, "imageID": ""}


class _Pod:
    def __init__(self, kubelet, item):
        self.item, self.spec, self._kubelet, self._api = item, item["spec"], kubelet, kubelet.api
        self.name, self.namespace = item["metadata"]["name"], item["metadata"]["namespace"]
        self.hostname = self.spec.get("hostname", self.name)
        self.initial = [_Container(one) for one in self.spec.get("initContainers", ())]
        self.main = [_Container(one) for one in self.spec["containers"]]
        self.deleted = asyncio.Event()
        self.address = None
        self._path = f"{names.core(self.namespace, 'pods')}/{self.name}"
        self._folder = kubelet.folder / item["metadata"]["uid"]

    async def live(self):
        self._sandbox = sandbox.Sandbox(self._kubelet.network, self.hostname)
        try:
            self.address = self._sandbox.address
            await self._kubelet.publish_names(self.namespace)
            for stage in [*([one] for one in self.initial), self.main]:
                await asyncio.gather(*map(self._run, stage))
                if any(one.exit_code != 0 for one in stage):
                    break
        finally:
            self._sandbox.close()
        await self._report("Succeeded" if all(c.exit_code == 0 for c in self.main) else "Failed")
        await self.deleted.wait()
        await self._api.delete(self._path, gracePeriodSeconds="0")

    async def _run(self, container):
        spec, images = container.spec, self._kubelet.images
        try:
            if spec["image"] not in images:
                raise _StuckError("ImagePullBackOff", f'Back-off pulling image "{spec["image"]}"')
            mounts = {one["mountPath"]: await self._source(one) for one in spec["volumeMounts"]}
        except _StuckError as stuck:
            container.state = {"waiting": dict(zip(("reason", "message"), stuck.args, strict=True))}
            await self._report("Pending")
            await self.deleted.wait()
            return
        env = await self._environment(spec)
        argv = [_expand(word, env) for word in (*spec.get("command", ()), *spec.get("args", ()))]
        (scratch := self._folder / f"{spec['name']}.root").mkdir(parents=True)
        command = self._sandbox.command(
            argv,
            scratch=scratch,
            image=images[spec["image"]],
            mounts=mounts | {"/etc/hosts": self._kubelet.hosts_file(self.namespace)},
            cwd=spec.get("workingDir", "/"),
        )
        process = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=1 << 26,
        )
        began = {"startedAt": _now()}
        container.state = {"running": began}
        reading = asyncio.create_task(_keep_log(process, container))
        try:
            await self._report("Pending" if container in self.initial else "Running")
            reason = await self._supervise(process, spec, reading)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await reading
        code = 128 - process.returncode if process.returncode < 0 else process.returncode
        ending = {"exitCode": code, "reason": reason or ("Error" if code else "Completed")}
        container.state = {"terminated": began | ending | {"finishedAt": _now()}}

    async def _supervise(self, process, spec, reading):
        limit = parse_quantity(spec.get("resources", {}).get("limits", {}).get("memory", 0))
        kill_at = math.inf
        while not reading.done() and time.monotonic() < kill_at:
            if limit and sandbox.resident_bytes(process.pid) > limit:
                # The caller kills it. A second signal could reap it behind asyncio's back.
                return "OOMKilled"
            if self.deleted.is_set() and kill_at == math.inf:
                sandbox.terminate(process.pid)
                grace = self.item["metadata"].get("deletionGracePeriodSeconds", 0)
                kill_at = time.monotonic() + grace
            await asyncio.wait([reading], timeout=2 * _TICK)
        return None

    async def _environment(self, spec):
        metadata = self.item["metadata"]
        fields = {f"metadata.{key}": metadata[key] for key in ("name", "namespace", "uid")}
        fields |= {"spec.nodeName": self.spec["nodeName"], "status.podIP": self.address}
        for part in ("labels", "annotations"):
            fields |= {f"metadata.{part}['{k}']": v for k, v in metadata.get(part, {}).items()}
        env = {"PATH": sandbox.PATH, "HOME": "/root", "HOSTNAME": self.hostname}
        # What the machine is, which no pod's spec could say.
        env |= self._kubelet.node_env.get(self.spec["nodeName"], {})
        for one in spec.get("env", ()):
            match one.get("valueFrom"):
                case {"fieldRef": {"fieldPath": path}}:
                    env[one["name"]] = fields[path]
                case {"secretKeyRef": {"name": name, "key": key}}:
                    secret = await self._get("secrets", name)
                    env[one["name"]] = b64decode(secret["data"][key]).decode()
                case _:
                    env[one["name"]] = _expand(one.get("value", ""), env)
        return env

    async def _source(self, mount):
        (volume,) = (one for one in self.spec["volumes"] if one["name"] == mount["name"])
        if claim := volume.get("persistentVolumeClaim"):
            bound = await self._get("persistentvolumeclaims", claim["claimName"])
            path = f"/api/v1/persistentvolumes/{bound['spec']['volumeName']}"
            volume = (await self._api.get(path))["spec"]
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"], mount.get("subPath", ""))
        (folder := self._folder / mount["name"]).mkdir(parents=True, exist_ok=True)
        files = {}
        if source := volume.get("configMap"):
            data = (await self._get("configmaps", source["name"])).get("data", {})
            files = {key: text.encode() for key, text in data.items()}
        elif source := volume.get("secret"):
            data = (await self._get("secrets", source["secretName"])).get("data", {})
            paths = {one["key"]: one["path"] for one in source.get("items", ())}
            files = {paths.get(key, key): b64decode(data[key]) for key in paths or data}
        for key, content in files.items():
            (folder / key).write_bytes(content)
            (folder / key).chmod(source["defaultMode"])
        return folder / mount.get("subPath", "")

    async def _get(self, kind, name):
        if found := await self._api.find(f"{names.core(self.namespace, kind)}/{name}"):
            return found
        raise _StuckError("ContainerCreating", "")

    async def _report(self, phase):
        status = {
            "phase": phase,
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "initContainerStatuses": [one.status() for one in self.initial],
            "containerStatuses": [one.status() for one in self.main],
        }
        body = {"metadata": {"uid": self.item["metadata"]["uid"]}, "status": status}
        try:
            await self._api.call("PATCH", f"{self._path}/status", body)
        except ApiError:
            if not self.deleted.is_set() and await self._api.find(self._path):
                raise


class _StuckError(Exception):
    pass


async def _keep_log(process, container):
    async for line in process.stdout:
        container.lines.append((datetime.now(UTC), line))
    await process.wait()


async def _hang_up(listener, server):
    """A polite close of TLS waits for the API server, which may answer after the loop ends."""
    await close_listener(listener)
    for connection in server.connections:
        if connection.transport:
            connection.transport.abort()


def _expand(text, env):
    def value(found):
        return env.get(found[1], found[0]) if found[1] else "$"

    return re.sub(r"\$\$|\$\((\w+)\)", value, text)


class Kubelet:
    """`images` gives, for each that can be pulled, a folder of the files that it adds, or None."""

    def __init__(self, plane, folder, nodes, images):
        self.folder, self.images = folder, images
        self.node_env = {}
        self.pods = {}
        """By UID, including those that are gone."""
        self._plane, self._nodes = plane, set(nodes)
        self._ready, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._main)

    def __enter__(self):
        self.network = sandbox.Network()
        self.port = free_port()
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        }
        for node in self._nodes:
            self._plane.call("PATCH", "node", f"{node}/status", body={"status": status})
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self.network.close()
        if self._error:
            raise self._error

    def hosts_file(self, namespace):
        return self.folder / f"{namespace}.hosts"

    async def publish_names(self, namespace):
        services = await self.api.get(names.core(namespace, "services"))
        specs = {one["metadata"]["name"]: one["spec"] for one in services["items"]}
        lines = ["127.0.0.1 localhost"]
        for pod in self.pods.values():
            if pod.namespace != namespace or not pod.address or pod.deleted.is_set():
                continue
            known, service = [pod.hostname], specs.get(pod.spec.get("subdomain"), {})
            selected = service.get("selector", {}).items() <= pod.item["metadata"]["labels"].items()
            if service.get("clusterIP") == "None" and selected:
                parts = [pod.hostname, pod.spec["subdomain"], namespace, "svc", "cluster.local"]
                known = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
            lines.append(" ".join([pod.address, *known]))
        # In place and in one write, as running containers have this very file mounted.
        self.hosts_file(namespace).touch()
        with self.hosts_file(namespace).open("r+") as hosts:
            hosts.write(("\n".join(lines) + "\n").ljust(1 << 14, "\n"))

    def _main(self):
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            self._error = error
        self._ready.set()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._plane.ca_file, self._plane.key_file)
        async with AsyncExitStack() as stack:
            credentials = load_credentials(self._plane.kubeconfig)
            self.api = await stack.enter_async_context(connect(credentials))
            server = web.AppRunner(app, shutdown_timeout=_TICK)
            await server.setup()
            stack.push_async_callback(server.cleanup)
            listener = await self._loop.create_server(server.server, LOOPBACK, self.port, ssl=tls)
            stack.push_async_callback(_hang_up, listener, server.server)
            self._arrivals = asyncio.Queue()
            informer = Informer(self.api, "/api/v1/pods", self._own, self._changed)
            await stack.enter_async_context(running(informer.follow(), self._run_pods()))
            self._ready.set()
            await self._stop.wait()

    async def _run_pods(self):
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task((await self._arrivals.get()).live())

    def _own(self, item):
        here = item["spec"].get("nodeName") in self._nodes
        item["metadata"].setdefault("labels", {})
        for container in (*item["spec"]["containers"], *item["spec"].get("initContainers", ())):
            container.setdefault("volumeMounts", [])
        return item if here and item["metadata"]["namespace"] != NAMESPACE else None

    def _changed(self, old, new):
        uid = (new or old)["metadata"]["uid"]
        if uid not in self.pods:
            self.pods[uid] = _Pod(self, new)
            self._arrivals.put_nowait(self.pods[uid])
        self.pods[uid].item = new or old
        if not new or "deletionTimestamp" in new["metadata"]:
            self.pods[uid].deleted.set()

    async def _logs(self, request):
        wanted, query = request.match_info, request.query
        *_, pod = (
            one
            for one in self.pods.values()
            if (one.namespace, one.name) == (wanted["namespace"], wanted["pod"])
        )
        (container,) = (c for c in pod.initial + pod.main if c.spec["name"] == wanted["container"])
        if "waiting" in container.state:
            raise web.HTTPBadRequest(text=f"container {wanted['container']} is waiting to start")
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z"))
        first = max(len(container.lines) - int(query.get("tailLines", 1 << 62)), 0)
        stamp = "{:%Y-%m-%dT%H:%M:%S.%f}000Z " if query.get("timestamps") == "true" else ""
        lines = container.lines[first:]
        text = b"".join(stamp.format(at).encode() + line for at, line in lines if at >= since)
        return web.Response(body=text[: int(query.get("limitBytes", len(text)))])
