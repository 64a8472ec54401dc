"""Two slow NICs and a slow leaf on real traffic: all rails at once, and one rail a round.

    sudo .venv/bin/python -m benchmarks.lab_rails [--runs 20] [--old-runs 4]

It needs two idle cores, and takes about ten minutes. The last line is JSON.
"""

import argparse
import json
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.netlab.faults import NICS_AND_LEAF, Fault, parts_named, place
from benchmarks.netlab.layout import FOUR_RAILS
from benchmarks.netlab.network import Network, network
from benchmarks.netlab.old_code import COMMIT, old_code
from benchmarks.netlab.scene import Report, certify, cluster, ready_to_run
from benchmarks.netlab.scoring import scored_run, verdicts
from benchmarks.netlab.services import Services

LEAST_RIGHT = 19 / 20
LEAST_SOONER = 2.0
MOST_LONGER = 1.25

HEALTHY = Fault(FOUR_RAILS, FOUR_RAILS.hosts[0])
_OLD = f"[{COMMIT}] "


def run_and_repair(net: Network, services: Services, fault: Fault) -> list[Report]:
    """As an operator would: repair what a run names, and run again while that finds more.

    Repairs take no time here, and a later run that names nothing new is not counted.
    """
    reports: list[Report] = []
    while fault.parts:
        report = scored_run(net, services, fault, label=_OLD)
        if report["faultyNamed"] or not reports:
            reports.append(report)
        if not report["faultyNamed"]:
            break
        fault = fault.without(parts_named(report["verdict"]))
    return reports


def compare(runs: dict[str, list[Report]], searches: list[list[Report]]) -> Report:
    """Times are compared only between runs that had the same fault in the same place."""
    first = [reports[0] for reports in searches]
    totals = [sum(report["seconds"] for report in reports) for reports in searches]
    pairs = {
        "firstVerdictSooner": (_seconds(first), _seconds(runs["faulty"])),
        "partsNamedSooner": (totals, _seconds(runs["faulty"])),
        "healthyLonger": (_seconds(runs["healthy"]), _seconds(runs["oldHealthy"])),
    }
    return {
        "oldFirstRun": verdicts(first),
        "oldWithRepairs": {
            "medianRuns": median(map(len, searches)),
            "faultyPartsNamed": sum(r["faultyNamed"] for reports in searches for r in reports),
            "medianSeconds": round(median(totals), 2),
        },
        "ratios": {
            name: round(median(a / b for a, b in zip(*both, strict=False)), 2)
            for name, both in pairs.items()
        },
    }


def misses(figures: Report) -> list[str]:
    ours, ratios = [figures[name] for name in ("faulty", "healthy")], figures.get("ratios")
    met = {
        "right verdicts": all(one["right"] >= LEAST_RIGHT * one["runs"] for one in ours),
        "no healthy part named": not any(one["otherPartsNamed"] for one in ours),
        "parts named twice as soon": not ratios or ratios["partsNamedSooner"] >= LEAST_SOONER,
        "healthy at most a quarter longer": not ratios or ratios["healthyLonger"] <= MOST_LONGER,
    }
    return [target for target, is_met in met.items() if not is_met]


def _seconds(reports: list[Report]) -> list[float]:
    return [report["seconds"] for report in reports]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20, help="with the fault")
    parser.add_argument("--old-runs", type=int, default=4, help=f"faults also given to {COMMIT}")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save every report, as JSON")
    arguments = parser.parse_args()
    if not 0 <= arguments.old_runs <= arguments.runs or not arguments.runs:
        parser.error("--runs must be at least 1, and --old-runs from 0 to --runs")
    ready_to_run()
    runs: dict[str, list[Report]] = defaultdict(list)
    searches = []
    with ExitStack() as stack:
        environment = arguments.old_runs and stack.enter_context(old_code(FOUR_RAILS.nics))
        net = stack.enter_context(network(FOUR_RAILS))
        # The first run of each imports torch, and is not counted.
        new = stack.enter_context(cluster(net))
        certify(net, new, HEALTHY)
        if environment:
            old = stack.enter_context(cluster(net, old_code=environment))
            certify(net, old, HEALTHY)
        for run in range(arguments.runs):
            fault = place(NICS_AND_LEAF, run)
            runs["faulty"].append(scored_run(net, new, fault))
            if run < max(arguments.old_runs, 1):
                runs["healthy"].append(scored_run(net, new, HEALTHY))
            # In turns, so that whatever else slows the machine slows both.
            if run < arguments.old_runs:
                runs["oldHealthy"].append(scored_run(net, old, HEALTHY, label=_OLD))
                searches.append(run_and_repair(net, old, fault))
    if arguments.keep:
        arguments.keep.write_text(json.dumps({**runs, "oldFaulty": searches}))
    figures = {name: verdicts(reports) for name, reports in runs.items()}
    figures |= compare(runs, searches) if searches else {}
    missed = misses(figures)
    print(json.dumps({**figures, "missed": missed}))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
