import itertools

import pytest

from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import MemoryCopy
from tests.agent.workloads.ranks import job

GEMM = "seatrial_agent.workloads.gemm"
MEMORY_COPY = "seatrial_agent.workloads.memory_copy"
MEMORY_TEST = "seatrial_agent.workloads.memory_test"
DTYPES = ["float32", "bfloat16", "float16"]


def soak(ranks=1, *, size=140, dtype="float32", duration=0.01):
    return job(ranks, gemm={"size": size, "dtype": dtype, "duration": duration})


def pattern_test(ranks=1, size="64K"):
    return job(ranks, memory_test={"most_bytes": size, "iterations": 1})


def copies(ranks=1, size="64K"):
    return job(ranks, memory_copy={"size_bytes": size, "iterations": 3})


@pytest.mark.parametrize("size", [16, 140])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_healthy_device_gets_every_product_exactly_right(ranks, dtype, size):
    result = ranks.run(GEMM, soak(size=size, dtype=dtype))
    assert result.ending is Ending.COMPLETED, result
    assert [(one.metric, one.component) for one in result.readings] == [(TFLOPS, "CPU 0")]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_library_that_changes_the_order_of_its_sums_gets_no_device_accused(ranks, dtype):
    result = ranks.run_faulty("sums_in_another_order", soak(size=600, dtype=dtype))
    assert (result.ending, result.corrupt_parts) == (Ending.INCONCLUSIVE, ()), result


@pytest.mark.parametrize(("count", "named"), [(2, ()), (3, ("CPU 1",))])
def test_a_device_that_is_always_wrong_alike_is_outvoted(ranks, count, named):
    result = ranks.run_faulty("random_products_wrong_alike 1", soak(count), rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, named)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_lowest_bit_of_one_product_names_its_device(ranks, dtype):
    result = ranks.run_faulty("one_product_flipped 1", soak(2, dtype=dtype), rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 1",))
    (wrong,) = result.wrong_data
    last_bit = 1 if dtype == "float32" else 1 << 16
    size = 140 * 140 * (4 if dtype == "float32" else 2)
    assert (wrong.part, wrong.offset, wrong.bits, wrong.words) == ("CPU 1", size - 4, last_bit, 1)


@pytest.mark.parametrize(
    "fault",
    [
        "one_product_flipped 12",
        "one_product_flipped 1000",
        "every_product_wrong_alike",
        "one_product_not_written",
        "one_product_nan",
        "one_row_off_by_a_last_bit",
        "last_bits_stick_after 100",
        "wrong_only_in torch.float16 torch.float16 False",
        "wrong_only_in torch.float8_e4m3fn torch.float32 False",
    ],
)
def test_a_wrong_product_ends_the_soak_whenever_it_comes(ranks, fault):
    result = ranks.run_faulty(fault, soak(size=32, duration=60))
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 0",))


def test_a_slow_device_reads_no_faster_than_it_is(ranks):
    (reading,) = ranks.run_faulty("each_product_takes 0.005", soak(size=100)).readings
    most = 2 * 100**3 / 0.005 / 1e12
    assert most / 100 < reading.value <= most


@pytest.mark.parametrize("size", [8, 1001, "1G"])
def test_each_route_of_each_device_has_a_reading(ranks, size):
    result = ranks.run(MEMORY_COPY, copies(2, size))
    assert result.ending is Ending.COMPLETED, result
    measured = [(one.component, one.metric) for one in result.readings if one.value > 0]
    assert measured == list(itertools.product(["CPU 0", "CPU 1"], MemoryCopy.metrics))


@pytest.mark.parametrize(
    ("fault", "route"),
    [
        ("one_copy_flipped 1", "within its own memory"),
        ("one_copy_lost", "within its own memory"),
        ("one_copy_flipped 8", "from the host"),
        ("one_copy_flipped 12", "to the host"),
    ],
)
def test_one_wrong_copy_names_its_device_and_route(ranks, fault, route):
    result = ranks.run_faulty(fault, copies(3), rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 1",))
    (wrong,) = result.wrong_data
    assert route in wrong.check
    assert (wrong.offset, wrong.words) == ((0, 16384) if "lost" in fault else (65536 - 8, 1))


def test_devices_copy_one_at_a_time(ranks, tmp_path):
    log = tmp_path / "copies"
    ranks.run_faulty(f"copies_logged {log}", copies(3), rank="all")
    assert [len(list(turn)) for _, turn in itertools.groupby(log.read_text().split())] == [12] * 3


@pytest.mark.parametrize("size", [9, "9M"])
def test_healthy_memory_passes_at_any_size(ranks, size):
    assert ranks.run(MEMORY_TEST, pattern_test(2, size)).ending is Ending.COMPLETED


def test_one_stuck_cell_gives_its_device_offset_and_bit(ranks):
    result = ranks.run_faulty("stuck_cell 1 70000 31", pattern_test(2, "5M"), rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 1",))
    (wrong,) = result.wrong_data
    assert (wrong.offset, wrong.bits, wrong.words) == ((4 << 20) + 280_000, 1 << 31, 1)


def test_two_addresses_that_reach_the_same_cells_are_wrong(ranks):
    result = ranks.run_faulty("two_chunks_are_one", pattern_test(size="8M"))
    assert result.ending is Ending.CORRUPT
    assert (result.wrong_data[0].offset, result.wrong_data[0].words) == (0, 1 << 20)
