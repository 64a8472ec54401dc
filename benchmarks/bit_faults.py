"""How many of the 32 bit positions the data checks catch, now and at the baseline commit.

    python -m benchmarks.bit_faults

One bit of one device is stuck at 0, stuck at 1, or flipped once, under torch's own calls. A flip
comes in the first operation, in the last, or in one of those between them. It runs on the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.netlab.old_code import COMMIT, old_code

SCENES = {
    "all_reduce:2": "All-reduce, 2 ranks",
    "all_reduce:3": "All-reduce, 3 ranks",
    "all_gather:2": "All-gather, 2 ranks",
    "reduce_scatter:2": "Reduce-scatter, 2 ranks",
    "alltoall:2": "Alltoall, 2 ranks",
    "sendrecv:2": "Sendrecv, 2 ranks",
    "product-results:1": "Products, as they are written",
    "product-sums:1": "Products, in the sums of every type",
    "bfloat16-sums:1": "Products, in bfloat16's sums, a lone device",
    "bfloat16-sums:3": "Products, in bfloat16's sums, one device of 3",
    "memory-test:1": "Memory test, flips after a write",
    "memory-test-any-time:1": "Memory test, flips after any torch call",
    "memory-copy:1": "Memory copies, in the target",
}


def missed_bits(
    scenes: Iterable[str], *flags: str, env: dict[str, str] | None = None
) -> dict[str, dict[str, list[int]]]:
    """By scene, and then by kind of fault."""
    command = [sys.executable, "-m", "benchmarks.bit_faults_lib.trials", *flags, *scenes]
    root = Path(__file__).parents[1]
    output = subprocess.check_output(command, cwd=root, env=os.environ | (env or {}))
    missed: dict[str, dict[str, list[int]]] = json.loads(output)
    return missed


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with old_code(nics=()) as env:
        before = missed_bits((one for one in SCENES if not one.startswith("memory-test")), env=env)
    after = missed_bits(SCENES)
    kinds = list(next(iter(after.values())))
    print(f"Bits caught of 32, at {COMMIT} → now\n")
    print("| Fault in |", " | ".join(kind.capitalize() for kind in kinds), "|")
    print("|---" * (1 + len(kinds)) + "|")
    for scene, title in SCENES.items():
        cells = (
            f"{32 - len(before[scene][kind]) if scene in before else 'none'} → {32 - len(missed)}"
            for kind, missed in after[scene].items()
        )
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
