"""Real training in the lab, paused and killed: how near is Seatrial's goodput to the truth?

    sudo .venv/bin/python -m benchmarks.goodput [--runs 8] [--seconds 8]

It needs two idle cores, and takes about five minutes. The last line is JSON.
"""

import argparse
import json
import random
import sys
from statistics import median

from benchmarks.netlab import training
from benchmarks.netlab.layout import ONE_RAIL, Host
from benchmarks.netlab.scene import lab, ready_to_run
from benchmarks.netlab.services import Services
from benchmarks.netlab.training import GROUP, Report

TARGET = 0.03


def paused(services: Services, host: Host, seconds: float, rng: random.Random) -> Report:
    pauses = [rng.uniform(0.05, 0.12) * seconds for _ in range(rng.randint(2, 4))]
    report, truths = training.with_pauses(services, host, pauses, seconds=seconds)
    pairs = list(zip(training.trials_of(report, host), truths, strict=True))
    blamed = {node["name"] for node in report["verdict"]["failed"]}
    found = {
        "right": blamed == {host.name} and len(report["verdict"]["passed"]) == len(GROUP) - 1,
        "healthyFailed": len(blamed - {host.name}),
        "true": [truth.steady_ratio for _, truth in pairs],
        "steadyRatio": [
            abs(t["goodput"]["steadyRatio"] - truth.steady_ratio) for t, truth in pairs
        ],
        "ratio": [abs(t["goodput"]["ratio"] - truth.ratio) for t, truth in pairs],
    }
    print(f"paused {host.name}: {found}", flush=True)
    return found


def killed(services: Services, host: Host, rng: random.Random) -> Report:
    report, lost = training.with_a_kill(services, host, after=rng.uniform(0.3, 0.6))
    goodput = report["categories"][0]["training"]["goodput"]
    found = {
        "resumed": (goodput["restarts"], goodput["steps"]) == (1, training.STEPS)
        and 0 < goodput["lostSteps"] < training.STEPS - training.SAVE_INTERVAL,
        "lostWorkSeconds": abs(goodput["lostWorkSeconds"] - lost),
        "restartSeconds": goodput["restartSeconds"],
    }
    print(f"killed {host.name}: {found}", flush=True)
    return found


def spread(values: list[float]) -> Report:
    return {pick.__name__: round(pick(values), 4) for pick in (min, median, max)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=8, help="of each kind")
    parser.add_argument("--seconds", type=float, default=8, help="of each paused trial")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    ready_to_run()
    rng = random.Random(arguments.seed)
    hosts = [GROUP[run % len(GROUP)] for run in range(arguments.runs)]
    with lab(ONE_RAIL) as (_, services):
        pauses = [paused(services, host, arguments.seconds, rng) for host in hosts]
        kills = [killed(services, host, rng) for host in hosts]
    errors = {key: [e for run in pauses for e in run[key]] for key in ("steadyRatio", "ratio")}
    figures = {
        "runs": arguments.runs,
        "pausedTrials": len(errors["ratio"]),
        "trueGoodput": spread([one for run in pauses for one in run["true"]]),
        "error": {key: spread(found) for key, found in errors.items()},
        "rightVerdicts": sum(run["right"] for run in pauses),
        "healthyNodesFailed": sum(run["healthyFailed"] for run in pauses),
        "resumed": sum(run["resumed"] for run in kills),
        "lostWorkErrorSeconds": spread([run["lostWorkSeconds"] for run in kills]),
        "restartSeconds": spread([run["restartSeconds"] for run in kills]),
    }
    print(json.dumps(figures))
    accurate = all(max(found) <= TARGET for found in errors.values())
    return int(not (accurate and figures["rightVerdicts"] == figures["resumed"] == arguments.runs))


if __name__ == "__main__":
    sys.exit(main())
