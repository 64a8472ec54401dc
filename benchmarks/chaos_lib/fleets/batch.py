"""Many runs, several side by side, and the figures of them all."""

import multiprocessing
import os
import random
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import permutations
from pathlib import Path
from typing import Any

from benchmarks.chaos_lib.fleets.run import Outcome, survive
from benchmarks.chaos_lib.machine import keep_mounts_private

LEAST_STRUCK, LEAST_EXACT = 0.8, 0.25
"""Shares of the runs. Below the first, the benchmark missed its runs. Below the second, Seatrial
kept its promises only by deciding nothing."""


def pair_for(seed: int, strikes: Sequence[str]) -> tuple[str, ...]:
    """Consecutive seeds go through every ordered pair in turn."""
    pairs = list(permutations(sorted(set(strikes)), 2))
    random.Random(0).shuffle(pairs)
    return pairs[seed % len(pairs)]


def outcomes(
    seeds: Sequence[int], strikes: Sequence[str], *, jobs: int, lease: int, keep: Path | None
) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory(prefix="seatrial-chaos-") as folder:
        forks = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(jobs, forks, initializer=_begin_job, initargs=(folder,))
        try:
            runs = [pool.submit(survive, one, pair_for(one, strikes), lease, keep) for one in seeds]
            yield from (run.result() for run in as_completed(runs))
        finally:
            for job in multiprocessing.active_children():
                job.kill()
            pool.shutdown(cancel_futures=True)


def _begin_job(folder: str) -> None:
    def die_with_the_benchmark() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)

    # A job may be killed, so its disks end with it and its files are the benchmark's to remove.
    keep_mounts_private()
    tempfile.tempdir = folder
    threading.Thread(target=die_with_the_benchmark, daemon=True).start()
    # A forked aggregator runs the benchmark's main module again, and must find its imports made.
    multiprocessing.set_forkserver_preload(["tests.support.preloaded", __name__])


def figures(done: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "runs": len(done),
        "bothStruckMidRun": sum(one.struck_mid_run for one in done),
        "disturbed": sum(one.disturbed for one in done),
        "exact": sum(one.exact for one in done),
        "withOpenNodes": sum(bool(one.undecided or one.untested) for one in done),
        "undecidedNodes": sum(one.undecided for one in done),
        "untestedNodes": sum(one.untested for one in done),
        "singleRailTrials": sum(one.rail_trials for one in done),
        "results": Counter(one.result for one in done),
        "exactByStrike": {
            strike: f"{sum(one.exact for one in done if strike in one.strikes)} of {count}"
            for strike, count in sorted(Counter(s for one in done for s in one.strikes).items())
        },
        "brokenPromises": {one.seed: one.broken for one in done if one.broken},
    }


def shortcomings(done: Sequence[Outcome]) -> Iterator[str]:
    if broken := sorted(one.seed for one in done if one.broken):
        yield f"These seeds broke a promise: {broken}."
    if sum(one.struck_mid_run for one in done) < LEAST_STRUCK * len(done):
        yield f"Both strikes came in mid run in less than {LEAST_STRUCK:.0%} of the runs."
    if sum(one.exact for one in done) < LEAST_EXACT * len(done):
        yield f"Less than {LEAST_EXACT:.0%} of the verdicts were exact."
    if not any(one.rail_trials for one in done):
        yield "No run had trials on parallel rails."
