"""Runs the workloads of whichever Seatrial is on the path on faulty hardware, one fault at a time.

    python -m benchmarks.bit_faults_lib.trials [--device gpu] [--quick] SCENE...

It prints, as JSON, the bits that were missed in each scene for each kind of fault.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import random
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.bit_faults_lib import hardware
from benchmarks.bit_faults_lib.hardware import Fault

Trial = Callable[[Fault], bool]
"""Whether it found wrong data."""
Missed = dict[str, list[int]]
Place = Callable[[Fault], AbstractContextManager[Any]]

_GEMM = {"gemm": {"size": 128, "dtype": "bfloat16", "duration": 1e-6}}
"""So short that it always runs the same products."""
_COPIES = {"memory_copy": {"size_bytes": 1 << 16, "iterations": 3}}
_MEMORY = {"memory_test": {"most_bytes": 1 << 16}}
_IN_BFLOAT16 = partial(hardware.in_sums, only=torch.bfloat16)
_ALONE: dict[str, tuple[dict[str, Any], Place]] = {
    "product-results": (_GEMM, hardware.in_results),
    "product-sums": (_GEMM, hardware.in_sums),
    "bfloat16-sums": (_GEMM, _IN_BFLOAT16),
    "memory-test": (_MEMORY, hardware.InOneCell),
    "memory-test-any-time": (_MEMORY, partial(hardware.InOneCell, at_any_call=True)),
    "memory-copy": (_COPIES, partial(hardware.InOneCell, buffer=1)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", help="NAME:DEVICES, such as all_reduce:2")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--quick", action="store_true", help="flip only in the last operation")
    options = parser.parse_args()
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print(json.dumps({scene: _run(scene, options) for scene in options.scenes}))


def _run(scene: str, options: argparse.Namespace) -> Missed:
    name, count = scene.split(":")
    with tempfile.TemporaryDirectory() as folder:
        if name in _ALONE:
            work = [partial(_alone, name, int(count), options.device, options.quick)]
        else:
            shared = name, int(count), options.quick, f"file://{folder}/store"
            work = [partial(_rank, rank, *shared) for rank in range(int(count))]
        with multiprocessing.get_context("fork").Pool(len(work)) as pool:
            started = [pool.apply_async(one) for one in work]
            return started[0].get(timeout=900)


def _missed(trial: Trial, quick: bool) -> Missed:
    """The same draws each time, so that two commits and all the ranks have the same faults."""
    if trial(healthy := Fault()):
        raise AssertionError("Healthy hardware was accused.")
    draw, last = random.Random(0), healthy.operations - 1

    def between(bit: int, place: int) -> Fault:
        return Fault("flipped", bit, place, 1 + int(draw.random() * (last - 1)))

    kinds: dict[str, Callable[[int, int], Fault]] = {
        "stuck at 0": partial(Fault, "stuck at 0"),
        "stuck at 1": partial(Fault, "stuck at 1"),
        "flipped in the last": partial(Fault, "flipped", moment=last),
    }
    if not quick:
        kinds["flipped in the first"] = partial(Fault, "flipped", moment=0)
        kinds["flipped in between"] = between
    return {
        name: [bit for bit in range(32) if not trial(fault(bit, draw.getrandbits(30)))]
        for name, fault in kinds.items()
    }


def _rank(rank: int, name: str, ranks: int, quick: bool, store: str) -> Missed:
    network = hardware.Network()
    collective = importlib.import_module("seatrial_agent.workloads.collective")
    sweep = {"collective": name, "min_bytes": 8192, "max_bytes": 8192}
    sweep |= {"warmups": 1, "iterations": 1 if quick else 8}
    parameters = _job({"collective": sweep}).assignment.workload.collective
    dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=ranks, rank=rank)

    def trial(fault: Fault) -> bool:
        network.fault = fault if rank == 0 else Fault()
        _, found = collective.measure(parameters, torch.device("cpu"))
        # The baseline gives a count for each size.
        is_wrong = bool(found) if isinstance(found, dict) else found.ending == "corrupt"
        dist.all_reduce(anyone := torch.tensor([int(is_wrong)]))
        return bool(anyone)

    missed = _missed(trial, quick)
    dist.barrier()
    return missed


def _alone(name: str, devices: int, device: str, quick: bool) -> Missed:
    """The node's first device has the fault."""
    workload, place = _ALONE[name]
    module = importlib.import_module(f"seatrial_agent.workloads.{next(iter(workload))}")

    def run(fault: Fault, local_rank: int = 0) -> Any:
        job = _job(workload, device).model_copy(update={"local_rank": local_rank})
        with place(fault):
            return module.run(job, lambda: None)

    neighbours = [run(Fault(), rank) for rank in range(1, devices)]

    def trial(fault: Fault) -> bool:
        result = run(fault)
        if result.ending == "completed" and getattr(result, "checksums", None):
            vote = importlib.import_module("seatrial_agent.workers.checksums").compare_checksums
            result = vote([result, *neighbours]) or result
        return bool(result.ending == "corrupt" and len(result.corrupt_parts) == 1)

    return _missed(trial, quick)


def _job(workload: dict[str, Any], device: str = "cpu") -> Any:
    assignment = {"id": {}, "workload": workload, "timeout": 60, "local_ranks": 1, "world_size": 1}
    assignment["rendezvous"] = {"address": "127.0.0.1", "port": 1024}
    jobs = importlib.import_module("seatrial_agent.workers.job")
    kind = getattr(jobs, "RankJob", None) or jobs.Job  # The baseline's name for it.
    return kind.model_validate({"assignment": assignment, "device": device})


if __name__ == "__main__":
    main()
