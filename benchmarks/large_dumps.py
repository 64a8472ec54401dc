"""Times `seatrial analyze` on the flight-recorder dumps of a large hung job.

The job has tensor groups of 8, data groups across them, and the default group. One rank stopped.
The dumps are made up, with every field that torch 2.13 writes, and go to a temporary folder.
"""

import argparse
import json
import os
import pickle
import pickletools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_WIDTH = 8
_STOPPED = 13
_MOST_SECONDS, _MOST_MIB = 60, 500
_TENSOR, _DATA = "tensor-0000", "data-0"
_FRAMES = [{"name": f"call_{n}", "filename": f"/app/part_{n}.py", "line": n} for n in range(12)]


def _entries(count: int, pending: int | None, *, frames: bool) -> list[dict[str, Any]]:
    """A step is one collective in each of the three groups. `pending` is the one it waits in."""
    groups = [(_TENSOR, "TENSOR"), (_DATA, "DATA"), ("0", "default_pg")]
    end = 3 * count + (0 if pending is None else pending + 1)
    entries = []
    for number in range(end - count, end):
        done = pending is None or number < end - 1
        began = 1_790_000_000_000_000_000 + number * 1_000_000
        entry = {
            "record_id": number,
            "pg_id": number % 3,
            "process_group": (*groups[number % 3],),
            "thread_name": "python3",
            "thread_id": "140007025564544",
            "collective_seq_id": number // 3 + 1,
            "p2p_seq_id": 0,
            "op_id": number // 3 + 1,
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": began,
            "input_sizes": [[2048, 1, 5120]],
            "input_dtypes": ["BFloat16"],
            "output_sizes": [[2048, 1, 5120]],
            "output_dtypes": ["BFloat16"],
            "state": "completed" if done else "scheduled",
            "time_discovered_started_ns": began + 1000 if done else None,
            "time_discovered_completed_ns": began + 2000 if done else None,
            "retired": done,
            "timeout_ms": 600_000,
            "is_p2p": False,
        }
        entries.append(entry | ({"frames": list(_FRAMES)} if frames else {}))
    return entries


def write_dumps(folder: Path, ranks: int, count: int, form: str) -> None:
    """Each dump is one of three, with its rank's own groups written over placeholders."""
    row_mark, column_mark = "r" * 8 * _WIDTH, "c" * 8 * (ranks // _WIDTH)
    config = {
        "0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))},
        _TENSOR: {"name": _TENSOR, "desc": "TENSOR", "ranks": row_mark},
        _DATA: {"name": _DATA, "desc": "DATA", "ranks": column_mark},
    }
    templates = {}
    for pending in (None, 0, 1):
        entries = _entries(count, pending, frames=form == "pickle-with-stacks")
        dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}
        if form == "json":
            templates[pending] = json.dumps(dump, separators=(",", ":")).encode()
        else:
            # Like torch's pickler, it keeps in the memo only what is used again.
            templates[pending] = pickletools.optimize(pickle.dumps(dump, 2))
    for rank in range(ranks):
        row, column = divmod(rank, _WIDTH)
        data = templates[None if rank == _STOPPED else 0 if row == _STOPPED // _WIDTH else 1]
        for mark, own in (
            (_TENSOR, f"tensor-{row:04}"),
            (_DATA, f"data-{column}"),
            (row_mark, str(list(range(row * _WIDTH, (row + 1) * _WIDTH)))),
            (column_mark, str(list(range(column, ranks, _WIDTH)))),
        ):
            data = data.replace(mark.encode(), own.ljust(len(mark)).encode())
        (folder / f"trace_{rank}").write_bytes(data)


def _measure(folder: Path) -> tuple[float, float, list[int]]:
    """CPU seconds, peak MiB, and the ranks that were named."""
    command = [sys.executable, "-m", "seatrial", "analyze", str(folder), "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, answer["job"]["ranks"]


def main() -> int:
    forms = ["pickle", "pickle-with-stacks", "json"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--forms", nargs="+", choices=forms, default=forms)
    options = parser.parse_args()
    met = True
    print("form                ranks  on disk  CPU time  peak memory  named")
    for form in options.forms:
        for ranks in options.ranks:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write_dumps(folder, ranks, options.entries, form)
                size = sum(path.stat().st_size for path in folder.iterdir()) / 1e9
                seconds, mib, named = _measure(folder)
            row = f"{ranks:6} {size:5.1f} GB {seconds:7.1f} s {mib:8.0f} MiB  {named}"
            print(f"{form:18} {row}", flush=True)
            met &= seconds < _MOST_SECONDS and mib < _MOST_MIB and named == [_STOPPED]
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
