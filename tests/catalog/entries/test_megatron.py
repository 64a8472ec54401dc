import pytest

from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.megatron import bytes_per_gpu, least_gpus


def model(size):
    return load_entries()[f"training/nemotron5-{size}"].gpu.workload.job.pretraining


def test_56b_starts_at_64_gpus_only_where_memory_is_short():
    least = {gpu: least_gpus(model("56b"), gpu) for gpu in model("56b").tensor_parallel}
    assert least == {gpu: 64 if gpu in ("a100", "h100", "h200") else 32 for gpu in least}


def test_8b_fits_at_its_stated_size_everywhere():
    for gpu, tensor in model("8b").tensor_parallel.items():
        assert least_gpus(model("8b"), gpu) == max(4, tensor), gpu


def test_more_gpus_share_out_only_the_optimizer():
    saved = bytes_per_gpu(model("56b"), 8, 32) - bytes_per_gpu(model("56b"), 8, 64)
    assert saved == pytest.approx(56.5e9 * 12 * (1 / 32 - 1 / 64), rel=0.01)
