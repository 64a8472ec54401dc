import pytest

from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.collectives import Collective
from tests.agent.workloads.ranks import job

COLLECTIVE = "seatrial_agent.workloads.collective"
IN_PARTS = (Collective.ALL_GATHER, Collective.REDUCE_SCATTER, Collective.ALLTOALL)
NCCL_ERROR = "NCCL error in: NCCLUtils.cpp:77, unhandled error, NCCL version 2.27.5\nLast error:\n"


def sweep(name, ranks, **changes):
    sizes = {"min_bytes": 1024, "max_bytes": 65536, "step_factor": 64}
    once = {"warmups": 1, "iterations": 1}
    return job(ranks, collective={"collective": name, **sizes, **once, **changes})


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("name", Collective)
def test_each_collective_is_right_at_the_sizes_that_nccl_tests_would_print(ranks, name, count):
    result = ranks.run(COLLECTIVE, sweep(name, count))
    assert (result.ending, result.transport) == (Ending.COMPLETED, "gloo"), result
    # Three parts of a whole number of 16 bytes each.
    sizes = [1008, 65520] if name in IN_PARTS and count == 3 else [1024, 65536]
    assert [timing.size_bytes for timing in result.timings] == sizes
    assert result.planned_sizes == 2


@pytest.mark.parametrize(("operation", "word"), [(0, 0), (2, -1)], ids=["first", "last timed"])
@pytest.mark.parametrize("name", Collective)
def test_one_flipped_bit_gives_its_offset_and_blames_no_part(ranks, name, operation, word):
    trial = sweep(name, 3, min_bytes=49152, max_bytes=49152)
    result = ranks.run_faulty(f"flipped_on_arrival {operation} {word}", trial, rank=2)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ())
    (wrong,) = result.wrong_data
    size = 16384 if name is Collective.REDUCE_SCATTER else 49152
    assert (wrong.part, wrong.offset, wrong.bits, wrong.words) == ("CPU 2", word * 4 % size, 32, 1)


@pytest.mark.parametrize(("name", "count"), [("all_reduce", 4), ("alltoall", 3), ("sendrecv", 3)])
def test_a_flip_in_the_middle_of_a_chain_reaches_its_end(ranks, name, count):
    trial = sweep(name, count, min_bytes=65536, iterations=5)
    result = ranks.run_faulty("flipped_on_arrival 3 9", trial)
    assert result.ending is Ending.CORRUPT


@pytest.mark.parametrize("name", IN_PARTS)
def test_a_last_operation_that_delivers_nothing_cannot_pass_as_an_earlier_one(ranks, name):
    trial = sweep(name, 2, min_bytes=65536, iterations=3)
    assert ranks.run_faulty("one_arrival_lost 4", trial).ending is Ending.CORRUPT


@pytest.mark.parametrize("then", ["killed", "connection reset", "out of memory"])
def test_wrong_data_is_reported_even_if_its_rank_then_dies(ranks, then):
    result = ranks.run_faulty(f"flipped_and_then {then}", sweep("all_reduce", 2), rank=1)
    assert result.ending is Ending.CORRUPT
    assert [(one.part, one.bits) for one in result.wrong_data] == [("CPU 1", 32)]


def test_a_buffer_that_is_wrong_with_no_network_names_its_device(ranks):
    trial = sweep("alltoall", 2, min_bytes=4096, max_bytes=4096)
    # The send buffer's last page, where only a chain's last output goes.
    faults = [ranks.run_faulty(f"stuck_cell 0 1500 {bit}", trial, rank=1) for bit in range(3)]
    assert {one.corrupt_parts for one in faults if one.ending is Ending.CORRUPT} == {("CPU 1",)}


def on_a_rail(trial):
    return trial.model_copy(update={"assignment": trial.assignment.model_copy(update={"rail": 0})})


