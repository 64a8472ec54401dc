"""What an idle agent costs its node, with 8 GPUs and 8 ports.

Targets: at most 64 MiB (PSS, children included) and 0.5% of a core, and a sweep in under 1 s. The
agent and its aggregator are the real commands. The GPUs are the tests' NVML shim and the ports a
written sysfs tree, so the time that a real driver and real firmware take is not counted.
The host probes all run, on this machine's own disks and clock and on written drives and DIMMs.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.findings import Status, overall
from tests.support.command import SEATRIAL
from tests.support.nvml import FakeNvml
from tests.support.sysfs import Sysfs, write

MAX_MIB, MAX_CORE_PERCENT, MAX_SWEEP_SECONDS = 64, 0.5, 1.0
SWEEPS = 10
STORM_LINES, STORM_SECONDS = 500_000, 5
STORM_LINE = "4,{0},{0},-;NVRM: Xid (PCI:0000:18:00): 13, pid={0}, name=python3, Out Of Range\n"


@contextmanager
def running(*arguments: object) -> Iterator[psutil.Process]:
    command = [*SEATRIAL, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def wait_until_listed(address: str) -> None:
    command = [*SEATRIAL, "nodes", "--aggregator", address, "-o", "json"]
    for _ in range(30):
        listing = subprocess.run(command, capture_output=True, text=True).stdout
        if "h100-sxm-ib" in listing:
            return
        time.sleep(1)
    sys.exit("The agent did not report its hardware.")


def cpu_seconds(process: psutil.Process) -> float:
    """With the children that have ended, which is all of them between sweeps."""
    return sum(process.cpu_times()[:4])


def pss_mib(agent: psutil.Process) -> float:
    total = 0
    for process in [agent, *agent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20


def core_percent(agent: psutil.Process, seconds: float, each_step: Callable[[], None]) -> float:
    before, start = cpu_seconds(agent), time.monotonic()
    while time.monotonic() - start < seconds:
        each_step()
        time.sleep(0.02)
    return 100 * (cpu_seconds(agent) - before) / (time.monotonic() - start)


async def sweep_seconds(settings: ProbeSettings) -> list[float]:
    monitor, times = open_monitor(settings), []
    for _ in range(SWEEPS):
        start = time.perf_counter()
        health = await monitor.sweep()
        times.append(time.perf_counter() - start)
        # This machine's own clock and disks may warn.
        is_well = overall(health.findings) in (Status.PASS, Status.WARN)
        if not is_well or len(health.inventory.rails) != 8:
            sys.exit(f"The node should be healthy: {health.findings}")
    return times


def add_host(tree: Sysfs) -> None:
    """As many drives, DIMMs and CPUs as a DGX H100 has."""
    system = tree.root / "devices/system"
    for number in range(10):
        write(tree.root / f"class/nvme/nvme{number}", {"state": "live", "transport": "pcie"})
    for number in range(32):
        files = {"ce_count": 0, "ue_count": 0, f"dimm{number % 4}/size": 65536}
        write(system / f"edac/mc/mc{number // 4}", files)
    for number in range(224):
        write(system / f"cpu/cpufreq/policy{number}", {"scaling_governor": "performance"})


def measure(folder: Path, seconds: float) -> dict[str, float]:
    os.environ.update(FakeNvml(folder).environment)
    tree, kmsg = Sysfs.server(folder / "sys"), folder / "kmsg"
    kmsg.touch()
    add_host(tree)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    # An interface makes the agent load pyroute2, as RoCE does: the costlier case.
    probes = ["--sysfs", tree.root, "--kmsg", kmsg, "--interface", "lo"]
    probes += ["--enable", "disks", "--enable", "clock", "--require-mount", "/"]
    settings = ProbeSettings(
        sysfs=tree.root,
        kmsg=kmsg,
        interface="lo",
        enabled=frozenset({"disks", "clock"}),
        required_mounts=("/",),
    )
    sweeps = asyncio.run(sweep_seconds(settings))
    memory: list[float] = []
    with (
        running("aggregator", "--listen", address, "--state", folder / "aggregator"),
        running(
            "agent", "--aggregator", address, "--node-name", "n0", "--state", folder / "n0", *probes
        ) as agent,
    ):
        wait_until_listed(address)
        idle = core_percent(agent, seconds, lambda: memory.append(pss_mib(agent)))
        resident = agent.memory_info().rss / 2**20
        with kmsg.open("a") as log:
            log.writelines(map(STORM_LINE.format, range(STORM_LINES)))
        storm = core_percent(agent, STORM_SECONDS, lambda: None)
    return {
        "medianPssMiB": statistics.median(memory),
        "peakPssMiB": max(memory),
        "residentMiB": resident,
        "idleCorePercent": idle,
        "logStormCorePercent": storm,
        "medianSweepSeconds": statistics.median(sweeps),
        "slowestSweepSeconds": max(sweeps),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="a multiple of 60, the interval")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(Path(folder), seconds)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}, indent=2))
    targets = {
        "peakPssMiB": MAX_MIB,
        "idleCorePercent": MAX_CORE_PERCENT,
        "slowestSweepSeconds": MAX_SWEEP_SECONDS,
    }
    missed = [f"{name} is above {most}" for name, most in targets.items() if figures[name] > most]
    sys.exit("; ".join(missed) or None)


if __name__ == "__main__":
    main()
