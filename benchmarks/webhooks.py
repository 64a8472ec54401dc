"""What webhooks cost the aggregator when a whole fleet fails at once and a receiver is dead.

Target: the event loop never pauses for 1 s at 10,000 nodes, and the live receivers get every fault.
The state is synthetic, as in the scrape benchmark, and the receivers are on loopback.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

from aiohttp import web

from benchmarks.scrape import connect
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.health.rules import CachedRules
from seatrial_aggregator.fleet.stored_state import open_state
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.runs.driver import RunDependencies
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.topology.labels import Topology
from seatrial_aggregator.webhooks.announcer import Announcer
from seatrial_aggregator.webhooks.outbox import Outbox
from seatrial_aggregator.webhooks.settings import SettingsFile
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.parts import Part
from seatrial_common.background import running

MAX_PAUSE_SECONDS = 1
GIVE_UP_SECONDS = 300
XID = Finding(status="fail", code="Xid79", entity=Part.named("GPU 3"), message="It left the bus.")


class Receivers:
    def __init__(self) -> None:
        self.faults: set[str] = set()
        self.sizes: dict[str, list[int]] = {"json": [], "slack": [], "dead": []}

    async def take(self, request: web.Request) -> web.Response:
        name, body = request.match_info["name"], await request.read()
        self.sizes[name].append(len(body))
        if name == "dead":
            await asyncio.Future()
        if name == "json":
            events = json.loads(body)["data"]["events"]
            self.faults |= {one["fault"]["id"] for one in events if "fault" in one}
        return web.Response(status=204)

    async def serve(self, stack: AsyncExitStack) -> list[dict[str, str]]:
        """Returns their settings."""
        app = web.Application()
        app.router.add_post("/{name}", self.take)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return [
            {"name": name, "url": f"{origin}/{name}", "secret": "A" * 32}
            | ({"format": "slack"} if name == "slack" else {})
            for name in self.sizes
        ]


async def measure(folder: Path, count: int) -> bool:
    async with AsyncExitStack() as stack:
        receivers, file = Receivers(), folder / "webhooks.yaml"
        file.write_text(json.dumps({"receivers": await receivers.serve(stack)}))
        journal = stack.enter_context(closing(Journal(folder)))
        state, rules = await open_state(journal), CachedRules(())
        fleet = Fleet(journal, [], state, lease=30, topology=Topology(), rules=rules)
        dependencies = RunDependencies(fleet, journal, load_profiles(()), iter(()))
        manager = Manager(dependencies, load_entries(()))
        await connect(fleet, count)
        for agent in fleet.registry.agents.values():
            agent.health = agent.health.model_copy(update={"findings": (XID,)})
        await fleet.save()
        outbox = stack.enter_context(closing(Outbox(folder)))
        announcer = Announcer(SettingsFile(file), outbox, fleet, manager)
        began, cpu, pause = time.monotonic(), time.process_time(), 0.0
        async with running(announcer.run_forever()):
            while len(receivers.faults) < count and time.monotonic() - began < GIVE_UP_SECONDS:
                tick = time.monotonic()
                await asyncio.sleep(0.01)
                pause = max(pause, time.monotonic() - tick - 0.01)
        seconds, cpu = time.monotonic() - began, time.process_time() - cpu
    print(f"{len(receivers.faults):,} of {count:,} faults in {seconds:.1f} s ({cpu:.1f} s of CPU)")
    for name, sizes in receivers.sizes.items():
        print(f"{name}: {len(sizes)} posts, the largest of {max(sizes, default=0):,} bytes")
    print(f"longest pause of the loop {pause:.2f} s, target {MAX_PAUSE_SECONDS} s")
    return len(receivers.faults) == count and pause < MAX_PAUSE_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as folder:
        return int(not asyncio.run(measure(Path(folder), parser.parse_args().nodes)))


if __name__ == "__main__":
    sys.exit(main())
