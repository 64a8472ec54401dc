"""A workload that runs a real one on broken hardware. FAULT names a function here.

Each replaces the one torch call that the hardware would serve, in rank FAULTY_RANK alone.
"""

import itertools
import os
import resource
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.bit_faults_lib import hardware
from seatrial_agent.workers import phases
from seatrial_agent.workloads import (
    burn_in,
    collective,
    gemm,
    memory_copy,
    memory_test,
    operations,
)
from seatrial_agent.workloads import device as devices

check = collective.check
_FOR_GOOD = ExitStack()


def run(job, on_running):
    fault, *arguments = os.environ["FAULT"].split(" ", 1)
    if os.environ["FAULTY_RANK"] in (str(job.rank), "all"):
        globals()[fault](*arguments)
    workload = job.assignment.workload
    modules = (burn_in, collective, gemm, memory_copy, memory_test)
    module = next(one for one in modules if getattr(workload, one.__name__.rpartition(".")[2]))
    return module.run(job, on_running)


def none():
    pass


def _flip_lowest_bit(tensor, place):
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    tensor.view(-1).view(bits)[place] ^= 1


def _network():
    network = hardware.Network()
    operations._all_gather, operations._reduce_scatter = (
        getattr(dist, real.__name__)
        for real in (operations._all_gather, operations._reduce_scatter)
    )
    return network


def flipped_on_arrival(where):
    """Bit 5 of a word of one operation's output, both counted from 0."""
    operation, word = map(int, where.split())
    _network().fault = hardware.Fault("flipped", 5, word, operation)


def flipped_and_then(what):
    """The first operation's output has a wrong bit, and the rank does not reach its end."""
    flipped_on_arrival("0 0")

    def end(*_):
        if what == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise dist.DistBackendError(what)

    operations.time_each = end


def one_arrival_lost(which):
    """The operation runs, for the other ranks' sake, but leaves its output as it was."""
    calls = itertools.count()

    def losing(real):
        def call(receive, send):
            real(receive.clone() if next(calls) == int(which) else receive, send)

        return call

    operations._all_gather = losing(operations._all_gather)
    operations._reduce_scatter = losing(operations._reduce_scatter)
    dist.all_to_all_single = losing(dist.all_to_all_single)


def all_reduces_logged(path):
    """Its type, the share of its words that differ, whether all are finite, and the steps."""
    real = dist.all_reduce

    def reduce(tensor, *arguments, **options):
        facts = len(tensor.unique()) / len(tensor), bool(tensor.isfinite().all())
        with Path(path).open("a") as log:
            print(tensor.nbytes, tensor.dtype, *facts, phases._board.steps, file=log)
        return real(tensor, *arguments, **options)

    dist.all_reduce = reduce


def one_reduction_takes(what):
    """It is in flight for so many products. The count of steps at each goes to a file."""
    products, path = what.split()
    real, multiply, steps = dist.all_reduce, torch.mm, []

    def noting(*both, out):
        steps.append(phases._board.steps)
        multiply(*both, out=out)

    class Slow:
        def __init__(self, work):
            self.wait = work.wait

        def is_completed(self):
            torch.mm = noting
            if len(steps) < int(products):
                return False
            Path(path).write_text(" ".join(map(str, steps)))
            dist.all_reduce, torch.mm = real, multiply
            return True

    def reduce(tensor, *arguments, async_op=False):
        work = real(tensor, *arguments, async_op=async_op)
        return Slow(work) if async_op else work

    dist.all_reduce = reduce


def stuck_cell(where):
    """A bit of a word of the buffer that is allocated after so many others."""
    buffer, word, bit = map(int, where.split())
    fault = hardware.Fault("stuck at 0", bit, word)
    _FOR_GOOD.enter_context(hardware.InOneCell(fault, buffer=buffer))


def allocations_logged(path):
    real = torch.empty

    def allocate(*size, **options):
        tensor = real(*size, **options)
        with Path(path).open("a") as log:
            print(tensor.nbytes, file=log)
        return tensor

    torch.empty = allocate


def on_the_first_gpu():
    real = devices.open_device
    devices.open_device = lambda job: real(job.model_copy(update={"local_rank": 0}))


def two_chunks_are_one():
    real, made = torch.empty, []
    torch.empty = lambda *size, **options: made.append(real(*size, **options)) or made[0]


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
    torch.mm = lambda left, right, out, **options: afterwards(
        next(calls), lambda: real(left, right, out=out, **options), out
    )


def _is_random(operand):
    """An exact product's rows repeat."""
    return len(operand.float().unique(dim=0)) == len(operand)


def _random_products(change):
    real, calls = torch.mm, itertools.count(1)

    def multiply(left, right, out, **options):
        real(left, right, out=out, **options)
        if _is_random(left):
            change(next(calls), out)

    torch.mm = multiply


def random_products_wrong_alike(first):
    _random_products(lambda call, out: call < int(first) or _flip_lowest_bit(out, 5))


def one_row_off_by_a_last_bit():
    _random_products(lambda call, out: call != 3 or out[7].view(torch.int32).bitwise_xor_(1))


def last_bits_stick_after(which):
    def multiply(call, real, out):
        real()
        if call > int(which) and out.element_size() == 4:
            out.view(torch.int32).bitwise_or_(1)

    _matmul(multiply)


def wrong_only_in(name):
    """As the operands' type and the result's, and whether TF32 is allowed."""

    def damaging(real):
        def multiply(left, *rest, out, **options):
            real(left, *rest, out=out, **options)
            if name == f"{left.dtype} {out.dtype} {torch.backends.cuda.matmul.allow_tf32}":
                _flip_lowest_bit(out, -1)

        return multiply

    torch.mm, torch._scaled_mm = damaging(torch.mm), damaging(torch._scaled_mm)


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
    def multiply(left, right, out, **_):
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
