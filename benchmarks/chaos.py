"""Certifies nodes again and again, while the services themselves are made to fail.

`hosts` has four healthy CPU agents with real ranks, and one fault in each run. `fleets` has 12 or
16 simulated nodes with 8 rails and planted hardware faults, and two faults at once in each run.

Every run must end by its deadline, keep each result that a client had seen, blame no healthy part,
pass no faulty one, and leave no worker, lease or placeholder pod. The seed sets each fault's
victim, moment and length. It needs root. `hosts` also needs libfaketime, and `make tools` for the
API server. The last line is JSON.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.chaos_lib.faults import API_OUTAGE, FAULTS
from benchmarks.chaos_lib.fleets import batch
from benchmarks.chaos_lib.fleets.strikes import STRIKES
from benchmarks.chaos_lib.hosts import hosts
from benchmarks.chaos_lib.machine import keep_mounts_private, libfaketime
from benchmarks.chaos_lib.promises import Outcome
from benchmarks.chaos_lib.runs import Runs
from benchmarks.netlab.scene import ready_to_run

EVERY_FAULT = [*FAULTS, API_OUTAGE]


def outcomes(plan: list[tuple[int, str]], folder: Path) -> Iterator[Outcome]:
    if on_hosts := [(seed, fault) for seed, fault in plan if fault != API_OUTAGE]:
        with hosts(folder / "hosts") as cluster:
            runs = Runs(cluster)
            yield from (runs.survive(fault, seed) for seed, fault in on_hosts)
    if seeds := [seed for seed, fault in plan if fault == API_OUTAGE]:
        # Imported here, so that no fleet's process pays for the Kubernetes client.
        from benchmarks.chaos_lib.outage import installed, survive_outage
        from tests.support.control_plane import ControlPlane

        plane = ControlPlane(folder)
        try:
            plane.start()
            with installed(plane, folder) as site:
                yield from (survive_outage(site, seed) for seed in seeds)
        finally:
            plane.stop()


def strike_hosts(arguments: argparse.Namespace) -> int:
    if not libfaketime():
        sys.exit("A skewed clock needs libfaketime. Install it.")
    keep_mounts_private()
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


def strike_fleets(arguments: argparse.Namespace) -> int:
    seeds = range(arguments.seed, arguments.seed + arguments.runs)
    strikes, done = arguments.fault or list(STRIKES), []
    options = {name: getattr(arguments, name) for name in ("jobs", "lease", "keep")}
    for one in batch.outcomes(seeds, strikes, **options):
        done.append(one)
        verdict = "exact" if one.exact else f"{one.undecided} undecided, {one.untested} untested"
        said = [f"seed {one.seed}", " + ".join(one.strikes), f"{one.result}, {verdict}"]
        print(len(done), "; ".join([*said, *one.broken]), file=sys.stderr)
    shortcomings = list(batch.shortcomings(done))
    for sentence in shortcomings:
        print(sentence, file=sys.stderr)
    print(json.dumps(batch.figures(done)))
    return 1 if shortcomings else 0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=["hosts", "fleets"], default="hosts")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="Of the first run.")
    parser.add_argument("--fault", action="append", help="Only these. Repeatable.")
    parser.add_argument("--jobs", type=int, default=12, help="Fleets that run side by side.")
    parser.add_argument(
        "--lease", type=int, default=5, help="A fleet's, in seconds. Raise it on a busy machine."
    )
    parser.add_argument("--keep", type=Path, help="For the logs of fleets that break a promise.")
    arguments = parser.parse_args()
    known = EVERY_FAULT if arguments.target == "hosts" else list(STRIKES)
    if not set(arguments.fault or ()) <= set(known):
        parser.error(f"--fault: choose from {', '.join(known)}.")
    if arguments.target == "fleets" and len(set(arguments.fault or known)) < 2:
        parser.error("--fault: a fleet gets two faults at once, so give at least two.")
    if min(arguments.runs, arguments.jobs) < 1 or arguments.lease < 2:
        parser.error("--runs and --jobs must be at least 1, and --lease at least 2.")
    return arguments


def main() -> int:
    arguments = _arguments()
    ready_to_run()
    return strike_hosts(arguments) if arguments.target == "hosts" else strike_fleets(arguments)


if __name__ == "__main__":
    sys.exit(main())
