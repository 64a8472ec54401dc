import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.dcgm import ErrorClass, read_dcgm
from seatrial_catalog.readers.dcgm_retest import after_retest
from seatrial_catalog.readers.lines import load_table
from seatrial_catalog.results.findings import overall
from tests.support.logs import dcgm_document

V3 = "DCGM GPU Diagnostic"
PASSING = {"name": "software", "results": [{"entity_id": 0, "status": "Pass"}]}
UNREACHABLE = "Error: unable to establish a connection to the specified host: "


def output(*tests, **options):
    return json.dumps(dcgm_document(*tests, **options), indent=1)


def memory(error_id, status="Fail", text="trouble", **more):
    warnings = [{"error_id": error_id, "warning": text, **more}]
    return {"name": "memory", "results": [{"entity_id": 3, "status": status, "warnings": warnings}]}


def status_of(text, **options):
    return overall(read_dcgm(text, **options).findings)


def numbers(text):
    spans = (word.partition("-") for word in text.split())
    return [n for first, _, last in spans for n in range(int(first), int(last or first) + 1)]


LAST_ID, XID = 142, 101
IDS = {
    ErrorClass.FAULT: numbers(
        "3 4 6-8 13-15 17 23 24 45 46 52 57 58 70 71 79-81 83-88 95 99 100 103 106 108 109 "
        "111-116 118 120 121 123 125-129 132-134"
    ),
    ErrorClass.PERFORMANCE: numbers("10 12 30 31 33-36 39-43 50 62 63 98 104 105 107 110 119"),
    ErrorClass.NOT_STARTED: numbers("38 130"),
    ErrorClass.NOT_MEASURED: numbers(
        "1 2 11 18-22 26 27 32 37 44 47-49 51 53-56 59-61 64-67 69 72-76 82 89-94 96 97 117 122 "
        "124 135-142"
    ),
    ErrorClass.WARNING: numbers("5 9 16 25 28 29 68 77 78 102 131"),
}


def test_every_error_id_has_one_class():
    in_table = [each for row in load_table("dcgm_errors")["errors"] for each in row["ids"]]
    tested = [each for ids in IDS.values() for each in ids]
    assert sorted([*in_table, XID]) == sorted([*tested, XID]) == list(range(1, LAST_ID + 1))


@pytest.mark.parametrize(
    ("error_class", "status", "is_retested"),
    [
        (ErrorClass.FAULT, "fail", False),
        (ErrorClass.PERFORMANCE, "unknown", True),
        (ErrorClass.NOT_STARTED, "unknown", True),
        (ErrorClass.NOT_MEASURED, "unknown", False),
        (ErrorClass.WARNING, "warn", False),
    ],
)
@pytest.mark.parametrize(("said", "severity"), [("Fail", 1), ("Fail", 2), ("Pass", 2)])
def test_the_error_id_decides_over_status_and_severity(
    error_class, status, is_retested, said, severity
):
    for each in IDS[error_class]:
        report = read_dcgm(output(memory(each, said, error_severity=severity)))
        assert overall(report.findings) == status, each
        assert [one.error_class for one in report.open_errors] == [error_class] * is_retested, each


def run(name, *errors, **options):
    """With one GPU for each error id, or for each None that stands for a pass."""
    results = [
        {"entity_id": gpu, "status": "Fail" if error else "Pass"}
        | {"warnings": [{"error_id": error, "warning": "trouble"}] if error else []}
        for gpu, error in enumerate(errors)
    ]
    return read_dcgm(output({"name": name, "results": results}, **options))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((50, None), (50, None), {("0", "fail")}),
        ((40, None), (43, None), {("0", "fail")}),
        ((50, None), (None, 50), {("0", "warn"), ("1", "warn")}),
        ((50, 50), (None, 50), {("0", "warn"), ("1", "fail")}),
        ((50, None), (None, 58), {("0", "warn"), ("1", "fail")}),
        ((50, None), (51, None), {("0", "unknown")}),
        ((None, 50), (None,), {("1", "unknown")}),
        ((130, None), (50, None), {("0", "unknown")}),
    ],
)
def test_a_retest_fails_only_a_gpu_that_was_slow_both_times(first, second, expected):
    findings = after_retest(run("targeted_stress", *first), run("targeted_stress", *second))
    assert {(one.entity.value, one.status) for one in findings if one.entity} == expected


def test_a_pass_on_another_machine_settles_nothing():
    passed = output({"name": "pcie", "results": [{"entity_id": 0, "status": "Pass"}]})
    elsewhere = read_dcgm(f"{UNREACHABLE}gpu-7:5555\n{passed}")
    statuses = {one.code: one.status for one in after_retest(run("pcie", 30), elsewhere)}
    assert statuses == {"DcgmLinkPerformance": "unknown", "DcgmHostUnreachable": "unknown"}


@pytest.mark.parametrize(
    ("printed", "names"),
    [
        ("GPU Memory", ["memory"]),
        ("Targeted Power", ["targeted_power"]),
        ("software", []),
        ("--host=elsewhere", []),
    ],
)
def test_only_a_known_test_is_asked_for_again(printed, names):
    assert run(printed, 42, root=V3).tests_to_repeat == names


