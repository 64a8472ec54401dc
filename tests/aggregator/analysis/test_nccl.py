"""nccl-tests logs that were launched wrongly, took a slow path, or are hard to read."""

import json
from itertools import chain, combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis.report import analyze
from seatrial_catalog.readers.nccl_tests import read_nccl_tests
from seatrial_catalog.results.findings import overall
from tests.support.logs import (
    FOOTER,
    HEADER,
    SIZES,
    nccl_banner,
    nccl_failure,
    nccl_row,
    nccl_run,
    retries_exceeded,
    text,
)
from tests.support.needs import samples

BANNER = nccl_banner(["n0", "n1"])
ROWS = [nccl_row(size) for size in SIZES]
ORDINAL = "n0: Test CUDA failure common.cu:77 'invalid device ordinal'"


def codes(lines):
    return {finding.code: finding.status for finding in read_nccl_tests(lines).findings}


def with_log(*said):
    return [*BANNER, *(f"{host}:5:6 [0] NCCL INFO {what}" for host, what in said), *ROWS, *FOOTER]


def channel(network):
    return f"Channel 00/0 : 1[0] -> 2[0] [receive] via NET/{network}"


@pytest.mark.parametrize(
    "tag", ["[1,0]<stdout>:", "[prterun-n0-77@1,0]<stdout>: ", " 0: ", "[0] ", "n0.lab 0: "]
)
def test_tags_inside_a_row_make_no_difference(tag):
    def in_pieces(row):
        half = (len(row) - row.index("-1") - 2) // 2
        return tag.join(["", row[: -2 * half], row[-2 * half : -half], row[-half:]])

    lines = [in_pieces(line) if line in ROWS else tag + line for line in nccl_run()]
    assert read_nccl_tests(lines) == read_nccl_tests(nccl_run())


def test_a_table_with_one_half_counts_its_wrong_values_once():
    rows = [f"{size} 64 float sum -1 900.5 40.00 60.00 {int(size == SIZES[0])}" for size in SIZES]
    header = HEADER[: HEADER.index("#wrong") + 6]
    [run] = read_nccl_tests([*BANNER[:-1], header, *rows, *FOOTER]).runs
    assert (run.row_count, run.bus_gbps, run.wrong, run.shortfall) == (3, 60, 1, None)


@pytest.mark.parametrize(
    "mistake",
    [
        ORDINAL,
        "n0: Test HIP failure common.cu:77 'invalid device ordinal'",
        "Invalid number of GPUs: 16 requested but only 8 were found.",
        "n0:5:6 [0] init.cc:9 NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA",
        "n0: Test CUDA failure common.cu:77 'out of memory'",
        "n0: Test CUDA failure a.cu:7 'no kernel image is available for execution on the device'",
    ],
)
def test_a_launch_mistake_blames_no_host_however_often_it_is_made(mistake, tmp_path):
    for partner in ("n1", "n2", "n3"):
        lines = [*nccl_banner(["n0", partner]), nccl_failure(partner), mistake]
        (tmp_path / f"bad-{partner}").write_text(text(lines))
    for pair in combinations(["n1", "n2", "n3"], 2):
        (tmp_path / "".join(pair)).write_text(text(nccl_run(pair)))
    assert codes(lines) == {"LaunchMistake": "unknown", "RunIncomplete": "unknown"}
    analysis = analyze([tmp_path])
    assert (analysis.status, analysis.verdict.failed) == ("unknown", ())
    assert [node.name for node in analysis.verdict.undecided] == ["n0"]


def test_a_launch_mistake_does_not_excuse_a_fault():
    [run] = read_nccl_tests([*BANNER, ORDINAL, retries_exceeded("n1", "mlx5_0")]).runs
    assert (run.errored, run.launch_mistake, run.failed_hosts) == (True, False, ("n1",))


@given(st.randoms(use_true_random=False), st.integers(2, 4))
def test_copies_that_write_through_each_other_are_never_one_good_run(rng, count):
    # Each prints its list of devices in one piece, and none ends before all have begun.
    runs = [nccl_run([f"n{n}"]) for n in range(count)]
    rest = [[run[4:6], *([line] for line in run[6:])] for run in runs]
    lines = [line for run in runs for line in run[:4]]
    while rest := [one for one in rest if one]:
        lines += rng.choice(rest).pop(0)
    [run] = read_nccl_tests(lines).runs
    assert (run.copies, len(run.hosts), run.bus_gbps) == (count, count, None)
    assert codes(lines) == {"SeparateCopies": "unknown"}


