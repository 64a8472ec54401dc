"""The data checks on one real GPU: silent while it is healthy, and exact about a planted fault."""

import subprocess
from dataclasses import replace

import pytest

from benchmarks.bit_faults import missed_bits
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.training import TFLOPS
from tests.agent.workloads.ranks import Ranks, job
from tests.gpu import test_workloads
from tests.gpu.test_workloads import cuda  # noqa: F401

pytestmark = [*test_workloads.pytestmark, pytest.mark.usefixtures("cuda")]

SOAK = {"size": 8192, "dtype": "bfloat16", "duration": 2}
SWEEP = {"min_bytes": "8K", "max_bytes": "1G", "step_factor": 64}
GIB = 1 << 30


def ask_the_driver(field):
    query = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).strip()


@pytest.fixture(scope="module")
def run():
    ranks, gpu = Ranks(pytest.MonkeyPatch()), test_workloads.first_gpu()
    env = {"CUDA_VISIBLE_DEVICES": gpu.uuid, "NCCL_SOCKET_IFNAME": "lo"}

    def on_the_gpu(fault="none", count=1, **workload):
        gpus = tuple(replace(gpu, index=index) for index in range(count))
        first = job(count, env=env, **workload).model_copy(update={"device": "gpu", "gpus": gpus})
        return ranks.run_faulty(fault, first, rank="all")

    yield on_the_gpu
    ranks.close()


# A lone rank has nobody to send to. The test of each collective on two GPUs runs sendrecv.
@pytest.mark.parametrize("name", [name for name in Collective if name != "sendrecv"])
def test_each_collective_delivers_its_integers_and_floats_through_nccl(run, name):
    result = run(collective={"collective": name, **SWEEP})
    assert (result.ending, result.timings[-1].size_bytes) == (Ending.COMPLETED, GIB), result


@pytest.mark.parametrize("operation", [0, 10, 25], ids=["first", "middle", "last timed"])
def test_a_flip_in_an_all_reduce_gives_its_offset_and_bit(run, operation):
    sweep = {"collective": "all_reduce", "min_bytes": "1G", "max_bytes": "1G"}
    result = run(f"flipped_on_arrival {operation} -1", collective=sweep)
    assert [(one.offset, one.bits, one.words) for one in result.wrong_data] == [(GIB - 4, 32, 1)]


def test_a_long_soak_accuses_no_healthy_gpu_as_its_seeds_come_round(run):
    result = run(gemm=SOAK | {"duration": 45})
    assert result.ending is Ending.COMPLETED, result
    assert 1 < next(one.value for one in result.readings if one.metric == TFLOPS) < 10_000


@pytest.mark.parametrize(
    ("kind", "capability"),
    [
        ("torch.bfloat16 torch.bfloat16 False", 8.0),
        ("torch.bfloat16 torch.float32 False", 8.0),
        ("torch.float16 torch.float16 False", 0),
        ("torch.float16 torch.float32 False", 8.0),
        ("torch.float8_e4m3fn torch.float32 False", 8.9),
        ("torch.float32 torch.float32 True", 8.0),
        ("torch.float32 torch.float32 False", 0),
    ],
)
def test_each_type_that_the_gpu_has_is_multiplied_and_checked(run, kind, capability):
    if float(ask_the_driver("compute_cap")) < capability:
        pytest.skip(f"needs compute capability {capability}")
    result = run(f"wrong_only_in {kind}", gemm=SOAK | {"dtype": "float16"})
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("GPU 0",)), result
    assert result.wrong_data[0].words == 1


def test_separate_processes_get_the_same_checksums(run):
    """As similar GPUs must. The ranks share one GPU, and the side is odd to try alignment."""
    result = run("on_the_first_gpu", count=2, gemm=SOAK | {"size": 4099})
    assert (result.ending, len(result.readings)) == (Ending.COMPLETED, 2), result


def test_the_memory_test_passes_over_most_of_the_memory(run, tmp_path):
    test = load_entries()["compute/memory-test"].gpu.workload.memory_test
    result = run(f"allocations_logged {tmp_path / 'sizes'}", memory_test=test)
    assert result.ending is Ending.COMPLETED, result
    # A GPU with unified memory has no total of its own.
    if (total := ask_the_driver("memory.total")).isdigit():
        tested = sum(map(int, (tmp_path / "sizes").read_text().split()))
        assert tested > 0.75 * (int(total) << 20)


def test_a_stuck_cell_in_a_later_chunk_gives_its_offset_and_bit(run):
    result = run("stuck_cell 1 50000000 31", memory_test={"most_bytes": "2G", "iterations": 1})
    assert result.corrupt_parts == ("GPU 0",)
    assert [(one.offset, one.bits) for one in result.wrong_data] == [(GIB + 200_000_000, 1 << 31)]


def test_the_burn_in_multiplies_until_a_reduction_ends(run, tmp_path):
    stint = SOAK | {"duration": 4, "ramp": 0.1, "buffer_bytes": "1G"}
    result = run(f"one_reduction_takes 100 {tmp_path / 'steps'}", burn_in=stint)
    assert result.ending is Ending.COMPLETED, result
    assert len((tmp_path / "steps").read_text().split()) == 100


@pytest.mark.parametrize("scene", ["product-results:1", "memory-test:1"])
def test_every_bit_is_caught(scene):
    missed = missed_bits([scene], "--quick", "--device", "gpu")[scene]
    assert missed == {"stuck at 0": [], "stuck at 1": [], "flipped in the last": []}
