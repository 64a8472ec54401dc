import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.perftest import Cause, read_perftest, read_version
from tests.support.needs import samples
from tests.support.perftest import RULE, bandwidth, before_its_row, latency, table


@given(
    st.floats(0.01, 1e6),
    st.integers(1, 1 << 30),
    st.integers(1, 1 << 40),
    st.sampled_from([("Gb", 125e6), ("MiB", 2**20), ("MB", 2**20)]),
)
def test_a_bandwidth_is_read_in_the_unit_of_its_heading(average, size, iterations, unit):
    row = read_perftest(bandwidth(average, size=size, iterations=iterations, unit=unit[0])).row
    assert (row.size_bytes, row.iterations, row.latency_seconds) == (size, iterations, None)
    assert row.bytes_per_second == pytest.approx(average * unit[1])


def test_a_timed_latency_is_its_mean_and_a_counted_one_its_median():
    assert read_perftest(latency(2.5)).row.latency_seconds == pytest.approx(2.5e-6)
    heading = "t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] 99% percentile[usec]"
    row = read_perftest(table(heading, "8 1000 1.0 90.0 2.0 3.0 40.0")).row
    assert (row.latency_seconds, row.bytes_per_second) == (pytest.approx(2e-6), None)


@pytest.mark.parametrize("cell", ["0.00", "-1.00", "nan", "-nan", "inf", "1e999", "fast"])
def test_only_a_number_above_zero_is_a_figure(cell):
    assert read_perftest(bandwidth(cell)).row.bytes_per_second is None
    assert read_perftest(latency(cell)).row.latency_seconds is None


@given(st.sampled_from([bandwidth(391.27), latency(12.34)]), st.data())
def test_output_that_is_cut_short_gives_the_right_row_or_none(output, data):
    kept = data.draw(st.integers(0, len(output)))
    row = read_perftest(output[:kept]).row
    assert row is None or (row == read_perftest(output).row and kept > output.rindex(RULE))


@given(st.lists(st.sampled_from(bandwidth(1).split(" ")) | st.text(max_size=5), max_size=60))
def test_any_text_can_be_read(words):
    row = read_perftest(" ".join(words), " ".join(words)).row
    assert row is None or row.bytes_per_second is None or row.bytes_per_second > 0


@pytest.mark.parametrize(
    "output",
    [
        bandwidth(390) * 2,
        bandwidth(390).replace("0.046000", ""),
        bandwidth(390, size="²"),
        table("BW average[Gb/sec]", "2 5 1.0", "4 5 2.0"),
    ],
    ids=["two runs", "a cell is missing", "not a size", "two sizes"],
)
def test_a_table_of_another_shape_has_no_row(output):
    assert read_perftest(output).row is None


def test_a_warning_inside_the_table_is_passed_over():
    warning = "Conflicting CPU frequency values detected: 800.0 != 3000.0.\n"
    output = bandwidth(8).replace("[Mpps]\n", f"[Mpps]\n{warning}")
    assert read_perftest(output).row.bytes_per_second == 1e9


@pytest.mark.parametrize(
    ("errors", "cause"),
    [
        (" Port number 1 state is Down\n Couldn't get context for the device", Cause.PORT_DOWN),
        (" Port number 1 state is Init\n Couldn't get context", Cause.PORT_NOT_ACTIVE),
        ("IB device mlx5_9 not found", Cause.NO_DEVICE),
        (" Couldn't get context for the device", Cause.NO_DEVICE),
        ("Couldn't allocate MR\n Couldn't create IB resources", Cause.NO_RESOURCES),
        ("Couldn't listen to port 29400", Cause.PORT_IN_USE),
        ("Couldn't connect to 192.0.2.1:29400", Cause.NO_SERVER),
        (" size mismatch: local=2, remote=4\n Failed to negotiate parameters", Cause.OTHER_VERSION),
        (" SRD connection only possible in SEND/READ verbs", Cause.NO_SRD),
        ("Write verb is not supported with this EFA device", Cause.NO_SRD),
        ("Failed to modify QP 31 to RTR", Cause.NO_PATH),
        (" Failed status 12: wr_id 0 syndrom 0x81", Cause.RETRIES_EXCEEDED),
        (" Failed status 4: wr_id 0 syndrom 0x51", Cause.WRITE_FAILED),
        (" Failed to exchange data between server and clients", Cause.PARTNER_LEFT),
    ],
)
def test_an_error_is_read_as_its_first_cause(errors, cause):
    assert read_perftest("", errors).trouble.cause is cause


def test_a_run_has_connected_once_it_prints_its_heading():
    assert read_perftest(before_its_row(bandwidth(1))).connected
    assert not read_perftest("initializing CUDA\n").connected


def test_the_version():
    assert read_version("Version: 6.24\n") == "6.24"
    assert read_version("no such option") is None


@pytest.mark.parametrize(
    ("name", "bytes_per_second", "seconds", "cause"),
    [
        ("ib_write_bw-healthy", 3_823_750, None, None),
        ("ib_write_bw-tbf-20mbit", 2_358_000, None, None),
        ("ib_write_bw-loss-2pc", 1_840_250, None, None),
        ("ib_write_lat", None, 0.00799799, None),
        ("ib_write_bw-link-down", None, None, Cause.PORT_DOWN),
        ("ib_write_bw-no-gid", None, None, Cause.GID_TYPES),
    ],
)
def test_real_output(name, bytes_per_second, seconds, cause):
    run = read_perftest((samples("soft-roce") / f"{name}.txt").read_text())
    figures = (run.row.bytes_per_second, run.row.latency_seconds) if run.row else (None, None)
    assert figures == pytest.approx((bytes_per_second, seconds))
    assert (run.trouble and run.trouble.cause) == cause
