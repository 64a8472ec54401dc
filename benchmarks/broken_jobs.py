"""Breaks real gloo jobs on loopback, and counts how often `seatrial analyze` names the right rank.

Each job has overlapping groups, and one rank, chosen at random, that fails at a random collective:

    stopped      SIGSTOP, so it leaves no dump
    stuck        it leaves a dump, and never calls the collective
    killed       SIGKILL
    mismatch     it calls a broadcast in place of an all-reduce
    other-group  it calls the all-reduce of another group
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from seatrial_aggregator.analysis.report import analyze

FAULTS = ("stopped", "stuck", "killed", "mismatch", "other-group")
_GRIDS = ((4, 2), (6, 2), (6, 3), (8, 4))
"""The ranks, and how many are in a row."""


class Case(NamedTuple):
    fault: str
    ranks: int
    width: int
    victim: int
    step: int
    place: int
    """Of the step's three collectives."""
    as_json: bool


def run_jobs(cases: Sequence[Case], folder: Path, *, timeout: float = 3) -> list[Path]:
    """One after another. Returns the folder of each one's logs and dumps."""
    folders = [Path(tempfile.mkdtemp(dir=folder)) for _ in cases]
    jobs = [
        case._asdict() | {"folder": str(own), "timeout": timeout}
        for case, own in zip(cases, folders, strict=True)
    ]
    subprocess.run(
        [sys.executable, str(Path(__file__).with_name("breakable_job.py"))],
        input=json.dumps(jobs).encode(),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"},
        check=True,
    )
    return [own / "out" for own in folders]


def _named(out: Path) -> tuple[set[int], set[int]]:
    """From the logs and the dumps, and from the dumps alone."""
    both, dumps = analyze([out]).job, analyze(sorted(out.glob("trace_*"))).job
    return set(both.ranks if both else ()), set(dumps.ranks if dumps else ())


def _report(fault: str, cases: Sequence[Case], outs: Sequence[Path]) -> bool:
    results = list(zip(cases, map(_named, outs), strict=True))
    right = [sum(named[at] == {case.victim} for case, named in results) for at in (0, 1)]
    wrong = [sum(bool(named[at] - {case.victim}) for case, named in results) for at in (0, 1)]
    print(f"{fault:12} {len(cases):4} {right[0]:6} {wrong[0]:15} {right[1]:23} {wrong[1]:15}")
    for (case, named), out in zip(results, outs, strict=True):
        if named != ({case.victim}, {case.victim}):
            print(f"  {case} in {out}: named {named}", file=sys.stderr)
    return 20 * right[0] >= 19 * len(cases) and not wrong[0]


def _case(fault: str, rng: random.Random) -> Case:
    ranks, width = rng.choice(_GRIDS)
    where = rng.randrange(ranks), rng.randrange(1, 7), rng.randrange(3)
    return Case(fault, ranks, width, *where, as_json=rng.random() < 0.5)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=20, help="Of each fault.")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="A folder in which to leave the jobs' files.")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    cases = [[_case(fault, rng) for _ in range(options.runs)] for fault in options.faults]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(cases)) as pool:
        outs = list(pool.map(lambda own: run_jobs(own, options.keep or Path(scratch)), cases))
        print("fault        runs  right  innocent named  right from dumps alone  innocent named")
        met = list(map(_report, options.faults, cases, outs))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
