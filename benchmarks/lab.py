"""Seatrial on real traffic between namespaces: its verdicts, its accuracy and its speed.

    sudo .venv/bin/python -m benchmarks.lab [--runs 20] [--launches 3]

It needs two idle cores, and takes about a quarter of an hour. The last line is JSON.
"""

import argparse
import json
import sys
import time
from statistics import median

from benchmarks.netlab import baselines
from benchmarks.netlab.faults import LAYOUTS, place
from benchmarks.netlab.layout import ONE_RAIL
from benchmarks.netlab.network import Network, network
from benchmarks.netlab.scene import Report, cluster, ready_to_run
from benchmarks.netlab.scoring import scored_run, verdicts

KINDS = [kind for kind, layout in LAYOUTS.items() if layout is ONE_RAIL]


def trials(report: Report) -> list[Report]:
    return [trial for trials in report["categories"][0]["rounds"] for trial in trials]


def accuracy(reports: dict[str, list[Report]]) -> Report:
    """Bus bandwidth as a share of the shaped rate of the trial's slowest link."""
    shares: dict[str, list[float]] = {"pairs": [], "allEight": [], "withSlowLink": []}
    for trial in (trial for report in reports["none"] for trial in trials(report)):
        kind = {2: "pairs", 8: "allEight"}.get(len(trial["nodes"]))
        if kind and "busBandwidthGBps" in trial:
            shares[kind].append(trial["busBandwidthGBps"] * 8000 / ONE_RAIL.mbits)
    for report in reports["slow-link"]:
        for trial in trials(report):
            if report["host"] in trial["nodes"] and "busBandwidthGBps" in trial:
                shares["withSlowLink"].append(
                    trial["busBandwidthGBps"] * 8000 / (ONE_RAIL.mbits / 2)
                )
    return {
        kind: {"trials": len(found)}
        | {pick.__name__: round(pick(found), 3) for pick in (min, median, max)}
        for kind, found in shares.items()
    }


def time_baselines(net: Network, launches: int) -> Report:
    seconds: dict[str, list[float]] = {
        "torchrunStart": [],
        "bisection": [],
        "bisectionByTorchrun": [],
    }
    for run in range(launches):
        seconds["torchrunStart"].append(baselines.torchrun_start_seconds(net))
        for name, torchrun in (("bisection", False), ("bisectionByTorchrun", True)):
            with net.fault(place("slow-link", run)):
                began = time.monotonic()
                blamed = baselines.bisect(net, torchrun=torchrun)
                seconds[name].append(time.monotonic() - began)
            print(f"{name}: {seconds[name][-1]:.1f} s, blamed {sorted(blamed)}", flush=True)
    return {name: median(found) for name, found in seconds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20, help="for each fault")
    parser.add_argument("--launches", type=int, default=3, help="cold starts, and baseline runs")
    arguments = parser.parse_args()
    ready_to_run()
    with network(ONE_RAIL) as net:
        cold = []
        for run in range(arguments.launches):
            with cluster(net) as services:
                cold.append(scored_run(net, services, place("slow-link", run))["seconds"])
        with cluster(net) as services:
            scored_run(net, services, place("none", 0))
            reports = {
                kind: [scored_run(net, services, place(kind, run)) for run in range(arguments.runs)]
                for kind in KINDS
            }
        baseline = time_baselines(net, arguments.launches)
    warm = median(report["seconds"] for report in reports["slow-link"])
    whole = [
        t for r in reports["none"] for t in trials(r) if len(t["nodes"]) == len(ONE_RAIL.hosts)
    ]
    start = median(trial["startSeconds"] for trial in whole if "startSeconds" in trial)
    figures = {
        "verdicts": {fault: verdicts(found) for fault, found in reports.items()},
        "shareOfShapedRate": accuracy(reports),
        "seconds": {
            "warmStart": start,
            "warmVerdict": warm,
            "coldVerdict": median(cold),
            **baseline,
        },
        "ratios": {
            "warmStartToTorchrun": start / baseline["torchrunStart"],
            "bisectionToWarm": baseline["bisection"] / warm,
            "bisectionToCold": baseline["bisection"] / median(cold),
            "bisectionByTorchrunToWarm": baseline["bisectionByTorchrun"] / warm,
            "bisectionByTorchrunToCold": baseline["bisectionByTorchrun"] / median(cold),
        },
    }
    for part in ("seconds", "ratios"):
        figures[part] = {name: round(value, 3) for name, value in figures[part].items()}
    print(json.dumps(figures))
    return 0


if __name__ == "__main__":
    sys.exit(main())