@pytest.mark.parametrize(("name", "count"), [("all_gather", 2), ("sendrecv", 3)])
def test_a_rail_times_one_size_in_samples_and_then_each_way(ranks, name, count):
    result = ranks.run(COLLECTIVE, on_a_rail(sweep(name, count)))
    assert (result.ending, [one.size_bytes for one in result.timings]) == ("completed", [65536])
    assert len(result.rail.sample_seconds) == 5
    assert min(result.rail.receive_seconds, result.rail.latency_seconds) > 0


@pytest.mark.parametrize("operation", [0, 5, 7], ids=["first", "last timed", "one way"])
def test_a_rail_checks_its_data(ranks, operation):
    trial = on_a_rail(sweep("all_reduce", 2))
    result = ranks.run_faulty(f"flipped_on_arrival {operation} 3", trial, rank=1)
    assert result.ending is Ending.CORRUPT
    assert [(one.part, one.offset, one.bits) for one in result.wrong_data] == [("CPU 1", 12, 32)]


def logged_all_reduces(ranks, trial, folder):
    result = ranks.run_faulty(f"all_reduces_logged {folder / 'log'}", trial)
    assert result.ending is Ending.COMPLETED, result
    return [line.split() for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("change", [on_a_rail, lambda trial: trial], ids=["rail", "sweep"])
def test_no_progress_is_shown_until_the_full_size_has_got_through(ranks, tmp_path, change):
    calls = logged_all_reduces(ranks, change(sweep("all_reduce", 2)), tmp_path)
    steps = [int(step) for size, *_, step in calls if size == "65536"]
    assert steps[0] == 0 < steps[1]


def test_right_data_from_the_wrong_sender_is_wrong(ranks):
    assert ranks.run_faulty("parts_swapped", sweep("alltoall", 3)).ending is Ending.CORRUPT


@pytest.mark.parametrize("count", [3, 4])
def test_timed_all_reduces_are_of_finite_varied_floats_however_many(ranks, tmp_path, count):
    trial = sweep("all_reduce", count, max_bytes=1024, iterations=160)
    _, first, *timed = logged_all_reduces(ranks, trial, tmp_path)
    assert (first[1], len(timed)) == ("torch.int32", 161)
    assert {(dtype, finite) for _, dtype, _, finite, _ in timed} == {("torch.float32", "True")}
    assert min(float(varied) for _, _, varied, *_ in timed) > 0.9


def test_a_sweep_written_for_gpus_is_cut_to_what_a_cpu_can_do(ranks):
    result = ranks.run(COLLECTIVE, sweep("sendrecv", 2, min_bytes="1G", max_bytes="8G"))
    assert [timing.size_bytes for timing in result.timings] == [16 << 20]


def test_a_size_too_small_to_share_is_a_set_up_error(ranks):
    result = ranks.run(COLLECTIVE, sweep("alltoall", 2, min_bytes=8, max_bytes=16))
    assert result.ending is Ending.SETUP_ERROR


def test_rank_0_hosts_more_ranks_than_its_soft_limit_of_descriptors(ranks):
    result = ranks.run_faulty("under_few_descriptors", sweep("all_reduce", 3))
    assert result.ending is Ending.COMPLETED, result


@pytest.mark.parametrize(
    ("cause", "ending"),
    [
        ("Cuda failure 2 'out of memory'", Ending.BUSY),
        ("CUDA-capable device(s) is/are busy or unavailable", Ending.BUSY),
        ("Cuda failure 'CUDA driver version is insufficient for CUDA runtime'", Ending.SETUP_ERROR),
        (
            "Error while creating shared memory segment /dev/shm/nccl-Xy (size 9)",
            Ending.SETUP_ERROR,
        ),
        ("Cuda failure 'uncorrectable ECC error encountered'", Ending.FAILED),
        ("Cuda failure 802 'system not yet initialized'", Ending.FAILED),
    ],
)
def test_only_an_error_that_may_be_hardware_counts_as_a_failure(ranks, cause, ending):
    fault = f"collective_raises {NCCL_ERROR}{cause}"
    result = ranks.run_faulty(fault, sweep("alltoall", 1))
    assert result.ending is ending
    assert cause in result.message
