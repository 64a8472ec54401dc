"""A workload that runs a real one on broken hardware. FAULT names a function here.

Each replaces the one torch call that the hardware would serve, in rank FAULTY_RANK alone.
"""

import itertools
import os
import resource
import time
from pathlib import Path

import torch
import torch.distributed as dist

from seatrial_agent.workloads import burn_in, collective, gemm, memory_copy, operations

check = collective.check


def run(job, on_running):
    fault, *arguments = os.environ["FAULT"].split(" ", 1)
    if os.environ["FAULTY_RANK"] in (str(job.rank), "all"):
        globals()[fault](*arguments)
    workload = job.assignment.workload
    if workload.burn_in:
        return burn_in.run(job, on_running)
    module = collective if workload.collective else gemm if workload.gemm else memory_copy
    return module.run(job, on_running)


def _flip_lowest_bit(tensor, place):
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    tensor.view(-1).view(bits)[place] ^= 1


def flipped_on_arrival(place):
    real = operations.Operation.__call__

    def call(operation):
        real(operation)
        _flip_lowest_bit(operation._receive, int(place))

    operations.Operation.__call__ = call


def one_all_reduce_adds_one(which):
    real, calls = dist.all_reduce, itertools.count(1)

    def reduce(tensor, *arguments, async_op=False):
        if async_op and next(calls) == int(which):
            tensor[-1] += 1
        return real(tensor, *arguments, async_op=async_op)

    dist.all_reduce = reduce


def parts_swapped():
    real = dist.all_to_all_single

    def swapped(receive, send):
        real(receive, send)
        receive.copy_(receive.roll(len(receive) // dist.get_world_size()))

    dist.all_to_all_single = swapped


def collective_raises(text):
    def refuse(*_):
        raise dist.DistBackendError(text)

    dist.all_to_all_single = refuse


def _matmul(afterwards):
    real, calls = torch.mm, itertools.count(1)
    torch.mm = lambda left, right, out: afterwards(
        next(calls), lambda: real(left, right, out=out), out
    )


def one_product_flipped(which):
    def multiply(call, real, out):
        real()
        if call == int(which):
            _flip_lowest_bit(out, -1)

    _matmul(multiply)


def every_product_wrong_alike():
    _matmul(lambda _, real, out: real().view(-1)[5:6].add_(64))


def one_product_not_written():
    _matmul(lambda call, real, _: call == 7 or real())


def one_product_nan():
    _matmul(lambda call, real, out: real().view(-1)[: call == 3].fill_(torch.nan))


def sums_in_another_order():
    def multiply(left, right, out):
        pieces = torch.randperm(len(right)).chunk(3)
        out.copy_(sum(left[:, piece].float() @ right[piece].float() for piece in pieces))

    torch.mm = multiply


def each_product_takes(seconds):
    _matmul(lambda _, real, out: (real(), time.sleep(float(seconds))))


def one_copy_flipped(which):
    real, calls = torch.Tensor.copy_, itertools.count(1)

    def copy(target, source, **options):
        real(target, source, **options)
        if next(calls) == int(which):
            _flip_lowest_bit(target, -1)

    torch.Tensor.copy_ = copy


def one_copy_lost():
    real, calls = torch.Tensor.copy_, itertools.count(1)
    torch.Tensor.copy_ = lambda *both, **options: next(calls) == 4 or real(*both, **options)


def copies_logged(path):
    real = torch.Tensor.copy_

    def copy(target, source, **options):
        with Path(path).open("a") as log:
            print(os.getpid(), file=log)
        time.sleep(0.002)  # Gives any rank that is not waiting its turn the time to barge in.
        real(target, source, **options)

    torch.Tensor.copy_ = copy


def under_few_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (len(list(Path("/proc/self/fd").iterdir())) + 4, most)
    )
