"""Disturbs real training in the lab, and keeps its own account of the time that this cost.

Nothing here reads Seatrial's clocks. A trial lasts as long as its rank's process, and training has
begun once the host's data link has carried the first gradients.
"""

import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.netlab.layout import ONE_RAIL, Host
from benchmarks.netlab.services import Services

GROUP = ONE_RAIL.hosts[2:6]
SAVE_INTERVAL = 200
STEPS = 390

_FIRST_GRADIENTS_BYTES = 250_000
"""More than the broadcast of the CPU model's 111 kB of weights, and less than two steps add."""
_POLL_SECONDS = 0.005

Report = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Truth:
    wall: float
    startup: float
    paused: float

    @property
    def ratio(self) -> float:
        return (self.wall - self.startup - self.paused) / self.wall

    @property
    def steady_ratio(self) -> float:
        return 1 - self.paused / (self.wall - self.startup)


def with_pauses(
    services: Services, host: Host, pauses: Sequence[float], *, seconds: float
) -> tuple[Report, list[Truth]]:
    """Stop the host's rank for each of `pauses`, in every trial that it takes part in."""
    gap = (seconds - sum(pauses)) / (len(pauses) + 2)
    sent_before, truths = _bytes_sent(services, host), []
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(_certify, services, maxSteps=1_000_000, exitDurationMins=seconds / 60)
        while rank := _until(lambda: _rank(services, host), run):
            began, paused = time.monotonic(), 0.0
            enough = sent_before + _FIRST_GRADIENTS_BYTES
            _until(lambda enough=enough: _bytes_sent(services, host) > enough, run)
            startup = time.monotonic() - began
            for pause in pauses:
                time.sleep(gap)
                paused += _pause(rank, pause)
            _until(lambda rank=rank: _rank(services, host) != rank, run)
            truths.append(Truth(time.monotonic() - began, startup, paused))
            sent_before = _bytes_sent(services, host)
        return run.result(), truths


def with_a_kill(services: Services, host: Host, *, after: float) -> tuple[Report, float]:
    """Kill the host's rank some time after its checkpoint. Gives the seconds of work undone."""
    options = {"maxSteps": STEPS, "enableCheckpoint": True, "saveInterval": SAVE_INTERVAL}
    # So short a run cannot lose this much and meet the minimum, and would then be run again.
    thresholds = {"goodputRatio": "value > 0.1"}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(_certify, services, thresholds=thresholds, **options)
        if not _until(lambda: list((services.folder / host.name).rglob("*.done")), run):
            raise RuntimeError(f"no checkpoint was saved: {run.result()['verdict']}")
        saved = time.monotonic()
        time.sleep(after)
        if not (rank := _rank(services, host)):
            raise RuntimeError("training ended before its rank could be killed")
        os.kill(rank, signal.SIGKILL)
        lost = time.monotonic() - saved
        return run.result(), lost


def trials_of(report: Report, host: Host) -> list[Report]:
    rounds = report["categories"][0]["rounds"]
    return [trial for trials in rounds for trial in trials if host.name in trial["nodes"]]


def ranks_of(services: Services, node: str) -> list[int]:
    """An agent's child is its fork server, whose children are the ranks."""
    return [
        rank for server in _children(services.processes[node].pid) for rank in _children(server)
    ]


def _certify(services: Services, **options: object) -> Report:
    spec = {
        "target": {"nodeNames": [host.name for host in GROUP]},
        "categories": [{"domain": "training", "variant": "transformer"}],
        "testScale": "full-scale",
        **options,
    }
    path = services.folder / "training.json"
    path.write_text(
        json.dumps({"apiVersion": "seatrial.dev/v1alpha1", "kind": "Certification", "spec": spec})
    )
    report: Report = services.json("certification", "run", str(path), "--wait")
    return report


def _until(condition: Callable[[], T], run: Future[Report]) -> T | None:
    while not run.done():
        if answer := condition():
            return answer
        time.sleep(_POLL_SECONDS)
    return None


def _pause(pid: int, seconds: float) -> float:
    os.kill(pid, signal.SIGSTOP)
    stopped = time.monotonic()
    try:
        time.sleep(seconds)
    finally:
        os.kill(pid, signal.SIGCONT)
    return time.monotonic() - stopped


def _rank(services: Services, host: Host) -> int | None:
    return next(iter(ranks_of(services, host.name)), None)


def _children(pid: int) -> list[int]:
    try:
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:
        return []


def _bytes_sent(services: Services, host: Host) -> int:
    lines = Path(f"/proc/{services.processes[host.name].pid}/net/dev").read_text().splitlines()
    counters = next(line for line in lines if "data0:" in line).partition(":")[2]
    return int(counters.split()[8])
