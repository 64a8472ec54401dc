import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.lines import load_table
from tests.support.gpu_tools import dcgm_table, read, troubles

PASSING = dcgm_table(("software", "Pass"), ("", "GPU0: Pass"), ("memory", "Pass - All"))
WORN = "GPU 2 had uncorrectable memory errors and row remapping failed."
HOT = "Thermal violations totaling 8.0 seconds started at 3.1 seconds into the test for GPU 2"
MESSAGES = [
    (WORN, "fail", "DcgmMemoryFault"),
    ("Detected 4 ecc_dbe_volatile_total for GPU 2", "fail", "DcgmMemoryFault"),
    ("Detected 4 ecc_sbe_volatile_total for GPU 2", "warn", "DcgmWarning"),
    ("Detected XID 79 for GPU 2", "fail", "DcgmXid"),
    ("Detected XID 13 for GPU 2", "warn", "DcgmXid"),
    (HOT, "unknown", "DcgmPerformance"),
    ("Persistence mode for GPU 2 is disabled.", "warn", "DcgmConfiguration"),
    ("Error using CUDA API cudaMalloc for GPU 2: out of memory", "unknown", "DcgmNotMeasured"),
    ("The memory copy utilization for the GPU: 2 is above 10%", "unknown", "DcgmNotMeasured"),
    ("ECC memory for GPU 2 is in a pending state.", "unknown", "DcgmNotMeasured"),
    ("Unable to add field watches to DCGM: timeout", "unknown", "DcgmNotMeasured"),
    ("No memory clocks <= 1215 MHZ were found", "unknown", "DcgmNotMeasured"),
    ("Words that no release has printed yet", "fail", "DcgmTestFailed"),
]


def version_3(message):
    statuses = ("GPU Memory", "Pass - GPUs: 0, 1, 3"), ("", "Fail - GPU: 2")
    return dcgm_table(*statuses, ("Warning", message), ("Info", "GPU 0 allocated 99% of memory"))


def version_4(message):
    statuses = ("memory", "Fail"), ("", "GPU1: Pass"), ("", "GPU2: Fail")
    return dcgm_table(*statuses, ("Warning: GPU2", message), ("", "GPU3: Pass"))


def test_a_table_that_passes():
    file = read(PASSING)
    assert (file.kind, file.status) == ("dcgm", "pass")
    assert file.reading.details["passedTests"] == ["software", "memory"]


@pytest.mark.parametrize("table", [version_3, version_4])
@pytest.mark.parametrize(("message", "status", "code"), MESSAGES)
def test_a_message_has_the_class_of_its_id(table, message, status, code):
    assert troubles(table(message)) == {(status, code, "2")}


@given(st.integers(1, 45))
def test_a_message_reads_the_same_wherever_it_is_wrapped(shift):
    [finding] = read(version_4(f"{'x' * shift} {WORN}")).reading.findings
    assert finding.code == "DcgmMemoryFault"
    assert WORN in finding.message


def test_every_pattern_is_of_a_classed_id():
    table = load_table("dcgm_errors")
    classed = {each for row in table["errors"] for each in row["ids"]} | {table["xidError"]}
    assert table["messages"].keys() <= classed


def test_one_cell_may_hold_a_fault_behind_a_warning():
    assert read(version_3(f"Persistence mode for GPU 2 is disabled., {WORN}")).status == "fail"


def test_gpus_that_are_marked_for_the_error_of_another_are_not_blamed():
    table = dcgm_table(("Diagnostic", "Fail - GPUs: 1, 2"), ("Warning", WORN))
    assert troubles(table) == {
        ("fail", "DcgmMemoryFault", "2"),
        ("unknown", "DcgmNotMeasured", "1"),
    }


def test_a_failure_with_no_message_fails():
    assert troubles(dcgm_table(("PCIe", "Fail - All"))) == {("fail", "DcgmTestFailed", None)}


@pytest.mark.parametrize(("ids", "status"), [("20b5,20b5", "warn"), ("2330, 2330", "fail")])
def test_a_link_is_down_on_any_card_with_no_bridge(ids, status):
    down = ("Warning", "GPU 0's NvLink link 3 is currently down")
    table = dcgm_table(("GPU Device IDs Detected", ids), ("PCIe", "Fail - All"), down)
    assert troubles(table) == {(status, "DcgmLinkFault", "0")}


def test_a_performance_error_names_the_test_to_repeat():
    assert read(version_3(HOT)).reading.details["testsToRepeat"] == ["memory"]


@pytest.mark.parametrize(
    "text",
    [
        dcgm_table(("software", "Pass"), ("Targeted Power", "Skip - All")),
        dcgm_table(("software", "Pass"), ("memory", "Pending")),
        f"{PASSING}\nRunning iteration 2 of 3...\n",
        f"Error: unable to establish a connection to the specified host: gpu-09\n{PASSING}",
        "Error: Unable to complete diagnostic for group 2. Return: (-39) Already running.\n",
    ],
)
def test_what_was_not_measured_is_unknown(text):
    assert (read(text).kind, read(text).status) == ("dcgm", "unknown")


@given(st.integers(1, len(PASSING) - 2))
def test_no_cut_passes(length):
    assert read(PASSING[:length]).status == "unknown"
