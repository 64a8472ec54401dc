"""The time from an Xid's line in the kernel log, or a port going down, to its event at NVSentinel.

Targets: under 1 s and under 30 s, every time. The agents and the aggregator are the real commands,
and NVSentinel is the tests' gRPC server. The log is a FIFO, which wakes its reader as /dev/kmsg
does. With an aggregator, each fault is the node's first, so the agent has to ask before it
publishes. The machine must have been up for longer than links are given to settle.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.netlab.services import Services, wait_for
from tests.support.nvml import FakeNvml
from tests.support.nvsentinel import Receiver
from tests.support.probed_node import xid
from tests.support.sysfs import DOWN, Sysfs

MAX_SECONDS = {"withAggregator": 1.0, "alone": 1.0, "portDown": 30.0}
NEEDS_RESET = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
WAS_RESET = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


def time_xids(receiver: Receiver, log: int, sequences: range) -> list[float]:
    times = []
    for sequence in sequences:
        gpu = sequence % 8
        began = time.monotonic()
        os.write(log, f"4,{3 * sequence},0,-;{xid(48, gpu)}\n".encode())
        receiver.wait(receiver.quarantined)
        times.append(time.monotonic() - began)
        for step, text in enumerate((NEEDS_RESET, WAS_RESET), 1):
            os.write(log, f"4,{3 * sequence + step},0,-;{xid(154, gpu, text)}\n".encode())
        receiver.wait(lambda: not receiver.quarantined())
        # Uneven, so that no timer of the agent's is always met at its best moment.
        time.sleep(0.1 + sequence * 0.037 % 0.2)
    return times


def time_ports(receiver: Receiver, tree: Sysfs, count: int) -> list[float]:
    times = []
    for turn in range(count):
        port, began = f"mlx5_{turn % 8}", time.monotonic()
        tree.set_port(port, **DOWN)
        receiver.wait(receiver.quarantined)
        times.append(time.monotonic() - began)
        tree.set_port(port, state="4: ACTIVE", phys_state="5: LinkUp", rate="400 Gb/sec (4X NDR)")
        receiver.wait(lambda: not receiver.quarantined())
        time.sleep(turn * 1.37 % 4)
    return times


def measure(folder: Path, xids: int, ports: int) -> dict[str, list[float]]:
    os.mkfifo(kmsg := folder / "kmsg")
    log, environment = os.open(kmsg, os.O_RDWR), FakeNvml(folder).environment
    trees = {name: Sysfs.server(folder / f"{name}-sys") for name in ("n0", "n1")}
    with Receiver(folder / "nvs.sock") as receiver, Services(folder) as services:
        services.start_aggregator("--hold-above", "100%")
        # The neighbour has to show that the leaf is up.
        for name, own_log in ("n0", kmsg), ("n1", os.devnull):
            hardware = ["--sysfs", str(trees[name].root), "--kmsg", str(own_log)]
            socket = ["--nvsentinel-socket", str(receiver.path)]
            services.start_agent(name, *hardware, *socket, env=environment)
        services.await_agents()
        wait_for(lambda: receiver.conditions("n0"), "the agent's first events")
        down = time_ports(receiver, trees["n0"], ports)
        asking = time_xids(receiver, log, range(xids))
        services.stop("aggregator")
        services.await_log("n0", "Retrying")
        alone = time_xids(receiver, log, range(xids, 2 * xids))
    os.close(log)
    return {"withAggregator": asking, "alone": alone, "portDown": down}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xids", type=int, default=100, help="in each of the two cases")
    parser.add_argument("--ports", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder), arguments.xids, arguments.ports)
    figures = {
        case: {"medianSeconds": round(statistics.median(t), 4), "slowestSeconds": round(max(t), 4)}
        for case, t in times.items()
    }
    print(json.dumps(figures, indent=2))
    missed = [
        f"{case} is not under {most} s"
        for case, most in MAX_SECONDS.items()
        if max(times[case]) >= most
    ]
    sys.exit("; ".join(missed) or None)


if __name__ == "__main__":
    main()
