"""What `slurm certify` adds to its run, and how long a passing `slurm check` takes.

    sudo .venv/bin/python -m benchmarks.slurm [--runs 5]

It needs Debian's Slurm and two idle cores, and takes about three minutes. The last line is JSON.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.netlab.layout import UNDER_SLURM
from benchmarks.netlab.slurm import HEAD, Slurm, lacking, running
from tests.support.nvml import FakeNvml
from tests.support.sysfs import Sysfs

MOST_ADDED_SECONDS, MOST_CHECK_SECONDS = 15, 2
_CERTIFY = (
    "seatrial slurm certify --device cpu --interface data0 --category compute/gemm -o json"
).split()


def certify(slurm: Slurm, nodes: int) -> tuple[float, int]:
    """The seconds beyond the run itself, and the most processes that the user had on the head."""
    command = slurm.command("salloc", "--quiet", f"--nodes={nodes}", *_CERTIFY, user="user1")
    began, most = time.monotonic(), 0
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        assert job.stderr
        for _ in job.stderr:
            most = max(most, len(slurm.processes(HEAD, "user1")))
        report = json.loads(job.communicate()[0])
    assert report["result"] == "PASSED", report["verdict"]
    return time.monotonic() - began - report["runtimeSeconds"], most


def check(slurm: Slurm, runs: int) -> list[float]:
    """On eight GPUs and eight ports, with the question to slurmctld that --drain asks."""
    folder = slurm.folder / "hardware"
    nvml = FakeNvml(folder)
    Sysfs.server(folder / "sys")
    (folder / "kmsg").touch()
    variables = [f"{name}={value}" for name, value in nvml.environment.items()]
    flags = ["--drain", "--sysfs", str(folder / "sys"), "--kmsg", str(folder / "kmsg")]
    seconds = []
    for _ in range(runs):
        began = time.monotonic()
        slurm.run("env", *variables, "seatrial", "slurm", "check", *flags, on="node-0")
        seconds.append(time.monotonic() - began)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    if missing := ", ".join(lacking()):
        parser.error(f"it needs {missing}")
    with TemporaryDirectory() as folder, running(Path(folder), UNDER_SLURM) as slurm:
        by_size = {nodes: [certify(slurm, nodes) for _ in range(runs)] for nodes in (2, 4)}
        checks = check(slurm, 4 * runs)
    added = [seconds for seconds, _ in by_size[4]]
    processes = {nodes: max(count for _, count in each) for nodes, each in by_size.items()}
    figures = {
        "addedSeconds": {"median": round(median(added), 2), "most": round(max(added), 2)},
        "headProcessesByNodes": processes,
        "checkSeconds": {"median": round(median(checks), 2), "most": round(max(checks), 2)},
    }
    print(json.dumps(figures))
    is_quick = max(added) < MOST_ADDED_SECONDS and max(checks) < MOST_CHECK_SECONDS
    return 0 if is_quick and processes[4] <= processes[2] else 1


if __name__ == "__main__":
    sys.exit(main())
