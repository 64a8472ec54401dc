import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gpu_tools import H100, burn_text, read, troubles, uuid

CRASH = "Failure during compute: Error in SGEMM: an illegal memory access was encountered\n"


def test_a_healthy_run_passes():
    file = read(burn_text({}, {"rate": 46_500, "degrees": 76}))
    assert (file.kind, file.status) == ("gpu-burn", "pass")
    assert [gpu["gflops"] for gpu in file.reading.details["gpus"]] == [50_000, 46_500]


@pytest.mark.parametrize(
    ("gpu", "status", "code"),
    [
        ({"wrong_at": 30}, "fail", "WrongResults"),
        ({"dies_at": 50}, "fail", "BurnDied"),
        ({"dies_at": 0}, "unknown", "BurnDied"),
        ({"stops_at": 20}, "fail", "BurnStalled"),
        ({"rate": 21_000}, "fail", "GpuSlow"),
        ({"rate": 40_000}, "warn", "GpuSlow"),
        ({"degrees": 88}, "warn", "GpuRunningHot"),
    ],
)
def test_the_odd_gpu_is_named(gpu, status, code):
    assert troubles(burn_text({}, {}, gpu, {})) == {(status, code, "2")}


def test_wrong_results_count_in_a_run_that_was_cut_short():
    text = burn_text({}, {"wrong_at": 20}, until=40, summary=False)
    assert troubles(text) == {("fail", "WrongResults", "1"), ("unknown", "BurnIncomplete", None)}


@pytest.mark.parametrize(("said", "status"), [(CRASH, "fail"), ("", "unknown")])
def test_no_one_gpu_is_blamed_when_all_die(said, status):
    text = burn_text({"dies_at": 30}, {"dies_at": 30}, until=30, summary=False) + said
    assert troubles(text) == {(status, "BurnDied", None), ("unknown", "BurnIncomplete", None)}


def test_different_models_are_not_compared():
    assert read(burn_text({}, {"rate": 9_000}).replace(H100, "NVIDIA A10", 1)).status == "pass"


def test_a_chosen_gpu_keeps_its_number():
    text = burn_text({"wrong_at": 30}).replace("\r", "Initialized device 5 with 80 MB\n\r", 1)
    assert troubles(text) == {("fail", "WrongResults", "5")}


def test_a_run_that_was_cut_short_is_not_completed_by_the_next():
    text = burn_text({}, {}, until=30, summary=False) + burn_text({}, {})
    assert troubles(text) == {("unknown", "BurnIncomplete", None)}


def test_a_list_of_gpus_is_not_gpu_burn():
    assert read(f"GPU 0: {H100} (UUID: {uuid(0)})\n").kind is None


@given(st.integers(1, len(burn_text({}, {})) - 2))
def test_no_cut_passes(length):
    assert read(burn_text({}, {})[:length]).status == "unknown"
