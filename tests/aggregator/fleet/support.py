"""A real aggregator that can be restarted, with simulated nodes and a policy file."""

import asyncio
import json
import shlex
from contextlib import AsyncExitStack
from unittest import mock

from typer.testing import CliRunner

from seatrial.client.direct import DirectClient
from seatrial.main import app
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator import service
from seatrial_aggregator.history.node_detail import NodeDetail
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from seatrial_simulator.operator import Operator
from seatrial_simulator.simulation import simulating
from tests.support.clock import FAST, ControlledClock
from tests.support.control_plane import LOOPBACK
from tests.support.ports import free_port


def names(*numbers):
    return [f"gpu-{number:04}" for number in numbers]


class Yard(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.state, self.policy_file = folder / "state", folder / "policy.yaml"
        self.dial = ConnectionConfig(Endpoint(LOOPBACK, free_port()))
        self.clock = ControlledClock(speed=FAST)
        self.client = DirectClient(self.dial)
        self._stop = self._serving = None
        self.push_async_callback(self.stop)

    def set_policy(self, **fields):
        quick = {"schemaVersion": 1, "settle": 0, "backoff": {"initial": "10ms", "max": "1h"}}
        draft = self.policy_file.with_suffix(".new")
        draft.write_text(json.dumps(quick | fields))
        draft.replace(self.policy_file)

    async def serve(self, **settings):
        await self.stop()
        policy = self.policy_file if self.policy_file.exists() else None
        settings = service.Settings(
            listen=self.dial.endpoint,
            state=self.state,
            policy=policy,
            clock=self.clock,
            lease_seconds=30 * FAST,
            **settings,
        )
        started, self._stop = asyncio.Event(), asyncio.Event()

        def keep(*parts):
            self.history, self.fleet = HistoryRecorder(*parts), parts[1]
            return self.history

        async def serve():
            with mock.patch.object(service, "HistoryRecorder", keep):
                async with service.serving(settings), self.dial.open_channel() as channel:
                    self.operator = Operator(channel, self.dial)
                    self._stub = ControlServiceStub(channel)
                    started.set()
                    await self._stop.wait()

        self._serving = asyncio.create_task(serve())
        self._serving.add_done_callback(lambda _: started.set())
        await started.wait()
        if self._serving.done():
            await self.stop()

    async def stop(self):
        if serving := self._serving:
            self._serving = None
            self._stop.set()
            await serving

    async def start(self, scenario, **settings):
        await self.serve(**settings)
        agents = simulating(scenario, lambda _: self.dial, clock=self.clock)
        self.simulation = await self.enter_async_context(agents)
        self.nodes = list(self.simulation.cluster.nodes)
        await self.operator.wait_for(self.nodes)

    async def show(self, name):
        answer = await self._stub.GetNode(pb.GetNodeRequest(node=name))
        return NodeDetail.model_validate_json(answer.json)

    async def node(self, name):
        return (await self.show(name)).node

    async def cancel(self, run):
        await self._stub.CancelCertification(pb.CancelCertificationRequest(name=run))

    async def type(self, command):
        """What a `seatrial` command prints, as an operator would type it."""
        words = [*shlex.split(command)[1:], "--aggregator", str(self.dial.endpoint)]
        done = await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)
        return done.stdout

    async def runs(self):
        answer = await self._stub.ListCertifications(pb.ListCertificationsRequest())
        return [run["name"] for run in json.loads(answer.json)["certifications"]]

    async def report(self, run):
        return json.loads((await self._stub.GetReport(pb.GetReportRequest(name=run))).json)

    async def until(self, name, holds):
        """Until something holds of what `nodes show` gives."""
        give_up = asyncio.get_running_loop().time() + 60
        while not holds(detail := await self.show(name)):
            assert asyncio.get_running_loop().time() < give_up, (detail.node.reason, detail.policy)
            await asyncio.sleep(0.02)
        return detail

    async def until_code(self, name, code):
        return (await self.until(name, lambda detail: detail.node.reason_code == code)).node

    async def until_result(self, name, status, *, trigger):
        """Until it has a result of that status from a run that the policy started."""

        def has_it(detail):
            runs = (one.certification for one in detail.node.certifications if one.status == status)
            return any(run.startswith(f"policy-{trigger}-") for run in runs)

        return (await self.until(name, has_it)).node

    async def until_policy(self, name, text):
        return (await self.until(name, lambda detail: text in (detail.policy or ""))).policy

    async def until_ready(self, *wanted):
        for name in wanted or self.nodes:
            await self.until(name, lambda one: one.node.readiness == "ready" and not one.policy)
