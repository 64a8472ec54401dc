"""A user's training script in which rank 3 goes wrong at step 6, in the way that it is told.

gloo keeps a flight recorder, but only NCCL writes it out: when its watchdog times out, and when
its pipe is written to. This does both in NCCL's place, by the same variables.
"""

import os
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

HOW, RANK = sys.argv[1], int(os.environ["RANK"])


def dump():
    path = Path(f"{os.environ['TORCH_FR_DUMP_TEMP_FILE']}{RANK}")
    with_frames = os.environ.get("TORCH_INCLUDE_STACK_TRACE") != "0"
    path.write_bytes(torch._C._distributed_c10d._dump_fr_trace(True, with_frames))


def answer(pipe):
    while pipe.read(64):
        dump()


name = f"{os.environ['TORCH_NCCL_DEBUG_INFO_PIPE_FILE']}{RANK}.pipe"
os.mkfifo(name)
threading.Thread(target=answer, args=[open(name, "r+b", 0)], daemon=True).start()  # noqa: PTH123, SIM115
distributed.init_process_group("gloo", timeout=timedelta(seconds=60))
for step in range(1, 100):
    if (RANK, step) == (3, 6):
        if HOW == "raises":
            raise KeyError("no such sample")
        time.sleep(170)
    distributed.all_reduce(torch.ones(8))
    if RANK == 0:
        sys.stdout.write(f"iteration {step}/ 99 | elapsed time per iteration (ms): 50 |\n")
    time.sleep(0.05)
