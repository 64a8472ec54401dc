"""Certifies healthy nodes again and again, while the services themselves are made to fail.

Every run must end by its deadline, keep each result that a client had seen, blame nothing, and
leave no worker, lease or placeholder pod. The seed sets each fault's victim, moment and length.
It needs root and libfaketime, and `make tools` for the API server. The last line is JSON.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.chaos_lib.faults import FAULTS, libfaketime
from benchmarks.chaos_lib.hosts import hosts
from benchmarks.chaos_lib.outage import API_OUTAGE, installed, survive_outage
from benchmarks.chaos_lib.promises import Outcome
from benchmarks.chaos_lib.runs import Runs
from benchmarks.netlab.scene import ready_to_run
from tests.support.control_plane import ControlPlane

EVERY_FAULT = [*FAULTS, API_OUTAGE]


def outcomes(plan: list[tuple[int, str]], folder: Path) -> Iterator[Outcome]:
    if on_hosts := [(seed, fault) for seed, fault in plan if fault != API_OUTAGE]:
        with hosts(folder / "hosts") as cluster:
            runs = Runs(cluster)
            yield from (runs.survive(fault, seed) for seed, fault in on_hosts)
    if seeds := [seed for seed, fault in plan if fault == API_OUTAGE]:
        plane = ControlPlane(folder)
        try:
            plane.start()
            with installed(plane, folder) as site:
                yield from (survive_outage(site, seed) for seed in seeds)
        finally:
            plane.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fault", action="append", choices=EVERY_FAULT, help="Only these.")
    arguments = parser.parse_args()
    ready_to_run()
    if not libfaketime():
        sys.exit("A skewed clock needs libfaketime. Install it.")
    faults = islice(cycle(arguments.fault or EVERY_FAULT), arguments.runs)
    done = []
    with tempfile.TemporaryDirectory(prefix="seatrial-chaos-") as folder:
        for outcome in outcomes(list(enumerate(faults, arguments.seed)), Path(folder)):
            done.append(outcome)
            print(len(done), outcome.fault, outcome.result, *outcome.broken, file=sys.stderr)
    figures = {
        "runs": len(done),
        "struckMidRun": sum(one.mid_run for one in done),
        "results": Counter(one.result for one in done),
        "brokenPromises": Counter(one.fault for one in done if one.broken),
    }
    print(json.dumps(figures))
    return 1 if figures["brokenPromises"] else 0


if __name__ == "__main__":
    sys.exit(main())
