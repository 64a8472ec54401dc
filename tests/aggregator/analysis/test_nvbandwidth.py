import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gpu_tools import (
    address,
    nvbandwidth_json,
    nvbandwidth_text,
    pair_rates,
    read,
    troubles,
)

FORMS = pytest.mark.parametrize("form", [nvbandwidth_text, nvbandwidth_json])
HOST = "host_to_device_memcpy_ce"
READ, WRITE = "device_to_device_memcpy_read_ce", "device_to_device_memcpy_write_ce"
HEALTHY = {HOST: [[55.1, 54.2, 55.3, 52.9]], READ: pair_rates(4)}


@FORMS
def test_a_healthy_node_passes_whatever_its_latencies(form):
    file = read(form(HEALTHY | {"host_device_latency_sm": [[600, 1100, 1100, 1100]]}))
    assert (file.kind, file.status) == ("nvbandwidth", "pass")


@FORMS
@pytest.mark.parametrize(
    ("test", "rates", "status", "slow"),
    [
        (HOST, [55, 27, 55, 55], "fail", [1]),
        (HOST, [27, 27, 55, 55], "fail", [0, 1]),
        (HOST, [55, 44, 55, 55], "warn", [1]),
        ("host_to_all_memcpy_ce", [50, 30, 50, 30], "pass", []),
        ("host_to_all_memcpy_ce", [50, 13, 50, 50], "warn", [1]),
    ],
)
def test_a_slow_gpu_is_named(form, test, rates, status, slow):
    assert troubles(form({test: [rates]})) == {(status, "GpuSlow", address(n)) for n in slow}


@FORMS
@pytest.mark.parametrize(("test", "copies"), [(WRITE, "from GPU 2"), (READ, "to GPU 2")])
def test_the_row_of_a_write_sends_and_that_of_a_read_receives(form, test, copies):
    rows = pair_rates(4, lambda row, _: 90.0 if row == 2 else 380.0)
    [finding] = read(form({test: rows})).reading.findings
    assert (finding.status, finding.entity.value) == ("fail", address(2))
    assert copies in finding.message


@FORMS
@pytest.mark.parametrize("count", [4, 8])
def test_a_gpu_that_is_slow_both_ways_blames_no_partner(form, count):
    rows = pair_rates(count, lambda *pair: 90.0 if 1 in pair else 380.0)
    assert troubles(form({WRITE: rows}, count=count)) == {("fail", "GpuSlow", address(1))}


@FORMS
def test_a_slow_link_is_named(form):
    rows = pair_rates(4, lambda *pair: 90.0 if set(pair) == {0, 3} else 380.0)
    assert troubles(form({WRITE: rows})) == {("fail", "GpuPairSlow", "GPU0-GPU3")}


@FORMS
def test_halves_that_are_slow_to_each_other_blame_no_gpu(form):
    rows = pair_rates(8, lambda row, column: 380.0 if row // 4 == column // 4 else 90.0)
    assert troubles(form({WRITE: rows}, count=8)) == {("fail", "GpuPairsSlow", None)}


@FORMS
def test_two_slow_gpus_of_four_are_both_named(form):
    rows = pair_rates(4, lambda *pair: 380.0 if set(pair) == {2, 3} else 90.0)
    assert troubles(form({WRITE: rows})) == {("fail", "GpuSlow", address(n)) for n in (0, 1)}


@FORMS
def test_cards_that_are_bridged_in_pairs_pass(form):
    rows = pair_rates(4, lambda row, column: 260.0 if row // 2 == column // 2 else 24.0)
    assert read(form({WRITE: rows}, product="NVIDIA A100 80GB PCIe")).status == "pass"


@FORMS
@pytest.mark.parametrize(
    ("tests", "count", "trouble"),
    [
        ({READ: None}, 4, ("unknown", "NoResults")),
        (HEALTHY | {READ: None}, 4, ("unknown", "TestsWaived")),
        ({HOST: [[55.0]], READ: None}, 1, ("warn", "TestsWaived")),
        ({HOST: [[3.0] * 4]}, 4, ("unknown", "AllCopiesSlow")),
        ({READ: pair_rates(8, lambda *_: 120.0)}, 8, ("unknown", "AllCopiesSlow")),
        ({READ: [[None] * 4, *pair_rates(4)[1:]]}, 4, ("unknown", "CopiesMissing")),
        ({"device_local_copy": [[900.0]]}, 1, ("unknown", "NoReference")),
    ],
)
def test_what_was_not_shown_does_not_pass(form, tests, count, trouble):
    assert troubles(form(tests, count=count)) == {(*trouble, None)}


@pytest.mark.parametrize(
    ("line", "trouble"),
    [
        (" Invalid value when checking the pattern at <0x7f00>", ("fail", "WrongData")),
        (
            "[CUDA_ERROR_OUT_OF_MEMORY] out of memory in expression f",
            ("unknown", "NvbandwidthError"),
        ),
        ("[CUDA_ERROR_ECC_UNCORRECTABLE] in expression f", ("fail", "NvbandwidthError")),
        ("", ("unknown", "NvbandwidthIncomplete")),
    ],
)
def test_a_run_that_stops_in_a_test(line, trouble):
    text = f"{nvbandwidth_text(HEALTHY)}Running {WRITE}.\n{line}\n"
    assert (*trouble, None) in troubles(text)
    assert read(text).status == trouble[0]


def test_json_of_both_directions_is_judged_by_its_total():
    rows = pair_rates(4) * 2 + pair_rates(4, lambda *pair: 200.0 if 3 in pair else 760.0)
    file = read(nvbandwidth_json({"device_to_device_bidirectional_memcpy_read_ce": rows}))
    assert [each.entity.value for each in file.reading.hosts["gpu-07"]] == [address(3)]


def test_a_run_on_several_hosts_blames_the_slow_one_and_not_the_one_that_printed():
    rows = pair_rates(4, lambda *pair: 90.0 if 3 in pair else 780.0)
    text = nvbandwidth_text({f"multinode_{WRITE}": rows}, product="NVIDIA GB200")
    for rank in range(4):
        text = text.replace(f"Device {rank}:", f"Process {rank} (tray-{rank // 2}): device 0:")
    file = read("".join(f"tray-0: {line}\n" for line in text.splitlines()))
    assert list(file.reading.hosts) == ["tray-1"]


@FORMS
@given(data=st.data())
def test_no_cut_inside_a_test_passes(form, data):
    text = form({READ: pair_rates(4)})
    length = data.draw(st.integers(1, len(text) - len("0.00\n")))
    assert read(text[:length]).status == "unknown"
