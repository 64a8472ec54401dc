"""A rank that is stopped in mid-collective: how soon its round is cut, and whether it is named.

    sudo .venv/bin/python -m benchmarks.lab_hang [--runs 10] [--old-runs 2]

It needs two idle cores, and takes about four minutes. The last line is JSON.
"""

import argparse
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

import psutil

from benchmarks.netlab.layout import ONE_RAIL, Host
from benchmarks.netlab.network import network
from benchmarks.netlab.old_code import COMMIT, old_code
from benchmarks.netlab.scene import CERTIFY, Report, cluster, ready_to_run
from benchmarks.netlab.services import Services

MOST_SHARE = 0.1
_BYTES_BEFORE_THE_STOP = 8 << 20
"""Past its first and largest operation, which still counts as start-up."""
_POLL_SECONDS = 0.005


@contextmanager
def stopping_ranks(agent: psutil.Process, *, times: int) -> Iterator[None]:
    """Stops each rank that the agent starts, up to that many, once its link has carried data."""
    done = threading.Event()

    def watch() -> None:
        began: dict[psutil.Process, int] = {}
        stopped: set[psutil.Process] = set()
        while len(stopped) < times and not done.wait(_POLL_SECONDS):
            with suppress(psutil.Error, OSError):
                for rank in {r for server in agent.children() for r in server.children()} - stopped:
                    sent = _sent_bytes(agent)
                    if sent - began.setdefault(rank, sent) > _BYTES_BEFORE_THE_STOP:
                        rank.suspend()
                        stopped.add(rank)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _sent_bytes(process: psutil.Process) -> int:
    with open(f"/proc/{process.pid}/net/dev") as table:  # noqa: PTH123
        rows = (line.split() for line in table)
        return next(int(row[9]) for row in rows if row[0] == f"{ONE_RAIL.nics[0]}:")


def hung_run(services: Services, host: Host, *, times: int) -> Report:
    with stopping_ranks(psutil.Process(services.processes[host.name].pid), times=times):
        report = services.json(*CERTIFY)
    rounds = report["categories"][0]["rounds"]
    first = next(r for r in rounds if any(trial["outcome"] != "completed" for trial in r))
    hangs = [trial.get("hang", {}) for trial in first if trial["outcome"] != "completed"]
    figures = {
        "roundSeconds": max(trial["runtimeSeconds"] for trial in first),
        "named": [one["node"] for hang in hangs for one in hang.get("suspects", ())] == [host.name],
        "failed": {one["name"]: one["components"] for one in report["verdict"]["failed"]},
        "runSeconds": report["runtimeSeconds"],
    }
    print(host.name, json.dumps(figures), flush=True)
    services.run("nodes", "clear", host.name)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10, help="in which every rank of a host stops")
    parser.add_argument("--old-runs", type=int, default=2, help=f"of {COMMIT}, with one stop each")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.old_runs) < 1:
        parser.error("--runs and --old-runs must be at least 1")
    ready_to_run()
    hosts = [ONE_RAIL.hosts[run * 3 % len(ONE_RAIL.hosts)] for run in range(arguments.runs)]
    with ExitStack() as stack:
        net = stack.enter_context(network(ONE_RAIL))
        new = stack.enter_context(cluster(net))
        old = stack.enter_context(cluster(net, old_code=stack.enter_context(old_code(()))))
        # The first run of each imports torch.
        for services in (new, old):
            services.json(*CERTIFY)
        ours = [hung_run(new, host, times=100) for host in hosts]
        theirs = [hung_run(old, ONE_RAIL.hosts[0], times=1) for _ in range(arguments.old_runs)]
    now, before = (median(run["roundSeconds"] for run in runs) for runs in (ours, theirs))
    named = sum(run["named"] for run in ours)
    right = sum(r["failed"] == {host.name: ["CPU 0"]} for r, host in zip(ours, hosts, strict=True))
    figures = {
        "runs": len(ours),
        "namedInItsFirstTrial": named,
        "rightVerdicts": right,
        "medianRunSeconds": median(run["runSeconds"] for run in ours),
        "roundSeconds": now,
        "oldRoundSeconds": before,
        "share": round(now / before, 3),
    }
    print(json.dumps(figures))
    return int(now > MOST_SHARE * before or min(named, right) < len(ours))


if __name__ == "__main__":
    sys.exit(main())
