"""The planner beside re-implementations of NVCRE's diagnose and of two-pass pairing.

Every figure is simulated. Each run draws its own way of modelling the cluster, and is seeded, so
the tables can be reproduced. Exits 1 if the planner misses a target.

    python -m benchmarks.isolation [--runs N] [--sizes 64,256] [table | rails | sweep | scale]...
    python -m benchmarks.isolation --case bring-up/192/7
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from statistics import fmean

from benchmarks.isolation_lib.methods import METHODS, Run, seatrial
from benchmarks.isolation_lib.rail_scenarios import (
    RAIL_SCENARIOS,
    RAIL_TABLE,
    RailCase,
    RailScenario,
)
from benchmarks.isolation_lib.scenarios import SCENARIOS, Case, Scenario

MOST_BLAMED = 0.01
"""Healthy nodes blamed per run."""
MOST_PARTS_NAMED = 0.005
"""Healthy nodes, NICs and fabric parts named per run, with all rails at once."""
MOST_SECONDS = 2.0
MOST_RAIL_SECONDS = 5.0
MOST_GROWTH = 1.6
"""Seconds per node at the largest size over those at 1,024."""

SIZES = (64, 256, 1024)
RAIL_SIZES = (192, 448, 1024)
SWEEP = ((0.03, 0.015), (0.05, 0.03))
SWEPT = ("healthy", "nodes", "unlabelled", "rail", "uplink", "bring-up", "large", "islands")
SCALED = ("nodes", "uplink", "bring-up", "islands", "pair")
RAILS_SCALED = ("healthy", "nics", "spine", "bring-up")


@dataclass(frozen=True)
class Score:
    exact: float
    rounds: float
    blamed: float

    def __str__(self) -> str:
        return f"{self.exact:.1%} / {self.rounds:.1f} / {self.blamed:.3f}"

    def meets(self, scenario: Scenario | RailScenario, most_blamed: float = MOST_BLAMED) -> bool:
        return (
            self.exact >= scenario.exact
            and self.rounds <= (scenario.rounds or self.rounds)
            and self.blamed <= most_blamed
        )


def score(
    method: Callable[[Case], Run],
    scenario: Scenario,
    sizes: Iterable[int],
    seeds: range,
    **physics: float,
) -> Score:
    outcomes = []
    for size in sizes:
        for seed in seeds:
            case = scenario.case(size, seed, **physics)
            run = method(case)
            verdict = run.verdict
            outcomes.append((case.is_exact(verdict), run.rounds, case.blamed_wrongly(verdict)))
    return Score(*map(fmean, zip(*outcomes, strict=True)))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def table(arguments: argparse.Namespace) -> bool:
    print("\nExact verdicts / mean rounds / healthy nodes blamed per run\n")
    header("Cluster", "Target", *METHODS)
    met = True
    for scenario in (SCENARIOS[key] for key in chosen(arguments, SCENARIOS)):
        ours, *others = (
            score(method, scenario, arguments.sizes or SIZES, arguments.seeds)
            for method in METHODS.values()
        )
        target = f"{scenario.exact:.0%} / {scenario.rounds or '-'}"
        row(scenario.title, target, f"{ours}{'' if ours.meets(scenario) else ' MISSED'}", *others)
        met &= ours.meets(scenario)
    return met


def sweep(arguments: argparse.Namespace) -> bool:
    print("\nThe planner with more noise and more chance failures\n")
    header("Cluster", *(f"{noise:.0%} noise, {chance:.1%} chance" for noise, chance in SWEEP))
    rows, sizes = [], arguments.sizes or SIZES
    for scenario in (SCENARIOS[key] for key in chosen(arguments, SWEPT)):
        scores = [
            score(seatrial, scenario, sizes, arguments.seeds, noise=noise, chance=chance)
            for noise, chance in SWEEP
        ]
        row(scenario.title, *scores)
        rows.append(scores)
    # One cell holds too few runs to resolve one blamed node in a hundred.
    blamed = [fmean(each.blamed for each in column) for column in zip(*rows, strict=True)]
    row("Blamed per run, all rows", *(f"{b:.4f}{' MISSED' * (b > MOST_BLAMED)}" for b in blamed))
    return all(each <= MOST_BLAMED for each in blamed)


def rail_score(
    method: Callable[[RailCase], Run], key: str, sizes: Iterable[int], seeds: range
) -> tuple[Score, list[str], int]:
    """With the runs that were not exact, and how many passed a node that had given wrong data."""
    outcomes, inexact, unsafe = [], [], 0
    for size in sizes:
        for seed in seeds:
            case = RAIL_SCENARIOS[key].case(size, seed)
            run = method(case)
            exact = case.is_exact(run.verdict, to_the_node=method is not seatrial)
            outcomes.append((exact, run.rounds, case.blamed_wrongly(run.verdict)))
            inexact += [] if exact else [f"{key}/{size}/{seed}"]
            unsafe += case.passed_wrong_data(run.verdict)
    return Score(*map(fmean, zip(*outcomes, strict=True))), inexact, unsafe


def rails(arguments: argparse.Namespace) -> bool:
    print("\nAll rails at once: exact verdicts / mean rounds / healthy parts named per run")
    print("The baselines cannot name a NIC, and count as exact if they name its node.\n")
    methods = {"Seatrial": seatrial} if arguments.no_baselines else METHODS
    header("Cluster", "Target", *methods)
    met, missed = True, []
    for key in chosen(arguments, RAIL_SCENARIOS, default=RAIL_TABLE):
        scenario, cells = RAIL_SCENARIOS[key], []
        for method in methods.values():
            if method is not seatrial and not scenario.has_baselines:
                cells.append("-")
                continue
            got, inexact, unsafe = rail_score(
                method, key, arguments.sizes or RAIL_SIZES, arguments.seeds
            )
            cells.append(f"{got}{f', {unsafe} passed after wrong data' if unsafe else ''}")
            if method is seatrial:
                ok = got.meets(scenario, MOST_PARTS_NAMED) and not unsafe
                cells[-1] += " MISSED" * (not ok)
                met &= ok
                missed += inexact[:5]
        row(scenario.title, f"{scenario.exact:.0%} / {scenario.rounds}", *cells)
    if missed:
        print("\nSome runs that were not exact, for --case:", *missed)
    return met


def show(key: str, size: int, seed: int) -> bool:
    """One run of the rails table: what was planted, each round, and what was named."""
    case = RAIL_SCENARIOS[key].case(size, seed)
    print(f"{len(case.nodes):,} nodes, {case.physics}\n\nPlanted")
    for kind, planted in vars(case.faults).items():
        for part in planted:
            print(f"  {kind}: {part}", planted[part] if isinstance(planted, dict) else "")
    run = seatrial(case)
    print("\nRounds")
    for number, results in enumerate(run.results):
        kinds = Counter(
            f"{'all-rail' if one.trial.rail is None else 'one-rail'} x{len(one.trial.nodes)}"
            f" {one.outcome}"
            for one in results
        )
        print(f"  {number}:", ", ".join(f"{count} {kind}" for kind, count in kinds.items()))
    print("\nNamed")
    for node in run.verdict.failed:
        print(f"  {node.name} {' '.join(node.components)}: {node.seen}")
    for fault in run.verdict.fabric:
        print(f"  {fault.title}: {fault.seen}")
    misses = case.misses(run.verdict)
    print("\nNot exact" if misses else "\nExact", *misses, sep="\n  ")
    return not misses


def scale(arguments: argparse.Namespace) -> bool:
    met = True
    for title, scenarios, keys, sizes, most_seconds in (
        ("without rails", SCENARIOS, SCALED, (1024, 4096, 16384), MOST_SECONDS),
        ("with 8 rails at once", RAIL_SCENARIOS, RAILS_SCALED, (1024, 8192), MOST_RAIL_SECONDS),
    ):
        print(f"\nCPU seconds to plan the slowest round of a run, {title}\n")
        header("Cluster", *(f"{size:,} nodes" for size in sizes))
        for scenario in (scenarios[key] for key in chosen(arguments, keys)):
            seconds = [seatrial(scenario.case(size, 0)).slowest_seconds for size in sizes]
            growth = (seconds[-1] / sizes[-1]) / (seconds[0] / sizes[0])
            ok = seconds[-1] < most_seconds and growth < MOST_GROWTH
            row(scenario.title + " MISSED" * (not ok), *(f"{each:.2f}" for each in seconds))
            met &= ok
    return met


def chosen(
    arguments: argparse.Namespace, keys: Collection[str], default: Collection[str] | None = None
) -> list[str]:
    return [key for key in arguments.only or default or keys if key in keys]


def rail_case(text: str) -> tuple[str, int, int]:
    found = re.fullmatch(r"(.+)/([1-9]\d*)/(\d+)", text)
    if not found or found[1] not in RAIL_SCENARIOS:
        raise argparse.ArgumentTypeError(
            f"write CLUSTER/NODES/SEED, with one of {', '.join(RAIL_SCENARIOS)}"
        )
    return found[1], int(found[2]), int(found[3])


def main() -> None:
    parts = {"table": table, "rails": rails, "sweep": sweep, "scale": scale}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="table, rails, sweep or scale; all by default")
    parser.add_argument("--runs", type=int, default=50, help="runs for each cluster and size")
    parser.add_argument("--sizes", type=lambda text: [int(size) for size in text.split(",")])
    parser.add_argument("--only", nargs="+", choices=SCENARIOS | RAIL_SCENARIOS)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-baselines", action="store_true", help="in the rails table")
    parser.add_argument(
        "--case", type=rail_case, metavar="CLUSTER/NODES/SEED", help="show one run of `rails`"
    )
    arguments = parser.parse_args()
    if arguments.case:
        sys.exit(0 if show(*arguments.case) else 1)
    arguments.seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(parts)}")
    results = [parts[part](arguments) for part in arguments.parts or parts]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
