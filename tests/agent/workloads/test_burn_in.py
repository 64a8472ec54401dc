"""A burn-in's stint, on real CPU ranks."""

import time

import pytest

from seatrial_catalog.protocol.trials import Ending
from tests.agent.workloads.ranks import job

STINT = {"duration": 0.4, "ramp": 0.1, "size": 64, "dtype": "float32", "bufferBytes": 4096}


def test_every_rank_measures_both_loads_after_its_ramp(ranks):
    began = time.monotonic()
    result = ranks.run("seatrial_agent.workloads.burn_in", job(2, burnIn=STINT))
    assert time.monotonic() - began > 0.3
    assert result.ending is Ending.COMPLETED
    assert {(one.component, one.metric) for one in result.readings if one.value > 0} == {
        (part, metric)
        for part in ("CPU 0", "CPU 1")
        for metric in ("avgTFLOPsPerGPU", "busBandwidthGBps")
    }


def test_one_wrong_product_names_its_device_and_ends_the_stint_for_all(ranks):
    endless = job(2, burnIn=STINT | {"duration": "1h"})
    result = ranks.run_faulty("one_product_flipped 20", endless, rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 1",))
    assert [(one.part, one.words) for one in result.wrong_data] == [("CPU 1", 1)]


@pytest.mark.parametrize("operation", [0, 1, 2, 17], ids=["first", "integers", "floats", "timed"])
def test_one_wrong_all_reduce_is_seen_and_names_no_device(ranks, operation):
    at_once = job(2, burnIn=STINT | {"ramp": 1e-9})
    result = ranks.run_faulty(f"flipped_on_arrival {operation} 3", at_once, rank=1)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ())
    assert [(one.part, one.offset, one.bits) for one in result.wrong_data] == [("CPU 1", 12, 32)]


def test_a_device_that_is_always_wrong_alike_is_outvoted(ranks):
    result = ranks.run_faulty("random_products_wrong_alike 1", job(3, burnIn=STINT), rank=2)
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ("CPU 2",))


def test_a_device_multiplies_until_the_reduction_ends_and_that_is_no_progress(ranks, tmp_path):
    log = tmp_path / "steps"
    result = ranks.run_faulty(f"one_reduction_takes 300 {log}", job(1, burnIn=STINT))
    assert result.ending is Ending.COMPLETED, result
    steps = log.read_text().split()
    assert (len(steps), len(set(steps))) == (300, 1)