@pytest.mark.parametrize(
    ("test", "status"),
    [
        (memory(900), "fail"),
        (memory(900, "Pass"), "warn"),
        (memory(900, "Pass", error_severity=6), "fail"),
        (memory(900, error_severity=1), "unknown"),
        (memory(900, error_category=16), "unknown"),
        (memory(101, text="Detected XID 79 for GPU 3"), "fail"),
        (memory(101, text="Detected XID 13 for GPU 3"), "warn"),
        ({"name": "Persistence Mode", "results": [{"status": "Fail", "warnings": "off"}]}, "warn"),
        ({"name": "pcie", "results": [{"status": "Fail"}]}, "fail"),
        ({"name": "pcie", "results": [{"status": "Maybe"}]}, "unknown"),
        ({"name": "pcie", "results": []}, "unknown"),
        ({"name": "pcie", "results": [{"status": "Pass"}, {"status": "Skip"}]}, "unknown"),
        ({"name": "eud", "results": [{"status": "Skip"}]}, "pass"),
        (PASSING | {"test_summary": {"status": "Fail"}}, "fail"),
    ],
)
def test_other_results_are_judged_by_what_they_give(test, status):
    assert status_of(output(PASSING, test)) == status


@pytest.mark.parametrize(
    "result",
    [
        {"gpu_ids": "3", "warnings": "bad row"},
        {"gpu_ids": "3", "warnings": "bad row", "error_id": 80},
        {"gpu_id": "3", "warnings": [{"warning": "bad row", "error_id": 80}]},
        {"gpu_id": 3, "warnings": [{"warnings": "bad row", "error_id": 80}]},
    ],
)
def test_each_3x_form_names_the_gpu(result):
    test = {"name": "GPU Memory", "results": [None, {"status": "Fail", **result}]}
    [finding] = read_dcgm(output(None, test, root=V3)).findings
    assert (finding.status, finding.entity.type, finding.entity.value) == ("fail", "GPU", "3")
    assert "bad row" in finding.message


def test_a_summary_adds_only_what_no_gpu_has_said():
    test = memory(80)
    warnings = [*test["results"][0]["warnings"], {"error_id": 108, "warning": "no fabric manager"}]
    report = read_dcgm(output(test | {"test_summary": {"status": "Fail", "warnings": warnings}}))
    assert [finding.entity and finding.entity.value for finding in report.findings] == ["3", None]


def test_nvlinks_down_are_normal_on_a_pcie_card_and_a_failure_on_sxm():
    def on(device):
        return status_of(output(memory(14), entity_groups=[{"entities": [{"device_id": device}]}]))

    assert (on("2331"), on("2330")) == ("warn", "fail")


def test_a_failure_in_a_later_iteration_counts():
    def iterations(*tests, result):
        runs = [dcgm_document(test) for test in tests]
        return json.dumps({"iterations": runs, "Overall Result": result})

    assert status_of(iterations(PASSING, PASSING, result="Pass")) == "pass"
    assert status_of(iterations(PASSING, memory(80), result="Fail")) == "fail"
    assert status_of(iterations(PASSING, result="Fail")) == "unknown"
    broke = json.dumps({V3: {"runtime_error": "MIG is on"}})
    assert read_dcgm(f"{broke}\n{iterations(PASSING, result='Fail')}").runtime_error == "MIG is on"


def test_being_busy_is_told_apart_and_unknown():
    said = json.dumps({V3: {"runtime_error": "Return: (-39) A diag instance is already running"}})
    for report in (read_dcgm(said), read_dcgm("", exit_status=217)):
        assert (report.busy, overall(report.findings)) == (True, "unknown")


@pytest.mark.parametrize("test", [PASSING, memory(80), memory(62)])
def test_results_after_a_failed_connection_are_not_the_hosts(test):
    report = read_dcgm(f"{UNREACHABLE}gpu-7:5555\n{output(test)}")
    [finding] = report.findings
    assert (finding.status, finding.code, report.busy) == ("unknown", "DcgmHostUnreachable", False)
    assert "gpu-7:5555" in finding.message


def test_results_after_a_failed_connection_to_the_same_machine_stand():
    assert status_of(f"{UNREACHABLE}localhost\n{output(memory(80))}") == "fail"


def test_a_failing_exit_status_never_passes():
    assert status_of(output(PASSING), exit_status=226) == "unknown"
    assert status_of(output(memory(29)), exit_status=226) == "warn"


def test_a_logs_prefixes_are_passed_over():
    lines = output(memory(80)).split("\n")
    stamped = "\n".join(f"[2026-01-02 03:04:{n:02}] {line}" for n, line in enumerate(lines))
    assert read_dcgm(stamped) == read_dcgm(output(memory(80)))


@pytest.mark.parametrize("text", [output(), '{"a":' * 100_000, '{"a":' + "9" * 9000 + "}"], ids=len)
def test_empty_and_absurd_documents_are_unknown(text):
    assert status_of(text) == "unknown"


@given(st.integers(0, len(output(PASSING)) - 1))
def test_no_cut_passes(length):
    assert status_of(output(PASSING)[:length]) == "unknown"


KEYS = st.sampled_from(["name", "results", "status", "warnings", "error_id", "test_summary"])
LEAVES = st.none() | st.integers() | st.text(max_size=4) | st.sampled_from(["Pass", "Fail"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_reads_without_error(value):
    assert read_dcgm(output(value)).findings
    assert read_dcgm(output({"name": "x", "results": [value]})).findings
