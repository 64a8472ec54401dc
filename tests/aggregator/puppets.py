"""Agents that a test plays by hand, and a real aggregator for them to dial."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import grpc

from seatrial_aggregator.service import Settings, serving
from seatrial_catalog.protocol.wire import PROTOCOL, health_message
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_proto.v1 import agent_pb2_grpc, control_pb2, control_pb2_grpc

HEALTH = json.dumps({"inventory": {"hardware": "cpu"}})


def completed(seconds=0.001, **fields):
    timings = [{"size_bytes": 1 << 20, "seconds": seconds}]
    return pb.NodeResult(**{"ending": "completed", "timings": timings, "planned_sizes": 1} | fields)


class Puppet:
    health = HEALTH
    ready_seconds = 0

    def __init__(self, channel, node, **hello):
        self._channel = channel
        self.preparations = 0
        self._hello = {
            "node": node,
            "instance": node,
            "protocol": PROTOCOL,
            "device": "cpu",
            "address": "127.0.0.1",
        } | hello

    async def dial(self, **hello):
        self.call = agent_pb2_grpc.AgentServiceStub(self._channel).Connect()
        await self.send(hello=self._hello | {"heartbeat": {"clock": time.monotonic()}} | hello)
        self.welcome = (await self.call.read()).welcome
        assert self.welcome.heartbeat_seconds
        return self

    async def send(self, **message):
        await self.call.write(pb.ConnectRequest(**message))

    async def until(self, kind):
        """Answer probes and preparations, and return the next message of this kind."""
        while not (message := await self.call.read()).HasField(kind):
            if message.HasField("probe"):
                await self.send(health=health_message(self.health, request=message.probe.request))
            elif message.HasField("prepare"):
                self.preparations += 1
                ready = {"request": message.prepare.request, "ready_seconds": self.ready_seconds}
                await self.send(prepared=ready)
            elif message.HasField("release_workers"):
                await self.send(workers_released={"request": message.release_workers.request})
        return getattr(message, kind)

    async def assignment(self):
        (only,) = (await self.until("start_trials")).assignments
        return only

    async def end(self, trial, result):
        await self.send(trials_ended={"trials": [{"id": trial, "result": result}]})

    async def always(self, result):
        while True:
            for assignment in (await self.until("start_trials")).assignments:
                await self.end(assignment.id, result)


class Stage:
    def __init__(self, channel):
        self.channel = channel
        self._control = control_pb2_grpc.ControlServiceStub(channel)

    async def agents(self, *names):
        """Each as if on a machine of its own."""
        return [
            await Puppet(self.channel, name, address=f"127.0.1.{place}").dial()
            for place, name in enumerate(names)
        ]

    async def start(self, **options):
        category = {"domain": "communication", "variant": "nccl-all-reduce"}
        spec = {"categories": [category], "testScale": "full-scale"} | options
        document = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "Certification", "spec": spec}
        request = control_pb2.StartCertificationRequest(document=json.dumps(document))
        self.run = (await self._control.StartCertification(request)).name

    async def report(self, *playing):
        tasks = [asyncio.create_task(part) for part in playing]
        async for _ in self._control.WatchCertification(
            control_pb2.WatchCertificationRequest(name=self.run)
        ):
            pass
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        answer = await self._control.GetReport(control_pb2.GetReportRequest(name=self.run))
        return json.loads(answer.json)


@asynccontextmanager
async def staged(state, **settings):
    async with (
        serving(Settings(listen=Endpoint("127.0.0.1", 0), state=state, **settings)) as address,
        grpc.aio.insecure_channel(str(address)) as channel,
    ):
        yield Stage(channel)
