"""How long the console of a large fleet takes to open in headless Chromium.

Target: under 3 s at 10,000 nodes, from asking a running console for a page until its script has run
and a frame is drawn. The console and the aggregator's gRPC service are real, each in its own
process. The nodes are those of scrape.py, in racks, and 1 in 200 has an Xid.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import grpc

from benchmarks.html_report import DRAWN
from benchmarks.netlab.services import Services
from benchmarks.scrape import certify, connect
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.health.rules import CachedRules
from seatrial_aggregator.fleet.stored_state import open_state
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.rpc.access import Access
from seatrial_aggregator.rpc.control import ControlService
from seatrial_aggregator.runs.driver import RunDependencies
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part
from seatrial_proto.v1.control_pb2_grpc import add_ControlServiceServicer_to_server
from tools.browser import browsing

TARGET_SECONDS = 3
ONE_FAULTY_IN = 200
VIEWS = {
    "": "#map i.failed",
    "faults": "article.fault",
    "nodes": "#results tr",
    "nodes/gpu-00000": "#readiness",
}
"""Each with something that it must show."""


def place_and_break(fleet: Fleet) -> None:
    gpu = Part(type="GPU", value="3")
    xid = Finding(status=Status.FAIL, code="Xid48", entity=gpu, message="double-bit ECC error")
    for number, agent in enumerate(fleet.registry.agents.values()):
        labels = {
            "seatrial.dev/block": f"block-{number // 256 + 1}",
            "seatrial.dev/rack": f"rack-{number // 16 + 1}",
        }
        agent.about = agent.about.model_copy(update={"labels": labels})
        if number % ONE_FAULTY_IN == 0:
            agent.health = agent.health.model_copy(update={"findings": (xid,)})


async def serve_fleet(folder: Path, count: int) -> None:
    with closing(Journal(folder)) as journal:
        state, rules = await open_state(journal), CachedRules(())
        fleet = Fleet(journal, [], state, lease=30, topology=Topology(), rules=rules)
        dependencies = RunDependencies(fleet, journal, load_profiles(()), iter(()))
        manager = Manager(dependencies, load_entries(()))
        history = HistoryRecorder(journal, fleet, manager, Retention())
        await connect(fleet, count)
        await certify(fleet, manager)
        place_and_break(fleet)
        server = grpc.aio.server()
        service = ControlService(manager, fleet, history, Access(None))
        add_ControlServiceServicer_to_server(service, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        print(f"listening on 127.0.0.1:{port}", flush=True)
        await server.wait_for_termination()


def time_views(url: str, keep: Path | None) -> dict[str, float]:
    """In a fresh browser."""
    seconds = {}
    with browsing(loopback=True) as browser:
        page = browser.new_page()
        for path, wanted in VIEWS.items():
            began = time.perf_counter()
            page.goto(url + path)
            page.evaluate(DRAWN)
            seconds[path] = time.perf_counter() - began
            if not page.locator(wanted).count():
                sys.exit(f"/{path} does not show the fleet")
            if keep and not path:
                page.screenshot(path=keep, full_page=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--screenshot", type=Path, metavar="FILE", help="Of the fleet's page.")
    parser.add_argument("--serve-in", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve_in:
        asyncio.run(serve_fleet(arguments.serve_in, arguments.nodes))
        return
    with tempfile.TemporaryDirectory() as folder, Services(Path(folder)) as services:
        own = ["--serve-in", folder, "--nodes", str(arguments.nodes)]
        services.start("fleet", [sys.executable, "-m", "benchmarks.console", *own])
        address = services.await_log("fleet", r"listening on (\S+)")[1]
        began = time.perf_counter()
        flags = ["--aggregator", address, "--listen", "127.0.0.1:0"]
        services.start("console", services.command("console", *flags))
        url = services.await_log("console", r"The console is at (\S+)")[1]
        started = time.perf_counter() - began
        rounds = [time_views(url, arguments.screenshot) for _ in range(arguments.repeats)]
    print(f"{arguments.nodes:,} simulated nodes")
    print(f"the command starts and reads the fleet in {started:.2f} s")
    for path in VIEWS:
        own_times = [one[path] for one in rounds]
        print(
            f"/{path} opens in {median(own_times):.2f} s (median; slowest {max(own_times):.2f} s)"
        )
    slowest = max(max(one.values()) for one in rounds)
    sys.exit(0 if slowest < TARGET_SECONDS else "missed the target")


if __name__ == "__main__":
    main()
