"""Scrapes, and a simulated fleet under an aggregator that can be restarted."""

import asyncio
import re
import urllib.error
import urllib.request
from contextlib import AsyncExitStack

from prometheus_client.parser import text_string_to_metric_families

from seatrial.client.direct import DirectClient
from seatrial_agent.session.connection import ConnectionConfig
from seatrial_aggregator.service import Settings, serving
from seatrial_common.endpoint import Endpoint
from seatrial_proto.v1 import control_pb2 as pb
from seatrial_proto.v1.control_pb2_grpc import ControlServiceStub
from seatrial_simulator.operator import operating
from seatrial_simulator.simulation import simulating
from tests.support.clock import FAST, ControlledClock
from tests.support.needs import ROOT

MANIFESTS = ROOT / "manifests" / "monitoring"
ANY_PORT = Endpoint("127.0.0.1", 0)
LOGGED_URL = r"serving metrics at (\S+)/metrics"
ALL_REDUCE = "communication/nccl-all-reduce"
NOTICE = {"reason": "known", "author": "ops", "seconds": 3600}

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    try:
        with _DIRECT.open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Page:
    def __init__(self, text):
        self.text = text
        self.families = {one.name: one.samples for one in text_string_to_metric_families(text)}

    def values(self, name, *by, **having):
        """The value of each series that has those labels, keyed by the labels `by`."""
        return {
            " ".join(sample.labels[label] for label in by).strip(): sample.value
            for sample in self.families.get(f"seatrial_{name}", ())
            if having.items() <= sample.labels.items()
        }


def spec(*categories, nodes=None, **options):
    parts = (name.split("/") for name in categories)
    return {
        "categories": [{"domain": domain, "variant": variant} for domain, variant in parts],
        **({"target": {"nodeNames": nodes}} if nodes else {}),
        **options,
    }


class WatchedFleet(AsyncExitStack):
    def __init__(self, state, caplog):
        super().__init__()
        self.state, self._caplog, self._listen = state, caplog, ANY_PORT
        self.webhooks = None
        self._clock = ControlledClock(speed=FAST)
        self._aggregator = AsyncExitStack()
        self.push_async_callback(self._aggregator.aclose)
        caplog.set_level("INFO", logger="seatrial_aggregator")

    async def start(self, scenario):
        await self.start_aggregator()
        dial = ConnectionConfig(self._listen)
        agents = simulating(scenario, lambda _: dial, clock=self._clock)
        self.simulation = await self.enter_async_context(agents)
        self.nodes = list(self.simulation.cluster.nodes)
        await self.operator.wait_for(self.nodes)

    async def start_aggregator(self):
        enter = self._aggregator.enter_async_context
        settings = Settings(
            listen=self._listen,
            state=self.state,
            metrics=ANY_PORT,
            webhooks=self.webhooks,
            clock=self._clock,
            lease_seconds=30 * FAST,
        )
        self._listen = await enter(serving(settings))
        self.url = re.findall(LOGGED_URL, self._caplog.text)[-1]
        self.operator = await enter(operating(ConnectionConfig(self._listen)))

    async def stop_aggregator(self):
        await self._aggregator.aclose()

    async def certify(self, *categories, nodes=None, **options):
        return await self.operator.certify(
            spec(*categories or [ALL_REDUCE], nodes=nodes, **options)
        )

    async def ask(self, request):
        return await asyncio.to_thread(DirectClient(ConnectionConfig(self._listen)).ask, request)

    async def remove(self, node):
        await self.simulation.stop_agent(node)
        await self.operator.wait_for([node], lambda summary: not summary.connected)
        async with ConnectionConfig(self._listen).open_channel() as channel:
            await ControlServiceStub(channel).ForgetNode(pb.ForgetNodeRequest(node=node))

    async def scrape(self, until=lambda page: True):
        """Scrapes in quick succession share a page, so a change may take a moment to show."""
        async with asyncio.timeout(30):
            while True:
                status, text = await asyncio.to_thread(get, f"{self.url}/metrics")
                assert status == 200, text
                if until(page := Page(text)):
                    return page
                await asyncio.sleep(0.02)

    async def scrape_after_runs(self, count):
        def has_them_all(page):
            by_result = page.values("certifications", "result")
            return not by_result.pop("running") and sum(by_result.values()) == count

        return await self.scrape(has_them_all)