def test_a_hung_run_and_then_a_good_one_are_not_copies():
    runs = read_nccl_tests([*BANNER, *nccl_run()]).runs
    assert [(run.copies, run.complete) for run in runs] == [(1, False), (1, True)]


@pytest.mark.parametrize(("tag", "status"), [("[1,{}]<stdout>:", "warn"), ("n{}: ", "pass")])
def test_tagged_copies_are_a_mistake_under_mpirun_and_not_under_pdsh(tag, status):
    runs = [[tag.format(n) + line for line in nccl_run([f"n{n}"])] for n in range(2)]
    tests = read_nccl_tests(chain.from_iterable(zip(*runs, strict=True)))
    assert (overall(tests.findings), len(tests.runs)) == (status, 2)


@pytest.mark.parametrize(
    ("provider", "network", "fell_back"),
    [
        ("Provider is tcp;ofi_rxm", "AWS Libfabric", True),
        ("provider is sockets, fabric is 192.0.2.0/24 (found 1 nics)", "Libfabric", True),
        ("Provider is tcp", "IB", False),
        ("Provider is efa (found 32 nics)", "Libfabric", False),
    ],
)
def test_libfabric_on_tcp_is_a_fallback(provider, network, fell_back):
    said = [("n0", "NET/OFI Selected Provider is efa"), ("n1", f"NET/OFI Selected {provider}")]
    [run] = read_nccl_tests(with_log(*said, ("n1", f"Using network {network}"))).runs
    assert run.fell_back == fell_back


def test_gpu_direct_is_judged_by_host_and_by_run():
    near_and_far = [("n0", channel("IB/0/GDRDMA")), ("n0", channel("IB/1"))]
    good = with_log(*near_and_far, ("n1", channel("IB/0/GDRDMA")))
    bad = with_log(*near_and_far, ("n1", channel("IB/0")))
    assert "GpuDirectOff" not in codes(good)
    assert codes([*good, *bad])["GpuDirectOff"] == "warn"
    runs = read_nccl_tests([*good, *bad]).runs
    assert [run.gpu_direct for run in runs] == [{}, {"n0": True, "n1": False}]
    assert "GpuDirectOff" in codes([line for line in bad if "NCCL" in line])
    assert "GpuDirectOff" not in codes(with_log(("n0", channel("Socket/0"))))


@pytest.mark.parametrize(
    ("speeds", "collapses"), [((90, 9, 95), True), ((90, 95, 30), True), ((90, 60, 95), False)]
)
def test_bandwidth_may_not_collapse_at_any_large_size(speeds, collapses):
    found = codes([*BANNER, *map(nccl_row, SIZES, speeds), *FOOTER])
    assert found == ({"BandwidthCollapse": "warn"} if collapses else {"RunCompleted": "pass"})


@pytest.mark.parametrize(
    "last_words",
    [
        "mpirun noticed that process rank 2 with PID 0 on node n1 exited on signal 11",
        "srun: error: n1: tasks 2-3: Aborted",
        "[2026-03-04T11:00:00.120] error: *** STEP 7.0 ON n1 CANCELLED AT 2026-03-04T11:00:00 ***",
        " .. n1 pid 77: Test failure common.cu:9",
    ],
)
def test_a_run_that_died_after_its_footer_does_not_pass(last_words, tmp_path):
    (tmp_path / "log").write_text(text([*nccl_run(), *["cleaning up"] * 30_000, last_words]))
    analysis = analyze([tmp_path])
    assert (analysis.status, analysis.verdict.passed) == ("unknown", ())


def test_lines_that_were_not_understood_are_reported():
    strange = ROWS[0].replace("float", "posit")
    assert "RowUnreadable" in codes([*BANNER, strange, *ROWS[1:], *FOOTER])
    assert "RanksUnlisted" in codes([line for line in nccl_run() if "Rank  1" not in line])


def test_the_field_samples():
    labels = json.loads((samples("field") / "expected.json").read_text())
    names = [name for name in labels if name.startswith(("nccl-", "rccl-"))]
    assert names
    for name in names:
        label, analysis = labels[name], analyze([samples("field") / name])
        assert (analysis.files[0].kind, analysis.status) == ("nccl", label["status"]), name
        said = json.dumps(analysis.to_json()).lower()
        assert all(word.lower() in said for word in label.get("names", ())), name
        assert not any(word.lower() in said for word in label.get("must_not_say", ())), name
