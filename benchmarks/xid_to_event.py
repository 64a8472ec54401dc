"""The time from an Xid's line in the kernel log to its event at NVSentinel.

Target: under 1 s, every time. The agent and the aggregator are the real commands, and NVSentinel is
the tests' gRPC server. The log is a FIFO, which wakes its reader as /dev/kmsg does. With an
aggregator, each Xid is the node's first fault, so the agent has to ask before it publishes.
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
from tests.support.sysfs import Sysfs

MAX_SECONDS = 1.0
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


def measure(folder: Path, count: int) -> dict[str, list[float]]:
    os.mkfifo(kmsg := folder / "kmsg")
    log = os.open(kmsg, os.O_RDWR)
    hardware = ["--sysfs", str(Sysfs.server(folder / "sys").root), "--kmsg", str(kmsg)]
    with Receiver(folder / "nvs.sock") as receiver, Services(folder) as services:
        services.start_aggregator()
        socket = ["--nvsentinel-socket", str(receiver.path)]
        services.start_agent("n0", *hardware, *socket, env=FakeNvml(folder).environment)
        services.await_agents()
        wait_for(lambda: receiver.conditions("n0"), "the agent's first events")
        asking = time_xids(receiver, log, range(count))
        services.stop("aggregator")
        services.await_log("n0", "Retrying")
        alone = time_xids(receiver, log, range(count, 2 * count))
    os.close(log)
    return {"withAggregator": asking, "alone": alone}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xids", type=int, default=100, help="in each of the two cases")
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder), parser.parse_args().xids)
    figures = {
        case: {"medianSeconds": round(statistics.median(t), 4), "slowestSeconds": round(max(t), 4)}
        for case, t in times.items()
    }
    print(json.dumps(figures, indent=2))
    missed = [
        f"{case} is not under {MAX_SECONDS} s" for case, t in times.items() if max(t) >= MAX_SECONDS
    ]
    sys.exit("; ".join(missed) or None)


if __name__ == "__main__":
    main()
