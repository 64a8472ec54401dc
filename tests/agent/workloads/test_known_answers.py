"""The sums and products that the checks rest on, at sizes that no test could run."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads import memory_test, multiplier, payloads, products
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.workloads import MemoryTest
from tests.agent.workloads.ranks import job

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
WORDS = 256
GIB = 1 << 30


def written(pattern):
    buffer = torch.empty(WORDS, dtype=torch.from_numpy(pattern.rows).dtype)
    pattern.write(buffer)
    return buffer


def addends(rank, ranks):
    return payloads.Addends(7, rank, ranks, WORDS, [0], [0])


def has_both_values_of_each_bit(tensor, bits=range(32)):
    words = tensor.view(torch.int32)
    return all(len((words >> bit & 1).unique()) == 2 for bit in bits)


@pytest.mark.parametrize("ranks", [1, 2, 7, 1024])
@pytest.mark.parametrize("kind", ["integers", "floats"])
def test_the_ranks_payloads_add_to_a_sum_that_uses_every_bit(kind, ranks):
    every = [getattr(addends(rank, ranks), kind)() for rank in range(ranks)]
    given = torch.stack([written(one.given) for one in every])
    total = written(every[-1].expected)
    assert torch.equal(given.sum(0, dtype=given.dtype), total)
    assert has_both_values_of_each_bit(total)
    if kind == "floats":
        # In units of the smallest term, so no order of the additions can round.
        assert given.double().abs().sum(0).max() * 2**22 <= 1 << 24


@pytest.mark.parametrize("ranks", [2, 16, 8192, 1 << 18])
def test_the_longest_chain_of_all_reduces_is_exact_and_finite(ranks):
    count = payloads.most_reductions(ranks)
    first, last = (written(addends(0, ranks).growing_floats(n).expected) for n in (1, count))
    assert first.abs().min() >= torch.finfo(torch.float32).tiny
    assert first.double().abs().max() * 2.0**126 * ranks <= 1 << 24
    assert torch.equal(last.double(), first.double() * float(ranks) ** (count - 1))


@pytest.mark.parametrize("side", [16, 128, 4099, 32_768])
@pytest.mark.parametrize("arithmetic", products.ARITHMETICS, ids=lambda one: one.name)
def test_no_sum_of_an_exact_product_outgrows_its_accumulator(arithmetic, side):
    rows, columns = (
        torch.from_numpy(whole).double()
        for whole in products._whole_numbers(arithmetic, side, np.random.default_rng(1))
    )
    assert (rows.abs() @ columns.abs().T).max() <= 1 << arithmetic.sum_bits
    assert max(rows.abs().max(), columns.abs().max()) < 1 << arithmetic.operand_bits


@pytest.mark.parametrize("arithmetic", products.ARITHMETICS, ids=lambda one: one.name)
def test_an_exact_product_is_that_of_its_operands_and_uses_the_accumulators_bits(arithmetic):
    product = products.exact_product(arithmetic, 200, 1, CPU)
    sums = (product.left.double() @ product.right.double()).float()
    assert torch.equal(sums.to(arithmetic.result), product.expected)
    assert product.expected.isfinite().all()
    assert has_both_values_of_each_bit(sums, range(24 - arithmetic.sum_bits, 32))


def test_a_checksum_that_changes_when_its_seed_comes_round_names_the_device(monkeypatch):
    monkeypatch.setattr(products, "ARITHMETICS", ())
    monkeypatch.setattr(products, "make_repeatable", lambda: None)
    monkeypatch.setattr(multiplier, "_TURN_SHARE", float("inf"))
    device = multiplier.Multiplier(job(memory_test={}), 32, "float32", CPU)
    for _ in range(9):
        device.take_due_turns()
    healthy = device.result(multiplier.Laps(fastest=1))
    assert (healthy.ending, len({one.value for one in healthy.checksums})) == (Ending.COMPLETED, 8)
    real = torch.randn
    monkeypatch.setattr(torch, "randn", lambda *size, **options: real(*size, **options) * 2)
    device.take_due_turns()
    assert (device.failure.ending, device.failure.corrupt_parts) == (Ending.CORRUPT, ("CPU 0",))


@pytest.fixture
def size_on_a_gpu(monkeypatch):
    def size(*, free, total, is_integrated=False):
        gpu = SimpleNamespace(is_integrated=is_integrated)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GIB, total * GIB))
        monkeypatch.setattr(memory_test, "available_on_host", lambda: 40 * GIB)
        return memory_test.bytes_to_test(MemoryTest(), job(2, memory_test={}), GPU) / GIB

    return size


def test_the_memory_test_takes_its_share_and_leaves_room_to_work(size_on_a_gpu):
    assert size_on_a_gpu(free=80, total=80) == pytest.approx(72)
    assert size_on_a_gpu(free=5, total=6) == pytest.approx(4)


def test_gpus_with_unified_memory_share_half_of_what_the_host_has(size_on_a_gpu):
    assert size_on_a_gpu(free=100, total=120, is_integrated=True) == pytest.approx(9)


def test_a_gpu_that_is_mostly_full_is_busy_and_not_passed(size_on_a_gpu):
    with pytest.raises(StopError) as stop:
        size_on_a_gpu(free=30, total=80)
    assert stop.value.ending is Ending.BUSY


@pytest.mark.parametrize(
    ("line", "mount", "limit", "use"),
    [
        ("0::/pod/agent", "", "memory.max", "memory.current"),
        ("4:memory:/pod/agent", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    ],
)
def test_the_hosts_memory_is_held_to_any_cgroup_above_us(tmp_path, line, mount, limit, use):
    pod = tmp_path / "sys/fs/cgroup" / mount / "pod"
    files = {
        tmp_path / "proc/self/cgroup": line,
        pod / "agent" / limit: "max",
        pod / limit: "1000",
        pod / use: "900",
        pod / "memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert memory_test.available_on_host(tmp_path) == 400
