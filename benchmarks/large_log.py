"""Peak memory and time of `seatrial analyze` on large logs of each shape.

Targets: 500 MB in under 150 MiB, in time that is linear in the size. Each log is written to a
scratch folder at a fifth of the size and then in full, with a fault on its last line, which the
analysis must find.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MAX_MIB = 150
MAX_GROWTH = 1.5
"""Seconds per byte of the full log over those of the small one."""

XID = "[99999.000000] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
NCCL_ERROR = "n1: Test NCCL failure common.cu:1 'remote process exited'\n"
RUN = (
    "# Collective test starting: all_reduce_perf\n"
    + "".join(f"#  Rank {n} Group 0 Pid 1 on n{n // 8} device 0 [0x1b] H100\n" for n in range(16))
    + "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
    + "".join(
        f"{2**n:12} {2**n // 4:13}     float     sum      -1   4607.6  233.04  436.95       0"
        "   4565.6  235.18  440.96       0\n"
        for n in range(3, 34)
    )
    + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 120.5\n"
)
STEP = (
    " iteration {:8}/ 9000000 | consumed samples: 64 | elapsed time per iteration (ms): 1382.2 |"
    " throughput per GPU (TFLOP/s/GPU): 400.5 | lm loss: 7.365868E+00 | loss scale: 1.0 |\n"
)
TIMERS = "    forward-backward ...............................: (1301.05, 1302.41)\n"
SHAPES: dict[str, tuple[Callable[[int], str], str, str]] = {
    "kernel": (lambda n: f"[{n:5}.000000] IPv6: cali{n:x}: link becomes ready\n", XID, "Xid79"),
    "xid-storm": (
        lambda n: (
            f"[{n:5}.000000] NVRM: Xid (PCI:0000:3b:00): 13, pid={n}, name=python3, "
            "Graphics SM Warp Exception on (GPC 1, TPC 2, SM 0): Out Of Range Address\n"
        ),
        XID,
        "Xid79",
    ),
    "nccl-info": (
        lambda n: (
            f"n0:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> {n}[0] [send] via NET/IB/4/GDRDMA\n"
        ),
        NCCL_ERROR,
        "NcclFailure",
    ),
    "nccl-runs": (lambda n: RUN, NCCL_ERROR, "NcclFailure"),
    "training": (
        lambda n: STEP.format(n // 20 + 1) if n % 20 == 0 else TIMERS,
        "ChildFailedError\n",
        "TrainingKilled",
    ),
    "one-line": (lambda n: f"step {n} ", "\n" + XID, "Xid79"),
}


def measure(shape: str, megabytes: int, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    line, ending, code = SHAPES[shape]
    log, written = folder / f"{shape}.log", 0
    with log.open("w") as file:
        for first in itertools.count(0, 1000):
            # Only a training log needs its numbers to go on rising.
            if first == 0 or shape == "training":
                chunk = "".join(map(line, range(first, first + 1000)))
            if (written := written + file.write(chunk)) >= megabytes * 10**6:
                break
        file.write(ending)
    command = [sys.executable, "-m", "seatrial", "analyze", "-o", "json", str(log)]
    with (folder / "report.json").open("w+") as report:
        process = subprocess.Popen(command, stdout=report)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        report.seek(0)
        findings = json.load(report)["files"][0]["findings"]
    log.unlink()
    if code not in {finding["code"] for finding in findings}:
        sys.exit(f"{shape}: the fault on the last line was not found")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    arguments = parser.parse_args()
    met = True
    print(f"{'log':<10} {'MB':>5} {'CPU s':>7} {'peak MiB':>9} {'growth':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for shape in arguments.shape or SHAPES:
            small, _ = measure(shape, arguments.megabytes // 5, Path(folder))
            seconds, peak = measure(shape, arguments.megabytes, Path(folder))
            growth = seconds / (5 * small)
            met = met and peak < MAX_MIB and growth < MAX_GROWTH
            print(
                f"{shape:<10} {arguments.megabytes:>5} {seconds:>7.1f} {peak:>9.0f} {growth:>7.2f}"
            )
    sys.exit(0 if met else "missed a target")


if __name__ == "__main__":
    main()
