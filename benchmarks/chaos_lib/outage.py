"""The Kubernetes API server stops during a run, and comes back. The nodes are simulated."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.chaos_lib.faults import API_OUTAGE
from benchmarks.chaos_lib.promises import Outcome, broken_by
from benchmarks.netlab.services import wait_for
from seatrial_simulator.scenario import Scenario
from tests.kubernetes.installed import Installed, SimulatedNodes
from tests.support.control_plane import ControlPlane

_NODES = [f"gpu-{number:04}" for number in range(1, 7)]
_DEADLINE = 120


@contextmanager
def installed(plane: ControlPlane, folder: Path) -> Iterator[Installed]:
    plane.add_nodes(*_NODES)
    scenario = Scenario.of(len(_NODES), trial_duration=0.3)
    try:
        with Installed(plane, folder) as site:
            site.serve()
            with SimulatedNodes(scenario, {n: site.dial(n) for n in _NODES}.__getitem__):
                site.await_connected(*_NODES)
                yield site
    finally:
        plane.call("DELETE", "certifications", namespace="default")
        plane.remove_nodes(*_NODES)


def survive_outage(site: Installed, seed: int) -> Outcome:
    rng, name = random.Random(seed), f"{API_OUTAGE}-{seed}"
    site.certify(name, repeatCount=3, deadline=f"{_DEADLINE}s")
    time.sleep(rng.uniform(0, 2))
    mid_run = "completionTime" not in site.status(name)
    site.plane.stop_apiserver()
    time.sleep(rng.uniform(0, 4))
    site.plane.start_apiserver()

    def ended() -> bool:
        # As a kubelet would: an aggregator that cannot renew its Lease exits.
        if site.processes["aggregator"].poll() is not None:
            site.serve()
        return "completionTime" in site.status(name)

    wait_for(ended, "its deadline", seconds=_DEADLINE)
    wait_for(lambda: not site.placeholders(), "its placeholders to go")
    site.await_fleet(lambda nodes: all("heldBy" not in n for n in nodes.values()), "its leases")
    report = json.loads(site.client.report(name))
    broken = broken_by(report, seen={"categories": []}, nodes=set(_NODES))
    return Outcome(API_OUTAGE, report["result"], mid_run, tuple(broken))
