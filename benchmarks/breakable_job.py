"""The job that broken_jobs.py breaks: gloo on loopback, with overlapping groups.

The ranks form a grid, and each step reduces along its row, its column and then over all. A rank
that fails leaves its flight-recorder dump, as NCCL's watchdog makes a GPU job do.
"""

import argparse
import json
import os
import signal
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

_STEPS = 8
_MOST_SECONDS = 30


def _train(rank: int, options: argparse.Namespace) -> None:
    size, width = options.ranks, options.width
    slow = timedelta(seconds=60)
    store = dist.FileStore(str(options.folder / "store"), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=slow)
    rows = [dist.new_group(range(at, at + width), timeout=slow) for at in range(0, size, width)]
    columns = [dist.new_group(range(at, size, width), timeout=slow) for at in range(width)]
    groups = [rows[rank // width], columns[rank % width], dist.group.WORLD]
    dist.barrier()
    limit = dist.AllreduceOptions()
    limit.timeout = timedelta(seconds=options.timeout)
    data = torch.ones(1024)
    for step in range(_STEPS):
        for place, group in enumerate(groups):
            if (rank, step, place) == (options.victim, options.step, options.place):
                _break(options, groups, limit)
            group.allreduce([data], limit).wait()


def _break(
    options: argparse.Namespace, groups: list[dist.ProcessGroup], limit: dist.AllreduceOptions
) -> None:
    group = groups[options.place]
    if options.fault == "mismatch":
        other = dist.BroadcastOptions()
        other.rootRank, other.timeout = (group.rank() + 1) % group.size(), limit.timeout
        group.broadcast([torch.ones(1024)], other).wait()
    elif options.fault == "other-group":
        groups[0 if group is groups[-1] else -1].allreduce([torch.ones(1024)], limit).wait()
    elif options.fault == "stuck":
        _dump(options.victim, options)  # As its watchdog would, when a peer times out.
    os.kill(os.getpid(), signal.SIGKILL if options.fault == "killed" else signal.SIGSTOP)


def _dump(rank: int, options: argparse.Namespace) -> None:
    time.sleep(0.3)  # gloo's own thread may still be retiring the last entry.
    c10d = torch._C._distributed_c10d
    # Stack traces would have each rank spend seconds on importing torch's compiler.
    as_pickle = partial(c10d._dump_fr_trace, includeStackTraces=False)
    dump = c10d._dump_fr_trace_json() if options.as_json else as_pickle()
    (options.folder / "out" / f"trace_{rank}").write_bytes(dump)


def _run(rank: int, options: argparse.Namespace) -> None:
    out = options.folder / "out"
    os.dup2(os.open(out / f"rank_{rank}.log", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    try:
        _train(rank, options)
    except RuntimeError:
        _dump(rank, options)
        sys.excepthook(*sys.exc_info())  # torch's, which puts the rank before each line.
        sys.stderr.flush()


def _job(options: argparse.Namespace) -> None:
    (options.folder / "out").mkdir()
    pids = []
    for rank in range(options.ranks):
        if not (pid := os.fork()):
            try:
                _run(rank, options)
            finally:
                os._exit(0)
        pids.append(pid)
    running, deadline = set(pids), time.monotonic() + _MOST_SECONDS + 4 * options.timeout
    while running and time.monotonic() < deadline:
        time.sleep(0.05)
        for pid in list(running):
            changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            if changed:
                running.remove(pid)
            if changed and not os.WIFSTOPPED(status):
                pids.remove(pid)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def main() -> None:
    """Takes a list of jobs as JSON, since importing torch takes longer than running one."""
    for job in json.load(sys.stdin):
        _job(argparse.Namespace(**job | {"folder": Path(job["folder"])}))


if __name__ == "__main__":
    main()
