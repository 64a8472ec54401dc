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


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("name", Collective)
def test_one_flipped_bit_in_one_rank_is_wrong_data_that_blames_no_part(ranks, name, place):
    trial = sweep(name, 3, min_bytes=65536)
    result = ranks.run_faulty(f"flipped_on_arrival {place}", trial, rank=2)
    assert result.ending is Ending.CORRUPT
    assert result.message.startswith("CPU 2 received 1 wrong values")
    assert result.corrupt_parts == ()


def on_a_rail(trial):
    return trial.model_copy(update={"assignment": trial.assignment.model_copy(update={"rail": 0})})


@pytest.mark.parametrize(("name", "count"), [("all_gather", 2), ("sendrecv", 3)])
def test_a_rail_times_one_size_in_samples_and_then_each_way(ranks, name, count):
    result = ranks.run(COLLECTIVE, on_a_rail(sweep(name, count)))
    assert (result.ending, [one.size_bytes for one in result.timings]) == ("completed", [65536])
    assert len(result.rail.sample_seconds) == 5
    assert min(result.rail.receive_seconds, result.rail.latency_seconds) > 0


def test_a_rail_checks_its_data(ranks):
    result = ranks.run_faulty("flipped_on_arrival 0", on_a_rail(sweep("all_reduce", 2)), rank=1)
    assert result.ending is Ending.CORRUPT


def test_right_data_from_the_wrong_sender_is_wrong(ranks):
    assert ranks.run_faulty("parts_swapped", sweep("alltoall", 3)).ending is Ending.CORRUPT


def test_sums_that_overflow_while_timed_do_not_spoil_the_next_check(ranks):
    result = ranks.run(COLLECTIVE, sweep("all_reduce", 2, iterations=140))
    assert result.ending is Ending.COMPLETED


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
