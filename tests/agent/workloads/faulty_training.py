"""Real training or burn-in, with one rank going wrong. The run's name is `FAULT RANK STEP`."""

import os
import signal
import subprocess
import time

import torch
import torch.distributed as dist

from seatrial_agent.workloads import burn_in, training
from seatrial_agent.workloads.training_checkpoints import Checkpoints
from seatrial_agent.workloads.training_model import Replica
from tests.agent.workloads.faulty import one_product_flipped  # noqa: F401

check = training.check
PAUSE_SECONDS = 1
_SPIN_CYCLES = 6 * 10**9
"""Two seconds or more, at any GPU's clock."""


def run(job, on_running):
    fault, rank, step = job.assignment.id.run.split()
    fault, _, always = fault.partition("+")
    if int(rank) == job.rank and (always or not job.attempt):
        globals()[fault](int(step))
    return (burn_in if job.assignment.workload.burn_in else training).run(job, on_running)


def _after_backward(at, action):
    real = Replica.backward

    def backward(replica, *, step, rank):
        loss = real(replica, step=step, rank=rank)
        return action(replica, loss) if at in (step, 0) else loss

    Replica.backward = backward


def _in_the_all_reduce(at, action):
    def arm(_, loss):
        real = dist.all_reduce

        def all_reduce(tensor):
            dist.all_reduce = real
            under_way = real(tensor, async_op=True)
            action()
            under_way.wait()

        dist.all_reduce = all_reduce
        return loss

    _after_backward(at, arm)


def none(_):
    pass


def nan(step):
    _after_backward(step, lambda _, loss: loss * torch.nan)


def flipped_bit(step):
    def flip(replica, loss):
        replica.weights.view(torch.int32)[7] ^= 1 << 12
        return loss

    _after_backward(step, flip)


def slow(_):
    _after_backward(0, lambda _, loss: time.sleep(0.1) or loss)


def _pause():
    subprocess.Popen(["sh", "-c", f"sleep {PAUSE_SECONDS}; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)


def paused(step):
    _in_the_all_reduce(step, _pause)


def paused_with_work_queued(step):
    _after_backward(step, lambda _, loss: _pause() or loss)


def gpu_spins(step):
    _after_backward(step, lambda _, loss: torch.cuda._sleep(_SPIN_CYCLES) or loss)


def frozen(step):
    _in_the_all_reduce(step, lambda: os.kill(os.getpid(), signal.SIGSTOP))


def stuck(step):
    _after_backward(step, lambda *_: signal.pause())


def killed(step):
    _after_backward(step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def killed_while_saving(at):
    real = Checkpoints.save
    Checkpoints.save = lambda self, step: (
        os.kill(os.getpid(), signal.SIGKILL) if step == at else real(self, step)
    )


def disk_full(_):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    torch.save = refuse
