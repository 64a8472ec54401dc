"""Runs torchrun in a pod, and prints what its ranks' flight recorders hold if it ends badly.

Dumps go with the pod, and Seatrial may read only its log. Like `start.py`, this runs in the user's
image, on any Python from 3.8.
"""

from __future__ import annotations

import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

MARKER = "seatrial: flight recorder, packed for the report: "
MAX_LINE = 96 << 10
DUMP_NAMES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
"""The first in new releases of torch, and the second in old ones."""
PIPE_NAME = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"

_LEAST_DUMP_SECONDS = 2
"""torch looks at its pipe every second, and the other pods' ranks must dump before these stop."""
_MOST_DUMP_SECONDS = 5
"""The pod has ten in all, and the program needs some."""
_LINGER_SECONDS = 3
"""A log goes with its pod, so the dumps must stay in it long enough to be read."""
_NEARBY = 8
_HISTORY = 64
"""Entries before the first unfinished one. They show whether the rank had run its like before."""
_FIELDS = (
    *("pg_id", "process_group", "collective_seq_id", "seq_id", "p2p_seq_id", "is_p2p", "state"),
    *("profiling_name", "input_sizes", "input_dtypes", "retired", "time_created_ns"),
)
_TICK_SECONDS = 0.05


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("a dump names no class")


def _files(stem: str, suffix: str = "") -> dict[int, Path]:
    """By rank. The user's folder may be shared with other pods, and with earlier runs."""
    with suppress(KeyError, ValueError, OSError):
        count = int(os.environ["PET_NPROC_PER_NODE"])
        first = int(os.environ["PET_NODE_RANK"]) * count
        paths = {rank: Path(f"{stem}{rank}{suffix}") for rank in range(first, first + count)}
        return {rank: path for rank, path in paths.items() if stem and path.exists()}
    return {}


def _dumps(since: float) -> dict[int, Any]:
    dumps = {}
    stem = next(filter(None, map(os.environ.get, DUMP_NAMES)), "")
    for rank, path in _files(stem).items():
        # A file that is still being written can raise nearly anything.
        with suppress(Exception), path.open("rb") as file:
            if (written := path.stat().st_mtime) >= since:
                dumps[rank] = _reduced(_DataOnly(file).load(), written)
    return dumps


def _reduced(dump: dict[str, Any], written: float) -> dict[str, Any]:
    """In torch's own form, with only the entries around where the rank stood in each group."""
    entries = dump.get("entries", [])
    groups: dict[Any, list[int]] = {}
    for place, entry in enumerate(entries):
        groups.setdefault(entry["pg_id"], []).append(place)
    kept: set[int] = set()
    head = len(entries)
    for places in groups.values():
        done = len(places)
        while done and not _has_finished(entries[places[done - 1]]):
            done -= 1
        kept.update(places[max(done - _NEARBY, 0) : done + _NEARBY], places[-1:])
        head = min([head, *places[done : done + 1]])
    kept.update(range(max(head - _HISTORY, 0), head))
    latest = max((entry.get("time_created_ns", 0) for entry in entries), default=0)
    return {
        **{key: dump[key] for key in ("version", "pg_config", "pg_status") if key in dump},
        "entries": [{k: v for k, v in entries[n].items() if k in _FIELDS} for n in sorted(kept)],
        "idle_seconds": written - latest / 1e9,
    }


def _has_finished(entry: dict[str, Any]) -> bool:
    on_gloo = entry["profiling_name"].startswith("gloo:")
    return bool(entry.get("state") == "completed" or (on_gloo and entry["retired"]))


def _ask_for_dumps(pipes: dict[int, Path], since: float) -> dict[int, Any]:
    asked = set()
    for rank, pipe in pipes.items():
        # With no reader, as after its rank has died, opening fails at once.
        with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
            file.write(b"1\n")
            asked.add(rank)
    give_up = time.monotonic() + _MOST_DUMP_SECONDS
    time.sleep(_LEAST_DUMP_SECONDS if asked else 0)
    while asked - (dumps := _dumps(since)).keys() and time.monotonic() < give_up:
        time.sleep(10 * _TICK_SECONDS)
    return dumps


def _print_dumps(dumps: dict[int, Any]) -> None:
    """Even none: that is how a pod whose ranks are stuck is told from a log that was lost."""
    packed = base64.b64encode(zlib.compress(json.dumps(dumps, default=str).encode(), 9)).decode()
    if len(packed) < MAX_LINE:
        print(f"\n{MARKER}{packed}", file=sys.stderr, flush=True)


def main(*arguments: str) -> int:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    # Some file systems keep whole seconds.
    began = time.time() - 1
    program = subprocess.Popen([sys.executable, *arguments])
    while program.poll() is None and not signals:
        time.sleep(_TICK_SECONDS)
    if program.returncode is None:
        pipes = _files(os.environ.get(PIPE_NAME, ""), ".pipe")
        _print_dumps(_ask_for_dumps(pipes, began))
        stay_until = time.monotonic() + _LINGER_SECONDS
        program.send_signal(signals[0])
        if program.wait() and pipes:
            time.sleep(max(stay_until - time.monotonic(), 0))
    elif program.returncode:
        _print_dumps(_dumps(began))
    status = program.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
